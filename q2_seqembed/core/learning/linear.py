"""L2-penalised logistic and ridge regression, for far more features than samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, special

from ..base.storage import Bundle

_ABSENT_CLASS_SCORE = -30.0  # The score of a class that the training set lacks.
_MAX_GRAM_ROWS = 750  # With more rows, making a Gram matrix costs more than it saves.

# From the rows' scores to their loss, and its gradient.
LossFunction = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Scores are `features @ coefficients + intercepts`.

    `coefficients` has shape (features, outputs): a column per class, or one for regression.
    """

    coefficients: np.ndarray
    intercepts: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of features and of outputs."""
        return tuple(self.coefficients.shape)

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.coefficients + self.intercepts)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return class probabilities, or a regression's values, shape (samples, outputs)."""
        scores = self.compute_scores(features)
        return special.softmax(scores, axis=1) if len(self.intercepts) > 1 else scores

    def to_bundle(self) -> Bundle:
        return Bundle(arrays={"slopes": self.coefficients, "intercepts": self.intercepts})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> LinearModel:
        coefficients = bundle.get_array("slopes", np.floating, None, None)
        return cls(coefficients, bundle.get_array("intercepts", np.floating, coefficients.shape[1]))


class ScaledFeatures:
    """A (samples, features) matrix, scaled once for any number of weighted fits.

    Each feature is divided by its standard deviation plus three times the median one, so that rare
    taxa contribute without their noise dominating, and multiplied by `emphasis`. The mean squared
    row norm becomes 1, so one penalty suits every encoder. `prior_variance` then relaxes the
    penalty on some features, as a second copy with that variance would.
    """

    def __init__(
        self,
        features: np.ndarray,
        weights: np.ndarray | None = None,
        emphasis: np.ndarray | float = 1,
        prior_variance: np.ndarray | float = 0,
    ):
        self.weights = np.ones(len(features)) if weights is None else weights
        normalized_weights = self.weights / self.weights.sum()
        self.scaled = features.astype(float)
        self.center = normalized_weights @ self.scaled
        self.scaled -= self.center
        deviations = np.sqrt(np.einsum("i,ij,ij->j", normalized_weights, self.scaled, self.scaled))
        scale = emphasis / (deviations + 3 * np.median(deviations) + 1e-12)
        scale /= np.linalg.norm(scale * deviations) or 1
        self.scale = np.sqrt(scale**2 + prior_variance / (deviations**2 + 1e-12))
        self.scaled *= self.scale
        # With fewer rows than columns, the rows' Gram matrix poses the same problem, smaller.
        self.is_wide = len(features) < features.shape[1]
        self.is_large = len(features) > _MAX_GRAM_ROWS

    def fit_logistic(
        self, targets: np.ndarray, class_count: int, c_values: Sequence[float]
    ) -> list[LinearModel]:
        """Return a class-balanced model for each inverse regularization in ascending `c_values`."""
        present_classes, targets = np.unique(targets, return_inverse=True)
        class_weights = np.bincount(targets, self.weights)[targets]
        weights = self.weights * self.weights.sum() / (len(present_classes) * class_weights)
        # Two classes have one score between them, and so half the penalty of two scores.
        class_coding = (
            np.array([[-0.5, 0.5]]) if len(present_classes) == 2 else np.eye(len(present_classes))
        )
        weighted_one_hot = np.eye(len(present_classes))[:, targets] * weights

        def compute_loss(coded_scores: np.ndarray) -> tuple[float, np.ndarray]:
            scores = class_coding.T @ coded_scores.T
            scores -= scores.max(axis=0)
            odds = np.exp(scores)
            totals = odds.sum(axis=0)
            gradient = (class_coding @ (odds * (weights / totals) - weighted_one_hot)).T
            return weights @ np.log(totals) - np.vdot(weighted_one_hot, scores), gradient

        models = []
        for coded_coefficients, coded_intercepts in self._optimize_path(
            compute_loss, 1 / 8, len(class_coding), c_values
        ):
            coefficients = np.zeros((len(coded_coefficients), class_count))
            intercepts = np.full(class_count, _ABSENT_CLASS_SCORE)
            coefficients[:, present_classes] = coded_coefficients @ class_coding
            intercepts[present_classes] = coded_intercepts @ class_coding
            models.append(self._unscale_model(coefficients, intercepts))
        return models

    def fit_ridge(self, targets: np.ndarray, c_values: Sequence[float]) -> list[LinearModel]:
        """Return a model for each inverse regularization in ascending `c_values`."""
        targets = targets.reshape(len(targets), -1)
        means = np.average(targets, axis=0, weights=self.weights)
        if self.is_large:
            return self._fit_ridge_iteratively(targets - means, means, c_values)
        sqrt_weights = np.sqrt(self.weights)[:, None]
        rows, right_hand_side = self.scaled * sqrt_weights, (targets - means) * sqrt_weights
        # One Gram matrix serves every C; scikit-learn's `Ridge` would make it for each.
        gram = rows @ rows.T if self.is_wide else rows.T @ rows
        if not self.is_wide:
            right_hand_side = rows.T @ right_hand_side
        models = []
        for c_value in c_values:
            cholesky_factor = linalg.cho_factor(gram + np.eye(len(gram)) / c_value)
            solution = linalg.cho_solve(cholesky_factor, right_hand_side)
            models.append(
                self._unscale_model(rows.T @ solution if self.is_wide else solution, means)
            )
        return models

    def fit_path(
        self, targets: np.ndarray, class_count: int, c_values: Sequence[float]
    ) -> list[LinearModel]:
        """Call `fit_logistic`, or `fit_ridge` with an equivalent penalty if `class_count` is 0."""
        if class_count:
            return self.fit_logistic(targets, class_count, c_values)
        # Near even odds, the logistic loss is the squared error over four.
        return self.fit_ridge(targets, [c_value / 4 for c_value in c_values])

    def _fit_ridge_iteratively(
        self, centered_targets: np.ndarray, means: np.ndarray, c_values: Sequence[float]
    ) -> list[LinearModel]:
        target_std = centered_targets.std() or 1  # The optimizer's tolerance is absolute.
        weights = self.weights[:, None]

        def compute_loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
            residuals = scores - centered_targets / target_std
            gradient = weights * residuals
            return np.vdot(gradient, residuals) / 2, gradient

        path = self._optimize_path(compute_loss, 1, centered_targets.shape[1], c_values)
        return [self._unscale_model(target_std * coefficients, means) for coefficients, _ in path]

    def _optimize_path(
        self,
        data_loss: LossFunction,
        curvature: float,
        output_count: int,
        c_values: Sequence[float],
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the coefficients and intercepts for each of `c_values`, with warm starts."""
        rows, is_factored = self.scaled, self.is_wide and not self.is_large
        if self.is_large:
            rows = rows.astype(np.float32)  # Memory bandwidth limits each iteration.
        elif is_factored:
            rows = linalg.cholesky(rows @ rows.T + 1e-8 * np.eye(len(rows)), lower=True)
        solution = np.zeros((rows.shape[1] + 1, output_count))
        for c_value in c_values:
            solution = _minimize_penalized_loss(rows, data_loss, curvature, c_value, solution)
            coefficients = solution[:-1]
            if is_factored:
                coefficients = self.scaled.T @ linalg.solve_triangular(
                    rows, coefficients, "T", lower=True
                )
            yield coefficients, solution[-1]

    def _unscale_model(self, coefficients: np.ndarray, intercepts: np.ndarray) -> LinearModel:
        """Return the equivalent model on unscaled features."""
        coefficients = coefficients * self.scale[:, None]
        return LinearModel(coefficients, intercepts - self.center @ coefficients)


def _minimize_penalized_loss(
    rows: np.ndarray,
    data_loss: LossFunction,
    curvature: float,
    c_value: float,
    initial_solution: np.ndarray,
) -> np.ndarray:
    """Return the coefficients and a last row of intercepts, shape (features + 1, outputs).

    `curvature` is the typical second derivative of `data_loss`. Reimplemented because
    cross-validation runs a hundred small fits in threads, and scikit-learn's input checks took
    longer than those fits and held the GIL.
    """
    # Preconditioning equalizes the parameters' curvature, which saves a third of the iterations.
    column_squares = np.einsum("ij,ij->j", rows, rows)
    preconditioner = (
        np.append(column_squares * curvature + 1 / c_value, len(rows) * curvature)[:, None] ** -0.5
    )

    def compute_objective(flat_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flat_parameters.reshape(initial_solution.shape) * preconditioner
        coefficients, intercepts = parameters[:-1], parameters[-1]
        loss, score_gradient = data_loss(rows @ coefficients.astype(rows.dtype) + intercepts)
        coefficient_gradient = rows.T @ score_gradient.astype(rows.dtype) + coefficients / c_value
        gradient = np.vstack([coefficient_gradient, score_gradient.sum(axis=0)])
        return loss + np.vdot(coefficients, coefficients) / (2 * c_value), (
            gradient * preconditioner
        ).ravel()

    initial_parameters = (initial_solution / preconditioner).ravel()
    result = optimize.minimize(
        compute_objective, initial_parameters, jac=True, method="L-BFGS-B", options={"ftol": 1e-8}
    )
    rows = np.empty(0)  # scipy leaves the closure in a reference cycle, which would keep `rows`.
    return np.asarray(result.x.reshape(initial_solution.shape) * preconditioner)
