"""Aggregating a sample's counts and feature vectors into one vector, independently per sample."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...base.runtime import Runtime
from ...base.vectors import normalize_rows
from ...encoders.landmarks import Landmarks
from ...sequences.counts import repeat_per_entry, replace_data, sum_rows, to_relative_abundances

# A constant, not one read: a depth-dependent floor would leak sequencing depth to the model.
ABUNDANCE_FLOOR = 1e-4

_FEATURE_BATCH_SIZE = 32_768


class Aggregation(NamedTuple):
    """A sample's vector is `transform_sums(compute_weights(counts) @ basis)`.

    The basis has one row per feature: its soft assignment to the landmarks, or its unit vector.
    """

    by_landmark: bool
    compute_weights: Callable[[sparse.csr_matrix], sparse.csr_matrix]
    transform_sums: Callable[[np.ndarray], np.ndarray]


def to_log_abundance(relative_abundances: np.ndarray) -> np.ndarray:
    return np.log1p(relative_abundances / ABUNDANCE_FLOOR)


def _compute_log_weights(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    return to_relative_abundances(
        replace_data(counts, to_log_abundance(to_relative_abundances(counts).data))
    )


def _compute_clr_weights(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return the centered log-ratios of each row's non-zero `counts`, divided by their number."""
    log_counts = replace_data(counts, np.log(counts.data))
    richness = repeat_per_entry(counts, np.diff(counts.indptr))
    log_ratios = log_counts.data - repeat_per_entry(counts, sum_rows(log_counts)) / richness
    # Equal counts must give exactly zero, not the rounding error of their mean.
    return replace_data(counts, np.where(np.abs(log_ratios) < 1e-9, 0, log_ratios / richness))


def build_basis(
    aggregation: Aggregation, vectors: np.ndarray, landmarks: Landmarks, runtime: Runtime
) -> sparse.csr_matrix | np.ndarray:
    """Return the basis for `vectors`, of shape (features, landmarks) or (features, dimensions)."""
    batches = np.array_split(vectors, len(vectors) // _FEATURE_BATCH_SIZE + 1)
    if aggregation.by_landmark:
        return sparse.vstack(
            [landmarks.compute_soft_assignments(batch, runtime) for batch in batches], "csr"
        )
    basis = np.empty(vectors.shape, np.float32)
    for batch, basis_rows in zip(batches, np.array_split(basis, len(batches)), strict=True):
        basis_rows[:] = normalize_rows(batch)
    return basis


AGGREGATIONS = {
    "landmarks": Aggregation(True, to_relative_abundances, to_log_abundance),
    "clr": Aggregation(False, _compute_clr_weights, np.asarray),
    "mean": Aggregation(False, _compute_log_weights, np.asarray),
}
