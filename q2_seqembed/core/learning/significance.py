"""Testing whether a model's outputs are better than chance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .dependence import SIGNIFICANCE_LEVEL, Concordance, compute_concordance
from .design import Design
from .metrics import ACCURACY, Estimate, Scorer, find_small_studies, select_primary_metric

MIN_INDEPENDENT_UNITS = 10  # Resampling fewer gives an interval that is far too narrow.


@dataclass(frozen=True)
class Significance:
    """The primary `score`, its difference from a constant predictor's, and a stratified rank test.

    `unit_count` is the score's sample size. `rank_test` is None if the metric is accuracy.
    """

    score: Estimate
    score_difference: Estimate
    rank_test: Concordance | None
    unit_count: int

    @classmethod
    def from_outputs(
        cls,
        design: Design,
        classes: list[str],
        outputs: np.ndarray,
        cross_validated: bool,
        seed: int | None,
    ) -> Significance:
        """Test `outputs`, shape (items, outputs). The intervals are NaN if `seed` is None."""
        metric = select_primary_metric(design, classes)
        outputs = design.average_by_subject(outputs)
        design = design.to_scoring_design()
        targets = design.encode_targets(classes)
        scorer = Scorer.from_design(design, targets, seed)
        scores = scorer.compute_metric(metric, outputs)
        if classes:
            constant_output = np.bincount(targets, design.weights, len(classes))
        else:
            constant_output = np.average(targets, weights=design.weights, keepdims=True)
        baseline_scores = scorer.compute_metric(
            metric, np.broadcast_to(constant_output, outputs.shape)
        )
        score, score_difference = (
            Estimate.from_bootstrap_scores(scores),
            Estimate.from_bootstrap_scores(scores - baseline_scores),
        )
        if metric == ACCURACY:
            return cls(score, score_difference, None, design.count_independent_units())
        rows = np.arange(len(design))
        if design.studies is not None:
            rows = rows[~design.studies.isin(find_small_studies(design))]
        strata = design.study_indices[rows]
        rank_test = compute_concordance(
            design.take(rows), targets[rows], outputs[rows], strata, cross_validated
        )
        return cls(score, score_difference, rank_test, rank_test.unit_count)

    @property
    def passes_rank_test(self) -> bool:
        return self.rank_test is None or self.rank_test.p_value <= SIGNIFICANCE_LEVEL

    @property
    def beats_chance(self) -> bool:
        return (
            self.unit_count >= MIN_INDEPENDENT_UNITS
            and self.score_difference.low > 0
            and self.passes_rank_test
        )
