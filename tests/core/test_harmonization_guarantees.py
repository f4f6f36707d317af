"""Harmonization's guarantees, on seeded mixtures of close relatives in two to five regions."""

import io
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import skbio

from q2_seqembed.core.search.classification import DEFAULT_CONFIDENCE, classify_sequences
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import CPU, mutate_sequence, to_count_frame, to_counts, to_sequence_dict
from .studies import build_table, get_assignments, harmonize_tables, load_encoder

REGIONS = ["V4", "V1-V2", "V3", "V6-V8", "V3-V4"]
FAMILIES = "Streptococcaceae|Staphylococcaceae|Lactobacillaceae|Bacteroidaceae|Lachnospiraceae"
SAMPLE_COUNT = 10


class Mixture(NamedTuple):
    tables: list
    result: object


@cache
def load_relatives():
    """Sequences of a few crowded families, and a reference that lacks a third of them."""
    bundled = Reference.load_bundled()
    lineages = pd.Series(
        bundled.labels.get_lineages(np.arange(len(bundled.records))), bundled.records.ids
    )
    is_selected = lineages.str.contains(FAMILIES) & lineages.str.contains("s__")
    indices = np.random.default_rng(0).permutation(np.flatnonzero(is_selected))[:600]
    genes = bundled.records.take(indices)
    return genes, Reference.from_sequences(
        genes.take(np.arange(400)), lineages, load_encoder(), 0.1, CPU
    )


def harmonize_relatives(*tables, **options):
    return harmonize_tables(*tables, reference=load_relatives()[1], **options)


def simulate_study(name, region, genes, log_means, rng, sample_count=SAMPLE_COUNT):
    """With its own abundances, a quarter of the taxa absent, and rare variants of the others."""
    asvs = {
        gene: asv
        for gene, asv in to_sequence_dict(extract_region(genes, region)).items()
        if set(asv) <= set("ACGT") and rng.random() > 0.25
    }
    log_counts = log_means[list(asvs)].to_numpy() + rng.normal(0, 1, len(asvs))
    counts = pd.DataFrame(
        np.exp(log_counts + rng.normal(0, 1, (sample_count, len(asvs)))), columns=list(asvs)
    )
    for gene in list(asvs)[::4]:
        asvs[f"{gene} variant"] = mutate_sequence(
            asvs[gene], rng.integers(2, 8), rng.integers(1000)
        )
        counts = counts.join(counts[gene].rename(f"{gene} variant") * rng.uniform(0.002, 0.3))
    return build_table(name, np.ceil(counts).rename("s{}".format), asvs)


def draw_community(rng):
    genes = load_relatives()[0]
    genes = genes.take(rng.permutation(len(genes))[:120])
    return genes, pd.Series(rng.normal(4, 1.5, len(genes)), genes.ids)


@pytest.fixture(scope="module", params=[2, 3, 4, 5])
def mixture(request):
    rng = np.random.default_rng(request.param)
    community = draw_community(rng)
    regions = rng.permutation(REGIONS)[: request.param]
    tables = [simulate_study(region, region, *community, rng) for region in regions]
    return Mixture(tables, harmonize_relatives(*tables))


@pytest.fixture(scope="module")
def extension(mixture):
    """The result for all tables but the last, and its extension with that."""
    previous = harmonize_relatives(*mixture.tables[:-1])
    return previous, harmonize_relatives(mixture.tables[-1], previous=previous)


@pytest.fixture(scope="module", params=["joint", "extended"])
def result(request, mixture):
    return mixture.result if request.param == "joint" else request.getfixturevalue("extension")[1]


@cache
def compute_identity(first, second):
    """One minus the edit distance of the shorter sequence within the longer, over its length."""
    pattern, text = sorted((first, second), key=len)
    text_codes, offsets = np.frombuffer(text.encode(), np.uint8), np.arange(len(text) + 1)
    distances = np.zeros(len(text) + 1, int)
    for code in pattern.encode():
        substitutions = np.append(distances[0] + 1, distances[:-1] + (text_codes != code))
        distances = (
            np.minimum.accumulate(np.minimum(distances + 1, substitutions) - offsets) + offsets
        )
    return 1 - distances.min() / len(pattern)


