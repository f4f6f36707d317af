"""Candidate model configurations, and model selection by inner cross-validation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...base.runtime import Runtime
from ...learning.association import Association, compute_fitting_weights, compute_prior_variances
from ...learning.calibration import Calibrator, scale_to_effective_size
from ...learning.design import Design
from ...learning.folds import make_inner_folds
from ...learning.forest import Forest
from ...learning.linear import LinearModel, ScaledFeatures
from .batch_correction import remove_study_effects

PRUNING_MARGIN_FRACTION = 0.25  # Of its margin, which a candidate needs to reach the next fold.

_INNER_FOLDS = 5
_INNER_TREES = 40
_MAX_TEST_SAMPLES = 1000
_MIN_SUBJECTS_TO_PRUNE = 100

Members = dict[str, LinearModel | Forest]


class ModelConfig(NamedTuple):
    """The hyperparameters of an ensemble whose members' outputs are averaged."""

    inverse_regularization: float  # The linear member's C; 0 for none.
    margin: float  # The required loss reduction over the first candidate, in nats.
    # Whether label-associated features get a larger prior variance.
    uses_feature_selection: bool = False
    forests: tuple[str, ...] = ()


_LINEAR_CONFIGS = [
    ModelConfig(1, 0),
    ModelConfig(10, 3),
    ModelConfig(100, 4),
    ModelConfig(1, 3, True),
    ModelConfig(10, 5, True),
]
_EXTRA_TREES = ("extra-trees",)
_ALL_FORESTS = ("random-forest", "extra-trees")
CONFIGS_BY_ESTIMATOR = {
    # Disease shifts many taxa slightly, which suits the plain linear model. Trees are better where
    # taxa interact.
    "auto": [
        *_LINEAR_CONFIGS,
        ModelConfig(10, 4, forests=_EXTRA_TREES),
        ModelConfig(0, 5, forests=_EXTRA_TREES),
    ],
    "logistic": _LINEAR_CONFIGS,
    "ridge": _LINEAR_CONFIGS,
    "random-forest": [ModelConfig(0, 0, forests=("random-forest",))],
    "extra-trees": [ModelConfig(0, 0, forests=_EXTRA_TREES)],
    "average": [ModelConfig(1, 0, forests=_ALL_FORESTS), ModelConfig(10, 3, forests=_ALL_FORESTS)],
}


@dataclass(frozen=True, eq=False)
class InnerCV:
    """Inner cross-validation splits of a training set. `design` may lack some of `classes`."""

    design: Design
    classes: list[str]
    splits: list[tuple[np.ndarray, np.ndarray]]
    shares_studies: bool  # Whether, of several studies, one is in more than one fold.

    @classmethod
    def from_design(cls, design: Design, classes: list[str], seed: int) -> InnerCV:
        targets, folds = (
            design.encode_targets(classes),
            make_inner_folds(design, _INNER_FOLDS, seed),
        )
        splits: list[tuple[np.ndarray, np.ndarray]] = []
        for train, test in folds.get_splits():
            # A sample whose class is absent from the training split cannot rank candidates.
            test = test[np.isin(targets[test], targets[train])] if classes else test
            has_enough_samples = sum(len(indices) for _, indices in splits) >= _MAX_TEST_SAMPLES
            if len(test) and len(np.unique(targets[train])) > 1 and not has_enough_samples:
                splits.append((train, test))
        if splits and len(np.unique(np.concatenate([targets[test] for _, test in splits]))) < 2:
            splits = []
        shares_studies = False
        if design.studies is not None and (study_count := design.studies.nunique()) > 1:
            shares_studies = (
                design.studies.groupby(folds.fold_indices).nunique().sum() > study_count
            )
        return cls(design, classes, splits, shares_studies)

    @property
    def test_indices(self) -> np.ndarray:
        """The held-out rows, fold by fold."""
        return np.concatenate([test for _, test in self.splits])

    def can_prune(self, rows: np.ndarray) -> bool:
        """Return whether the held-out `rows` cover enough subjects to prune a candidate."""
        weights = self.design.weights
        return bool(weights[rows].sum() >= min(_MIN_SUBJECTS_TO_PRUNE, weights.sum() / 3))

    def score_candidate(
        self, outputs: np.ndarray, rows: np.ndarray, margin: float = 0
    ) -> tuple[Calibrator, float]:
        """Return the calibrator fitted on the held-out `outputs`, and its loss plus `margin`."""
        targets = self.design.encode_targets(self.classes)[rows]
        weights = scale_to_effective_size(self.design.weights[rows])
        calibrator, loss = Calibrator.fit(
            outputs, targets, weights, self.design.study_indices[rows]
        )
        # Scale the margin with the sample size, so that a small per-sample gain is not enough.
        return calibrator, loss + margin * max(1, weights.sum() / 150)


class SelectedModel(NamedTuple):
    config: ModelConfig
    calibrator: Calibrator
    outputs: np.ndarray  # For `InnerCV.test_indices`.


