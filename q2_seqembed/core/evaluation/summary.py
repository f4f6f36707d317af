"""The outcome of an evaluation, and the statistics that support it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from ..learning.dependence import SIGNIFICANCE_LEVEL
from ..learning.metrics import ACCURACY, Estimate
from ..learning.significance import MIN_INDEPENDENT_UNITS, Significance
from .baselines import ASV_FOREST, GENUS_TABLE
from .comparison import MAIN_MODEL, Evaluation
from .confounders import Confounder, detect_technical_confounders, find_predictive_baselines
from .covariates import COMBINED_MODEL, COVARIATE_BASELINE
from .leakage import DataLeakage
from .studies import (
    StudyClassificationScores,
    StudyRegressionScores,
    score_classification_by_study,
    score_regression_by_study,
)

_MIN_PERMUTATION_COUNT = 19  # With fewer, not even a perfect model reaches p = 0.05.
_RANK_TEST_ALPHA = 0.01  # Stricter than usual, since it is a second test.


class Outcome(Enum):
    """The conclusion of an evaluation: the first member that applies."""

    CONSTANT_LABEL = auto()  # The label does not vary.
    ONE_LABEL_PER_STUDY = auto()
    DATA_LEAKAGE = auto()
    TOO_FEW_UNITS = auto()
    NOT_ABOVE_CHANCE = auto()
    CONFOUNDED = auto()  # A technical difference could account for the score.
    RANK_CORRELATION_ONLY = (
        auto()
    )  # Predictions correlate in rank, but do not beat the mean's error.
    ABOVE_CHANCE = auto()


@dataclass(frozen=True)
class BaselineComparison:
    """A baseline's score, and the paired difference from it of the model or the combined model."""

    name: str
    score: Estimate
    score_difference: Estimate


@dataclass(frozen=True, eq=False)
class EvaluationSummary:
    outcome: Outcome
    significance: Significance
    permutation_p_value: float | None  # None unless the fit ran enough permutations on this design.
    confounders: list[Confounder]
    leakage: DataLeakage
    baseline_comparison: BaselineComparison | None
    covariate_comparison: BaselineComparison | None
    study_scores: list[StudyClassificationScores] | list[StudyRegressionScores]
    predictive_baselines: dict[str, Estimate]
    relabelled_count: int  # The number of samples whose label differs from their training label.
    outliers: pd.Series  # Label values excluded from the fit and from `significance`.

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> EvaluationSummary:
        """Run the significance, confounder and leakage checks, and determine the outcome."""
        design, predictions = evaluation.design, evaluation.predictions
        is_outlier = design.ids.isin(predictions.diagnostics.outliers) & (
            len(design) > len(predictions.diagnostics.outliers)
        )
        significance = Significance.from_outputs(
            design.take(np.flatnonzero(~is_outlier)),
            predictions.classes,
            evaluation.outputs[MAIN_MODEL][~is_outlier],
            evaluation.is_cross_validated,
            evaluation.seed,
        )
        validation, permutation_p = predictions.validation, None
        if (
            validation
            and evaluation.matches_training_design
            and len(validation.permutation_scores) >= _MIN_PERMUTATION_COUNT
        ):
            permutation_p = None if is_outlier.any() else validation.p_value
        confounders = detect_technical_confounders(evaluation, significance)
        leakage = DataLeakage.from_evaluation(evaluation)
        study_scores: list[StudyClassificationScores] | list[StudyRegressionScores] = []
        if design.numeric:
            study_scores = score_regression_by_study(evaluation)
        elif evaluation.measure != ACCURACY or design.studies is not None:
            study_scores = score_classification_by_study(evaluation)
        training_design = design if predictions.design is None else predictions.design
        return cls(
            outcome=_determine_outcome(
                evaluation, significance, permutation_p, confounders, leakage
            ),
            significance=significance,
            permutation_p_value=permutation_p,
            confounders=confounders,
            leakage=leakage,
            baseline_comparison=_compare_with_baseline(evaluation),
            covariate_comparison=_compare_with_covariates(evaluation),
            study_scores=study_scores,
            predictive_baselines=find_predictive_baselines(evaluation),
            relabelled_count=int((training_design.labels.loc[design.ids] != design.labels).sum()),
            outliers=design.labels[is_outlier],
        )

    @property
    def is_above_chance(self) -> bool:
        """Whether the outcome is that the model performs above chance."""
        return self.outcome in (Outcome.ABOVE_CHANCE, Outcome.RANK_CORRELATION_ONLY)


def _determine_outcome(
    evaluation: Evaluation,
    significance: Significance,
    permutation_p: float | None,
    confounders: list[Confounder],
    leakage: DataLeakage,
) -> Outcome:
    design, concordance = evaluation.design, significance.rank_test
    if design.labels.nunique() < 2:
        return Outcome.CONSTANT_LABEL
    if design.has_one_label_per_study:
        return Outcome.ONE_LABEL_PER_STUDY
    if leakage.invalidates_score:
        return Outcome.DATA_LEAKAGE
    if permutation_p is not None:
        outcome = (
            Outcome.ABOVE_CHANCE
            if permutation_p <= SIGNIFICANCE_LEVEL
            else Outcome.NOT_ABOVE_CHANCE
        )
    elif significance.unit_count < MIN_INDEPENDENT_UNITS:
        return Outcome.TOO_FEW_UNITS
    elif significance.beats_chance:
        outcome = Outcome.ABOVE_CHANCE
    elif design.numeric and concordance is not None and concordance.p_value <= _RANK_TEST_ALPHA:
        outcome = Outcome.RANK_CORRELATION_ONLY
    else:
        outcome = Outcome.NOT_ABOVE_CHANCE
    if outcome is Outcome.NOT_ABOVE_CHANCE or all(
        confounder.retains_signal for confounder in confounders
    ):
        return outcome
    return Outcome.CONFOUNDED


def _compare_with_baseline(evaluation: Evaluation) -> BaselineComparison | None:
    """Compare the model with the genus table or ASV forest baseline, if either was fitted."""
    for name in (GENUS_TABLE, ASV_FOREST):
        if name in evaluation.outputs:
            return BaselineComparison(
                name,
                evaluation.estimate_primary_score(name),
                evaluation.estimate_score_difference(MAIN_MODEL, name),
            )
    return None


def _compare_with_covariates(evaluation: Evaluation) -> BaselineComparison | None:
    """Compare the combined model with the covariates alone, if there are covariates."""
    if not evaluation.covariates:
        return None
    score_difference = evaluation.estimate_score_difference(COMBINED_MODEL, COVARIATE_BASELINE)
    return BaselineComparison(
        COVARIATE_BASELINE, evaluation.estimate_primary_score(COVARIATE_BASELINE), score_difference
    )
