"""Training the k-mer model.

Every view of a reference sequence, whichever region it covers, is labeled with the full-length
identity to the other references in the batch. Reads of one taxon thus get similar vectors across
regions.
"""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np
import torch

from ..base.runtime import Runtime, create_progress_bar
from ..encoders.encoder import Encoder
from ..encoders.kmer import KmerModel, apply_projection_head, build_token_lookup
from ..sequences.kmers import count_kmer_prevalence, extract_distinct_kmers
from ..sequences.packed import Sequences
from .augmentation import NeighborIndex, simulate_reads
from .calibration import build_history_entry, calibrate_model
from .corpus import prepare_corpus
from .embedding_table import BatchLookup, EmbeddingTable
from .losses import CROP_WEIGHT, DISTANCE_WEIGHT, compute_distance_loss, compute_neighbor_loss
from .settings import KmerSettings

_FALLBACK_K = 8
_HIDDEN_SIZE = 768
_COARSE_WEIGHT = 0.75
_FULL_LENGTH_FRACTION = 0.3
_KMER_DROPOUT = 0.05
_TABLE_LEARNING_RATE = 0.003
_HEAD_LEARNING_RATE = 0.002


def train_kmer_encoder(sequences: Sequences, settings: KmerSettings, runtime: Runtime) -> Encoder:
    """Train a k-mer model on `sequences`, and return the calibrated encoder."""
    start_time = time.monotonic()
    rng = np.random.default_rng(settings.seed)
    runtime.resolve_device()  # Fail on a missing GPU before the slow steps.
    references, data_summary = prepare_corpus(sequences, rng)
    model, losses = fit_kmer_model(
        references, NeighborIndex.from_references(references, rng, runtime), settings, rng, runtime
    )
    curves = {"training loss": list(enumerate(losses, 1))}
    history = [
        build_history_entry(
            "k-mer training", data_summary, vars(settings), curves, start_time, runtime
        )
    ]
    return calibrate_model(model, history, references, settings.landmarks, settings.seed, runtime)


def fit_kmer_model(
    references: Sequences,
    neighbor_index: NeighborIndex,
    settings: KmerSettings,
    rng: np.random.Generator,
    runtime: Runtime,
) -> tuple[KmerModel, list[float]]:
    """Return the model trained on `references`, and the loss at each step."""
    prevalence = count_kmer_prevalence(references, settings.k)
    vocabulary = np.argsort(-prevalence, kind="stable")[: settings.vocab_size]
    vocabulary = vocabulary[prevalence[vocabulary] > 1]
    fallback_k = min(_FALLBACK_K, settings.k - 2)
    token_lookup = build_token_lookup(vocabulary, settings.k, fallback_k)
    losses = []
    with (
        runtime.use_torch_device() as device,
        create_progress_bar("Training", settings.steps, "steps") as progress_bar,
    ):
        table = EmbeddingTable(len(vocabulary) + 4**fallback_k, settings.width, rng, device)
        weights = _initialize_head_weights(settings, rng, device)
        optimizer = torch.optim.AdamW(
            weights.values(), betas=(0.9, 0.99), weight_decay=0.05, fused=True
        )

        def sample_batch(step: int) -> _Batch:
            batch_rng = np.random.default_rng([settings.seed, step])
            recombinants, identity = neighbor_index.sample_recombinants(
                references, neighbor_index.sample_batch(batch_rng, settings.batch_size), batch_rng
            )
            reads, is_full_length = simulate_reads(
                recombinants,
                np.tile(np.arange(len(recombinants)), 2),
                _FULL_LENGTH_FRACTION,
                batch_rng,
            )
            read_tokens = extract_distinct_kmers(reads, settings.k, token_lookup)
            retained_tokens = read_tokens.filter_items(
                batch_rng.integers(256, size=len(read_tokens.items), dtype=np.uint8)
                >= 256 * _KMER_DROPOUT
            )
            batch_tensors = (
                _to_tensor(array, device)
                for array in (np.diff(read_tokens.offsets), is_full_length, identity)
            )
            return _Batch(table.build_lookup(retained_tokens), *batch_tensors)

        # Prefetch batches in threads; otherwise a GPU would be idle most of the time.
        for step, batch in enumerate(runtime.map(sample_batch, range(settings.steps))):
            token_sums = table.sum_token_vectors(batch.lookup).requires_grad_()
            coarse_vectors, fine_vectors = apply_projection_head(
                token_sums, batch.token_counts, weights, torch, torch.nn.functional.gelu
            )
            loss = _compute_loss(
                coarse_vectors, fine_vectors, batch.identity.repeat(2, 2), batch.is_full_length
            )
            loss.backward()
            rate_factor = _compute_rate_factor(step, settings.steps)
            optimizer.param_groups[0]["lr"] = rate_factor * _HEAD_LEARNING_RATE
            optimizer.step()
            optimizer.zero_grad()
            table.apply_gradient(batch.lookup, token_sums.grad, rate_factor * _TABLE_LEARNING_RATE)
            losses.append(loss.detach())
            progress_bar.update()
    trained_weights = {name: weight.detach().cpu().numpy() for name, weight in weights.items()}
    token_vectors = table.token_vectors.cpu().numpy()
    model = KmerModel.from_trained_weights(
        vocabulary, token_vectors, trained_weights, settings.k, fallback_k, _COARSE_WEIGHT
    )
    return model, torch.stack(losses).tolist()


