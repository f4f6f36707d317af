"""Banded affine-gap alignment of sequences to a profile, with free end gaps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..base.compiled import compiled
from ..sequences.kmers import fill_kmers
from ..sequences.packed import Sequences

GAP, OUTSIDE = 4, 5
ANCHOR_K = 8  # The length of the k-mers that position the band.

_HALF_BAND_WIDTH = 96  # Archaeal and bacterial 16S are offset by up to about 70 columns.
_VOTE_WINDOW = 64
# Penalties in bits, like the profile's scores.
_GAP_OPEN, _GAP_EXTEND = np.float32(8), np.float32(0.7)
_NEGATIVE_INFINITY = np.float32(-1e9)
_DELETE, _INSERT, _EXTEND_DELETION, _EXTEND_INSERTION = 1, 2, 4, 8


class Profile(NamedTuple):
    scores: np.ndarray  # Shape (5, columns). Row 4 is for any ambiguous base.
    # Shape (columns,). It scales each column's deletion penalty.
    occupancy: np.ndarray
    anchors: np.ndarray  # The column at which each k-mer occurs in the consensus, or -1.

    @classmethod
    def from_consensus(
        cls, scores: np.ndarray, occupancy: np.ndarray, consensus: np.ndarray
    ) -> Profile:
        kmers = np.empty(len(consensus), np.int32)
        kmer_count = fill_kmers(consensus, ANCHOR_K, kmers)
        anchors = np.full(4**ANCHOR_K, -1, np.int32)
        anchors[kmers[:kmer_count]] = np.arange(kmer_count)
        scores_by_base = np.ascontiguousarray(scores.T, np.float32)
        return cls(scores_by_base, occupancy.astype(np.float32), anchors)


class ProfileAlignment(NamedTuple):
    """Sequences aligned to a profile. Both arrays have shape (sequences, columns)."""

    # 0 to 3; `GAP`; or `OUTSIDE`, if ambiguous or beyond the sequence's ends.
    bases: np.ndarray
    # Each base's position in its sequence. Insertions have no column.
    positions: np.ndarray


def align_batch(sequences: Sequences, profile: Profile) -> ProfileAlignment:
    shape = len(sequences), len(profile.occupancy)
    aligned = ProfileAlignment(np.full(shape, OUTSIDE, np.uint8), np.zeros(shape, np.int16))
    _align_sequences(sequences.codes, sequences.offsets, *profile, *aligned)
    return aligned


@compiled
def count_anchor_votes(codes: np.ndarray, offsets: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Return, for each sequence, the number of anchor k-mers near its best diagonal."""
    column_count = anchors.max() + 1
    votes = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(votes)):
        votes[row] = _find_best_diagonal(
            codes[offsets[row] : offsets[row + 1]], anchors, column_count
        )[1]
    return votes


@compiled
def _find_best_diagonal(
    sequence: np.ndarray, anchors: np.ndarray, column_count: int
) -> tuple[int, int]:
    """Return the diagonal (column minus position) with the most anchors, and its window's votes."""
    kmers = np.empty(len(sequence), np.int32)
    votes = np.zeros(len(sequence) + column_count + _VOTE_WINDOW, np.int64)
    for position in range(fill_kmers(sequence, ANCHOR_K, kmers)):
        if kmers[position] >= 0 and anchors[kmers[position]] >= 0:
            votes[anchors[kmers[position]] - position + len(sequence)] += 1
    best_window_end = len(sequence)
    max_votes = window_votes = 0
    for index in range(len(votes)):
        window_votes += votes[index] - (votes[index - _VOTE_WINDOW] if index >= _VOTE_WINDOW else 0)
        if window_votes > max_votes:
            best_window_end, max_votes = index, window_votes
    window_start = max(best_window_end - _VOTE_WINDOW + 1, 0)
    return window_start + int(votes[window_start : best_window_end + 1].argmax()) - len(
        sequence
    ), max_votes


