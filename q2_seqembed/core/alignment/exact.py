"""Global alignment, and identity by VSEARCH's default definition."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..base.messages import format_examples
from ..base.runtime import Runtime, create_progress_bar
from ..sequences.mate_pairs import MatePairs
from ..sequences.packed import FULL_LENGTH_THRESHOLD, Sequences

MAX_ALIGNMENT_LENGTH = 8000  # Scores are 16-bit.

_BATCH_SIZE_IN_BASES = 2_000_000
_MIN_MATE_COVERAGE = 0.8
_MIN_MATE_IDENTITY = 0.65  # The maximum identity of a mate with an unrelated sequence.
_MIN_MATE_SCORE = 20  # In the units of `_score_alignments`.
_MIN_SCORE_GAIN = 4


class Alignments(NamedTuple):
    """Alignment statistics, each of shape (pairs,). End gaps are not counted.

    `start:stop` is the zero-based aligned interval.
    """

    matches: np.ndarray
    columns: np.ndarray
    mismatches: np.ndarray
    gaps: np.ndarray
    query_start: np.ndarray
    query_stop: np.ndarray
    target_start: np.ndarray
    target_stop: np.ndarray
    # Columns with an ambiguous base, which matches any compatible base.
    ambiguous_columns: np.ndarray
    shorter_length: np.ndarray  # The length of the shorter sequence, excluding its N linker.

    @property
    def coverage(self) -> np.ndarray:
        return self.columns / np.maximum(self.shorter_length, 1)

    @property
    def identity(self) -> np.ndarray:
        return self.matches / np.maximum(self.columns, 1)


def align_pairs(
    queries: Sequences, targets: Sequences, query_rows: np.ndarray, target_rows: np.ndarray
) -> Alignments:
    """Like `align_globally`, but align the mates of a read pair linked by Ns separately.

    The gap between the mates has no penalty, and their counts are summed. A query of any length may
    be linked. In a full-length target, each N is one ambiguous base.
    """
    query_mates = MatePairs.from_rows(queries, query_rows)
    target_mates = MatePairs.from_rows(targets, target_rows, FULL_LENGTH_THRESHOLD)
    linked_indices = np.flatnonzero(
        query_mates.linkers.is_possible | target_mates.linkers.is_possible
    )
    if not len(linked_indices):
        return align_globally(queries, targets, query_rows, target_rows)
    statistics = np.zeros((len(Alignments._fields), len(query_rows)), np.int32)
    has_certain_linker = query_mates.linkers.is_certain | target_mates.linkers.is_certain
    statistics[:, ~has_certain_linker] = align_globally(
        queries, targets, query_rows[~has_certain_linker], target_rows[~has_certain_linker]
    )
    global_alignments = Alignments(*statistics[:, linked_indices])
    mate_alignments = _align_mates(
        query_mates.take(linked_indices), target_mates.take(linked_indices)
    )
    score_gains = _score_alignments(mate_alignments) - _score_alignments(global_alignments)
    use_mates = has_certain_linker[linked_indices] | (score_gains > _MIN_SCORE_GAIN)
    statistics[:, linked_indices[use_mates]] = np.array(mate_alignments)[:, use_mates]
    return Alignments(*statistics)


def align_globally(
    queries: Sequences, targets: Sequences, query_rows: np.ndarray, target_rows: np.ndarray
) -> Alignments:
    """Align `queries[query_rows[i]]` with `targets[target_rows[i]]`, on the strands as given.

    The alignment is global: match 2, mismatch -4, gap open -20 and extend -2, end gap open -2
    and extend -1. It uses a band around the pair's long exact matches, and the full
    matrix if there are none, if it nears the band's edge or if it scores like unrelated sequences.
    Sixteen pairs with one query cost as much as one, so keep a query's pairs adjacent.
    """
    from ._banded import align_banded

    rows = query_rows.astype(np.int64), target_rows.astype(np.int64)
    for sequences, used_rows in zip((queries, targets), rows, strict=True):
        require_alignable(sequences, used_rows)
    results = align_banded(queries, targets, *rows, MAX_ALIGNMENT_LENGTH)
    shorter_lengths = np.minimum(queries.lengths[query_rows], targets.lengths[target_rows])
    return Alignments._make([*results.T, shorter_lengths])


def _align_mates(queries: MatePairs, targets: MatePairs) -> Alignments:
    """Align first mates and second mates, and sum the results. An unlinked sequence is both."""
    mate_alignments = []
    for mate_index in range(2):
        query_mates, query_rows, query_offsets = queries.extract_mates(mate_index)
        target_mates, target_rows, target_offsets = targets.extract_mates(mate_index)
        alignments = align_globally(query_mates, target_mates, query_rows, target_rows)
        mate_alignments.append(
            alignments._replace(
                query_start=alignments.query_start + query_offsets,
                query_stop=alignments.query_stop + query_offsets,
                target_start=alignments.target_start + target_offsets,
                target_stop=alignments.target_stop + target_offsets,
            )
        )
    stacked = Alignments(*np.stack(mate_alignments, axis=1))
    # A mate that does not overlap the other sequence still gets a spurious alignment.
    is_related = (stacked.coverage >= _MIN_MATE_COVERAGE) & (stacked.identity >= _MIN_MATE_IDENTITY)
    is_counted = is_related | (_score_alignments(stacked) >= _MIN_MATE_SCORE)

    def sum_mates(values: np.ndarray) -> np.ndarray:
        return np.asarray(values.sum(axis=0, where=is_counted))

    def merge_intervals(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stop = stops.max(axis=0, where=is_counted, initial=0)
        return np.where(is_counted, starts, stop).min(axis=0), stop

    query_start, query_stop = merge_intervals(stacked.query_start, stacked.query_stop)
    target_start, target_stop = merge_intervals(stacked.target_start, stacked.target_stop)
    inner_distance = (
        query_stop - query_start - sum_mates(stacked.query_stop - stacked.query_start)
    ).clip(0)
    return Alignments(
        matches=sum_mates(stacked.matches),
        columns=sum_mates(stacked.columns),
        mismatches=sum_mates(stacked.mismatches),
        gaps=sum_mates(stacked.gaps),
        query_start=query_start,
        query_stop=query_stop,
        target_start=target_start,
        target_stop=target_stop,
        ambiguous_columns=sum_mates(stacked.ambiguous_columns) + inner_distance,
        # At least the longer mate's length, even if only the other mate is counted.
        shorter_length=np.maximum(
            sum_mates(stacked.shorter_length), stacked.shorter_length.max(axis=0)
        ),
    )


def _score_alignments(alignments: Alignments) -> np.ndarray:
    """Return each alignment's number of matches minus twice its number of edits."""
    return np.asarray(alignments.matches - 2 * (alignments.columns - alignments.matches))


