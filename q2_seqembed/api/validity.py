"""Warnings of confounding and data leakage, since the estimators write no report."""

import warnings

from ..core.base.messages import format_count
from ..core.evaluation.confounders import list_recorded_confounders
from ..core.evaluation.leakage import MAX_LEAKED_FRACTION
from ..core.learning.predictions import Predictions
from ..core.samples.prediction.predictor import SamplePredictor


def warn_of_confounding(predictor: SamplePredictor) -> None:
    """Warn the caller of `fit` if a technical difference could account for the score."""
    for confounder in list_recorded_confounders(predictor.validation):
        if not confounder.retains_signal:
            warnings.warn(
                f"validation_.score may be a technical artefact: {predictor.fit.label!r} is "
                f"confounded with the samples' {confounder.factors[0]}, and no signal is shown "
                "among samples that are alike in that.",
                stacklevel=3,
            )


def warn_of_leakage(predictions: Predictions) -> None:
    """Warn the caller of `score` if the model was fitted on more than a few of the samples."""
    leaked_count = len(predictions.seen_in_training) + len(predictions.renamed_from_training)
    if leaked_count > MAX_LEAKED_FRACTION * len(predictions.table):
        warnings.warn(
            f"Data leakage: the model was fitted on {leaked_count:,} of the "
            f"{format_count(len(predictions.table), 'sample')} in X, so this score is too high. "
            "validation_.score is the cross-validated one.",
            stacklevel=3,
        )
