"""Summaries of each study's samples, from which studies are compared without their tables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.groups import build_indicator_matrix
from ..sequences.counts import stack_padded, sum_columns, to_relative_abundances
from .asvs import AnnotatedTable
from .region_names import UNKNOWN_REGION

_MIN_SAMPLE_FRACTION = 0.1  # A sample counts for each region that has this much of its reads.
_TRACE_FRACTION = 0.02
_MIN_CO_OCCURRENCE = 0.5


class RegionGroup(NamedTuple):
    """The regions that one study reads in the same samples, named after the most abundant."""

    study_index: int
    name: str
    asv_indices: np.ndarray
    sample_indices: np.ndarray  # All of the study's samples.
    sample_fractions: np.ndarray  # The group's relative abundance in each of those.


def group_regions(table: AnnotatedTable) -> Iterator[RegionGroup]:
    """Group each study's region names: one joins a more abundant one if it occurs beside that.

    Taken apart, the shorter reads of one library would seem to lack every taxon with longer ones.
    """
    name_indices, names = pd.factorize(table.asvs.region_names, sort=True)
    by_name = to_relative_abundances(table.counts) @ build_indicator_matrix(name_indices)
    for study_index in np.unique(table.study_indices):
        sample_indices = np.flatnonzero(table.study_indices == study_index)
        fractions = by_name[sample_indices].toarray()
        totals = fractions.sum(axis=0)
        pending = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        while len(pending):
            has_main = fractions[:, pending[0]] >= _TRACE_FRACTION
            is_member = has_main @ fractions[:, pending] >= _MIN_CO_OCCURRENCE * totals[pending]
            is_member[0] = True
            members, pending = pending[is_member], pending[~is_member]
            asv_indices = np.flatnonzero(np.isin(name_indices, members))
            group_fractions = fractions[:, members].sum(axis=1)
            yield RegionGroup(
                study_index, names[members[0]], asv_indices, sample_indices, group_fractions
            )


@dataclass(frozen=True, eq=False)
class RegionProfiles:
    """A row for each `RegionGroup`. Abundances are relative to that region's reads."""

    study_indices: np.ndarray
    region_names: np.ndarray
    intervals: np.ndarray  # The median first and last base.
    sample_counts: np.ndarray
    means: sparse.csr_matrix  # By feature.
    root_means: sparse.csr_matrix  # By feature: the mean of the square roots.

    @classmethod
    def from_table(cls, table: AnnotatedTable, asv_features: np.ndarray) -> RegionProfiles:
        abundances = to_relative_abundances(table.counts)
        indicator = build_indicator_matrix(asv_features)
        rows = []
        for group in group_regions(table):
            is_counted = group.sample_fractions >= _MIN_SAMPLE_FRACTION
            if is_counted.any():
                by_asv = abundances[group.sample_indices[is_counted]][:, group.asv_indices]
                by_feature = to_relative_abundances(by_asv @ indicator[group.asv_indices])
                present_asvs = group.asv_indices[sum_columns(by_asv) > 0]
                named_asvs = present_asvs[table.asvs.region_names[present_asvs] == group.name]
                interval = np.median(
                    table.asvs.intervals[named_asvs if len(named_asvs) else present_asvs], axis=0
                )
                moments = (
                    sparse.csr_matrix(sum_columns(values) / is_counted.sum())
                    for values in (by_feature, by_feature.sqrt())
                )
                rows.append((group.study_index, group.name, interval, is_counted.sum(), *moments))
        studies, region_names, intervals, sample_counts, means, root_means = zip(*rows, strict=True)
        return cls(
            np.array(studies, np.int64),
            np.array(region_names, object),
            np.array(intervals, np.int64),
            np.array(sample_counts),
            sparse.vstack(means, "csr"),
            sparse.vstack(root_means, "csr"),
        )

    def __len__(self) -> int:
        return len(self.study_indices)

    def append(self, other: RegionProfiles) -> RegionProfiles:
        """`other` may have more features."""
        return RegionProfiles(
            np.append(self.study_indices, other.study_indices),
            np.append(self.region_names, other.region_names),
            np.vstack([self.intervals, other.intervals]),
            np.append(self.sample_counts, other.sample_counts),
            stack_padded(self.means, other.means),
            stack_padded(self.root_means, other.root_means),
        )

    @property
    def has_region(self) -> np.ndarray:
        return np.asarray(self.region_names != UNKNOWN_REGION)
