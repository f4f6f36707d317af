"""Sample models of harmonized and of raw tables: transfer across regions, and data leakage."""

import warnings
from collections.abc import Callable
from functools import cache

import biom
import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from q2_seqembed import harmonize
from q2_seqembed.api.inputs import read_table
from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.evaluation.leakage import MAX_LEAKED_FRACTION
from q2_seqembed.core.learning.design import Design
from q2_seqembed.core.samples.embedding.embeddings import (
    SampleEmbeddings,
    embed_samples,
    merge_sample_embeddings,
)
from q2_seqembed.core.samples.fitting.cross_validation import build_sample_learner
from q2_seqembed.core.samples.prediction.catalog import FeatureCatalog
from q2_seqembed.core.samples.prediction.sample_hashes import SampleHashes
from q2_seqembed.core.samples.settings import ClassifierSettings, SampleSettings
from q2_seqembed.core.sequences.counts import Counts, to_relative_abundances

from .harness import print_table, run_parts
from .sample_peers import ENCODER, RUNTIME, load_embedded_study
from .samples import build_design, list_gut_studies, list_preterm_studies

# No threshold of the feature catalog or of the sample hashes was chosen on these.
HELD_OUT_COHORTS = [
    "studies/crc_zeller",
    "studies/ibd_gevers",
    "studies/ibs_fukui_v12",
    "studies/ibs_liu_v34",
    "other_regions/ibd_ryan_v3",
    "preterm/ptb_stafford_v12",
    "preterm/ptb_uab_v4",
    "habitats/oral_sites_v34",
]

# From embedded samples, some of their ids and whether to use the catalog, to class probabilities.
PredictProbabilities = Callable[[SampleEmbeddings, pd.Index, bool], np.ndarray]


def embed_raw(paths: list[str]) -> SampleEmbeddings:
    return merge_sample_embeddings([load_embedded_study(path).samples for path in paths])


@cache
def embed_harmonized(*paths: str) -> SampleEmbeddings:
    tables, sequences = [], []
    for counts, asvs, _ in (load_embedded_study(path).cohort for path in paths):
        tables.append(biom.Table(counts.matrix.T, list(counts.features), list(counts.samples)))
        sequences.append(dict(zip(asvs.ids, asvs.iter_strings(), strict=True)))
    result = harmonize(tables, sequences)
    counts, feature_sequences = read_table(result.table, result.sequences)
    embeddings = embed_sequences(feature_sequences, ENCODER, RUNTIME)
    return embed_samples(counts, embeddings, SampleSettings(), RUNTIME)


def select_samples(design: Design, sample_ids: pd.Index) -> Design:
    return design.take(np.flatnonzero(design.ids.isin(sample_ids)))


def fit_model(samples: SampleEmbeddings, design: Design) -> PredictProbabilities:
    design, settings = select_samples(design, samples.usable_ids), ClassifierSettings()
    model = build_sample_learner(samples, design.classes, settings).fit(design, RUNTIME)
    catalog = FeatureCatalog.from_training(samples, design)

    def predict_probabilities(
        test_samples: SampleEmbeddings, sample_ids: pd.Index, use_catalog: bool
    ) -> np.ndarray:
        if use_catalog:
            test_samples = catalog.project_samples(test_samples, ENCODER, RUNTIME)
        return model.predict(
            test_samples.vectors[test_samples.get_row_indices(sample_ids)],
            test_samples.get_variants(sample_ids),
        )

    return predict_probabilities


def score_studies(design: Design, probabilities: np.ndarray) -> pd.DataFrame:
    """Return each study's AUC and balanced accuracy. A subject with one label is scored once."""
    frame = pd.DataFrame({"target": design.targets, "probability": probabilities[:, 1]}, design.ids)
    scored = frame.groupby([design.studies, design.subjects, design.labels]).mean()
    scores = {
        name.split("/")[1]: {
            "AUC": roc_auc_score(part["target"], part["probability"]),
            "accuracy": balanced_accuracy_score(part["target"], part["probability"] > 0.5),
        }
        for name, part in scored.groupby(level=0)
    }
    return pd.DataFrame(scores).T


def compare_routes(paths: list[str], folds: list[list[str]], harmonize_folds: bool) -> pd.DataFrame:
    """Predict each fold's studies from the others. Harmonization uses no label."""
    raw, harmonized = embed_raw(paths), embed_harmonized(*paths)
    design, tables = select_samples(build_design(paths), harmonized.usable_ids), []
    for test_paths in folds:
        is_test = design.studies.isin(test_paths).to_numpy()
        training, test = (design.take(np.flatnonzero(mask)) for mask in (~is_test, is_test))
        probabilities = {
            "raw": fit_model(raw, training)(raw, test.ids, False),
            "harmonized": fit_model(harmonized, training)(harmonized, test.ids, False),
        }
        if harmonize_folds:
            samples = embed_harmonized(*(path for path in paths if path not in test_paths))
            predict = fit_model(samples, training)
            probabilities["harmonized, then raw"] = predict(embed_raw(test_paths), test.ids, True)
        scores = {route: score_studies(test, values) for route, values in probabilities.items()}
        tables.append(pd.concat(scores, axis=1).swaplevel(axis=1))
    return pd.concat(tables)


