import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, recall_score, roc_auc_score

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.learning.design import MetadataColumns
from q2_seqembed.core.samples.embedding.embeddings import embed_samples, merge_sample_embeddings
from q2_seqembed.core.samples.pipeline import fit_predictor
from q2_seqembed.core.samples.prediction.predictor import SamplePredictor
from q2_seqembed.core.samples.settings import ClassifierSettings, ModelSettings, SampleSettings
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import CPU, to_count_frame, to_counts, to_sequence_dict

SUBJECT_COLUMNS = MetadataColumns("diagnosis", subject="subject")


def compute_auc(predictions, metadata):
    predicted_rows = predictions.scorable_rows
    return roc_auc_score(
        metadata.loc[predicted_rows.index, "diagnosis"] == "case",
        predicted_rows["probability_case"],
    )


@pytest.fixture(scope="module")
def fit_classifier(samples, encoder, v4):
    def fit_classifier(
        metadata=v4.metadata, columns=SUBJECT_COLUMNS, embeddings=samples, runtime=CPU, **settings
    ):
        return fit_predictor(
            embeddings, encoder, metadata, columns, ClassifierSettings(**settings), runtime
        )

    return fit_classifier


@pytest.fixture(scope="module")
def predictor(fit_classifier):
    return fit_classifier()[0]


@pytest.mark.parametrize(
    "estimator", ["auto", "logistic", "random-forest", "extra-trees", "average"]
)
def test_stored_model_predicts_other_region(fit_classifier, v4, v12, tmp_path, estimator):
    predictor, held_out = fit_classifier(estimator=estimator, trees=100)
    min_auc = 0.62 if estimator in ("random-forest", "extra-trees") else 0.7
    assert compute_auc(held_out, v4.metadata) > min_auc
    assert v4.counts.features.intersection(v12.counts.features).empty
    predictions = predictor.predict(v12.counts, v12.sequences, 0.1, CPU)
    assert compute_auc(predictions, v12.metadata) > min_auc
    predictor.save(tmp_path)
    reloaded_predictions = SamplePredictor.load(tmp_path).predict(
        v12.counts, v12.sequences, 0.1, CPU
    )
    pd.testing.assert_frame_equal(reloaded_predictions.table, predictions.table)
    assert not any(b"v4-01a" in path.read_bytes() for path in tmp_path.rglob("*.*"))


def test_prediction_is_independent_of_other_samples(predictor, v12):
    frame = to_count_frame(v12.counts)
    frame.iloc[0] = 0
    batch_predictions = predictor.predict(to_counts(frame), v12.sequences, 0.1, CPU).to_frame()
    single_prediction = predictor.predict(to_counts(frame[5:6]), v12.sequences, 0.1, CPU).to_frame()
    pd.testing.assert_frame_equal(single_prediction, batch_predictions[5:6], atol=1e-5)
    assert batch_predictions.iloc[0]["status"] == "no reads"
    assert batch_predictions.iloc[0][["prediction", "probability_case"]].isna().all()


def test_result_depends_on_seed_but_not_threads_or_sample_order(fit_classifier, v4, features):
    reversed_samples = embed_samples(
        to_counts(to_count_frame(v4.counts)[::-1]), features, SampleSettings(), CPU
    )
    reversed_predictions = fit_classifier(
        v4.metadata[::-1], embeddings=reversed_samples, runtime=Runtime(2, "cpu")
    )[1].table
    pd.testing.assert_frame_equal(
        reversed_predictions.sort_index(), fit_classifier()[1].table.sort_index(), atol=1e-5
    )
    assert (
        fit_classifier(seed=1)[1].table["fold"] != reversed_predictions["fold"].sort_index()
    ).any()


def test_subject_grouping_prevents_leakage_and_near_duplicates_are_flagged(fit_classifier, v4):
    subjects = v4.metadata["subject"]
    random_labels = pd.Series(
        np.random.default_rng(0).permutation(["case", "control"] * 30), subjects.unique()
    )
    metadata = v4.metadata.assign(diagnosis=subjects.map(random_labels))
    grouped, ungrouped = (
        fit_classifier(metadata)[1],
        fit_classifier(metadata[["diagnosis"]], MetadataColumns("diagnosis"))[1],
    )
    assert compute_auc(grouped, metadata) < 0.68 < 0.85 < compute_auc(ungrouped, metadata)
    near_duplicates = ungrouped.table[ungrouped.table["near_duplicate"] == "yes"]
    assert len(near_duplicates) > 60
    assert list(subjects[near_duplicates.index]) == list(
        subjects[near_duplicates["nearest_sample"]]
    )
    assert grouped.table["nearest_distance"].min() > 0.15


def test_held_out_study_labels_do_not_affect_its_predictions(
    fit_classifier, v4, v12, samples, encoder
):
    v12_samples = embed_samples(
        v12.counts, embed_sequences(v12.sequences, encoder, CPU), SampleSettings(), CPU
    )
    metadata = pd.concat([v4.metadata, v12.metadata])
    metadata.loc[metadata.index[:20][metadata["diagnosis"][:20] == "case"], "study"] = "cases only"
    reversed_metadata = metadata.copy()
    reversed_metadata.loc[v12.metadata.index, "diagnosis"] = v12.metadata["diagnosis"].to_numpy()[
        ::-1
    ]
    tables = [
        fit_classifier(
            labels,
            MetadataColumns("diagnosis", subject="subject", study="study"),
            merge_sample_embeddings([samples, v12_samples]),
        )[1].table
        for labels in (metadata, reversed_metadata)
    ]
    assert (tables[0]["fold"].groupby(metadata["study"]).nunique() == 1).all()
    pd.testing.assert_frame_equal(*(table.loc[v12.metadata.index, :"novel"] for table in tables))


