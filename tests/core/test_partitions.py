from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.encoders.partitions import collate_partitions, split_into_partitions
from q2_seqembed.core.sequences.packed import Sequences

from ..helpers import CPU, generate_random_dna, reverse_complement, take_first, to_sequence_dict


@pytest.fixture(scope="module")
def mixed_sequences(v4):
    """Seven marker sequences, between long runs of non-marker sequences."""
    marker_reads = list(take_first(v4.sequences, 7).iter_strings())
    host_reads = [generate_random_dna(200, seed) for seed in range(20)]
    return Sequences.from_strings(
        [
            *host_reads[:10],
            *marker_reads[:6],
            "ACGT",
            reverse_complement(marker_reads[6]),
            *host_reads[10:],
        ]
    )


@pytest.mark.parametrize(
    ("partition_count", "expected_sizes"), [(1, [7]), (3, [3, 2, 2]), (100, [1] * 7)]
)
def test_partitioned_embedding_matches_unpartitioned(
    mixed_sequences, encoder, partition_count, expected_sizes
):
    partitions = list(split_into_partitions(mixed_sequences, encoder, partition_count, CPU, 0.2))
    assert [item for part in partitions for item in to_sequence_dict(part).items()] == list(
        to_sequence_dict(mixed_sequences).items()
    )
    embedded = [embed_sequences(part, encoder, CPU, 0) for part in partitions]
    assert [len(part.ids) for part in embedded] == expected_sizes
    collated, unpartitioned = (
        collate_partitions(embedded),
        embed_sequences(mixed_sequences, encoder, CPU),
    )
    pd.testing.assert_frame_equal(collated.features, unpartitioned.features)
    np.testing.assert_allclose(collated.vectors, unpartitioned.vectors, atol=1e-3)


def test_partitioning_checks_min_passing_eagerly(mixed_sequences, encoder):
    with pytest.raises(ValueError, match="Only 7 of 28 sequences"):
        split_into_partitions(mixed_sequences, encoder, 2, CPU, 0.3)


def test_collation_rejects_different_encoders_and_duplicate_ids(features):
    with pytest.raises(ValueError, match="but input 2 by another"):
        collate_partitions([features, replace(features, encoder_fingerprint="another")])
    with pytest.raises(ValueError, match=f"{len(features.features)} sequence ids are in more"):
        collate_partitions([features, features])
