"""The report on harmonized studies."""

from functools import partial
from pathlib import Path

import pandas as pd

from ..core.harmonization.assignments import NOT_MARKER, Assignments
from ..core.harmonization.comparison import Comparison, list_splits
from ..core.harmonization.dropouts import MIN_ABUNDANCE, MIN_FOLD_DIFFERENCE
from ..core.harmonization.purity import MIN_IDENTITY
from ..core.harmonization.reference_matches import MIN_MATCH_IDENTITY
from ..core.search.reference_taxonomy import UNASSIGNED
from ..core.sequences.taxonomy import Taxonomy, get_full_taxon_name
from . import figures
from .harmonization_summary import format_conclusion, format_warnings, join_names
from .page import Page

_MAX_ROWS_SHOWN = 15


def write_report(assignments: Assignments, output_directory: Path | str) -> None:
    comparison = assignments.comparison
    taxon_names = _get_taxon_names(assignments.outputs)
    page = Page(
        "Harmonized studies",
        format_conclusion(assignments, taxon_names),
        format_warnings(comparison),
    )
    _add_regions(page, comparison)
    _add_resolution(page, comparison)
    _add_ordinations(page, comparison)
    if len(comparison.amplicons) > 1:
        _add_dropouts(page, comparison, taxon_names)
        _add_filter(page, comparison, assignments.outputs)
        _add_splits(page, comparison, taxon_names)
    _add_features(page, assignments.outputs, taxon_names)
    page.write_html(output_directory)


def _get_taxon_names(outputs: pd.DataFrame) -> pd.Series:
    """The last name of each feature's lineage, marked if it is above the genus."""
    names = outputs["Taxon"].map(get_full_taxon_name)
    is_above_genus = Taxonomy.from_lineages(outputs["Taxon"]).get_lineages_at("genus").isna()
    is_unclassified = is_above_genus & ~names.isin([UNASSIGNED, "Chloroplast", "Mitochondria"])
    names = names.mask(is_unclassified, "unclassified " + names)
    return names.mask(outputs["status"] == NOT_MARKER, "Not the marker")


def _to_percent(fractions: pd.Series) -> pd.Series:
    return (100 * fractions).round().astype(int)


def _add_regions(page: Page, comparison: Comparison) -> None:
    amplicons = comparison.amplicons
    page.add_heading("Variable regions")
    columns = {
        "Study": amplicons["study"],
        "Region": amplicons["region"],
        "First base": amplicons["first"],
        "Last base": amplicons["last"],
        "Read length": amplicons["length"],
        "Of the study's reads (%)": _to_percent(amplicons["share"]),
        "Near a reference gene (%)": _to_percent(amplicons["near"]),
    }
    caption = (
        "Positions and lengths are medians, without primers; for 16S, in E. coli's numbering. Near "
        f"is {MIN_MATCH_IDENTITY:.0%} identity or more."
    )
    page.add_table("regions", pd.DataFrame(columns), caption)


def _add_resolution(page: Page, comparison: Comparison) -> None:
    batches = comparison.batches
    page.add_heading("Resolution and purity")
    columns = {
        "Study" if comparison.by_study else "Region": batches.index,
        "Samples": batches["samples"],
        "Sequences": batches["features_before"],
        "Features": batches["features_after"],
        "Effective sequences": batches["effective_before"].map("{:.1f}".format),
        "Effective features": batches["effective_after"].map("{:.1f}".format),
    }
    caption = (
        "Percentages are of reads. The effective number is the exponential of Shannon's index, in "
        "an average sample: the less it falls, the less resolution was lost."
    )
    if batches["impurity"].notna().all():
        columns["Impurity (%)"] = (100 * batches["impurity"]).map("{:.1f}".format)
        caption += (
            f" Impurity is the reads whose ASV is under {MIN_IDENTITY:.0%} identical to the "
            "study's most abundant ASV in its feature."
        )
        if len(batches) > 1:
            columns["Overlap before (%)"] = _to_percent(batches["overlap_before"])
            columns["Overlap now (%)"] = _to_percent(batches["overlap_after"])
            caption += (
                " Overlap is one minus the Bray-Curtis dissimilarity of two mean compositions, as "
                "a median over the others: by exact sequence (before), and by feature (now)."
            )
    elif len(batches) > 1:
        columns["Shared before (%)"] = _to_percent(batches["shared_before"])
        columns["Shared now (%)"] = _to_percent(batches["shared_after"])
        caption += (
            " A read is shared if half or more of the others have its sequence (before) or its "
            "feature (now)."
        )
    columns["With a genus (%)"] = _to_percent(batches["with_genus"])
    columns["With species (%)"] = _to_percent(batches["with_species"])
    page.add_table("resolution", pd.DataFrame(columns), caption)


