"""Preparing reference sequences for any trainer."""

from typing import Any

import numpy as np

from ..alignment.exact import MAX_ALIGNMENT_LENGTH
from ..alignment.profile import orient_sequences
from ..base.messages import format_count, format_examples
from ..sequences.marker_filter import MIN_SEQUENCE_LENGTH
from ..sequences.packed import Sequences

MIN_TRAINING_SEQUENCES = 20


def prepare_corpus(
    sequences: Sequences, rng: np.random.Generator
) -> tuple[Sequences, dict[str, Any]]:
    """Drop short `sequences`, orient the rest to one strand, and return them with a summary."""
    if (is_too_long := sequences.lengths > MAX_ALIGNMENT_LENGTH).any():
        raise ValueError(
            f"sequences must have at most {MAX_ALIGNMENT_LENGTH:,} bases for training, and these "
            f"are longer: {format_examples(sequences.ids[is_too_long])}. Trim them to the marker, "
            "or filter them out."
        )
    ambiguous_counts = np.diff(
        np.searchsorted(np.flatnonzero(sequences.codes > 3), sequences.offsets)
    )
    references = sequences.take(sequences.lengths - ambiguous_counts >= MIN_SEQUENCE_LENGTH)
    if len(references) < MIN_TRAINING_SEQUENCES:
        raise ValueError(
            f"Training needs at least {MIN_TRAINING_SEQUENCES} sequences with "
            f"{MIN_SEQUENCE_LENGTH} unambiguous bases each, but sequences has "
            f"{format_count(len(references), 'such sequence')}. Pass a reference database of the "
            "marker, or the representative sequences of your studies."
        )
    data_summary = {
        "sequences": len(references),
        "left out as too short": len(sequences) - len(references),
        "median length": int(np.median(references.lengths)),
    }
    return orient_sequences(references, rng), data_summary
