"""Kernel logistic regression, C-SVM and 2-SVM, behind one interface.

Each takes `gram` of shape (n, n) and `signs` of -1 and 1, and minimizes the mean loss plus a
multiple of `penalty` times the squared norm. It returns the weights, shape (n,), and the intercept
of the decision function `gram @ weights + intercept`.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize, special

_MAX_ITERATIONS = 100
_TOLERANCE = 1e-7  # On a step's predicted decrease of the objective, relative to the objective.


def fit_kernel_logistic(
    gram: np.ndarray, signs: np.ndarray, penalty: float
) -> tuple[np.ndarray, float]:
    """Minimize the log loss plus `penalty / 2` times the squared norm.

    The intercept is the weight of a constant added to `gram`. A tiny `penalty` or a singular `gram`
    needs this form of Newton's method, which never divides by a vanishing curvature and has an
    exact line search.
    """
    ridge = len(signs) * penalty
    weights = np.zeros(len(signs))
    decisions = np.zeros(len(signs))
    system = _NewtonSystem(np.asarray(gram, float), ridge)
    for _ in range(_MAX_ITERATIONS):
        error_probabilities = special.expit(-signs * decisions)
        residual = signs * error_probabilities - ridge * weights
        sqrt_curvatures = np.sqrt(error_probabilities * (1 - error_probabilities))
        step = (
            residual
            - sqrt_curvatures
            * system.solve(sqrt_curvatures, sqrt_curvatures * system.multiply_gram(residual))
        ) / ridge
        decision_step = system.multiply_gram(step)
        objective = np.logaddexp(0, -signs * decisions).sum() + ridge / 2 * weights @ decisions
        if residual @ decision_step < _TOLERANCE * objective:
            break
        step_size = _find_step_size(
            signs * decisions,
            signs * decision_step,
            ridge * weights @ decision_step,
            ridge * step @ decision_step,
        )
        weights, decisions = weights + step_size * step, decisions + step_size * decision_step
    return weights, float(weights.sum())


def _find_step_size(
    margins: np.ndarray, margin_step: np.ndarray, linear_term: float, quadratic_term: float
) -> float:
    """Return the step size in [0, 64] that minimizes the objective along `margin_step`.

    `linear_term + step_size * quadratic_term` is the derivative of the penalty.
    """

    def compute_derivative(step_size: float) -> float:
        return float(
            linear_term
            + step_size * quadratic_term
            - special.expit(-margins - step_size * margin_step) @ margin_step
        )

    if compute_derivative(0) >= 0:
        return 0
    return (
        64
        if compute_derivative(64) <= 0
        else float(optimize.brentq(compute_derivative, 0, 64, xtol=1e-4))
    )


class _NewtonSystem:
    """The linear system (R (gram + 1) R + ridge I) x = rhs, where R = diag(sqrt_curvatures).

    It is solved by conjugate gradients while they cost less than a factorization, and by Cholesky
    factorization after that.
    """

    def __init__(self, gram: np.ndarray, ridge: float):
        self.gram = gram
        self.ridge = ridge
        # Rounding error is divided by `ridge`, so a tiny one needs the direct solver.
        self.use_iterative_solver = ridge > 1e-4 * (gram.diagonal().mean() + 1)

    def multiply_gram(self, vector: np.ndarray) -> np.ndarray:
        """Return (gram + 1) @ `vector`."""
        return np.asarray(linalg.blas.dsymv(1, self.gram.T, vector) + vector.sum())

    def solve(self, sqrt_curvatures: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        solution = (
            self._solve_conjugate_gradients(sqrt_curvatures, rhs)
            if self.use_iterative_solver
            else None
        )
        if solution is not None:
            return solution
        self.use_iterative_solver = False
        # A sequence with a large margin has no curvature, and is dropped from the system.
        active = sqrt_curvatures**2 * (self.gram.diagonal() + 1) > 1e-6 * self.ridge
        matrix = self.gram.copy() if active.all() else self.gram[np.ix_(active, active)]
        matrix += 1
        matrix *= sqrt_curvatures[active]
        matrix *= sqrt_curvatures[active, None]
        matrix.flat[:: len(matrix) + 1] += self.ridge
        solution = np.zeros(len(sqrt_curvatures))
        try:
            factor = linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError:
            raise ValueError(
                "A value in penalties is too small for a stable solution. Use larger penalties."
            ) from None
        solution[active] = linalg.cho_solve(factor, rhs[active], check_finite=False)
        return solution

    def _solve_conjugate_gradients(
        self, sqrt_curvatures: np.ndarray, rhs: np.ndarray
    ) -> np.ndarray | None:
        """Return the solution, or None if it does not converge within n / 20 iterations."""
        solution = np.zeros(len(sqrt_curvatures))
        residual = rhs.copy()
        direction = rhs.copy()
        squared_norm = residual @ residual
        tolerance = (
            squared_norm
            * (1e-2 * self.ridge / (self.ridge + sqrt_curvatures @ sqrt_curvatures)) ** 2
        )
        for _ in range(len(sqrt_curvatures) // 20):
            if squared_norm <= tolerance:
                return solution
            product = (
                sqrt_curvatures * self.multiply_gram(sqrt_curvatures * direction)
                + self.ridge * direction
            )
            step_size = squared_norm / (direction @ product)
            solution += step_size * direction
            residual -= step_size * product
            previous_squared_norm = squared_norm
            squared_norm = residual @ residual
            direction = residual + squared_norm / previous_squared_norm * direction
        return None


def fit_hinge_svm(gram: np.ndarray, signs: np.ndarray, penalty: float) -> tuple[np.ndarray, float]:
    """Minimize the hinge loss, using scikit-learn's SVC with C = 1 / (2 n penalty)."""
    return _fit_svc(gram, signs, 1 / (2 * len(signs) * penalty))


def fit_squared_hinge_svm(
    gram: np.ndarray, signs: np.ndarray, penalty: float
) -> tuple[np.ndarray, float]:
    """Minimize the squared hinge loss, as a hard-margin SVM on `gram` plus a ridge."""
    regularized_gram = np.array(gram, float)
    regularized_gram.flat[:: len(signs) + 1] += len(signs) * penalty
    return _fit_svc(regularized_gram, signs, 1e12)


def _fit_svc(
    gram: np.ndarray, signs: np.ndarray, inverse_regularization: float
) -> tuple[np.ndarray, float]:
    from sklearn.svm import SVC

    model = SVC(C=inverse_regularization, kernel="precomputed").fit(gram, signs)
    weights = np.zeros(len(signs))
    weights[model.support_] = model.dual_coef_[0]
    return weights, float(model.intercept_[0])


SOLVERS: dict[str, Callable[[np.ndarray, np.ndarray, float], tuple[np.ndarray, float]]] = {
    "logistic": fit_kernel_logistic,
    "svm": fit_hinge_svm,
    "2-svm": fit_squared_hinge_svm,
}
