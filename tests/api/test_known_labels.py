"""Parsing of known labels with typing errors. The action uses the same function."""

import numpy as np
import pandas as pd
import pytest

from q2_seqembed import SampleClassifier, load_demo
from q2_seqembed.core.samples.prediction.known_labels import read_known_labels

V4, METADATA = load_demo("v4")
NEW_TABLE = load_demo("v12")[0][:6].set_axis(["a1", "a2", "098", "099", "100", "101"])
KNOWN_LABELS = pd.Series({"a1": "control", "099": "case", "100": "control"})


def fit_classifier(labels):
    return SampleClassifier(estimator="logistic", folds=2, n_jobs=1).fit(V4, labels)


@pytest.fixture(scope="module")
def model():
    return fit_classifier(METADATA["diagnosis"])


@pytest.mark.parametrize(
    "known",
    [
        pytest.param(KNOWN_LABELS.rename({"a1": " a1 "}), id="spaces around an id"),
        pytest.param(KNOWN_LABELS.replace("case", "case "), id="a space after a label"),
        pytest.param({**KNOWN_LABELS, "a2": " "}, id="a cell with only a space"),
        pytest.param({**KNOWN_LABELS, " ": "a note"}, id="a row with no id"),
        pytest.param(pd.concat([KNOWN_LABELS, KNOWN_LABELS[:1]]), id="a row twice"),
        pytest.param(KNOWN_LABELS.to_frame("diagnosis"), id="a table of one column"),
        pytest.param({**KNOWN_LABELS, "A1": "case", "b7": "other"}, id="samples of another table"),
    ],
)
def test_normalized_known_labels_give_same_predictions(model, known):
    table = model.predict_table(NEW_TABLE, known=known)
    assert list(table.index[table["label_used"] == "yes"]) == list(KNOWN_LABELS.index)
    pd.testing.assert_frame_equal(table, model.predict_table(NEW_TABLE, known=KNOWN_LABELS))


@pytest.mark.parametrize(
    ("known", "message"),
    [
        (KNOWN_LABELS.rename({"a1": "A1"}), "label for 'A1', but the table has 'a1'"),
        (KNOWN_LABELS.rename({"a1": "a1\u200b"}), "but the table has 'a1'"),
        (KNOWN_LABELS.rename({"099": 99}), "label for '99', but the table has '099'"),
        (pd.concat([KNOWN_LABELS, pd.Series({"a1": "case"})]), "more than one label for 'a1'"),
        (pd.DataFrame({"x": KNOWN_LABELS, "y": KNOWN_LABELS}), "2 columns: 'x', 'y'"),
        ("known.tsv", "not the name of a file"),
        ({}, "known is empty"),
    ],
)
def test_ambiguous_known_labels_are_rejected(model, known, message):
    with pytest.raises(ValueError, match=message):
        model.predict_table(NEW_TABLE, known=known)


def test_numeric_codes_match_string_classes():
    codes = {"control": "01", "case": "02"}
    model, string_labels = fit_classifier(METADATA["diagnosis"].map(codes)), KNOWN_LABELS.map(codes)
    numeric_label_probabilities = model.predict_proba(NEW_TABLE, known=string_labels.astype(float))
    assert np.array_equal(
        numeric_label_probabilities, model.predict_proba(NEW_TABLE, known=string_labels)
    )
    with pytest.raises(ValueError, match="classes are '01', '02', but .* holds '3'"):
        model.predict_proba(NEW_TABLE, known={"a1": 3})


def test_blank_id_does_not_match_sample_zero():
    metadata = pd.DataFrame({"known": ["case", "control", "case"]}, ["b", "c", " "])
    known = read_known_labels(pd.Index(["0", "b", "c"]), metadata, "known", ["case", "control"])
    assert list(known.ids) == ["b", "c"]


def test_error_quotes_long_numeric_code_exactly():
    metadata = pd.DataFrame({"known": [1234567, 1234569, None]}, ["a", "b", "c"])
    with pytest.raises(ValueError, match="holds '1234569'"):
        read_known_labels(metadata.index, metadata, "known", ["1234567", "1234568"])
