"""Data augmentation: recombinants of related references, crops and sequencing errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..alignment.profile import GAP, AlignmentBitPlanes, ProfileAlignment, align_to_profile
from ..base.compiled import compiled
from ..base.runtime import Runtime, create_progress_bar
from ..base.top_k import find_top_columns
from ..sequences.packed import Sequences

_NEIGHBOR_COUNT = 16
_SEARCH_BLOCK_SIZE = 100_000  # Neighbors are searched within blocks, to keep the cost linear.
_SEARCH_COLUMN_COUNT = 256
_CROP_LENGTH_RANGE = (80, 700)
_MAX_SUBSTITUTION_RATE = 0.02
_MAX_INDEL_RATE = 0.003
_RECOMBINANT_FRACTION = 0.7
_MEAN_SEGMENT_LENGTH = 24  # Mean alignment columns between possible crossovers.


@dataclass(frozen=True, eq=False)
class NeighborIndex:
    """The profile alignment of the training references, and the nearest neighbors of each."""

    alignment: ProfileAlignment
    neighbor_indices: np.ndarray  # Shape (references, neighbors), nearest first.

    @classmethod
    def from_references(
        cls, references: Sequences, rng: np.random.Generator, runtime: Runtime
    ) -> NeighborIndex:
        aligned = align_to_profile(references, rng, runtime)
        return cls(aligned, _find_neighbors(aligned.bases, rng, runtime))

    def compute_identity(self, indices: np.ndarray) -> np.ndarray:
        """Return the pairwise identity of the references at `indices`, as a square matrix."""
        return _compute_pairwise_identity(self.alignment.bases[indices])

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> np.ndarray:
        """Return up to `batch_size` indices: random references, then a neighbor of each."""
        indices = rng.choice(
            len(self.neighbor_indices),
            min(batch_size, len(self.neighbor_indices)) // 2,
            replace=False,
        )
        return np.concatenate([indices, self._sample_neighbors(indices, _NEIGHBOR_COUNT, rng)])

    def sample_recombinants(
        self, references: Sequences, indices: np.ndarray, rng: np.random.Generator
    ) -> tuple[Sequences, np.ndarray]:
        """Recombine most of the references at `indices` with a neighbor.

        Return the sequences and their pairwise identity. They simulate close relatives that the
        training set lacks, which prevents memorization.
        """
        donor_indices = self._sample_neighbors(indices, _NEIGHBOR_COUNT // 2, rng)
        donor_fractions = (
            0.5 * rng.random(len(indices)) * (rng.random(len(indices)) < _RECOMBINANT_FRACTION)
        )
        codes, offsets, bases = _recombine(
            references.codes,
            references.offsets,
            *self.alignment,
            indices,
            donor_indices,
            donor_fractions,
            rng.integers(2**31),
        )
        return Sequences(references.ids[indices], codes, offsets), _compute_pairwise_identity(bases)

    def _sample_neighbors(
        self, indices: np.ndarray, max_rank: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample one of the `max_rank` nearest neighbors of each index, favoring the nearest."""
        ranks = min(max_rank, self.neighbor_indices.shape[1]) * rng.random(len(indices)) ** 2
        return np.asarray(self.neighbor_indices[indices, ranks.astype(int)], indices.dtype)


def _compute_pairwise_identity(bases: np.ndarray) -> np.ndarray:
    indices = np.arange(len(bases))
    return AlignmentBitPlanes.from_aligned_bases(bases).compute_identity(indices, indices)


