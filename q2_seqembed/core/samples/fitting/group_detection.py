"""Detecting subject and study columns that the user did not declare.

Groups cause data leakage if they are associated with the label and their samples are similar for
another reason: a model then predicts a held-out sample's label by recognizing its group.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ...learning.dependence import (
    SIGNIFICANCE_LEVEL,
    build_label_matrix,
    center_within_strata,
    compute_concordance,
    compute_group_effect,
)
from ...learning.design import Design
from ...learning.folds import Folds, assign_stratified_folds, make_folds
from ...learning.records import DetectedGrouping
from ..embedding.aggregation import to_log_abundance
from ..settings import ModelSettings

_MISSING_PREFIX = "unknown for "
_MIN_GROUPED_FRACTION = 0.1  # Of the units. Fewer grouped units cannot explain a score.
_MIN_GROUPS_FOR_TEST = 10
_MIN_STUDY_SIZE = 10
_MAX_STUDIES = 20
_MAX_COMPARED_UNITS = 600  # For the similarity test.
_MAX_COMPARED_PER_GROUP = 60


def detect_undeclared_groups(
    design: Design, metadata: pd.DataFrame, profiles: np.ndarray, settings: ModelSettings
) -> tuple[Design, list[DetectedGrouping]]:
    """Return `design` with any subjects and studies detected in `metadata`, and their columns.

    `metadata` has the columns with no declared role. `profiles` has shape (samples, anchors).
    """
    columns = {name: _to_group_labels(metadata.loc[design.ids, name]) for name in metadata}
    detected_groups = []
    # Specimens may be found first, then the people that they are from, and then their study.
    while candidate := _GroupSearch(design, profiles, settings).find_best_column(columns):
        design, detected = candidate
        detected_groups.append(detected)
        del columns[detected.column]
    return design, detected_groups


def _to_group_labels(column: pd.Series) -> pd.Series:
    """Return `column` as strings, with a distinct label for each missing value."""
    codes, values = pd.factorize(column)
    texts = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in values]
    group_labels = np.array([*texts, ""], object)[codes]
    return pd.Series(group_labels, column.index, name=column.name).mask(
        codes < 0, _MISSING_PREFIX + column.index.astype(str)
    )


@dataclass(frozen=True, eq=False)
class _GroupSearch:
    """One iteration of the search. A unit is a subject, or a sample if there are no subjects."""

    design: Design
    profiles: np.ndarray
    settings: ModelSettings

    def find_best_column(
        self, columns: dict[str, pd.Series]
    ) -> tuple[Design, DetectedGrouping] | None:
        """Return the updated design and the column with the most evidence of grouping, or None."""
        candidates = []
        for name, column in columns.items():
            groups = self._get_unit_groups(column)
            if groups is None or (np.bincount(groups)[groups] > 1).mean() < _MIN_GROUPED_FRACTION:
                continue
            effect = compute_group_effect(self._unit_labels, groups, self._unit_studies)
            if effect.p_value >= SIGNIFICANCE_LEVEL or self._is_subtype(column):
                continue
            if self._could_be_studies(groups):
                role, design = "studies", replace(self.design, studies=column)
                # Negative, to rank below subject columns, which must be detected first.
                evidence = (
                    -1 / score_drop
                    if (score_drop := self._compute_within_group_drop(column))
                    else 0
                )
            else:
                role, design = "subjects", replace(self.design, subjects=column)
                # Groups weakly associated with the label, such as ages, must explain the score.
                is_relevant = effect.variance_fraction > 0.5 or self._compute_within_group_drop(
                    column
                )
                evidence = self._score_group_similarity(groups) if is_relevant else 0
            if evidence and _can_be_validated(design, self.settings):
                candidates.append((evidence, design, DetectedGrouping(name, role)))
        return max(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None

    @cached_property
    def _unit_labels(self) -> np.ndarray:
        return np.asarray(
            pd.DataFrame(build_label_matrix(self.design))
            .groupby(self.design.subject_indices)
            .mean()
        )

    @cached_property
    def _first_sample_indices(self) -> np.ndarray:
        return np.unique(self.design.subject_indices, return_index=True)[1]

    @cached_property
    def _unit_studies(self) -> np.ndarray:
        return self.design.study_indices[self._first_sample_indices]

    @cached_property
    def _sample_features(self) -> np.ndarray:
        """Log abundances, of shape (samples, observed anchors)."""
        return to_log_abundance(
            self.profiles[:, self.profiles.max(axis=0) > 1e-4].astype(np.float32)
        )

    def _get_unit_groups(self, column: pd.Series) -> np.ndarray | None:
        """Return each unit's group index, or None if `column` varies within a subject."""
        codes = pd.factorize(column, sort=True)[0]
        return (
            codes[self._first_sample_indices]
            if (codes[self._first_sample_indices][self.design.subject_indices] == codes).all()
            else None
        )

    def _is_subtype(self, column: pd.Series) -> bool:
        """Return whether `column` only refines the label, as a diagnosis or a binned value does."""
        labels = self.design.labels
        if self.design.numeric:
            ranges = labels.groupby(column).agg(["min", "max"]).sort_values(["min", "max"])
            are_disjoint = (ranges["min"].to_numpy()[1:] > ranges["max"].to_numpy()[:-1]).all()
            # A few subjects' ranges are disjoint too, but do not cover the scale.
            covers_scale = (ranges["max"] - ranges["min"]).sum() > (labels.max() - labels.min()) / 2
            return bool(
                are_disjoint
                and len(ranges) < _MIN_GROUPS_FOR_TEST
                and (covers_scale or len(ranges) < 4)
            )
        group_labels = column.mask(column.str.startswith(_MISSING_PREFIX), "")
        has_one_group = group_labels.groupby(labels).transform("nunique") == 1
        has_one_label = labels.groupby(group_labels).transform("nunique") == 1
        return bool(labels[~(has_one_group & has_one_label)].nunique() < 2)

    def _could_be_studies(self, groups: np.ndarray) -> bool:
        """Return whether `groups` are few, and enough are large and have several labels."""
        sum_of_squares = np.bincount(
            groups, np.square(center_within_strata(self._unit_labels, groups)).sum(axis=1)
        )
        sizes = np.bincount(groups)
        is_mixed = (sizes >= _MIN_STUDY_SIZE) & (
            sum_of_squares > 0.1 * sizes * self._unit_labels.var(axis=0).sum()
        )
        return bool(len(sizes) <= _MAX_STUDIES and is_mixed[groups].mean() >= 0.2)

    def _compute_within_group_drop(self, column: pd.Series) -> float:
        """Return the fraction of a ridge model's excess concordance lost within `column`'s groups.

        Return 0 unless it is over 0.5, or over 0.25 with a remainder that is not significant.
        """
        if self.design.studies is not None:
            return 0
        design, outputs = self.design, self._ridge_outputs
        pooled, within = (
            compute_concordance(design, design.targets, outputs, strata, cross_validated=True)
            for strata in (design.study_indices, pd.factorize(column)[0])
        )
        if pooled.excess <= 0:
            return 0
        score_drop = 1 - within.excess / pooled.excess
        return (
            score_drop if score_drop > (0.25 if within.p_value > SIGNIFICANCE_LEVEL else 0.5) else 0
        )

    @cached_property
    def _ridge_outputs(self) -> np.ndarray:
        from sklearn.linear_model import Ridge

        features, labels = self._sample_features, build_label_matrix(self.design)
        model = Ridge(alpha=features.var(axis=0).sum() + 1e-6)

        def predict_fold(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            model.fit(features[train], labels[train])
            return np.asarray(model.predict(features[test])).reshape(len(test), -1)

        return Folds(
            assign_stratified_folds(self.design, 5, self.settings.seed)
        ).predict_out_of_fold(predict_fold)

    def _score_group_similarity(self, groups: np.ndarray) -> float:
        """Return the evidence that units of a group are similar independently of the label.

        Return 0 if they are not, or if the label separates samples more than `groups` do.
        """
        unit_indices = _subsample_units(groups, self.settings.seed)
        sample_mask = np.isin(self.design.subject_indices, unit_indices)
        means = (
            pd.DataFrame(self._sample_features[sample_mask])
            .groupby(self.design.subject_indices[sample_mask])
            .mean()
        )
        groups, studies = groups[unit_indices], self._unit_studies[unit_indices]
        points = center_within_strata(means.to_numpy(), studies)
        gram = points @ points.T
        distances = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
        compared_pairs = (studies[:, None] == studies) & ~np.eye(len(unit_indices), dtype=bool)
        within_pairs = compared_pairs & (groups[:, None] == groups)
        between_pairs = compared_pairs & ~within_pairs
        same_label_pairs = between_pairs & self._find_same_label_pairs(
            self._unit_labels[unit_indices], between_pairs
        )
        is_scored = within_pairs.any(axis=1) & same_label_pairs.any(axis=1)
        if not is_scored.any():
            return 0

        def average_over_pairs(values: np.ndarray, pairs: np.ndarray) -> np.ndarray:
            return np.asarray(
                (values * pairs)[is_scored].sum(axis=1) / pairs[is_scored].sum(axis=1).clip(1)
            )

        other_label_pairs = (
            between_pairs & ~same_label_pairs
            if (between_pairs & ~same_label_pairs)[is_scored].any(axis=1).all()
            else between_pairs
        )
        within_distance, same_label_distance, other_label_distance = (
            average_over_pairs(distances, pairs).mean()
            for pairs in (within_pairs, same_label_pairs, other_label_pairs)
        )
        has_many_groups = len(np.unique(groups[is_scored])) >= _MIN_GROUPS_FOR_TEST
        if other_label_distance - same_label_distance > max(
            (same_label_distance - within_distance) / 2, 0.05 * same_label_distance
        ):
            return 0
        # The ridge hat matrix. Unlike a distance, it shows a subject effect even among samples from
        # different body sites.
        weights = np.linalg.solve(
            gram + (np.diag(gram).mean() + 1e-9) * np.eye(len(unit_indices)), gram
        )
        weight_differences = pd.Series(
            average_over_pairs(weights, within_pairs)
            - average_over_pairs(weights, same_label_pairs)
        )
        by_group = weight_differences.groupby(groups[is_scored]).mean()
        if has_many_groups:
            is_significant = by_group.mean() > 2.5 * by_group.sem()
        else:
            # A few groups could be subtypes, so require a high nearest-neighbor accuracy.
            nearest_indices = np.where(compared_pairs, distances, np.inf).argmin(axis=1)
            is_significant = (groups[nearest_indices] == groups)[is_scored].mean() > 0.65
        pair_counts = within_pairs[is_scored].sum(axis=1)
        return (
            max(float((weight_differences * pair_counts).sum() / np.sqrt(pair_counts.sum())), 0)
            if is_significant
            else 0
        )

    def _find_same_label_pairs(self, labels: np.ndarray, candidate_pairs: np.ndarray) -> np.ndarray:
        """Return a (units, units) mask of pairs of one class, or with the nearest targets."""
        label_distances = np.abs(labels - labels.T) if self.design.numeric else -labels @ labels.T
        label_distances = np.where(candidate_pairs, label_distances, np.inf)
        return np.asarray(
            label_distances
            <= np.sort(label_distances, axis=1)[:, [len(label_distances) // 20]] + 1e-9
        )


def _subsample_units(groups: np.ndarray, seed: int) -> np.ndarray:
    """Return the unit indices of randomly chosen `groups`, choosing singleton groups last."""
    rng = np.random.default_rng(seed)
    order = np.lexsort(
        (
            rng.random(len(groups)),
            rng.permutation(groups.max() + 1)[groups],
            np.bincount(groups)[groups] == 1,
        )
    )
    ranks_in_group = pd.Series(groups[order]).groupby(groups[order]).cumcount().to_numpy()
    return np.sort(order[ranks_in_group < _MAX_COMPARED_PER_GROUP][:_MAX_COMPARED_UNITS])


def _can_be_validated(design: Design, settings: ModelSettings) -> bool:
    try:
        make_folds(design, settings.folds, settings.seed)
    except ValueError:
        return False
    return True
