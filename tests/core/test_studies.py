import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from q2_seqembed.core.learning.design import Design
from q2_seqembed.core.samples.fitting.batch_correction import remove_study_effects
from q2_seqembed.core.samples.fitting.model import SampleModel
from q2_seqembed.core.samples.settings import ClassifierSettings, ModelSettings

from ..helpers import CPU

STUDY_INDICES = np.repeat([0, 1], 100)
CONFOUNDED_LABELS = np.repeat([0, 1, 0, 1], [80, 20, 20, 80])


def build_design(labels, studies=None):
    studies = None if studies is None else pd.Series(studies.astype(str))
    return Design(pd.Series(labels), None, studies)


@pytest.mark.parametrize("is_numeric", [False, True])
def test_study_offsets_match_ridge_with_unpenalized_label(is_numeric):
    rng = np.random.default_rng(0)
    features, studies = rng.normal(size=(60, 5)), rng.integers(4, size=60)
    labels = rng.normal(size=60) if is_numeric else rng.integers(3, size=60)
    label_columns = labels[:, None] if is_numeric else np.eye(3)[labels]
    reference_model = Ridge(2).fit(np.hstack([np.eye(4)[studies], 1e5 * label_columns]), features)
    corrected = remove_study_effects(
        features, build_design(labels if is_numeric else labels.astype(str), studies)
    )
    np.testing.assert_allclose(corrected, features - reference_model.coef_.T[studies], atol=1e-6)


def test_single_class_studies_keep_class_contrast():
    features = np.random.default_rng(0).normal(size=(200, 5)) + STUDY_INDICES[:, None]
    corrected = remove_study_effects(
        features, build_design(STUDY_INDICES.astype(str), STUDY_INDICES)
    )
    np.testing.assert_allclose(corrected, features, atol=1e-9)


def test_batch_correction_reduces_dependence_on_study():
    rng = np.random.default_rng(0)

    def simulate_vectors(labels, batch):
        rows = rng.normal(size=(len(labels), 60))
        rows[:, :10] += 0.8 * labels[:, None]
        rows[:, 10:40] += 2 * batch[:, None]
        return rows

    training_vectors = simulate_vectors(CONFOUNDED_LABELS, STUDY_INDICES)
    test_labels, batch = rng.integers(2, size=(2, 2000))
    test_vectors = simulate_vectors(test_labels, batch)

    def fit_and_predict(studies):
        design = build_design(CONFOUNDED_LABELS.astype(str), studies)
        settings = ClassifierSettings(estimator="logistic")
        model = SampleModel.fit(training_vectors, design, design.classes, settings, CPU)
        return model.predict(test_vectors)[:, 1]

    corrected, uncorrected = fit_and_predict(STUDY_INDICES), fit_and_predict(None)
    assert roc_auc_score(batch, corrected) < roc_auc_score(batch, uncorrected) - 0.05
    assert roc_auc_score(test_labels, corrected) > roc_auc_score(test_labels, uncorrected)


def test_extra_trees_are_not_selected_with_exactly_two_studies():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(300, 3))
    labels = (vectors[:, 0] * vectors[:, 1] > 0).astype(str)

    def selects_extra_trees(study_count):
        design = build_design(labels, np.arange(300) % study_count)
        model = SampleModel.fit(vectors, design, design.classes, ClassifierSettings(), CPU)
        return "extra-trees" in model.members

    assert [selects_extra_trees(study_count) for study_count in (1, 2, 3)] == [True, False, True]


@pytest.mark.parametrize("shift", [0, 2, 5])
def test_study_offset_does_not_attenuate_regression_slope(shift):
    vectors, test_vectors = np.random.default_rng(0).normal(size=(2, 150, 5))
    studies = np.arange(150) % 3
    design = build_design(vectors[:, 0] + shift * (studies == 2), studies)
    model = SampleModel.fit(vectors, design, [], ModelSettings(), CPU)
    predicted = model.predict(test_vectors)[:, 0]
    assert np.polyfit(test_vectors[:, 0], predicted, 1)[0] > 0.7
