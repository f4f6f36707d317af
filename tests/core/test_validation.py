import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from q2_seqembed.core.learning.design import Design, MetadataColumns
from q2_seqembed.core.learning.folds import Folds, make_folds, permute_labels
from q2_seqembed.core.learning.metrics import Scorer, estimate_primary_metric
from q2_seqembed.core.sequences.taxonomy import Taxonomy


def build_design(labels, subjects=None, studies=None, numeric=False):
    ids = pd.Index([f"s{index:03}" for index in range(len(labels))], dtype=object)
    columns = {"label": labels, "subject": subjects, "study": studies}
    frame = pd.DataFrame(
        {name: list(values) for name, values in columns.items() if values is not None}, ids
    )
    names = MetadataColumns(**{name: name for name in frame})
    return Design.from_metadata(ids, frame, names, numeric=numeric)


def test_float_labels_keep_original_spelling():
    assert build_design([0.0, 1.0, 2.5, np.nan]).classes == ["0", "1", "2.5"]


def test_accents_are_unicode_normalized():
    assert build_design(["caf\u00e9", "cafe\u0301"]).classes == ["caf\u00e9"]
    lineages = pd.Series(["B; caf\u00e9 x", "B;\u00a0cafe\u0301\u00a0x "])
    assert (
        list(Taxonomy.from_lineages(lineages).get_lineages_at("phylum")) == ["B; caf\u00e9 x"] * 2
    )


