"""Format 1 stored sentences. The records parsed from them must reproduce those sentences."""

import json
from dataclasses import astuple

import pytest

from q2_seqembed.core.base.records import read_record
from q2_seqembed.core.learning.records import FitRecord, SampleMethod, Validation
from q2_seqembed.core.migration.format1_sentences import parse_fit_fields
from q2_seqembed.reports.fit_descriptions import (
    describe_estimator,
    describe_model,
    describe_validation,
)

from ..fixtures import unpack_artifact

RELEASED_ARTIFACTS = [
    *(
        f"predictions-{stored_class}"
        for stored_class in ("sample-classes", "sample-numbers", "sequences")
    ),
    *(f"predictor-sample-{stored_class}" for stored_class in ("classes", "numbers")),
    *(
        f"predictor-kernel-{stored_class}"
        for stored_class in ("gapped", "local-alignment", "spectrum")
    ),
    *(f"predictor-tokens-{stored_class}" for stored_class in ("naive-bayes", "random-forest")),
]
SAMPLE_MODEL_FIELDS = {"priors": "observed", "sampling depth": 1000}
VALIDATION_FIELDS = {"label": "x", "samples": 9, "measure": "AUC", "scores": [0.7, 0.6]}


def describe_in_format1(fit):
    method = fit.method
    if not isinstance(method, SampleMethod):
        return describe_model(fit)
    rarefied = f", rarefied to {method.sampling_depth:,} reads" if method.sampling_depth else ""
    return (
        f"The model is {describe_estimator(method)}, on sample vectors by encoder "
        f"{method.encoder} with {method.aggregation}{rarefied}."
    )


@pytest.mark.parametrize("name", RELEASED_ARTIFACTS)
def test_upgraded_artifact_preserves_recorded_fields(name, tmp_path):
    directory, stored_class = unpack_artifact(name, tmp_path)
    about = json.loads((directory / "manifest.json").read_text())["fields"]["about"]
    stored_class.load(directory).save(tmp_path / "upgraded")
    assert json.loads((tmp_path / "upgraded/manifest.json").read_text())["format_version"] == 3
    stored = stored_class.load(tmp_path / "upgraded")
    fit, validation = stored.fit, stored.validation
    assert describe_in_format1(fit) == about["model"]
    assert describe_validation(fit, validation) == about["validation"]
    assert [fit.label, fit.size, fit.class_sizes, validation.measure, [validation.score]] == [
        about[key] for key in ("label", "samples", "class sizes", "measure", "scores")
    ]
    if "search" in about:
        by_group = stored.search_results.by_group
        assert [(group, *astuple(score)) for group in by_group for score in by_group[group]] == [
            tuple(row.values()) for row in about["search"]
        ]
        assert stored.search_results.grouping == about["grouping"]
    if "correlations" in about:
        rows = [tuple(row.values()) for row in about["by number of tokens"]]
        assert astuple(stored.search_results) == (rows, about["correlations"])


@pytest.mark.parametrize(
    "about",
    [
        {
            **SAMPLE_MODEL_FIELDS,
            "model": "The model is extra trees, on sample vectors by encoder 54ea31 with mean, "
            "rarefied to 1,000 reads.",
            "validation": "A model fitted earlier, on 1,200 samples, predicted these.",
        },
        {
            **SAMPLE_MODEL_FIELDS,
            **VALIDATION_FIELDS,
            "shuffled scores": [0.4, 0.8],
            "model": "The model is the average of logistic regression (C = 10) and extra trees, "
            "on sample vectors by encoder 54ea31 with landmarks, rarefied to 1,000 reads.",
            "validation": "Each of the 12 studies was left out in turn. Settings and calibration "
            "were chosen within each training fold.",
        },
        {
            **VALIDATION_FIELDS,
            "model": "The model for a is b. c is svm (lambda 1e-05) on gapped k=8 + gapped k=10. "
            "The model for d is logistic (lambda 0.001) on local-alignment.",
            "validation": "Stratified 3-fold cross-validation, with identical sequences in one "
            "fold (10 folds were asked for, but the smallest group allows no more). Every choice "
            "was made without the fold that it is scored on.",
        },
        {
            "rank": "genus",
            "model": "The model is a random forest on the counts of 4,096 tokens (unigram 8,000).",
            "validation": "A model fitted earlier, on 24 sequences, predicted these.",
        },
    ],
)
def test_sentences_without_fixture_round_trip(about):
    fields = parse_fit_fields(about)
    fit = read_record(FitRecord, fields["fit"])
    validation = read_record(Validation | None, fields["validation"])
    assert describe_in_format1(fit) == about["model"]
    assert describe_validation(fit, validation) == about["validation"]
    assert fit.rank == about.get("rank")
    if validation is not None:
        assert [validation.score, *validation.repeat_scores] == about["scores"]
        assert validation.permutation_scores == about.get("shuffled scores", [])


def test_record_with_wrong_type_is_rejected():
    with pytest.raises(ValueError, match="'many' in the wrong place"):
        read_record(FitRecord, {"size": "many"})
