"""Embedding tables quantized to four bits per value, two values per byte.

A sequence sums hundreds of rows, so their rounding errors cancel. The quantized table fits in the
CPU cache, whereas the float table of torch's `embedding_bag` does not.
"""

import numpy as np

from ..base.compiled import compiled

# In standard deviations: the optimal spacing of 16 levels for a normal distribution.
_QUANTIZATION_STEP = 0.335


def quantize_table(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantize `table`, shape (tokens, width), to four bits per value.

    Return the packed uint8 table, shape (tokens, ceil(width / 2)), and each row's scale. The first
    half of a row is in the low bits, and the second half in the high bits.
    """
    scales = np.maximum(_QUANTIZATION_STEP * np.sqrt(np.square(table).mean(axis=1)), 1e-12).astype(
        np.float32
    )
    levels = np.floor(table / scales[:, None] + 8).clip(0, 15).astype(np.uint8)
    low_nibbles, high_nibbles = np.hsplit(np.pad(levels, [(0, 0), (0, table.shape[1] % 2)]), 2)
    return low_nibbles | high_nibbles << 4, scales


def sum_quantized_rows(
    token_ids: np.ndarray, offsets: np.ndarray, packed_table: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Return the sum of each bag's dequantized rows, shape (bags, 2 * packed_table.shape[1]).

    Bag i is `token_ids[offsets[i] : offsets[i + 1]]`. An odd width gains one padding column.
    """
    sums = np.zeros((len(offsets) - 1, 2 * packed_table.shape[1]), np.float32)
    _accumulate_rows(token_ids, offsets, packed_table, scales, sums)
    return sums


@compiled(fastmath={"contract"})
def _accumulate_rows(
    token_ids: np.ndarray,
    offsets: np.ndarray,
    packed_table: np.ndarray,
    scales: np.ndarray,
    sums: np.ndarray,
) -> None:
    half_width = packed_table.shape[1]
    for bag_index in range(len(sums)):
        low, high = sums[bag_index, :half_width], sums[bag_index, half_width:]
        for token_id in token_ids[offsets[bag_index] : offsets[bag_index + 1]]:
            row, scale = packed_table[token_id], scales[token_id]
            for column in range(half_width):
                low[column] += scale * (np.float32(np.uint8(row[column] & 15)) - np.float32(7.5))
                high[column] += scale * (np.float32(np.uint8(row[column] >> 4)) - np.float32(7.5))
