"""Random forests and extra trees, for classification and regression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ..base.runtime import Runtime
from ..base.storage import Bundle, require_valid
from ..sequences.packed import compute_offsets

_ROW_BATCH_SIZE = 1024
_MAX_DENSE_CELLS = 1e8


@dataclass(frozen=True, eq=False, kw_only=True)
class Forest:
    """The concatenated nodes of all trees. `values`, shape (nodes, outputs), holds leaf outputs."""

    roots: np.ndarray
    features: np.ndarray  # Negative for a leaf.
    thresholds: np.ndarray
    children: np.ndarray
    values: sparse.csr_matrix
    importances: np.ndarray

    @classmethod
    def fit(
        cls,
        features: np.ndarray | sparse.spmatrix,
        targets: np.ndarray,
        class_count: int,
        tree_count: int,
        seed: int,
        runtime: Runtime,
        extra_trees: bool = False,
        weights: np.ndarray | None = None,
    ) -> Forest:
        """Fit `tree_count` trees to `features`, shape (samples, features).

        `class_count` is 0 for regression. Each split considers sqrt(features) features.
        """
        import sklearn
        from sklearn import tree

        estimator_name = ("ExtraTree" if extra_trees else "DecisionTree") + (
            "Classifier" if class_count else "Regressor"
        )
        if sparse.issparse(features) and np.prod(features.shape, dtype=float) < _MAX_DENSE_CELLS:
            features = features.toarray()  # Several times quicker to split.
        if sparse.issparse(features):
            features = sparse.csc_matrix(features, dtype=np.float32).sorted_indices()
        else:
            features = np.asfortranarray(features, np.float32)
        sample_count = len(targets)
        row_weights = np.ones(sample_count) if weights is None else weights
        # scikit-learn keeps every class for every node, so large forests grow a few trees at a
        # time.
        batch_size = int(np.clip(2e7 / (sample_count * max(class_count, 1)), 1, 20))
        # Validation is a tenth of a small tree's time. scikit-learn can skip it from version 1.3.
        sklearn_config = dict.fromkeys(
            {"skip_parameter_validation"} & set(sklearn.get_config()), True
        )

        def fit_batch(start: int) -> Forest:
            # Tree by tree: scikit-learn's forests copy and check an estimator for each one, which
            # on a small table takes a quarter of the time and keeps other threads waiting.
            rng = np.random.RandomState(np.random.SeedSequence([seed, start]).generate_state(1))
            estimators = []
            with sklearn.config_context(**sklearn_config):
                for _ in range(min(batch_size, tree_count - start)):
                    bootstrap_counts = (
                        1
                        if extra_trees
                        else np.bincount(
                            rng.randint(sample_count, size=sample_count), minlength=sample_count
                        )
                    )
                    estimator = getattr(tree, estimator_name)(max_features="sqrt", random_state=rng)
                    estimator.fit(
                        features, targets, bootstrap_counts * row_weights, check_input=False
                    )
                    estimators.append(estimator)
            return cls.from_estimators(
                estimators, class_count, estimator.classes_ if class_count else np.zeros(1, int)
            )

        return cls.from_forests(list(runtime.map(fit_batch, range(0, tree_count, batch_size))))

    @classmethod
    def from_estimators(
        cls, estimators: list[Any], class_count: int, class_indices: np.ndarray
    ) -> Forest:
        """Convert fitted scikit-learn trees. `class_indices` is the column of each of their
        classes.
        """
        trees = [estimator.tree_ for estimator in estimators]
        offsets = compute_offsets([tree.node_count for tree in trees])
        features = np.concatenate([tree.feature for tree in trees]).astype(np.int32)
        leaf_values = np.concatenate([tree.value[tree.feature < 0, 0] for tree in trees])
        rows, columns = leaf_values.nonzero()
        values = leaf_values[rows, columns] / (leaf_values.sum(axis=1)[rows] if class_count else 1)
        coordinates = np.flatnonzero(features < 0)[rows], class_indices[columns]
        children = [np.stack([tree.children_left, tree.children_right], axis=1) for tree in trees]
        importances = sum(estimator.feature_importances_ for estimator in estimators)
        return cls(
            roots=offsets[:-1],
            features=features,
            thresholds=np.concatenate([tree.threshold for tree in trees]),
            children=np.concatenate(children).astype(np.int32),
            values=sparse.csr_matrix(
                (values, coordinates), shape=(offsets[-1], max(class_count, 1))
            ),
            importances=importances / len(trees),
        )

    @classmethod
    def from_forests(cls, forests: list[Forest]) -> Forest:
        """Return one forest with the trees of all `forests`."""
        starts = compute_offsets([len(forest.features) for forest in forests])[:-1]
        return cls(
            roots=np.concatenate(
                [forest.roots + start for forest, start in zip(forests, starts, strict=True)]
            ),
            features=np.concatenate([forest.features for forest in forests]),
            thresholds=np.concatenate([forest.thresholds for forest in forests]),
            children=np.concatenate([forest.children for forest in forests]),
            values=sparse.vstack([forest.values for forest in forests], "csr"),
            importances=np.average(
                [forest.importances for forest in forests],
                0,
                [len(forest.roots) for forest in forests],
            ),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of features and of outputs."""
        return len(self.importances), self.values.shape[1]

    def balance_classes(self, targets: np.ndarray, class_count: int, weights: np.ndarray) -> Forest:
        """Return a forest whose votes are divided by each class's total weight, not normalized."""
        class_weights = (
            np.bincount(targets, weights, class_count).clip(1e-9) if class_count else np.ones(1)
        )
        return replace(self, values=(self.values @ sparse.diags(1 / class_weights)).tocsr())

    def predict(self, features: np.ndarray | sparse.spmatrix) -> np.ndarray:
        """Return the mean over trees: shape (samples, classes), or (samples, 1) for regression."""
        from ._tree_traversal import find_leaves

        if features.shape[1] != len(self.importances):
            raise ValueError(
                f"features has {features.shape[1]} columns, but the forest was fitted to "
                f"{len(self.importances)}."
            )
        outputs = np.empty((features.shape[0], self.values.shape[1]))
        for start in range(0, len(outputs), _ROW_BATCH_SIZE):
            rows = features[start : start + _ROW_BATCH_SIZE]
            dense_rows = np.ascontiguousarray(
                rows.toarray() if sparse.issparse(rows) else rows, "f4"
            )
            leaves = np.empty((len(dense_rows), len(self.roots)), np.int32)
            find_leaves(
                dense_rows, self.roots, self.features, self.thresholds, self.children, leaves
            )
            row_offsets = np.arange(len(dense_rows) + 1) * len(self.roots)
            leaf_indicators = sparse.csr_matrix(
                (np.ones(leaves.size), leaves.ravel(), row_offsets),
                (len(dense_rows), len(self.features)),
            )
            outputs[start : start + len(dense_rows)] = (leaf_indicators @ self.values).toarray()
        return outputs / len(self.roots)

    def to_bundle(self) -> Bundle:
        arrays = {
            "roots": self.roots,
            "features": self.features,
            "thresholds": self.thresholds,
            "children": self.children,
            "importances": self.importances,
        }
        return Bundle(arrays=arrays, parts={"values": Bundle.from_sparse(self.values)})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Forest:
        values = bundle.parts["values"].to_sparse()
        # Compiled code does not check these indices.
        node_count = values.shape[0]
        forest = cls(
            roots=bundle.get_indices("roots", node_count),
            features=bundle.get_array("features", np.int32, node_count),
            thresholds=bundle.get_array("thresholds", np.float64, node_count),
            children=bundle.get_array("children", np.int32, node_count, 2),
            values=values,
            importances=bundle.get_array("importances", np.floating, None),
        )
        tree_sizes = np.diff(forest.roots, append=node_count)
        require_valid(forest.roots[0] == 0 and (tree_sizes > 0).all(), "a forest's trees overlap")
        local_indices = (np.arange(node_count) - forest.roots.repeat(tree_sizes))[:, None]
        is_valid_child = (forest.children > local_indices) & (
            forest.children < tree_sizes.repeat(tree_sizes)[:, None]
        )
        require_valid(
            is_valid_child[forest.features >= 0].all()
            and forest.features.max() < len(forest.importances),
            "a forest's nodes do not form trees",
        )
        return forest


def estimate_fit_memory(features: sparse.spmatrix) -> float:
    """Return the approximate memory, in bytes, to fit a forest to `features` and predict."""
    cell_count = min(np.prod(features.shape, dtype=float), _MAX_DENSE_CELLS)
    return float(12 * cell_count + 60 * features.nnz)
