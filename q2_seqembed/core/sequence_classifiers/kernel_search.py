"""Nested cross-validation over kernels, solvers and penalties.

The inner and outer loops share their folds. A model fitted without folds a and b scores fold b when
a is the outer test fold, and vice versa. So 16 fits per candidate give nested 5-fold
cross-validation and the final selection.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

from ..base.runtime import Runtime, create_progress_bar
from ..learning.records import KernelChoice
from ..sequences.packed import Sequences
from .kernel_model import (
    EnsembleMember,
    KernelEnsemble,
    combine_by_majority_vote,
    decisions_to_probabilities,
)
from .kernels import GAPPED, LOCAL_ALIGNMENT, Kernel
from .search_results import KernelCandidateScore
from .settings import KernelSettings
from .solvers import SOLVERS

_DEFAULT_KMER_LENGTHS = [8, 10, 12, 16]
_DEFAULT_PENALTIES = [1e-5, 1e-4, 1e-3]
_ENSEMBLE_SIZE = 3


class KernelCandidate(NamedTuple):
    """One combination of kernels, solver and penalty, with its decision values.

    `outer_decisions[row]` is from the fit without the row's fold, and `inner_decisions[fold, row]`
    from the fit without `fold` too. `weights` and `intercepts` are fitted to all rows.
    """

    kernels: list[Kernel]
    solver: str
    penalty: float
    outer_decisions: np.ndarray
    inner_decisions: np.ndarray
    weights: np.ndarray
    intercepts: np.ndarray

    @property
    def kernel_name(self) -> str:
        return " + ".join(kernel.name for kernel in self.kernels)


@dataclass(frozen=True, eq=False)
class KernelSearch:
    """The ensemble that a nested search selected, and the search's cross-validation results."""

    ensemble: KernelEnsemble
    hyperparameters: list[KernelChoice]
    out_of_fold_probabilities: (
        np.ndarray
    )  # Shape (sequences, classes), from a search without the row's fold.
    inner_error_counts: (
        np.ndarray
    )  # Per fold, the selected ensemble's misclassifications in that search.
    error_count: int  # The final ensemble's misclassifications in cross-validation.
    candidate_scores: list[KernelCandidateScore]

    @classmethod
    def from_nested_cv(
        cls,
        sequences: Sequences,
        targets: np.ndarray,
        class_count: int,
        fold_indices: np.ndarray,
        fold_count: int,
        settings: KernelSettings,
        runtime: Runtime,
    ) -> KernelSearch:
        """Run the nested search. `targets` and `fold_indices` have one index per sequence."""
        signs = np.where(np.eye(class_count)[targets], 1.0, -1.0)
        if class_count == 2:
            signs = signs[:, 1:]  # One decision value covers both classes.
        candidates = list(
            _fit_candidates(sequences, signs, fold_indices, fold_count, settings, runtime)
        )
        ensemble_size = _ENSEMBLE_SIZE if settings.estimator == "vote" else 1
        out_of_fold_probabilities = np.empty((len(targets), class_count))
        inner_error_counts = np.zeros(fold_count)
        for fold in range(fold_count):
            test_mask = fold_indices == fold
            inner_decisions = [
                candidate.inner_decisions[fold, ~test_mask] for candidate in candidates
            ]
            selection = _EnsembleSelection.from_decisions(
                inner_decisions, targets[~test_mask], ensemble_size
            )
            inner_error_counts[fold] = selection.error_count
            out_of_fold_probabilities[test_mask] = selection.predict_probabilities(
                [candidate.outer_decisions[test_mask] for candidate in candidates]
            )
        selection = _EnsembleSelection.from_decisions(
            [candidate.outer_decisions for candidate in candidates], targets, ensemble_size
        )
        selected = [(candidates[index], scale) for index, scale in selection.scales.items()]
        candidate_scores = [
            KernelCandidateScore(
                kernel=candidate.kernel_name,
                family=candidate.kernels[0].family if len(candidate.kernels) == 1 else "sum",
                k=candidate.kernels[0].k if len(candidate.kernels) == 1 else 0,
                solver=candidate.solver,
                penalty=candidate.penalty,
                accuracy=float(
                    (
                        decisions_to_probabilities(candidate.outer_decisions, 1).argmax(axis=1)
                        == targets
                    ).mean()
                ),
            )
            for candidate in candidates
        ]
        ensemble = KernelEnsemble(
            sequences,
            [
                EnsembleMember(candidate.kernels, candidate.weights, candidate.intercepts, scale)
                for candidate, scale in selected
            ],
        )
        hyperparameters = [
            KernelChoice(candidate.solver, candidate.penalty, candidate.kernel_name)
            for candidate, _ in selected
        ]
        return cls(
            ensemble,
            hyperparameters,
            out_of_fold_probabilities,
            inner_error_counts,
            selection.error_count,
            candidate_scores,
        )


