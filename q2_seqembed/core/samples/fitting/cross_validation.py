"""Cross-validation of any sample model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ...base.runtime import Runtime, create_progress_bar
from ...learning.design import Design
from ...learning.folds import Folds, assign_stratified_folds, permute_labels
from ...learning.metrics import estimate_primary_metric, select_primary_metric
from ...learning.records import Validation
from ..embedding.embeddings import SampleEmbeddings
from ..settings import ModelSettings
from .model import SampleModel
from .training_set import TrainingSet

Model = TypeVar("Model")


@dataclass(frozen=True)
class Learner(Generic[Model]):
    """How to fit a model to the samples of a design, and to predict the samples with some ids."""

    fit: Callable[[Design, Runtime], Model]
    predict: Callable[[Model, pd.Index], np.ndarray]
    memory_bytes: int  # The bytes that one fit needs.

    def fit_models(self, designs: list[Design], runtime: Runtime) -> list[Model]:
        """Return a model for each of `designs`, fitted in parallel as far as memory allows."""
        outer_runtime, inner_runtime = runtime.split_workers(len(designs), self.memory_bytes)
        models = []

        import sklearn.linear_model  # noqa: F401 (its libraries must be loaded to be limited)

        with (
            threadpool_limits(inner_runtime.worker_count),
            create_progress_bar("Fitting", len(designs), "models") as bar,
        ):
            for model in outer_runtime.map(lambda design: self.fit(design, inner_runtime), designs):
                models.append(model)
                bar.update()
        return models

    def cross_validate(self, design: Design, folds: Folds, runtime: Runtime) -> np.ndarray:
        return self.predict_out_of_fold(
            self.fit_models(_build_training_designs(design, folds), runtime), design, folds
        )

    def predict_out_of_fold(self, models: list[Model], design: Design, folds: Folds) -> np.ndarray:
        """Return the (samples, outputs) predictions, each from the model of the sample's fold."""
        return folds.merge_outputs(
            self.predict(model, design.ids[test])
            for model, (_, test) in zip(models, folds.get_splits(), strict=True)
        )


@dataclass(frozen=True, eq=False)
class ValidatedModel(Generic[Model]):
    """The model of all training samples, the fold models, and their out-of-fold `outputs`."""

    model: Model
    fold_models: list[Model]
    outputs: np.ndarray
    record: Validation


def fit_and_validate(
    learner: Learner[Model],
    training: TrainingSet,
    settings: ModelSettings,
    runtime: Runtime,
) -> ValidatedModel[Model]:
    """Fit `learner` on `training`, and cross-validate with `settings`' repeats and permutations."""
    design, folds = training.design, training.folds

    def compute_cv_score(run_design: Design, seed: int) -> float:
        run_folds = folds
        if not training.plan.by_study:
            run_folds = Folds(assign_stratified_folds(run_design, settings.folds, seed))
        outputs = learner.cross_validate(run_design, run_folds, runtime)
        bar.update()
        return float(
            np.nan_to_num(estimate_primary_metric(run_design, design.classes, outputs).value)
        )

    designs = [design, *_build_training_designs(design, folds)]
    model, *fold_models = learner.fit_models(designs, runtime)
    outputs = learner.predict_out_of_fold(fold_models, design, folds)
    score, lower_bound, upper_bound = estimate_primary_metric(
        design, design.classes, outputs, settings.seed
    )
    # Leave-one-study-out folds are deterministic, so they are not repeated.
    repeat_count = 0 if training.plan.by_study else settings.repeats - 1
    rng = np.random.default_rng(settings.seed)
    with create_progress_bar(
        "Validating again", repeat_count + settings.permutations, "runs"
    ) as bar:
        record = Validation(
            plan=training.plan,
            measure=select_primary_metric(design, design.classes),
            score=float(np.nan_to_num(score)),
            interval=[lower_bound, upper_bound] if lower_bound <= upper_bound else None,
            detected_groupings=training.detected_groups,
            repeat_scores=[
                compute_cv_score(design, settings.seed + 1 + run) for run in range(repeat_count)
            ],
            permutation_scores=[
                compute_cv_score(permute_labels(design, rng), settings.seed)
                for _ in range(settings.permutations)
            ],
        )
    return ValidatedModel(model, fold_models, outputs, record)


def _build_training_designs(design: Design, folds: Folds) -> list[Design]:
    return [design.take(train) for train, _ in folds.get_splits()]


def build_sample_learner(
    embeddings: SampleEmbeddings, classes: list[str], settings: ModelSettings
) -> Learner[SampleModel]:
    def fit(design: Design, runtime: Runtime) -> SampleModel:
        vectors = embeddings.vectors[embeddings.get_row_indices(design.ids)]
        variants = embeddings.get_variants(design.ids)
        return SampleModel.fit(vectors, design, classes, settings, runtime, variants)

    def predict(model: SampleModel, ids: pd.Index) -> np.ndarray:
        return model.predict(
            embeddings.vectors[embeddings.get_row_indices(ids)], embeddings.get_variants(ids)
        )

    return Learner(fit, predict, memory_bytes=6 * embeddings.vectors.nbytes)
