"""The id, the representative sequence and the tree position of each harmonized feature."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..base.groups import argmax_by_group, build_indicator_matrix
from ..base.runtime import Runtime
from ..encoders.encoder import Encoder
from ..search.reference_sequences import ReferenceSequences
from ..sequences.packed import Sequences
from .amplicons import Regions
from .asvs import Asvs
from .clustering import Clustering
from .distances import FeatureDistances
from .merged_table import iterate_codes
from .otus import Otus
from .tree import OUTGROUP_COUNT, Tree, build_tree, extend_tree

# An id starts with a letter, so R and spreadsheets leave it as it is.
_ID_PREFIX = "hf"
_ID_DIGIT_COUNT = 30


@dataclass(frozen=True, eq=False)
class Features:
    """By feature index. An extension appends to each field, and changes no entry."""

    ids: np.ndarray
    representative_otus: np.ndarray
    tree: Tree

    def __len__(self) -> int:
        return len(self.ids)


def build_features(
    asvs: Asvs,
    clustering: Clustering,
    previous: Features | None,
    reference_sequences: ReferenceSequences,
    encoder: Encoder,
    runtime: Runtime,
) -> Features:
    """`previous`, followed by the other features of `clustering`."""
    previous_count = len(previous) if previous else 0
    if previous and previous_count == clustering.feature_count:
        return previous
    ids = _compute_new_ids(asvs.sequences, clustering.asv_features, previous_count)
    representative_otus = _choose_representatives(asvs, clustering)[previous_count:]

    def build_distances(otus: Otus) -> FeatureDistances:
        is_reference = otus.has_reference_match
        sequences = reference_sequences.take(otus.reference_indices[is_reference])
        vectors = otus.vectors.astype(np.float32)
        return FeatureDistances(
            sequences, is_reference, vectors, encoder.required_calibration.identity_curve, runtime
        )

    new_otus = clustering.otus.take(representative_otus)
    if previous is None:
        return Features(ids, representative_otus, build_tree(build_distances(new_otus), runtime))
    previous_otus = clustering.otus.take(previous.representative_otus)
    anchors = _select_anchors(new_otus, previous_otus, runtime)
    distances = build_distances(new_otus.append(previous_otus.take(anchors)))
    return Features(
        np.append(previous.ids, ids),
        np.append(previous.representative_otus, representative_otus),
        extend_tree(previous.tree, distances, anchors, runtime),
    )


def compute_feature_id(sorted_codes: Iterable[bytes]) -> str:
    """The hash of a set of sequences, so that equal ids imply equal sets."""
    return _ID_PREFIX + hashlib.sha256(b"\xff".join(sorted_codes)).hexdigest()[:_ID_DIGIT_COUNT]


def _compute_new_ids(
    sequences: Sequences, asv_features: np.ndarray, first_feature: int
) -> np.ndarray:
    """The ids of the features from `first_feature` on."""
    is_new = asv_features >= first_feature
    members: list[list[bytes]] = [[] for _ in range(first_feature, asv_features.max() + 1)]
    for feature, codes in zip(
        asv_features[is_new], iterate_codes(sequences.take(is_new)), strict=True
    ):
        members[feature - first_feature].append(codes)
    return np.array([compute_feature_id(sorted(codes)) for codes in members], object)


def _choose_representatives(asvs: Asvs, clustering: Clustering) -> np.ndarray:
    """Each feature's OTU index. Square roots favour the OTU that the most regions have."""
    regions = Regions.from_amplicons(asvs.amplicons, asvs.is_16s)
    otu_abundances = regions.abundances @ build_indicator_matrix(clustering.asv_otus)
    scores = otu_abundances.sqrt().T @ np.sqrt(regions.weights)
    scores += clustering.otus.has_reference_match * len(regions)  # Prefer a reference to an ASV.
    return argmax_by_group(clustering.otu_features, scores)[1]


def _select_anchors(new_otus: Otus, previous_otus: Otus, runtime: Runtime) -> np.ndarray:
    """Indices into `previous_otus`: the nearest to each new OTU, and some outgroups."""
    from ..base.ranking import find_nearest_neighbors

    new_vectors, previous_vectors = (
        otus.vectors.astype(np.float32) for otus in (new_otus, previous_otus)
    )
    outgroups = np.linspace(0, len(previous_otus) - 1, 2 * OUTGROUP_COUNT).astype(np.int64)
    return np.asarray(
        np.union1d(
            find_nearest_neighbors(new_vectors, previous_vectors, 1, runtime).columns[:, 0],
            outgroups,
        )
    )
