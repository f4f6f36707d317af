"""The compiled kernels of the marker filter."""

from typing import NamedTuple

import numpy as np

from ..base.compiled import compiled
from ._trimming import find_trim_length
from .kmers import fill_kmers
from .oligos import ADAPTERS, FORWARD_PRIMERS, REVERSE_PRIMERS, Oligos
from .packed import BASE_SETS, COMPLEMENT, FULL_LENGTH_THRESHOLD, Sequences

_FORWARD, _REVERSE = 1, 2  # Bit flags: the strand on which a k-mer matches the marker.

_MISS_PENALTY = 0.3  # For each non-marker k-mer in a segment. A hit scores 1.
_MIN_HOMOPOLYMER_LENGTH = 10  # A terminal homopolymer of at least this length is an artifact.
# A read is a foldback chimera if its weaker strand has more hits than this count plus this fraction
# of its k-mers.
_FOLDBACK_MIN_HITS, _FOLDBACK_HIT_FRACTION = 30, 0.12
# A read with a lower fraction of hits is off-target, and slow to search for primers.
_MIN_HIT_FRACTION_TO_TRIM = 0.1

_ADAPTERS = Oligos.from_strings(ADAPTERS)
_FORWARD_PRIMERS = Oligos.from_strings(FORWARD_PRIMERS)
_REVERSE_PRIMERS = Oligos.from_strings(REVERSE_PRIMERS)
_COMPLEMENT_SETS = BASE_SETS[COMPLEMENT]


