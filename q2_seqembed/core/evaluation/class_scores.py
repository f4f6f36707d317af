"""One-against-rest classification metrics for each class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..learning.metrics import MAX_REPORTED_CLASSES, Estimate
from .comparison import MAIN_MODEL, Evaluation


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassScores:
    """Metrics of shape (class_count,). With very many classes, the two lists are empty.

    `confusion` counts the items by true class (rows) and predicted class (columns).
    """

    class_sizes: np.ndarray
    sensitivity: np.ndarray
    specificity: np.ndarray
    precision: np.ndarray
    average_precision: list[float]
    auc: list[Estimate]
    weighted_f1: float
    confusion: np.ndarray


def compute_confusion_matrix(
    evaluation: Evaluation, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the sum of `weights`, or the count, by true (rows) and predicted class (columns)."""
    class_count = len(evaluation.predictions.classes)
    flat_indices = evaluation.targets * class_count + evaluation.pooled_outputs[MAIN_MODEL].argmax(
        axis=1
    )
    return np.bincount(flat_indices, weights, minlength=class_count**2).reshape(
        class_count, class_count
    )


def compute_class_scores(evaluation: Evaluation) -> ClassScores:
    """Return each class's metrics, with subjects weighted equally except in the counts."""
    from sklearn.metrics import average_precision_score

    targets, outputs = evaluation.targets, evaluation.pooled_outputs[MAIN_MODEL]
    weights = evaluation.scored_design.weights
    confusion = compute_confusion_matrix(evaluation, weights)
    true_positives = np.diag(confusion)
    true_totals, predicted_totals = confusion.sum(axis=1), confusion.sum(axis=0)
    class_outputs = list(enumerate(outputs.T)) if len(true_totals) <= MAX_REPORTED_CLASSES else []
    with np.errstate(invalid="ignore"):
        return ClassScores(
            class_sizes=np.bincount(targets, minlength=len(true_totals)),
            sensitivity=true_positives / true_totals,
            specificity=1 - (predicted_totals - true_positives) / (true_totals.sum() - true_totals),
            precision=true_positives / predicted_totals,
            average_precision=[
                average_precision_score(targets == class_index, scores, sample_weight=weights)
                if true_totals[class_index]
                else np.nan
                for class_index, scores in class_outputs
            ],
            auc=[
                Estimate.from_bootstrap_scores(
                    evaluation.scorer.compute_class_auc(scores, class_index)
                )
                for class_index, scores in class_outputs
            ],
            weighted_f1=float(
                np.nansum(true_totals * 2 * true_positives / (true_totals + predicted_totals))
                / true_totals.sum()
            ),
            confusion=compute_confusion_matrix(evaluation),
        )
