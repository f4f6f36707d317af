"""The style of every figure, and the plots that several reports use."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..core.learning.metrics import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The colour-blind-safe Okabe-Ito palette, and a few more colours.
COLORS = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
    "#332288", "#882255", "#999933", "#000000",
]  # fmt: skip
# A separate palette, so that studies do not share the first classes' colours.
STUDY_COLORS = [
    "#332288", "#44aa99", "#ddaa33", "#cc6677", "#117733", "#88ccee",
    "#882255", "#999933", "#aa4499", "#555555",
]  # fmt: skip
GREY = "#8a939b"

_LEGEND_WIDTH = 48  # In characters.

_RC_PARAMS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,  # A label may contain dollar signs.
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "savefig.dpi": 200,
}


def assign_class_colors(
    classes: Sequence[str], positive_class: str | None = None
) -> dict[str, str]:
    """Return each class's colour, the same in every report. `positive_class` is vermilion."""
    order = [name for name in classes if name != positive_class]
    if positive_class is not None:
        order.insert(1, positive_class)
    return {name: COLORS[index % len(COLORS)] for index, name in enumerate(order)}


def get_study_style(study_index: int) -> dict[str, Any]:
    """Return the colour and line style for `study_index`, as matplotlib keyword arguments."""
    cycle_count, color_index = divmod(study_index, len(STUDY_COLORS))
    return {"color": STUDY_COLORS[color_index], "linestyle": "--" if cycle_count else "-"}


def render_svg(draw: Callable[[Axes], None], height: float) -> bytes:
    """Return the SVG of a figure, `height` inches tall, on whose axes `draw` plots."""
    from matplotlib import cycler, style
    from matplotlib.figure import Figure

    property_cycle = cycler(linestyle=["-", "--"]) * cycler(color=COLORS)
    with (
        style.context(["default", {**_RC_PARAMS, "axes.prop_cycle": property_cycle}]),
        warnings.catch_warnings(),
    ):
        # The browser renders the text, with any font that has the glyphs.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(figsize=(4.6, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()


