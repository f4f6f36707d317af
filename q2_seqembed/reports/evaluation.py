"""The report on a set of predictions."""

from pathlib import Path

import pandas as pd

from ..core.evaluation.baselines import ASV_FOREST, GENUS_TABLE, STUDY_BASELINE
from ..core.evaluation.comparison import ANY_PRIMERS_MODEL
from ..core.evaluation.covariates import COMBINED_MODEL
from ..core.evaluation.result import CrossValidationResult, is_scorable
from ..core.evaluation.summary import Outcome
from ..core.learning.metrics import AUC, AUC_WITHIN_STUDIES, BALANCED_ACCURACY, R2
from ..core.samples.embedding.sample_statistics import COUNTS
from . import figures
from .classification import add_class_table, add_classification_figures
from .evaluation_summary import summarize_evaluation
from .evaluation_warnings import list_evaluation_warnings
from .feature_importance import add_feature_importances
from .fit_descriptions import describe_stability, describe_validation, format_measure_name
from .methods import add_methods_section
from .page import Page, format_value
from .regression import add_regression_figures
from .studies import add_study_section

# Notes below the score table, by the metric or model that they explain.
_SCORE_NOTES = {
    AUC: "An AUC of 0.5 is guessing, and 1 means that the classes are told apart perfectly.",
    BALANCED_ACCURACY: "Balanced accuracy is the share called right, averaged over the classes.",
    R2: "R² is the share of the variation that is predicted: 0 is no better than the mean.",
    ANY_PRIMERS_MODEL: "With any primers, the model does without the exact sequences of "
    "this amplicon.",
    ASV_FOREST: "The ASV forest is q2-sample-classifier's default: 100 trees on read counts. The "
    "CLR-abundance forest sees centred log-ratios of the features that 15% or more of the training "
    "samples have.",
    GENUS_TABLE: "These studies share few features, so the fair rival is their genus table, under "
    "this model's estimator.",
    STUDY_BASELINE: "Where studies are left out, study alone is scored on stratified folds. "
    "It falls below "
    "chance when the study says nothing about the label.",
    COMBINED_MODEL: "The covariates are fitted by a linear model, alone and with this model's "
    "score.",
}
_VALUE_TYPE_LABELS = {
    "relative": "Relative abundances",
    "presence": "Presence and absence",
    "pseudocounts": "Counts with a pseudocount",
}


def write_evaluation_report(result: CrossValidationResult, output_directory: Path | str) -> None:
    """Write the HTML report on `result`, with its downloads, to `output_directory`."""
    design = result.design
    task_name = "Regression" if design.numeric else "Classification"
    title = f"{task_name} of {design.noun}s by {design.labels.name}"
    page = Page(title, summarize_evaluation(result), list_evaluation_warnings(result))
    page.add_heading("Scores")
    _add_score_table(page, result)
    if result.class_scores is not None:
        add_class_table(page, result, result.class_scores)
    page.add_heading("Plots")
    _add_baseline_figure(page, result)
    if result.class_scores is None:
        add_regression_figures(page, result)
    else:
        add_classification_figures(page, result, result.class_scores.confusion)
    if design.studies is not None:
        add_study_section(page, result)
    _add_importance_section(page, result)
    _add_data_section(page, result)
    _add_validation_section(page, result)
    _add_flagged_items(page, result)
    add_methods_section(page, result)
    page.write_html(output_directory)


def _add_importance_section(page: Page, result: CrossValidationResult) -> None:
    predictions = result.predictions
    if (
        predictions.diagnostics.importances is None
        or predictions.diagnostics.importances.table.empty
        or result.summary.relabelled_count
    ):
        return
    if result.summary.outcome in (
        Outcome.CONFOUNDED,
        Outcome.DATA_LEAKAGE,
        Outcome.ONE_LABEL_PER_STUDY,
    ):
        page.add_heading("Organisms that drive the model")
        page.add_paragraph(
            "None is shown: what casts doubt on the score would pick the organisms too."
        )
    else:
        add_feature_importances(
            page, predictions.diagnostics.importances, predictions.classes, result.positive_class
        )


