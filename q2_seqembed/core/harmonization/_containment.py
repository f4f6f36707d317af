"""The compiled search for ASVs that are exact substrings of longer ASVs."""

import numpy as np

from ..base.compiled import compiled

_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


@compiled
def hash_prefixes(
    codes: np.ndarray, starts: np.ndarray, prefix_length: int, shift: np.uint64, buckets: np.ndarray
) -> None:
    """Fill `buckets` with the hash of the `prefix_length` codes from each of `starts`."""
    for index in range(len(starts)):
        value = np.uint64(0)
        for position in range(starts[index], starts[index] + prefix_length):
            value = value * _HASH_BASE + np.uint64(codes[position])
        buckets[index] = np.int64((value * _HASH_BASE) >> shift)


@compiled
def find_substrings(
    codes: np.ndarray,
    offsets: np.ndarray,
    text_indices: np.ndarray,
    pattern_indices: np.ndarray,
    bucket_offsets: np.ndarray,
    prefix_length: int,
    shift: np.uint64,
    pairs: np.ndarray,
) -> int:
    """Write (pattern, text) into `pairs` for each occurrence, and return the number of them.

    This is Rabin-Karp search. `pattern_indices` is sorted by the bucket from `hash_prefixes`, then
    by length. Pairs beyond `len(pairs)` are only counted.
    """
    leading_factor = np.uint64(1)
    for _ in range(prefix_length):
        leading_factor *= _HASH_BASE
    pair_count = 0
    for text in text_indices:
        text_start, text_stop = offsets[text], offsets[text + 1]
        value = np.uint64(0)
        for position in range(text_start, text_stop):
            value = value * _HASH_BASE + np.uint64(codes[position])
            start = position + 1 - prefix_length
            if start > text_start:
                value -= leading_factor * np.uint64(codes[start - 1])
            if start < text_start:
                continue
            bucket = np.int64((value * _HASH_BASE) >> shift)
            for entry in range(bucket_offsets[bucket], bucket_offsets[bucket + 1]):
                pattern = pattern_indices[entry]
                length = offsets[pattern + 1] - offsets[pattern]
                if start + length > text_stop or length == text_stop - text_start:
                    break
                remaining = length - 1
                while remaining >= 0 and (
                    codes[start + remaining] == codes[offsets[pattern] + remaining]
                ):
                    remaining -= 1
                if remaining < 0:
                    if pair_count < len(pairs):
                        pairs[pair_count, 0], pairs[pair_count, 1] = pattern, text
                    pair_count += 1
    return pair_count
