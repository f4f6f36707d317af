"""The regression section of an evaluation report."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..core.evaluation.result import CrossValidationResult
from . import figures
from .page import Page
from .score_warnings import format_estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def add_regression_figures(page: Page, result: CrossValidationResult) -> None:
    """Add the predicted-against-true and residual plots to `page`."""
    true_values, predicted_values = result.targets, result.model_outputs[:, 0]
    label_name = figures.truncate_label(result.design.labels.name)

    def draw_predictions(axes: Axes) -> None:
        _draw_scatter(axes, result, true_values, predicted_values)
        figures.plot_diagonal(axes, true_values.min(), true_values.max())
        axes.set(xlabel=f"True {label_name}", ylabel=f"Predicted {label_name}")
        if np.isfinite(result.get_primary_score().value):
            axes.set_title(f"R² {format_estimate(result.get_primary_score())}", size=10)

    def draw_residuals(axes: Axes) -> None:
        _draw_scatter(axes, result, predicted_values, true_values - predicted_values)
        axes.axhline(0, color=figures.GREY, linestyle=":")
        axes.set(xlabel=f"Predicted {label_name}", ylabel="True minus predicted")

    page.add_figure(
        "fit",
        f"Predicted against true values; a dot is a {result.scored_design.noun}.",
        draw_predictions,
    )
    page.add_figure(
        "residuals", "Errors: a trend or a funnel shows where the model is off.", draw_residuals
    )


def _draw_scatter(axes: Axes, result: CrossValidationResult, x: np.ndarray, y: np.ndarray) -> None:
    """Plot `y` against `x`, coloured by study if there are enough colours."""
    marker_options = {"s": 16, "alpha": 0.7, "linewidths": 0, "rasterized": len(x) > 2000}
    rows_by_study = result.rows_by_study
    if not 1 < len(rows_by_study) <= len(figures.STUDY_COLORS):
        axes.scatter(x, y, **marker_options)
        return
    handles = [
        axes.scatter(x[rows], y[rows], color=color, **marker_options)
        for rows, color in zip(rows_by_study.values(), figures.STUDY_COLORS, strict=False)
    ]
    figures.add_legend(axes, handles, rows_by_study)
