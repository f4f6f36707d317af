"""Merging groups of ASVs that differ by region and not by taxon, under the purity constraint."""

from __future__ import annotations

from collections import defaultdict
from math import exp, log
from typing import NamedTuple

import numpy as np

from ..base.groups import build_indicator_matrix
from .amplicons import Regions
from .asvs import Asvs
from .containment import Containments
from .links import MAX_IDENTITY_LOSS, MAX_INDISTINGUISHABLE_LOSS, Links
from .merge_constraint import ConflictPolicy, MergeConstraint
from .purity import Strata

# The fraction of the entropy of the split between two groups that the region must explain, for a
# link with no identity loss and for one with the largest.
_MIN_EXPLAINED_ENTROPY = (0.01, 0.04)
_MIN_FOLD_DIFFERENCE = 3
# Merging two such groups would dilute a difference in either, so it needs a nearly exact link.
_MIN_RESOLVED_ABUNDANCE = 0.001
_MIN_CONTAINED_FRACTION = 0.1  # Of the smaller group.
_MIN_ATTACHED_FRACTION = 0.1
_IDENTITY_LOSS_SCALE = 0.005
_PASS_COUNT = 2  # A merge changes the abundances, and with them the result for earlier links.


class GroupMerger:
    """A union-find structure over groups of ASVs. A group's state is stored under its root.

    The first `fixed_count` groups are features that exist already. No two of those are merged.
    """

    def __init__(
        self,
        asvs: Asvs,
        asv_groups: np.ndarray,
        fixed_count: int,
        regions: Regions,
        strata: Strata,
    ) -> None:
        group_count = int(asv_groups.max()) + 1
        is_assigned = asv_groups >= 0
        indicator = build_indicator_matrix(asv_groups[is_assigned], group_count)
        abundances = (regions.abundances[:, is_assigned] @ indicator).toarray().T
        self._asvs = asvs
        self._asv_groups = asv_groups
        self._fixed_count = fixed_count
        # Two groups that were too different stay so as they grow.
        self._refusals: dict[tuple[int, int], ConflictPolicy] = {}
        self._parents = list(range(group_count))
        self.constraint = MergeConstraint(asvs, strata, asv_groups)
        self._group_sizes = abundances.sum(axis=1)
        self._abundances: list[list[float]] = abundances.tolist()
        self._region_weights: list[float] = regions.weights.tolist()
        # A group's most abundant ASV that has a species represents its species.
        asv_weights = regions.abundances.T @ regions.weights
        with_species = np.flatnonzero(is_assigned & (asvs.taxonomy.species[:, 0] >= 0))
        with_species = with_species[np.argsort(asv_weights[with_species], kind="stable")]
        self._species_asvs = {
            group: (weight, asv)
            for group, weight, asv in zip(
                asv_groups[with_species].tolist(),
                asv_weights[with_species].tolist(),
                with_species.tolist(),
                strict=True,
            )
        }

    def merge_pairs(self, group_pairs: np.ndarray) -> None:
        """Merge each column of `group_pairs` in turn, if the constraints allow it."""
        for group, other_group in group_pairs.T.tolist():
            self._try_merge(
                self._find_root(group), self._find_root(other_group), ConflictPolicy.EXPEL
            )

    def attach_to_fixed(
        self, links: Links, otu_groups: np.ndarray, equal_pairs: np.ndarray
    ) -> None:
        """Merge each new group, the largest first, with the fixed group that best explains it.

        A joint run would merge all the groups that a region confuses, but here one must be chosen:
        that with the most abundance left to account for, discounted by its identity loss. The
        columns of `equal_pairs` are candidates with no loss.
        """
        pairs = np.hstack(
            [equal_pairs, otu_groups[np.array([links.source_otus, links.target_otus])]]
        )
        losses = np.append(np.zeros(equal_pairs.shape[1]), links.identity_losses)
        fixed_groups, new_groups = np.sort(pairs, axis=0)
        is_candidate = (fixed_groups < self._fixed_count) & (new_groups >= self._fixed_count)
        candidates: dict[int, dict[int, float]] = defaultdict(dict)
        for index in np.flatnonzero(is_candidate)[np.argsort(losses[is_candidate], kind="stable")]:
            candidates[new_groups[index]].setdefault(fixed_groups[index], losses[index])
        for group in sorted(candidates, key=lambda group: (-self._group_sizes[group], group)):
            for fixed_group in self._rank_fixed_groups(group, candidates[group]):
                self._try_merge(fixed_group, self._find_root(group), ConflictPolicy.EXPEL)

    def merge_containments(self, containments: Containments, policy: ConflictPolicy) -> None:
        """Merge the groups of each pair that accounts for much of the smaller group.

        If impurity is tolerated, the rarest pairs go first, so that its limit admits the most.
        """
        sort_keys = containments.abundances * (1 if policy is ConflictPolicy.TOLERATE else -1)
        containments = containments.take(np.argsort(sort_keys, kind="stable"))
        for short_group, long_group, abundance in zip(
            self._asv_groups[containments.short_asvs].tolist(),
            self._asv_groups[containments.long_asvs].tolist(),
            containments.abundances.tolist(),
            strict=True,
        ):
            roots = self._find_root(short_group), self._find_root(long_group)
            smaller_size = min(max(self._abundances[root]) for root in roots)
            if abundance >= _MIN_CONTAINED_FRACTION * smaller_size:
                self._try_merge(*roots, policy)

    def merge_links(self, links: Links, otu_groups: np.ndarray, policy: ConflictPolicy) -> None:
        """Merge the groups of each link for which `should_merge` holds, the best fit first."""
        sources, targets = otu_groups[links.source_otus], otu_groups[links.target_otus]
        size_products = self._group_sizes[sources] * self._group_sizes[targets]
        order = np.lexsort((-size_products, links.identity_losses.round(4)))
        columns = sources, targets, links.region_indices, links.asv_indices, links.identity_losses
        pending = list(zip(*(column[order].tolist() for column in columns), strict=True))
        for _ in range(_PASS_COUNT):
            pending = [link for link in pending if not self._resolve_link(policy, *link)]

    def get_feature_indices(self) -> np.ndarray:
        """The feature index of each group. The fixed groups keep their indices."""
        roots = [self._find_root(group) for group in range(len(self._parents))]
        return np.asarray(np.unique(roots, return_inverse=True)[1])

    def _rank_fixed_groups(self, group: int, identity_losses: dict[int, float]) -> list[int]:
        """The keys of `identity_losses` that could account for much of `group`, the best first."""
        abundance = max(self._abundances[group])
        region = self._abundances[group].index(abundance)
        _, species_asv = self._species_asvs.get(group, (0, -1))
        scores = {}
        for fixed_group, identity_loss in identity_losses.items():
            inside, outside = self._split_by_region(fixed_group, region)
            explained = min(abundance, outside - inside)
            is_other_species = identity_loss > 0 and self._is_other_species(
                species_asv, fixed_group
            )
            if explained >= _MIN_ATTACHED_FRACTION * abundance and not is_other_species:
                scores[fixed_group] = explained * exp(-identity_loss / _IDENTITY_LOSS_SCALE)
        return sorted(scores, key=scores.__getitem__, reverse=True)

    def _resolve_link(
        self,
        policy: ConflictPolicy,
        source: int,
        target: int,
        region: int,
        asv: int,
        identity_loss: float,
    ) -> bool:
        """Merge the two groups if they should be. Return False if that may change later."""
        source, target = self._find_root(source), self._find_root(target)
        if (
            source == target
            or self._refusals.get((min(source, target), max(source, target))) is policy
        ):
            return True
        table = _RegionTable(
            *self._split_by_region(source, region), *self._split_by_region(target, region)
        )
        if not table.should_merge(identity_loss, self._get_table_weights(region)):
            return False
        if identity_loss > 0 and self._is_other_species(asv, target):
            return False
        if identity_loss > MAX_INDISTINGUISHABLE_LOSS and self._is_resolved(source, target):
            return False
        self._try_merge(source, target, policy)
        return True

    def _split_by_region(self, group: int, region: int) -> tuple[float, float]:
        """The group's relative abundance in `region`, and its weighted mean in the others."""
        abundances, weights = self._abundances[group], self._region_weights
        total = sum(map(float.__mul__, abundances, weights))
        outside = max(total - abundances[region] * weights[region], 0)
        return abundances[region], outside / (sum(weights) - weights[region])

    def _get_table_weights(self, region: int) -> tuple[float, float]:
        """The weight of `region`, and that of the others together, which is at most one."""
        weight = self._region_weights[region]
        return weight, min(sum(self._region_weights) - weight, 1)

    def _is_resolved(self, group: int, other_group: int) -> bool:
        """Whether some region has `_MIN_RESOLVED_ABUNDANCE` of both groups."""
        smaller = map(min, self._abundances[group], self._abundances[other_group])
        return max(smaller) >= _MIN_RESOLVED_ABUNDANCE

    def _is_other_species(self, asv: int, group: int) -> bool:
        """Whether `asv` and `group` both have species, and share none."""
        species = self._asvs.taxonomy.species
        if asv < 0 or species[asv, 0] < 0 or group not in self._species_asvs:
            return False
        group_species = set(species[self._species_asvs[group][1]].tolist()) - {-1}
        return group_species.isdisjoint(species[asv].tolist())

    def _try_merge(self, root: int, other_root: int, policy: ConflictPolicy) -> None:
        root, other_root = sorted((root, other_root))
        if root == other_root or other_root < self._fixed_count:
            return
        if not self.constraint.try_merge(root, other_root, policy):
            self._refusals[root, other_root] = policy
            return
        self._parents[other_root] = root
        self._abundances[root] = list(
            map(float.__add__, self._abundances[root], self._abundances[other_root])
        )
        if other_root in self._species_asvs:
            other_entry = self._species_asvs[other_root]
            self._species_asvs[root] = max(self._species_asvs.get(root, other_entry), other_entry)

    def _find_root(self, group: int) -> int:
        parents = self._parents
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group


