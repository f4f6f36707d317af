"""ASVs that are exact substrings of another study's longer ASVs, as after truncation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..base.groups import argmax_by_group
from ..sequences.counts import sum_rows
from ..sequences.packed import Sequences
from .amplicons import Amplicons

_MIN_LENGTH = 64
_MIN_EXPLAINED_FRACTION = 0.3


class Containments(NamedTuple):
    """Pairs of a short ASV and a long one that contains it.

    `abundances` is the smaller of the short ASV's mean in the amplicons that lack the long ASV, and
    the long ASV's largest mean in one amplicon.
    """

    short_asvs: np.ndarray
    long_asvs: np.ndarray
    abundances: np.ndarray

    def take(self, indices: np.ndarray) -> Containments:
        return Containments(*(column[indices] for column in self))


def find_containments(
    sequences: Sequences, amplicons: Amplicons, is_new: np.ndarray
) -> Containments:
    """The pairs with an ASV that `is_new`, whose short ASV replaces the long in an amplicon."""
    by_asv = amplicons.abundances.T.tocsr()
    is_usable = (sum_rows(by_asv) > 0) & (sequences.lengths >= _MIN_LENGTH)
    new_asvs, old_asvs = np.flatnonzero(is_usable & is_new), np.flatnonzero(is_usable & ~is_new)
    short_asvs, long_asvs = np.vstack(
        [
            find_substring_pairs(sequences, np.flatnonzero(is_usable), new_asvs),
            find_substring_pairs(sequences, new_asvs, old_asvs),
        ]
    ).T
    short_abundances, long_abundances = by_asv[short_asvs], by_asv[long_asvs]
    replacing = short_abundances - short_abundances.multiply(long_abundances > 0)
    abundances = np.minimum(_get_row_maxima(replacing), _get_row_maxima(long_abundances))
    return Containments(short_asvs, long_asvs, abundances).take(abundances > 0)


def follow_containments(
    containments: Containments, amplicons: Amplicons, asv_features: np.ndarray, is_fixed: np.ndarray
) -> np.ndarray:
    """`asv_features`, with each short ASV in the feature whose long ASVs account for most of it."""
    short_asvs, long_asvs, abundances = containments.take(~is_fixed[containments.short_asvs])
    keys, cells = np.unique(short_asvs << 32 | asv_features[long_asvs], return_inverse=True)
    totals = np.bincount(cells, abundances)
    short_asvs, best_cells = argmax_by_group(keys >> 32, totals)
    short_abundances = _get_row_maxima(amplicons.abundances.T.tocsr()[short_asvs])
    is_explained = totals[best_cells] >= _MIN_EXPLAINED_FRACTION * short_abundances
    asv_features = asv_features.copy()
    asv_features[short_asvs[is_explained]] = keys[best_cells[is_explained]] & 0xFFFFFFFF
    return asv_features


def _get_row_maxima(matrix: sparse.csr_matrix) -> np.ndarray:
    return np.asarray(matrix.max(axis=1).toarray().ravel()) if matrix.shape[0] else np.empty(0)


def find_substring_pairs(
    sequences: Sequences, pattern_indices: np.ndarray, text_indices: np.ndarray
) -> np.ndarray:
    """A row (pattern, text) for each pattern that is a proper substring of a text."""
    from ._containment import find_substrings, hash_prefixes

    if not len(pattern_indices) or not len(text_indices):
        return np.empty((0, 2), np.int64)
    prefix_length = int(sequences.lengths[pattern_indices].min())
    bit_count = len(pattern_indices).bit_length() + 3
    shift = np.uint64(64 - bit_count)
    buckets = np.empty(len(pattern_indices), np.int64)
    starts = sequences.offsets[pattern_indices]
    hash_prefixes(sequences.codes, starts, prefix_length, shift, buckets)
    order = np.lexsort((sequences.lengths[pattern_indices], buckets))
    bucket_offsets = np.searchsorted(buckets[order], np.arange(2**bit_count + 1))
    arguments = text_indices, pattern_indices[order], bucket_offsets, prefix_length, shift
    pairs = np.empty((4 * len(text_indices), 2), np.int64)
    pair_count = find_substrings(sequences.codes, sequences.offsets, *arguments, pairs)
    if pair_count > len(pairs):
        pairs = np.empty((pair_count, 2), np.int64)
        find_substrings(sequences.codes, sequences.offsets, *arguments, pairs)
    return pairs[:pair_count]
