"""The rank of each name in a set of lineages: from its prefix, or else from its neighbors."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from .lineages import is_nameless
from .rank_labels import PREFIX_RANKS, RANKS, get_rank_prefix, is_top_taxon, strip_rank_affixes

_ORDER, _FAMILY, _GENUS, _SPECIES = map(RANKS.index, ("order", "family", "genus", "species"))

# Lower-case words that follow a taxon's name without making it a species name.
NON_EPITHET_PATTERN = (
    "(?:(?:proteo|cyano|actino)?bacterium|[a-z]*(?:archaeon|symbiont)|phage|metagenome"
    "|un(?:cultured|classified|identified)"
    "|unknown|environmental|enrichment|in[cs]ertae|sensu|clade|cluster|group|lineage|division"
    "|phylum|class|order|family|genus|species|organism|prokaryote|eukaryote|clone|isolate|strain)"
    "(?![a-z])"
)
_EPITHET_PATTERN = re.compile(f"[ _](?!{NON_EPITHET_PATTERN})[a-z]{{3,}}")
_EPITHET_OR_SP_PATTERN = re.compile(f"{_EPITHET_PATTERN.pattern}|[ _]sp(?![a-z])")
_FAMILY_SUFFIX_PATTERN = re.compile(r"aceae(?:[ _]\d+)?$")  # RDP numbers some: `Bacillaceae 1`.
_INTERMEDIATE_SUFFIXES = ("ineae", "oideae", "mycotina", " group")


class _Anchor(NamedTuple):
    """A name whose spelling gives its rank: its position in the lineage, and that rank."""

    position: int
    rank: int

    @property
    def offset(self) -> int:
        return self.position - self.rank


def infer_ranks(nodes: np.ndarray, lineages: np.ndarray) -> np.ndarray:
    """Return each node's index in `RANKS`; -1 for another rank, or one without a name.

    A prefix such as `g__` gives the rank. Without one, ranks are counted from the domain, less a
    root and a kingdom. If species or family names show that the lineages have more or fewer than
    seven ranks, as PR2's nine, the count is corrected to fit those.
    """
    names = np.array([lineage.rpartition(";")[2].strip() for lineage in lineages], object)
    ranks = np.full(len(names), -1)
    if not len(names):
        return ranks
    # A node is numbered after its parent, so the highest number identifies the path.
    paths = nodes[np.unique(nodes.max(axis=1), return_index=True)[1]]
    depths = _count_depths(paths, names)
    ranks[paths[paths >= 0]] = depths[paths >= 0]
    is_top = ranks == 0
    prefixes = [get_rank_prefix(name) for name in names]
    if not all(prefixes):
        _align_with_anchors(ranks, np.where(depths >= 0, paths, -1), names)
    for node, (name, prefix) in enumerate(zip(names, prefixes, strict=True)):
        if is_nameless(name):
            ranks[node] = -1
        elif prefix:
            rank = PREFIX_RANKS.get(prefix, -1)
            # Below a domain, `k` is a kingdom; below `k:Eukaryota`, PR2's `d` is a supergroup.
            ranks[node] = -1 if rank == 0 and not is_top[node] else rank
    return np.where(ranks < len(RANKS), ranks, -1)


def _count_depths(paths: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Return each name's depth below the domain; -1 for a root, a kingdom and padding."""
    bare_names = pd.Series([strip_rank_affixes(name).casefold() for name in names], dtype=object)
    is_root = bare_names.str.fullmatch("root|cellular.organisms").to_numpy(bool)
    root_counts = (is_root[paths[:, :2]] & (paths[:, :2] >= 0)).sum(axis=1, keepdims=True)
    depths = np.where(paths >= 0, np.arange(paths.shape[1]) - root_counts, -1).clip(-1)
    is_kingdom = _find_kingdoms(paths, depths, bare_names)[paths] & (depths == 1)
    return np.where(is_kingdom, -1, depths - np.cumsum(is_kingdom, axis=1)).clip(-1)


def _find_kingdoms(paths: np.ndarray, depths: np.ndarray, bare_names: pd.Series) -> np.ndarray:
    """Return which nodes are kingdoms between the domain and the phylum, as in SILVA 144 and NCBI.

    A prokaryotic kingdom's name ends in -ati, and a phylum's in -ota. Where there are such
    kingdoms, another name at that depth is one too if its lineages are as long as theirs, or
    have a phylum next.
    """
    rows, columns = np.nonzero(depths == 1)
    nodes = paths[rows, columns]
    is_kingdom = bare_names.str.endswith("ati").to_numpy(bool, copy=True)
    if not is_kingdom[nodes].any():
        return np.zeros(len(bare_names), bool)
    is_phylum = np.append(bare_names.str.endswith("ota").to_numpy(bool), False)
    lengths = depths[rows].max(axis=1)
    children = np.pad(paths, [(0, 0), (0, 1)], constant_values=-1)[rows, columns + 1]
    is_candidate = (lengths >= lengths[is_kingdom[nodes]].max()) | is_phylum[children]
    is_candidate |= bare_names.str.contains("incertae.sedis|kingdom").to_numpy(bool)[nodes]
    is_kingdom[nodes[is_candidate & ~is_phylum[nodes]]] = True
    return is_kingdom


