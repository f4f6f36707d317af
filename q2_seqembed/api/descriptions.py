"""FASTA descriptions of sequences that are Python objects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ..core.sequences.packed import Sequences


class DescribedSequence(str):
    """A sequence with its FASTA `description`.

    Unlike `Series.attrs`, an attribute of the value survives `concat` and conversion to a dict.
    """

    description: str = ""


def build_sequence_series(sequences: Sequences) -> pd.Series:
    """Return the sequences by id, as strings that keep their descriptions."""
    values = [DescribedSequence(sequence) for sequence in sequences.iter_strings()]
    for sequence_id, value in zip(sequences.ids, values, strict=True):
        value.description = sequences.descriptions.get(sequence_id, "")
    return pd.Series(values, sequences.ids, object)


def get_descriptions(sequences: Mapping[Any, Any] | pd.Series) -> dict[str, str]:
    """Return by id the descriptions of our, Biopython's and scikit-bio's sequence objects."""
    descriptions = {}
    for sequence_id, value in sequences.items():
        metadata = getattr(value, "metadata", {})
        if description := getattr(value, "description", metadata.get("description")):
            descriptions[str(sequence_id)] = description
    return descriptions
