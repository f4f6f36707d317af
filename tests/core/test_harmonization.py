from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from skbio import DistanceMatrix
from skbio.stats.distance import permanova
from skbio.stats.ordination import pcoa

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.harmonization import otu_pairs, otus
from q2_seqembed.core.harmonization.comparison import Comparability
from q2_seqembed.core.harmonization.containment import find_substring_pairs
from q2_seqembed.core.harmonization.merged_table import StudyTable
from q2_seqembed.core.harmonization.ordination import compute_ordination
from q2_seqembed.core.harmonization.purity import compute_identities
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.counts import to_relative_abundances
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.sequences.taxonomy import get_taxon_name

from ..helpers import (
    CPU,
    generate_random_dna,
    mutate_sequence,
    pack_sequences,
    reverse_complement,
    to_count_frame,
    to_counts,
    to_sequence_dict,
)
from .studies import (
    SPECIMEN_COUNT,
    amplify_region,
    build_table,
    compute_paired_distance,
    concatenate_tables,
    get_assignments,
    harmonize_tables,
    load_species,
    simulate_counts,
)


@pytest.fixture(scope="module")
def truth(genes):
    return simulate_counts(genes)


def assert_specimens_match(result, first_name, second_name):
    """They differ only in two enterococci, which V4 reads alike and V1-V2 at under 90% identity."""
    counts = to_count_frame(result.counts)
    first, second = (
        counts.filter(regex=f"^{name}-s", axis=0) for name in (first_name, second_name)
    )
    differing = counts.columns[(first.to_numpy() != second.to_numpy()).any(axis=0)]
    assert len(differing) <= 2
    assert result.taxonomy.loc[differing, "Taxon"].str.endswith("Enterococcus").all()


def assert_same(result, other):
    pd.testing.assert_frame_equal(*(to_count_frame(r.counts).sort_index() for r in (result, other)))
    pd.testing.assert_frame_equal(result.taxonomy, other.taxonomy)
    assert to_sequence_dict(result.sequences) == to_sequence_dict(other.sequences)
    assert result.newick == other.newick


@pytest.fixture(scope="module")
def pair(truth, genes):
    return amplify_region("V4", truth, genes), amplify_region("V1-V2", truth, genes)


@pytest.fixture(scope="module")
def joint_result(pair):
    return harmonize_tables(*pair)


def test_specimen_matches_across_regions(joint_result, pair, genes, taxa):
    assert_specimens_match(joint_result, "V4", "V1-V2")
    assert len(joint_result.counts.features) >= 0.95 * len(pair[0].counts.features)
    outputs, whole = joint_result.assignments.outputs, to_sequence_dict(genes)
    for text, gene in zip(joint_result.sequences.iter_strings(), outputs["gene"], strict=True):
        assert len(text) > 1200
        assert text in whole[gene]
    agree = outputs["Taxon"].to_numpy() == taxa[outputs["gene"]].to_numpy()
    assert agree.mean() > 0.9
    comparison = joint_result.assignments.comparison
    assert comparison.amplicons["region"].tolist() == ["V1-V2", "V4"]
    assert comparison.comparability is Comparability.COMPARABLE
    assert comparison.missed.empty
    assert comparison.after.r_squared < 0.001 < 0.3 < comparison.before.r_squared


def test_order_strand_primers_and_threads_change_nothing(joint_result, pair):
    v4, v12 = pair
    primed = {
        name: reverse_complement(f"GTGCCAGCAGCCGCGGTAA{read}ATTAGATACCCTGGTAGTCC")
        for name, read in reversed(to_sequence_dict(v4.sequences).items())
    }
    shuffled = to_count_frame(v4.counts).sample(frac=1, random_state=0).iloc[:, ::-1]
    changed = StudyTable("other", to_counts(shuffled), Sequences.from_strings(primed))
    result = harmonize_tables(v12, changed, runtime=Runtime(3, "cpu"))
    assert_same(result, joint_result)
    assert list(result.counts.samples) == [*v12.counts.samples, *shuffled.index]


def test_mixed_table_matches_separate_tables(joint_result, pair):
    table = concatenate_tables("all", *pair)
    studies = pd.Series(table.counts.samples.str.rpartition("-").get_level_values(0))
    assert_same(
        harmonize_tables(table, studies=studies.set_axis(table.counts.samples)), joint_result
    )
    unnamed = harmonize_tables(table)
    assert_specimens_match(unnamed, "V4", "V1-V2")
    assert list(unnamed.assignments.comparison.batches.index) == ["V1-V2", "V4"]


