"""The bundled reference against independent labels: shotgun species, SILVA, GTDB and clades.

SEQEMBED_REFERENCE may name another stored reference, to be scored by the same synonyms.
"""

import os
import re
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from q2_seqembed.core.search.classification import (
    DEFAULT_CONFIDENCE,
    classify_hits,
    classify_sequences,
)
from q2_seqembed.core.search.filtered_sequences import FilteredSequences
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region
from scripts.bundled_reference.lineages import get_epithet_stem

from . import data
from .harness import print_table, run_parts
from .held_out import ENCODER, RUNTIME, find_duplicate_references

SHOTGUN_STUDY = "shotgun/diabimmune_v4"
MIN_CORRELATION = 0.7
MIN_SYNONYM_IDENTITY = 0.99
# SILVA's names, and the bundled reference's.
CLADES = {
    "SAR86": "SAR86",
    "SUP05": "SUP05",
    "SAR116": "SAR116",
    "SAR202": "SAR202",
    "SAR324": "SAR324",
    "Pelagibacterales": "Pelagibacterales",
    "OM190": "OM190",
    "OM27": "OM27",
    "OM43": "OM43",
    "NS9": "NS9",
    "NS11-12": "NS11-12",
    "Udaeobacter": "Udaeobacter",
}


@cache
def load_reference() -> Reference:
    path = os.environ.get("SEQEMBED_REFERENCE")
    return Reference.load(Path(path)) if path else Reference.load_bundled()


def extract_rank(taxa: pd.Series, prefix: str) -> pd.Series:
    return taxa.str.extract(f"{prefix}__([^;]+)")[0]


def match_species_to_asvs() -> tuple[pd.DataFrame, Sequences]:
    """For each prokaryotic binomial of the shotgun profiles, find the best-correlated ASV."""
    counts, sequences, metadata = data.load_study_directory(SHOTGUN_STUDY)
    sample_ids = metadata.index[metadata["join_doubtful"] == "no"]
    table = pd.DataFrame(counts.matrix.toarray(), counts.samples, counts.features).loc[sample_ids]
    table = table.div(table.sum(axis=1), axis=0)
    path = data.require_data_path(f"{SHOTGUN_STUDY}/shotgun_species.tsv.gz")
    profiles = pd.read_csv(path, sep="\t", index_col=0).T.loc[sample_ids]
    profiles = profiles.filter(regex=r"^k__(Bac|Arc).*s__[A-Za-z]+_(?!unclassified)[a-z]+$")
    profiles.columns = profiles.columns.str.split("s__").str[-1].str.replace("_", " ")

    def standardize_roots(frame: pd.DataFrame) -> pd.DataFrame:
        roots = np.sqrt(frame.loc[:, frame.sum() > 0])
        return (roots - roots.mean()) / roots.std(ddof=0)

    correlations = standardize_roots(profiles).T @ standardize_roots(table) / len(table)
    matches = pd.DataFrame({"asv": correlations.idxmax(axis=1), "percent": profiles.mean()})
    return matches.loc[correlations.index[correlations.max(axis=1) >= MIN_CORRELATION]], sequences


def score_shotgun_species() -> None:
    """Epithets are compared without their genus, which has often changed since 2015."""
    matches, sequences = match_species_to_asvs()
    taxa = classify_sequences(sequences, ENCODER, load_reference(), RUNTIME).to_taxonomy_frame(
        DEFAULT_CONFIDENCE
    )["Taxon"]
    matches["name"] = extract_rank(taxa, "s")[matches["asv"]].fillna("").to_numpy()
    matches["list length"] = (matches["name"].str.count("/") + 1).where(matches["name"] != "")
    matches["outcome"] = [
        (
            "contains"
            if get_epithet_stem(species) in map(get_epithet_stem, name.split("/"))
            else "excludes"
        )
        if name
        else "omits"
        for species, name in matches["name"].items()
    ]
    matches["mean abundance"] = pd.cut(
        matches["percent"], [0.01, 0.5, 100], right=False, labels=["0.01% to 0.5%", "from 0.5%"]
    )
    summary = pd.crosstab(matches["mean abundance"], matches["outcome"])
    list_lengths = matches.groupby("mean abundance", observed=True)["list length"].mean()
    print_table("Shotgun species", summary.assign(mean_list_length=list_lengths), 2)
    is_missed = (matches["outcome"] != "contains") & (matches["percent"] >= 0.5)
    print_table("Common species that are not named", matches.loc[is_missed, ["outcome", "name"]])


