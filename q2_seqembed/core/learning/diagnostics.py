"""The results of fitting a sample model, other than predictions, that its report needs."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..base.storage import Bundle
from .importances import FeatureImportances
from .sensitivity import SensitivityAnalysis


@dataclass(frozen=True, eq=False, kw_only=True)
class FitDiagnostics:
    """Empty, except with the out-of-fold predictions of samples, in whose bundle it is stored.

    Attributes
    ----------
    primer_independent_outputs
        The out-of-fold outputs without exact sequences, if those were used: shape (samples,
        outputs), in the order of the design.
    sensitivity
        The sensitivity analysis, if the label is associated with depth or read length.
    outliers
        The ids of the samples that a regression excluded.
    genera
        The genus of each classified feature, by its id.
    importances
        The feature importances, by taxon.
    """

    primer_independent_outputs: np.ndarray | None = None
    sensitivity: SensitivityAnalysis | None = None
    outliers: list[str] = field(default_factory=list)
    genera: pd.Series | None = None
    importances: FeatureImportances | None = None

    def add_to_bundle(self, bundle: Bundle) -> None:
        bundle.fields["outliers"] = self.outliers
        if self.primer_independent_outputs is not None:
            bundle.arrays["any_primers"] = self.primer_independent_outputs
        if self.genera is not None:
            bundle.tables["genera"] = self.genera.to_frame("genus")
        if self.sensitivity is not None:
            bundle.parts["evened"] = self.sensitivity.to_bundle()
        if self.importances is not None:
            bundle.parts["drivers"] = self.importances.to_bundle()

    @classmethod
    def from_bundle(cls, bundle: Bundle, output_count: int) -> FitDiagnostics:
        """Read from the `bundle` of predictions that have `output_count` outputs for a sample."""
        primer_independent_outputs = None
        if "any_primers" in bundle.arrays:
            sample_count = len(bundle.tables["design"])
            primer_independent_outputs = bundle.get_array(
                "any_primers", np.floating, sample_count, output_count
            )
        sensitivity, importances = bundle.parts.get("evened"), bundle.parts.get("drivers")
        return cls(
            primer_independent_outputs=primer_independent_outputs,
            sensitivity=None
            if sensitivity is None
            else SensitivityAnalysis.from_bundle(sensitivity, output_count),
            outliers=bundle.fields["outliers"],
            genera=bundle.tables["genera"]["genus"] if "genera" in bundle.tables else None,
            importances=None
            if importances is None
            else FeatureImportances.from_bundle(importances),
        )
