"""Look up NCBI's lineages for the sources' names. Only this step needs taxoniq."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd
import taxoniq

from .lineages import (
    GENUS,
    ORDER,
    SPECIES,
    Lineage,
    fill_ranks,
    format_lineage,
    get_epithet_stem,
    parse_lineage,
)
from .sources import read_genbank_records, read_mapping
from .translations import CLADE_CLONES, RENAMED_SPECIES, RENAMED_TAXA, UNCULTURED_CLADES

_RANKS = ("superkingdom", "phylum", "class", "order", "family", "genus")
_DOMAINS = ("Bacteria", "Archaea")
_BINOMIAL_PATTERN = re.compile(r"((?:Candidatus )?\[?[A-Z][a-z]+\]?) ([a-z][a-z-]+\.?)")
_NON_EPITHETS = {
    "sp.",
    "bacterium",
    "endosymbiont",
    "symbiont",
    "genomosp.",
    "cf.",
    "cyanobacterium",
}
# Their 16S genes are those of Escherichia coli, so no read would get either genus.
_MERGED_GENERA = {"Shigella": "Escherichia"}


def get_lineage(taxon: taxoniq.Taxon) -> Lineage:
    """Return the lineage of `taxon`, to the genus at most; empty if it has no domain."""
    names_by_rank = {ancestor.rank.name: ancestor.scientific_name for ancestor in taxon.lineage}
    names = [names_by_rank.get(rank, "") for rank in _RANKS]
    if not names[0]:
        return ()
    while not names[-1]:
        names.pop()
    if taxon.rank.name == "clade":
        names.append(taxon.scientific_name)
    return fill_ranks(names, len(names))


def find_taxon(name: str, domains: tuple[str, ...]) -> taxoniq.Taxon | None:
    """Find `name` in one of `domains`, with or without the prefix Candidatus."""
    for spelling in (name, f"Candidatus {name}", name.removeprefix("Candidatus ")):
        try:
            taxon = taxoniq.Taxon(scientific_name=spelling)
        except KeyError:
            continue
        if (lineage := get_lineage(taxon)) and lineage[0] in domains:
            return taxon
    return None


def find_lineage(name: str, domains: tuple[str, ...] = _DOMAINS) -> Lineage:
    """Return an empty lineage if `domains` have no taxon `name`."""
    taxon = find_taxon(name, domains)
    return get_lineage(taxon) if taxon else ()


def require_lineage(name: str) -> Lineage:
    if not (lineage := find_lineage(name)):
        raise ValueError(f"NCBI's taxonomy has no taxon {name!r}. Correct translations.py.")
    return lineage


def match_binomial(title: str) -> re.Match[str] | None:
    binomial = _BINOMIAL_PATTERN.match(title.replace("'", ""))
    return binomial if binomial and binomial[2] not in _NON_EPITHETS else None


def find_refseq_lineages(directory: Path) -> dict[str, Lineage]:
    """A sequence's title is newer than the taxonomy, so it gives the genus and the species.

    A genus that the taxonomy lacks has only `Bacteria` above it, until `curate_refseq` places it.
    """
    metadata = pd.read_csv(directory / "metadata.csv.gz")
    with open(directory / "bacteria.16SrRNA.fna", encoding="utf-8") as lines:
        titles = dict(line[1:].split(" ", 1) for line in lines if line[0] == ">")
    lineages: dict[str, Lineage] = {}
    parents = defaultdict[str, Counter[Lineage]](Counter)
    for accession, taxid in metadata.groupby("blast_sacc")["blast_species_taxid"].first().items():
        try:
            lineage = get_lineage(taxoniq.Taxon(int(taxid)))
        except KeyError:
            lineage = ()
        if not (binomial := match_binomial(titles[accession])):
            continue
        genus = binomial[1]
        if "[" in genus and len(lineage) > GENUS:  # Brackets mark a misclassified species.
            genus = lineage[GENUS]
        if "[" in genus:
            lineages[accession] = (*fill_ranks(lineage, GENUS), genus, binomial[0])
            continue
        genus = _MERGED_GENERA.get(genus, genus)
        lineages[accession] = (genus, binomial[0])
        if lineage:
            parents[genus][fill_ranks(lineage, GENUS)] += 1
    for accession, names in lineages.items():
        if len(names) <= SPECIES:
            parent = find_lineage(names[0], ("Bacteria",))
            if len(parent) != GENUS + 1:
                parent = next(iter(parents[names[0]].most_common(1)), [("Bacteria", *[""] * 4)])[0]
            lineages[accession] = (*parent[:GENUS], *names)
    return lineages


def iterate_species(taxon: taxoniq.Taxon) -> Iterator[taxoniq.Taxon]:
    """Yield the species below `taxon` that have a binomial."""
    if taxon.rank.name == "species":
        if _BINOMIAL_PATTERN.fullmatch(taxon.scientific_name) and match_binomial(
            taxon.scientific_name
        ):
            yield taxon
    elif not taxon.scientific_name.startswith(("environmental", "unclassified")):
        with suppress(taxoniq.NoValue):  # Raised by a taxon without children.
            for child in taxon.child_nodes:
                yield from iterate_species(child)


@cache
def list_archaeal_species() -> list[Lineage]:
    species = iterate_species(taxoniq.Taxon(scientific_name="Archaea"))
    return [(*get_lineage(taxon), taxon.scientific_name) for taxon in species]


@cache
def find_species_lineage(name: str) -> Lineage:
    """Return the current lineage of a species `name` of 2007, or an empty one.

    The taxonomy has no synonyms. A renamed archaeon is the one species with its epithet in the
    order of its former genus. RefSeq has the renamed bacteria.
    """
    taxon = find_taxon(RENAMED_SPECIES.get(name, name), _DOMAINS)
    if taxon and taxon.rank.name == "species":
        return (*get_lineage(taxon), taxon.scientific_name)
    genus = name.rpartition(" ")[0]
    order = find_lineage(RENAMED_TAXA.get(f"g__{genus}", genus), ("Archaea",))[: ORDER + 1]
    candidates = [
        lineage
        for lineage in (list_archaeal_species() if order else [])
        if lineage[: ORDER + 1] == order and get_epithet_stem(lineage[-1]) == get_epithet_stem(name)
    ]
    return candidates[0] if len(candidates) == 1 else ()


def find_genbank_lineages(directory: Path) -> dict[str, Lineage]:
    """Return the lineage of each record whose title names a species that has a genus."""
    lineages = {
        record.accession: find_species_lineage(binomial[0])
        for record in read_genbank_records(directory)
        if (binomial := match_binomial(record.title))
    }
    return {key: lineage for key, lineage in lineages.items() if len(lineage) == SPECIES + 1}


def find_clade_lineages() -> dict[str, Lineage]:
    """Return the uncultured clades' lineages, by name in Greengenes or by clone accession."""
    clades = UNCULTURED_CLADES | CLADE_CLONES
    return {key: (*require_lineage(names[0]), *names[1:]) for key, names in clades.items()}


