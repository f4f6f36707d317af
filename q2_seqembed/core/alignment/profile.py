"""Profile identity: inexpensive training labels for all pairs of a batch.

Each sequence is aligned once to a position-specific profile of the marker. The identity of two
sequences is then a count of equal columns, computed 64 columns at a time.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from numba.extending import intrinsic

from ..base.compiled import compiled
from ..base.runtime import Runtime, create_progress_bar
from ..sequences.kmers import count_kmer_prevalence, extract_distinct_kmers
from ..sequences.packed import Sequences
from ._profile_alignment import (
    ANCHOR_K,
    GAP,
    OUTSIDE,
    Profile,
    ProfileAlignment,
    align_batch,
    count_anchor_votes,
)

_ITERATION_COUNT = 3
_SAMPLE_SIZE = 2000


@dataclass(frozen=True, eq=False)
class AlignmentBitPlanes:
    """Aligned sequences as bit planes of shape (sequences, 4, words).

    The planes are a base's two bits, whether the column has a base, and whether it lies within the
    sequence.
    """

    planes: np.ndarray

    @classmethod
    def from_aligned_bases(cls, aligned_bases: np.ndarray) -> AlignmentBitPlanes:
        aligned_bases = np.pad(
            aligned_bases, [(0, 0), (0, -aligned_bases.shape[1] % 256)], constant_values=OUTSIDE
        )
        bits = (aligned_bases & 1, aligned_bases & 2, aligned_bases < GAP, aligned_bases <= GAP)
        planes = np.stack([np.packbits(bit, axis=1) for bit in bits], axis=1)
        return cls(np.ascontiguousarray(planes).view(np.uint64))

    def compute_identity(self, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        """Return the identity of each pair, with shape (len(rows), len(other_rows)).

        The denominator counts the columns within both sequences where either has a base.
        """
        return _compute_identity(self.planes[rows], self.planes[other_rows])


def align_to_profile(
    sequences: Sequences,
    rng: np.random.Generator,
    runtime: Runtime,
    sample_size: int = _SAMPLE_SIZE,
) -> ProfileAlignment:
    """Align `sequences` to a profile that is estimated iteratively from samples of them."""
    profile = _estimate_profile(_choose_seed_sequence(sequences, rng)[None])
    for _ in range(_ITERATION_COUNT):
        sample = sequences.take(rng.permutation(len(sequences))[:sample_size])
        profile = _estimate_profile(_align_in_parallel(sample, profile, runtime).bases)
    return _align_in_parallel(sequences, profile, runtime)


def orient_sequences(sequences: Sequences, rng: np.random.Generator) -> Sequences:
    """Return `sequences`, reverse-complemented where needed to match the majority strand."""
    rows = np.arange(len(sequences))
    anchors = _estimate_profile(_choose_seed_sequence(sequences, rng)[None]).anchors
    reverse_complements = sequences.reverse_complement()
    forward_votes, reverse_votes = (
        count_anchor_votes(strand.codes, strand.offsets, anchors)
        for strand in (sequences, reverse_complements)
    )
    # A sequence too divergent to orient is left unchanged.
    is_seed_strand, is_opposite_strand = (
        forward_votes > 2 * reverse_votes + 4,
        reverse_votes > 2 * forward_votes + 4,
    )
    return sequences.take(
        rows, reverse=min(is_opposite_strand, is_seed_strand, key=np.count_nonzero)
    )


def _choose_seed_sequence(sequences: Sequences, rng: np.random.Generator) -> np.ndarray:
    """Return the codes of a representative long sequence, which initializes the profile."""
    sample = sequences.take(rng.permutation(len(sequences))[:_SAMPLE_SIZE])
    kmers = extract_distinct_kmers(sample, ANCHOR_K)
    cumulative_prevalence = np.append(
        0, np.cumsum(count_kmer_prevalence(sample, ANCHOR_K)[kmers.items] - 1.0)
    )
    mean_prevalence = np.diff(cumulative_prevalence[kmers.offsets]) / np.maximum(sample.lengths, 1)
    min_length, max_length = np.quantile(sample.lengths, [0.8, 0.98], method="nearest")
    is_eligible = (min_length <= sample.lengths) & (sample.lengths <= max_length)
    row = np.argmax(np.where(is_eligible, mean_prevalence, -1))
    codes = sample.codes[sample.offsets[row] : sample.offsets[row + 1]]
    return np.where(codes < 4, codes, OUTSIDE).astype(np.uint8)


def _estimate_profile(aligned_bases: np.ndarray) -> Profile:
    counts = np.stack([(aligned_bases == code).sum(axis=0) for code in range(GAP + 1)], axis=1)
    base_totals = counts[:, :GAP].sum(axis=1, keepdims=True)
    frequencies = 0.9 * (counts[:, :GAP] + 0.05) / (base_totals + 0.2) + 0.025
    scores = np.pad(np.log2(4 * frequencies), [(0, 0), (0, 1)])
    gap_fractions = counts[:, GAP] / (counts.sum(axis=1) + 1)
    return Profile.from_consensus(
        scores, 1 - gap_fractions, frequencies.argmax(axis=1).astype(np.uint8)
    )


def _align_in_parallel(
    sequences: Sequences, profile: Profile, runtime: Runtime
) -> ProfileAlignment:
    chunk_alignments = []
    chunks = sequences.iter_chunks(200_000)
    with create_progress_bar("Aligning to the profile", len(sequences), "genes") as progress_bar:
        for alignment in runtime.map(partial(align_batch, profile=profile), chunks):
            chunk_alignments.append(alignment)
            progress_bar.update(len(alignment.bases))
    return ProfileAlignment(
        *(np.concatenate(arrays) for arrays in zip(*chunk_alignments, strict=True))
    )


@intrinsic
def _count_set_bits(_context, word):  # type: ignore[no-untyped-def]
    return word(word), lambda _context, builder, _signature, values: builder.ctpop(values[0])


@compiled
def _compute_identity(row_planes: np.ndarray, column_planes: np.ndarray) -> np.ndarray:
    identity = np.empty((len(row_planes), len(column_planes)), np.float32)
    for start in range(0, len(column_planes), 256):
        for i in range(len(row_planes)):
            for j in range(start, min(start + 256, len(column_planes))):
                match_count, column_count = np.uint64(0), np.uint64(0)
                for word in range(row_planes.shape[2]):
                    mismatch_bits = row_planes[i, 0, word] ^ column_planes[j, 0, word]
                    mismatch_bits |= row_planes[i, 1, word] ^ column_planes[j, 1, word]
                    match_count += _count_set_bits(
                        row_planes[i, 2, word] & column_planes[j, 2, word] & ~mismatch_bits
                    )
                    either_has_base = row_planes[i, 2, word] | column_planes[j, 2, word]
                    column_count += _count_set_bits(
                        either_has_base & row_planes[i, 3, word] & column_planes[j, 3, word]
                    )
                identity[i, j] = np.float32(match_count) / np.float32(
                    max(column_count, np.uint64(1))
                )
    return identity
