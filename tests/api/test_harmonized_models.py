"""Sample models of a harmonized table, given only that table and its sequences."""

import hashlib
import re
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from q2_seqembed import SampleClassifier, SampleRegressor, harmonize, load_demo
from q2_seqembed.core.sequences.annotations import format_description

from ..helpers import mutate_sequence, to_count_frame, to_counts

V4, METADATA = load_demo("v4")
V12, V12_METADATA = load_demo("v12")
MODEL_OPTIONS = {"estimator": "logistic", "folds": 2, "n_jobs": 1}
UNKNOWN_REGION_MESSAGE = "do not show which region was sequenced.*study_column"


def truncate_sequences(table, length):
    return table.T.groupby(table.columns.str[:length]).sum().T


def drop_odd_features(table):
    """Keep every second feature by abundance, so that other tables have some of their own."""
    return table[table.sum().sort_values(ascending=False).index[::2]]


def strip_descriptions(result):
    """Return the table and the sequences, which only their ids show to be harmonized."""
    ids = "hf" + result.table.columns.str[-30:]
    return result.table.set_axis(ids, axis=1), dict(
        zip(ids, map(str, result.sequences), strict=True)
    )


@pytest.fixture(scope="module")
def single_study():
    return harmonize(V4, threads=1)


@pytest.fixture(scope="module")
def two_regions():
    return harmonize([V4, V12], threads=1)


@pytest.fixture(scope="module")
def separable_regions():
    """Each region has features of its own, so every sample's region is determined."""
    is_shared = np.arange(V4.shape[1]) % 3 > 0
    return harmonize([V4.loc[:, is_shared][:40], drop_odd_features(V12)[:40]], threads=1)


@pytest.fixture(scope="module")
def model(single_study):
    table, sequences = single_study.table[:80], single_study.sequences
    return SampleClassifier(**MODEL_OPTIONS).fit(table, METADATA["diagnosis"], sequences=sequences)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda table: table, id="unchanged"),
        pytest.param(lambda table: to_count_frame(to_counts(table).rarefy(1000, 0)), id="rarefied"),
        pytest.param(lambda table: table.loc[:, (table > 0).mean() > 0.1], id="filtered"),
        pytest.param(lambda table: table.rename("renamed {}".format)[::-1], id="renamed"),
    ],
)
def test_label_that_is_region_is_confounded(separable_regions, transform):
    table = transform(separable_regions.table)
    is_v4 = table.index.str.contains("v4")
    sequences = dict(separable_regions.sequences[table.columns].items())
    with pytest.warns(UserWarning, match="confounded with the samples' region"):
        model = SampleClassifier(**MODEL_OPTIONS).fit(table, is_v4, sequences=sequences)
    predicted = model.cv_predictions_.query("status == 'predicted' and region != 'unknown'")
    assert len(predicted) > 0.8 * len(table)
    assert ((predicted["region"] == "V4") == predicted.index.str.contains("v4")).all()
    assert set(predicted["region"]) == {"V4", "V1-V2"}


def test_region_dependent_target_is_confounded(separable_regions):
    table, sequences = separable_regions.table, separable_regions.sequences
    values = 5 * table.index.str.contains("v4") + np.random.default_rng(0).random(len(table))
    with pytest.warns(UserWarning, match="confounded with the samples' region"):
        SampleRegressor(folds=2, n_jobs=1).fit(table, values, sequences=sequences)


@pytest.mark.parametrize("is_one_table", [False, True])
def test_label_that_is_read_length_is_confounded(is_one_table):
    is_shared = np.arange(V4.shape[1]) % 3 > 0
    tables = [V4.loc[:, is_shared][:40], truncate_sequences(drop_odd_features(V4)[40:80], 100)]
    result = harmonize(pd.concat(tables).fillna(0) if is_one_table else tables, threads=1)
    with pytest.warns(UserWarning, match="confounded with the samples' read length"):
        SampleClassifier(**MODEL_OPTIONS).fit(
            result.table, np.arange(80) < 40, sequences=result.sequences
        )


