"""Evaluation outcomes for confounded or leaky designs, with positive controls."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.evaluation.comparison import Evaluation
from q2_seqembed.core.evaluation.result import CrossValidationResult
from q2_seqembed.core.evaluation.summary import Outcome
from q2_seqembed.core.learning.design import MetadataColumns
from q2_seqembed.core.learning.predictions import Predictions, build_prediction_table
from q2_seqembed.core.learning.records import DetectedGrouping, FitRecord, KernelMethod
from q2_seqembed.core.samples.embedding.embeddings import embed_samples, merge_sample_embeddings
from q2_seqembed.core.samples.fitting.training_set import TrainingSet
from q2_seqembed.core.samples.pipeline import fit_predictor
from q2_seqembed.core.samples.settings import ClassifierSettings, ModelSettings, SampleSettings
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.reports.evaluation_summary import summarize_evaluation
from q2_seqembed.reports.evaluation_warnings import list_evaluation_warnings
from q2_seqembed.reports.fit_descriptions import describe_sensitivity_score
from q2_seqembed.reports.methods import add_methods_section
from q2_seqembed.reports.page import Page

from ..helpers import CPU, to_count_frame, to_counts, to_sequence_dict

SIGNAL_PHRASE = "predicts label better than chance"
LABEL_ONLY = MetadataColumns("label")


def replace_diagnostics(predictions, **changes):
    return replace(predictions, diagnostics=replace(predictions.diagnostics, **changes))


class EvaluatedPredictions:
    """Predictions with their evaluation, outcome and summary text."""

    def __init__(self, predictions, metadata, columns=LABEL_ONLY, counts=None, **options):
        self.predictions = predictions
        self.evaluation = Evaluation.from_predictions(
            predictions, metadata, columns, CPU, counts=counts, **options
        )
        self.result = CrossValidationResult.from_evaluation(self.evaluation)
        self.summary = self.result.summary
        self.outcome = self.summary.outcome
        self.text = summarize_evaluation(self.result)
        assert (SIGNAL_PHRASE in self.text) == (self.outcome is Outcome.ABOVE_CHANCE)

    def render_methods(self, directory):
        page = Page("", "")
        add_methods_section(page, self.result)
        page.write_html(directory)
        return (directory / "index.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def cross_validate(encoder, samples):
    def cross_validate(
        metadata, subject=None, study=None, embeddings=samples, counts=None, **settings
    ):
        if metadata["label"].dtype.kind == "f":
            settings = ModelSettings(estimator="ridge", folds=3, **settings)
        else:
            settings = ClassifierSettings(estimator="logistic", folds=3, **settings)
        columns = MetadataColumns("label", subject=subject, study=study)
        predictions = fit_predictor(embeddings, encoder, metadata, columns, settings, CPU)[1]
        return EvaluatedPredictions(predictions, metadata, columns, counts)

    return cross_validate


@pytest.fixture(scope="module")
def subject_data(v4):
    """Counts of one sample per subject, and their first principal component (an easy target)."""
    table = to_count_frame(v4.counts).loc[v4.metadata.drop_duplicates("subject").index]
    log_abundances = np.log1p(table.div(table.sum(axis=1), axis=0) / 1e-4)
    centered = log_abundances - log_abundances.mean()
    first_component = np.linalg.svd(centered, full_matrices=False)[0][:, 0]
    return table, pd.Series(first_component / first_component.std(), table.index)


@pytest.fixture(scope="module")
def two_region_samples(samples, v12, encoder):
    features = embed_sequences(v12.sequences, encoder, CPU)
    return merge_sample_embeddings(
        [samples, embed_samples(v12.counts, features, SampleSettings(), CPU)]
    )


def split_at_median(values):
    return pd.DataFrame({"label": np.where(values > values.median(), "a", "b")}, values.index)


def draw_random_labels(ids, seed=0):
    return split_at_median(pd.Series(np.random.default_rng(seed).random(len(ids)), ids))


def build_predictions(scores, classes=("a", "b")):
    """Wrap `scores` (samples,): probabilities of class "a", or values if `classes` is empty."""
    ids = pd.Index([f"s{index:03}" for index in range(len(scores))], dtype=object)
    outputs = np.column_stack([scores, 1 - scores]) if classes else scores[:, None]
    fit = FitRecord(label="label", size=1, class_sizes=[], method=KernelMethod({}))
    return Predictions(
        table=build_prediction_table(outputs, list(classes), ids),
        classes=list(classes),
        noun="sample",
        fit=fit,
    )


def test_target_varying_within_subject_has_valid_p_value(cross_validate, v4, subject_data):
    subject_values = subject_data[1].set_axis(v4.metadata.loc[subject_data[1].index, "subject"])
    metadata = v4.metadata[["subject"]][:48]
    values = metadata["subject"].map(subject_values) + np.random.default_rng(0).normal(0, 0.01, 48)
    evaluated = cross_validate(metadata.assign(label=values), "subject", permutations=19)
    assert (evaluated.outcome, evaluated.summary.permutation_p_value) == (
        Outcome.ABOVE_CHANCE,
        0.05,
    )


def test_sample_size_check_counts_only_scored_studies(cross_validate, subject_data):
    studies = np.repeat(["small", "first", "second", "small"], [2, 28, 28, 2])
    evaluated = cross_validate(
        split_at_median(subject_data[1].sort_values()).assign(study=studies), study="study"
    )
    assert evaluated.outcome is Outcome.TOO_FEW_UNITS
    assert "only 2 samples in a class in the studies that can be scored" in evaluated.text


@pytest.mark.parametrize("is_numeric", [False, True])
def test_undeclared_subjects_are_not_split_across_folds(cross_validate, v4, is_numeric):
    subjects = pd.factorize(v4.metadata["subject"])[0]
    noise = np.random.default_rng(0).normal(size=60)[subjects]
    metadata = pd.DataFrame(
        {"label": noise if is_numeric else np.where(noise > 0, "a", "b"), "x7": subjects * 1.0},
        v4.metadata.index,
    )
    evaluated = cross_validate(metadata)
    assert evaluated.outcome is Outcome.NOT_ABOVE_CHANCE
    assert "column 'x7'" in evaluated.text
    assert (evaluated.predictions.table["fold"].groupby(metadata["x7"]).nunique() == 1).all()
    ungrouped = cross_validate(metadata, find_groups=False)
    assert ungrouped.summary.is_above_chance
    assert "have a near duplicate in another fold" in ungrouped.text


def test_undeclared_subjects_and_studies_are_both_detected(
    cross_validate, v4, v12, two_region_samples
):
    metadata = pd.concat([v4.metadata, v12.metadata])[["subject", "study"]]
    subjects = pd.factorize(metadata["subject"])[0]
    rates = np.where(metadata["study"] == metadata["study"].iloc[0], 0.8, 0.2)
    metadata["label"] = np.where(np.random.default_rng(0).random(200)[subjects] < rates, "a", "b")
    evaluated = cross_validate(metadata, embeddings=two_region_samples)
    assert evaluated.outcome is Outcome.NOT_ABOVE_CHANCE
    assert evaluated.predictions.validation.detected_groupings == [
        DetectedGrouping("subject", "subjects"),
        DetectedGrouping("study", "studies"),
    ]


@pytest.mark.parametrize("is_numeric", [False, True])
def test_subtypes_and_covariates_are_not_detected_as_groups(samples, subject_data, is_numeric):
    first_component, rng = subject_data[1], np.random.default_rng(0)
    classes, quartiles = (
        split_at_median(first_component)["label"],
        pd.qcut(first_component, 4).astype(str),
    )
    metadata = pd.DataFrame(
        {
            "label": first_component if is_numeric else classes,
            "of both classes": quartiles,
            "of one class": quartiles.where(classes == "a", "none"),
            "empty for the other": quartiles.where(classes == "a"),
            "at random": classes + rng.choice(list("xyz"), 60),
            "age": (first_component * 5 + rng.normal(40, 5, 60)).round(),
            "sex": rng.choice(["f", "m"], 60),
        }
    )
    settings = ModelSettings() if is_numeric else ClassifierSettings()
    assert TrainingSet.from_metadata(samples, metadata, LABEL_ONLY, settings).detected_groups == []


@pytest.mark.parametrize("is_numeric", [False, True])
def test_few_subjects_with_many_samples_are_detected_as_groups(subject_data, features, is_numeric):
    rng, subjects = np.random.default_rng(0), np.arange(60) // 10
    table = subject_data[0].iloc[subjects] * rng.lognormal(0, 0.5, subject_data[0].shape)
    table = table.round().set_axis(subject_data[0].index)
    labels = rng.normal(size=6) if is_numeric else np.array(list("ababab"))
    metadata = pd.DataFrame({"label": labels[subjects], "mouse": subjects}, table.index)
    embeddings = embed_samples(to_counts(table), features, SampleSettings(), CPU)
    settings = ModelSettings() if is_numeric else ClassifierSettings()
    training = TrainingSet.from_metadata(embeddings, metadata, LABEL_ONLY, settings)
    assert training.detected_groups == [DetectedGrouping("mouse", "subjects")]


@pytest.mark.parametrize("has_signal", [False, True])
@pytest.mark.parametrize("confounder_name", ["sequencing depth", "read length"])
def test_sensitivity_analysis_removes_technical_confounder(
    cross_validate, v4, subject_data, encoder, tmp_path, confounder_name, has_signal
):
    table, sequences = subject_data[0].copy(), to_sequence_dict(v4.sequences)
    metadata = split_at_median(subject_data[1]) if has_signal else draw_random_labels(table.index)
    affected_ids = metadata.index[metadata["label"] == "a"]
    if confounder_name == "read length":
        sequences |= {f"cut {name}": sequence[:120] for name, sequence in sequences.items()}
        table = pd.concat(
            [table.drop(affected_ids), table.loc[affected_ids].add_prefix("cut ")]
        ).fillna(0)
    else:
        table.loc[affected_ids] = to_count_frame(to_counts(table.loc[affected_ids]).rarefy(150, 0))
    features = embed_sequences(Sequences.from_strings(sequences), encoder, CPU)
    evaluated = cross_validate(
        metadata, embeddings=embed_samples(to_counts(table), features, SampleSettings(), CPU)
    )
    (confounder,) = evaluated.summary.confounders
    assert confounder.factors == [confounder_name]
    assert evaluated.summary.significance.score.value > 0.85
    assert evaluated.outcome is (Outcome.ABOVE_CHANCE if has_signal else Outcome.CONFOUNDED)
    assert confounder.score.value > 0.75 if has_signal else confounder.score.value < 0.65
    assert (
        "cut to 120 bases" if confounder_name == "read length" else "rarefied to 150"
    ) in evaluated.text
    evaluated.predictions.save(tmp_path)
    assert EvaluatedPredictions(Predictions.load(tmp_path), metadata).text == evaluated.text
    (predictor_note,) = describe_sensitivity_score(Predictions.load(tmp_path).validation)
    assert confounder_name in predictor_note
    assert f"the score was {confounder.score.value:.2f} in place of" in predictor_note
    # Without the sensitivity analysis, no samples of different classes match on the confounder.
    without_analysis = EvaluatedPredictions(
        replace_diagnostics(evaluated.predictions, sensitivity=None), metadata
    )
    assert "cannot be told apart" in without_analysis.text
    correction = (
        "reads cut to 120 bases"
        if confounder_name == "read length"
        else "samples rarefied to 150 reads"
    )
    expected_phrase = (
        f"{confounder_name}, the validation was repeated on the same folds with all {correction}"
    )
    assert f"{expected_phrase}." in evaluated.render_methods(tmp_path)
    assert "repeated" not in without_analysis.render_methods(tmp_path)
    sensitivity_analysis = replace(
        evaluated.predictions.diagnostics.sensitivity,
        outputs=evaluated.predictions.diagnostics.sensitivity.outputs[2:],
    )
    with_exclusions = EvaluatedPredictions(
        replace_diagnostics(evaluated.predictions, sensitivity=sensitivity_analysis), metadata
    )
    assert f"{expected_phrase}, which left out 2 samples." in with_exclusions.render_methods(
        tmp_path
    )


@pytest.mark.parametrize("confounder", ["truncation of long reads", "start offset", "depth"])
def test_subtle_technical_confounders_are_detected(
    cross_validate, v4, subject_data, encoder, confounder
):
    table, sequences = subject_data[0].copy(), to_sequence_dict(v4.sequences)
    metadata = draw_random_labels(table.index)
    affected_ids = metadata.index[metadata["label"] == "a"]
    if confounder == "depth":
        table.loc[affected_ids] = to_count_frame(to_counts(table.loc[affected_ids]).rarefy(150, 0))
        table = table.div(table.sum(axis=1), axis=0)
    else:
        start = 25 if confounder == "start offset" else 0
        lengths = np.resize([120, 145, 150], len(sequences))
        full_sequences, sequences = sequences, {}
        for (name, sequence), length in zip(full_sequences.items(), lengths, strict=True):
            sequences[name] = sequence[:length]
            sequences[f"other {name}"] = (
                sequence[start : start + length] if start else sequence[:length][:138]
            )
        table = pd.concat(
            [table.drop(affected_ids), table.loc[affected_ids].add_prefix("other ")]
        ).fillna(0)
    features = embed_sequences(Sequences.from_strings(sequences), encoder, CPU)
    embeddings = embed_samples(to_counts(table), features, SampleSettings(), CPU)
    evaluated = cross_validate(metadata, embeddings=embeddings, counts=to_counts(table))
    assert evaluated.outcome is Outcome.CONFOUNDED, evaluated.text


@pytest.mark.parametrize(
    ("rate", "expected_phrase"), [(1, "cannot be told apart"), (0.8, "could be chance")]
)
def test_classes_confounded_with_region_are_reported(
    cross_validate, v4, v12, two_region_samples, rate, expected_phrase
):
    sample_ids_by_study = [study.metadata.drop_duplicates("subject").index for study in (v4, v12)]
    rates = np.repeat([rate, 1 - rate], [len(sample_ids) for sample_ids in sample_ids_by_study])
    labels = np.where(np.random.default_rng(1).random(len(rates)) < rates, "a", "b")
    evaluated = cross_validate(
        pd.DataFrame({"label": labels}, sample_ids_by_study[0].append(sample_ids_by_study[1])),
        embeddings=two_region_samples,
    )
    assert evaluated.outcome is Outcome.CONFOUNDED, evaluated.text
    assert "region goes with label" in evaluated.text
    assert expected_phrase in evaluated.text


def test_chance_level_model_is_not_reported_to_beat_baseline(cross_validate, subject_data):
    metadata = draw_random_labels(subject_data[0].index)
    evaluation = cross_validate(metadata).evaluation
    inverted_outputs = np.eye(2)[1 - evaluation.targets]
    evaluation = replace(evaluation, outputs=evaluation.outputs | {"ASV forest": inverted_outputs})
    result = CrossValidationResult.from_evaluation(evaluation)
    summary = result.summary
    assert summary.baseline_comparison.score_difference.low > 0
    assert "better than a random forest" not in summarize_evaluation(result)


@pytest.mark.parametrize("is_numeric", [False, True])
def test_constant_baseline_matches_scikit_learn_dummy(cross_validate, subject_data, is_numeric):
    labels = subject_data[1] if is_numeric else np.where(subject_data[1].rank() > 25, "a", "b")
    evaluated = cross_validate(pd.DataFrame({"label": labels}, subject_data[1].index))
    folds = PredefinedSplit(evaluated.evaluation.prediction_rows["fold"].astype(int))
    dummy = DummyRegressor() if is_numeric else DummyClassifier(strategy="most_frequent")
    method = "predict" if is_numeric else "predict_proba"
    labels = evaluated.evaluation.design.labels
    expected = cross_val_predict(dummy, np.zeros((60, 1)), labels, cv=folds, method=method)
    actual = evaluated.evaluation.outputs["Mean value" if is_numeric else "Majority class"]
    np.testing.assert_allclose(actual, expected.reshape(actual.shape))


def test_shifted_threshold_is_reported_separately_from_ranking():
    labels = np.repeat(["a", "b"], [20, 80])
    scores = np.random.default_rng(0).uniform(0.3, 0.55, 100) + 0.2 * (labels == "a")
    metadata = pd.DataFrame({"label": labels}, build_predictions(scores).table.index)
    assert "calls" not in EvaluatedPredictions(build_predictions(scores), metadata).text
    shifted = EvaluatedPredictions(build_predictions(scores + 0.2), metadata)
    assert shifted.outcome is Outcome.ABOVE_CHANCE
    assert "100 of 100 samples are called a, and 20 are" in shifted.text


def test_regression_bias_is_reported_separately_from_ranking():
    values, noise = np.random.default_rng(0).normal(size=(2, 60))
    predictions = build_predictions(values + 0.3 * (noise - noise.mean()) + 2, classes=())
    evaluated = EvaluatedPredictions(
        predictions, pd.DataFrame({"label": values}, predictions.table.index)
    )
    assert evaluated.outcome is Outcome.RANK_CORRELATION_ONLY
    assert "2 too high on average, at a rank correlation of 0.9" in evaluated.text


def test_outlying_target_is_reported():
    values = np.random.default_rng(0).normal(7, 1, 60)
    predictions = replace_diagnostics(build_predictions(values, classes=()), outliers=["s003"])
    metadata = pd.DataFrame({"label": values}, predictions.table.index)
    metadata.loc["s003"] = 71.5
    text = EvaluatedPredictions(predictions, metadata).text
    assert f"{SIGNAL_PHRASE}: R² 1.00" in text
    assert "outlying value of 's003' (71.5): check it. With it, R² is 0.00" in text


@pytest.mark.parametrize("model_adds_signal", [False, True])
def test_covariates_are_scored_alone_and_with_model(model_adds_signal):
    age, microbiome_signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    predictions = build_predictions(
        1 / (1 + np.exp(-(microbiome_signal if model_adds_signal else age + noise)))
    )
    metadata = pd.DataFrame(
        {
            "label": np.where(age + microbiome_signal > 0, "a", "b"),
            "age": age,
            "sex": ["f", "m", None] * 100,
        },
        predictions.table.index,
    )
    metadata.iloc[:5, 1] = np.nan
    evaluated = EvaluatedPredictions(predictions, metadata, covariates=["age", "sex"])
    # Half of the variance gives an AUC of five sixths.
    assert evaluated.summary.covariate_comparison.score.value == pytest.approx(5 / 6, abs=0.04)
    assert evaluated.summary.covariate_comparison.score_difference.value == pytest.approx(
        model_adds_signal / 6, abs=0.04
    )
    assert ("no clear gain" in evaluated.text) != model_adds_signal
    with pytest.raises(ValueError, match="'s000' has 'unknown'"):
        EvaluatedPredictions(predictions, metadata.fillna("unknown"), covariates=["age"])


def test_scores_with_and_without_exact_sequences_are_reported(cross_validate, subject_data):
    metadata = split_at_median(subject_data[1])
    predictions = replace_diagnostics(
        cross_validate(metadata).predictions, primer_independent_outputs=np.full((60, 2), 0.5)
    )
    assert (
        "with these primers but 0.50 with any" in EvaluatedPredictions(predictions, metadata).text
    )


def test_relative_abundances_do_not_trigger_depth_warning(cross_validate, subject_data, features):
    relative_abundances = subject_data[0].div(subject_data[0].sum(axis=1), axis=0)
    embeddings = embed_samples(to_counts(relative_abundances), features, SampleSettings(), CPU)
    evaluated = cross_validate(split_at_median(subject_data[1]), embeddings=embeddings)
    assert evaluated.outcome is Outcome.ABOVE_CHANCE
    assert list(evaluated.evaluation.outputs)[-1] == "Richness alone"
    report_text = " ".join([evaluated.text, *list_evaluation_warnings(evaluated.result)])
    assert "sampling_depth" not in report_text


def test_low_diversity_samples_are_not_near_duplicates(v4, features):
    rng, table = np.random.default_rng(0), to_count_frame(v4.counts)
    table.iloc[:80] = 0
    table.iloc[:80, :4] = rng.poisson(5000 * rng.dirichlet([0.2] * 4, 80))
    embeddings = embed_samples(to_counts(table), features, SampleSettings(), CPU)
    training = TrainingSet.from_metadata(
        embeddings, draw_random_labels(table.index), LABEL_ONLY, ClassifierSettings()
    )
    columns = pd.DataFrame(training.build_fold_columns(embeddings, CPU), training.design.ids).loc[
        table.index
    ]
    assert (columns["nearest_distance"][:80] < 0.15).mean() > 0.9
    assert (columns["near_duplicate"][:80] == "no").all()
    assert (columns["near_duplicate"][80:] == "yes").mean() > 0.5


@pytest.mark.parametrize("is_numeric", [False, True])
def test_asv_forest_matches_q2_sample_classifier(cross_validate, subject_data, is_numeric):
    sample_classifier = pytest.importorskip("q2_sample_classifier.classify")
    import biom
    import qiime2

    # One feature determines the label; only trees that consider all features reliably find it.
    table = subject_data[0].sort_index()
    values = np.log1p(table[((table > 0).mean() - 0.7).abs().idxmin()]).rename("label")
    metadata = (values.to_frame() if is_numeric else split_at_median(values)).rename_axis("id")
    evaluation = cross_validate(metadata, counts=to_counts(table)).evaluation
    reference_predictions = pd.Series(0.0, table.index)
    for test_ids in evaluation.prediction_rows.groupby("fold").groups.values():
        train, test = (
            biom.Table(frame.T.to_numpy(), frame.columns, frame.index)
            for frame in (table.drop(test_ids), table.loc[test_ids])
        )
        labels = qiime2.Metadata(metadata.drop(test_ids)).get_column("label")
        if is_numeric:
            estimator = sample_classifier.fit_regressor(train, labels, random_state=0)[0]
            reference_predictions[test_ids] = sample_classifier.predict_regression(test, estimator)
        else:
            estimator = sample_classifier.fit_classifier(train, labels, random_state=0)[0]
            reference_predictions[test_ids] = sample_classifier.predict_classification(
                test, estimator
            )[1]["a"]
    expected = (
        r2_score(values, reference_predictions)
        if is_numeric
        else roc_auc_score(metadata["label"] == "a", reference_predictions)
    )
    assert evaluation.estimate_primary_score("ASV forest").value == pytest.approx(
        expected, abs=0.07
    )
    assert expected > 0.7


def test_cross_region_baseline_is_genus_table(cross_validate, v4, v12, two_region_samples):
    metadata = pd.concat([v4.metadata, v12.metadata]).rename(columns={"diagnosis": "label"})
    counts = to_counts(pd.concat([to_count_frame(v4.counts), to_count_frame(v12.counts)]).fillna(0))
    evaluated = cross_validate(metadata, "subject", "study", two_region_samples, counts)
    assert not {"ASV forest", "CLR-abundance forest"} & set(evaluated.evaluation.outputs)
    assert evaluated.evaluation.estimate_primary_score("Genus table").value > 0.65
    assert "the same estimator on a genus table" in evaluated.text
