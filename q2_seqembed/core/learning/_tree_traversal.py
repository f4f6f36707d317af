"""The compiled part of a forest's prediction."""

import numpy as np

from ..base.compiled import compiled


@compiled
def find_leaves(
    samples: np.ndarray,
    roots: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Fill `leaves`, shape (samples, trees), with the leaf that each sample reaches in each tree.

    `children`, shape (nodes, 2), holds node indices relative to the tree's root.
    """
    for tree_index, root in enumerate(roots):
        for sample_index in range(len(samples)):
            node = root
            while features[node] >= 0:
                side = np.int64(samples[sample_index, features[node]] > thresholds[node])
                node = root + children[node, side]
            leaves[sample_index, tree_index] = node
