"""Unmerged read pairs whose mates are joined by a linker: a run of Ns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .packed import ALPHABET, FULL_LENGTH_THRESHOLD, MIN_MATE_LENGTH, Sequences

_N_CODE = ALPHABET.index("N")
_MIN_CERTAIN_LINKER_LENGTH = 5


class MateLinkers(NamedTuple):
    """The interval `start:stop` of each sequence's candidate linker; empty if it has none."""

    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def from_sequences(cls, sequences: Sequences) -> MateLinkers:
        """Find the longest run of Ns with a mate on each side. A short run must be the only one."""
        linkers = cls(*np.zeros((2, len(sequences)), np.int64))
        n_positions = np.flatnonzero(sequences.codes == _N_CODE)
        n_rows = np.searchsorted(sequences.offsets, n_positions, side="right") - 1
        is_run_start = (np.diff(n_positions, prepend=-2) > 1) | (np.diff(n_rows, prepend=-1) > 0)
        first_indices = np.flatnonzero(is_run_start)
        run_lengths = np.diff(first_indices, append=len(n_positions))
        rows = n_rows[first_indices]
        starts = n_positions[first_indices] - sequences.offsets[rows]
        lengths = sequences.lengths[rows]
        has_both_mates = (starts >= MIN_MATE_LENGTH) & (
            lengths - starts - run_lengths >= MIN_MATE_LENGTH
        )
        is_only_run = (np.bincount(rows)[rows] == 1) & (lengths <= FULL_LENGTH_THRESHOLD)
        run_indices = np.flatnonzero(
            has_both_mates & (is_only_run | (run_lengths >= _MIN_CERTAIN_LINKER_LENGTH))
        )
        run_indices = run_indices[np.argsort(-run_lengths[run_indices], kind="stable")]
        run_indices = run_indices[np.unique(rows[run_indices], return_index=True)[1]]
        linkers.start[rows[run_indices]] = starts[run_indices]
        linkers.stop[rows[run_indices]] = starts[run_indices] + run_lengths[run_indices]
        return linkers

    @property
    def is_possible(self) -> np.ndarray:
        return np.asarray(self.stop > self.start)

    @property
    def is_certain(self) -> np.ndarray:
        """Whether each run is too long to be uncalled bases."""
        return np.asarray(self.stop - self.start >= _MIN_CERTAIN_LINKER_LENGTH)


class MatePairs(NamedTuple):
    """The `rows` of `sequences`, which may repeat, and the linker of each row."""

    sequences: Sequences
    rows: np.ndarray
    linkers: MateLinkers

    @classmethod
    def from_rows(
        cls, sequences: Sequences, rows: np.ndarray, max_length: float = np.inf
    ) -> MatePairs:
        """Find the linkers of `rows`. A sequence longer than `max_length` has none."""
        linkers = MateLinkers(*np.zeros((2, len(rows)), np.int64))
        is_short = sequences.lengths[rows] <= max_length
        unique_rows, inverse_indices = np.unique(rows[is_short], return_inverse=True)
        unique_linkers = MateLinkers.from_sequences(sequences.take(unique_rows))
        linkers.start[is_short], linkers.stop[is_short] = (
            unique_linkers.start[inverse_indices],
            unique_linkers.stop[inverse_indices],
        )
        return cls(sequences, rows, linkers)

    def take(self, indices: np.ndarray) -> MatePairs:
        linkers = MateLinkers(self.linkers.start[indices], self.linkers.stop[indices])
        return MatePairs(self.sequences, self.rows[indices], linkers)

    def extract_mates(self, mate_index: int) -> tuple[Sequences, np.ndarray, np.ndarray]:
        """Return the first (0) or second (1) mates, each row's index in them, and its start offset.

        A sequence with no linker is both of its mates.
        """
        starts, stops = np.zeros(len(self.rows), np.int64), self.sequences.lengths[self.rows]
        if mate_index == 0:
            stops = np.where(self.linkers.is_possible, self.linkers.start, stops)
        else:
            starts = self.linkers.stop
        unique_rows, first_indices, inverse_indices = np.unique(
            self.rows, return_index=True, return_inverse=True
        )
        return (
            self.sequences.take(unique_rows, starts[first_indices], stops[first_indices]),
            inverse_indices,
            starts,
        )
