"""Selecting a model's training samples and cross-validation folds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...base.messages import format_examples, format_value_counts
from ...base.runtime import Runtime
from ...learning.design import Design, MetadataColumns, require_class
from ...learning.folds import FoldPlan, Folds, drop_rare_classes, find_rare_classes, make_folds
from ...learning.records import DetectedGrouping
from ..embedding.embeddings import SampleEmbeddings, require_embedded_samples
from ..embedding.harmonized import require_amplicons_or_studies
from ..settings import ClassifierSettings, ModelSettings
from .group_detection import detect_undeclared_groups
from .near_duplicates import find_near_duplicates

_MAX_CLASSES = 100
# Numbers with more classes than either of these are a quantity, not codes.
_MAX_NUMERIC_CLASSES = 10
_MAX_RARE_NUMERIC_CLASSES = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """`exclusion_reasons` has a reason for each usable sample that is not in `design`."""

    design: Design
    folds: Folds
    plan: FoldPlan
    exclusion_reasons: pd.Series
    detected_groups: list[DetectedGrouping]

    @classmethod
    def from_metadata(
        cls,
        embeddings: SampleEmbeddings,
        metadata: pd.DataFrame,
        columns: MetadataColumns,
        settings: ModelSettings,
    ) -> TrainingSet:
        require_embedded_samples(embeddings.samples)
        try:
            return cls._build_from_metadata(embeddings, metadata, columns, settings)
        except ValueError as error:
            excluded_statuses = embeddings.samples["status"].drop(embeddings.usable_ids)
            if excluded_statuses.empty:
                raise
            raise ValueError(
                f"{error} Samples set aside: {format_value_counts(excluded_statuses)}."
            ) from None

    @classmethod
    def _build_from_metadata(
        cls,
        embeddings: SampleEmbeddings,
        metadata: pd.DataFrame,
        columns: MetadataColumns,
        settings: ModelSettings,
    ) -> TrainingSet:
        ids = embeddings.usable_ids
        is_numeric = not isinstance(settings, ClassifierSettings)
        design = Design.from_metadata(ids, metadata, columns, numeric=is_numeric)
        require_class(getattr(settings, "positive_class", None), design.classes)
        exclusion_reasons = design.get_unlabeled_reasons(ids, metadata)
        if isinstance(settings, ClassifierSettings) and settings.exclude_rare_classes:
            _require_categorical(design)
            design, rare_class_reasons = drop_rare_classes(design)
            exclusion_reasons = pd.concat([exclusion_reasons, rare_class_reasons])
        folds = make_folds(design, settings.folds, settings.seed)
        if len(design.classes) > _MAX_CLASSES:
            raise ValueError(
                f"The column {columns.label!r} has {len(design.classes):,} classes, and the limit "
                f"is {_MAX_CLASSES}. Merge classes, or use `regress-samples` for a quantity."
            )
        detected_groups: list[DetectedGrouping] = []
        undeclared_metadata = metadata.drop(columns=columns.names)
        if settings.find_groups and not undeclared_metadata.empty:
            profiles = embeddings.profiles[embeddings.get_row_indices(design.ids)]
            design, detected_groups = detect_undeclared_groups(
                design, undeclared_metadata, profiles, settings
            )
        if detected_groups:
            folds = make_folds(design, settings.folds, settings.seed)
        require_amplicons_or_studies(embeddings.samples, design)
        return cls(
            design=design,
            folds=folds,
            plan=FoldPlan.from_folds(design, folds, settings.folds),
            exclusion_reasons=exclusion_reasons,
            detected_groups=detected_groups,
        )

    def build_fold_columns(
        self, embeddings: SampleEmbeddings, runtime: Runtime
    ) -> dict[str, np.ndarray]:
        """Return the prediction table's columns for each sample's fold and nearest neighbor."""
        profiles = embeddings.profiles[embeddings.get_row_indices(self.design.ids)]
        neighbor_columns = find_near_duplicates(profiles, self.design, self.folds, runtime)
        return {"fold": self.folds.names, **neighbor_columns}


def _require_categorical(design: Design) -> None:
    """Refuse a quantity, of which `exclude_rare_classes` would keep only the repeated values."""
    classes = design.classes
    if pd.to_numeric(pd.Series(classes, dtype=object), errors="coerce").isna().any():
        return
    rare_count = len(find_rare_classes(design))
    if len(classes) > _MAX_NUMERIC_CLASSES or rare_count > _MAX_RARE_NUMERIC_CLASSES:
        raise ValueError(
            f"The column {design.labels.name!r} holds {len(classes):,} different numbers, such as "
            f"{format_examples(classes)}, and exclude_rare_classes would treat each as a class. To "
            "predict a quantity, use `regress-samples` (in Python, SampleRegressor). If they are "
            "classes, give them names that are not numbers."
        )
