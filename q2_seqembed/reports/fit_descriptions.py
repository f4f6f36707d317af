"""Text descriptions of a fitted model and its validation."""

import numpy as np

from ..core.base.messages import format_count
from ..core.encoders.encoder import BUNDLED_ENCODER_DIRECTORY, BUNDLED_FINGERPRINT
from ..core.learning.records import FitRecord, KernelMethod, SampleMethod, TokenMethod, Validation

_AGGREGATION_LABELS = {"landmarks": "landmark", "mean": "mean", "clr": "CLR-weighted"}


def format_measure_name(measure: str) -> str:
    """Return the metric name `measure` as it is capitalized within a sentence."""
    return measure.replace("Mean", "mean").replace("Accuracy", "accuracy")


def join_with_and(names: list[str]) -> str:
    """Join `names` as `a`, `a and b` or `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def describe_model(fit: FitRecord) -> str:
    if isinstance(fit.method, TokenMethod):
        return _describe_token_model(fit.method)
    if isinstance(fit.method, KernelMethod):
        return _describe_kernel_model(fit.method)
    method = fit.method
    rarefaction_clause = (
        f", rarefied to {method.sampling_depth:,} reads" if method.sampling_depth else ""
    )
    return (
        f"The model is {describe_estimator(method)}, on {_AGGREGATION_LABELS[method.aggregation]} "
        "vectors from "
        f"{describe_encoder(method)}{rarefaction_clause}.{describe_refinements(method)}"
    )


def describe_encoder(method: SampleMethod) -> str:
    if method.encoder == BUNDLED_FINGERPRINT:
        return f"the bundled 16S encoder {BUNDLED_ENCODER_DIRECTORY.name}"
    return f"a custom encoder (fingerprint {method.encoder})"


def describe_refinements(method: SampleMethod) -> str:
    """Describe the log transform and exact sequences, if used. Each sentence follows a space."""
    text = " It was fitted to the number's logarithm." if method.log_transformed else ""
    if method.exact_sequence_count:
        text += (
            " For samples of the training amplicon, it also uses "
            f"{format_count(method.exact_sequence_count, 'exact sequence')}."
        )
    return text


def describe_estimator(method: SampleMethod) -> str:
    names = [name.replace("-", " ") for name in method.forests]
    if method.inverse_regularization:
        regression_type = "ridge" if method.priors is None else "logistic"
        names.insert(0, f"{regression_type} regression (C = {method.inverse_regularization:g})")
    return names[0] if len(names) == 1 else f"the average of {join_with_and(names)}"


def describe_validation(fit: FitRecord, validation: Validation | None) -> str:
    is_sample_model = isinstance(fit.method, SampleMethod)
    if validation is None:
        item_noun = "samples" if is_sample_model else "sequences"
        return f"A model fitted earlier, on {fit.size:,} {item_noun}, predicted these."
    plan = validation.plan
    if plan.by_study:
        text = f"Each of the {plan.fold_count} studies was left out in turn"
    else:
        text = f"Stratified {plan.fold_count}-fold cross-validation"
        if plan.is_grouped_by_subject:
            grouped_items = "all samples of a subject" if is_sample_model else "identical sequences"
            text += f", with {grouped_items} in one fold"
        if plan.fold_count < plan.requested_fold_count:
            text += (
                f" ({plan.requested_fold_count} folds were asked for, but the smallest group "
                "allows no more)"
            )
    if is_sample_model:
        return f"{text}. Settings and calibration were chosen within each training fold."
    return f"{text}. Every choice was made without the fold that it is scored on."


def describe_sensitivity_score(validation: Validation) -> list[str]:
    """Return a sentence on the score of the sensitivity analysis, or none if there was none."""
    if (sensitivity_analysis := validation.sensitivity) is None:
        return []
    factors, adjustments = describe_adjustments(
        sensitivity_analysis.depth, sensitivity_analysis.length
    )
    return [
        f"In training, the label went with {factors}: with all {adjustments}, the score was "
        f"{sensitivity_analysis.score:.2f} in place of {validation.score:.2f}."
    ]


def describe_adjustments(depth: int | None, length: int | None) -> tuple[str, str]:
    """Return phrases for the factors that a sensitivity analysis controlled, and for how.

    `depth` is the rarefaction depth and `length` the truncation length, or None if not applied.
    """
    adjustments = {}
    if length:
        adjustments["read length"] = f"reads cut to {length:,} bases"
    if depth:
        adjustments["sequencing depth"] = f"samples rarefied to {depth:,} reads"
    return join_with_and(list(adjustments)), join_with_and(list(adjustments.values()))


def describe_stability(validation: Validation) -> str:
    """Describe the scores of repeated validations and label permutations, if any were run."""
    sentences = []
    if validation.repeat_scores:
        scores = [validation.score, *validation.repeat_scores]
        sentences.append(
            f"Over {len(scores)} validations with different folds, the score was "
            f"{np.mean(scores):.3f} on average, from {min(scores):.3f} to {max(scores):.3f}."
        )
    if validation.permutation_scores:
        sentences.append(
            f"Over {len(validation.permutation_scores):,} shuffles of the labels it was "
            f"{np.mean(validation.permutation_scores):.3f} on average (p = "
            f"{validation.p_value:.2g})."
        )
    return " ".join(sentences)


def _describe_token_model(method: TokenMethod) -> str:
    estimator_name = "naive Bayes" if method.estimator == "naive-bayes" else "a random forest"
    selection_clauses = {"none": "", "anova": ", chosen by ANOVA", "forest": ", chosen by forest"}
    return (
        f"The model is {estimator_name} on the counts of {method.tokens:,} tokens "
        f"({method.tokenizer}){selection_clauses[method.selection]}."
    )


def _describe_kernel_model(method: KernelMethod) -> str:
    sentences = []
    for group, voters in method.voters.items():
        subject = f"The model for {group}" if group else "The model"
        vote_prefix = "the majority vote of " if len(voters) > 1 else ""
        voter_descriptions = (
            f"{voter.solver} (lambda {voter.penalty:g}) on {voter.kernel}" for voter in voters
        )
        sentences.append(f"{subject} is {vote_prefix}{'; '.join(voter_descriptions)}.")
    return " ".join(sentences)
