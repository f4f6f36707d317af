import doctest
import pickle
import re
import subprocess
import sys
from dataclasses import fields

import biom
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import q2_seqembed
from q2_seqembed import (
    SampleClassifier,
    SampleEmbedder,
    SampleRegressor,
    SetAsideWarning,
    load_demo,
)
from q2_seqembed.api.labels import align_to_samples
from q2_seqembed.core.samples.settings import ClassifierSettings, ModelSettings, SampleSettings

from ..fixtures import ARTIFACT_DIRECTORY
from ..helpers import ROOT

V4, METADATA = load_demo("v4")
V12, V12_METADATA = load_demo("v12")
TABLE_WITH_EMPTY_SAMPLE = pd.concat([V12[:2], V12[:1].rename(lambda _: "empty") * 0, V12[2:4]])


@pytest.fixture(scope="module")
def classifier():
    """A classifier of the classes 2 and 10, which sort in the opposite order as strings."""
    labels = METADATA["diagnosis"].map({"control": 2, "case": 10})
    return SampleClassifier(n_jobs=1).fit(V4, labels[::-1], groups=METADATA["subject"])


def test_classes_keep_their_type_and_order(classifier):
    assert classifier.classes_.tolist() == [2, 10]
    assert classifier.n_features_in_ == V4.shape[1]
    table = classifier.predict_table(V12)
    assert np.allclose(classifier.predict_proba(V12)[:, 1], table["probability_10"])
    assert list(classifier.predict(V12)) == list(table["prediction"])
    assert table.groupby(V12_METADATA["diagnosis"])["probability_10"].mean().idxmax() == "case"
    assert classifier.cv_predictions_.index.equals(V4.index)
    assert "Streptococcus" in list(classifier.drivers_["name"][:8])


def test_probabilities_do_not_depend_on_table_form(classifier):
    expected = classifier.predict_proba(V12)
    ids = [f"ASV_{n}" for n in range(V12.shape[1])]
    sequences = dict(zip(ids, V12.columns, strict=True))
    biom_table = biom.Table(V12.to_numpy().T, ids, V12.index)
    relative_abundances = V12.div(V12.sum(axis=1), axis=0)
    assert np.allclose(classifier.predict_proba(biom_table, sequences), expected, atol=1e-4)
    assert np.allclose(classifier.predict_proba(relative_abundances), expected, atol=1e-4)
    resampled_table = V12.iloc[[3, 3, 0], ::-1]
    assert np.allclose(classifier.predict_proba(resampled_table), expected[[3, 3, 0]], atol=1e-4)


def test_excluded_sample_keeps_row_without_prediction(classifier):
    with pytest.warns(SetAsideWarning, match=r"1 of 5 samples cannot be called: no reads \(1\)"):
        predicted_classes = classifier.predict(TABLE_WITH_EMPTY_SAMPLE)
        probabilities = classifier.predict_proba(TABLE_WITH_EMPTY_SAMPLE)
    assert list(predicted_classes) == [
        *classifier.predict(V12[:2]),
        -1,
        *classifier.predict(V12[2:4]),
    ]
    assert list(probabilities[2]) == [0.5, 0.5]
    empty_sample_table = classifier.predict_table(TABLE_WITH_EMPTY_SAMPLE[2:3])
    assert list(empty_sample_table["status"]) == ["no reads"]
    assert empty_sample_table["prediction"].isna().all()


def test_boolean_classes_work_and_abstention_scores_as_wrong():
    is_case = (METADATA["diagnosis"] == "case").astype("category")
    model = SampleClassifier(folds=2, positive_class=True, n_jobs=1).fit(V4[:60], is_case)
    assert model.classes_.tolist() == [False, True]
    with pytest.warns(SetAsideWarning):
        forced_predictions = model.set_params(abstain=False).predict(TABLE_WITH_EMPTY_SAMPLE)
        assert model.score(TABLE_WITH_EMPTY_SAMPLE, forced_predictions) == 1
        assert (
            model.set_params(abstain=True).score(TABLE_WITH_EMPTY_SAMPLE, forced_predictions) == 0.8
        )


def test_known_labels_shift_scores(classifier):
    unshifted = classifier.predict_proba(V12)[:, 1]
    # If the samples that look most like cases are controls, all scores are too high.
    top_indices = np.argsort(unshifted)[-5:]
    shifted = classifier.predict_proba(V12, known=dict.fromkeys(V12.index[top_indices], 2))[:, 1]
    assert (shifted < unshifted).all()
    labels_by_position = [2 if index in top_indices else None for index in range(len(V12))]
    assert np.array_equal(classifier.predict_proba(V12, known=labels_by_position)[:, 1], shifted)


def test_saved_model_round_trips_and_never_overwrites(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    for model in (
        SampleClassifier.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(classifier)),
    ):
        assert np.array_equal(model.predict(V12[:9]), classifier.predict(V12[:9]))
        assert np.array_equal(model.predict_proba(V12[:9]), classifier.predict_proba(V12[:9]))
    with pytest.raises(FileExistsError, match="new or empty directory"):
        classifier.save(tmp_path / "model")
    with pytest.raises(ValueError, match="SampleClassifier.load"):
        SampleRegressor.load(tmp_path / "model")


