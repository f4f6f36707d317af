import re
from dataclasses import replace
from xml.etree import ElementTree

import biom
import numpy as np
import pandas as pd
import pytest
import qiime2
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from q2_seqembed import __version__
from q2_seqembed.core.evaluation.comparison import Evaluation
from q2_seqembed.core.evaluation.result import CrossValidationResult
from q2_seqembed.core.learning.design import MetadataColumns
from q2_seqembed.core.learning.predictions import Predictions
from q2_seqembed.plugin import demo
from q2_seqembed.reports.evaluation_summary import summarize_evaluation

from ..helpers import CPU, to_count_frame
from .pages import Report


@pytest.fixture
def run_classification(run_action, v4, tmp_path):
    def run_classification(metadata, table=None, **columns):
        frame = to_count_frame(v4.counts) if table is None else table
        counts = biom.Table(frame.T.to_numpy(), list(frame.columns), list(frame.index))
        results = run_action(
            "classify_samples",
            table=qiime2.Artifact.import_data("FeatureTable[Frequency]", counts),
            sequences=demo.load_sequences(),
            metadata=qiime2.Metadata(metadata.rename_axis("sample-id")),
            label_column="diagnosis",
            estimator="logistic",
            **columns,
        )
        return results, Report(results.report, tmp_path / "report")

    return run_classification


def test_report_scores_match_predictions(classification_results, v4, tmp_path):
    report = Report(classification_results.report, tmp_path)
    subjects = v4.metadata.join(classification_results.predictions.view(pd.DataFrame)).groupby(
        "subject"
    )
    is_case, probability = (
        subjects["diagnosis"].first() == "case",
        subjects["probability_case"].mean(),
    )
    scores, auc = (
        report.read_table("scores").set_index("Model"),
        roc_auc_score(is_case, probability),
    )
    assert scores.loc["This model", "AUC"] == pytest.approx(auc, abs=1e-5)
    assert scores.loc["This model", "Balanced accuracy"] == pytest.approx(
        balanced_accuracy_score(is_case, probability > 0.5), abs=1e-5
    )
    assert list(scores.index[1:]) == [
        "Majority class",
        "ASV forest",
        "CLR-abundance forest",
        "Depth and richness alone",
    ]
    assert f"better than chance: AUC {auc:.2f}" in report.get_paragraphs("verdict")[0]
    assert report.get_paragraphs("warning") == []


def test_user_text_is_escaped(run_action, run_classification, v4, tmp_path):
    labels = ["<b>é & co</b>", "=SUM(A1)", "$x_{$", "_0"]
    ids = ["001", "1e5", "<script>", "=1+1", *v4.metadata.index[4:]]
    metadata = v4.metadata.set_axis(ids).assign(diagnosis=labels * 30)
    table = to_count_frame(v4.counts).loc[v4.metadata.index].set_axis(ids)
    table.iloc[2:4] = 0
    results, report = run_classification(metadata, table)
    assert list(results.predictions.view(qiime2.Metadata).ids[:4]) == ids[:4]
    assert {"001", "1e5", "'=1+1"} < set(report.read_table("predictions")["id"])
    assert set(report.read_table("classes")["Class"]) == {*labels, "'=SUM(A1)"} - {"=SUM(A1)"}
    figure_texts = {
        text.strip()
        for svg in report.get_figures()
        for text in ElementTree.fromstring(svg).itertext()
    }
    assert set(labels) < figure_texts
    inputs_by_action = {
        "summarize_predictor": {"predictor": results.predictor},
        "explain_predictor": {
            "predictor": results.predictor,
            "table": demo.load_table(),
            "sequences": demo.load_sequences(),
        },
    }
    for page in (
        report,
        *(
            Report(run_action(name, **inputs)[0], tmp_path / name)
            for name, inputs in inputs_by_action.items()
        ),
    ):
        assert "&lt;b&gt;é &amp; co" in page.html
        assert "<b>" not in page.html
        assert "<script" not in page.html


