"""Normalize a reference's species labels, and drop those that are not species."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ..sequences.rank_labels import strip_rank_affixes
from ..sequences.ranks import NON_EPITHET_PATTERN

_MIN_SERIES_SIZE = 5

_ANNOTATION_PATTERN = re.compile(
    r"[ _]*(?:\[\w+=|\((?=[^)]*\d{4})|[|~]"  # `[location=1..1500]`, `(RS_GCF_000013425.1)`
    r"|(?<=[ _])(?:(?:RS_|GB_)?GC[AF]|N[RZCGW]|XR)_[A-Z]*\d{6}).*"
)
_UNIDENTIFIED_PATTERN = re.compile("uncultured|unidentified|unclassified|metagenome", re.IGNORECASE)
_NON_EPITHET_PATTERN = re.compile(NON_EPITHET_PATTERN)
_UNNAMED_SPECIES_PATTERN = re.compile(r"(?:^|[ _])(?:spp?|cf|aff|bacterium|archaeon)(?:\.|$|[ _])")
_CATALOG_NUMBER_PATTERN = re.compile(
    r"(?:^|[ _.])(?:HMT|[HCFM]OT|oral[ _]taxon|genomosp\.?|genomospecies)[ _-]?[A-Z]?\d+"
)
_SERIES_NUMBER_PATTERN = re.compile(r"(?:^|[ _])sp\.?[ _](\D*)\d+$")
_STRAIN_WORD_PATTERN = re.compile("str|clone|isolate|enrichment|ATCC|DSM", re.IGNORECASE)
_SOURCE_WORDS_PATTERN = re.compile(
    "soil|sediment|sludge|compost|rumen|gut|feces|faeces|marine|(?:sea|fresh|waste|ground)?water"
    "|biofilm|human|mouse|rat|swine|pig|chicken|bovine|cow|plant|insect|virus"
)
# After an epithet, these start a subspecies, a strain or the like.
_INFRASPECIFIC_PATTERN = re.compile(
    r"(?:subsp|ssp|var|pv|bv|f|str|strain|serovar|serotype|biovar|genomovar|clade|s)(?![a-z])"
)
_SPECIES_NAME_PATTERN = re.compile(
    r"(?:(?P<genus>(?:Candidatus[ _]|Ca\.[ _])?['\[]?[A-Z][\w.-]*?['\]]?)(?P<separator>[ _]))?"
    r"(?P<epithet>[a-z][a-z-]+)(?P<suffix>_[A-Z]{1,2}(?:_\d+)?|_\d+| [A-Z]$)?"
    r"(?P<remainder>[ _(].*)?"
)
# What makes a label another taxon than its binomial: HOMD's clades, MiDAS's numbers, complexes.
_DISTINCT_TAXON_PATTERN = re.compile(r"clade[ _-]\w+$|^midas_s_|[ _](?:group|complex)$")
_PROKARYOTE_GENUS_PATTERN = re.compile(
    r"(?:Candidatus|\[|.\.$|.*(?:bacter|bacterium|bacillus|coccus|vibrio|spira|plasma|Shigella)$)"
)
_ORGANISM_NAME_PATTERN = re.compile(r"\S+[ _][a-z]{2}|.*metagenome")


def normalize_species_labels(lineages: Sequence[str], genus_lineages: Iterable[str]) -> list[str]:
    """Return the species that ends each of `lineages`, without its prefix; "" if it names none.

    An accession, a strain or an organelle suffix after a species is removed. A habitat, a host and
    an unnamed species are none, but a taxon that a catalog such as HOMD numbers is one.
    `genus_lineages` are the reference's genera, by which a host is told from a species that was
    moved to another genus.
    """
    split_lineages = [_split_lineage(lineage) for lineage in lineages]
    labels = [_ANNOTATION_PATTERN.sub("", lineage_names[-1]) for lineage_names in split_lineages]
    series_prefix = _find_series_prefix(labels)
    species = [_normalize_label(label, series_prefix) for label in labels]
    genus_words = {
        word
        for lineage_names in map(_split_lineage, genus_lineages)
        if _is_prokaryote(lineage_names)
        for word in re.findall("[A-Za-z]+", lineage_names[-1])
    }
    return [
        ""
        if name and (name in lineage_names[-2:-1] or _is_host(name, lineage_names, genus_words))
        else name
        for name, lineage_names in zip(species, split_lineages, strict=True)
    ]


def is_organism_name(name: str) -> bool:
    """Return whether `name` is spelled like a species field: `Zea mays`, `soil bacterium`."""
    return bool(_ORGANISM_NAME_PATTERN.match(name))


def _split_lineage(lineage: str) -> list[str]:
    return [strip_rank_affixes(name.strip()) for name in lineage.split(";")]


def _is_prokaryote(lineage_names: list[str]) -> bool:
    return not {"Bacteria", "Archaea"}.isdisjoint(lineage_names[:2])


def _find_series_prefix(labels: list[str]) -> str | None:
    """Return the text between `sp.` and the number, if most unnamed species share it.

    A curated reference numbers its unnamed taxa in one series. Submitters' strain names vary.
    """
    unnamed_labels = [label for label in set(labels) if _UNNAMED_SPECIES_PATTERN.search(label)]
    prefix_counts = Counter(
        match[1] for match in map(_SERIES_NUMBER_PATTERN.search, unnamed_labels) if match
    )
    for prefix, label_count in prefix_counts.most_common(1):
        is_series = label_count >= max(_MIN_SERIES_SIZE, len(unnamed_labels) / 2)
        if is_series and not _STRAIN_WORD_PATTERN.search(prefix):
            return prefix
    return None


def _normalize_label(label: str, series_prefix: str | None) -> str:
    if _UNIDENTIFIED_PATTERN.search(label):
        return ""
    if number_match := _CATALOG_NUMBER_PATTERN.search(label):
        name = label[: number_match.start()]
        if _UNNAMED_SPECIES_PATTERN.search(name) or not _SPECIES_NAME_PATTERN.fullmatch(name):
            return label[: number_match.end()]
        label = name
    if _UNNAMED_SPECIES_PATTERN.search(label):
        number_match = _SERIES_NUMBER_PATTERN.search(label)
        return label if number_match and number_match[1] == series_prefix else ""
    if re.fullmatch("Candidatus[ _][A-Za-z]+", label):
        return ""  # RESCRIPt keeps only the first two words of SILVA's organism name.
    name_match = _SPECIES_NAME_PATTERN.fullmatch(label)
    if not name_match or (name_match["genus"] and _DISTINCT_TAXON_PATTERN.search(label)):
        return label
    next_word = (name_match["remainder"] or "")[1:]
    if _NON_EPITHET_PATTERN.match(name_match["epithet"]) or _SOURCE_WORDS_PATTERN.fullmatch(
        name_match["epithet"]
    ):
        return ""
    if not name_match["genus"] and next_word and not _INFRASPECIFIC_PATTERN.match(next_word):
        return ""  # No bare epithet, but a phrase such as `anaerobic digester`.
    if _DISTINCT_TAXON_PATTERN.search(label):
        return label
    # GTDB and Greengenes2 tell species apart by suffixes, but `Escherichia_coli_536` is a strain.
    is_strain = name_match["separator"] == "_" and (name_match["suffix"] or "")[1:].isdigit()
    has_suffix = name_match["suffix"] and not is_strain and not next_word[:1].isdigit()
    return label[: name_match.end("suffix" if has_suffix else "epithet")]


def _is_host(name: str, lineage_names: list[str], genus_words: set[str]) -> bool:
    """Return whether a prokaryote's species `name` starts with no prokaryotic genus."""
    name_match = _SPECIES_NAME_PATTERN.fullmatch(name)
    if (
        not name_match
        or not name_match["genus"]
        or not _is_prokaryote(lineage_names)
        or not lineage_names[-2]
    ):
        return False
    genus = re.split("[_-]", name_match["genus"])[0].strip("'")
    return (
        genus not in genus_words
        and genus not in lineage_names[-2]
        and not _PROKARYOTE_GENUS_PATTERN.match(genus)
    )
