import gzip

import pytest

from q2_seqembed.core.sequences.lineages import get_taxon_name
from q2_seqembed.core.sequences.taxonomy import Taxonomy
from q2_seqembed.core.sequences.taxonomy_file import read_taxonomy_file

# `{1}` and `{2}` are the ids. The second has no class.
FILE_TEMPLATES = {
    "QIIME 2": "Feature ID\tTaxon\n#q2:types\tcategorical\n{1}\tBacteria;P;C c\n{2}\tArchaea;Q\n",
    "mothur": "{1}\tBacteria;P;C c;\n{2}\tArchaea;Q;\n",
    "mothur consensus": "OTU\tSize\tTaxonomy\n{1}\t9\tBacteria(99);P(99);C c(80);\n"
    "{2}\t8\tArchaea(99);Q(99);Q_unclassified(99);\n",
    "SINTAX": "{1}\td:Bacteria(1.0),p:P(0.9),c:C c(0.8)\t+\td:Bacteria,p:P,c:C c\n"
    "{2}\td:Archaea(1.0),p:Q(0.9),c:D(0.1)\t-\td:Archaea,p:Q\n",
    "SINTAX, no cutoff": "{1}\td:Bacteria(1.0),p:P(0.9),c:C c(0.1)\t+\n"
    "{2}\td:Archaea(1.0),p:Q(0.9)\t-\n",
    "Emu": "tax_id\tclass\tphylum\tclade\tsuperkingdom\tsubspecies\n{1}\tC c\tP\tX\tBacteria\t\n"
    "{2}\t\tQ\t\tArchaea\t\n",
    "sorted columns": ",Class,Kingdom,Phylum\n{1},C c,Bacteria,P\n{2},,Archaea,Q\n",
    "domain and kingdom": "id,Kingdom,Domain,Phylum,Class\n{1},K,Bacteria,P,C c\n{2},,Archaea,Q,\n",
    "PR2": "pr2_accession,domain,supergroup,division,subdivision,class\n{1},Bacteria,S,P,P_X,C c\n"
    "{2},Archaea,T,Q,,\n",
    "write.table": '"Kingdom" "Phylum" "Class"\n"{1}" "Bacteria" "P" "C c"\n'
    '"{2}" "Archaea" "Q" NA\n',
    "write.table, tabs": "Kingdom\tPhylum\tClass\n{1}\tBacteria\tP\tC c\n{2}\tArchaea\tQ\tNA\n",
    "write.table, lineages": "Taxon\tConfidence\n{1}\tBacteria;P;C c\t1\n{2}\tArchaea;Q\t0.9\n",
    "write.table, row numbers": "ASV\tKingdom\tPhylum\tClass\n1\t{1}\tBacteria\tP\tC c\n"
    "2\t{2}\tArchaea\tQ\tNA\n",
    "write.csv, row numbers": '"","ASV","Taxon"\n"1","{1}","Bacteria;P;C c"\n'
    '"2","{2}","Archaea;Q"\n',
    "write.csv2": '"";"Kingdom";"Phylum";"Class"\n"{1}";"Bacteria";"P";"C c"\n'
    '"{2}";"Archaea";"Q";NA\n',
    "DADA2 bootstraps": ",tax.Kingdom,tax.Phylum,tax.Class,boot.Kingdom\n{1},Bacteria,P,C c,100\n"
    "{2},Archaea,Q,NA,90\n",
    "phyloseq": ",Rank1,Rank2,Rank3\n{1},Bacteria,P,C c\n{2},Archaea,Q,NA\n",
    "ids last": "Kingdom,Phylum,Class,name\nBacteria,P,C c,{1}\nArchaea,Q,,{2}\n",
    "unquoted semicolons": "Feature ID;Taxon\n{1};Bacteria;P;C c\n{2};Archaea;Q\n",
    "title": "Taxonomy of my genus,,\n\nid,Taxon,note\n{1},Bacteria;P;C c,\n{2},Archaea;Q,x\n",
    "unnamed last column": "id\tTaxon\n{1}\tBacteria;P;C c\t0.9\n{2}\tArchaea;Q\t1\n",
    "concatenated": "id\tTaxon\n{1}\tBacteria;P;C c\nid\tTaxon\n{2}\tArchaea;Q\n{2}\tArchaea;Q\n",
    "no header, ranks": "{1}\tBacteria\tP\tC c\n{2}\tArchaea\tQ\n",
    "no header, reversed ranks": "{1}\tC c\tP\tBacteria\n{2}\t\tQ\tArchaea\n",
    "no header, count first": "{1}\t12\tBacteria;P;C c\n{2}\t7\tArchaea;Q\n",
    "no header, commas": "{1},Bacteria;P;C c\n{2},Archaea;Q\n",
    "no header, semicolons": "{1};Bacteria;P;C c\n{2};Archaea;Q\n",
    "no header, spaces": "{1} Bacteria; P; C c\n{2} Archaea; Q\n",
}


