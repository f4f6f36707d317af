"""scikit-learn's default regression forest, in which a split tries every feature.

Reimplemented because scikit-learn sorts every feature at every node, zeros included. Here the
table is sorted once and only its nonzero cells are visited, which suits a sparse count table.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from ..base.runtime import Runtime
from .forest import Forest

if TYPE_CHECKING:
    from ._tree_builder import Entries, Runs


def fit_regression_forest(
    features: np.ndarray | sparse.spmatrix,
    targets: np.ndarray,
    tree_count: int,
    seed: int,
    runtime: Runtime,
) -> Forest:
    """Fit `tree_count` unpruned trees, each on a bootstrap sample.

    `features` has shape (samples, features), and must not be negative if it is sparse.
    """
    table, sample_count = SortedTable(features), len(targets)

    def fit_bootstrap_tree(tree_index: int) -> Forest:
        rng = np.random.default_rng([seed, tree_index])
        return table.fit_tree(
            targets,
            np.bincount(rng.integers(sample_count, size=sample_count), minlength=sample_count),
            rng,
        )

    return Forest.from_forests(list(runtime.map(fit_bootstrap_tree, range(tree_count))))


class SortedTable:
    """A (samples, features) table whose entries are sorted, after `minimums` is subtracted."""

    entries: Entries
    runs: Runs

    def __init__(self, features: np.ndarray | sparse.spmatrix):
        from ._tree_builder import Entries, Runs

        features = features.astype(np.float32).astype(float)  # The precision of prediction.
        self.minimums = np.zeros(features.shape[1])
        if not sparse.issparse(features):
            self.minimums = features.min(axis=0)
            features = features - self.minimums
        rows, columns, values = sparse.find(features)
        order = np.lexsort((-values, columns))
        rows, columns, values = rows[order], columns[order], values[order]
        is_run_start = (np.diff(columns, prepend=-1) != 0) | (np.diff(values, prepend=0) != 0)
        self.entries = Entries(rows.astype(np.int32), np.cumsum(is_run_start, dtype=np.int32) - 1)
        self.runs = Runs(
            np.append(columns[is_run_start], -1).astype(np.int32), values[is_run_start]
        )

    def fit_tree(
        self, targets: np.ndarray, bootstrap_counts: np.ndarray, rng: np.random.Generator
    ) -> Forest:
        """Return a forest of one tree, with each sample weighted by its `bootstrap_counts`."""
        from ._tree_builder import Entries, Nodes, grow_tree

        rows = np.flatnonzero(bootstrap_counts).astype(np.int32)
        entry_indices = np.flatnonzero((bootstrap_counts > 0)[self.entries.rows])
        max_node_count = 2 * len(rows) - 1
        nodes = Nodes(
            row_bounds=np.tile([0, len(rows)], (max_node_count, 1)),
            entry_bounds=np.tile([0, len(entry_indices)], (max_node_count, 1)),
            features=np.full(max_node_count, -1, np.int32),
            thresholds=np.zeros(max_node_count),
            children=np.full((max_node_count, 2), -1, np.int32),
            means=np.zeros(max_node_count),
            gains=np.zeros(max_node_count),
        )
        entries = Entries(self.entries.rows[entry_indices], self.entries.runs[entry_indices])
        float_targets, feature_priorities = np.array(targets, float), rng.random(len(self.minimums))
        node_count = grow_tree(
            rows,
            entries,
            self.runs,
            float_targets,
            bootstrap_counts.astype(float),
            feature_priorities,
            nodes,
        )
        nodes = Nodes(*(column[:node_count] for column in nodes))
        is_leaf = nodes.features < 0
        gains = np.bincount(nodes.features[~is_leaf], nodes.gains[~is_leaf], len(self.minimums))
        return Forest(
            roots=np.zeros(1, np.int64),
            features=nodes.features,
            thresholds=nodes.thresholds + self.minimums[nodes.features],
            children=nodes.children,
            values=sparse.csr_matrix((nodes.means * is_leaf)[:, None]),
            importances=gains / (gains.sum() or 1),
        )
