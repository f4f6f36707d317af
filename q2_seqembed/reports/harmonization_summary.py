"""The conclusion and the warnings at the top of the report on harmonized studies."""

import pandas as pd

from ..core.base.messages import format_count
from ..core.harmonization.assignments import Assignments
from ..core.harmonization.comparison import Comparability, Comparison
from ..core.harmonization.dropouts import PRIMER_MISMATCH
from ..core.search.reference_taxonomy import UNASSIGNED

_MAX_NAMED_TAXA = 3
_MIN_MATCHED_FRACTION = 0.7
_MAX_EXPECTED_IMPURITY = 0.02
_MIN_REPORTED_FRACTION = 0.05


def format_conclusion(assignments: Assignments, taxon_names: pd.Series) -> str:
    """`taxon_names` maps each feature id to the name to show."""
    comparison = assignments.comparison
    feature_counts = (
        f"{format_count(len(assignments.inputs), 'feature')} became {len(assignments.outputs):,}, "
        "and no read was lost."
    )
    return f"{_format_comparability(comparison, taxon_names)} {feature_counts}"


def format_warnings(comparison: Comparison) -> list[str]:
    warnings = []
    amplicons = comparison.amplicons
    distant = amplicons[(amplicons["near"] < _MIN_MATCHED_FRACTION) & (amplicons["share"] >= 0.1)]
    if len(distant):
        worst = distant.loc[distant["near"].idxmin()]
        warnings.append(
            f"Only {worst['near']:.0%} of the {worst['region']} reads of {worst['study']} are near "
            "a reference gene. The rest are kept, but often cannot be matched with another "
            "region's. A reference for this habitat would match more."
        )
    impurities = comparison.batches["impurity"]
    if impurities.max() > _MAX_EXPECTED_IMPURITY:
        warnings.append(
            f"{impurities.max():.1%} of the reads of {impurities.idxmax()} are impure: the "
            "previous assignments have ASVs in one feature that this study has apart. A joint run "
            "of all studies would separate them."
        )
    non_marker = comparison.batches["not_marker"]
    if non_marker.max() >= _MIN_REPORTED_FRACTION:
        warnings.append(
            f"{non_marker.max():.0%} of the reads of {non_marker.idxmax()} are not the marker "
            "gene. They are in the table as they were, named Unassigned: filter them out before an "
            "analysis."
        )
    return warnings


def _format_comparability(comparison: Comparison, taxon_names: pd.Series) -> str:
    batches, comparability = comparison.batches, comparison.comparability
    if comparability is Comparability.ONE_BATCH:
        regions = " and ".join(comparison.amplicons["region"])
        return f"There is one study, of {regions}, so there is none to compare it with."
    subject = f"The {len(batches)} {'studies' if comparison.by_study else 'regions'}"
    if comparability is Comparability.NOT_RECORDED:
        return (
            f"{subject} were harmonized by an earlier release, which recorded neither their "
            "overlap nor their impurity. Harmonize them again to learn how far they are comparable."
        )
    if comparability is Comparability.AFTER_FILTERING:
        batch = batches["in_removable"].idxmax()
        return (
            f"{subject} cannot be compared as they are: "
            f"{_format_dropouts(comparison.removable, taxon_names)}. Such features hold "
            f"{batches.at[batch, 'in_removable']:.0%} of the reads of {batch}. Filter them out "
            "first, unless the samples truly differ in them."
        )
    openings = {
        Comparability.COMPARABLE: "can be compared",
        Comparability.PARTIAL: "can be compared only in part",
        Comparability.LOW_OVERLAP: "can hardly be compared feature by feature",
    }
    return f"{subject} {openings[comparability]}: {_format_overlap(batches)}."


def _format_overlap(batches: pd.DataFrame) -> str:
    batch = batches["overlap_after"].idxmin()
    # Rounded down, so that an overlap under a threshold is not shown as reaching it.
    after, before = (
        f"{int(100 * batches.at[batch, f'overlap_{stage}'] + 1e-6)}%"
        for stage in ("after", "before")
    )
    if len(batches) == 2:
        first, second = batches.index
        compared = f"the mean compositions of {first} and {second} overlap by {after}"
    else:
        compared = f"the least typical, {batch}, overlaps the others' mean compositions by {after}"
    return f"{compared}, from {before} by exact sequence"


def _format_dropouts(dropouts: pd.DataFrame, taxon_names: pd.Series) -> str:
    """`A (V4) lacks X and 2 more features; B (V3) lacks Y`. Only the largest ones are named."""
    dropouts = dropouts[dropouts["share_seen"] >= dropouts["share_seen"].max() / 20]
    clauses = []
    for region, rows in dropouts.groupby("missed_by", sort=False):
        studies, features = list(rows["study"].unique()), rows.drop_duplicates("feature")
        named = features[:_MAX_NAMED_TAXA]
        names = [name for name in taxon_names[named["feature"]].unique() if name != UNASSIGNED]
        if other_count := len(features) - len(names):
            names.append(format_count(other_count, "more feature" if names else "feature"))
        verb = "lacks" if len(studies) == 1 else "lack"
        clause = f"{join_names(studies)} ({region}) {verb} {join_names(names)}"
        if (named["cause"] == PRIMER_MISMATCH).all():
            clause += ", which the usual primers of that region mismatch"
        clauses.append(clause)
    return "; ".join(clauses)


def join_names(names: list[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
