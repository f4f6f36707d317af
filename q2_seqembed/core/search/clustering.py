"""Greedy clustering at an identity threshold, in order of decreasing abundance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..alignment.exact import align_pairs
from ..base.groups import build_indicator_matrix
from ..base.runtime import Runtime, create_progress_bar
from ..sequences.counts import Counts, sum_columns
from ..sequences.packed import Sequences
from .hits import MIN_COVERAGE
from .prefilter import ExcludedTargets, rank_by_shared_kmers

_KMER_LENGTH = 8
_MAX_CANDIDATES = 32
_ALIGNMENT_ROUNDS = (slice(0, 16), slice(16, None))  # Sixteen candidates fill one SIMD register.
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 16, 2048


def cluster_table(
    counts: Counts, sequences: Sequences, identity: float, runtime: Runtime
) -> Counts:
    """Sum `counts` by cluster at `identity`, with the most abundant centroid first.

    A feature that is not in `sequences` is its own cluster.
    """
    totals = sum_columns(counts.matrix)
    id_order = counts.features.argsort()
    abundance_order = id_order[np.argsort(-totals[id_order], kind="stable")]
    sequence_indices = pd.Index(sequences.ids, dtype=object).get_indexer(
        counts.features[abundance_order]
    )
    marker_indices = abundance_order[sequence_indices >= 0]
    assignments = np.arange(len(abundance_order))
    assignments[marker_indices] = marker_indices[
        assign_centroids(sequences.take(sequence_indices[sequence_indices >= 0]), identity, runtime)
    ]
    centroid_indices = abundance_order[assignments[abundance_order] == abundance_order]
    indicator_matrix = build_indicator_matrix(assignments, len(abundance_order))[
        :, centroid_indices
    ]
    return Counts(
        counts.matrix @ indicator_matrix, counts.samples, counts.features[centroid_indices]
    )


def assign_centroids(sequences: Sequences, identity: float, runtime: Runtime) -> np.ndarray:
    """Return the index of each sequence's centroid.

    As in VSEARCH, a sequence is aligned with the 32 earlier centroids that share the most 8-mers
    with it, the shorter first in a tie. It joins the first with at least `identity`, or else
    becomes a centroid.
    """
    from ..sequences.kmers import extract_distinct_kmers

    kmer_sets = runtime.map(
        lambda chunk: extract_distinct_kmers(chunk, _KMER_LENGTH), sequences.iter_chunks(1_000_000)
    )
    kmer_counts = np.concatenate([np.diff(kmer_set.offsets) for kmer_set in kmer_sets])
    # An edit changes at most eight 8-mers, so most candidates need no alignment.
    kmer_thresholds = (
        kmer_counts * MIN_COVERAGE * (1 - _KMER_LENGTH * (1 - identity)) - _KMER_LENGTH / 2
    )
    matcher = _Matcher(sequences, kmer_thresholds.clip(0), identity, runtime)
    assignments = np.arange(len(sequences))
    centroid_indices = np.empty(0, int)
    processed_count = 0
    with create_progress_bar("Clustering", len(sequences), "sequences") as progress_bar:
        while processed_count < len(sequences):
            # A block is small relative to `processed_count`, so few matches lie within it.
            block_size = np.clip(processed_count // 4, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE)
            query_indices = np.arange(
                processed_count, min(processed_count + block_size, len(sequences))
            )
            prior_candidates = matcher.find_candidates(
                query_indices, centroid_indices, count_thresholds=0
            )
            matches = matcher.find_matches(prior_candidates, _ALIGNMENT_ROUNDS)
            unmatched_indices = np.setdiff1d(
                query_indices, [match.query_index for match in matches]
            )
            # An unmatched sequence may still join another, so every match is needed.
            block_candidates = matcher.find_candidates(
                query_indices,
                unmatched_indices,
                count_thresholds=prior_candidates.shared_counts[:, -1],
            )
            for match in sorted(matches + matcher.find_matches(block_candidates, [slice(None)])):
                if (
                    assignments[match.query_index] == match.query_index
                    and assignments[match.target_index] == match.target_index
                ):
                    assignments[match.query_index] = match.target_index
            centroid_indices = np.append(
                centroid_indices, query_indices[assignments[query_indices] == query_indices]
            )
            processed_count += len(query_indices)
            progress_bar.update(len(query_indices))
    return assignments


class _Candidates(NamedTuple):
    """Each query's targets in rank order, and their shared 8-mer counts: (queries, 32)."""

    query_indices: np.ndarray
    target_indices: np.ndarray
    shared_counts: np.ndarray


class _Match(NamedTuple):
    """A query and a target within the threshold. A query's matches sort in candidate order."""

    query_index: int
    negated_shared_count: float
    target_length: int
    target_index: int


class _Matcher(NamedTuple):
    sequences: Sequences
    kmer_thresholds: np.ndarray  # A matching pair shares more 8-mers than its lower threshold.
    min_identity: float
    runtime: Runtime

    def find_candidates(
        self,
        query_indices: np.ndarray,
        target_indices: np.ndarray,
        count_thresholds: np.ndarray | int,
    ) -> _Candidates:
        """Return each query's earlier targets that share more 8-mers than `count_thresholds`."""
        sequences, kmer_thresholds, _, runtime = self
        target_indices = target_indices[
            np.argsort(sequences.lengths[target_indices], kind="stable")
        ]
        later_targets = ExcludedTargets(
            target_indices, query_indices, np.full(len(query_indices), len(sequences))
        )
        count_thresholds = np.maximum(
            count_thresholds,
            np.minimum(
                kmer_thresholds[query_indices], kmer_thresholds[target_indices].min(initial=np.inf)
            ),
        )
        candidate_indices, shared_counts = rank_by_shared_kmers(
            sequences.take(query_indices),
            sequences.take(target_indices),
            _KMER_LENGTH,
            _MAX_CANDIDATES,
            runtime,
            later_targets,
            count_thresholds,
        )
        return _Candidates(
            query_indices, np.append(target_indices, -1)[candidate_indices], shared_counts
        )

    def find_matches(self, candidates: _Candidates, rounds: Sequence[slice]) -> list[_Match]:
        """Return the candidates with `min_identity`. A matched query skips the later `rounds`."""
        sequences, kmer_thresholds, min_identity, runtime = self
        query_indices, target_indices, shared_counts = candidates
        passes_prefilter = shared_counts > np.minimum(
            kmer_thresholds[query_indices, None], kmer_thresholds[target_indices]
        )

        def align_batch(batch: np.ndarray) -> list[_Match]:
            matches: list[_Match] = []
            for ranks in rounds:
                pair_indices = np.nonzero(passes_prefilter[batch, ranks])
                pair_queries = batch[pair_indices[0]]
                pair_targets = target_indices[batch, ranks][pair_indices]
                alignments = align_pairs(
                    sequences, sequences, query_indices[pair_queries], pair_targets
                )
                is_match = (alignments.identity >= min_identity - 1e-9) & (
                    alignments.coverage >= MIN_COVERAGE
                )
                fields = (
                    query_indices[pair_queries],
                    -shared_counts[batch, ranks][pair_indices],
                    sequences.lengths[pair_targets],
                    pair_targets,
                )
                matches += map(_Match, *(field[is_match].tolist() for field in fields))
                batch = np.setdiff1d(batch, pair_queries[is_match])
            return matches

        batches = np.array_split(np.arange(len(query_indices)), len(query_indices) // 256 + 1)
        return [match for batch in runtime.map(align_batch, batches) for match in batch]
