"""The constraint that a feature does not merge ASVs which a region clearly separates.

A stratum is one study's ASVs of one region name; a name that several studies have is also a stratum
of its own. An ASV is impure in a stratum if it is under `MIN_IDENTITY` to the most abundant ASV of
its group there. A study's impurity is the relative abundance of its impure ASVs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..alignment.exact import MAX_ALIGNMENT_LENGTH, align_pairs
from ..base.groups import argmax_by_group, build_indicator_matrix
from ..base.runtime import Runtime
from ..search.hits import MIN_COVERAGE
from ..sequences.counts import sum_columns, to_relative_abundances
from .amplicons import Amplicons
from .asvs import Asvs

MIN_IDENTITY = 0.95
# For any two overlapping major ASVs of one group. The guarantee is 90% by any usual definition of
# identity, some of which count the ends that are free here.
MIN_MAJOR_IDENTITY = 0.91

_UNSEEN_ABUNDANCE = 1e-15
_BATCH_SIZE = 8192


class Strata(NamedTuple):
    """An entry for each ASV of each stratum. The owner is the study, or the pooled region."""

    asv_indices: np.ndarray
    stratum_indices: np.ndarray
    owner_indices: np.ndarray
    abundances: np.ndarray  # As fractions of the owner's reads.

    @classmethod
    def from_amplicons(cls, asvs: Asvs, amplicons: Amplicons) -> Strata:
        study_count = len(asvs.study_names)
        name_indices, names = pd.factorize(asvs.region_names)
        by_study = (
            build_indicator_matrix(amplicons.study_indices, study_count).T @ amplicons.abundances
        )
        entries = by_study.tocoo()
        study_strata = np.unique(entries.row * len(names) + name_indices[entries.col])
        is_shared_name = np.bincount(study_strata % len(names), minlength=len(names)) > 1
        totals = sum_columns(by_study)
        pooled = np.flatnonzero((totals > 0) & is_shared_name[name_indices])
        by_name = sparse.csr_matrix(
            (totals[pooled], (name_indices[pooled], pooled)), (len(names), len(asvs))
        )
        # An ASV with no read keeps its feature in a later study, so it must not be impure either.
        unseen_asvs = np.flatnonzero(sum_columns(asvs.amplicons.abundances) == 0)
        has_name = (by_study @ build_indicator_matrix(name_indices)) > 0
        by_study += (
            _UNSEEN_ABUNDANCE
            * has_name[:, name_indices[unseen_asvs]]
            @ build_indicator_matrix(unseen_asvs, len(asvs))
        )
        entries = sparse.vstack([by_study, to_relative_abundances(by_name)]).tocoo()
        asv_indices, owner_indices = entries.col.astype(np.int64), entries.row.astype(np.int64)
        order = np.lexsort((asv_indices, owner_indices))
        asv_indices, owner_indices = asv_indices[order], owner_indices[order]
        stratum_keys = owner_indices * len(names) + name_indices[asv_indices]
        stratum_indices = np.unique(stratum_keys, return_inverse=True)[1]
        return cls(asv_indices, stratum_indices, owner_indices, entries.data[order])

    def take(self, indices: np.ndarray | slice) -> Strata:
        return Strata(*(column[indices] for column in self))

    def build_owner_matrix(self, asv_count: int) -> sparse.csr_matrix:
        """The abundances, as ASVs by owners."""
        shape = asv_count, self.owner_indices.max() + 1
        return sparse.csr_matrix((self.abundances, (self.asv_indices, self.owner_indices)), shape)

    def find_dominant_asvs(self, asv_groups: np.ndarray) -> np.ndarray:
        """For each entry, the most abundant ASV of its group and stratum."""
        keys = asv_groups[self.asv_indices].astype(np.int64) << 32 | self.stratum_indices
        cells = np.unique(keys, return_inverse=True)[1]
        return np.asarray(self.asv_indices[argmax_by_group(cells, self.abundances)[1]][cells])


def compute_identities(asvs: Asvs, pairs: np.ndarray, runtime: Runtime) -> np.ndarray:
    """One minus the edits over the overlap, for each column of `pairs`; 1 if they barely overlap.

    Identities far below `MIN_MAJOR_IDENTITY` are not exact.
    """
    from ._overlap_identity import fill_identities

    sequences, rows = asvs.sequences, np.ascontiguousarray(pairs.T, np.int64)
    identities = np.empty(len(rows))

    def fill_batch(start: int) -> None:
        batch, scratch = (
            slice(start, start + _BATCH_SIZE),
            np.empty(2 * MAX_ALIGNMENT_LENGTH + 1, np.int64),
        )
        fill_identities(
            sequences.codes,
            sequences.offsets,
            asvs.intervals,
            rows[batch],
            scratch,
            identities[batch],
        )

    list(runtime.map(fill_batch, range(0, len(rows), _BATCH_SIZE)))
    # The link between two mates stands for any number of bases.
    if len(linked := np.flatnonzero(asvs.has_link[rows].any(axis=1) & (identities < 1))):
        alignments = align_pairs(sequences, sequences, *rows[linked].T)
        linked_identities = alignments.identity * (alignments.coverage >= MIN_COVERAGE)
        identities[linked] = np.maximum(identities[linked], linked_identities)
    return identities + 1e-9


def find_impure_entries(
    asvs: Asvs, strata: Strata, asv_groups: np.ndarray, runtime: Runtime
) -> Strata:
    """The entries of `strata` that a study owns, and whose ASV is impure."""
    strata = strata.take(strata.owner_indices < len(asvs.study_names))
    dominant_asvs = strata.find_dominant_asvs(asv_groups)
    return strata.take(
        compute_identities(asvs, np.array([dominant_asvs, strata.asv_indices]), runtime)
        < MIN_IDENTITY
    )


def split_impure_groups(
    asvs: Asvs,
    strata: Strata,
    asv_groups: np.ndarray,
    is_checked: np.ndarray,
    runtime: Runtime,
    is_fixed: np.ndarray | bool = False,
    is_tolerated: np.ndarray | bool = False,
) -> np.ndarray:
    """`asv_groups`, with ASVs moved to new groups until none breaks the constraint.

    Of two ASVs in conflict the less abundant moves, unless it `is_fixed`. An ASV that
    `is_tolerated` may be impure. `is_checked` marks the ASVs of the groups to examine.
    """
    asv_groups = asv_groups.copy()
    is_fixed, is_tolerated = (np.broadcast_to(mask, len(asvs)) for mask in (is_fixed, is_tolerated))
    totals = np.bincount(strata.asv_indices, strata.abundances, len(asvs))
    ranks = np.argsort(np.lexsort((-totals, ~is_fixed)))
    is_pending = is_checked
    while is_pending.any():
        entries = strata.take(is_pending[strata.asv_indices])
        pair_keys = np.unique(entries.find_dominant_asvs(asv_groups) << 32 | entries.asv_indices)
        dominant_pairs = np.array(np.divmod(pair_keys, 1 << 32))
        major_pairs = _pair_within_groups(np.flatnonzero(is_pending & asvs.is_major), asv_groups)
        pairs = np.hstack([dominant_pairs, major_pairs])
        min_identities = np.full(pairs.shape[1], MIN_MAJOR_IDENTITY)
        min_identities[: len(pair_keys)][~is_tolerated[dominant_pairs[1]]] = MIN_IDENTITY
        is_movable = ~is_fixed[pairs].all(axis=0)
        pairs, min_identities = pairs[:, is_movable], min_identities[is_movable]
        first, second = pairs[:, compute_identities(asvs, pairs, runtime) < min_identities]
        is_first_moved = ranks[first] > ranks[second]
        movers, keepers = np.where(is_first_moved, [first, second], [second, first])
        # An ASV stays for now if all that it conflicts with are moving.
        moved = np.unique(movers[~np.isin(keepers, movers)])
        split_groups, new_groups = np.unique(asv_groups[moved], return_inverse=True)
        is_pending = np.isin(asv_groups, split_groups)
        asv_groups[moved] = asv_groups.max() + 1 + new_groups
    return asv_groups


def _pair_within_groups(asv_indices: np.ndarray, asv_groups: np.ndarray) -> np.ndarray:
    """Every pair of `asv_indices` that is in one group, with the shape (2, pair count)."""
    indicator = build_indicator_matrix(asv_groups[asv_indices])
    pairs = sparse.triu(indicator @ indicator.T, 1).tocoo()
    return np.asarray(asv_indices[np.array([pairs.row, pairs.col], np.int64)])
