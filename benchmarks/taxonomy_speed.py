"""Command-line time of classify-taxonomy, compared with other tools on the same cores.

Run it on an idle machine.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region

from .data import load_reference_database, sample_real_asvs
from .harness import (
    QIIME_EXECUTABLE,
    SEQUENCE_TYPE,
    TAXONOMY_TYPE,
    ResourceUsage,
    measure_command,
    run_parts,
    save_artifact,
)
from .held_out import RUNTIME
from .neighbors import extrapolate_seconds, format_cost
from .taxonomy_peers import build_sintax_command, fit_naive_bayes, write_sintax_database

_ASV_COUNT = 30_000
_REFERENCE_SIZES = (5000, 50_000, 500_000)


def time_classification(
    asv_count: int, *reference_options: object, repeat_count: int = 1
) -> ResourceUsage:
    with tempfile.TemporaryDirectory() as temporary_path:
        query = save_artifact(
            Path(temporary_path) / "query.qza", SEQUENCE_TYPE, sample_real_asvs(asv_count)
        )
        command = (
            QIIME_EXECUTABLE,
            "seqembed",
            "classify-taxonomy",
            "--i-query",
            query,
            *reference_options,
        )
        return min(
            measure_command(*command, "--o-classification", f"{temporary_path}/out.qza")
            for _ in range(repeat_count)
        )


def time_sintax(references: Sequences, taxa: pd.Series, sample_size: int) -> str:
    with tempfile.TemporaryDirectory() as temporary_path:
        database = write_sintax_database(
            references, pd.factorize(taxa)[0], Path(temporary_path) / "genes.fasta"
        )
        startup_seconds, query_seconds = extrapolate_seconds(
            sample_real_asvs(_ASV_COUNT),
            sample_size,
            lambda queries: build_sintax_command(queries, database, RUNTIME.worker_count),
        )
    return f"SINTAX {startup_seconds:.0f} s to start + {query_seconds:.0f} s"


def load_bundled_sequences() -> tuple[Sequences, pd.Series]:
    bundled_reference = Reference.load_bundled()
    lineages = bundled_reference.labels.get_lineages(np.arange(len(bundled_reference.records)))
    return bundled_reference.records.sequences, pd.Series(lineages, bundled_reference.records.ids)


def benchmark_bundled() -> None:
    with tempfile.TemporaryDirectory() as temporary_path:
        single_asv_path = save_artifact(
            Path(temporary_path) / "one.qza", SEQUENCE_TYPE, sample_real_asvs(1)
        )
        # This action does no work, so it measures the framework's overhead.
        command = (
            QIIME_EXECUTABLE,
            "seqembed",
            "train-tokenizer",
            "--i-sequences",
            single_asv_path,
            "--p-method",
            "kmer",
        )
        baseline_cost = min(
            measure_command(*command, "--o-tokenizer", f"{temporary_path}/out.qza")
            for _ in range(3)
        )
    print(f"An action that does nothing: {format_cost(baseline_cost)}")
    print(f"1,000 ASVs: {format_cost(time_classification(1000, repeat_count=3))}")
    print(
        f"30,000 ASVs: {format_cost(time_classification(_ASV_COUNT))}; "
        f"{time_sintax(*load_bundled_sequences(), 1000)}"
    )


def benchmark_rdp() -> None:
    """classify-sklearn is trained on V4 beforehand, and that is not counted."""
    (references, taxa), worker_count = (
        load_reference_database("rdp_trainset19"),
        RUNTIME.worker_count,
    )
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        seqembed_cost = time_classification(
            _ASV_COUNT,
            *(
                "--i-reference-reads",
                save_artifact(directory / "reads.qza", SEQUENCE_TYPE, references),
            ),
            *("--i-reference-taxonomy", save_artifact(directory / "taxa.qza", TAXONOMY_TYPE, taxa)),
        )
        model = fit_naive_bayes(extract_region(references, "V4"), taxa, directory)
        startup_seconds, query_seconds = extrapolate_seconds(
            sample_real_asvs(_ASV_COUNT),
            2000 * worker_count,
            lambda queries: (
                *(
                    QIIME_EXECUTABLE,
                    "feature-classifier",
                    "classify-sklearn",
                    "--i-classifier",
                    model,
                ),
                *("--i-reads", save_artifact(directory / "some.qza", SEQUENCE_TYPE, queries)),
                *("--p-n-jobs", worker_count, "--p-reads-per-batch", 2000),
                *("--p-read-orientation", "same", "--o-classification", directory / "out.qza"),
            ),
        )
    print(
        f"30,000 ASVs against RDP 19, not prepared: {format_cost(seqembed_cost)}; "
        f"{time_sintax(references, taxa, 3000)}; "
        f"classify-sklearn {startup_seconds:.0f} + {query_seconds:.0f} s"
    )


def simulate_reference(size: int) -> tuple[Sequences, pd.Series]:
    """Return `size` bundled sequences with lineages. Repeated ones have 1% of bases resampled."""
    (references, taxa), rng = load_bundled_sequences(), np.random.default_rng(0)
    indices = np.resize(rng.permutation(len(references)), size)
    sampled = references.take(indices)
    if size > len(references):
        repeat_start, repeat_stop = len(references.codes), len(sampled.codes)
        positions = rng.integers(repeat_start, repeat_stop, (repeat_stop - repeat_start) // 100)
        sampled.codes[positions] = rng.integers(4, size=len(positions))
    ids = np.array([f"gene{index}" for index in range(size)], object)
    # Unsorted, like a downloaded reference.
    shuffled = Sequences(ids, sampled.codes, sampled.offsets).take(rng.permutation(size))
    return shuffled, taxa.iloc[indices].set_axis(ids)[shuffled.ids]


def benchmark_growth() -> None:
    """Time 30,000 ASVs against references of increasing size, unprepared and prepared."""
    for size in _REFERENCE_SIZES:
        references, taxa = simulate_reference(size)
        with tempfile.TemporaryDirectory() as temporary_path:
            directory, prepared_path = Path(temporary_path), Path(temporary_path, "prepared.qza")
            options = (
                *(
                    "--i-reference-reads",
                    save_artifact(directory / "reads.qza", SEQUENCE_TYPE, references),
                ),
                *(
                    "--i-reference-taxonomy",
                    save_artifact(directory / "taxa.qza", TAXONOMY_TYPE, taxa),
                ),
            )
            cost = measure_command(
                QIIME_EXECUTABLE,
                "seqembed",
                "prepare-reference",
                *options,
                "--o-reference",
                prepared_path,
            )
            unprepared_cost = time_classification(_ASV_COUNT, *options)
            prepared_cost = time_classification(_ASV_COUNT, "--i-reference", prepared_path)
            print(
                f"{size:,} genes, not prepared: {format_cost(unprepared_cost)}; "
                f"preparing: {format_cost(cost)}, into {prepared_path.stat().st_size / 1e6:.1f} "
                f"MB; prepared: {format_cost(prepared_cost)}; "
                f"{time_sintax(references, taxa, max(500, 50_000_000 // size))}",
                flush=True,
            )


if __name__ == "__main__":
    run_parts(benchmark_bundled, benchmark_rdp, benchmark_growth)
