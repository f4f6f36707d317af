"""Partitioning many vectors into sets of neighbours, to bound quadratic work."""

import numpy as np

from ..base.runtime import Runtime


def partition_vectors(
    vectors: np.ndarray, partition_count: int, runtime: Runtime
) -> list[np.ndarray]:
    """The row indices of each partition: those nearest to one of some evenly spaced rows."""
    from ..base.ranking import find_nearest_neighbors

    if partition_count <= 1:
        return [np.arange(len(vectors))]
    center_indices = np.arange(partition_count) * len(vectors) // partition_count
    partition_indices = find_nearest_neighbors(
        vectors, vectors[center_indices], 1, runtime
    ).columns[:, 0]
    partition_indices[center_indices] = np.arange(partition_count)
    order = np.argsort(partition_indices, kind="stable")
    return np.split(order, np.cumsum(np.bincount(partition_indices))[:-1])
