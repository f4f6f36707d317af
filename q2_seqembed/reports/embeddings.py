"""The report on a set of sequence or sample vectors."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ..core.base.messages import format_count, format_value_counts
from ..core.encoders.embedding import SequenceEmbeddings
from ..core.evaluation.distances import compute_principal_components, normalize_sample_vectors
from ..core.learning.design import select_ids_in_metadata
from ..core.samples.embedding.embeddings import SampleEmbeddings
from ..core.samples.embedding.sample_statistics import COUNTS
from . import figures
from .page import Page

_MAX_ORDINATION_PLOTS = 12


def write_sequence_embedding_report(
    embeddings: SequenceEmbeddings, metadata: pd.DataFrame | None, output_directory: Path | str
) -> None:
    """Write the report on sequence `embeddings`, with ordinations coloured by `metadata`."""
    features = embeddings.features
    page = _create_page("sequence", features, embeddings.ids)
    properties = {
        "Encoder": embeddings.encoder_fingerprint,
        "Dimensions": embeddings.vectors.shape[1],
        "Turned to the forward strand": (features["strand"] == "reverse").sum(),
        "Trimmed of a tail, or to the gene": features["bases_used"]
        .between(1, features["length"] - 1)
        .sum(),
    }
    page.add_key_value_table("summary", properties)
    draw = partial(
        figures.plot_histogram,
        values=features["marker_score"],
        x_label="Marker score",
        y_label="Sequences",
        max_value=1,
    )
    page.add_figure("scores", "The share of each sequence's 12-mers that are the marker's.", draw)
    _add_ordination_and_tables(
        page, "sequence", features, embeddings.ids, embeddings.vectors, metadata
    )
    page.write_html(output_directory)


def write_sample_embedding_report(
    embeddings: SampleEmbeddings, metadata: pd.DataFrame | None, output_directory: Path | str
) -> None:
    """Write the report on sample `embeddings`, with ordinations coloured by `metadata`."""
    samples = embeddings.samples
    page = _create_page("sample", samples, embeddings.usable_ids)
    properties = {
        "Made by": embeddings.vector_space,
        "Dimensions": embeddings.vectors.shape[1],
        "Share of all reads embedded": np.average(
            samples["share_embedded"], weights=samples["depth"]
        ),
        "Regions": format_value_counts(samples.loc[embeddings.usable_ids, "region"]),
        "Values": format_value_counts(samples.loc[embeddings.usable_ids, "values"]),
        **{
            f"Features: {status}": feature_count
            for status, feature_count in embeddings.features.items()
        },
    }
    page.add_key_value_table("summary", properties)
    embedded_percent = 100 * samples["share_embedded"]
    draw = partial(
        figures.plot_histogram,
        values=embedded_percent,
        x_label="Reads embedded (%)",
        y_label="Samples",
        max_value=100,
    )
    page.add_figure("reads-kept", "The reads kept in each sample.", draw)
    depths = samples.loc[samples["values"] == COUNTS, "depth"]
    if depths.any():
        draw = partial(
            figures.plot_histogram,
            values=depths,
            x_label="Reads",
            y_label="Samples",
            max_value=depths.max(),
        )
        page.add_figure("depth", "Sequencing depth.", draw)
    _add_ordination_and_tables(
        page,
        "sample",
        samples,
        embeddings.usable_ids,
        normalize_sample_vectors(embeddings),
        metadata,
    )
    page.write_html(output_directory)


def _create_page(noun: str, table: pd.DataFrame, embedded_ids: pd.Index) -> Page:
    """Return a page that says how many rows of `table`, each a `noun`, were embedded."""
    excluded_statuses = table["status"].drop(embedded_ids)
    summary = f"{len(embedded_ids):,} of {format_count(len(table), noun)} were embedded."
    warnings = (
        [f"Set aside: {format_value_counts(excluded_statuses)}."] if len(excluded_statuses) else []
    )
    return Page(f"{noun.capitalize()} vectors", summary, warnings)


def _add_ordination_and_tables(
    page: Page,
    noun: str,
    table: pd.DataFrame,
    embedded_ids: pd.Index,
    vectors: np.ndarray,
    metadata: pd.DataFrame | None,
) -> None:
    """Add PCA plots of `vectors`, the excluded rows of `table`, and a download of all rows."""
    table = table.rename_axis("id")
    if len(embedded_ids):
        page.add_heading("Map")
        page.add_paragraph(
            f"Each point is a {noun}. Those that lie close together have similar vectors."
        )
        coordinates, explained_variance = compute_principal_components(vectors)
        for number, (caption, color_values) in enumerate(
            _select_color_columns(noun, embedded_ids, metadata).items(), 1
        ):
            draw = partial(
                figures.plot_ordination,
                coordinates=coordinates,
                explained_variance=explained_variance,
                color_values=color_values,
            )
            page.add_figure(f"map-{number}", caption, draw, height=4.4)
        table = table.join(pd.DataFrame(coordinates, embedded_ids, ["PC 1", "PC 2"]))
    if len(embedded_ids) < len(table):
        page.add_heading("Set aside")
        page.add_table(
            "set-aside", table.drop(embedded_ids).dropna(axis=1, how="all").reset_index()
        )
    page.add_table_download(f"{noun}s", table.reset_index(), f"Download the table of all {noun}s")


def _select_color_columns(
    noun: str, ids: pd.Index, metadata: pd.DataFrame | None
) -> dict[str, pd.Series | None]:
    """Return the `metadata` column that colours each plot, by caption; None for no colours."""
    uncolored: dict[str, pd.Series | None] = {
        f"The {noun}s on their first two principal axes.": None
    }
    if metadata is None:
        return uncolored
    columns = metadata.loc[select_ids_in_metadata(ids, metadata, noun)].reindex(ids)
    informative_names = [name for name, column in columns.items() if _is_informative_column(column)]
    return {
        f"Coloured by {name}.": columns[name] for name in informative_names[:_MAX_ORDINATION_PLOTS]
    } or uncolored


def _is_informative_column(column: pd.Series) -> bool:
    """Return whether `column` varies, and is numeric or has few enough categories to colour.

    A column fails if nearly every row differs, as barcodes do, or if most points would be grey.
    """
    category_sizes, color_count = column.value_counts(), len(figures.COLORS)
    has_few_categories = (
        len(category_sizes) <= max(color_count, category_sizes.sum() / 2)
        and category_sizes.iloc[:color_count].sum() > category_sizes.sum() / 4
    )
    return len(category_sizes) > 1 and (column.dtype.kind == "f" or has_few_categories)
