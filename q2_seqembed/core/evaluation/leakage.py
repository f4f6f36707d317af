"""Detection of data leakage between training and test items."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from ..samples.fitting.near_duplicates import NEAR_DUPLICATE_THRESHOLD
from .comparison import MAIN_MODEL, Evaluation

MAX_LEAKED_FRACTION = 0.05  # Of the samples.


@dataclass(frozen=True, eq=False)
class DataLeakage:
    split_subjects: list[str]  # Subjects with samples in more than one fold.
    training_sample_count: int
    renamed_sample_count: int
    invalidates_score: (
        bool  # Whether any of these affects over `MAX_LEAKED_FRACTION` of the samples.
    )
    near_duplicates: pd.Series  # By sample, the id of its near duplicate in another fold.
    duplicate_sequence_count: int  # The number of sequences with an identical one in another fold.
    accuracy_without_duplicates: float | None  # None if no sequence, or every one, has a copy.

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> DataLeakage:
        design, prediction_rows = evaluation.design, evaluation.prediction_rows
        is_split_subject = pd.Series(False, design.ids)
        if design.subjects is not None and "fold" in prediction_rows:
            is_split_subject = (
                prediction_rows["fold"].groupby(design.subjects).transform("nunique") > 1
            )
        is_training_sample = design.ids.isin(evaluation.predictions.seen_in_training)
        is_renamed_sample = design.ids.isin(evaluation.predictions.renamed_from_training)
        has_training_copy = (
            prediction_rows.get("copy_in_training", pd.Series("no", design.ids)).to_numpy() == "yes"
        )
        accuracy = None
        if has_training_copy.any() and not has_training_copy.all():
            unseen_scorer = evaluation.scorer.select_rows(~has_training_copy)
            accuracy = float(
                unseen_scorer.compute_accuracy(evaluation.outputs[MAIN_MODEL][~has_training_copy])[
                    0
                ]
            )
        return cls(
            split_subjects=[]
            if design.subjects is None
            else sorted(set(design.subjects[is_split_subject])),
            training_sample_count=int(is_training_sample.sum()),
            renamed_sample_count=int(is_renamed_sample.sum()),
            invalidates_score=bool(
                (is_split_subject | is_training_sample | is_renamed_sample).mean()
                > MAX_LEAKED_FRACTION
            ),
            near_duplicates=_find_near_duplicates(prediction_rows),
            duplicate_sequence_count=int(has_training_copy.sum()),
            accuracy_without_duplicates=accuracy,
        )


def _find_near_duplicates(prediction_rows: pd.DataFrame) -> pd.Series:
    """Return the id of the near duplicate in another fold, for each sample that has one."""
    if "near_duplicate" in prediction_rows:
        return prediction_rows.loc[prediction_rows["near_duplicate"] == "yes", "nearest_sample"]
    if "nearest_distance" in prediction_rows:  # All that format 1 has.
        return prediction_rows.loc[
            prediction_rows["nearest_distance"] < NEAR_DUPLICATE_THRESHOLD, "nearest_sample"
        ]
    return pd.Series(dtype=object)
