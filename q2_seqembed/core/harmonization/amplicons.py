"""The amplicons of each study, found from the positions of its ASVs, and the regions they form.

An interval is a first and a last base on the marker gene. The last is not positive if unknown.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..base.groups import build_indicator_matrix, build_weighted_sum_matrix
from ..search.reference_sequences import ReferenceSequences
from ..sequences.counts import (
    replace_data,
    stack_padded,
    sum_columns,
    sum_rows,
    to_relative_abundances,
)
from ..sequences.positions import UNKNOWN_POSITION, GenePositions, get_region_name

_MIN_SAMPLE_FRACTION = 0.05  # In the samples that have it. A smaller amplicon is stray reads.
_HALF_WEIGHT_SAMPLE_COUNT = 3
_MIN_SAMPLE_COUNT = 5
_REFERENCE_SAMPLE_SIZE = 500
_MIN_COVERING_FRACTION = 0.05  # Of a reference's sequences, which must cover half of a region.


class MinOverlaps(NamedTuple):
    """Thresholds for `compute_overlaps`."""

    amplicon: float  # For the ASVs of one study, whose lengths vary.
    region: float  # For the median ASVs of two studies. A longer read separates more taxa.


def get_min_overlaps(is_16s: bool) -> MinOverlaps:
    """Another marker's positions are on reference sequences of any length, so they vary more."""
    return MinOverlaps(0.75, 0.93) if is_16s else MinOverlaps(0.4, 0.4)