@compiled
def _align_sequences(
    codes: np.ndarray,
    offsets: np.ndarray,
    scores: np.ndarray,
    occupancy: np.ndarray,
    anchors: np.ndarray,
    bases: np.ndarray,
    positions: np.ndarray,
) -> None:
    for row in range(len(bases)):
        sequence = codes[offsets[row] : offsets[row + 1]]
        band_offset = _find_best_diagonal(sequence, anchors, len(occupancy))[0] - _HALF_BAND_WIDTH
        traceback, position, column = _fill_band(sequence, scores, occupancy, band_offset)
        _trace_back(sequence, traceback, position, column, band_offset, bases[row], positions[row])


@compiled
def _fill_band(
    sequence: np.ndarray, scores: np.ndarray, occupancy: np.ndarray, band_offset: int
) -> tuple[np.ndarray, int, int]:
    """Return the traceback matrix, and the position and column where the best alignment ends.

    The matrix has shape (len(sequence), band width). Row `i` starts at column `i + band_offset`.
    """
    column_count = len(occupancy)
    width = 2 * _HALF_BAND_WIDTH + 1
    traceback = np.empty((len(sequence), width), np.uint8)
    best_scores, insertion_scores = (
        np.zeros(column_count, np.float32),
        np.full(column_count, _NEGATIVE_INFINITY),
    )
    max_score = _NEGATIVE_INFINITY
    best_cell = (-1, -1)
    for position in range(len(sequence)):
        start, stop = (
            max(position + band_offset, 0),
            min(position + band_offset + width, column_count),
        )
        if start >= stop:
            continue
        if position and stop == position + band_offset + width:
            best_scores[stop - 1] = _NEGATIVE_INFINITY
        diagonal_score = best_scores[start - 1] if start else np.float32(0)
        left_score, deletion_score = _NEGATIVE_INFINITY, _NEGATIVE_INFINITY
        # Indexing slices from zero avoids numba's check for negative indices.
        band_scores, band_insertion_scores = best_scores[start:stop], insertion_scores[start:stop]
        match_scores = scores[min(sequence[position], 4), start:stop]
        gap_weights = occupancy[start:stop]
        row_traceback = traceback[position, start - position - band_offset :]
        for cell in range(stop - start):
            move = (
                _EXTEND_INSERTION
                if band_insertion_scores[cell] - _GAP_EXTEND > band_scores[cell] - _GAP_OPEN
                else 0
            )
            band_insertion_scores[cell] = max(
                band_insertion_scores[cell] - _GAP_EXTEND, band_scores[cell] - _GAP_OPEN
            )
            open_score = left_score - _GAP_OPEN * gap_weights[cell]
            deletion_score -= _GAP_EXTEND * gap_weights[cell]
            move |= _EXTEND_DELETION if deletion_score > open_score else 0
            deletion_score = max(deletion_score, open_score)
            match_score = diagonal_score + match_scores[cell]
            diagonal_score = band_scores[cell]
            move |= _INSERT if band_insertion_scores[cell] > match_score else 0
            left_score = max(match_score, band_insertion_scores[cell])
            band_scores[cell] = max(left_score, deletion_score)
            row_traceback[cell] = move | (_DELETE if deletion_score > left_score else 0)
        for column in range(start if position == len(sequence) - 1 else column_count - 1, stop):
            if best_scores[column] > max_score:
                max_score, best_cell = best_scores[column], (position, column)
    return traceback, best_cell[0], best_cell[1]


@compiled
def _trace_back(
    sequence: np.ndarray,
    traceback: np.ndarray,
    position: int,
    column: int,
    band_offset: int,
    bases: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Follow `traceback` from (`position`, `column`), and fill `bases` and `positions`."""
    state = 0
    while (
        position >= 0 and column >= 0 and 0 <= column - position - band_offset < traceback.shape[1]
    ):
        move = traceback[position, column - position - band_offset]
        state = state or move & _DELETE or move & _INSERT
        if state == _DELETE:
            bases[column] = GAP
            column -= 1
            state = _DELETE if move & _EXTEND_DELETION else 0
        elif state == _INSERT:
            position -= 1
            state = _INSERT if move & _EXTEND_INSERTION else 0
        else:
            bases[column] = sequence[position] if sequence[position] < 4 else OUTSIDE
            positions[column] = position
            position, column = position - 1, column - 1
