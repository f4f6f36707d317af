"""A lineage as a tuple of names from the domain down, and as text."""

import re
from collections.abc import Sequence

Lineage = tuple[str, ...]

DOMAIN, PHYLUM, CLASS, ORDER, FAMILY, GENUS, SPECIES = range(7)

_PLACEHOLDER = " incertae sedis"


def format_lineage(lineage: Sequence[str]) -> str:
    return "; ".join(f"{rank}__{name}" for rank, name in zip("dpcofgs", lineage, strict=False))


def parse_lineage(text: str) -> Lineage:
    """Return the names above the first unnamed rank."""
    names = [part[3:] for part in text.split("; ")] + [""]
    return tuple(names[: names.index("")])


def fill_ranks(names: Sequence[str], length: int) -> Lineage:
    """Return exactly `length` ranks. An unnamed rank gets a placeholder from its parent's name."""
    lineage: list[str] = []
    for name in [*names, *[""] * length][:length]:
        lineage.append(name or lineage[-1].removesuffix(_PLACEHOLDER) + _PLACEHOLDER)
    return tuple(lineage)


def strip_placeholders(lineage: Lineage) -> Lineage:
    """Remove the trailing ranks that `fill_ranks` added."""
    return strip_placeholders(lineage[:-1]) if lineage[-1].endswith(_PLACEHOLDER) else lineage


def are_compatible(first: Lineage, second: Lineage) -> bool:
    """Return True if one lineage is a prefix of the other."""
    return first[: len(second)] == second[: len(first)]


def get_epithet_stem(species: str) -> str:
    """Return the epithet without its Latin ending, which changes with the genus's gender."""
    return re.sub("(us|um|is|ae|ii|a|e|i)$", "", species.rpartition(" ")[2])
