"""The report on a sample predictor's feature importances, and their contributions in a table."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from ..core.samples.explanation.contributions import Explanation
from ..core.samples.prediction.predictor import SamplePredictor
from .feature_importance import (
    DIRECTION_HEADER,
    NO_DIRECTION_LABEL,
    add_feature_importances,
    summarize_importances,
)
from .fit_descriptions import describe_model, format_measure_name, join_with_and
from .page import Page
from .score_warnings import list_score_warnings

_MIN_FIDELITY = 0.8


def write_explanation_report(
    explanation: Explanation,
    predictor: SamplePredictor,
    has_user_taxonomy: bool,
    output_directory: Path | str,
) -> None:
    """Write the HTML report on `explanation` to `output_directory`.

    `has_user_taxonomy` is True if the groups come from a taxonomy that the user passed.
    """
    page = Page(
        f"What drives the prediction of {predictor.fit.label}",
        _summarize_explanation(explanation, has_user_taxonomy),
        _list_warnings(explanation, predictor),
    )
    page.add_paragraph(describe_model(predictor.fit))
    if explanation.drivers is not None:
        positive_class = predictor.fit.positive_class
        add_feature_importances(
            page, explanation.drivers, predictor.classes, positive_class, has_user_taxonomy
        )
    output_scale = "log odds" if predictor.classes else "prediction"
    if predictor.model.scale.shift is not None:
        output_scale = "prediction's logarithm"
    page.add_heading("Organisms in this table")
    page.add_table(
        "groups",
        _build_group_table(explanation.groups, has_user_taxonomy),
        f"Influence is the standard deviation, over these {len(explanation.samples):,} samples, of "
        f"the group's part of the {output_scale}. Directions are the model's, from its training "
        "samples.",
    )
    feature_groups = explanation.members.set_axis(["Group", "Mean abundance"], axis=1)
    feature_groups = feature_groups.rename_axis("Feature").reset_index()
    page.add_table_download("features", feature_groups, "Download each feature's group")
    page.add_heading("Samples")
    page.add_table(
        "samples",
        _build_sample_table(explanation.samples),
        f"Each number is the group's part of the {output_scale}, against an average training "
        "sample.",
    )
    page.write_html(output_directory)


def _summarize_explanation(explanation: Explanation, has_user_taxonomy: bool) -> str:
    groups, importances = explanation.groups, explanation.drivers
    if importances is None:
        names = list(groups["name"][groups["named"]][:3]) or ["groups with no name"]
        text = (
            f"In this table the model leans most on {join_with_and(names)}. The predictor is from "
            "an earlier release, and holds no evidence for directions: fit it again to get them."
        )
    elif has_user_taxonomy and (groups["named"] & (groups["direction"] != "")).any():
        text = summarize_importances(groups)
    else:
        text = summarize_importances(importances.table)
    if explanation.rank != explanation.requested_rank:
        text = (
            f"The taxonomy has no names at the rank {explanation.requested_rank or 'genus'}, so "
            f"organisms are grouped by {explanation.rank or 'their vectors'}. {text}"
        )
    return text


def _list_warnings(explanation: Explanation, predictor: SamplePredictor) -> list[str]:
    validation = predictor.validation
    warnings = []
    if score_warnings := list_score_warnings(predictor.fit, validation):
        score_sentence = (
            f"The model scored {format_measure_name(validation.measure)} {validation.score:.2f}."
        )
        warnings.append(" ".join([score_sentence, *score_warnings]))
    if validation.score < (0.6 if predictor.classes else 0.05):
        warnings.append(
            f"The model scored only {validation.score:.2f} "
            f"({format_measure_name(validation.measure)}) in validation, so much of what moves its "
            "predictions may be noise."
        )
    if explanation.fidelity < _MIN_FIDELITY:
        cause = "its trees also use combinations of organisms"
        if list(predictor.model.members) == ["linear"]:
            cause = "the rest is from sequences that are too rare to name, or absent"
        warnings.append(
            f"These groups account for only {explanation.fidelity:.0%} of the variation in the "
            f"model's scores here: {cause}."
        )
    return warnings


def _build_group_table(groups: pd.DataFrame, has_user_taxonomy: bool) -> pd.DataFrame:
    columns = {
        "Group": groups["name"],
        DIRECTION_HEADER: groups["direction"].replace("", NO_DIRECTION_LABEL),
        "Influence": groups["influence"],
        "Mean abundance": groups["abundance"],
        "Features": groups["features"],
    }
    if has_user_taxonomy:
        columns["Known to the model as"] = groups["known_as"]
    return pd.DataFrame(columns)


def _build_sample_table(samples: pd.DataFrame) -> pd.DataFrame:
    has_prediction = samples["prediction"].notna() & (samples["prediction"] != "")
    return pd.DataFrame(
        {
            "Sample": samples.index,
            "Prediction": samples["prediction"].mask(
                ~has_prediction, "no call: " + samples["status"]
            ),
            "Main contributors": samples["contributors"],
        }
    )