def read_names(path, rank):
    lineages = Taxonomy.from_lineages(read_taxonomy_file(path)).get_lineages_at(rank)
    return {key: lineage and get_taxon_name(lineage) for key, lineage in lineages.items()}


@pytest.mark.parametrize("ids", [("seq1", "seq2"), ("007", "12")])
@pytest.mark.parametrize("style", FILE_TEMPLATES)
def test_every_file_style_gives_same_ranks(style, ids, tmp_path):
    path = tmp_path / "TAXA.CSV"
    path.write_text(FILE_TEMPLATES[style].format(None, *ids))
    expected = {"domain": ["Bacteria", "Archaea"], "phylum": ["P", "Q"], "class": ["C c", None]}
    for rank, names in expected.items():
        assert read_names(path, rank) == dict(zip(ids, names, strict=True))


@pytest.mark.parametrize("cells", ["d:Bacteria(0.5),g:Bacillus(0.1)\t+\t", "\t\t"])
def test_sintax_row_with_empty_cutoff_column_is_unassigned(cells, tmp_path):
    path = tmp_path / "taxa.sintax"
    path.write_text(f"a\td:Bacteria(1.0),g:Bacillus(0.1000)\t+\td:Bacteria\nb\t{cells}\n")
    assert read_names(path, "domain") == {"a": "Bacteria", "b": None}
    assert read_names(path, "genus") == {"a": None, "b": None}


def test_rank_columns_with_gaps_keep_their_ranks(tmp_path):
    path = tmp_path / "taxa.tsv.gz"
    path.write_bytes(gzip.compress(b"id\tGenus\tPhylum\nseq1\tG\tP\n"))
    assert read_taxonomy_file(path).to_dict() == {"seq1": "p__P;g__G"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"id,Genus,genus\na,G,H\n", "more than one column named 'genus'"),
        (b"id,gtdb_taxonomy,ncbi_taxonomy\na,B;P,B;Q\n", "several columns of lineages"),
        (b"a\tB;P\tB;Q\nb\tB;P\tB;R\n", "no header"),
        (b"a\tX\tY\nb\tX\tZ\n", "no header"),
        (b"Kingdom,Phylum\nBacteria,P\nBacteria,Q\n", "hold the ids"),
        (b"id;Taxon;Confidence\na;Bacteria;P;0.9\nb;Bacteria;P;C;1\n", "more cells"),
        (b"a\tB;P\na\tB;Q\n", "different lineages: 'a'"),
        (b"a\t\tB\tdomain\t1\tP\tphylum\t1\nb\t\tB\tdomain\t1\tQ\tphylum\t1\n", "mixed"),
        (b">a Bacteria;P\nACGT\n", "FASTA"),
        (b"a\nb\n", "no line with an id and a lineage"),
        (b"", "no line with an id and a lineage"),
        ("a\tB;P\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_file_is_rejected_with_cause(content, cause, tmp_path):
    (tmp_path / "taxa.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"taxa.txt: .*{cause}"):
        read_taxonomy_file(tmp_path / "taxa.txt")
