"""The verdict's false positive rate on random labels, and its changes on real cohorts."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import biom
import numpy as np
import pandas as pd

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.evaluation.comparison import Evaluation
from q2_seqembed.core.evaluation.summary import EvaluationSummary
from q2_seqembed.core.learning.design import MetadataColumns
from q2_seqembed.core.samples.embedding.embeddings import (
    SampleEmbeddings,
    embed_samples,
    merge_sample_embeddings,
)
from q2_seqembed.core.samples.pipeline import fit_predictor
from q2_seqembed.core.samples.settings import ClassifierSettings, ModelSettings, SampleSettings
from q2_seqembed.core.sequences.counts import Counts

from .data import REPOSITORY_ROOT, read_gzipped_fasta, require_data_path
from .harness import print_table, run_parts

RUN_COUNT = 30
RUNTIME, ENCODER = Runtime(), Encoder.get_or_bundled(None)
SINGLE_SAMPLE_COHORTS = [
    "studies/crc_baxter", "studies/ibd_zhou", "studies/ibs_fukui_v12", "studies/ibs_liu_v34",
    "studies/pd_hillburns", "preterm/ptb_kindinger_v12",
]  # fmt: skip
REPEATED_MEASURES_COHORTS = [
    "habitats/ocean_fram_v45", "habitats/oral_sites_v34", "habitats/skin_ad_v4", "pairs/hmp_v13",
    "preterm/ptb_fettweis_v12", "preterm/ptb_romero_v12",
]  # fmt: skip


class NullDataset(NamedTuple):
    """Real samples with a random `label`, and the subject and study columns that are declared."""

    samples: SampleEmbeddings
    metadata: pd.DataFrame
    subject: str | None = None
    study: str | None = None


@cache
def load_embedded_cohort(name: str) -> tuple[SampleEmbeddings, pd.DataFrame]:
    directory = require_data_path(name)
    table = biom.load_table(str(directory / "table.biom"))
    counts = Counts.from_matrix(table.matrix_data.T, table.ids("sample"), table.ids("observation"))
    sequence_embeddings = embed_sequences(
        read_gzipped_fasta(directory / "sequences.fasta.gz"), ENCODER, RUNTIME
    )
    samples = embed_samples(counts, sequence_embeddings, SampleSettings(), RUNTIME)
    metadata = pd.read_csv(directory / "metadata.tsv", sep="\t", dtype=str).set_index("sample-id")
    return samples, metadata.loc[samples.usable_ids]


def draw_independent_samples(rng: np.random.Generator, labels: np.ndarray) -> NullDataset:
    samples, _ = load_embedded_cohort(rng.choice(SINGLE_SAMPLE_COHORTS))
    ids = rng.choice(samples.usable_ids, len(labels), replace=False)
    return NullDataset(samples, pd.DataFrame({"label": labels}, ids))


def draw_repeated_measures(rng: np.random.Generator, numeric: bool = False) -> NullDataset:
    """Draw 30 subjects with two to four samples each. A numeric label gets noise per sample."""
    samples, metadata = load_embedded_cohort(rng.choice(REPEATED_MEASURES_COHORTS))
    subjects = metadata["subject"].sample(frac=1, random_state=rng)
    subjects = subjects[subjects.duplicated(keep=False)].groupby(subjects).head(4)
    subjects = subjects[subjects.isin(rng.permutation(subjects.unique())[:30])]
    subject_indices = rng.permutation(30)[pd.factorize(subjects)[0]]
    labels = np.where(subject_indices % 2, "a", "b")
    if numeric:
        labels = rng.normal(size=30)[subject_indices] + rng.normal(0, 0.1, len(subject_indices))
    return NullDataset(samples, subjects.to_frame("x").assign(label=labels), subject="x")


def draw_three_studies(rng: np.random.Generator) -> NullDataset:
    """Draw 30 samples from each of three studies, with about 25%, 50% and 75% cases."""
    parts = [
        load_embedded_cohort(name)[0]
        for name in rng.choice(SINGLE_SAMPLE_COHORTS, 3, replace=False)
    ]
    ids = np.concatenate([rng.choice(part.usable_ids, 30, replace=False) for part in parts])
    labels = np.repeat(["a", "b"] * 3, [8, 22, 15, 15, 22, 8])
    metadata = pd.DataFrame({"label": labels, "x": np.repeat(["p", "q", "r"], 30)}, ids)
    return NullDataset(merge_sample_embeddings(parts), metadata, study="x")


DESIGNS: dict[str, Callable[[np.random.Generator], NullDataset]] = {
    "plain, 30 and 30": lambda rng: draw_independent_samples(rng, np.repeat(["a", "b"], 30)),
    "unbalanced, 15 and 75": lambda rng: draw_independent_samples(
        rng, np.repeat(["a", "b"], [15, 75])
    ),
    "a tiny third class": lambda rng: draw_independent_samples(
        rng, np.repeat(["a", "b", "c"], [29, 28, 3])
    ),
    "subjects, named": draw_repeated_measures,
    "subjects, unnamed": lambda rng: draw_repeated_measures(rng)._replace(subject=None),
    "studies, named": draw_three_studies,
    "studies, unnamed": lambda rng: draw_three_studies(rng)._replace(study=None),
    "regression": lambda rng: draw_independent_samples(rng, rng.lognormal(0, 0.7, 60)),
    "regression, subjects unnamed": lambda rng: draw_repeated_measures(rng, True)._replace(
        subject=None
    ),
}


def compute_verdict(dataset: NullDataset) -> EvaluationSummary:
    is_numeric = dataset.metadata["label"].dtype.kind == "f"
    settings = ModelSettings() if is_numeric else ClassifierSettings()
    columns = MetadataColumns("label", subject=dataset.subject, study=dataset.study)
    # Taxonomy and feature importance would take most of the time, and do not affect a verdict.
    with (
        patch("q2_seqembed.core.samples.explanation.annotation.assign_taxonomy", return_value=None),
        patch("q2_seqembed.core.samples.pipeline.compute_feature_importances", return_value={}),
    ):
        predictions = fit_predictor(
            dataset.samples, ENCODER, dataset.metadata, columns, settings, RUNTIME
        )[1]
    return EvaluationSummary.from_evaluation(
        Evaluation.from_predictions(predictions, dataset.metadata, columns, RUNTIME)
    )


def benchmark_noise() -> None:
    rows = {}
    for design_index, (name, draw_dataset) in enumerate(DESIGNS.items()):
        verdicts = [
            compute_verdict(draw_dataset(np.random.default_rng([design_index, run_index])))
            for run_index in range(RUN_COUNT)
        ]
        rows[name] = {
            "runs": RUN_COUNT,
            "claims": sum(verdict.is_above_chance for verdict in verdicts),
            "interval above chance": sum(
                verdict.significance.score_difference.low > 0 for verdict in verdicts
            ),
        }
        print(name, rows[name], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows).T
    table.loc["all"] = table.sum()
    print_table("Labels that mean nothing", table.assign(share=table["claims"] / table["runs"]))


def run_cohort_verdicts(python: str) -> pd.Series:
    command = [
        python,
        str(REPOSITORY_ROOT / "benchmarks" / "cohort_verdicts.py"),
        str(require_data_path("").resolve()),
    ]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return pd.Series(dict(line.split("\t") for line in lines.splitlines()))


def benchmark_changes() -> None:
    """Compare verdicts with those of the release whose Python is `SEQEMBED_RELEASE`."""
    if "SEQEMBED_RELEASE" not in os.environ:
        raise SystemExit("Skipped: set SEQEMBED_RELEASE to the Python of an earlier release.")
    before, after = map(run_cohort_verdicts, (os.environ["SEQEMBED_RELEASE"], sys.executable))
    signal_before, signal_after = (
        text.str.match(r"The model predicts \w+ better than chance") for text in (before, after)
    )
    print(
        f"{signal_before.sum()} of {len(before)} verdicts claimed a signal, "
        f"and {signal_after.sum()} do now."
    )
    for name in before.index[signal_before != signal_after]:
        print(f"\n{name}\n  before: {before[name]}\n  now: {after[name]}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(benchmark_noise, benchmark_changes)
