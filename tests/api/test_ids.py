"""Matching labels to a table's rows, and returning ids with the types that they were given in."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, ShuffleSplit

from q2_seqembed import SampleClassifier, classify_taxonomy, embed_sequences, harmonize, load_demo
from q2_seqembed.api.labels import align_to_samples

V4, METADATA = load_demo("v4")
SEQUENCES = dict(enumerate(V4.columns, 500))
INTEGER_ID_TABLE = V4.set_axis(pd.RangeIndex(1000, 1000 + len(V4))).set_axis(
    list(SEQUENCES), axis=1
)
LABELS = METADATA["diagnosis"].set_axis(INTEGER_ID_TABLE.index)


def shuffle_rows(values):
    return values.sample(frac=1, random_state=1)


@pytest.mark.parametrize(
    ("table_ids", "label_ids"),
    [
        pytest.param("X" + V4.index, V4.index, id="prefixed by R"),
        pytest.param(V4.index.str.replace("-", "."), V4.index, id="dots for hyphens"),
        pytest.param(V4.index, V4.index.str.upper(), id="upper case"),
        pytest.param([f"X{n}" for n in range(0, 240, 2)], range(0, 240, 2), id="prefixed integers"),
        pytest.param(V4.index, range(1000, 1120), id="other integers"),
        pytest.param(range(1000, 1120), range(2000, 2120), id="integers on both sides"),
        pytest.param(V4.index, range(120), id="shuffled row numbers"),
        pytest.param(V4.index, [n for n in range(121) if n != 5], id="shuffled after a drop"),
    ],
)
@pytest.mark.parametrize("argument", ["y", "groups", "studies", "metadata"])
def test_fit_refuses_ids_that_match_no_sample(table_ids, label_ids, argument):
    values = shuffle_rows(METADATA["diagnosis"].set_axis(label_ids))
    arguments = {"y": METADATA["diagnosis"].to_numpy()}
    arguments[argument] = values.to_frame() if argument == "metadata" else values
    with pytest.raises(ValueError, match=f"None of the table's sample ids.*index of {argument}"):
        SampleClassifier().fit(V4.set_axis(table_ids), **arguments)


@pytest.mark.parametrize("pattern", ["{}_S1", "10317.{}", "Sample{}.fastq", "{}.0", "run1_{}A"])
def test_integer_ids_within_other_ids_are_not_row_numbers(pattern):
    values = pd.Series(range(1, 41), range(1, 41))
    table_ids = shuffle_rows(values).index.map(pattern.format)
    with pytest.raises(ValueError, match="None of the table's sample ids"):
        align_to_samples(values, table_ids, "y")
    with pytest.raises(ValueError, match="None of the table's sample ids"):
        align_to_samples(values.set_axis(table_ids), values.index, "y")
    assert list(align_to_samples(values, values.index.map(pattern.format), "y")) == list(values)


def test_shuffled_integer_ids_are_not_matched_with_default_index():
    values = pd.Series(np.arange(20))
    with pytest.raises(ValueError, match="lacks 1 sample"):
        align_to_samples(values, shuffle_rows(values).index + 1, "y")


def test_small_split_of_default_index_matches_by_position():
    values = pd.Series(np.arange(120))
    for rows in (shuffle_rows(values)[:24], values[-24:]):
        assert list(align_to_samples(rows, V4.index[rows], "y")) == list(rows)


def test_default_index_in_two_orders_is_refused():
    values = pd.Series(np.arange(20))
    for labels, table_ids in [
        (values, shuffle_rows(values).index),
        (shuffle_rows(values), values.index),
    ]:
        with pytest.raises(ValueError, match="same row numbers in different orders"):
            align_to_samples(labels, table_ids, "y")
    subset = shuffle_rows(values).index[:8]
    assert list(align_to_samples(values, subset, "y")) == list(subset)


@pytest.mark.parametrize("splitter", [KFold(2), KFold(5), ShuffleSplit(3, random_state=0)])
@pytest.mark.parametrize("sample_ids", [V4.index, pd.Index([f"S{n + 1}" for n in range(120)])])
def test_cross_validation_splits_of_default_index_match_by_position(splitter, sample_ids):
    values = pd.Series(np.arange(120))
    for train, test in splitter.split(values):
        assert list(align_to_samples(values.iloc[train], sample_ids[train], "y")) == list(train)
        assert list(align_to_samples(values.iloc[test], sample_ids[test], "y", len(train))) == list(
            test
        )
        assert list(
            align_to_samples(values.set_axis(sample_ids).iloc[train], pd.Index(train), "y")
        ) == list(train)


def test_estimators_return_integer_ids():
    model = SampleClassifier(estimator="logistic", folds=2, sequences=SEQUENCES, n_jobs=1)
    model.fit(INTEGER_ID_TABLE, shuffle_rows(LABELS))
    explanation = model.explain(INTEGER_ID_TABLE)
    for frame in (
        model.cv_predictions_,
        model.predict_table(INTEGER_ID_TABLE),
        explanation.samples,
    ):
        assert frame.join(LABELS)["diagnosis"].tolist() == LABELS.tolist()
    assert model.cv_predictions_["nearest_sample"].isin(INTEGER_ID_TABLE.index).all()
    assert set(explanation.members.index) == set(SEQUENCES)


@pytest.mark.parametrize("function", [classify_taxonomy, embed_sequences])
@pytest.mark.parametrize("container", [dict, pd.Series])
def test_sequence_functions_return_integer_ids(function, container):
    sequences = container({7: V4.columns[0], 3: V4.columns[1]})
    assert function(sequences, threads=1).index.tolist() == [7, 3]


def test_harmonize_returns_integer_ids():
    result = harmonize([INTEGER_ID_TABLE[:10], V4[10:20]], [SEQUENCES, None], threads=1)
    assert result.table.index.tolist() == [*INTEGER_ID_TABLE.index[:10], *V4.index[10:20]]
    assert result.assignments["input_feature"].tolist() == [*SEQUENCES, *V4.columns]
