"""Taxonomic classification with references in their publishers' file formats."""

import numpy as np
import pandas as pd
import pytest

from q2_seqembed import classify_taxonomy, harmonize, load_demo
from q2_seqembed.core.search.organelles import find_organelle_candidates
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.sequences.taxonomy import RANKS

from ..helpers import generate_random_dna, mutate_sequence, pack_sequences, to_sequence_dict


@pytest.fixture(scope="module")
def reference(genes, taxa):
    """One sequence for each of 30 genera, and its taxon names at seven ranks."""
    sequences = genes.take(np.flatnonzero(~taxa[genes.ids].duplicated())[:30])
    rank_names = {sequence_id: taxa[sequence_id].split("; ") for sequence_id in sequences.ids}
    rank_names = {
        sequence_id: [*lineage_names, f"{lineage_names[-1]} albus"]
        for sequence_id, lineage_names in rank_names.items()
        if len(lineage_names) == 6
    }
    return {
        sequence_id: to_sequence_dict(sequences)[sequence_id] for sequence_id in rank_names
    }, rank_names


@pytest.fixture(scope="module")
def queries(genes, reference):
    return {
        sequence_id: asv
        for sequence_id, asv in to_sequence_dict(extract_region(genes, "V4")).items()
        if sequence_id in reference[0]
    }


def classify_to_dict(*arguments):
    return classify_taxonomy(*arguments, threads=1)["Taxon"].to_dict()


def write_fasta_records(path, records):
    path.write_text("".join(f">{header}\n{sequence}\n" for header, sequence in records))
    return path


def test_dada2_training_set_needs_no_taxonomy(reference, queries, tmp_path):
    sequences, rank_names = reference
    records = [
        (
            f"{';'.join(rank_names[sequence_id])}(RS_GCF_00000000{copy_number}.1);",
            mutate_sequence(sequence[:400], 2, copy_number) + sequence[400:],
        )
        for sequence_id, sequence in sequences.items()
        for copy_number in (1, 1, 2)
    ]
    taxa = classify_to_dict(queries, write_fasta_records(tmp_path / "train.fa", records))
    assert taxa == {sequence_id: ";".join(rank_names[sequence_id]) for sequence_id in queries}


def test_emu_database_is_read_by_taxon_id(reference, queries, tmp_path):
    sequences, rank_names = reference
    records = [
        (f"{number}:emu_db:1", sequences[sequence_id])
        for number, sequence_id in enumerate(sequences)
    ]
    table = pd.DataFrame(list(rank_names.values()), columns=["superkingdom", *RANKS[1:]])
    table.iloc[:, ::-1].to_csv(tmp_path / "taxonomy.tsv", sep="\t", index_label="tax_id")
    fasta_path = write_fasta_records(tmp_path / "species_taxid.fasta", records)
    taxa = classify_to_dict(queries, fasta_path, tmp_path / "taxonomy.tsv")
    assert taxa == {sequence_id: ";".join(rank_names[sequence_id]) for sequence_id in queries}


def test_nine_ranks_list_tied_species(reference, queries):
    sequences, rank_names = reference
    lineages = {
        sequence_id: ";".join([lineage_names[0], "S", lineage_names[1], "S_X", *lineage_names[2:]])
        for sequence_id, lineage_names in rank_names.items()
    }
    sister_sequences = {
        f"{sequence_id}.sister": mutate_sequence(dna[:400], 20) + dna[400:]
        for sequence_id, dna in sequences.items()
    }
    lineages |= {
        f"{sequence_id}.sister": lineages[sequence_id].replace("albus", "brevis")
        for sequence_id in sequences
    }
    taxa = classify_to_dict(queries, sequences | sister_sequences, lineages)
    assert taxa == {sequence_id: f"{lineages[sequence_id]}/brevis" for sequence_id in queries}


def test_numbered_taxon_is_not_named_after_neighbor(reference, queries):
    sequences, rank_names = reference
    lineages = {
        sequence_id: ";".join(lineage_names) for sequence_id, lineage_names in rank_names.items()
    }
    sequence_id = next(iter(queries))
    asv = mutate_sequence(queries[sequence_id], 1)
    numbered = {"numbered": sequences[sequence_id].replace(queries[sequence_id], asv)}
    lineage = lineages[sequence_id].replace("albus", "sp. HMT 286")
    taxa = classify_to_dict({"asv": asv}, sequences | numbered, lineages | {"numbered": lineage})
    assert "HMT 286" in taxa["asv"]


@pytest.mark.parametrize("has_prefixes", [False, True])
def test_organelles_are_labeled_if_reference_has_none(reference, has_prefixes):
    bundled = Reference.load_bundled()
    bundled_lineages = pd.Series(bundled.labels.get_lineages(np.arange(len(bundled.records))))
    chloroplasts, mitochondria, cyanobacteria = (
        bundled.records.take(np.flatnonzero(bundled_lineages.str.contains(name))[:9])
        for name in ("o__Chloroplast", "f__Mitochondria", "g__Prochlorococcus")
    )
    sequences, rank_names = reference
    rank_names = rank_names | dict.fromkeys(cyanobacteria.ids, ("Bacteria", "Cyanobacteriota"))
    first_id = next(iter(sequences))
    rank_names[first_id] = [*rank_names[first_id][:5], "Midichloria", "Midichloria mitochondrii"]
    template, separator = ("{}__{}", "; ") if has_prefixes else ("{1}", ";")
    lineages = {
        sequence_id: separator.join(map(template.format, "dpcofgs", lineage_names))
        for sequence_id, lineage_names in rank_names.items()
    }
    groups = {"o__Chloroplast": chloroplasts, "f__Mitochondria": mitochondria}
    groups["p__Cyanobacteriota"] = cyanobacteria
    queries, expected = {}, {}
    for name, group in groups.items():
        asvs = to_sequence_dict(extract_region(group, "V4"))
        assert asvs
        queries |= asvs
        lineage = f"d__Bacteria; {name}" if has_prefixes else f"Bacteria;{name[3:]}"
        expected |= dict.fromkeys(asvs, lineage)
    assert (
        classify_to_dict(queries, sequences | to_sequence_dict(cyanobacteria), lineages) == expected
    )


def test_other_marker_is_no_organelle_candidate(queries):
    sequences = pack_sequences(generate_random_dna(250), next(iter(queries.values())))
    lineages = np.array([["Bacteria;Cyanobacteriota"]] * 2, object)
    assert list(find_organelle_candidates(sequences, lineages)) == [1]


def test_harmonize_matches_annotated_fasta_headers(reference, tmp_path):
    table = load_demo("v4")[0].iloc[:10]
    feature_ids = [f"Zotu{number}" for number in range(table.shape[1])]
    records = zip(
        [f"{sequence_id};size=9;" for sequence_id in feature_ids], table.columns, strict=True
    )
    fasta_path = write_fasta_records(tmp_path / "zotus.fasta", records)
    custom_reference = (
        reference[0],
        {
            sequence_id: ";".join(lineage_names)
            for sequence_id, lineage_names in reference[1].items()
        },
    )
    result = harmonize(
        table.set_axis(feature_ids, axis=1), fasta_path, *custom_reference, threads=1
    )
    expected = harmonize(table, None, *custom_reference, threads=1)
    pd.testing.assert_frame_equal(result.table, expected.table)
