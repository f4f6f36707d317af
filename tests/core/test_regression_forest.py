import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.learning.forest import Forest
from q2_seqembed.core.learning.regression_forest import SortedTable, fit_regression_forest

from ..helpers import CPU


def generate_counts(rng, sample_count, feature_count):
    return rng.geometric(0.1, (sample_count, feature_count)) * (
        rng.random((sample_count, feature_count)) < 0.3
    )


def collect_node_rows(features, thresholds, children, table, rows, node=0):
    """Return the set of rows at each node, which does not depend on ties between features."""
    if features[node] < 0:
        return {frozenset(rows)}
    is_right = table[rows, features[node]] > thresholds[node]
    subtree_sets = (
        collect_node_rows(features, thresholds, children, table, child_rows, child)
        for child_rows, child in zip((rows[~is_right], rows[is_right]), children[node], strict=True)
    )
    return {frozenset(rows)}.union(*subtree_sets)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("dense", [False, True])
def test_tree_partitions_match_sklearn(seed, dense):
    rng = np.random.default_rng(seed)
    sample_count = rng.integers(2, 90)
    table = generate_counts(rng, sample_count, rng.integers(1, 40)) - (7.25 if dense else 0)
    targets, bootstrap_counts = rng.normal(50, 3, sample_count), rng.integers(0, 3, sample_count)
    bootstrap_counts[0] = 1
    rows = np.flatnonzero(bootstrap_counts)
    fitted_tree = SortedTable(table if dense else sparse.csr_matrix(table)).fit_tree(
        targets, bootstrap_counts, rng
    )
    sklearn_model = DecisionTreeRegressor(random_state=0).fit(table, targets, bootstrap_counts)
    tree = sklearn_model.tree_
    children = np.stack([tree.children_left, tree.children_right], axis=1)
    assert collect_node_rows(
        fitted_tree.features, fitted_tree.thresholds, fitted_tree.children, table, rows
    ) == collect_node_rows(tree.feature, tree.threshold, children, table, rows)
    assert np.allclose(fitted_tree.predict(table[rows])[:, 0], sklearn_model.predict(table[rows]))


def test_single_feature_thresholds_match_sklearn():
    rng = np.random.default_rng(0)
    table, targets, test_table = (
        generate_counts(rng, 60, 1),
        rng.normal(size=60),
        np.arange(0, 40, 0.25)[:, None],
    )
    fitted_tree = SortedTable(sparse.csr_matrix(table)).fit_tree(targets, np.ones(60, int), rng)
    sklearn_model = DecisionTreeRegressor().fit(table, targets)
    assert np.allclose(fitted_tree.predict(test_table)[:, 0], sklearn_model.predict(test_table))


def test_forest_matches_sklearn_for_any_thread_count():
    rng = np.random.default_rng(0)
    table, test_table = generate_counts(rng, 80, 30), generate_counts(rng, 80, 30)
    table[:, -1] = table[:, 0]  # Neither of two equal features may be favoured.
    targets = np.log1p(table[:, :3]).sum(axis=1) + rng.normal(0, 0.3, 80)
    serial, parallel = (
        fit_regression_forest(sparse.csr_matrix(table), targets, 400, 0, runtime)
        for runtime in (CPU, Runtime(3))
    )
    sklearn_model = RandomForestRegressor(400, random_state=0).fit(table, targets)
    assert (
        np.abs(serial.predict(test_table)[:, 0] - sklearn_model.predict(test_table)).mean()
        < 0.05 * targets.std()
    )
    assert np.allclose(serial.importances, sklearn_model.feature_importances_, atol=0.03)
    assert np.array_equal(
        Forest.from_bundle(parallel.to_bundle()).predict(test_table), serial.predict(test_table)
    )


@pytest.mark.parametrize("table", [np.zeros((6, 3)), np.eye(6, 3)])
def test_unsplittable_node_predicts_mean(table):
    targets = np.full(6, 2.5) if table.any() else np.arange(6.0)
    tree = SortedTable(table).fit_tree(targets, np.ones(6, int), np.random.default_rng(0))
    assert len(tree.features) == 1
    assert np.allclose(tree.predict(table), 2.5)
