"""A BERT-family transformer with mean pooling."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..base.extras import require_train_extra
from ..base.storage import Bundle, require_valid
from ..base.vectors import normalize_rows
from ..sequences.packed import Sequences
from ..tokenizers.tokenizer import MAX_KMER_LENGTH

if TYPE_CHECKING:
    from tokenizers import Tokenizer as FastTokenizer

_EMBEDDING_SIZE_KEYS = {
    "word": "vocab_size",
    "position": "max_position_embeddings",
    "token_type": "type_vocab_size",
}
_ATTENTION_PROJECTIONS = ("self.query", "self.key", "self.value", "output.dense")


def get_max_input_length(config: dict[str, Any]) -> int:
    """Return the maximum input length in tokens. RoBERTa's positions start after `pad_token_id`."""
    position_offset = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
    return int(config["max_position_embeddings"] - position_offset)


@dataclass(frozen=True, eq=False)
class TransformerModel:
    """A transformer whose `config` and `weights` use the names of the transformers library.

    The tokens come from `tokenizer`, the text of a `tokenizer.json`, or else are `k`-mers. A
    sequence of more than `window` tokens is split into equal windows, and pooled over all of them.
    """

    name: ClassVar[str] = "transformer"
    uses_torch: ClassVar[bool] = True

    config: dict[str, Any]
    weights: Mapping[str, np.ndarray]
    window: int  # Maximum tokens per input, including the start and end tokens.
    tokenizer: str = ""
    k: int = 0

    @property
    def dimensions(self) -> int:
        return int(self.config["hidden_size"])

    def tokenize_windows(self, sequences: Sequences) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the token windows of `sequences`, and each window's sequence index."""
        if self.k:
            from ..sequences.kmers import extract_kmers
            from ..tokenizers.huggingface import SPECIAL_TOKENS

            token_lists = [
                token_ids + len(SPECIAL_TOKENS)
                for token_ids in extract_kmers(sequences, self.k).split_rows()
            ]
        else:
            texts = list(sequences.iter_strings())
            token_lists = [
                encoding.ids
                for encoding in self._fast_tokenizer.encode_batch_fast(
                    texts, add_special_tokens=False
                )
            ]
        return self.split_into_windows(token_lists)

    def split_into_windows(self, token_lists: list[Any]) -> tuple[list[np.ndarray], np.ndarray]:
        """Split each of `token_lists` into windows, and add the start and end tokens to each.

        Return the windows, and each window's index in `token_lists`.
        """
        start_token_id, end_token_id = self._boundary_token_ids
        splits = [
            np.array_split(token_ids, max(-(-len(token_ids) // (self.window - 2)), 1))
            for token_ids in token_lists
        ]
        windows = [
            np.concatenate([[start_token_id], window_token_ids, [end_token_id]]).astype(np.int64)
            for split in splits
            for window_token_ids in split
        ]
        return windows, np.repeat(np.arange(len(token_lists)), [len(split) for split in splits])

    def build_embedder(self, device: str = "cpu") -> Callable[[Sequences], np.ndarray]:
        """Return a function from sequences to unit vectors of shape (sequences, dimensions)."""
        from ._attention import TransformerNetwork

        network = TransformerNetwork(self.config, self.weights, device)

        def embed(sequences: Sequences) -> np.ndarray:
            windows, sequence_indices = self.tokenize_windows(sequences)
            hidden_state_sums = np.zeros((len(sequences), self.dimensions), np.float32)
            np.add.at(hidden_state_sums, sequence_indices, network.sum_hidden_states(windows))
            return normalize_rows(hidden_state_sums)

        return embed

    @cached_property
    def _fast_tokenizer(self) -> FastTokenizer:
        from tokenizers import Tokenizer as FastTokenizer

        tokenizer = FastTokenizer.from_str(self.tokenizer)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def _boundary_token_ids(self) -> list[int]:
        from ..tokenizers.huggingface import END_TOKEN_ID, START_TOKEN_ID

        return (
            [START_TOKEN_ID, END_TOKEN_ID] if self.k else list(self._fast_tokenizer.encode("").ids)
        )

    def validate_consistency(self) -> None:
        """Raise `ValueError` unless the config, weights, window and tokenizer are consistent."""
        from ..tokenizers.huggingface import SPECIAL_TOKENS

        config = self.config
        bundle = Bundle(arrays=dict(self.weights))
        width = self.dimensions
        intermediate_size = config["intermediate_size"]
        for table, size_key in _EMBEDDING_SIZE_KEYS.items():
            bundle.get_array(
                f"embeddings.{table}_embeddings.weight", np.float32, config[size_key], width
            )
        linear_shapes = {f"attention.{name}": (width, width) for name in _ATTENTION_PROJECTIONS}
        linear_shapes |= {
            "intermediate.dense": (intermediate_size, width),
            "output.dense": (width, intermediate_size),
        }
        layer_shapes = linear_shapes | dict.fromkeys(
            ["attention.output.LayerNorm", "output.LayerNorm"], (width,)
        )
        layers = range(config["num_hidden_layers"])
        shapes = {
            f"encoder.layer.{layer}.{name}": shape
            for layer in layers
            for name, shape in layer_shapes.items()
        }
        for name, shape in {"embeddings.LayerNorm": (width,), **shapes}.items():
            bundle.get_array(f"{name}.weight", np.float32, *shape)
            bundle.get_array(f"{name}.bias", np.float32, shape[0])
        require_valid(self.k in range(MAX_KMER_LENGTH + 1), f"its k is {self.k}")
        token_count = (
            len(SPECIAL_TOKENS) + 4**self.k if self.k else self._fast_tokenizer.get_vocab_size()
        )
        require_valid(
            token_count <= config["vocab_size"],
            f"its tokenizer has {token_count} tokens, but vocab_size is {config['vocab_size']}",
        )
        require_valid(
            2 < self.window <= get_max_input_length(config), f"its window is {self.window} tokens"
        )
        require_valid(
            len(self._boundary_token_ids) == 2, "its tokenizer must add one start and one end token"
        )
        require_valid(
            all(np.isfinite(weight).all() for weight in self.weights.values()),
            "a weight is not finite",
        )

    def to_bundle(self) -> Bundle:
        fields = {"config": json.loads(json.dumps(self.config)), "window": self.window, "k": self.k}
        files = {"tokenizer.json": self.tokenizer.encode()} if self.tokenizer else {}
        return Bundle(fields, dict(self.weights), files=files)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> TransformerModel:
        require_train_extra("A transformer encoder", "torch", "tokenizers")
        tokenizer = bundle.files.get("tokenizer.json", b"").decode()
        model = cls(weights=bundle.arrays, tokenizer=tokenizer, **bundle.fields)
        model.validate_consistency()
        return model
