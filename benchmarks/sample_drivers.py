"""The parts of `samples` on single taxa: detection, feature importance and organelle filtering."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import roc_auc_score

from q2_seqembed.core.learning.design import Design, MetadataColumns
from q2_seqembed.core.learning.folds import Folds
from q2_seqembed.core.learning.importances import FeatureImportances
from q2_seqembed.core.samples.embedding.embeddings import (
    SampleEmbeddings,
    embed_samples,
    merge_sample_embeddings,
)
from q2_seqembed.core.samples.explanation.annotation import annotate_sequences
from q2_seqembed.core.samples.explanation.attribution import Attribution
from q2_seqembed.core.samples.explanation.contributions import Explanation
from q2_seqembed.core.samples.explanation.feature_importance import (
    DEFAULT_GROUPING,
    compute_feature_importances,
)
from q2_seqembed.core.samples.explanation.taxon_groups import (
    ClassifiedSequences,
    format_sequence_key,
)
from q2_seqembed.core.samples.fitting.cross_validation import build_sample_learner
from q2_seqembed.core.samples.pipeline import fit_predictor
from q2_seqembed.core.samples.settings import ClassifierSettings, SampleSettings
from q2_seqembed.core.sequences.counts import Counts
from q2_seqembed.core.sequences.organelles import is_organelle
from q2_seqembed.core.sequences.regions import extract_region

from .data import load_reference_database
from .harness import print_table
from .sample_peers import (
    ENCODER,
    RUNTIME,
    build_forest_from_counts,
    get_default_settings,
    load_embedded_study,
)

COHORTS = [
    "studies/crc_baxter",
    "studies/pd_hillburns",
    "studies/ibs_hugerth_v34",
    "habitats/skin_ad_v4",
    "preterm/ptb_tabatabaei_v4",
]
_MAX_SAMPLES = 300


def load_independent_samples(path: str) -> Counts:
    """Return the counts of up to `_MAX_SAMPLES` samples, one per subject."""
    cohort, _, samples = load_embedded_study(path)
    sample_ids = (
        cohort.metadata.loc[samples.usable_ids, "subject"].drop_duplicates().index[:_MAX_SAMPLES]
    )
    row_indices = cohort.counts.samples.get_indexer(sample_ids)
    return Counts(cohort.counts.matrix[row_indices], sample_ids, cohort.counts.features)


def embed_counts(path: str, counts: Counts) -> SampleEmbeddings:
    return embed_samples(
        counts, load_embedded_study(path).sequence_embeddings, SampleSettings(), RUNTIME
    )


def build_case_control_design(ids: pd.Index, is_case: np.ndarray) -> Design:
    return Design(pd.Series(np.where(is_case, "case", "control"), ids, object, "label"))


def compute_importances(
    samples: SampleEmbeddings, design: Design, annotations: ClassifiedSequences
) -> FeatureImportances:
    """Compute feature importances as `fit_predictor` does, without validation or classification."""
    model = build_sample_learner(samples, design.classes, get_default_settings(design)).fit(
        design, RUNTIME
    )
    vectors = samples.vectors[samples.get_row_indices(design.ids)]
    coefficients, center = model.compute_coefficients(vectors), vectors.mean(axis=0)
    attribution = Attribution(model, coefficients, center, samples, design.ids, annotations)
    return compute_feature_importances(attribution, samples.get_variants(design.ids), design)[
        DEFAULT_GROUPING
    ]


def annotate_variants(samples: SampleEmbeddings) -> ClassifiedSequences:
    return annotate_sequences(samples.variants, ENCODER, "landmarks", RUNTIME)


def benchmark_one_organism() -> None:
    """Predict a label that is the presence of one ASV, with 10% label noise."""
    rng, rows = np.random.default_rng(1), []
    for path in COHORTS:
        counts = load_independent_samples(path)
        samples, is_present = embed_counts(path, counts), counts.matrix.toarray() > 0
        mid_prevalence_indices = np.flatnonzero(np.abs(is_present.mean(axis=0) - 0.5) <= 0.2)
        for feature_index in rng.choice(mid_prevalence_indices, 3, replace=False):
            is_case = is_present[:, feature_index] ^ (rng.random(len(is_present)) < 0.1)
            metadata = build_case_control_design(counts.samples, is_case).labels.to_frame()
            predictor, cv_predictions = fit_predictor(
                samples, ENCODER, metadata, MetadataColumns("label"), ClassifierSettings(), RUNTIME
            )
            design = cv_predictions.design
            probabilities = cv_predictions.get_outputs(design.ids)
            fit_predict_forest = build_forest_from_counts(counts)
            folds = Folds(pd.factorize(cv_predictions.table.loc[design.ids, "fold"])[0])
            outputs = {
                "seqembed": probabilities,
                "with any primers": probabilities
                if cv_predictions.diagnostics.primer_independent_outputs is None
                else cv_predictions.diagnostics.primer_independent_outputs,
                "ASV forest": folds.merge_outputs(
                    fit_predict_forest(design.take(train), design.ids[test])
                    for train, test in folds.get_splits()
                ),
                "the ASV alone": is_present[counts.samples.get_indexer(design.ids)][
                    :, [feature_index]
                ],
            }
            aucs = {
                name: roc_auc_score(design.labels == "case", values[:, 0])
                for name, values in outputs.items()
            }
            explanation = Explanation.from_predictor(
                predictor, counts, load_embedded_study(path).cohort.sequences, RUNTIME
            )
            group = explanation.members.loc[counts.features[feature_index], "group"]
            rows.append(
                {
                    "cohort": path,
                    **aucs,
                    "first": group == explanation.drivers.reportable_taxa["name"][0],
                }
            )
    table = pd.DataFrame(rows)
    print_table("One ASV decides", table.groupby("cohort").mean())
    print(table.drop(columns="cohort").mean().round(3).to_dict())


def benchmark_raised() -> None:
    """Detect five genera or ASVs that are spiked tenfold in a random half of the samples."""
    rng, rows = np.random.default_rng(0), []
    for path in COHORTS:
        counts = load_independent_samples(path)
        samples = embed_counts(path, counts)
        annotations = annotate_variants(samples)
        keys = _build_group_keys(samples, annotations).reindex(counts.features).dropna()
        table = pd.DataFrame(counts.matrix.toarray(), columns=counts.features)
        for (unit_name, rank), min_prevalence in product(
            (("genera", "genus"), ("ASVs", "sequence")), (0.3, 0.6)
        ):
            prevalence = (table.T.groupby(keys[rank]).sum() > 0).mean(axis=1)
            prevalent_keys = prevalence.index[prevalence >= min_prevalence]
            for _ in range(4 if len(prevalent_keys) >= 5 else 0):
                spiked_keys = keys[keys[rank].isin(rng.choice(prevalent_keys, 5, replace=False))]
                is_case = rng.permutation(len(table)) % 2 == 0
                factors = 1 + 9 * np.outer(is_case, table.columns.isin(spiked_keys.index))
                spiked_samples = embed_counts(
                    path, replace(counts, matrix=sparse.csr_matrix(table * factors))
                )
                abundance = np.asarray(spiked_samples.variants.relative_abundances.mean(axis=0))[
                    0, annotations.columns
                ]
                design = build_case_control_design(counts.samples, is_case)
                drivers = compute_importances(
                    spiked_samples, design, replace(annotations, abundance=abundance)
                ).table
                top_drivers = drivers[drivers["named"]][:10]
                detected_count, directed_count = (
                    spiked_keys.isin(list(part.index))
                    .any(axis=1)
                    .groupby(spiked_keys[rank])
                    .any()
                    .sum()
                    for part in (top_drivers, top_drivers[top_drivers["direction"] == "case"])
                )
                rows.append(
                    (
                        unit_name,
                        min_prevalence,
                        path,
                        detected_count,
                        detected_count >= 4,
                        directed_count,
                    )
                )
    columns = ["raised", "prevalence", "cohort", "found", "four or more", "with a direction"]
    runs = pd.DataFrame(rows, columns=columns)
    print_table("Of five raised, among the first ten named", runs.groupby(columns[:3]).mean())
    print_table("In all", runs.drop(columns="cohort").groupby(columns[:2]).agg(["mean", "size"]))


def _build_group_keys(samples: SampleEmbeddings, annotations: ClassifiedSequences) -> pd.DataFrame:
    """Return each feature's key in the feature importances, at genus, species and sequence rank."""
    genera, columns = annotations.group_by_rank("genus"), samples.variants.columns
    keys = {
        "genus": np.where(genera.is_classified, genera.keys, None),
        "species": annotations.group_by_rank("species").keys,
        "sequence": list(map(format_sequence_key, annotations.digests)),
    }
    return pd.DataFrame(keys, annotations.columns).reindex(columns).set_axis(columns.index)