def select_model(
    configs: list[ModelConfig], features: np.ndarray, inner_cv: InnerCV, seed: int, runtime: Runtime
) -> SelectedModel:
    """Return the one of `configs` with the lowest held-out loss, including its margin."""
    design, output_count = inner_cv.design, max(len(inner_cv.classes), 1)
    if not inner_cv.splits:
        return SelectedModel(
            configs[0], Calibrator(1, [0] * output_count), np.empty((0, output_count))
        )
    if inner_cv.shares_studies:
        # Such folds reward a flexible model for learning batch effects. Feature selection is
        # stratified by study, so it is exempt.
        configs = [
            config
            for config in configs
            if config._replace(margin=0, uses_feature_selection=False) == configs[0]
        ]
    if not compute_prior_variances(Association(design).compute_z_scores(features)).any():
        configs = [config for config in configs if not config.uses_feature_selection]
    outputs_by_config: dict[ModelConfig, list[np.ndarray]] = {config: [] for config in configs}
    test_indices = np.empty(0, int)
    for train, test in inner_cv.splits:
        ensembles = fit_members(
            list(outputs_by_config),
            features[train],
            design.take(train),
            inner_cv.classes,
            _INNER_TREES,
            seed,
            runtime,
        )
        for fold_outputs, members in zip(outputs_by_config.values(), ensembles, strict=True):
            fold_outputs.append(average_predictions(members, features[test]))
        test_indices = np.append(test_indices, test)
        if len(outputs_by_config) > 1 and inner_cv.can_prune(test_indices):
            outputs_by_config = _prune_candidates(outputs_by_config, test_indices, inner_cv)
    results = {
        config: inner_cv.score_candidate(np.concatenate(fold_outputs), test_indices, config.margin)
        for config, fold_outputs in outputs_by_config.items()
    }
    best_config = min(results, key=lambda config: results[config][1])
    return SelectedModel(
        best_config, results[best_config][0], np.concatenate(outputs_by_config[best_config])
    )


def _prune_candidates(
    outputs_by_config: dict[ModelConfig, list[np.ndarray]],
    test_indices: np.ndarray,
    inner_cv: InnerCV,
) -> dict[ModelConfig, list[np.ndarray]]:
    """Keep the first candidate, and those that outperform it by a fraction of their margin."""
    losses = [
        inner_cv.score_candidate(
            np.concatenate(fold_outputs), test_indices, PRUNING_MARGIN_FRACTION * config.margin
        )[1]
        for config, fold_outputs in outputs_by_config.items()
    ]
    return {
        config: outputs_by_config[config]
        for config, loss in zip(outputs_by_config, losses, strict=True)
        if loss <= losses[0]
    }


def fit_members(
    configs: list[ModelConfig],
    features: np.ndarray,
    design: Design,
    classes: list[str],
    tree_count: int,
    seed: int,
    runtime: Runtime,
) -> list[Members]:
    """Return the members for each of `configs`. Shared members are fitted once."""
    targets, weights = design.encode_targets(classes), compute_fitting_weights(design)
    members_by_config: dict[ModelConfig, Members] = {config: {} for config in configs}
    for uses_selection in {
        config.uses_feature_selection for config in configs if config.inverse_regularization
    }:
        linear_configs = [
            config
            for config in configs
            if config.inverse_regularization and config.uses_feature_selection == uses_selection
        ]
        prior_variance = (
            compute_prior_variances(Association(design).compute_z_scores(features))
            if uses_selection
            else 0
        )
        models_by_c = fit_linear(
            features,
            design,
            classes,
            [config.inverse_regularization for config in linear_configs],
            prior_variance,
        )
        for config in linear_configs:
            members_by_config[config]["linear"] = models_by_c[config.inverse_regularization]
    for name in dict.fromkeys(name for config in configs for name in config.forests):
        is_extra_trees = name == "extra-trees"
        forest = Forest.fit(
            features, targets, len(classes), tree_count, seed, runtime, is_extra_trees, weights
        )
        for config in configs:
            if name in config.forests:
                members_by_config[config][name] = forest.balance_classes(
                    targets, len(classes), weights
                )
    return list(members_by_config.values())


def fit_linear(
    features: np.ndarray,
    design: Design,
    classes: list[str],
    c_values: list[float],
    extra_variance: np.ndarray | float = 0,
) -> dict[float, LinearModel]:
    """Return a linear model for each inverse regularization strength in `c_values`."""
    scaled = ScaledFeatures(
        remove_study_effects(features, design), compute_fitting_weights(design), 1, extra_variance
    )
    sorted_c_values = sorted(set(c_values))
    path = scaled.fit_path(design.encode_targets(classes), len(classes), sorted_c_values)
    return dict(zip(sorted_c_values, path, strict=True))


def average_predictions(members: Members, features: np.ndarray) -> np.ndarray:
    outputs = []
    for member in members.values():
        output = member.predict(features)
        if isinstance(member, Forest) and output.shape[1] > 1:
            # Smooth the probabilities, so that none is 0 or 1.
            output = 0.998 * output / output.sum(axis=1, keepdims=True) + 0.002 / output.shape[1]
        outputs.append(output)
    return np.asarray(np.mean(outputs, axis=0))
