"""A taxonomy whose nodes are whole lineages, since one name can have two parents."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..base.messages import format_count, format_examples
from .headers import match_taxonomy
from .lineages import get_separator, split_lineages
from .lineages import get_taxon_name as get_taxon_name
from .rank_labels import RANKS as RANKS
from .ranks import infer_ranks


@dataclass(frozen=True, eq=False)
class Taxonomy:
    """`nodes[i, depth]` is the node of `ids[i]` at that depth, or -1 if its lineage is shorter.

    `lineages[node]` is a node's lineage string, without trailing unnamed ranks (`g__; s__`).
    """

    ids: pd.Index
    nodes: np.ndarray
    lineages: np.ndarray

    @classmethod
    def from_lineages(cls, taxa: pd.Series, ids: pd.Index | None = None) -> Taxonomy:
        """Build the taxonomy of `ids` (default: all) from `taxa`, a Series of lineages by id."""
        ids = taxa.index if ids is None else ids
        taxa = match_taxonomy(taxa, ids)
        if len(missing_ids := ids[~ids.isin(taxa.index)]):
            raise ValueError(
                f"The taxonomy lacks {format_count(len(missing_ids), 'sequence')} of the "
                f"{len(ids):,}, for example {format_examples(missing_ids)}; it has ids such as "
                f"{format_examples(taxa.index)}. Pass the taxonomy that belongs to these sequences."
            )
        rows, unique_lineages = pd.factorize(taxa.loc[ids].fillna("").astype(str))
        node_by_names: dict[tuple[str, ...], int] = {}
        lineages: list[str] = []
        paths = []
        for lineage, names in zip(unique_lineages, split_lineages(unique_lineages), strict=True):
            separator = get_separator(lineage)
            for depth in range(1, len(names) + 1):
                if node_by_names.setdefault(names[:depth], len(node_by_names)) == len(lineages):
                    lineages.append(separator.join(names[:depth]))
            paths.append([node_by_names[names[:depth]] for depth in range(1, len(names) + 1)])
        nodes = np.full((len(paths), max(map(len, paths), default=0)), -1, np.int32)
        for row, path in enumerate(paths):
            nodes[row, : len(path)] = path
        return cls(ids, nodes[rows], np.array(lineages, object))

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each node's index in `RANKS`; -1 for another rank, or one without a name."""
        return infer_ranks(self.nodes, self.lineages)

    def get_lineages_at(self, rank: str) -> pd.Series:
        """Return each id's lineage down to `rank`, or None where that rank has no name."""
        is_at_rank = np.append(self.ranks == RANKS.index(rank), False)
        rank_lineages = np.full(len(self.ids), None, object)
        for nodes in self.nodes.T:
            rows = is_at_rank[nodes]
            rank_lineages[rows] = self.lineages[nodes[rows]]
        return pd.Series(rank_lineages, self.ids, object)

    def get_deepest_lineages(self, rank: str) -> pd.Series:
        """Like `get_lineages_at`, but fall back to the nearest higher rank that has a name."""
        rank_lineages = self.get_lineages_at(rank)
        for higher_rank in RANKS[: RANKS.index(rank)][::-1]:
            rank_lineages = rank_lineages.where(
                rank_lineages.notna(), self.get_lineages_at(higher_rank)
            )
        return rank_lineages


def get_full_taxon_name(lineage: str) -> str:
    """Like `get_taxon_name`, but prepend the genus to a bare species epithet, as in Greengenes."""
    name, parent = get_taxon_name(lineage), lineage.rpartition(";")[0]
    return f"{get_taxon_name(parent)} {name}" if parent and re.fullmatch("[a-z]+", name) else name
