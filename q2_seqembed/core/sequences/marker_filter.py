"""The marker filter: it orients and trims reads, and rejects those of other genes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..base.storage import Bundle, require_valid
from .mate_pairs import MateLinkers
from .packed import Sequences

K = 12
MIN_SEQUENCE_LENGTH = 50  # In unambiguous bases.

PASSED, TOO_SHORT, TOO_AMBIGUOUS, NOT_MARKER = range(4)
STATUSES = np.array(["embedded", "too short", "too ambiguous", "not the marker"], object)

_MAX_TRAINING_SEQUENCES = 50_000
_MAX_THRESHOLD = 0.2


class FilterResult(NamedTuple):
    """Arrays of shape (sequences,). `start:stop` is the interval to keep, in input coordinates."""

    status: np.ndarray
    reverse: np.ndarray
    score: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def extract_passed(self, sequences: Sequences) -> Sequences:
        """Return those of `sequences` that passed, trimmed and on the forward strand."""
        rows = np.flatnonzero(self.status == PASSED)
        return sequences.take(rows, self.start[rows], self.stop[rows], self.reverse[rows])


@dataclass(frozen=True, eq=False)
class MarkerFilter:
    """A read's score is the fraction of its 12-mers that are in `kmers`, on its better strand."""

    kmers: np.ndarray
    threshold: float
    max_length: int  # A longer sequence is trimmed to its best-scoring segment.

    @classmethod
    def fit(cls, references: Sequences, rng: np.random.Generator) -> MarkerFilter:
        """Build the filter for the marker of `references`, which are all on one strand."""
        from .kmers import count_kmer_prevalence

        sample = references.take(rng.permutation(len(references))[:_MAX_TRAINING_SEQUENCES])
        prevalence = count_kmer_prevalence(sample, K)
        min_prevalence = max(1, round(len(sample) / 5000))
        kmers = np.flatnonzero(prevalence >= min_prevalence).astype(np.int32)
        max_length = int(1.1 * np.quantile(sample.lengths, 0.999))
        # Requiring one more occurrence gives leave-one-out scores. Reads of a diverse marker score
        # low, so the threshold decreases with them, but stays above the score of random sequence.
        held_out_scores = (
            cls(np.flatnonzero(prevalence > min_prevalence), 0, max_length)
            .filter_sequences(sample)
            .score
        )
        random_score = 0.02 + 3 * len(kmers) / 4**K
        threshold = min(max(np.quantile(held_out_scores, 0.02) / 2, random_score), _MAX_THRESHOLD)
        return cls(kmers, round(float(threshold), 4), max_length)

    def filter_sequences(self, sequences: Sequences, keep_primers: bool = True) -> FilterResult:
        """Locate one marker copy in each sequence, without homopolymers, adapters or barcodes.

        A primer is trimmed along with any bases outside it. A primer at the very end of a sequence
        may be part of the gene, and is kept if `keep_primers` is true.
        """
        from ._marker_scan import scan_sequences
        from .concatemers import find_concatemer_candidates, locate_single_copy

        result = scan_sequences(sequences, self._strand_flags, K, self.max_length, keep_primers)
        # Random hits give any long sequence a short high-scoring segment.
        is_spurious = (sequences.lengths > self.max_length) & (
            result.stop - result.start < self.max_length // 3
        )
        rows = find_concatemer_candidates(result, self.threshold)
        is_linked = MateLinkers.from_sequences(sequences.take(rows)).is_possible
        # The mates of a linked pair may overlap. Both are used, so a k-mer may count twice.
        linked_rows = rows[is_linked]
        result.distinct_hit_count[linked_rows] = np.minimum(
            result.hit_count[linked_rows], 2 * result.distinct_hit_count[linked_rows]
        )
        if len(rows := rows[~is_linked]):
            segments = sequences.take(rows, result.start[rows], result.stop[rows])
            starts, stops = locate_single_copy(segments, result.reverse[rows] > 0)
            copies = segments.take(np.arange(len(rows)), starts, stops)
            copy_result = scan_sequences(
                copies, self._strand_flags, K, self.max_length, keep_primers
            )
            starts += result.start[rows]
            copy_result = copy_result._replace(
                start=copy_result.start + starts, stop=copy_result.stop + starts
            )
            for column, values in zip(result, copy_result, strict=True):
                column[rows] = values
        score = result.distinct_hit_count / np.maximum(result.kmer_count, 1)
        status = np.select(
            [
                is_spurious,
                result.stop - result.start < MIN_SEQUENCE_LENGTH,
                result.kmer_count < MIN_SEQUENCE_LENGTH - K + 1,
                score < self.threshold,
            ],
            [NOT_MARKER, TOO_SHORT, TOO_AMBIGUOUS, NOT_MARKER],
            PASSED,
        )
        return FilterResult(status, result.reverse.astype(bool), score, result.start, result.stop)

    @cached_property
    def _strand_flags(self) -> np.ndarray:
        from ._marker_scan import build_strand_flags

        return build_strand_flags(self.kmers, K)

    def to_bundle(self) -> Bundle:
        fields = {"threshold": self.threshold, "longest": self.max_length}
        return Bundle(fields, {"kmers": self.kmers})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> MarkerFilter:
        fields = bundle.fields
        marker_filter = cls(
            bundle.get_indices("kmers", 4**K), fields["threshold"], fields["longest"]
        )
        require_valid(
            len(marker_filter.kmers) and marker_filter.max_length > 0,
            "its marker filter rejects every sequence",
        )
        return marker_filter
