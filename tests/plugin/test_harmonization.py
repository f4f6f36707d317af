"""harmonize-studies, and the other plugins that take its outputs."""

import biom
import numpy as np
import pandas as pd
import pytest
import qiime2
import skbio
from qiime2.sdk import PluginManager
from skbio.diversity import alpha_diversity, beta_diversity
from skbio.stats.composition import ancom
from sklearn.metrics import roc_auc_score

from q2_seqembed import harmonize
from q2_seqembed.plugin import demo

from ..helpers import (
    DEMO_DIRECTORY,
    MARKUP_INJECTION_LABEL,
    generate_random_dna,
    mutate_sequence,
    to_count_frame,
    to_sequence_dict,
)
from .pages import Report

STUDIES = ("v4", "v12")


@pytest.fixture(scope="module")
def inputs():
    return {
        "tables": [demo.load_table(s) for s in STUDIES],
        "sequences": [demo.load_sequences(s) for s in STUDIES],
    }


@pytest.fixture(scope="module")
def metadata():
    return qiime2.Metadata(
        pd.concat([demo.load_metadata(study).to_dataframe() for study in STUDIES])
    )


@pytest.fixture(scope="module")
def result(run_action, inputs):
    return run_action("harmonize_studies", **inputs)


def get_plugin_actions(name):
    pytest.importorskip(f"q2_{name}")
    return PluginManager().get_plugin(id=name).actions


def test_outputs_are_consistent(result, inputs, tmp_path):
    for artifact in result[:-1]:
        artifact.validate("max")
    table = result.harmonized_table.view(pd.DataFrame)
    input_tables = [artifact.view(pd.DataFrame) for artifact in inputs["tables"]]
    features = set(table.columns)
    assert set(result.harmonized_sequences.view(pd.Series).index) == features
    assert set(result.taxonomy.view(pd.Series).index) == features
    assert {tip.name for tip in result.tree.view(skbio.TreeNode).tips()} == features
    assignments = result.assignments.view(pd.DataFrame)
    assert result.assignments.view(qiime2.Metadata).id_count == len(assignments)
    for counts, (_, rows) in zip(input_tables, assignments.groupby("table"), strict=True):
        summed = counts.T.groupby(rows.set_index("input_feature")["harmonized_feature"]).sum().T
        assert (table.loc[summed.index, summed.columns] == summed).all(axis=None)
        assert table.loc[counts.index].sum(axis=1).tolist() == counts.sum(axis=1).tolist()
    report = Report(result.report, tmp_path)
    assert report.get_paragraphs("verdict")[0].startswith("The 2 studies can be compared")
    assert report.read_table("regions")["Region"].tolist() == ["V4", "V1-V2"]
    assert len(report.get_figures()) == 2


def test_python_api_matches_action(result, v4, v12, tmp_path):
    tables = {
        "first": to_count_frame(v4.counts),
        "second": biom.load_table(str(DEMO_DIRECTORY / "v12-table.biom")),
    }
    actual = harmonize(
        tables, [to_sequence_dict(v4.sequences), DEMO_DIRECTORY / "v12-sequences.fasta"]
    )
    expected = result.harmonized_table.view(pd.DataFrame)
    pd.testing.assert_frame_equal(actual.table, expected.astype("int64"))
    assert actual.taxonomy["Taxon"].to_dict() == result.taxonomy.view(pd.Series).to_dict()
    assert str(actual.tree) == str(result.tree.view(skbio.TreeNode))
    assert (
        actual.sequences.to_dict() == result.harmonized_sequences.view(pd.Series).map(str).to_dict()
    )
    assert set(actual.assignments["table"]) == {"first", "second"}
    actual.write_report(tmp_path / "new")
    assert "can be compared" in (tmp_path / "new" / "index.html").read_text()


def test_extension_merges_with_previous_table(run_action, inputs, v12, tmp_path):
    first, second = ({name: [values[n]] for name, values in inputs.items()} for n in range(2))
    previous = run_action("harmonize_tables", **first)
    extended = run_action("harmonize_studies", **second, previous_assignments=previous.assignments)
    tables = [previous.harmonized_table, extended.harmonized_table]
    merged = get_plugin_actions("feature_table")["merge"](tables)[0].view(pd.DataFrame)
    assignments = extended.assignments.view(pd.DataFrame)
    assert set(merged.columns) == set(extended.taxonomy.view(pd.Series).index)
    for table, (_, rows) in zip(inputs["tables"], assignments.groupby("table"), strict=True):
        features = rows.set_index("input_feature")["harmonized_feature"]
        expected = table.view(pd.DataFrame).T.groupby(features).sum().T
        assert (merged.loc[expected.index, expected.columns] == expected).all(axis=None)
    conclusion = Report(extended.report, tmp_path).get_paragraphs("verdict")[0]
    assert "can be compared: the mean compositions of table 1 and table 2" in conclusion

    path = previous.assignments.save(str(tmp_path / "previous.qza"))
    from_python = harmonize(
        to_count_frame(v12.counts), to_sequence_dict(v12.sequences), previous=path, threads=1
    )
    expected = extended.harmonized_table.view(pd.DataFrame).astype("int64")
    pd.testing.assert_frame_equal(from_python.table, expected)


