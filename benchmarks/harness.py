"""Run and time external commands, and print results."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import biom
import numpy as np
import pandas as pd
import qiime2

from q2_seqembed.core.sequences.counts import Counts
from q2_seqembed.core.sequences.fasta import write_fasta
from q2_seqembed.core.sequences.packed import Sequences

QIIME_EXECUTABLE = str(Path(sys.executable).with_name("qiime"))
SEQUENCE_TYPE, TAXONOMY_TYPE = "FeatureData[Sequence]", "FeatureData[Taxonomy]"

T = TypeVar("T")


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure_command(*command: object) -> ResourceUsage:
    """Run `command`, and return its time and peak memory. Raise RuntimeError if it fails."""
    with tempfile.NamedTemporaryFile("r") as report_file:
        timed_command = [
            "/usr/bin/time",
            "-o",
            report_file.name,
            "-f",
            "%e %U %S %M",
            *map(str, command),
        ]
        process = subprocess.run(timed_command, capture_output=True, text=True, check=False)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{process.stderr}")
        seconds, user_seconds, system_seconds, kilobytes = map(float, report_file.read().split())
    return ResourceUsage(seconds, user_seconds + system_seconds, kilobytes / 1024)


def measure_min_seconds(repeat_count: int, function: Callable[[], object]) -> float:
    """Return the minimum wall time of `repeat_count` calls of `function`, in seconds."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def run_vsearch_all_pairs(
    sequences: Sequences, directory: Path, threads: int, runner: Callable[..., T]
) -> tuple[np.ndarray, T]:
    """Return VSEARCH's pairwise identities in `np.triu_indices` order, and `runner`'s result."""
    numbered = Sequences(np.arange(len(sequences)), sequences.codes, sequences.offsets)
    write_fasta(numbered, directory / "in.fasta")
    result = runner(
        *("vsearch", "--allpairs_global", directory / "in.fasta", "--acceptall", "--quiet"),
        *("--userout", directory / "out.tsv", "--userfields", "query+target+id"),
        *("--threads", str(threads)),
    )
    pairs = pd.read_csv(directory / "out.tsv", sep="\t", header=None).sort_values([0, 1])
    return pairs[2].to_numpy() / 100, result


def measure_vsearch_identity(
    sequences: Sequences, threads: int = 0
) -> tuple[np.ndarray, ResourceUsage]:
    """Return VSEARCH's pairwise identities and their cost. `threads=0` uses every core."""
    with tempfile.TemporaryDirectory() as directory:
        return run_vsearch_all_pairs(sequences, Path(directory), threads, measure_command)


def print_table(title: str, table: pd.DataFrame, digits: int = 3) -> None:
    print(f"\n{title}\n{table.round(digits).to_string()}", flush=True)


def run_parts(*parts: Callable[[], None]) -> None:
    """Run the `parts` named on the command line, or all. Names omit the prefix `benchmark_`."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parts_by_name = {part.__name__.removeprefix("benchmark_"): part for part in parts}
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts_by_name)}; default: all")
    for name in parser.parse_args().parts or parts_by_name:
        parts_by_name[name]()


def save_artifact(path: Path, semantic_type: str, data: Sequences | Counts | pd.Series) -> Path:
    if isinstance(data, Sequences):
        write_fasta(data, view := path.with_suffix(".fasta"))
    elif isinstance(data, Counts):
        view = biom.Table(data.matrix.T, list(data.features), list(data.samples))
    else:
        view = data.rename("Taxon").rename_axis("Feature ID")
    qiime2.Artifact.import_data(semantic_type, view).save(str(path))
    return path
