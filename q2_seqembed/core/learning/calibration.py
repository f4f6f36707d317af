"""Calibrating a model's outputs on its out-of-fold outputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy import optimize, special

from ..base.records import Key

# The slope is shrunk towards a prior, so that a few samples cannot dominate. A strongly penalised
# model is underconfident, which a slope above one corrects.
_PRIOR_SLOPE, _SLOPE_PENALTY, _OFFSET_PENALTY = 2.0, 3.0, 2.0


def compute_log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Return the logarithms of `probabilities`, shape (samples, classes), centered in each row."""
    log_probabilities = np.log(probabilities + 1e-15)
    return np.asarray(log_probabilities - log_probabilities.mean(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Calibrator:
    """An increasing affine map of the log odds, or of a regression's output.

    `score_coefficients` regresses the calibrated out-of-fold scores on the targets: a row of mean
    scores for each class, or the intercept and slope for a numeric target. Format 1 lacks it.
    """

    slope: Annotated[float, Key("slope")]
    offsets: Annotated[list[float], Key("offsets")]
    score_coefficients: Annotated[list[list[float]] | None, Key("typical")] = None

    @classmethod
    def fit(
        cls,
        outputs: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        studies: np.ndarray | None = None,
    ) -> tuple[Calibrator, float]:
        """Return a calibrator with uniform class priors, and its loss in nats.

        `outputs` has shape (samples, classes), or (samples, 1) for regression.
        """
        fit_calibrator = cls._fit_regression if outputs.shape[1] == 1 else cls._fit_classification
        calibrator, loss = fit_calibrator(outputs, targets, weights)
        if outputs.shape[1] == 1 and studies is not None and np.ptp(studies):
            # A study whose values all shift would flatten a line that is right within each study.
            predicted, observed = (
                _center_within_studies(values, studies, weights)
                for values in (outputs[:, 0], targets)
            )
            slope = min(cls._fit_regression(predicted[:, None], observed, weights)[0].slope, 1.0)
            if slope > calibrator.slope:
                calibrator = cls(slope, [(1 - slope) * float(np.average(targets, weights=weights))])
        sqrt_weights = np.sqrt(weights)[:, None]
        design_matrix = sqrt_weights * _build_design_matrix(targets, outputs.shape[1])
        score_coefficients = np.linalg.lstsq(
            design_matrix, sqrt_weights * calibrator.compute_scores(outputs), rcond=None
        )[0]
        return replace(calibrator, score_coefficients=score_coefficients.tolist()), loss

    @classmethod
    def _fit_classification(
        cls, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[Calibrator, float]:
        present_classes, targets = np.unique(targets, return_inverse=True)
        one_hot = np.eye(len(present_classes))[targets]
        weights = scale_to_effective_size(weights / np.bincount(targets, weights)[targets])
        scores = compute_log_odds(outputs[:, present_classes])
        mean_scores = np.average(scores, axis=0, weights=weights)
        scores = scores - mean_scores
        penalties = np.append(_SLOPE_PENALTY, np.full(len(present_classes), _OFFSET_PENALTY))

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            slope, offsets = _PRIOR_SLOPE * np.exp(parameters[0]), parameters[1:]
            log_probabilities = special.log_softmax(slope * scores + offsets, axis=1)
            residuals = weights[:, None] * (np.exp(log_probabilities) - one_hot)
            gradient = np.append(slope * (residuals * scores).sum(), residuals.sum(axis=0))
            log_likelihood = weights @ (log_probabilities * one_hot).sum(axis=1)
            return penalties @ parameters**2 - log_likelihood, gradient + 2 * penalties * parameters

        initial_parameters, bounds = np.zeros(len(penalties)), [(-8, 8)] * len(penalties)
        result = optimize.minimize(
            compute_loss, initial_parameters, jac=True, method="L-BFGS-B", bounds=bounds
        )
        slope = _PRIOR_SLOPE * float(np.exp(result.x[0]))
        # A class with no held-out sample is left as the model has it.
        offsets = np.zeros(outputs.shape[1])
        offsets[present_classes] = result.x[1:] - slope * mean_scores
        return cls(slope, offsets.tolist()), float(result.fun)

    @classmethod
    def _fit_regression(
        cls, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[Calibrator, float]:
        weights = scale_to_effective_size(weights)
        effective_size, mean = weights.sum(), float(np.average(targets, weights=weights))
        centered_outputs, centered_targets = outputs[:, 0] - mean, targets - mean
        # As if a tenth of the variance had been predicted exactly.
        shrinkage = (
            0.1 * (weights @ centered_targets**2) / effective_size * min(effective_size, 10)
            + 1e-300
        )
        slope = (weights @ (centered_outputs * centered_targets) + shrinkage) / (
            weights @ centered_outputs**2 + shrinkage
        )
        slope = float(np.clip(slope, 0.05, 3))
        mean_squared_error = (
            weights @ (slope * centered_outputs - centered_targets) ** 2 / effective_size + 1e-300
        )
        return cls(slope, [(1 - slope) * mean]), float(
            effective_size / 2 * np.log(mean_squared_error)
        )

    def apply_priors(self, priors: np.ndarray) -> Calibrator:
        """Return a calibrator whose log odds are shifted by the class `priors`."""
        score_coefficients = (
            None
            if self.score_coefficients is None
            else (self.score_coefficients + np.log(priors)).tolist()
        )
        return Calibrator(self.slope, (self.offsets + np.log(priors)).tolist(), score_coefficients)

    def compute_scores(self, outputs: np.ndarray) -> np.ndarray:
        """Return `outputs` as calibrated log odds, or as calibrated values for a regression."""
        raw_scores = outputs if outputs.shape[1] == 1 else compute_log_odds(outputs)
        return np.asarray(self.slope * raw_scores + self.offsets)

    def compute_expected_scores(self, targets: np.ndarray) -> np.ndarray:
        """Return the mean out-of-fold scores for each of `targets`, shape (samples, outputs)."""
        return np.asarray(
            _build_design_matrix(targets, len(self.offsets)) @ np.array(self.score_coefficients)
        )


def scale_to_effective_size(weights: np.ndarray) -> np.ndarray:
    """Return `weights` scaled to sum to Kish's effective sample size."""
    return np.asarray(weights * weights.sum() / np.square(weights).sum())


def _center_within_studies(
    values: np.ndarray, studies: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return `values` minus the weighted mean of each study."""
    study_indices = np.unique(studies, return_inverse=True)[1]
    means = np.bincount(study_indices, weights * values) / np.bincount(study_indices, weights)
    return np.asarray(values - means[study_indices])


def _build_design_matrix(targets: np.ndarray, output_count: int) -> np.ndarray:
    if output_count == 1:
        return np.column_stack([np.ones(len(targets)), targets])
    return np.asarray(np.eye(output_count)[targets])
