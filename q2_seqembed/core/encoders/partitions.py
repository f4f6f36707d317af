"""Partitioning sequences to embed them in separate jobs, and collating the embeddings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from ..base.messages import format_count, format_examples
from ..base.runtime import Runtime
from ..sequences.marker_filter import PASSED
from ..sequences.packed import Sequences
from .embedding import SequenceEmbeddings, require_marker_sequences
from .encoder import Encoder


def split_into_partitions(
    sequences: Sequences,
    encoder: Encoder,
    partition_count: int,
    runtime: Runtime,
    min_passing: float,
) -> Iterator[Sequences]:
    """Split `sequences` into at most `partition_count` contiguous partitions.

    The sequences that pass the marker filter are divided evenly, so every partition has at least
    one. `min_passing` applies to the whole input.
    """
    filter_result = require_marker_sequences(sequences, encoder, min_passing, runtime)
    passing_indices = np.flatnonzero(filter_result.status == PASSED)
    start_indices = [
        indices[0]
        for indices in np.array_split(passing_indices, min(partition_count, len(passing_indices)))
    ]
    return map(sequences.take, np.split(np.arange(len(sequences)), start_indices[1:]))


def collate_partitions(partitions: list[SequenceEmbeddings]) -> SequenceEmbeddings:
    """Concatenate `partitions`. Raise ValueError if their encoders differ or their ids overlap."""
    first_partition = partitions[0]
    for position, embeddings in enumerate(partitions, 1):
        if embeddings.encoder_fingerprint != first_partition.encoder_fingerprint:
            raise ValueError(
                f"Input 1 was made by encoder {first_partition.encoder_fingerprint}, but input "
                f"{position} by {embeddings.encoder_fingerprint}. Their vectors are not "
                "comparable: embed all with one encoder."
            )
    features = pd.concat([embeddings.features for embeddings in partitions])
    if len(duplicate_ids := features.index[features.index.duplicated()].unique()):
        raise ValueError(
            f"{format_count(len(duplicate_ids), 'sequence id is', 'sequence ids are')} in more "
            f"than one input: {format_examples(duplicate_ids)}. Pass each part once. To join "
            "studies that share sequences, merge them with `qiime feature-table merge-seqs` and "
            "embed the result."
        )
    vectors = np.concatenate([embeddings.vectors for embeddings in partitions])
    sequence_sets = [
        embeddings.embedded_sequences
        for embeddings in partitions
        if embeddings.embedded_sequences is not None
    ]
    embedded_sequences = (
        reduce(Sequences.concatenate, sequence_sets)
        if len(sequence_sets) == len(partitions)
        else None
    )
    return replace(
        first_partition, features=features, vectors=vectors, embedded_sequences=embedded_sequences
    )
