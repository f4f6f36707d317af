"""The coordinates of reads on the 16S gene, and the names of its variable regions."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .packed import Sequences

UNKNOWN_POSITION = -1

# Common k-mers and their gene positions, which `python -m scripts.positions` derives from
# Greengenes 13_8. Like the bundled encoder, the table is under Greengenes' terms, CC BY-SA 3.0.
KMER_TABLE_PATH = Path(__file__).with_name("positions.npy")
K = 11

_GENE_LENGTH = 1542
# The first and last base of V1 to V9.
_VARIABLE_REGIONS = np.array(
    [
        (69, 99), (137, 242), (433, 497), (576, 682), (822, 879),
        (986, 1043), (1117, 1173), (1243, 1294), (1435, 1465),
    ]
)  # fmt: skip
# The bases of a variable region that a read must cover for its name to include it.
_MIN_REGION_OVERLAP = 10

_END_WINDOW_LENGTH = 100  # The number of bases used to locate each end of a read.
_POSITION_TOLERANCE = 25  # In bases.
_MIN_VOTES = 8
_READ_BATCH_SIZE = 4096


class GenePositions(NamedTuple):
    """Each read's first and last base in E. coli numbering, or `UNKNOWN` for both."""

    first: np.ndarray
    last: np.ndarray

    @classmethod
    def from_reads(cls, reads: Sequences) -> GenePositions:
        """Locate forward-strand `reads` by their k-mers.

        Sequences differ by insertions and deletions, so a position can be off by tens of bases.
        """
        first_positions, last_positions = np.empty((2, len(reads)), np.int64)
        for start in range(0, len(reads), _READ_BATCH_SIZE):
            rows = slice(start, start + _READ_BATCH_SIZE)
            read_offsets, lengths = reads.offsets[:-1][rows], reads.lengths[rows]
            window_lengths = np.minimum(lengths, _END_WINDOW_LENGTH)
            head_start, head_votes = _locate_windows(reads.codes, read_offsets, window_lengths)
            tail_start, tail_votes = _locate_windows(
                reads.codes, read_offsets + lengths - window_lengths, window_lengths
            )
            # An end in a variable region may have no match. It is then inferred from the other end.
            head_start = np.where(
                head_votes >= _MIN_VOTES, head_start, tail_start + window_lengths - lengths
            )
            tail_start = np.where(
                tail_votes >= _MIN_VOTES, tail_start, head_start - window_lengths + lengths
            )
            is_located = (np.maximum(head_votes, tail_votes) >= _MIN_VOTES) & (
                head_start < tail_start + window_lengths
            )
            first_positions[rows] = np.where(
                is_located, (head_start + 1).clip(1, _GENE_LENGTH), UNKNOWN_POSITION
            )
            last_positions[rows] = np.where(
                is_located, (tail_start + window_lengths).clip(1, _GENE_LENGTH), UNKNOWN_POSITION
            )
        return cls(first_positions, last_positions)

    @property
    def are_16s(self) -> bool:
        """Whether more than half of the reads were located on the 16S gene."""
        return bool((self.first != UNKNOWN_POSITION).mean() > 0.5)


def get_region_name(first_position: int, last_position: int) -> str:
    """Return the variable regions between two positions: `V4`, `V1-V3`, or `unknown` if none."""
    overlaps = (
        np.minimum(last_position, _VARIABLE_REGIONS[:, 1])
        - np.maximum(first_position, _VARIABLE_REGIONS[:, 0])
        + 1
    )
    region_numbers = np.flatnonzero(overlaps >= _MIN_REGION_OVERLAP) + 1
    if not len(region_numbers):
        return "unknown"
    return (
        f"V{region_numbers[0]}"
        if len(region_numbers) == 1
        else f"V{region_numbers[0]}-V{region_numbers[-1]}"
    )


def _locate_windows(
    codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's zero-based start on the gene, and the number of k-mers that agree."""
    windows = codes.take(starts[:, None] + np.arange(_END_WINDOW_LENGTH), mode="clip")
    offsets = np.arange(_END_WINDOW_LENGTH - K + 1)
    kmers = np.zeros((len(starts), len(offsets)), np.int32)
    for step in range(K):
        kmers = kmers << 2 | windows[:, step : step + len(offsets)] & 3
    gene_positions = load_kmer_positions()[kmers]
    is_mapped = (gene_positions >= 0) & (offsets <= lengths[:, None] - K)
    start_estimates = np.sort(
        np.where(is_mapped, gene_positions - offsets, 2 * _GENE_LENGTH), axis=1
    )
    median = start_estimates[np.arange(len(starts)), is_mapped.sum(axis=1) // 2]
    is_consistent = np.abs(start_estimates - median[:, None]) <= _POSITION_TOLERANCE
    return median, np.where(is_mapped.any(axis=1), is_consistent.sum(axis=1), 0)


@cache
def load_kmer_positions() -> np.ndarray:
    """Return each k-mer's position on the gene, or -1, with shape (4**K,)."""
    kmers, stored_positions = np.load(KMER_TABLE_PATH)
    gene_positions = np.full(4**K, -1, np.int16)
    gene_positions[kmers] = stored_positions
    return gene_positions
