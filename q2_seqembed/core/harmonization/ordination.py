"""Samples on the first two principal coordinates of their Bray-Curtis dissimilarities."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.groups import build_indicator_matrix

MAX_SAMPLE_COUNT = 600


class Ordination(NamedTuple):
    coordinates: np.ndarray
    explained_fractions: list[float]  # Of the variation between the samples, by each axis.
    r_squared: float  # PERMANOVA's, for the batches.


def select_balanced_samples(batch_indices: np.ndarray) -> np.ndarray:
    """The indices of up to `MAX_SAMPLE_COUNT` samples, drawn from each batch in turn."""
    shuffled = np.random.default_rng(0).permutation(len(batch_indices))
    batches = batch_indices[shuffled]
    ranks = pd.Series(batches).groupby(batches).cumcount().to_numpy()
    return np.sort(shuffled[np.argsort(ranks, kind="stable")[:MAX_SAMPLE_COUNT]])


def compute_ordination(abundances: sparse.csr_matrix, batch_indices: np.ndarray) -> Ordination:
    """`abundances` is samples by features, with rows that sum to one."""
    from sklearn.decomposition import KernelPCA
    from sklearn.metrics.pairwise import manhattan_distances

    squares = (manhattan_distances(abundances) / 2) ** 2
    total_sum_of_squares = squares.sum() / (2 * len(squares))
    if total_sum_of_squares <= 1e-12:
        return Ordination(np.zeros((len(squares), 2)), [0.0, 0.0], 0.0)
    # Kernel PCA of this kernel is principal coordinates analysis.
    pcoa = KernelPCA(2, kernel="precomputed", eigen_solver="dense")
    coordinates = pcoa.fit_transform(-squares / 2)
    indicator = build_indicator_matrix(np.unique(batch_indices, return_inverse=True)[1]).toarray()
    within_batches = np.diag(indicator.T @ squares @ indicator) / (2 * indicator.sum(axis=0))
    return Ordination(
        coordinates * np.where(coordinates[0] < 0, -1, 1),
        (pcoa.eigenvalues_ / total_sum_of_squares).tolist(),
        max(1 - float(within_batches.sum() / total_sum_of_squares), 0.0),
    )