def test_integer_labels_are_displayed_without_decimals(run_classification, v4):
    results, report = run_classification((v4.metadata[["diagnosis"]] == "case") * 1.0)
    assert set(results.predictions.view(qiime2.Metadata).to_dataframe()["prediction"]) == {"0", "1"}
    assert list(report.read_table("classes")["Class"]) == ["0", "1"]
    assert any(
        "near duplicate in another fold" in text for text in report.get_paragraphs("warning")
    )


def test_confounders_and_excluded_samples_are_reported(run_classification, v4):
    metadata = v4.metadata[2:].copy()
    is_case = (metadata["diagnosis"] == "case").to_numpy()
    row_indices = np.arange(len(metadata))
    metadata["study"] = np.select(
        [is_case & (row_indices < 50), row_indices < 86], ["cases only", "b"], "c"
    )
    table = to_count_frame(v4.counts)
    table.loc[metadata.index[is_case]] *= 5
    _, report = run_classification(metadata, table, subject_column="subject", study_column="study")
    warnings = " ".join(report.get_paragraphs("warning"))
    assert "depth and richness alone can predict" in warnings
    assert "study's name alone can predict" in warnings
    assert "2 samples were set aside: not in the metadata (2)" in warnings
    study_aucs = report.read_table("studies").set_index("Study")["AUC"]
    assert list(study_aucs.isna()) == [False, False, True]
    assert f"mean AUC within studies {study_aucs.mean():.2f}" in report.get_paragraphs("verdict")[0]


def test_curves_show_positive_class_or_all_classes(run_evaluation, classification_results, v4):
    def read_figure_and_summary(figure_name, **options):
        report = run_evaluation(classification_results.predictions, v4.metadata, **options)
        svg = ElementTree.parse(report.directory / f"{figure_name}.svg").getroot()
        return {text.strip() for text in svg.itertext()}, report.get_paragraphs("verdict")[0]

    assert {"case", "control"} < read_figure_and_summary("precision-recall")[0]
    texts, summary = read_figure_and_summary("roc", positive_class="control")
    assert texts & {"case", "control"} == {"control"}
    assert any(text.startswith("AUC 0.") and text in summary for text in texts)


@pytest.mark.parametrize(
    ("invalid_options", "expected_message"),
    [
        ({"label_column": "Diagnosis"}, "Did you mean 'diagnosis'"),
        ({"subject_column": "subjct"}, "Did you mean 'subject'"),
        ({"covariates": ["age"]}, "no column 'age'"),
        ({"positive_class": "Case"}, "The classes are 'case', 'control'"),
    ],
)
def test_invalid_parameter_is_rejected_before_embedding(
    run_action, invalid_options, expected_message
):
    # The sequences do not match the table, so embedding would raise a different error.
    inputs = {
        "table": demo.load_table(),
        "sequences": demo.load_sequences("v12"),
        "metadata": demo.load_metadata(),
    }
    with pytest.raises(ValueError, match=expected_message):
        run_action("classify_samples", **inputs, **{"label_column": "diagnosis", **invalid_options})


def test_report_contains_feature_importances_and_methods(classification_results, tmp_path):
    report = Report(classification_results.report, tmp_path)
    assert len(report.read_table("leading-drivers")) == 15
    (methods,) = report.get_paragraphs("methods")
    assert f"q2-seqembed {__version__}" in methods
    assert "bundled 16S encoder 16s-1" in methods
    assert "120 samples from 60 subjects" in methods
    citations = re.findall(r"([A-Z]\w+)(?: et al.)? (\d{4})\b", methods)
    bibtex_keys = re.findall(r"@\w+{(\w+),", (report.directory / "references.bib").read_text())
    assert {author.lower() + year for author, year in citations} == set(bibtex_keys)


def test_scoring_training_samples_gives_warning(run_action, classification_results, tmp_path):
    (predictions,) = run_action(
        "predict_samples",
        predictor=classification_results.predictor,
        table=demo.load_table(),
        sequences=demo.load_sequences(),
    )
    (visualization,) = run_action(
        "evaluate_predictions",
        predictions=predictions,
        metadata=demo.load_metadata(),
        label_column="diagnosis",
    )
    assert (
        "fitted on 120 of these samples"
        in Report(visualization, tmp_path).get_paragraphs("warning")[0]
    )
    with pytest.raises(ValueError, match="classes are 'case', 'control', but the column 'study'"):
        run_action(
            "evaluate_predictions",
            predictions=predictions,
            metadata=demo.load_metadata(),
            label_column="study",
        )


