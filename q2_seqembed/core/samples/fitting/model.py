"""The model of sample vectors: chosen and calibrated on folds within its own training set."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import special

from ...base.records import read_record, write_record
from ...base.runtime import Runtime
from ...base.storage import Bundle, require_valid
from ...learning.association import compute_fitting_weights
from ...learning.calibration import Calibrator
from ...learning.design import Design
from ...learning.folds import Folds, assign_stratified_folds
from ...learning.forest import Forest
from ...learning.linear import LinearModel, ScaledFeatures
from ...learning.targets import TargetScale, flag_outliers
from ..embedding.variants import Variants
from ..settings import ClassifierSettings, ModelSettings
from .exact_sequences import ExactModel
from .model_selection import (
    CONFIGS_BY_ESTIMATOR,
    InnerCV,
    Members,
    average_predictions,
    fit_linear,
    fit_members,
    select_model,
)

_MIN_PREDICTED_DEVIATION = 0.3  # As a fraction of an extreme target's deviation from the median.


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleModel:
    """An ensemble of `members`, fitted on the `columns` of the vectors that varied in training.

    `exact` overrides it for applicable samples whenever `variants` are passed. `outliers`, which is
    not stored, has the ids of the samples that a regression excluded.
    """

    columns: np.ndarray
    members: Members
    calibrator: Calibrator
    inverse_regularization: float  # The linear member's C; 0 for none.
    scale: TargetScale
    exact: ExactModel | None
    outliers: list[str] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        vectors: np.ndarray,
        design: Design,
        classes: list[str],
        settings: ModelSettings,
        runtime: Runtime,
        variants: Variants | None = None,
    ) -> SampleModel:
        """Fit on `vectors`, weighting subjects equally. `design` may lack some of `classes`."""
        columns, ids = _find_varying_columns(vectors), design.ids
        features, scale = vectors[:, columns], TargetScale()
        if design.numeric:
            inlier_indices = np.flatnonzero(~_detect_outliers(features, design, settings.seed))
            features, design = features[inlier_indices], design.take(inlier_indices)
            variants = None if variants is None else variants.take(inlier_indices)
            scale = TargetScale.from_targets(design.targets)
            design = scale_targets(design, scale)
        inner_cv = InnerCV.from_design(design, classes, settings.seed)
        selected = select_model(
            CONFIGS_BY_ESTIMATOR[settings.estimator], features, inner_cv, settings.seed, runtime
        )
        (members,) = fit_members(
            [selected.config], features, design, classes, settings.trees, settings.seed, runtime
        )
        exact = None
        if variants is not None and not CONFIGS_BY_ESTIMATOR[settings.estimator][0].forests:
            exact = ExactModel.fit(features, variants, inner_cv, selected)
        if scale.shift is not None and inner_cv.splits:
            mean_prediction = np.exp(selected.calibrator.compute_scores(selected.outputs)).mean()
            scale = replace(
                scale,
                bias_correction=float(
                    np.exp(design.targets[inner_cv.test_indices]).mean() / mean_prediction
                ),
            )
        outliers = list(ids[~ids.isin(design.ids)])
        model = cls(
            columns=columns,
            members=members,
            calibrator=selected.calibrator,
            inverse_regularization=selected.config.inverse_regularization,
            scale=scale,
            exact=exact,
            outliers=outliers,
        )
        if isinstance(settings, ClassifierSettings) and settings.priors == "observed":
            class_weights = np.bincount(
                design.encode_targets(classes), compute_fitting_weights(design), len(classes)
            )
            return model._apply_priors(class_weights + 1e-9)
        return model

    def _apply_priors(self, priors: np.ndarray) -> SampleModel:
        exact = self.exact
        if exact is not None:
            exact = replace(exact, calibrator=exact.calibrator.apply_priors(priors))
        return replace(self, calibrator=self.calibrator.apply_priors(priors), exact=exact)

    def predict(self, vectors: np.ndarray, variants: Variants | None = None) -> np.ndarray:
        """Return class probabilities (samples, classes), or predicted targets (samples, 1)."""
        return self.scores_to_outputs(self.predict_scores(vectors, variants))

    def predict_scores(self, vectors: np.ndarray, variants: Variants | None = None) -> np.ndarray:
        """Return (samples, outputs) log odds, or predicted targets on the fitted scale."""
        features = vectors[:, self.columns]
        scores = self.calibrator.compute_scores(average_predictions(self.members, features))
        if self.exact is not None and variants is not None:
            rows = np.flatnonzero(self.exact.is_applicable(variants))
            scores[rows] = self.exact.predict_scores(features[rows], variants.take(rows))
        return scores

    def scores_to_outputs(self, scores: np.ndarray) -> np.ndarray:
        return (
            self.scale.inverse_transform(scores)
            if scores.shape[1] == 1
            else special.softmax(scores, axis=1)
        )

    def get_expected_scores(self, targets: np.ndarray, variants: Variants | None) -> np.ndarray:
        """Return the scores expected for `targets`, from the held-out training samples."""
        targets = self.scale.transform(targets)
        scores = self.calibrator.compute_expected_scores(targets)
        if self.exact is not None and variants is not None:
            rows = self.exact.is_applicable(variants)
            scores[rows] = self.exact.calibrator.compute_expected_scores(targets[rows])
        return scores

    def compute_coefficients(self, vectors: np.ndarray) -> np.ndarray:
        """Return (dimensions, outputs) coefficients; for forests, approximated on `vectors`."""
        forests = [member for member in self.members.values() if isinstance(member, Forest)]
        if forests:
            emphasis = np.sqrt(np.mean([forest.importances for forest in forests], axis=0))
            scaled = ScaledFeatures(vectors[:, self.columns], emphasis=emphasis)
            scores = self.predict_scores(vectors)
            column_coefficients = scaled.fit_ridge(scores, [1])[0].coefficients
            # Undo the shrinkage of the ridge penalty.
            fitted_scores = (vectors[:, self.columns] - scaled.center) @ column_coefficients
            column_coefficients *= np.vdot(fitted_scores, scores) / (
                np.vdot(fitted_scores, fitted_scores) or 1
            )
        else:
            (linear,) = self.members.values()
            assert isinstance(linear, LinearModel)
            column_coefficients = self.calibrator.slope * linear.coefficients
        coefficients = np.zeros((vectors.shape[1], column_coefficients.shape[1]), np.float32)
        coefficients[self.columns] = column_coefficients
        return coefficients

    def to_bundle(self) -> Bundle:
        fields = {
            "calibrator": write_record(self.calibrator),
            "strength": self.inverse_regularization,
            "scale": write_record(self.scale),
        }
        parts = {name: member.to_bundle() for name, member in self.members.items()}
        if self.exact is not None:
            parts["exact"] = self.exact.to_bundle()
        return Bundle(fields, {"columns": self.columns}, parts=parts)

    @classmethod
    def from_bundle(cls, bundle: Bundle, dimension_count: int, output_count: int) -> SampleModel:
        members: Members = {
            name: LinearModel.from_bundle(part) if name == "linear" else Forest.from_bundle(part)
            for name, part in bundle.parts.items()
            if name != "exact"
        }
        columns = bundle.get_indices("columns", dimension_count)
        shapes = {member.shape for member in members.values()}
        require_valid(
            shapes == {(len(columns), output_count)}, "its model does not fit its vectors"
        )
        exact = None
        if "exact" in bundle.parts:
            exact = ExactModel.from_bundle(bundle.parts["exact"], len(columns), output_count)
        return cls(
            columns=columns,
            members=members,
            calibrator=read_record(Calibrator, bundle.fields["calibrator"]),
            inverse_regularization=bundle.fields["strength"],
            scale=read_record(TargetScale, bundle.fields["scale"]),
            exact=exact,
        )


def scale_targets(design: Design, scale: TargetScale) -> Design:
    """Return `design` with numeric targets transformed by `scale`."""
    if not design.numeric:
        return design
    labels = pd.Series(scale.transform(design.targets), design.ids, name=design.labels.name)
    return replace(design, labels=labels)


def _find_varying_columns(vectors: np.ndarray) -> np.ndarray:
    """Return the indices of the columns in which at least two samples exceed the minimum."""
    minima = vectors.min(axis=0)
    elevated_counts = (vectors > minima + 0.007 * (vectors.max(axis=0) - minima).max()).sum(axis=0)
    return np.flatnonzero(elevated_counts >= min(2, elevated_counts.max()))


def _detect_outliers(features: np.ndarray, design: Design, seed: int) -> np.ndarray:
    """Return a mask of the extreme targets that `features` do not predict.

    A misplaced decimal point is an outlier. The samples of a real bloom predict each other.
    """
    design = scale_targets(design, TargetScale.from_targets(design.targets))
    is_extreme = flag_outliers(design.targets)
    deviations = design.targets - np.median(design.targets)
    is_outlier = np.zeros(len(design), bool)
    while (is_extreme & ~is_outlier).any():
        inlier_indices = np.flatnonzero(~is_outlier)
        predicted = _predict_out_of_fold(
            features[inlier_indices], design.take(inlier_indices), is_extreme[inlier_indices], seed
        )
        deviation_products = (predicted - np.median(design.targets)) * deviations[inlier_indices]
        unexplained_indices = inlier_indices[
            is_extreme[inlier_indices]
            & (deviation_products < _MIN_PREDICTED_DEVIATION * deviations[inlier_indices] ** 2)
        ]
        if not len(unexplained_indices):
            break
        # Remove the most extreme first, since they distort the other predictions.
        magnitudes = np.abs(deviations[unexplained_indices])
        is_outlier[unexplained_indices[magnitudes >= magnitudes.max() / 2]] = True
    return is_outlier


def _predict_out_of_fold(
    features: np.ndarray, design: Design, query_mask: np.ndarray, seed: int
) -> np.ndarray:
    """Return out-of-fold predictions for `query_mask`, from a weakly regularized ridge model."""
    predicted = design.targets.copy()
    for train, test in Folds(assign_stratified_folds(design, 5, seed)).get_splits():
        if query_mask[test].any() and len(train) > 1:
            linear = fit_linear(features[train], design.take(train), [], [100])[100]
            predicted[test] = linear.predict(features[test])[:, 0]
    return predicted
