"""Detection of chloroplast and mitochondrial 16S sequences."""

from functools import cache
from pathlib import Path

import numpy as np

from .packed import Sequences

# The k-mers that occur in at least as many organelle sequences as other sequences. `python -m
# scripts.organelles` derives them from Greengenes 13_8, whose terms apply: CC BY-SA 3.0.
KMER_TABLE_PATH = Path(__file__).with_name("organelles.npy")
K = 13

_MIN_HIT_FRACTION = 0.15
_BATCH_SIZE_IN_BASES = 4_000_000


def is_organelle(reads: Sequences) -> np.ndarray:
    """Return a mask of the forward-strand `reads` that are from chloroplasts or mitochondria."""
    from .kmers import extract_distinct_kmers

    chunk_masks = []
    for chunk in reads.iter_chunks(_BATCH_SIZE_IN_BASES):
        kmers = extract_distinct_kmers(chunk, K)
        is_hit = (_load_kmer_bitset()[kmers.items >> 3] >> (kmers.items & 7) & 1).astype(bool)
        hit_counts = np.diff(kmers.filter_items(is_hit).offsets)
        # One sequencing error can create K hits.
        chunk_masks.append(
            (hit_counts > K) & (hit_counts >= _MIN_HIT_FRACTION * np.diff(kmers.offsets))
        )
    return np.concatenate(chunk_masks) if chunk_masks else np.zeros(0, bool)


@cache
def _load_kmer_bitset() -> np.ndarray:
    kmers = np.load(KMER_TABLE_PATH)
    bitset = np.zeros(4**K // 8, np.uint8)
    np.bitwise_or.at(bitset, kmers >> 3, (1 << (kmers & 7)).astype(np.uint8))
    return bitset
