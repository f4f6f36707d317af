"""The stored result of a sensitivity analysis: validation at equal depth and read length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..base.storage import Bundle, require_valid


@dataclass(frozen=True, eq=False)
class SensitivityAnalysis:
    """Out-of-fold outputs, by id, after rarefying to `depth` and truncating reads to `length`."""

    outputs: pd.DataFrame
    depth: int | None
    length: int | None

    def to_bundle(self) -> Bundle:
        return Bundle(
            {"depth": self.depth, "length": self.length}, tables={"outputs": self.outputs}
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle, output_count: int) -> SensitivityAnalysis:
        outputs = bundle.tables["outputs"]
        require_valid(
            outputs.shape[1] == output_count and np.isfinite(outputs.to_numpy(float)).all(),
            "outputs.tsv does not match the predictions",
        )
        return cls(outputs, depth=bundle.fields["depth"], length=bundle.fields["length"])
