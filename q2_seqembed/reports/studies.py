"""The per-study section of an evaluation report."""

from __future__ import annotations

import pandas as pd

from ..core.evaluation.result import CrossValidationResult
from ..core.evaluation.studies import StudyClassificationScores, StudyRegressionScores
from . import figures
from .page import Page

_MAX_DISPLAYED_CLASSES = 4


def add_study_section(page: Page, result: CrossValidationResult) -> None:
    """Add a figure and a table of each study's scores to `page`."""
    table = pd.DataFrame([_build_study_row(result, study) for study in result.summary.study_scores])
    if result.design.numeric:
        measure, chance_score = "R²", 0.0
        caption = (
            "The rank correlation is about the order of a study's samples. R² also counts the mean "
            "error, by which all of its predictions are too high or, if it is negative, too low."
        )
    else:
        measure, chance_score = "AUC", 0.5
        caption = (
            "The AUC is about the order of a study's samples, and a study with one class has none. "
            "Where the share that is called a class is far from the share that truly is, the "
            "study's scores are shifted as a whole."
        )
    page.add_heading("Studies")
    page.add_figure(
        "studies",
        "Each study on its own, with 95% intervals.",
        lambda axes: figures.plot_intervals(
            axes, list(table["Study"]), list(table[measure]), measure, chance_score
        ),
        height=1.2 + 0.25 * len(table),
    )
    page.add_table("studies", table, note=caption)


def _build_study_row(
    result: CrossValidationResult, study: StudyClassificationScores | StudyRegressionScores
) -> dict[str, object]:
    row: dict[str, object] = {"Study": study.name, "Samples": study.sample_count}
    if result.design.has_subject_level_labels:
        row["Subjects"] = study.scored_count
    if isinstance(study, StudyRegressionScores):
        return row | {
            "R²": study.r_squared,
            "Mean absolute error": study.absolute_error,
            "Rank correlation": study.correlation,
            "Mean error": study.mean_error,
        }
    row |= {"AUC": study.auc, "Balanced accuracy": study.balanced_accuracy}
    classes = result.predictions.classes
    displayed_classes = classes if result.positive_class is None else [result.positive_class]
    if len(displayed_classes) > _MAX_DISPLAYED_CLASSES:
        top_class_index = int(study.predicted_counts.argmax())
        return row | {
            "Most called": classes[top_class_index],
            "Called that": study.predicted_counts[top_class_index] / study.scored_count,
            "Truly that": study.true_counts[top_class_index] / study.scored_count,
        }
    # With two classes, one fraction determines the other.
    for name in displayed_classes[-1:] if len(classes) == 2 else displayed_classes:
        row[f"Called {name}"] = study.predicted_counts[classes.index(name)] / study.scored_count
        row[f"Truly {name}"] = study.true_counts[classes.index(name)] / study.scored_count
    return row