def _align_with_anchors(ranks: np.ndarray, padded_paths: np.ndarray, names: np.ndarray) -> None:
    """Correct `ranks` in place for lineages whose anchors are not at the standard positions.

    A lineage with no reliable anchor takes the most frequent offset under its top taxon.
    """
    bare_names = [strip_rank_affixes(name) for name in names]
    paths = [[node for node in path if node >= 0] for path in padded_paths.tolist()]
    paths = [path for path in paths if path]
    anchors = [_find_anchor([bare_names[node] for node in path]) for path in paths]
    offset_counts: dict[int, Counter[int]] = defaultdict(Counter)
    for path, anchor in zip(paths, anchors, strict=True):
        if anchor:
            offset_counts[path[0]][anchor.offset] += 1
    # Lineages with an anchor of their own come last, so that they decide for shared ancestors.
    for path, anchor in sorted(zip(paths, anchors, strict=True), key=lambda pair: bool(pair[1])):
        path_names = [bare_names[node] for node in path]
        if anchor is None or (anchor.rank == _FAMILY and anchor.offset < 0):
            counts = offset_counts[path[0]]
            offset = max(counts, key=lambda key: (counts[key], -abs(key)), default=0)
            offset = max(offset, 0) if is_top_taxon(path_names[0]) else offset
            anchor = _Anchor(_FAMILY + offset, _FAMILY)
        ranks[path] = _assign_ranks(path_names, anchor)


def _find_anchor(names: list[str]) -> _Anchor | None:
    """Find the binomial that starts with its parent's name, or else the family below an order.

    Failing both, an order at the standard position gives the position of the family.
    """
    for position in range(len(names) - 1, 0, -1):
        if _is_binomial(names, position) and not _is_binomial(names, position - 1):
            return _Anchor(position, _SPECIES)
    for position in range(1, len(names)):
        if _is_family(names[position]) and names[position - 1].endswith(("ales", "ineae")):
            return _Anchor(position, _FAMILY)
    is_order = [name.endswith("ales") for name in names[: _ORDER + 1]]
    if is_order == [False] * _ORDER + [True]:
        has_suborder = len(names) > _FAMILY and names[_FAMILY].endswith("ineae")
        return _Anchor(_FAMILY + has_suborder, _FAMILY)
    return None


def _is_family(name: str) -> bool:
    return bool(_FAMILY_SUFFIX_PATTERN.search(name))


def _is_binomial(names: list[str], position: int) -> bool:
    name, parent = names[position], names[position - 1]
    if not position or not parent or not name.startswith(parent):
        return False
    if position >= _SPECIES:
        return bool(_EPITHET_OR_SP_PATTERN.match(name, len(parent)))
    # Above the standard position, names such as `Clostridia sp.` fill ranks that have no name.
    is_last = position == len(names) - 1
    is_genus = not (_is_family(parent) or parent.endswith("ales") or is_top_taxon(parent))
    return is_last and is_genus and bool(_EPITHET_PATTERN.fullmatch(name, len(parent)))


def _assign_ranks(names: list[str], anchor: _Anchor) -> list[int]:
    if anchor.offset < 0 and is_top_taxon(names[0]):
        return _assign_incomplete_ranks(names)
    if anchor.offset <= 0:
        return [position - anchor.offset for position in range(len(names))]
    intermediate_positions = _find_intermediate_positions(names, anchor)
    ranks = iter(range(len(names)))
    return [
        -1 if position in intermediate_positions else next(ranks) for position in range(len(names))
    ]


def _find_intermediate_positions(names: list[str], anchor: _Anchor) -> list[int]:
    """Choose the `anchor.offset` names above the anchor that have no standard rank.

    Those with a suffix such as a suborder's come first. The others are the names next to the
    phylum: PR2's supergroup and subdivision, or a kingdom.
    """
    stop = min(anchor.position - (anchor.rank == _SPECIES), len(names))
    positions = [
        position
        for position, name in enumerate(names[1:stop], 1)
        if name.endswith(_INTERMEDIATE_SUFFIXES)
        # A subclass ends like an animal family, but has an order below it.
        or (name.endswith("idae") and "".join(names[position + 1 : position + 2]).endswith("ales"))
    ]
    positions += [p for p in (1, *range(3, anchor.position)) if p not in positions]
    return positions[: anchor.offset]


def _assign_incomplete_ranks(names: list[str]) -> list[int]:
    """Rank a lineage from domain to species that omits some of the ranks between them."""
    ranks = [_SPECIES, _GENUS]
    for position in range(len(names) - 3, -1, -1):
        name = names[position]
        rank = _FAMILY if _is_family(name) else _ORDER if name.endswith("ales") else position
        ranks.append(
            rank if rank < min(lower_rank for lower_rank in ranks if lower_rank >= 0) else -1
        )
    return ranks[::-1]
