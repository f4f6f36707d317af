"""Selection of one marker copy from a concatemer, as Nanopore reads can be."""

import numpy as np

from ._marker_scan import ScanResult
from .kmers import fill_kmers
from .packed import Sequences
from .positions import K, load_kmer_positions

# A single gene has almost no repeated k-mers. Two copies have more, even if they are noisy or from
# different phyla.
_MIN_REPEAT_COUNT, _MIN_REPEAT_FRACTION = 20, 0.04
_MIN_COPY_LENGTH = 80
_MIN_MATCHED_FRACTION = 0.05
_MIN_DUPLICATED_FRACTION = 0.25
# A k-mer's gene position is accepted if it agrees, within this tolerance in bases, with the mapped
# k-mer at this distance before or after it.
_NEIGHBOR_DISTANCE, _POSITION_TOLERANCE = 6, 30


def find_concatemer_candidates(scan_result: ScanResult, threshold: float) -> np.ndarray:
    """Return the rows with many repeated marker k-mers, whose hit fraction reaches `threshold`."""
    repeat_counts = scan_result.hit_count - scan_result.distinct_hit_count
    return np.flatnonzero(
        (
            repeat_counts
            >= np.maximum(_MIN_REPEAT_COUNT, _MIN_REPEAT_FRACTION * scan_result.hit_count)
        )
        & (scan_result.hit_count >= threshold * scan_result.kmer_count)
    )


def locate_single_copy(reads: Sequences, reverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop of one copy in each read; the whole read if it is no concatemer.

    `reverse` flags the reads that are on the reverse strand.
    """
    forward_reads = reads.take(np.arange(len(reads)), reverse=reverse)
    intervals = []
    for codes in np.split(forward_reads.codes, forward_reads.offsets[1:-1]):
        kmers = np.empty(len(codes), np.int32)
        kmers = kmers[: fill_kmers(codes, K, kmers)]
        first_kmer, last_kmer = _find_best_16s_copy(kmers) or _find_first_period(kmers)
        intervals.append((first_kmer, last_kmer + K))
    starts, stops = np.array(intervals).T
    return (
        np.where(reverse, reads.lengths - stops, starts),
        np.where(reverse, reads.lengths - starts, stops),
    )


def _find_best_16s_copy(kmers: np.ndarray) -> tuple[int, int] | None:
    """Return the first and last k-mer index of the copy with the most mapped k-mers.

    Return None if the read is not 16S. A new copy starts where the k-mers' gene positions decrease.
    That needs no spacer, and finds a complete copy in a rolling-circle read, which can start
    anywhere.
    """
    gene_positions = np.where(kmers >= 0, load_kmer_positions()[kmers], -1)
    read_positions = np.flatnonzero(gene_positions >= 0)
    diagonals = read_positions - gene_positions[read_positions]
    consistent_indices = np.flatnonzero(
        np.abs(diagonals[_NEIGHBOR_DISTANCE:] - diagonals[:-_NEIGHBOR_DISTANCE])
        <= _POSITION_TOLERANCE
    )
    read_positions = read_positions[
        np.union1d(consistent_indices, consistent_indices + _NEIGHBOR_DISTANCE)
    ]
    if len(read_positions) < _MIN_MATCHED_FRACTION * len(kmers):
        return None
    copies = np.split(
        read_positions,
        np.flatnonzero(np.diff(gene_positions[read_positions]) < -_POSITION_TOLERANCE) + 1,
    )
    best_copy = max(copies, key=len)
    gene_start, gene_end = gene_positions[best_copy[0]], gene_positions[best_copy[-1]]
    duplicated_count = (
        (gene_start <= gene_positions[read_positions])
        & (gene_positions[read_positions] <= gene_end)
    ).sum() - len(best_copy)
    # A gene with only a short duplication is kept whole.
    return (
        (best_copy[0], best_copy[-1])
        if duplicated_count >= _MIN_DUPLICATED_FRACTION * len(best_copy)
        else (0, len(kmers) - 1)
    )


def _find_first_period(kmers: np.ndarray) -> tuple[int, int]:
    """Return the first and last k-mer index of the first period of a tandem repeat."""
    _, first_positions, unique_indices = np.unique(kmers, return_index=True, return_inverse=True)
    distances = np.arange(len(kmers)) - first_positions[unique_indices]
    periods = distances[(kmers >= 0) & (distances >= _MIN_COPY_LENGTH)]
    if len(periods) < max(_MIN_REPEAT_COUNT, _MIN_MATCHED_FRACTION * len(kmers)):
        return 0, len(kmers) - 1
    return 0, int(np.median(periods[:_MIN_REPEAT_COUNT])) - K
