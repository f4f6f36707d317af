import pandas as pd
import pytest

from q2_seqembed.core.sequences.fasta import parse_fasta, read_fasta, read_reference_fasta
from q2_seqembed.core.sequences.headers import extract_header_lineages, get_headers, match_taxonomy
from q2_seqembed.core.sequences.taxonomy import Taxonomy, get_taxon_name

from ..helpers import to_counts, to_sequence_dict

HEADER_TEMPLATES = {
    "DADA2": "Bacteria;P;C c;",
    "DADA2, other top taxon": "Amoebozoa;P;C c;",
    "DADA2, UNITE": "Fungi_sp|AB{}|SH1.10FU|reps|k__Fungi;p__P;c__C c",
    "SINTAX": "AB{};tax=d:Bacteria,p:P,c:C c;",
    "SINTAX with size": "AB{};size=3;tax=d:Bacteria,p:P,c:C c;seqs=2;",
    "SILVA": "AB{}.1.1500 Bacteria;P;C c",
    "GTDB": "RS_GCF_{}.1~NZ_1.1 d__Bacteria;p__P;c__C c [locus_tag=NZ_1.1] [location=1..1500]",
    "mothur": "AB{}.Unc1\t100\tBacteria;P;C c;",
    "RDP": "AB{}|S001\tRoot;Bacteria;P;C c",
    "rank words": "AJ{}\tGenus name\tdomain__Bacteria; phylum__P; class__C c",
    "capitalized rank words": "AJ{} Kingdom__Bacteria;Phylum__P;Class__C c",
    "PR2": "AB{}.1.1740_U|18S_rRNA|nucleus||Eukaryota|P|C c",
    "id, then semicolon": "AB{};d__Bacteria;p__P;c__C c",
}


def parse_headers(*headers):
    bases = ["A", "C", "G"]
    return parse_fasta(
        line for header, base in zip(headers, bases, strict=False) for line in (f">{header}", base)
    )


@pytest.mark.parametrize("style", HEADER_TEMPLATES)
def test_every_header_style_gives_same_lineage(style, tmp_path):
    path = tmp_path / "reference.fasta"
    path.write_text("".join(f">{HEADER_TEMPLATES[style].format(n)}\nACGT\n" for n in range(3)))
    taxonomy = Taxonomy.from_lineages(extract_header_lineages(read_reference_fasta(path)))
    assert list(taxonomy.get_lineages_at("phylum").map(get_taxon_name)) == ["P"] * 3
    assert list(taxonomy.get_deepest_lineages("species").map(get_taxon_name)) == ["C c"] * 3


def test_repeated_header_is_rejected_outside_references(tmp_path):
    (tmp_path / "query.fasta").write_text(">Bacteria;P;\nACGT\n" * 2)
    with pytest.raises(ValueError, match="more than once"):
        read_fasta(tmp_path / "query.fasta")


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        (["a Bacteria;P", "b Bacillus subtilis"], "1 of the 2 headers .* 'b Bacillus subtilis'"),
        (["Zotu1;size=3;", "Zotu2;size=1;"], "2 of the 2 headers"),
        (["AB1;Amoebozoa;P;", "AB2;Amoebozoa;P;"], "ambiguous whether that is an id"),
    ],
)
def test_headers_without_clear_lineage_are_rejected(headers, cause):
    with pytest.raises(ValueError, match=cause):
        extract_header_lineages(parse_headers(*headers))


@pytest.mark.parametrize(
    ("header", "feature_id"),
    [
        ("Otu{};size=80;", "Otu{}"),
        ("Otu{};size=80", "Otu{}"),
        ("centroid=Otu{};seqs=2;size=80", "Otu{}"),
        ("M001_{0}\tOtu{0}|80|gut-skin", "Otu{}"),
        ("Otu{}|80", "Otu{}"),
        ("{} gut", "{} gut"),
        ("Otu{};size=80;", "Otu{};size=80;"),
    ],
)
def test_annotated_header_matches_feature_id(header, feature_id):
    sequences = parse_headers(*map(header.format, (1, 2, 3)))
    feature_ids = [feature_id.format(number) for number in (2, 1)]
    counts = to_counts(pd.DataFrame(1, ["sample"], feature_ids))
    assert to_sequence_dict(counts.select_feature_sequences(sequences)) == dict(
        zip(feature_ids, "CA", strict=True)
    )


def test_two_headers_with_one_feature_id_are_rejected():
    counts = to_counts(pd.DataFrame(1, ["sample"], ["Otu1"]))
    with pytest.raises(ValueError, match="all have the feature id 'Otu1'"):
        counts.select_feature_sequences(parse_headers("Otu1;size=2", "Otu1;size=3"))
    with pytest.raises(ValueError, match="Pass the table to embed-sequences"):
        counts.require_features(pd.Index(["Otu1;size=2"]))


@pytest.mark.parametrize(
    ("headers", "taxonomy_ids", "expected"),
    [
        (["7:emu_db:1", "7:emu_db:2", "9:emu_db:3"], ["9", "7"], "YYX"),
        (["GCF_1.1~NZ_1", "GCF_1.1~NZ_2", "GCF_2.1~NZ_3"], ["GCF_1.1", "GCF_2.1"], "XXY"),
        (["a;size=1", "b;size=2"], ["b", "a"], "YX"),
        (["a", "b"], ["b;size=2", "a;size=1"], "YX"),
        (["a note", "b note"], ["b note", "a note"], "YX"),
    ],
)
def test_taxonomy_matches_annotated_ids(headers, taxonomy_ids, expected):
    sequences = parse_headers(*headers)
    taxa = pd.Series(["X", "Y"], taxonomy_ids)
    matched = match_taxonomy(taxa, pd.Index(sequences.ids), get_headers(sequences))
    assert matched.to_dict() == dict(zip(sequences.ids, expected, strict=True))