class _Batch(NamedTuple):
    """Two views of each reference: all first views, then all second views."""

    lookup: BatchLookup
    token_counts: torch.Tensor  # Distinct k-mers of each view, before dropout.
    is_full_length: torch.Tensor
    identity: torch.Tensor  # Shape (references, references).


def _compute_loss(
    coarse_vectors: torch.Tensor,
    fine_vectors: torch.Tensor,
    identity: torch.Tensor,
    is_full_length: torch.Tensor,
) -> torch.Tensor:
    """Return the distance loss of the combined vectors plus the neighbor loss of the fine ones."""
    fine_cosine = _GramMatrix.apply(fine_vectors)
    cosine = torch.lerp(fine_cosine, _GramMatrix.apply(coarse_vectors), _COARSE_WEIGHT)
    distance_term = compute_distance_loss(cosine, identity, is_full_length.clamp(min=CROP_WEIGHT))
    neighbor_term = compute_neighbor_loss(fine_cosine, identity)
    return DISTANCE_WEIGHT * distance_term + neighbor_term


class _GramMatrix(torch.autograd.Function):
    """`vectors @ vectors.T`, with one product in the backward pass instead of autograd's two."""

    @staticmethod
    def forward(
        context: torch.autograd.function.FunctionCtx, vectors: torch.Tensor
    ) -> torch.Tensor:
        context.save_for_backward(vectors)
        return vectors @ vectors.T

    @staticmethod
    def backward(context, gradient: torch.Tensor) -> torch.Tensor:  # type: ignore[no-untyped-def]
        return (gradient + gradient.T) @ context.saved_tensors[0]


def _initialize_head_weights(
    settings: KmerSettings, rng: np.random.Generator, device: torch.device
) -> dict[str, torch.Tensor]:
    """Return random weights and zero biases for the projection head."""
    input_size = settings.width + 1
    output_size = settings.width // 2
    concatenated_size = input_size + _HIDDEN_SIZE
    arrays = {
        "hidden": rng.standard_normal((_HIDDEN_SIZE, input_size)) / math.sqrt(input_size),
        "hidden_bias": np.zeros(_HIDDEN_SIZE),
        "output": rng.standard_normal((output_size, concatenated_size))
        / math.sqrt(concatenated_size),
        "bias": np.zeros(output_size),
    }
    return {name: _to_tensor(array, device).requires_grad_() for name, array in arrays.items()}


def _compute_rate_factor(step: int, step_count: int) -> float:
    """Return the learning rate's multiplier at `step`: a short warm-up, then linear decay."""
    return min((step + 1) / min(50, step_count), 1) * (1 - step / step_count)


def _to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(array).to(device, torch.float32)
