import pandas as pd
import pytest

from q2_seqembed.core.sequences.taxonomy import RANKS, Taxonomy, get_taxon_name

PLAIN_LINEAGES = [
    ["Bacteria", "Bacillota", "Bacilli", "Bacillales", "Bacillaceae", "Bacillus", "B. subtilis"],
    ["Bacteria", "Bacillota", "Bacilli", "Bacillales", "Bacillaceae", "Bacillus"],
    ["Bacteria", "SAR324 clade(Marine group B)", "C", "O", "Group (2)", "G (strains A, B)"],
    ["Bacteria", "Chloroflexota", "C", "O", "F", "Dehalobium", "1,2-dichloroethane degrader"],
    ["Archaea", "Thermoproteota", "Nitrososphaeria"],
    ["Bacteria"],
]
KINGDOMS = ["Bacillati", "Bacillati", "Incertae Sedis", "Bacillati", "Thermoproteati", None]


def add_prefixes(names, pattern):
    return [pattern.format(rank[0], name) for rank, name in zip(RANKS, names, strict=False)]


def insert_kingdom(names, row, pattern="{}"):
    return [names[0], pattern.format(KINGDOMS[row]), *names[1:]] if KINGDOMS[row] else names


def pad_with_unclassified(names):
    return names + [f"{names[-1]}_unclassified"] * (6 - len(names))


LINEAGE_FORMATTERS = {
    "plain": lambda names, row: ";".join(names),
    "SILVA 144": lambda names, row: ";".join(insert_kingdom(names, row)) + ";",
    "SILVA 144, prefixed": lambda names, row: "; ".join(
        insert_kingdom(add_prefixes(names, "{}__{}"), row, "k__{}")
    ),
    "SILVA 144, from the root": lambda names, row: ";".join(["Root", *insert_kingdom(names, row)]),
    "mothur": lambda names, row: "".join(
        f"{name}({100 - row});" for name in pad_with_unclassified(names)
    ),
    "bars": lambda names, row: "|".join(names),
    "MetaPhlAn": lambda names, row: "|".join(add_prefixes(names, "{}__{}")).replace("d__", "k__"),
    "commas": lambda names, row: ",".join(names),
    "commas and spaces": lambda names, row: ", ".join(names),
    "SINTAX": lambda names, row: ",".join(add_prefixes(names, "{}:{}(0.98)")) + ";",
    "reversed": lambda names, row: ";".join(names[::-1]),
    "reversed, prefixed": lambda names, row: ";".join(add_prefixes(names, "{}__{}")[::-1]),
    "sorted, prefixed": lambda names, row: ";".join(sorted(add_prefixes(names, "{}__{}"))),
    "BLCA": lambda names, row: "".join(
        f"{rank}:{name};" for rank, name in reversed(list(zip(RANKS, names, strict=False)))
    ).replace("domain:", "superkingdom:"),
    "RDP": lambda names, row: (
        "Root;rootrank;"
        + "".join(f'"{name}";{rank};' for rank, name in zip(RANKS, names, strict=False))
    ),
    "MGnify": lambda names, row: ";".join(
        [f"sk__{names[0]}", "k__", *add_prefixes(names, "{}__{}")[1:]]
    ),
    "mixed": lambda names, row: ",|;"[row % 3].join(names),
}


@pytest.mark.parametrize("style", LINEAGE_FORMATTERS)
def test_every_lineage_style_gives_same_names(style):
    taxonomy = Taxonomy.from_lineages(
        pd.Series(
            [LINEAGE_FORMATTERS[style](names, row) for row, names in enumerate(PLAIN_LINEAGES)]
        )
    )
    for depth, rank in enumerate(RANKS):
        actual = [lineage and get_taxon_name(lineage) for lineage in taxonomy.get_lineages_at(rank)]
        assert actual == [names[depth] if depth < len(names) else None for names in PLAIN_LINEAGES]
    assert taxonomy.get_lineages_at("genus").nunique() == 3


def test_name_with_comma_or_number_is_not_split():
    taxa = pd.Series(["B;Clade(1);Group A, B", "Bacteria, mixed", "B|P|Group C,D"])
    taxonomy = Taxonomy.from_lineages(taxa)
    assert list(taxonomy.get_deepest_lineages("class")) == [taxa[0], taxa[1], "B;P;Group C,D"]


def test_phylum_without_kingdom_keeps_its_rank():
    taxa = pd.Series(["Bacteria;Bacillati;Bacillota;C;O;F;G", "Bacteria;Candidatus Poribacteria;C"])
    assert list(Taxonomy.from_lineages(taxa).get_lineages_at("phylum").map(get_taxon_name)) == [
        "Bacillota",
        taxa[1].split(";")[1],
    ]


def test_missing_lineage_has_no_genus():
    assert (
        Taxonomy.from_lineages(pd.Series(["Unassigned", None, ""]))
        .get_lineages_at("genus")
        .isna()
        .all()
    )


STANDARD_NAMES = "Bacteria;Firmicutes;Bacilli;Bacillales;Bacillaceae;Bacillus;Bacillus subtilis"