def _add_ordinations(page: Page, comparison: Comparison) -> None:
    samples, noun = comparison.samples, "study" if comparison.by_study else "region"
    plotted = samples.dropna(subset=["after_1"])
    if len(plotted) > 2:
        page.add_heading("Before and after")
        text = f"Principal coordinates of Bray-Curtis dissimilarities of {len(plotted):,} samples."
        batch_count = plotted["batch"].nunique()
        if batch_count < len(comparison.batches):
            text += " The studies of the previous assignments are not among them."
        page.add_paragraph(
            f"{text} What still sets studies apart is primer bias, batch effects or real "
            "differences: keep the study in your models."
        )
        stages = {
            "before": ("By exact sequence", comparison.before),
            "after": ("Harmonized", comparison.after),
        }
        for stage, (title, summary) in stages.items():
            caption = f"{title}."
            if batch_count > 1:
                caption += f" The {noun} explains {summary.r_squared:.1%} of the variation."
            draw = partial(
                figures.plot_ordination,
                coordinates=plotted[[f"{stage}_1", f"{stage}_2"]].to_numpy(),
                explained_variance=summary.explained_fractions,
                color_values=plotted["batch"],
            )
            page.add_figure(stage, caption, draw, height=4.2)
    rows = samples[["study", "region"]].rename_axis("sample-id").reset_index()
    page.add_table_download("samples", rows, "Download each sample's study and region")


def _add_dropouts(page: Page, comparison: Comparison, taxon_names: pd.Series) -> None:
    page.add_heading("Taxa that a study lacks")
    missed = comparison.missed
    rule = (
        f"at least {MIN_ABUNDANCE:.1%} of the reads in other studies, and is {MIN_FOLD_DIFFERENCE} "
        "times as rare in one, beyond chance and with no relative in its place"
    )
    if missed.empty:
        page.add_paragraph(f"None: no feature has {rule}.")
        return
    page.add_paragraph(
        f"Each of these features has {rule}. The study's subjects or samples may truly lack it. A "
        "primer is named only if it is a usual one for the study's region, and mismatches the "
        "feature's reference sequence. The rarer features were compared without the dominant ones, "
        "so the percentages below, which are of all reads, may differ by less."
    )
    columns = {
        "Taxon": taxon_names[missed["feature"]].to_numpy(),
        "Absent from": missed["study"] + " (" + missed["missed_by"] + ")",
        "Reads there (%)": (100 * missed["share_there"]).round(3),
        "Seen in": missed["seen_in"] + " (" + missed["seen_by"] + ")",
        "Reads where seen (%)": (100 * missed["share_seen"]).round(3),
        "Mismatched primer": missed["primer"],
        "Feature": missed["feature"],
    }
    page.add_table("missed", pd.DataFrame(columns), max_rows=_MAX_ROWS_SHOWN)


def _add_filter(page: Page, comparison: Comparison, outputs: pd.DataFrame) -> None:
    removable = comparison.removable
    if removable.empty:
        return
    by_feature = removable.groupby("feature", sort=False)
    rows = by_feature[["missed_by", "study", "cause"]].agg(
        lambda values: ", ".join(values.unique())
    )
    rows.insert(0, "Taxon", outputs["Taxon"])
    page.add_table_download(
        "missed-features",
        rows.rename_axis("feature-id").reset_index(),
        "Download the filter for those that mismatch a primer, or dominate another region",
    )
    page.add_paragraph(
        "To remove them: qiime feature-table filter-features --i-table harmonized_table.qza "
        "--m-metadata-file missed-features.tsv --p-exclude-ids --o-filtered-table filtered.qza"
    )


def _add_splits(page: Page, comparison: Comparison, taxon_names: pd.Series) -> None:
    page.add_heading("Features that cannot be compared")
    splits = list_splits(comparison.dropouts, comparison.unresolved)
    evidence = {True: "one ASV fits both", False: "a relative is in its place"}
    splits["evidence"] = splits["is_ambiguous"].map(evidence)
    if splits.empty:
        page.add_paragraph("None: no study is known to have one feature's reads under another.")
        return
    page.add_paragraph(
        "The studies in each row have the feature's reads under another feature, since their "
        "region does not separate the two as the others do. The feature cannot be compared between "
        "those studies and the rest, and the other is too high there by about its reads. Do not "
        "remove it: add the two up, collapse to the genus, or compare groups within each study."
    )
    splits = splits.sort_values("share_seen", ascending=False, kind="stable")
    rows = splits.groupby(
        ["feature", "assigned_feature", "evidence"], sort=False, as_index=False
    ).agg(
        studies=("study", lambda studies: join_names(sorted(studies))),
        share_seen=("share_seen", "max"),
    )
    columns = {
        "Taxon": taxon_names[rows["feature"]].to_numpy(),
        "Reads where seen (%)": (100 * rows["share_seen"]).round(3),
        "Unresolved in": rows["studies"],
        "Counted there as": rows["assigned_feature"].map(taxon_names).fillna("a relative"),
        "Evidence": rows["evidence"],
        "Feature": rows["feature"],
        "Other feature": rows["assigned_feature"],
    }
    page.add_table("unresolved", pd.DataFrame(columns), max_rows=_MAX_ROWS_SHOWN)


def _add_features(page: Page, outputs: pd.DataFrame, taxon_names: pd.Series) -> None:
    page.add_heading("What was merged")
    page.add_paragraph(
        "A feature holds the ASVs that fit one reference gene best. Several genes are merged where "
        "a region cannot tell them apart. The assignments list every input feature."
    )
    outputs = outputs.sort_values("share", ascending=False, kind="stable")
    columns = {
        "Taxon": taxon_names[outputs.index],
        "Reads (%)": (100 * outputs["share"]).round(3),
        "Input features": outputs["inputs"],
        "Genes merged": outputs["joined"],
        "Gene": outputs["gene"].mask(outputs["gene"] == "", outputs["status"]),
        "Feature": outputs.index,
    }
    page.add_table("features", pd.DataFrame(columns), max_rows=_MAX_ROWS_SHOWN)
