"""ROC, precision and calibration curves."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..core.evaluation.curves import RankingCurves, RocCurve
from ..core.evaluation.result import CrossValidationResult
from ..core.learning.metrics import AUC
from ..core.sequences.taxonomy import get_taxon_name
from . import figures
from .score_warnings import format_estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEGEND_STUDIES = 20


class ClassStyle(NamedTuple):
    """A class's display name, index among the classes, and colour."""

    name: str
    class_index: int
    color: str


def build_class_styles(result: CrossValidationResult) -> list[ClassStyle]:
    """Return each class's style. Lineages are abbreviated to their last names if those differ."""
    classes = result.predictions.classes
    taxon_names = [get_taxon_name(name) for name in classes]
    can_abbreviate = all(";" in name for name in classes) and len(set(taxon_names) - {""}) == len(
        classes
    )
    colors = figures.assign_class_colors(classes, result.positive_class)
    return [
        ClassStyle(taxon_names[class_index] if can_abbreviate else name, class_index, colors[name])
        for class_index, name in enumerate(classes)
    ]


def draw_roc(axes: Axes, result: CrossValidationResult, ranking_curves: RankingCurves) -> None:
    """Draw a ROC curve for each class."""
    class_styles = build_class_styles(result)
    handles, labels = [], []
    for class_index, (x, y, auc) in ranking_curves.roc.items():
        style = class_styles[class_index]
        handles += axes.plot(x, y, color=style.color, linestyle=_get_line_style(style))
        labels.append(style.name if len(class_styles) == 2 else f"{style.name}: {auc:.2f}")
    measure = "Mean AUC" if len(class_styles) > 2 else AUC
    if result.design.studies is not None:
        measure = f"Pooled {measure.replace('Mean', 'mean')}"
    _format_roc_axes(axes, f"{measure} {format_estimate(ranking_curves.pooled_auc)}", "")
    figures.add_legend(axes, handles, labels, inside_location="lower right")


def draw_roc_by_study(
    axes: Axes,
    result: CrossValidationResult,
    style: ClassStyle,
    curves_by_study: dict[str | None, RocCurve],
) -> None:
    """Draw a ROC curve for each study that counts in the primary metric."""
    handles, labels = [], []
    for index, (study, (x, y, auc)) in enumerate(curves_by_study.items()):
        handles += axes.plot(x, y, linewidth=1.2, **figures.get_study_style(index))
        labels.append(f"{study}: {auc:.2f}")
    title = f"{result.measure}\n{format_estimate(result.get_primary_score())}"
    _format_roc_axes(axes, title, f" for {figures.truncate_label(style.name)}")
    if len(curves_by_study) <= _MAX_LEGEND_STUDIES:
        figures.add_legend(axes, handles, labels)


def draw_precision_recall(
    axes: Axes, result: CrossValidationResult, ranking_curves: RankingCurves
) -> None:
    """Draw each class's precision-recall curve, with its prevalence as a dotted line."""
    class_styles = build_class_styles(result)
    handles, labels = [], []
    for class_index, (recall, precision, prevalence) in ranking_curves.precision_recall.items():
        style = class_styles[class_index]
        handles += axes.plot(
            recall,
            precision,
            drawstyle="steps-post",
            color=style.color,
            linestyle=_get_line_style(style),
        )
        labels.append(style.name)
        axes.axhline(prevalence, color=style.color, linestyle=":", linewidth=1)
    axes.set(xlabel="Recall (sensitivity)", ylabel="Precision", ylim=(-0.03, 1.03))
    figures.add_legend(axes, handles, labels, inside_location="best")


def draw_calibration(axes: Axes, result: CrossValidationResult) -> None:
    handles, labels = [], []
    for class_index, curve in result.calibration_curves.items():
        label, color = "predicted class", "black"
        if class_index is not None:
            label, _, color = build_class_styles(result)[class_index]
        handles += axes.plot(curve.probabilities, curve.true_fractions, marker="o", color=color)
        labels.append(label)
    figures.plot_diagonal(axes)
    axes.set(xlabel="Predicted probability", ylabel="Share that is true")
    figures.add_legend(axes, handles, labels, inside_location="best")


def _format_roc_axes(axes: Axes, title: str, ylabel_suffix: str) -> None:
    figures.plot_diagonal(axes)
    axes.set(xlabel="1 − specificity", ylabel=f"Sensitivity{ylabel_suffix}")  # noqa: RUF001
    axes.set_title(title, size=10)


def _get_line_style(style: ClassStyle) -> str:
    """Return a dashed line style for classes whose colour repeats an earlier one."""
    return "-" if style.class_index < len(figures.COLORS) else "--"
