"""Whether a 16S sequence mismatches the usual primers of an amplicon."""

from __future__ import annotations

import numpy as np

from ..sequences.oligos import FORWARD_PRIMERS, REVERSE_PRIMERS
from ..sequences.packed import BASE_SETS, COMPLEMENT, Sequences

# The amplicon's base next to each primer, in E. coli numbering.
_FIRST_BASES = {"27F": 28, "341F": 358, "515F": 534, "799F": 800, "967F": 986}
_LAST_BASES = {"338R": 337, "534R": 517, "805R": 784, "926R": 906, "1193R": 1175}

_MAX_END_DISTANCE = 25
_MAX_SITE_MISMATCHES = 4  # With more, the sequence does not reach the primer's site.
_MIN_MISMATCHES = 2
_CRITICAL_END_LENGTH = 3  # One mismatch this close to the 3' end hinders extension.


def find_mismatched_primer(codes: np.ndarray, interval: np.ndarray) -> str:
    """The name of a usual primer for `interval` that binds the sequence `codes` badly, or ""."""
    first, last = interval
    for bases, primers, position, strand in (
        (_FIRST_BASES, FORWARD_PRIMERS, first, codes),
        (_LAST_BASES, REVERSE_PRIMERS, last, COMPLEMENT[codes[::-1]]),
    ):
        for name, base in bases.items():
            if abs(base - position) <= _MAX_END_DISTANCE and _is_mismatched(strand, primers[name]):
                return name
    return ""


def _is_mismatched(codes: np.ndarray, primer: str) -> bool:
    primer_bases = BASE_SETS[Sequences.from_strings([primer]).codes]
    if len(codes) < len(primer_bases):
        return False
    windows = np.lib.stride_tricks.sliding_window_view(BASE_SETS[codes], len(primer_bases))
    mismatches = (windows & primer_bases) == 0
    site = mismatches[mismatches.sum(axis=1).argmin()]
    is_hindered = site.sum() >= _MIN_MISMATCHES or site[-_CRITICAL_END_LENGTH:].any()
    return bool(is_hindered and site.sum() <= _MAX_SITE_MISMATCHES)
