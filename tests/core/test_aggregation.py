from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.evaluation.distances import (
    compute_sample_distances,
    compute_sequence_distances,
)
from q2_seqembed.core.samples.embedding.embeddings import (
    embed_samples,
    merge_sample_embeddings,
    require_embedded_samples,
)
from q2_seqembed.core.samples.settings import SampleSettings
from q2_seqembed.core.sequences.packed import Sequences

from ..helpers import CPU, generate_random_dna, to_count_frame, to_counts, to_sequence_dict

AGGREGATIONS = ["landmarks", "clr", "mean"]


def embed_table(frame, features, **settings):
    return embed_samples(to_counts(frame), features, SampleSettings(**settings), CPU)


@pytest.fixture(scope="module")
def coarse_features(features):
    """`features` with only 100 landmarks, to keep the property-based tests fast."""
    landmarks = replace(
        features.landmarks, quantized_centroids=features.landmarks.quantized_centroids[:100]
    )
    return replace(features, landmarks=landmarks)


def compute_reference_clr(counts, vectors):
    """Return the CLR-weighted mean of `vectors` (features, dimensions) for one sample's `counts`.

    This is a direct implementation of the thesis's Algorithm 4.
    """
    nonzero_counts = {feature: count for feature, count in counts.items() if count}
    mean_log = sum(np.log(count) for count in nonzero_counts.values()) / len(nonzero_counts)
    total = np.zeros(vectors.shape[1])
    for feature, count in nonzero_counts.items():
        total += (np.log(count) - mean_log) * vectors.loc[feature].to_numpy()
    return total / len(nonzero_counts)


@given(st.lists(st.integers(0, 10_000), min_size=8, max_size=8).filter(any))
def test_aggregations_match_formulas(coarse_features, counts):
    vectors = coarse_features.to_frame()[:8]
    frame = pd.DataFrame([counts], ["s"], vectors.index)
    relative_abundances = np.array(counts) / sum(counts)
    weights = np.log1p(relative_abundances / 1e-4)
    cosines = vectors.to_numpy(float) @ coarse_features.landmarks.centroids.T
    landmark_weights = np.exp(
        (cosines - cosines.max(axis=1, keepdims=True)) / coarse_features.landmarks.temperature
    )
    landmark_weights[
        (landmark_weights < np.sort(landmark_weights)[:, [-32]]) | (landmark_weights < 1e-4)
    ] = 0
    expected = {
        "clr": compute_reference_clr(frame.loc["s"], vectors),
        "mean": weights @ vectors / weights.sum(),
        "landmarks": np.log1p(
            relative_abundances
            @ (landmark_weights / landmark_weights.sum(axis=1, keepdims=True))
            / 1e-4
        ),
    }
    for aggregation, vector in expected.items():
        assert np.allclose(
            embed_table(frame, coarse_features, aggregation=aggregation).vectors[0],
            vector,
            atol=1e-3,
        )


@given(
    st.lists(st.integers(0, 10_000), min_size=8, max_size=8).filter(lambda row: len({0, *row}) > 2),
    st.permutations(range(8)),
    st.integers(2, 1000),
    st.sampled_from(AGGREGATIONS),
)
def test_embedding_is_invariant_to_depth_and_feature_order(
    coarse_features, counts, order, scale_factor, aggregation
):
    frame = pd.DataFrame([counts], ["s"], coarse_features.ids[:8])
    original, transformed = (
        embed_table(table, coarse_features, aggregation=aggregation).vectors
        for table in (frame, scale_factor * frame.iloc[:, order])
    )
    assert np.allclose(original, transformed, atol=1e-5)


@pytest.mark.parametrize("depth", [None, 2000])
@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_sample_vector_is_independent_of_other_samples(v4, features, aggregation, depth):
    frame, settings = (
        to_count_frame(v4.counts),
        {"aggregation": aggregation, "sampling_depth": depth},
    )
    single_sample = frame.iloc[[7], ::-1].loc[:, lambda table: table.any()]
    expected = embed_table(frame, features, **settings).vectors[7]
    assert np.allclose(
        embed_table(single_sample, features, **settings).vectors[0], expected, atol=1e-4
    )


def test_rarefaction_reaches_depth_and_excludes_shallow_samples(v4, features):
    rarefied = v4.counts.rarefy(15_000, 0)
    assert set(rarefied.depth) == {0, 15_000}
    assert (rarefied.matrix > v4.counts.matrix).nnz == 0
    embedded = embed_table(to_count_frame(v4.counts), features, sampling_depth=15_000)
    assert list(embedded.ids) == list(v4.counts.samples[v4.counts.depth >= 15_000])
    with pytest.raises(ValueError, match="fractions"):
        embed_table(to_count_frame(v4.counts) + 0.5, features, sampling_depth=10)


