"""A reference's taxonomy, and the label for several species that match a query equally."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..base.storage import Bundle, require_valid
from ..sequences.taxonomy import RANKS, Taxonomy, get_taxon_name
from . import compression
from .species_labels import is_organism_name, normalize_species_labels

MAX_LISTED_SPECIES = 5  # With more tied species, a lineage ends at the genus.
UNASSIGNED = "Unassigned"

_MIN_ORGANISM_FRACTION = 0.9
# GTDB's genera may end in `_A`.
_GENUS_PREFIX_PATTERN = re.compile(r"(?:Candidatus )?[^ ]+ |[^_]+_(?:[A-Z]+_)?")


@dataclass(frozen=True, eq=False)
class ReferenceTaxonomy:
    """The lineages of reference sequences. `is_species` has an entry per node of `taxonomy`."""

    taxonomy: Taxonomy
    is_species: np.ndarray

    @classmethod
    def from_lineages(cls, taxa: pd.Series, ids: np.ndarray) -> ReferenceTaxonomy:
        """Parse the `taxa` of the sequences `ids`. A placeholder species label is dropped."""
        taxonomy = Taxonomy.from_lineages(taxa, pd.Index(ids, dtype=object))
        if not taxonomy.nodes.size:
            raise ValueError(
                "reference_taxonomy has no lineage for any reference sequence. Pass the taxonomy "
                "that came with them."
            )
        is_species = taxonomy.ranks == RANKS.index("species")
        return cls(_normalize_species(taxonomy, is_species), is_species)

    @cached_property
    def species_nodes(self) -> np.ndarray:
        """Each sequence's species node; -1 if it has none."""
        nodes = self.taxonomy.nodes
        return np.asarray(np.where(self.is_species[nodes] & (nodes >= 0), nodes, -1).max(axis=1))

    @cached_property
    def node_sizes(self) -> np.ndarray:
        """The number of sequences in each node."""
        nodes = self.taxonomy.nodes
        return np.bincount(nodes[nodes >= 0], minlength=len(self.is_species))

    def get_lineages(self, indices: np.ndarray) -> np.ndarray:
        """Return the full lineage of each of the sequences `indices`."""
        nodes = self.taxonomy.nodes[indices]
        last_nodes = nodes[np.arange(len(nodes)), (nodes >= 0).sum(axis=1) - 1]
        return np.where(last_nodes >= 0, self.taxonomy.lineages[last_nodes], UNASSIGNED)

    def to_bundle(self) -> Bundle:
        arrays = {
            "nodes": compression.deflate_integers(self.taxonomy.nodes.T.ravel()),
            "lineages": compression.deflate_lines(self.taxonomy.lineages),
            "is_species": compression.deflate_integers(self.is_species),
        }
        return Bundle(arrays=arrays)

    @classmethod
    def from_bundle(cls, bundle: Bundle, ids: np.ndarray) -> ReferenceTaxonomy:
        nodes = compression.inflate_integers(bundle.arrays["nodes"]).reshape(-1, len(ids))
        lineages = compression.inflate_lines(bundle.arrays["lineages"])
        is_species = compression.inflate_integers(bundle.arrays["is_species"]).astype(bool)
        require_valid(
            -1 <= nodes.min() <= nodes.max() < len(lineages) == len(is_species),
            "its lineages do not match its sequences",
        )
        index = pd.Index(ids, dtype=object)
        return cls(Taxonomy(index, nodes.T.astype(np.int32, order="C"), lineages), is_species)


def _normalize_species(taxonomy: Taxonomy, is_species: np.ndarray) -> Taxonomy:
    """Merge the nodes of one species, and remove those that name none, with all below them."""
    lineages, species_nodes = taxonomy.lineages.copy(), np.flatnonzero(is_species)
    genus_lineages = lineages[taxonomy.ranks == RANKS.index("genus")]
    species_names = normalize_species_labels(lineages[species_nodes], genus_lineages)
    is_removed = np.append(_find_misplaced_organisms(taxonomy, is_species), False)
    for node, species_name in zip(species_nodes, species_names, strict=True):
        if species_name:
            lineages[node] = (
                lineages[node].rpartition(get_taxon_name(lineages[node]))[0] + species_name
            )
        else:
            is_removed[node] = True
    codes = pd.factorize(lineages)[0]
    merged_nodes = np.unique(codes, return_index=True)[1][codes]
    is_ended = is_removed[taxonomy.nodes] | (taxonomy.nodes < 0)
    # A node below a renamed species would keep the old name in its lineage.
    is_ended[:, 1:] |= (lineages != taxonomy.lineages)[taxonomy.nodes[:, :-1]]
    nodes = np.where(np.logical_or.accumulate(is_ended, axis=1), -1, merged_nodes[taxonomy.nodes])
    return Taxonomy(taxonomy.ids, nodes.astype(np.int32), lineages)


def _find_misplaced_organisms(taxonomy: Taxonomy, is_species: np.ndarray) -> np.ndarray:
    """Return which nodes are an organism's name at another rank than the species.

    SILVA's FASTA headers end with that name, however few or many ranks are above it.
    """
    last_nodes = np.setdiff1d(taxonomy.nodes.max(axis=1), [-1])
    is_organism = np.zeros(len(is_species), bool)
    is_organism[last_nodes] = [
        is_organism_name(get_taxon_name(lineage)) for lineage in taxonomy.lineages[last_nodes]
    ]
    is_organism[taxonomy.nodes[:, :-1][taxonomy.nodes[:, 1:] >= 0]] = False
    ends_with_organisms = is_organism[last_nodes].mean() >= _MIN_ORGANISM_FRACTION
    # Below a species, a name is a strain's.
    has_species = np.append(is_species, False)[taxonomy.nodes].any(axis=1)
    is_organism[taxonomy.nodes[has_species].max(axis=1)] = False
    return is_organism & (ends_with_organisms and has_species.any())


def format_species_list(lineages: Iterable[str]) -> str:
    """Join species `lineages` of one genus: `...; s__Lactobacillus acidophilus/crispatus`."""
    first_lineage, *other_lineages = sorted(lineages)
    parts, previous_name = [first_lineage], get_taxon_name(first_lineage)
    for name in map(get_taxon_name, other_lineages):
        genus_match = _GENUS_PREFIX_PATTERN.match(previous_name)
        parts.append(name.removeprefix(genus_match[0]) if genus_match else name)
        previous_name = name
    return "/".join(parts)
