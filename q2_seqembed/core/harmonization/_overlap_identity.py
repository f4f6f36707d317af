"""The compiled edit distance of two overlapping ASVs, by furthest-reaching diagonals (Ukkonen).

Merging asks for a few pairs at a time, which the 16-lane aligner computes twenty times as slowly.
"""

import numpy as np

from ..base.compiled import compiled
from ..sequences.packed import BASE_SETS

MIN_OVERLAP = 0.5  # Of the shorter ASV.

_MAX_EDIT_RATE = 0.12  # Any larger distance gives the identity 0.
_OFFSET_TOLERANCE = 12


@compiled
def fill_identities(
    codes: np.ndarray,
    offsets: np.ndarray,
    intervals: np.ndarray,
    pairs: np.ndarray,
    scratch: np.ndarray,
    identities: np.ndarray,
) -> None:
    """For each row of `pairs`, one minus the edits over the length of its overlap.

    A pair whose `intervals` overlap by under `MIN_OVERLAP` gets 1. `scratch` needs room for twice
    the longest sequence, plus one.
    """
    for index in range(len(pairs)):
        first, second = pairs[index, 0], pairs[index, 1]
        pattern = codes[offsets[first] : offsets[first + 1]]
        text = codes[offsets[second] : offsets[second + 1]]
        last_base = min(intervals[first, 1], intervals[second, 1])
        overlap = last_base - max(intervals[first, 0], intervals[second, 0])
        if last_base > 0 and overlap < MIN_OVERLAP * min(len(pattern), len(text)):
            identities[index] = 1
        else:
            offset = intervals[first, 0] - intervals[second, 0] if last_base > 0 else 0
            identities[index] = _compute_identity(pattern, text, offset, scratch)


@compiled
def _compute_identity(
    pattern: np.ndarray, text: np.ndarray, offset: int, furthest: np.ndarray
) -> float:
    """`pattern` starts near `offset` on `text`, or the two share their start or their end.

    Diagonal d pairs `pattern[i]` with `text[i + d]`. `furthest[d + len(pattern)]` is the largest i
    that the current number of edits reaches on it.
    """
    pattern_length, text_length = len(pattern), len(text)
    min_overlap = np.int64(MIN_OVERLAP * min(pattern_length, text_length))
    length_difference = text_length - pattern_length
    lowest = max(
        min(0, offset, length_difference) - _OFFSET_TOLERANCE, min_overlap - pattern_length
    )
    highest = min(max(0, offset, length_difference) + _OFFSET_TOLERANCE, text_length - min_overlap)
    for diagonal in range(lowest, highest + 1):
        furthest[diagonal + pattern_length] = max(-diagonal, 0) - 1
    for edit_count in range(np.int64(_MAX_EDIT_RATE * min(pattern_length, text_length)) + 1):
        best_overlap, previous_below = 0, -1
        for diagonal in range(lowest, highest + 1):
            slot = diagonal + pattern_length
            position = furthest[slot] + 1
            if edit_count > 0:
                position = max(position, previous_below)
                if diagonal < highest:
                    position = max(position, furthest[slot + 1] + 1)
            previous_below = furthest[slot]
            limit = min(pattern_length, text_length - diagonal)
            while (
                position < limit
                and BASE_SETS[pattern[position]] & BASE_SETS[text[position + diagonal]]
            ):
                position += 1
            furthest[slot] = position
            if position >= limit:
                best_overlap = max(best_overlap, limit - max(-diagonal, 0))
        if best_overlap:
            return 1 - edit_count / best_overlap
    return 0.0