@pytest.mark.parametrize(
    ("labels", "error_pattern"),
    [
        (["Case", "case", "control"], "'Case', 'case'"),
        (["a b", "a  b"], "spacing"),
        (["a b", "a\u00a0b"], "spacing"),
        (["case", "control", "NA"], "'NA'.*'s002'.*empty those cells"),
        ([None, None], "empty for all"),
    ],
)
def test_ambiguous_labels_are_rejected_with_cause(labels, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        build_design(labels)


def test_mismatched_metadata_is_rejected_with_cause():
    metadata = pd.DataFrame({"site": ["gut"]}, ["B1"])
    with pytest.raises(ValueError, match="'A1'.*'B1'"):
        Design.from_metadata(pd.Index(["A1"]), metadata, MetadataColumns("site"))
    with pytest.raises(ValueError, match="no column 'Site'.*'site'"):
        Design.from_metadata(pd.Index(["B1"]), metadata, MetadataColumns("Site"))
    with pytest.raises(ValueError, match="'subject' is empty for 1 sample: 's001'"):
        build_design("ab", ["x", None])
    with pytest.raises(ValueError, match="'s001' has '1,5'"):
        build_design(["2", "1,5"], numeric=True)


@pytest.mark.parametrize(
    ("design", "error_pattern"),
    [
        (build_design("aaaa"), "same value .* 'a'"),
        (build_design("aaabbbc"), "only one sample.*'c'.*exclude_rare_classes"),
        (build_design("aabb", "wxyy"), "only one subject.*'b'"),
        (build_design("aabb", None, "wxxx"), "only one study.*'b'"),
        (build_design("aabb", None, "xxxx"), "only one study, 'x'"),
        (build_design("abab", "pqpr", "xxyy"), "more than one study: 'p'"),
        (build_design([1.5, 2.5, 3.5]), "regress-samples"),
    ],
)
def test_invalid_designs_are_rejected(design, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        make_folds(design, 5, 0)


def test_rare_class_reduces_fold_count():
    folds = make_folds(build_design("a" * 20 + "bbb"), 5, 0)
    assert len(folds) == 3


def test_out_of_fold_outputs_match_sklearn():
    rng = np.random.default_rng(0)
    features, values, fold_indices = (
        rng.normal(size=(30, 3)),
        rng.normal(size=30),
        np.arange(30) * 7 % 4,
    )
    actual = Folds(fold_indices).predict_out_of_fold(
        lambda train, test: Ridge().fit(features[train], values[train]).predict(features[test])
    )
    expected = cross_val_predict(Ridge(), features, values, cv=PredefinedSplit(fold_indices))
    np.testing.assert_allclose(actual, expected)


@given(st.lists(st.integers(1, 4), min_size=12, max_size=40), st.integers(0, 99))
def test_folds_group_subjects_and_stratify_classes(visit_counts, seed):
    subjects = np.repeat(np.arange(len(visit_counts)), visit_counts)
    design = build_design(np.array(list("abc"))[subjects % 3], subjects.astype(str))
    folds = pd.Series(make_folds(design, 4, seed).fold_indices, design.ids)
    assert (folds.groupby(design.subjects).nunique() == 1).all()
    sizes = pd.crosstab(folds, design.labels)
    assert sizes.shape == (4, 3)
    assert (sizes > 0).all().all()
    assert (sizes.max() - sizes.min() <= max(visit_counts)).all()


def test_permutation_preserves_subject_and_study_structure():
    subjects = np.arange(80) // 2
    design = build_design(
        np.where(subjects % 4, "a", "b"), subjects.astype(str), np.where(subjects < 20, "x", "y")
    )
    labels = permute_labels(design, np.random.default_rng(0)).labels
    assert (labels != design.labels).any()
    assert (labels.groupby(design.subjects).nunique() == 1).all()
    assert pd.crosstab(labels, design.studies).equals(pd.crosstab(design.labels, design.studies))


@given(st.lists(st.integers(1, 4), min_size=12, max_size=30), st.integers(0, 99))
def test_labels_varying_within_subjects_are_permuted_between_subjects(visit_counts, seed):
    subjects = np.repeat(np.arange(len(visit_counts)), visit_counts)
    values = subjects + np.arange(len(subjects)) / 1000
    design = build_design(values, subjects.astype(str), numeric=True)
    source_subjects = permute_labels(design, np.random.default_rng(seed)).labels.astype(int)
    assert (source_subjects.groupby(subjects).nunique() == 1).all()
    assert source_subjects.nunique() == len(visit_counts)
    assert (source_subjects.groupby(subjects).first() == np.arange(len(visit_counts))).mean() < 0.5


def test_paired_labels_are_permuted_within_pairs():
    design = build_design("ab" * 50, (np.arange(100) // 2).astype(str))
    labels = permute_labels(design, np.random.default_rng(0)).labels
    assert (labels.groupby(design.subjects).nunique() == 2).all()
    assert 0.3 < (labels == design.labels).mean() < 0.7


@pytest.mark.parametrize("subject_level_labels", [True, False])
def test_subject_with_many_samples_counts_once(subject_level_labels):
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(30), [40] + [2] * 29)
    case = (subjects if subject_level_labels else np.arange(len(subjects))) % 2
    frame = pd.DataFrame({"case": case, "score": rng.random(len(case)), "subject": subjects})
    design = build_design(case.astype(str), subjects.astype(str))
    outputs = np.column_stack([1 - frame["score"], frame["score"]])
    if subject_level_labels:
        frame = frame.groupby("subject", as_index=False).mean()
    weights = 1 / frame.groupby("subject")["case"].transform("size")
    expected = metrics.roc_auc_score(frame["case"], frame["score"], sample_weight=weights)
    assert estimate_primary_metric(design, ["0", "1"], outputs).value == pytest.approx(expected)


@pytest.mark.parametrize("class_count", [2, 4])
def test_scores_match_scikit_learn_on_every_resample(class_count):
    rng = np.random.default_rng(0)
    targets = np.arange(120) % class_count
    outputs = rng.integers(1, 4, (120, class_count)) + np.eye(class_count)[targets]
    outputs /= outputs.sum(axis=1, keepdims=True)
    scorer = Scorer.from_design(
        build_design(targets.astype(str), (np.arange(120) // 3).astype(str)), targets, 0
    )
    assert np.array_equal(scorer.weights[:, 0], scorer.weights[:, 2])
    for resample_index in range(3):
        weights = {"sample_weight": scorer.weights[resample_index]}
        aucs = [
            metrics.roc_auc_score(targets == class_index, outputs[:, class_index], **weights)
            for class_index in range(class_count)
        ]
        assert scorer.compute_auc(outputs)[resample_index] == pytest.approx(np.mean(aucs))
        balanced_accuracy = metrics.balanced_accuracy_score(
            targets, outputs.argmax(axis=1), **weights
        )
        assert scorer.compute_balanced_accuracy(outputs)[resample_index] == pytest.approx(
            balanced_accuracy
        )
        assert scorer.compute_r_squared(outputs)[resample_index] == pytest.approx(
            metrics.r2_score(targets, outputs[:, 0], **weights)
        )
