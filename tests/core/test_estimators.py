from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import ensemble, linear_model

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.learning.calibration import Calibrator
from q2_seqembed.core.learning.forest import Forest
from q2_seqembed.core.learning.linear import ScaledFeatures

from ..helpers import CPU

RNG = np.random.default_rng(0)
X_TRAIN, X_TEST = RNG.normal(size=(2, 80, 120)).astype(np.float32)
Y_TRAIN = X_TRAIN[:, :3].argmax(axis=1)


@pytest.mark.parametrize(
    "estimator_class", [ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier]
)
def test_stored_forest_predictions_match_sklearn(estimator_class):
    model = estimator_class(20, min_samples_leaf=2, random_state=0).fit(
        X_TRAIN, Y_TRAIN + (Y_TRAIN == 2)
    )
    forest = Forest.from_bundle(
        Forest.from_estimators(model.estimators_, 4, model.classes_).to_bundle()
    )
    assert np.allclose(forest.predict(X_TEST)[:, [0, 1, 3]], model.predict_proba(X_TEST))
    assert np.allclose(forest.predict(sparse.csr_matrix(X_TEST)), forest.predict(X_TEST))
    assert np.allclose(forest.importances, model.feature_importances_)


def test_regression_forest_predictions_match_sklearn():
    model = ensemble.RandomForestRegressor(10, random_state=0).fit(X_TRAIN, X_TRAIN[:, 0].round())
    forest = Forest.from_estimators(model.estimators_, 0, np.zeros(1, int))
    assert np.allclose(forest.predict(X_TEST)[:, 0], model.predict(X_TEST))


@pytest.mark.parametrize(
    "estimator_class", [ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier]
)
def test_fitted_forest_approximates_sklearn(estimator_class):
    sklearn_model = estimator_class(300, random_state=0).fit(X_TRAIN[:, :8], Y_TRAIN)
    forest = Forest.fit(
        X_TRAIN[:, :8], Y_TRAIN, 3, 300, 0, CPU, estimator_class is ensemble.ExtraTreesClassifier
    )
    for rows in (X_TRAIN[:, :8], X_TEST[:, :8]):
        assert np.abs(forest.predict(rows) - sklearn_model.predict_proba(rows)).mean() < 0.03


def test_forest_is_independent_of_thread_count():
    serial, parallel = (
        Forest.fit(X_TRAIN, Y_TRAIN, 3, 60, 0, runtime) for runtime in (CPU, Runtime(3))
    )
    assert np.array_equal(serial.predict(X_TEST), parallel.predict(X_TEST))


def test_forest_with_cycle_is_rejected():
    forest = Forest.fit(X_TRAIN, Y_TRAIN, 3, 2, 0, CPU)
    with pytest.raises(ValueError, match="do not form trees"):
        Forest.from_bundle(replace(forest, children=forest.children * 0).to_bundle())


@pytest.mark.parametrize("feature_count", [10, 120])
@pytest.mark.parametrize("class_count", [2, 3])
def test_weighted_linear_models_match_sklearn(feature_count, class_count):
    weights, targets = np.tile([0.2, 1, 2, 0.5], 20), Y_TRAIN % class_count
    scaled = ScaledFeatures(X_TRAIN[:, :feature_count], weights)
    scaled_train, scaled_test = (
        (rows[:, :feature_count] - scaled.center) * scaled.scale for rows in (X_TRAIN, X_TEST)
    )
    balanced_weights = (
        weights * weights.sum() / class_count / np.bincount(targets, weights)[targets]
    )
    sklearn_model = linear_model.LogisticRegression(C=10, tol=1e-8).fit(
        scaled_train, targets, balanced_weights
    )
    actual = scaled.fit_logistic(targets, class_count, [1, 10])[1]
    assert np.allclose(
        actual.predict(X_TEST[:, :feature_count]),
        sklearn_model.predict_proba(scaled_test),
        atol=1e-3,
    )
    sklearn_model = linear_model.Ridge(0.5).fit(scaled_train, X_TRAIN[:, 0], weights)
    (actual,) = scaled.fit_ridge(X_TRAIN[:, 0], [2])
    assert np.allclose(
        actual.predict(X_TEST[:, :feature_count])[:, 0],
        sklearn_model.predict(scaled_test),
        atol=1e-5,
    )


@pytest.mark.parametrize("feature_count", [40, 1200])
@pytest.mark.parametrize("target_scale", [1e-6, 1e6])
def test_large_linear_models_match_sklearn(feature_count, target_scale):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(900, 8)) @ rng.normal(size=(8, feature_count))
    rows += rng.normal(size=rows.shape)
    weights, values = rng.uniform(0.5, 1.5, 900), 7 + rows[:, :5].sum(axis=1) + rng.normal(size=900)
    targets = np.digitize(values, np.quantile(values, [0.3, 0.6]))
    scaled = ScaledFeatures(rows, weights)
    assert scaled.is_large
    sklearn_model = linear_model.Ridge(1 / 25).fit(scaled.scaled, values, weights)
    actual = (
        scaled.fit_ridge(values * target_scale, [0.25, 25])[1].predict(rows)[:, 0] / target_scale
    )
    assert np.allclose(actual, sklearn_model.predict(scaled.scaled), atol=2e-3 * values.std())
    balanced_weights = weights * weights.sum() / 3 / np.bincount(targets, weights)[targets]
    sklearn_model = linear_model.LogisticRegression(C=10, tol=1e-8, max_iter=1000)
    expected = sklearn_model.fit(scaled.scaled, targets, balanced_weights).predict_proba(
        scaled.scaled
    )
    assert np.allclose(
        scaled.fit_logistic(targets, 3, [1, 10])[1].predict(rows), expected, atol=2e-3
    )


def test_calibration_recovers_true_odds():
    rng = np.random.default_rng(0)
    targets = (rng.random(20_000) < 0.8).astype(int)
    log_likelihood_ratios = rng.normal(targets - 0.5)
    underconfident = special.expit(log_likelihood_ratios / 4 + 0.3)
    outputs = np.stack([1 - underconfident, underconfident], axis=1)
    calibrator, _ = Calibrator.fit(outputs, targets, np.ones(len(targets)))
    for odds in (1, 4):
        with_priors = calibrator.apply_priors(np.array([1, odds]))
        actual_probabilities = special.softmax(with_priors.compute_scores(outputs), axis=1)[:, 1]
        assert np.allclose(
            actual_probabilities, special.expit(log_likelihood_ratios + np.log(odds)), atol=0.02
        )
        expected_log_odds = np.diff(with_priors.compute_expected_scores(np.array([0, 1]))).ravel()
        assert np.allclose(expected_log_odds, np.log(odds) + np.array([-0.5, 0.5]), atol=0.05)
