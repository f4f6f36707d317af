"""The k-mer prefilter: an exhaustive search for the targets that share the most k-mers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..base.runtime import Runtime
from ..sequences.packed import Sequences

_QUERY_BATCH_SIZE = 8192
_PREVALENCE_SAMPLE_SIZE = 64


class ExcludedTargets(NamedTuple):
    """Per-query ranges of target groups to exclude from a search.

    Query `i` skips target `j` if `first_groups[i] <= target_groups[j] <= last_groups[i]`.
    """

    target_groups: np.ndarray
    first_groups: np.ndarray
    last_groups: np.ndarray

    def select_queries(self, query_indices: np.ndarray) -> ExcludedTargets:
        return ExcludedTargets(
            self.target_groups, self.first_groups[query_indices], self.last_groups[query_indices]
        )


class PruningCriteria(NamedTuple):
    """Require only a query's `top_count` best targets, and those within its margin of the best."""

    top_count: int
    score_margins: np.ndarray


def rank_by_shared_kmers(
    queries: Sequences,
    targets: Sequences,
    k: int,
    count: int,
    runtime: Runtime,
    excluded: ExcludedTargets | None = None,
    score_thresholds: np.ndarray | int = 0,
    relative: bool = False,
    pruning: PruningCriteria | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and scores of each query's best targets, both (queries, `count`).

    Rows are sorted by decreasing score, then by index. A score is the number of distinct shared
    k-mers; if `relative`, divided by the smaller k-mer count of the pair. If too few targets exceed
    `score_thresholds`, a row is padded with index -1 and score 0. With `pruning`, targets that it
    does not require may be omitted, which is much faster.
    """
    from ..sequences.kmers import count_kmer_prevalence, extract_distinct_kmers
    from ._kmer_counting import find_top_targets

    target_groups, *group_bounds = excluded or (np.zeros(len(targets)), *np.ones((2, len(queries))))
    target_groups = target_groups.astype(np.int32)
    excluded_ranges = np.stack(group_bounds, axis=1).astype(np.int32)
    thresholds = np.full(len(queries), score_thresholds, np.float32)
    target_indices = np.full((len(queries), count), -1, np.int32)
    scores = np.zeros(target_indices.shape, np.float32)
    top_count, score_margins = pruning or PruningCriteria(0, thresholds)
    score_margins = score_margins.astype(np.float32)
    sample = targets.take(np.arange(0, len(targets), len(targets) // _PREVALENCE_SAMPLE_SIZE + 1))
    is_common_kmer = count_kmer_prevalence(sample, k) > len(sample) / 5
    # Use the fewest batches that occupy all workers, since each scans all targets.
    batch_count = runtime.worker_count * (
        len(queries) // (runtime.worker_count * _QUERY_BATCH_SIZE) + 1
    )
    batch_size = len(queries) // batch_count + 1

    def search_batch(start: int) -> None:
        batch = slice(start, start + batch_size)
        query_kmers = extract_distinct_kmers(queries.take(np.arange(len(queries))[batch]), k)
        constraints = (
            thresholds[batch],
            top_count,
            score_margins[batch],
            target_groups,
            excluded_ranges[batch],
        )
        find_top_targets(
            query_kmers,
            is_common_kmer,
            targets,
            k,
            relative,
            *constraints,
            target_indices[batch],
            scores[batch],
        )

    list(runtime.map(search_batch, range(0, len(queries), batch_size)))
    return target_indices, scores
