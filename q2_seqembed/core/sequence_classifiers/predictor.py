"""A fitted token or kernel classifier of sequences: fitting, storage and prediction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from ..base.messages import format_count
from ..base.records import read_record, write_record
from ..base.runtime import Runtime
from ..base.storage import Bundle, Stored
from ..learning.design import get_sequence_groups
from ..learning.folds import FoldPlan
from ..learning.metrics import ACCURACY
from ..learning.predictions import Predictions, build_prediction_table
from ..learning.records import FitRecord, KernelMethod, TokenMethod, Validation
from ..sequences.packed import Sequences
from ..tokenizers.tokenizer import Tokenizer
from .kernel_fitting import fit_kernel_model
from .kernel_model import KernelModel
from .kernel_search import build_base_kernels
from .search_results import KernelSearchResults, TokenSearchResults
from .settings import KernelSettings, LabelSettings, TokenSettings
from .tokens import TokenModel, fit_token_model
from .training_data import TOO_FEW_BASES_STATUS, TrainingSequences, assign_duplicate_groups


@dataclass(frozen=True, eq=False)
class SequencePredictor(Stored):
    """A fitted model, with the records of its fit, cross-validation and hyperparameter search."""

    kind: ClassVar[str] = "sequence predictor"

    model: TokenModel | KernelModel
    classes: list[str]
    fit: FitRecord
    validation: Validation
    search_results: TokenSearchResults | KernelSearchResults

    def predict(
        self,
        sequences: Sequences,
        metadata: pd.DataFrame | None,
        group_column: str | None,
        runtime: Runtime,
    ) -> Predictions:
        """Predict the class of each of `sequences` that is long and unambiguous enough.

        `group_column` of `metadata` is required if the predictor has a model for each group.
        """
        ids = pd.Index(sequences.ids, dtype=object)
        usable_mask = sequences.has_unambiguous_run(self.model.min_run_length)
        if not usable_mask.any():
            raise ValueError(
                f"This model needs {format_count(self.model.min_run_length, 'unambiguous base')} "
                "in a row, and no sequence has that. Pass longer sequences, or fit a model with a "
                "smaller k."
            )
        groups = get_sequence_groups(metadata, group_column, ids[usable_mask])
        class_probabilities = self.model.predict(sequences.take(usable_mask), groups, runtime)
        table = build_prediction_table(
            class_probabilities,
            self.classes,
            ids[usable_mask],
            pd.Series(TOO_FEW_BASES_STATUS, ids, object),
        )
        return Predictions(table=table, classes=self.classes, noun="sequence", fit=self.fit)

    def to_bundle(self) -> Bundle:
        fields = {
            "classes": self.classes,
            "fit": write_record(self.fit),
            "validation": write_record(self.validation),
            "trials": write_record(self.search_results),
        }
        return Bundle(fields, parts={self.model.name: self.model.to_bundle()})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> SequencePredictor:
        parts = bundle.parts
        class_count = len(bundle.fields["classes"])
        model = (
            TokenModel.from_bundle(parts["tokens"], class_count)
            if "tokens" in parts
            else KernelModel.from_bundle(parts["kernel"], class_count)
        )
        return cls(
            model,
            bundle.fields["classes"],
            read_record(FitRecord, bundle.fields["fit"]),
            read_record(Validation, bundle.fields["validation"]),
            read_record(TokenSearchResults | KernelSearchResults, bundle.fields["trials"]),
        )


def fit_token_classifier(
    sequences: Sequences,
    tokenizer: Tokenizer,
    metadata: pd.DataFrame,
    label_column: str,
    settings: TokenSettings,
    runtime: Runtime,
) -> tuple[SequencePredictor, Predictions]:
    """Fit a classifier of `label_column` on token counts.

    Return it and its out-of-fold predictions.
    """
    min_run_length = tokenizer.min_run_length
    training = TrainingSequences.from_metadata(
        sequences, min_run_length, metadata, label_column, settings
    )
    fit_results = fit_token_model(training, tokenizer, settings, runtime)
    return _build_results(*fit_results, training, settings)


def fit_kernel_classifier(
    sequences: Sequences,
    metadata: pd.DataFrame,
    label_column: str,
    group_column: str | None,
    settings: KernelSettings,
    runtime: Runtime,
) -> tuple[SequencePredictor, Predictions]:
    """Fit a string-kernel classifier of `label_column`.

    Return it and its out-of-fold predictions.
    """
    min_run_length = max(min(kernel.k for kernel in build_base_kernels(settings)), 1)
    training = TrainingSequences.from_metadata(
        sequences, min_run_length, metadata, label_column, settings
    )
    groups = get_sequence_groups(metadata, group_column, training.design.ids)
    fit_results = fit_kernel_model(training, groups, settings, runtime)
    return _build_results(*fit_results, training, settings)


def _build_results(
    model: TokenModel | KernelModel,
    class_probabilities: np.ndarray,
    method: TokenMethod | KernelMethod,
    search_results: TokenSearchResults | KernelSearchResults,
    training: TrainingSequences,
    settings: LabelSettings,
) -> tuple[SequencePredictor, Predictions]:
    """Return the predictor and its predictions, given the out-of-fold `class_probabilities`."""
    sequences, design, folds, exclusion_reasons = training
    fit = FitRecord(
        label=settings.rank or design.labels.name,
        size=len(design),
        class_sizes=design.class_sizes,
        method=method,
        rank=settings.rank,
    )
    validation = Validation(
        plan=FoldPlan.from_folds(design, folds, settings.folds),
        measure=ACCURACY,
        score=float((class_probabilities.argmax(axis=1) == design.targets).mean()),
    )
    table = build_prediction_table(class_probabilities, design.classes, design.ids).assign(
        fold=folds.names
    )
    duplicate_fold_counts = (
        table["fold"].groupby(assign_duplicate_groups(sequences)).transform("nunique")
    )
    table["copy_in_training"] = np.where(duplicate_fold_counts > 1, "yes", "no").astype(object)
    predictions = Predictions(
        table=table,
        classes=design.classes,
        noun="sequence",
        fit=fit,
        validation=validation,
        unlabeled=exclusion_reasons.to_frame("reason"),
    )
    return SequencePredictor(model, design.classes, fit, validation, search_results), predictions
