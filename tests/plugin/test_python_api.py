"""The Python API matches the actions' results, and each loads the other's models."""

import numpy as np
import pandas as pd
import qiime2

import q2_seqembed as api
from q2_seqembed.plugin import demo

from ..helpers import DEMO_DIRECTORY

V4, METADATA = api.load_demo("v4")
V12, _ = api.load_demo("v12")


def assert_matches_artifact(actual, artifact, **tolerance):
    expected = artifact.view(pd.DataFrame)
    pd.testing.assert_frame_equal(
        actual[expected.columns], expected, check_names=False, **tolerance
    )


def test_api_embeddings_match_actions(classification_results):
    assert_matches_artifact(
        api.embed_sequences(DEMO_DIRECTORY / "v4-sequences.fasta"),
        classification_results.sequence_embeddings,
    )
    vectors = api.SampleEmbedder().set_output(transform="pandas").fit_transform(V4)
    assert_matches_artifact(vectors, classification_results.sample_embeddings, atol=1e-3)


def test_api_classifier_matches_action_and_models_are_interchangeable(
    run_action, classification_results, tmp_path
):
    model = api.SampleClassifier().fit(V4, METADATA["diagnosis"], groups=METADATA["subject"])
    assert_matches_artifact(model.cv_predictions_, classification_results.predictions, atol=1e-3)
    new_study = {"table": demo.load_table("v12"), "sequences": demo.load_sequences("v12")}
    (predictions,) = run_action(
        "predict_samples", predictor=classification_results.predictor, **new_study
    )
    assert_matches_artifact(model.predict_table(V12), predictions, atol=1e-3)

    loaded = api.SampleClassifier.load(
        classification_results.predictor.save(str(tmp_path / "predictor.qza"))
    )
    assert_matches_artifact(loaded.predict_table(V12), predictions, atol=1e-3)
    model.save(tmp_path / "model")
    imported = qiime2.Artifact.import_data("SamplePredictor", tmp_path / "model")
    assert_matches_artifact(
        model.predict_table(V12),
        run_action("predict_samples", predictor=imported, **new_study)[0],
        atol=1e-3,
    )


def test_api_regressor_matches_action(run_action, classification_results):
    _, predictions = run_action(
        "fit_sample_regressor",
        sample_embeddings=classification_results.sample_embeddings,
        metadata=demo.load_metadata(),
        label_column="inflammation",
        folds=2,
        seed=3,
    )
    model = api.SampleRegressor(folds=2, random_state=3)
    # No subject column is passed, so both must detect it in the metadata.
    model.fit(V4, METADATA["inflammation"], metadata=METADATA)
    assert [group.column for group in model.validation_.detected_groupings] == ["subject"]
    assert_matches_artifact(model.cv_predictions_, predictions, atol=1e-2)


def test_api_taxonomy_matches_action(run_action):
    files = [
        DEMO_DIRECTORY / name for name in ("v4-sequences.fasta", "genes.fasta", "taxonomy.tsv")
    ]
    custom_reference = {
        "reference_reads": demo.load_reference_sequences(),
        "reference_taxonomy": demo.load_taxonomy(),
    }
    for paths, inputs in ((files[:1], {}), (files, custom_reference)):
        actual = api.classify_taxonomy(*paths)
        expected = run_action("classify_taxonomy", query=demo.load_sequences(), **inputs)[0].view(
            pd.DataFrame
        )
        assert actual["Taxon"].to_dict() == expected["Taxon"].to_dict()
        assert np.allclose(actual["Confidence"], expected["Confidence"].astype(float))