def test_one_true_class_has_no_auc(run_action, classification_results, v4, tmp_path):
    cases = qiime2.Metadata(v4.metadata[v4.metadata["diagnosis"] == "case"])
    (visualization,) = run_action(
        "evaluate_predictions",
        predictions=classification_results.predictions,
        metadata=cases,
        label_column="diagnosis",
    )
    assert "so there is no AUC" in Report(visualization, tmp_path).get_paragraphs("verdict")[0]


def test_sequence_predictions_and_predictors_have_reports(run_action, tmp_path):
    labeled_inputs = {"label_column": "Taxon"}
    labeled_inputs |= {
        "sequences": demo.load_reference_sequences(),
        "metadata": demo.load_taxonomy().view(qiime2.Metadata),
    }
    (tokenizer,) = run_action(
        "train_tokenizer", sequences=demo.load_reference_sequences(), method="kmer", k=4
    )
    results_by_figure = {
        "scree": run_action(
            "fit_token_classifier",
            **labeled_inputs,
            tokenizer=tokenizer,
            rank="genus",
            selection="anova",
            trees=20,
        ),
        "by-k-1": run_action(
            "fit_kernel_classifier",
            **labeled_inputs,
            rank="phylum",
            kernels=["spectrum"],
            k=[3, 6],
            estimator="svm",
        ),
    }
    for figure, (predictor, predictions) in results_by_figure.items():
        summary = Report(
            run_action("summarize_predictor", predictor=predictor)[0], tmp_path / figure
        )
        assert f"{figure}.svg" in summary.get_links()
        (visualization,) = run_action(
            "evaluate_predictions",
            predictions=predictions,
            metadata=labeled_inputs["metadata"],
            label_column="Taxon",
        )
        assert (
            Report(visualization, tmp_path / f"{figure}-scores").read_table("scores")["Accuracy"][0]
            > 0.85
        )


def test_unreached_vocab_size_gives_warning(run_action, tmp_path):
    (tokenizer,) = run_action("train_tokenizer", sequences=demo.load_sequences(), vocab_size=65_536)
    (visualization,) = run_action(
        "summarize_tokenizer", tokenizers=[tokenizer], sequences=demo.load_sequences()
    )
    assert (
        "could not fill the 65,536" in Report(visualization, tmp_path).get_paragraphs("warning")[0]
    )


def test_few_subjects_without_permutations_are_inconclusive(run_classification, v4):
    _, report = run_classification(v4.metadata[:12], subject_column="subject")
    assert (
        "with only 3 subjects in a class, that could be chance"
        in report.get_paragraphs("verdict")[0]
    )


def test_label_confounded_with_study_is_reported(run_classification, v4):
    studies = v4.metadata["diagnosis"] + np.where(np.arange(120) < 60, "-a", "-b")
    _, report = run_classification(v4.metadata.assign(study=studies), study_column="study")
    assert "cannot be told whether" in report.get_paragraphs("verdict")[0]


def test_small_study_is_excluded_from_primary_score(run_classification, v4):
    studies = np.select([np.arange(120) < 4, np.arange(120) < 60], ["tiny", "a"], "b")
    _, report = run_classification(v4.metadata.assign(study=studies), study_column="study")
    assert (
        f"studies {report.read_table('studies')['AUC'][:2].mean():.2f}"
        in report.get_paragraphs("verdict")[0]
    )
    assert any("'tiny'" in text for text in report.get_paragraphs("warning"))


@pytest.fixture(scope="module")
def permuted_predictions(run_action, classification_results):
    """Predictions whose 3 permutation scores are repeated to 21, enough for a p-value."""
    fitted = run_action(
        "fit_sample_classifier",
        sample_embeddings=classification_results.sample_embeddings,
        metadata=qiime2.Metadata(demo.load_metadata().to_dataframe()[:48]),
        label_column="diagnosis",
        subject_column="subject",
        estimator="logistic",
        folds=3,
        repeats=2,
        permutations=3,
    ).predictions
    predictions = fitted.view(Predictions)
    predictions.validation.permutation_scores[:] *= 7
    return qiime2.Artifact.import_data(fitted.type, predictions)


