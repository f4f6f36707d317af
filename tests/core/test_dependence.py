import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from q2_seqembed.core.learning.dependence import (
    Concordance,
    compute_concordance,
    compute_group_effect,
)
from q2_seqembed.core.learning.design import Design


def run_rank_test(labels, scores, strata=None, subjects=None, cross_validated=False):
    is_numeric = labels.dtype.kind == "f"
    design = Design(
        pd.Series(labels if is_numeric else labels.astype(str)),
        None if subjects is None else pd.Series(subjects.astype(str)),
    )
    outputs = scores[:, None] if is_numeric else np.column_stack([1 - scores, scores])
    strata = np.zeros(len(labels)) if strata is None else strata
    return compute_concordance(design, design.targets, outputs, strata, cross_validated)


def test_binary_concordance_matches_mann_whitney():
    rng = np.random.default_rng(0)
    labels = (rng.random(80) < 0.3).astype(int)
    scores = (rng.random(80) + 0.15 * labels).round(1)
    result = run_rank_test(labels, scores)
    expected = stats.mannwhitneyu(scores[labels == 1], scores[labels == 0], False, "greater")
    assert result.value == pytest.approx(roc_auc_score(labels, scores))
    assert result.p_value == pytest.approx(expected.pvalue)
    assert result.unit_count == labels.sum()
    cross_validated_result = run_rank_test(labels, scores, cross_validated=True)
    assert stats.norm.isf(cross_validated_result.p_value) == pytest.approx(
        stats.norm.isf(expected.pvalue) / 2**0.5
    )


def test_numeric_concordance_matches_spearman():
    values, noise = np.random.default_rng(0).normal(size=(2, 200))
    result, expected = (
        run_rank_test(values, 0.2 * values + noise),
        stats.spearmanr(values, 0.2 * values + noise),
    )
    assert result.value == pytest.approx(expected.correlation)
    assert result.p_value == pytest.approx(expected.pvalue / 2, rel=0.1)


def test_concordance_ignores_differences_between_strata():
    strata = np.repeat([0, 1, 2], [40, 40, 30])
    labels = np.repeat([0, 1, 0, 1, 1], [32, 8, 8, 32, 30])
    assert run_rank_test(labels, strata * 0.3).p_value < 1e-6
    assert run_rank_test(labels, strata * 0.3, strata) == Concordance(0.5, 0, 1, 40)


def test_repeated_samples_do_not_inflate_false_positive_rate():
    rng, subjects = np.random.default_rng(0), np.arange(120) // 4
    p_values = np.array(
        [
            run_rank_test(
                *(rng.normal(size=(2, 30))[:, subjects] + rng.normal(0, 0.1, (2, 120))),
                None,
                subjects,
            ).p_value
            for _ in range(200)
        ]
    )
    assert 0.01 < (p_values < 0.05).mean() < 0.09


def test_group_effect_matches_anova():
    rng, groups = np.random.default_rng(0), np.arange(60) % 5
    values = rng.normal(size=60) + 0.2 * groups
    expected = stats.f_oneway(*(values[groups == group] for group in range(5)))
    assert compute_group_effect(values[:, None], groups, groups * 0).p_value == pytest.approx(
        expected.pvalue
    )
    assert compute_group_effect(values[:, None], groups, groups).p_value == 1
