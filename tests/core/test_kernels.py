from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.linear_model import LogisticRegression

from q2_seqembed.core.sequence_classifiers import local_alignment as local
from q2_seqembed.core.sequence_classifiers.kernel_model import combine_by_majority_vote
from q2_seqembed.core.sequence_classifiers.kernels import Kernel
from q2_seqembed.core.sequence_classifiers.solvers import (
    fit_hinge_svm,
    fit_kernel_logistic,
    fit_squared_hinge_svm,
)

from ..helpers import CPU, generate_random_dna, mutate_sequence, pack_sequences, reverse_complement

SEQUENCES = pack_sequences(*(generate_random_dna(40 + seed % 30, seed) for seed in range(150)))
SIGNS = np.where(
    [sequence.count("GC") + seed % 3 > 3 for seed, sequence in enumerate(SEQUENCES.iter_strings())],
    1.0,
    -1.0,
)


def count_patterns(sequence, k, wildcards, both_strands):
    """Count the k-mers of `sequence` by brute force; with `wildcards`, each pattern once."""
    kmers = [
        strand[position : position + k]
        for strand in [sequence, reverse_complement(sequence)][: 1 + both_strands]
        for position in range(len(strand) - k + 1)
    ]
    masked = [
        "".join(
            "." if position in wildcard_positions else base for position, base in enumerate(kmer)
        )
        for kmer in kmers
        if "N" not in kmer
        for wildcard_positions in combinations(range(k), wildcards)
    ]
    return Counter(set(masked) if wildcards else masked)


@given(
    st.lists(st.text("AACCGTN", max_size=40), min_size=2, max_size=5),
    st.sampled_from([(1, 0), (3, 0), (17, 0), (3, 1), (5, 2)]),
    st.booleans(),
)
def test_kmer_kernels_match_brute_force(strings, k_and_wildcards, both_strands):
    strings = [*strings, "AC" * 12]
    pattern_counts = [
        count_patterns(sequence, *k_and_wildcards, both_strands) for sequence in strings
    ]
    expected = np.array(
        [
            [sum(left[pattern] * right[pattern] for pattern in left) for right in pattern_counts]
            for left in pattern_counts
        ],
        float,
    )
    kernel, gram = Kernel(
        "gapped" if k_and_wildcards[1] else "spectrum", *k_and_wildcards, 0, both_strands, False
    ).fit_gram_matrix(pack_sequences(*strings), CPU)
    assert np.array_equal(gram, expected)
    normalized = Kernel(kernel.family, *k_and_wildcards, 0, both_strands, True).compute_cross_gram(
        pack_sequences(strings[0]), pack_sequences(*strings), CPU
    )
    norms = np.sqrt(expected.diagonal()).clip(1)
    assert np.allclose(normalized[0], expected[0] / norms[0] / norms, atol=1e-6)


def enumerate_alignment_scores(x, y):
    """Yield the score of every local alignment: each pair of equal-sized position subsets."""
    yield 0
    for size in range(1, min(len(x), len(y)) + 1):
        for left in combinations(range(len(x)), size):
            for right in combinations(range(len(y)), size):
                gaps = [b - a - 1 for side in (left, right) for a, b in pairwise(side) if b - a > 1]
                matches = (x[i] == y[j] != "N" for i, j in zip(left, right, strict=True))
                score = sum(
                    local.MATCH_SCORE if is_match else local.MISMATCH_SCORE for is_match in matches
                )
                yield score + sum(
                    local.GAP_OPEN_SCORE + local.GAP_EXTEND_SCORE * (gap - 1) for gap in gaps
                )


@given(st.text("ACGN", max_size=6), st.text("ACGN", max_size=6), st.sampled_from([0.1, 0.5, 2.0]))
def test_local_alignment_matches_enumeration(x, y, beta):
    expected = special.logsumexp(beta * np.array(list(enumerate_alignment_scores(x, y)))) / beta
    assert local.compute_local_alignment_gram(
        pack_sequences(x), pack_sequences("ACGTACGTA", y), beta, False, CPU
    )[0, 1] == pytest.approx(expected)


