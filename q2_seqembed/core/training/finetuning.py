"""Fine-tuning a transformer, so that cosine similarity tracks sequence identity."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss

from ..alignment.exact import align_pairs
from ..base.messages import format_count, format_examples
from ..base.runtime import Runtime
from ..base.vectors import normalize_rows
from ..encoders.embedding import apply_marker_filter, encode_sequences
from ..encoders.encoder import Encoder
from ..encoders.model_directory import replace_weights, require_transformer, to_sentence_transformer
from ..encoders.transformer import TransformerModel
from ..sequences.marker_filter import PASSED
from ..sequences.packed import Sequences
from .augmentation import NeighborIndex, simulate_reads
from .calibration import build_history_entry, calibrate_model, orient_to_encoder_strand
from .checkpoint import Checkpoint
from .corpus import prepare_corpus
from .loop import pad_windows, run_training_loop, split_training_validation
from .losses import (
    CROP_WEIGHT,
    DISTANCE_WEIGHT,
    IDENTITY_SLOPE,
    compute_distance_loss,
    compute_neighbor_loss,
)
from .settings import FinetuneSettings

_TEACHER_SAMPLE_SIZE = 10_000
_WINDOW_BATCH_SIZE = {"cpu": 8}


def finetune_transformer(
    encoder: Encoder,
    sequences: Sequences,
    distances: pd.DataFrame | None,
    teacher: Encoder | None,
    settings: FinetuneSettings,
    runtime: Runtime,
    checkpoint: Checkpoint | None = None,
) -> Encoder:
    """Fine-tune `encoder` on `sequences`, and return it calibrated.

    `distances`, square and labeled by sequence id, replaces identity as the target. `teacher` adds
    a distillation loss.
    """
    start_time = time.monotonic()
    rng = np.random.default_rng(settings.seed)
    model = require_transformer(encoder, "fine-tuned")
    references, data_summary = prepare_corpus(sequences, rng)
    references = orient_to_encoder_strand(references, encoder, runtime)
    target_similarities = (
        None
        if distances is None
        else _distances_to_similarities(distances, references, settings.objective)
    )
    network = to_sentence_transformer(model).train()
    training_indices, validation_indices = split_training_validation(len(references), settings)
    embed_with_teacher = None
    if teacher:
        embed_with_teacher = _build_teacher_embedder(
            teacher, references.take(training_indices), model.dimensions, runtime
        )
    task = _FinetuningTask(
        model, network, references, target_similarities, embed_with_teacher, settings, rng, runtime
    )
    state = run_training_loop(
        network,
        task.compute_loss,
        (training_indices, validation_indices),
        settings,
        runtime,
        checkpoint,
    )
    data_summary |= {
        "labels": "identity" if distances is None else "the given distances",
        "teacher": teacher.fingerprint if teacher else "none",
        "held out": len(validation_indices),
        "ended by": state.stop_reason,
    }
    history = [
        *encoder.history,
        build_history_entry(
            "fine-tuning", data_summary, vars(settings), state.curves, start_time, runtime
        ),
    ]
    model = replace_weights(model, network[0].auto_model.state_dict())
    return calibrate_model(model, history, references, settings.landmarks, settings.seed, runtime)


@dataclass
class _FinetuningTask:
    """Batch sampling and the loss for one fine-tuning run."""

    model: TransformerModel
    network: SentenceTransformer
    references: Sequences
    target_similarities: np.ndarray | None  # Shape (references, references); None for identity.
    embed_with_teacher: Callable[[Sequences], np.ndarray] | None
    settings: FinetuneSettings
    rng: np.random.Generator
    runtime: Runtime

    def __post_init__(self) -> None:
        self.neighbor_index = None
        if self.target_similarities is None and self.settings.objective != "cosine":
            self.neighbor_index = NeighborIndex.from_references(
                self.references, self.rng, self.runtime
            )

    def compute_loss(
        self, indices: np.ndarray, rng: np.random.Generator, device: torch.device
    ) -> torch.Tensor:
        """Return the loss of one batch sampled from the references at `indices`."""
        batch_indices = self._sample_batch(indices, rng)
        reads = self.references.take(batch_indices)
        is_full_length = np.ones(len(batch_indices), bool)
        if self.settings.crop_share:
            reads, is_full_length = simulate_reads(
                self.references, batch_indices, 1 - self.settings.crop_share, rng
            )
        vectors = self._embed_reads(reads, device)
        # Half precision cannot resolve the cosine similarities of near neighbors.
        with torch.autocast(device.type, enabled=False):
            loss = self._compute_objective(vectors, batch_indices, is_full_length)
            if self.embed_with_teacher:
                teacher_vectors = torch.from_numpy(self.embed_with_teacher(reads)).to(device)
                loss = loss + 1 - (vectors * teacher_vectors).sum(dim=1).mean()
        return loss

    def _sample_batch(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sample an even number of `indices`.

        For the ranking objective, the second half are neighbors of the first.
        """
        batch_indices = rng.choice(
            indices, min(self.settings.batch_size, len(indices)) // 2 * 2, replace=False
        )
        if self.settings.objective == "ranking":
            anchor_indices = batch_indices[: len(batch_indices) // 2]
            if self.neighbor_index:
                candidates = self.neighbor_index.neighbor_indices[anchor_indices]
            else:
                assert self.target_similarities is not None
                candidates = np.argsort(-self.target_similarities[anchor_indices], axis=1)[:, 1:9]
            for position, neighbor_indices in enumerate(candidates, len(anchor_indices)):
                if len(eligible_indices := neighbor_indices[np.isin(neighbor_indices, indices)]):
                    batch_indices[position] = rng.choice(eligible_indices)
        return batch_indices

    def _compute_objective(
        self, vectors: torch.Tensor, batch_indices: np.ndarray, is_full_length: np.ndarray
    ) -> torch.Tensor:
        """Return the loss of `settings.objective` for `vectors`, of shape (batch, dimensions)."""

        def to_tensor(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(array).to(vectors.device, torch.float32)

        if self.settings.objective == "cosine":
            first_indices, second_indices = np.split(batch_indices, 2)
            if self.target_similarities is None:
                identity = align_pairs(
                    self.references, self.references, first_indices, second_indices
                ).identity
            else:
                identity = self.target_similarities[first_indices, second_indices]
            pair_loss = CosineSimilarityLoss(self.network)
            return pair_loss.compute_loss_from_embeddings(
                list(vectors.chunk(2)), to_tensor(identity)
            )
        if self.neighbor_index:
            identity = self.neighbor_index.compute_identity(batch_indices)
        else:
            assert self.target_similarities is not None
            identity = self.target_similarities[np.ix_(batch_indices, batch_indices)]
        cosine = vectors @ vectors.T
        weights = to_tensor(is_full_length).clamp(min=CROP_WEIGHT)
        loss = DISTANCE_WEIGHT * compute_distance_loss(cosine, to_tensor(identity), weights)
        if self.settings.objective == "ranking":
            loss = loss + compute_neighbor_loss(cosine, to_tensor(identity))
        return loss

    def _embed_reads(self, reads: Sequences, device: torch.device) -> torch.Tensor:
        """Return unit vectors of shape (reads, dimensions), pooled over windows as at inference."""
        windows, read_indices = self.model.tokenize_windows(reads)
        lengths = np.array([len(window) for window in windows])
        read_sums = torch.zeros(len(reads), self.model.dimensions, device=device)
        order = np.argsort(lengths, kind="stable")
        batch_size = _WINDOW_BATCH_SIZE.get(device.type, 256)
        # Batch windows by length, to minimize padding.
        for window_indices in np.split(order, range(batch_size, len(order), batch_size)):
            inputs = pad_windows(
                [windows[index] for index in window_indices],
                self.model.config["pad_token_id"],
                device,
            )
            window_means = self.network[1](self.network[0](inputs))["sentence_embedding"].float()
            window_sums = window_means * inputs["attention_mask"].sum(dim=1, keepdim=True)
            read_sums = read_sums.index_add(
                0, torch.from_numpy(read_indices[window_indices]).to(device), window_sums
            )
        return torch.nn.functional.normalize(read_sums)


def _distances_to_similarities(
    distances: pd.DataFrame, references: Sequences, objective: str
) -> np.ndarray:
    """Return one minus the scaled `distances`, with shape (references, references).

    The scale fits the range of cosine similarities that `objective` can reach.
    """
    ids = pd.Index(references.ids)
    if len(missing_ids := ids[~ids.isin(distances.index)]):
        raise ValueError(
            f"The distance matrix lacks {format_count(len(missing_ids), 'sequence')}: "
            f"{format_examples(missing_ids)}. Filter sequences to the ids in distances."
        )
    values = distances.loc[ids, ids].to_numpy(np.float32)
    if not np.isfinite(values).all() or values.min() < 0 or values.max() == 0:
        raise ValueError(
            f"distances ranges from {values.min():g} to {values.max():g}. Values must be finite, "
            "non-negative, and not all zero: check the step that made the matrix."
        )
    if objective == "cosine":
        return np.asarray(1 - values / max(values.max(), 1))
    return np.asarray(
        1 - values * min(IDENTITY_SLOPE / values.mean(), 2 * IDENTITY_SLOPE / values.max())
    )


def _build_teacher_embedder(
    teacher: Encoder, references: Sequences, dimensions: int, runtime: Runtime
) -> Callable[[Sequences], np.ndarray]:
    """Return a function from reads to distillation targets, of shape (reads, dimensions).

    The targets are the vectors of `teacher`, projected onto their first `dimensions` principal axes
    and normalized.
    """
    sample = references.take(
        np.arange(0, len(references), len(references) // _TEACHER_SAMPLE_SIZE + 1)
    )
    filter_result = apply_marker_filter(sample, teacher.required_calibration.marker_filter, runtime)
    if (passing_fraction := (filter_result.status == PASSED).mean()) < 0.5:
        raise ValueError(
            f"Only {passing_fraction:.0%} of sequences pass the marker filter of teacher. "
            "Pass a teacher for their marker, or omit teacher."
        )
    is_reversed = filter_result.reverse.mean() > 0.5
    vectors = encode_sequences(filter_result.extract_passed(sample), teacher.model, runtime).astype(
        float
    )
    axes = np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1][:, :dimensions]
    axes = np.pad(axes, [(0, 0), (0, dimensions - axes.shape[1])]).astype(np.float32)
    embed = teacher.model.build_embedder()
    return lambda reads: normalize_rows(
        embed(reads.reverse_complement() if is_reversed else reads) @ axes
    )