def test_two_regions_in_one_sample_add_up(joint_result, pair):
    table = concatenate_tables("all", *pair)
    summed = to_count_frame(table.counts).groupby(lambda sample: sample.rpartition("-")[2]).sum()
    result = harmonize_tables(table._replace(counts=to_counts(summed)))
    expected = (
        to_count_frame(joint_result.counts).groupby(lambda sample: sample.rpartition("-")[2]).sum()
    )
    pd.testing.assert_frame_equal(to_count_frame(result.counts), expected)
    assert set(result.assignments.inputs["region"]) == {"V4", "V1-V2"}


def test_single_region_keeps_resolution(pair):
    result = harmonize_tables(pair[1])
    assert len(result.counts.features) == len(pair[1].counts.features)
    assert result.assignments.comparison.comparability is Comparability.ONE_BATCH


def test_twenty_tables_with_whole_genes_among_them(truth, genes):
    regions = [None, "V4", "V3-V4", "V1-V2"] * 5
    kept = truth[extract_region(genes, "V3-V4").ids]
    result = harmonize_tables(
        *(amplify_region(region, kept, genes, f"t{n}") for n, region in enumerate(regions))
    )
    for table_index in range(1, 20):
        assert_specimens_match(result, "t0", f"t{table_index}")
    found = result.assignments.comparison.amplicons.set_index("study")["region"]
    assert [found[f"t{n}"] for n in range(20)] == [region or "V1-V9" for region in regions]


def test_strains_absent_from_reference_match(truth, genes):
    strains = [
        {
            gene: mutate_sequence(read, edits, row)
            for row, (gene, read) in enumerate(to_sequence_dict(reads).items())
        }
        for reads, edits in ((extract_region(genes, "V4"), 1), (extract_region(genes, "V1-V2"), 11))
    ]
    result = harmonize_tables(
        build_table("a", truth, strains[0]), build_table("b", truth, strains[1])
    )
    assert (result.assignments.inputs["status"] == "no near gene").sum() > 50
    assert compute_paired_distance("a", "b", result) < 0.15
    assert len(result.counts.features) > 80


@pytest.mark.parametrize("batch_size", [10_000, 20])
def test_unmatched_asvs_are_clustered_and_in_tree(
    truth, genes, taxa, encoder, batch_size, monkeypatch
):
    monkeypatch.setattr(otus, "_CLUSTERING_BATCH_SIZE", batch_size)
    monkeypatch.setattr(otu_pairs, "_PARTITION_SIZE", batch_size)
    few = genes.take(taxa[genes.ids].str.contains("Bacteroidetes").to_numpy())
    tables = amplify_region("V4", truth, genes), amplify_region("V3-V4", truth, genes)
    result = harmonize_tables(
        *tables, reference=Reference.from_sequences(few, taxa, encoder, 0.1, CPU)
    )
    outputs = result.assignments.outputs
    far = outputs.index[outputs["status"] == "no near gene"]
    given = {read for table in tables for read in table.sequences.iter_strings()}
    assert len(far) > 40
    assert {to_sequence_dict(result.sequences)[feature] for feature in far} <= given
    assert all(feature in result.newick for feature in outputs.index)
    assert compute_paired_distance("V4", "V3-V4", result) < 0.35
    assert result.assignments.comparison.amplicons["near"].max() < 0.4


def test_non_marker_features_and_empty_samples_are_kept(truth, genes):
    reads = to_sequence_dict(extract_region(genes, "V4")) | {
        "host": generate_random_dna(250),
        "stub": "ACGT",
    }
    counts = truth.assign(host=500, stub=1)
    counts.loc["s0"] = 0
    counts.loc["s1", truth.columns] = 0
    counts[truth.columns[0]] = 0
    turned = {name: reverse_complement(read) for name, read in reads.items()}
    result = harmonize_tables(build_table("a", counts, reads), build_table("b", counts, turned))
    outputs, sequences = result.assignments.outputs, to_sequence_dict(result.sequences)
    others = outputs[outputs["status"] == "not the marker"]
    assert others[["Taxon", "inputs"]].to_numpy().tolist() == [["Unassigned", 2]] * 2
    assert sequences[others.index[0]] in (reads["host"], turned["host"])
    table = result.counts.matrix.toarray()
    assert (table[:SPECIMEN_COUNT] == table[SPECIMEN_COUNT:]).all()
    assert all(feature in result.newick for feature in others.index)


def truncate_at_random(truth, genes, region, keep_start):
    """As where each read was trimmed by its quality."""
    reads = to_sequence_dict(extract_region(genes, region))
    lengths = np.random.default_rng(0).integers(120, 430, len(reads))
    cut = {
        gene: read[:length] if keep_start else read[-length:]
        for (gene, read), length in zip(reads.items(), lengths, strict=True)
    }
    return build_table("ragged", truth, cut)


