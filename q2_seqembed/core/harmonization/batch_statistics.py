"""Computing a `Comparison` of the studies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.groups import build_indicator_matrix
from ..base.runtime import Runtime
from ..sequences.counts import (
    repeat_per_entry,
    replace_data,
    stack_padded,
    sum_rows,
    to_relative_abundances,
)
from ..sequences.taxonomy import Taxonomy
from .asvs import AnnotatedTable, disambiguate_names
from .clustering import Clustering
from .comparison import Comparison, OrdinationSummary, select_removable
from .merged_table import MergedTable
from .ordination import compute_ordination, select_balanced_samples
from .profiles import group_regions
from .purity import Strata, find_impure_entries
from .reference_matches import MIN_MATCH_IDENTITY

_MIN_LISTED_FRACTION = 0.01  # Of a study's reads, for a region to have a row of its own.
_MAX_FILTERED_COUNT = 3  # Primers can miss a few dominant taxa. Many such mean another habitat.


class ComparisonState(NamedTuple):
    """`batch_profiles` is batches by ASVs: mean abundances relative to all reads, marker or not."""

    comparison: Comparison
    batch_profiles: sparse.csr_matrix


def compare_studies(
    merged: MergedTable,
    table: AnnotatedTable,
    clustering: Clustering,
    taxonomy: pd.DataFrame,
    dropouts: pd.DataFrame,
    unresolved: pd.DataFrame,
    previous: ComparisonState | None,
    runtime: Runtime,
) -> ComparisonState:
    """Compare the batches of `table` and of `previous`. `taxonomy` is indexed by feature id."""
    asv_features = clustering.asv_features
    before = to_relative_abundances(table.counts)
    after = to_relative_abundances(before @ build_indicator_matrix(asv_features))
    samples = _describe_samples(table).set_axis(merged.sample_ids, axis=0)
    sample_indices = np.flatnonzero(np.diff(before.indptr))
    by_study = previous is not None or bool(samples["study"].iloc[sample_indices].nunique() > 1)
    samples["batch"] = samples["study" if by_study else "region"]
    batch_indices, batch_names = pd.factorize(samples["batch"].iloc[sample_indices], sort=True)
    averaging = to_relative_abundances(build_indicator_matrix(batch_indices).T.tocsr())

    batches = pd.DataFrame({"samples": np.bincount(batch_indices)}, batch_names)
    summaries, selected = [], select_balanced_samples(batch_indices)
    for stage, all_abundances in {"before": before, "after": after}.items():
        abundances = all_abundances[sample_indices]
        entropies = sum_rows(replace_data(abundances, -abundances.data * np.log(abundances.data)))
        batches[f"features_{stage}"] = (averaging @ abundances).getnnz(axis=1).astype(np.int64)
        batches[f"effective_{stage}"] = averaging @ np.exp(entropies)
        ordination = compute_ordination(abundances[selected], batch_indices[selected])
        coordinates = np.full((len(samples), 2), np.nan)
        coordinates[sample_indices[selected]] = ordination.coordinates
        samples[[f"{stage}_1", f"{stage}_2"]] = coordinates
        summaries.append(OrdinationSummary(ordination.explained_fractions, ordination.r_squared))
    impure_fractions = _compute_impure_fractions(table, before, asv_features, runtime)
    batches["impurity"] = averaging @ impure_fractions[sample_indices]
    profiles = _compute_batch_profiles(merged, table, samples["batch"], batch_names)
    amplicons = _describe_amplicons(table, clustering, samples)

    if previous:
        profiles = stack_padded(previous.batch_profiles, profiles)
        batches, amplicons, samples = _prepend_previous(
            previous.comparison, batches, amplicons, samples
        )
    is_removable = taxonomy.index.isin(select_removable(dropouts, unresolved)["feature"])
    batches = batches.assign(
        **_compare_profiles(profiles, asv_features, taxonomy["Taxon"], is_removable)
    )
    comparison = Comparison(amplicons, batches, samples, dropouts, unresolved, by_study, *summaries)
    return ComparisonState(comparison, profiles)


def compute_median_overlaps(profiles: sparse.csr_matrix) -> np.ndarray:
    """For each row, the median over the other rows of the sum of their elementwise minima."""
    from sklearn.metrics.pairwise import manhattan_distances

    if profiles.shape[0] == 1:
        return np.ones(1)
    totals = sum_rows(profiles)
    overlaps = (totals + totals[:, None] - manhattan_distances(profiles.sorted_indices())) / 2
    np.fill_diagonal(overlaps, np.nan)
    return np.asarray(np.nanmedian(overlaps, axis=1).clip(0, 1))


def _describe_samples(table: AnnotatedTable) -> pd.DataFrame:
    """Each sample's study, and the name of the `RegionGroup` that has most of its reads."""
    regions = np.full(len(table.study_indices), "none", object)
    max_fractions = np.zeros(len(regions))
    for group in group_regions(table):
        is_larger = group.sample_fractions > max_fractions[group.sample_indices]
        regions[group.sample_indices[is_larger]] = group.name
        max_fractions[group.sample_indices[is_larger]] = group.sample_fractions[is_larger]
    return pd.DataFrame({"study": table.asvs.study_names[table.study_indices], "region": regions})