def find_greengenes_lineages(directory: Path) -> dict[str, Lineage]:
    """Return NCBI's lineage for each Greengenes taxon, down to the genera, whose name it has."""
    old_lineages = map(parse_lineage, read_mapping(directory / "97_otu_taxonomy.txt"))
    lineages = {}
    for taxon in sorted(
        {old_lineage[: rank + 1] for old_lineage in old_lineages for rank in range(GENUS + 1)}
    ):
        text = format_lineage(taxon)
        if new_name := RENAMED_TAXA.get(text.rpartition("; ")[2]):
            lineages[text] = require_lineage(new_name)
        elif lineage := find_lineage(taxon[-1], taxon[:1]):
            lineages[text] = lineage[: len(taxon)]
    return lineages


def write_lineages(lineages: Mapping[str, Lineage], path: Path) -> None:
    pd.Series(lineages).map(format_lineage).to_csv(path, sep="\t", header=False)


if __name__ == "__main__":
    source_directory = Path(sys.argv[1])
    write_lineages(find_refseq_lineages(source_directory), source_directory / "refseq-lineages.tsv")
    write_lineages(
        find_genbank_lineages(source_directory), source_directory / "genbank-lineages.tsv"
    )
    write_lineages(
        find_greengenes_lineages(source_directory), source_directory / "greengenes-taxa.tsv"
    )
    write_lineages(find_clade_lineages(), source_directory / "clade-lineages.tsv")
