"""The actions that apply and summarize a fitted sample predictor."""

import pandas as pd
import pytest
import qiime2

from q2_seqembed.plugin import demo

from ..helpers import to_count_frame
from .pages import Report


def test_predict_samples_accepts_relative_frequencies_and_known_labels(
    run_action, classification_results, v12
):
    counts = to_count_frame(v12.counts)
    relative_frequencies = qiime2.Artifact.import_data(
        "FeatureTable[RelativeFrequency]", counts.div(counts.sum(axis=1), axis=0)
    )
    inputs = {
        "predictor": classification_results.predictor,
        "table": relative_frequencies,
        "sequences": demo.load_sequences("v12"),
    }
    known_labels = qiime2.Metadata(v12.metadata[v12.metadata["diagnosis"] == "control"][:10])
    (predictions,) = run_action(
        "predict_samples", **inputs, metadata=known_labels, label_column="diagnosis"
    )
    table = predictions.view(pd.DataFrame)
    assert set(table.index[table["label_used"] == "yes"]) == set(known_labels.ids)
    assert (table["prediction"] == v12.metadata["diagnosis"]).mean() > 0.65
    with pytest.raises(ValueError, match="metadata and label_column go together"):
        run_action("predict_samples", **inputs, metadata=known_labels)


def test_predictor_summary_describes_training_data(run_action, classification_results, tmp_path):
    report = Report(
        run_action("summarize_predictor", predictor=classification_results.predictor)[0], tmp_path
    )
    assert "120 samples from 60 subjects" in report.get_paragraphs("verdict")[0]
    assert "95% interval" in report.get_paragraphs("verdict")[0]
    assert "V4 (120 samples)" in report.html
    assert "take the classes to be equally common" in report.html
    top_feature = report.read_table("drivers").iloc[0]
    assert (top_feature["Organism"], top_feature["More of it points to"]) == (
        "Streptococcus",
        "case",
    )
