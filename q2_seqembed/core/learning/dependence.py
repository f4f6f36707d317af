"""Statistical tests of association between the labels and outputs or groups of items."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..base.records import Key
from .design import Design

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Concordance:
    """The result of a rank test of outputs within strata.

    `value` is the AUC, or the rank correlation for a numeric target, and `excess` its difference
    from chance. `unit_count` is the sample size, as from `Design.count_independent_units`.
    """

    value: Annotated[float, Key("value")]
    excess: Annotated[float, Key("excess")]
    p_value: Annotated[float, Key("p_value")]
    unit_count: Annotated[int, Key("units")]


class GroupEffect(NamedTuple):
    """The fraction of the labels' variance that groups explain, adjusted for chance."""

    variance_fraction: float
    p_value: float


def compute_concordance(
    design: Design,
    targets: np.ndarray,
    outputs: np.ndarray,
    strata: np.ndarray,
    cross_validated: bool,
) -> Concordance:
    """Run a one-sided rank test within `strata`, with subjects as the independent units.

    `outputs` has shape (items, outputs). The test is van Elteren's, summed over the classes, or its
    analogue for Spearman's correlation.
    """
    in_varied_stratum = design.labels.groupby(strata).transform("nunique").to_numpy() > 1
    if not in_varied_stratum.any():
        return Concordance(np.nan, np.nan, 1.0, 0)
    design = design.take(np.flatnonzero(in_varied_stratum))
    targets = targets[in_varied_stratum]
    outputs = outputs[in_varied_stratum]
    strata = strata[in_varied_stratum]
    weights = design.weights[:, None]
    target_scores = (
        _rank_within_strata(targets, strata)
        if design.numeric
        else np.eye(outputs.shape[1])[targets]
    )
    target_scores = center_within_strata(target_scores, strata, weights)
    ranks = center_within_strata(_rank_within_strata(outputs, strata), strata, weights)
    terms = weights * target_scores * ranks
    target_squares = (weights * target_scores**2).sum(axis=0)
    if design.numeric:
        excess = terms.sum() / (np.sqrt(target_squares.sum() * (weights * ranks**2).sum()) + 1e-12)
    else:
        excess = np.mean(terms.sum(axis=0)[target_squares > 0] / target_squares[target_squares > 0])
    variance = _compute_null_variance(target_scores, ranks, terms, strata, design.subject_indices)
    if cross_validated:
        # Each of two samples helps to predict the other, so a chance similarity counts twice.
        variance *= 2
    p_value = special.ndtr(-terms.sum() / np.sqrt(variance)) if variance > 1e-12 else 1
    chance_level = 0 if design.numeric else 0.5
    return Concordance(
        float(chance_level + excess),
        float(excess),
        float(p_value),
        design.count_independent_units(),
    )


def compute_group_effect(
    labels: np.ndarray, groups: np.ndarray, studies: np.ndarray
) -> GroupEffect:
    """Run an ANOVA of `labels`, from `build_label_matrix`, for `groups` within `studies`."""
    cells = combine_groupings(groups, studies)
    between_df, within_df = cells.max() - studies.max(), len(cells) - cells.max() - 1
    total_squares = np.square(center_within_strata(labels, studies)).sum()
    if min(between_df, within_df) < 1 or total_squares < 1e-12:
        return GroupEffect(0.0, 1.0)
    within_squares = np.square(center_within_strata(labels, cells)).sum()
    f_statistic = (
        max(total_squares - within_squares, 0)
        / between_df
        / (within_squares / within_df + 1e-12 * total_squares)
    )
    variance_fraction = 1 - within_squares / within_df / (total_squares / (between_df + within_df))
    return GroupEffect(
        float(variance_fraction), float(special.fdtrc(between_df, within_df, f_statistic))
    )


def build_label_matrix(design: Design) -> np.ndarray:
    """Return one-hot labels, shape (items, classes), or a column of a numeric target's ranks."""
    if design.numeric:
        return np.asarray(design.labels.rank(pct=True))[:, None]
    return np.asarray(np.eye(len(design.classes))[design.targets])


def combine_groupings(*groupings: np.ndarray) -> np.ndarray:
    """Return each item's index, from 0, among the combinations of `groupings` that occur."""
    cells = np.zeros(len(groupings[0]), np.int64)
    for groups in groupings:
        cells = pd.factorize(cells * len(groups) + pd.factorize(groups)[0])[0]
    return cells


def center_within_strata(
    values: np.ndarray, strata: np.ndarray, weights: np.ndarray | float = 1
) -> np.ndarray:
    """Return `values`, shape (items, columns), minus the weighted mean of each stratum."""
    weights = np.broadcast_to(weights, (len(values), 1))
    sums = pd.DataFrame(np.hstack([weights, weights * values])).groupby(strata).transform("sum")
    return np.asarray(values - sums.to_numpy()[:, 1:] / sums.to_numpy()[:, :1])


def _rank_within_strata(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    return np.asarray(pd.DataFrame(values).groupby(strata).rank(pct=True))


def _compute_null_variance(
    target_scores: np.ndarray,
    ranks: np.ndarray,
    terms: np.ndarray,
    strata: np.ndarray,
    subject_indices: np.ndarray,
) -> float:
    """Return the variance of the sum of `terms` if outputs and labels are independent."""
    if subject_indices.max() + 1 < len(subject_indices):
        # A subject's samples are not exchangeable with another's, but its total is as likely to
        # be negative as positive.
        return float(np.square(np.bincount(subject_indices, terms.sum(axis=1))).sum())
    # Exact, over all permutations of the labels within the strata.
    stratum_rows = pd.Series(strata).groupby(strata).indices.values()
    return float(
        sum(
            ((target_scores[rows].T @ target_scores[rows]) * (ranks[rows].T @ ranks[rows])).sum()
            / (len(rows) - 1)
            for rows in stratum_rows
        )
    )
