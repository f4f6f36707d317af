"""The summary of a sample predictor: its training data, validation and assumptions."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from ..core.base.messages import format_count
from ..core.learning.records import FitRecord
from ..core.samples.embedding.sample_statistics import COUNTS, PRESENCE, PSEUDOCOUNTS
from ..core.samples.explanation.feature_importance import DEFAULT_GROUPING
from ..core.samples.prediction.predictor import SamplePredictor
from .feature_importance import add_feature_importances
from .fit_descriptions import (
    describe_model,
    describe_stability,
    describe_validation,
    format_measure_name,
    join_with_and,
)
from .page import Page
from .score_warnings import is_possibly_confounded, list_score_warnings

_MIN_REGION_FRACTION = 0.01  # A few samples are misassigned to an adjacent region.
_MISSING_CHECKS_WARNING = (
    "This predictor is from an earlier release, and does not record whether its label went with "
    "the 16S region, or how many subjects its score rests on. Ask for the report of its "
    "cross-validation, or fit it again."
)
_VALUE_TYPE_LABELS = {
    COUNTS: "read counts or relative abundances",
    PRESENCE: "presence and absence",
    PSEUDOCOUNTS: "counts with a pseudocount",
}


def write_sample_predictor_report(predictor: SamplePredictor, output_directory: Path | str) -> None:
    """Write the HTML summary of `predictor` to `output_directory`."""
    fit, validation = predictor.fit, predictor.validation
    summary = " ".join([_summarize_predictor(predictor), *list_score_warnings(fit, validation)])
    page = Page("Sample predictor", summary, _list_warnings(predictor))
    page.add_heading("What it was fitted on")
    page.add_key_value_table("training", _summarize_training_data(fit))
    if predictor.classes:
        page.add_table(
            "classes", pd.DataFrame({"Class": predictor.classes, "Samples": fit.class_sizes})
        )
    page.add_heading("How it was scored")
    page.add_paragraph(describe_model(fit))
    page.add_paragraph(
        f"{describe_validation(fit, validation)} {describe_stability(validation)}".strip()
    )
    if not validation.plan.by_study:
        page.add_paragraph("No study was left out, so expect a lower score in another laboratory.")
    page.add_heading("What its predictions assume")
    for text in _describe_assumptions(predictor):
        page.add_paragraph(text)
    if DEFAULT_GROUPING in predictor.drivers:
        add_feature_importances(
            page, predictor.drivers[DEFAULT_GROUPING], predictor.classes, fit.positive_class
        )
    page.write_html(output_directory)


def _summarize_predictor(predictor: SamplePredictor) -> str:
    fit, validation = predictor.fit, predictor.validation
    dataset_phrase = format_count(fit.size, "sample")
    if fit.subjects is not None:
        dataset_phrase += f" from {format_count(fit.subjects, 'subject')}"
    if fit.studies:
        dataset_phrase += f" in {format_count(len(fit.studies), 'study', 'studies')}"
    score_phrase = f"{format_measure_name(validation.measure)} {validation.score:.2f}"
    if validation.interval:
        score_phrase += " (95% interval {:.2f} to {:.2f})".format(*validation.interval)
    held_out_unit = "studies" if validation.plan.by_study else "samples"
    return (
        f"This model predicts {fit.label}. It was fitted on {dataset_phrase}, and scored "
        f"{score_phrase} on {held_out_unit} that it had not seen."
    )


def _list_warnings(predictor: SamplePredictor) -> list[str]:
    if predictor.validation.checks is None:
        return [_MISSING_CHECKS_WARNING]
    importances = predictor.drivers.get(DEFAULT_GROUPING)
    if (
        is_possibly_confounded(predictor.validation)
        and importances is not None
        and not importances.table.empty
    ):
        return ["What casts doubt on the score may have picked the organisms below too."]
    return []


def _summarize_training_data(fit: FitRecord) -> dict[str, object]:
    regions = [
        f"{name} ({format_count(sample_count, 'sample')})"
        for name, sample_count in fit.regions.items()
        if sample_count >= _MIN_REGION_FRACTION * fit.size
    ]
    return {
        "Samples": f"{fit.size:,}",
        "Subjects": "not recorded" if fit.subjects is None else f"{fit.subjects:,}",
        "Studies": ", ".join(fit.studies) or "not recorded",
        "16S regions": join_with_and(regions) or "not recorded",
    }


def _describe_assumptions(predictor: SamplePredictor) -> list[str]:
    model, applicability_domain = predictor.model, predictor.applicability_domain
    paragraphs = [_describe_outputs(predictor)]
    if model.calibrator.score_coefficients is not None:
        paragraphs.append(
            "Another laboratory's methods can shift all predictions together, while their order "
            "holds. Give predict-samples the labels of about ten of your samples to undo that."
        )
    if applicability_domain is not None:
        table_types = " or ".join(
            _VALUE_TYPE_LABELS[value_type]
            for value_type in applicability_domain.value_types
            if value_type in _VALUE_TYPE_LABELS
        )
        paragraphs.append(
            f"It takes a table of {table_types}, from any region of the gene. A sample gets no "
            f"call if it has under {applicability_domain.min_depth:,} reads, or is unlike the "
            "training samples."
        )
    if model.exact is not None:
        paragraphs.append(
            "Only samples with the same primers and trimming can show its exact sequences. Others "
            "are predicted without them, and may do less well than the score above says."
        )
    organelle_handling = (
        "counted like bacteria" if predictor.settings.keep_organelles else "set aside"
    )
    return [*paragraphs, f"Chloroplast and mitochondrial reads are {organelle_handling}."]


def _describe_outputs(predictor: SamplePredictor) -> str:
    if not predictor.classes:
        return (
            "Predictions are drawn towards the training samples' average, and should not be "
            "trusted beyond the range of their values."
        )
    if predictor.fit.has_balanced_priors:
        return (
            "The probabilities take the classes to be equally common. They are not a person's "
            "risk: for a class that is rare among your samples, they are too high."
        )
    return (
        "The probabilities take the classes to be as common as among the training subjects. They "
        "are a risk only for samples that are drawn in the same way."
    )