def describe_asvs(result, table):
    """The assignments of `table`, with each ASV's `sequence` and `abundance`, the largest first."""
    totals = to_count_frame(table.counts).sum()
    asvs = get_assignments(result, table).assign(
        sequence=pd.Series(to_sequence_dict(table.sequences)), abundance=totals / totals.sum()
    )
    return asvs.sort_values("abundance", ascending=False)


def parse_lineage(lineage):
    """The ranks above the species, and the set of species epithets."""
    parent, _, species = lineage.partition("; s__")
    return parent.split("; "), {name.split()[-1] for name in species.split("/") if name}


def is_true_of(feature_lineage, asv_lineage):
    (ranks, species), (asv_ranks, asv_species) = map(parse_lineage, (feature_lineage, asv_lineage))
    has_species = not species or (asv_species and asv_species <= species)
    return feature_lineage == "Unassigned" or (asv_ranks[: len(ranks)] == ranks and has_species)


def get_partition(result, table):
    features = get_assignments(result, table)["harmonized_feature"]
    return {frozenset(ids) for ids in features.groupby(features).groups.values()}


def test_features_are_pure(mixture, result):
    for table in mixture.tables:
        identities, impurity = [], 0
        for _, asvs in describe_asvs(result, table).groupby("harmonized_feature"):
            major_asvs = asvs["sequence"][asvs["abundance"] >= 0.0002]
            identities += [compute_identity(*pair) for pair in combinations(major_asvs, 2)]
            dominant = asvs["sequence"].iloc[0]
            is_impure = [compute_identity(dominant, asv) < 0.95 for asv in asvs["sequence"][1:]]
            impurity += asvs["abundance"][1:][is_impure].sum()
        assert min(identities) >= 0.9
        assert np.mean(np.array(identities) < 0.95) < 0.25
        assert impurity <= 0.02
        reported = result.assignments.comparison.batches.at[table.name, "impurity"]
        assert reported == pytest.approx(impurity, abs=0.005)


def test_regions_share_most_reads(mixture, result):
    """The counterweight of purity, which features of one ASV each would have."""
    first, *others = (describe_asvs(result, table) for table in mixture.tables)
    other_features = pd.concat(others)["harmonized_feature"]
    assert first["abundance"][first["harmonized_feature"].isin(other_features)].sum() > 0.5


def test_taxon_is_true_of_informative_asvs(mixture, result):
    taxa = result.taxonomy["Taxon"]
    assert taxa.str.contains("s__").mean() > 0.2
    for table in mixture.tables:
        asvs, counts = describe_asvs(result, table), to_count_frame(table.counts).T
        features = asvs["harmonized_feature"]
        fractions = asvs["abundance"] / asvs["abundance"].groupby(features).transform("sum")
        is_majority = counts > counts.groupby(features).transform("sum") / 2
        exceeds_errors = (counts >= 10) & (counts >= 0.001 * counts.sum())
        dominant_asvs = asvs["sequence"].groupby(features).transform("first")
        is_informative = (fractions >= 0.01) | (is_majority & exceeds_errors).any(axis=1)
        for asv_id, asv in asvs[is_informative[asvs.index]].iterrows():
            if not is_true_of(taxa[asv["harmonized_feature"]], asv["Taxon"]):
                assert fractions[asv_id] <= 1 / 8
                assert compute_identity(asv["sequence"], dominant_asvs[asv_id]) >= 0.99


def test_assignments_have_own_taxon(mixture):
    table = mixture.tables[0]
    expected = classify_sequences(
        table.sequences, load_encoder(), load_relatives()[1], CPU
    ).to_taxonomy_frame(DEFAULT_CONFIDENCE)
    assert get_assignments(mixture.result, table)["Taxon"].to_dict() == expected["Taxon"].to_dict()


