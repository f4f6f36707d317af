"""Per-sample statistics: the type of the table's values, and the gene coordinates of the reads."""

import numpy as np
import pandas as pd
from scipy import sparse

from ...base.groups import build_indicator_matrix
from ...sequences.counts import repeat_per_entry, replace_data, sum_rows
from ...sequences.packed import Sequences
from ...sequences.positions import UNKNOWN_POSITION, GenePositions, get_region_name

COUNTS, RELATIVE, PRESENCE, PSEUDOCOUNTS = "counts", "relative", "presence", "pseudocounts"

_MIN_PRESENCE_RICHNESS = 5  # Fewer features can have the same count by chance.
_MIN_PSEUDOCOUNT_RICHNESS = 20
_SAMPLE_BATCH_SIZE = 2048


def infer_value_types(matrix: sparse.csr_matrix) -> np.ndarray:
    """Return `COUNTS`, `RELATIVE`, `PRESENCE` or `PSEUDOCOUNTS` for each row of `matrix`."""
    depth, richness = sum_rows(matrix), np.diff(matrix.indptr)
    row_minima = np.zeros(len(depth))
    row_minima[richness > 0] = np.minimum.reduceat(matrix.data, matrix.indptr[:-1][richness > 0])
    minimum_counts = sum_rows(
        replace_data(matrix, matrix.data <= repeat_per_entry(matrix, row_minima) * (1 + 1e-6))
    )
    has_fractions = sum_rows(replace_data(matrix, matrix.data % 1 > 0)) > 0

    is_presence = (minimum_counts == richness) & (
        richness >= np.where(row_minima == 1, 2, _MIN_PRESENCE_RICHNESS)
    )
    # A pseudocount leaves no zero, and the same small value wherever there was one. A table of one
    # sample has no zero anyway, and half of its features may be singletons.
    is_dense = (richness == matrix.shape[1]) & (richness >= _MIN_PSEUDOCOUNT_RICHNESS)
    has_pseudocounts = is_dense & (
        minimum_counts >= (0.2 if is_dense.sum() > 1 else 0.75) * richness
    )
    # A single-feature sample has no fractional value, so infer its type from the other samples.
    is_relative = has_fractions & (depth <= 101)
    is_relative |= is_relative.any() & np.isin(depth, (1, 100))
    value_types = np.select(
        [is_presence, has_pseudocounts, is_relative], [PRESENCE, PSEUDOCOUNTS, RELATIVE], COUNTS
    )
    return value_types.astype(object)


def infer_min_depth(values: np.ndarray, max_depth: int) -> float:
    """Return the lowest depth that yields `values`, or infinity if unknown or over `max_depth`."""
    fractions = values / values.sum()
    if len(fractions) < 2 or fractions.min() * max_depth < 0.99:
        return np.inf
    depths = np.arange(1, max_depth + 1)
    implied_counts = np.outer(depths, fractions)
    is_integral = np.isclose(implied_counts, implied_counts.round(), rtol=0, atol=1e-3).all(axis=1)
    return float(depths[is_integral][0]) if is_integral.any() else np.inf


def compute_read_coordinates(
    relative_abundances: sparse.csr_matrix, sequences: Sequences
) -> pd.DataFrame:
    """Return each sample's median read length, start and end (E. coli positions), and region."""
    starts, ends = (
        _compute_weighted_medians(relative_abundances, positions)
        for positions in GenePositions.from_reads(sequences)
    )
    return pd.DataFrame(
        {
            "read_length": _compute_weighted_medians(relative_abundances, sequences.lengths).astype(
                float
            ),
            "read_start": np.where(starts == UNKNOWN_POSITION, np.nan, starts),
            "read_end": np.where(ends == UNKNOWN_POSITION, np.nan, ends),
            "region": np.array(list(map(get_region_name, starts, ends)), object),
        }
    )


def _compute_weighted_medians(weights: sparse.csr_matrix, values: np.ndarray) -> np.ndarray:
    """Return the median of `values` (features,) under each row of `weights` (samples, features)."""
    unique_values, value_indices = np.unique(values, return_inverse=True)
    value_weights = weights @ build_indicator_matrix(value_indices, dtype=np.float32)
    batch_starts = range(0, weights.shape[0], _SAMPLE_BATCH_SIZE)
    below_median_masks = (
        value_weights[start : start + _SAMPLE_BATCH_SIZE].toarray().cumsum(axis=1) < 0.5
        for start in batch_starts
    )
    return np.asarray(
        unique_values[[index for mask in below_median_masks for index in mask.sum(axis=1)]]
    )
