"""Word2Vec token vectors, averaged by smooth inverse frequency (SIF)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..base.storage import Bundle
from ..base.vectors import normalize_rows
from ..sequences.packed import Sequences
from ..tokenizers.tokenizer import Tokenizer


@dataclass(frozen=True, eq=False)
class Word2VecModel:
    """`weights` and `component` come from the training corpus, not the embedded sequences."""

    name: ClassVar[str] = "word2vec"
    uses_torch: ClassVar[bool] = False

    tokenizer: Tokenizer
    vectors: np.ndarray  # Shape (tokens, dimensions); zero for a token too rare to learn.
    weights: np.ndarray  # Each token's SIF weight a / (a + p), where p is its relative frequency.
    component: np.ndarray  # The common component to project out, shape (dimensions,).

    @property
    def dimensions(self) -> int:
        return int(self.vectors.shape[1])

    def average_token_vectors(self, sequences: Sequences) -> np.ndarray:
        """Return each sequence's SIF-weighted mean token vector, shape (sequences, dimensions)."""
        token_counts = self.tokenizer.encode(sequences).to_count_matrix(len(self.vectors))
        token_totals = np.maximum(np.asarray(token_counts.sum(axis=1)), 1)
        token_counts.data *= self.weights[token_counts.indices]
        return np.asarray(token_counts @ self.vectors / token_totals)

    def build_embedder(self, device: str = "cpu") -> Callable[[Sequences], np.ndarray]:
        from ..sequences.primers import trim_primers

        def embed(sequences: Sequences) -> np.ndarray:
            # In float64, because the residual is small relative to the removed component.
            averages = self.average_token_vectors(trim_primers(sequences)).astype(float)
            return normalize_rows(averages - np.outer(averages @ self.component, self.component))

        return embed

    def to_bundle(self) -> Bundle:
        arrays = {"vectors": self.vectors, "weights": self.weights, "component": self.component}
        return Bundle(arrays=arrays, parts={"tokenizer": self.tokenizer.to_bundle()})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Word2VecModel:
        tokenizer = Tokenizer.from_bundle(bundle.parts["tokenizer"])
        component = bundle.get_array("component", np.floating, None)
        vectors = bundle.get_array("vectors", np.floating, len(tokenizer), len(component))
        weights = bundle.get_array("weights", np.floating, len(tokenizer))
        return cls(tokenizer, vectors, weights, component)
