"""Formatting of scores, and the warnings that evaluation and predictor reports share."""

from __future__ import annotations

from ..core.base.messages import format_count
from ..core.evaluation.confounders import Confounder, list_recorded_confounders
from ..core.learning.dependence import SIGNIFICANCE_LEVEL
from ..core.learning.metrics import Estimate
from ..core.learning.records import FitRecord, SampleSize, Validation
from ..core.learning.significance import MIN_INDEPENDENT_UNITS
from ..core.samples.confounders.score_checks import READ_LENGTH, REGION, SEQUENCING_DEPTH
from .fit_descriptions import describe_adjustments, describe_sensitivity_score, join_with_and

ARTEFACT_CLAUSE = "may be a technical artefact"

_REMEDIES = {
    SEQUENCING_DEPTH: "Fit with sampling_depth to remove the difference.",
    READ_LENGTH: "Trim all reads to the same stretch, and denoise them together.",
    REGION: "It takes samples with different labels from the same region.",
}


def format_score(score: float) -> str:
    """Format `score` with two decimals."""
    # Adding zero turns -0.0 into 0.0.
    return f"{round(score, 2) + 0.0:.2f}"


def format_estimate(score: Estimate) -> str:
    """Format `score` with its 95% confidence interval."""
    value, low, high = map(format_score, (score.value, score.low, score.high))
    return f"{value} (95% interval {low} to {high})"


def list_score_warnings(fit: FitRecord, validation: Validation) -> list[str]:
    """Return the warnings that must follow a predictor's score when shown without its data."""
    checks, is_regression = validation.checks, not fit.class_sizes
    sample_size = fit.max_sample_size if checks is None else checks.sample_size
    if checks is not None and checks.has_one_label_per_study:
        sentences = [f"{describe_study_confounding(fit.label)}."]
    elif sample_size.unit_count < MIN_INDEPENDENT_UNITS and validation.p_value > SIGNIFICANCE_LEVEL:
        sentences = [f"With {describe_small_sample(sample_size, is_regression)}."]
    else:
        sentences = describe_confounders(
            list_recorded_confounders(validation), fit.label, is_regression
        )
        if is_possibly_confounded(validation):
            sentences.insert(0, f"The score {ARTEFACT_CLAUSE}.")
    return [*describe_sensitivity_score(validation), *sentences]


def is_possibly_confounded(validation: Validation) -> bool:
    """Return whether a confounder recorded in `validation` could account for its score."""
    return not all(
        confounder.retains_signal for confounder in list_recorded_confounders(validation)
    )


def describe_study_confounding(label: str) -> str:
    """Return the clause saying that the column `label` is constant within each study."""
    return (
        f"Each study has only one value of {label}, so it cannot be told whether the model "
        "learned that or the study"
    )


def describe_small_sample(sample_size: SampleSize, is_regression: bool) -> str:
    """Return a clause such as `only 4 subjects in a class, that could be chance`."""
    count_phrase = format_count(sample_size.unit_count, sample_size.noun)
    if not is_regression:
        count_phrase += " in a class"
    if sample_size.in_some_studies:
        count_phrase += " in the studies that can be scored"
    return f"only {count_phrase}, that could be chance"


def describe_confounders(
    confounders: list[Confounder], label: str, is_regression: bool
) -> list[str]:
    """Describe the confounders that could account for the score or, if none could, all of them."""
    explanatory_confounders = [
        confounder for confounder in confounders if not confounder.retains_signal
    ]
    return [
        _describe_confounder(confounder, label, is_regression)
        for confounder in explanatory_confounders or confounders
    ]


def _describe_confounder(confounder: Confounder, label: str, is_regression: bool) -> str:
    factors = join_with_and(confounder.factors)
    opening_clause = (
        f"The samples' {factors} {'goes' if len(confounder.factors) == 1 else 'go'} with {label}"
    )
    if confounder.is_inseparable:
        return (
            f"{opening_clause} so closely that the two cannot be told apart. "
            f"{_REMEDIES[confounder.factors[0]]}"
        )
    sensitivity_analysis, concordance = confounder.sensitivity_analysis, confounder.concordance
    if sensitivity_analysis is not None and confounder.score is not None:
        adjustments = describe_adjustments(sensitivity_analysis.depth, sensitivity_analysis.length)[
            1
        ]
        score_clause = f"with all {adjustments}, the score is {format_estimate(confounder.score)}"
    else:
        measure = "rank correlation" if is_regression else "AUC"
        score_clause = (
            f"among samples that are alike in it, the {measure} is "
            f"{format_score(concordance.value)}"
        )
    p_value_clause = (
        ""
        if confounder.retains_signal
        else f", which could be chance (p = {concordance.p_value:.2g})"
    )
    return f"{opening_clause}; {score_clause}{p_value_clause}."
