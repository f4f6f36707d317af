"""A lineage for each feature that is true of its ASVs in every study."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pandas as pd

from ..base.groups import argmax_by_group
from ..search.classification import DEFAULT_CONFIDENCE, Classification
from ..search.reference_taxonomy import (
    MAX_LISTED_SPECIES,
    UNASSIGNED,
    ReferenceTaxonomy,
    format_species_list,
)
from ..sequences.taxonomy import get_full_taxon_name

MAX_SPECIES_COUNT = 10  # A longer union of species lists stops at the genus.


@dataclass(frozen=True, eq=False)
class AsvTaxonomy:
    """Each ASV's own classification, as `classify-taxonomy` gives it."""

    lineages: np.ndarray
    confidences: np.ndarray  # ASVs by depth.
    species: np.ndarray  # The reference's nodes of the species in each lineage, padded with -1.

    @classmethod
    def from_classification(
        cls, classification: Classification, names: ReferenceTaxonomy
    ) -> AsvTaxonomy:
        lineages = classification.to_taxonomy_frame(DEFAULT_CONFIDENCE)["Taxon"].to_numpy(object)
        species = classification.species_nodes.astype(np.int32)
        species_depths = pd.Series(names.taxonomy.lineages[species[:, 0]], dtype=object).str.count(
            ";"
        )
        species[classification.get_depths(DEFAULT_CONFIDENCE) <= species_depths.to_numpy()] = -1
        return cls(lineages, classification.confidences.astype(np.float32), species)

    @classmethod
    def build_empty(cls, names: ReferenceTaxonomy) -> AsvTaxonomy:
        confidences = np.empty((0, names.taxonomy.nodes.shape[1]), np.float32)
        return cls(np.empty(0, object), confidences, np.empty((0, MAX_LISTED_SPECIES), np.int32))

    def append(self, other: AsvTaxonomy) -> AsvTaxonomy:
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return AsvTaxonomy(*map(np.concatenate, columns))


def assign_consensus_taxonomy(
    taxonomy: AsvTaxonomy,
    asv_features: np.ndarray,
    is_informative: np.ndarray,
    asv_weights: np.ndarray,
    names: ReferenceTaxonomy,
) -> pd.DataFrame:
    """`Taxon` and `Confidence` for each feature index, from its informative ASVs.

    The confidence is their mean at the lineage's last rank, weighted by `asv_weights`.
    """
    # A feature with no count has no informative ASV, so all of its ASVs are used.
    is_used = is_informative | (np.bincount(asv_features, is_informative) == 0)[asv_features]
    asv_indices = np.flatnonzero(is_used)
    features = asv_features[asv_indices]
    distinct = pd.DataFrame(
        {"feature": features, "lineage": taxonomy.lineages[asv_indices], "asv": asv_indices}
    ).drop_duplicates(["feature", "lineage"])
    lineages = np.empty(features.max() + 1, object)
    lineages[distinct["feature"]] = distinct["lineage"]
    conflicts: dict[int, list[int]] = {}
    is_conflict = distinct["feature"].duplicated(keep=False)
    for feature, asv in distinct.loc[is_conflict, ["feature", "asv"]].to_numpy().tolist():
        conflicts.setdefault(feature, []).append(asv)
    for feature, asvs in conflicts.items():
        lineages[feature] = compute_consensus(taxonomy, asvs, names)

    depths = np.array([lineage.count(";") for lineage in lineages])
    depths = depths.clip(max=taxonomy.confidences.shape[1] - 1)  # An organelle may have more ranks.
    confidences = taxonomy.confidences[asv_indices, depths[features]].astype(float)
    # As for an ASV: the probability that the first rank would be wrong.
    confidences = np.where(lineages[features] == UNASSIGNED, 1 - confidences, confidences)
    weights = asv_weights[asv_indices] + 1e-30
    means = np.bincount(features, weights * confidences) / np.bincount(features, weights)
    return pd.DataFrame({"Taxon": lineages, "Confidence": means.round(6)})


def compute_consensus(
    taxonomy: AsvTaxonomy, asv_indices: Sequence[int], names: ReferenceTaxonomy
) -> str:
    """The union of the ASVs' species lists if they are of one genus; else their common ancestor."""
    paths = [lineage.split(";") for lineage in taxonomy.lineages[asv_indices]]
    common_ranks = takewhile(lambda ranks: len(set(ranks)) == 1, zip(*paths, strict=False))
    ancestor = ";".join(ranks[0] for ranks in common_ranks)
    species = taxonomy.species[asv_indices]
    if (species[:, 0] >= 0).all():
        species_lineages = names.taxonomy.lineages[np.unique(species[species >= 0])]
        parents = {lineage.rpartition(";")[0] for lineage in species_lineages}
        if parents == {ancestor} and len(species_lineages) <= MAX_SPECIES_COUNT:
            return format_species_list(species_lineages)
    return ancestor or UNASSIGNED


def suggest_species(
    taxonomy: AsvTaxonomy, dominant_asvs: np.ndarray, weights: np.ndarray, names: ReferenceTaxonomy
) -> np.ndarray:
    """For each feature, the shortest species list among its regions' dominant ASVs; or "".

    Both arrays are features by regions. `dominant_asvs` is -1 where a region has no say, and the
    largest of `weights` decides a tie.
    """
    features, regions = np.nonzero((dominant_asvs >= 0) & (taxonomy.species[dominant_asvs, 0] >= 0))
    species = taxonomy.species[dominant_asvs[features, regions]]
    scores = weights[features, regions] / (1 + weights.max()) - (species >= 0).sum(axis=1)
    suggestions = np.full(len(dominant_asvs), "", object)
    for feature, index in zip(*argmax_by_group(features, scores), strict=True):
        lineages = names.taxonomy.lineages[species[index][species[index] >= 0]]
        suggestions[feature] = get_full_taxon_name(format_species_list(lineages))
    return suggestions


def is_compatible(lineage: str, other_lineage: str) -> bool:
    """Whether one taxon can have both lineages: one contains the other, or their lists overlap."""
    ranks = zip(lineage.split(";"), other_lineage.split(";"), strict=False)
    return UNASSIGNED in (lineage, other_lineage) or all(
        name == other_name or not _split_epithets(name).isdisjoint(_split_epithets(other_name))
        for name, other_name in ranks
    )


def _split_epithets(name: str) -> set[str]:
    """The last word of each entry of a species list."""
    return {re.split("[ _]", entry)[-1] for entry in name.split("/")}