@pytest.mark.parametrize(
    "lineage",
    [
        "Bacteria;Bacteria;Firmicutes;Bacilli;Bacillales;Bacillaceae;Bacillus;Bacillus subtilis",
        "Bacteria;Terrabacteria;Firmicutes;Firmicutes_X;Bacilli;Bacillales;Bacillaceae;Bacillus;"
        "Bacillus subtilis",
        "Bacteria;Firmicutes;Bacilli;Bacillidae;Bacillales;Bacillineae;Bacillaceae;Bacillus;"
        "Bacillus subtilis",
        "cellular organisms;Bacteria;Terrabacteria group;Firmicutes;Bacilli;Bacillales;Bacillaceae;"
        "Bacillus;Bacillus subtilis",
        f"{STANDARD_NAMES};Bacillus subtilis subsp. spizizenii",
        "k:Bacteria,d:Terrabacteria,p:Firmicutes,c:Bacilli,o:Bacillales,f:Bacillaceae,g:Bacillus,"
        "s:Bacillus subtilis",
    ],
    ids=["doubled domain", "PR2", "subclass and suborder", "NCBI", "subspecies", "PR2 for SINTAX"],
)
def test_extra_ranks_do_not_shift_standard_ranks(lineage):
    taxonomy = Taxonomy.from_lineages(pd.Series([lineage]))
    assert (
        ";".join(get_taxon_name(taxonomy.get_lineages_at(rank)[0]) for rank in RANKS)
        == STANDARD_NAMES
    )


def test_truncated_lineage_takes_offset_of_complete_lineages():
    taxa = pd.Series(["Eukaryota;TSAR;A;A_X;C;O;F;G;G_sp.", "Eukaryota;Obazoa;B;B_X;D;P;H;K"])
    assert list(Taxonomy.from_lineages(taxa).get_lineages_at("genus").map(get_taxon_name)) == [
        "G",
        "K",
    ]
    assert list(Taxonomy.from_lineages(taxa).get_lineages_at("phylum").map(get_taxon_name)) == [
        "A",
        "B",
    ]


@pytest.mark.parametrize("omitted_rank", ["domain", "class", "family"])
def test_omitted_rank_does_not_shift_other_ranks(omitted_rank):
    expected = dict(zip(RANKS, STANDARD_NAMES.split(";"), strict=True)) | {omitted_rank: None}
    taxonomy = Taxonomy.from_lineages(pd.Series([";".join(filter(None, expected.values()))]))
    lineages = {rank: taxonomy.get_lineages_at(rank)[0] for rank in RANKS}
    assert {rank: text and get_taxon_name(text) for rank, text in lineages.items()} == expected


@pytest.mark.parametrize("name", ["Clostridia bacterium", "Clostridia sp.", "Clostridia_or"])
def test_placeholder_name_is_not_parsed_as_species(name):
    taxonomy = Taxonomy.from_lineages(pd.Series([f"Bacteria;Firmicutes;Clostridia;{name}"]))
    assert taxonomy.get_lineages_at("class")[0] == "Bacteria;Firmicutes;Clostridia"


def test_lineage_with_repeated_rank_is_rejected():
    with pytest.raises(ValueError, match="rank prefix twice"):
        Taxonomy.from_lineages(pd.Series(["d__B;p__P;c__C;d__B;p__Q"]))


@pytest.mark.parametrize("suffix", [":plas", ":mito", ":apic", ":chro", ":nucl"])
@pytest.mark.parametrize("name_count", [8, 9])
def test_pr2_organelle_suffix_does_not_shift_ranks(suffix, name_count):
    names = [
        *("Eukaryota", "TSAR", "Stramenopiles", "Gyrista", "Mediophyceae", "Thalassiosirales"),
        *("Thalassiosiraceae", "Thalassiosira", "Thalassiosira_pseudonana"),
    ]
    taxonomy = Taxonomy.from_lineages(
        pd.Series([";".join(name + suffix for name in names[:name_count])])
    )
    assert get_taxon_name(taxonomy.get_lineages_at("order")[0]) == f"Thalassiosirales{suffix}"
    assert get_taxon_name(taxonomy.get_lineages_at("genus")[0]) == f"Thalassiosira{suffix}"


@pytest.mark.parametrize(
    ("lower_names", "family"),
    [
        ("Bacillales;Bacillaceae 1", "Bacillaceae 1"),
        ("Bacillales;Incertae Sedis XI", "Incertae Sedis XI"),
        ("Bacillales;Bacillineae;Incertae Sedis XI", "Incertae Sedis XI"),
        ("Bacillidae;Bacillales;Bacillaceae 1", "Bacillaceae 1"),
        ("Bacillidae;Bacillales;Bacillaceae_2", "Bacillaceae_2"),
    ],
)
def test_rdp_lineages_of_mixed_depth_keep_their_ranks(lower_names, family):
    lineages = [
        f"Root;Bacteria;Firmicutes;Bacilli;{lower_names};Bacillus",
        "Root;Bacteria;Actinobacteria;Actinobacteria;Actinobacteridae;Actinomycetales;"
        "Corynebacterineae;Mycobacteriaceae;Mycobacterium",
    ]
    taxonomy = Taxonomy.from_lineages(pd.Series(lineages))
    actual = [get_taxon_name(taxonomy.get_lineages_at(rank)[0] or "") for rank in RANKS[1:6]]
    assert actual == ["Firmicutes", "Bacilli", "Bacillales", family, "Bacillus"]
    assert get_taxon_name(taxonomy.get_lineages_at("genus")[1]) == "Mycobacterium"