@dataclass(frozen=True, eq=False)
class Amplicons:
    """An amplicon is the reads of one study from one interval. Each field has a row for each."""

    study_indices: np.ndarray
    intervals: np.ndarray
    sample_counts: np.ndarray  # The effective number of samples that have it.
    sample_fractions: np.ndarray  # Its mean relative abundance in those samples.
    abundances: sparse.csr_matrix  # By ASV: the mean relative abundance over the study's samples.

    @classmethod
    def from_abundances(
        cls, study_abundances: Sequence[sparse.csr_matrix], intervals: np.ndarray, is_16s: bool
    ) -> Amplicons:
        """`study_abundances` has each study's samples by ASVs, and `intervals` each ASV's."""
        min_overlap = get_min_overlaps(is_16s).amplicon
        return cls.concatenate(
            [
                _detect_study_amplicons(study_index, abundances, intervals, min_overlap)
                for study_index, abundances in enumerate(study_abundances)
                if abundances.nnz
            ]
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Amplicons]) -> Amplicons:
        return cls(
            np.concatenate([part.study_indices for part in parts]),
            np.concatenate([part.intervals for part in parts]),
            np.concatenate([part.sample_counts for part in parts]),
            np.concatenate([part.sample_fractions for part in parts]),
            reduce(stack_padded, [part.abundances for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.study_indices)

    def take(self, mask: np.ndarray) -> Amplicons:
        return Amplicons(
            self.study_indices[mask],
            self.intervals[mask],
            self.sample_counts[mask],
            self.sample_fractions[mask],
            self.abundances[mask],
        )

    @property
    def weights(self) -> np.ndarray:
        """The evidence of each amplicon, from 0 to 1. It grows with the number of samples."""
        saturation = self.sample_counts / (self.sample_counts + _HALF_WEIGHT_SAMPLE_COUNT)
        return np.asarray(self.sample_fractions * saturation)

    def compute_asv_weights(self) -> np.ndarray:
        """Each ASV's weight. The square root keeps a few dominant ASVs from deciding everything."""
        roots = to_relative_abundances(replace_data(self.abundances, np.sqrt(self.abundances.data)))
        return np.asarray(roots.T @ self.weights)


@dataclass(frozen=True, eq=False)
class Regions:
    """A region is the amplicons of nearly one interval. Each field but the first has a row each."""

    amplicon_regions: np.ndarray  # The region index of each amplicon.
    intervals: np.ndarray
    weights: np.ndarray  # The sum of its amplicons' weights, and at most one.
    abundances: sparse.csr_matrix  # By ASV. A row sums to one.

    @classmethod
    def from_amplicons(cls, amplicons: Amplicons, is_16s: bool) -> Regions:
        weights = amplicons.weights
        region_indices = _cluster_intervals(
            amplicons.intervals, weights, get_min_overlaps(is_16s).region
        )
        weighted_sum = build_weighted_sum_matrix(region_indices, weights)
        total_weights = sum_rows(weighted_sum)
        intervals = (weighted_sum @ amplicons.intervals / total_weights[:, None]).round()
        return cls(
            region_indices,
            intervals.astype(np.int64),
            np.minimum(total_weights, 1),
            to_relative_abundances(
                (weighted_sum @ to_relative_abundances(amplicons.abundances)).tocsr()
            ),
        )

    def __len__(self) -> int:
        return len(self.weights)


def find_small_amplicons(amplicons: Amplicons) -> np.ndarray:
    """Mark those with under `_MIN_SAMPLE_COUNT` samples and at most half as many as the largest."""
    counts = amplicons.sample_counts.round()
    return np.asarray((counts < _MIN_SAMPLE_COUNT) & (2 * counts <= counts.max()))


def require_reference_coverage(
    amplicons: Amplicons, reference_sequences: ReferenceSequences
) -> None:
    """Refuse a 16S reference that was cut to another region, which no ASV would match."""
    step = len(reference_sequences) // _REFERENCE_SAMPLE_SIZE + 1
    firsts, lasts = GenePositions.from_reads(
        reference_sequences.take(np.arange(0, len(reference_sequences), step))
    )
    firsts, lasts = firsts[firsts != UNKNOWN_POSITION], lasts[firsts != UNKNOWN_POSITION]
    for start, stop in amplicons.intervals[sum_rows(amplicons.abundances) >= _MIN_SAMPLE_FRACTION]:
        is_covering = np.minimum(lasts, stop) - np.maximum(firsts, start) >= (stop - start) / 2
        if is_covering.sum() < _MIN_COVERING_FRACTION * len(is_covering):
            raise ValueError(
                f"Some reads are of {get_region_name(start, stop)}, but the reference's sequences "
                f"cover only {get_region_name(int(np.median(firsts)), int(np.median(lasts)))}. "
                "Pass a reference of whole genes, or leave it out to use the bundled one."
            )


def compute_overlaps(intervals: np.ndarray, other_interval: np.ndarray) -> np.ndarray:
    """The Jaccard index of each of `intervals` with `other_interval`; negative if disjoint."""
    firsts, lasts = intervals.T
    intersections = np.minimum(lasts, other_interval[1]) - np.maximum(firsts, other_interval[0]) + 1
    unions = np.maximum(lasts, other_interval[1]) - np.minimum(firsts, other_interval[0]) + 1
    return np.asarray(intersections / np.maximum(unions, 1))


def _detect_study_amplicons(
    study_index: int, abundances: sparse.csr_matrix, intervals: np.ndarray, min_overlap: float
) -> Amplicons:
    """`abundances` is one study's samples by ASVs. Stray ASVs count in the largest amplicon."""
    totals = sum_columns(abundances)
    asv_indices = np.flatnonzero(totals)
    abundances = abundances[:, asv_indices]
    clusters = _cluster_intervals(intervals[asv_indices], totals[asv_indices], min_overlap)
    sizes, sample_fractions = _measure_clusters(abundances, clusters)
    is_amplicon = sample_fractions >= _MIN_SAMPLE_FRACTION
    # A cluster that is most of some sample is an amplicon, however many other samples there are.
    is_amplicon &= (sizes >= min(0.01 * sizes.sum(), 3)) | (sample_fractions > 0.5)
    is_amplicon[clusters[intervals[asv_indices, 1] <= 0]] = False
    clusters = np.where(is_amplicon[clusters], clusters, sizes.argmax())
    row_indices = np.unique(clusters, return_inverse=True)[1]
    sizes, sample_fractions = _measure_clusters(abundances, row_indices)
    means = sparse.csr_matrix(
        (totals[asv_indices] / totals.sum(), (row_indices, asv_indices)), (len(sizes), len(totals))
    )
    return Amplicons(
        np.full(len(sizes), study_index),
        _compute_median_intervals(means, intervals),
        sizes / sample_fractions,
        sample_fractions,
        means,
    )


def _measure_clusters(
    abundances: sparse.csr_matrix, clusters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's relative abundance: its sum over samples, and its self-weighted mean."""
    fractions = abundances @ build_indicator_matrix(clusters)
    sizes = sum_columns(fractions)
    return sizes, sum_columns(fractions.multiply(fractions)) / sizes


def _cluster_intervals(
    intervals: np.ndarray, weights: np.ndarray, min_overlap: float
) -> np.ndarray:
    """A cluster index for each interval, by greedy clustering from the largest weight down."""
    distinct, inverse = np.unique(intervals, axis=0, return_inverse=True)
    centroids = np.full(len(distinct), -1)
    for index in np.argsort(-np.bincount(inverse.ravel(), weights), kind="stable"):
        if centroids[index] < 0:
            is_overlapping = compute_overlaps(distinct, distinct[index]) >= min_overlap
            centroids[(centroids < 0) & is_overlapping] = index
            centroids[index] = index
    return np.asarray(np.unique(centroids, return_inverse=True)[1][inverse.ravel()])


def _compute_median_intervals(abundances: sparse.csr_matrix, intervals: np.ndarray) -> np.ndarray:
    """The median ends of each row's ASVs, weighted by the square roots of their abundances."""
    medians = np.empty((abundances.shape[0], 2), np.int64)
    for row_index, row in enumerate(abundances):
        for end_index, positions in enumerate(intervals[row.indices].T):
            order = np.argsort(positions)
            cumulative_weights = np.cumsum(np.sqrt(row.data[order]))
            median_index = np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)
            medians[row_index, end_index] = positions[order[median_index]]
    return medians
