"""Count the k-mers that each query shares with every target, 256 targets at a time.

A tile of targets is a bit matrix with a row per k-mer and a bit per target. A query's counts are
the sum of its rows, held in bit-sliced counters: one 256-bit plane per binary digit. They are
unpacked to 16-bit integers, which suffices for any sequence that can be aligned.

The sum exits early once no target of the tile can reach the query's current score threshold. This
changes no result, and skips most of the work.
"""

from typing import Any, NamedTuple

import numpy as np

from ..base.compiled import compiled
from ..base.simd import (
    LANE_COUNT,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    broadcast_lanes,
    compare_greater,
    load_lanes,
    push_bit,
    store_lanes,
)
from ..base.top_k import push_top_scores, sort_heap
from ..sequences.packed import RaggedArray, Sequences, compute_offsets

_TILE_SIZE = 16 * LANE_COUNT
_ROW_BATCH_SIZE = 16  # Rows added between two early-exit checks.
_PLANE_COUNT = 16
_TILE_STRIDE = 16
_SCORE_TOLERANCE = 1e-5


class _SearchState(NamedTuple):
    """Per-query state that persists between tiles.

    `scores` and `target_indices` form one min-heap per query, and `top_scores` and `top_indices`
    another. Only a score above the query's entry in `thresholds` is pushed.
    """

    scores: np.ndarray
    target_indices: np.ndarray
    heap_sizes: np.ndarray
    top_scores: np.ndarray
    top_indices: np.ndarray
    top_heap_sizes: np.ndarray
    thresholds: np.ndarray
    max_scores: np.ndarray