def test_single_region_needs_no_studies(model):
    assert model.predictor_.fit.regions == {"V4": 80}
    assert not model.validation_.checks.confounder_concordances


def test_undetermined_regions_need_studies(two_regions):
    table, metadata = two_regions.table, pd.concat([METADATA, V12_METADATA])
    is_shared = (table.groupby(metadata["study"]).sum() > 0).all()
    for features, sequences in [
        (table.loc[:, is_shared], two_regions.sequences),
        strip_descriptions(two_regions),
    ]:
        model = SampleClassifier(sequences=sequences, **MODEL_OPTIONS)
        with pytest.raises(ValueError, match=UNKNOWN_REGION_MESSAGE):
            model.fit(features, metadata["diagnosis"])
        model.fit(features, metadata["diagnosis"], studies=metadata["study"])
        assert model.validation_.score > 0.7
        assert not model.validation_.checks.confounder_concordances


def test_study_determines_region_of_its_other_samples(two_regions):
    metadata = pd.concat([METADATA, V12_METADATA])
    is_shared = (two_regions.table.groupby(metadata["study"]).sum() > 0).all()
    # Two samples keep a feature that only their own region has.
    is_marked = np.isin(np.arange(len(metadata)), [0, len(V4)])
    table = two_regions.table.loc[:, is_shared]
    sequences = two_regions.sequences.copy()
    for index, sample_id in enumerate(metadata.index[is_marked]):
        feature_id, description = table.columns[-1 - index], sequences[table.columns[0]].description
        amplicon = re.search(["V4[:0-9]+", "V1-V2[:0-9]+"][index], description)[0]
        sequences[feature_id] = copy(sequences[feature_id])
        sequences[feature_id].description = format_description([amplicon], "d__Bacteria")
        table = table.assign(**{feature_id: 10 * (table.index == sample_id)})
    model = SampleClassifier(sequences=sequences, **MODEL_OPTIONS)
    model.fit(table, metadata["diagnosis"], studies=metadata["study"])
    assert (model.cv_predictions_["region"] != "unknown").tolist() == is_marked.tolist()
    assert model.predictor_.fit.regions == {"V4": len(V4), "V1-V2": len(V12)}


def test_format_2_harmonized_table_needs_studies(genes):
    """It has MD5 ids and no descriptions, and so has a table of full-length ASVs."""

    def fit_model(sequences):
        ids = [hashlib.md5(sequence.encode()).hexdigest() for sequence in sequences]
        table = V4.iloc[:40, : len(ids)].set_axis(ids, axis=1)
        sequences_by_id = dict(zip(ids, sequences, strict=True))
        return SampleClassifier(**MODEL_OPTIONS).fit(
            table, METADATA["diagnosis"], sequences=sequences_by_id
        )

    full_length = list(dict.fromkeys(genes.iter_strings()))[:100]
    assert "unknown" not in fit_model(full_length).predictor_.fit.regions
    with pytest.raises(ValueError, match=UNKNOWN_REGION_MESSAGE):
        fit_model([*V4.columns[:30], *full_length[:70]])


def test_drivers_have_harmonized_taxa(genes):
    lineages = [f"d__Bacteria; g__Genus{n // 2}; s__Genus{n // 2} s{n}" for n in range(len(genes))]
    reference = dict(zip(genes.ids, genes.iter_strings(), strict=True))
    result = harmonize(V4, None, reference, dict(zip(genes.ids, lineages, strict=True)), threads=1)
    model = SampleClassifier(**MODEL_OPTIONS)
    model.fit(result.table, METADATA["diagnosis"], sequences=result.sequences)
    taxa = ";".join(result.taxonomy["Taxon"])
    explanations = [
        model.explain(result.table, result.sequences, rank="species"),
        model.explain(V4),
    ]
    for table in (model.drivers_, *(explanation.groups for explanation in explanations)):
        lineages = table.index[table["named"] & ~table.index.str.startswith("sequence ")]
        assert len(lineages) > 20
        assert all(lineage in taxa for lineage in lineages)


