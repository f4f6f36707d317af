"""The applicability domain of a predictor, and threshold recalibration from known labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

from q2_seqembed.core.learning.design import MetadataColumns
from q2_seqembed.core.learning.predictions import Predictions
from q2_seqembed.core.samples.embedding.embeddings import embed_samples
from q2_seqembed.core.samples.pipeline import fit_predictor
from q2_seqembed.core.samples.settings import ClassifierSettings, ModelSettings, SampleSettings

from ..fixtures import load_inputs, read_table, unpack_artifact
from ..helpers import CPU, to_count_frame, to_counts

LOGISTIC_SETTINGS = ClassifierSettings(estimator="logistic", folds=2)


def to_relative_abundances(frame):
    return frame.div(frame.sum(axis=1), axis=0)


def rarefy_table(frame, depth):
    return to_count_frame(to_counts(frame).rarefy(depth, 0))


@pytest.fixture(scope="module")
def fit_model(v4, features, encoder):
    def fit_model(transform=lambda frame: frame, label="diagnosis", settings=LOGISTIC_SETTINGS):
        counts = to_counts(transform(to_count_frame(v4.counts)))
        samples = embed_samples(counts, features, SampleSettings(), CPU)
        columns = MetadataColumns(label, subject="subject")
        return fit_predictor(samples, encoder, v4.metadata, columns, settings, CPU)[0]

    return fit_model


@pytest.fixture(scope="module")
def predictor(fit_model):
    return fit_model()


@pytest.fixture(scope="module")
def predict_v12(v12):
    def predict_v12(predictor, transform=lambda frame: frame, known_labels=None):
        counts = to_counts(transform(to_count_frame(v12.counts)))
        if known_labels is not None:
            known_labels = predictor.known_labels(
                counts, known_labels.to_frame(), known_labels.name
            )
        return predictor.predict(counts, v12.sequences, 0.1, CPU, known_labels)

    return predict_v12


@pytest.mark.parametrize(
    ("transform", "expected_status"),
    [
        (lambda frame: rarefy_table(frame, 100), "far fewer than the training samples"),
        (
            lambda frame: to_relative_abundances(rarefy_table(frame, 100)),
            "far fewer than the training samples",
        ),
        (lambda frame: frame > 0, "look like presence and absence"),
        (lambda frame: frame + 1, "look like counts with a pseudocount"),
    ],
)
def test_samples_outside_applicability_domain_get_no_prediction(
    predictor, predict_v12, transform, expected_status
):
    table = predict_v12(predictor, transform).to_frame()
    assert table["status"].str.contains(expected_status).all()
    assert table[["prediction", "probability_case"]].isna().all(axis=None)


def test_relative_abundances_and_counts_give_same_predictions(predictor, predict_v12):
    from_counts, from_abundances = (
        predict_v12(predictor).table,
        predict_v12(predictor, to_relative_abundances).table,
    )
    assert set(from_abundances["values"]) == {"relative"}
    pd.testing.assert_frame_equal(
        *(table.loc[:, :"status"] for table in (from_counts, from_abundances)), atol=1e-5
    )


@pytest.mark.parametrize(
    "transform", [lambda frame: rarefy_table(frame, 100), lambda frame: frame > 0]
)
def test_applicability_domain_follows_training_samples(fit_model, predict_v12, transform):
    assert (
        predict_v12(fit_model(transform), transform).table["status"] == "predicted"
    ).mean() > 0.9


def test_stored_predictor_is_under_500_kb(predictor, tmp_path):
    predictor.save(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.*")) < 500_000


def shift_scores(predictor, shift):
    """Return `predictor` with `shift` added to its calibrator offsets, like a batch effect."""
    calibrator = predictor.model.calibrator
    calibrator = replace(calibrator, offsets=list(calibrator.offsets + np.array(shift)))
    return replace(predictor, model=replace(predictor.model, calibrator=calibrator))


@pytest.mark.parametrize("classes", [["control"], ["case", "control"]])
def test_known_labels_correct_shift_and_preserve_ranking(predictor, predict_v12, v12, classes):
    shifted, true_labels = shift_scores(predictor, [3, -3]), v12.metadata["diagnosis"]
    known_labels = true_labels[true_labels.isin(classes)][::2][:12]
    before, after = (
        predict_v12(shifted).table,
        predict_v12(shifted, known_labels=known_labels).table,
    )
    assert (before["prediction"] == "case").mean() > 0.95
    assert (after["prediction"] == true_labels).mean() > 0.62
    assert set(after.index[after["label_used"] == "yes"]) == set(known_labels.index)
    logit_shifts = special.logit(after["probability_case"]) - special.logit(
        before["probability_case"]
    )
    assert logit_shifts.drop(known_labels.index).std() < 0.02


def test_known_label_does_not_affect_own_prediction(predictor, predict_v12, v12):
    known_labels = v12.metadata["diagnosis"][:5]
    flipped_labels = known_labels.mask(
        known_labels.index == known_labels.index[0],
        ({"case", "control"} - {known_labels.iloc[0]}).pop(),
    )
    probabilities, flipped_probabilities = (
        predict_v12(predictor, known_labels=labels).table["probability_case"]
        for labels in (known_labels, flipped_labels)
    )
    assert probabilities.iloc[0] == flipped_probabilities.iloc[0]
    assert probabilities.iloc[1] != flipped_probabilities.iloc[1]


def test_known_values_correct_regression_shift(fit_model, predict_v12, v12, tmp_path):
    predictor = fit_model(label="inflammation", settings=ModelSettings(estimator="ridge", folds=2))
    true_values = v12.metadata["inflammation"]
    shifted = shift_scores(predictor, [5 * true_values.std()])
    values_with_outlier = true_values[::4].mask(
        true_values[::4].index == true_values.index[0], 1000
    )
    predict_v12(shifted, known_labels=values_with_outlier).save(tmp_path)
    predictions = Predictions.load(tmp_path)
    assert abs((predictions.table["prediction"] - true_values).mean()) < 0.5 * true_values.std()


def test_unusable_known_labels_are_rejected(predictor, predict_v12, v12, tmp_path):
    with pytest.raises(ValueError, match="classes are 'case', 'control', but .* 'CASE'"):
        predict_v12(predictor, known_labels=v12.metadata["diagnosis"].str.upper())
    with pytest.raises(ValueError, match="each is novel or was set aside"):
        predict_v12(predictor, lambda frame: frame > 0, v12.metadata["diagnosis"])
    directory, artifact_class = unpack_artifact("predictor-sample-classes", tmp_path)
    legacy_predictor, counts = artifact_class.load(directory), to_counts(load_inputs()[1])
    known_labels = legacy_predictor.known_labels(counts, read_table("samples"), "diagnosis")
    with pytest.raises(ValueError, match="earlier release"):
        legacy_predictor.predict(counts, load_inputs()[0], 0.1, CPU, known_labels)


def test_single_empty_sample_gives_one_row(predictor, predict_v12):
    table = predict_v12(predictor, lambda frame: 0 * frame[:1]).table
    assert list(table["status"]) == ["no reads"]