def _compute_impure_fractions(
    table: AnnotatedTable, abundances: sparse.csr_matrix, asv_features: np.ndarray, runtime: Runtime
) -> np.ndarray:
    """For each sample, the relative abundance of the ASVs that are impure in its study."""
    amplicons = table.asvs.amplicons
    amplicons = amplicons.take(np.isin(amplicons.study_indices, table.study_indices))
    impure = find_impure_entries(
        table.asvs, Strata.from_amplicons(table.asvs, amplicons), asv_features, runtime
    )
    entry_keys = repeat_per_entry(abundances, table.study_indices) << 32 | abundances.indices
    is_impure = np.isin(entry_keys, impure.owner_indices << 32 | impure.asv_indices)
    return sum_rows(replace_data(abundances, abundances.data * is_impure))


def _compute_batch_profiles(
    merged: MergedTable, table: AnnotatedTable, sample_batches: pd.Series, batch_names: pd.Index
) -> sparse.csr_matrix:
    """Batches by ASVs. A sample with reads counts in its batch even if none is of the marker."""
    batch_indices, depths = batch_names.get_indexer(sample_batches), sum_rows(merged.counts)
    is_counted = (batch_indices >= 0) & (depths > 0)
    averaging = to_relative_abundances(build_indicator_matrix(batch_indices[is_counted]).T.tocsr())
    return (averaging @ sparse.diags(1 / depths[is_counted]) @ table.counts[is_counted]).tocsr()


def _compare_profiles(
    profiles: sparse.csr_matrix,
    asv_features: np.ndarray,
    lineages: pd.Series,
    is_removable: np.ndarray,
) -> dict[str, np.ndarray]:
    """The columns of `Comparison.batches` that depend on the other batches or on the taxonomy."""
    by_feature = (profiles @ build_indicator_matrix(asv_features)).tocsr()
    marker_abundances, taxonomy = (
        to_relative_abundances(by_feature),
        Taxonomy.from_lineages(lineages),
    )
    removable = by_feature[:, is_removable].toarray()
    filtered_totals = 1 - np.sort(removable)[:, -_MAX_FILTERED_COUNT:].sum(axis=1)
    filtered = sparse.diags(1 / np.maximum(filtered_totals, 1e-9)) @ by_feature[:, ~is_removable]
    return {
        "not_marker": (1 - sum_rows(profiles)).clip(0),
        "overlap_before": compute_median_overlaps(profiles),
        "overlap_after": compute_median_overlaps(by_feature),
        "overlap_filtered": compute_median_overlaps(filtered.tocsr())
        if filtered.nnz
        else np.zeros(len(removable)),
        "in_removable": marker_abundances @ is_removable,
        "with_genus": marker_abundances @ taxonomy.get_lineages_at("genus").notna().to_numpy(),
        "with_species": marker_abundances @ taxonomy.get_lineages_at("species").notna().to_numpy(),
    }


def _describe_amplicons(
    table: AnnotatedTable, clustering: Clustering, samples: pd.DataFrame
) -> pd.DataFrame:
    """A row for each study and region of `table`, unless it is a trace and no sample's main one."""
    asvs = table.asvs
    entries = asvs.amplicons.abundances.tocoo()
    study_indices = asvs.amplicons.study_indices[entries.row]
    rows = pd.DataFrame(
        {
            "study": asvs.study_names[study_indices],
            "region": asvs.region_names[entries.col],
            "first": asvs.intervals[entries.col, 0],
            "last": asvs.intervals[entries.col, 1],
            "length": asvs.sequences.lengths[entries.col],
            "share": entries.data,
            "near": entries.data * (clustering.identities[entries.col] >= MIN_MATCH_IDENTITY),
        }
    )[np.isin(study_indices, table.study_indices)]
    medians = dict.fromkeys(["first", "last", "length"], "median")
    rows = rows.groupby(["study", "region"], as_index=False).agg(
        {**medians, "share": "sum", "near": "sum"}
    )
    rows["near"] /= rows["share"]
    keys, main_keys = (
        pd.MultiIndex.from_frame(frame[["study", "region"]]) for frame in (rows, samples)
    )
    rows = rows[(rows["share"] >= _MIN_LISTED_FRACTION) | keys.isin(main_keys)]
    rows = rows.astype(dict.fromkeys(medians, "int64"))
    return rows.sort_values(["study", "share"], ascending=[True, False], ignore_index=True)


def _prepend_previous(
    previous: Comparison, batches: pd.DataFrame, amplicons: pd.DataFrame, samples: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The three tables, after their rows of `previous`. Its samples leave the ordinations."""
    previous_batches = previous.batches[batches.columns]
    previous_samples = previous.samples[["study", "region", "batch"]]
    if not previous.by_study:
        study = previous.amplicons["study"].iloc[0]
        names = [study] if len(previous_batches) == 1 else study + ", " + previous_batches.index
        names = disambiguate_names(np.array(names, object), batches.index)
        renamed = dict(zip(previous_batches.index, names, strict=True))
        previous_batches = previous_batches.rename(index=renamed)
        previous_samples = previous_samples.assign(batch=previous_samples["batch"].replace(renamed))
    return (
        pd.concat([previous_batches, batches]),
        pd.concat([previous.amplicons, amplicons], ignore_index=True),
        pd.concat([previous_samples[~previous_samples.index.isin(samples.index)], samples]),
    )
