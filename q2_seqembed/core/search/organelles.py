"""Recognizing chloroplasts and mitochondria that a reference, such as GTDB, has no lineage for."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..encoders.encoder import Encoder
from ..sequences.lineages import get_separator
from ..sequences.marker_filter import PASSED
from ..sequences.organelles import is_organelle
from ..sequences.packed import Sequences
from ..sequences.rank_labels import get_rank_prefix, strip_rank_prefix

# Without organelles in the reference, their sequences are classified as these relatives.
_RELATIVES_PATTERN = re.compile("Cyanobacter|Cyanophy|Rickettsial")


class Organelle(NamedTuple):
    """`name` is as SILVA and the bundled reference have it; `pattern` finds it in any lineage."""

    name: str
    pattern: str

    def format_lineage(self, reference_lineages: np.ndarray) -> tuple[str, str]:
        """Return the lineages of the domain and of the organelle, in the reference's style."""
        matches = (text for text in reference_lineages if strip_rank_prefix(text) == "Bacteria")
        has_prefixes = bool(get_rank_prefix(reference_lineages[0]))
        domain = next(matches, "d__Bacteria" if has_prefixes else "Bacteria")
        name = self.name if has_prefixes else strip_rank_prefix(self.name)
        return domain, domain + get_separator(max(reference_lineages[:2], key=len)) + name


_ORGANELLES = (
    Organelle("o__Chloroplast", "(?i)chloroplast|plastid|:plas"),
    Organelle("f__Mitochondria", "(?i)mitochondri(?:a|on)|:mito"),  # Not `mitochondrii`.
)


def find_missing_organelles(reference_lineages: np.ndarray) -> list[Organelle]:
    text = "\n".join(reference_lineages)
    return [organelle for organelle in _ORGANELLES if not re.search(organelle.pattern, text)]


def find_organelle_candidates(queries: Sequences, lineages: np.ndarray) -> np.ndarray:
    """Return the indices of the 16S `queries` with an organelle's k-mers or a relative's lineage.

    `lineages` has shape (queries, depths). The queries may be of another marker, such as 23S.
    """
    is_relative = pd.Series(map(";".join, lineages), dtype=object).str.contains(_RELATIVES_PATTERN)
    indices = np.flatnonzero(is_organelle(queries) | is_relative.to_numpy(bool))
    if not len(indices):
        return indices
    marker_filter = Encoder.get_or_bundled(None).required_calibration.marker_filter
    return indices[
        marker_filter.filter_sequences(queries.take(indices), keep_primers=False).status == PASSED
    ]
