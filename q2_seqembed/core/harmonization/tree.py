"""A rooted phylogenetic tree of the features.

Lineages evolve at different rates, so each tip first gets its own depth: its distance from the
root. The common ancestor of two tips lies at half of what their depths exceed their distance by.
Average linkage on those depths gives the tree (Farris's transformed distances).

Neighbour joining is not used: these distances are not additive, and with thousands of close
relatives its errors add up along every path.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet, linkage
from scipy.spatial.distance import squareform

from ..base.runtime import Runtime
from .distances import FeatureDistances
from .partitions import partition_vectors

OUTGROUP_COUNT = 100

_MAX_LINKAGE_SIZE = 1500
_NON_MARKER_BRANCH_LENGTH = 0.15  # About that of a phylum.


class _Divergence(NamedTuple):
    """The depth of the common ancestor of two tips."""

    depth: float
    first_tip: int
    second_tip: int


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes are indices: the tips, then each row of `children`. The root is the last."""

    children: np.ndarray  # With the shape (tip count - 1, 2).
    depths: np.ndarray

    @property
    def tip_count(self) -> int:
        return len(self.children) + 1

    def format_newick(self, tip_names: Sequence[str], non_marker_names: Sequence[str] = ()) -> str:
        """The tips `non_marker_names` form a clade of their own at the root."""
        subtrees = dict(enumerate(tip_names))
        depths = self.depths.tolist()
        for node, children in enumerate(self.children.tolist(), len(tip_names)):
            branches = (f"{subtrees.pop(c)}:{depths[c] - depths[node]:.6f}" for c in children)
            subtrees[node] = f"({','.join(branches)})"
        (newick,) = subtrees.values()
        if non_marker_names:
            tips = ",".join(f"{name}:{_NON_MARKER_BRANCH_LENGTH}" for name in non_marker_names)
            newick = f"({newick}:0.0,({tips}):0.0)"
        elif len(tip_names) == 1:
            newick = f"({newick}:0.0)"
        return f"{newick}root;\n"

    def list_divergences(self, first_tip: int = 0) -> list[_Divergence]:
        """One for each inner node, with the tips numbered from `first_tip`."""
        tips = list(range(first_tip, first_tip + self.tip_count))
        divergences = []
        for node, (first, second) in enumerate(self.children.tolist(), self.tip_count):
            divergences.append(_Divergence(float(self.depths[node]), tips[first], tips[second]))
            tips.append(tips[first])
        return divergences


def build_tree(distances: FeatureDistances, runtime: Runtime) -> Tree:
    """A tree with a tip for each feature of `distances`."""
    with runtime.limit_blas_threads():  # So that the number of cores cannot change the rounding.
        return _TreeBuilder(distances, runtime).build_subtree(len(distances.vectors))


def extend_tree(
    previous: Tree, distances: FeatureDistances, anchor_tips: np.ndarray, runtime: Runtime
) -> Tree:
    """`previous` with more tips. The distance between any two of its tips stays as it is.

    The features of `distances` are the new tips, then the tips `anchor_tips` of `previous`. Each
    new clade is attached where it diverges from the nearest of those.
    """
    old_count, new_count = previous.tip_count, len(distances.vectors) - len(anchor_tips)
    new_indices, anchor_indices = np.split(np.arange(len(distances.vectors)), [new_count])
    with runtime.limit_blas_threads():
        builder = _TreeBuilder(distances, runtime)
        builder.tip_depths += (previous.depths[anchor_tips] - builder.tip_depths[new_count:]).mean()
        builder.tip_depths[new_count:] = previous.depths[anchor_tips]
        subtree = builder.build_subtree(new_count)
        attachments = [
            _Divergence(
                min(depth, builder.tip_depths[anchor]),
                old_count + tip,
                anchor_tips[anchor - new_count],
            )
            for depth, tip, anchor in builder.attach_to_nearest(new_indices, anchor_indices)
        ]
    return _join_tips(
        [*previous.list_divergences(), *subtree.list_divergences(old_count), *attachments],
        np.append(previous.depths[:old_count], subtree.depths[:new_count]),
        np.arange(old_count + new_count) < old_count,
    )


