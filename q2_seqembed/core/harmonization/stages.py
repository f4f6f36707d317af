"""Assigning ASVs to features in stages, each of which leaves the existing features as they are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from ..base.runtime import Runtime
from ..encoders.encoder import Encoder
from ..search.reference import Reference
from ..sequences.counts import sum_columns
from .amplicons import Regions, find_small_amplicons
from .asvs import AnnotatedTable
from .clustering import Clustering
from .containment import Containments, find_containments, follow_containments
from .informative_asvs import InformativeAsvFinder
from .links import MAX_INDISTINGUISHABLE_LOSS, Links, build_links, find_dominant_asvs
from .merge_constraint import ConflictPolicy
from .merging import GroupMerger
from .otu_pairs import find_neighbors, find_tied_otus, match_previous_otus
from .otus import cluster_otus
from .purity import Strata, split_impure_groups
from .reference_matches import Matches, choose_matches
from .taxonomic_outliers import find_outliers


def cluster_asvs(
    table: AnnotatedTable,
    previous: Clustering,
    reference: Reference,
    encoder: Encoder,
    runtime: Runtime,
) -> Clustering:
    """Assign every ASV of `table` that `previous` lacks.

    Small amplicons are added last, as in an extension, so they change no other amplicon's features.
    """
    amplicons = table.asvs.amplicons
    clustering = previous.pad_asvs(len(table.asvs))
    is_new_amplicon = np.isin(amplicons.study_indices, table.study_indices)
    is_deferred = find_small_amplicons(amplicons) & is_new_amplicon
    stages = [
        (is_new_amplicon & ~is_deferred, ~is_deferred),
        (is_deferred, np.ones(len(amplicons), bool)),
    ]
    stages = [(is_added, is_used) for is_added, is_used in stages if is_added.any()]
    for stage_index, (is_added, is_used) in enumerate(stages):
        is_selected = clustering.asv_otus < 0
        if stage_index < len(stages) - 1:
            is_selected &= sum_columns(amplicons.abundances[is_added]) > 0
        stage = _Stage(table, is_used, is_added, reference, encoder, runtime)
        clustering = stage.assign_asvs(clustering, np.flatnonzero(is_selected))
    finder = InformativeAsvFinder(table.asvs, table.counts, table.study_indices, runtime)
    is_informative = finder.find_informative(clustering.asv_features)
    return replace(clustering, is_informative=clustering.is_informative | is_informative)


class _Stage:
    """Adds the amplicons `is_added` to a clustering, with the evidence of those that `is_used`."""

    def __init__(
        self,
        table: AnnotatedTable,
        is_used: np.ndarray,
        is_added: np.ndarray,
        reference: Reference,
        encoder: Encoder,
        runtime: Runtime,
    ) -> None:
        self._table = table
        self._asvs = table.asvs
        self._amplicons = table.asvs.amplicons.take(is_used)
        self._is_added_asv = sum_columns(table.asvs.amplicons.abundances[is_added]) > 0
        self._added_studies = table.asvs.amplicons.study_indices[is_added]
        self._regions = Regions.from_amplicons(self._amplicons, table.asvs.is_16s)
        self._strata = Strata.from_amplicons(table.asvs, self._amplicons)
        is_used_sample = np.isin(table.study_indices, self._amplicons.study_indices)
        is_used_asv = sum_columns(self._amplicons.abundances) > 0
        counts = table.counts[is_used_sample] @ sparse.diags(1.0 * is_used_asv, format="csr")
        study_indices = table.study_indices[is_used_sample]
        self._finder = InformativeAsvFinder(table.asvs, counts, study_indices, runtime)
        self._reference = reference
        self._encoder = encoder
        self._runtime = runtime

    def assign_asvs(self, previous: Clustering, asv_indices: np.ndarray) -> Clustering:
        """`previous`, with the ASVs `asv_indices` in existing or new features."""
        asvs, candidates = self._asvs, self._table.candidates
        candidates = candidates.take(np.isin(candidates.asv_indices, asv_indices))
        clustering = self._add_otus(previous, asv_indices, candidates)
        otus, otu_groups = clustering.otus, clustering.otu_features
        previous_matches, links = self._pair_otus(clustering, len(previous.otus), candidates)
        ties = links.take(links.identity_losses <= MAX_INDISTINGUISHABLE_LOSS)
        containments = find_containments(asvs.sequences, self._amplicons, self._is_added_asv)

        # The strongest evidence goes first, and the merges that cost purity go last.
        merger = GroupMerger(
            asvs, clustering.asv_features, previous.feature_count, self._regions, self._strata
        )
        if len(self._regions) > 1:
            merger.attach_to_fixed(links, otu_groups, otu_groups[previous_matches])
        merger.merge_pairs(otu_groups[previous_matches])
        merger.merge_containments(containments, ConflictPolicy.REFUSE)
        merger.merge_links(links, otu_groups, ConflictPolicy.EXPEL)
        merger.merge_containments(containments, ConflictPolicy.TOLERATE)
        if not previous.feature_count:  # Impurity would add up over a series of extensions.
            merger.merge_links(ties, otu_groups, ConflictPolicy.TOLERATE_LESS)
        clustering = replace(clustering, otu_features=merger.get_feature_indices()[otu_groups])

        asv_features = self._refine_features(
            clustering, previous, containments, merger.constraint.is_tolerated
        )
        clustering = clustering.reassign_asvs(
            previous, asv_features, sum_columns(self._amplicons.abundances)
        )
        ambiguities = np.vstack(
            [
                previous.ambiguities,
                np.column_stack([ties.asv_indices, otus.centroid_asvs[ties.target_otus]]),
                np.column_stack([containments.short_asvs, containments.long_asvs]),
            ]
        )
        is_split = np.not_equal(*clustering.asv_features[ambiguities.T])
        return replace(clustering, ambiguities=np.unique(ambiguities[is_split], axis=0))

    def _add_otus(
        self, previous: Clustering, asv_indices: np.ndarray, candidates: Matches
    ) -> Clustering:
        """`previous`, with `asv_indices` in new OTUs, each of which is a new feature."""
        asv_weights = self._amplicons.compute_asv_weights()
        has_hit = previous.reference_indices >= 0
        prior_weights = np.bincount(
            previous.reference_indices[has_hit], asv_weights[has_hit], len(self._reference.records)
        )
        matches = choose_matches(candidates, asv_weights, prior_weights)
        reference_indices, identities = (
            previous.reference_indices.copy(),
            previous.identities.copy(),
        )
        reference_indices[matches.asv_indices] = matches.reference_indices
        identities[matches.asv_indices] = matches.identities
        otu_indices, otus = cluster_otus(
            self._asvs,
            asv_indices,
            reference_indices,
            identities,
            self._strata,
            self._reference.records,
            self._encoder,
            self._runtime,
        )
        asv_otus = previous.asv_otus.copy()
        asv_otus[asv_indices] = len(previous.otus) + otu_indices
        otu_features = np.append(
            previous.otu_features, previous.feature_count + np.arange(len(otus))
        )
        return Clustering(
            reference_indices,
            identities,
            asv_otus,
            previous.is_informative,
            previous.otus.append(otus),
            otu_features,
            previous.ambiguities,
        )

    def _pair_otus(
        self, clustering: Clustering, previous_count: int, candidates: Matches
    ) -> tuple[np.ndarray, Links]:
        """The result of `match_previous_otus`, and the links of the added amplicons' OTUs."""
        otus, sequences, runtime = clustering.otus, self._asvs.sequences, self._runtime
        dominant_asvs = find_dominant_asvs(self._regions, clustering.asv_otus, len(otus))
        neighbors = np.empty((2, 0), np.int64)
        if len(self._regions) > 1 or previous_count:
            is_added = np.isin(np.arange(len(otus)), clustering.asv_otus[self._is_added_asv])
            neighbors = find_neighbors(otus.vectors, is_added, dominant_asvs >= 0, runtime)
        otu_pairs = np.hstack([neighbors, find_tied_otus(clustering, candidates, dominant_asvs)])
        links = build_links(
            otu_pairs,
            dominant_asvs,
            otus,
            sequences,
            clustering.identities,
            self._reference.records,
            runtime,
        )
        return match_previous_otus(otus, previous_count, neighbors, sequences, runtime), links

    def _refine_features(
        self,
        clustering: Clustering,
        previous: Clustering,
        containments: Containments,
        is_tolerated: np.ndarray,
    ) -> np.ndarray:
        """Each ASV's feature, once the impure ASVs and the taxonomic outliers are in new ones."""
        is_assigned, is_fixed = clustering.asv_otus >= 0, previous.asv_otus >= 0
        strata = self._strata.take(np.isin(self._strata.owner_indices, self._added_studies))

        def split_features(asv_features: np.ndarray, checked_features: np.ndarray) -> np.ndarray:
            is_checked = is_assigned & np.isin(asv_features, checked_features)
            return split_impure_groups(
                self._asvs, strata, asv_features, is_checked, self._runtime, is_fixed, is_tolerated
            )

        pure_features = split_features(clustering.asv_features, clustering.asv_features[~is_fixed])
        asv_features = follow_containments(containments, self._amplicons, pure_features, is_fixed)
        feature_count = pure_features.max() + 1
        is_outlier = is_assigned & find_outliers(
            self._asvs.taxonomy,
            self._amplicons,
            self._finder,
            # The ASVs of a later stage form one more feature, which has no reads here.
            np.where(is_assigned, asv_features, feature_count),
            is_fixed,
            previous.is_informative,
            np.array([containments.short_asvs, containments.long_asvs]),
        )
        asv_features[is_outlier] += feature_count
        is_moved = asv_features != pure_features
        return split_features(
            asv_features, np.append(asv_features[is_moved], pure_features[is_moved])
        )