def print_routes(title: str, scores: pd.DataFrame) -> None:
    for measure in ("AUC", "accuracy"):
        table = scores[measure]
        print_table(f"{title}: {measure}", pd.concat([table, table.mean().to_frame("mean").T]))
        for route in table.columns.drop("raw"):
            gains = table[route] - table["raw"]
            low, high = stats.t.interval(0.95, len(gains) - 1, gains.mean(), gains.sem())
            print(f"  {route} less raw: {gains.mean():+.3f} ({low:+.3f} to {high:+.3f})")


def group_by_region(paths: list[str]) -> list[list[str]]:
    regions = [path.rpartition("_")[2] for path in paths]
    return pd.Series(paths).groupby(regions).agg(list).tolist()


def benchmark_ibs() -> None:
    paths = list_gut_studies("ibs")
    print_routes("IBS, one study left out", compare_routes(paths, [[p] for p in paths], False))
    print_routes("IBS, one region left out", compare_routes(paths, group_by_region(paths), True))


def benchmark_preterm() -> None:
    paths = list_preterm_studies()
    scores = compare_routes(paths, group_by_region(paths), True)
    print_routes("Preterm, one region left out", scores)


def split_subjects(design: Design) -> tuple[Design, Design]:
    is_training = (
        np.random.default_rng(0).permutation(design.subject_indices.max() + 1)[
            design.subject_indices
        ]
        % 2
        > 0
    )
    return design.take(np.flatnonzero(is_training)), design.take(np.flatnonzero(~is_training))


def benchmark_agreement() -> None:
    """Measure how often raw and harmonized tables give a held-out sample the same class."""
    rows = {}
    for path in HELD_OUT_COHORTS:
        raw, harmonized = load_embedded_study(path).samples, embed_harmonized(path)
        training, test = split_subjects(select_samples(build_design([path]), harmonized.usable_ids))
        rows[path] = {}
        for name, training_samples, other_samples in (
            ("harmonized", harmonized, raw),
            ("raw", raw, harmonized),
        ):
            predict = fit_model(training_samples, training)
            expected = predict(training_samples, test.ids, True).argmax(axis=1)
            for column, use_catalog in (("unmapped", False), ("mapped", True)):
                classes = predict(other_samples, test.ids, use_catalog).argmax(axis=1)
                rows[path][f"{name} model", column] = (classes == expected).mean()
    table = pd.DataFrame(rows).T
    print_table("The same predicted class", pd.concat([table, table.agg(["mean", "min"])]))


def transform_table(counts: Counts) -> dict[str, Counts]:
    fractions = to_relative_abundances(counts.matrix)
    is_prevalent = counts.matrix.getnnz(axis=0) >= 0.1 * len(counts.samples)
    matrices = {
        "relative abundances": fractions,
        "rarefied to 1,000": counts.rarefy(1000, 0).matrix,
        "features in 10% of samples": counts.matrix @ sparse.diags(is_prevalent.astype(float)),
        "features over 1% of a sample": counts.matrix.multiply(fractions > 0.01),
    }
    return {
        name: Counts.from_matrix(matrix, counts.samples, counts.features)
        for name, matrix in matrices.items()
    }


def benchmark_leakage() -> None:
    """Measure the fraction of samples that the sample hashes match to training samples."""
    rows = []
    for path in HELD_OUT_COHORTS:
        cohort, sequence_embeddings, samples = load_embedded_study(path)
        training, test = split_subjects(build_design([path]))
        profiles = samples.profiles[samples.get_row_indices(training.ids)]
        hashes = SampleHashes.from_profiles(training.ids, profiles)
        inputs = {
            name: (
                embed_samples(counts, sequence_embeddings, SampleSettings(), RUNTIME),
                training.ids,
            )
            for name, counts in transform_table(cohort.counts).items()
        }
        inputs["other subjects"] = samples, test.ids[: len(training)]
        for name, (embedded, sample_ids) in inputs.items():
            sample_ids = sample_ids[sample_ids.isin(embedded.usable_ids)]
            profiles = embedded.profiles[embedded.get_row_indices(sample_ids)]
            same_ids = training.ids[: len(sample_ids)] if embedded is samples else sample_ids
            for column, ids in (("training ids", same_ids), ("other ids", "x" + sample_ids)):
                is_flagged = np.logical_or(*hashes.match_samples(ids, profiles))
                rows.append((path, name, column, is_flagged.mean()))
    table = pd.DataFrame(rows, columns=["cohort", "input", "ids", "flagged"])
    table["called leakage"] = table["flagged"] > MAX_LEAKED_FRACTION
    summary = table.groupby(["input", "ids"], sort=False).agg(
        {"flagged": ["mean", "min", "max"], "called leakage": "sum"}
    )
    print_table(f"Over {len(HELD_OUT_COHORTS)} cohorts", summary)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(benchmark_ibs, benchmark_preterm, benchmark_agreement, benchmark_leakage)
