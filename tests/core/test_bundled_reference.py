import hashlib
import re

import numpy as np
import pandas as pd
import pytest

from benchmarks import data
from benchmarks.taxonomy_external import match_species_to_asvs
from q2_seqembed.core.alignment.exact import align_pairs
from q2_seqembed.core.search.classification import DEFAULT_CONFIDENCE, classify_sequences
from q2_seqembed.core.search.reference import BUNDLED_REFERENCE_DIRECTORY, Reference
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.sequences.taxonomy import get_taxon_name

from ..helpers import CPU, mutate_sequence, needs_gold, needs_shared, pack_sequences


@pytest.fixture(scope="module")
def bundled_reference():
    return Reference.load_bundled()


@pytest.fixture(scope="module")
def lineages(bundled_reference):
    return pd.Series(
        bundled_reference.labels.get_lineages(np.arange(len(bundled_reference.records))),
        bundled_reference.records.ids,
    )


@pytest.fixture(scope="module")
def classify_taxa(bundled_reference, encoder):
    return lambda sequences: classify_sequences(
        sequences, encoder, bundled_reference, CPU
    ).to_taxonomy_frame(DEFAULT_CONFIDENCE)["Taxon"]


def extract_genera(taxa):
    return taxa.str.extract("g__([^;]+)")[0]


def load_v4(database, lineage_pattern):
    sequences, lineages = data.load_reference_database(database)
    return extract_region(sequences.take(lineages.str.contains(lineage_pattern).to_numpy()), "V4")


def test_size_and_fingerprint_match_card():
    assert sum(path.stat().st_size for path in BUNDLED_REFERENCE_DIRECTORY.rglob("*.*")) <= 12e6
    manifests = b"".join(
        path.read_bytes() for path in sorted(BUNDLED_REFERENCE_DIRECTORY.glob("*/manifest.json"))
    )
    readme = (BUNDLED_REFERENCE_DIRECTORY.parent / "README.md").read_text(encoding="utf-8")
    assert f"`{hashlib.sha256(manifests).hexdigest()[:16]}`" in readme


def test_every_rank_has_prefix_and_name(lineages):
    pattern = (
        "d__(Bacteria|Archaea)" + "".join(f"(; {rank}__[^;/]+" for rank in "pcofgs") + ")?" * 6
    )
    assert lineages.drop_duplicates().str.fullmatch(pattern).all()


def test_species_resolution_depends_on_region(bundled_reference, classify_taxa):
    sequence = bundled_reference.records.take(bundled_reference.records.ids == "NR_041800.1")
    v4, v12 = (
        classify_taxa(extract_region(sequence, region)).iloc[0] for region in ("V4", "V1-V2")
    )
    assert "; g__Lactobacillus; s__Lactobacillus acidophilus/crispatus/gallinarum" in v4
    assert v12.endswith("; g__Lactobacillus; s__Lactobacillus crispatus")


@pytest.mark.parametrize(
    "group",
    [
        *("Chloroplast", "Mitochondria", "Archaea", "Pelagibacterales"),
        *("SAR86", "SUP05", "SAR116", "SAR324", "SAR202", "Udaeobacter"),
    ],
)
def test_filterable_groups_keep_their_name(bundled_reference, lineages, classify_taxa, group):
    reads = extract_region(
        bundled_reference.records.take(lineages.str.contains(group).to_numpy()), "V4"
    )
    unambiguous = [read for read in reads.iter_strings() if set(read) <= set("ACGT")]
    mutated = [mutate_sequence(read, 3, seed) for seed, read in enumerate(unambiguous)]
    taxa = classify_taxa(pack_sequences(*mutated[:: len(mutated) // 40 + 1]))
    # The symbionts within SUP05 have NCBI's lineage, which lacks the clade.
    assert taxa.str.contains(group).mean() > (0.75 if group == "SUP05" else 0.9)


def test_genera_match_gold_set(classify_taxa, genes, taxa):
    """The gold set's names are of 2010, and these genera have kept their species."""
    stable_genera = ("Streptococcus", "Enterococcus", "Neisseria", "Acinetobacter")
    expected = taxa[genes.ids].map(get_taxon_name)
    actual = classify_taxa(
        extract_region(genes.take(expected.isin(stable_genera).to_numpy()), "V3-V4")
    )
    assert len(actual) > 10
    assert (extract_genera(actual) == expected[actual.index]).all()


@pytest.mark.parametrize("genus", ["Flavobacterium", "Methanothrix", "Prevotella", "Nitrospira"])
def test_uncultured_members_of_cultured_genus_are_close_to_its_species(
    bundled_reference, lineages, genus
):
    species_indices = np.flatnonzero(lineages.str.contains(f"g__{genus}; s__"))
    uncultured_indices = np.flatnonzero(lineages.str.endswith(f"g__{genus}"))[:25]
    sequences = bundled_reference.records.sequences
    pairs = (
        np.repeat(uncultured_indices, len(species_indices)),
        np.tile(species_indices, len(uncultured_indices)),
    )
    identities = align_pairs(sequences, sequences, *pairs).identity.reshape(
        len(uncultured_indices), -1
    )
    assert identities.max(axis=1).min() >= 0.945


@needs_gold
@pytest.mark.parametrize(
    "species",
    [
        *("Treponema pallidum", "Mycobacterium leprae", "Methanobrevibacter smithii"),
        *("Methanospirillum hungatei", "Dorea formicigenerans"),
    ],
)
def test_species_missing_from_refseq_are_classified(classify_taxa, species):
    accession = re.search(rf"^>(\S+).*{species}", data.GOLD_SET_PATH.read_text(), re.MULTILINE)[1]
    sequences = read_fasta(data.GOLD_SET_PATH)
    taxon = classify_taxa(sequences.take(sequences.ids == accession)).iloc[0]
    genus, epithet = species.split()
    assert re.search(f"s__{genus} .*{epithet}", taxon)


@needs_shared
@pytest.mark.parametrize("genus", ["Methanospirillum", "Methanoregula", "Methanosphaera"])
def test_archaea_get_correct_genus_or_none(classify_taxa, genus):
    genera = extract_genera(classify_taxa(load_v4("rdp_trainset19", f";{genus}$")))
    assert set(genera.dropna()) == {genus}


@needs_shared
def test_uncultured_marine_clades_get_no_cultured_genus(classify_taxa):
    taxa = classify_taxa(load_v4("silva_v138_2_seed", "NS[4579]_marine_group|SAR86"))
    assert len(taxa) > 10
    assert extract_genera(taxa).isna().all()


@needs_shared
def test_real_asvs_of_common_gut_species_are_classified(classify_taxa):
    matches, sequences = match_species_to_asvs()
    asvs = matches["asv"][["Ruminococcus bromii", "Eubacterium rectale"]]
    taxa = classify_taxa(sequences.take(pd.Index(sequences.ids).get_indexer(asvs)))
    assert "s__Ruminococcus bromii" in taxa.iloc[0]
    assert "s__Agathobacter rectalis" in taxa.iloc[1]


@needs_gold
def test_full_length_query_with_many_near_ties_ends_at_genus(classify_taxa):
    """One edit would pick the wrong species for E. coli HS and for B. subtilis 168."""
    expected = {"7000004128537908": "Escherichia", "7000004128191405": "Bacillus"}
    sequences = read_fasta(data.GOLD_SET_PATH)
    taxa = classify_taxa(sequences.take(np.isin(sequences.ids, list(expected))))
    assert taxa.map(get_taxon_name).to_dict() == expected
