"""The ASVs that a feature's lineage must be true of."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.groups import argmax_by_group, build_indicator_matrix
from ..base.runtime import Runtime
from ..sequences.counts import repeat_per_entry, sum_rows, to_relative_abundances
from .asvs import Asvs
from .purity import compute_identities

MIN_STUDY_FRACTION = 0.01  # Of a feature's reads in one study.

# Sequencing errors explain an ASV that is this close to a much more abundant one of its study.
_MIN_ERROR_IDENTITY = 0.99
_MAX_ERROR_RATIO = 1 / 8
# Errors or cross-talk explain an ASV with fewer reads than these in a sample.
_MIN_SAMPLE_ABUNDANCE = 0.001
_MIN_SAMPLE_READS = 10


class InformativeAsvFinder:
    """Finds the informative ASVs of one table, for any assignment of ASVs to features.

    An ASV is informative if it has `MIN_STUDY_FRACTION` of its feature's reads in a study, pooled
    or as a mean over samples, or most of them in a sample; unless errors explain those reads.
    """

    def __init__(
        self, asvs: Asvs, counts: sparse.csr_matrix, study_indices: np.ndarray, runtime: Runtime
    ) -> None:
        """`counts` is samples by `asvs`, and `study_indices` has an entry for each sample."""
        abundances, sum_by_study = (
            to_relative_abundances(counts),
            build_indicator_matrix(study_indices).T.tocsr(),
        )
        is_relative = repeat_per_entry(
            counts, sum_rows(counts) <= 100.001
        )  # Fractions or percentages.
        self._asvs = asvs
        self._counts = counts
        self._study_totals = sparse.vstack(
            [sum_by_study @ counts, sum_by_study @ abundances], "csr"
        )
        self._exceeds_errors = (abundances.data >= _MIN_SAMPLE_ABUNDANCE) & (
            is_relative | (counts.data >= _MIN_SAMPLE_READS)
        )
        self._runtime = runtime

    def find_informative(self, asv_features: np.ndarray) -> np.ndarray:
        """A mask of the ASVs, given the feature index of each."""
        is_informative = np.zeros(len(asv_features), bool)
        counts, totals = self._counts, self._study_totals
        cells = _index_feature_cells(counts, asv_features)
        is_majority = counts.data > np.bincount(cells, counts.data)[cells] / 2
        is_informative[counts.indices[is_majority & self._exceeds_errors]] = True

        cells = _index_feature_cells(totals, asv_features)
        min_totals = (MIN_STUDY_FRACTION - 1e-12) * np.bincount(cells, totals.data)[cells]
        entries = np.flatnonzero((totals.data >= min_totals) & ~is_informative[totals.indices])
        parent_entries = argmax_by_group(cells, totals.data)[1][cells[entries]]
        asv_indices, parent_indices = totals.indices[entries], totals.indices[parent_entries]
        is_error = totals.data[entries] <= _MAX_ERROR_RATIO * totals.data[parent_entries]
        is_error[is_error] = self._is_error_variant(asv_indices[is_error], parent_indices[is_error])
        is_informative[asv_indices[~is_error]] = True
        return is_informative

    def _is_error_variant(self, asv_indices: np.ndarray, parent_indices: np.ndarray) -> np.ndarray:
        """Whether each ASV is nearly its parent, and has a truncation of the parent's lineage.

        Errors make a classification less specific. An ASV of another species is not an error.
        """
        lineages, region_names = self._asvs.taxonomy.lineages, self._asvs.region_names
        pairs = zip(lineages[asv_indices], lineages[parent_indices], strict=True)
        is_variant = np.array([parent.startswith(f"{own};") for own, parent in pairs], bool)
        is_variant &= region_names[asv_indices] == region_names[parent_indices]
        identities = compute_identities(
            self._asvs, np.array([parent_indices, asv_indices])[:, is_variant], self._runtime
        )
        is_variant[is_variant] = identities >= _MIN_ERROR_IDENTITY
        return is_variant


def _index_feature_cells(matrix: sparse.csr_matrix, asv_features: np.ndarray) -> np.ndarray:
    """For each entry of `matrix.data`, an index that is shared by those of one row and feature."""
    row_indices = repeat_per_entry(matrix, np.arange(matrix.shape[0]))
    return np.asarray(pd.factorize(row_indices << 32 | asv_features[matrix.indices])[0])
