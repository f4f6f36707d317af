"""Every statistic that the report on a set of predictions shows, computed once."""

from __future__ import annotations

from dataclasses import dataclass
from math import nan

import numpy as np
import pandas as pd

from ..learning.design import Design
from ..learning.metrics import (
    ACCURACY,
    AUC,
    AUC_WITHIN_STUDIES,
    BALANCED_ACCURACY,
    MEAN_ABSOLUTE_ERROR,
    R2,
    Estimate,
    find_small_studies,
)
from ..learning.predictions import Predictions
from .baselines import STUDY_BASELINE
from .class_scores import ClassScores, compute_class_scores
from .comparison import MAIN_MODEL, Evaluation
from .curves import (
    CalibrationCurve,
    RankingCurves,
    compute_calibration_curves,
    compute_ranking_curves,
)
from .studies import group_rows_by_study
from .summary import EvaluationSummary

# For each primary metric, the secondary ones that are reported with it.
_SECONDARY_MEASURES = {
    R2: [MEAN_ABSOLUTE_ERROR],
    ACCURACY: [BALANCED_ACCURACY],
    AUC: [BALANCED_ACCURACY, ACCURACY],
    AUC_WITHIN_STUDIES: [AUC, BALANCED_ACCURACY],
}


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossValidationResult:
    """The scores of held-out predictions: out of fold if cross-validated, else of a new study.

    Fields that are not listed here are as in `Evaluation`.

    Attributes
    ----------
    model_outputs, rows_by_study
        The model's outputs for the items of `scored_design`, and each study's indices among those.
    model_names
        `MAIN_MODEL`, then the baselines.
    scores
        By measure, the primary one first, and then by model name. NaN unless `is_scorable`.
    sample_score
        The primary metric without averaging by subject, if the label is per subject.
    raw_score
        The accuracy or the mean absolute error, which exist even if the label is constant.
    small_studies
        The studies that are too small to count in the mean over studies.
    class_scores, ranking_curves, calibration_curves
        None or empty for a regression.
    """

    predictions: Predictions
    design: Design
    scored_design: Design
    prediction_rows: pd.DataFrame
    exclusion_reasons: pd.Series
    covariates: list[str]
    positive_class: str | None
    is_cross_validated: bool
    matches_training_design: bool
    targets: np.ndarray
    model_outputs: np.ndarray
    rows_by_study: dict[str | None, np.ndarray]
    model_names: list[str]
    measure: str
    scores: dict[str, dict[str, Estimate]]
    sample_score: Estimate | None
    raw_score: float
    bootstrap_count: int
    small_studies: list[str]
    summary: EvaluationSummary
    class_scores: ClassScores | None
    ranking_curves: RankingCurves | None
    calibration_curves: dict[int | None, CalibrationCurve]

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> CrossValidationResult:
        design, primary_measure = evaluation.design, evaluation.measure
        scores = {
            measure: {
                name: _estimate_score(evaluation, measure, name) for name in evaluation.outputs
            }
            for measure in (primary_measure, *_SECONDARY_MEASURES[primary_measure])
        }
        return cls(
            predictions=evaluation.predictions,
            design=design,
            scored_design=evaluation.scored_design,
            prediction_rows=evaluation.prediction_rows,
            exclusion_reasons=evaluation.exclusion_reasons,
            covariates=evaluation.covariates,
            positive_class=evaluation.positive_class,
            is_cross_validated=evaluation.is_cross_validated,
            matches_training_design=evaluation.matches_training_design,
            targets=evaluation.targets,
            model_outputs=evaluation.pooled_outputs[MAIN_MODEL],
            rows_by_study=group_rows_by_study(evaluation),
            model_names=list(evaluation.outputs),
            measure=primary_measure,
            scores=scores,
            sample_score=evaluation.estimate_sample_score()
            if design.has_subject_level_labels
            else None,
            raw_score=float(
                evaluation.compute_bootstrap_scores(
                    MEAN_ABSOLUTE_ERROR if design.numeric else ACCURACY
                )[0]
            ),
            bootstrap_count=len(evaluation.scorer.weights) - 1,
            small_studies=find_small_studies(design),
            summary=EvaluationSummary.from_evaluation(evaluation),
            class_scores=None if design.numeric else compute_class_scores(evaluation),
            ranking_curves=compute_ranking_curves(evaluation),
            calibration_curves={} if design.numeric else compute_calibration_curves(evaluation),
        )

    def get_primary_score(self, model_name: str = MAIN_MODEL) -> Estimate:
        return self.scores[self.measure][model_name]


def is_scorable(model_name: str, measure: str) -> bool:
    """Return False for the study baseline within studies, where it is constant."""
    return (model_name, measure) != (STUDY_BASELINE, AUC_WITHIN_STUDIES)


def _estimate_score(evaluation: Evaluation, measure: str, model_name: str) -> Estimate:
    if not is_scorable(model_name, measure):
        return Estimate(nan, nan, nan)
    return Estimate.from_bootstrap_scores(evaluation.compute_bootstrap_scores(measure, model_name))