def test_separate_runs_share_id_only_for_equal_asv_sets(mixture, extension):
    def get_asv_sets(result, tables):
        asvs = pd.concat([describe_asvs(result, table) for table in tables])
        return asvs.groupby("harmonized_feature")["sequence"].agg(frozenset).to_dict()

    before = get_asv_sets(extension[0], mixture.tables[:-1])
    after = get_asv_sets(mixture.result, mixture.tables)
    shared_ids = before.keys() & after.keys()
    assert 0 < len(shared_ids) < len(before)
    assert {before[key] for key in shared_ids} == set(before.values()) & set(after.values())
    assert all(before[key] == after[key] for key in shared_ids)


@pytest.mark.parametrize("sample_count", [1, 4])
def test_small_study_changes_no_other_study(mixture, sample_count):
    rng = np.random.default_rng(len(mixture.tables))
    genes, log_means = draw_community(rng)
    small_study = simulate_study("small", "V5-V6", genes, log_means, rng, sample_count)
    result = harmonize_relatives(*mixture.tables, small_study)
    for table in mixture.tables:
        assert get_partition(result, table) == get_partition(mixture.result, table)
    asvs = describe_asvs(result, small_study)
    is_shared = result.assignments.outputs["inputs"][asvs["harmonized_feature"]].to_numpy() > 1
    assert asvs["abundance"][is_shared].sum() > 0.5


def test_dropout_is_reported_for_its_study_alone(mixture):
    features = to_count_frame(mixture.result.counts)
    table = mixture.tables[0]
    feature_id = features.groupby(lambda sample: sample.rpartition("-")[0]).mean().min().idxmax()
    assignments = get_assignments(mixture.result, table)
    genus = parse_lineage(mixture.result.taxonomy.at[feature_id, "Taxon"])[0][:5]
    is_relative = assignments["Taxon"].map(lambda lineage: parse_lineage(lineage)[0][:5] == genus)
    counts = to_count_frame(table.counts).drop(columns=assignments.index[is_relative])
    lacking = table._replace(name="lacking", counts=to_counts(counts.rename("x{}".format)))
    result = harmonize_relatives(*mixture.tables, lacking)
    asv_id = assignments.index[assignments["harmonized_feature"] == feature_id][0]
    missed = result.assignments.comparison.missed
    rows = missed[
        missed["feature"] == get_assignments(result, table).at[asv_id, "harmonized_feature"]
    ]
    assert rows["study"].tolist() == ["lacking"]


def test_extension_keeps_previous_features(mixture, extension):
    previous, extended = extension
    columns = ["table", "input_feature", "harmonized_feature", "Taxon"]
    previous_inputs = previous.assignments.inputs[columns]
    pd.testing.assert_frame_equal(
        extended.assignments.inputs[columns][: len(previous_inputs)], previous_inputs
    )
    assert (
        to_sequence_dict(previous.sequences).items() <= to_sequence_dict(extended.sequences).items()
    )
    assert list(extended.counts.samples) == list(mixture.tables[-1].counts.samples)
    features = get_assignments(extended, mixture.tables[-1])["harmonized_feature"]
    expected = to_count_frame(mixture.tables[-1].counts).T.groupby(features).sum().T
    pd.testing.assert_frame_equal(
        to_count_frame(extended.counts), expected, check_like=True, check_names=False
    )


def test_extension_keeps_tree_distances(extension):
    previous, extended = (skbio.TreeNode.read(io.StringIO(result.newick)) for result in extension)
    assert {tip.name for tip in extended.tips()} == set(extension[1].taxonomy.index)
    assert min(node.length for node in extended.postorder(include_self=False)) >= 0
    expected = previous.tip_tip_distances()
    actual = extended.tip_tip_distances().filter(expected.ids)
    assert actual.data == pytest.approx(expected.data, abs=1e-4)


def test_seen_asvs_keep_their_features(mixture):
    table = mixture.tables[0]
    repeated = harmonize_relatives(table._replace(name="again"), previous=mixture.result)
    expected = to_count_frame(mixture.result.counts).loc[table.counts.samples]
    pd.testing.assert_frame_equal(to_count_frame(repeated.counts), expected.loc[:, expected.any()])
    assert repeated.newick == mixture.result.newick
