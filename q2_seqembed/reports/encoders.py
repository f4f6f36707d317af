"""The reports on an encoder: its training history, and its evaluation scores."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.encoders.encoder import Encoder
from ..core.evaluation.distances import compute_principal_components
from ..core.evaluation.encoder_scores import EncoderScores
from ..core.sequences.taxonomy import RANKS, get_taxon_name
from . import figures
from .page import Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def write_encoder_summary(encoder: Encoder, output_directory: Path | str) -> None:
    """Write the report on the calibration and training stages of `encoder`."""
    model, calibration = encoder.model, encoder.calibration
    summary = (
        f"A {model.name.replace('kmer', 'k-mer')} encoder that gives vectors of "
        f"{model.dimensions} numbers"
    )
    training_sizes = [
        stage["data"]["sequences"] for stage in encoder.history if stage.get("curves")
    ]
    summary += f", trained on {training_sizes[-1]:,} sequences." if training_sizes else "."
    page = Page(
        "Sequence encoder",
        summary,
        [] if calibration else ["Run calibrate-encoder before using it."],
    )
    properties: dict[str, object] = {
        "Fingerprint": encoder.fingerprint,
        "Stored numbers in the model": sum(
            array.size for array in model.to_bundle().arrays.values()
        ),
    }
    if calibration:
        properties |= {
            "Landmarks": len(calibration.landmarks),
            "12-mers in the marker screen": len(calibration.marker_filter.kmers),
            "Share of a read's 12-mers that must be among them": (
                calibration.marker_filter.threshold
            ),
            "Length above which a read is trimmed": calibration.marker_filter.max_length,
        }
    page.add_key_value_table("encoder", properties)
    if calibration:
        curve = {
            "expected": (calibration.identity_curve.cosines, calibration.identity_curve.identities)
        }
        draw = partial(figures.plot_lines, curves=curve, x_label="Cosine", y_label="Identity")
        page.add_figure("identity", "The identity to expect at each cosine.", draw)
    for stage_number, stage in enumerate(encoder.history, 1):
        page.add_heading(f"Stage {stage_number}: {stage['stage']}")
        if "data" in stage:
            cost = {"seconds": stage["seconds"], "hardware": stage["hardware"]}
            settings = {name: str(value) for name, value in stage["settings"].items()}
            page.add_key_value_table(f"stage-{stage_number}", {**stage["data"], **cost, **settings})
        if curves := {
            name: tuple(np.array(points).T) for name, points in stage.get("curves", {}).items()
        }:
            step_unit = "Epoch" if "Word2Vec" in stage["stage"] else "Step"
            draw = partial(
                figures.plot_lines,
                curves=curves,
                x_label=step_unit,
                y_label="Loss",
                marker=".",
                markersize=3,
            )
            page.add_figure(f"stage-{stage_number}", "The loss during training.", draw)
    page.write_html(output_directory)


def write_encoder_scores(scores: EncoderScores, output_directory: Path | str) -> None:
    """Write the report on an encoder's evaluation `scores`."""
    mean_error_percent = 100 * (scores.pairs["expected"] - scores.pairs["identity"]).abs().mean()
    summary = (
        f"Cosine follows identity with a Spearman correlation of {scores.spearman:.3f}, and "
        f"estimates it to {mean_error_percent:.1f} points on average."
    )
    warnings = (
        [f"{scores.excluded_count:,} sequences failed the marker screen."]
        if scores.excluded_count
        else []
    )
    page = Page("Encoder evaluation", summary, warnings)
    page.add_paragraph(
        "Cosine is how alike two sequences' vectors are; identity, the share of their aligned "
        f"bases that match. Measured on {len(scores.vectors):,} of {scores.input_count:,} "
        f"sequences, and {len(scores.pairs):,} aligned pairs. If the encoder was trained on these "
        "sequences, the figures flatter it."
    )
    page.add_figure(
        "identity",
        "Cosine against identity.",
        partial(_plot_identity_against_cosine, scores=scores),
        height=4.4,
    )
    taxa_by_rank = [
        scores.taxonomy.get_lineages_at(rank_name)
        .dropna()
        .map(get_taxon_name)
        .reindex(scores.taxonomy.ids)
        for rank_name in RANKS
    ]
    rank_index = next((index for index, names in enumerate(taxa_by_rank) if names.nunique() > 3), 1)
    coordinates, explained_variance = compute_principal_components(scores.vectors)
    draw = partial(
        figures.plot_ordination,
        coordinates=coordinates,
        explained_variance=explained_variance,
        color_values=taxa_by_rank[rank_index].astype(object),
    )
    page.add_figure("map", f"The sequences, by {RANKS[rank_index]}.", draw, height=4.4)
    page.add_table_download("pairs", scores.pairs, "Download the pairs")
    page.add_heading("Neighbours")
    page.add_key_value_table("neighbors", scores.neighbor_recall)
    page.add_heading("Taxonomy")
    if len(scores.rank_scores):
        caption = (
            "How well k-means, with as many clusters as taxa, recovers the taxa (ARI is the "
            "adjusted Rand index, AMI the adjusted mutual information), and how well a random "
            "forest does under 5-fold cross-validation on the taxa that have five sequences or "
            "more. 1 is perfect."
        )
        page.add_table("ranks", scores.rank_scores, caption)
    else:
        page.add_paragraph("No rank has two taxa and a taxon with two sequences.")
    page.add_heading("Across regions")
    if len(scores.region_scores):
        caption = (
            "How often the nearest other gene, seen in the second region, has the read's genus."
        )
        page.add_table("regions", scores.region_scores, caption)
    else:
        page.add_paragraph("This needs whole 16S genes, with their primer sites and genus names.")
    page.write_html(output_directory)


def _plot_identity_against_cosine(axes: Axes, scores: EncoderScores) -> None:
    pairs = scores.pairs.sort_values("cosine")
    axes.scatter(pairs["cosine"], pairs["identity"], s=3, alpha=0.25, linewidths=0, rasterized=True)
    curve_points = pairs.iloc[:: len(pairs) // 500 + 1]
    expected = {"expected": (curve_points["cosine"], curve_points["expected"])}
    figures.plot_lines(axes, expected, "Cosine", "Identity", color=figures.COLORS[1])
