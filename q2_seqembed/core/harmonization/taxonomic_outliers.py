"""The few ASVs of a feature that would cost it its species or genus.

A feature's lineage is true of all of its informative ASVs, so one chimera or divergent strain would
leave it with a family's name. Such ASVs get a feature of their own if they hold few of its reads.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..base.groups import argmax_by_group, build_indicator_matrix
from ..sequences.counts import to_relative_abundances
from .amplicons import Amplicons
from .consensus_taxonomy import MAX_SPECIES_COUNT, AsvTaxonomy
from .informative_asvs import InformativeAsvFinder

# Of a feature's reads over all amplicons: to keep its species, and to keep a higher rank.
_MAX_SPECIES_OUTLIER_FRACTION = 0.08
_MAX_OUTLIER_FRACTION = 0.2
_MAX_AMPLICON_FRACTION = 0.5  # Of its reads in any amplicon that has more than a trace of it.
_TRACE_FRACTION = 0.1  # Of the feature's largest abundance in an amplicon.
_MAX_ITERATIONS = 5


def find_outliers(
    taxonomy: AsvTaxonomy,
    amplicons: Amplicons,
    finder: InformativeAsvFinder,
    asv_features: np.ndarray,
    is_fixed: np.ndarray,
    was_informative: np.ndarray,
    inseparable_pairs: np.ndarray,
) -> np.ndarray:
    """Mark the ASVs to remove from their features, which are never those that `is_fixed`.

    `was_informative` marks the ASVs that are informative in a previous run's samples. The two
    ASVs of a column of `inseparable_pairs` are removed together or not at all.
    """
    asv_count = len(asv_features)
    first, second = inseparable_pairs[:, np.equal(*asv_features[inseparable_pairs])]
    graph = sparse.csr_matrix((np.ones(len(first)), (first, second)), (asv_count, asv_count))
    components = connected_components(graph, directed=False)[1]
    abundances = to_relative_abundances(amplicons.abundances)
    asv_weights = abundances.T @ amplicons.weights
    indicator = build_indicator_matrix(asv_features)
    feature_abundances = (abundances @ indicator).toarray()
    feature_weights = np.bincount(asv_features, asv_weights)
    is_trace = feature_abundances < _TRACE_FRACTION * feature_abundances.max(axis=0)
    conflict_masks = list(_iterate_conflicts(taxonomy, asv_features, asv_weights))

    is_informative, is_outlier = was_informative.copy(), np.zeros(asv_count, bool)
    # Removing ASVs raises the others' fractions of their feature, so more may become informative.
    for _ in range(_MAX_ITERATIONS):
        is_informative |= finder.find_informative(2 * asv_features + is_outlier)
        is_undecided = np.ones(len(feature_weights), bool)
        previous_outliers, is_outlier = is_outlier, np.zeros(asv_count, bool)
        for rank_index, has_conflict in enumerate(conflict_masks):
            max_fraction = _MAX_OUTLIER_FRACTION if rank_index else _MAX_SPECIES_OUTLIER_FRACTION
            is_removed = np.isin(components, components[has_conflict & is_informative])
            removed_abundances = (abundances[:, is_removed] @ indicator[is_removed]).toarray()
            is_too_much = removed_abundances > _MAX_AMPLICON_FRACTION * feature_abundances
            is_accepted = (
                is_undecided
                & (amplicons.weights @ removed_abundances <= max_fraction * feature_weights)
                & ~(is_too_much & ~is_trace).any(axis=0)
                & (np.bincount(asv_features, is_removed & is_fixed) == 0)
            )
            is_outlier |= is_removed & is_accepted[asv_features]
            is_undecided &= ~is_accepted
        if np.array_equal(is_outlier, previous_outliers):
            break
    return is_outlier


def _iterate_conflicts(
    taxonomy: AsvTaxonomy, asv_features: np.ndarray, asv_weights: np.ndarray
) -> Iterator[np.ndarray]:
    """For each rank from the species up, mark the ASVs that lack their feature's main taxon."""
    lineage_indices, lineages = pd.factorize(taxonomy.lineages)
    paths = [lineage.split(";") for lineage in lineages]

    def find_conflicts(ancestors: list[str | None], is_eligible: np.ndarray | bool) -> np.ndarray:
        taxa = np.where(
            is_eligible, pd.factorize(np.array(ancestors, object))[0][lineage_indices], -1
        )
        has_taxon = taxa >= 0
        keys, cells = np.unique(
            asv_features[has_taxon] << 32 | taxa[has_taxon], return_inverse=True
        )
        features, main_cells = argmax_by_group(
            keys >> 32, np.bincount(cells, asv_weights[has_taxon])
        )
        main_taxa = np.full(asv_features.max() + 1, -2)
        main_taxa[features] = keys[main_cells] & 0xFFFFFFFF
        return np.asarray(taxa != main_taxa[asv_features])

    has_species = taxonomy.species[:, 0] >= 0
    is_other_genus = find_conflicts([";".join(path[:-1]) for path in paths], has_species)
    yield is_other_genus | _find_rare_species(
        taxonomy.species, asv_features, asv_weights * ~is_other_genus
    )
    species_lineages = np.bincount(lineage_indices, has_species) > 0
    paths = [
        path[: len(path) - is_species]
        for path, is_species in zip(paths, species_lineages.tolist(), strict=True)
    ]
    for depth in range(max(map(len, paths)), 0, -1):
        yield find_conflicts(
            [";".join(p[:depth]) if len(p) >= depth else None for p in paths], True
        )


def _find_rare_species(
    species: np.ndarray, asv_features: np.ndarray, asv_weights: np.ndarray
) -> np.ndarray:
    """Mark the ASVs that list a species outside their feature's top `MAX_SPECIES_COUNT`."""
    asv_indices, columns = np.nonzero(species >= 0)
    keys, cells = np.unique(
        asv_features[asv_indices] << 32 | species[asv_indices, columns], return_inverse=True
    )
    features = keys >> 32
    order = np.lexsort((-np.bincount(cells, asv_weights[asv_indices]), features))
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(features, features)
    is_rare = ranks[cells] >= MAX_SPECIES_COUNT
    return np.asarray(np.bincount(asv_indices, is_rare, len(species)) > 0)
