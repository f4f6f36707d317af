"""Selection of a classifier's training sequences, and their cross-validation folds."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..learning.design import Design, MetadataColumns, truncate_lineages
from ..learning.folds import Folds, drop_rare_classes, make_folds
from ..sequences.packed import Sequences
from .settings import LabelSettings

TOO_FEW_BASES_STATUS = "too short or too ambiguous"


class TrainingSequences(NamedTuple):
    """The labelled sequences, in the order of `design`, and their folds.

    `exclusion_reasons` gives the reason for each other sequence, by id.
    """

    sequences: Sequences
    design: Design
    folds: Folds
    exclusion_reasons: pd.Series

    @classmethod
    def from_metadata(
        cls,
        sequences: Sequences,
        min_run_length: int,
        metadata: pd.DataFrame,
        label_column: str,
        settings: LabelSettings,
    ) -> TrainingSequences:
        """Match `sequences` to `label_column` of `metadata`, and assign them to folds.

        A sequence without `min_run_length` consecutive unambiguous bases is excluded.
        """
        ids = pd.Index(sequences.ids, dtype=object)
        metadata = truncate_lineages(metadata, label_column, settings.rank)
        design = Design.from_metadata(ids, metadata, MetadataColumns(label_column), noun="sequence")
        exclusion_reasons = [design.get_unlabeled_reasons(ids, metadata)]
        keep_mask = sequences.has_unambiguous_run(min_run_length)[ids.get_indexer(design.ids)]
        exclusion_reasons.append(pd.Series(TOO_FEW_BASES_STATUS, design.ids[~keep_mask], object))
        design = design.take(np.flatnonzero(keep_mask))
        if settings.group_duplicates:
            duplicate_groups = assign_duplicate_groups(sequences.take(ids.get_indexer(design.ids)))
            design = replace(design, subjects=pd.Series(duplicate_groups, design.ids))
        if settings.exclude_rare_classes or settings.rank:
            design, rare_class_reasons = drop_rare_classes(design)
            exclusion_reasons.append(rare_class_reasons)
        folds = make_folds(design, settings.folds, settings.seed)
        return cls(
            sequences.take(ids.get_indexer(design.ids)), design, folds, pd.concat(exclusion_reasons)
        )


def assign_duplicate_groups(sequences: Sequences) -> np.ndarray:
    """Return a group index per sequence, shared by its duplicates and reverse complements."""
    canonical_strings = map(
        min, sequences.iter_strings(), sequences.reverse_complement().iter_strings()
    )
    return np.asarray(pd.factorize(pd.Series(canonical_strings, dtype=object))[0])
