"""Adding a study to stored assignments."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from q2_seqembed.core.harmonization import asvs
from q2_seqembed.core.harmonization.assignments import Assignments
from q2_seqembed.core.harmonization.comparison import Comparability
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.reports.harmonization import write_report

from .. import fixtures
from ..helpers import (
    CPU,
    generate_random_dna,
    mutate_sequence,
    reverse_complement,
    to_count_frame,
    to_sequence_dict,
)
from .studies import (
    amplify_region,
    build_table,
    compute_paired_distance,
    get_assignments,
    harmonize_tables,
    load_species,
    simulate_counts,
)


@pytest.fixture(scope="module")
def counts(genes):
    return simulate_counts(genes)


@pytest.fixture(scope="module")
def previous(counts, genes):
    return harmonize_tables(
        amplify_region("V4", counts, genes), amplify_region("V1-V2", counts, genes)
    )


@pytest.fixture(scope="module")
def new_table(counts, genes):
    return amplify_region("V3-V4", counts, genes)


def test_new_region_matches_previous_specimens(previous, new_table, tmp_path):
    extended = harmonize_tables(new_table, previous=previous)
    assert compute_paired_distance("V4", "V3-V4", previous, extended) < 0.1
    comparison = extended.assignments.comparison
    assert list(comparison.batches.index) == ["V1-V2", "V4", "V3-V4"]
    assert comparison.comparability is Comparability.COMPARABLE
    write_report(extended.assignments, tmp_path)
    assert "The 3 studies can be compared" in (tmp_path / "index.html").read_text()


def test_stored_assignments_extend_as_those_in_memory(previous, new_table, tmp_path):
    previous.assignments.save(tmp_path)
    stored = replace(previous, assignments=Assignments.load(tmp_path))
    expected, actual = (
        harmonize_tables(new_table, previous=result) for result in (previous, stored)
    )
    pd.testing.assert_frame_equal(to_count_frame(actual.counts), to_count_frame(expected.counts))
    pd.testing.assert_frame_equal(actual.taxonomy, expected.taxonomy)
    pd.testing.assert_frame_equal(actual.assignments.to_frame(), expected.assignments.to_frame())
    assert actual.newick == expected.newick


def test_only_unseen_asvs_are_searched(previous, counts, genes, monkeypatch):
    searched_counts, search_asvs = [], asvs._search_asvs

    def count_searches(sequences, *arguments):
        searched_counts.append(len(sequences))
        return search_asvs(sequences, *arguments)

    monkeypatch.setattr(asvs, "_search_asvs", count_searches)
    sequences = to_sequence_dict(extract_region(genes, "V4"))
    sequences["variant"] = mutate_sequence(sequences[genes.ids[0]], 1)
    table = build_table("new", counts.assign(variant=5), sequences)
    extended = harmonize_tables(table, previous=previous)
    assert searched_counts == [1]
    assert list(extended.taxonomy.index) == list(previous.taxonomy.index)


def test_distant_and_non_marker_sequences_join_their_previous_features(counts, genes):
    sequences = to_sequence_dict(extract_region(genes, "V4"))
    distant, host = mutate_sequence(sequences[genes.ids[0]], 20), generate_random_dna(250)
    counts = counts.assign(distant=50, host=70, other=3)
    previous = harmonize_tables(
        build_table("a", counts, sequences | {"distant": distant, "host": host})
    )
    changed = {
        "distant": mutate_sequence(distant, 2, 1),
        "host": reverse_complement(host),
        "other": generate_random_dna(200, 1),
    }
    extended = harmonize_tables(build_table("b", counts, sequences | changed), previous=previous)
    assert len(extended.taxonomy) == len(previous.taxonomy) + 1
    assert (
        to_count_frame(extended.counts)[previous.counts.features].to_numpy()
        == to_count_frame(previous.counts)
    ).all(axis=None)
    assert all(feature_id in extended.newick for feature_id in extended.taxonomy.index)


def test_features_that_new_region_cannot_separate_are_unresolved():
    genes = load_species(
        "Staphylococcus aureus", "Staphylococcus epidermidis", "Bacteroides ovatus"
    )
    counts, reference = simulate_counts(genes), Reference.load_bundled()
    previous = harmonize_tables(amplify_region("V1-V2", counts, genes), reference=reference)
    table = amplify_region("V4", counts, genes)
    extended = harmonize_tables(table, reference=reference, previous=previous)
    assert len(extended.taxonomy) == len(previous.taxonomy) == 3
    asv = get_assignments(extended, table).query("unresolved_features != ''").squeeze()
    staphylococci = previous.taxonomy.index[previous.taxonomy["Taxon"].str.contains("Staph")]
    assert {asv["harmonized_feature"], asv["unresolved_features"]} == set(staphylococci)
    comparison = extended.assignments.comparison
    assert comparison.unresolved[["feature", "study"]].to_numpy().tolist() == [
        [asv["unresolved_features"], "V4"]
    ]
    assert comparison.missed.empty
    assert comparison.removable.empty


def test_repeated_table_name_is_numbered(previous, new_table):
    extended = harmonize_tables(new_table._replace(name="V4"), previous=previous)
    assert list(extended.assignments.inputs["table"].unique()) == ["V4", "V1-V2", "V4 (2)"]
    assert extended.assignments.comparison.batches.index[-1] == "V4 (2)"
    assert extended.assignments.inputs.index.is_unique


def test_different_reference_is_refused(previous, new_table, genes, taxa, encoder):
    for other_genes, other_taxa in (
        (genes.take(np.arange(1, len(genes))), taxa),
        (genes, taxa.str.replace("Treponema", "Other")),
    ):
        reference = Reference.from_sequences(other_genes, other_taxa, encoder, 0.1, CPU)
        with pytest.raises(ValueError, match="different reference.*harmonize all studies again"):
            harmonize_tables(new_table, previous=previous, reference=reference)


def test_different_encoder_is_refused(previous, new_table):
    catalog = replace(previous.assignments.catalog, encoder_fingerprint="other")
    previous = replace(previous, assignments=replace(previous.assignments, catalog=catalog))
    with pytest.raises(ValueError, match="different encoder: its fingerprint is other"):
        harmonize_tables(new_table, previous=previous)


@pytest.mark.parametrize("name", ["assignments", "assignments-two-regions-format-2"])
def test_format_2_has_report_and_cannot_be_extended(previous, new_table, name, tmp_path):
    assignments = Assignments.load(fixtures.unpack_artifact(name, tmp_path / "artifact")[0])
    write_report(assignments, tmp_path)
    assignments.save(tmp_path / "again")
    pd.testing.assert_frame_equal(
        Assignments.load(tmp_path / "again").to_frame(), assignments.to_frame()
    )
    assert len(pd.read_csv(tmp_path / "features.tsv", sep="\t")) == len(assignments.outputs)
    assert (tmp_path / "missed-features.tsv").exists() == ("two-regions" in name)
    with pytest.raises(ValueError, match="format 2.*Harmonize the earlier studies once more"):
        harmonize_tables(new_table, previous=replace(previous, assignments=assignments))


def test_zero_count_asv_is_pure_when_later_study_has_it(genes):
    """Both ASVs are 97% identical to their reference sequence, and 94.5% to each other."""
    asv = to_sequence_dict(extract_region(genes, "V4"))[genes.ids[0]]
    asvs = {
        "first": mutate_sequence(asv[:120], 7) + asv[120:],
        "second": asv[:120] + mutate_sequence(asv[120:], 7),
    }
    counts = pd.DataFrame({"first": [900] * 6, "second": 0})
    previous = harmonize_tables(build_table("a", counts, asvs))
    extended = harmonize_tables(
        build_table("b", counts.assign(second=500), asvs), previous=previous
    )
    assert set(extended.assignments.inputs["gene"]) == {genes.ids[0]}
    assert len(extended.counts.features) == 2
