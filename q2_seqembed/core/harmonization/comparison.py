"""How far the studies can be compared, before and after harmonizing: what the report shows."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import pandas as pd

from ..base.records import read_record
from ..base.storage import Bundle
from .dropouts import DOMINANT_ABUNDANCE, PRIMER_MISMATCH, SPLIT

# Thresholds for the smallest overlap of a batch.
MIN_COMPARABLE_OVERLAP = 0.35
MIN_PARTIAL_OVERLAP = 0.15

_MIN_ABSORBED_FRACTION = 0.05
_TABLE_NAMES = ("amplicons", "batches", "samples", "dropouts", "unresolved")


class Comparability(Enum):
    ONE_BATCH = auto()
    NOT_RECORDED = auto()
    COMPARABLE = auto()
    AFTER_FILTERING = auto()
    PARTIAL = auto()
    LOW_OVERLAP = auto()


class OrdinationSummary(NamedTuple):
    explained_fractions: list[float]
    r_squared: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """A batch is a study or, if there is only one, the samples of one region.

    The overlap of two batches is one minus the Bray-Curtis dissimilarity of their mean relative
    abundances, in which reads that are not the marker overlap with nothing. A batch's overlap is
    its median with the others, since of two soil and two gut studies each overlaps well with one.
    """

    amplicons: pd.DataFrame  # A row for each study and region.
    batches: pd.DataFrame
    samples: pd.DataFrame  # Those that are in the ordinations have coordinates.
    dropouts: pd.DataFrame
    unresolved: pd.DataFrame
    by_study: bool
    before: OrdinationSummary
    after: OrdinationSummary

    @property
    def missed(self) -> pd.DataFrame:
        """The dropouts that are not under another feature."""
        is_missed = self.dropouts["cause"] != SPLIT
        return self.dropouts[is_missed].drop(columns="relative").reset_index(drop=True)

    @property
    def removable(self) -> pd.DataFrame:
        return select_removable(self.dropouts, self.unresolved)

    @property
    def comparability(self) -> Comparability:
        if len(self.batches) == 1:
            return Comparability.ONE_BATCH
        if self.batches["overlap_after"].isna().any():
            return Comparability.NOT_RECORDED
        min_overlap, min_filtered_overlap = self.batches[
            ["overlap_after", "overlap_filtered"]
        ].min()
        if max(min_overlap, min_filtered_overlap) < MIN_PARTIAL_OVERLAP:
            return Comparability.LOW_OVERLAP
        if self.batches["in_removable"].max() >= DOMINANT_ABUNDANCE:
            return Comparability.AFTER_FILTERING
        if min_overlap < MIN_COMPARABLE_OVERLAP:
            return Comparability.PARTIAL
        return Comparability.COMPARABLE

    def to_bundle(self) -> Bundle:
        summaries = {
            stage: {"axis_shares": summary.explained_fractions, "explained": summary.r_squared}
            for stage, summary in (("before", self.before), ("after", self.after))
        }
        tables = {name: getattr(self, name) for name in _TABLE_NAMES}
        return Bundle({"by_study": self.by_study, **summaries}, tables=tables)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Comparison:
        summaries = {
            stage: OrdinationSummary(
                read_record(list[float], bundle.fields[stage]["axis_shares"]),
                read_record(float, bundle.fields[stage]["explained"]),
            )
            for stage in ("before", "after")
        }
        tables = {name: bundle.tables[name] for name in _TABLE_NAMES}
        return cls(**tables, by_study=read_record(bool, bundle.fields["by_study"]), **summaries)


def select_removable(dropouts: pd.DataFrame, unresolved: pd.DataFrame) -> pd.DataFrame:
    """The dropouts that are worth removing before regions are compared.

    They mismatch a primer, or are dominant in another region. A feature that is split in any study
    is never among them, nor is one that holds much of another's reads.
    """
    is_dominant = (dropouts["share_seen"] >= DOMINANT_ABUNDANCE) & (
        dropouts["seen_by"] != dropouts["missed_by"]
    )
    splits = list_splits(dropouts, unresolved)
    absorbed = dropouts["feature"].map(splits.groupby("assigned_feature")["share_seen"].max())
    is_split = dropouts["feature"].isin(splits["feature"]) | (
        absorbed >= _MIN_ABSORBED_FRACTION * dropouts["share_seen"]
    )
    return dropouts[((dropouts["cause"] == PRIMER_MISMATCH) | is_dominant) & ~is_split]


def list_splits(dropouts: pd.DataFrame, unresolved: pd.DataFrame) -> pd.DataFrame:
    """The rows of `unresolved`, which are marked `is_ambiguous`, then the split `dropouts`."""
    splits = dropouts[dropouts["cause"] == SPLIT].rename(columns={"relative": "assigned_feature"})
    frames = (
        unresolved.assign(is_ambiguous=True),
        splits[unresolved.columns].assign(is_ambiguous=False),
    )
    return pd.concat(frames, ignore_index=True).drop_duplicates(["feature", "study"])