def truncate_label(label: object, max_length: int = 26) -> str:
    """Return `label` as printable text, with its middle elided if longer than `max_length`."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length // 3]}…{text[-(2 * max_length // 3) :]}"
    )


def wrap_label(label: object, width: int) -> str:
    """Wrap `label` to lines of `width` characters, truncating it beyond about four lines."""
    return textwrap.fill(truncate_label(label, 4 * width), width)


def set_log_scale(axes: Axes, axis_names: str) -> None:
    """Set a log scale with plain tick labels on `axis_names`: "x", "y" or "xy".

    matplotlib's default labels need math text, which is disabled.
    """
    for axis_name in axis_names:
        axes.set(**{f"{axis_name}scale": "log"})
        axis = getattr(axes, f"{axis_name}axis")
        axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")
        axis.set_minor_formatter(lambda *_: "")


def add_legend(
    axes: Axes,
    handles: Sequence[Any],
    labels: Iterable[object],
    inside_location: str | None = None,
    **style: Any,
) -> None:
    """Add a legend at `inside_location` if it is small, or else below the axes.

    A legend below the axes increases the figure's height.
    """
    from matplotlib.transforms import ScaledTranslation, blended_transform_factory

    # Prefix a space, because matplotlib hides a label that starts with an underscore.
    wrapped_labels = [f" {wrap_label(label, _LEGEND_WIDTH)}" for label in labels]
    max_label_length = max(map(len, wrapped_labels), default=0)
    if inside_location is not None and len(wrapped_labels) <= 3 and max_label_length <= 24:
        axes.legend(handles, wrapped_labels, loc=inside_location, **style)
        return
    column_count = int(np.clip(_LEGEND_WIDTH // (max_label_length + 5), 1, 3))
    row_count = -(-sum(text.count("\n") + 1 for text in wrapped_labels) // column_count)
    figure = axes.figure
    figure.set_figheight(figure.get_figheight() + 0.18 * (row_count + ("title" in style)))
    # Centre on the figure, since long tick labels can push the axes to one side.
    centered_transform = blended_transform_factory(figure.transFigure, axes.transAxes)
    offset_inches = 0.42 + 0.15 * axes.get_xlabel().count("\n")
    anchor_transform = centered_transform + ScaledTranslation(
        0, -offset_inches, figure.dpi_scale_trans
    )
    axes.legend(
        handles,
        wrapped_labels,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=anchor_transform,
        ncol=column_count,
        **style,
    )


def plot_lines(
    axes: Axes, curves: dict[str, tuple[Any, Any]], x_label: str, y_label: str, **style: Any
) -> None:
    """Plot `curves`, which maps each legend label to its x and y values."""
    handles = [axes.plot(*points, **style)[0] for points in curves.values()]
    axes.set(xlabel=x_label, ylabel=y_label)
    add_legend(axes, handles, curves, inside_location="best")


def plot_intervals(
    axes: Axes,
    names: Sequence[str],
    estimates: Sequence[Estimate],
    x_label: str,
    reference_value: float | None,
) -> None:
    """Plot each of `estimates` with its confidence interval, labelled by `names` from the top.

    A dotted vertical line marks `reference_value`, unless it is None.
    """
    values, lows, highs = np.array(estimates).T
    y_positions = np.arange(len(names))
    has_interval = np.isfinite(lows)
    axes.hlines(
        y_positions[has_interval],
        lows[has_interval],
        highs[has_interval],
        color="black",
        linewidth=1.2,
    )
    axes.plot(values, y_positions, "o", color="black")
    if reference_value is not None:
        axes.axvline(reference_value, color=GREY, linestyle=":")
    axes.set_yticks(y_positions, [wrap_label(name, 24) for name in names])
    axes.set(xlabel=x_label, ylim=(len(names) - 0.5, -0.5))


def plot_diagonal(axes: Axes, low: float = 0, high: float = 1) -> None:
    """Plot the line y = x from `low` to `high`."""
    axes.plot([low, high], [low, high], color=GREY, linestyle=":", zorder=0)


def plot_ordination(
    axes: Axes,
    coordinates: np.ndarray,
    explained_variance: np.ndarray,
    color_values: pd.Series | None,
) -> None:
    """Plot `coordinates` on two principal components, shape (points, 2).

    `explained_variance` holds each component's fraction of the variance. Points are coloured by
    `color_values`: on a scale if numeric, or else by the most frequent categories.
    """
    marker_size = float(np.clip(4000 / len(coordinates), 2, 28))
    marker_style: dict[str, Any] = {
        "s": marker_size,
        "linewidths": 0,
        "rasterized": len(coordinates) > 1000,
    }
    axes.set(
        xlabel=f"PC 1 ({explained_variance[0]:.0%})",
        ylabel=f"PC 2 ({explained_variance[1]:.0%})",
        xticks=[],
        yticks=[],
    )
    if color_values is None:
        axes.scatter(*coordinates.T, **marker_style)
        return
    is_numeric = color_values.dtype.kind == "f"
    top_categories = color_values.dropna().value_counts().sort_index().nlargest(len(COLORS)).index
    colored_mask = (
        color_values.notna() if is_numeric else color_values.isin(top_categories)
    ).to_numpy()
    uncolored_handle = axes.scatter(*coordinates[~colored_mask].T, color="#c9ced3", **marker_style)
    if is_numeric:
        axes.figure.colorbar(
            axes.scatter(*coordinates[colored_mask].T, c=color_values[colored_mask], **marker_style)
        )
        return
    handles = [
        axes.scatter(*coordinates[(color_values == name).to_numpy()].T, **marker_style)
        for name in top_categories
    ]
    uncolored_labels = [] if colored_mask.all() else ["other or unknown"]
    labels = [*top_categories, *uncolored_labels]
    add_legend(
        axes,
        handles + [uncolored_handle] * len(uncolored_labels),
        labels,
        markerscale=6 / marker_size**0.5,
    )


def plot_histogram(
    axes: Axes, values: np.ndarray, x_label: str, y_label: str, max_value: float
) -> None:
    """Plot a histogram of `values` from 0 to `max_value`."""
    axes.hist(values, bins=40, range=(0, max_value))
    axes.locator_params("x", nbins=5)
    axes.set(xlabel=x_label, ylabel=y_label)
