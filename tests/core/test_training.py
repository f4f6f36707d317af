import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from q2_seqembed.core.alignment.exact import compute_pairwise_identity
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders._quantization import quantize_table, sum_quantized_rows
from q2_seqembed.core.encoders.embedding import embed_sequences, encode_sequences
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.encoders.kmer import build_token_lookup
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer
from q2_seqembed.core.training.augmentation import NeighborIndex
from q2_seqembed.core.training.calibration import calibrate_encoder
from q2_seqembed.core.training.kmer import train_kmer_encoder
from q2_seqembed.core.training.settings import CalibrationSettings, KmerSettings, Word2VecSettings
from q2_seqembed.core.training.word2vec import train_word2vec

from ..helpers import (
    CPU,
    DEMO_DIRECTORY,
    generate_random_dna,
    mutate_sequence,
    pack_sequences,
    take_first,
)

SMALL_SETTINGS = KmerSettings(steps=150, width=32, k=8)


def compute_identity_correlation(encoder, sequences):
    """Return the rank correlation of pairwise cosine similarity with sequence identity."""
    vectors, pair_indices = (
        encode_sequences(sequences, encoder.model, CPU),
        np.triu_indices(len(sequences), 1),
    )
    return stats.spearmanr(
        (vectors @ vectors.T)[pair_indices], compute_pairwise_identity(sequences, CPU)[pair_indices]
    )[0]


def test_kmer_encoder_learns_identity(genes):
    order = np.random.default_rng(0).permutation(len(genes))
    training, held_out = genes.take(order[:96]), genes.take(order[96:])
    untrained, trained = (
        train_kmer_encoder(training, replace(SMALL_SETTINGS, steps=step_count), CPU)
        for step_count in (1, 150)
    )
    assert compute_identity_correlation(trained, held_out) > max(
        0.85, compute_identity_correlation(untrained, held_out) + 0.1
    )


@given(st.integers(8, 70), st.integers(0, 2**16))
def test_quantized_row_sums_approximate_float_sums(width, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(200, width)) * rng.uniform(0.1, 5, (200, 1))
    items, offsets = rng.integers(200, size=400), np.array([0, 0, 1, *range(10, 401, 10)])
    expected_sums = np.array(
        [rows[row_indices].sum(axis=0) for row_indices in np.split(items, offsets[1:-1])]
    )
    sums = sum_quantized_rows(items, offsets, *quantize_table(rows))[:, :width]
    assert not sums[0].any()
    assert np.linalg.norm(sums - expected_sums) < 0.15 * np.linalg.norm(expected_sums)


def test_rare_kmer_falls_back_to_central_kmer_token():
    def encode_kmer(kmer_string):
        return int(kmer_string.translate(str.maketrans("ACGT", "0123")), 4)

    tokens = build_token_lookup(np.array([encode_kmer("TTTTT"), encode_kmer("AGCTA")]), 5, 3)
    assert [tokens[encode_kmer(kmer)] for kmer in ("AGCTA", "CGCTG")] == [1, 2 + encode_kmer("GCT")]


def test_recombinants_resemble_parents_and_have_accurate_identities(genes):
    rng, parent_indices = np.random.default_rng(0), np.tile(np.arange(6), 5)
    recombinants, profile_identity = NeighborIndex.from_references(
        genes, rng, CPU
    ).sample_recombinants(genes, parent_indices, rng)
    exact_identity, has_same_parent = (
        compute_pairwise_identity(recombinants, CPU),
        np.triu(parent_indices[:, None] == parent_indices, 1),
    )
    assert 0.96 < np.median(exact_identity[has_same_parent]) < 0.999
    assert np.abs(profile_identity - exact_identity)[has_same_parent].mean() < 0.003
    assert np.abs(recombinants.lengths - genes.lengths[parent_indices]).max() < 120


def test_training_losses_are_independent_of_thread_count(genes):
    single_threaded, multithreaded = (
        train_kmer_encoder(genes, replace(SMALL_SETTINGS, steps=8), Runtime(threads, "cpu"))
        for threads in (1, 3)
    )
    losses = [
        encoder.history[0]["curves"]["training loss"]
        for encoder in (single_threaded, multithreaded)
    ]
    np.testing.assert_allclose(*losses, rtol=1e-3)


