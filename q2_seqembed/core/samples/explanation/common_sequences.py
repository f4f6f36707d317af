"""Selecting the sequences that a model's predictions are attributed to, with their vectors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...base.runtime import Runtime
from ...encoders.embedding import SequenceEmbeddings, encode_sequences
from ...encoders.encoder import BUNDLED_FINGERPRINT, Encoder
from ...sequences.counts import sum_rows
from ...sequences.packed import Sequences
from ..embedding.variants import Variants

_MAX_SEQUENCES = 10_000  # Rarer sequences than these hold few reads, and classifying takes time.


@dataclass(frozen=True, eq=False, kw_only=True)
class CommonSequences:
    """`columns` are indices into a `Variants`. The other fields have a row for each of those."""

    columns: np.ndarray
    sequences: Sequences
    harmonized_taxa: np.ndarray
    vectors: np.ndarray
    marker_scores: np.ndarray  # From the bundled encoder's marker filter; NaN if unknown.


def select_common_sequences(
    variants: Variants,
    encoder: Encoder,
    runtime: Runtime,
    sequence_embeddings: SequenceEmbeddings | None = None,
) -> CommonSequences:
    """Return the most common of `variants`, encoding those that `sequence_embeddings` lack."""
    sqrt_abundance_sums = sum_rows(variants.relative_abundances.sqrt().T)
    columns = np.sort(np.argsort(-sqrt_abundance_sums, kind="stable")[:_MAX_SEQUENCES])
    columns = columns[sqrt_abundance_sums[columns] > 0]
    sequences = variants.sequences.take(columns)
    vectors = np.empty((len(sequences), encoder.model.dimensions), np.float16)
    marker_scores = np.full(len(sequences), np.nan)
    is_missing = np.ones(len(sequences), bool)
    if sequence_embeddings is not None and sequence_embeddings.embedded_sequences is not None:
        # By sequence, since an id may have another sequence there, or one with its primers.
        row_by_sequence = {
            text: i for i, text in enumerate(sequence_embeddings.embedded_sequences.iter_strings())
        }
        rows = np.array([row_by_sequence.get(text, -1) for text in sequences.iter_strings()], int)
        is_missing = rows < 0
        vectors[~is_missing] = sequence_embeddings.vectors[rows[~is_missing]]
        if sequence_embeddings.encoder_fingerprint == BUNDLED_FINGERPRINT:
            embedded_scores = sequence_embeddings.recover_marker_scores()
            marker_scores[~is_missing] = embedded_scores[rows[~is_missing]]
    if is_missing.any():
        vectors[is_missing] = encode_sequences(
            sequences.take(is_missing), encoder.model, runtime, np.float16
        )
    return CommonSequences(
        columns=columns,
        sequences=sequences,
        harmonized_taxa=variants.taxa[columns],
        vectors=vectors,
        marker_scores=marker_scores,
    )