def _join_tips(
    divergences: Iterable[_Divergence], tip_depths: np.ndarray, is_backbone: np.ndarray
) -> Tree:
    """Join clades from the deepest divergence up. Only backbone tips relate backbone tips."""
    # A clade's state is stored under its set's root.
    clades, has_backbone = DisjointSet(range(len(tip_depths))), is_backbone.tolist()
    nodes, depths = list(range(len(tip_depths))), tip_depths.tolist()
    children = []
    for depth, first_tip, second_tip in sorted(divergences, reverse=True):
        first, second = clades[first_tip], clades[second_tip]
        is_shortcut = not (is_backbone[first_tip] and is_backbone[second_tip])
        if first == second or (is_shortcut and has_backbone[first] and has_backbone[second]):
            continue
        children.append((nodes[first], nodes[second]))
        for node in children[-1]:
            depths[node] = max(depths[node], depth)
        clades.merge(first, second)
        nodes[clades[first]] = len(depths)
        has_backbone[clades[first]] = has_backbone[first] or has_backbone[second]
        depths.append(depth)
    return Tree(np.array(children, np.int64).reshape(-1, 2), np.array(depths))


class _TreeBuilder:
    def __init__(self, distances: FeatureDistances, runtime: Runtime) -> None:
        self._distances = distances
        self._runtime = runtime
        self.tip_depths = self._estimate_tip_depths()

    def build_subtree(self, tip_count: int) -> Tree:
        """The tree of the first `tip_count` features.

        The reference sequences are its backbone, since an ASV may be a chimera.
        """
        is_reference = self._distances.is_reference[:tip_count]
        references, asvs = np.flatnonzero(is_reference), np.flatnonzero(~is_reference)
        divergences = [
            *self._link_tips(references),
            *self._link_tips(asvs),
            *self.attach_to_nearest(asvs, references),
        ]
        return _join_tips(divergences, self.tip_depths[:tip_count], is_reference)

    def attach_to_nearest(self, tips: np.ndarray, target_tips: np.ndarray) -> Iterator[_Divergence]:
        """The divergence of each of `tips` from the nearest of `target_tips`."""
        if len(tips) and len(target_tips):
            nearest_tips, distances = self._distances.find_nearest(tips, target_tips, self._runtime)
            depths = (self.tip_depths[tips] + self.tip_depths[nearest_tips] - distances) / 2
            yield from map(_Divergence, depths.tolist(), tips.tolist(), nearest_tips.tolist())

    def _link_tips(self, tips: np.ndarray) -> Iterator[_Divergence]:
        """The divergences that connect `tips`. Too many are first connected by partition."""
        if len(tips) > _MAX_LINKAGE_SIZE:
            partitions = self._partition_tips(tips, _MAX_LINKAGE_SIZE)
            for partition in partitions:
                yield from self._link_tips(partition)
            tips = self._select_central_tips(partitions)
        if len(tips) < 2:
            return
        depths = self.tip_depths[tips]
        ancestor_depths = (
            depths + depths[:, None] - self._distances.compute_matrix(tips, tips)
        ) / 2
        max_depth, cluster_tips = ancestor_depths.max(), tips.tolist()
        merges = linkage(squareform(max_depth - ancestor_depths, checks=False), "average")
        for first, second, height, _ in merges:
            yield _Divergence(
                max_depth - height, cluster_tips[int(first)], cluster_tips[int(second)]
            )
            cluster_tips.append(cluster_tips[int(first)])

    def _estimate_tip_depths(self) -> np.ndarray:
        """From the distances to outgroups. The nearest quarter are relatives, and are excluded."""
        is_reference = self._distances.is_reference
        tips = np.arange(len(is_reference))
        candidates = tips[is_reference] if is_reference.sum() >= OUTGROUP_COUNT else tips
        partitions = self._partition_tips(candidates, min(OUTGROUP_COUNT, len(tips)))
        outgroups = self._select_central_tips(partitions)
        distances = np.sort(self._distances.compute_matrix(tips, outgroups), axis=1)
        mean_distances = distances[:, len(outgroups) // 4 :].mean(axis=1)
        return np.asarray(mean_distances - mean_distances.mean() / 2)

    def _partition_tips(self, tips: np.ndarray, partition_count: int) -> list[np.ndarray]:
        partitions = partition_vectors(
            self._distances.vectors[tips], partition_count, self._runtime
        )
        return [tips[indices] for indices in partitions]

    def _select_central_tips(self, partitions: list[np.ndarray]) -> np.ndarray:
        """The most central tip of each partition; a reference sequence, if it has one."""
        central_tips = []
        for tips in partitions:
            vectors = self._distances.vectors[tips]
            scores = vectors @ vectors.mean(axis=0) + 2 * self._distances.is_reference[tips]
            central_tips.append(tips[scores.argmax()])
        return np.array(central_tips)