def build_strand_flags(kmers: np.ndarray, k: int) -> np.ndarray:
    """Return two bits per k-mer: whether it, and its reverse complement, is in `kmers`."""
    strand_flags = np.zeros(4**k // 4, np.uint8)
    _mark_strands(kmers, k, strand_flags)
    return strand_flags


@compiled
def _mark_strands(kmers: np.ndarray, k: int, strand_flags: np.ndarray) -> None:
    for kmer in kmers:
        strand_flags[kmer >> 2] |= 1 << 2 * (kmer & 3)
        reverse_kmer = 0
        for shift in range(0, 2 * k, 2):
            reverse_kmer = reverse_kmer << 2 | 3 - (kmer >> shift & 3)
        strand_flags[reverse_kmer >> 2] |= 2 << 2 * (reverse_kmer & 3)


class ScanResult(NamedTuple):
    """Arrays of shape (sequences,). `start:stop` is the marker's interval in each sequence."""

    reverse: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    kmer_count: np.ndarray  # Unambiguous k-mers in the interval.
    hit_count: np.ndarray  # Those that match the marker on the chosen strand.
    distinct_hit_count: np.ndarray


def scan_sequences(
    sequences: Sequences, strand_flags: np.ndarray, k: int, max_length: int, keep_primers: bool
) -> ScanResult:
    """Find each sequence's strand and marker interval, and count its marker k-mers.

    `strand_flags` is from `build_strand_flags`. A sequence longer than `max_length` is trimmed to
    its best-scoring segment.
    """
    result = ScanResult(*np.zeros((len(ScanResult._fields), len(sequences)), np.int64))
    oligos = _ADAPTERS, _FORWARD_PRIMERS, _REVERSE_PRIMERS
    buffer_length = sequences.lengths.max(initial=0)
    buffers = (
        np.empty(buffer_length, np.int32),
        *np.empty((2, buffer_length), np.uint8),
        np.zeros(4**k // 8, np.uint8),
    )
    sequence_arrays = sequences.codes, sequences.offsets
    _fill_scan_result(
        *sequence_arrays, strand_flags, k, max_length, *oligos, keep_primers, *buffers, result
    )
    return result


@compiled
def _fill_scan_result(
    codes: np.ndarray,
    offsets: np.ndarray,
    strand_flags: np.ndarray,
    k: int,
    max_length: int,
    adapters: Oligos,
    forward_primers: Oligos,
    reverse_primers: Oligos,
    keep_primers: bool,
    kmer_buffer: np.ndarray,
    hit_buffer: np.ndarray,
    base_buffer: np.ndarray,
    seen_bitset: np.ndarray,
    result: ScanResult,
) -> None:
    for row in range(len(offsets) - 1):
        read = codes[offsets[row] : offsets[row + 1]]
        start, stop = _measure_homopolymer(read[::1]), len(read) - _measure_homopolymer(read[::-1])
        stop = max(start, stop)
        kmers = kmer_buffer[: fill_kmers(read[start:stop], k, kmer_buffer)]
        hits = hit_buffer[: len(kmers)]
        for position in range(len(kmers)):
            kmer = kmers[position]
            hits[position] = strand_flags[kmer >> 2] >> 2 * (kmer & 3) & 3 if kmer >= 0 else 0
        forward_count, reverse_count = _count_distinct_hits(kmers, hits, seen_bitset)
        foldback_threshold = _FOLDBACK_MIN_HITS + _FOLDBACK_HIT_FRACTION * len(kmers)
        if len(read) > max_length or min(forward_count, reverse_count) > foldback_threshold:
            forward_segment = _find_best_segment(kmers, hits, _FORWARD)
            reverse_segment = _find_best_segment(kmers, hits, _REVERSE)
            _, first_kmer, stop_kmer = (
                reverse_segment if reverse_segment[0] > forward_segment[0] else forward_segment
            )
            start, stop = start + first_kmer, min(start + stop_kmer + k - 1, stop)
            kmers, hits = kmers[first_kmer:stop_kmer], hits[first_kmer:stop_kmer]
            forward_count, reverse_count = _count_distinct_hits(kmers, hits, seen_bitset)

        # On either strand, a read starts with one primer and ends with the other's complement.
        strand = _REVERSE if reverse_count > forward_count else _FORWARD
        leading_primers, trailing_primers = forward_primers, reverse_primers
        if strand == _REVERSE:
            leading_primers, trailing_primers = trailing_primers, leading_primers
        read = read[start:stop]
        head_trim = tail_trim = 0
        if max(forward_count, reverse_count) >= _MIN_HIT_FRACTION_TO_TRIM * len(kmers):
            head_trim = find_trim_length(
                read[::1],
                BASE_SETS,
                hits[::1],
                strand,
                adapters,
                leading_primers,
                keep_primers,
                base_buffer,
            )
            tail_trim = find_trim_length(
                read[::-1],
                _COMPLEMENT_SETS,
                hits[::-1],
                strand,
                adapters,
                trailing_primers,
                keep_primers,
                base_buffer,
            )
        # A full-length sequence often extends past one primer site, into its leader or 3' end.
        if keep_primers and len(read) > FULL_LENGTH_THRESHOLD and not (head_trim and tail_trim):
            head_trim, tail_trim = 0, 0
        if head_trim or tail_trim:
            start, stop = start + head_trim, max(stop - tail_trim, start + head_trim)
            stop_kmer = max(len(kmers) - tail_trim, 0)
            kmers, hits = kmers[head_trim:stop_kmer], hits[head_trim:stop_kmer]
            forward_count, reverse_count = _count_distinct_hits(kmers, hits, seen_bitset)

        result.reverse[row] = strand == _REVERSE
        result.start[row], result.stop[row] = start, stop
        result.distinct_hit_count[row] = reverse_count if strand == _REVERSE else forward_count
        kmer_count, hit_count = 0, 0
        for position in range(len(kmers)):
            kmer_count += 1 if kmers[np.uint64(position)] >= 0 else 0
            hit_count += 1 if hits[np.uint64(position)] & strand else 0
        result.kmer_count[row], result.hit_count[row] = kmer_count, hit_count


@compiled
def _measure_homopolymer(read: np.ndarray) -> int:
    """Return the length of the leading homopolymer, allowing sparse errors; 0 if there is none."""
    max_score = _MIN_HOMOPOLYMER_LENGTH - 1
    length = 0
    for base in range(4):
        score = 0
        for position in range(len(read)):
            score += 1 if read[position] == base else -3
            if score > max_score:
                max_score, length = score, position + 1
            if score < -6:
                break
    return length


@compiled
def _find_best_segment(kmers: np.ndarray, hits: np.ndarray, strand: int) -> tuple[float, int, int]:
    """Return the score, start and stop of the k-mer segment that best matches the marker."""
    best_segment = (0.0, 0, 0)
    score = 0.0
    segment_start = 0
    for position in range(len(hits)):
        if kmers[position] >= 0:
            score += 1 if hits[position] & strand else -_MISS_PENALTY
        if score <= 0:
            score, segment_start = 0.0, position + 1
        elif score > best_segment[0]:
            best_segment = (score, segment_start, position + 1)
    return best_segment


@compiled
def _count_distinct_hits(
    kmers: np.ndarray, hits: np.ndarray, seen_bitset: np.ndarray
) -> tuple[int, int]:
    """Return the number of distinct marker k-mers on the forward and the reverse strand."""
    # Count distinct k-mers, so that a repeat of one common k-mer does not pass the filter.
    forward_count, reverse_count = 0, 0
    for position in range(len(kmers)):
        kmer = kmers[position]
        if hits[position] and not seen_bitset[kmer >> 3] >> (kmer & 7) & 1:
            seen_bitset[kmer >> 3] |= 1 << (kmer & 7)
            forward_count += hits[position] & 1
            reverse_count += hits[position] >> 1
    for position in range(len(kmers)):
        if hits[position]:
            seen_bitset[kmers[position] >> 3] = 0
    return forward_count, reverse_count
