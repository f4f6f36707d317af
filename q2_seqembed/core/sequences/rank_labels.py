"""The ranks, and the labels that name them: prefixes such as `g__`, and words such as `genus`."""

import re
from collections.abc import Iterable

RANKS = ("domain", "phylum", "class", "order", "family", "genus", "species")

# The rank words that a lineage keeps, from the highest rank down, and the prefix of each.
RANK_PREFIXES = {
    "domain": "d",
    "superkingdom": "d",
    "kingdom": "k",
    "supergroup": "sg",
    "phylum": "p",
    "division": "p",
    "subdivision": "sd",
    "class": "c",
    "order": "o",
    "family": "f",
    "genus": "g",
    "species": "s",
}
# The index in `RANKS` that a prefix names. Greengenes and UNITE call their top rank a kingdom.
PREFIX_RANKS = {rank[0]: index for index, rank in enumerate(RANKS)} | {"k": 0, "sk": 0}

RANK_WORD_PATTERN = (
    f"(?:super|sub|infra)?(?:{'|'.join(RANK_PREFIXES)}|tribe)"
    "|species[ _](?:sub)?group|clade|strain|no[ _]rank|rootrank"
)
DOMAIN_PATTERN = "Bacteria|Archaea|Eukaryota|Eukarya"
TOP_TAXON_PATTERN = (
    f"{DOMAIN_PATTERN}|Root|Fungi|Metazoa|Animalia|Viridiplantae|Plantae|Protista|Viruses"
    "|cellular[ _]organisms"
)

_PREFIX_PATTERN = re.compile(r"(?:D_\d+|([a-zA-Z]{1,3}))__|([dkpcofgst]):")
_ORGANELLE_SUFFIX_PATTERN = re.compile(r":(?:plas|mito|apic|chro|nucl)$")
_DOMAIN_PATTERN = re.compile(DOMAIN_PATTERN, re.IGNORECASE)
_TOP_TAXON_PATTERN = re.compile(
    rf"(?:{TOP_TAXON_PATTERN})(?::\w+)?", re.IGNORECASE
)  # `Eukaryota:plas`


def get_rank_prefix(name: str) -> str:
    """Return the `g` of `g__Bacillus` or `g:Bacillus`, or "" if no prefix names the rank."""
    prefix = _PREFIX_PATTERN.match(name)
    return (prefix[1] or prefix[2] or "").lower() if prefix else ""


def strip_rank_prefix(name: str) -> str:
    prefix = _PREFIX_PATTERN.match(name)
    return name[prefix.end() if prefix else 0 :].strip("_ ")


def strip_rank_affixes(name: str) -> str:
    """Return `name` without its rank prefix and without PR2's organelle suffix, such as `:plas`."""
    return _ORGANELLE_SUFFIX_PATTERN.sub("", strip_rank_prefix(name))


def is_domain(name: str) -> bool:
    return bool(_DOMAIN_PATTERN.fullmatch(strip_rank_prefix(name)))


def is_top_taxon(name: str) -> bool:
    """Return whether `name` is one with which databases start their lineages."""
    return bool(_TOP_TAXON_PATTERN.fullmatch(strip_rank_prefix(name)))


def select_rank_words(words: Iterable[str]) -> list[str]:
    """Return those of `words` that a lineage keeps, one for each prefix, highest rank first."""
    present_words = set(words)
    word_by_prefix: dict[str, str] = {}
    for word, prefix in RANK_PREFIXES.items():
        if word in present_words:
            word_by_prefix.setdefault(prefix, word)
    return list(word_by_prefix.values())


def add_rank_prefix(rank_word: str, name: str) -> str:
    return f"{RANK_PREFIXES[rank_word]}__{strip_rank_prefix(name)}"
