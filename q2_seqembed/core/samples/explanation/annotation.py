"""The steps that prepare a table's sequences for attribution: selection, taxonomy and grouping."""

from __future__ import annotations

from ...base.runtime import Runtime
from ...encoders.embedding import SequenceEmbeddings
from ...encoders.encoder import Encoder
from ..embedding.variants import Variants
from .common_sequences import select_common_sequences
from .taxon_groups import ClassifiedSequences
from .taxonomy import assign_taxonomy


def annotate_sequences(
    variants: Variants,
    encoder: Encoder,
    aggregation: str,
    runtime: Runtime,
    sequence_embeddings: SequenceEmbeddings | None = None,
) -> ClassifiedSequences:
    """Return the common sequences of `variants`, with their lineages and their basis vectors."""
    sequences = select_common_sequences(variants, encoder, runtime, sequence_embeddings)
    return ClassifiedSequences.from_taxonomy(
        assign_taxonomy(sequences, encoder, runtime),
        sequences=sequences,
        variants=variants,
        landmarks=encoder.required_calibration.landmarks,
        aggregation=aggregation,
        runtime=runtime,
    )
