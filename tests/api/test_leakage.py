"""Recognizing a model's training samples after they were transformed."""

import warnings

import numpy as np
import pandas as pd
import pytest

from q2_seqembed import SampleClassifier, SampleRegressor, harmonize, load_demo
from q2_seqembed.core.samples.prediction.sample_hashes import SampleHashes

from ..helpers import to_count_frame, to_counts

V4, METADATA = load_demo("v4")
IS_TRAINING = pd.factorize(METADATA["subject"])[0] // 2 % 2 == 0
TRAINING, HELD_OUT = V4[IS_TRAINING], V4[~IS_TRAINING]
TRANSFORMS = {
    "relative abundances": lambda table: table.div(table.sum(axis=1), axis=0),
    "rarefied": lambda table: to_count_frame(to_counts(table).rarefy(1500, 0)),
    "prevalence filter": lambda table: table.loc[:, (table > 0).mean() > 0.3],
    "abundance filter": lambda table: table.where(table.div(table.sum(axis=1), axis=0) > 0.005, 0),
    "few samples": lambda table: 2 * table[:3],
}


@pytest.fixture(scope="module")
def model():
    classifier = SampleClassifier(estimator="logistic", folds=2, n_jobs=1)
    return classifier.fit(TRAINING, METADATA["diagnosis"])


def find_leaked_ids(model, table, sequences=None):
    """Return the ids that match training with their own id, and with another, and all predicted."""
    predictions = model._predict_samples(table, sequences, None)[1]
    predicted_ids = set(predictions.scorable_rows.index)
    return set(predictions.seen_in_training), set(predictions.renamed_from_training), predicted_ids


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transformed_training_samples_are_recognized(model, transform):
    table = pd.concat([TRANSFORMS[transform](TRAINING), HELD_OUT]).fillna(0)
    seen_ids, renamed_ids, predicted_ids = find_leaked_ids(model, table)
    assert seen_ids == predicted_ids - set(HELD_OUT.index)
    assert seen_ids
    assert not renamed_ids


def test_harmonized_training_samples_are_recognized(model):
    result = harmonize(V4, threads=1)
    assert find_leaked_ids(model, result.table, result.sequences)[0] == set(TRAINING.index)


@pytest.mark.parametrize("transform", ["relative abundances", "rarefied"])
def test_renamed_training_samples_are_recognized(model, transform):
    table = TRANSFORMS[transform](TRAINING).rename("copy of {}".format)
    seen_ids, renamed_ids, predicted_ids = find_leaked_ids(model, table)
    assert not seen_ids
    assert len(renamed_ids) > 0.8 * len(predicted_ids)


@pytest.mark.parametrize(("training_pair_count", "expected_count"), [(0, 6), (6, 0)])
def test_similar_samples_are_copies_only_beyond_training_rate(training_pair_count, expected_count):
    """Six of 60 new samples resemble a training sample, as neighbouring ocean stations do."""
    rng = np.random.default_rng(0)
    stations = rng.lognormal(0, 1.5, (120, 100))
    training = stations[[*range(60), *range(training_pair_count)]]
    profiles = [rows * rng.lognormal(0, 0.2, rows.shape) for rows in (training, stations[54:114])]
    training, new = (rows / rows.sum(axis=1, keepdims=True) for rows in profiles)
    hashes = SampleHashes.from_profiles(pd.Index([f"a{n}" for n in range(len(training))]), training)
    is_copy = hashes.match_samples(pd.Index([f"b{n}" for n in range(60)]), new)[1]
    assert is_copy.sum() == expected_count


def test_new_samples_with_training_ids_are_not_leakage(model):
    for table in (HELD_OUT, load_demo("v12")[0][: len(TRAINING)]):
        assert find_leaked_ids(model, table.set_axis(TRAINING.index))[:2] == (set(), set())


@pytest.mark.parametrize(
    ("estimator", "column"), [(SampleClassifier, "diagnosis"), (SampleRegressor, "inflammation")]
)
def test_score_warns_only_for_training_samples(estimator, column):
    model = estimator(folds=2, n_jobs=1).fit(TRAINING, METADATA[column])
    with pytest.warns(UserWarning, match="Data leakage: the model was fitted on 60 of the 60"):
        model.score(TRANSFORMS["relative abundances"](TRAINING), METADATA[column])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Data leakage")
        assert np.isfinite(model.score(HELD_OUT, METADATA[column]))
