"""The probability that a voted lineage is correct down to each rank.

For each depth, a logistic model gives the probability that the taxon is correct if its parent is.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from ..base.storage import Bundle, require_valid
from .calibration import OTHER_SPECIES, SAME_SEQUENCE, SAME_SPECIES, CalibrationData
from .confidence_terms import CONFIDENCE_TERMS, compute_term_values
from .reference_taxonomy import ReferenceTaxonomy
from .voting import Votes

# The prior probability of each scenario, for calibration at the species rank.
_SPECIES_PRIOR = {SAME_SEQUENCE: 0.2, SAME_SPECIES: 0.73, OTHER_SPECIES: 0.07}
_L2_PENALTY = 0.3  # On the squared distance from the default weights.


@dataclass(frozen=True, eq=False)
class ConfidenceModel:
    weights: np.ndarray  # Shape (depths, terms).
    max_distances: np.ndarray  # (depths,): beyond these, there is no calibration data.

    @classmethod
    def fit(
        cls,
        calibration: CalibrationData,
        labels: ReferenceTaxonomy,
        unlabeled_weights: np.ndarray | float = 1,
    ) -> ConfidenceModel:
        """Fit one logistic model per depth to `calibration`.

        A prediction at a depth where the source sequence is unlabeled counts as an error, with the
        weight `unlabeled_weights`: a scalar, or shape (reference sequences, depths).
        """
        sample_weights = np.broadcast_to(unlabeled_weights, labels.taxonomy.nodes.shape)[
            calibration.source_indices
        ]
        sample_weights = np.where(calibration.is_labeled, 1, sample_weights)
        depths = range(calibration.is_correct.shape[1])
        return cls(
            np.array(
                [
                    _fit_depth(calibration, labels, depth, sample_weights[:, depth])
                    for depth in depths
                ]
            ),
            np.array([_estimate_max_distance(calibration, labels, depth) for depth in depths]),
        )

    def predict_confidences(self, votes: Votes) -> np.ndarray:
        """Return cumulative probabilities, (queries, depths); 0 below the end of a lineage."""
        probabilities = special.expit((self.max_distances - votes.inside_distance) / 0.005) * (
            votes.nodes >= 0
        )
        for depth, weights in enumerate(self.weights):
            probabilities[:, depth] *= special.expit(compute_term_values(votes, depth) @ weights)
        return np.cumprod(probabilities, axis=1)

    def to_bundle(self) -> Bundle:
        weights = dict(zip(CONFIDENCE_TERMS, self.weights.T.tolist(), strict=True))
        return Bundle({"weights": weights, "reach": self.max_distances.tolist()})

    @classmethod
    def from_bundle(cls, bundle: Bundle, depth_count: int) -> ConfidenceModel:
        """Load the model. A term that was not stored gets its `absent_weight`."""
        stored_weights = bundle.fields["weights"]
        max_distances = np.array(bundle.fields["reach"], float)
        term_weights = [
            stored_weights.get(name, [term.absent_weight] * depth_count)
            for name, term in CONFIDENCE_TERMS.items()
        ]
        weights = np.array(term_weights, float).T
        require_valid(
            set(stored_weights) <= set(CONFIDENCE_TERMS)
            and len(weights) == len(max_distances) == depth_count,
            "its confidence model does not match its lineages",
        )
        return cls(weights, max_distances)


def _fit_depth(
    calibration: CalibrationData, labels: ReferenceTaxonomy, depth: int, query_weights: np.ndarray
) -> np.ndarray:
    """Return term weights, fitted to the queries classified at `depth` and correct above it."""
    nodes = calibration.votes.nodes[:, depth]
    sample_weights = (
        calibration.is_correct[:, :depth].all(axis=1) & (nodes >= 0)
    ) * query_weights.astype(float)
    is_species = labels.is_species[nodes]
    # A species prediction cannot be scored if the source sequence has no species.
    sample_weights[is_species & (calibration.scenarios < 0)] = 0
    for scenario, prior in _SPECIES_PRIOR.items():
        in_scenario = calibration.scenarios == scenario
        sample_weights[is_species & in_scenario] *= (
            prior * (calibration.scenarios >= 0).sum() / max(in_scenario.sum(), 1)
        )
    return _fit_logistic(
        compute_term_values(calibration.votes, depth),
        calibration.is_correct[:, depth],
        sample_weights,
    )


def _estimate_max_distance(
    calibration: CalibrationData, labels: ReferenceTaxonomy, depth: int
) -> float:
    """Return the largest hit distance at which a prediction at `depth` is trusted.

    A limit is needed because a single-family reference predicts that family for any hit.
    """
    if not depth:
        return 0.25  # Most bacteria are within this distance of each other, and archaea are not.
    is_correct = calibration.is_correct[:, depth]
    nodes = calibration.votes.nodes[is_correct, depth]
    distances = calibration.votes.inside_distance[is_correct, depth]
    if len(nodes) and labels.is_species[nodes].all():
        # The only species of a genus always wins, and a species' outliers are mislabeled.
        quantile, min_distance = 0.95, 0.005
    elif len(np.unique(nodes)) == 1:
        # With a single taxon, only the typical distances within it can be trusted.
        quantile, min_distance = 0.8, 0.03
    else:
        quantile, min_distance = 0.999, 0.03
    return max(float(np.quantile(np.append(distances, 0), quantile)), min_distance) + 0.015


def _fit_logistic(
    features: np.ndarray, is_correct: np.ndarray, sample_weights: np.ndarray
) -> np.ndarray:
    """Return the weights of a weighted logistic regression, regularized towards the defaults."""
    from scipy.optimize import minimize

    defaults = np.array([term.default_weight for term in CONFIDENCE_TERMS.values()])

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, deviations = features @ weights, weights - defaults
        loss = (
            sample_weights @ (np.logaddexp(0, logits) - is_correct * logits)
            + _L2_PENALTY * deviations @ deviations
        )
        return loss, features.T @ (
            sample_weights * (special.expit(logits) - is_correct)
        ) + 2 * _L2_PENALTY * deviations

    return np.asarray(minimize(compute_loss, defaults, jac=True, method="BFGS").x)