def test_bar_plots_and_collapse(result, metadata, tmp_path):
    taxa, table = get_plugin_actions("taxa"), result.harmonized_table
    genera = taxa["collapse"](table, result.taxonomy, level=6)[0].view(biom.Table)
    assert genera.sum() == table.view(biom.Table).sum()
    assert any(name.endswith("g__Bacteroides") for name in genera.ids("observation"))
    taxa["barplot"](table, result.taxonomy, metadata)[0].export_data(tmp_path)
    assert "g__Bacteroides" in (tmp_path / "level-6.csv").read_text()


def test_unifrac_and_faiths_pd(result):
    diversity, arguments = (
        get_plugin_actions("diversity_lib"),
        (result.harmonized_table, result.tree),
    )
    table, tree = (
        arguments[0].view(pd.DataFrame).astype(int)[::25],
        arguments[1].view(skbio.TreeNode),
    )
    options = {
        "counts": table.to_numpy(),
        "ids": table.index,
        "otu_ids": table.columns,
        "tree": tree,
    }
    faith = diversity["faith_pd"](*arguments)[0].view(pd.Series)[table.index]
    assert faith.tolist() == pytest.approx(
        alpha_diversity("faith_pd", **options).tolist(), abs=1e-4
    )
    for metric in ("unweighted_unifrac", "weighted_unifrac"):
        actual = diversity[metric](*arguments)[0].view(skbio.DistanceMatrix).filter(table.index)
        assert actual.data == pytest.approx(beta_diversity(metric, **options).data, abs=1e-4)


def test_differential_abundance_finds_simulated_effects(result, metadata):
    table = result.harmonized_table.view(pd.DataFrame)
    table = table.loc[:, (table > 0).mean() > 0.5].iloc[:, :40]
    w_statistics = ancom(table + 1, metadata.to_dataframe()["diagnosis"])[0]["W"]
    changed = "Fusobacterium|Veillonella|Streptococcus|Enterococcus|Bifidobacterium|Prevotella"
    assert (
        result.taxonomy.view(pd.Series)[w_statistics.nlargest(3).index].str.contains(changed).all()
    )


def test_model_transfers_across_regions(run_action, result, metadata):
    table, labels = result.harmonized_table.view(pd.DataFrame), metadata.get_column("diagnosis")
    v4, v12 = (
        qiime2.Artifact.import_data(
            "FeatureTable[Frequency]", table.filter(like=f"{study}-", axis=0)
        )
        for study in STUDIES
    )
    truth = demo.load_metadata("v12").to_dataframe()["diagnosis"]
    sequences = result.harmonized_sequences
    fitted = run_action(
        "classify_samples",
        table=v4,
        sequences=sequences,
        metadata=metadata,
        label_column="diagnosis",
        subject_column="subject",
    )
    (predictions,) = run_action(
        "predict_samples", predictor=fitted.predictor, table=v12, sequences=sequences
    )
    assert (predictions.view(pd.DataFrame)["prediction"][truth.index] == truth).mean() > 0.7
    peer = get_plugin_actions("sample_classifier")
    forest = peer["fit_classifier"](v4, labels, random_state=0, cv=2, missing_samples="ignore")[0]
    peer_predictions = peer["predict_classification"](v12, forest)[1].view(pd.DataFrame)
    assert roc_auc_score(truth == "case", peer_predictions["case"][truth.index].astype(float)) > 0.7


def test_filter_removes_dominant_dropout(run_action, v4, v12, tmp_path):
    """With a user's reference, one table of both regions, and names that look like markup."""
    frames = [to_count_frame(study.counts) for study in (v4, v12)]
    frames[1]["skin"] = 30_000
    table = pd.concat(frames).fillna(0).assign(host=2000)
    reads = (
        to_sequence_dict(v4.sequences)
        | to_sequence_dict(v12.sequences)
        | {"host": generate_random_dna(200)}
    )
    reads["skin"] = mutate_sequence(reads[v12.counts.features[0]], 40)
    studies = pd.DataFrame(
        {"lab": np.where(table.index.isin(v4.counts.samples), MARKUP_INJECTION_LABEL, "=1+1")},
        table.index.rename("id"),
    )
    actual = run_action(
        "harmonize_studies",
        tables=[qiime2.Artifact.import_data("FeatureTable[Frequency]", table)],
        sequences=[
            qiime2.Artifact.import_data("FeatureData[Sequence]", pd.Series(reads).map(skbio.DNA))
        ],
        reference_reads=demo.load_reference_sequences(),
        reference_taxonomy=demo.load_taxonomy(),
        metadata=qiime2.Metadata(studies),
        study_column="lab",
    )
    report = Report(actual.report, tmp_path)
    assert (
        f"cannot be compared as they are: {MARKUP_INJECTION_LABEL} (V4) lacks"
        in report.get_paragraphs("verdict")[0]
    )
    few_near, not_marker = report.get_paragraphs("warning")
    assert "V1-V2 reads of =1+1 are near a reference gene" in few_near
    assert "not the marker" in not_marker
    assert MARKUP_INJECTION_LABEL not in report.html
    assert set(report.read_table("regions")["Study"]) == {MARKUP_INJECTION_LABEL, "'=1+1"}
    missed = qiime2.Metadata.load(str(tmp_path / "missed-features.tsv"))
    before = actual.harmonized_table.view(pd.DataFrame)
    remove = get_plugin_actions("feature_table")["filter_features"]
    after = remove(actual.harmonized_table, metadata=missed, exclude_ids=True)[0].view(pd.DataFrame)
    assert list(before.columns.difference(after.columns)) == [before.sum().idxmax()]


