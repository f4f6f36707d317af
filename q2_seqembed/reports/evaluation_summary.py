"""The summary paragraph of an evaluation report."""

from __future__ import annotations

import numpy as np

from ..core.base.messages import format_count, format_examples
from ..core.evaluation.baselines import ASV_FOREST, GENUS_TABLE
from ..core.evaluation.comparison import ANY_PRIMERS_MODEL, MAIN_MODEL
from ..core.evaluation.covariates import COMBINED_MODEL
from ..core.evaluation.result import CrossValidationResult
from ..core.evaluation.studies import StudyClassificationScores, StudyRegressionScores
from ..core.evaluation.summary import EvaluationSummary, Outcome
from ..core.learning.metrics import ACCURACY, MEAN_ABSOLUTE_ERROR
from ..core.learning.records import SampleSize
from ..core.learning.significance import MIN_INDEPENDENT_UNITS
from .fit_descriptions import format_measure_name, join_with_and
from .score_warnings import (
    ARTEFACT_CLAUSE,
    describe_confounders,
    describe_small_sample,
    describe_study_confounding,
    format_estimate,
    format_score,
)

_BASELINE_DESCRIPTIONS = {
    ASV_FOREST: "a random forest on the ASV table",
    GENUS_TABLE: "the same estimator on a genus table",
}
_MAX_DUPLICATE_FRACTION = 0.1


def summarize_evaluation(result: CrossValidationResult) -> str:
    """Describe the outcome of `result`, then the findings that qualify it."""
    sentences = [
        _describe_outcome(result),
        *_describe_outliers(result),
        *_describe_detected_groupings(result),
    ]
    if result.summary.is_above_chance or result.summary.outcome is Outcome.CONFOUNDED:
        design = result.design
        sentences += describe_confounders(
            result.summary.confounders, design.labels.name, design.numeric
        )
    if result.summary.is_above_chance or result.summary.outcome is Outcome.NOT_ABOVE_CHANCE:
        sentences += _describe_baseline(result.summary)
        sentences += _describe_primer_dependence(result)
        sentences += _describe_covariates(result)
        sentences += _describe_study_shifts(result)
    if result.summary.is_above_chance and result.design.subjects is None:
        duplicate_fraction = len(result.summary.leakage.near_duplicates) / len(result.design)
        if duplicate_fraction > _MAX_DUPLICATE_FRACTION:
            sentences.append(
                f"But {duplicate_fraction:.0%} of the samples have a near duplicate in another "
                "fold: if they are from the same subjects, the score is too high."
            )
    return " ".join(sentences)


def _describe_outcome(result: CrossValidationResult) -> str:
    design, outcome = result.design, result.summary.outcome
    label, measure = design.labels.name, format_measure_name(result.measure)
    score, concordance = result.summary.significance.score, result.summary.significance.rank_test
    score_text, score_with_uncertainty = (
        f"{measure} {format_score(score.value)}",
        f"{measure} {format_estimate(score)}",
    )
    if result.summary.permutation_p_value is not None:
        score_with_uncertainty = (
            f"{score_text} (permutation p = {result.summary.permutation_p_value:.2g})"
        )
    permutation_advice = (
        " Fit it with 99 permutations for a p-value." if result.matches_training_design else ""
    )
    if outcome is Outcome.CONSTANT_LABEL:
        undefined_measure, fallback_measure = (
            ("R²", MEAN_ABSOLUTE_ERROR) if design.numeric else ("AUC", ACCURACY)
        )
        return (
            f"Every {design.noun} has the value {design.labels.iloc[0]}, so there is no "
            f"{undefined_measure}: {format_measure_name(fallback_measure)} "
            f"{format_score(result.raw_score)}."
        )
    if outcome is Outcome.ONE_LABEL_PER_STUDY:
        return f"{describe_study_confounding(label)}: {score_text}."
    if outcome is Outcome.DATA_LEAKAGE:
        leaked_count = (
            result.summary.leakage.training_sample_count
            + result.summary.leakage.renamed_sample_count
        )
        leaked_items = "these samples" if leaked_count else "their subjects"
        return (
            f"The model scores {score_text}, but that is no fair test: it had seen {leaked_items}. "
            "This is data leakage."
        )
    if outcome is Outcome.TOO_FEW_UNITS:
        sample_size_clause = describe_small_sample(
            SampleSize.from_design(design, result.summary.significance.unit_count), design.numeric
        )
        return f"The model scores {score_text}, but with {sample_size_clause}.{permutation_advice}"
    if outcome is Outcome.CONFOUNDED:
        return f"The model scores {score_text}, but that {ARTEFACT_CLAUSE}."
    if outcome is Outcome.ABOVE_CHANCE:
        return f"The model predicts {label} better than chance: {score_with_uncertainty}."
    if outcome is Outcome.RANK_CORRELATION_ONLY and concordance is not None:
        study_clause = "" if design.studies is None else " within studies"
        return (
            f"The model ranks samples by {label} better than chance (rank "
            f"correlation{study_clause} {format_score(concordance.value)}), but its values are not "
            f"clearly closer than the mean: {score_with_uncertainty}."
        )
    text = (
        f"The model does not predict {label} clearly better than chance: {score_with_uncertainty}."
    )
    if (
        result.summary.permutation_p_value is None
        and result.summary.significance.score_difference.low > 0
        and concordance is not None
    ):
        study_clause = "" if design.studies is None else " within studies"
        text += (
            f" A rank test{study_clause} does not rule out chance "
            f"(p = {concordance.p_value:.2g}).{permutation_advice}"
        )
    return text


