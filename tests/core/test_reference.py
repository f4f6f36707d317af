from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from q2_seqembed.core.base.storage import Bundle
from q2_seqembed.core.search import compression
from q2_seqembed.core.search.classification import DEFAULT_CONFIDENCE, classify_sequences
from q2_seqembed.core.search.confidence import ConfidenceModel
from q2_seqembed.core.search.hits import find_hits
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.search.reference_sequences import ReferenceSequences
from q2_seqembed.core.search.reference_taxonomy import ReferenceTaxonomy, format_species_list
from q2_seqembed.core.search.voting import VOTING_SHORTLIST, compute_votes
from q2_seqembed.core.sequences.packed import ALPHABET, Sequences
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import CPU, mutate_sequence, pack_sequences, take_first, to_sequence_dict


@pytest.fixture(scope="module")
def species_reference(genes, taxa, encoder):
    """Two strains per species. Species 0 shares its V4 region with two others, and 1 with six."""
    sequences, lineages = {}, {}

    def add_species(sequence, source_id, epithet):
        genus = taxa[source_id].rpartition(" ")[2]
        for strain in range(2):
            sequences[f"{epithet}.{strain}"] = (
                mutate_sequence(sequence[:400], strain, strain) + sequence[400:]
            )
            lineages[f"{epithet}.{strain}"] = f"{taxa[source_id]}; {genus} {epithet}"

    one_per_genus = genes.take(~taxa[genes.ids].duplicated().to_numpy())
    for index, (source_id, sequence) in enumerate(to_sequence_dict(one_per_genus).items()):
        add_species(sequence, source_id, f"n{index}")
        for sister_index in range({0: 2, 1: 6}.get(index, 0)):
            add_species(
                mutate_sequence(sequence[:400], 20, sister_index) + sequence[400:],
                source_id,
                f"n{index}{'abcdef'[sister_index]}",
            )
    return Reference.from_sequences(
        Sequences.from_strings(sequences), pd.Series(lineages), encoder, 0, CPU
    )


def test_tied_species_are_listed(species_reference, genes, taxa, encoder):
    sources = take_first(genes, 2)
    lineages = list(taxa[sources.ids])
    species = [f"{lineage}; {lineage.rpartition(' ')[2]} n" for lineage in lineages]
    classified = classify_sequences(
        extract_region(sources, "V4"), encoder, species_reference, CPU
    ).to_taxonomy_frame(DEFAULT_CONFIDENCE)
    assert list(classified["Taxon"]) == [species[0] + "0/n0a/n0b", lineages[1]]
    classified = classify_sequences(
        extract_region(sources, "V1-V2"), encoder, species_reference, CPU
    ).to_taxonomy_frame(DEFAULT_CONFIDENCE)
    assert list(classified["Taxon"]) == [species[0] + "0", species[1] + "1"]


def vote_on_congeners(read, congeners, max_narrowing_length=np.inf):
    sequences = pack_sequences(read, *congeners)
    lineages = pd.Series([f"g__G; s__G {key}" for key in sequences.ids], sequences.ids)
    taxonomy = ReferenceTaxonomy.from_lineages(lineages, sequences.ids)
    hits = find_hits(pack_sequences(read), sequences, VOTING_SHORTLIST, CPU)
    return compute_votes(hits, taxonomy, np.ones(1), max_narrowing_length)


@pytest.mark.parametrize(
    ("edit_counts", "list_length", "is_narrowed"),
    [([1] * 4, 5, False), ([1] * 5, 1, True), ([0, 0, 1, 1, 1], 3, True), ([0] * 5, 0, True)],
)
def test_overflowing_species_list_keeps_exact_ties(genes, edit_counts, list_length, is_narrowed):
    read = next(genes.iter_strings())[520:770]
    votes = vote_on_congeners(
        read, [mutate_sequence(read, n, i) for i, n in enumerate(edit_counts)]
    )
    assert (votes.species_nodes >= 0).sum() == list_length
    assert votes.is_narrowed[0, -1] == is_narrowed


@pytest.mark.parametrize(
    ("query_length", "congener_count", "list_length"), [(600, 5, 1), (601, 5, 0), (601, 4, 5)]
)
def test_long_query_is_not_narrowed(genes, query_length, congener_count, list_length):
    read = next(genes.iter_strings())[200 : 200 + query_length]
    congeners = [mutate_sequence(read, 1, seed) for seed in range(congener_count)]
    votes = vote_on_congeners(read, congeners, max_narrowing_length=600)
    assert (votes.species_nodes >= 0).sum() == list_length


def test_narrowed_list_has_zero_confidence_without_stored_term(genes):
    read = next(genes.iter_strings())[520:770]
    votes = vote_on_congeners(read, [mutate_sequence(read, 1, seed) for seed in range(5)])
    bundle = Bundle({"weights": {"constant": [9, 9]}, "reach": [1, 1]})
    genus_confidence, species_confidence = ConfidenceModel.from_bundle(
        bundle, 2
    ).predict_confidences(votes)[0]
    assert genus_confidence > 0.99
    assert species_confidence == 0


