"""Gotoh global alignment of one query with sixteen targets, each in its own band.

Cell (i, b) of a band pairs query base i with target base i + low_diagonal + b. A query base outside
its target is scored as part of an end gap, so the inner loop has no special cases.
"""

import numpy as np

from ..base.compiled import compiled
from ..base.simd import (
    LANE_COUNT,
    add_saturating,
    broadcast_lanes,
    compare_greater,
    load_lanes,
    max_lanes,
    push_bit,
    store_lanes,
)
from ..sequences.kmers import fill_kmers
from ..sequences.packed import BASE_SETS, Sequences

MATCH, MISMATCH = 2, -4
GAP_OPEN, GAP_EXTEND = -20, -2  # The first base of a gap, and each further one.
END_GAP_OPEN, END_GAP_EXTEND = -2, -1

# The columns of the result of `align_banded`.
MATCHES, COLUMNS, MISMATCHES, GAPS = range(4)
QUERY_START, QUERY_STOP, TARGET_START, TARGET_STOP, AMBIGUOUS = range(4, 9)

# The columns of `bands`: the target's offset and length, and the band's diagonal range.
_START, _LENGTH, _LOW_DIAGONAL, _HIGH_DIAGONAL = range(4)
_NEGATIVE_INFINITY = -32768
_SEED_K = 8
_EDGE_MARGIN = 4
_UP, _LEFT, _EXTEND_UP, _EXTEND_LEFT = 8, 4, 2, 1


def align_banded(
    queries: Sequences,
    targets: Sequences,
    query_rows: np.ndarray,
    target_rows: np.ndarray,
    max_length: int,
) -> np.ndarray:
    """Align `queries[query_rows[i]]` with `targets[target_rows[i]]` for each `i`.

    The result has shape (pairs, 9), with the columns `MATCHES` to `AMBIGUOUS`. No sequence may be
    longer than `max_length`. Pairs with the same query should be adjacent.
    """
    pair_count = len(query_rows)
    results = np.zeros((pair_count, AMBIGUOUS + 1), np.int32)
    seed_buffers = np.empty(max_length, np.int32), np.full(4**_SEED_K, -1, np.int16)
    bands = np.empty((pair_count, _HIGH_DIAGONAL + 1), np.int64)
    sort_buffers = np.empty(2 * max_length + 2, np.int64), np.empty(pair_count, np.int64)
    sequence_arrays = queries.codes, queries.offsets, targets.codes, targets.offsets
    _align_pairs(
        *sequence_arrays, query_rows, target_rows, *seed_buffers, bands, *sort_buffers, results
    )
    return results


