"""A Methods paragraph for a paper, with the works that it cites."""

import re
from importlib.metadata import version
from pathlib import Path

from .. import __version__
from ..core.base.messages import format_count
from ..core.encoders.encoder import BUNDLED_FINGERPRINT
from ..core.evaluation.baselines import ASV_FOREST, GENUS_TABLE
from ..core.evaluation.result import CrossValidationResult
from ..core.learning.predictions import Predictions
from ..core.learning.records import SampleMethod
from .fit_descriptions import (
    describe_adjustments,
    describe_encoder,
    describe_estimator,
    describe_model,
    describe_refinements,
    describe_validation,
    format_measure_name,
    join_with_and,
)
from .page import Page

# The key in citations.bib of each in-text citation.
_CITATION_KEYS = {
    "Manuele 2021": "manuele2021",
    "McDonald et al. 2012": "mcdonald2012",
    "Pedregosa et al. 2011": "pedregosa2011",
    "Breiman 2001": "breiman2001",
    "Geurts et al. 2006": "geurts2006",
    "Bokulich et al. 2018": "bokulich2018",
}
_FOREST_CITATIONS = {"random-forest": "Breiman 2001", "extra-trees": "Geurts et al. 2006"}
_AGGREGATION_DESCRIPTIONS = {
    "landmarks": "the logarithm of its reads' relative abundance around each of the encoder's "
    "fixed landmarks",
    "mean": "the mean of its features' vectors, weighted by log abundance",
    "clr": "its features' vectors, weighted by their centred log-ratios",
}


def add_methods_section(page: Page, result: CrossValidationResult) -> None:
    """Add the Methods paragraph for `result`, and a BibTeX file of its citations, to `page`."""
    sentences = [
        *_describe_model_fitting(result),
        *_describe_scoring(result),
        *_describe_baselines(result),
    ]
    method = result.predictions.fit.method
    if isinstance(method, SampleMethod) and method.harmonized_taxonomy:
        sentences.append("The features and their taxonomy were those of harmonize-studies.")
    elif result.predictions.diagnostics.genera is not None:
        sentences.append(
            "Organisms were named from the bundled reference of NCBI RefSeq, GenBank and "
            "Greengenes 13_8 genes (McDonald et al. 2012)."
        )
    text = " ".join(sentences)
    bibtex_entries = re.split(
        r"\n(?=@)", (Path(__file__).parents[1] / "citations.bib").read_text("utf-8")
    )
    cited_keys = [key for citation, key in _CITATION_KEYS.items() if citation in text]
    cited_entries = [
        entry for entry in bibtex_entries if any(f"{{{key}," in entry for key in cited_keys)
    ]
    page.add_heading("Methods")
    page.add_paragraph(text, css_class="methods")
    page.add_file_download(
        "references.bib", "\n".join(cited_entries).encode(), "Download the references (BibTeX)"
    )


def _describe_model_fitting(result: CrossValidationResult) -> list[str]:
    fit, validation = result.predictions.fit, result.predictions.validation
    method = fit.method
    software_sentence = (
        f"The analysis used q2-seqembed {__version__}, which builds on Manuele 2021, and "
        f"scikit-learn {version('scikit-learn')} (Pedregosa et al. 2011)."
    )
    if not isinstance(method, SampleMethod):
        return [software_sentence, describe_model(fit), describe_validation(fit, validation)]
    encoder = describe_encoder(method)
    if method.encoder == BUNDLED_FINGERPRINT:
        encoder += ", trained on Greengenes 13_8 (McDonald et al. 2012)"
    organelle_sentence = (
        "" if method.keep_organelles else " Chloroplasts and mitochondria were set aside."
    )
    rarefaction_clause = ""
    if method.sampling_depth:
        rarefaction_clause = f"rarefied to {method.sampling_depth:,} reads and "
    citations = "; ".join(_FOREST_CITATIONS[name] for name in method.forests)
    return [
        software_sentence,
        f"Sequences were embedded with {encoder}.{organelle_sentence}",
        f"Each sample was {rarefaction_clause}represented by "
        f"{_AGGREGATION_DESCRIPTIONS[method.aggregation]}.",
        f"The model was {describe_estimator(method)}{f' ({citations})' if citations else ''}."
        + describe_refinements(method),
        describe_validation(fit, validation).replace("Stratified", "It was tested by stratified"),
        *_describe_sensitivity_analysis(result.predictions),
    ]


def _describe_sensitivity_analysis(predictions: Predictions) -> list[str]:
    sensitivity_analysis = predictions.diagnostics.sensitivity
    if sensitivity_analysis is None:
        return []
    factors, adjustments = describe_adjustments(
        sensitivity_analysis.depth, sensitivity_analysis.length
    )
    text = (
        f"Because {predictions.fit.label} was associated with {factors}, the validation was "
        f"repeated on the same folds with all {adjustments}"
    )
    if excluded_count := predictions.fit.size - len(sensitivity_analysis.outputs):
        text += f", which left out {format_count(excluded_count, 'sample')}"
    return [f"{text}."]


def _describe_scoring(result: CrossValidationResult) -> list[str]:
    design, validation = result.design, result.predictions.validation
    dataset_phrase = format_count(len(design), design.noun)
    if design.subjects is not None:
        dataset_phrase += f" from {format_count(design.subjects.nunique(), 'subject')}"
    if design.studies is not None:
        dataset_phrase += f" in {format_count(design.studies.nunique(), 'study', 'studies')}"
    weighting_clause = ""
    if design.has_subject_level_labels:
        weighting_clause = ", after averaging each subject's predictions"
    elif design.subjects is not None and not design.subjects.is_unique:
        weighting_clause = ", with subjects weighted equally"
    resampling_unit = design.noun if design.subjects is None else "subject"
    sentences = [
        f"The prediction of {design.labels.name} was scored on {dataset_phrase} by "
        f"{format_measure_name(result.measure)}{weighting_clause}. Intervals are 95% percentile "
        f"intervals from {result.bootstrap_count:,} bootstrap resamples of the {resampling_unit}s."
    ]
    if validation and result.summary.permutation_p_value is not None:
        sentences.append(
            f"The p-value is from {len(validation.permutation_scores):,} permutations of the "
            "labels, each followed by the whole validation."
        )
    elif result.summary.significance.rank_test is not None:
        study_clause = "" if design.studies is None else " within studies"
        variance_clause = ", its variance doubled for cross-validation" if validation else ""
        sentences.append(
            f"The p-value is from a one-sided rank test{study_clause}{variance_clause}."
        )
    return sentences


def _describe_baselines(result: CrossValidationResult) -> list[str]:
    descriptions = {
        ASV_FOREST: "a random forest on the feature table (Breiman 2001), with the defaults of "
        "q2-sample-classifier (Bokulich et al. 2018)",
        GENUS_TABLE: "the same estimator on the logarithms of genus abundances",
    }
    sentences = []
    if fitted_descriptions := [
        text for name, text in descriptions.items() if name in result.model_names
    ]:
        sentences.append(
            f"On the same folds, the model was compared with {join_with_and(fitted_descriptions)}."
        )
    if result.covariates:
        regression_type = "ridge" if result.design.numeric else "logistic"
        sentences.append(
            f"The covariates ({join_with_and(result.covariates)}) were modelled by cross-validated "
            f"{regression_type} regression, without and with the model's held-out score as a "
            "further term."
        )
    return sentences
