"""Grouped sums and argmax."""

import numpy as np
from scipy import sparse


def build_indicator_matrix(
    group_indices: np.ndarray, group_count: int | None = None, dtype: type = float
) -> sparse.csr_matrix:
    """Return the one-hot matrix of `group_indices`, of shape (items, group_count).

    Right-multiplying by it sums the columns of each group. `group_count` defaults to the maximum
    group index plus one.
    """
    csr_arrays = (
        np.ones(len(group_indices), dtype),
        group_indices,
        np.arange(len(group_indices) + 1),
    )
    shape = (
        len(group_indices),
        group_indices.max(initial=-1) + 1 if group_count is None else group_count,
    )
    return sparse.csr_matrix(csr_arrays, shape, copy=True)


def build_weighted_sum_matrix(group_indices: np.ndarray, weights: np.ndarray) -> sparse.csr_matrix:
    """Return a (groups, items) matrix. Left-multiplying by it sums each group's weighted rows."""
    return sparse.csr_matrix((weights, (group_indices, np.arange(len(group_indices)))))


def argmax_by_group(
    group_indices: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique groups, and the index of each one's item of maximum weight.

    Ties go to the lowest index.
    """
    max_weights = np.full(group_indices.max(initial=0) + 1, -np.inf)
    np.maximum.at(max_weights, group_indices, weights)
    max_indices = np.flatnonzero(weights == max_weights[group_indices])
    unique_groups, first_indices = np.unique(group_indices[max_indices], return_index=True)
    return unique_groups, max_indices[first_indices]