class _RegionTable(NamedTuple):
    """The relative abundances of a link's two groups, inside its region and outside it."""

    source_inside: float
    source_outside: float
    target_inside: float
    target_outside: float

    def should_merge(self, identity_loss: float, weights: tuple[float, float]) -> bool:
        """Whether the region has more of the source, relative to the target, than the others have.

        Only that ratio counts, so a study may have much more of both groups. `weights` is the
        evidence inside and outside: the less there is, the larger the difference must be.
        """
        source_inside, source_outside, target_inside, target_outside = self
        if source_inside * target_outside <= target_inside * source_outside:
            return False
        evidence = min(weights)
        # If every region has both groups, and separates them, the studies truly differ.
        min_fold = _MIN_FOLD_DIFFERENCE / evidence
        is_skewed = (
            source_inside > min_fold * source_outside or target_outside > min_fold * target_inside
        )
        if identity_loss > MAX_INDISTINGUISHABLE_LOSS and not is_skewed:
            return False
        total_entropy = _compute_entropy(
            source_inside + source_outside, target_inside + target_outside
        )
        conditional_entropy = _compute_entropy(source_inside, target_inside) + _compute_entropy(
            source_outside, target_outside
        )
        lowest, highest = _MIN_EXPLAINED_ENTROPY
        min_explained = lowest + (highest - lowest) * identity_loss / MAX_IDENTITY_LOSS
        return 1 - conditional_entropy / total_entropy > min_explained / evidence


def _compute_entropy(first: float, second: float) -> float:
    """The entropy of the split between two abundances, times their sum."""
    if first <= 0 or second <= 0:
        return 0
    total = first + second
    return first * log(total / first) + second * log(total / second)
