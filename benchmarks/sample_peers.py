"""Our sample model and its baselines behind one interface, and the studies that they run on."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import biom
import numpy as np
import pandas as pd
import qiime2
from q2_sample_classifier import classify as peer
from scipy import sparse

from q2_seqembed.core.base.groups import build_indicator_matrix
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.embedding import SequenceEmbeddings, embed_sequences
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.learning.design import Design
from q2_seqembed.core.samples.embedding.aggregation import to_log_abundance
from q2_seqembed.core.samples.embedding.embeddings import (
    SampleEmbeddings,
    embed_samples,
    merge_sample_embeddings,
)
from q2_seqembed.core.samples.fitting.cross_validation import build_sample_learner
from q2_seqembed.core.samples.fitting.model import SampleModel
from q2_seqembed.core.samples.settings import ClassifierSettings, ModelSettings, SampleSettings
from q2_seqembed.core.search.classification import DEFAULT_CONFIDENCE, classify_sequences
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.counts import Counts, to_relative_abundances
from q2_seqembed.core.sequences.kmers import extract_kmers
from q2_seqembed.core.sequences.packed import RaggedArray, Sequences
from q2_seqembed.core.sequences.taxonomy import Taxonomy

from .data import Cohort, load_study_directory

RUNTIME, ENCODER = Runtime(), Encoder.get_or_bundled(None)

# Maps a training design and test ids to (test samples, classes) probabilities, or one column of
# estimates.
FitPredict = Callable[[Design, pd.Index], np.ndarray]


class EmbeddedStudy(NamedTuple):
    cohort: Cohort
    sequence_embeddings: SequenceEmbeddings
    samples: SampleEmbeddings

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> "EmbeddedStudy":
        sequence_embeddings = embed_sequences(cohort.sequences, ENCODER, RUNTIME)
        return cls(
            cohort,
            sequence_embeddings,
            embed_samples(cohort.counts, sequence_embeddings, SampleSettings(), RUNTIME),
        )


@cache
def load_embedded_study(path: str) -> EmbeddedStudy:
    """Load and embed the study at `path`, with subject ids that are unique among all studies."""
    cohort = load_study_directory(path)
    ids = cohort.metadata.index.to_series()
    subjects = path + ":" + cohort.metadata.get("subject", ids).fillna(ids)
    return EmbeddedStudy.from_cohort(
        cohort._replace(metadata=cohort.metadata.assign(subject=subjects, study=path))
    )


def get_default_settings(design: Design) -> ModelSettings:
    return ModelSettings() if design.numeric else ClassifierSettings()


def build_seqembed_model(
    samples: SampleEmbeddings, test_samples: SampleEmbeddings | None = None
) -> FitPredict:
    """Fit on `samples`. Look the test ids up in `test_samples` if given, otherwise in `samples`."""

    def fit_predict(training_design: Design, test_ids: pd.Index) -> np.ndarray:
        training_learner, test_learner = (
            build_sample_learner(
                part, training_design.classes, get_default_settings(training_design)
            )
            for part in (samples, test_samples or samples)
        )
        return test_learner.predict(training_learner.fit(training_design, RUNTIME), test_ids)

    return fit_predict


def build_aggregation_model(paths: list[str], aggregation: str) -> FitPredict:
    settings = SampleSettings(aggregation=aggregation)
    studies = [load_embedded_study(path) for path in paths]
    return build_seqembed_model(
        merge_sample_embeddings(
            [
                embed_samples(part.cohort.counts, part.sequence_embeddings, settings, RUNTIME)
                for part in studies
            ]
        )
    )


def build_asv_forest(paths: list[str]) -> FitPredict:
    return build_forest_from_counts(_merge_studies(paths)[0])


def build_forest_from_counts(counts: Counts) -> FitPredict:
    """Use q2-sample-classifier's own functions, with their defaults."""

    def build_biom_table(ids: pd.Index) -> biom.Table:
        matrix = counts.matrix[counts.samples.get_indexer(ids)]
        return biom.Table(matrix.T, list(counts.features), list(ids)).remove_empty("observation")

    def fit_predict(training_design: Design, test_ids: pd.Index) -> np.ndarray:
        labels = training_design.labels.rename("label").rename_axis("id")
        if training_design.numeric:
            column = qiime2.NumericMetadataColumn(labels)
            estimator, _ = peer.fit_regressor(
                build_biom_table(training_design.ids), column, random_state=0
            )
            return peer.predict_regression(build_biom_table(test_ids), estimator)[
                test_ids
            ].to_numpy(float)[:, None]
        column = qiime2.CategoricalMetadataColumn(labels)
        estimator, _ = peer.fit_classifier(
            build_biom_table(training_design.ids), column, random_state=0
        )
        probabilities = peer.predict_classification(build_biom_table(test_ids), estimator)[1]
        return probabilities.loc[test_ids, training_design.classes].to_numpy()

    return fit_predict


