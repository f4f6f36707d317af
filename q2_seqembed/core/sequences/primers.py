"""Trimming of the primer sites that k-mer and word2vec models ignore at the ends of a read.

Those models' vectors depend on these sites, so they must not change. The marker filter, which trims
reads for alignment, uses the longer list in `oligos`.
"""

import numpy as np

from ..base.compiled import compiled
from .packed import BASE_SETS, Sequences
from .regions import FORWARD_SITES, REVERSE_SITES

_MAX_SPACER_LENGTH = 10  # The maximum number of bases before a primer.
_MAX_MISMATCHES = 2

_FORWARD_PRIMERS = Sequences.from_strings(FORWARD_SITES)
_REVERSE_PRIMERS = Sequences.from_strings(site[::-1] for site in REVERSE_SITES)


def trim_primers(reads: Sequences) -> Sequences:
    """Return the forward-strand `reads` with any primer removed from either end."""
    starts, stops = np.zeros(len(reads), np.int64), reads.lengths.copy()
    primer_arrays = (
        _FORWARD_PRIMERS.codes,
        _FORWARD_PRIMERS.offsets,
        _REVERSE_PRIMERS.codes,
        _REVERSE_PRIMERS.offsets,
    )
    _find_inserts(reads.codes, reads.offsets, *primer_arrays, starts, stops)
    return reads.take(np.arange(len(reads)), starts, stops)


@compiled
def _find_inserts(
    codes: np.ndarray,
    offsets: np.ndarray,
    forward_codes: np.ndarray,
    forward_offsets: np.ndarray,
    reverse_codes: np.ndarray,
    reverse_offsets: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
) -> None:
    for row in range(len(starts)):
        read = codes[offsets[row] : offsets[row + 1]]
        start = _find_primer_end(read[::1], forward_codes, forward_offsets)
        stop = len(read) - _find_primer_end(read[::-1], reverse_codes, reverse_offsets)
        if 2 * (stop - start) > len(read):
            starts[row], stops[row] = start, stop


@compiled
def _find_primer_end(read: np.ndarray, primer_codes: np.ndarray, primer_offsets: np.ndarray) -> int:
    """Return the end position of the first primer that matches near the start of `read`, or 0."""
    for primer in range(len(primer_offsets) - 1):
        primer_offset = primer_offsets[primer]
        length = primer_offsets[primer + 1] - primer_offset
        for start in range(min(_MAX_SPACER_LENGTH + 1, len(read) - length)):
            position = mismatches = 0
            while position < length and mismatches <= _MAX_MISMATCHES:
                if (
                    not BASE_SETS[read[start + position]]
                    & BASE_SETS[primer_codes[primer_offset + position]]
                ):
                    mismatches += 1
                position += 1
            if mismatches <= _MAX_MISMATCHES:
                return start + length
    return 0
