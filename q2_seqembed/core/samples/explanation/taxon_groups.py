"""Grouping the common sequences of a set of samples by taxon."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ...base.runtime import Runtime
from ...encoders.landmarks import Landmarks
from ...search.reference_taxonomy import UNASSIGNED
from ...sequences.counts import sum_rows
from ...sequences.packed import Sequences
from ...sequences.taxonomy import RANKS, Taxonomy, get_full_taxon_name, get_taxon_name
from ..embedding.aggregation import AGGREGATIONS, build_basis
from ..embedding.anchors import build_anchor_matrix
from ..embedding.variants import Variants
from .common_sequences import CommonSequences


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassifiedSequences:
    """The most common sequences of a sample set. `columns` are their indices in the `Variants`.

    `abundance` has their mean relative abundances, and `basis` their rows of the aggregation basis.
    `lineages` are the harmonized ones, or else from the bundled reference. ASVs of markers other
    than 16S have none, and are grouped by their nearest anchor, in `anchors`.
    """

    columns: np.ndarray
    sequences: Sequences
    digests: np.ndarray
    abundance: np.ndarray
    basis: sparse.csr_matrix | np.ndarray
    lineages: Taxonomy | None
    anchors: np.ndarray | None

    @classmethod
    def from_taxonomy(
        cls,
        lineages: Taxonomy | None,
        *,
        sequences: CommonSequences,
        variants: Variants,
        landmarks: Landmarks,
        aggregation: str,
        runtime: Runtime,
    ) -> ClassifiedSequences:
        """`lineages`, from `assign_taxonomy`, are those of `sequences`, which are of `variants`."""
        columns, anchors = sequences.columns, None
        if lineages is None:
            weights = landmarks.compute_soft_assignments(
                sequences.vectors, runtime
            ) @ build_anchor_matrix(landmarks, runtime)
            anchors = np.asarray(weights.argmax(axis=1)).ravel()
        return cls(
            columns=columns,
            sequences=sequences.sequences,
            digests=variants.digests[columns],
            abundance=sum_rows(variants.relative_abundances.T)[columns]
            / variants.relative_abundances.shape[0],
            basis=build_basis(AGGREGATIONS[aggregation], sequences.vectors, landmarks, runtime),
            lineages=lineages,
            anchors=anchors,
        )

    def group_by_rank(self, rank: str) -> TaxonGrouping:
        if self.lineages is not None:
            return TaxonGrouping.from_taxonomy(self.lineages, rank)
        by_anchor = pd.Series(self.abundance).groupby(self.anchors)
        representative_ids = np.array(
            [self.format_short_id(row) for row in by_anchor.transform("idxmax")], object
        )
        names = representative_ids + np.where(
            by_anchor.transform("size") > 1, " and relatives", ""
        ).astype(object)
        keys = np.array([f"anchor {anchor}" for anchor in np.asarray(self.anchors)], object)
        return TaxonGrouping(keys, names, np.ones(len(keys), bool))

    def split_into_singletons(self, rows: np.ndarray, grouping: TaxonGrouping) -> TaxonGrouping:
        """Return `grouping` with each of the sequences `rows` in a group of its own."""
        keys, names = grouping.keys.copy(), grouping.names.copy()
        for row in rows:
            keys[row] = format_sequence_key(self.digests[row])
            taxon = grouping.names[row].removeprefix("Unclassified ").removeprefix("other ")
            names[row] = f"{taxon}, sequence {self.format_short_id(row)}"
        return grouping.refine_groups(TaxonGrouping(keys, names, np.ones(len(keys), bool)), rows)

    def format_short_id(self, row: int) -> str:
        name = str(self.sequences.ids[row])
        if re.fullmatch("[ACGTN]{20,}", name):
            name = f"{self.digests[row]:016x}" * 2
        digest = re.fullmatch("([0-9a-f]{8})[0-9a-f]{24,}|(hf[0-9a-f]{8})[0-9a-f]{22}", name)
        return digest[1] or digest[2] if digest else name


@dataclass(frozen=True, eq=False)
class TaxonGrouping:
    """Per sequence: its group's key and name, and whether the group is a classified taxon."""

    keys: np.ndarray
    names: np.ndarray
    is_classified: np.ndarray

    @classmethod
    def from_taxonomy(cls, taxonomy: Taxonomy, rank: str) -> TaxonGrouping:
        """Group by `rank`. Sequences unclassified at `rank` use their lowest classified taxon."""
        is_classified = taxonomy.get_lineages_at(rank).notna().to_numpy()
        keys = taxonomy.get_deepest_lineages(rank).fillna(UNASSIGNED).to_numpy(object)
        genera_with_species = (
            set(taxonomy.get_lineages_at("genus")[is_classified]) if rank == "species" else set()
        )
        names_by_key = {}
        for key, is_named in dict(zip(keys, is_classified, strict=True)).items():
            prefix = "other " if key in genera_with_species else "Unclassified "
            names_by_key[key] = (
                get_full_taxon_name(key)
                if is_named or key == UNASSIGNED
                else prefix + get_taxon_name(key)
            )
        return cls(keys, np.array([names_by_key[key] for key in keys], object), is_classified)

    def refine_groups(self, finer: TaxonGrouping, rows: np.ndarray) -> TaxonGrouping:
        """Regroup the sequences `rows` as in `finer`, and prefix the remainders with "other"."""
        is_refined = np.isin(np.arange(len(self.keys)), rows)
        is_remainder = (
            ~is_refined & self.is_classified & pd.Index(self.keys).isin(self.keys[is_refined])
        )
        names = np.where(is_remainder, "other " + self.names, self.names)
        return TaxonGrouping(
            np.where(is_refined, finer.keys, self.keys),
            np.where(is_refined, finer.names, names),
            np.where(is_refined, finer.is_classified, self.is_classified & ~is_remainder),
        )

    def tabulate_groups(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Return a table of `name` and `named` by key, and each sequence's row index in it."""
        keys, first_indices, group_indices = np.unique(
            self.keys, return_index=True, return_inverse=True
        )
        columns = {"name": self.names[first_indices], "named": self.is_classified[first_indices]}
        return pd.DataFrame(columns, pd.Index(keys, dtype=object)), group_indices


def format_sequence_key(digest: np.uint64) -> str:
    return f"sequence {digest:016x}"


def find_lowest_rank(taxonomy: Taxonomy, requested_rank: str) -> str:
    """Return `requested_rank`, or the lowest rank in `taxonomy` if no lineage reaches it."""
    candidate_ranks = RANKS[: RANKS.index(requested_rank) + 1]
    return next(
        (rank for rank in candidate_ranks[::-1] if taxonomy.get_lineages_at(rank).notna().any()),
        requested_rank,
    )
