"""The local-alignment kernel of Saigo et al. (2004)."""

import numpy as np

from ..base.compiled import compiled
from ..base.runtime import Runtime, create_progress_bar
from ..sequences.packed import Sequences

MATCH_SCORE, MISMATCH_SCORE = 2, -3
GAP_OPEN_SCORE, GAP_EXTEND_SCORE = (
    -7,
    -2,
)  # The scores of a gap's first base, and of each further one.

_LANE_COUNT = 16  # Sequences that are aligned together in SIMD lanes.
_RESCALE_THRESHOLD = 1e120


def compute_local_alignment_gram(
    row_sequences: Sequences,
    column_sequences: Sequences | None,
    beta: float,
    both_strands: bool,
    runtime: Runtime,
) -> np.ndarray:
    """Return the kernel matrix, shape (row_sequences, column_sequences).

    An entry is log(sum of exp(beta * score) over all local alignments of the pair) / beta. If
    `column_sequences` is None, it is `row_sequences`.
    """
    columns = row_sequences if column_sequences is None else column_sequences
    strands = (
        [row_sequences, row_sequences.reverse_complement()] if both_strands else [row_sequences]
    )
    gram = np.zeros((len(row_sequences), len(columns)))

    def fill_column_block(start: int) -> int:
        block = columns.take(np.arange(start, min(start + _LANE_COUNT, len(columns))))
        row_count = start + len(block) if column_sequences is None else len(row_sequences)
        log_sums = [
            _compute_log_sums(
                strand.codes, strand.offsets[: row_count + 1], block.codes, block.offsets, beta
            )
            for strand in strands
        ]
        gram[:row_count, start : start + _LANE_COUNT] = np.logaddexp.reduce(log_sums) / beta
        return row_count * len(block)

    pair_count = (
        gram.size
        if column_sequences is not None
        else len(row_sequences) * (len(row_sequences) + _LANE_COUNT) // 2
    )
    with create_progress_bar("Local alignments", pair_count, "pairs") as progress_bar:
        for block_pair_count in runtime.map(fill_column_block, range(0, len(columns), _LANE_COUNT)):
            progress_bar.update(block_pair_count)
    return gram if column_sequences is not None else np.triu(gram) + np.triu(gram, 1).T


def compute_self_similarities(sequences: Sequences, beta: float, both_strands: bool) -> np.ndarray:
    """Return the kernel value of each sequence with itself, shape (sequences,)."""
    strands = [sequences, sequences.reverse_complement()] if both_strands else [sequences]
    offset_pairs = (sequences.offsets[index : index + 2] for index in range(len(sequences)))
    log_sums = [
        [
            _compute_log_sums(strand.codes, offsets, sequences.codes, offsets, beta)[0, 0]
            for strand in strands
        ]
        for offsets in offset_pairs
    ]
    return np.asarray(np.logaddexp.reduce(log_sums, axis=1) / beta)


@compiled(fastmath={"contract"})
def _compute_log_sums(
    codes: np.ndarray,
    offsets: np.ndarray,
    block_codes: np.ndarray,
    block_offsets: np.ndarray,
    beta: float,
) -> np.ndarray:
    """Return log(sum of exp(beta * score)) for each pair, shape (sequences, block sequences).

    The block has at most `_LANE_COUNT` sequences, whose columns are interleaved. Each sum is stored
    as a value times exp(log scale), which is as stable as adding logarithms and needs no exp or log
    in the inner loop.
    """
    block_size = len(block_offsets) - 1
    cell_count = np.diff(block_offsets).max() * _LANE_COUNT
    pair_weights = np.zeros((5, cell_count))
    for lane in range(block_size):
        for column, code in enumerate(block_codes[block_offsets[lane] : block_offsets[lane + 1]]):
            for base in range(5):
                pair_weights[base, column * _LANE_COUNT + lane] = np.exp(
                    beta * (MATCH_SCORE if base == code < 4 else MISMATCH_SCORE)
                )
    open_weight, extend_weight = np.exp(beta * GAP_OPEN_SCORE), np.exp(beta * GAP_EXTEND_SCORE)
    log_sums = np.empty((len(offsets) - 1, block_size))
    for row in range(len(log_sums)):
        # Summed weights of the alignments that end in an aligned pair, in a vertical gap, in a
        # horizontal gap, and in any of these; then the running total over aligned pairs.
        state = np.zeros((5, cell_count + _LANE_COUNT))
        paired, vertical_gap, horizontal_gap = state[0], state[1], state[2]
        any_ending, total = state[3], state[4]
        log_scales = np.zeros(_LANE_COUNT)
        log_totals = np.zeros(_LANE_COUNT)
        scaled_ones = np.ones(cell_count)
        for position, code in enumerate(codes[offsets[row] : offsets[row + 1]]):
            row_weights = pair_weights[min(code, 4)]
            for cell in range(cell_count):
                vertical_gap[cell] = open_weight * paired[cell] + extend_weight * vertical_gap[cell]
                paired[cell] = row_weights[cell] * (scaled_ones[cell] + any_ending[cell])
                total[cell] += paired[cell]
            for cell in range(cell_count):
                paired_or_vertical = paired[cell] + vertical_gap[cell]
                any_ending[cell + _LANE_COUNT] = paired_or_vertical + horizontal_gap[cell]
                horizontal_gap[cell + _LANE_COUNT] = (
                    open_weight * paired_or_vertical + extend_weight * horizontal_gap[cell]
                )
            if position % 32 == 31 and position * (beta * MATCH_SCORE + 1) > 200:
                _rescale_lanes(state, scaled_ones, log_scales, log_totals)
        _rescale_lanes(state, scaled_ones, log_scales, log_totals)
        log_sums[row] = log_totals[:block_size]
    return log_sums


@compiled
def _rescale_lanes(
    state: np.ndarray, scaled_ones: np.ndarray, log_scales: np.ndarray, log_totals: np.ndarray
) -> None:
    """Move each lane's total into `log_totals`, and rescale its `state` to prevent overflow."""
    for lane in range(_LANE_COUNT):
        total = state[4, lane::_LANE_COUNT].sum()
        if total > 0:
            log_totals[lane] = np.logaddexp(log_totals[lane], np.log(total) + log_scales[lane])
        state[4, lane::_LANE_COUNT] = 0
        if total > _RESCALE_THRESHOLD:
            state[:, lane::_LANE_COUNT] /= total
            scaled_ones[lane::_LANE_COUNT] /= total
            log_scales[lane] += np.log(total)
