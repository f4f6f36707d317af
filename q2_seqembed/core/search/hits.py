"""Select each query's candidates by shared k-mers, and align them exactly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..alignment.exact import Alignments, align_pairs
from ..base.runtime import Runtime, create_progress_bar
from ..sequences.packed import Sequences
from .prefilter import ExcludedTargets, PruningCriteria, rank_by_shared_kmers
from .vectors import ReferenceVectors

# A hit must cover this fraction of the shorter sequence: any two match over a few bases.
MIN_COVERAGE = 0.8

_CANDIDATE_BATCH_SIZE = 16_000_000
_KMER_LENGTH = 7
_DISTANT_SCORE = 0.6  # The k-mer score of a hit of about 90% identity.
_MAX_NEAR_TIES = 256
_MAX_SHORTLIST_LENGTH = 16_384


class Hits(NamedTuple):
    """Alignments sorted by query, then by decreasing identity and length, then by target.

    `query_indices` and `target_indices` index the query and reference sequences.
    """

    query_indices: np.ndarray
    target_indices: np.ndarray
    alignments: Alignments

    @classmethod
    def from_pairs(
        cls,
        query_sequences: Sequences,
        target_sequences: Sequences,
        query_indices: np.ndarray,
        target_indices: np.ndarray,
    ) -> Hits:
        """Align the given pairs of indices, and keep those with `MIN_COVERAGE`."""
        alignments = align_pairs(query_sequences, target_sequences, query_indices, target_indices)
        has_coverage = alignments.coverage >= MIN_COVERAGE
        return cls(query_indices, target_indices, alignments).take(has_coverage)._sort_hits()

    def merge_hits(self, other: Hits) -> Hits:
        """Return the union with `other`, without duplicate pairs."""
        alignments = map(np.concatenate, zip(self.alignments, other.alignments, strict=True))
        combined = Hits(
            np.append(self.query_indices, other.query_indices),
            np.append(self.target_indices, other.target_indices),
            Alignments(*alignments),
        )
        return combined.take(
            np.unique(combined.query_indices << 32 | combined.target_indices, return_index=True)[1]
        )._sort_hits()

    def _sort_hits(self) -> Hits:
        alignments = self.alignments
        return self.take(
            np.lexsort(
                (self.target_indices, -alignments.columns, -alignments.identity, self.query_indices)
            )
        )

    def take(self, indices: np.ndarray) -> Hits:
        return Hits(
            self.query_indices[indices],
            self.target_indices[indices],
            Alignments(*(column[indices] for column in self.alignments)),
        )

    def drop_partial_hits(self) -> Hits:
        """Drop hits to a fragment or a run of Ns, if another hit covers much more of the query."""
        alignments = self.alignments
        unambiguous_lengths = (
            alignments.query_stop - alignments.query_start - alignments.ambiguous_columns
        )
        _, group_starts, group_indices = np.unique(
            self.query_indices, return_index=True, return_inverse=True
        )
        return self.take(
            unambiguous_lengths
            >= MIN_COVERAGE * np.maximum.reduceat(unambiguous_lengths, group_starts)[group_indices]
        )

    @property
    def edit_counts(self) -> np.ndarray:
        """The number of mismatched, inserted and deleted bases in each alignment."""
        return np.asarray(self.alignments.columns - self.alignments.matches)

    @property
    def ranks(self) -> np.ndarray:
        """Each hit's zero-based rank among the hits of its query."""
        return np.arange(len(self.query_indices)) - np.searchsorted(
            self.query_indices, self.query_indices
        )


class Shortlist(NamedTuple):
    """Which of the references that share the most k-mers with a query are aligned with it."""

    length: int  # The number of candidates.
    min_aligned: int  # This many are always aligned, as are all that tie for the best score.
    top_hits: int = 0  # Also align those likely to be among this many best hits.
    extra_edits: int = 0  # Also align those likely to be within this many edits of the best.


