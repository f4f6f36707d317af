"""Exact k-nearest-neighbor search by cosine similarity."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .runtime import Runtime, create_progress_bar
from .top_k import find_top_columns
from .vectors import normalize_rows

_QUERY_BATCH_SIZE = 256
_POINT_BATCH_SIZE = 32_768
# Per CPU core. Smaller workloads finish before a GPU has initialized.
_MIN_GPU_MULTIPLICATIONS = 2e11

MASKED_SCORE = -2.0  # Lower than any cosine similarity.


class TopKResult(NamedTuple):
    """Point indices (`columns`) and cosine similarities, each of shape (queries, neighbors)."""

    columns: np.ndarray
    scores: np.ndarray


def find_nearest_neighbors(
    queries: np.ndarray,
    points: np.ndarray,
    neighbor_count: int,
    runtime: Runtime,
    get_mask: Callable[[slice, slice], np.ndarray] | None = None,
) -> TopKResult:
    """Return the `neighbor_count` most similar `points` for each query, in descending order.

    `queries` has shape (queries, dimensions), and `points` (points, dimensions) with unit rows.
    `get_mask(query_slice, point_slice)` returns a boolean mask of the pairs in that tile whose
    score is replaced by `MASKED_SCORE`.
    """
    neighbor_count = min(neighbor_count, len(points))
    neighbors = TopKResult(
        *(np.empty((len(queries), neighbor_count), dtype) for dtype in (np.int32, np.float32))
    )
    multiplication_count = len(queries) * points.size
    with (
        _select_backend(multiplication_count, runtime) as to_device,
        create_progress_bar("Comparing", len(queries), "vectors") as progress_bar,
    ):
        device_points = to_device(points)

        def search_tile(query_batch: Any, rows: slice, start: int) -> TopKResult:
            tile = slice(start, start + _POINT_BATCH_SIZE)
            scores = query_batch @ device_points[tile].T
            if get_mask:
                scores[to_device(get_mask(rows, tile))] = MASKED_SCORE
            if str(getattr(scores, "device", "cpu")) != "cpu":
                # `topk` is not used because it breaks ties arbitrarily.
                sorted_scores = scores.sort(descending=True, stable=True)
                values, columns = (
                    tensor[:, :neighbor_count].cpu().numpy() for tensor in sorted_scores
                )
                return TopKResult(columns + start, values)
            tile_neighbors = _select_top_k(np.asarray(scores), neighbor_count)
            return TopKResult(tile_neighbors.columns + start, tile_neighbors.scores)

        def search_batch(batch_start: int) -> int:
            rows = slice(batch_start, batch_start + _QUERY_BATCH_SIZE)
            query_batch = to_device(normalize_rows(queries[rows]))
            tile_results = [
                search_tile(query_batch, rows, tile_start)
                for tile_start in range(0, len(points), _POINT_BATCH_SIZE)
            ]
            columns, scores = (np.hstack(arrays) for arrays in zip(*tile_results, strict=True))
            if len(tile_results) > 1:
                top_indices, scores = _select_top_k(scores, neighbor_count)
                columns = np.take_along_axis(columns, top_indices, axis=1)
            neighbors.columns[rows], neighbors.scores[rows] = columns, scores
            return len(query_batch)

        for query_count in runtime.map(search_batch, range(0, len(queries), _QUERY_BATCH_SIZE)):
            progress_bar.update(query_count)
    return neighbors


@contextmanager
def _select_backend(
    multiplication_count: int, runtime: Runtime
) -> Iterator[Callable[[np.ndarray], Any]]:
    """Yield a function that moves an array to the fastest device for `multiplication_count`."""
    prefer_gpu = multiplication_count > _MIN_GPU_MULTIPLICATIONS * runtime.worker_count
    if runtime.resolve_device(prefer_gpu) == "cpu":
        with runtime.limit_blas_threads():
            yield np.asarray
        return
    import torch

    with runtime.use_torch_device(1) as device:
        yield lambda array: torch.from_numpy(array).to(device)


def _select_top_k(scores: np.ndarray, neighbor_count: int) -> TopKResult:
    columns = find_top_columns(scores, min(neighbor_count, scores.shape[1]))
    return TopKResult(columns, np.take_along_axis(scores, columns, axis=1))
