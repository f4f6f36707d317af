"""The actions of sample models, on a harmonized table and on their own training samples."""

import numpy as np
import pandas as pd
import pytest
import qiime2

from q2_seqembed import SampleClassifier
from q2_seqembed.core.learning.forest import Forest
from q2_seqembed.core.samples.settings import ClassifierSettings
from q2_seqembed.plugin import demo

from ..helpers import DEMO_DIRECTORY, to_count_frame
from .pages import Report


def import_table(frame):
    return qiime2.Artifact.import_data("FeatureTable[Frequency]", frame)


def build_metadata(sample_ids, **columns):
    return qiime2.Metadata(pd.DataFrame(columns, pd.Index(sample_ids, name="id")))


@pytest.fixture(scope="module")
def harmonized(run_action, v4, v12):
    """A harmonized table whose region-specific features identify each sample's region."""
    tables = [to_count_frame(v4.counts).iloc[:40, ::2], to_count_frame(v12.counts).iloc[:40, ::2]]
    sequences = [demo.load_sequences("v4"), demo.load_sequences("v12")]
    return run_action(
        "harmonize_tables", tables=list(map(import_table, tables)), sequences=sequences
    )


@pytest.fixture(scope="module")
def region_labels(harmonized):
    sample_ids = harmonized.harmonized_table.view(pd.DataFrame).index
    labels = np.where(sample_ids.str.startswith("v4"), "case", "control")
    return {"metadata": build_metadata(sample_ids, label=labels), "label_column": "label"}


def test_region_confounding_is_reported_for_harmonized_table(
    run_action, harmonized, region_labels, tmp_path
):
    harmonized.harmonized_sequences.export_data(tmp_path / "exported")
    sequences = qiime2.Artifact.import_data("FeatureData[Sequence]", tmp_path / "exported")
    table = harmonized.harmonized_table
    result = run_action("classify_samples", table=table, sequences=sequences, **region_labels)
    report = Report(result.report, tmp_path / "report")
    (summary,) = report.get_paragraphs("verdict")
    assert "taxonomy were those of harmonize-studies" in report.get_paragraphs("methods")[0]
    assert "may be a technical artefact. The samples' region goes with label" in summary
    assert set(result.predictions.view(qiime2.Metadata).to_dataframe()["region"]) >= {"V4", "V1-V2"}

    (explanation,) = run_action(
        "explain_predictor", predictor=result.predictor, table=table, sequences=sequences
    )
    lineages = Report(explanation, tmp_path / "explanation").read_table("drivers")["Lineage"]
    taxa = ";".join(harmonized.taxonomy.view(pd.Series))
    assert all(lineage in taxa for lineage in lineages if not lineage.startswith("sequence "))


def test_sequences_without_descriptions_need_study_column(
    run_action, harmonized, region_labels, tmp_path
):
    """`feature-table filter-seqs` drops the FASTA descriptions."""
    records = harmonized.harmonized_sequences.view(pd.Series).items()
    fasta = "".join(f">hf{name[-30:]}\n{dna}\n" for name, dna in records)
    (tmp_path / "filtered.fasta").write_text(fasta)
    sequences = qiime2.Artifact.import_data("FeatureData[Sequence]", tmp_path / "filtered.fasta")
    table = harmonized.harmonized_table.view(pd.DataFrame)
    table = import_table(table.rename(columns=lambda name: f"hf{name[-30:]}"))
    with pytest.raises(ValueError, match="Name each sample's study with study_column"):
        run_action("classify_samples", table=table, sequences=sequences, **region_labels)


@pytest.mark.parametrize("id_format", ["{}", "renamed-{}"])
def test_rarefied_training_samples_are_data_leakage(
    run_action, classification_results, v4, id_format, tmp_path
):
    table = to_count_frame(v4.counts.rarefy(1500, 0)).rename(id_format.format)
    (predictions,) = run_action(
        "predict_samples",
        predictor=classification_results.predictor,
        table=import_table(table),
        sequences=demo.load_sequences(),
    )
    metadata = build_metadata(table.index, label=v4.metadata["diagnosis"].to_numpy())
    (report,) = run_action(
        "evaluate_predictions", predictions=predictions, metadata=metadata, label_column="label"
    )
    (summary,) = Report(report, tmp_path).get_paragraphs("verdict")
    assert summary.endswith("no fair test: it had seen these samples. This is data leakage.")


def test_report_and_python_api_agree_on_effects(classification_results, tmp_path):
    classification_results.predictor.save(str(tmp_path / "predictor.qza"))
    importances = SampleClassifier.load(tmp_path / "predictor.qza").drivers_
    reported = Report(classification_results.report, tmp_path / "report").read_table("drivers")
    assert np.allclose(reported["Effect"], importances["effect"], atol=0.01)
    assert (importances.loc[importances["direction"] == "case", "effect"] > 0).all()


@pytest.mark.parametrize("decimals", [0, 1])
def test_continuous_label_with_exclude_rare_classes_is_rejected(
    run_action, classification_results, v4, decimals
):
    values = np.random.default_rng(0).uniform(20, 50, len(v4.metadata)).round(decimals)
    with pytest.raises(ValueError, match="different numbers.*use `regress-samples`"):
        run_action(
            "fit_sample_classifier",
            sample_embeddings=classification_results.sample_embeddings,
            metadata=build_metadata(v4.metadata.index, age=values),
            label_column="age",
            exclude_rare_classes=True,
        )


def test_numeric_codes_with_exclude_rare_classes_are_classes(
    run_action, classification_results, v4
):
    codes = np.append((v4.metadata["diagnosis"] == "case")[:-1], 9)
    _, predictions = run_action(
        "fit_sample_classifier",
        sample_embeddings=classification_results.sample_embeddings,
        metadata=build_metadata(v4.metadata.index, code=codes),
        label_column="code",
        exclude_rare_classes=True,
        estimator="logistic",
    )
    assert set(predictions.view(pd.DataFrame)["prediction"]) == {"0", "1"}


def test_genus_baseline_uses_trees_parameter(run_action, v4, v12, monkeypatch, tmp_path):
    table = import_table(
        pd.concat([to_count_frame(v4.counts), to_count_frame(v12.counts)]).fillna(0)
    )
    (tmp_path / "merged.fasta").write_text(
        "".join(
            (DEMO_DIRECTORY / f"{study}-sequences.fasta").read_text() for study in ("v4", "v12")
        )
    )
    tree_counts, fit_forest = [], Forest.fit

    def record_tree_count(features, targets, classes, trees, *arguments, **options):
        tree_counts.append(trees)
        return fit_forest(features, targets, classes, trees, *arguments, **options)

    monkeypatch.setattr(Forest, "fit", record_tree_count)
    result = run_action(
        "classify_samples",
        table=table,
        sequences=qiime2.Artifact.import_data("FeatureData[Sequence]", tmp_path / "merged.fasta"),
        metadata=qiime2.Metadata(pd.concat([v4.metadata, v12.metadata])),
        label_column="diagnosis",
        study_column="study",
        estimator="random-forest",
        trees=7,
    )
    assert "genus table" in Report(result.report, tmp_path / "report").get_paragraphs("verdict")[0]
    assert 7 in tree_counts
    assert ClassifierSettings.trees not in tree_counts