def _add_data_section(page: Page, result: CrossValidationResult) -> None:
    design, prediction_rows = result.design, result.prediction_rows
    noun = design.noun.capitalize()
    statistics: dict[str, object] = {f"{noun}s scored": len(design)}
    for name, column in (("Subjects", design.subjects), ("Studies", design.studies)):
        if column is not None:
            statistics[name] = column.nunique()
    if not design.numeric:
        class_sizes = design.labels.value_counts().sort_index()
        statistics["Classes"] = len(class_sizes)
        if len(class_sizes) <= 10:
            statistics |= {f"{noun}s labelled {name}": size for name, size in class_sizes.items()}
    if "region" in prediction_rows:
        for region, item_count in (
            prediction_rows["region"].value_counts().drop("unknown", errors="ignore").items()
        ):
            statistics[f"Samples of the region {region}"] = item_count
    if "values" in prediction_rows:
        for value_type, item_count in (
            prediction_rows["values"].value_counts().drop(COUNTS, errors="ignore").items()
        ):
            statistics[f"Samples given as {_VALUE_TYPE_LABELS[value_type].lower()}"] = item_count
    for reason, item_count in result.exclusion_reasons.value_counts().items():
        statistics[f"{noun}s set aside: {reason}"] = item_count
    for status, item_count in result.predictions.features.items():
        name = "Features embedded" if status == "embedded" else f"Features set aside: {status}"
        statistics[name] = item_count
    page.add_heading("Data")
    page.add_key_value_table("data", statistics)


def _add_validation_section(page: Page, result: CrossValidationResult) -> None:
    fit, validation = result.predictions.fit, result.predictions.validation
    page.add_heading("Validation")
    page.add_paragraph(describe_validation(fit, validation))
    concordance = result.summary.significance.rank_test
    if (
        concordance is not None
        and concordance.unit_count
        and result.summary.permutation_p_value is None
    ):
        p_value_phrase = (
            "a p-value under 0.0001"
            if concordance.p_value < 1e-4
            else f"a p-value of {concordance.p_value:.2g}"
        )
        page.add_paragraph(
            f"The rank test against labels that mean nothing gives {p_value_phrase}."
        )
    stability_text = "" if validation is None else describe_stability(validation)
    if stability_text and result.matches_training_design:
        page.add_paragraph(stability_text)
    elif stability_text:
        page.add_paragraph(
            "The repeats and shuffles of the fit were for other samples, labels, subjects or "
            "studies than these, and are left out."
        )


def _add_score_table(page: Page, result: CrossValidationResult) -> None:
    model_names = result.model_names
    table = pd.DataFrame({"Model": model_names})
    for measure, scores in result.scores.items():
        table[measure] = [scores[name] for name in model_names]
    notes = [note for name, note in _SCORE_NOTES.items() if name in table or name in model_names]
    if result.is_cross_validated:
        notes.append("All models were fitted on the same folds.")
    if len(result.summary.outliers):
        notes.append("These scores, unlike the verdict's, count the outlying values.")
    if result.sample_score is not None:
        notes.append(
            "Each subject is scored once, on the mean of its samples' predictions. From a single "
            f"sample, this model's {format_measure_name(result.measure)} is "
            f"{format_value(result.sample_score)}."
        )
    if result.measure == AUC_WITHIN_STUDIES:
        table = table.rename(columns={AUC: "Pooled AUC"})
    page.add_table("scores", table, note=" ".join(notes))


def _add_baseline_figure(page: Page, result: CrossValidationResult) -> None:
    model_names = [name for name in result.model_names if is_scorable(name, result.measure)]
    estimates = [result.get_primary_score(name) for name in model_names]
    chance_score = {AUC: 0.5, AUC_WITHIN_STUDIES: 0.5, R2: 0}.get(result.measure)
    page.add_figure(
        "comparison",
        "The model beside its baselines, with 95% intervals.",
        lambda axes: figures.plot_intervals(
            axes, model_names, estimates, result.measure, chance_score
        ),
    )


def _add_flagged_items(page: Page, result: CrossValidationResult) -> None:
    table, noun = result.predictions.table, result.design.noun.capitalize()
    novel_ids = table.index[table["novel"] == "yes"] if "novel" in table else []
    flags = pd.concat(
        [
            pd.Series(
                "an outlying value, left out of the fit", result.summary.outliers.index, object
            ),
            "nearly a duplicate of " + result.summary.leakage.near_duplicates + ", in another fold",
            pd.Series("unlike the training samples", novel_ids, object),
            "set aside: " + result.exclusion_reasons,
        ]
    )
    page.add_heading(f"Flagged {noun.lower()}s")
    if len(flags):
        page.add_table(
            "flagged", pd.DataFrame({noun: flags.index, "Flag": flags.to_numpy()}), max_rows=10
        )
    else:
        page.add_paragraph("None.")
    full_table = table.assign(label=result.design.labels).rename_axis("id").reset_index()
    page.add_table_download("predictions", full_table, "Download every prediction")
