"""Specimens that were read in two regions, and how well a table matches their two samples."""

from functools import cache
from typing import NamedTuple

import biom
import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from q2_seqembed.core.harmonization.merged_table import StudyTable
from q2_seqembed.core.sequences.counts import Counts, to_relative_abundances

from .data import read_gzipped_fasta, require_data_path


class PairedStudies(NamedTuple):
    """`sample_ids` lists the first table's samples of the shared specimens, then the second's."""

    tables: list[StudyTable]
    sample_ids: pd.Index


@cache
def load_table(directory: str) -> StudyTable:
    """A cohort, with its name in front of every sample id."""
    path = require_data_path(directory)
    table = biom.load_table(str(path / "table.biom"))
    sample_ids = [f"{path.name}:{sample_id}" for sample_id in table.ids()]
    counts = Counts.from_matrix(table.matrix_data.T, sample_ids, table.ids("observation"))
    return StudyTable(path.name, counts, read_gzipped_fasta(path / "sequences.fasta.gz"))


def load_tables(parent_directory: str, pattern: str = "*_*") -> list[StudyTable]:
    paths = sorted(require_data_path(parent_directory).glob(f"{pattern}/table.biom"))
    return [load_table(f"{parent_directory}/{path.parent.name}") for path in paths]


def load_pair(*directories: str) -> PairedStudies:
    tables, by_specimen = [load_table(directory) for directory in directories], []
    for directory, table in zip(directories, tables, strict=True):
        specimens = table.counts.samples.str.partition(":").get_level_values(2)
        if (path := require_data_path(directory) / "metadata.tsv").exists():
            metadata = pd.read_csv(path, sep="\t", dtype=str).set_index("sample-id")
            specimens = metadata.loc[specimens, "specimen"]
        sample_ids = pd.Series(table.counts.samples, specimens)
        by_specimen.append(sample_ids[~sample_ids.index.duplicated()])
    paired_ids = pd.concat(by_specimen, axis=1, join="inner").sort_index()
    return PairedStudies(tables, pd.Index(paired_ids.to_numpy().T.ravel()))


def drop_unpaired(pair: PairedStudies) -> PairedStudies:
    """Without the unpaired samples, and the features that only those have."""
    tables = []
    for table in pair.tables:
        is_paired = table.counts.samples.isin(pair.sample_ids)
        matrix = table.counts.matrix[is_paired]
        is_present = matrix.getnnz(axis=0) > 0
        counts = Counts(
            matrix[:, is_present],
            table.counts.samples[is_paired],
            table.counts.features[is_present],
        )
        sequences = table.sequences.take(pd.Index(table.sequences.ids).isin(counts.features))
        tables.append(table._replace(counts=counts, sequences=sequences))
    return PairedStudies(tables, pair.sample_ids)


def get_paired_abundances(pair: PairedStudies, *tables: Counts) -> pd.DataFrame:
    """The relative abundances of the paired samples, each of which is in one of `tables`."""
    frames = []
    for counts in tables:
        is_paired = counts.samples.isin(pair.sample_ids)
        abundances = to_relative_abundances(counts.matrix[is_paired])
        is_present = abundances.getnnz(axis=0) > 0
        values = abundances[:, is_present].toarray()
        frames.append(pd.DataFrame(values, counts.samples[is_paired], counts.features[is_present]))
    return pd.concat(frames).fillna(0).loc[pair.sample_ids]


def measure_agreement(abundances: pd.DataFrame) -> dict[str, float]:
    """`abundances` is the result of `get_paired_abundances`."""
    values, half = abundances.to_numpy(), len(abundances) // 2
    distances = squareform(pdist(values, "braycurtis"))
    squares = distances**2
    within_regions = (squares[:half, :half].sum() + squares[half:, half:].sum()) / half
    entropies = -(values * np.log(np.where(values > 0, values, 1))).sum(axis=1)
    return {
        "paired Bray-Curtis": np.median(distances.diagonal(half)),
        "top-1 match rate": compute_match_rate(distances),
        "effective features": np.exp(entropies).mean(),
        "R2": 1 - within_regions / (squares.sum() / len(abundances)),
    }


def compute_match_rate(distances: np.ndarray) -> float:
    """How often a sample's nearest neighbour among all others is of the same specimen."""
    neighbors = (distances + np.diag(np.full(len(distances), np.inf))).argmin(axis=1)
    return float((neighbors == np.roll(np.arange(len(distances)), len(distances) // 2)).mean())