def _describe_detected_groupings(result: CrossValidationResult) -> list[str]:
    validation = result.predictions.validation
    sentences = []
    for grouping in validation.detected_groupings if validation else []:
        treatment = "kept whole" if grouping.role == "subjects" else "left out in turn"
        sentences.append(
            f"The groups in the column {grouping.column!r} would have inflated the score, so they "
            f"were taken for {grouping.role} and {treatment}."
        )
    return sentences


def _describe_outliers(result: CrossValidationResult) -> list[str]:
    outliers = result.summary.outliers
    if outliers.empty:
        return []
    outlier_labels = [f"{name!r} ({value:g})" for name, value in outliers[:3].items()]
    if len(outliers) > 3:
        outlier_labels.append(f"{len(outliers) - 3:,} more")
    subject, pronoun = ("value of", "it") if len(outliers) == 1 else ("values of", "them")
    return [
        f"That leaves out the outlying {subject} {join_with_and(outlier_labels)}: check {pronoun}. "
        f"With {pronoun}, {format_measure_name(result.measure)} is "
        f"{format_score(result.get_primary_score().value)}."
    ]


def _describe_baseline(summary: EvaluationSummary) -> list[str]:
    baseline = summary.baseline_comparison
    if (
        baseline is None
        or len(summary.outliers)
        or summary.significance.unit_count < MIN_INDEPENDENT_UNITS
    ):
        return []
    name, score_clause = (
        _BASELINE_DESCRIPTIONS[baseline.name],
        f"scores {format_score(baseline.score.value)} on the same folds",
    )
    if summary.outcome is not Outcome.ABOVE_CHANCE:
        return [f"{name[0].upper()}{name[1:]} {score_clause}."]
    relation = "not clearly different from"
    if baseline.score_difference.low > 0:
        relation = "better than"
    elif baseline.score_difference.high < 0:
        relation = "worse than"
    return [f"The model is {relation} {name}, which {score_clause}."]


def _describe_primer_dependence(result: CrossValidationResult) -> list[str]:
    if ANY_PRIMERS_MODEL not in result.model_names:
        return []
    same_primer_score, any_primer_score = (
        format_score(result.get_primary_score(name).value)
        for name in (MAIN_MODEL, ANY_PRIMERS_MODEL)
    )
    if same_primer_score == any_primer_score:
        return []
    return [
        f"It uses exact sequences, and scores {same_primer_score} with these primers but "
        f"{any_primer_score} with any."
    ]


def _describe_covariates(result: CrossValidationResult) -> list[str]:
    if result.summary.covariate_comparison is None:
        return []
    gain = result.summary.covariate_comparison.score_difference
    gain_phrase = "a gain of" if gain.low > 0 else "no clear gain, at"
    return [
        f"From {join_with_and(result.covariates)} alone the score is "
        f"{format_score(result.summary.covariate_comparison.score.value)}, and with the microbiome "
        f"{format_score(result.get_primary_score(COMBINED_MODEL).value)}: {gain_phrase} "
        f"{format_estimate(gain)}."
    ]


def _describe_study_shifts(result: CrossValidationResult) -> list[str]:
    """Describe study-wide shifts in the predictions, which only a held-out study can have."""
    validation = result.predictions.validation
    shifted_studies: list[StudyClassificationScores | StudyRegressionScores] = [
        study for study in result.summary.study_scores if study.is_shifted
    ]
    if not shifted_studies or (validation is not None and not validation.plan.by_study):
        return []
    largest_study = max(shifted_studies, key=lambda study: study.scored_count)
    study_count_clause, study_clause = "", ""
    if largest_study.name is not None:
        total_phrase = format_count(len(result.summary.study_scores), "study", "studies")
        study_count_clause = f" in {len(shifted_studies)} of {total_phrase}"
        study_clause = f"in {format_examples([largest_study.name])}, "
    if isinstance(largest_study, StudyRegressionScores):
        direction = "high" if largest_study.mean_error > 0 else "low"
        return [
            f"The predictions are shifted{study_count_clause}, which leaves their order: "
            f"{study_clause}they are {abs(largest_study.mean_error):.3g} too {direction} on "
            f"average, at a rank correlation of {format_score(largest_study.correlation)}."
        ]
    overpredicted_index = int(np.argmax(largest_study.predicted_counts - largest_study.true_counts))
    return [
        f"The score is for ranking; the calls are lopsided{study_count_clause}: {study_clause}"
        f"{largest_study.predicted_counts[overpredicted_index]:,} of "
        f"{format_count(largest_study.scored_count, result.scored_design.noun)} are called "
        f"{result.predictions.classes[overpredicted_index]}, and "
        f"{largest_study.true_counts[overpredicted_index]:,} are. A few known labels from a new "
        "laboratory let predict-samples correct that."
    ]
