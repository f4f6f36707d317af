"""The public data that the benchmarks read in place."""

import gzip
import os
from pathlib import Path
from typing import NamedTuple

import biom
import numpy as np
import pandas as pd

from q2_seqembed.core.sequences.counts import Counts
from q2_seqembed.core.sequences.fasta import parse_fasta, read_fasta
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region

REPOSITORY_ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("SEQEMBED_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))
GOLD_SET_PATH = Path("/usr/share/microbiomeutil-data/RESOURCES/rRNA16S.gold.fasta")
GREENGENES_DIRECTORY = REPOSITORY_ROOT / "build" / "greengenes"


class Cohort(NamedTuple):
    counts: Counts
    sequences: Sequences
    metadata: pd.DataFrame


def require_data_path(path: str) -> Path:
    """Return `path` below the data directory. Exit if it does not exist."""
    if not (DATA_DIRECTORY / path).exists():
        raise SystemExit(
            f"Skipped: {DATA_DIRECTORY / path} is absent. Set SEQEMBED_DATA to the data directory."
        )
    return DATA_DIRECTORY / path


def read_gzipped_fasta(path: Path) -> Sequences:
    with gzip.open(path, "rt") as lines:
        return parse_fasta(lines)


def list_cohort_names() -> list[str]:
    """Return the names of the case/control cohorts."""
    directory_names = (
        path.parent.name for path in require_data_path("studies").glob("*/table.biom")
    )
    return sorted(name for name in directory_names if not name.startswith("bodysite"))


def load_cohort(name: str, variant: str = "") -> Cohort:
    """Load the cohort `name`, or its `variant` from the `twins` directory."""
    return load_study_directory(
        f"twins/{name}_{variant}" if variant else f"studies/{name}", f"studies/{name}"
    )


def load_study_directory(path: str, metadata_path: str = "") -> Cohort:
    """Load the table and sequences in `path`, with the metadata there or in `metadata_path`."""
    directory = require_data_path(path)
    table = biom.load_table(str(directory / "table.biom"))
    metadata = pd.read_csv(
        require_data_path(f"{metadata_path or path}/metadata.tsv"), sep="\t", dtype=str
    )
    return Cohort(
        Counts.from_matrix(table.matrix_data.T, table.ids("sample"), table.ids("observation")),
        read_gzipped_fasta(directory / "sequences.fasta.gz"),
        metadata.set_index("sample-id"),
    )


def load_gold_set() -> tuple[Sequences, pd.Series]:
    """Return the gold set's sequences that have no ambiguous base, and their lineages."""
    sequences = read_fasta(GOLD_SET_PATH)
    headers = (line for line in GOLD_SET_PATH.read_text().splitlines() if line.startswith(">"))
    lineages = pd.Series([header.split("\t")[-1].strip() for header in headers], sequences.ids)
    is_unambiguous = np.maximum.reduceat(sequences.codes, sequences.offsets[:-1]) < 4
    return sequences.take(is_unambiguous), lineages[is_unambiguous]


def load_reference_database(name: str) -> tuple[Sequences, pd.Series]:
    """Return the sequences and lineages of the reference database `name`."""
    taxonomy = pd.read_csv(require_data_path(f"reference/{name}.taxonomy.tsv"), sep="\t", dtype=str)
    sequences = read_gzipped_fasta(require_data_path(f"reference/{name}.fasta.gz"))
    return sequences, taxonomy.set_index("Feature ID")["Taxon"].loc[sequences.ids]


def load_artifacts(name: str) -> Cohort:
    """Load the table, sequences and metadata of the QIIME 2 artifact set `name`."""
    import qiime2

    qiime2.sdk.PluginManager()
    directory = require_data_path(f"artifacts/{name}")
    return Cohort(
        qiime2.Artifact.load(directory / "table.qza").view(Counts),
        qiime2.Artifact.load(directory / "rep-seqs.qza").view(Sequences),
        qiime2.Metadata.load(str(directory / "metadata.tsv")).to_dataframe(),
    )


def sample_real_asvs(asv_count: int) -> Sequences:
    """Return a random sample of `asv_count` distinct ASVs from all cohorts and regions."""
    paths = sorted(require_data_path("studies").glob("*/sequences.fasta.gz"))
    asvs = sorted({read for path in paths for read in read_gzipped_fasta(path).iter_strings()})
    sampled_indices = np.random.default_rng(0).permutation(len(asvs))[:asv_count]
    return Sequences.from_strings({f"asv{index}": asvs[index] for index in sampled_indices})


def sample_v4_reads(read_count: int) -> Sequences:
    return sample_greengenes_reads(read_count, "V4")


def sample_greengenes_reads(read_count: int, region: str) -> Sequences:
    """Return `read_count` Greengenes amplicons of `region`; repeated ones are mutated."""
    reads = extract_region(read_fasta(GREENGENES_DIRECTORY / "97_otus.fasta"), region)
    rng = np.random.default_rng(0)
    sampled = reads.take(np.resize(rng.permutation(len(reads)), read_count))
    repeat_start = sampled.offsets[min(len(reads), read_count)]
    positions = (
        rng.integers(
            repeat_start, len(sampled.codes) + 1, (len(sampled.codes) - repeat_start) // 100
        )
        - 1
    )
    sampled.codes[positions] = rng.integers(4, size=len(positions))
    return Sequences(
        np.array([f"read{n}" for n in range(read_count)], object), sampled.codes, sampled.offsets
    )
