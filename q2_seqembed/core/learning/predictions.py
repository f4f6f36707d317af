"""Stored predictions, for samples or sequences, of classes or numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd

from ..base.records import read_record, write_record
from ..base.storage import Bundle, Stored, require_valid
from .design import Design
from .diagnostics import FitDiagnostics
from .records import FitRecord, Validation

PREDICTED = "predicted"


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictions(Stored):
    """A row for each item: `prediction`, `probability_CLASS`, `status`, and what a report needs.

    An excluded item has the reason as its `status`, and an empty prediction. One whose prediction
    was only withheld keeps its probabilities, or its value as `estimate`. `classes` is empty for a
    regression. `unlabeled` has the `reason` for each item that had no usable label. Only
    out-of-fold predictions have a `validation`, and those of samples also the `design` that their
    models were fitted to. `features` counts the table's features by their status.
    `seen_in_training` lists the samples that an earlier model was fitted on, and
    `renamed_from_training` those that match a training sample with another id. `diagnostics` has
    the other results of the fit, which are stored with its predictions.
    """

    kind: ClassVar[str] = "set of predictions"

    table: pd.DataFrame
    classes: list[str]
    noun: str
    fit: FitRecord
    validation: Validation | None = None
    unlabeled: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame({"reason": []}, dtype=object)
    )
    design: Design | None = None
    features: dict[str, int] = field(default_factory=dict)
    seen_in_training: list[str] = field(default_factory=list)
    renamed_from_training: list[str] = field(default_factory=list)
    diagnostics: FitDiagnostics = field(default_factory=FitDiagnostics)

    @property
    def scorable_rows(self) -> pd.DataFrame:
        """The rows that have outputs, including those whose prediction was withheld."""
        has_outputs = self.table[self._output_columns[0]].notna()
        return self.table[has_outputs | (self.table["status"] == PREDICTED)]

    @property
    def _output_columns(self) -> list[str]:
        value_column = "estimate" if "estimate" in self.table else "prediction"
        return [f"probability_{name}" for name in self.classes] or [value_column]

    def get_outputs(self, ids: pd.Index) -> np.ndarray:
        """Return the class probabilities or predicted values of `ids`, shape (ids, outputs)."""
        return self.table.loc[ids, self._output_columns].to_numpy(float)

    def to_frame(self) -> pd.DataFrame:
        index_name = "sample-id" if self.noun == "sample" else "feature-id"
        return self.table.mask(self.table.eq("")).rename_axis(index_name)

    def to_bundle(self) -> Bundle:
        fields = {
            "classes": self.classes,
            "noun": self.noun,
            "fit": write_record(self.fit),
            "validation": write_record(self.validation),
            "features": self.features,
            "seen_in_training": self.seen_in_training,
            "renamed_from_training": self.renamed_from_training,
        }
        tables = {"predictions": self.table, "left-out": self.unlabeled}
        if self.design is not None:
            tables["design"] = self.design.to_frame()
        bundle = Bundle(fields, tables=tables)
        self.diagnostics.add_to_bundle(bundle)
        return bundle

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Predictions:
        fields, tables = bundle.fields, bundle.tables
        design = Design.from_frame(tables["design"]) if "design" in tables else None
        predictions = cls(
            table=tables["predictions"],
            classes=fields["classes"],
            noun=fields["noun"],
            fit=read_record(FitRecord, fields["fit"]),
            validation=read_record(Validation | None, fields["validation"]),
            unlabeled=tables["left-out"],
            design=design,
            features=fields["features"],
            seen_in_training=fields["seen_in_training"],
            renamed_from_training=fields["renamed_from_training"],
            diagnostics=FitDiagnostics.from_bundle(bundle, max(len(fields["classes"]), 1)),
        )
        require_valid(
            design is None or set(design.ids) == set(predictions.scorable_rows.index),
            "design.tsv does not match the predictions",
        )
        outputs = predictions.get_outputs(predictions.scorable_rows.index)
        require_valid(np.isfinite(outputs).all(), "predictions.tsv holds non-finite values")
        return predictions


def build_prediction_table(
    outputs: np.ndarray, classes: list[str], ids: pd.Index, status: pd.Series | None = None
) -> pd.DataFrame:
    """Return a row for each of `ids`, from `outputs` of shape (ids, outputs).

    Every other item of `status` gets an empty row with its exclusion reason.
    """
    if classes:
        table = pd.DataFrame(outputs.round(6), ids, [f"probability_{name}" for name in classes])
        table.insert(0, "prediction", np.array(classes, object)[outputs.argmax(axis=1)])
    else:
        table = pd.DataFrame({"prediction": outputs[:, 0]}, ids)
    if status is None:
        return table.assign(status=PREDICTED)
    return reindex_table(table, status.index).assign(
        status=status.mask(status.index.isin(ids), PREDICTED)
    )


def withhold_predictions(table: pd.DataFrame, ids: pd.Index, reason: str) -> pd.DataFrame:
    """Return `table` with no prediction and the status `reason` for `ids`. Their outputs stay."""
    is_numeric = table["prediction"].dtype.kind == "f"
    table = table.assign(estimate=table["prediction"]) if is_numeric else table.copy()
    table.loc[ids, "prediction"] = np.nan if is_numeric else ""
    table.loc[ids, "status"] = reason
    return table


def reindex_table(table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    """Return `table` reindexed to `ids`, with empty values in new rows."""
    text_columns = [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]
    return table.reindex(ids).fillna(dict.fromkeys(text_columns, ""))
