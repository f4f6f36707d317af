"""The name of each ASV's variable region, such as `V3-V4`.

The ASVs of one amplicon may have many lengths, as after trimming each read by its quality. The
short ones cover fewer variable regions, but get the name of their amplicon.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..sequences.counts import sum_columns, sum_rows
from ..sequences.positions import get_region_name
from .amplicons import Regions, compute_overlaps, get_min_overlaps

UNKNOWN_REGION = "unknown"

_TRACE_FRACTION = 0.01  # Of a study's reads, or of a sample's.
_MAX_END_DISTANCE = 40  # In bases. A position can be off by some tens.
_MAX_FIXED_END_RANGE = 20  # Interquartile, in bases. A primer or a fixed length gives less.
_MIN_CO_OCCURRENCE = 0.9


class _NamedAsvs(NamedTuple):
    """One study's ASVs that have the same region name."""

    asv_indices: np.ndarray
    intervals: np.ndarray  # Each one's first and last base.
    sample_fractions: np.ndarray  # Their relative abundance in each sample.

    @property
    def median_ends(self) -> np.ndarray:
        return np.asarray(np.median(self.intervals, axis=0))

    @property
    def end_ranges(self) -> np.ndarray:
        return np.asarray(np.ptp(np.percentile(self.intervals, [25, 75], axis=0), axis=0))


def assign_region_names(
    intervals: np.ndarray, regions: Regions, study_abundances: list[sparse.csr_matrix], is_16s: bool
) -> np.ndarray:
    """A name for each row of `intervals`. `study_abundances` has each study's samples by ASVs."""
    format_name = get_region_name if is_16s else "bases {} to {}".format
    region_names = np.array([format_name(*interval) for interval in regions.intervals], object)
    # An ASV that ends near the border of a variable region has its region's name, not its own.
    overlaps = np.stack([compute_overlaps(intervals, row) for row in regions.intervals], axis=1)
    names = region_names[overlaps.argmax(axis=1)]
    for index in np.flatnonzero(overlaps.max(axis=1) < get_min_overlaps(is_16s).amplicon):
        names[index] = format_name(*intervals[index]) if intervals[index, 1] > 0 else UNKNOWN_REGION
    return _unify_amplicon_names(names, intervals, study_abundances) if is_16s else names


def _unify_amplicon_names(
    names: np.ndarray, intervals: np.ndarray, study_abundances: list[sparse.csr_matrix]
) -> np.ndarray:
    """`names`, with all lengths of an amplicon under the name of the most abundant.

    An ASV of several studies follows the one in which it is most abundant.
    """
    unified_names, max_totals = names.copy(), np.zeros(len(names))
    for abundances in study_abundances:
        study_names = names.copy()
        groups = _group_by_name(names, intervals, abundances)
        while groups:
            largest_group, *other_groups = groups
            groups = []
            for group in other_groups:
                if _is_same_amplicon(largest_group, group):
                    study_names[group.asv_indices] = names[largest_group.asv_indices[0]]
                else:
                    groups.append(group)
        totals = sum_columns(abundances)
        unified_names[totals > max_totals] = study_names[totals > max_totals]
        max_totals = np.maximum(max_totals, totals)
    return unified_names


def _group_by_name(
    names: np.ndarray, intervals: np.ndarray, abundances: sparse.csr_matrix
) -> list[_NamedAsvs]:
    """The most abundant group first, without traces or ASVs of unknown position."""
    totals = sum_columns(abundances)
    asv_indices = np.flatnonzero((totals > 0) & (intervals[:, 1] > 0))
    sizes = pd.Series(totals[asv_indices]).groupby(names[asv_indices]).sum()
    sizes = sizes[sizes >= _TRACE_FRACTION * totals.sum()]
    sizes = sizes.sort_values(ascending=False, kind="stable")
    groups = (asv_indices[names[asv_indices] == name] for name in sizes.index)
    return [_NamedAsvs(group, intervals[group], sum_rows(abundances[:, group])) for group in groups]


def _is_same_amplicon(first: _NamedAsvs, second: _NamedAsvs) -> bool:
    """Whether they share one end, the other end varies, and the shorter occur with the longer."""
    is_shared_end = np.abs(first.median_ends - second.median_ends) <= _MAX_END_DISTANCE
    is_variable_end = np.maximum(first.end_ranges, second.end_ranges) > _MAX_FIXED_END_RANGE
    if not (is_shared_end & is_variable_end[::-1]).any():
        return False
    shorter, longer = sorted([first, second], key=lambda group: np.ptp(group.median_ends))
    co_occurring = shorter.sample_fractions[longer.sample_fractions >= _TRACE_FRACTION].sum()
    return bool(co_occurring >= _MIN_CO_OCCURRENCE * shorter.sample_fractions.sum())