@dataclass(frozen=True)
class _EnsembleSelection:
    """The candidates with the lowest log loss, and their ensemble's misclassification count."""

    scales: dict[int, float]  # The decision scale by candidate index, best candidate first.
    error_count: int = 0

    @classmethod
    def from_decisions(
        cls, decisions: list[np.ndarray], targets: np.ndarray, ensemble_size: int
    ) -> _EnsembleSelection:
        """Select `ensemble_size` candidates, given each candidate's `decisions` for `targets`."""
        scales, losses = zip(
            *(_fit_decision_scale(values, targets) for values in decisions), strict=True
        )
        best_indices = sorted(range(len(decisions)), key=losses.__getitem__)[:ensemble_size]
        selection = cls({index: scales[index] for index in best_indices})
        predicted_classes = selection.predict_probabilities(decisions).argmax(axis=1)
        return cls(selection.scales, error_count=int((predicted_classes != targets).sum()))

    def predict_probabilities(self, decisions: list[np.ndarray]) -> np.ndarray:
        """Return the ensemble's probabilities, given the `decisions` of all candidates."""
        selected = self.scales.items()
        return combine_by_majority_vote(
            [decisions_to_probabilities(decisions[index], scale) for index, scale in selected]
        )


def build_base_kernels(settings: KernelSettings) -> list[Kernel]:
    """Return an unfitted kernel for each family and k in `settings`."""
    kernels = []
    for family in dict.fromkeys(settings.kernels or [GAPPED]):
        wildcards = settings.wildcards if family == GAPPED else 0
        for k in (
            [0] if family == LOCAL_ALIGNMENT else sorted(set(settings.k or _DEFAULT_KMER_LENGTHS))
        ):
            if wildcards and k <= wildcards:
                raise ValueError(
                    f"With k={k} and wildcards={wildcards}, no base of a k-mer would have to "
                    "match. Increase k, or set kernels to spectrum."
                )
            kernels.append(
                Kernel(
                    family, k, wildcards, settings.beta, settings.both_strands, settings.normalize
                )
            )
    return kernels


def _iter_gram_matrices(
    sequences: Sequences, settings: KernelSettings, runtime: Runtime
) -> Iterator[tuple[list[Kernel], np.ndarray]]:
    """Yield the kernels and Gram matrix of each base kernel, then of the running mean.

    Each base kernel's matrix is computed once.
    """
    fitted_kernels = []
    gram_sum = np.zeros((len(sequences), len(sequences)), np.float32)
    for base_kernel in build_base_kernels(settings):
        kernel, gram = base_kernel.fit_gram_matrix(sequences, runtime)
        yield [kernel], gram
        fitted_kernels.append(kernel)
        gram_sum += gram
        if len(fitted_kernels) > 1:
            yield list(fitted_kernels), gram_sum / len(fitted_kernels)