@pytest.mark.parametrize(("region", "keep_start"), [("V3-V4", True), ("V6-V8", False)])
def test_reads_of_many_lengths_are_one_region(truth, genes, region, keep_start):
    assignments = harmonize_tables(truncate_at_random(truth, genes, region, keep_start)).assignments
    assert len(assignments.comparison.amplicons) == assignments.inputs["region"].nunique() == 1
    assert assignments.comparison.missed.empty
    assert assignments.comparison.comparability is Comparability.ONE_BATCH


def test_short_reads_of_other_samples_keep_their_region(truth, genes):
    ragged, v3 = truncate_at_random(truth, genes, "V3-V4", True), amplify_region("V3", truth, genes)
    amplicons = harmonize_tables(ragged, v3).assignments.comparison.amplicons
    assert amplicons[["study", "region"]].to_numpy().tolist() == [["V3", "V3"], ["ragged", "V3-V4"]]
    samples = harmonize_tables(concatenate_tables("all", ragged, v3)).assignments.comparison.samples
    assert set(samples.loc[v3.counts.samples, "region"]) == {"V3"}


@pytest.mark.parametrize("other", ["V4", "V1-V2"])
def test_two_amplicons_in_one_sample_keep_their_names(truth, genes, other):
    """V4 shares a primer with V3-V4, but neither varies in length. V1-V2 shares no end with it."""
    v34 = amplify_region("V3-V4", truth, genes)
    if other == "V1-V2":
        v34 = truncate_at_random(truth, genes, "V3-V4", True)
    table = concatenate_tables("all", v34, amplify_region(other, truth, genes))
    summed = to_count_frame(table.counts).groupby(lambda sample: sample.rpartition("-")[2]).sum()
    comparison = harmonize_tables(table._replace(counts=to_counts(summed))).assignments.comparison
    assert set(comparison.amplicons["region"]) == {"V3-V4", other}


def test_zero_count_asv_does_not_break_tie(genes, taxa, encoder):
    """Two genes differ only in V1-V2, where the read of one is listed but was never seen."""
    reads = [to_sequence_dict(extract_region(genes, region)) for region in ("V4", "V1-V2")]
    gene = genes.ids[0]
    start = reads[1][gene]
    twins = {gene: start, "twin": mutate_sequence(start, 5)}
    whole = to_sequence_dict(genes) | {
        "twin": to_sequence_dict(genes)[gene].replace(start, twins["twin"])
    }
    lineages = pd.concat([taxa, pd.Series({"twin": taxa[gene]})])
    reference = Reference.from_sequences(Sequences.from_strings(whole), lineages, encoder, 0.1, CPU)
    counts = pd.DataFrame({"seen": [9], "unseen": [0]})
    tables = (
        build_table("a", counts, {"seen": reads[0][gene], "unseen": r}) for r in twins.values()
    )
    results = [harmonize_tables(table, reference=reference) for table in tables]
    assert len({result.assignments.outputs["gene"].iloc[0] for result in results}) == 1


def test_reference_cut_to_another_region_is_refused(pair, genes, taxa, encoder):
    reference = Reference.from_sequences(extract_region(genes, "V4"), taxa, encoder, 0.1, CPU)
    with pytest.raises(ValueError, match="reads are of V1-V2.*cover only V4.*whole genes"):
        harmonize_tables(*pair, reference=reference)
    assert set(harmonize_tables(pair[0], reference=reference).assignments.inputs["status"]) == {
        "near a gene"
    }


