"""Candidate pairs of OTUs to merge. Each result has the shape (2, pair count)."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..base.runtime import Runtime
from ..sequences.packed import Sequences
from .clustering import Clustering
from .links import align_pairs
from .otus import Otus
from .partitions import partition_vectors
from .reference_matches import MIN_MATCH_IDENTITY, Matches

_NEIGHBOR_COUNT = 8
_MIN_COSINE = 0.7
_PARTITION_SIZE = 10_000


def find_neighbors(
    vectors: np.ndarray, is_query: np.ndarray, is_present: np.ndarray, runtime: Runtime
) -> np.ndarray:
    """Each query OTU with its nearest OTUs in every region.

    `is_present` is OTUs by regions. The search is by region, since the many rare variants of a
    noisy study would otherwise displace another study's OTUs.
    """
    from ..base.ranking import find_nearest_neighbors

    pairs = [np.empty((2, 0), np.int64)]
    vectors = vectors.astype(np.float32)
    for indices in partition_vectors(vectors, len(vectors) // _PARTITION_SIZE, runtime):
        queries = indices[is_query[indices]]
        for targets in (indices[mask] for mask in is_present[indices].T):
            if len(queries) and len(targets):
                neighbors = find_nearest_neighbors(
                    vectors[queries], vectors[targets], _NEIGHBOR_COUNT, runtime
                )
                rows, columns = np.nonzero(neighbors.scores >= _MIN_COSINE)
                pairs.append(np.array([queries[rows], targets[neighbors.columns[rows, columns]]]))
    return np.hstack(pairs)


def match_previous_otus(
    otus: Otus, previous_count: int, neighbors: np.ndarray, asvs: Sequences, runtime: Runtime
) -> np.ndarray:
    """A new OTU with one of the first `previous_count` that a joint run would have united it with.

    They have the same reference match or, if they have none, are `neighbors` with close centroids.
    """
    matched = np.flatnonzero(otus.has_reference_match)
    new_otus, previous_otus = matched[matched >= previous_count], matched[matched < previous_count]
    references = otus.reference_indices
    same_reference = _join_on_keys(
        new_otus, references[new_otus], previous_otus, references[previous_otus]
    )
    is_candidate = (neighbors[0] >= previous_count) & (neighbors[1] < previous_count)
    pairs = neighbors[:, is_candidate & ~otus.has_reference_match[neighbors].any(axis=0)]
    new_centroids, previous_centroids = otus.centroid_asvs[pairs]
    identities = align_pairs(asvs, asvs, new_centroids, previous_centroids, runtime)
    order = np.argsort(-identities, kind="stable")
    return np.hstack([same_reference, pairs[:, order[identities[order] >= MIN_MATCH_IDENTITY]]])


def find_tied_otus(
    clustering: Clustering, candidates: Matches, dominant_asvs: np.ndarray
) -> np.ndarray:
    """Pairs of an OTU and one whose reference match fits its dominant ASV equally well."""
    is_tie = candidates.identities >= clustering.identities[candidates.asv_indices]
    ties = candidates.take(is_tie & np.isin(candidates.asv_indices, dominant_asvs))
    matched = np.flatnonzero(clustering.otus.has_reference_match)
    return _join_on_keys(
        clustering.asv_otus[ties.asv_indices],
        ties.reference_indices,
        matched,
        clustering.otus.reference_indices[matched],
    )


def _join_on_keys(
    left_values: np.ndarray, left_keys: np.ndarray, right_values: np.ndarray, right_keys: np.ndarray
) -> np.ndarray:
    """The sorted pairs of a left and a right value with equal keys."""
    left = pd.DataFrame({"left": left_values, "key": left_keys})
    pairs = left.merge(pd.DataFrame({"right": right_values, "key": right_keys}))[["left", "right"]]
    return np.asarray(pairs.sort_values(["left", "right"]).to_numpy(np.int64).T)
