"""Whether two groups of ASVs can merge and stay pure, as `purity` defines that."""

from __future__ import annotations

from enum import Enum, auto
from operator import itemgetter

import numpy as np

from ..base.runtime import Runtime
from ..sequences.counts import sum_columns
from .asvs import Asvs
from .purity import MIN_IDENTITY, MIN_MAJOR_IDENTITY, Strata, compute_identities

_MAX_IMPURITY = 0.015
_MAX_LINK_IMPURITY = 0.01
_MAX_EXPELLED_FRACTION = 0.05  # Of the smaller group.
_MIN_CHECKED_FRACTION = 0.01  # Of the smaller group. A rarer ASV does not decide an expulsion.

# By stratum: (abundance, ASV index), with the dominant ASV first.
_Members = dict[int, list[tuple[float, int]]]


class ConflictPolicy(Enum):
    """What a merge does about the ASVs that it would make impure."""

    REFUSE = auto()
    EXPEL = auto()  # If they are few. `split_impure_groups` removes them afterwards.
    TOLERATE = auto()  # If they have `MIN_MAJOR_IDENTITY`, up to `_MAX_IMPURITY` for each owner.
    TOLERATE_LESS = auto()  # The same, up to `_MAX_LINK_IMPURITY`.


_IMPURITY_LIMITS = {
    ConflictPolicy.TOLERATE: _MAX_IMPURITY,
    ConflictPolicy.TOLERATE_LESS: _MAX_LINK_IMPURITY,
}


class MergeConstraint:
    """Tracks the members of each group, and the impure ASVs that were tolerated."""

    def __init__(self, asvs: Asvs, strata: Strata, asv_groups: np.ndarray) -> None:
        strata = strata.take(asv_groups[strata.asv_indices] >= 0)
        entry_groups = asv_groups[strata.asv_indices]
        order = np.lexsort((-strata.abundances, entry_groups))
        group_count = asv_groups.max() + 1
        self.is_tolerated = np.zeros(len(asvs), bool)
        self._asvs = asvs
        self._entries = strata.take(order)
        self._group_offsets = np.searchsorted(entry_groups[order], np.arange(group_count + 1))
        self._group_sizes = np.bincount(entry_groups, strata.abundances, group_count).tolist()
        self._owner_abundances = strata.build_owner_matrix(len(asvs))
        self._impurities = np.zeros(self._owner_abundances.shape[1])
        self._members: dict[int, _Members] = {}
        self._identities: dict[tuple[int, int], float] = {}

    def try_merge(self, group: int, other_group: int, policy: ConflictPolicy) -> bool:
        """Merge `other_group` into `group` if `policy` allows it, and return whether it did."""
        members, other_members = self._get_members(group), self._get_members(other_group)
        smaller_size = min(self._group_sizes[group], self._group_sizes[other_group])
        is_expelling = policy is ConflictPolicy.EXPEL
        min_abundance = _MIN_CHECKED_FRACTION * smaller_size if is_expelling else 0
        merged_members: _Members = {}
        pair_abundances: dict[tuple[int, int], float] = {}
        for stratum in sorted(members.keys() & other_members.keys()):
            minor, dominant = sorted((members[stratum], other_members[stratum]), key=itemgetter(0))
            merged_members[stratum] = dominant + minor
            for abundance, asv in minor:
                if abundance >= min_abundance:
                    pair = dominant[0][1], asv
                    pair_abundances[pair] = pair_abundances.get(pair, 0) + abundance
        self._align_pairs([pair for pair in pair_abundances if pair not in self._identities])
        conflicts = [pair for pair in pair_abundances if self._identities[pair] < MIN_IDENTITY]
        if conflicts:
            conflict_size = sum(pair_abundances[pair] for pair in conflicts)
            can_expel = is_expelling and conflict_size <= _MAX_EXPELLED_FRACTION * smaller_size
            if not (
                can_expel or self._tolerate_conflicts(conflicts, _IMPURITY_LIMITS.get(policy, 0))
            ):
                return False
        members.update(self._members.pop(other_group) | merged_members)
        self._group_sizes[group] += self._group_sizes[other_group]
        return True

    def _tolerate_conflicts(self, conflicts: list[tuple[int, int]], max_impurity: float) -> bool:
        """Mark the second ASV of each pair as tolerated, or return False and mark none."""
        if not max_impurity or any(
            self._identities[pair] < MIN_MAJOR_IDENTITY for pair in conflicts
        ):
            return False
        asv_indices = sorted({asv for _, asv in conflicts if not self.is_tolerated[asv]})
        added_impurities = sum_columns(self._owner_abundances[asv_indices])
        impurities = self._impurities + added_impurities
        if ((impurities > max_impurity) & (added_impurities > 0)).any():
            return False
        self._impurities = impurities
        self.is_tolerated[asv_indices] = True
        return True

    def _get_members(self, group: int) -> _Members:
        if group not in self._members:
            entries = self._entries.take(slice(*self._group_offsets[group : group + 2]))
            members = self._members[group] = {}
            for stratum, abundance, asv in zip(
                entries.stratum_indices.tolist(),
                entries.abundances.tolist(),
                entries.asv_indices.tolist(),
                strict=True,
            ):
                members.setdefault(stratum, []).append((abundance, asv))
        return self._members[group]

    def _align_pairs(self, pairs: list[tuple[int, int]]) -> None:
        if pairs:
            identities = compute_identities(self._asvs, np.array(pairs).T, Runtime(1))
            self._identities.update(zip(pairs, identities.tolist(), strict=True))