def test_named_species_stay_apart_unless_region_confuses_them():
    species = [
        *(f"Lactobacillus {name}" for name in ("crispatus", "iners", "gasseri", "jensenii")),
        *(f"Staphylococcus {name}" for name in ("aureus", "epidermidis")),
        *(f"Bacteroides {name}" for name in ("ovatus", "thetaiotaomicron")),
    ]
    genes = load_species(*species)
    # The two studies differ as much as they could.
    one = pd.DataFrame([[900, 0, 100, 5, 50, 50, 200, 0]], ["s"], species)
    other = pd.DataFrame([[60, 900, 5, 100, 50, 50, 0, 200]], ["s"], species)
    tables = (
        amplify_region("V4", one.loc[:, one.any()], genes),
        amplify_region("V1-V2", other.loc[:, other.any()], genes),
    )
    result = harmonize_tables(*tables, reference=Reference.load_bundled())
    found = to_count_frame(result.counts).rename(
        columns=result.taxonomy["Taxon"].map(get_taxon_name)
    )
    assert sorted(found.to_numpy().T.tolist()) == sorted(
        [[900, 60], [0, 900], [100, 5], [5, 100], [100, 100], [200, 0], [0, 200]]
    )
    assert found["Lactobacillus iners"].tolist() == [0, 900]
    assert found.filter(like="crispatus").squeeze().tolist() == [900, 60]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda a, b: (a, b._replace(counts=replace(b.counts, samples=a.counts.samples))),
            "share 12 sample ids.*rename-ids",
        ),
        (
            lambda a, b: (a._replace(sequences=b.sequences), b._replace(sequences=a.sequences)),
            "same order",
        ),
        (
            lambda a, b: (a._replace(sequences=a.sequences.take(np.arange(5))),),
            "In V4: .* have no sequence",
        ),
        (
            lambda a, b: (a._replace(counts=to_counts(0 * to_count_frame(a.counts))), b),
            "No sample has a read of the marker gene in V4",
        ),
        (
            lambda a, b: (
                a,
                build_table("ITS", pd.DataFrame({"x": [1]}), {"x": generate_random_dna(300)}),
            ),
            "ITS sequence",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(pair, corrupt, message):
    with pytest.raises(ValueError, match=message):
        harmonize_tables(*corrupt(*pair))


def test_sample_with_no_study_is_refused(pair):
    with pytest.raises(ValueError, match="No study is given for 12 samples.*'V1-V2-s0'"):
        harmonize_tables(*pair, studies=pd.Series("one", pair[0].counts.samples))


def test_ordination_matches_scikit_bio(truth):
    shares, groups = to_relative_abundances(to_counts(truth).matrix), np.arange(SPECIMEN_COUNT) % 3
    found = compute_ordination(shares, groups)
    matrix = DistanceMatrix(squareform(pdist(shares.toarray(), "braycurtis")))
    assert np.abs(found.coordinates) == pytest.approx(
        np.abs(pcoa(matrix).samples.to_numpy()[:, :2])
    )
    ratio = permanova(matrix, groups, permutations=0)["test statistic"] * 2 / (SPECIMEN_COUNT - 3)
    assert found.r_squared == pytest.approx(ratio / (1 + ratio))


@pytest.mark.parametrize("length", [100, 150, 240])
def test_truncated_asvs_share_features_with_their_originals(truth, genes, length):
    asvs = to_sequence_dict(extract_region(genes, "V4"))
    whole = build_table("whole", truth, asvs)
    truncated = build_table("cut", truth, {gene: asv[:length] for gene, asv in asvs.items()})
    result = harmonize_tables(whole, truncated, reference=Reference.load_bundled())
    assert compute_paired_distance("whole", "cut", result) == 0
    assert len(result.taxonomy) > 0.7 * len(truncated.counts.features)


def test_twofold_difference_survives_other_region(truth, genes, pair):
    """V1-V2 lacks every other taxon, which must not get the taxa of V4 merged."""
    alone = get_assignments(harmonize_tables(pair[0]), pair[0])["harmonized_feature"]
    result = harmonize_tables(pair[0], amplify_region("V1-V2", truth.iloc[:, ::2], genes))
    combined = get_assignments(result, pair[0])["harmonized_feature"]
    is_diluted = combined.map(combined.value_counts()) > alone.map(alone.value_counts())
    assert is_diluted.mean() < 0.25


@pytest.mark.parametrize("seed", range(5))
def test_substring_pairs_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    templates = [generate_random_dna(60, seed), "AC" * 30]
    bounds = zip(
        rng.integers(2, size=40), rng.integers(20, size=40), rng.integers(30, 61, 40), strict=True
    )
    texts = sorted({templates[index][start:stop] for index, start, stop in bounds})
    indices = np.arange(len(texts))
    pairs = find_substring_pairs(Sequences.from_strings(texts), indices, indices)
    expected = {(i, j) for i in indices for j in indices if i != j and texts[i] in texts[j]}
    assert set(map(tuple, pairs.tolist())) == expected


@pytest.mark.parametrize("seed", range(20))
def test_overlap_identity_counts_planted_edits(seed):
    """Substitutions, an insertion and a deletion, in two ASVs that may overhang at either end."""
    rng, template = np.random.default_rng(seed), generate_random_dna(300, seed)
    substitution_count = rng.integers(8)
    middle = mutate_sequence(template[100:200], substitution_count, seed)
    variant = template[:70] + template[71:100] + middle + template[200:230] + "A" + template[230:]
    starts, stops = rng.integers(50, size=2), rng.integers(250, 301, 2)
    sequences = pack_sequences(
        template[starts[0] : stops[0]], variant[starts[1] : stops[1]], generate_random_dna(300, 99)
    )
    intervals = np.array([[*starts + rng.integers(1, 9, 2), 1], [*stops, 300]]).T.copy()
    asvs = SimpleNamespace(sequences=sequences, intervals=intervals, has_link=np.zeros(3, bool))
    identities = compute_identities(asvs, np.array([[0, 1, 0], [1, 0, 2]]), CPU)
    expected = 1 - (substitution_count + 2) / (stops.min() - starts.max())
    assert identities == pytest.approx([expected, expected, 0], abs=1e-6)