def find_top_targets(
    query_kmers: RaggedArray,
    is_common_kmer: np.ndarray,
    targets: Sequences,
    k: int,
    relative: bool,
    score_thresholds: np.ndarray,
    top_count: int,
    score_margins: np.ndarray,
    target_groups: np.ndarray,
    excluded_ranges: np.ndarray,
    target_indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `target_indices` and `scores`, both (queries, count), with each query's best targets.

    Only scores above `score_thresholds` qualify. If `top_count` is not 0, a target may be omitted
    when it is neither among the `top_count` best nor within `score_margins` of the best.
    """
    query_count, query_kmer_counts = len(target_indices), np.diff(query_kmers.offsets)
    state = _SearchState(
        scores,
        target_indices,
        heap_sizes=np.zeros(query_count, np.int64),
        top_scores=np.empty((query_count, top_count), np.float32),
        top_indices=np.empty((query_count, top_count), np.int32),
        top_heap_sizes=np.zeros(query_count, np.int64),
        thresholds=score_thresholds.copy(),
        max_scores=np.zeros(query_count, np.float32),
    )
    row_indices, row_offsets = _build_row_indices(query_kmers, is_common_kmer)
    tile = np.empty((4**k + 1) * LANE_COUNT, np.int16)
    bit_planes = np.empty(2 * _PLANE_COUNT * LANE_COUNT, np.int16)
    counts = np.empty(_TILE_SIZE, np.int16)
    tile_scores, target_kmer_counts = np.empty((2, _TILE_SIZE), np.float32)
    scratch = tile, bit_planes, counts, tile_scores, target_kmer_counts
    target_arrays = (targets.codes, targets.offsets)
    constraints = (score_margins, target_groups, excluded_ranges)
    _scan_tiles(
        row_indices,
        row_offsets,
        query_kmer_counts,
        *target_arrays,
        k,
        relative,
        *constraints,
        *scratch,
        state,
    )


def _build_row_indices(query_kmers: RaggedArray, is_common_kmer: np.ndarray) -> RaggedArray:
    """Return each query's tile rows, padded with the zero row to a multiple of the batch size.

    Common k-mers come last, since rare ones trigger the early exit sooner.
    """
    is_common, kmer_counts = is_common_kmer[query_kmers.items], np.diff(query_kmers.offsets)
    rare_counts = np.diff(query_kmers.filter_items(~is_common).offsets)
    padding_counts = -kmer_counts % _ROW_BATCH_SIZE
    section_lengths = np.stack([rare_counts, kmer_counts - rare_counts, padding_counts], axis=1)
    section_indices = np.tile(np.arange(3, dtype=np.uint8), len(kmer_counts)).repeat(
        section_lengths.ravel()
    )
    row_indices = np.full(len(section_indices), len(is_common_kmer), np.uint32)
    row_indices[section_indices == 0] = query_kmers.items[~is_common]
    row_indices[section_indices == 1] = query_kmers.items[is_common]
    return RaggedArray(row_indices, compute_offsets(kmer_counts + padding_counts))


@compiled
def _scan_tiles(
    row_indices: np.ndarray,
    row_offsets: np.ndarray,
    query_kmer_counts: np.ndarray,
    codes: np.ndarray,
    offsets: np.ndarray,
    k: int,
    relative: bool,
    score_margins: np.ndarray,
    target_groups: np.ndarray,
    excluded_ranges: np.ndarray,
    tile: np.ndarray,
    bit_planes: np.ndarray,
    counts: np.ndarray,
    tile_scores: np.ndarray,
    target_kmer_counts: np.ndarray,
    state: _SearchState,
) -> None:
    """Score every query against every tile, and leave each heap of `state` sorted, best first."""
    (
        scores,
        target_indices,
        heap_sizes,
        top_scores,
        top_indices,
        top_heap_sizes,
        thresholds,
        max_scores,
    ) = state
    query_count, heap_capacity = target_indices.shape
    target_count, top_count = len(offsets) - 1, top_scores.shape[1]
    # Similar targets are often adjacent. A strided scan finds some early, which raises the
    # thresholds.
    stride = _TILE_STRIDE if top_count else 1
    for phase in range(stride):
        for tile_start in range(phase * _TILE_SIZE, target_count, stride * _TILE_SIZE):
            tile_width = min(_TILE_SIZE, target_count - tile_start)
            min_target_size = _fill_tile(
                codes,
                offsets[tile_start : tile_start + tile_width + 1],
                k,
                tile,
                target_kmer_counts,
            )
            for query in range(query_count):
                query_size = np.float32(max(query_kmer_counts[query], 1) if relative else 1)
                max_missing = query_kmer_counts[query] - np.int64(
                    thresholds[query] * min(query_size, min_target_size)
                )
                if not _add_rows(
                    tile,
                    row_indices,
                    row_offsets[query],
                    row_offsets[query + 1],
                    max_missing,
                    bit_planes,
                    counts,
                ):
                    continue
                first_group = excluded_ranges[query, 0]
                last_group = excluded_ranges[query, 1]
                max_score_bits = np.int32(0)
                for tile_index in range(tile_width):
                    group = target_groups[np.uint64(tile_start + tile_index)]
                    score = np.divide(
                        np.float32(counts[tile_index]),
                        min(query_size, target_kmer_counts[tile_index]),
                    )
                    tile_scores[tile_index] = score * np.float32(
                        (group < first_group) | (group > last_group)
                    )
                    # Positive floats order as their bits do, and that maximum is vectorised.
                    max_score_bits = max(
                        max_score_bits, np.float32(tile_scores[tile_index]).view(np.int32)
                    )
                if top_count:
                    max_scores[query] = max(
                        max_scores[query], np.int32(max_score_bits).view(np.float32)
                    )
                    heap_scores, heap_indices = top_scores[query], top_indices[query]
                    top_heap_sizes[query] = push_top_scores(
                        tile_scores[:tile_width],
                        tile_start,
                        heap_scores,
                        heap_indices,
                        top_heap_sizes[query],
                        thresholds[query],
                    )
                    if top_heap_sizes[query] == top_count:
                        required_score = (
                            min(heap_scores[0], max_scores[query] - score_margins[query])
                            - _SCORE_TOLERANCE
                        )
                        thresholds[query] = max(thresholds[query], required_score)
                heap_sizes[query] = push_top_scores(
                    tile_scores[:tile_width],
                    tile_start,
                    scores[query],
                    target_indices[query],
                    heap_sizes[query],
                    thresholds[query],
                )
                if heap_sizes[query] == heap_capacity:
                    thresholds[query] = max(thresholds[query], scores[query, 0])
    for query in range(query_count):
        sort_heap(scores[query], target_indices[query], heap_sizes[query])


@compiled
def _fill_tile(
    codes: np.ndarray, offsets: np.ndarray, k: int, tile: np.ndarray, target_kmer_counts: np.ndarray
) -> float:
    """Fill `tile` and each target's distinct k-mer count. Return the smallest count."""
    for row in range(len(tile) // LANE_COUNT):
        store_lanes(tile, row, broadcast_lanes(0))
    mask, min_target_size = (1 << 2 * k) - 1, np.float32(np.inf)
    for tile_index in range(len(offsets) - 1):
        lane, bit = tile_index % LANE_COUNT, np.int16(1 << 15 - tile_index // LANE_COUNT)
        kmer, kmer_count, first_valid_end = 0, 0, offsets[tile_index] + k - 1
        for position in range(offsets[tile_index], offsets[tile_index + 1]):
            code = codes[np.uint64(position)]
            kmer = kmer << 2 | code & 3
            if code > 3:
                first_valid_end = position + k
            elif position >= first_valid_end:
                word_index = np.uint64((kmer & mask) * LANE_COUNT + lane)
                kmer_count += tile[word_index] & bit == 0
                tile[word_index] |= bit
        target_kmer_counts[tile_index] = max(kmer_count, 1)
        min_target_size = min(min_target_size, target_kmer_counts[tile_index])
    return float(min_target_size)


@compiled(forceinline=True)
def _add_carry_save(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """Return the sum bits and the carry bits of a bitwise full adder."""
    parity = bitwise_xor(b, c)
    return bitwise_xor(a, parity), bitwise_or(bitwise_and(b, c), bitwise_and(a, parity))


@compiled(forceinline=True)
def _add_four_rows(
    ones: Any, twos: Any, tile: np.ndarray, row_indices: np.ndarray, start: int
) -> Any:
    """Add four rows to the planes `ones` and `twos`. Return both, and the carry into the fours."""
    ones, first_carry = _add_carry_save(
        ones,
        load_lanes(tile, row_indices[np.uint64(start)]),
        load_lanes(tile, row_indices[np.uint64(start + 1)]),
    )
    ones, second_carry = _add_carry_save(
        ones,
        load_lanes(tile, row_indices[np.uint64(start + 2)]),
        load_lanes(tile, row_indices[np.uint64(start + 3)]),
    )
    twos, carry = _add_carry_save(twos, first_carry, second_carry)
    return ones, twos, carry


@compiled(forceinline=True)
def _has_count_at_least(bit_planes: np.ndarray, plane_count: int, min_count: int) -> bool:
    """Return whether any counter in the first `plane_count` planes is at least `min_count`."""
    reached_mask = broadcast_lanes(-1)
    for plane_index in range(plane_count):
        plane = load_lanes(bit_planes, plane_index)
        reached_mask = (
            bitwise_and(reached_mask, plane)
            if min_count >> plane_index & 1
            else bitwise_or(reached_mask, plane)
        )
    store_lanes(bit_planes, _PLANE_COUNT, reached_mask)
    reached_bits = 0
    for lane in range(LANE_COUNT):
        reached_bits |= bit_planes[_PLANE_COUNT * LANE_COUNT + lane]
    return reached_bits != 0


@compiled(forceinline=True)
def _add_rows(
    tile: np.ndarray,
    row_indices: np.ndarray,
    start: int,
    stop: int,
    max_missing: int,
    bit_planes: np.ndarray,
    counts: np.ndarray,
) -> bool:
    """Fill `counts` with the sum of the rows `row_indices[start:stop]`, by carry-save addition.

    Return False, with `counts` unchanged, if every target lacks more than `max_missing` of them.
    """
    ones = twos = fours = eights = zero = broadcast_lanes(0)
    plane_count = 4
    while stop - start >> plane_count:
        store_lanes(bit_planes, plane_count, zero)
        plane_count += 1
    for batch_start in range(start, stop, _ROW_BATCH_SIZE):
        ones, twos, twos_a = _add_four_rows(ones, twos, tile, row_indices, batch_start)
        ones, twos, twos_b = _add_four_rows(ones, twos, tile, row_indices, batch_start + 4)
        fours, fours_a = _add_carry_save(fours, twos_a, twos_b)
        ones, twos, twos_a = _add_four_rows(ones, twos, tile, row_indices, batch_start + 8)
        ones, twos, twos_b = _add_four_rows(ones, twos, tile, row_indices, batch_start + 12)
        fours, fours_b = _add_carry_save(fours, twos_a, twos_b)
        eights, carry = _add_carry_save(eights, fours_a, fours_b)
        store_lanes(bit_planes, 0, ones)
        store_lanes(bit_planes, 1, twos)
        store_lanes(bit_planes, 2, fours)
        store_lanes(bit_planes, 3, eights)
        for plane_index in range(4, plane_count):
            plane = load_lanes(bit_planes, plane_index)
            store_lanes(bit_planes, plane_index, bitwise_xor(plane, carry))
            carry = bitwise_and(plane, carry)
        # The last rows may be padding, so they are not counted as added.
        min_count = (
            min(batch_start + _ROW_BATCH_SIZE, stop - _ROW_BATCH_SIZE + 1) - start - max_missing
        )
        if min_count > 0 and not _has_count_at_least(bit_planes, plane_count, min_count):
            return False
    # Unpack the planes: a lane's top bit is its sign, and doubling shifts up the next bit.
    for bit in range(16):
        store_lanes(counts, bit, zero)
    for plane_index in range(plane_count - 1 if stop > start else -1, -1, -1):
        plane = load_lanes(bit_planes, plane_index)
        for bit in range(16):
            store_lanes(
                counts, bit, push_bit(load_lanes(counts, bit), compare_greater(zero, plane))
            )
            plane = push_bit(plane, zero)
    return True