def find_hits(
    queries: Sequences,
    references: Sequences,
    shortlist: Shortlist,
    runtime: Runtime,
    excluded: ExcludedTargets | None = None,
    vectors: ReferenceVectors | None = None,
) -> Iterator[Hits]:
    """Yield the hits of `queries` in batches. All hits of a query are in one batch.

    A query whose ties overflow `shortlist` is searched again with a longer one. With `vectors`, a
    query that is distant from all `references` is also aligned with its nearest neighbors by
    cosine.
    """
    pending_indices = np.arange(len(queries))
    with create_progress_bar("Searching", len(pending_indices), "sequences") as progress_bar:
        while len(pending_indices):
            overflow_batches = []
            batch_size = max(_CANDIDATE_BATCH_SIZE // shortlist.length, 1)
            for query_indices in np.split(
                pending_indices, range(batch_size, len(pending_indices), batch_size)
            ):
                batches = _search_batch(
                    queries, query_indices, references, shortlist, runtime, excluded, vectors
                )
                for hits, finished_count, overflow_indices in batches:
                    overflow_batches.append(overflow_indices)
                    progress_bar.update(finished_count)
                    yield hits
            pending_indices = np.concatenate(overflow_batches)
            shortlist = shortlist._replace(length=4 * shortlist.length)


def _search_batch(
    queries: Sequences,
    query_indices: np.ndarray,
    references: Sequences,
    shortlist: Shortlist,
    runtime: Runtime,
    excluded: ExcludedTargets | None,
    vectors: ReferenceVectors | None,
) -> Iterator[tuple[Hits, int, np.ndarray]]:
    """Yield the hits, the finished query count, and the queries that need a longer shortlist."""
    candidate_count = min(shortlist.length, len(references))
    # An edit changes up to k of a query's k-mers, of which a tenth may be repeats.
    score_margins = _KMER_LENGTH * shortlist.extra_edits / (0.9 * queries.lengths[query_indices])
    candidates, scores = rank_by_shared_kmers(
        queries.take(query_indices),
        references,
        _KMER_LENGTH,
        candidate_count,
        runtime,
        excluded and excluded.select_queries(query_indices),
        relative=True,
        pruning=None
        if shortlist.top_hits
        else PruningCriteria(shortlist.min_aligned, score_margins),
    )
    vector_candidates = np.full((len(query_indices), 0), -1)
    if vectors and len(distant_indices := np.flatnonzero(scores[:, 0] < _DISTANT_SCORE)):
        neighbor_indices = vectors.find_neighbors(queries.take(query_indices[distant_indices]))
        vector_candidates = np.full((len(query_indices), neighbor_indices.shape[1]), -1)
        vector_candidates[distant_indices] = neighbor_indices

    # With `top_hits`, the shortlist must also hold candidates that rank below the ties.
    overflow_rank = candidate_count // 2 if shortlist.top_hits else candidate_count - 1

    def align_batch(batch: np.ndarray) -> tuple[Hits, int, np.ndarray]:
        batch_queries, batch_scores = query_indices[batch], scores[batch]
        is_tied = (batch_scores == batch_scores[:, :1]) & (batch_scores > 0)
        is_overflowing = is_tied[:, overflow_rank] & (
            candidate_count < min(len(references), _MAX_SHORTLIST_LENGTH)
        )
        batch_candidates = np.where(is_overflowing[:, None], -1, candidates[batch])
        is_near_tie = (batch_scores >= batch_scores[:, :1] - score_margins[batch, None]) & (
            np.arange(candidate_count) < _MAX_NEAR_TIES
        )
        in_first_pass = is_tied | is_near_tie | (np.arange(candidate_count) < shortlist.min_aligned)
        hits = _align_candidates(
            queries, references, batch_queries, np.where(in_first_pass, batch_candidates, -1)
        )
        in_second_pass = ~in_first_pass & (
            batch_scores
            >= _estimate_min_score(hits.drop_partial_hits(), batch_queries, shortlist.top_hits)[
                :, None
            ]
        )
        remaining_candidates = np.hstack(
            [np.where(in_second_pass, batch_candidates, -1), vector_candidates[batch]]
        )
        remaining_candidates[is_overflowing] = -1
        if (remaining_candidates >= 0).any():
            hits = hits.merge_hits(
                _align_candidates(queries, references, batch_queries, remaining_candidates)
            )
        return hits.drop_partial_hits(), int((~is_overflowing).sum()), batch_queries[is_overflowing]

    # Batches do not depend on the thread count, so neither do the results.
    return runtime.map(
        align_batch, np.array_split(np.arange(len(query_indices)), len(query_indices) // 256 + 1)
    )


def _align_candidates(
    queries: Sequences, references: Sequences, query_indices: np.ndarray, candidates: np.ndarray
) -> Hits:
    """Align each of `query_indices` with its row of `candidates`, which is padded with -1."""
    rows, columns = np.nonzero(candidates >= 0)
    return Hits.from_pairs(queries, references, query_indices[rows], candidates[rows, columns])


def _estimate_min_score(hits: Hits, query_indices: np.ndarray, top_hits: int) -> np.ndarray:
    """Return each query's k-mer score below which a target is unlikely to be in its `top_hits`."""
    if not top_hits:
        return np.full(len(query_indices), np.inf)
    distances, ranks = np.ones((2, len(query_indices))), hits.ranks
    for distance, has_rank in zip(distances, (ranks == 0, ranks == top_hits - 1), strict=True):
        distance[np.searchsorted(query_indices, hits.query_indices[has_rank])] = (
            1 - hits.alignments.identity[has_rank]
        )
    # An isolated edit changes k k-mers. Most edits are clustered, and change fewer.
    return np.asarray(
        np.exp(-np.maximum(_KMER_LENGTH * distances[0], (_KMER_LENGTH - 2) * distances[1]) - 0.03)
    )
