"""NCBI's names for Greengenes' sequences, from their placements and their names of 2013."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from .lineages import FAMILY, GENUS, PHYLUM, Lineage, are_compatible, strip_placeholders
from .neighbors import MIN_IDENTITY, Placement

# NCBI has no taxa for organelles. These lineages are SILVA's, which users' filters expect.
_ORGANELLES = {
    "Chloroplast": ("Bacteria", "Cyanobacteriota", "Cyanophyceae", "Chloroplast"),
    "mitochondria": (
        *("Bacteria", "Pseudomonadota", "Alphaproteobacteria"),
        *("Rickettsiales", "Mitochondria"),
    ),
}
_MIN_OVERRIDE_IDENTITY = 0.9  # From this identity on, a placement overrides an old name.
_MAX_ORGANELLE_IDENTITY = 0.95  # No chloroplast is this similar to a cyanobacterium.
_MIN_AGREEMENT, _MIN_STRICT_AGREEMENT = 0.8, 0.9


def translate_lineages(
    old_lineages: Sequence[Lineage],
    placements: Sequence[Placement],
    ncbi_lineages: Mapping[Lineage, Lineage],
    species_lineages: Iterable[Lineage],
) -> list[Lineage | None]:
    """Return each sequence's new lineage, or None if its placement contradicts its old one.

    `ncbi_lineages` has NCBI's lineage for some of the old taxa. `species_lineages` are those of
    the reference that gave the `placements`.
    """
    cultured_taxa = {
        lineage[: rank + 1] for lineage in species_lineages for rank in range(GENUS + 1)
    }
    members = defaultdict[Lineage, list[Lineage]](list)
    for lineage, placement in zip(old_lineages, placements, strict=True):
        for rank in range(min(len(lineage), GENUS + 1)):
            members[lineage[: rank + 1]].append(placement.lineage)
    translations: dict[Lineage, Lineage] = {}
    for taxon in sorted(members, key=len):
        lineage = ncbi_lineages.get(taxon) or translations[taxon[:-1]]
        # Too few archaea have a species for distant placements to overrule an old name.
        if taxon[0] != "Archaea":
            lineage = _truncate_unsupported(lineage, members[taxon], cultured_taxa)
            lineage = _extend_by_consensus(lineage, members[taxon], min(len(taxon), FAMILY + 1))
        translations[taxon] = lineage
    return [
        _merge_lineages(
            old_lineage,
            _drop_distant_genus(translations[old_lineage[: GENUS + 1]], placement),
            placement,
        )
        for old_lineage, placement in zip(old_lineages, placements, strict=True)
    ]


def _truncate_unsupported(
    lineage: Lineage, members: list[Lineage], cultured_taxa: set[Lineage]
) -> Lineage:
    """Keep the ranks of an old taxon's `lineage` that its `members`' placements support."""
    # Placements are uninformative about a phylum that has no species.
    for rank in range(PHYLUM + (lineage[: PHYLUM + 1] not in cultured_taxa), len(lineage)):
        taxon = lineage[: rank + 1]
        conflict_count = sum(not are_compatible(member, taxon) for member in members)
        support_count = len(members) - conflict_count
        # A placement that ends above `rank` supports a phylum, or a taxon that has no species.
        if taxon in cultured_taxa and rank > PHYLUM:
            support_count = sum(member[: rank + 1] == taxon for member in members)
        min_agreement = _MIN_STRICT_AGREEMENT if rank == GENUS else _MIN_AGREEMENT
        if support_count < min_agreement * (support_count + conflict_count):
            return lineage[:rank]
    return lineage


def _extend_by_consensus(lineage: Lineage, members: list[Lineage], max_length: int) -> Lineage:
    """Add the ranks at which most `members` have a name, and nearly all the same one."""
    while len(lineage) < max_length:
        counts = Counter(
            member[: len(lineage) + 1] for member in members if len(member) > len(lineage)
        )
        taxon, count = max(counts.items(), key=lambda item: item[1], default=((), 0))
        min_count = max(5, len(members) / 2, _MIN_STRICT_AGREEMENT * counts.total())
        if count < min_count or taxon[:-1] != lineage:
            break
        lineage = taxon
    return lineage


def _drop_distant_genus(lineage: Lineage, placement: Placement) -> Lineage:
    """Keep a cultured genus only if the sequence is close to one of its species."""
    is_close = (
        placement.nearest_genus == lineage and placement.genus_identity >= MIN_IDENTITY[GENUS]
    )
    is_uncultured = lineage[-1].startswith("Candidatus ")
    return strip_placeholders(lineage if is_close or is_uncultured else lineage[:GENUS])


def _merge_lineages(
    old_lineage: Lineage, new_lineage: Lineage, placement: Placement
) -> Lineage | None:
    if organelle := next((_ORGANELLES[name] for name in old_lineage if name in _ORGANELLES), None):
        return None if placement.identity >= _MAX_ORGANELLE_IDENTITY else organelle
    is_near = placement.identity >= _MIN_OVERRIDE_IDENTITY
    if are_compatible(new_lineage, placement.lineage) and (is_near or old_lineage[0] != "Archaea"):
        return max(new_lineage, placement.lineage, key=len)
    if not is_near:
        return new_lineage
    return (
        placement.lineage if are_compatible(new_lineage[: PHYLUM + 1], placement.lineage) else None
    )
