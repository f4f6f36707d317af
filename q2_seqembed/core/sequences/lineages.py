"""Parsing of lineage strings in the formats of common databases and classifiers."""

import re
import unicodedata
from collections.abc import Iterable

from .rank_labels import (
    PREFIX_RANKS,
    RANK_WORD_PATTERN,
    add_rank_prefix,
    get_rank_prefix,
    is_domain,
    is_top_taxon,
    select_rank_words,
    strip_rank_prefix,
)

_MISSING_NAMES = {
    *("unassigned", "unidentified", "unclassified", "unknown", "not available"),
    *("", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"),
}
_CONFIDENCE_PATTERN = re.compile(r" ?\(\d{1,3}(?:\.\d+)?%?\)$")
_RANK_WORD_PATTERN = re.compile(RANK_WORD_PATTERN)
_WORD_LABELED_NAME_PATTERN = re.compile(f"({RANK_WORD_PATTERN})(?:__|:|=) *(.*)", re.IGNORECASE)
# Not within brackets, and not within a number such as that of 1,2-dichloroethane.
_COMMA = r"(?:(?<!\d),|,(?!\d))(?![^(\[]*[)\]])"
_BEFORE_PREFIX_PATTERN = re.compile(rf",(?= *(?:\w{{1,4}}__|(?:[dkpcofgst]|{RANK_WORD_PATTERN}):))")
_BARE_COMMA, _ANY_COMMA = re.compile(f"{_COMMA}(?! )"), re.compile(_COMMA)
_MIN_COMMA_COUNT = 3


def split_lineages(lineages: Iterable[str]) -> list[tuple[str, ...]]:
    """Return each lineage's names, highest rank first, without confidences or trailing blanks.

    Names keep their prefixes, and a rank word such as `genus:` becomes a prefix. The separator is a
    semicolon, else a pipe, else a comma. If any of `lineages` has semicolons or pipes, a string
    with only one or two commas is a single name.
    """
    lineages = [unicodedata.normalize("NFC", lineage).strip().rstrip("; ") for lineage in lineages]
    has_other_separator = any(";" in lineage or "|" in lineage for lineage in lineages)
    min_comma_count = _MIN_COMMA_COUNT if has_other_separator else 1
    return [_normalize_names(_split_lineage(lineage, min_comma_count)) for lineage in lineages]


def get_separator(lineage: str) -> str:
    """Return the separator for the names of `lineage`: "; " if it uses that, else ";"."""
    return "; " if re.search(r";\s", lineage) else ";"


def get_taxon_name(lineage: str) -> str:
    """Return the last name of `lineage`, without its rank prefix."""
    return strip_rank_prefix(lineage.rpartition(";")[2].strip())


def is_nameless(lineage: str) -> bool:
    return get_taxon_name(lineage).casefold() in _MISSING_NAMES


def _split_lineage(lineage: str, min_comma_count: int) -> list[str]:
    for separator in ";|":
        if separator in lineage:
            return lineage.split(separator)
    if lineage.count(",") >= min_comma_count:
        # Split at the most specific comma pattern that matches, to preserve commas within names.
        for comma in (_BEFORE_PREFIX_PATTERN, _BARE_COMMA, _ANY_COMMA):
            if len(names := comma.split(lineage)) > 1:
                return names
    return [lineage]


def _normalize_names(names: list[str]) -> tuple[str, ...]:
    names = [" ".join(name.split()) for name in names]
    # mothur and SINTAX append a confidence to every name. If the first name has none, a trailing
    # number is part of a name.
    if _CONFIDENCE_PATTERN.search(names[0]):
        names = [_CONFIDENCE_PATTERN.sub("", name) for name in names]
    names = _sort_by_rank(_replace_rank_words(names))
    while names and (is_nameless(names[-1]) or _has_placeholder_suffix(names)):
        names.pop()
    return tuple(names)


def _replace_rank_words(names: list[str]) -> list[str]:
    """Turn BLCA's `genus:Bacillus` and RDP's `Bacillus;genus` into `g__Bacillus`."""
    if _WORD_LABELED_NAME_PATTERN.match(names[0]) or _WORD_LABELED_NAME_PATTERN.match(names[-1]):
        matches = filter(None, map(_WORD_LABELED_NAME_PATTERN.match, names))
        name_by_word = {match[1].lower(): match[2] for match in matches}
    elif len(names) > 3 and all(map(_RANK_WORD_PATTERN.fullmatch, names[1::2])):
        name_by_word = dict(
            zip(names[1::2], (name.strip('"') for name in names[::2]), strict=False)
        )
    else:
        return names
    return [add_rank_prefix(word, name_by_word[word]) for word in select_rank_words(name_by_word)]


def _sort_by_rank(names: list[str]) -> list[str]:
    """Order `names` by their prefixes; with none, reverse a lineage that ends with its domain."""
    ranks = [PREFIX_RANKS.get(get_rank_prefix(name), -1) for name in names]
    labeled_ranks = [rank for rank in ranks if rank >= 0]
    if not labeled_ranks:
        is_reversed = len(names) > 1 and is_top_taxon(names[-1]) and not is_top_taxon(names[0])
        return names[::-1] if is_reversed else names
    if labeled_ranks == sorted(labeled_ranks):
        return names
    if labeled_ranks == sorted(labeled_ranks, reverse=True):
        return names[::-1]
    lower_ranks = [rank for rank in labeled_ranks if rank]
    if len(set(lower_ranks)) < len(lower_ranks):
        raise ValueError(
            f"The lineage {';'.join(names)!r} has a rank prefix twice, so the order of its ranks "
            "is ambiguous. Give each id one lineage, with one name for each rank."
        )
    # A name with no standard prefix stays after the one before it.
    for index in range(1, len(ranks)):
        if ranks[index] < 0:
            ranks[index] = ranks[index - 1]
    pairs = sorted(
        zip(ranks, names, strict=True), key=lambda pair: (pair[0], not is_domain(pair[1]))
    )
    return [name for _, name in pairs]


def _has_placeholder_suffix(names: list[str]) -> bool:
    """Return whether the last name is mothur's placeholder `<Parent>_unclassified`."""
    parent = names[-1].removesuffix("_unclassified")
    return parent != names[-1] and parent in names[:-1]
