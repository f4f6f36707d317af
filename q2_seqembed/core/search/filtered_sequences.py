"""Sequences that pass the marker filter, trimmed and on the forward strand."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..alignment.exact import MAX_ALIGNMENT_LENGTH, require_alignable
from ..base.runtime import Runtime
from ..encoders.embedding import require_marker_sequences
from ..encoders.encoder import Encoder
from ..sequences.marker_filter import PASSED, FilterResult
from ..sequences.packed import Sequences


class FilteredSequences(NamedTuple):
    """The sequences that passed, their `input_indices`, and their rows of the filter result."""

    sequences: Sequences
    input_indices: np.ndarray
    filter_result: FilterResult

    @classmethod
    def from_sequences(
        cls,
        sequences: Sequences,
        encoder: Encoder,
        min_passing: float,
        runtime: Runtime,
        noun: str = "sequence",
        keep_primers: bool = False,
    ) -> FilteredSequences:
        """Filter, orient and trim `sequences`. A sequence too long to align is also excluded.

        Primers are synthetic, and are trimmed unless `keep_primers`. `min_passing` is the minimum
        fraction that must pass, and `noun` names a sequence in messages.
        """
        filter_result = require_marker_sequences(
            sequences, encoder, min_passing, runtime, noun, keep_primers
        )
        has_passed = filter_result.status == PASSED
        input_indices = np.flatnonzero(
            has_passed & (filter_result.stop - filter_result.start <= MAX_ALIGNMENT_LENGTH)
        )
        if not len(input_indices):
            require_alignable(sequences, np.flatnonzero(has_passed))
        filter_result = FilterResult(*(column[input_indices] for column in filter_result))
        trimmed = sequences.take(
            input_indices, filter_result.start, filter_result.stop, filter_result.reverse
        )
        return cls(trimmed, input_indices, filter_result)
