"""Pretraining a RoBERTa on masked tokens."""

import time

import numpy as np
import torch
from transformers import RobertaConfig, RobertaForMaskedLM

from ..base.runtime import Runtime
from ..encoders.encoder import Encoder
from ..encoders.model_directory import replace_weights
from ..encoders.transformer import TransformerModel
from ..sequences.packed import Sequences
from ..tokenizers.huggingface import (
    MASK_TOKEN_ID,
    PAD_TOKEN_ID,
    SPECIAL_TOKENS,
    to_huggingface_json,
)
from ..tokenizers.tokenizer import Tokenizer
from .calibration import build_history_entry, calibrate_model
from .checkpoint import Checkpoint
from .corpus import prepare_corpus
from .loop import pad_windows, run_training_loop, split_training_validation
from .settings import PretrainSettings


def pretrain_transformer(
    sequences: Sequences,
    tokenizer: Tokenizer,
    settings: PretrainSettings,
    runtime: Runtime,
    checkpoint: Checkpoint | None = None,
) -> Encoder:
    """Train a masked language model on `sequences`, and return the calibrated encoder."""
    start_time = time.monotonic()
    references, data_summary = prepare_corpus(sequences, np.random.default_rng(settings.seed))
    model, network = initialize_transformer(tokenizer, settings)

    def compute_loss(
        indices: np.ndarray, rng: np.random.Generator, device: torch.device
    ) -> torch.Tensor:
        batch = references.take(
            rng.choice(indices, min(settings.batch_size, len(indices)), replace=False)
        )
        seed = int(rng.integers(2**31)) if settings.sample_tokens and network.training else None
        tokens = [
            token_ids + len(SPECIAL_TOKENS)
            for token_ids in tokenizer.encode(batch, seed).split_rows()
        ]
        windows, sequence_indices = model.split_into_windows(tokens)
        # Sample one window per sequence, so that batch size is independent of sequence length.
        order = rng.permutation(len(windows))
        window_indices = order[np.unique(sequence_indices[order], return_index=True)[1]]
        inputs = pad_windows([windows[index] for index in window_indices], PAD_TOKEN_ID, device)
        is_masked, target_ids = _mask_tokens(
            inputs["input_ids"], settings.mask_share, len(tokenizer), rng
        )
        hidden_states = network.roberta(**inputs).last_hidden_state
        return torch.nn.functional.cross_entropy(
            network.lm_head(hidden_states[is_masked]), target_ids
        )

    training_indices, validation_indices = split_training_validation(len(references), settings)
    state = run_training_loop(
        network, compute_loss, (training_indices, validation_indices), settings, runtime, checkpoint
    )
    data_summary |= {
        "tokenizer": tokenizer.format_label(),
        "held out": len(validation_indices),
        "ended by": state.stop_reason,
    }
    history = [
        build_history_entry(
            "masked-token pretraining",
            data_summary,
            vars(settings),
            state.curves,
            start_time,
            runtime,
        )
    ]
    model = replace_weights(model, network.roberta.state_dict())
    return calibrate_model(model, history, references, settings.landmarks, settings.seed, runtime)


def initialize_transformer(
    tokenizer: Tokenizer, settings: PretrainSettings
) -> tuple[TransformerModel, RobertaForMaskedLM]:
    """Return a randomly initialized model, and the torch network with the same weights."""
    if settings.width % settings.heads:
        raise ValueError(
            f"width ({settings.width}) must be a multiple of heads ({settings.heads})."
        )
    config = {
        "vocab_size": len(SPECIAL_TOKENS) + len(tokenizer),
        "hidden_size": settings.width,
        "num_hidden_layers": settings.layers,
        "num_attention_heads": settings.heads,
        "intermediate_size": settings.feed_forward,
        "max_position_embeddings": settings.positions,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-5,
        "pad_token_id": PAD_TOKEN_ID,
        "hidden_dropout_prob": settings.dropout,
        "attention_probs_dropout_prob": settings.dropout,
    }
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        network = RobertaForMaskedLM(RobertaConfig(**config))
    tokenizer_json = "" if tokenizer.k else to_huggingface_json(tokenizer)
    weightless_model = TransformerModel(
        {"model_type": "roberta", **config}, {}, settings.positions - 2, tokenizer_json, tokenizer.k
    )
    return replace_weights(weightless_model, network.roberta.state_dict()), network


def _mask_tokens(
    tokens: torch.Tensor, mask_fraction: float, vocab_size: int, rng: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Mask `tokens`, of shape (batch, length), in place as BERT does.

    Return the boolean mask of the selected positions, and their original token ids. `vocab_size`
    excludes the special tokens.
    """
    selection_draws, replacement_draws = torch.from_numpy(
        rng.random((2, *tokens.shape), np.float32)
    ).to(tokens.device)
    selection_draws[tokens < len(SPECIAL_TOKENS)] = 2
    is_masked = selection_draws <= selection_draws.min().clamp(min=mask_fraction)
    target_ids = tokens[is_masked]
    random_tokens = torch.from_numpy(rng.integers(vocab_size, size=tokens.shape)).to(tokens.device)
    replacements = torch.where(
        replacement_draws < 0.8, MASK_TOKEN_ID, random_tokens + len(SPECIAL_TOKENS)
    )
    tokens.copy_(torch.where(is_masked & (replacement_draws < 0.9), replacements, tokens))
    return is_masked, target_ids