def split_genus_name(name: str) -> set[str]:
    """Return the genera in a name such as `Escherichia-Shigella` or `Methanococcus_A`."""
    return set(re.findall("[A-Z][a-z]{3,}", name)) - {"Candidatus"}


def find_synonyms(sequences: Sequences, genera: pd.Series) -> set[tuple[str, str]]:
    """Pair a database's genus with NCBI's, if it contains a sequence of one of NCBI's species."""
    reference, pairs = Reference.load_bundled(), set()
    for hits in reference.search_hits(sequences, RUNTIME):
        hits = hits.take(reference.labels.species_nodes[hits.target_indices] >= 0)
        hits = hits.take((hits.ranks == 0) & (hits.alignments.identity >= MIN_SYNONYM_IDENTITY))
        ncbi_genera = extract_rank(
            pd.Series(reference.labels.get_lineages(hits.target_indices), dtype=str), "g"
        )
        pairs |= set(zip(genera[sequences.ids[hits.query_indices]], ncbi_genera, strict=True))
    return pairs


def classify_without_copies(sequences: Sequences) -> pd.Series:
    """Classify V4 of `sequences`, against the reference without any copy of any of them."""
    reference = load_reference()
    reference_indices = np.flatnonzero(~find_duplicate_references(sequences, reference))
    references = replace(reference.records, sequences=reference.records.take(reference_indices))
    reads = extract_region(sequences, "V4")
    filtered = FilteredSequences.from_sequences(reads, ENCODER, 0, RUNTIME)
    batches = replace(reference, records=references).search_hits(filtered.sequences, RUNTIME)
    batches = (
        hits._replace(target_indices=reference_indices[hits.target_indices]) for hits in batches
    )
    return classify_hits(reads, filtered, batches, reference).to_taxonomy_frame(DEFAULT_CONFIDENCE)[
        "Taxon"
    ]


def load_database(name: str, domain_pattern: str) -> tuple[Sequences, pd.Series]:
    sequences, lineages = data.load_reference_database(name)
    sequences = sequences.take(lineages.str.match(domain_pattern).to_numpy())
    return FilteredSequences.from_sequences(
        sequences, ENCODER, 0, RUNTIME, keep_primers=True
    ).sequences, lineages


@cache
def classify_silva() -> tuple[Sequences, pd.Series, pd.Series]:
    sequences, lineages = load_database("silva_v138_2_seed", "Bacteria|Archaea")
    return sequences, lineages, classify_without_copies(sequences)


def count_genus_outcomes(sequences: Sequences, genera: pd.Series, taxa: pd.Series) -> pd.DataFrame:
    """Count outcomes by id checksum parity. Settings were tuned on the odd half."""
    synonyms, predicted = find_synonyms(sequences, genera), extract_rank(taxa, "g").dropna()
    outcomes = pd.Series("no genus", taxa.index)
    outcomes[predicted.index] = [
        "right"
        if split_genus_name(actual) & split_genus_name(name) or (actual, name) in synonyms
        else "wrong"
        for actual, name in zip(genera[predicted.index], predicted, strict=True)
    ]
    halves = [("even", "odd")[zlib.crc32(sequence_id.encode()) % 2] for sequence_id in taxa.index]
    return pd.crosstab(
        np.array(halves), outcomes, rownames=["checksum"], colnames=["outcome"], margins=True
    )


def score_genera() -> None:
    sequences, lineages = load_database("gtdb_r207_subset", "Archaea")
    outcomes = count_genus_outcomes(
        sequences, lineages.str.split(";").str[6], classify_without_copies(sequences)
    )
    print_table("V4 of GTDB's archaea", outcomes)
    sequences, lineages, taxa = classify_silva()
    outcomes = count_genus_outcomes(sequences, lineages.str.split(";").str[5], taxa)
    print_table("V4 of the SILVA seed's prokaryotes", outcomes)


def score_clades() -> None:
    _, lineages, taxa = classify_silva()
    rows = {}
    for silva_name, name in CLADES.items():
        is_member = lineages[taxa.index].str.contains(silva_name)
        is_assigned = taxa.str.contains(name)
        rows[name] = {
            "members": is_member.sum(),
            "members named": (is_member & is_assigned).sum(),
            "others named": (~is_member & is_assigned).sum(),
        }
    print_table("Uncultured clades in V4 of the SILVA seed", pd.DataFrame(rows).T)


if __name__ == "__main__":
    run_parts(score_shotgun_species, score_genera, score_clades)