def test_features_without_descriptions_get_no_species(two_regions):
    metadata = pd.concat([METADATA, V12_METADATA])
    table, sequences = strip_descriptions(two_regions)
    model = SampleClassifier(sequences=sequences, **MODEL_OPTIONS)
    model.fit(table, metadata["diagnosis"], studies=metadata["study"])
    assert not model.predictor_.drivers["species"].table.index.str.contains("s__").any()
    assert "Streptococcus" in list(model.drivers_["name"][:8])


def compute_errors(model, expected, table, sequences=None):
    """Return the mean absolute difference from `expected`, with the catalog and without it."""
    unmapped_model = copy(model)
    unmapped_model.predictor_ = replace(model.predictor_, catalog=None)
    return [
        np.abs(variant.predict_proba(table, sequences) - expected).mean()
        for variant in (model, unmapped_model)
    ]


@pytest.mark.parametrize("substitution_count", [0, 1])
def test_raw_table_is_predicted_as_harmonized(model, single_study, substitution_count, tmp_path):
    expected = model.predict_proba(single_study.table[80:], single_study.sequences)
    model.save(tmp_path / "model")
    table = V4[80:].rename(columns=lambda sequence: mutate_sequence(sequence, substitution_count))
    error, unmapped_error = compute_errors(
        SampleClassifier.load(tmp_path / "model"), expected, table
    )
    assert error < min(0.02, unmapped_error / 3)


def test_separate_harmonization_gives_similar_predictions(model, single_study, two_regions):
    expected = model.predict_proba(single_study.table[80:], single_study.sequences)
    table = two_regions.table.loc[V4.index[80:]]
    error, unmapped_error = compute_errors(model, expected, table, two_regions.sequences)
    assert error < unmapped_error / 2


def test_raw_table_of_unseen_region_is_predicted(model):
    predictions = model.predict_table(V12).join(V12_METADATA)
    assert (predictions["status"] == "predicted").mean() > 0.9
    assert roc_auc_score(predictions["diagnosis"] == "case", predictions["probability_case"]) > 0.7
    assert 0.3 < (predictions["prediction"] == "case").mean() < 0.7


def test_model_of_raw_table_predicts_harmonized_table_alike(single_study):
    model = SampleClassifier(**MODEL_OPTIONS).fit(V4[:80], METADATA["diagnosis"])
    table, expected = single_study.table[80:], model.predict_proba(V4[80:])
    error, unmapped_error = compute_errors(model, expected, table, single_study.sequences)
    assert error < min(0.02, unmapped_error / 2)


def test_exact_sequences_do_not_apply_to_mapped_features():
    """Harmonization merges a single-base variant into its relative, so it would seem absent."""
    is_carrier = pd.factorize(METADATA["subject"])[0] % 2 == 0
    table = V4.assign(**{mutate_sequence((V4 > 0).sum().idxmax(), 1): 5 * is_carrier})
    model = SampleClassifier(**MODEL_OPTIONS).fit(table, is_carrier)
    result = harmonize(table, threads=1)
    assert set(model.predict_table(table)["exact_sequences"]) == {"yes"}
    assert set(model.predict_table(result.table, result.sequences)["exact_sequences"]) == {"no"}


def test_catalog_omits_sequences_of_one_subject():
    private_sequence = mutate_sequence(V4.columns[0], 20)
    table = V4.assign(
        **{private_sequence: 500 * (METADATA["subject"] == METADATA["subject"].iloc[0])}
    )
    model = SampleClassifier(**MODEL_OPTIONS).fit(table, METADATA["diagnosis"], METADATA["subject"])
    stored_sequences = set(model.predictor_.catalog.sequences.iter_strings())
    assert V4.sum().idxmax() in stored_sequences
    assert private_sequence not in stored_sequences
