import numpy as np
import pandas as pd
import pytest

from q2_seqembed.core.harmonization.consensus_taxonomy import (
    AsvTaxonomy,
    assign_consensus_taxonomy,
    is_compatible,
)
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.search.reference_taxonomy import ReferenceTaxonomy, format_species_list
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import mutate_sequence, to_sequence_dict
from .studies import (
    amplify_region,
    build_table,
    get_assignments,
    harmonize_tables,
    load_species,
    simulate_counts,
)

EPITHETS = np.array(list("abcdefghijkxy"), object)
LINEAGES = [f"f__F; g__{'H' if name in 'xy' else 'G'}; s__G {name}" for name in EPITHETS]
NAMES = ReferenceTaxonomy.from_lineages(pd.Series(LINEAGES, EPITHETS), EPITHETS)
COMMUNITY = ("Bacteroides ovatus", "Escherichia coli")


def build_taxonomy(species_lists):
    """An ASV for each string of epithets. An empty one stops at the genus G."""
    species = np.full((len(species_lists), 5), -1)
    lineages = np.full(len(species_lists), "f__F; g__G", object)
    for index, epithets in enumerate(species_lists):
        if epithets:
            nodes = NAMES.species_nodes[np.isin(EPITHETS, list(epithets))]
            species[index, : len(nodes)] = nodes
            lineages[index] = format_species_list(NAMES.taxonomy.lineages[nodes])
    return AsvTaxonomy(lineages, np.tile([1, 0.9, 0.7], (len(species_lists), 1)), species)


@pytest.mark.parametrize(
    ("species_lists", "expected", "confidence"),
    [
        (["a", "a"], "f__F; g__G; s__G a", 0.7),
        (["abc", "a"], "f__F; g__G; s__G a/b/c", 0.7),
        (["a", "b"], "f__F; g__G; s__G a/b", 0.7),
        (["abc", "def"], "f__F; g__G; s__G a/b/c/d/e/f", 0.7),
        (["abcde", "fghij", "k"], "f__F; g__G", 0.9),
        (["", "a"], "f__F; g__G", 0.9),
        (["a", "x"], "f__F", 1),
    ],
)
def test_consensus_is_union_or_common_ancestor(species_lists, expected, confidence):
    # The last ASV is not informative.
    taxonomy = build_taxonomy([*species_lists, "y"])
    is_informative = np.arange(len(species_lists) + 1) < len(species_lists)
    features, weights = np.zeros(len(is_informative), int), np.ones(len(is_informative))
    consensus = assign_consensus_taxonomy(taxonomy, features, is_informative, weights, NAMES)
    assert consensus.to_numpy().tolist() == [[expected, confidence]]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("a", "", True), ("ab", "bc", True), ("a", "b", False), ("x", "", False)],
)
def test_lineage_compatibility(first, second, expected):
    assert is_compatible(*build_taxonomy([first, second]).lineages) == expected


@pytest.mark.parametrize("sample_count", [1, 12])
@pytest.mark.parametrize(
    ("commensal", "pathogen"),
    [
        ("Streptococcus mitis", "Streptococcus pneumoniae"),
        ("Mycobacterium marinum", "Mycobacterium tuberculosis"),
        ("Staphylococcus aureus", "Staphylococcus epidermidis"),
    ],
)
def test_study_does_not_borrow_species(commensal, pathogen, sample_count):
    genes = load_species(commensal, pathogen, *COMMUNITY)
    counts = simulate_counts(genes)
    v4 = amplify_region("V4", counts.drop(columns=pathogen), genes)
    v12 = amplify_region("V1-V2", counts.drop(columns=commensal)[:sample_count], genes)
    result = harmonize_tables(v4, v12, reference=Reference.load_bundled())
    for table, species in ((v4, commensal), (v12, pathogen)):
        genus, epithet = species.split()
        asvs = get_assignments(result, table)
        asv = asvs[asvs["Taxon"].str.contains(genus)]
        (taxon,) = result.taxonomy.loc[asv["harmonized_feature"], "Taxon"]
        assert taxon.endswith(f"g__{genus}") or epithet in taxon


def test_pathogen_of_one_sample_is_not_hidden_and_finest_region_is_suggested():
    commensal, pathogen = "Staphylococcus epidermidis", "Staphylococcus aureus"
    genes = load_species(commensal, pathogen, *COMMUNITY)
    counts = pd.concat([simulate_counts(genes)] * 10, ignore_index=True)
    counts[commensal], counts[pathogen] = 1000, 0
    counts.loc[0, [commensal, pathogen]] = 0, 100
    v12 = amplify_region("V1-V2", counts, genes)
    result = harmonize_tables(
        amplify_region("V4", counts, genes), v12, reference=Reference.load_bundled()
    )
    asvs = get_assignments(result, v12)
    pathogen_row, commensal_row = (
        result.taxonomy.loc[asvs["harmonized_feature"][asvs["Taxon"].str.contains(epithet)].item()]
        for epithet in ("aureus", "epidermidis")
    )
    assert pathogen_row["Taxon"].endswith("g__Staphylococcus") or "aureus" in pathogen_row["Taxon"]
    assert "epidermidis" in commensal_row["Most Likely Species"]


@pytest.mark.parametrize(("variant_count", "expected_feature_count"), [(2, 1), (50, 2), (900, 1)])
def test_minor_divergent_asv_leaves_feature_its_species(variant_count, expected_feature_count):
    """At 0.2% the variant does not count, at 5% it is split off, and at 47% the name gives way."""
    species = "Lactobacillus iners"
    asv = to_sequence_dict(extract_region(load_species(species), "V4"))[species]
    counts = pd.DataFrame({"main": [1000] * 6, "variant": variant_count})
    table = build_table("a", counts, {"main": asv, "variant": mutate_sequence(asv, 7)})
    result = harmonize_tables(table, reference=Reference.load_bundled())
    assert result.assignments.inputs["Taxon"].str.endswith(species).sum() == 1
    assert len(result.taxonomy) == expected_feature_count
    assert result.taxonomy["Taxon"].iloc[0].endswith(species) == (variant_count < 900)
