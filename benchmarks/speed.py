"""Embedding and alignment speed, compared with other tools. Run it on an idle machine."""

import sys
from unittest import mock

import numpy as np
import pandas as pd

from q2_seqembed.core.alignment.exact import compute_pairwise_identity
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders import kmer
from q2_seqembed.core.encoders.embedding import embed_sequences, encode_sequences
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.encoders.kmer import apply_projection_head
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer
from q2_seqembed.core.training.settings import PretrainSettings

from .data import load_gold_set, sample_v4_reads
from .harness import (
    measure_min_seconds,
    measure_vsearch_identity,
    print_table,
    run_parts,
)

RUNTIME = Runtime(device="cpu")


def benchmark_embedding() -> None:
    from q2_seqembed.core.encoders.model_directory import to_sentence_transformer
    from q2_seqembed.core.training.pretraining import initialize_transformer

    amplicons = sample_v4_reads(100_000)
    encoder = Encoder.get_or_bundled(None)
    full_length_sequences = load_gold_set()[0]
    bundled_rate = len(amplicons) / measure_min_seconds(
        3, lambda: embed_sequences(amplicons, encoder, RUNTIME)
    )
    print(f"Bundled encoder, screen included: {bundled_rate:,.0f} V4 reads a second")
    tokenizer, rows = Tokenizer.train(full_length_sequences, "bpe", 4096, 0, 0), {}
    # The thesis does not give its feed-forward width; 3,072 is RoBERTa's default, and 528 is ours.
    for width in (3072, 528):
        model = initialize_transformer(tokenizer, PretrainSettings(feed_forward=width))[0]
        stock_model = to_sentence_transformer(model)
        for name, reads in (
            ("V4", amplicons.take(np.arange(800))),
            ("whole genes", full_length_sequences.take(np.arange(100))),
        ):
            reads = reads.take(np.bincount(model.tokenize_windows(reads)[1]) == 1)
            texts, results = list(reads.iter_strings()), {}
            stock_rate = len(reads) / measure_min_seconds(
                2, lambda: results.update(theirs=stock_model.encode(texts))
            )
            seqembed_rate = len(reads) / measure_min_seconds(
                2, lambda: results.update(ours=encode_sequences(reads, model, RUNTIME))
            )
            rows[width, name] = {
                "stock, a second": stock_rate,
                "ours": seqembed_rate,
                "ratio": seqembed_rate / stock_rate,
                "lowest cosine": (results["ours"] * results["theirs"]).sum(axis=1).min(),
                "bundled / stock": bundled_rate / stock_rate if name == "V4" else np.nan,
            }
    print_table("Thesis-shaped RoBERTa, random weights", pd.DataFrame(rows).T, 4)


def benchmark_identity() -> None:
    full_length_sequences, rows = load_gold_set()[0], {}
    full_length_sequences = full_length_sequences.take(
        np.random.default_rng(1).permutation(len(full_length_sequences))
    )
    for name, sequences in (
        ("whole genes", full_length_sequences.take(np.arange(150))),
        ("V4", extract_region(full_length_sequences.take(np.arange(700)), "V4")),
    ):
        expected, cost = measure_vsearch_identity(sequences, threads=1)
        actual = compute_pairwise_identity(sequences, Runtime(1))[
            np.triu_indices(len(sequences), 1)
        ]
        seconds = measure_min_seconds(2, lambda: compute_pairwise_identity(sequences, Runtime(1)))
        rows[name] = {
            "pairs": len(actual),
            "within 0.1 point": (np.abs(actual - expected) <= 0.001).mean(),
            "VSEARCH, pairs a second": len(actual) / cost.seconds,
            "ours": len(actual) / seconds,
            "ratio": cost.seconds / seconds,
        }
    print_table("Exact identity on one core", pd.DataFrame(rows).T, 4)


def benchmark_without_torch() -> None:
    """Compare the bundled encoder's two layers in numpy (inference) and in torch (training)."""
    reads, model = sample_v4_reads(100_000), Encoder.get_or_bundled(None).model

    def apply_torch_head(sums, sizes, weights, *_):
        tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
        inputs = torch.from_numpy(sums), torch.from_numpy(sizes)
        return [
            output.numpy()
            for output in apply_projection_head(*inputs, tensors, torch, torch.nn.functional.gelu)
        ]

    def measure_encoding() -> tuple[float, np.ndarray]:
        rate = len(reads) / measure_min_seconds(5, lambda: encode_sequences(reads, model, RUNTIME))
        return rate, encode_sequences(reads, model, RUNTIME)

    numpy_rate, vectors = measure_encoding()
    assert "torch" not in sys.modules, "Run this part first, or alone."
    import torch

    with (
        mock.patch.object(kmer, "apply_projection_head", apply_torch_head),
        RUNTIME.use_torch_device(1),
    ):
        torch_rate, expected = measure_encoding()
    print(
        f"V4 reads a second, with no screen: {numpy_rate:,.0f} in numpy, {torch_rate:,.0f} in torch"
    )
    print(f"The largest difference between their vectors: {np.abs(vectors - expected).max():.1e}")


if __name__ == "__main__":
    run_parts(benchmark_without_torch, benchmark_embedding, benchmark_identity)
