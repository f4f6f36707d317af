"""The summary of a stored predictor repeats the warnings from its cross-validation."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.evaluation.comparison import Evaluation
from q2_seqembed.core.evaluation.result import CrossValidationResult
from q2_seqembed.core.learning.design import MetadataColumns
from q2_seqembed.core.samples.embedding.embeddings import embed_samples, merge_sample_embeddings
from q2_seqembed.core.samples.pipeline import fit_predictor
from q2_seqembed.core.samples.prediction.predictor import SamplePredictor
from q2_seqembed.core.samples.settings import ClassifierSettings, ModelSettings, SampleSettings
from q2_seqembed.reports.evaluation_summary import summarize_evaluation
from q2_seqembed.reports.sample_predictor import write_sample_predictor_report
from q2_seqembed.reports.sequence_predictor import write_sequence_predictor_report

from ..fixtures import unpack_artifact
from ..helpers import CPU

NOT_RECORDED_PHRASE = "does not record"


def read_page(directory):
    return (directory / "index.html").read_text(encoding="utf-8")


def read_paragraphs(directory, css_class):
    return html.unescape(
        " ".join(re.findall(f'<p class="{css_class}">(.*)</p>', read_page(directory)))
    )


@pytest.fixture(scope="module")
def two_region_samples(samples, v12, encoder):
    features = embed_sequences(v12.sequences, encoder, CPU)
    return merge_sample_embeddings(
        [samples, embed_samples(v12.counts, features, SampleSettings(), CPU)]
    )


@pytest.fixture
def fit_and_summarize(two_region_samples, encoder, tmp_path):
    """A function that fits a predictor and returns (cross-validation text, summary text)."""

    def fit_and_summarize(metadata, subject=None, study=None, **options):
        if metadata["label"].dtype.kind == "f":
            settings = ModelSettings(estimator="ridge", folds=3, **options)
        else:
            settings = ClassifierSettings(estimator="logistic", folds=3, **options)
        columns = MetadataColumns("label", subject=subject, study=study)
        metadata = metadata[columns.names]
        predictor, held_out = fit_predictor(
            two_region_samples, encoder, metadata, columns, settings, CPU
        )
        evaluation = Evaluation.from_predictions(held_out, metadata, columns, CPU)
        (tmp_path / "predictor").mkdir()
        predictor.save(tmp_path / "predictor")
        for path in (tmp_path / "predictor").rglob("*.*"):
            assert not any(
                sample_id.encode() in path.read_bytes() for sample_id in metadata.index
            ), path
        write_sample_predictor_report(SamplePredictor.load(tmp_path / "predictor"), tmp_path)
        assert NOT_RECORDED_PHRASE not in read_paragraphs(tmp_path, "warning")
        return summarize_evaluation(
            CrossValidationResult.from_evaluation(evaluation)
        ), read_paragraphs(tmp_path, "verdict")

    return fit_and_summarize


@pytest.fixture(scope="module")
def subject_metadata(v4, v12):
    return pd.concat([v4.metadata, v12.metadata]).drop_duplicates("subject")


@pytest.mark.parametrize(
    ("rate", "expected_phrase"), [(1, "cannot be told apart"), (0.8, "could be chance")]
)
def test_label_confounded_with_region_is_reported(
    fit_and_summarize, subject_metadata, tmp_path, rate, expected_phrase
):
    rates = np.where(subject_metadata.index.str.startswith("v4"), rate, 1 - rate)
    labels = np.where(np.random.default_rng(1).random(len(rates)) < rates, "a", "b")
    report_text, summary_text = fit_and_summarize(subject_metadata.assign(label=labels))
    reason = report_text[report_text.index("The samples' region goes with label") :]
    assert expected_phrase in reason
    assert reason in summary_text
    assert "may be a technical artefact" in summary_text
    assert "may have picked the organisms" in read_page(tmp_path)


def test_signal_within_regions_is_not_reported_as_artefact(
    fit_and_summarize, subject_metadata, tmp_path
):
    values = subject_metadata["inflammation"] + 5 * subject_metadata.index.str.startswith("v4")
    for text in fit_and_summarize(subject_metadata.assign(label=values)):
        assert "region goes with label; among samples that are alike in it, the rank" in text
        assert "artefact" not in text
    assert "may have picked the organisms" not in read_page(tmp_path)


def test_single_label_studies_are_reported(fit_and_summarize, subject_metadata):
    studies = subject_metadata["study"] + np.resize(["-1", "-2"], len(subject_metadata))
    metadata = subject_metadata.assign(label=subject_metadata["study"], study=studies)
    for text in fit_and_summarize(metadata, study="study"):
        assert "Each study has only one value of label" in text


@pytest.mark.parametrize(
    ("column", "expected_phrase"),
    [("diagnosis", "4 subjects in a class"), ("inflammation", "8 subjects")],
)
def test_low_subject_count_is_reported_despite_many_samples(
    fit_and_summarize, v4, column, expected_phrase
):
    metadata = v4.metadata.groupby("diagnosis").head(12)
    subjects = metadata["diagnosis"] + (metadata.groupby("diagnosis").cumcount() // 3).astype(str)
    metadata = metadata.assign(label=metadata[column], subject=subjects)
    for text in fit_and_summarize(metadata, "subject"):
        assert f"ith only {expected_phrase}, that could be chance." in text


def test_sample_size_warning_counts_only_scored_studies(fit_and_summarize, v4):
    metadata = v4.metadata.drop_duplicates("subject").sort_values("diagnosis")
    studies = np.repeat(["small", "first", "second", "small"], [2, 28, 28, 2])
    metadata = metadata.assign(label=metadata["diagnosis"], study=studies)
    for text in fit_and_summarize(metadata, study="study"):
        assert "only 2 samples in a class in the studies that can be scored" in text


def test_permutation_test_replaces_sample_size_warning(fit_and_summarize, subject_metadata):
    metadata = subject_metadata.groupby("study").head(5)
    report_text, summary_text = fit_and_summarize(
        metadata.assign(label=metadata["study"]), permutations=19
    )
    assert "only 5 samples" not in report_text + summary_text
    assert "region goes with label" in summary_text


def test_valid_fit_has_no_warning(fit_and_summarize, v4):
    summary_text = fit_and_summarize(v4.metadata.assign(label=v4.metadata["diagnosis"]), "subject")[
        1
    ]
    assert summary_text.endswith("on samples that it had not seen.")


@pytest.mark.parametrize("fixture_name", ["predictor-sample-classes", "predictor-sample-format-2"])
def test_legacy_predictor_reports_missing_records(fixture_name, tmp_path):
    directory, artifact_class = unpack_artifact(fixture_name, tmp_path)
    predictor = artifact_class.load(directory)
    fit = replace(predictor.fit, class_sizes=[20, 4][: len(predictor.classes)], size=4)
    write_sample_predictor_report(replace(predictor, fit=fit), tmp_path)
    assert NOT_RECORDED_PHRASE in read_paragraphs(tmp_path, "warning")
    assert "With only 4 samples" in read_paragraphs(tmp_path, "verdict")


@pytest.mark.parametrize("class_size", [9, 10])
def test_class_with_under_ten_sequences_is_reported(class_size, tmp_path):
    directory, artifact_class = unpack_artifact("predictor-tokens-naive-bayes", tmp_path)
    predictor = artifact_class.load(directory)
    class_sizes = [50] + [class_size] * (len(predictor.classes) - 1)
    write_sequence_predictor_report(
        replace(predictor, fit=replace(predictor.fit, class_sizes=class_sizes)), tmp_path
    )
    has_warning = f"With only {class_size} sequences in a class" in read_paragraphs(
        tmp_path, "verdict"
    )
    assert has_warning == (class_size < 10)