def _fit_candidates(
    sequences: Sequences,
    signs: np.ndarray,
    fold_indices: np.ndarray,
    fold_count: int,
    settings: KernelSettings,
    runtime: Runtime,
) -> Iterator[KernelCandidate]:
    """Yield a cross-validated candidate for each kernel, solver and penalty.

    `signs` holds the one-versus-rest targets as -1 or 1, shape (sequences, decision columns).
    """
    solvers = list(SOLVERS) if settings.estimator == "vote" else [settings.estimator]
    grid = list(product(solvers, sorted(set(settings.penalties or _DEFAULT_PENALTIES))))
    excluded_fold_sets = [
        excluded_folds
        for size in (0, 1, 2)
        for excluded_folds in combinations(range(fold_count), size)
    ]
    outer_runtime, inner_runtime = runtime.split_workers(
        len(excluded_fold_sets), 20 * len(fold_indices) ** 2
    )
    fits_per_grid_point = (2 * len(build_base_kernels(settings)) - 1) * len(excluded_fold_sets)
    with create_progress_bar("Searching", fits_per_grid_point * len(grid), "fits") as progress_bar:
        for kernels, gram in _iter_gram_matrices(sequences, settings, runtime):
            outer_decisions = np.zeros((len(grid), *signs.shape))
            inner_decisions = np.zeros((len(grid), fold_count, *signs.shape))
            fit_without_folds = partial(_fit_grid, gram, signs, fold_indices, grid)
            with threadpool_limits(inner_runtime.worker_count):
                solutions = outer_runtime.map(fit_without_folds, excluded_fold_sets)
                for excluded_folds, (weights, intercepts, decisions) in zip(
                    excluded_fold_sets, solutions, strict=True
                ):
                    if not excluded_folds:
                        final_weights, final_intercepts = weights, intercepts
                    elif len(excluded_folds) == 1:
                        test_mask = fold_indices == excluded_folds[0]
                        outer_decisions[:, test_mask] = decisions[:, test_mask]
                    for outer_fold, inner_fold in permutations(excluded_folds, 2):
                        test_mask = fold_indices == inner_fold
                        inner_decisions[:, outer_fold, test_mask] = decisions[:, test_mask]
                    progress_bar.update(len(grid))
            for grid_index, (solver, penalty) in enumerate(grid):
                yield KernelCandidate(
                    kernels=kernels,
                    solver=solver,
                    penalty=penalty,
                    outer_decisions=outer_decisions[grid_index],
                    inner_decisions=inner_decisions[grid_index],
                    weights=final_weights[grid_index],
                    intercepts=final_intercepts[grid_index],
                )


def _fit_grid(
    gram: np.ndarray,
    signs: np.ndarray,
    fold_indices: np.ndarray,
    grid: list[tuple[str, float]],
    excluded_folds: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit each (solver, penalty) of `grid` without the rows in `excluded_folds`.

    Return the weights, intercepts and decision values, each with `grid` as its first axis. Decision
    values are computed only for the excluded rows.
    """
    train_mask = ~np.isin(fold_indices, excluded_folds)
    train_gram = gram[np.ix_(train_mask, train_mask)].astype(float)
    weights = np.zeros((len(grid), *signs.shape))
    intercepts = np.zeros((len(grid), signs.shape[1]))
    for grid_index, (solver, penalty) in enumerate(grid):
        for column, train_signs in enumerate(signs[train_mask].T):
            if len(np.unique(train_signs)) < 2:
                # Only one sign occurs, so fit nothing and predict that sign.
                intercepts[grid_index, column] = 3 * train_signs[:1].sum()
            else:
                solution = SOLVERS[solver](train_gram, train_signs, penalty)
                weights[grid_index, train_mask, column], intercepts[grid_index, column] = solution
    decisions = np.zeros(weights.shape)
    decisions[:, ~train_mask] = gram[~train_mask].astype(float) @ weights + intercepts[:, None]
    return weights, intercepts, decisions


def _fit_decision_scale(decisions: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Return the scale of `decisions` that minimizes the penalized log loss, and that loss.

    The log loss ranks candidates with less variance than accuracy does.
    """

    def compute_loss(log_scale: float) -> float:
        class_probabilities = decisions_to_probabilities(decisions, np.exp(log_scale))
        target_probabilities = class_probabilities[np.arange(len(targets)), targets]
        return float(0.1 * log_scale**2 - np.log(target_probabilities + 1e-12).sum())

    optimum = optimize.minimize_scalar(
        compute_loss, bounds=(-7, 7), method="bounded", options={"xatol": 0.01}
    )
    return float(np.exp(optimum.x)), float(optimum.fun)
