"""In-silico PCR: extraction of 16S variable regions from full-length sequences."""

import re
from typing import NamedTuple

import numpy as np

from .packed import ALPHABET, BASE_SETS, Sequences

# Primer sites, each as it reads on the gene's forward strand.
_SITE_27 = "AGRGTTYGATYMTGGCTCAG"
_SITE_338 = "ACTCCTACGGGAGGCAGCAG"
_SITE_341 = "CCTACGGGNGGCWGCAG"
_SITE_515 = "GTGYCAGCMGCCGCGGTAA"
_SITE_785 = "GGATTAGATACCCBDGTAGTC"
_SITE_806 = "ATTAGAWACCCBNGTAGTCC"
_SITE_926 = "AAACTYAAAKRAATTGRCGG"
_SITE_967 = "CAACGCGARGAACCTTACC"
_SITE_1064 = "GGTGNTGCATGGYYGTCG"
_SITE_1115 = "YAACGAGCGCAACCC"
_SITE_1392 = "GYACWCACCGCCCGT"
_SITE_1492 = "AAGTCGTAACAAGGTARYCGTA"

FORWARD_SITES = (
    _SITE_27,
    _SITE_338,
    _SITE_341,
    _SITE_515,
    _SITE_785,
    _SITE_926,
    _SITE_967,
    _SITE_1115,
)
REVERSE_SITES = (
    _SITE_338[:-1],
    _SITE_515,
    _SITE_785,
    _SITE_806,
    _SITE_926,
    _SITE_1064,
    _SITE_1392,
    _SITE_1492,
)


class Region(NamedTuple):
    """The interval between two primer sites.

    Reference sequences seldom include the terminal primers. Such a site is None, and `length`
    determines that end.
    """

    forward_site: str | None
    reverse_site: str | None
    length: int = 0


REGIONS = {
    "V1-V2": Region(None, _SITE_338, 310),
    "V3": Region(_SITE_341, _SITE_515),
    "V3-V4": Region(_SITE_341, _SITE_785),
    "V4": Region(_SITE_515, _SITE_806),
    "V5-V6": Region(_SITE_785, _SITE_1064),
    "V6-V8": Region(_SITE_967, _SITE_1392),
    "V7-V9": Region(_SITE_1115, None, 375),
}


def extract_region(references: Sequences, region_name: str) -> Sequences:
    """Return the region, without primers, of each forward-strand reference that has its sites."""
    region = REGIONS[region_name]
    forward_pattern, reverse_pattern = (
        _compile_site_pattern(site) if site else None
        for site in (region.forward_site, region.reverse_site)
    )
    intervals = []
    for row, reference in enumerate(references.iter_strings()):
        forward_match = forward_pattern.search(reference) if forward_pattern else None
        reverse_match = (
            reverse_pattern.search(reference, forward_match.end() if forward_match else 0)
            if reverse_pattern
            else None
        )
        if forward_match and reverse_match:
            intervals.append((row, forward_match.end(), reverse_match.start()))
        elif forward_match and not reverse_pattern:
            intervals.append(
                (row, forward_match.end(), min(forward_match.end() + region.length, len(reference)))
            )
        elif reverse_match and not forward_pattern:
            intervals.append(
                (row, max(reverse_match.start() - region.length, 0), reverse_match.start())
            )
    rows, starts, stops = np.array(intervals, np.int64).reshape(-1, 3).T
    keep_mask = stops - starts >= 0.8 * region.length
    return references.take(rows[keep_mask], starts[keep_mask], stops[keep_mask])


def _compile_site_pattern(site: str) -> re.Pattern[str]:
    base_masks = (BASE_SETS[ALPHABET.index(code)] for code in site)
    character_classes = (
        "".join(base for bit, base in enumerate("ACGT") if mask >> bit & 1) for mask in base_masks
    )
    return re.compile("".join(f"[{bases}]" for bases in character_classes))
