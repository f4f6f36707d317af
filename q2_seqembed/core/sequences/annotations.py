"""The FASTA description of a harmonized feature.

A harmonized feature's sequence is usually a full-length reference sequence, which shows neither
what was sequenced nor how far the ASVs resolve the taxon. Its description has both:

    >ID harmonized amplicons=V1-V2:28:337:310,V4:534:786:253 taxon=d__Bacteria; p__Bacillota

An amplicon is written as its region, its first and last E. coli position, and its read length.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

_AMPLICON = r"[\w-]+:\d+:\d+:\d+"
_DESCRIPTION_PATTERN = re.compile(
    rf"harmonized amplicons=(?P<amplicons>(?:{_AMPLICON}(?:,{_AMPLICON})*)?) taxon=(?P<taxon>.+)"
)
_NUMERIC_COLUMNS = ["read_start", "read_end", "read_length"]


def format_description(amplicons: Iterable[str], taxon: str) -> str:
    return f"harmonized amplicons={','.join(sorted(amplicons))} taxon={taxon}"


def parse_descriptions(descriptions: pd.Series) -> pd.DataFrame:
    """Return the columns `amplicons` and `taxon`, which are empty for any other description."""
    matches = map(_DESCRIPTION_PATTERN.search, descriptions)
    rows = [match.groups() if match else ("", "") for match in matches]
    return pd.DataFrame(rows, descriptions.index, ["amplicons", "taxon"], object)


def format_amplicons(coordinates: pd.DataFrame) -> np.ndarray:
    """Return the label of each row's amplicon. An unknown position is written as 0."""
    numeric_values = coordinates[_NUMERIC_COLUMNS].fillna(0).to_numpy(int)
    rows = zip(coordinates["region"], numeric_values, strict=True)
    return np.array([":".join(map(str, [region, *values])) for region, values in rows], object)


def parse_amplicons(labels: pd.Index) -> pd.DataFrame:
    """Invert `format_amplicons`, with a row for each of `labels`."""
    rows = [label.split(":") for label in labels]
    coordinates = pd.DataFrame(rows, labels, ["region", *_NUMERIC_COLUMNS], object)
    numeric_values = coordinates[_NUMERIC_COLUMNS].astype(float)
    return coordinates[["region"]].join(numeric_values.mask(numeric_values == 0))
