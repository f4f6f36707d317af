"""Cases that a plain linear model fails: single-ASV signals, repeated measures and outliers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import r2_score, roc_auc_score

from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.learning.design import Design, MetadataColumns
from q2_seqembed.core.learning.targets import TargetScale
from q2_seqembed.core.samples.embedding.embeddings import embed_samples, merge_sample_embeddings
from q2_seqembed.core.samples.fitting.model import SampleModel
from q2_seqembed.core.samples.pipeline import fit_predictor
from q2_seqembed.core.samples.prediction.predictor import SamplePredictor
from q2_seqembed.core.samples.settings import ClassifierSettings, ModelSettings, SampleSettings
from q2_seqembed.core.sequences.packed import Sequences

from ..helpers import CPU, mutate_sequence, to_count_frame, to_counts, to_sequence_dict

LOGISTIC_SETTINGS = ClassifierSettings(estimator="logistic")


def add_rare_strain(study, seed):
    """Return (counts, sequences, metadata) of `study` with a rare strain in half the subjects.

    The strain differs by one base from the most prevalent feature. Its carriers are the cases.
    """
    frame, rng = to_count_frame(study.counts), np.random.default_rng(seed)
    subjects = study.metadata.loc[frame.index, "subject"]
    is_carrier = (rng.permutation(subjects.nunique()) % 2 == 0)[pd.factorize(subjects)[0]]
    sequences = to_sequence_dict(study.sequences)
    sequences["strain"] = mutate_sequence(sequences[(frame > 0).sum().idxmax()], 1)
    frame["strain"] = is_carrier * rng.integers(2, 8, len(frame))
    metadata = study.metadata.loc[frame.index].assign(label=np.where(is_carrier, "case", "control"))
    return to_counts(frame), Sequences.from_strings(sequences), metadata


def embed_counts(counts, sequences, encoder):
    return embed_samples(counts, embed_sequences(sequences, encoder, CPU), SampleSettings(), CPU)


@pytest.fixture(scope="module")
def strain_fit(v4, encoder):
    counts, sequences, metadata = add_rare_strain(v4, 0)
    samples = embed_counts(counts, sequences, encoder)
    return fit_predictor(
        samples,
        encoder,
        metadata,
        MetadataColumns("label", subject="subject"),
        LOGISTIC_SETTINGS,
        CPU,
    )


def test_strain_unresolved_by_landmarks_is_selected_and_reported(strain_fit, v4):
    predictor, held_out = strain_fit
    is_case = held_out.design.labels == "case"
    assert roc_auc_score(is_case, held_out.get_outputs(held_out.design.ids)[:, 0]) > 0.97
    assert roc_auc_score(is_case, held_out.diagnostics.primer_independent_outputs[:, 0]) < 0.8
    strain = to_sequence_dict(add_rare_strain(v4, 0)[1])["strain"]
    for importances in (held_out.diagnostics.importances, predictor.drivers["genus"]):
        top_feature = importances.reportable_taxa.iloc[0]
        assert (top_feature["sequence"], top_feature["direction"]) == (strain, "case")
    assert top_feature["name"].endswith(", sequence strain")
    assert predictor.fit.method.exact_sequence_count >= 1


def test_exact_sequences_apply_only_to_matching_amplicon(strain_fit, v4, v12, tmp_path):
    strain_fit[0].save(tmp_path)
    predictor = SamplePredictor.load(tmp_path)
    counts, sequences, metadata = add_rare_strain(v4, 1)
    frame = pd.concat([to_count_frame(counts), to_count_frame(v12.counts)]).fillna(0)
    merged_sequences = Sequences.from_strings(
        to_sequence_dict(sequences) | to_sequence_dict(v12.sequences)
    )
    table = predictor.predict(to_counts(frame), merged_sequences, 0.1, CPU).table
    v4_predictions, v12_predictions = table.loc[counts.samples], table.loc[v12.counts.samples]
    assert roc_auc_score(metadata["label"] == "case", v4_predictions["probability_case"]) > 0.97
    assert (set(v4_predictions["exact_sequences"]), set(v12_predictions["exact_sequences"])) == (
        {"yes"},
        {"no"},
    )
    landmark_predictor = replace(predictor, model=replace(predictor.model, exact=None))
    landmark_predictions = landmark_predictor.predict(v12.counts, v12.sequences, 0.1, CPU).table
    assert np.allclose(
        v12_predictions["probability_case"], landmark_predictions["probability_case"], atol=1e-3
    )
    single_prediction = predictor.predict(to_counts(frame[:1]), merged_sequences, 0.1, CPU).table
    assert single_prediction["probability_case"].iloc[0] == pytest.approx(
        v4_predictions["probability_case"].iloc[0]
    )


def test_strain_is_selected_in_both_training_regions(v4, v12, encoder):
    studies = [add_rare_strain(study, 2) for study in (v4, v12)]
    samples = merge_sample_embeddings(
        [embed_counts(counts, sequences, encoder) for counts, sequences, _ in studies]
    )
    design = Design.from_metadata(
        samples.ids,
        pd.concat([metadata for _, _, metadata in studies]),
        MetadataColumns("label", subject="subject"),
    )
    test_design = design.take(np.flatnonzero(design.subject_indices % 3 == 0))
    train_design = design.take(np.flatnonzero(design.subject_indices % 3 > 0))

    def get_inputs(subset):
        return samples.vectors[samples.get_row_indices(subset.ids)], samples.get_variants(
            subset.ids
        )

    vectors, variants = get_inputs(train_design)
    model = SampleModel.fit(vectors, train_design, design.classes, LOGISTIC_SETTINGS, CPU, variants)
    assert len(set(model.exact.selected_features.amplicons)) == 2
    assert (
        np.mean(model.predict(*get_inputs(test_design)).argmax(axis=1) == test_design.targets)
        > 0.95
    )


def test_single_informative_dimension_is_not_shrunk():
    rng = np.random.default_rng(0)
    vectors, test_vectors = rng.normal(size=(2, 150, 1000))
    design = Design(pd.Series(vectors[:, 0] > 0).astype(str))
    model = SampleModel.fit(vectors, design, design.classes, LOGISTIC_SETTINGS, CPU)
    assert roc_auc_score(test_vectors[:, 0] > 0, model.predict(test_vectors)[:, 1]) > 0.97


def test_subjects_are_weighted_equally():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    vectors, test_vectors = rng.normal(size=(2, 60, 30)) + 0.5 * labels[:, None]
    # One case resembles the controls and has 100 repeated samples.
    vectors[1] -= 2
    row_indices = np.append(np.arange(60), np.ones(100, int))

    def compute_auc(subjects):
        design = Design(pd.Series(labels[row_indices].astype(str)), subjects)
        model = SampleModel.fit(
            vectors[row_indices], design, design.classes, LOGISTIC_SETTINGS, CPU
        )
        return roc_auc_score(labels, model.predict(test_vectors)[:, 1])

    assert compute_auc(pd.Series(row_indices.astype(str))) > 0.9 > 0.7 > compute_auc(None)


def fit_regression(make_values):
    """Fit ridge regression to `make_values(gradient, vectors)` for a latent gradient.

    Return the model, and the predictions and gradient of the test samples, each of shape (320,).
    """
    rng = np.random.default_rng(0)
    gradient = rng.normal(size=400)
    vectors = rng.normal(size=(400, 50)) + np.outer(gradient, rng.normal(size=50))
    values = make_values(gradient[:80], vectors)
    design = Design(pd.Series(values, [f"s{row}" for row in range(80)]))
    model = SampleModel.fit(vectors[:80], design, [], ModelSettings(estimator="ridge"), CPU)
    return model, model.predict(vectors[80:])[:, 0], gradient[80:]


@pytest.mark.parametrize(
    "error_factors", [{}, {3: 10}, {3: 0.1}, {3: -1}, {3: 1000}, {3: 10, 9: 10, 30: 100}]
)
def test_decimal_point_errors_are_excluded_as_outliers(error_factors):
    factors = np.array([error_factors.get(row, 1) for row in range(80)])
    model, predicted, gradient = fit_regression(lambda gradient, _: (9 + gradient) * factors)
    assert model.outliers == [f"s{row}" for row in error_factors]
    assert r2_score(9 + gradient, predicted) > 0.93


def test_extreme_values_supported_by_features_are_not_outliers():
    def add_bloom(gradient, vectors):
        vectors[::16, :20] += 6
        return gradient + 40 * (np.arange(80) % 16 == 0)

    model, predicted, _ = fit_regression(add_bloom)
    assert not model.outliers
    assert predicted[::16].min() > 30


@pytest.mark.parametrize("detection_limit", [0, 0.3])
def test_concentration_is_log_transformed_and_predicted_non_negative(detection_limit):
    def compute_concentration(gradient, _):
        return (np.exp(1.5 * gradient) - detection_limit).clip(0)

    model, predicted, gradient = fit_regression(compute_concentration)
    assert not model.outliers
    assert predicted.min() >= 0
    assert stats.spearmanr(predicted, gradient)[0] > 0.95
    assert np.median(np.abs(np.log((predicted + detection_limit) / np.exp(1.5 * gradient)))) < 0.3


@pytest.mark.parametrize("sign", [1, -1])
def test_predictions_keep_sign_of_training_values(sign):
    scale = TargetScale.from_targets(sign * np.linspace(1, 9, 30))
    assert (sign * scale.inverse_transform(np.array([-50.0, 50])) > 0).all()
