"""Detection of the adapter, barcode, spacer and primer at the start of a read."""

import numpy as np

from ..base.compiled import compiled
from .oligos import Oligos

MAX_PRIMER_OFFSET = 200  # The maximum number of bases before a primer.
MAX_SPACER_LENGTH = 10  # A prefix of up to this length cannot be distinguished from the marker.

# A k-mer is evidence about the bases before a primer if it starts this far before the primer.
_MIN_KMER_OVERLAP = 6
# Random sequence has at most this count plus this fraction of marker k-mers, and no run of this
# many consecutive ones.
_MAX_RANDOM_HITS, _RANDOM_HIT_FRACTION, _MIN_MARKER_RUN = 4, 0.1, 12
_MAX_OLIGO_LENGTH = 24


@compiled
def find_trim_length(
    read: np.ndarray,
    base_sets: np.ndarray,
    hits: np.ndarray,
    strand: int,
    adapters: Oligos,
    primers: Oligos,
    keep_primers: bool,
    base_buffer: np.ndarray,
) -> int:
    """Return the number of leading bases of `read` that are adapter, barcode, spacer or primer.

    A primer site is also part of the gene, so it is trimmed only at the start of the read or after
    non-marker bases. `keep_primers` keeps a primer at the start. `base_sets` maps each code to its
    bases on the primers' strand, and `hits & strand` flags the marker k-mers.
    """
    non_marker_length = _measure_non_marker_prefix(hits, strand)
    if keep_primers and non_marker_length <= MAX_SPACER_LENGTH:
        return 0
    bases = base_buffer[
        : min(
            len(read),
            max(non_marker_length, MAX_SPACER_LENGTH) + MAX_SPACER_LENGTH + 2 * _MAX_OLIGO_LENGTH,
        )
    ]
    for position in range(len(bases)):
        bases[position] = base_sets[read[position]]
    adapter_end = _find_best_oligo_match(bases, adapters, 0, non_marker_length)[1]
    max_start = max(non_marker_length, adapter_end + MAX_SPACER_LENGTH)
    primer_start, primer_end = _find_best_oligo_match(bases, primers, adapter_end, max_start)
    if keep_primers and not adapter_end and primer_start <= MAX_SPACER_LENGTH:
        return 0
    return max(adapter_end, primer_end)


@compiled
def _measure_non_marker_prefix(hits: np.ndarray, strand: int) -> int:
    """Return the maximum number of leading bases that may not belong to the marker."""
    run_length = hit_count = non_marker_length = 0
    for position in range(min(len(hits), MAX_PRIMER_OFFSET)):
        if hits[position] & strand:
            run_length += 1
            hit_count += 1
        else:
            run_length = 0
        if run_length == _MIN_MARKER_RUN:
            break
        if hit_count <= _MAX_RANDOM_HITS + _RANDOM_HIT_FRACTION * position:
            non_marker_length = position - max(run_length - 1, 0) + _MIN_KMER_OVERLAP
    return non_marker_length


@compiled
def _find_best_oligo_match(
    bases: np.ndarray, oligos: Oligos, min_start: int, max_start: int
) -> tuple[int, int]:
    """Return the start and stop of the oligo match with the fewest mismatches, or (0, 0).

    The match starts between `min_start` and `max_start`, inclusive. Ties go to the earliest.
    """
    oligo_bases, offsets, max_mismatches, follows_variable_region = oligos
    min_mismatches = _MAX_OLIGO_LENGTH
    best_interval = (0, 0)
    for start in range(min_start, max_start + 1):
        for oligo in range(len(max_mismatches)):
            length = offsets[oligo + 1] - offsets[oligo]
            if start + length > len(bases) or (
                follows_variable_region[oligo] and start > min_start + MAX_SPACER_LENGTH
            ):
                continue
            mismatch_limit = min(max_mismatches[oligo], min_mismatches - 1)
            mismatches = position = 0
            while position < length and mismatches <= mismatch_limit:
                if bases[start + position] & ~oligo_bases[offsets[oligo] + position]:
                    mismatches += 1
                position += 1
            if mismatches <= mismatch_limit:
                min_mismatches = mismatches
                best_interval = (start, start + length)
        if min_mismatches == 0:
            break
    return best_interval
