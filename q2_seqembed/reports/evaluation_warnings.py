"""The warnings shown below the summary of an evaluation report."""

from ..core.base.messages import format_count, format_examples, format_value_counts
from ..core.evaluation.baselines import DEPTH_BASELINE, RICHNESS_BASELINE, STUDY_BASELINE
from ..core.evaluation.leakage import DataLeakage
from ..core.evaluation.result import CrossValidationResult
from ..core.learning.significance import MIN_INDEPENDENT_UNITS
from ..core.samples.confounders.technical_factors import get_embedded_depths

_LOW_DEPTH_THRESHOLD = 5000


def list_evaluation_warnings(result: CrossValidationResult) -> list[str]:
    """Return the report's warnings about `result`, in display order."""
    return [
        *_describe_relabelled_samples(result),
        *_describe_leakage(result, result.summary.leakage),
        *_describe_duplicate_sequences(result.summary.leakage),
        *_describe_predictive_baselines(result),
        *_describe_sample_quality(result),
        *_describe_small_groups(result),
    ]


def _describe_relabelled_samples(result: CrossValidationResult) -> list[str]:
    if not (relabelled_count := result.summary.relabelled_count):
        return []
    return [
        f"For {format_count(relabelled_count, 'sample')}, the label is not the one that the model "
        f"was fitted to, which came from the column {result.predictions.fit.label!r}. To learn how "
        "well these labels can be predicted, fit a model on them."
    ]


def _describe_leakage(result: CrossValidationResult, leakage: DataLeakage) -> list[str]:
    warnings = []
    if split_subjects := leakage.split_subjects:
        warnings.append(
            "The scores are too high to trust: "
            f"{format_count(len(split_subjects), 'subject has', 'subjects have')} "
            f"samples in more than one fold ({format_examples(split_subjects)}). Fit again with "
            "subject_column."
        )
    if near_duplicate_count := len(leakage.near_duplicates):
        remedy = "name the subjects with subject_column"
        if result.design.subjects is not None:
            remedy = "check the subjects' ids"
        warnings.append(
            f"{format_count(near_duplicate_count, 'sample has', 'samples have')} a near duplicate "
            "in another fold. If they are replicates or come from the same subjects, the scores "
            f"are too high: {remedy}."
        )
    if leakage.training_sample_count:
        warnings.append(
            f"The model was fitted on {leakage.training_sample_count:,} of these samples, so the "
            "scores are too high. Its out-of-fold predictions give the fair ones."
        )
    if leakage.renamed_sample_count:
        warnings.append(
            f"{format_count(leakage.renamed_sample_count, 'sample has', 'samples have')} the "
            "composition of a training sample with another id. Renamed samples and replicates "
            "make the scores too high."
        )
    return warnings


def _describe_duplicate_sequences(leakage: DataLeakage) -> list[str]:
    if not leakage.duplicate_sequence_count:
        return []
    subject = format_count(leakage.duplicate_sequence_count, "sequence has", "sequences have")
    text = f"{subject} a copy in another fold."
    if leakage.accuracy_without_duplicates is None:
        return [
            f"{text} Set group_duplicates to score the model on sequences that it has not seen."
        ]
    return [
        f"{text} On the rest, which the model had never seen, the accuracy is "
        f"{leakage.accuracy_without_duplicates:.2f}."
    ]


def _describe_predictive_baselines(result: CrossValidationResult) -> list[str]:
    depth_note = "Richness can be biology, but depth is not."
    if result.predictions.fit.sampling_depth:
        depth_note = "The samples were rarefied, so the model did not see their depth."
    subject_and_note = {
        DEPTH_BASELINE: ("Sequencing depth and richness", depth_note),
        RICHNESS_BASELINE: (
            "Richness",
            "That can be biology, or sequencing depth, which only a table of read counts shows.",
        ),
        STUDY_BASELINE: (
            "The study's name",
            "Trust the scores within studies, not the pooled ones.",
        ),
    }
    measure = "R²" if result.design.numeric else "AUC"
    return [
        f"{subject_and_note[name][0]} alone can predict the label ({measure} {score.value:.2f}). "
        f"{subject_and_note[name][1]}"
        for name, score in result.summary.predictive_baselines.items()
    ]


def _describe_sample_quality(result: CrossValidationResult) -> list[str]:
    noun, prediction_rows = result.design.noun, result.prediction_rows
    warnings = []
    if len(result.exclusion_reasons):
        count_phrase = format_count(len(result.exclusion_reasons), f"{noun} was", f"{noun}s were")
        warnings.append(
            f"{count_phrase} set aside: {format_value_counts(result.exclusion_reasons)}."
        )
    if (
        "novel" in prediction_rows
        and (novel_fraction := (prediction_rows["novel"] == "yes").mean()) > 0.1
    ):
        warnings.append(
            f"{novel_fraction:.0%} of the samples are unlike those that the model was fitted on, "
            "so their predictions are guesses."
        )
    sample_depths = (
        None if result.predictions.fit.sampling_depth else get_embedded_depths(prediction_rows)
    )
    if (
        sample_depths is not None
        and (low_depth_fraction := (sample_depths < _LOW_DEPTH_THRESHOLD).mean()) > 0.25
    ):
        warnings.append(
            f"{low_depth_fraction:.0%} of the samples have under {_LOW_DEPTH_THRESHOLD:,} reads, "
            "where depth shows in their vectors. sampling_depth evens it out."
        )
    return warnings


def _describe_small_groups(result: CrossValidationResult) -> list[str]:
    design = result.design
    warnings = []
    if not design.numeric:
        class_sizes = design.count_subjects_by_class()
        if len(small_classes := class_sizes.index[class_sizes < MIN_INDEPENDENT_UNITS]):
            warnings.append(
                f"{format_count(len(small_classes), 'class has', 'classes have')} under "
                f"{MIN_INDEPENDENT_UNITS} {design.noun if design.subjects is None else 'subject'}s "
                f"({format_examples(small_classes)}), so the scores are rough."
            )
    if small_studies := result.small_studies:
        warnings.append(
            f"Too small to count in the mean over studies: {format_examples(small_studies, 6)}."
        )
    return warnings
