"""A sample model's feature importances by taxon, with effect sizes in its training samples."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..base.storage import Bundle

HIGHER_VALUE, LOWER_VALUE = "a higher value", "a lower value"
FALSE_DISCOVERY_RATE = 0.05

_CONTROL_NAME_PATTERN = re.compile(
    r"(healthy[ _-]?)?(controls?|ctrl)|healthy|hc|normal|negative|placebo|untreated|non[ _-]?.+",
    re.IGNORECASE,
)
_COLUMNS = [
    "name", "named", "direction", "influence", "effect_for", "effect", "low", "high",
    "strength", "q", "prevalence", "sequence",
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class FeatureImportances:
    """A row for each taxon, indexed by lineage, in the order of `sort_by_importance`.

    Attributes
    ----------
    table
        `name`, and `named`, which is False for the unclassified remainder of a taxon. `direction`:
        the class that a higher abundance predicts, or `HIGHER_VALUE` or `LOWER_VALUE`; empty
        without evidence. `influence`: the standard deviation of its contribution to the score.
        `effect`, with its 95% confidence interval from `low` to `high`: the log2 fold change in
        the class `effect_for` against the rest, or per standard deviation of a numeric target.
        `strength`: the effect in standard errors. `q`: its false discovery rate. `prevalence`: the
        fraction of subjects that have it. `sequence`: its commonest one, if it has a direction.
    abundance
        Its mean relative abundance in each class, or in the lower and upper half of the targets.
    by_study
        Its effect within each study; NaN where that cannot be estimated.
    """

    table: pd.DataFrame
    abundance: pd.DataFrame
    by_study: pd.DataFrame

    @property
    def reportable_taxa(self) -> pd.DataFrame:
        """The rows that have a direction and a taxon name, which a report's summary may cite."""
        return self.table[(self.table["direction"] != "") & self.table["named"]]

    def orient_effects(self, positive_class: str | None) -> FeatureImportances:
        """Return a version whose effects are for `positive_class`, if it is one of two classes."""
        table, classes = self.table, list(self.abundance.columns)
        if len(classes) != 2 or positive_class not in classes:
            return self
        if (table["effect_for"] == positive_class).all():
            return self
        table = table.assign(
            effect_for=positive_class,
            effect=-table["effect"],
            low=-table["high"],
            high=-table["low"],
        )
        return replace(self, table=table, by_study=-self.by_study)

    def to_bundle(self) -> Bundle:
        # By position, since a class or a study may have any name.
        numeric_columns = pd.concat([self.abundance, self.by_study], axis=1, ignore_index=True)
        fields = {"classes": list(self.abundance.columns), "studies": list(self.by_study.columns)}
        return Bundle(
            fields, tables={"organisms": pd.concat([self.table[_COLUMNS], numeric_columns], axis=1)}
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> FeatureImportances:
        table, classes = bundle.tables["organisms"], bundle.fields["classes"]
        numeric_columns = table.drop(columns=_COLUMNS)
        return cls(
            table[_COLUMNS],
            numeric_columns.iloc[:, : len(classes)].set_axis(classes, axis=1),
            numeric_columns.iloc[:, len(classes) :].set_axis(bundle.fields["studies"], axis=1),
        )


def infer_positive_class(classes: list[str]) -> str | None:
    """Return the first of two classes if only the second is named as controls are, else None."""
    is_control = [bool(_CONTROL_NAME_PATTERN.fullmatch(name)) for name in classes]
    return classes[0] if is_control == [False, True] else None


def sort_by_importance(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` sorted by `influence` times `strength`, descending.

    Neither suffices alone: a model weights some taxa by chance, and every relative abundance falls
    slightly when that of an abundant taxon rises.
    """
    return table.iloc[np.lexsort((-table["influence"], -table["influence"] * table["strength"]))]
