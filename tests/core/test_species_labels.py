import numpy as np
import pandas as pd
import pytest

from q2_seqembed.core.search.reference_taxonomy import ReferenceTaxonomy

GENUS = "d__Bacteria; p__P; c__C; o__O; f__F; g__Bacillus"


def normalize_lineages(lineages):
    indices = np.arange(len(lineages))
    return list(ReferenceTaxonomy.from_lineages(pd.Series(lineages), indices).get_lineages(indices))


def normalize_labels(*labels):
    lineages = [f"{GENUS}; s__{label}" for label in labels]
    lineages = normalize_lineages([*lineages, "d__Bacteria; p__P; c__C; o__O; f__F; g__Weissella"])
    return [lineage.removeprefix(GENUS).removeprefix("; s__") for lineage in lineages[:-1]]


@pytest.mark.parametrize(
    "label",
    [
        *("Bacillus subtilis", "Bacillus_subtilis", "subtilis", "B. subtilis"),
        *("Bacillus_A cereus_AB", "Bacillus_A_141 cereus_C_713", "Bacillus sp000437595"),
        *("Bacillus sp. HMT 286", "sp._HMT_286", "bacterium_HMT-274", "sp. oral taxon 286"),
        *("oralis_subsp._dentisani_clade_058", "midas_s_12", "Bacillus cereus group"),
        *("Weissella confusa", "[Clostridium] innocuum", "Candidatus Foo bar", "Shigella sonnei"),
        *("Bacillus corticibacterium", "Bacillus genomosp. 1"),
    ],
)
def test_species_label_is_kept(label):
    assert normalize_labels(label) == [label]


@pytest.mark.parametrize(
    "label",
    [
        *("rumen_bacterium", "bacterium_enrichment", "anaerobic_digester", "marine sediment"),
        *("soil", "bacterium", "planctomycete_WY69", "Bacillaceae_bacterium", "Bacillus_phage"),
        *("Homo_sapiens", "Oryza sativa Japonica Group", "Zea_mays", "Candidatus_Bacillus"),
        *("Bacillus sp.", "Bacillus_sp", "Bacillus sp. XY1", "sp.", "Bacillus"),
        *("Bacillus_sp.(AB123456)", "uncultured Bacillus sp. oral taxon 12"),
    ],
)
def test_source_or_placeholder_label_is_dropped(label):
    assert normalize_labels(label, "Bacillus subtilis") == ["", "Bacillus subtilis"]


@pytest.mark.parametrize(
    "suffix",
    [
        *("(RS_GCF_00000904{}.1)", "_(NR_10278{}.2)", "(AB12345{})", "_GB_GCA_00000904{}.1"),
        *(" [location=1..150{}] [ssu_len=1500]", "_strain_DSM_1{}", "_16{}", "_subsp._x{}"),
    ],
)
def test_annotated_labels_merge_into_one_species(suffix):
    lineages = pd.Series([f"{GENUS}; s__Bacillus_subtilis{suffix.format(n)}" for n in range(3)])
    taxonomy = ReferenceTaxonomy.from_lineages(lineages, np.arange(3))
    assert list(taxonomy.get_lineages(np.arange(3))) == [f"{GENUS}; s__Bacillus_subtilis"] * 3
    assert list(taxonomy.node_sizes[taxonomy.species_nodes]) == [3] * 3


def test_numbered_series_is_kept_but_strain_numbers_are_dropped():
    series = [f"Bacillus sp. MGS-{number}" for number in range(6)]
    assert normalize_labels(*series) == series
    strains = [f"Bacillus sp. {stem}{number}" for stem in "XYZ" for number in range(6)]
    assert set(normalize_labels(*strains)) == {""}
    assert set(normalize_labels(*(f"Bacillus sp. clone {n}" for n in range(6)))) == {""}


def test_organism_name_is_dropped_from_short_silva_lineage():
    species = "Bacteria;P;C;O;F;Bacillus;Bacillus subtilis"
    lineages = [species, "Bacteria;P;C;Chloroplast;Zea mays", "Bacteria;Q;uncultured bacterium"]
    assert normalize_lineages(lineages) == [species, "Bacteria;P;C;Chloroplast", "Bacteria;Q"]
    clades = [species, "Bacteria;P;C;SAR11 clade", "Bacteria;P;C;O;F;Bacillus"]
    assert normalize_lineages(clades) == clades


@pytest.mark.parametrize("suffix", [":plas", ":mito", ":apic", ":chro", ":nucl"])
def test_pr2_organelle_suffix_is_ignored_in_species(suffix):
    genus = "".join(f"{name}{suffix};" for name in ["Eukaryota", *"ABCDEF", "Thalassiosira"])
    lineages = [f"{genus}Thalassiosira_{epithet}{suffix}" for epithet in ("pseudonana", "sp.")]
    assert normalize_lineages(lineages) == [f"{genus}Thalassiosira_pseudonana", genus[:-1]]
