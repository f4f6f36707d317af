"""Delta encoding of a sequence as a minimal edit script against another, its parent.

An edit copies a run of the parent's bases, and then applies an opcode. An opcode below `_INSERT`
substitutes the parent's next base, by XOR; one from `_INSERT` up to `_DELETE` inserts a base.
"""

import numpy as np

from ..base.compiled import compiled
from ..base.simd import LANE_COUNT, copy_lanes

_INSERT, _DELETE, _NO_OP = 16, 32, 33
_MAX_RUN_LENGTH = 255
_SIMD_BASE_COUNT = 2 * LANE_COUNT  # Bases per SIMD register.


@compiled
def encode_edits(
    codes: np.ndarray, offsets: np.ndarray, parent_indices: np.ndarray, edits: np.ndarray
) -> int:
    """Fill `edits`, (2, capacity), with the run lengths and opcodes of all sequences.

    Return the number of edits. A sequence whose parent index is -1 is encoded as insertions.
    """
    max_length = 0
    for sequence_index in range(len(parent_indices)):
        max_length = max(max_length, offsets[sequence_index + 1] - offsets[sequence_index])
    wavefronts, edit_count = np.empty((max_length + 2) ** 2, np.int16), 0
    for sequence_index, parent_index in enumerate(parent_indices):
        sequence = codes[offsets[sequence_index] : offsets[sequence_index + 1]]
        parent_sequence = (
            codes[offsets[parent_index] : offsets[parent_index + 1]]
            if parent_index >= 0
            else codes[:0]
        )
        cost, diagonal = _compute_wavefronts(sequence, parent_sequence, wavefronts)
        first_edit_index, opcode, stop = edit_count, _NO_OP, len(sequence)
        while cost >= 0:  # Trace back from the sequence's end.
            start, previous_diagonal = _find_predecessor(
                wavefronts, cost, diagonal, len(parent_sequence)
            )
            full_run_count, remainder = divmod(stop - start, _MAX_RUN_LENGTH)
            if remainder or opcode != _NO_OP:
                edits[0, edit_count], edits[1, edit_count] = remainder, opcode
                edit_count += 1
            for _ in range(full_run_count):
                edits[0, edit_count], edits[1, edit_count] = _MAX_RUN_LENGTH, _NO_OP
                edit_count += 1
            if previous_diagonal > diagonal or not cost:
                opcode, stop = _DELETE, start
            elif previous_diagonal < diagonal:
                opcode, stop = _INSERT + sequence[start - 1], start - 1
            else:
                opcode = sequence[start - 1] ^ parent_sequence[start - 1 - diagonal]
                stop = start - 1
            cost, diagonal = cost - 1, previous_diagonal
        for left_index in range(first_edit_index, (first_edit_index + edit_count) // 2):
            right_index = first_edit_index + edit_count - 1 - left_index
            for row in range(2):
                edits[row, left_index], edits[row, right_index] = (
                    edits[row, right_index],
                    edits[row, left_index],
                )
    return edit_count


@compiled
def _compute_wavefronts(
    sequence: np.ndarray, parent_sequence: np.ndarray, wavefronts: np.ndarray
) -> tuple[int, int]:
    """Return the cost and the diagonal at the end of `sequence`, by Ukkonen's algorithm.

    `wavefronts` receives the furthest position in `sequence` for each cost and diagonal.
    """
    cost = 0
    while True:
        for diagonal in range(-cost, cost + 1):
            position = _find_predecessor(wavefronts, cost, diagonal, len(parent_sequence))[0]
            stop = min(len(sequence), len(parent_sequence) + diagonal)
            while (
                0 <= position < stop and sequence[position] == parent_sequence[position - diagonal]
            ):
                position += 1
            wavefronts[cost * (cost + 1) + diagonal] = position
            if position == len(sequence):
                return cost, diagonal
        cost += 1


@compiled
def _find_predecessor(
    wavefronts: np.ndarray, cost: int, diagonal: int, parent_length: int
) -> tuple[int, int]:
    """Return the furthest position on `diagonal` after one more edit, and the previous diagonal.

    The position is -1 if no edit leads to `diagonal`.
    """
    best_position, best_diagonal = -1 if cost else 0, diagonal
    for previous_diagonal in (diagonal, diagonal - 1, diagonal + 1):
        if abs(previous_diagonal) < cost and wavefronts[(cost - 1) * cost + previous_diagonal] >= 0:
            position = wavefronts[(cost - 1) * cost + previous_diagonal] + (
                previous_diagonal <= diagonal
            )
            if best_position < position <= parent_length + diagonal:
                best_position, best_diagonal = position, previous_diagonal
    return best_position, best_diagonal


@compiled
def apply_edits(
    edits: np.ndarray,
    sequence_indices: np.ndarray,
    parent_indices: np.ndarray,
    offsets: np.ndarray,
    codes: np.ndarray,
) -> bool:
    """Decode the sequences `sequence_indices` into `codes`, in order.

    `parent_indices` index `sequence_indices`. Return False if `edits` are inconsistent with
    `offsets`.
    """
    edit_index = 0
    for block_index, sequence_index in enumerate(sequence_indices):
        position = offsets[sequence_index]
        stop = offsets[sequence_index + 1]
        parent_position = 0
        parent_stop = 0
        if parent_indices[block_index] >= 0:
            parent_position = offsets[sequence_indices[parent_indices[block_index]]]
            parent_stop = offsets[sequence_indices[parent_indices[block_index]] + 1]
        while position < stop:
            if edit_index == edits.shape[1]:
                return False
            run_length, opcode = np.int64(edits[0, edit_index]), edits[1, edit_index]
            if (
                position + run_length + (opcode < _DELETE) > stop
                or parent_position + run_length + (opcode < _INSERT) > parent_stop
            ):
                return False
            if (
                position + run_length + _SIMD_BASE_COUNT <= stop
                and parent_position + run_length + _SIMD_BASE_COUNT <= parent_stop
            ):
                # What is copied past the run is overwritten by the edits that follow.
                for base_offset in range(0, run_length, _SIMD_BASE_COUNT):
                    copy_lanes(codes, position + base_offset, parent_position + base_offset)
            else:
                for base_offset in range(run_length):
                    codes[np.uint64(position + base_offset)] = codes[
                        np.uint64(parent_position + base_offset)
                    ]
            position, parent_position, edit_index = (
                position + run_length,
                parent_position + run_length,
                edit_index + 1,
            )
            if opcode < _DELETE:
                code = (
                    codes[np.uint64(parent_position)] ^ opcode
                    if opcode < _INSERT
                    else opcode - _INSERT
                )
                if code > 14:
                    return False
                codes[np.uint64(position)] = code
                position += 1
            parent_position += opcode < _INSERT or opcode == _DELETE
    return bool(edit_index == edits.shape[1])
