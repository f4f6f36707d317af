"""Scores for each study, and detection of a study-wide shift in its predictions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..learning.dependence import compute_concordance
from ..learning.metrics import Estimate
from .comparison import MAIN_MODEL, Evaluation

_MIN_SUBJECT_COUNT = 5  # Per class, to use its sensitivity; doubled for a regression.
_MIN_SENSITIVITY_GAP = 0.6
_MIN_OVERPREDICTED_FRACTION = 0.25
_MAX_MEAN_ERROR = 0.5  # In standard deviations of the study's true values.


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyClassificationScores:
    """Classification scores of one study, or of all samples if `name` is None.

    The arrays have shape (class_count,).
    """

    name: str | None
    sample_count: int
    scored_count: int  # The number of scored samples or subjects.
    auc: Estimate
    balanced_accuracy: Estimate
    true_counts: np.ndarray
    predicted_counts: np.ndarray
    is_shifted: bool  # Whether one class is overpredicted and another has low sensitivity.


@dataclass(frozen=True, kw_only=True)
class StudyRegressionScores:
    """Regression scores of one study, or of all samples if `name` is None."""

    name: str | None
    sample_count: int
    scored_count: int  # The number of scored samples or subjects.
    r_squared: Estimate
    absolute_error: Estimate
    correlation: float  # Spearman's.
    mean_error: float
    is_shifted: bool  # Whether the mean error exceeds `_MAX_MEAN_ERROR`.


def score_classification_by_study(evaluation: Evaluation) -> list[StudyClassificationScores]:
    """Return the classification scores of each study."""
    results = []
    class_count = len(evaluation.predictions.classes)
    for name, row_indices in group_rows_by_study(evaluation).items():
        design, scorer = (
            evaluation.scored_design.take(row_indices),
            evaluation.scorer.select_rows(row_indices),
        )
        targets, outputs = (
            evaluation.targets[row_indices],
            evaluation.pooled_outputs[MAIN_MODEL][row_indices],
        )
        predicted_classes = outputs.argmax(axis=1)
        sensitivities = (
            pd.Series(predicted_classes == targets).groupby(design.labels.to_numpy()).mean()
        )
        reliable_sensitivities = sensitivities[
            design.count_subjects_by_class() >= _MIN_SUBJECT_COUNT
        ]
        true_counts, predicted_counts = (
            np.bincount(values, minlength=class_count) for values in (targets, predicted_classes)
        )
        is_skewed = (predicted_counts - true_counts).max() >= _MIN_OVERPREDICTED_FRACTION * len(
            row_indices
        ) or predicted_counts.max() >= 0.95 * len(row_indices)
        results.append(
            StudyClassificationScores(
                name=name,
                sample_count=_count_samples(evaluation, name),
                scored_count=len(row_indices),
                auc=Estimate.from_bootstrap_scores(scorer.compute_auc(outputs)),
                balanced_accuracy=Estimate.from_bootstrap_scores(
                    scorer.compute_balanced_accuracy(outputs)
                ),
                true_counts=true_counts,
                predicted_counts=predicted_counts,
                is_shifted=bool(
                    is_skewed
                    and reliable_sensitivities.max() - reliable_sensitivities.min()
                    >= _MIN_SENSITIVITY_GAP
                ),
            )
        )
    return results


def score_regression_by_study(evaluation: Evaluation) -> list[StudyRegressionScores]:
    """Return the regression scores of each study."""
    results = []
    for name, row_indices in group_rows_by_study(evaluation).items():
        design, scorer = (
            evaluation.scored_design.take(row_indices),
            evaluation.scorer.select_rows(row_indices),
        )
        targets, outputs = (
            evaluation.targets[row_indices],
            evaluation.pooled_outputs[MAIN_MODEL][row_indices],
        )
        mean_error = float(np.average(outputs[:, 0] - targets, weights=design.weights))
        has_enough_units = design.count_independent_units() >= 2 * _MIN_SUBJECT_COUNT
        results.append(
            StudyRegressionScores(
                name=name,
                sample_count=_count_samples(evaluation, name),
                scored_count=len(row_indices),
                r_squared=Estimate.from_bootstrap_scores(scorer.compute_r_squared(outputs)),
                absolute_error=Estimate.from_bootstrap_scores(
                    scorer.compute_mean_absolute_error(outputs)
                ),
                correlation=compute_concordance(
                    design, targets, outputs, np.zeros(len(row_indices)), False
                ).value,
                mean_error=mean_error,
                is_shifted=bool(
                    has_enough_units and abs(mean_error) > _MAX_MEAN_ERROR * targets.std()
                ),
            )
        )
    return results


def _count_samples(evaluation: Evaluation, study: str | None) -> int:
    design = evaluation.design
    return len(design) if study is None else int(np.sum(design.studies == study))


def group_rows_by_study(evaluation: Evaluation) -> dict[str | None, np.ndarray]:
    """Return each study's row indices in `scored_design`; without studies, all under None."""
    studies = evaluation.scored_design.studies
    if studies is None:
        return {None: np.arange(len(evaluation.scored_design))}
    return dict(studies.groupby(studies).indices)
