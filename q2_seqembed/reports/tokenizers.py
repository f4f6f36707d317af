"""The report that compares tokenizers."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..core.tokenizers.statistics import TokenStatistics
from . import figures
from .page import Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def write_tokenizer_report(
    all_statistics: list[TokenStatistics],
    sequence_lengths: np.ndarray,
    output_directory: Path | str,
) -> None:
    """Write the report that compares tokenizers on sequences of `sequence_lengths` bases."""
    statistics_by_name = {
        f"{number}. {statistics.tokenizer.format_label()}": statistics
        for number, statistics in enumerate(all_statistics, 1)
    }
    most_compact = min(all_statistics, key=lambda statistics: statistics.encoded_lengths.mean())
    summary = (
        f"With {most_compact.tokenizer.format_label()}, a sequence of "
        f"{sequence_lengths.mean():,.0f} bases on average becomes "
        f"{most_compact.encoded_lengths.mean():,.0f} tokens"
    )
    summary += ", the fewest of these tokenizers." if len(all_statistics) > 1 else "."
    warnings = [
        f"Tokenizer {name} has {len(statistics.tokenizer):,} tokens: its training sequences could "
        f"not fill the {statistics.tokenizer.requested_vocab_size:,} that were asked for."
        for name, statistics in statistics_by_name.items()
        if len(statistics.tokenizer) < statistics.tokenizer.requested_vocab_size
    ]
    page = Page("Tokenizers", summary, warnings)
    summary_table = pd.DataFrame(
        [_build_summary_row(name, statistics) for name, statistics in statistics_by_name.items()]
    )
    page.add_table(
        "summary",
        summary_table,
        f"On {len(sequence_lengths):,} sequences. The fit is of log frequency on log rank.",
    )
    page.add_heading("Plots")
    for name, caption, weighted in (
        ("vocabulary-lengths", "Token lengths in the vocabulary.", False),
        ("corpus-lengths", "Token lengths in these sequences.", True),
    ):
        page.add_figure(
            name,
            caption,
            partial(_plot_token_lengths, statistics_by_name=statistics_by_name, weighted=weighted),
        )
    page.add_figure(
        "rank-frequency",
        "Frequency against rank, with the fitted lines.",
        partial(_plot_rank_frequency, statistics_by_name=statistics_by_name),
    )
    page.add_figure(
        "encoded-lengths",
        "The sequences' lengths in tokens.",
        partial(_plot_encoded_lengths, statistics_by_name=statistics_by_name),
    )
    for number, (name, statistics) in enumerate(statistics_by_name.items(), 1):
        vocabulary_table = pd.DataFrame(
            {"token": statistics.tokenizer.tokens, "occurrences": statistics.frequencies}
        )
        page.add_table_download(
            f"tokens-{number}", vocabulary_table, f"Download the vocabulary of {name}"
        )
    page.write_html(output_directory)


def _build_summary_row(name: str, statistics: TokenStatistics) -> dict[str, object]:
    slope, _, r_squared = statistics.fit_zipf_law()
    return {
        "Tokenizer": name,
        "Vocabulary": len(statistics.tokenizer),
        "Tokens that occur": len(statistics.sorted_frequencies),
        "Longest token": statistics.token_lengths.max(),
        "Bases a token": np.average(statistics.token_lengths, weights=statistics.frequencies),
        "Tokens a sequence": statistics.encoded_lengths.mean(),
        "Slope": slope,
        "R²": r_squared,
    }


def _plot_token_lengths(
    axes: Axes, statistics_by_name: dict[str, TokenStatistics], weighted: bool
) -> None:
    """Plot the distribution of token lengths, by corpus frequency if `weighted`."""
    curves = {}
    for name, statistics in statistics_by_name.items():
        counts = np.bincount(statistics.token_lengths, statistics.frequencies if weighted else None)
        curves[name] = counts.nonzero()[0], counts[counts > 0]
    y_label = "Occurrences" if weighted else "Tokens"
    figures.plot_lines(axes, curves, "Token length (bases)", y_label, marker=".", linewidth=1)
    figures.set_log_scale(axes, "xy")


def _plot_rank_frequency(axes: Axes, statistics_by_name: dict[str, TokenStatistics]) -> None:
    curves = {
        name: (np.arange(len(statistics.sorted_frequencies)) + 1, statistics.sorted_frequencies)
        for name, statistics in statistics_by_name.items()
    }
    figures.plot_lines(axes, curves, "Rank", "Occurrences")
    for line, statistics in zip(list(axes.lines), statistics_by_name.values(), strict=True):
        slope, intercept, _ = statistics.fit_zipf_law()
        rank_range = np.array([1, max(len(statistics.sorted_frequencies), 1)])
        axes.plot(
            rank_range, 10**intercept * rank_range**slope, color=line.get_color(), linestyle=":"
        )
    figures.set_log_scale(axes, "xy")


def _plot_encoded_lengths(axes: Axes, statistics_by_name: dict[str, TokenStatistics]) -> None:
    bin_edges = np.histogram_bin_edges(
        np.concatenate([statistics.encoded_lengths for statistics in statistics_by_name.values()]),
        120,
    )
    curves = {
        name: (bin_edges, np.append(np.histogram(statistics.encoded_lengths, bin_edges)[0], 0))
        for name, statistics in statistics_by_name.items()
    }
    figures.plot_lines(axes, curves, "Tokens", "Sequences", drawstyle="steps-post")
