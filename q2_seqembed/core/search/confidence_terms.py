"""The features of the confidence model, computed from votes.

Stored references hold a weight for each term by its key, so keys and formulas must not change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from .voting import Votes


class _VoteStatistics(NamedTuple):
    """Statistics of each query's vote at one depth, each of shape (queries,).

    A root distance is a square root, which expands small distances. A margin is a difference of
    root distances, from the best hit in the winning taxon. An identified hit has a species.
    """

    distance: np.ndarray  # Of the best hit in the winning taxon.
    root_distance: np.ndarray
    second_margin: np.ndarray  # To the second hit in the winning taxon.
    margin: np.ndarray  # To the best hit outside it.
    conflict_margin: np.ndarray  # To the best hit with a conflicting label.
    identified_root_distance: np.ndarray
    identified_margin: np.ndarray
    identified_support: np.ndarray
    is_narrowed: np.ndarray
    max_root_distance: np.ndarray  # Of the worst hit.
    support: np.ndarray  # The winner's fraction of its parent's votes.
    labeled_support: np.ndarray  # As `support`, without the hits unlabeled at this depth.
    log_hit_count: np.ndarray
    log_taxon_size: np.ndarray
    log_length: np.ndarray
    conservation: np.ndarray

    @classmethod
    def from_votes(cls, votes: Votes, depth: int) -> _VoteStatistics:
        root_distance, support = np.sqrt(votes.inside_distance[:, depth]), votes.support[:, depth]
        parent_support = votes.support[:, depth - 1] if depth else 1
        identified_root_distance = np.sqrt(votes.identified_inside_distance[:, depth])
        return cls(
            distance=votes.inside_distance[:, depth],
            root_distance=root_distance,
            second_margin=np.sqrt(votes.second_distance[:, depth]) - root_distance,
            margin=np.sqrt(votes.outside_distance[:, depth]) - root_distance,
            conflict_margin=np.sqrt(votes.conflict_distance[:, depth]) - root_distance,
            identified_root_distance=identified_root_distance,
            identified_margin=np.sqrt(votes.identified_outside_distance[:, depth])
            - identified_root_distance,
            identified_support=votes.identified_support[:, depth],
            is_narrowed=votes.is_narrowed[:, depth],
            max_root_distance=np.sqrt(votes.max_distance),
            support=support / np.maximum(parent_support, 1e-9),
            labeled_support=support / np.maximum(support + votes.sibling_support[:, depth], 1e-99),
            log_hit_count=np.log(votes.hit_count[:, depth].clip(1, 32)),
            log_taxon_size=np.log(votes.taxon_size[:, depth].clip(1)),
            log_length=np.log(votes.alignment_length / 250),
            conservation=5 * (votes.marker_score - 0.9),
        )


class Term(NamedTuple):
    """One feature of the confidence model.

    `default_weight` applies to a reference too small to fit; the defaults were fitted to the genera
    of 3,000 Greengenes sequences. `absent_weight` applies to a reference stored without the term.
    """

    default_weight: float
    compute: Callable[[_VoteStatistics], np.ndarray]
    absent_weight: float = 0


# Each is scaled to vary by about 1, so that one penalty suits all.
CONFIDENCE_TERMS = {
    "constant": Term(-0.8, lambda s: np.ones(len(s.root_distance))),
    "root": Term(-0.1, lambda s: 10 * s.root_distance),
    "distance": Term(-0.6, lambda s: 30 * s.distance),
    "margin": Term(1.9, lambda s: 10 * s.margin),
    "any margin": Term(-0.5, lambda s: np.tanh(20 * s.margin)),
    "rival margin": Term(0, lambda s: 10 * s.conflict_margin),
    "any rival margin": Term(0, lambda s: np.tanh(20 * s.conflict_margin)),
    "support": Term(0.8, lambda s: special.logit(s.support.clip(0.02, 0.99)) / 2),
    "strong support": Term(0, lambda s: special.logit(s.support.clip(1e-3, 1 - 1e-4)) / 3),
    "named support": Term(0, lambda s: special.logit(s.labeled_support.clip(0.02, 0.99)) / 2),
    "size": Term(0.6, lambda s: s.log_taxon_size / 2),
    "length": Term(-0.1, lambda s: s.log_length),
    "conserved": Term(-0.9, lambda s: s.conservation),
    "farthest": Term(0, lambda s: 10 * s.max_root_distance - 2),
    "second": Term(0, lambda s: 10 * s.second_margin),
    "voters": Term(0, lambda s: s.log_hit_count),
    "root by length": Term(0, lambda s: 10 * s.root_distance * s.log_length),
    "root by conserved": Term(0, lambda s: 10 * s.root_distance * s.conservation),
    "root by size": Term(0.1, lambda s: 5 * s.root_distance * s.log_taxon_size),
    "margin by length": Term(0.9, lambda s: 10 * s.margin * s.log_length),
    "identified root": Term(0, lambda s: 10 * s.identified_root_distance),
    "any identified distance": Term(0, lambda s: np.tanh(15 * s.identified_root_distance)),
    "identified distance": Term(0, lambda s: 30 * s.identified_root_distance**2),
    "identified root by length": Term(0, lambda s: 10 * s.identified_root_distance * s.log_length),
    "identified root by conserved": Term(
        0, lambda s: 10 * s.identified_root_distance * s.conservation
    ),
    "identified root by size": Term(0, lambda s: 5 * s.identified_root_distance * s.log_taxon_size),
    "identified margin": Term(0, lambda s: 10 * s.identified_margin),
    "any identified margin": Term(0, lambda s: np.tanh(20 * s.identified_margin)),
    "identified support": Term(
        0, lambda s: special.logit(s.identified_support.clip(0.01, 0.99)) / 2
    ),
    # A reference that was not calibrated on narrowed lists gives them a confidence of 0.
    "narrowed": Term(-1, lambda s: s.is_narrowed, absent_weight=-1000),
}


def compute_term_values(votes: Votes, depth: int) -> np.ndarray:
    """Return the value of each of `CONFIDENCE_TERMS` at `depth`, with shape (queries, terms)."""
    statistics = _VoteStatistics.from_votes(votes, depth)
    return np.stack([term.compute(statistics) for term in CONFIDENCE_TERMS.values()], axis=1)
