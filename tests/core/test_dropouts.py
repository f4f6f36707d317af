"""What the comparison of harmonized studies says about taxa that a study lacks."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import braycurtis

from q2_seqembed.core.harmonization.comparison import Comparability, select_removable
from q2_seqembed.core.harmonization.dropouts import COLUMN_TYPES as DROPOUT_COLUMNS
from q2_seqembed.core.harmonization.primer_sites import find_mismatched_primer
from q2_seqembed.core.harmonization.unresolved import COLUMN_TYPES as UNRESOLVED_COLUMNS
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.sequences.taxonomy import get_taxon_name
from q2_seqembed.reports.harmonization import write_report

from ..helpers import generate_random_dna, to_count_frame, to_sequence_dict
from .studies import (
    amplify_region,
    build_table,
    concatenate_tables,
    harmonize_tables,
    load_species,
    simulate_counts,
)

COMMUNITY = ("Bacteroides ovatus", "Lactobacillus iners", "Escherichia coli", "Rothia dentocariosa")


@pytest.fixture(scope="module")
def counts(genes):
    return simulate_counts(genes)


@pytest.fixture(scope="module")
def is_firmicute(counts, taxa):
    return taxa[counts.columns].str.contains("Firmicutes").to_numpy()


def render_report(result, output_directory):
    write_report(result.assignments, output_directory)
    return (output_directory / "index.html").read_text()


def test_dominant_dropout_does_not_make_others_dropouts(counts, genes, taxa):
    gene = taxa.index[taxa.str.endswith("Treponema")][0]
    dominated = counts.assign(**{gene: 20 * counts.sum(axis=1)})
    result = harmonize_tables(
        amplify_region("V4", counts.assign(**{gene: 0}), genes, "a"),
        amplify_region("V1-V2", dominated, genes),
    )
    comparison = result.assignments.comparison
    ((feature, *source),) = comparison.missed[["feature", "study", "missed_by"]].to_numpy()
    assert [get_taxon_name(result.taxonomy.at[feature, "Taxon"]), *source] == [
        "Treponema",
        "a",
        "V4",
    ]
    assert comparison.comparability is Comparability.AFTER_FILTERING


@pytest.mark.parametrize(
    ("species", "primer"), [("Cutibacterium acnes", "515F"), ("Prevotella bivia", "")]
)
def test_primers_are_blamed_only_for_mismatch(species, primer, tmp_path):
    genes = load_species(*COMMUNITY)
    reference = Reference.load_bundled()
    lineages = pd.Series(reference.labels.get_lineages(np.arange(len(reference.records))))
    candidates = reference.records.take(np.flatnonzero(lineages.str.endswith(species)))
    asvs = to_sequence_dict(extract_region(genes, "V1-V2")) | {
        "dropout": next(extract_region(candidates, "V1-V2").iter_strings())
    }
    counts = simulate_counts(genes)
    other_study = build_table("b", counts.assign(dropout=counts.sum(axis=1) // 20), asvs)
    result = harmonize_tables(
        amplify_region("V4", counts, genes, "a"), other_study, reference=reference
    )
    missed = result.assignments.comparison.missed
    assert missed[["study", "primer"]].to_numpy().tolist() == [["a", primer]]
    assert "a (V4)" in render_report(result, tmp_path)
    assert (tmp_path / "missed-features.tsv").exists() == bool(primer)


def test_mismatch_needs_primer_site_and_amplicon_end():
    gene = load_species("Escherichia coli")
    text = next(gene.iter_strings())
    start = text.index("GTGCCAGCAGCCGCGGTAA")

    def find_primer(changed_offsets, interval=(534, 786)):
        codes = gene.codes.copy()
        codes[start + np.array(changed_offsets, int)] ^= 1
        return find_mismatched_primer(codes, np.array(interval))

    assert [find_primer(offsets) for offsets in ([], [0], [0, 1], [18])] == ["", "", "515F", "515F"]
    assert find_primer([18], (358, 784)) == ""
    assert find_mismatched_primer(gene.codes[:400], np.array([534, 786])) == ""


def test_feature_under_relative_is_split_and_not_removable(tmp_path):
    """Each study has one of two species that are 97% identical, and that both regions separate."""
    relatives = "Lactobacillus crispatus", "Lactobacillus helveticus"
    genes = load_species(*relatives, *COMMUNITY)
    counts = simulate_counts(genes).assign(**dict.fromkeys(relatives, 500))
    first, second = (
        amplify_region("V1-V2", counts.drop(columns=name), genes, name[14:]) for name in relatives
    )
    result = harmonize_tables(first, second, reference=Reference.load_bundled())
    comparison = result.assignments.comparison
    assert comparison.dropouts["cause"].tolist() == ["split", "split"]
    assert list(comparison.dropouts["feature"]) == list(comparison.dropouts["relative"])[::-1]
    assert comparison.missed.empty
    render_report(result, tmp_path)
    assert not (tmp_path / "missed-features.tsv").exists()
    rows = pd.read_csv(tmp_path / "unresolved.tsv", sep="\t")
    assert set(rows["Unresolved in"]) == {"crispatus", "helveticus"}


@pytest.mark.parametrize(("absorbed_abundance", "is_removable"), [(0.001, True), (0.2, False)])
def test_dropout_that_holds_much_of_another_feature_is_not_removable(
    absorbed_abundance, is_removable
):
    dropout = "a", "first", "V4", 0.007, "second", "V1-V2", 0.87, "primer mismatch", "515F", ""
    dropouts = pd.DataFrame([dropout], columns=list(DROPOUT_COLUMNS))
    unresolved = pd.DataFrame(
        [("b", "first", "a", absorbed_abundance)], columns=list(UNRESOLVED_COLUMNS)
    )
    assert len(select_removable(dropouts, unresolved)) == is_removable
    assert select_removable(dropouts, unresolved.assign(feature="a", assigned_feature="b")).empty


def test_demo_has_no_missed_taxon(v4, v12):
    tables = (
        build_table(name, to_count_frame(study.counts), to_sequence_dict(study.sequences))
        for name, study in (("v4", v4), ("v12", v12))
    )
    comparison = harmonize_tables(
        *tables, reference=Reference.load_bundled()
    ).assignments.comparison
    assert comparison.missed.empty
    assert comparison.comparability is Comparability.COMPARABLE


def test_overlap_is_bray_curtis_similarity_of_means(counts, genes):
    result = harmonize_tables(
        amplify_region("V4", counts, genes),
        amplify_region("V1-V2", simulate_counts(genes, 1), genes),
    )
    table = to_count_frame(result.counts)
    means = table.div(table.sum(axis=1), axis=0).groupby(table.index.str.startswith("V4")).mean()
    overlaps = result.assignments.comparison.batches["overlap_after"]
    assert overlaps.tolist() == pytest.approx([1 - braycurtis(*means.to_numpy())] * 2)


@pytest.mark.parametrize("study_count", [2, 4])
def test_disjoint_habitats_have_low_overlap(counts, genes, is_firmicute, study_count):
    habitats = counts.loc[:, is_firmicute], counts.loc[:, ~is_firmicute]
    regions = "V4", "V1-V2" if study_count == 2 else "V4"
    tables = (
        amplify_region(regions[n % 2], habitats[n % 2], genes, f"t{n}") for n in range(study_count)
    )
    comparison = harmonize_tables(*tables).assignments.comparison
    assert comparison.batches["overlap_after"].max() == pytest.approx(0)
    assert comparison.comparability is Comparability.LOW_OVERLAP


def test_shared_taxa_of_other_abundances_have_low_overlap(counts, genes, is_firmicute, tmp_path):
    factors = np.where(is_firmicute, 100, 1)
    result = harmonize_tables(
        amplify_region("V4", counts * factors, genes),
        amplify_region("V1-V2", counts * 100 / factors, genes),
    )
    assert "can hardly be compared" in render_report(result, tmp_path)


def test_host_reads_overlap_with_nothing(counts, genes):
    asvs = to_sequence_dict(extract_region(genes, "V4")) | {"host": generate_random_dna(250)}
    counts = counts.assign(host=19 * counts.sum(axis=1))
    result = harmonize_tables(build_table("a", counts, asvs), build_table("b", counts, asvs))
    comparison = result.assignments.comparison
    assert comparison.batches["overlap_after"].tolist() == pytest.approx([0.05, 0.05])
    assert comparison.comparability is Comparability.LOW_OVERLAP


def test_stray_sample_of_other_region_causes_no_dropout(counts, genes):
    gene = counts.columns[0]
    many_samples = pd.concat([counts.assign(**{gene: 0})] * 9, ignore_index=True)
    stray_sample = amplify_region("V1-V2", counts[:1].assign(**{gene: 10_000}), genes)
    table = concatenate_tables("all", amplify_region("V4", many_samples, genes), stray_sample)
    comparison = harmonize_tables(table).assignments.comparison
    assert comparison.missed.empty
    assert comparison.amplicons["region"].tolist() == ["V4", "V1-V2"]


def test_shorter_reads_of_one_library_cause_no_dropout(counts, genes):
    """Half of the taxa have V4 reads and the others V3-V4 reads, all in the same samples."""
    short_asvs, long_asvs = (
        to_sequence_dict(extract_region(genes, name)) for name in ("V4", "V3-V4")
    )
    asvs = {gene: (long_asvs, short_asvs)[index % 2][gene] for index, gene in enumerate(long_asvs)}
    table = build_table("mixed", counts, asvs)
    assert harmonize_tables(table).assignments.comparison.comparability is Comparability.ONE_BATCH
    comparison = harmonize_tables(
        table, amplify_region("V1-V2", counts, genes)
    ).assignments.comparison
    assert comparison.missed.empty
    assert comparison.comparability is Comparability.COMPARABLE