def benchmark_noise() -> None:
    """Measure the fraction of runs on random labels in which any taxon gets an effect direction."""
    designs = {
        "balanced": (["studies/crc_baxter"], 0.5),
        "one in ten": (["studies/pd_hillburns"], 0.1),
        "few samples": (["studies/hiv_dillon"], 0.5),
        "repeated visits": (["preterm/ptb_romero_v12"], 0.3),
        "three studies": ([f"studies/hiv_{name}" for name in ("cook", "dillon", "lozupone")], 0.5),
        "a number": (["studies/ibd_ijaz"], None),
    }
    rng, false_positive_rates = np.random.default_rng(0), {}
    for title, (paths, class_fraction) in designs.items():
        samples = merge_sample_embeddings([load_embedded_study(path).samples for path in paths])
        metadata = pd.concat([load_embedded_study(path).cohort.metadata for path in paths]).loc[
            samples.usable_ids
        ]
        annotations, subjects = annotate_variants(samples), pd.factorize(metadata["subject"])[0]
        columns = MetadataColumns(
            "noise", subject="subject", study="study" if len(paths) > 1 else None
        )
        has_direction = []
        for _ in range(40):
            draws = (rng.permutation(subjects.max() + 1) / (subjects.max() + 1))[subjects]
            metadata["noise"] = (
                draws if class_fraction is None else np.where(draws < class_fraction, "a", "b")
            )
            design = Design.from_metadata(
                samples.usable_ids, metadata, columns, numeric=class_fraction is None
            )
            has_direction.append(
                (compute_importances(samples, design, annotations).table["direction"] != "").any()
            )
        false_positive_rates[title] = np.mean(has_direction)
    print_table("Runs of 40 with any direction", pd.Series(false_positive_rates).to_frame("share"))
    print(f"  all: {np.mean(list(false_positive_rates.values())):.3f}")


def benchmark_organelles() -> None:
    """Compare the organelle filter with the lineages of amplicons from two references."""
    rows = []
    for name in ("silva_v138_2_seed", "rdp_trainset19"):
        sequences, taxa = load_reference_database(name)
        sequences = sequences.take(~taxa.str.contains("Eukaryota").to_numpy())
        categories = taxa.str.extract("(Chloroplast|Mitochondria)", expand=False)
        categories = categories.fillna(taxa.str.extract("(Cyanobact)", expand=False)).fillna(
            "other"
        )
        for region in ("V1-V2", "V3-V4", "V4", "V5-V6"):
            amplicons = extract_region(sequences, region)
            rows.append(pd.Series(is_organelle(amplicons), categories[amplicons.ids]))
    flagged_counts = pd.concat(rows).groupby(level=0).agg(["sum", "size"])
    print_table("Reads set aside as organelles", flagged_counts)
