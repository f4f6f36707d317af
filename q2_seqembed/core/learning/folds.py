"""Splitting labeled items into cross-validation folds without data leakage."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pandas as pd

from ..base.messages import format_count, format_examples
from ..base.records import Key
from .design import Design

_MIN_REGRESSION_SIZE = 10


@dataclass(frozen=True, eq=False)
class Folds:
    """`fold_indices` holds each item's fold, from 0."""

    fold_indices: np.ndarray

    def __len__(self) -> int:
        return int(self.fold_indices.max()) + 1

    @property
    def names(self) -> np.ndarray:
        """Each item's fold as text, from 1."""
        return (self.fold_indices + 1).astype(str).astype(object)

    def get_splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the training indices and the test indices of each fold."""
        test_masks = (self.fold_indices == fold for fold in range(len(self)))
        return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in test_masks]

    def predict_out_of_fold(
        self, predict: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return each item's output from `predict(train_indices, test_indices)` on its fold."""
        return self.merge_outputs(
            predict(train_indices, test_indices)
            for train_indices, test_indices in self.get_splits()
        )

    def merge_outputs(self, fold_outputs: Iterable[np.ndarray]) -> np.ndarray:
        """Concatenate the outputs for each fold's test items, in the order of the items."""
        positions = np.argsort(np.argsort(self.fold_indices, kind="stable"))
        return np.asarray(np.concatenate(list(fold_outputs))[positions])


@dataclass(frozen=True, kw_only=True)
class FoldPlan:
    """How folds were made: one for each study, or stratified, and grouped by subject or not."""

    fold_count: Annotated[int, Key("folds")]
    requested_fold_count: Annotated[int, Key("asked")]
    by_study: Annotated[bool, Key("by_study")]
    is_grouped_by_subject: Annotated[bool, Key("grouped")]

    @classmethod
    def from_folds(cls, design: Design, folds: Folds, requested_fold_count: int) -> FoldPlan:
        by_study = design.studies is not None
        return cls(
            fold_count=len(folds),
            requested_fold_count=len(folds) if by_study else requested_fold_count,
            by_study=by_study,
            is_grouped_by_subject=design.subjects is not None and not by_study,
        )


def find_rare_classes(design: Design) -> list[str]:
    """Return the classes in only one item, subject or study, which cannot be cross-validated."""
    if design.numeric:
        return []
    groups = design.subject_indices if design.studies is None else design.studies.to_numpy()
    group_counts = pd.Series(groups).groupby(design.labels.to_numpy()).nunique()
    return list(group_counts.index[group_counts < 2])


def drop_rare_classes(design: Design) -> tuple[Design, pd.Series]:
    """Return `design` without its rare classes, and the reason for each excluded item."""
    is_rare = design.labels.isin(find_rare_classes(design)).to_numpy()
    reasons = pd.Series("its class is too rare to validate", design.ids[is_rare], object)
    return design.take(np.flatnonzero(~is_rare)), reasons


def permute_labels(design: Design, rng: np.random.Generator) -> Design:
    """Return `design` with its labels permuted, preserving the subject and study structure.

    Each subject receives the labels of a random subject of its study, and assigns them to its
    samples in random order, cycling if it has more samples than the source. So the label may vary
    between subjects, within them or both.
    """
    subject_indices = design.subject_indices
    subject_order = np.lexsort((rng.random(len(subject_indices)), subject_indices))
    sample_counts = np.bincount(subject_indices)
    starts = np.cumsum(sample_counts) - sample_counts
    subject_studies = design.study_indices[subject_order[starts]]
    source_subjects = np.empty(len(sample_counts), int)
    source_subjects[np.argsort(subject_studies, kind="stable")] = np.lexsort(
        (rng.random(len(sample_counts)), subject_studies)
    )
    sample_positions = (
        np.argsort(np.lexsort((rng.random(len(subject_indices)), subject_indices)))
        - starts[subject_indices]
    )
    source_subjects = source_subjects[subject_indices]
    labels = design.labels.iloc[
        subject_order[starts[source_subjects] + sample_positions % sample_counts[source_subjects]]
    ]
    return replace(design, labels=labels.set_axis(design.ids))


def make_folds(design: Design, fold_count: int, seed: int) -> Folds:
    """Return one fold per study, or without studies up to `fold_count`, grouped by subject.

    Raise ValueError unless every class occurs in the training set of every fold.
    """
    _validate_design(design)
    if design.studies is not None:
        return Folds(design.study_indices)
    folds = Folds(assign_stratified_folds(design, fold_count, seed))
    for train_indices, _ in folds.get_splits():
        if missing_classes := set(design.classes) - set(design.labels.iloc[train_indices]):
            raise ValueError(
                f"The subjects cannot be split so that every fold trains on "
                f"{format_examples(missing_classes)}. Merge the rare classes with others, or empty "
                "their labels."
            )
    return folds


def make_inner_folds(design: Design, fold_count: int, seed: int) -> Folds:
    """Return folds of a training set, for model selection. A training split may lack a class."""
    if design.studies is not None and design.studies.nunique() >= 3:
        study_design = Design(design.labels, design.studies)
        if not find_rare_classes(study_design):
            return Folds(assign_stratified_folds(study_design, fold_count, seed))
    return Folds(assign_stratified_folds(design, fold_count, seed))