def test_imbalanced_classes_get_balanced_decisions(fit_classifier, v4):
    metadata = v4.metadata.drop(v4.metadata.index[v4.metadata["diagnosis"] == "control"][18:])
    recalls = {}
    for priors in ("balanced", "observed"):
        predicted_rows = fit_classifier(metadata, priors=priors)[1].scorable_rows
        recalls[priors] = recall_score(
            metadata.loc[predicted_rows.index, "diagnosis"],
            predicted_rows["prediction"],
            average=None,
        )
    assert recalls["balanced"].min() > 0.55
    assert recalls["observed"][0] > recalls["balanced"][0]


def test_unlabeled_samples_and_rare_classes_are_counted(fit_classifier, v4):
    metadata = v4.metadata[3:].copy()
    metadata.iloc[:3, 0] = [None, None, "odd"]
    predictions = fit_classifier(metadata, exclude_rare_classes=True)[1]
    assert len(predictions.table) == 114
    assert list(predictions.unlabeled["reason"].value_counts().items()) == [
        ("not in the metadata", 3),
        ("empty label", 2),
        ("its class is too rare to validate", 1),
    ]


def test_four_samples_suffice_for_fit(fit_classifier, v4):
    predictions = fit_classifier(v4.metadata[:4], MetadataColumns("diagnosis"))[1]
    assert np.allclose(predictions.get_outputs(predictions.scorable_rows.index).sum(axis=1), 1)


def test_mismatched_encoder_is_rejected(samples, fit_classifier):
    from dataclasses import replace

    with pytest.raises(ValueError, match="made by encoder abc, but"):
        fit_classifier(embeddings=replace(samples, encoder_fingerprint="abc"))


def test_regression_beats_permutations_and_transfers_to_other_region(samples, encoder, v4, v12):
    settings = ModelSettings(estimator="ridge", repeats=2, permutations=3)
    predictor, held_out = fit_predictor(
        samples,
        encoder,
        v4.metadata,
        MetadataColumns("inflammation", subject="subject"),
        settings,
        CPU,
    )
    subjects = v4.metadata.join(held_out.table).groupby("subject")
    expected_score = r2_score(subjects["inflammation"].mean(), subjects["prediction"].mean())
    validation = predictor.validation
    assert validation.score == pytest.approx(expected_score)
    assert (
        min(validation.score, *validation.repeat_scores) > 0.15 > max(validation.permutation_scores)
    )
    v12_predictions = predictor.predict(v12.counts, v12.sequences, 0.1, CPU).table["prediction"]
    assert v12_predictions.corr(v12.metadata["inflammation"]) > 0.4


def test_permuted_labels_score_at_chance(fit_classifier):
    validation = fit_classifier(estimator="logistic", permutations=12)[0].validation
    assert abs(np.mean(validation.permutation_scores) - 0.5) < 0.07


def test_samples_of_unseen_taxa_are_novel(fit_classifier, v4, features, genes, taxa):
    lineage_by_sequence = dict(
        zip(extract_region(genes, "V4").iter_strings(), taxa[genes.ids], strict=True)
    )
    lineages = pd.Series(
        {
            name: lineage_by_sequence[sequence]
            for name, sequence in to_sequence_dict(v4.sequences).items()
        }
    )
    frame = to_count_frame(v4.counts)
    is_unseen_taxon = lineages[frame.columns].str.contains("Proteobacteria").to_numpy()
    training_taxa_counts = frame * ~is_unseen_taxon
    predictor = fit_classifier(
        embeddings=embed_samples(
            to_counts(training_taxa_counts[:80]), features, SampleSettings(), CPU
        )
    )[0]
    in_domain, novel = (
        predictor.predict(to_counts(table), v4.sequences, 0.1, CPU)
        for table in (training_taxa_counts[80:], frame[80:] * is_unseen_taxon)
    )
    assert set(in_domain.table["novel"]) == {"no"}
    assert set(in_domain.table["status"]) == {"predicted"}
    assert set(novel.table["novel"]) == {"yes"}
    assert set(novel.table["status"]) == {"novel: unlike the training samples"}
    assert novel.to_frame()["prediction"].isna().all()
    assert np.allclose(novel.get_outputs(novel.scorable_rows.index).sum(axis=1), [1] * 40)


def test_empty_sample_with_invalid_label_does_not_fail_fit(fit_classifier, v4, features):
    frame, metadata = to_count_frame(v4.counts), v4.metadata.copy()
    frame.loc["blank"], metadata.loc["blank", "diagnosis"] = 0, "not applicable"
    embeddings = embed_samples(to_counts(frame), features, SampleSettings(), CPU)
    _, predictions = fit_classifier(metadata, embeddings=embeddings, estimator="logistic")
    assert predictions.table["status"]["blank"] == "no reads"