def build_genus_model(paths: list[str]) -> FitPredict:
    """Use our estimator on the bundled reference's genera, or the deepest classified rank."""
    table = to_log_abundance(pd.concat(map(_compute_genus_table, paths)).fillna(0)).astype(
        np.float32
    )
    return lambda training_design, test_ids: _fit_predict_features(
        table.loc[training_design.ids], training_design, table.loc[test_ids]
    )


def build_kmer_model(paths: list[str]) -> FitPredict:
    """Use our estimator on the 20,000 16-mers that are most prevalent in the training samples."""
    counts, sequences = _merge_studies(paths)
    kmers = extract_kmers(sequences, 16)
    kmer_indices, unique_kmers = pd.factorize(kmers.items)
    kmer_counts = RaggedArray(kmer_indices, kmers.offsets).to_count_matrix(len(unique_kmers))
    table = to_relative_abundances(counts.matrix).astype(np.float32) @ kmer_counts

    def fit_predict(training_design: Design, test_ids: pd.Index) -> np.ndarray:
        training_features, test_features = (
            table[counts.samples.get_indexer(ids)] for ids in (training_design.ids, test_ids)
        )
        prevalent_indices = np.argsort(-training_features.getnnz(axis=0), kind="stable")[:20_000]
        training_features, test_features = (
            to_log_abundance(part[:, prevalent_indices].toarray())
            for part in (training_features, test_features)
        )
        return _fit_predict_features(training_features, training_design, test_features)

    return fit_predict


def _fit_predict_features(
    training_features: np.ndarray, training_design: Design, test_features: np.ndarray
) -> np.ndarray:
    fitted_model = SampleModel.fit(
        np.asarray(training_features),
        training_design,
        training_design.classes,
        get_default_settings(training_design),
        RUNTIME,
    )
    return fitted_model.predict(np.asarray(test_features))


@cache
def _compute_genus_table(path: str) -> pd.DataFrame:
    cohort = load_embedded_study(path).cohort
    taxonomy = classify_sequences(
        cohort.sequences, ENCODER, Reference.load_bundled(), RUNTIME
    ).to_taxonomy_frame(DEFAULT_CONFIDENCE)
    genera = (
        Taxonomy.from_lineages(taxonomy["Taxon"], cohort.counts.features)
        .get_deepest_lineages("genus")
        .fillna("none")
    )
    genus_indices, genus_names = pd.factorize(genera)
    relative_abundances = to_relative_abundances(cohort.counts.matrix) @ build_indicator_matrix(
        genus_indices
    )
    return pd.DataFrame(relative_abundances.toarray(), cohort.counts.samples, genus_names)


def _merge_studies(paths: list[str]) -> tuple[Counts, Sequences]:
    """Return the studies' merged table, and its sequences in feature order. Ids are digests."""
    cohorts = [load_embedded_study(path).cohort for path in paths]
    sequences: dict[str, str] = {}
    for cohort in cohorts:
        sequences |= zip(cohort.sequences.ids, cohort.sequences.iter_strings(), strict=True)
    feature_ids = pd.Index(sequences)
    matrix = sparse.vstack(
        [
            cohort.counts.matrix
            @ build_indicator_matrix(
                feature_ids.get_indexer(cohort.counts.features), len(feature_ids)
            )
            for cohort in cohorts
        ]
    )
    sample_ids = np.concatenate([cohort.counts.samples for cohort in cohorts])
    return Counts.from_matrix(matrix, sample_ids, feature_ids), Sequences.from_strings(sequences)
