"""Reference embeddings, which supply candidates for queries that share few k-mers with any."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..base.messages import format_examples
from ..base.runtime import Runtime
from ..base.vectors import normalize_rows
from ..encoders.embedding import SequenceEmbeddings, encode_sequences
from ..encoders.encoder import Encoder
from ..sequences.packed import Sequences
from .reference_sequences import ReferenceSequences

_NEIGHBOR_COUNT = 32
_MAX_UNTRIMMED_FRACTION = 0.1


class ReferenceVectors(NamedTuple):
    vectors: np.ndarray
    encoder: Encoder
    runtime: Runtime

    @classmethod
    def from_embeddings(
        cls,
        embeddings: SequenceEmbeddings | None,
        references: ReferenceSequences,
        encoder: Encoder,
        runtime: Runtime,
    ) -> ReferenceVectors | None:
        """Return the vectors of `references` from `embeddings`, or None if that is None.

        Raise ValueError if `embeddings` were computed from other sequences or by another `encoder`.
        """
        if embeddings is None:
            return None
        sequences = references.sequences
        encoder.require_matching_fingerprint("reference embeddings", embeddings.encoder_fingerprint)
        embedding_indices = embeddings.ids.get_indexer(pd.Index(sequences.ids, dtype=object))
        vectors = normalize_rows(embeddings.vectors[embedding_indices])
        is_mismatched = embedding_indices < 0
        if not is_mismatched.any():
            # The same ids may denote other sequences, such as one variable region of each.
            extra_bases = (
                embeddings.features.loc[sequences.ids, "bases_used"].to_numpy() - sequences.lengths
            )
            is_mismatched = extra_bases != 0
            # Format 1 was embedded with any adapters and repeats, which a few sequences have.
            if (
                embeddings.embedded_sequences is None
                and 0 < (extra_bases > 0).mean() <= _MAX_UNTRIMMED_FRACTION
            ):
                vectors[extra_bases > 0] = encode_sequences(
                    sequences.take(extra_bases > 0), encoder.model, runtime
                )
                is_mismatched = extra_bases < 0
            sample_indices = np.arange(0, len(sequences), len(sequences) // 100 + 1)
            recomputed = encode_sequences(sequences.take(sample_indices), encoder.model, runtime)
            is_mismatched[sample_indices] |= (
                np.einsum("ij,ij->i", recomputed, vectors[sample_indices]) < 0.999
            )
        if is_mismatched.any():
            raise ValueError(
                "reference_embeddings were not made from these reference reads: "
                f"{format_examples(sequences.ids[is_mismatched])} are missing or differ. "
                "Run embed-sequences on reference_reads, or omit reference_embeddings."
            )
        return cls(vectors, encoder, runtime)

    def find_neighbors(self, queries: Sequences) -> np.ndarray:
        """Return the indices of each query's nearest references by cosine, (queries, up to 32)."""
        from ..base.ranking import find_nearest_neighbors

        query_vectors = encode_sequences(queries, self.encoder.model, self.runtime)
        return find_nearest_neighbors(
            query_vectors, self.vectors, _NEIGHBOR_COUNT, self.runtime
        ).columns
