"""Weighted voting of a query's hits on its lineage, with statistics for each rank."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .hits import Hits, Shortlist
from .reference_taxonomy import MAX_LISTED_SPECIES, ReferenceTaxonomy

VOTING_SHORTLIST = Shortlist(length=1024, min_aligned=32, extra_edits=3)

_MIN_HOMOLOG_IDENTITY = 0.65  # Non-homologous sequences align at about this identity.
_WEIGHT_DECAY = 1.5  # A hit's log weight decreases by this for each edit beyond the best hit's.
_IDENTIFIED_WEIGHT = 8  # The weight factor of an identified hit: one with a species.
_NEAR_TIE_DISTANCE = 0.005  # Edits per base between strains of a species, or copies in a genome.


class Votes(NamedTuple):
    """The vote of each query. Arrays have shape (queries, depths) unless noted.

    `nodes` is -1 below the end of a lineage. At the species rank, several species may win together.
    A distance is 1 - identity, and defaults to `max_distance` if no hit qualifies. An identified
    hit has a species.
    """

    query_indices: np.ndarray  # (queries,): the queries that have a hit.
    nodes: np.ndarray  # The winning taxon; of several species, the first.
    support: np.ndarray  # Its fraction of the total weight.
    sibling_support: np.ndarray  # The fraction of the other children of its parent.
    hit_count: np.ndarray  # Hits in the winning taxon.
    inside_distance: np.ndarray  # Of the best hit in it.
    second_distance: np.ndarray  # Of the second-best hit in it.
    outside_distance: np.ndarray  # Of the best hit outside it.
    conflict_distance: np.ndarray  # Of the best hit in another taxon, not merely unlabeled.
    identified_inside_distance: np.ndarray  # This and the next: among identified hits.
    identified_outside_distance: np.ndarray  # Both are 0 if the reference has no species.
    identified_support: np.ndarray  # Its fraction of identified hits' weight; 0.5 if none.
    taxon_size: np.ndarray  # Reference sequences in it.
    species_nodes: np.ndarray  # (queries, MAX_LISTED_SPECIES): the winners, padded with -1.
    is_narrowed: np.ndarray  # Whether near ties overflowed the list, leaving only exact ties.
    alignment_length: np.ndarray  # (queries,): of the best hit.
    max_distance: np.ndarray  # (queries,): of the worst hit.
    marker_score: np.ndarray  # (queries,): high in a conserved region.

    @classmethod
    def concatenate(cls, batches: list[Votes]) -> Votes:
        return cls(*(np.concatenate(column) for column in zip(*batches, strict=True)))


def compute_votes(
    batches: Iterable[Hits],
    labels: ReferenceTaxonomy,
    marker_scores: np.ndarray,
    max_narrowing_length: float = np.inf,
) -> Votes:
    """Return the votes of each query that has a hit. `marker_scores` has an entry per query.

    If the near ties of a query overflow its species list, the list is narrowed to the exact ties.
    A query of more than `max_narrowing_length` bases gets no species instead.
    """
    batch_votes = [
        _WeightedHits(
            hits.take(hits.alignments.identity >= _MIN_HOMOLOG_IDENTITY),
            labels,
            max_narrowing_length,
        ).count_votes(marker_scores)
        for hits in batches
    ]
    return Votes.concatenate(batch_votes)


class _WeightedHits:
    """A batch of hits, grouped by query, with vote weights that sum to 1 per query."""

    def __init__(self, hits: Hits, labels: ReferenceTaxonomy, max_narrowing_length: float) -> None:
        self.hits = hits
        self.labels = labels
        self.query_indices, self.group_starts, self.group_indices = np.unique(
            hits.query_indices, return_index=True, return_inverse=True
        )
        self.distances = 1 - hits.alignments.identity
        self.alignment_lengths = hits.alignments.columns[self.group_starts]
        # A query that is longer than all of its hits counts as long as the longest of them.
        query_lengths = np.maximum.reduceat(hits.alignments.shorter_length, self.group_starts)
        self.can_narrow = query_lengths <= max_narrowing_length
        self.max_distances = np.maximum.reduceat(self.distances, self.group_starts)
        excess_distances = self.distances - self.distances[self.group_starts][self.group_indices]
        # One edit is weaker evidence in a longer alignment.
        excess_edits = excess_distances * np.sqrt(250 * self.alignment_lengths[self.group_indices])
        weights = np.exp(-_WEIGHT_DECAY * excess_edits.clip(max=100))
        self.reference_has_species = bool((labels.species_nodes >= 0).any())
        self.has_species = labels.species_nodes[hits.target_indices] >= 0
        weights[self.has_species] *= _IDENTIFIED_WEIGHT
        self.weights = weights / self._sum_by_query(weights)[self.group_indices]

    def count_votes(self, marker_scores: np.ndarray) -> Votes:
        """Vote from the top rank down; only the hits within a winner choose among its children."""
        labels = self.labels
        species_nodes = np.full((len(self.query_indices), MAX_LISTED_SPECIES), -1)
        in_winner = np.ones(len(self.group_indices), bool)
        is_conflicting = np.zeros(len(self.group_indices), bool)
        identified_weights = self.weights * self.has_species
        identified_total = self._sum_by_query(identified_weights)
        depth_columns = []
        for nodes in labels.taxonomy.nodes[self.hits.target_indices].T:
            is_voting = in_winner & (nodes >= 0)
            winners = self._find_winners(nodes, is_voting)
            in_winner = is_voting & (nodes == winners[self.group_indices])
            taxon_sizes = labels.node_sizes[winners]
            at_species_rank = labels.is_species[winners] & (winners >= 0)
            is_narrowed = np.zeros(len(winners), bool)
            if at_species_rank.any():
                tied_species, is_narrowed = self._list_species(
                    nodes,
                    is_voting & at_species_rank[self.group_indices] & labels.is_species[nodes],
                )
                species_nodes[at_species_rank] = tied_species[at_species_rank]
                winners[at_species_rank] = tied_species[at_species_rank, 0]
                taxon_sizes[at_species_rank] = (
                    labels.node_sizes[tied_species] * (tied_species >= 0)
                ).sum(axis=1)[at_species_rank]
                is_listed = is_voting & (nodes[:, None] == tied_species[self.group_indices]).any(
                    axis=1
                )
                in_winner = np.where(at_species_rank[self.group_indices], is_listed, in_winner)
            is_conflicting |= is_voting & ~in_winner
            preceding_counts = np.cumsum(in_winner) - in_winner
            depth_columns.append(
                {
                    "nodes": winners,
                    "support": self._sum_by_query(self.weights * in_winner),
                    "sibling_support": self._sum_by_query(self.weights * (is_voting & ~in_winner)),
                    "hit_count": self._sum_by_query(in_winner),
                    "inside_distance": self._find_min_distance(in_winner),
                    "second_distance": self._find_min_distance(
                        in_winner
                        & (
                            preceding_counts
                            > preceding_counts[self.group_starts][self.group_indices]
                        )
                    ),
                    "outside_distance": self._find_min_distance(~in_winner),
                    "conflict_distance": self._find_min_distance(is_conflicting),
                    "identified_inside_distance": self._find_identified_distance(in_winner),
                    "identified_outside_distance": self._find_identified_distance(~in_winner),
                    "identified_support": np.divide(
                        self._sum_by_query(identified_weights * in_winner),
                        identified_total,
                        out=np.full(len(winners), 0.5),
                        where=identified_total > 0,
                    ),
                    "taxon_size": taxon_sizes,
                    "is_narrowed": is_narrowed,
                }
            )
            # A list of species has no child taxa.
            in_winner &= species_nodes[self.group_indices, 1] < 0
        return Votes(
            **{
                field: np.stack([columns[field] for columns in depth_columns], axis=1)
                for field in depth_columns[0]
            },
            query_indices=self.query_indices,
            species_nodes=species_nodes,
            alignment_length=self.alignment_lengths,
            max_distance=self.max_distances,
            marker_score=marker_scores[self.query_indices],
        )

    def _sum_by_query(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.group_indices, values, len(self.query_indices))

    def _find_min_distance(self, hit_mask: np.ndarray) -> np.ndarray:
        distances = np.where(hit_mask, self.distances, self.max_distances[self.group_indices])
        return np.asarray(np.minimum.reduceat(distances, self.group_starts))

    def _find_identified_distance(self, hit_mask: np.ndarray) -> np.ndarray:
        """Return each query's minimum distance among the identified hits in `hit_mask`."""
        if not self.reference_has_species:
            return np.zeros(len(self.query_indices))
        return self._find_min_distance(hit_mask & self.has_species)

    def _find_winners(self, nodes: np.ndarray, is_voting: np.ndarray) -> np.ndarray:
        """Return each query's node of greatest weight, the first in a tie; -1 without votes."""
        pairs, pair_indices = np.unique(
            self.group_indices[is_voting] << 32 | nodes[is_voting], return_inverse=True
        )
        pair_queries, pair_nodes = np.divmod(pairs, 1 << 32)
        order = np.lexsort(
            (pair_nodes, -np.bincount(pair_indices, self.weights[is_voting]), pair_queries)
        )
        best_pairs = order[np.unique(pair_queries[order], return_index=True)[1]]
        winners = np.full(len(self.query_indices), -1)
        winners[pair_queries[best_pairs]] = pair_nodes[best_pairs]
        return winners

    def _list_species(
        self, nodes: np.ndarray, is_voting: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's best-matching species, padded with -1, and `Votes.is_narrowed`.

        If the near ties exceed `MAX_LISTED_SPECIES`, only exact ties are listed; if those do, none.
        Without `can_narrow`, an overflowing list is empty.
        """
        hit_indices = np.flatnonzero(is_voting)
        hit_indices = hit_indices[
            np.lexsort((self.hits.edit_counts[hit_indices], self.group_indices[hit_indices]))
        ]
        _, first_indices = np.unique(
            self.group_indices[hit_indices] << 32 | nodes[hit_indices], return_index=True
        )
        hit_indices = hit_indices[np.sort(first_indices)]
        hit_queries = self.group_indices[hit_indices]
        ranks = np.arange(len(hit_queries)) - np.searchsorted(hit_queries, hit_queries)
        # Keep one extra species, to detect overflow.
        is_kept = ranks <= MAX_LISTED_SPECIES
        species_nodes = np.full((len(self.query_indices), MAX_LISTED_SPECIES + 1), -1)
        edit_counts = np.full(species_nodes.shape, np.inf)
        species_nodes[hit_queries[is_kept], ranks[is_kept]] = nodes[hit_indices[is_kept]]
        edit_counts[hit_queries[is_kept], ranks[is_kept]] = self.hits.edit_counts[
            hit_indices[is_kept]
        ]
        # The tolerance grows with the edit count of the best hit.
        is_near_tie = (
            edit_counts
            <= 2 * edit_counts[:, :1] + _NEAR_TIE_DISTANCE * self.alignment_lengths[:, None]
        )
        is_narrowed = is_near_tie[:, -1] & (species_nodes[:, -1] >= 0) & self.can_narrow
        is_near_tie[is_narrowed] = edit_counts[is_narrowed] == edit_counts[is_narrowed, :1]
        return np.where(is_near_tie & ~is_near_tie[:, -1:], species_nodes, -1)[:, :-1], is_narrowed
