"""Prediction metrics, on the observed data and on bootstrap resamples of the subjects."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .design import Design

MAX_REPORTED_CLASSES = 20  # Above this, per-class curves and AUCs are not reported.
_MIN_STUDY_SUBJECTS = 5  # Subjects in its second largest class.

AUC, AUC_WITHIN_STUDIES = "AUC", "Mean AUC within studies"
ACCURACY, BALANCED_ACCURACY = "Accuracy", "Balanced accuracy"
R2, MEAN_ABSOLUTE_ERROR = "R²", "Mean absolute error"


def select_primary_metric(design: Design, classes: list[str]) -> str:
    """Return the name of the primary metric for `design` and a model with `classes`."""
    if design.numeric:
        return R2
    if len(classes) > MAX_REPORTED_CLASSES or len(design.classes) < 2:
        return ACCURACY
    if design.studies is not None and not design.has_one_label_per_study:
        # Pooled over studies, an AUC rewards telling the studies apart.
        return AUC_WITHIN_STUDIES
    return AUC


def estimate_primary_metric(
    design: Design, classes: list[str], outputs: np.ndarray, seed: int | None = None
) -> Estimate:
    """Return the primary metric of `outputs`, shape (items, outputs).

    The confidence interval is NaN if `seed` is None.
    """
    scoring_design = design.to_scoring_design()
    scorer = Scorer.from_design(scoring_design, scoring_design.encode_targets(classes), seed)
    return Estimate.from_bootstrap_scores(
        scorer.compute_metric(
            select_primary_metric(design, classes), design.average_by_subject(outputs)
        )
    )


def find_small_studies(design: Design) -> list[str]:
    """Return the studies that are too small for a reliable AUC, or none if all of them are."""
    if design.studies is None or design.numeric:
        return []
    study_designs = {
        name: design.take(rows)
        for name, rows in design.studies.groupby(design.studies).indices.items()
    }
    unit_counts = {
        name: study_design.count_independent_units()
        for name, study_design in study_designs.items()
        if len(study_design.classes) > 1
    }
    small_names = [
        name for name, unit_count in unit_counts.items() if unit_count < _MIN_STUDY_SUBJECTS
    ]
    return small_names if len(small_names) < len(unit_counts) else []


class Estimate(NamedTuple):
    """A value with its 95% percentile bootstrap interval; NaN where it is undefined."""

    value: float
    low: float
    high: float

    @classmethod
    def from_bootstrap_scores(cls, scores: np.ndarray) -> Estimate:
        """Summarize `scores`: the observed score, followed by that of each resample."""
        resampled = scores[1:][np.isfinite(scores[1:])]
        low, high = np.percentile(resampled, [2.5, 97.5]) if len(resampled) else (np.nan, np.nan)
        return cls(float(scores[0]), float(low), float(high))


class Scorer:
    """Computes metrics as arrays of shape (1 + resamples,), with the observed score first.

    All metrics share the resamples, so the difference of two scores is a paired comparison.
    `outputs` has shape (items, outputs): class probabilities, or one column of predicted values.
    """

    def __init__(self, targets: np.ndarray, weights: np.ndarray, studies: np.ndarray | None):
        self.targets, self.weights, self.studies = targets, weights, studies

    @classmethod
    def from_design(cls, design: Design, targets: np.ndarray, seed: int | None = None) -> Scorer:
        """Return a scorer that weights subjects equally. It has no resamples if `seed` is None."""
        subject_indices, rng = design.subject_indices, np.random.default_rng(seed)
        subject_count = subject_indices.max() + 1
        resample_count = int(np.clip(1e7 / len(subject_indices), 200, 1000))
        weights = np.ones(
            (1 if seed is None else resample_count + 1, len(subject_indices)), np.float32
        )
        for resample in weights[1:]:
            resample[:] = np.bincount(
                rng.integers(subject_count, size=subject_count), minlength=subject_count
            )[subject_indices]
        weights *= design.weights
        scored_studies = design.studies
        if scored_studies is not None:
            scored_studies = pd.factorize(
                scored_studies.mask(scored_studies.isin(find_small_studies(design)))
            )[0]
        return cls(targets, weights, scored_studies)

    def compute_metric(self, metric: str, outputs: np.ndarray) -> np.ndarray:
        return {
            AUC: self.compute_auc,
            AUC_WITHIN_STUDIES: self.compute_auc_within_studies,
            ACCURACY: self.compute_accuracy,
            BALANCED_ACCURACY: self.compute_balanced_accuracy,
            R2: self.compute_r_squared,
            MEAN_ABSOLUTE_ERROR: self.compute_mean_absolute_error,
        }[metric](outputs)

    def select_rows(self, rows: np.ndarray) -> Scorer:
        """Return a scorer of the items that `rows` selects, with the same resamples."""
        return Scorer(self.targets[rows], self.weights[:, rows], None)

    def compute_class_auc(self, scores: np.ndarray, target: int) -> np.ndarray:
        """Return the one-vs-rest AUC of `scores` for the class `target`. A tie counts half."""
        score_ranks = np.unique(scores, return_inverse=True)[1]
        positives = self._sum_by_bin(score_ranks, self.targets == target)
        negatives = self._sum_by_bin(score_ranks, self.targets != target)
        concordant_pairs = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
        return _divide_or_nan(concordant_pairs, positives.sum(axis=1) * negatives.sum(axis=1))

    def compute_auc(self, outputs: np.ndarray) -> np.ndarray:
        """Return the mean one-vs-rest AUC of the classes that are present."""
        present_classes = np.unique(self.targets)[: 1 if outputs.shape[1] == 2 else None]
        return _average_defined(
            [self.compute_class_auc(outputs[:, target], target) for target in present_classes]
        )

    def compute_auc_within_studies(self, outputs: np.ndarray) -> np.ndarray:
        """Return the mean AUC of the studies that have two classes or more, and are not small."""
        assert self.studies is not None
        study_masks = (self.studies == study for study in range(self.studies.max() + 1))
        return _average_defined(
            [self.select_rows(mask).compute_auc(outputs[mask]) for mask in study_masks]
        )

    def compute_accuracy(self, outputs: np.ndarray) -> np.ndarray:
        return self._average_over_items(outputs.argmax(axis=1) == self.targets)

    def compute_balanced_accuracy(self, outputs: np.ndarray) -> np.ndarray:
        correct_weights = self._sum_by_bin(self.targets, outputs.argmax(axis=1) == self.targets)
        return _average_defined(
            _divide_or_nan(correct_weights, self._sum_by_bin(self.targets, np.ones(len(outputs)))).T
        )

    def compute_mean_absolute_error(self, outputs: np.ndarray) -> np.ndarray:
        return self._average_over_items(np.abs(outputs[:, 0] - self.targets))

    def compute_r_squared(self, outputs: np.ndarray) -> np.ndarray:
        centered_targets = self.targets - self.targets.mean()
        variance = (
            self._average_over_items(centered_targets**2)
            - self._average_over_items(centered_targets) ** 2
        )
        variance[variance < 1e-9 * centered_targets.var()] = 0
        return 1 - _divide_or_nan(
            self._average_over_items((outputs[:, 0] - self.targets) ** 2), variance
        )

    def _average_over_items(self, values: np.ndarray) -> np.ndarray:
        return _divide_or_nan(
            self.weights @ values.astype(float), self.weights.sum(axis=1, dtype=float)
        )

    def _sum_by_bin(self, bins: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the weighted sum of `values` in each bin, shape (1 + resamples, bins)."""
        bin_matrix = sparse.csr_matrix((values.astype(float), (bins, np.arange(len(bins)))))
        return np.asarray(bin_matrix @ self.weights.T).T


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(
        numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator > 0
    )


def _average_defined(scores: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Return the mean of `scores` along axis 0, ignoring NaN."""
    return _divide_or_nan(np.nansum(scores, axis=0), np.isfinite(scores).sum(axis=0))
