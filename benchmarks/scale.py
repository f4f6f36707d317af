"""The largest inputs, the rejection of oversized inputs, and the plugin's startup time."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from q2_seqembed.core.evaluation.distances import MAX_MATRIX_SIZE
from q2_seqembed.core.sequence_classifiers.kernel_fitting import MAX_SEQUENCES

from .data import sample_v4_reads
from .harness import (
    QIIME_EXECUTABLE,
    SEQUENCE_TYPE,
    measure_command,
    print_table,
    run_parts,
    save_artifact,
)
from .workloads import simulate_counts


def benchmark_million() -> None:
    with tempfile.TemporaryDirectory() as temporary_path:
        directory, costs = Path(temporary_path), {}
        for divisor in (10, 1):
            reads = sample_v4_reads(1_000_000 // divisor)
            features = reads.take(np.arange(len(reads) // 2))
            counts = simulate_counts(50_000 // divisor, features)
            table = save_artifact(directory / "table.qza", "FeatureTable[Frequency]", counts)
            for sequences in (reads, features):
                costs[f"embed-sequences, {len(sequences):,} reads"] = measure_command(
                    *(QIIME_EXECUTABLE, "seqembed", "embed-sequences", "--i-sequences"),
                    save_artifact(directory / "reads.qza", SEQUENCE_TYPE, sequences),
                    *("--o-sequence-embeddings", directory / "vectors.qza"),
                )
            costs["embed-samples, {:,} by {:,}".format(*counts.matrix.shape)] = measure_command(
                *(QIIME_EXECUTABLE, "seqembed", "embed-samples", "--i-table", table),
                *("--i-sequence-embeddings", directory / "vectors.qza"),
                *("--o-sample-embeddings", directory / "samples.qza"),
            )
    print_table("Through the command line", pd.DataFrame(costs.values(), list(costs)), 1)


def benchmark_refusals() -> None:
    with tempfile.TemporaryDirectory() as temporary_path:
        directory, reads = (
            Path(temporary_path),
            sample_v4_reads(10 * max(MAX_MATRIX_SIZE, MAX_SEQUENCES)),
        )
        sequence_options = (
            "--i-sequences",
            save_artifact(directory / "reads.qza", SEQUENCE_TYPE, reads),
        )
        measure_command(
            QIIME_EXECUTABLE,
            "seqembed",
            "embed-sequences",
            *sequence_options,
            "--output-dir",
            directory / "made",
        )
        labels = pd.Series(np.resize(["a", "b"], len(reads)), reads.ids, name="label")
        labels.to_csv(directory / "labels.tsv", sep="\t", index_label="id")
        label_options = ("--m-metadata-file", directory / "labels.tsv", "--p-label-column", "label")
        for command in (
            ("pairwise-identity", *sequence_options),
            ("distances", "--i-embeddings", directory / "made" / "sequence_embeddings.qza"),
            ("fit-kernel-classifier", *sequence_options, *label_options),
        ):
            start = time.perf_counter()
            full_command = [
                QIIME_EXECUTABLE,
                "seqembed",
                *command,
                "--output-dir",
                directory / "none",
            ]
            process = subprocess.run(full_command, capture_output=True, text=True, check=False)
            error_message = (
                " ".join(process.stderr.split("\n\n")[1].split())
                if process.returncode
                else "NOT REFUSED"
            )
            print(
                f"{command[0]}, {len(reads):,} reads: "
                f"{time.perf_counter() - start:.1f} s. {error_message}"
            )


_REFRESH_CACHE_SCRIPT = """
import sys, pkg_resources
iter_all_entry_points, hidden = pkg_resources.iter_entry_points, sys.argv.pop()
pkg_resources.iter_entry_points = lambda *group, **name: (
    entry for entry in iter_all_entry_points(*group, **name)
    if not entry.module_name.startswith(hidden)
)
from q2cli.__main__ import qiime
try:
    qiime(["dev", "refresh-cache"])
finally:
    assert ("q2_seqembed.plugin_setup" in sys.modules) == (hidden != "q2_seqembed")
"""


def benchmark_start_up() -> None:
    """`qiime dev refresh-cache` on Debian's QIIME 2, without and with the plugin."""
    with tempfile.TemporaryDirectory() as cache_directory:
        refresh_command = (
            "env",
            f"CONDA_PREFIX={cache_directory}",
            sys.executable,
            "-P",
            "-c",
            _REFRESH_CACHE_SCRIPT,
        )
        timings = [
            [
                measure_command(*refresh_command, hidden_module).seconds
                for hidden_module in ("q2_seqembed", "-")
            ]
            for _ in range(9)
        ]
    baseline_seconds, plugin_seconds = np.median(timings, axis=0)
    print(
        f"refresh-cache: {baseline_seconds:.2f} s, then {plugin_seconds:.2f} s: "
        f"{plugin_seconds / baseline_seconds - 1:+.0%}"
    )


if __name__ == "__main__":
    run_parts(benchmark_million, benchmark_refusals, benchmark_start_up)