@pytest.fixture
def run_evaluation(run_action, tmp_path_factory):
    def run_evaluation(predictions, metadata, label_column="diagnosis", **options):
        options |= {"metadata": qiime2.Metadata(metadata), "label_column": label_column}
        (visualization,) = run_action("evaluate_predictions", predictions=predictions, **options)
        return Report(visualization, tmp_path_factory.mktemp("report"))

    return run_evaluation


def test_p_value_is_reported_only_for_original_design(run_evaluation, permuted_predictions, v4):
    metadata = v4.metadata.assign(
        renamed=v4.metadata["diagnosis"],
        other=["case", "control"] * 60,
        site=["a", "a", "b", "b"] * 30,
    )
    for label in ("diagnosis", "renamed"):
        report = run_evaluation(permuted_predictions, metadata, label)
        assert "permutation p = " in report.html
        assert "Over 2 validations" in report.html
    relabeled_report = run_evaluation(permuted_predictions, metadata, "other")
    assert "For 24 samples, the label is not the one" in " ".join(
        relabeled_report.get_paragraphs("warning")
    )
    for report in (
        relabeled_report,
        run_evaluation(permuted_predictions, metadata[:44]),
        run_evaluation(permuted_predictions, metadata, study_column="site"),
        run_evaluation(permuted_predictions, metadata, subject_column="site"),
    ):
        assert "p = " not in report.html
        assert "Over 2 validations" not in report.html


def test_too_few_permutations_fall_back_to_confidence_interval(classification_results, v4):
    predictions, columns = (
        classification_results.predictions.view(Predictions),
        MetadataColumns("diagnosis"),
    )
    for permutation_count, expected_phrase in ((18, "95% interval"), (19, "permutation p = 0.05")):
        with_permutations = replace(
            predictions,
            validation=replace(
                predictions.validation, permutation_scores=[0.5] * permutation_count
            ),
        )
        evaluation = Evaluation.from_predictions(with_permutations, v4.metadata, columns, CPU)
        text = summarize_evaluation(CrossValidationResult.from_evaluation(evaluation))
        assert text.startswith("The model predicts diagnosis better than chance")
        assert expected_phrase in text


def test_bootstrap_defaults_to_training_subject_column(run_evaluation, classification_results, v4):
    explicit_scores, default_scores = (
        run_evaluation(classification_results.predictions, v4.metadata, **columns).read_table(
            "scores"
        )
        for columns in ({"subject_column": "subject"}, {})
    )
    pd.testing.assert_frame_equal(explicit_scores, default_scores)


def test_baselines_train_on_all_samples_when_subset_is_scored(classification_results, v4):
    predictions, columns = (
        classification_results.predictions.view(Predictions),
        MetadataColumns("diagnosis"),
    )
    full_evaluation, subset_evaluation = (
        Evaluation.from_predictions(predictions, metadata, columns, CPU, counts=v4.counts)
        for metadata in (v4.metadata, v4.metadata[:20])
    )
    for name in ("ASV forest", "CLR-abundance forest"):
        assert np.array_equal(subset_evaluation.outputs[name], full_evaluation.outputs[name][:20])


def test_training_overlap_counts_only_scored_samples(
    run_action, run_evaluation, classification_results, v4
):
    table = to_count_frame(v4.counts).rename(index=lambda name: name.replace("v4-1", "new-1"))
    (predictions,) = run_action(
        "predict_samples",
        predictor=classification_results.predictor,
        table=qiime2.Artifact.import_data("FeatureTable[Frequency]", table),
        sequences=demo.load_sequences(),
    )
    metadata = v4.metadata.rename(index=lambda name: name.replace("v4-1", "new-1"))
    assert "fitted on 100 of these samples" in run_evaluation(predictions, metadata).html
    assert (
        "was fitted on 1"
        not in run_evaluation(predictions, metadata.filter(like="new", axis=0)).html
    )
