"""Technical factors that may confound a label: sequencing depth and amplicon."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from ...learning.dependence import (
    SIGNIFICANCE_LEVEL,
    build_label_matrix,
    combine_groupings,
    compute_group_effect,
)
from ...learning.design import Design
from ...sequences.packed import Sequences
from ..embedding.harmonized import get_amplicon_labels
from ..embedding.sample_statistics import COUNTS

# Taxa differ in amplicon length by up to about 7%, and in estimated start position by tens of
# bases. A wider gap between samples comes from the protocol.
_LENGTH_GAP = 0.1
_START_GAP = 60
_DISJOINT_SAMPLE_GAP = 2
_MAX_RAREST_COUNT = 30


def get_embedded_depths(samples: pd.DataFrame) -> np.ndarray | None:
    """Return each sample's embedded read count, or None unless all `samples` hold counts."""
    if "depth" not in samples:
        return None
    if "values" in samples:
        is_counts = samples["values"] == COUNTS
    else:
        is_counts = samples["depth"] >= samples["richness"].clip(2)
    embedded_depths = (samples["depth"] * samples["share_embedded"]).round()
    return np.asarray(embedded_depths) if is_counts.all() else None


def infer_depths(relative_abundances: sparse.csr_matrix) -> np.ndarray | None:
    """Estimate each row's original depth from its ratios. Return None unless most rows allow it."""
    estimates = np.full(relative_abundances.shape[0], np.nan)
    candidate_counts = np.arange(1, _MAX_RAREST_COUNT + 1)
    for row, values in enumerate(
        np.split(relative_abundances.data, relative_abundances.indptr[1:-1])
    ):
        rarest = np.unique(values)[:8]
        if len(rarest) >= 3:
            implied_counts = np.outer(candidate_counts, rarest / rarest[0])
            is_integral = (np.abs(implied_counts - implied_counts.round()) < 0.003).all(axis=1)
            estimates[row] = (
                candidate_counts[is_integral][0] / rarest[0] if is_integral.any() else np.nan
            )
    is_known = np.isfinite(estimates)
    return (
        np.where(is_known, estimates, np.median(estimates[is_known])).round()
        if is_known.mean() > 0.5
        else None
    )


def assign_amplicon_groups(samples: pd.DataFrame, table: sparse.csr_matrix | None) -> np.ndarray:
    """Return a group index per sample, shared by samples of one region and read length.

    Given the (samples, features) `table`, a small difference also separates samples that share no
    feature. Harmonized samples share features across regions, so their `amplicon` column is used.
    """
    labels = get_amplicon_labels(samples)
    raw_rows, raw_groups = np.flatnonzero(labels == ""), np.zeros(len(samples), int)
    if len(raw_rows):
        raw_table = None if table is None else table[raw_rows]
        raw_groups[raw_rows] = _group_raw_amplicons(samples.iloc[raw_rows], raw_table)
    return combine_groupings(pd.factorize(labels, sort=True)[0], raw_groups)


def _group_raw_amplicons(samples: pd.DataFrame, table: sparse.csr_matrix | None) -> np.ndarray:
    if "read_length" not in samples or samples["read_length"].isna().any():
        return np.zeros(len(samples), int)
    lengths = samples["read_length"].to_numpy()
    starts = samples["read_start"].fillna(samples["read_start"].median()).to_numpy()
    groupings = [_cluster_by_gap(np.log(lengths), _LENGTH_GAP), _cluster_by_gap(starts, _START_GAP)]
    if table is not None:
        from scipy.sparse.csgraph import connected_components

        adjacency = sparse.bmat([[None, table], [table.T, None]])
        components = connected_components(adjacency, directed=False)[1][: len(samples)]
        for values in (lengths, starts):
            medians = pd.Series(values).groupby(components).transform("median")
            groupings.append(_cluster_by_gap(medians.to_numpy(), _DISJOINT_SAMPLE_GAP))
    return combine_groupings(*groupings)


def find_prefixes(sequences: Sequences) -> np.ndarray:
    """Return whether each sequence is the start of another, as a truncated read is."""
    texts = np.array(list(sequences.iter_strings()), object)
    order = np.argsort(texts)
    is_prefix = np.zeros(len(texts), bool)
    is_prefix[order[:-1]] = [after.startswith(text) for text, after in pairwise(texts[order])]
    return is_prefix


def is_depth_confounded(design: Design, sample_depths: np.ndarray) -> bool:
    """Return whether the `sample_depths` quartile is associated with the label within studies."""
    scored = design.to_scoring_design()
    log_depths = pd.Series(design.average_by_subject(np.log(sample_depths)).ravel())
    quartiles = np.ceil(4 * log_depths.groupby(scored.study_indices).rank(pct=True)).to_numpy()
    return (
        compute_group_effect(build_label_matrix(scored), quartiles, scored.study_indices).p_value
        < SIGNIFICANCE_LEVEL
    )


def is_amplicon_confounded(design: Design, amplicon_groups: np.ndarray) -> bool:
    """Return whether `amplicon_groups` are associated with the label within studies."""
    scored = design.to_scoring_design()
    pooled_groups = design.average_by_subject(amplicon_groups).ravel()
    return (
        compute_group_effect(
            build_label_matrix(scored), pooled_groups, scored.study_indices
        ).p_value
        < SIGNIFICANCE_LEVEL
    )


def _cluster_by_gap(values: np.ndarray, gap: float) -> np.ndarray:
    """Return cluster indices, splitting the sorted `values` at differences of `gap` or more."""
    unique_values, value_indices = np.unique(np.nan_to_num(values), return_inverse=True)
    return np.asarray(
        np.cumsum(np.diff(unique_values, prepend=unique_values[0]) >= gap)[value_indices]
    )
