"""Matching predictions to true labels, and scoring them against baselines on the same folds."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.messages import format_count, format_examples
from ..base.runtime import Runtime
from ..learning.design import (
    Design,
    MetadataColumns,
    parse_text_column,
    require_class,
    truncate_lineages,
)
from ..learning.folds import Folds, assign_stratified_folds
from ..learning.metrics import Estimate, Scorer, select_primary_metric
from ..learning.predictions import Predictions
from ..samples.embedding.harmonized import require_amplicons_or_studies
from ..sequences.counts import Counts
from .baselines import Baselines
from .covariates import build_covariate_matrix, cross_validate_covariate_models

MAIN_MODEL, ANY_PRIMERS_MODEL = "This model", "This model, with any primers"


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """The outputs of a model and its baselines, with cached scores.

    `outputs` maps each model name to an array of shape (len(design), output_count). Scores are
    computed over `scored_design`, whose items are subjects if the label is per subject.
    """

    predictions: Predictions
    design: Design
    outputs: dict[str, np.ndarray]
    exclusion_reasons: pd.Series  # The exclusion reason of each item that is not in `design`.
    count_matrix: (
        sparse.csr_matrix | None
    )  # Counts of shape (len(design), feature_count), if given.
    covariates: list[str]
    positive_class: str | None
    seed: int
    _score_cache: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_predictions(
        cls,
        predictions: Predictions,
        metadata: pd.DataFrame,
        columns: MetadataColumns,
        runtime: Runtime,
        *,
        rank: str | None = None,
        counts: Counts | None = None,
        seed: int = 0,
        covariates: list[str] | None = None,
        positive_class: str | None = None,
    ) -> Evaluation:
        """Match `predictions` to the labels in `metadata`, and fit the baselines.

        Subjects, studies and `positive_class` default to those of the fit. `counts` adds the
        abundance baselines, and `covariates` the covariate models.
        """
        classes, training_design = predictions.classes, predictions.design
        require_class(positive_class, classes)
        metadata = truncate_lineages(metadata, columns.label, rank or predictions.fit.rank)
        design, unscored = _build_scorable_design(predictions, metadata, columns)
        require_amplicons_or_studies(predictions.table, design)
        baselines = Baselines(predictions, design, seed, runtime)
        outputs = {MAIN_MODEL: predictions.get_outputs(design.ids)}
        if (
            training_design is not None
            and predictions.diagnostics.primer_independent_outputs is not None
        ):
            outputs[ANY_PRIMERS_MODEL] = predictions.diagnostics.primer_independent_outputs[
                training_design.ids.get_indexer(design.ids)
            ]
        covariates = list(dict.fromkeys(covariates or []))
        covariate_outputs = {}
        if covariates:
            covariate_features = build_covariate_matrix(
                metadata, covariates, columns.label, design.ids
            )
            folds = baselines.folds or Folds(assign_stratified_folds(design, 5, seed))
            if len(folds) < 2:
                raise ValueError(
                    "Covariates need samples from two subjects or more. "
                    f"Omit covariates={covariates!r}."
                )
            covariate_outputs = cross_validate_covariate_models(
                covariate_features, outputs[MAIN_MODEL], design, classes, folds
            )
        (constant_name, constant_outputs), *technical_outputs = (
            baselines.predict_from_technical_factors().items()
        )
        outputs[constant_name] = constant_outputs
        count_matrix = None
        if counts is not None and predictions.noun == "sample":
            # Train the baselines on the same samples and labels as the model.
            baseline_design = design if training_design is None else training_design
            _require_samples(counts, baseline_design.ids)
            abundance_outputs = replace(baselines, design=baseline_design).predict_from_abundances(
                counts
            )
            outputs |= {
                name: abundance_outputs[name][baseline_design.ids.get_indexer(design.ids)]
                for name in abundance_outputs
            }
            count_matrix = counts.matrix[counts.samples.get_indexer(design.ids)]
        return cls(
            predictions=predictions,
            design=design,
            outputs=outputs | dict(technical_outputs) | covariate_outputs,
            exclusion_reasons=unscored,
            count_matrix=count_matrix,
            covariates=covariates,
            positive_class=positive_class or predictions.fit.positive_class,
            seed=seed,
        )

    @cached_property
    def scored_design(self) -> Design:
        """`design`, with one item for each subject if the label is per subject."""
        return self.design.to_scoring_design()

    @cached_property
    def pooled_outputs(self) -> dict[str, np.ndarray]:
        """`outputs`, averaged to one row for each item of `scored_design`."""
        return {
            name: self.design.average_by_subject(outputs) for name, outputs in self.outputs.items()
        }

    @cached_property
    def targets(self) -> np.ndarray:
        """The class index or value of each item of `scored_design`."""
        return self.scored_design.encode_targets(self.predictions.classes)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.from_design(self.scored_design, self.targets, self.seed)

    @cached_property
    def prediction_rows(self) -> pd.DataFrame:
        """The rows of the prediction table for the items of `design`."""
        return self.predictions.table.loc[self.design.ids]

    @cached_property
    def measure(self) -> str:
        """The name of the primary metric."""
        return select_primary_metric(self.design, self.predictions.classes)

    @property
    def is_cross_validated(self) -> bool:
        return self.predictions.validation is not None

    @cached_property
    def matches_training_design(self) -> bool:
        """Whether `design` equals that of the fit, so that its repeats and permutations apply."""
        training_design = self.predictions.design
        return training_design is not None and training_design.to_frame().equals(
            self.design.to_frame()
        )

    def compute_bootstrap_scores(self, measure: str, name: str = MAIN_MODEL) -> np.ndarray:
        """Return `measure` for the model `name`: on the data, then on each bootstrap resample."""
        if (measure, name) not in self._score_cache:
            self._score_cache[measure, name] = self.scorer.compute_metric(
                measure, self.pooled_outputs[name]
            )
        return self._score_cache[measure, name]

    def estimate_primary_score(self, name: str = MAIN_MODEL) -> Estimate:
        """Return the primary metric of the model `name`, with its confidence interval."""
        return Estimate.from_bootstrap_scores(self.compute_bootstrap_scores(self.measure, name))

    def estimate_score_difference(self, name: str, baseline_name: str) -> Estimate:
        """Return the paired difference in the primary metric, `name` minus `baseline_name`."""
        return Estimate.from_bootstrap_scores(
            self.compute_bootstrap_scores(self.measure, name)
            - self.compute_bootstrap_scores(self.measure, baseline_name)
        )

    def estimate_sample_score(self) -> Estimate:
        """Return the primary metric by sample, with subjects weighted equally but not averaged."""
        targets = self.design.encode_targets(self.predictions.classes)
        scorer = Scorer.from_design(self.design, targets, self.seed)
        return Estimate.from_bootstrap_scores(
            scorer.compute_metric(self.measure, self.outputs[MAIN_MODEL])
        )


def _build_scorable_design(
    predictions: Predictions, metadata: pd.DataFrame, columns: MetadataColumns
) -> tuple[Design, pd.Series]:
    """Return the design of the scorable items, and the exclusion reason of each other item."""
    predicted_ids, classes = predictions.scorable_rows.index, predictions.classes
    design = Design.from_metadata(
        predicted_ids, metadata, columns, numeric=not classes, noun=predictions.noun
    )
    reasons = [
        predictions.table["status"].drop(predicted_ids),
        predictions.unlabeled["reason"],
        design.get_unlabeled_reasons(predicted_ids, metadata),
    ]
    if classes:
        is_known_class = _mask_known_labels(design, classes)
        reason = "labelled with a class that the model does not know"
        reasons.append(pd.Series(reason, design.ids[~is_known_class], object))
        design = design.take(np.flatnonzero(is_known_class))
    if predictions.design is not None:
        training_design = predictions.design.take(predictions.design.ids.get_indexer(design.ids))
        # The fit may have detected coarser groups than those of subject_column.
        detected_groupings = (
            predictions.validation.detected_groupings if predictions.validation else []
        )
        has_detected_subjects = any(grouping.role == "subjects" for grouping in detected_groupings)
        design = replace(
            design,
            subjects=training_design.subjects
            if design.subjects is None or has_detected_subjects
            else design.subjects,
            studies=training_design.studies if design.studies is None else design.studies,
        )
    return design, pd.concat(reasons)


def _require_samples(counts: Counts, ids: pd.Index) -> None:
    if len(missing_ids := ids[~ids.isin(counts.samples)]):
        raise ValueError(
            f"The table lacks {format_count(len(missing_ids), 'predicted sample')}: "
            f"{format_examples(missing_ids)}. Pass the table that the predictions were made from, "
            "merged if there were several."
        )


def _mask_known_labels(design: Design, classes: list[str]) -> np.ndarray:
    """Return a mask of the items whose label is in `classes`. Raise ValueError if none is."""
    is_known_class = design.labels.isin(classes).to_numpy()
    if not is_known_class.any():
        raise ValueError(
            f"The model's classes are {format_examples(classes, 6)}, but the column "
            f"{design.labels.name!r} holds {format_examples(design.classes, 6)}. Pass the column "
            "that has the model's classes, spelled the same way, as label_column."
        )
    # A label that differs from a class only in case is a typo: raise an error for it.
    parse_text_column(pd.concat([design.labels, pd.Series(classes, name=design.labels.name)]))
    return is_known_class
