"""What `save` and `load` preserve of an estimator, and the sign of the effects in `drivers_`."""

import numpy as np
import pandas as pd
import pytest

from q2_seqembed import SampleClassifier, SampleRegressor, load_demo

from ..fixtures import ARTIFACT_DIRECTORY
from ..helpers import DEMO_DIRECTORY, MARKUP_INJECTION_LABEL, to_count_frame

V4, METADATA = load_demo("v4")
SEQUENCES = dict(enumerate(V4.columns))
SHARED_PARAMETERS = {
    "abstain": False,
    "aggregation": "mean",
    "device": "cpu",
    "estimator": "extra-trees",
    "find_groups": False,
    "folds": 2,
    "keep_organelles": True,
    "min_embedded": 0.4,
    "min_passing": 0.2,
    "n_jobs": 1,
    "permutations": 1,
    "random_state": np.int64(5),
    "repeats": 2,
    "sampling_depth": 500,
    "sequences": SEQUENCES,
    "trees": 7,
}
CLASSIFIER_PARAMETERS = {"exclude_rare_classes": True, "positive_class": 2, "priors": "observed"}


@pytest.mark.parametrize(
    ("estimator", "parameters", "labels"),
    [
        (SampleRegressor, {}, METADATA["inflammation"]),
        (SampleClassifier, CLASSIFIER_PARAMETERS, 1 + (METADATA["diagnosis"] == "case")),
    ],
)
def test_load_restores_every_parameter(estimator, parameters, labels, tmp_path):
    model, defaults = estimator(**SHARED_PARAMETERS, **parameters), estimator().get_params()
    assert [name for name, value in model.get_params().items() if value == defaults[name]] == [
        "encoder"
    ]
    table = V4.set_axis(list(SEQUENCES), axis=1)
    model.fit(table[:40], labels).save(tmp_path / "model")
    loaded = estimator.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    pd.testing.assert_frame_equal(loaded.predict_table(table), model.predict_table(table))


def test_saved_model_does_not_need_its_fasta_file(v4, tmp_path):
    fasta_path = tmp_path / "sequences.fasta"
    fasta_path.write_bytes((DEMO_DIRECTORY / "v4-sequences.fasta").read_bytes())
    table = to_count_frame(v4.counts)
    model = SampleClassifier(sequences=fasta_path, estimator="logistic", folds=2, n_jobs=1)
    expected = model.fit(table[:40], METADATA["diagnosis"]).predict_proba(table[40:])
    model.save(tmp_path / "model")
    fasta_path.unlink()
    loaded = SampleClassifier.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(table[40:]), expected)


def test_format_2_predictor_loads_with_recorded_parameters():
    model = SampleClassifier.load(ARTIFACT_DIRECTORY / "predictor-sample-format-2.qza")
    assert (model.positive_class, model.estimator) == (MARKUP_INJECTION_LABEL, "logistic")
    assert set(model.drivers_["effect_for"]) == {MARKUP_INJECTION_LABEL}
    model = SampleClassifier.load(ARTIFACT_DIRECTORY / "predictor-python-format-2.qza")
    assert model.classes_.tolist() == [False, True]


@pytest.mark.parametrize(
    ("class_names", "positive_class", "expected_class"),
    [
        ({}, None, "case"),
        ({}, "case", "case"),
        ({}, "control", "control"),
        ({"case": "CRC", "control": "Healthy"}, None, "CRC"),
        ({"case": "left", "control": "right"}, None, "right"),
    ],
)
def test_positive_effects_point_to_positive_class(class_names, positive_class, expected_class):
    model = SampleClassifier(positive_class=positive_class, estimator="logistic", folds=2, n_jobs=1)
    model.fit(V4, METADATA["diagnosis"].replace(class_names))
    for importances in (model.drivers_, model.explain(V4[:5]).drivers.table):
        directed_drivers = importances[importances["direction"] != ""]
        assert (directed_drivers["direction"] == class_names.get("case", "case")).any()
        assert (
            (directed_drivers["effect"] > 0) == (directed_drivers["direction"] == expected_class)
        ).all()
        assert (directed_drivers["low"] < directed_drivers["effect"]).all()