def test_diverse_custom_marker_passes_its_marker_filter(genes):
    families = [generate_random_dna(250, seed) for seed in range(12)]
    marker = [mutate_sequence(family, 20, seed) for family in families for seed in range(5)]
    encoder = train_kmer_encoder(pack_sequences(*marker), replace(SMALL_SETTINGS, steps=5), CPU)
    relatives = [mutate_sequence(family, 30, 99) for family in families]
    unrelated = [generate_random_dna(250, 99), next(genes.iter_strings())[500:750]]
    status = embed_sequences(
        pack_sequences(*marker, *relatives, *unrelated), encoder, CPU
    ).features["status"]
    assert list(status) == ["embedded"] * 72 + ["not the marker"] * 2


def test_training_cli_matches_training_function(genes, tmp_path):
    command = [
        sys.executable,
        "-m",
        "q2_seqembed.core.training",
        "kmer",
        DEMO_DIRECTORY / "genes.fasta",
        tmp_path / "out",
    ]
    command += ["--steps", "3", "--width", "32", "--k", "8", "--threads", "1", "--device", "cpu"]
    subprocess.run(command, check=True)
    expected = train_kmer_encoder(genes, replace(SMALL_SETTINGS, steps=3), CPU).fingerprint
    assert Encoder.load(tmp_path / "out").fingerprint == expected
    assert "not empty" in subprocess.run(command, capture_output=True, text=True).stderr


def test_training_rejects_too_few_sequences_and_invalid_settings(genes):
    with pytest.raises(ValueError, match="at least 20 sequences"):
        train_kmer_encoder(take_first(genes, 5), SMALL_SETTINGS, CPU)
    with pytest.raises(ValueError, match="k is 13. Expected 4 to 12"):
        KmerSettings(k=13)


def test_calibration_preserves_model_strand(genes, encoder, v4):
    recalibrated = calibrate_encoder(
        encoder, genes.reverse_complement(), CalibrationSettings(landmarks=30), CPU
    )
    assert len(recalibrated.required_calibration.landmarks) == 30
    assert (embed_sequences(v4.sequences, recalibrated, CPU).features["strand"] == "forward").all()


@pytest.fixture(scope="module")
def word2vec(genes, bpe):
    return train_word2vec(genes, bpe, Word2VecSettings(dimensions=24, window=5), CPU)


def test_sif_matches_formula_with_training_weights_and_component(
    word2vec, genes, bpe, v4, tmp_path
):
    corpus = bpe.encode(genes)
    token_frequencies = np.bincount(corpus.items, minlength=len(bpe)) / len(corpus.items)

    def compute_weighted_averages(sequences):
        rows = bpe.encode(sequences).split_rows()
        return np.array(
            [
                np.mean(
                    [
                        word2vec.model.vectors[token] * 1e-3 / (1e-3 + token_frequencies[token])
                        for token in token_ids
                    ],
                    axis=0,
                )
                for token_ids in rows
            ],
            float,
        )

    component = np.linalg.svd(compute_weighted_averages(genes).T)[0][:, 0]
    expected = compute_weighted_averages(take_first(v4.sequences, 3))
    expected -= np.outer(expected @ component, component)
    word2vec.save(tmp_path)
    actual = encode_sequences(take_first(v4.sequences, 3), Encoder.load(tmp_path).model, CPU)
    assert np.allclose(
        actual, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-3
    )


def test_word2vec_training_is_deterministic(word2vec, genes, bpe):
    retrained = train_word2vec(
        genes, bpe, Word2VecSettings(dimensions=24, window=5), Runtime(2, "cpu")
    )
    assert np.array_equal(retrained.model.vectors, word2vec.model.vectors)


def test_read_without_learned_token_is_excluded(genes, v4):
    encoder = train_word2vec(
        genes,
        Tokenizer("kmer", 4),
        Word2VecSettings(dimensions=8, window=2, epochs=1),
        CPU,
    )
    token = encoder.model.tokenizer.tokens.index("TTTT")
    vectors = encoder.model.vectors * (np.arange(256) == token)[:, None]
    embeddings = embed_sequences(
        v4.sequences, replace(encoder, model=replace(encoder.model, vectors=vectors)), CPU
    )
    has_learned_token = np.array(["TTTT" in read for read in v4.sequences.iter_strings()])
    assert list(embeddings.ids) == list(v4.sequences.ids[has_learned_token])
    assert set(embeddings.features["status"][~has_learned_token]) == {
        "no token that the encoder knows"
    }