def test_released_predictor_loads_with_its_encoder():
    model = SampleRegressor.load(ARTIFACT_DIRECTORY / "predictor-sample-numbers.qza")
    assert clone(model).encoder.fingerprint == model.predictor_.encoder.fingerprint
    assert not hasattr(model, "drivers_")


def test_regressor_excludes_unlabeled_and_empty_samples():
    values = METADATA["inflammation"].mask(np.arange(len(V4)) == 1)
    counts = V4.mul(np.arange(len(V4)) != 2, axis=0)
    with pytest.warns(SetAsideWarning):
        model = SampleRegressor(folds=2, n_jobs=1).fit(counts, values.to_numpy())
        assert list(np.isnan(model.predict(TABLE_WITH_EMPTY_SAMPLE))) == [
            False,
            False,
            True,
            False,
            False,
        ]
        assert model.score(counts, values) > 0.3
        fallback_estimate = model.set_params(abstain=False).predict(TABLE_WITH_EMPTY_SAMPLE)[2]
    assert abs(fallback_estimate - values.mean()) < values.std() / 2
    assert list(model.cv_predictions_["status"][:3]) == ["predicted", "empty label", "no reads"]


def test_embedder_works_in_cross_validated_pipeline():
    ids = [f"ASV_{n}" for n in range(V4.shape[1])]
    embedder = SampleEmbedder(sequences=pd.Series(V4.columns, ids), n_jobs=1)
    pipeline = make_pipeline(embedder, LogisticRegression(C=0.1, max_iter=1000))
    table, labels = V4.set_axis(ids, axis=1), METADATA["diagnosis"]
    options = {"groups": METADATA["subject"], "cv": GroupKFold(3), "scoring": "roc_auc"}
    assert cross_val_score(pipeline, table, labels, **options).mean() > 0.65
    with pytest.warns(SetAsideWarning, match="zero vector"):
        vectors = (
            embedder.set_output(transform="pandas").fit(table).transform(TABLE_WITH_EMPTY_SAMPLE)
        )
    assert list(vectors.index[~vectors.any(axis=1)]) == ["empty"]


def test_labels_align_by_id_only_when_indexed_by_sample_ids():
    table_ids = pd.Index(["b", "1", "a"])
    labels_by_id = pd.Series(["A", "B", "one", "unused"], ["a", "b", 1, "c"])
    assert list(align_to_samples(labels_by_id, table_ids, "y")) == ["B", "one", "A"]
    assert list(align_to_samples(pd.Series([7, 8, 9]), table_ids, "y")) == [7, 8, 9]
    assert list(align_to_samples(pd.Series([7, 8], [3, 1]), pd.RangeIndex(2), "y")) == [7, 8]
    assert list(align_to_samples(pd.Series([7, 8], [102, 101]), pd.Index([101, 102]), "y")) == [
        8,
        7,
    ]
    with pytest.raises(ValueError, match="lacks 1 sample of the table, such as 'a'"):
        align_to_samples(labels_by_id[1:], table_ids, "y")
    with pytest.raises(ValueError, match="y has 2 values, and the table 3 samples"):
        align_to_samples([1, 2], table_ids, "y")


@pytest.mark.parametrize(
    ("estimator", "settings_classes"),
    [
        (SampleEmbedder, [SampleSettings]),
        (SampleRegressor, [SampleSettings, ModelSettings]),
        (SampleClassifier, [SampleSettings, ClassifierSettings]),
    ],
)
def test_action_settings_are_documented_parameters(estimator, settings_classes):
    parameters = estimator().get_params()
    assert set(parameters) <= set(re.findall(r"^\s+(\w+) : ", estimator.__doc__, re.MULTILINE))
    parameters["seed"] = parameters["random_state"]
    for settings_class in settings_classes:
        assert {field.name: parameters[field.name] for field in fields(settings_class)} == vars(
            settings_class()
        )


def test_invalid_parameter_error_names_parameter():
    with pytest.raises(ValueError, match="aggregation is 'sum'"):
        SampleClassifier(aggregation="sum").fit(V4, METADATA["diagnosis"])
    with pytest.raises(ValueError, match="Use SampleRegressor"):
        SampleClassifier().fit(V4, METADATA["inflammation"].to_dict())
    with pytest.raises(ValueError, match="threads is -1"):
        q2_seqembed.embed_sequences(V4.columns, threads=-1)


@pytest.mark.parametrize("name", q2_seqembed.__all__)
def test_docstring_examples_pass(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(q2_seqembed, name), name, globs={}):
        runner.run(example)
    assert runner.failures == 0
    assert runner.tries or name == "SetAsideWarning"


def test_guide_code_runs_without_qiime_or_torch(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    import_blocker = """
import sys
class ImportBlocker:
    def find_spec(self, name, path=None, target=None):
        if name in ("qiime2", "rachis", "q2_types", "torch"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, ImportBlocker())
"""
    command = [sys.executable, "-c", "\n".join([import_blocker, *blocks])]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "diagnosis-model" / "manifest.json").exists()
