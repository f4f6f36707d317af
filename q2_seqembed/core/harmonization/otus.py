"""OTUs: the ASVs of one reference sequence, or a cluster of ASVs that match none."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..base.groups import argmax_by_group
from ..base.runtime import Runtime
from ..encoders.embedding import encode_sequences
from ..encoders.encoder import Encoder
from ..search.clustering import assign_centroids
from ..search.reference_sequences import ReferenceSequences
from ..sequences.packed import Sequences
from .asvs import Asvs
from .partitions import partition_vectors
from .purity import Strata, split_impure_groups
from .reference_matches import MIN_MATCH_IDENTITY

_CLUSTERING_BATCH_SIZE = 10_000


@dataclass(frozen=True, eq=False)
class Otus:
    """Each field has a row for each OTU. Several OTUs may have one reference sequence."""

    centroid_asvs: np.ndarray  # The most abundant ASV.
    reference_indices: np.ndarray  # The centroid's match, however distant; or -1.
    has_reference_match: np.ndarray  # Whether that has `MIN_MATCH_IDENTITY`.
    vectors: np.ndarray  # Of `get_sequences`, as float16.

    def __len__(self) -> int:
        return len(self.centroid_asvs)

    def take(self, indices: np.ndarray) -> Otus:
        return Otus(*(column[indices] for column in vars(self).values()))

    def append(self, other: Otus) -> Otus:
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return Otus(*map(np.concatenate, columns))

    def get_sequences(self, asvs: Sequences, reference_sequences: ReferenceSequences) -> Sequences:
        """Each OTU's reference sequence if it has a match, and otherwise its centroid."""
        is_matched = self.has_reference_match
        matched = reference_sequences.take(self.reference_indices[is_matched])
        sequences = matched.concatenate(asvs.take(self.centroid_asvs[~is_matched]))
        return sequences.take(np.argsort(np.argsort(~is_matched, kind="stable")))


def cluster_otus(
    asvs: Asvs,
    asv_indices: np.ndarray,
    reference_indices: np.ndarray,
    identities: np.ndarray,
    strata: Strata,
    reference_sequences: ReferenceSequences,
    encoder: Encoder,
    runtime: Runtime,
) -> tuple[np.ndarray, Otus]:
    """The OTU index of each of `asv_indices`, and the OTUs, all of which are pure in `strata`.

    `reference_indices` and `identities` give the match of each of `asvs`.
    """
    abundances = np.bincount(strata.asv_indices, strata.abundances, len(asvs))
    is_matched = identities[asv_indices] >= MIN_MATCH_IDENTITY
    matched, unmatched = asv_indices[is_matched], asv_indices[~is_matched]
    unmatched = unmatched[np.argsort(-abundances[unmatched], kind="stable")]
    asv_groups = np.full(len(asvs), -1)
    asv_groups[matched] = reference_indices[matched]
    asv_groups[unmatched] = len(reference_sequences) + _find_centroids(
        asvs.sequences.take(unmatched), encoder, runtime
    )
    asv_groups = split_impure_groups(asvs, strata, asv_groups, asv_groups >= 0, runtime)
    otu_indices = np.unique(asv_groups[asv_indices], return_inverse=True)[1]
    centroid_asvs = asv_indices[argmax_by_group(otu_indices, abundances[asv_indices])[1]]
    vectors = np.empty((len(centroid_asvs), encoder.model.dimensions), np.float16)
    has_match = identities[centroid_asvs] >= MIN_MATCH_IDENTITY
    otus = Otus(centroid_asvs, reference_indices[centroid_asvs], has_match, vectors)
    if len(otus):
        sequences = otus.get_sequences(asvs.sequences, reference_sequences)
        vectors[:] = encode_sequences(sequences, encoder.model, runtime)
    return otu_indices, otus


def _find_centroids(sequences: Sequences, encoder: Encoder, runtime: Runtime) -> np.ndarray:
    """The index of each sequence's centroid. `sequences` is sorted by decreasing abundance."""
    partitions = [np.arange(len(sequences))] if len(sequences) else []
    if len(sequences) > 2 * _CLUSTERING_BATCH_SIZE:
        vectors = encode_sequences(sequences, encoder.model, runtime)
        partitions = partition_vectors(vectors, len(sequences) // _CLUSTERING_BATCH_SIZE, runtime)
    centroids = np.empty(len(sequences), np.int64)
    for indices in partitions:
        members = sequences.take(indices)
        centroids[indices] = indices[assign_centroids(members, MIN_MATCH_IDENTITY, runtime)]
    return centroids
