"""The rules of scripts/bundled_reference, on synthetic inputs."""

import numpy as np
import pytest

from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region
from scripts.bundled_reference.chimeras import (
    detect_chimeras,
    detect_region_conflicts,
    measure_segment_distances,
)
from scripts.bundled_reference.clades import find_clade_by_name, find_clades_by_clone
from scripts.bundled_reference.genbank import is_supported, rank_conspecifics
from scripts.bundled_reference.greengenes import translate_lineages
from scripts.bundled_reference.neighbors import Placement

from ..helpers import CPU, generate_random_dna, mutate_sequence, pack_sequences

FAMILY = ("Bacteria", "P", "C", "O", "F")


def place_in_genus(genus, identity=0.99):
    return Placement((*FAMILY, genus), identity, (*FAMILY, genus), identity)


def place_near_genus(genus, identity):
    return Placement(FAMILY[:4], identity, (*FAMILY, genus), identity)


def test_greengenes_genus_needs_consensus_and_close_species():
    genera = ("Kept", "Split", "Absent", "Candidatus Wild")
    greengenes_lineages = {genus: ("Bacteria", "p", "c", "o", "f", genus) for genus in genera}
    cases = [
        *[(greengenes_lineages["Kept"], place_in_genus("Kept"), (*FAMILY, "Kept"))] * 9,
        (greengenes_lineages["Kept"], place_near_genus("Kept", 0.95), (*FAMILY, "Kept")),
        (greengenes_lineages["Kept"], place_near_genus("Kept", 0.93), FAMILY),
        (greengenes_lineages["Split"], place_in_genus("Split"), (*FAMILY, "Split")),
        (greengenes_lineages["Split"], place_in_genus("New"), (*FAMILY, "New")),
        (greengenes_lineages["Split"], place_near_genus("Split", 0.95), FAMILY),
        (greengenes_lineages["Absent"], place_near_genus("Kept", 0.85), FAMILY),
        (
            greengenes_lineages["Candidatus Wild"],
            place_near_genus("Kept", 0.85),
            (*FAMILY, "Candidatus Wild"),
        ),
        (greengenes_lineages["Kept"][:2], Placement(("Bacteria", "Q"), 0.99), None),
        (("Bacteria", "x", "Chloroplast"), Placement(FAMILY, 0.99), None),
        (("Archaea", "x"), Placement(("Archaea", "R"), 0.8), ("Archaea",)),
        (("Archaea", "x"), Placement(("Archaea", "R"), 0.95), ("Archaea", "R")),
    ]
    ncbi_lineages = {lineage: (*FAMILY, genus) for genus, lineage in greengenes_lineages.items()}
    ncbi_lineages |= {("Bacteria",): ("Bacteria",), ("Archaea",): ("Archaea",)}
    species = [(*FAMILY, genus) for genus in ("Kept", "Split", "New")] + [("Bacteria", "Q")]
    lineages, placements, expected = zip(*cases, strict=True)
    assert tuple(translate_lineages(lineages, placements, ncbi_lineages, species)) == expected


def test_chimeras_are_detected_and_novel_species_are_not():
    first_parent = generate_random_dna(1440)
    second_parent, uncultured = (
        mutate_sequence(first_parent, 90, 1),
        mutate_sequence(first_parent, 140, 2),
    )
    queries = pack_sequences(
        first_parent[:720] + second_parent[720:],
        first_parent[:1000] + uncultured[1000:],
        mutate_sequence(first_parent, 8, 3),
        uncultured,
    )
    distances = measure_segment_distances(queries, pack_sequences(first_parent, second_parent), CPU)
    assert list(detect_chimeras(distances)) == [True, True, False, False]


def test_shared_amplicon_conflicts_only_in_distant_sequence(genes):
    parent = next(genes.take(genes.ids == extract_region(genes, "V4").ids[0]).iter_strings())
    queries = pack_sequences(
        *(
            parent[:900] + mutate_sequence(parent[900:], mutation_count)
            for mutation_count in (20, 90)
        )
    )
    assert list(detect_region_conflicts(queries, pack_sequences(parent))) == [False, True]


def test_cultured_genus_takes_precedence_over_clade_name():
    greengenes_lineage, clades = (*FAMILY, "Symbiont"), {"g__Symbiont": ("Bacteria", "Clade")}
    assert find_clade_by_name(greengenes_lineage, place_near_genus("Other", 0.88), clades) == (
        "Bacteria",
        "Clade",
    )
    assert find_clade_by_name(greengenes_lineage, place_near_genus("Symbiont", 0.88), clades) == ()
    assert find_clade_by_name(greengenes_lineage, place_in_genus("Other"), clades) == ()


def test_clone_classifies_only_close_sequences_without_closer_species():
    clone = generate_random_dna(1400)
    sequences = pack_sequences(*(mutate_sequence(clone, count) for count in (50, 50, 150)))
    placements = [place_near_genus("G", identity) for identity in (0.9, 0.98, 0.8)]
    clones, clades = Sequences.from_strings({"clone": clone}), {"clone": FAMILY}
    assert find_clades_by_clone(sequences, placements, clones, clades, CPU) == {"0": FAMILY}


def test_mislabeled_strain_is_excluded_from_species():
    sequence = generate_random_dna(1400)
    strains = pack_sequences(mutate_sequence(sequence, 100), sequence, mutate_sequence(sequence, 3))
    row_indices = rank_conspecifics(strains, np.arange(3), np.array([True, False, False]))
    assert sorted(row_indices) == [1, 2]


@pytest.mark.parametrize(
    ("placement", "record_count", "has_genome", "genus_size", "expected"),
    [
        (place_in_genus("G", 0.96), 2, False, 100, True),
        (place_in_genus("G", 0.96), 1, False, 100, False),
        (place_in_genus("G", 0.995), 5, False, 100, False),
        (place_in_genus("G", 0.995), 5, False, 10, True),
        (place_in_genus("G", 0.995), 1, True, 100, True),
        (place_in_genus("Other", 0.96), 5, True, 100, False),
        (place_in_genus("Other", 0.96), 5, True, 0, False),
    ],
)
def test_genbank_species_needs_evidence(placement, record_count, has_genome, genus_size, expected):
    evidence = {"record_count": record_count, "has_genome": has_genome, "genus_size": genus_size}
    assert is_supported((*FAMILY, "G", "G alba"), placement, **evidence) == expected