def assign_stratified_folds(design: Design, fold_count: int, seed: int) -> np.ndarray:
    """Return each item's fold index, grouped by subject and stratified by class or quantile.

    Reimplemented because scikit-learn's grouped folds differ between its versions.
    """
    strata, subject_indices = design.targets, design.subject_indices
    if design.numeric:
        ranks = design.labels.rank(method="first").to_numpy(int) - 1
        strata = ranks * min(max(len(design) // (2 * fold_count), 1), 10) // len(design)
    stratum_sizes = np.bincount(strata)
    pair_codes, pair_counts = np.unique(
        subject_indices * len(stratum_sizes) + strata, return_counts=True
    )
    pair_subjects, pair_strata = np.divmod(pair_codes, len(stratum_sizes))
    subject_counts = np.bincount(pair_strata)
    if design.noun == "sample" and not design.numeric:
        smallest_class_size = subject_counts.min()
        second_largest_class_size = np.sort(subject_counts)[-2:].min()
        # One rare class among several must not halve the training data of all the others.
        fold_count = min(fold_count, max(smallest_class_size, min(second_largest_class_size, 3), 2))
    bounds = np.searchsorted(pair_subjects, np.arange(subject_indices.max() + 2))
    min_stratum_sizes = np.minimum.reduceat(subject_counts[pair_strata], bounds[:-1])
    tie_breakers = np.random.default_rng(seed).permutation(len(min_stratum_sizes))
    fold_stratum_counts = np.zeros((fold_count, len(stratum_sizes)))
    fold_sizes = np.zeros(fold_count)
    subject_folds = np.empty(len(min_stratum_sizes), int)
    for subject in np.lexsort((tie_breakers, -np.bincount(subject_indices), min_stratum_sizes)):
        pairs = slice(bounds[subject], bounds[subject + 1])
        fold_costs = fold_stratum_counts[:, pair_strata[pairs]] @ (
            pair_counts[pairs] / stratum_sizes[pair_strata[pairs]] ** 2
        )
        subject_folds[subject] = fold = np.lexsort((fold_sizes, fold_costs))[0]
        fold_stratum_counts[fold, pair_strata[pairs]] += pair_counts[pairs]
        fold_sizes[fold] += pair_counts[pairs].sum()
    return np.unique(subject_folds, return_inverse=True)[1][subject_indices]


def _validate_design(design: Design) -> None:
    """Raise ValueError if `design` cannot be cross-validated."""
    column, noun = design.labels.name, design.noun
    if not len(design):
        raise ValueError(
            f"No {noun} is left that has both a usable label in {column!r} and data. Name a "
            f"column in which several {noun}s share each class."
        )
    if design.labels.nunique() < 2:
        raise ValueError(
            f"Every usable {noun} has the same value in {column!r}: "
            f"{format_examples(design.labels[:1])}. A model needs at least two values to tell "
            f"apart: name another column, or add {noun}s with another value."
        )
    if design.studies is not None:
        _require_separate_studies(design.studies, design.subjects)
    if design.numeric and (len(design) < _MIN_REGRESSION_SIZE or design.subject_indices.max() < 1):
        raise ValueError(
            f"Regression needs at least {_MIN_REGRESSION_SIZE} labelled {noun}s from two "
            f"subjects or more, and has {len(design)} from {design.subject_indices.max() + 1}. "
            f"Check that {column!r} is filled in, or add {noun}s."
        )
    if rare_labels := find_rare_classes(design):
        unit = noun
        if design.studies is not None:
            unit = "study"
        elif design.subjects is not None:
            unit = "subject" if noun == "sample" else "distinct sequence"
        remedy = "Set exclude_rare_classes to leave such classes out, or merge them with others."
        if len(design.classes) - len(rare_labels) < 2:
            remedy = f"At least two classes must each occur in more than one {unit}."
            if unit == "study":
                remedy += " Leave study_column out, or add a study."
            elif unit == "subject":
                remedy += " Check that subject_column names each person, animal or site."
        if noun == "sample" and pd.to_numeric(design.labels, errors="coerce").notna().all():
            remedy += " To predict a quantity, use `regress-samples`."
        raise ValueError(
            f"In {column!r}, {format_count(len(rare_labels), 'class occurs', 'classes occur')} in "
            f"only one {unit}, and so cannot be both learned and validated: "
            f"{format_examples(rare_labels, 5)}. {remedy}"
        )


def _require_separate_studies(studies: pd.Series, subjects: pd.Series | None) -> None:
    if studies.nunique() < 2:
        raise ValueError(
            f"The column {studies.name!r} names only one study, {studies.iloc[0]!r}, so none can "
            "be left out. Leave study_column out, or add another study."
        )
    if subjects is not None:
        study_counts = studies.groupby(subjects).nunique()
        if len(shared_subjects := study_counts.index[study_counts > 1]):
            raise ValueError(
                f"These subjects occur in more than one study: {format_examples(shared_subjects)}. "
                "If they are different people, give each an id of their own in subject_column; if "
                "not, keep each in one study of study_column, or leaving a study out would test on "
                "subjects that were trained on."
            )
