import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from q2_seqembed.core.alignment.exact import align_pairs, compute_pairwise_identity
from q2_seqembed.core.alignment.profile import (
    AlignmentBitPlanes,
    align_to_profile,
    orient_sequences,
)
from q2_seqembed.core.base.ranking import find_nearest_neighbors
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.base.top_k import find_top_columns
from q2_seqembed.core.base.vectors import normalize_rows
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import (
    CPU,
    compute_vsearch_identity,
    generate_random_dna,
    mutate_sequence,
    needs_vsearch,
    pack_sequences,
    take_first,
)


@needs_vsearch
@pytest.mark.parametrize("dataset", ["whole", "V4", "V1-V2", "nested", "ambiguous", "unrelated"])
def test_identity_equals_vsearch(genes, tmp_path, dataset):
    full_sequences = list(take_first(genes, 40).iter_strings())
    if dataset == "nested":
        regions = (take_first(extract_region(genes, name), 15) for name in ("V4", "V3-V4"))
        sequences = pack_sequences(
            *full_sequences[:15], *(read for region in regions for read in region.iter_strings())
        )
    elif dataset == "ambiguous":
        sequences = pack_sequences(
            *(
                sequence[500:800].replace("GAC", "GNC").replace("TTA", "TYR")
                for sequence in full_sequences
            )
        )
    elif dataset == "unrelated":
        sequences = pack_sequences(
            *(generate_random_dna(60 + 3 * seed, seed) for seed in range(40))
        )
    else:
        sequences = (
            pack_sequences(*full_sequences)
            if dataset == "whole"
            else extract_region(genes, dataset)
        )
    errors = np.abs(
        compute_pairwise_identity(sequences, CPU) - compute_vsearch_identity(sequences, tmp_path)
    )
    assert (errors < 0.001).mean() >= 0.99


def test_identity_is_independent_of_thread_count(genes):
    reads = extract_region(genes, "V3-V4")
    assert np.array_equal(
        compute_pairwise_identity(reads, CPU), compute_pairwise_identity(reads, Runtime(3))
    )


@given(st.integers(0, 200), st.integers(80, 200), st.integers(1, 6))
def test_alignment_locates_read_in_reference(start, length, gap_length):
    reference = generate_random_dna(400)
    read = (
        reference[start : start + 40]
        + reference[start + 40 + gap_length : start + length + gap_length]
    )
    alignments = align_pairs(
        pack_sequences(read), pack_sequences(reference), np.array([0]), np.array([0])
    )
    assert (alignments.matches[0], alignments.columns[0], alignments.gaps[0]) == (
        len(read),
        len(read) + gap_length,
        1,
    )
    assert (alignments.target_start[0], alignments.target_stop[0]) == (
        start,
        start + len(read) + gap_length,
    )
    assert (alignments.query_start[0], alignments.query_stop[0]) == (0, len(read))


@given(st.lists(st.text("ACGT" * 4 + "NR", max_size=70), min_size=2, max_size=20))
def test_alignment_counts_are_consistent_and_independent_of_batch(strings):
    sequences, rows = pack_sequences(*strings), np.arange(len(strings))
    alignments = align_pairs(sequences, sequences, rows, rows[::-1].copy())
    spans = (
        alignments.query_stop - alignments.query_start,
        alignments.target_stop - alignments.target_start,
    )
    # Without an overlap, the interval is undefined.
    spans = np.array(spans) * (alignments.columns > 0)
    assert (alignments.query_stop <= sequences.lengths).all()
    assert (alignments.target_stop <= sequences.lengths[::-1]).all()
    assert (alignments.matches <= np.minimum(*spans)).all()
    assert (
        (np.maximum(*spans) <= alignments.columns) & (alignments.columns <= np.add(*spans))
    ).all()
    single_alignment = align_pairs(
        pack_sequences(strings[0]), pack_sequences(strings[-1]), rows[:1], rows[:1]
    )
    assert (single_alignment.matches[0], single_alignment.columns[0]) == (
        alignments.matches[0],
        alignments.columns[0],
    )
    assert list(align_pairs(sequences, sequences, rows, rows).identity) == [
        bool(string) for string in strings
    ]


def test_alignment_handles_empty_and_maximum_lengths():
    max_length_sequence = generate_random_dna(8000)
    identity = compute_pairwise_identity(
        pack_sequences("", "A", max_length_sequence, mutate_sequence(max_length_sequence, 80)), CPU
    )
    assert identity[0, 1] == identity[0, 2] == 0
    assert identity[2, 3] == pytest.approx(0.99, abs=1e-3)
    with pytest.raises(ValueError, match="up to 8,000 bases .* '1'"):
        compute_pairwise_identity(pack_sequences("ACGT", max_length_sequence + "A"), CPU)


@needs_vsearch
def test_profile_identity_correlates_with_vsearch(genes, tmp_path):
    bit_planes = AlignmentBitPlanes.from_aligned_bases(
        align_to_profile(genes, np.random.default_rng(0), CPU).bases
    )
    upper_triangle = np.triu_indices(40, 1)
    actual = bit_planes.compute_identity(np.arange(40), np.arange(40))[upper_triangle]
    expected = compute_vsearch_identity(take_first(genes, 40), tmp_path)[upper_triangle]
    assert stats.spearmanr(actual, expected)[0] > 0.95
    assert np.abs(actual - expected).mean() < 0.012


def test_training_sequences_are_oriented_to_majority_strand(genes):
    rows = np.arange(len(genes))
    mixed_strands = genes.take(rows, reverse=rows % 3 == 0)
    assert np.array_equal(
        orient_sequences(mixed_strands, np.random.default_rng(0)).codes, genes.codes
    )


@given(st.integers(1, 300), st.integers(1, 40), st.integers(2, 500))
def test_top_columns_match_stable_sort(width, column_count, distinct_score_count):
    scores = (
        np.random.default_rng(width)
        .integers(distinct_score_count, size=(3, width))
        .astype(np.float32)
    )
    column_count = min(column_count, width)
    assert np.array_equal(
        find_top_columns(scores, column_count), np.argsort(-scores, kind="stable")[:, :column_count]
    )


def test_nearest_neighbors_match_brute_force_across_tiles():
    rng = np.random.default_rng(0)
    queries, points = (
        normalize_rows(rng.normal(size=(300, 8))),
        normalize_rows(rng.normal(size=(40_000, 8))),
    )
    expected = np.sort(queries @ points.T)[:, :-6:-1]
    neighbors = find_nearest_neighbors(queries, points, 5, Runtime(2, "cpu"))
    assert np.allclose(neighbors.scores, expected, atol=1e-5)
    assert np.allclose(
        np.einsum("qd,qkd->qk", queries, points[neighbors.columns]), expected, atol=1e-5
    )