@compiled
def _recombine(
    codes: np.ndarray,
    offsets: np.ndarray,
    bases: np.ndarray,
    positions: np.ndarray,
    indices: np.ndarray,
    donor_indices: np.ndarray,
    donor_fractions: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Copy each reference, crossing over with its donor at columns where both have a base.

    Each segment is from the donor with probability `donor_fractions`. Return the codes, offsets and
    aligned bases of the recombinants.
    """
    np.random.seed(seed)
    lengths = np.diff(offsets)
    column_count = bases.shape[1]
    output_codes = np.empty(lengths[indices].sum() + lengths[donor_indices].sum(), np.uint8)
    output_offsets = np.zeros(len(indices) + 1, np.int64)
    output_bases = bases[indices]
    output_length = 0
    for output_index in range(len(indices)):
        recipient, donor = indices[output_index], donor_indices[output_index]
        source = recipient
        start = offsets[recipient]
        column = 0
        while column < column_count:
            end_column = column + np.random.geometric(1 / _MEAN_SEGMENT_LENGTH)
            while (
                end_column < column_count
                and max(bases[recipient, end_column], bases[donor, end_column]) >= GAP
            ):
                end_column += 1
            stop = offsets[source] + (
                positions[source, end_column] if end_column < column_count else lengths[source]
            )
            output_codes[output_length : output_length + stop - start] = codes[start:stop]
            output_bases[output_index, column:end_column] = bases[source, column:end_column]
            output_length += stop - start
            column = end_column
            source = donor if np.random.random() < donor_fractions[output_index] else recipient
            start = offsets[source] + positions[source, min(end_column, column_count - 1)]
        output_offsets[output_index + 1] = output_length
    return output_codes[:output_length], output_offsets, output_bases


def simulate_reads(
    references: Sequences,
    indices: np.ndarray,
    full_length_fraction: float,
    rng: np.random.Generator,
) -> tuple[Sequences, np.ndarray]:
    """Return a full-length copy or a crop of each reference at `indices`, with sequencing errors.

    The second result is a boolean mask of the full-length ones.
    """
    lengths = references.lengths[indices]
    is_full_length = rng.random(len(indices)) < full_length_fraction
    crop_lengths = np.exp(rng.uniform(*np.log(_CROP_LENGTH_RANGE), len(indices))).astype(int)
    crop_lengths = np.where(is_full_length, lengths, np.minimum(crop_lengths, lengths))
    cropped = references.sample_crops(indices, crop_lengths, rng)
    error_scales = rng.random(len(indices)) ** 2
    codes, offsets = _add_sequencing_errors(
        cropped.codes, cropped.offsets, error_scales, rng.integers(2**31)
    )
    return Sequences(cropped.ids, codes, offsets), crop_lengths == lengths


@compiled
def _add_sequencing_errors(
    codes: np.ndarray, offsets: np.ndarray, error_scales: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes and offsets after random substitutions and indels.

    `error_scales`, from 0 to 1 for each sequence, multiplies the maximum error rates.
    """
    np.random.seed(seed)
    output_codes = np.empty(2 * len(codes), np.uint8)
    output_offsets = np.zeros_like(offsets)
    output_length = 0
    for index in range(len(error_scales)):
        error_rate = error_scales[index] * (_MAX_SUBSTITUTION_RATE + _MAX_INDEL_RATE) + 1e-9
        bases_until_error = np.random.geometric(error_rate)
        for code in codes[offsets[index] : offsets[index + 1]]:
            bases_until_error -= 1
            if bases_until_error == 0:
                bases_until_error = np.random.geometric(error_rate)
                error_type_draw = np.random.random() * (_MAX_SUBSTITUTION_RATE + _MAX_INDEL_RATE)
                if error_type_draw > _MAX_INDEL_RATE / 2:
                    output_codes[output_length] = (code + np.random.randint(1, 4)) & 3
                    output_length += 1
                if not _MAX_INDEL_RATE / 2 < error_type_draw < _MAX_INDEL_RATE:
                    continue
            output_codes[output_length] = code
            output_length += 1
        output_offsets[index + 1] = output_length
    return output_codes[:output_length], output_offsets


def _find_neighbors(
    aligned_bases: np.ndarray, rng: np.random.Generator, runtime: Runtime
) -> np.ndarray:
    """Return neighbor indices of shape (references, neighbors), nearest first.

    Identity is estimated from `_SEARCH_COLUMN_COUNT` variable columns of `aligned_bases`.
    """
    sample = aligned_bases[:: len(aligned_bases) // 5000 + 1]
    base_counts = np.stack([(sample == base).sum(axis=0) for base in range(4)])
    variable_columns = np.argsort(base_counts.max(axis=0) - base_counts.sum(axis=0), kind="stable")
    sketch = AlignmentBitPlanes.from_aligned_bases(
        aligned_bases[:, variable_columns[: 2 * _SEARCH_COLUMN_COUNT : 2]]
    )
    blocks = np.array_split(
        rng.permutation(len(aligned_bases)), -(-len(aligned_bases) // _SEARCH_BLOCK_SIZE)
    )
    neighbors = np.empty(
        (len(aligned_bases), min(_NEIGHBOR_COUNT, len(aligned_bases) - 1)), np.int32
    )

    def search_block(job: tuple[np.ndarray, int]) -> int:
        block, start = job
        indices = block[start : start + 256]
        identity = sketch.compute_identity(indices, block)
        np.fill_diagonal(identity[:, start:], -1)
        neighbors[indices] = block[find_top_columns(identity, neighbors.shape[1])]
        return len(indices)

    jobs = [(block, start) for block in blocks for start in range(0, len(block), 256)]
    with create_progress_bar("Finding neighbours", len(aligned_bases), "sequences") as progress_bar:
        for searched_count in runtime.map(search_block, jobs):
            progress_bar.update(searched_count)
    return neighbors