def test_distant_query_gets_no_species(species_reference, genes, encoder):
    reads = pack_sequences(
        *(mutate_sequence(sequence, 40) for sequence in take_first(genes, 20).iter_strings())
    )
    classified = classify_sequences(reads, encoder, species_reference, CPU).to_taxonomy_frame(
        DEFAULT_CONFIDENCE
    )["Taxon"]
    assert classified.str.count(";").max() <= 5
    assert classified.str.count(";").min() >= 2


def test_loaded_reference_classifies_like_original(species_reference, v4, encoder, tmp_path):
    species_reference.save(tmp_path)
    loaded = Reference.load(tmp_path)
    assert to_sequence_dict(loaded.records.sequences) == to_sequence_dict(
        species_reference.records.sequences
    )
    expected, actual = (
        classify_sequences(v4.sequences, encoder, reference, CPU).to_taxonomy_frame(0)
        for reference in (species_reference, loaded)
    )
    pd.testing.assert_frame_equal(expected, actual)


def test_hits_include_every_near_tie(species_reference, genes):
    sequence = next(genes.iter_strings())
    relatives = [
        sequence[:520] + mutate_sequence(sequence[520:770], n % 4, n) + sequence[770:]
        for n in range(200)
    ]
    references = replace(
        species_reference.records, sequences=pack_sequences(*relatives).concatenate(genes)
    )
    (hits,) = replace(species_reference, records=references).search_hits(
        pack_sequences(sequence[520:770]), CPU
    )
    assert set(range(200)) <= set(hits.target_indices[hits.edit_counts <= 3])


def serialize_sequences(*strings):
    zeros = np.zeros(len(strings), int)
    references = ReferenceSequences(pack_sequences(*strings), zeros, zeros > 0)
    return references.to_bundle(np.random.default_rng(0).permutation(len(strings)))


@given(st.data())
def test_delta_encoding_round_trips(genes, data):
    strings = [
        next(genes.iter_strings())[: data.draw(st.sampled_from([1, 30, 255, 256, 510, 900]))]
    ]
    for _ in range(data.draw(st.integers(0, 6))):
        parent = data.draw(st.sampled_from(strings))
        start = data.draw(st.integers(0, len(parent)))
        stop = data.draw(st.integers(start, len(parent)))
        strings.append(parent[:start] + data.draw(st.text(ALPHABET)) + parent[stop:] or "A")
    assert (
        list(ReferenceSequences.from_bundle(serialize_sequences(*strings)).sequences.iter_strings())
        == strings
    )


@pytest.mark.parametrize("name", ["runs-0", "steps-0"])
def test_corrupt_edits_are_rejected(genes, name):
    bundle = serialize_sequences(*take_first(genes, 5).iter_strings())
    corrupt_bytes = np.full(len(compression.inflate_bytes(bundle.arrays[name])), 200, np.uint8)
    bundle.arrays[name] = compression.deflate_bytes(corrupt_bytes)
    with pytest.raises(ValueError, match="cannot be rebuilt"):
        ReferenceSequences.from_bundle(bundle)


@pytest.mark.parametrize(
    ("species", "expected"),
    [
        (["s__Lacto iners", "s__Lacto crispatus"], "s__Lacto crispatus/iners"),
        (["s__Lacto_iners", "s__Lacto_crispatus"], "s__Lacto_crispatus/iners"),
        (["s__iners", "s__crispatus"], "s__crispatus/iners"),
        (["s__Blautia_A luti", "s__Blautia_A obeum"], "s__Blautia_A luti/obeum"),
        (["s__Sh sonnei", "s__Esch coli", "s__Sh boydii"], "s__Esch coli/Sh boydii/sonnei"),
    ],
)
def test_species_list_omits_repeated_genus(species, expected):
    assert format_species_list(f"g__G; {name}" for name in species) == f"g__G; {expected}"


def test_placeholder_species_labels_are_dropped():
    valid_lineages = ["f__F; g__A; s__A spinosa", "f__F; g__A; s__A sp000123", "f__F", "Unassigned"]
    placeholders = ["uncultured_bacterium", "gut_metagenome", "A sp.", "A_sp._XY1"]
    lineages = valid_lineages + [f"f__F; g__A; s__{name}" for name in placeholders]
    taxonomy = ReferenceTaxonomy.from_lineages(pd.Series(lineages), np.arange(8))
    assert list(taxonomy.get_lineages(np.arange(8))) == valid_lineages + ["f__F; g__A"] * 4
    assert list(taxonomy.species_nodes >= 0) == [True] * 2 + [False] * 6


def test_incomplete_or_conflicting_reference_inputs_are_rejected(
    species_reference, genes, taxa, encoder
):
    with pytest.raises(ValueError, match="No reference_taxonomy .* headers .* have no lineage"):
        Reference.from_inputs(None, genes, None, encoder, 0, CPU)
    with pytest.raises(ValueError, match="without reference_reads"):
        Reference.from_inputs(None, None, taxa, encoder, 0, CPU)
    with pytest.raises(ValueError, match="already holds"):
        Reference.from_inputs(species_reference, genes, taxa, encoder, 0, CPU)


def test_reference_on_opposite_strand_is_rejected(species_reference, encoder):
    reverse_complements = species_reference.records.sequences.reverse_complement()
    prepared = replace(
        species_reference, records=replace(species_reference.records, sequences=reverse_complements)
    )
    with pytest.raises(ValueError, match="another marker or strand"):
        Reference.from_inputs(prepared, None, None, encoder, 0, CPU)