def compute_pairwise_identity(sequences: Sequences, runtime: Runtime) -> np.ndarray:
    """Return the symmetric (n, n) matrix of identities, from 0 to 1. The cost is quadratic in n."""
    sequence_count = len(sequences)
    require_alignable(sequences, np.arange(sequence_count))
    identity = np.eye(sequence_count)
    batch_size = max(_BATCH_SIZE_IN_BASES // max(len(sequences.codes), 1), 1)

    def fill_rows(start: int) -> int:
        query_rows, target_rows = np.nonzero(
            np.arange(start, min(start + batch_size, sequence_count))[:, None]
            < np.arange(sequence_count)
        )
        query_rows += start
        pair_identities = align_globally(sequences, sequences, query_rows, target_rows).identity
        identity[query_rows, target_rows] = identity[target_rows, query_rows] = pair_identities
        return len(pair_identities)

    # A full-matrix alignment takes 16 bytes per cell, which limits concurrency for long sequences.
    max_workers = int(4e9 / (16 * max(sequences.lengths.max(), 1) ** 2))
    runtime = Runtime(min(runtime.worker_count, max_workers))
    with create_progress_bar(
        "Aligning", sequence_count * (sequence_count - 1) // 2, "pairs"
    ) as progress_bar:
        for pair_count in runtime.map(fill_rows, range(0, sequence_count, batch_size)):
            progress_bar.update(pair_count)
    return identity


def require_alignable(sequences: Sequences, rows: np.ndarray) -> None:
    """Raise ValueError if any of the `rows` of `sequences` exceeds `MAX_ALIGNMENT_LENGTH`."""
    too_long_rows = np.unique(
        rows[sequences.offsets[rows + 1] - sequences.offsets[rows] > MAX_ALIGNMENT_LENGTH]
    )
    if len(too_long_rows):
        raise ValueError(
            f"Sequences of up to {MAX_ALIGNMENT_LENGTH:,} bases can be aligned, and these are "
            f"longer: {format_examples(sequences.ids[too_long_rows])}. Cut them to the marker "
            "gene, or filter them out."
        )