def test_other_marker_with_custom_reference_and_encoder(run_action, genes):
    """Genes read backwards are no longer 16S, but have its family likeness."""
    pytest.importorskip("torch")
    marker = pd.Series({name: gene[::-1][:800] for name, gene in to_sequence_dict(genes).items()})[
        ::2
    ]
    counts = pd.DataFrame(
        np.random.default_rng(0).integers(1, 99, (5, len(marker))), None, marker.index
    )

    def import_sequences(texts):
        return qiime2.Artifact.import_data("FeatureData[Sequence]", texts.map(skbio.DNA))

    arguments = {
        "tables": [
            qiime2.Artifact.import_data(
                "FeatureTable[Frequency]", counts.rename(f"{end}{{}}".format)
            )
            for end in "ab"
        ],
        "sequences": [import_sequences(marker.str[50:350]), import_sequences(marker.str[450:750])],
        "reference_reads": import_sequences(marker),
        "reference_taxonomy": demo.load_taxonomy(),
    }
    with pytest.raises(ValueError, match="train an encoder"):
        run_action("harmonize_tables", **arguments)
    (encoder,) = run_action(
        "train_kmer_encoder",
        sequences=import_sequences(marker),
        k=6,
        width=16,
        steps=20,
        landmarks=6,
    )
    result = run_action("harmonize_tables", **arguments, encoder=encoder)
    table, assignments = (
        a.view(pd.DataFrame) for a in (result.harmonized_table, result.assignments)
    )
    # Where one region cannot separate two that the other has far apart, purity keeps both.
    ambiguous = assignments.dropna(subset="unresolved_features")
    unresolved = {
        *ambiguous["harmonized_feature"],
        *" ".join(ambiguous["unresolved_features"]).split(),
    }
    assert len(unresolved) < 0.1 * len(marker)
    resolved = table.drop(columns=list(unresolved)).to_numpy()
    assert (resolved[:5] == resolved[5:]).all()
    assert table.shape[1] > 0.8 * len(marker)
    regions = set(assignments["region"])
    assert regions == {"bases 51 to 350", "bases 451 to 750"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"study_column": "study"}, "go together"),
        ({"study_column": "Study", "metadata": demo.load_metadata}, "no column 'Study'"),
        (
            {"study_column": "study", "metadata": demo.load_metadata},
            "No study is given for 80 samples",
        ),
        ({"sequences": lambda: [demo.load_sequences()] * 3}, "2 tables and 3 sets"),
        ({"reference_reads": demo.load_reference_sequences}, "No reference_taxonomy was given"),
    ],
)
def test_inconsistent_options_are_refused(run_action, inputs, changes, message):
    changes = {name: value() if callable(value) else value for name, value in changes.items()}
    with pytest.raises(ValueError, match=message):
        run_action("harmonize_studies", **(inputs | changes))


def test_shared_sequences_with_numbered_features_are_refused(run_action, v4, v12):
    names = [f"ASV_{number}" for number in range(20)]
    tables = [
        to_count_frame(study.counts).iloc[:, :20].set_axis(names, axis=1) for study in (v4, v12)
    ]
    reads = pd.Series(list(v4.sequences.iter_strings())[:20], names)
    message = "'ASV_0'.* may mean another sequence"
    with pytest.raises(ValueError, match=message):
        harmonize(tables, reads)
    with pytest.raises(ValueError, match=message):
        run_action(
            "harmonize_tables",
            tables=[qiime2.Artifact.import_data("FeatureTable[Frequency]", t) for t in tables],
            sequences=[qiime2.Artifact.import_data("FeatureData[Sequence]", reads.map(skbio.DNA))],
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": -1}, "threads is -1"),
        ({"studies": ["x", "y"]}, "studies is a list"),
        ({"studies": pd.Series("x", ["a", "b", "b"])}, "studies has 'b' twice"),
        ({"studies": {"a": "x", "b": ""}}, "No study is given for 1 sample"),
        ({"sequences": {"first": {"other": "ACGT"}}}, "In second: .* Pass sequences="),
    ],
)
def test_python_errors_name_invalid_argument(v4, options, message):
    read = next(iter(v4.sequences.iter_strings()))
    second = "ASV_1" if "sequences" in options else read
    tables = {
        "first": pd.DataFrame({read: [5]}, ["a"]),
        "second": pd.DataFrame({second: [5]}, ["b"]),
    }
    with pytest.raises((TypeError, ValueError), match=message):
        harmonize(tables, **options)
