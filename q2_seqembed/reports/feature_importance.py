"""The section on feature importance by taxon, which several reports share."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..core.base.messages import format_count
from ..core.learning.importances import (
    FALSE_DISCOVERY_RATE,
    HIGHER_VALUE,
    LOWER_VALUE,
    FeatureImportances,
)
from ..core.learning.metrics import Estimate
from . import figures
from .fit_descriptions import join_with_and
from .page import Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DIRECTION_HEADER = "More of it points to"
NO_DIRECTION_LABEL = "no clear direction"

_MAX_DISPLAYED_TAXA = 15
_MAX_SUMMARY_TAXA = 3
_MAX_TICK_LENGTH = 40
_MAX_CLASS_COLUMNS = 4
_MAX_STUDY_COLUMNS = 12


def summarize_importances(table: pd.DataFrame) -> str:
    """Summarize a ranked `table` with the columns `name`, `named` and `direction` in a sentence."""
    directional_taxa = table[table["direction"] != ""]
    top_taxa = directional_taxa[directional_taxa["named"]][:_MAX_SUMMARY_TAXA]
    if directional_taxa.empty:
        return "No single organism is clearly linked to the label, so none is given a direction."
    if top_taxa.empty:
        return "Only groups with no name at this rank are clearly linked to the label."
    clauses = [
        f"more of {join_with_and(list(rows['name']))} points to {direction}"
        for direction, rows in top_taxa.groupby("direction", sort=False)
    ]
    opening_clause = "Of the organisms that the model leans on most"
    if not table["named"][:_MAX_SUMMARY_TAXA].any():
        opening_clause = (
            "The model leans most on groups with no name at this rank. Of the named organisms"
        )
    return f"{opening_clause}, {'; '.join(clauses)}."


def add_feature_importances(
    page: Page,
    importances: FeatureImportances,
    classes: list[str],
    positive_class: str | None,
    include_summary: bool = True,
) -> None:
    """Add a heading, a figure of the signed effects, and the tables of `importances` to `page`."""
    if importances.table.empty:
        return
    importances = importances.orient_effects(positive_class)
    table = importances.table
    colors = figures.assign_class_colors(classes or [LOWER_VALUE, HIGHER_VALUE], positive_class)
    axis_label, effect_definition = _describe_effect(classes, table["effect_for"].iloc[0])
    page.add_heading("Organisms that drive the model")
    if include_summary:
        page.add_paragraph(summarize_importances(table))
    page.add_paragraph(
        "An organism gets a direction if its link to the label holds at a false discovery rate (q) "
        f"of {FALSE_DISCOVERY_RATE}, and the model leans the same way: here "
        f"{(table['direction'] != '').sum():,} of {format_count(len(table), 'organism')}. The "
        "order is by influence on the model and strength of the link together. A link need not be "
        "a cause."
    )
    study_note = " Small marks are single studies." if importances.by_study.shape[1] else ""
    page.add_figure(
        "drivers",
        f"Effects with 95% intervals, which do not allow for the number of organisms.{study_note}",
        partial(_draw_effects, importances=importances, colors=colors, axis_label=axis_label),
        height=1.8 + 0.24 * min(len(table), _MAX_DISPLAYED_TAXA),
    )
    full_table = _build_importance_table(importances, classes)
    hidden_columns = ["Lineage", "Commonest sequence"]
    if len(classes) > _MAX_CLASS_COLUMNS:
        hidden_columns += [_format_abundance_header(name) for name in classes]
    if len(classes) > 2 and (table["direction"][:_MAX_DISPLAYED_TAXA] != "").all():
        hidden_columns.append("Highest in")
    page.add_table(
        "leading-drivers",
        full_table[:_MAX_DISPLAYED_TAXA].drop(columns=hidden_columns),
        f"The effect is {effect_definition}, with subjects counted equally and compared within "
        "their study. q may rest on only the samples that have the organism, where those are "
        "clearer. Influence is the standard deviation of the organism's part of the model's "
        "score.",
    )
    study_effects = importances.by_study.add_prefix("Effect in ")
    full_table = pd.concat([full_table, study_effects], axis=1)
    page.add_table_download("drivers", full_table, "Download every organism, with its lineage")
    if 0 < study_effects.shape[1] <= _MAX_STUDY_COLUMNS:
        formatted_effects = importances.by_study[:_MAX_DISPLAYED_TAXA].apply(
            lambda column: column.map(_format_signed_effect)
        )
        page.add_table(
            "drivers-by-study",
            pd.concat([full_table["Organism"][:_MAX_DISPLAYED_TAXA], formatted_effects], axis=1),
            "The effect in each study. It is n/a where under three subjects have the organism, or "
            "all have one label.",
        )


def _describe_effect(classes: list[str], effect_class: str) -> tuple[str, str]:
    """Return the axis label and the definition of the effect size."""
    if not classes:
        definition = (
            "the log2 fold change in abundance for one standard deviation more of the number"
        )
        return "log2 fold change per SD", definition
    if len(classes) > 2:
        definition = (
            "the log2 fold difference in abundance between the organism's class and the rest"
        )
        return "log2 fold difference\nfrom the other classes", definition
    (reference_class,) = set(classes) - {effect_class}
    return (
        f"log2 fold difference,\n{figures.truncate_label(effect_class, 16)} over "
        f"{figures.truncate_label(reference_class, 16)}",
        f"the log2 fold difference in abundance of {effect_class} over {reference_class}",
    )


def _build_importance_table(importances: FeatureImportances, classes: list[str]) -> pd.DataFrame:
    table = importances.table
    columns = {
        "Organism": table["name"],
        DIRECTION_HEADER: table["direction"].replace("", NO_DIRECTION_LABEL),
    }
    if len(classes) > 2:
        columns["Highest in"] = table["effect_for"]
    effects = [Estimate(*row) for row in table[["effect", "low", "high"]].to_numpy()]
    columns |= {
        "Effect": pd.Series(effects, table.index),
        "q": table["q"],
        "Subjects with it (%)": (100 * table["prevalence"]).round().astype(int),
    }
    columns |= {
        _format_abundance_header(name): 100 * abundances
        for name, abundances in importances.abundance.items()
    }
    if len(classes) > _MAX_CLASS_COLUMNS:
        is_effect_class = np.array(classes, object) == table[["effect_for"]].to_numpy()
        columns["Reads in that class (%)"] = 100 * importances.abundance.where(
            is_effect_class
        ).mean(axis=1)
        columns["In the others (%)"] = 100 * importances.abundance.mask(is_effect_class).mean(
            axis=1
        )
    if importances.by_study.shape[1]:
        agreeing_counts = (importances.by_study.mul(table["effect"], axis=0) > 0).sum(axis=1)
        study_counts = importances.by_study.count(axis=1)
        columns["Studies that agree"] = (
            agreeing_counts.astype(str) + " of " + study_counts.astype(str)
        )
    columns |= {
        "Influence": table["influence"],
        "Lineage": table.index.to_series(),
        "Commonest sequence": table["sequence"],
    }
    return pd.DataFrame(columns)


def _format_abundance_header(name: object) -> str:
    return f"Reads in {name} (%)"


def _format_signed_effect(effect: float) -> str:
    return "n/a" if np.isnan(effect) else f"{effect:+.2f}"


def _format_tick_label(name: str) -> str:
    """Return the tick label for `name`. A long list of species is truncated after the first."""
    if len(name) > _MAX_TICK_LENGTH:
        name = re.sub(r"/[^,]+", " and relatives", name)
    return figures.truncate_label(name, _MAX_TICK_LENGTH)


def _draw_effects(
    axes: Axes, importances: FeatureImportances, colors: dict[str, str], axis_label: str
) -> None:
    table = importances.table[:_MAX_DISPLAYED_TAXA].reset_index(drop=True)
    axes.axvline(0, color=figures.GREY, linestyle=":")
    handles = {}
    for direction, rows in table.groupby("direction", sort=False):
        color = colors.get(direction, figures.GREY)
        axes.hlines(rows.index, rows["low"], rows["high"], color=color, linewidth=2, alpha=0.6)
        (handles[direction or NO_DIRECTION_LABEL],) = axes.plot(
            rows["effect"], rows.index, "o", c=color
        )
    study_effects = importances.by_study[:_MAX_DISPLAYED_TAXA].to_numpy()
    y_positions = table.index.repeat(study_effects.shape[1])
    axes.plot(study_effects.ravel(), y_positions, "|", color="black", markersize=4, alpha=0.55)
    axes.set_yticks(table.index, list(map(_format_tick_label, table["name"])), fontsize=8.5)
    axes.set_xlabel(axis_label, fontsize=9)
    axes.set_ylim(len(table) - 0.5, -0.5)
    figures.add_legend(
        axes, list(handles.values()), handles, title=DIRECTION_HEADER, title_fontsize=9
    )
