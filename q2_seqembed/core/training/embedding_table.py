"""A trainable k-mer embedding table with sparse updates.

Autograd's gradient of `embedding_bag` and a dense optimizer would dominate each step's time.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from ..base.compiled import compiled
from ..sequences.packed import RaggedArray

_ROW_BATCH_SIZE = {"cpu": 8192}  # Sized for the CPU cache; a GPU updates all rows at once.
_INITIAL_STD = 0.02

_RaggedTensor = tuple[torch.Tensor, torch.Tensor]  # Items and offsets.


class BatchLookup(NamedTuple):
    """A batch's tokens on the device.

    `read_tokens` has the token ids of each read. Each of `inverted_blocks` has a block of the token
    ids that occur, and the indices of the reads that contain each.
    """

    read_tokens: _RaggedTensor
    inverted_blocks: list[tuple[torch.Tensor, _RaggedTensor]]


class EmbeddingTable:
    """Token vectors, trained by RMSprop with one scale per row. Only a batch's rows are updated."""

    def __init__(self, row_count: int, width: int, rng: np.random.Generator, device: torch.device):
        values = _INITIAL_STD * rng.standard_normal((row_count, width), np.float32)
        self.token_vectors = torch.from_numpy(values).to(device)
        self.mean_squares = torch.zeros(row_count, device=device)
        self.update_counts = torch.zeros(row_count, device=device)

    def build_lookup(self, read_tokens: RaggedArray) -> BatchLookup:
        """Index `read_tokens` on the device. It reads no weights, so it can be prefetched."""
        device = self.token_vectors.device

        def to_device(items: np.ndarray, offsets: np.ndarray) -> _RaggedTensor:
            device_offsets = torch.from_numpy(offsets).to(device, torch.int32)
            return torch.from_numpy(items).to(device), device_offsets

        present_tokens, read_indices, offsets = _build_inverted_index(
            *read_tokens, len(self.token_vectors)
        )
        block_size = _ROW_BATCH_SIZE.get(device.type, len(self.token_vectors))
        blocks = []
        for start in range(0, len(present_tokens), block_size):
            token_ids = present_tokens[start : start + block_size]
            block_offsets = offsets[start : start + block_size + 1]
            block_reads = to_device(
                read_indices[block_offsets[0] : block_offsets[-1]], block_offsets - block_offsets[0]
            )
            blocks.append((torch.from_numpy(token_ids).to(device), block_reads))
        return BatchLookup(to_device(*read_tokens), blocks)

    def sum_token_vectors(self, lookup: BatchLookup) -> torch.Tensor:
        """Return the sum of each read's token vectors, with shape (reads, width)."""
        return _sum_rows(self.token_vectors, *lookup.read_tokens)

    def apply_gradient(
        self, lookup: BatchLookup, gradient: torch.Tensor, learning_rate: float
    ) -> None:
        """Update the batch's rows. `gradient` is that of `sum_token_vectors`: (reads, width)."""
        for token_ids, block_reads in lookup.inverted_blocks:
            update = _sum_rows(gradient, *block_reads)
            mean_square = torch.linalg.vector_norm(update, dim=1).square() / update.shape[1]
            self.update_counts[token_ids] = update_counts = self.update_counts[token_ids] + 1
            mean_squares = torch.lerp(
                self.mean_squares[token_ids],
                mean_square,
                update_counts.reciprocal().clamp(min=0.01),
            )
            self.mean_squares[token_ids] = mean_squares
            update.mul_(-learning_rate * (mean_squares + 1e-20).rsqrt()[:, None])
            self.token_vectors.index_copy_(
                0, token_ids, update.add_(self.token_vectors.index_select(0, token_ids))
            )


def _sum_rows(rows: torch.Tensor, items: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return embedding_bag(items, rows, offsets, mode="sum", include_last_offset=True)


@compiled
def _build_inverted_index(
    token_ids: np.ndarray, offsets: np.ndarray, vocab_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the token ids that occur, and the reads that contain each as indices and offsets."""
    counts = np.bincount(token_ids, minlength=vocab_size)
    write_positions = np.cumsum(counts) - counts
    present_tokens = np.flatnonzero(counts)
    token_offsets = np.append(write_positions[present_tokens], len(token_ids))
    read_indices = np.empty(len(token_ids), np.int32)
    for read_index in range(len(offsets) - 1):
        for token_id in token_ids[offsets[read_index] : offsets[read_index + 1]]:
            read_indices[write_positions[token_id]] = read_index
            write_positions[token_id] += 1
    return present_tokens, read_indices, token_offsets
