"""K-mers as integers: two bits per base, with the first base most significant."""

import numpy as np

from ..base.compiled import compiled
from .packed import RaggedArray, Sequences


def extract_kmers(sequences: Sequences, k: int) -> RaggedArray:
    """Return each sequence's unambiguous k-mers, in order."""
    kmers = np.full(len(sequences.codes), -1, np.int32 if k < 16 else np.int64)
    _fill_all_kmers(sequences.codes, sequences.offsets, k, kmers)
    return RaggedArray(kmers, sequences.offsets).filter_items(kmers >= 0)


def extract_distinct_kmers(
    sequences: Sequences, k: int, token_ids: np.ndarray | None = None
) -> RaggedArray:
    """Return each sequence's distinct unambiguous k-mers, in order of first occurrence.

    If `token_ids`, of shape (4**k,), is given, k-mers are mapped through it first.
    """
    vocabulary_size = 4**k if token_ids is None else len(token_ids)
    token_lookup = np.empty(0, np.int32) if token_ids is None else token_ids
    items = np.empty(len(sequences.codes), np.int32)
    item_offsets = np.zeros(len(sequences.offsets), np.int64)
    seen_bitset = np.zeros(vocabulary_size // 8 + 1, np.uint8)
    _fill_distinct_kmers(
        sequences.codes, sequences.offsets, k, token_lookup, seen_bitset, items, item_offsets
    )
    return RaggedArray(items[: item_offsets[-1]], item_offsets)


def count_kmer_prevalence(sequences: Sequences, k: int) -> np.ndarray:
    """Return the number of sequences that contain each k-mer, with shape (4**k,)."""
    counts = np.zeros(4**k, np.int32)
    for chunk in sequences.iter_chunks(8_000_000):
        counts += np.bincount(extract_distinct_kmers(chunk, k).items, minlength=4**k)
    return counts


@compiled
def fill_kmers(codes: np.ndarray, k: int, kmers: np.ndarray) -> int:
    """Fill `kmers` with the k-mer at each position (-1 if ambiguous). Return their number."""
    mask = (1 << 2 * k) - 1
    kmer = 0
    unambiguous_run = 0  # Consecutive unambiguous bases up to this position.
    for position in range(len(codes)):
        kmer = (kmer << 2 | codes[position] & 3) & mask
        unambiguous_run = unambiguous_run + 1 if codes[position] < 4 else 0
        if position >= k - 1:
            kmers[position - k + 1] = kmer if unambiguous_run >= k else -1
    return max(len(codes) - k + 1, 0)


@compiled
def _fill_all_kmers(codes: np.ndarray, offsets: np.ndarray, k: int, kmers: np.ndarray) -> None:
    for row in range(len(offsets) - 1):
        fill_kmers(codes[offsets[row] : offsets[row + 1]], k, kmers[offsets[row] :])


@compiled
def _fill_distinct_kmers(
    codes: np.ndarray,
    offsets: np.ndarray,
    k: int,
    token_ids: np.ndarray,
    seen_bitset: np.ndarray,
    items: np.ndarray,
    item_offsets: np.ndarray,
) -> None:
    item_count = 0
    for row in range(len(offsets) - 1):
        row_items = items[item_count:]
        row_items = row_items[: fill_kmers(codes[offsets[row] : offsets[row + 1]], k, row_items)]
        if len(token_ids):
            for position in range(len(row_items)):
                if row_items[position] >= 0:
                    row_items[position] = token_ids[row_items[position]]
        for item in row_items:
            if item >= 0 and not seen_bitset[item >> 3] >> (item & 7) & 1:
                seen_bitset[item >> 3] |= 1 << (item & 7)
                items[item_count] = item
                item_count += 1
        for item in items[item_offsets[row] : item_count]:
            seen_bitset[item >> 3] = 0
        item_offsets[row + 1] = item_count
