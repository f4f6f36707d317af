"""A model's performance after controlling for technical factors associated with the label."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..learning.dependence import SIGNIFICANCE_LEVEL, Concordance
from ..learning.metrics import ACCURACY, AUC, R2, Estimate
from ..learning.records import Validation
from ..learning.sensitivity import SensitivityAnalysis
from ..learning.significance import MIN_INDEPENDENT_UNITS, Significance
from ..samples.confounders.score_checks import (
    READ_LENGTH,
    SEQUENCING_DEPTH,
    compute_stratified_concordance,
    find_confounded_groupings,
)
from .baselines import DEPTH_BASELINE, RICHNESS_BASELINE, STUDY_BASELINE
from .comparison import MAIN_MODEL, Evaluation

_MIN_RETAINED_FRACTION = 0.9  # Of the score's difference from chance.
_MIN_PREDICTIVE_SCORES = {AUC: 0.62, R2: 0.1}


@dataclass(frozen=True, kw_only=True)
class Confounder:
    """Technical `factors` associated with the label, and the concordance controlled for them.

    Either a `sensitivity_analysis` repeated the validation without them, which gave `score`, or
    predictions were compared only within strata of the factor.
    """

    factors: list[str]
    concordance: Concordance
    sensitivity_analysis: SensitivityAnalysis | None = None
    score: Estimate | None = None
    is_score_unchanged: bool = False  # Whether the sensitivity analysis retained the score.

    @property
    def is_inseparable(self) -> bool:
        """Whether too few samples share a stratum of the factors and differ in the label."""
        return (
            self.concordance.unit_count < MIN_INDEPENDENT_UNITS
            and self.sensitivity_analysis is None
        )

    @property
    def retains_signal(self) -> bool:
        """Whether the model still performs above chance after controlling for the factors."""
        return self.is_score_unchanged or (
            not self.is_inseparable and self.concordance.p_value <= SIGNIFICANCE_LEVEL
        )


def detect_technical_confounders(
    evaluation: Evaluation, unadjusted: Significance
) -> list[Confounder]:
    """Return the confounders of the label. `unadjusted` is the result without controlling them."""
    design, predictions = evaluation.design, evaluation.predictions
    if evaluation.measure == ACCURACY or design.noun != "sample":
        return []
    confounders = []
    sensitivity_analysis = (
        predictions.diagnostics.sensitivity if evaluation.matches_training_design else None
    )
    if sensitivity_analysis is not None:
        confounders.append(
            _score_sensitivity_analysis(evaluation, sensitivity_analysis, unadjusted)
        )
    is_rarefied = bool(predictions.fit.sampling_depth)
    groupings = find_confounded_groupings(
        design,
        evaluation.prediction_rows,
        evaluation.count_matrix,
        sensitivity_analysis,
        is_rarefied,
    )
    outputs, cross_validated = evaluation.outputs[MAIN_MODEL], evaluation.is_cross_validated
    for factor, strata in groupings.items():
        stratified_concordance = compute_stratified_concordance(
            design, predictions.classes, outputs, strata, cross_validated
        )
        confounders.append(Confounder(factors=[factor], concordance=stratified_concordance))
    return confounders


def list_recorded_confounders(validation: Validation) -> list[Confounder]:
    """Return the confounders that a fit detected and its sensitivity analysis could not remove."""
    concordances = {} if validation.checks is None else validation.checks.confounder_concordances
    return [
        Confounder(factors=[factor], concordance=concordance)
        for factor, concordance in concordances.items()
    ]


def find_predictive_baselines(evaluation: Evaluation) -> dict[str, Estimate]:
    """Return the pooled score of each technical baseline that predicts the label well."""
    if (
        evaluation.measure == ACCURACY
        or evaluation.design.count_independent_units() < MIN_INDEPENDENT_UNITS
    ):
        return {}
    measure, chance_score = (R2, 0) if evaluation.design.numeric else (AUC, 0.5)
    scores = {
        name: Estimate.from_bootstrap_scores(evaluation.compute_bootstrap_scores(measure, name))
        for name in (DEPTH_BASELINE, RICHNESS_BASELINE, STUDY_BASELINE)
        if name in evaluation.outputs
    }
    return {
        name: score
        for name, score in scores.items()
        if score.low > chance_score and score.value >= _MIN_PREDICTIVE_SCORES[measure]
    }


def _score_sensitivity_analysis(
    evaluation: Evaluation, sensitivity_analysis: SensitivityAnalysis, unadjusted: Significance
) -> Confounder:
    """Score the outputs of `sensitivity_analysis`, and compare the result with `unadjusted`."""
    design = evaluation.design.take(
        np.flatnonzero(evaluation.design.ids.isin(sensitivity_analysis.outputs.index))
    )
    outputs = sensitivity_analysis.outputs.loc[design.ids].to_numpy()
    adjusted = Significance.from_outputs(
        design, evaluation.predictions.classes, outputs, True, evaluation.seed
    )
    controlled_values = {
        READ_LENGTH: sensitivity_analysis.length,
        SEQUENCING_DEPTH: sensitivity_analysis.depth,
    }
    concordance = adjusted.rank_test or Concordance(np.nan, np.nan, 1.0, 0)
    factors = [factor for factor in controlled_values if controlled_values[factor]]
    is_score_unchanged = (
        adjusted.score_difference.value
        >= _MIN_RETAINED_FRACTION * unadjusted.score_difference.value
        > 0
    )
    return Confounder(
        factors=factors,
        concordance=concordance,
        sensitivity_analysis=sensitivity_analysis,
        score=adjusted.score,
        is_score_unchanged=is_score_unchanged,
    )
