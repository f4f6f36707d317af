"""The stored record of the harmonized feature of every input feature."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from ..base.storage import Bundle, Stored, require_valid
from .catalog import Catalog
from .comparison import Comparison

# The values of the column `status`.
REFERENCE_MATCH, NO_REFERENCE_MATCH, NOT_MARKER = "near a gene", "no near gene", "not the marker"


@dataclass(frozen=True, eq=False)
class Assignments(Stored):
    """`inputs` has a row for each feature of each table, and `outputs` for each harmonized one."""

    kind: ClassVar[str] = "set of feature assignments"

    inputs: pd.DataFrame
    outputs: pd.DataFrame
    comparison: Comparison
    catalog: Catalog | None  # Format 2 has none.

    @property
    def table_count(self) -> int:
        return int(self.inputs["table"].nunique())

    def get_catalog(self) -> Catalog:
        if self.catalog is None:
            raise ValueError(
                "The previous assignments are of format 2, which holds no ASV sequences, so they "
                "cannot be extended. Harmonize the earlier studies once more with this release, "
                "and pass the new assignments."
            )
        return self.catalog

    def to_frame(self) -> pd.DataFrame:
        """`inputs`, with NaN for what is empty, such as the region of what is not the marker."""
        return self.inputs.mask(self.inputs == "", np.nan).rename_axis("id")

    def to_bundle(self) -> Bundle:
        parts = {"comparison": self.comparison.to_bundle()}
        if self.catalog is not None:
            parts["catalog"] = self.catalog.to_bundle()
        return Bundle(tables={"inputs": self.inputs, "outputs": self.outputs}, parts=parts)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Assignments:
        inputs, outputs = bundle.tables["inputs"], bundle.tables["outputs"]
        comparison = Comparison.from_bundle(bundle.parts["comparison"])
        for ids in (
            inputs["harmonized_feature"],
            comparison.dropouts["feature"],
            comparison.unresolved["feature"],
        ):
            require_valid(ids.isin(outputs.index).all(), "it names a feature that it does not hold")
        catalog = None
        if "catalog" in bundle.parts:
            catalog = Catalog.from_bundle(bundle.parts["catalog"])
            require_valid(
                len(catalog.input_asvs) == len(inputs), "its ASVs do not match its inputs"
            )
        return cls(inputs, outputs, comparison, catalog)
