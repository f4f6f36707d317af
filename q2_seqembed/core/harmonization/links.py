"""Pairs of OTUs that a region may confuse: its ASV of one also fits the other's reference match."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..base.groups import argmax_by_group
from ..base.runtime import Runtime, create_progress_bar
from ..search.hits import Hits
from ..search.reference_sequences import ReferenceSequences
from ..sequences.packed import Sequences
from .amplicons import Regions
from .otus import Otus
from .reference_matches import MIN_MATCH_IDENTITY

MAX_IDENTITY_LOSS = 0.03
# One edit in 150 bases, by which strains and gene copies differ.
MAX_INDISTINGUISHABLE_LOSS = 0.007

_DISTANCE_TOLERANCE = 0.05
_ALIGNMENT_BATCH_SIZE = 8192


class Links(NamedTuple):
    """In a region, the dominant ASV of the source OTU fits the reference match of the target OTU.

    `identity_losses` is by how much it fits that worse than its own match.
    """

    source_otus: np.ndarray
    target_otus: np.ndarray
    region_indices: np.ndarray
    asv_indices: np.ndarray
    identity_losses: np.ndarray

    def take(self, indices: np.ndarray) -> Links:
        return Links(*(column[indices] for column in self))


def find_dominant_asvs(regions: Regions, asv_otus: np.ndarray, otu_count: int) -> np.ndarray:
    """OTUs by regions: the most abundant ASV, or -1 if the region lacks the OTU."""
    entries = regions.abundances.tocoo()
    cells, entry_indices = argmax_by_group(
        asv_otus[entries.col] * len(regions) + entries.row, entries.data
    )
    dominant_asvs = np.full((otu_count, len(regions)), -1)
    dominant_asvs.flat[cells] = entries.col[entry_indices]
    return dominant_asvs


def build_links(
    otu_pairs: np.ndarray,
    dominant_asvs: np.ndarray,
    otus: Otus,
    asvs: Sequences,
    asv_identities: np.ndarray,
    reference_sequences: ReferenceSequences,
    runtime: Runtime,
) -> Links:
    """The links within `MAX_IDENTITY_LOSS` among `otu_pairs`, in both directions.

    `asv_identities` is each ASV's identity to its own reference match.
    """
    first, second = otu_pairs[:, otu_pairs[0] != otu_pairs[1]]
    sources, targets = np.divmod(np.union1d(first << 32 | second, second << 32 | first), 1 << 32)
    is_present = dominant_asvs >= 0
    distances = 1 - np.where(is_present, asv_identities[dominant_asvs], 0).max(axis=1)
    penalties = _compute_distance_penalties(distances[sources], distances[targets])
    is_usable = (penalties < MAX_IDENTITY_LOSS) & (otus.reference_indices[targets] >= 0)
    is_in_other_region = is_present.sum(axis=1, keepdims=True) > is_present
    pair_indices, region_indices = np.nonzero(
        is_present[sources] & is_in_other_region[targets] & is_usable[:, None]
    )
    sources, targets = sources[pair_indices], targets[pair_indices]
    asv_indices = dominant_asvs[sources, region_indices]
    target_identities = align_pairs(
        asvs, reference_sequences.sequences, asv_indices, otus.reference_indices[targets], runtime
    )
    losses = (asv_identities[asv_indices] - target_identities).clip(0) + penalties[pair_indices]
    links = Links(sources, targets, region_indices, asv_indices, losses)
    return links.take(losses < MAX_IDENTITY_LOSS)


def align_pairs(
    queries: Sequences,
    targets: Sequences,
    query_indices: np.ndarray,
    target_indices: np.ndarray,
    runtime: Runtime,
) -> np.ndarray:
    """The identity of each pair; zero if the alignment covers too little to be a search hit."""
    pair_keys, inverse = np.unique(query_indices << 32 | target_indices, return_inverse=True)
    identities = np.zeros(len(pair_keys))

    def align_batch(start: int) -> int:
        batch = np.divmod(pair_keys[start : start + _ALIGNMENT_BATCH_SIZE], 1 << 32)
        hits = Hits.from_pairs(queries, targets, *batch)
        hit_indices = np.searchsorted(pair_keys, hits.query_indices << 32 | hits.target_indices)
        identities[hit_indices] = hits.alignments.identity
        return len(batch[0])

    with create_progress_bar("Linking regions", len(pair_keys), "pairs") as bar:
        for pair_count in runtime.map(align_batch, range(0, len(pair_keys), _ALIGNMENT_BATCH_SIZE)):
            bar.update(pair_count)
    return np.asarray(identities[inverse])


def _compute_distance_penalties(distances: np.ndarray, other_distances: np.ndarray) -> np.ndarray:
    """The identity loss that is added for two OTUs' distances to their own reference matches."""
    smaller, larger = np.sort([distances, other_distances], axis=0)
    # A taxon is about as distant from the reference in any region, so a distant ASV and a close one
    # are of different taxa.
    mismatch_penalties = (larger - 2 * smaller - _DISTANCE_TOLERANCE).clip(0)
    # Many taxa share a distant reference sequence, so fitting it is weak evidence.
    return np.asarray(mismatch_penalties + (smaller - (1 - MIN_MATCH_IDENTITY)).clip(0) / 2)
