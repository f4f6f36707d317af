"""The reference sequences that each ASV may come from, and the likeliest given all studies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..base.groups import argmax_by_group
from ..search.hits import Hits

MIN_MATCH_IDENTITY = 0.97  # From this identity, a reference sequence represents an ASV.

_EDIT_PENALTY = 1.5  # The log likelihood that each edit beyond the best hit's costs.
_MAX_EXTRA_EDITS = 3
_MAX_CANDIDATES = 64  # For one ASV.
_AMBIGUOUS_BASE_EDITS = 0.25  # An ambiguous base would otherwise match at no cost.
_UNCOVERED_BASE_EDITS = 0.02  # For each base of the ASV beyond the end of a partial reference.
# A sequence with a species name is nearly always from a cultured strain, and has fewer errors than
# the others. Preferring those also makes different regions choose the same reference sequence.
_SPECIES_PRIOR_ODDS = 3.0
_EM_ITERATIONS = 30


class Matches(NamedTuple):
    """Pairs of an ASV and a reference sequence, on which it lies at `starts:stops`."""

    asv_indices: np.ndarray
    reference_indices: np.ndarray
    likelihoods: np.ndarray
    identities: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def concatenate(cls, batches: Sequence[Matches]) -> Matches:
        dtypes = np.int32, np.int32, np.float32, np.float64, np.int16, np.int16
        empty = cls(*(np.empty(0, dtype) for dtype in dtypes))
        return cls(*map(np.concatenate, zip(empty, *batches, strict=True)))

    def take(self, indices: np.ndarray) -> Matches:
        return Matches(*(column[indices] for column in self))


def select_candidates(
    hits: Hits, asv_lengths: np.ndarray, has_species: np.ndarray, is_preferred: np.ndarray
) -> Matches:
    """The hits that are nearly as good as their ASV's best, with their likelihoods.

    `has_species` and `is_preferred` have an entry for each reference sequence. Where an ASV has
    more than `_MAX_CANDIDATES`, the preferred ones are kept first.
    """
    alignments, lengths = hits.alignments, asv_lengths[hits.query_indices]
    _, first_indices, query_indices = np.unique(
        hits.query_indices, return_index=True, return_inverse=True
    )
    covered_lengths = np.maximum(alignments.query_stop - alignments.query_start, 1)
    edits = (
        (hits.edit_counts + _AMBIGUOUS_BASE_EDITS * alignments.ambiguous_columns)
        * lengths
        / covered_lengths
    )
    edits += _UNCOVERED_BASE_EDITS * (lengths - covered_lengths)
    # An ASV with a hit of MIN_MATCH_IDENTITY takes none below that.
    is_match = alignments.identity >= MIN_MATCH_IDENTITY
    edits[is_match[first_indices][query_indices] & ~is_match] = np.inf
    min_edits = np.minimum.reduceat(edits, first_indices)[query_indices]
    # One more edit is weaker evidence if the best hit has many already.
    extra_edits = (edits - min_edits) / (1 + min_edits / 3)
    prior_odds = np.where(has_species[hits.target_indices], _SPECIES_PRIOR_ODDS, 1)
    likelihoods = prior_odds * np.exp(-_EDIT_PENALTY * extra_edits)
    is_candidate = extra_edits <= _MAX_EXTRA_EDITS
    is_kept_first = is_candidate & is_preferred[hits.target_indices]
    order = np.lexsort((hits.target_indices, -likelihoods, ~is_kept_first, query_indices))
    selected = order[(hits.ranks < _MAX_CANDIDATES) & is_candidate[order]]
    return Matches(
        hits.query_indices[selected].astype(np.int32),
        hits.target_indices[selected].astype(np.int32),
        likelihoods[selected].astype(np.float32),
        alignments.identity[selected],
        alignments.target_start[selected].astype(np.int16),
        alignments.target_stop[selected].astype(np.int16),
    )


def choose_matches(
    candidates: Matches, asv_weights: np.ndarray, prior_weights: np.ndarray
) -> Matches:
    """The likeliest of `candidates` for each ASV that has any.

    Expectation-maximization fits one weight for each reference sequence to all ASVs, so a region
    that separates two reference sequences resolves the ties of one that does not. `prior_weights`
    has, for each reference sequence, the `asv_weights` that are assigned to it already.
    """
    likelihoods = sparse.csr_matrix(
        (candidates.likelihoods, (candidates.asv_indices, candidates.reference_indices)),
        (len(asv_weights), len(prior_weights)),
        float,
    )
    reference_weights = np.ones(len(prior_weights))
    for _ in range(_EM_ITERATIONS):
        marginals = np.maximum(likelihoods @ reference_weights, 1e-300)
        reference_weights *= likelihoods.T @ (asv_weights / marginals)
        reference_weights += prior_weights
    # The candidates of an ASV with no count may have no weight.
    reference_weights = np.maximum(reference_weights, 1e-200)
    posteriors = candidates.likelihoods * reference_weights[candidates.reference_indices]
    return candidates.take(argmax_by_group(candidates.asv_indices, posteriors)[1])
