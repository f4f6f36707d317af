"""The classification sections of an evaluation report."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..core.evaluation.class_scores import ClassScores
from ..core.evaluation.curves import RankingCurves
from ..core.evaluation.result import CrossValidationResult
from ..core.learning.metrics import MAX_REPORTED_CLASSES
from . import curves, figures
from .page import Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def add_class_table(page: Page, result: CrossValidationResult, scores: ClassScores) -> None:
    """Add the table of per-class `scores` to `page`."""
    table = pd.DataFrame(
        {
            "Class": result.predictions.classes,
            f"{result.scored_design.noun.capitalize()}s": scores.class_sizes,
            "Sensitivity": scores.sensitivity,
            "Specificity": scores.specificity,
            "Precision": scores.precision,
        }
    )
    if scores.auc:
        table["Average precision"] = scores.average_precision
        table["AUC"] = scores.auc
    pooling_clause = "" if result.design.studies is None else ", over all studies"
    caption = (
        f"Each class against the rest{pooling_clause}. Sensitivity is the share of the class that "
        "is found; specificity, of the rest that is kept out; precision, of the calls that are "
        f"right. Weighted F1: {scores.weighted_f1:.3f}."
    )
    page.add_table("classes", table, note=caption)


def add_classification_figures(
    page: Page, result: CrossValidationResult, confusion: np.ndarray
) -> None:
    """Add the ROC, precision-recall and calibration curves, and the `confusion` matrix."""
    classes = result.predictions.classes
    if (ranking_curves := result.ranking_curves) is not None:
        _add_roc_figures(page, result, ranking_curves)
        page.add_figure(
            "precision-recall",
            "Precision and recall. A dotted line is the class's prevalence, which guessing gives.",
            lambda axes: curves.draw_precision_recall(axes, result, ranking_curves),
        )
    caption = "Calibration: on the dotted line, a probability means what it says."
    if result.predictions.fit.has_balanced_priors:
        caption += " Classes are weighted equally, as the model assumes."
    page.add_figure("calibration", caption, lambda axes: curves.draw_calibration(axes, result))
    if len(classes) <= MAX_REPORTED_CLASSES:
        class_names = [style.name for style in curves.build_class_styles(result)]
        page.add_figure(
            "confusion",
            f"True against predicted classes, in {result.scored_design.noun}s.",
            lambda axes: _draw_confusion(axes, confusion, class_names),
            height=3.6 if len(classes) < 5 else 4.6,
        )
    true_indices, predicted_indices = confusion.nonzero()
    cells = {
        "True": np.array(classes, object)[true_indices],
        "Predicted": np.array(classes, object)[predicted_indices],
        "Count": confusion[true_indices, predicted_indices],
    }
    page.add_table_download("confusion", pd.DataFrame(cells), "Download the confusion matrix")


def _add_roc_figures(
    page: Page, result: CrossValidationResult, ranking_curves: RankingCurves
) -> None:
    if not ranking_curves.roc_by_study:
        draw = partial(curves.draw_roc, result=result, ranking_curves=ranking_curves)
        page.add_figure("roc", "ROC curve of each class against the rest.", draw)
        return
    class_styles = curves.build_class_styles(result)
    for figure_name, (class_index, curves_by_study) in zip(
        ("roc", "roc-2"), ranking_curves.roc_by_study.items(), strict=False
    ):
        style = class_styles[class_index]
        draw = partial(
            curves.draw_roc_by_study, result=result, style=style, curves_by_study=curves_by_study
        )
        page.add_figure(figure_name, f"ROC curves for {style.name}, with each study's AUC.", draw)


def _draw_confusion(axes: Axes, confusion: np.ndarray, classes: list[str]) -> None:
    row_fractions = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    positions = np.arange(len(classes))
    tick_labels = [figures.truncate_label(name, 30) for name in classes]
    axes.pcolormesh(positions, positions, row_fractions, cmap="Greys", vmin=0, vmax=1.4)
    for row, column in zip(*confusion.nonzero(), strict=True):
        color = "white" if row_fractions[row, column] > 0.8 else "black"
        font_size = min(11, 60 / len(classes))
        axes.text(
            column,
            row,
            confusion[row, column],
            ha="center",
            va="center",
            color=color,
            size=font_size,
        )
    is_crowded = len(classes) * max(map(len, tick_labels)) > 36
    rotation_options = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    )
    font_size = 8 if is_crowded else 10
    axes.set_xticks(positions, tick_labels, size=font_size, **rotation_options)
    axes.set_yticks(positions, tick_labels, size=font_size)
    axes.set(xlabel="Predicted", ylabel="True", ylim=(len(classes) - 0.5, -0.5))
