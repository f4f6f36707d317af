"""The points of ROC, precision-recall and calibration curves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..learning.metrics import (
    AUC,
    AUC_WITHIN_STUDIES,
    MAX_REPORTED_CLASSES,
    Estimate,
    find_small_studies,
)
from .comparison import MAIN_MODEL, Evaluation
from .studies import group_rows_by_study


class RocCurve(NamedTuple):
    false_positive_rates: np.ndarray
    true_positive_rates: np.ndarray
    auc: float


class PrecisionRecallCurve(NamedTuple):
    recall: np.ndarray
    precision: np.ndarray
    prevalence: float


class CalibrationCurve(NamedTuple):
    """The mean predicted probability and the observed positive fraction of each bin."""

    probabilities: list[float]
    true_fractions: list[float]


@dataclass(frozen=True, eq=False, kw_only=True)
class RankingCurves:
    """One-against-rest curves, by class index.

    `roc_by_study` is empty unless there are two classes and the primary metric is within studies.
    It then has a curve for each study that counts in that score.
    """

    roc: dict[int, RocCurve]
    roc_by_study: dict[int, dict[str | None, RocCurve]]
    precision_recall: dict[int, PrecisionRecallCurve]
    pooled_auc: Estimate


def compute_ranking_curves(evaluation: Evaluation) -> RankingCurves | None:
    """Return None if only one class occurs, or if the model has over `MAX_REPORTED_CLASSES`."""
    class_count = len(evaluation.predictions.classes)
    if len(evaluation.design.classes) < 2 or class_count > MAX_REPORTED_CLASSES:
        return None
    class_indices, all_rows = _select_classes(evaluation), np.arange(len(evaluation.targets))
    roc_by_study = {}
    if evaluation.measure == AUC_WITHIN_STUDIES and class_count <= 2:
        excluded_studies = find_small_studies(evaluation.scored_design)
        rows_by_study = {
            study: row_indices
            for study, row_indices in group_rows_by_study(evaluation).items()
            if study not in excluded_studies and len(np.unique(evaluation.targets[row_indices])) > 1
        }
        roc_by_study = {
            index: {
                study: _compute_roc(evaluation, index, row_indices)
                for study, row_indices in rows_by_study.items()
            }
            for index in class_indices
        }
    return RankingCurves(
        roc={index: _compute_roc(evaluation, index, all_rows) for index in class_indices},
        roc_by_study=roc_by_study,
        precision_recall={
            index: _compute_precision_recall(evaluation, index) for index in class_indices
        },
        pooled_auc=Estimate.from_bootstrap_scores(evaluation.compute_bootstrap_scores(AUC)),
    )


def compute_calibration_curves(evaluation: Evaluation) -> dict[int | None, CalibrationCurve]:
    """Return curves by class index for two classes, else one for the predicted class, at None."""
    targets, outputs = evaluation.targets, evaluation.pooled_outputs[MAIN_MODEL]
    weights = evaluation.scored_design.weights
    if evaluation.predictions.fit.has_balanced_priors:
        weights = weights / np.bincount(targets, weights)[targets]

    def compute_curve(is_true: np.ndarray, probabilities: np.ndarray) -> CalibrationCurve:
        bins = np.array_split(np.argsort(probabilities), np.clip(len(targets) // 15, 1, 10))
        return CalibrationCurve(
            [np.average(probabilities[bin_rows], weights=weights[bin_rows]) for bin_rows in bins],
            [np.average(is_true[bin_rows], weights=weights[bin_rows]) for bin_rows in bins],
        )

    if outputs.shape[1] != 2:
        return {None: compute_curve(outputs.argmax(axis=1) == targets, outputs.max(axis=1))}
    return {
        index: compute_curve(targets == index, outputs[:, index])
        for index in _select_classes(evaluation)
    }


def _select_classes(evaluation: Evaluation) -> list[int]:
    """Return the index of the positive class if it is one of two, else those of all that occur."""
    classes = evaluation.predictions.classes
    if len(classes) == 2 and evaluation.positive_class is not None:
        return [classes.index(evaluation.positive_class)]
    return [int(index) for index in np.unique(evaluation.targets)]


def _compute_roc(evaluation: Evaluation, class_index: int, row_indices: np.ndarray) -> RocCurve:
    from sklearn.metrics import auc, roc_curve

    false_positive_rates, true_positive_rates, _ = roc_curve(
        evaluation.targets[row_indices] == class_index,
        evaluation.pooled_outputs[MAIN_MODEL][row_indices, class_index],
        sample_weight=evaluation.scored_design.weights[row_indices],
    )
    return RocCurve(
        false_positive_rates,
        true_positive_rates,
        float(auc(false_positive_rates, true_positive_rates)),
    )


def _compute_precision_recall(evaluation: Evaluation, class_index: int) -> PrecisionRecallCurve:
    from sklearn.metrics import precision_recall_curve

    is_member, weights = evaluation.targets == class_index, evaluation.scored_design.weights
    precision, recall, _ = precision_recall_curve(
        is_member, evaluation.pooled_outputs[MAIN_MODEL][:, class_index], sample_weight=weights
    )
    return PrecisionRecallCurve(recall, precision, float(np.average(is_member, weights=weights)))