def test_local_alignment_does_not_overflow():
    full_length_sequence = generate_random_dna(1500)
    sequences = pack_sequences(
        full_length_sequence, mutate_sequence(full_length_sequence, 10), full_length_sequence[:50]
    )
    gram = local.compute_local_alignment_gram(sequences, None, 3.0, True, CPU)
    assert gram[0] == pytest.approx([3000, 2950, 100], abs=1)
    assert np.allclose(local.compute_self_similarities(sequences, 3.0, True), gram.diagonal())
    assert np.isfinite(local.compute_local_alignment_gram(sequences, None, 0.01, False, CPU)).all()


def test_local_alignment_gram_is_semidefinite_and_matches_cross_gram():
    motifs = pack_sequences(
        *(
            generate_random_dna(12, seed % 7)
            + generate_random_dna(12, 50 + seed % 5)
            + generate_random_dna(seed % 4, seed)
            for seed in range(70)
        )
    )
    kernel, gram = Kernel("local-alignment", 0, 0, 1.0, True, True).fit_gram_matrix(motifs, CPU)
    assert kernel.negative_eigenvectors.shape[1] > 0
    assert np.linalg.eigvalsh(gram).min() > -1e-4
    assert np.allclose(kernel.compute_cross_gram(motifs, motifs, CPU), gram, atol=1e-4)


def compute_spectrum_matrix(k, normalize=True):
    return (
        Kernel("spectrum", k, 0, 0, False, normalize)
        .fit_gram_matrix(SEQUENCES, CPU)[1]
        .astype(float)
    )


@pytest.mark.parametrize("penalty", [1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize(
    ("k", "normalize"), [(1, False), (2, False), (2, True), (6, False), (6, True)]
)
def test_logistic_regression_converges_to_optimum(k, normalize, penalty):
    gram = compute_spectrum_matrix(k, normalize)
    weights, intercept = fit_kernel_logistic(gram, SIGNS, penalty)
    decisions = gram @ weights + intercept
    expected_weights = SIGNS * special.expit(-SIGNS * decisions) / (len(SIGNS) * penalty)
    loss = np.logaddexp(0, -SIGNS * decisions).mean() + penalty / 2 * weights @ decisions
    eigenvalues, eigenvectors = np.linalg.eigh(gram + 1)
    features = eigenvectors * np.sqrt(eigenvalues.clip(0))
    reference_model = LogisticRegression(
        C=1 / (len(SIGNS) * penalty), fit_intercept=False, solver="newton-cholesky", tol=1e-10
    )
    reference_decisions = reference_model.fit(features, SIGNS).decision_function(features)
    assert (
        loss
        <= (
            np.logaddexp(0, -SIGNS * reference_decisions).mean()
            + penalty / 2 * np.square(reference_model.coef_).sum()
        )
        * 1.002
    )
    assert np.abs(weights - expected_weights).max() < 0.01 * np.abs(expected_weights).max()


@pytest.mark.parametrize("penalty", [1e-2, 1e-4])
def test_svm_solutions_satisfy_kkt_conditions(penalty):
    gram, bound = compute_spectrum_matrix(3), 1 / (2 * len(SIGNS) * penalty)
    weights, intercept = fit_hinge_svm(gram, SIGNS, penalty)
    margins, duals = SIGNS * (gram @ weights + intercept), SIGNS * weights
    assert np.allclose(duals[margins > 1.01], 0)
    assert np.allclose(duals[margins < 0.99], bound)
    weights, intercept = fit_squared_hinge_svm(gram, SIGNS, penalty)
    slack = (1 - SIGNS * (gram @ weights + intercept)).clip(0)
    assert np.allclose(SIGNS * weights * len(SIGNS) * penalty, slack, atol=2e-3)
    assert weights.sum() == pytest.approx(0, abs=1e-6)


def test_majority_vote_overrides_one_confident_member():
    member_probabilities = [np.array([[0.4, 0.6], [0.2, 0.8]])] * 2 + [
        np.array([[1.0, 0.0], [0.5, 0.5]])
    ]
    assert np.allclose(combine_by_majority_vote(member_probabilities), [[0.4, 0.6], [0.3, 0.7]])