def test_clr_flags_zero_vector(features):
    frame = pd.DataFrame([[9, 0, 0], [7, 7, 7], [1, 2, 3]], list("abc"), features.ids[:3])
    embedded = embed_table(frame, features, aggregation="clr")
    assert list(embedded.samples["status"].str.startswith("no information")) == [True, True, False]
    assert not embedded.to_frame().loc[["a", "b"]].to_numpy().any()
    assert list(embedded.usable_ids) == ["c"]


def test_empty_and_host_rich_samples_are_excluded(v4, encoder):
    feature_id, sequence = next(iter(to_sequence_dict(v4.sequences).items()))
    features = embed_sequences(
        Sequences.from_strings({feature_id: sequence, "host": generate_random_dna(200)}),
        encoder,
        CPU,
    )
    frame = pd.DataFrame([[9, 0], [9, 5], [4, 9], [0, 0]], list("abcd"), [feature_id, "host"])
    embedded = embed_table(frame, features)
    assert list(embedded.samples["status"]) == ["embedded"] * 2 + [
        "under 50% of its reads embedded",
        "no reads",
    ]
    assert np.array_equal(*embedded.vectors)
    assert list(embed_table(frame, features, min_embedded=0).ids) == list("abc")
    all_excluded = embed_table(frame[2:], features)
    assert all_excluded.to_frame().empty
    with pytest.raises(ValueError, match="Every sample was set aside.*lower min_embedded"):
        require_embedded_samples(all_excluded.samples)


def test_feature_without_sequence_is_rejected(features):
    frame = pd.DataFrame([[75, 25]], ["s"], [features.ids[0], "lost"])
    with pytest.raises(ValueError, match=r"1 of the table's 2 .* 'lost'.* 25.0% of the reads"):
        embed_table(frame, features)


def test_error_for_disjoint_feature_ids_does_not_suggest_filtering(features):
    frame = pd.DataFrame([[75, 25]], ["s"], ["g__Blautia", "g__Dorea"])
    with pytest.raises(ValueError, match="None of the table's 2 .*'g__Dorea'.*collapsed") as error:
        embed_table(frame, features)
    assert features.ids[0] in str(error.value)
    assert "filter-features" not in str(error.value)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_negative_and_non_finite_counts_are_rejected(value):
    with pytest.raises(ValueError, match="Sample 't' has the value .* 'y'"):
        to_counts(pd.DataFrame([[1, 2], [3, value]], ["s", "t"], ["x", "y"]))


def test_merge_concatenates_partitions_and_rejects_incompatible_ones(v4, features, samples):
    frame = to_count_frame(v4.counts)
    partitions = [embed_table(part, features) for part in (frame[:50], frame[50:])]
    pd.testing.assert_frame_equal(
        merge_sample_embeddings(partitions).to_frame(), samples.to_frame()
    )
    with pytest.raises(ValueError, match="'v4-01a'.* inputs 1 and 3"):
        merge_sample_embeddings([*partitions, partitions[0]])
    with pytest.raises(ValueError, match="with landmarks, but input 2 .* rarefied to 100 reads"):
        merge_sample_embeddings(
            [partitions[0], embed_table(frame[50:], features, sampling_depth=100)]
        )


def test_sample_distances_are_chord_distances_and_sequence_distances_symmetric(features, samples):
    from scipy.spatial.distance import pdist, squareform

    matrix, ids = compute_sample_distances(samples)
    assert np.allclose(
        matrix, squareform(np.sqrt(2 * pdist(samples.to_frame().loc[ids], "cosine"))), atol=1e-5
    )
    matrix, _ = compute_sequence_distances(features)
    assert np.array_equal(matrix, matrix.T)
    assert 0.2 < np.median(matrix) < 0.3


def test_merge_rejects_different_min_embedded(v4, features):
    frame = to_count_frame(v4.counts)
    with pytest.raises(ValueError, match="min_embedded 0.5, but input 2 with 0.1"):
        merge_sample_embeddings(
            [embed_table(frame[:3], features), embed_table(frame[3:6], features, min_embedded=0.1)]
        )


def test_transposed_table_is_detected(v4):
    with pytest.raises(ValueError, match="transposed.*feature-table transpose"):
        to_counts(to_count_frame(v4.counts).T).select_feature_sequences(v4.sequences)


def test_rarefaction_handles_over_one_billion_reads():
    frame = pd.DataFrame([[3e15, 1e15, 1], [600, 600, 0]], ["deep", "plain"], list("abc"))
    rarefied = to_counts(frame).rarefy(1000, 0)
    assert list(rarefied.depth) == [1000, 1000]
    assert rarefied.matrix[0, 0] == pytest.approx(750, abs=50)
