"""Feature importances: taxon names, association statistics and per-sample contributions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from q2_seqembed.core.learning.association import Association
from q2_seqembed.core.learning.design import Design, MetadataColumns
from q2_seqembed.core.samples.embedding.embeddings import embed_samples
from q2_seqembed.core.samples.explanation import taxonomy as sequence_taxonomy
from q2_seqembed.core.samples.explanation.contributions import Explanation
from q2_seqembed.core.samples.explanation.taxon_groups import TaxonGrouping
from q2_seqembed.core.samples.pipeline import fit_predictor
from q2_seqembed.core.samples.prediction.predictor import SamplePredictor
from q2_seqembed.core.samples.settings import ClassifierSettings, SampleSettings
from q2_seqembed.core.sequences.positions import GenePositions
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.sequences.taxonomy import Taxonomy, get_taxon_name
from q2_seqembed.reports.explanation import write_explanation_report
from q2_seqembed.reports.feature_importance import summarize_importances

from ..fixtures import load_inputs, unpack_artifact
from ..helpers import CPU, to_count_frame, to_counts, to_sequence_dict

SPIKED_DIRECTIONS = {"Treponema": "case", "Bacteroides": "control"}


@pytest.fixture(scope="module")
def spiked_studies(genes, taxa, v4, v12):
    """Map each region to (counts, sequences, lineages, metadata), with two genera spiked in."""
    studies = {}
    for study, region in ((v4, "V4"), (v12, "V1-V2")):
        lineage_by_sequence = dict(
            zip(extract_region(genes, region).iter_strings(), taxa[genes.ids], strict=True)
        )
        lineages = pd.Series(
            {
                name: lineage_by_sequence[sequence]
                for name, sequence in to_sequence_dict(study.sequences).items()
            }
        )
        frame = to_count_frame(study.counts)
        genera = lineages[frame.columns].map(get_taxon_name)
        labels = np.array(["case", "control"])[np.random.default_rng(1).permutation(len(frame)) % 2]
        for genus, label in SPIKED_DIRECTIONS.items():
            frame.loc[labels == label, genera == genus] *= 30
        metadata = study.metadata.loc[frame.index].assign(diagnosis=labels)
        studies[region] = frame, study.sequences, lineages, metadata
    return studies


@pytest.fixture(scope="module")
def fit_classifier(spiked_studies, features, encoder):
    def fit_classifier(aggregation="landmarks", estimator="logistic", study=None, **extra_columns):
        frame, _, _, metadata = spiked_studies["V4"]
        samples = embed_samples(
            to_counts(frame), features, SampleSettings(aggregation=aggregation), CPU
        )
        settings = ClassifierSettings(estimator=estimator, trees=100, folds=2)
        metadata_columns = MetadataColumns("diagnosis", subject="subject", study=study)
        return fit_predictor(
            samples, encoder, metadata.assign(**extra_columns), metadata_columns, settings, CPU
        )[0]

    return fit_classifier


@pytest.fixture(scope="module")
def predictor(fit_classifier):
    return fit_classifier()


@pytest.mark.parametrize(
    ("aggregation", "estimator"),
    [("landmarks", "logistic"), ("landmarks", "extra-trees"), ("mean", "logistic")],
)
def test_spiked_taxa_are_detected_in_both_regions(
    fit_classifier, spiked_studies, aggregation, estimator
):
    predictor = fit_classifier(aggregation, estimator)
    for frame, sequences, lineages, _ in spiked_studies.values():
        explanation = Explanation.from_predictor(
            predictor, to_counts(frame), sequences, CPU, lineages, "genus"
        )
        top_groups = explanation.groups[:2]
        genera = top_groups["name"].str.extract("(Treponema|Bacteroides)")[0]
        assert dict(zip(genera, top_groups["direction"], strict=True)) == SPIKED_DIRECTIONS
        assert explanation.fidelity > (0.999 if estimator == "logistic" else 0.5)
        assert (
            explanation.samples["contributors"].str.contains("Treponema|Bacteroides").mean() > 0.8
        )


def test_stored_predictor_keeps_feature_importances_and_statistics(
    fit_classifier, spiked_studies, tmp_path
):
    frame, sequences, _, metadata = spiked_studies["V4"]
    sites = np.where(pd.factorize(metadata["subject"])[0] % 2, "east", "west")
    fit_classifier(study="site", site=sites).save(tmp_path)
    predictor = SamplePredictor.load(tmp_path)
    importances = predictor.drivers["genus"]
    assert (
        dict(importances.reportable_taxa[["name", "direction"]][:2].to_numpy()) == SPIKED_DIRECTIONS
    )
    genus_index = importances.table.index[importances.table["name"] == "Treponema"][0]
    members = Explanation.from_predictor(
        predictor, to_counts(frame), sequences, CPU, rank="genus"
    ).members
    genus_counts = frame[members.index[members["group"] == "Treponema"]].sum(axis=1)
    relative_abundances = genus_counts / frame.sum(axis=1)
    class_means = relative_abundances.groupby(metadata["diagnosis"]).mean()
    assert np.allclose(importances.abundance.loc[genus_index], class_means, atol=1e-5)
    is_carrier = (genus_counts > 0).groupby(metadata["subject"]).any()
    assert importances.table.loc[genus_index, "prevalence"] == pytest.approx(is_carrier.mean())
    mean_log_abundances = (
        np.log2(1 + relative_abundances / 1e-4)
        .groupby([sites, metadata["diagnosis"]])
        .mean()
        .unstack()
    )
    assert np.allclose(
        importances.by_study.loc[genus_index],
        mean_log_abundances["case"] - mean_log_abundances["control"],
        atol=1e-4,
    )


def test_random_labels_give_no_effect_direction(fit_classifier, spiked_studies):
    subjects = pd.factorize(spiked_studies["V4"][3]["subject"])[0]
    random_labels = np.random.default_rng(0).permutation(["a", "b"] * 30)[subjects]
    importances = fit_classifier(diagnosis=random_labels).drivers["default"]
    assert set(importances.table["direction"]) == {""}
    assert summarize_importances(importances.table).startswith("No single organism")


@pytest.mark.parametrize("has_user_taxonomy", [False, True])
def test_effect_directions_are_independent_of_batch(predictor, spiked_studies, has_user_taxonomy):
    frame, sequences, lineages, _ = spiked_studies["V1-V2"]

    def get_directions(batch):
        taxonomy = lineages if has_user_taxonomy else None
        groups = Explanation.from_predictor(
            predictor, to_counts(batch), sequences, CPU, taxonomy
        ).groups
        return groups.set_index("name")["direction"]

    expected = get_directions(frame)
    for batch in (frame[:1], frame[4:7]):
        directions = get_directions(batch)
        assert (directions != "").any()
        assert directions.to_dict() == expected[directions.index].to_dict()


def test_missing_taxonomic_rank_is_reported_in_summary(predictor, spiked_studies, tmp_path):
    frame, sequences, lineages, _ = spiked_studies["V4"]
    explanation = Explanation.from_predictor(
        predictor, to_counts(frame), sequences, CPU, lineages, "species"
    )
    write_explanation_report(explanation, predictor, True, tmp_path)
    expected_summary = (
        'class="verdict">The taxonomy has no names at the rank species, so organisms are grouped'
    )
    assert expected_summary in (tmp_path / "index.html").read_text()


def test_explanation_repeats_validation_warnings(predictor, spiked_studies, tmp_path):
    frame, sequences, _, _ = spiked_studies["V4"]
    explanation = Explanation.from_predictor(predictor, to_counts(frame), sequences, CPU)
    checks = replace(predictor.validation.checks, has_one_label_per_study=True)
    confounded_predictor = replace(
        predictor, validation=replace(predictor.validation, checks=checks)
    )
    write_explanation_report(explanation, confounded_predictor, False, tmp_path)
    assert "Each study has only one value" in (tmp_path / "index.html").read_text()


def test_format_1_predictor_is_explained_without_directions(tmp_path):
    directory, artifact_class = unpack_artifact("predictor-sample-classes", tmp_path)
    predictor = artifact_class.load(directory)
    explanation = Explanation.from_predictor(
        predictor, to_counts(load_inputs()[1]), load_inputs()[0], CPU
    )
    assert set(explanation.groups["direction"]) == {""}
    assert explanation.groups["influence"].iloc[0] > 0
    write_explanation_report(explanation, predictor, False, tmp_path)
    assert "fit it again" in (tmp_path / "index.html").read_text()


def test_unclassified_taxa_are_labeled_and_omitted_from_summary():
    genus = "k__Bacteria; p__F; c__B; o__L; f__Lactobacillaceae; g__Lactobacillus"
    taxa = pd.Series(["k__Bacteria", f"{genus}; s__", f"{genus}; s__iners", "Unassigned"])
    grouping = TaxonGrouping.from_taxonomy(Taxonomy.from_lineages(taxa), "species")
    names = ["Unclassified Bacteria", "other Lactobacillus", "Lactobacillus iners", "Unassigned"]
    assert list(grouping.names) == names
    table = pd.DataFrame({"name": names, "named": grouping.is_classified, "direction": "case"})
    assert summarize_importances(table).endswith(
        "most, more of Lactobacillus iners points to case."
    )


def test_effect_is_difference_of_subject_means():
    rng = np.random.default_rng(0)
    labels, values = np.arange(200) % 2, rng.normal(size=(200, 1))
    row_indices = np.append(np.arange(200), np.zeros(50, int))
    design = Design(pd.Series(labels[row_indices].astype(str)), pd.Series(row_indices.astype(str)))
    actual = Association(design).estimate_effects(values[row_indices]).iloc[0]
    expected = stats.linregress(labels, values[:, 0])
    assert actual["effect"] == pytest.approx(expected.slope)
    assert actual["strength"] == pytest.approx(abs(expected.slope) / expected.stderr, rel=1e-3)
    assert actual["p"] == pytest.approx(min(2 * expected.pvalue, 1), rel=1e-3)


def test_abundance_shift_is_detected_in_low_prevalence_taxon():
    rng, is_case = np.random.default_rng(0), np.arange(200) % 2
    log_abundances = (np.arange(200) < 50) * (rng.normal(7, 1.5, 200) + 3 * is_case)
    statistics = (
        Association(Design(pd.Series(is_case).astype(str)))
        .estimate_effects(log_abundances[:, None])
        .iloc[0]
    )
    assert statistics["p"] < 0.001 < 0.05 < stats.linregress(is_case, log_abundances).pvalue


@pytest.mark.parametrize("case_count", [10, 50])
def test_rare_taxa_and_study_effects_are_not_significant(case_count):
    rng = np.random.default_rng(0)
    studies = np.arange(100) >= 50
    labels = np.isin(np.arange(100), rng.choice(100, case_count, False, (1 + 3 * studies) / 250))
    is_present = rng.random((100, 4000)) < rng.uniform(0.02, 0.2, 4000) * (1 + 3 * studies[:, None])
    design = Design(pd.Series(labels).astype(str), None, pd.Series(studies).astype(str))
    association = Association(design)
    assert (association.estimate_effects(is_present * 1.0)["p"] < 0.001).mean() < 0.002
    dense_scores, sparse_scores = (
        association.compute_z_scores(matrix_type(is_present * 1.0))
        for matrix_type in (np.array, sparse.csr_matrix)
    )
    assert np.allclose(dense_scores, sparse_scores)


def test_non_16s_marker_is_grouped_by_embedding_or_user_taxonomy(
    fit_classifier, spiked_studies, monkeypatch
):
    monkeypatch.setattr(sequence_taxonomy, "BUNDLED_FINGERPRINT", "another")
    monkeypatch.setattr(GenePositions, "are_16s", False)
    predictor, (frame, sequences, lineages, _) = fit_classifier(), spiked_studies["V4"]
    for name, direction in (
        predictor.drivers["default"].reportable_taxa[["name", "direction"]][:2].values
    ):
        assert (
            SPIKED_DIRECTIONS[get_taxon_name(lineages.filter(like=name.split()[0]).iloc[0])]
            == direction
        )
    groups = Explanation.from_predictor(
        predictor, to_counts(frame), sequences, CPU, lineages
    ).groups
    assert dict(groups[["name", "direction"]][:2].to_numpy()) == SPIKED_DIRECTIONS
