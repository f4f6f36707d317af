"""The summary of a fitted predictor of sequences."""

from __future__ import annotations

from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..core.sequence_classifiers.predictor import SequencePredictor
from ..core.sequence_classifiers.search_results import KernelSearchResults, TokenSearchResults
from ..core.sequence_classifiers.tokens import TokenModel
from . import figures
from .fit_descriptions import (
    describe_model,
    describe_stability,
    describe_validation,
    format_measure_name,
)
from .page import Page
from .score_warnings import list_score_warnings

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def write_sequence_predictor_report(
    predictor: SequencePredictor, output_directory: Path | str
) -> None:
    """Write the HTML summary of `predictor` to `output_directory`."""
    fit, validation = predictor.fit, predictor.validation
    summary = (
        f"This model predicts {fit.label}, was fitted on {fit.size:,} sequences, and "
        f"scored {format_measure_name(validation.measure)} {validation.score:.3f} on held-out ones."
    )
    page = Page("Sequence predictor", " ".join([summary, *list_score_warnings(fit, validation)]))
    page.add_paragraph(describe_model(fit))
    page.add_paragraph(describe_validation(fit, validation))
    if stability := describe_stability(validation):
        page.add_paragraph(stability)
    if predictor.classes:
        page.add_table(
            "classes",
            pd.DataFrame({"Class": predictor.classes, "Sequences": fit.class_sizes}),
        )
    if isinstance(predictor.search_results, KernelSearchResults):
        _add_grid_search_section(page, predictor.search_results)
    elif isinstance(predictor.model, TokenModel):
        _add_token_section(page, predictor.model, predictor.search_results)
    page.write_html(output_directory)


def _add_token_section(page: Page, model: TokenModel, search_results: TokenSearchResults) -> None:
    scores = pd.DataFrame(
        map(astuple, search_results.by_size), columns=["Tokens", "Accuracy", "Weighted F1"]
    )
    correlations = np.array(search_results.correlations)

    def draw_scores_by_token_count(axes: Axes) -> None:
        curves = {name: (scores["Tokens"], scores[name]) for name in ("Accuracy", "Weighted F1")}
        figures.plot_lines(axes, curves, "Tokens kept", "Held-out score", marker="o")
        figures.set_log_scale(axes, "x")
        axes.set_xticks(scores["Tokens"])

    def draw_correlation_heatmap(axes: Axes) -> None:
        axes.figure.colorbar(
            axes.imshow(correlations, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
        )
        axes.set(xlabel="Token, by rank", ylabel="Token, by rank")

    def draw_scree_plot(axes: Axes) -> None:
        eigenvalues = np.linalg.eigvalsh(correlations)[::-1].clip(0)
        axes.bar(
            np.arange(len(eigenvalues))[:20] + 1,
            100 * eigenvalues[:20] / max(eigenvalues.sum(), 1e-9),
        )
        axes.locator_params("x", integer=True)
        axes.set(xlabel="Principal axis", ylabel="Variance (%)")

    page.add_heading("Tokens")
    page.add_table("scores", scores)
    page.add_figure("scores", "The score against the number of tokens.", draw_scores_by_token_count)
    page.add_figure(
        "correlations",
        f"Pearson correlations of the {len(correlations)} leading tokens.",
        draw_correlation_heatmap,
    )
    page.add_figure(
        "scree", "The variance along the principal axes of those correlations.", draw_scree_plot
    )
    tokens = np.array(model.tokenizer.tokens, object)[model.token_ids]
    page.add_table(
        "tokens",
        pd.DataFrame({"Rank": np.arange(len(tokens)) + 1, "Token": tokens}),
        "The tokens used.",
    )


def _add_grid_search_section(page: Page, search_results: KernelSearchResults) -> None:
    score_table = pd.DataFrame(
        [
            (group or "all", *astuple(candidate_score))
            for group, candidate_scores in search_results.by_group.items()
            for candidate_score in candidate_scores
        ],
        columns=["Group", "Kernel", "Family", "k", "Estimator", "Lambda", "Accuracy"],
    )
    if len(search_results.grouping) > 1:
        page.add_heading("One model, or one for each group")
        page.add_key_value_table(
            "grouping",
            {
                f"Held-out accuracy, {name}": score
                for name, score in search_results.grouping.items()
            },
        )
    page.add_heading("The search")
    page.add_paragraph(
        "These accuracies chose the model, so the best is a little higher than the held-out one."
    )
    for group_number, (group, rows) in enumerate(
        list(score_table.groupby("Group", sort=False))[:12], 1
    ):
        group_clause = f" in {group}" * (score_table["Group"].nunique() > 1)
        if (rows["k"] > 0).any():
            draw = partial(
                _draw_best_accuracy,
                rows=rows[rows["k"] > 0],
                x_column="k",
                curve_columns=["Family", "Lambda"],
            )
            page.add_figure(
                f"by-k-{group_number}",
                f"Accuracy against k{group_clause}, with the best estimator.",
                draw,
            )
        draw = partial(
            _draw_best_accuracy, rows=rows, x_column="Lambda", curve_columns=["Estimator"]
        )
        page.add_figure(
            f"by-lambda-{group_number}",
            f"Accuracy against regularisation{group_clause}, with the best kernel.",
            draw,
        )
    page.add_table(
        "search",
        score_table.drop(columns=["Family", "k"]).sort_values("Accuracy", ascending=False),
    )


def _draw_best_accuracy(
    axes: Axes, rows: pd.DataFrame, x_column: str, curve_columns: list[str]
) -> None:
    """Plot the maximum accuracy against `x_column`, one curve for each value of `curve_columns`."""
    best_accuracies = rows.assign(
        curve=rows[curve_columns].astype(str).agg(", lambda ".join, axis=1)
    ).pivot_table("Accuracy", x_column, "curve", "max")
    figures.plot_lines(
        axes,
        {name: (best_accuracies.index, curve) for name, curve in best_accuracies.items()},
        x_column,
        "Accuracy",
        marker="o",
    )
    if x_column == "Lambda":
        figures.set_log_scale(axes, "x")
    axes.set_xticks(best_accuracies.index)
