"""The k-mer model: a sum of learned k-mer vectors, passed through one small network."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from ..base.storage import Bundle, require_valid
from ..sequences.packed import Sequences

Array = Any  # A numpy array or a torch tensor.

_WEIGHT_NAMES = ("hidden", "hidden_bias", "output", "bias")


def build_token_lookup(vocabulary: np.ndarray, k: int, fallback_k: int) -> np.ndarray:
    """Return the token id (the row in the embedding table) of each k-mer, shape (4**k,).

    A k-mer that is not in `vocabulary` gets the id of its central `fallback_k` bases. So the k-mers
    of a taxon unlike any in training still contribute, at a lower resolution.
    """
    suffix_length = (k - fallback_k) // 2  # The number of bases after the central fallback k-mer.
    fallback_ids = np.arange(4**fallback_k, dtype=np.int32) + np.int32(len(vocabulary))
    token_ids = np.tile(
        fallback_ids.repeat(4**suffix_length), 4 ** (k - fallback_k - suffix_length)
    )
    token_ids[vocabulary] = np.arange(len(vocabulary))
    return token_ids


def apply_projection_head(
    bag_sums: Array,
    bag_sizes: Array,
    weights: Mapping[str, Array],
    array_module: ModuleType,
    gelu: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """Return the coarse and the fine unit vectors, each with one row per bag of k-mers.

    `bag_sums` has shape (bags, width), and `bag_sizes` shape (bags,). `array_module` is torch in
    training and numpy in inference, so only operations that both have are used. The fine vector
    bypasses the network, which would blur how much of a short sequence a longer one contains.
    """

    def compute_squared_norms(rows: Array) -> Array:
        return array_module.einsum("ij,ij->i", rows, rows)[:, None]

    def normalize_rows(rows: Array) -> Array:
        return rows * compute_squared_norms(rows).clip(min=1e-24) ** -0.5

    bag_sizes = bag_sizes.clip(min=1)[:, None]
    width = bag_sums.shape[1]
    centred = bag_sums - array_module.einsum("ij->i", bag_sums)[:, None] / width
    # The layer norm of sums / sqrt(sizes).
    fine = centred * (compute_squared_norms(centred) / width + 1e-5 * bag_sizes) ** -0.5
    bag_features = array_module.hstack([fine, 2 * (array_module.log(bag_sizes) - 6)])
    hidden = bag_features @ weights["hidden"].T
    hidden += weights["hidden_bias"]
    skip_weights, hidden_weights = (
        weights["output"][:, : width + 1],
        weights["output"][:, width + 1 :],
    )
    coarse = bag_features @ skip_weights.T + gelu(hidden) @ hidden_weights.T + weights["bias"]
    return normalize_rows(coarse), normalize_rows(fine)


@dataclass(frozen=True, eq=False)
class KmerModel:
    """A k-mer model whose vector concatenates a coarse and a fine component.

    The coarse component tracks sequence identity, and the fine one separates close neighbours.
    """

    name: ClassVar[str] = "kmer"
    uses_torch: ClassVar[bool] = False  # A GPU would save only a seventh of the run time.

    k: int
    fallback_k: int
    coarse_weight: float  # The coarse component's weight in the cosine similarity, from 0 to 1.
    arrays: dict[str, np.ndarray]

    @classmethod
    def from_trained_weights(
        cls,
        vocabulary: np.ndarray,
        embedding_table: np.ndarray,
        weights: Mapping[str, np.ndarray],
        k: int,
        fallback_k: int,
        coarse_weight: float,
    ) -> KmerModel:
        """Build a model from trained weights, rounded so that saving it changes no vector.

        `embedding_table` has shape (len(vocabulary) + 4**fallback_k, width).
        """
        from ._quantization import quantize_table

        packed_table, scales = quantize_table(embedding_table)
        arrays = {
            "vocabulary": vocabulary.astype(np.int32),
            "table": packed_table[: len(vocabulary)],
            "fallback": packed_table[len(vocabulary) :],
            "scales": scales,
            **{name: array.astype(np.float16) for name, array in weights.items()},
        }
        return cls(k, fallback_k, coarse_weight, arrays)

    @property
    def table_width(self) -> int:
        """The number of columns in the embedding table, and in the fine vector."""
        return int(self.arrays["hidden"].shape[1]) - 1

    @property
    def dimensions(self) -> int:
        return len(self.arrays["bias"]) + self.table_width

    def build_embedder(self, device: str = "cpu") -> Callable[[Sequences], np.ndarray]:
        from ..sequences.kmers import extract_distinct_kmers
        from ..sequences.primers import trim_primers
        from ._gelu import apply_gelu_in_place
        from ._quantization import sum_quantized_rows

        token_ids = build_token_lookup(self.arrays["vocabulary"], self.k, self.fallback_k)
        packed_table = np.concatenate([self.arrays["table"], self.arrays["fallback"]])
        weights = {name: self.arrays[name].astype(np.float32) for name in _WEIGHT_NAMES}

        def embed(sequences: Sequences) -> np.ndarray:
            # Distinct k-mers, not counts: a repeat would otherwise dominate the vector.
            bags = extract_distinct_kmers(trim_primers(sequences), self.k, token_ids)
            bag_sums = sum_quantized_rows(*bags, packed_table, self.arrays["scales"])[
                :, : self.table_width
            ]
            bag_sizes = np.diff(bags.offsets).astype(np.float32)
            coarse, fine = apply_projection_head(
                bag_sums, bag_sizes, weights, np, apply_gelu_in_place
            )
            coarse *= self.coarse_weight**0.5
            fine *= (1 - self.coarse_weight) ** 0.5
            return np.hstack([coarse, fine])

        return embed

    def to_bundle(self) -> Bundle:
        fields = {"k": self.k, "fallback_k": self.fallback_k, "coarse_share": self.coarse_weight}
        return Bundle(fields, self.arrays)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> KmerModel:
        fields = bundle.fields
        model = cls(fields["k"], fields["fallback_k"], fields["coarse_share"], bundle.arrays)
        require_valid(0 <= model.fallback_k <= model.k < 16, f"its k is {model.k}")
        vocabulary_size = len(bundle.get_indices("vocabulary", 4**model.k))
        fallback_size = 4**model.fallback_k
        coarse_size, hidden_size = (
            len(bundle.get_array(name, np.floating, None)) for name in ("bias", "hidden_bias")
        )
        width = bundle.get_array("hidden", np.floating, hidden_size, None).shape[1] - 1
        bundle.get_array("table", np.uint8, vocabulary_size, -(-width // 2))
        bundle.get_array("fallback", np.uint8, fallback_size, -(-width // 2))
        bundle.get_array("scales", np.float32, vocabulary_size + fallback_size)
        bundle.get_array("output", np.floating, coarse_size, width + 1 + hidden_size)
        return model
