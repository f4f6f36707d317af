import io

import numpy as np
import pytest
import skbio
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr

from q2_seqembed.core.base.vectors import normalize_rows
from q2_seqembed.core.encoders.embedding import encode_sequences
from q2_seqembed.core.encoders.encoder import IdentityCurve
from q2_seqembed.core.harmonization import tree as trees
from q2_seqembed.core.harmonization.distances import FeatureDistances
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import CPU, compute_vsearch_identity, needs_vsearch, pack_sequences

LINEAR_CURVE = IdentityCurve([-1, 1], [0, 1])


def build_skbio_tree(vectors, curve=LINEAR_CURVE, unrelated=(), sequences=None):
    is_reference = np.zeros(len(vectors), bool) if sequences is None else sequences.lengths > 1000
    references = pack_sequences() if sequences is None else sequences.take(is_reference)
    distances = FeatureDistances(references, is_reference, vectors, curve, CPU)
    names = [f"t{row}" for row in range(len(vectors))]
    newick = trees.build_tree(distances, CPU).format_newick(names, unrelated)
    return skbio.TreeNode.read(io.StringIO(newick)), names


def compute_patristic_distances(tree, names):
    return tree.tip_tip_distances().filter(names).data


@given(st.integers(0, 1000))
def test_tree_with_unequal_rates_is_recovered(seed):
    """Each branch is a dimension, so squared Euclidean distances equal patristic distances."""
    rng, depth = np.random.default_rng(seed), 4
    tips = np.arange(2**depth)
    branches = np.hstack([np.eye(2**level)[tips >> depth - level] for level in range(1, depth + 1)])
    lengths = rng.uniform(0.02, 0.06, branches.shape[1])
    points = branches * np.sqrt(lengths)
    expected_distances = squareform(pdist(points, "sqeuclidean"))
    # One extra, nearly constant dimension gives every vector unit norm.
    residual_squared_norms = 1 - np.square(points).sum(axis=1)
    vectors = np.hstack([points, np.sqrt(residual_squared_norms)[:, None]]).astype(np.float32)
    tree, names = build_skbio_tree(vectors, IdentityCurve([0, 1], [-1, 1]))
    clades = {frozenset(tip.name for tip in node.tips()) for node in tree.non_tips()}
    for size in (2, 4):
        assert {frozenset(names[start : start + size]) for start in tips[::size]} <= clades
    assert np.abs(compute_patristic_distances(tree, names) - expected_distances).max() < 0.05


@pytest.mark.parametrize("tip_count", [1, 2, 3, 9])
@pytest.mark.parametrize("unrelated", [(), ("x",), ("x", "y", "z")])
def test_tree_contains_every_tip_for_few_or_identical_vectors(tip_count, unrelated, monkeypatch):
    monkeypatch.setattr(trees, "_MAX_LINKAGE_SIZE", 4)
    tree, names = build_skbio_tree(normalize_rows(np.ones((tip_count, 5))), unrelated=unrelated)
    assert sorted(tip.name for tip in tree.tips()) == [*names, *unrelated]
    assert len(tree.children) <= 2
    assert all(node.length >= 0 for node in tree.postorder(include_self=False))


@needs_vsearch
@pytest.mark.parametrize("max_linkage_size", [2000, 20])
def test_distances_agree_with_vsearch(genes, encoder, max_linkage_size, monkeypatch, tmp_path):
    monkeypatch.setattr(trees, "_MAX_LINKAGE_SIZE", max_linkage_size)
    references = genes.take(np.arange(0, len(genes), 3))
    sequences = references.concatenate(extract_region(references, "V4"))
    vectors = encode_sequences(sequences, encoder.model, CPU)
    tree, names = build_skbio_tree(
        vectors, encoder.required_calibration.identity_curve, sequences=sequences
    )
    tree_distances, pairs = (
        compute_patristic_distances(tree, names),
        np.triu_indices(len(references), 1),
    )
    vsearch_distances = 1 - compute_vsearch_identity(references, tmp_path)[pairs]
    assert spearmanr(tree_distances[pairs], vsearch_distances)[0] > 0.9
    assert np.abs(tree_distances[pairs] - vsearch_distances).mean() < 0.02
    # Each amplicon is close to the reference sequence that it was extracted from.
    assert tree_distances.diagonal(len(references)).max() < np.median(vsearch_distances) / 2
