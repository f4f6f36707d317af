"""Baseline models, fitted on the folds of a set of out-of-fold predictions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.groups import build_indicator_matrix
from ..base.runtime import Runtime, create_progress_bar
from ..learning.design import Design
from ..learning.folds import Folds, assign_stratified_folds
from ..learning.forest import Forest, estimate_fit_memory
from ..learning.predictions import Predictions
from ..learning.records import SampleMethod
from ..learning.regression_forest import fit_regression_forest
from ..samples.confounders.technical_factors import get_embedded_depths
from ..samples.embedding.aggregation import to_log_abundance
from ..samples.fitting.cross_validation import Learner
from ..samples.fitting.model import SampleModel
from ..samples.settings import ClassifierSettings, ModelSettings
from ..sequences.counts import Counts, replace_data, sum_rows, to_relative_abundances

MAJORITY_BASELINE, MEAN_BASELINE = "Majority class", "Mean value"
ASV_FOREST, CLR_FOREST, GENUS_TABLE = "ASV forest", "CLR-abundance forest", "Genus table"
DEPTH_BASELINE, RICHNESS_BASELINE, STUDY_BASELINE = (
    "Depth and richness alone",
    "Richness alone",
    "Study alone",
)

_TREE_COUNT = 100  # The default of q2-sample-classifier.
_MIN_PREVALENCE = 0.15
_CLR_STEP = 0.25  # Rounding to this step halves the trees' sorting time, at equal accuracy.
_MIN_SHARED_FRACTION = 0.5  # Of a study's reads, in features that another study has.


@dataclass(frozen=True, eq=False)
class Baselines:
    """Fits baselines on the folds of `predictions`.

    The public methods return outputs by baseline name, each of shape (len(design), class_count), or
    (len(design), 1) for a regression.
    """

    predictions: Predictions
    design: Design
    seed: int
    runtime: Runtime

    @cached_property
    def folds(self) -> Folds | None:
        """The folds of `predictions`, or None if there are fewer than two."""
        prediction_rows = self.predictions.table.loc[self.design.ids]
        if "fold" not in prediction_rows or prediction_rows["fold"].nunique() < 2:
            return None
        return Folds(pd.factorize(prediction_rows["fold"], sort=True)[0])

    def predict_from_technical_factors(self) -> dict[str, np.ndarray]:
        """Return the outputs of the constant, depth and richness, and study baselines.

        Without folds, only the constant baseline is returned.
        """
        design, classes, folds = self.design, self.predictions.classes, self.folds
        all_indices = np.arange(len(design))
        constant_name = MAJORITY_BASELINE if classes else MEAN_BASELINE
        if folds is None:
            return {constant_name: self._predict_constant(all_indices, all_indices)}
        outputs = {constant_name: folds.predict_out_of_fold(self._predict_constant)}
        prediction_rows = self.predictions.table.loc[design.ids]
        if "depth" in prediction_rows:
            has_depths = get_embedded_depths(prediction_rows) is not None
            columns = ["depth", "richness"] if has_depths else ["richness"]
            log_features = np.log(prediction_rows[columns].to_numpy(float))
            outputs[DEPTH_BASELINE if has_depths else RICHNESS_BASELINE] = (
                folds.predict_out_of_fold(
                    lambda train, test: fit_predict_linear(
                        log_features, design, classes, train, test
                    )
                )
            )
        if design.studies is not None:
            outputs[STUDY_BASELINE] = self._predict_from_study(folds)
        return outputs

    def predict_from_abundances(self, counts: Counts) -> dict[str, np.ndarray]:
        """Return the outputs of the ASV and CLR forests fitted on `counts`.

        If two studies share too few features, return those of the genus table baseline instead.
        """
        folds, genera = self.folds, self.predictions.diagnostics.genera
        if folds is None:
            return {}
        count_matrix = counts.matrix[counts.samples.get_indexer(self.design.ids)]
        shared_fraction = _compute_min_shared_fraction(count_matrix, self.design.study_indices)
        if shared_fraction >= _MIN_SHARED_FRACTION:
            return self._cross_validate_forests(count_matrix, folds)
        if genera is None or not counts.features.isin(genera.index).any():
            return {}
        return {
            GENUS_TABLE: self._cross_validate_genus_table(
                count_matrix, genera.reindex(counts.features), folds
            )
        }

    def _predict_constant(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Predict the weighted majority class or mean of `train` for each index in `test`."""
        classes = self.predictions.classes
        training_design = self.design.take(train)
        targets, weights = training_design.encode_targets(classes), training_design.weights
        if not classes:
            return np.full((len(test), 1), np.average(targets, weights=weights))
        outputs = np.zeros((len(test), len(classes)), np.float32)
        outputs[:, np.bincount(targets, weights).argmax()] = 1
        return outputs

    def _predict_from_study(self, folds: Folds) -> np.ndarray:
        """Predict, out of fold, the mean target of the training samples of the same study."""
        classes, study_indices = self.predictions.classes, self.design.study_indices
        targets = self.design.encode_targets(classes)
        target_matrix = np.eye(len(classes))[targets] if classes else targets[:, None]
        if pd.Series(folds.fold_indices).groupby(study_indices).nunique().max() == 1:
            # A held-out study has no training samples, which would hide the confounding.
            folds = Folds(assign_stratified_folds(self.design, 5, self.seed))

        def predict_study_mean(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            study_means = (
                pd.DataFrame(target_matrix[train])
                .groupby(study_indices[train])
                .mean()
                .reindex(study_indices[test])
            )
            return np.asarray(study_means.fillna(pd.Series(target_matrix[train].mean(axis=0))))

        return folds.predict_out_of_fold(predict_study_mean)

    def _cross_validate_forests(
        self, count_matrix: sparse.csr_matrix, folds: Folds
    ) -> dict[str, np.ndarray]:
        """Return the out-of-fold outputs of the ASV and CLR forests, by baseline name."""
        class_count = len(self.predictions.classes)
        targets = self.design.encode_targets(self.predictions.classes)
        feature_builders = {
            ASV_FOREST: lambda train: _select_present_features(count_matrix, train),
            CLR_FOREST: lambda train: (
                compute_clr_abundances(count_matrix, train) / _CLR_STEP
            ).round(),
        }
        jobs = [(name, *split) for name in feature_builders for split in folds.get_splits()]
        outer_runtime, job_runtime = self.runtime.split_workers(
            len(jobs), estimate_fit_memory(count_matrix)
        )

        def predict_fold(job: tuple[str, np.ndarray, np.ndarray]) -> np.ndarray:
            name, train, test = job
            features = feature_builders[name](train)
            if not features.shape[1]:
                return self._predict_constant(train, test)
            train_features, train_targets = features[train], targets[train]
            if class_count:
                forest = Forest.fit(
                    train_features, train_targets, class_count, _TREE_COUNT, self.seed, job_runtime
                )
            else:
                forest = fit_regression_forest(
                    train_features, train_targets, _TREE_COUNT, self.seed, job_runtime
                )
            return forest.predict(features[test])

        fold_outputs: dict[str, list[np.ndarray]] = {name: [] for name in feature_builders}
        with create_progress_bar("Baselines", len(jobs), "forests") as progress_bar:
            for (name, *_), outputs in zip(
                jobs, outer_runtime.map(predict_fold, jobs), strict=True
            ):
                fold_outputs[name].append(outputs)
                progress_bar.update()
        return {name: folds.merge_outputs(fold_outputs[name]) for name in feature_builders}

    def _cross_validate_genus_table(
        self, count_matrix: sparse.csr_matrix, genera: pd.Series, folds: Folds
    ) -> np.ndarray:
        """Cross-validate the model's estimator on log genus abundances instead of landmarks."""
        design, classes, method = self.design, self.predictions.classes, self.predictions.fit.method
        assert isinstance(method, SampleMethod)
        has_genus = genera.notna().to_numpy()
        genus_indicator = build_indicator_matrix(pd.factorize(genera[has_genus], sort=True)[0])
        log_abundances = to_log_abundance(
            to_relative_abundances(count_matrix[:, has_genus] @ genus_indicator).toarray()
        ).astype(np.float32)
        settings = (
            ModelSettings(estimator=method.estimator, trees=method.trees, seed=self.seed)
            if method.priors is None
            else ClassifierSettings(
                estimator=method.estimator, trees=method.trees, priors=method.priors, seed=self.seed
            )
        )
        learner = Learner[SampleModel](
            lambda training_design, runtime: SampleModel.fit(
                log_abundances[design.ids.get_indexer(training_design.ids)],
                training_design,
                classes,
                settings,
                runtime,
            ),
            lambda model, ids: model.predict(log_abundances[design.ids.get_indexer(ids)]),
            memory_bytes=6 * log_abundances.nbytes,
        )
        return learner.cross_validate(design, folds, self.runtime)


def compute_clr_abundances(count_matrix: sparse.csr_matrix, train: np.ndarray) -> np.ndarray:
    """Return centred log-ratios, with a pseudocount of 1, as (sample_count, prevalent_count).

    Only features present in at least `_MIN_PREVALENCE` of the rows `train` are kept.
    """
    is_prevalent = count_matrix[train].getnnz(axis=0) >= _MIN_PREVALENCE * len(train)
    prevalent_counts = count_matrix[:, is_prevalent]
    log_counts = replace_data(prevalent_counts, np.log1p(prevalent_counts.data).astype(np.float32))
    return np.asarray(
        log_counts.toarray() - sum_rows(log_counts)[:, None] / max(log_counts.shape[1], 1)
    )


def fit_predict_linear(
    features: np.ndarray, design: Design, classes: list[str], train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Fit logistic regression, or ridge if `classes` is empty, on `train` and predict `test`.

    `features` has shape (len(design), feature_count). Classes and subjects are weighted equally.
    The result has shape (len(test), max(len(classes), 1)).
    """
    from sklearn.linear_model import LogisticRegression, Ridge

    training_design = design.take(train)
    targets, weights = training_design.encode_targets(classes), training_design.weights
    standard_deviations = features[train].std(axis=0)
    standardized = (features - features[train].mean(axis=0)) / np.where(
        standard_deviations > 1e-9, standard_deviations, np.inf
    )
    if not classes:
        return np.asarray(
            Ridge().fit(standardized[train], targets, weights).predict(standardized[test])
        )[:, None]
    outputs, training_classes = np.zeros((len(test), len(classes))), np.unique(targets)
    outputs[:, training_classes] = 1
    if len(training_classes) > 1:
        weights = (
            weights * weights.sum() / len(training_classes) / np.bincount(targets, weights)[targets]
        )
        model = LogisticRegression(max_iter=1000).fit(standardized[train], targets, weights)
        outputs[:, training_classes] = model.predict_proba(standardized[test])
    return outputs


def _select_present_features(
    count_matrix: sparse.csr_matrix, train: np.ndarray
) -> sparse.csr_matrix:
    """Return the columns of `count_matrix` that are nonzero in any of the rows `train`."""
    return count_matrix[:, count_matrix[train].getnnz(axis=0) > 0].astype(np.float32)


def _compute_min_shared_fraction(
    count_matrix: sparse.csr_matrix, study_indices: np.ndarray
) -> float:
    """Return the minimum fraction of one study's reads in features that another study has."""
    study_abundances = to_relative_abundances(
        (build_indicator_matrix(study_indices).T @ to_relative_abundances(count_matrix)).tocsr()
    )
    return float((study_abundances @ (study_abundances > 0).T).toarray().min())
