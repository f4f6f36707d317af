"""Assign lineages to uncultured clades, which have no species to classify against."""

from collections.abc import Mapping, Sequence

import numpy as np

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.search.hits import Shortlist, find_hits
from q2_seqembed.core.sequences.packed import Sequences

from .lineages import GENUS, ORDER, Lineage, format_lineage, strip_placeholders
from .neighbors import Placement

_MIN_CLONE_IDENTITY = 0.92
_CLONE_SHORTLIST = Shortlist(length=256, min_aligned=256)


def find_clade_by_name(
    old_lineage: Lineage, placement: Placement, clades: Mapping[str, Lineage]
) -> Lineage:
    """Return the clade of a Greengenes name, unless the sequence is in a genus with species."""
    confirms_old_genus = old_lineage[GENUS : GENUS + 1] == (placement.nearest_genus[GENUS:] or None)
    if len(placement.lineage) > GENUS or confirms_old_genus:
        return ()
    names = format_lineage(old_lineage).split("; ")
    return next((clades[name] for name in names if name in clades), ())


def find_clades_by_clone(
    sequences: Sequences,
    placements: Sequence[Placement],
    clones: Sequences,
    clades: Mapping[str, Lineage],
    runtime: Runtime,
) -> dict[str, Lineage]:
    """Return the clade of each sequence that is close to one of `clones`.

    A sequence that is closer to a species keeps the order from its placement.
    """
    species_identities = [
        placement.identity if _has_order(placement.lineage) else 0 for placement in placements
    ]
    min_identities = np.maximum(species_identities, _MIN_CLONE_IDENTITY)
    lineages = {}
    for hits in find_hits(clones, sequences, _CLONE_SHORTLIST, runtime):
        hits = hits.take(hits.alignments.identity > min_identities[hits.target_indices])
        for query_index, target_index in zip(hits.query_indices, hits.target_indices, strict=True):
            lineages[sequences.ids[target_index]] = clades[clones.ids[query_index]]
    return lineages


def _has_order(lineage: Lineage) -> bool:
    return len(lineage) > ORDER and len(strip_placeholders(lineage)) > ORDER
