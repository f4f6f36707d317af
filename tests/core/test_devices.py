"""CUDA against the CPU. On a GPU host without QIIME 2: `pytest --noconftest` with this file."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import q2_seqembed
from q2_seqembed.core.alignment.exact import align_pairs
from q2_seqembed.core.base.ranking import find_nearest_neighbors
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.embedding import encode_sequences
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer
from q2_seqembed.core.training.finetuning import finetune_transformer
from q2_seqembed.core.training.kmer import train_kmer_encoder
from q2_seqembed.core.training.pretraining import pretrain_transformer
from q2_seqembed.core.training.settings import FinetuneSettings, KmerSettings, PretrainSettings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CPU, CUDA = Runtime(2, "cpu"), Runtime(2, "cuda")
REFERENCES = read_fasta(Path(q2_seqembed.__file__).parent / "demo" / "genes.fasta")
READS = extract_region(REFERENCES, "V4")


def compute_identity_correlation(encoder):
    first_indices, second_indices = np.triu_indices(len(REFERENCES), 1)
    vectors = encode_sequences(REFERENCES, encoder.model, CPU)
    identity = align_pairs(REFERENCES, REFERENCES, first_indices, second_indices).identity
    return stats.spearmanr((vectors @ vectors.T)[first_indices, second_indices], identity)[0]


@pytest.fixture(scope="module")
def pretrained():
    settings = PretrainSettings(layers=2, heads=2, width=22, epochs=4, learning_rate=3e-3)
    return pretrain_transformer(
        REFERENCES, Tokenizer.train(REFERENCES, "bpe", 512, 0, 0), settings, CUDA
    )


def test_cuda_transformer_vectors_match_cpu(pretrained):
    for sequences in (REFERENCES, READS):
        vectors = [
            encode_sequences(sequences, pretrained.model, runtime) for runtime in (CPU, CUDA)
        ]
        np.testing.assert_allclose(*vectors, atol=1e-5)


def test_auto_device_resolves_to_cuda():
    assert Runtime().resolve_device() == "cuda"


def test_cuda_nearest_neighbors_match_cpu_including_ties():
    # Dot products of these values are exact, so that rounding breaks no tie.
    points = np.random.default_rng(0).choice([-0.25, 0.25], (40_000, 16)).astype(np.float32)
    cpu_result, cuda_result = (
        find_nearest_neighbors(points[:300], points, 20, runtime) for runtime in (CPU, CUDA)
    )
    np.testing.assert_allclose(cpu_result.scores, cuda_result.scores, atol=1e-5)
    np.testing.assert_array_equal(cpu_result.columns, cuda_result.columns)


def test_cuda_kmer_training_matches_cpu_accuracy():
    settings = KmerSettings(steps=60, k=8, width=32)
    cpu_result, cuda_result = (
        compute_identity_correlation(train_kmer_encoder(REFERENCES, settings, runtime))
        for runtime in (CPU, CUDA)
    )
    assert cuda_result == pytest.approx(cpu_result, abs=0.02)


@pytest.mark.parametrize("objective", ["in-batch", "cosine", "ranking"])
def test_mixed_precision_finetuning_learns_identity(pretrained, objective):
    settings = FinetuneSettings(epochs=30, learning_rate=3e-3, objective=objective)
    finetuned = finetune_transformer(pretrained, REFERENCES, None, None, settings, CUDA)
    assert compute_identity_correlation(finetuned) > compute_identity_correlation(pretrained) + 0.1


def test_out_of_memory_error_reduces_batch_size(pretrained):
    sequences = REFERENCES.take(np.arange(3000) % len(REFERENCES))
    torch.cuda.reset_peak_memory_stats()
    expected = encode_sequences(sequences, pretrained.model, Runtime(1, "cuda"))
    batch_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    torch.cuda.empty_cache()
    memory_limit, initial_oom_count = (
        torch.cuda.memory_reserved() + batch_bytes / 2,
        torch.cuda.memory_stats()["num_ooms"],
    )
    torch.cuda.set_per_process_memory_fraction(memory_limit / torch.cuda.mem_get_info()[1])
    try:
        vectors = encode_sequences(sequences, pretrained.model, Runtime(1, "cuda"))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > initial_oom_count
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
