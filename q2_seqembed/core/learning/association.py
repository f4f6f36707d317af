"""Univariate association of each feature with the label, within studies and by subject."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse, special

from ..base.groups import build_weighted_sum_matrix
from .calibration import scale_to_effective_size
from .design import Design

_MIN_CARRIERS = 5
_MIN_CARRIERS_PER_STUDY = 3
_MAD_OF_NORMAL = 0.6745
_CELL_BATCH_SIZE = 200_000


def compute_fitting_weights(design: Design) -> np.ndarray:
    """Return weights under which subjects count equally: all 1 if their sample counts are equal."""
    return scale_to_effective_size(design.weights)


class Association:
    """Tests of features within strata: each study, subdivided by `substrata` if it is given.

    `contrasts`, shape (samples, contrasts), has a one-vs-rest column for each class, only that of
    the second of two classes, or the standardized numeric target.
    """

    def __init__(self, design: Design, substrata: np.ndarray | None = None):
        self.weights, self.subject_indices = design.weights, design.subject_indices
        strata = np.zeros(len(design), int)
        if design.studies is not None:
            strata = pd.factorize(design.studies)[0]
        if substrata is not None:
            strata = strata + (strata.max() + 1) * substrata
        self.strata = pd.factorize(strata)[0]
        self.stratum_weights = np.bincount(self.strata, self.weights)
        self._stratum_mean_matrix = build_weighted_sum_matrix(
            self.strata, self.weights / self.stratum_weights[self.strata]
        )
        if design.numeric:
            target_std = np.sqrt(np.cov(design.targets, aweights=self.weights, ddof=0))
            labels = design.targets[:, None] / (target_std or 1)
        else:
            labels = np.eye(len(design.classes))[design.targets]
        self.contrasts = self.center_within_strata(
            labels[:, 1:] if labels.shape[1] == 2 else labels
        )

    def center_within_strata(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, shape (samples, columns), minus the weighted mean of each stratum."""
        return np.asarray(values - (self._stratum_mean_matrix @ values)[self.strata])

    def compute_z_scores(self, features: np.ndarray | sparse.csr_matrix) -> np.ndarray:
        """Return each feature's largest absolute correlation with a contrast, times sqrt(subjects).

        `features` has shape (samples, features). The score is 0 for a feature in fewer than
        `_MIN_CARRIERS` subjects, which would often be extreme by chance.
        """
        if sparse.issparse(features):
            return self._compute_block_z_scores(features)
        # In blocks that stay in the processor's cache.
        blocks = np.array_split(features, features.size // _CELL_BATCH_SIZE + 1, axis=1)
        return np.concatenate(
            [self._compute_block_z_scores(block.astype(float)) for block in blocks]
        )

    def _compute_block_z_scores(self, features: np.ndarray | sparse.csr_matrix) -> np.ndarray:
        between_squares = (
            _square_elements(self._stratum_mean_matrix @ features).T @ self.stratum_weights
        )
        within_squares = _square_elements(features).T @ self.weights - between_squares
        label_variance = self.weights @ np.square(self.contrasts) / self.weights.sum()
        products = np.abs(features.T @ (self.weights[:, None] * self.contrasts))
        scores = products / np.sqrt(np.outer(within_squares.clip(0) + 1e-6, label_variance + 1e-12))
        carrier_counts = (features != 0).T @ self.weights
        return np.asarray(scores.max(axis=1) * (carrier_counts >= _MIN_CARRIERS))

    def estimate_effects(self, features: np.ndarray) -> pd.DataFrame:
        """Return each feature's coefficient on the contrast with the largest t statistic.

        `features` has shape (samples, features). The columns are `contrast`, `effect`, its 95%
        confidence interval from `low` to `high`, the t statistic `strength`, and `p`. The last two
        use only the samples that have the feature if that gives a larger statistic, as when a taxon
        changes in abundance but not in prevalence. `p` is corrected for both selections.
        """
        degrees_of_freedom = max(self.subject_indices.max() - len(self.stratum_weights), 1)
        coefficients, standard_errors = self._fit_contrasts(
            self.center_within_strata(features), degrees_of_freedom
        )
        best_indices = (coefficients / standard_errors).argmax(axis=0), np.arange(features.shape[1])
        effect, standard_error = coefficients[best_indices], standard_errors[best_indices]
        is_present = features != 0
        nonzero_means = (self._stratum_mean_matrix @ features) / (
            self._stratum_mean_matrix @ is_present
        ).clip(1e-12)
        coefficients, standard_errors = self._fit_contrasts(
            is_present * (features - nonzero_means[self.strata]), degrees_of_freedom
        )
        t_statistics = np.maximum(
            np.abs(effect) / standard_error,
            np.sign(effect) * (coefficients / standard_errors)[best_indices],
        )
        margin_of_error = special.stdtrit(degrees_of_freedom, 0.975) * standard_error
        p_values = (
            4 * special.stdtr(degrees_of_freedom, -t_statistics) * len(coefficients)
        )  # Two tests of two tails.
        return pd.DataFrame(
            {
                "contrast": best_indices[0],
                "effect": effect,
                "low": effect - margin_of_error,
                "high": effect + margin_of_error,
                "strength": t_statistics,
                "p": p_values.clip(max=1),
            }
        )

    def _fit_contrasts(
        self, centered_features: np.ndarray, degrees_of_freedom: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients and their standard errors, each (contrasts, features)."""
        fits = np.array(
            [self._fit_coefficients(centered_features, contrast) for contrast in self.contrasts.T]
        )
        return fits[:, 0], np.sqrt(
            fits[:, 1] * (self.subject_indices.max() + 1) / degrees_of_freedom
        ) + 1e-9

    def estimate_effects_by_stratum(
        self, features: sparse.csr_matrix, contrast_indices: np.ndarray
    ) -> np.ndarray:
        """Return each feature's coefficient on its contrast, shape (features, strata).

        It is NaN where the contrast is constant or too few subjects have the feature.
        """
        weighted_contrasts = self.weights[:, None] * self.contrasts
        coefficients = np.full((features.shape[1], len(self.stratum_weights)), np.nan)
        for stratum, column in enumerate(coefficients.T):
            in_stratum = self.strata == stratum
            products = (features[in_stratum].T @ weighted_contrasts[in_stratum])[
                np.arange(len(contrast_indices)), contrast_indices
            ]
            contrast_squares = (weighted_contrasts[in_stratum] * self.contrasts[in_stratum]).sum(
                axis=0
            )[contrast_indices]
            subject_abundances = (
                build_weighted_sum_matrix(
                    self.subject_indices[in_stratum], self.weights[in_stratum]
                )
                @ features[in_stratum]
            )
            is_estimable = (contrast_squares > 1e-9) & (
                subject_abundances.getnnz(axis=0) >= _MIN_CARRIERS_PER_STUDY
            )
            np.divide(products, contrast_squares, out=column, where=is_estimable)
        return coefficients

    def _fit_coefficients(
        self, centered_features: np.ndarray, contrast: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the least-squares coefficients, and the larger of two variance estimates.

        With imbalanced classes, the sandwich estimate is too small for a taxon that is absent from
        the minority class, and the pooled estimate for a taxon that occurs only in it.
        """
        subject_mean_matrix = build_weighted_sum_matrix(self.subject_indices, self.weights)
        contrast_squares = self.weights @ contrast**2
        if contrast_squares < 1e-9:
            return np.zeros(centered_features.shape[1]), np.zeros(centered_features.shape[1])
        coefficients = (self.weights * contrast) @ centered_features / contrast_squares
        residuals = centered_features - np.outer(contrast, coefficients)
        sandwich_variance = np.square(
            build_weighted_sum_matrix(self.subject_indices, self.weights * contrast) @ residuals
        ).sum(axis=0)
        subject_residuals = subject_mean_matrix @ residuals
        subject_contrast = subject_mean_matrix @ contrast
        between_variance = (
            np.square(subject_residuals).mean(axis=0) * np.square(subject_contrast).sum()
        )
        residual_variance = (
            self.weights
            @ np.square(residuals - subject_residuals[self.subject_indices])
            / len(subject_contrast)
        )
        within_variance = (
            residual_variance
            * np.square(self.weights * (contrast - subject_contrast[self.subject_indices])).sum()
        )
        return coefficients, np.maximum(
            sandwich_variance, between_variance + within_variance
        ) / contrast_squares**2


def compute_prior_variances(z_scores: np.ndarray) -> np.ndarray:
    """Return each feature's prior variance in a linear model: 0 unless its z-score is an outlier.

    An outlier exceeds the expected maximum of that many normal scores, scaled by the robust
    standard deviation of `z_scores`. So a label that shifts every feature slightly selects none.
    """
    positive_scores = z_scores[z_scores > 0]
    if len(positive_scores) < 2:
        return np.zeros(len(z_scores))
    robust_std = max(1, np.median(positive_scores) / _MAD_OF_NORMAL)
    expected_maximum = np.sqrt(2 * np.log(len(z_scores)))
    variances = np.square((z_scores / robust_std / expected_maximum - 1).clip(0))
    return np.asarray(variances / max(1, variances.sum()))


def _square_elements(values: np.ndarray | sparse.csr_matrix) -> np.ndarray | sparse.csr_matrix:
    return np.square(values) if isinstance(values, np.ndarray) else values.power(2)
