"""Compiled top-k selection over a stream of scores. Ties go to the lower index.

The top scores are kept in a min-heap. numba's `np.partition` and `np.argsort` would take ten
seconds to compile.
"""

import numpy as np

from .compiled import compiled

_BLOCK_SIZE = 32


def find_top_columns(scores: np.ndarray, column_count: int) -> np.ndarray:
    """Return the indices of each row's highest `scores`, best first: shape (rows, column_count)."""
    columns = np.zeros((len(scores), column_count), np.int32)
    _fill_top_columns(np.ascontiguousarray(scores), np.empty(column_count, scores.dtype), columns)
    return columns


@compiled
def _fill_top_columns(scores: np.ndarray, heap_scores: np.ndarray, columns: np.ndarray) -> None:
    for row in range(len(scores)):
        start, threshold = np.int64(0), np.float32(-np.inf)
        heap_size = push_top_scores(scores[row], start, heap_scores, columns[row], start, threshold)
        sort_heap(heap_scores, columns[row], heap_size)


@compiled
def push_top_scores(
    scores: np.ndarray,
    index_offset: int,
    heap_scores: np.ndarray,
    heap_indices: np.ndarray,
    heap_size: int,
    min_score: float,
) -> int:
    """Push the `scores` above `min_score` onto the heap, and return the new `heap_size`.

    The heap is the first `heap_size` entries of `heap_scores` and `heap_indices`, whose length is
    its capacity. `scores[i]` is recorded with the index `index_offset + i`.
    """
    capacity = len(heap_scores)
    if not capacity:
        return 0
    threshold = heap_scores[0] if heap_size == capacity else min_score
    for start in range(0, len(scores), _BLOCK_SIZE):
        # Counting is vectorized, and most blocks have no score above the threshold.
        block = scores[start : start + _BLOCK_SIZE]
        candidate_count = np.int32(0)
        for position in range(len(block)):
            candidate_count += block[position] > threshold
        for position in range(len(block) if candidate_count else 0):
            if block[position] > threshold:
                # Sift up from a new leaf or, if the heap is full, from the leaf that removing the
                # root vacates.
                if heap_size < capacity:
                    vacant_node = heap_size
                    heap_size += 1
                else:
                    vacant_node = _remove_root(heap_scores, heap_indices, capacity)
                index = np.int32(index_offset + start + position)
                _sift_up(heap_scores, heap_indices, vacant_node, block[position], index)
                if heap_size == capacity:
                    threshold = heap_scores[0]
    return heap_size


@compiled
def sort_heap(heap_scores: np.ndarray, heap_indices: np.ndarray, heap_size: int) -> None:
    """Sort the heap that `push_top_scores` filled in place, by descending score."""
    for last in range(heap_size - 1, 0, -1):
        root_score, root_index = heap_scores[0], heap_indices[0]
        vacant_node = _remove_root(heap_scores, heap_indices, last)
        _sift_up(heap_scores, heap_indices, vacant_node, heap_scores[last], heap_indices[last])
        heap_scores[last], heap_indices[last] = root_score, root_index


@compiled
def _remove_root(heap_scores: np.ndarray, heap_indices: np.ndarray, heap_size: int) -> int:
    """Remove the root by moving the worse child up at each level. Return the vacated leaf."""
    vacant_node, child = 0, 1
    while child < heap_size:
        if child + 1 < heap_size:
            left, right = heap_scores[child], heap_scores[child + 1]
            # Branch-free, because this comparison is unpredictable.
            child += (right < left) | (
                (right == left) & (heap_indices[child + 1] > heap_indices[child])
            )
        heap_scores[vacant_node] = heap_scores[child]
        heap_indices[vacant_node] = heap_indices[child]
        vacant_node, child = child, 2 * child + 1
    return vacant_node


@compiled
def _sift_up(
    heap_scores: np.ndarray, heap_indices: np.ndarray, vacant_node: int, score: float, index: int
) -> None:
    """Insert `score` and `index` at the leaf `vacant_node`, and restore the heap order."""
    while vacant_node:
        parent = (vacant_node - 1) >> 1
        if heap_scores[parent] < score or (
            heap_scores[parent] == score and heap_indices[parent] > index
        ):
            break
        heap_scores[vacant_node] = heap_scores[parent]
        heap_indices[vacant_node] = heap_indices[parent]
        vacant_node = parent
    heap_scores[vacant_node], heap_indices[vacant_node] = score, index
