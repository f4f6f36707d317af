"""Confounder checks of a score, which the evaluation reports and a predictor stores."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from ...learning.dependence import Concordance, combine_groupings, compute_concordance
from ...learning.design import Design
from ...learning.metrics import ACCURACY, select_primary_metric
from ...learning.records import SampleSize, ScoreChecks
from ...learning.sensitivity import SensitivityAnalysis
from ...learning.significance import Significance
from ..embedding.embeddings import SampleEmbeddings
from ..embedding.harmonized import UNKNOWN, get_amplicon_labels, impute_amplicons
from .technical_factors import (
    assign_amplicon_groups,
    get_embedded_depths,
    is_amplicon_confounded,
    is_depth_confounded,
)

SEQUENCING_DEPTH, READ_LENGTH, REGION = "sequencing depth", "read length", "region"

_DEPTH_STRATUM_SIZE = 8  # Samples of adjacent depth rank per stratum.
_MAX_START_DIFFERENCE = 60  # Reads that start further apart than this are of different regions.


def check_score(
    design: Design,
    outputs: np.ndarray,
    embeddings: SampleEmbeddings,
    sensitivity: SensitivityAnalysis | None,
    outliers: list[str],
) -> ScoreChecks:
    """Test the out-of-fold `outputs` (samples, outputs) of `design` within each confounder."""
    classes, inlier_indices = design.classes, np.flatnonzero(~design.ids.isin(outliers))
    significance = Significance.from_outputs(
        design.take(inlier_indices), classes, outputs[inlier_indices], True, seed=None
    )
    concordances = {}
    if select_primary_metric(design, classes) != ACCURACY:
        variants = embeddings.get_variants(design.ids)
        groupings = find_confounded_groupings(
            design,
            embeddings.samples.loc[design.ids],
            None if variants is None else variants.relative_abundances,
            sensitivity,
            rarefied=embeddings.settings.sampling_depth is not None,
        )
        for confounder, groups in groupings.items():
            result = compute_stratified_concordance(
                design, classes, outputs, groups, cross_validated=True
            )
            # With no two samples to compare it has no value, and JSON has no NaN.
            concordances[confounder] = (
                result if result.unit_count else replace(result, value=0, excess=0)
            )
    return ScoreChecks(
        sample_size=SampleSize.from_design(design, significance.unit_count),
        has_one_label_per_study=bool(design.has_one_label_per_study),
        confounder_concordances=concordances,
    )


def find_confounded_groupings(
    design: Design,
    samples: pd.DataFrame,
    table: sparse.csr_matrix | None,
    sensitivity: SensitivityAnalysis | None,
    rarefied: bool,
) -> dict[str, np.ndarray]:
    """Return strata for each technical confounder that `sensitivity` did not control for.

    Each array has a stratum index for each item of the design as it is scored.
    """
    groupings = {}
    samples = impute_amplicons(samples, design)
    amplicon_groups = assign_amplicon_groups(samples, table)
    if not (sensitivity and sensitivity.length) and is_amplicon_confounded(design, amplicon_groups):
        starts = samples["read_start"].groupby(amplicon_groups).median()
        has_unknown = (get_amplicon_labels(samples) == UNKNOWN).any()
        differs_in_region = has_unknown or starts.max() - starts.min() > _MAX_START_DIFFERENCE
        confounder = REGION if differs_in_region else READ_LENGTH
        groupings[confounder] = design.average_by_subject(amplicon_groups).ravel()
    sample_depths = None if rarefied else get_embedded_depths(samples)
    if (
        sample_depths is not None
        and not (sensitivity and sensitivity.depth)
        and is_depth_confounded(design, sample_depths)
    ):
        log_depths = pd.Series(design.average_by_subject(np.log(sample_depths)).ravel())
        depth_ranks = log_depths.groupby(design.to_scoring_design().study_indices).rank().to_numpy()
        groupings[SEQUENCING_DEPTH] = (depth_ranks - 1) // _DEPTH_STRATUM_SIZE
    return groupings


def compute_stratified_concordance(
    design: Design,
    classes: list[str],
    outputs: np.ndarray,
    groups: np.ndarray,
    cross_validated: bool,
) -> Concordance:
    """Return the concordance of `outputs` with the labels, stratified by study and `groups`."""
    scored = design.to_scoring_design()
    strata = combine_groupings(groups, scored.study_indices)
    return compute_concordance(
        scored,
        scored.encode_targets(classes),
        design.average_by_subject(outputs),
        strata,
        cross_validated,
    )