@compiled
def _align_pairs(
    query_codes: np.ndarray,
    query_offsets: np.ndarray,
    target_codes: np.ndarray,
    target_offsets: np.ndarray,
    query_rows: np.ndarray,
    target_rows: np.ndarray,
    kmers: np.ndarray,
    kmer_positions: np.ndarray,
    all_bands: np.ndarray,
    bucket_offsets: np.ndarray,
    pending: np.ndarray,
    results: np.ndarray,
) -> None:
    traceback = np.empty(0, np.int16)
    start = 0
    while start < len(query_rows):
        stop = start
        while stop < len(query_rows) and query_rows[stop] == query_rows[start]:
            stop += 1
        query = query_codes[query_offsets[query_rows[start]] : query_offsets[query_rows[start] + 1]]
        bands = all_bands[: stop - start]
        _find_bands(
            query,
            target_codes,
            target_offsets,
            target_rows[start:stop],
            kmers,
            kmer_positions,
            bands,
        )
        # Batch bands of similar width, since the widest determines a batch's cost.
        _sort_by_width(bands, bucket_offsets, pending)
        pending_count = len(bands) if len(query) else 0
        while pending_count:
            retry_count = 0
            for batch_start in range(0, pending_count, LANE_COUNT):
                batch = pending[batch_start : min(batch_start + LANE_COUNT, pending_count)]
                width = 0
                for pair in batch:
                    diagonal_range = bands[pair, _HIGH_DIAGONAL] - bands[pair, _LOW_DIAGONAL]
                    width = max(width, (diagonal_range + 4) // 4 * 4)
                if len(traceback) < len(query) * width // 4 * LANE_COUNT:
                    traceback = np.empty(len(query) * width // 4 * LANE_COUNT, np.int16)
                last_row_scores = _fill_bands(query, target_codes, bands, batch, width, traceback)
                for lane in range(len(batch)):
                    pair = batch[lane]
                    band = bands[pair]
                    target = target_codes[band[_START] : band[_START] + band[_LENGTH]]
                    result = results[start + pair]
                    is_reliable = _trace_back(
                        query,
                        target,
                        band[_LOW_DIAGONAL],
                        last_row_scores[lane:],
                        traceback[lane:],
                        result,
                    )
                    if not is_reliable and (
                        band[_LOW_DIAGONAL] > -len(query) or band[_HIGH_DIAGONAL] < len(target)
                    ):
                        band[_LOW_DIAGONAL], band[_HIGH_DIAGONAL] = -len(query), len(target)
                        pending[retry_count] = pair
                        retry_count += 1
            pending_count = retry_count
        start = stop


@compiled
def _find_bands(
    query: np.ndarray,
    target_codes: np.ndarray,
    target_offsets: np.ndarray,
    target_rows: np.ndarray,
    kmers: np.ndarray,
    kmer_positions: np.ndarray,
    bands: np.ndarray,
) -> None:
    """Fill `bands` with each target's diagonal range.

    It covers every exact match too long to occur by chance, or the full matrix if there is none.
    """
    kmers = kmers[: fill_kmers(query, _SEED_K, kmers)]
    for position in range(len(kmers)):
        if kmers[position] >= 0:
            kmer_positions[kmers[position]] = position
    for pair in range(len(target_rows)):
        target_row = target_rows[pair]
        target = target_codes[target_offsets[target_row] : target_offsets[target_row + 1]]
        min_match_length = max(
            np.int64(np.log2(100.0 * len(query) * len(target) + 1) / 2) + 1, _SEED_K + 1
        )
        low_diagonal, high_diagonal = len(target), -len(query)
        # Every match of `min_match_length` contains one of these k-mers.
        for position in range(0, len(target) - _SEED_K + 1, min_match_length - _SEED_K + 1):
            kmer = 0
            for step in range(_SEED_K):
                kmer = kmer << 2 | target[np.uint64(position + step)] & 3
            query_position = np.int64(kmer_positions[np.uint64(kmer)])
            diagonal = position - query_position
            if (query_position < 0) | ((low_diagonal <= diagonal) & (diagonal <= high_diagonal)):
                continue
            match_start, match_stop = query_position, query_position + _SEED_K
            while (
                min(match_start, match_start + diagonal)
                and query[match_start - 1] == target[match_start + diagonal - 1]
            ):
                match_start -= 1
            stop = min(match_start + min_match_length, len(query), len(target) - diagonal)
            while match_stop < stop and query[match_stop] == target[match_stop + diagonal]:
                match_stop += 1
            if match_stop - match_start >= min_match_length:
                low_diagonal = min(low_diagonal, diagonal)
                high_diagonal = max(high_diagonal, diagonal)
        band = bands[pair]
        band[_START], band[_LENGTH] = target_offsets[target_row], len(target)
        band[_LOW_DIAGONAL], band[_HIGH_DIAGONAL] = -len(query), len(target)
        if low_diagonal <= high_diagonal:
            margin = 12 + min(len(query), len(target)) // 20
            band[_LOW_DIAGONAL] = max(low_diagonal - margin, band[_LOW_DIAGONAL])
            band[_HIGH_DIAGONAL] = min(high_diagonal + margin, band[_HIGH_DIAGONAL])
    for kmer in kmers:
        kmer_positions[kmer] = -1


@compiled
def _sort_by_width(bands: np.ndarray, bucket_offsets: np.ndarray, order: np.ndarray) -> None:
    """Fill `order` with the rows of `bands` by ascending width.

    This is a counting sort, because numba's sort is slow to compile.
    """
    max_width = 0
    for band in bands:
        max_width = max(max_width, band[_HIGH_DIAGONAL] - band[_LOW_DIAGONAL])
    for width in range(max_width + 2):
        bucket_offsets[width] = 0
    for band in bands:
        bucket_offsets[band[_HIGH_DIAGONAL] - band[_LOW_DIAGONAL] + 1] += 1
    for width in range(max_width):
        bucket_offsets[width + 1] += bucket_offsets[width]
    for row in range(len(bands)):
        width = bands[row, _HIGH_DIAGONAL] - bands[row, _LOW_DIAGONAL]
        order[bucket_offsets[width]] = row
        bucket_offsets[width] += 1


@compiled
def _score_end_gap(length: int) -> int:
    return END_GAP_OPEN + END_GAP_EXTEND * (length - 1) if length > 0 else 0


@compiled
def _make_filled_vectors(value: int, vector_count: int) -> np.ndarray:
    """Return an int16 array of `vector_count` SIMD vectors, filled with `value`."""
    lanes = np.empty(vector_count * LANE_COUNT, np.int16)
    for index in range(vector_count):
        store_lanes(lanes, index, broadcast_lanes(value))
    return lanes


@compiled
def _fill_bands(
    query: np.ndarray,
    target_codes: np.ndarray,
    bands: np.ndarray,
    batch: np.ndarray,
    width: int,
    traceback: np.ndarray,
) -> np.ndarray:
    """Write four bits per cell to `traceback`. Return the last row's scores, by cell and lane."""
    column_count = len(query) + width
    # A target's base code or, beyond its ends, the negative end-gap score of a query base.
    target_bases = _make_filled_vectors(END_GAP_EXTEND, column_count)
    best_scores = _make_filled_vectors(_NEGATIVE_INFINITY, width)
    for lane in range(len(batch)):
        band = bands[batch[lane]]
        start, length, low_diagonal = band[_START], band[_LENGTH], band[_LOW_DIAGONAL]
        for column in range(max(-low_diagonal, 0), min(length - low_diagonal, column_count)):
            code_index = np.uint64(start + low_diagonal + column)
            target_bases[np.uint64(column * LANE_COUNT + lane)] = target_codes[code_index]
        for column in (-1 - low_diagonal, length - low_diagonal):
            if 0 <= column < column_count:
                target_bases[column * LANE_COUNT + lane] = END_GAP_OPEN
        for cell in range(min(width, length - low_diagonal + 1)):
            best_scores[cell * LANE_COUNT + lane] = _score_end_gap(low_diagonal + cell)
    # Indexed by query code, column and lane. An ambiguous base scores 0.
    match_scores = np.empty(5 * column_count * LANE_COUNT, np.int16)
    for base in range(5):
        base_scores = match_scores[base * len(target_bases) :]
        code = np.int16(base)
        match_score = np.int16(MATCH if base < 4 else 0)
        mismatch_score = np.int16(MISMATCH if base < 4 else 0)
        for index in range(len(target_bases)):
            target_base = target_bases[index]
            base_score = match_score if target_base == code else mismatch_score
            base_scores[index] = (
                base_score if 0 <= target_base < 4 else min(target_base, np.int16(0))
            )
    up_gap_scores = _make_filled_vectors(_NEGATIVE_INFINITY, width + 1)
    gap_open, gap_extend = broadcast_lanes(GAP_OPEN), broadcast_lanes(GAP_EXTEND)
    for row in range(len(query)):
        score_offset = min(np.int64(query[row]), 4) * column_count + row
        traceback_offset = row * width // 4
        left_score = broadcast_lanes(_NEGATIVE_INFINITY)
        move_bits = broadcast_lanes(0)
        for group in range(width // 4):
            for step in range(4):
                cell = 4 * group + step
                score = add_saturating(
                    load_lanes(best_scores, cell), load_lanes(match_scores, score_offset + cell)
                )
                up_score = load_lanes(up_gap_scores, cell + 1)
                move_bits = push_bit(move_bits, compare_greater(up_score, score))
                score = max_lanes(score, up_score)
                move_bits = push_bit(move_bits, compare_greater(left_score, score))
                score = max_lanes(score, left_score)
                store_lanes(best_scores, cell, score)
                open_score = add_saturating(score, gap_open)
                up_score, left_score = (
                    add_saturating(up_score, gap_extend),
                    add_saturating(left_score, gap_extend),
                )
                move_bits = push_bit(move_bits, compare_greater(up_score, open_score))
                move_bits = push_bit(move_bits, compare_greater(left_score, open_score))
                store_lanes(up_gap_scores, cell, max_lanes(up_score, open_score))
                left_score = max_lanes(left_score, open_score)
            store_lanes(traceback, traceback_offset + group, move_bits)
    return best_scores


@compiled
def _trace_back(
    query: np.ndarray,
    target: np.ndarray,
    low_diagonal: int,
    last_row_scores: np.ndarray,
    traceback: np.ndarray,
    result: np.ndarray,
) -> bool:
    """Fill `result`, breaking ties as VSEARCH does. Return False if a wider band may score more."""
    width = (len(last_row_scores) + LANE_COUNT - 1) // LANE_COUNT
    corner_cell = len(target) - len(query) - low_diagonal
    max_score = 2 * _NEGATIVE_INFINITY
    cell = 0
    for candidate in range(width):
        score = last_row_scores[candidate * LANE_COUNT] + _score_end_gap(corner_cell - candidate)
        if score > max_score or (score == max_score and cell < corner_cell):
            max_score = score
            cell = candidate
    row = len(query) - 1
    state = 0  # `_UP` or `_LEFT` within a gap.
    is_within_band = True
    match_count = column_count = mismatch_count = gap_count = ambiguous_count = 0
    result[QUERY_STOP] = result[TARGET_STOP] = 0
    while row >= 0 and 0 <= cell < width and row + low_diagonal + cell >= 0:
        column = row + low_diagonal + cell
        is_within_band &= _EDGE_MARGIN <= cell < width - _EDGE_MARGIN
        traceback_index = (row * width + cell >> 2) * LANE_COUNT
        shift = 12 - 4 * (cell & 3)
        if column_count and not state:
            # Fast path for a diagonal run of unambiguous bases, which is most of an alignment.
            run_length = run_mismatches = 0
            max_run_length = min(row, column)
            while run_length < max_run_length:
                if traceback[np.uint64(traceback_index)] >> shift & (_LEFT | _UP):
                    break
                query_base = query[np.uint64(row - run_length)]
                target_base = target[np.uint64(column - run_length)]
                if query_base | target_base > 3:
                    break
                run_mismatches += 1 if query_base != target_base else 0
                run_length += 1
                traceback_index -= width // 4 * LANE_COUNT
            match_count += run_length - run_mismatches
            mismatch_count += run_mismatches
            column_count += run_length
            row, column = row - run_length, column - run_length
        move = traceback[traceback_index] >> shift
        is_extension = move & (_EXTEND_LEFT if state == _LEFT else _EXTEND_UP) and state
        state = is_extension or move & _LEFT or move & _UP
        # Beyond the target's end, a step belongs to an end gap and is not counted.
        if column < len(target):
            if not column_count:
                result[QUERY_STOP], result[TARGET_STOP] = row + 1, column + 1
            column_count += 1
            if state:
                gap_count += 0 if is_extension else 1
            else:
                if BASE_SETS[query[row]] & BASE_SETS[target[column]]:
                    match_count += 1
                else:
                    mismatch_count += 1
                if query[row] | target[column] > 3:
                    ambiguous_count += 1
        if state == _LEFT:
            cell -= 1
        else:
            row -= 1
            if state == _UP:
                cell += 1
    result[MATCHES], result[COLUMNS], result[MISMATCHES] = match_count, column_count, mismatch_count
    result[QUERY_START], result[TARGET_START] = row + 1, row + low_diagonal + cell + 1
    result[GAPS], result[AMBIGUOUS] = gap_count, ambiguous_count
    # With a score as low as that of unrelated sequences, an overlap outside the band may be better.
    unaligned_score = _score_end_gap(len(query)) + _score_end_gap(len(target))
    return is_within_band and max_score > unaligned_score + min(len(query), len(target))
