"""Parsing of the id annotations and lineages that other tools write into FASTA headers."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ..base.messages import format_examples
from .packed import Sequences
from .rank_labels import RANK_PREFIXES, TOP_TAXON_PATTERN

# Group 1 of each pattern is the id that a table or taxonomy may use for the sequence.
_ID_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?:centroid=)?([^;\s]+)",  # VSEARCH and USEARCH: `Zotu1;size=80;`
        r"\S+\s+([^|\s]+)\|\d",  # mothur's get.oturep: `M001_7<tab>Otu001|80|gut`
        r"([^|\s]+)\|",  # `Otu001|80`
        r"(.+)",  # An id with spaces.
    )
]
# Only a taxonomy matches these, since many sequences share one such id.
_TAXON_ID_PATTERNS = [
    re.compile(r"(\d+):[^:\s]+:\d"),  # Emu: `1280:emu_db:7`
    re.compile(r"([^~\s]+)~"),  # GTDB: `RS_GCF_000013425.1~NC_007795.1`
]

_LINEAGE_START_PATTERN = re.compile(
    r"(?:^|(?<=[\s|;=]))(?:"
    rf"(?:[dkpcofgs]|sk|D_0)__|(?<==)[dkpcofgs]:|[dk]:|(?:{'|'.join(RANK_PREFIXES)}):"
    rf"|(?i:{'|'.join(RANK_PREFIXES)})__"
    rf"|(?:{TOP_TAXON_PATTERN})(?::\w+)?(?:[;|,]|$))"
)
_ANNOTATIONS_PATTERN = re.compile(r"(?:\t| *\[\w+=|; *\w+=).*")
_BARE_LINEAGE_PATTERN = re.compile(
    r"(?:[^;\s]+\s+)?([^;=\s]+(?:;[^;=\t]+)+;)"
)  # Under any top taxon.


def get_headers(sequences: Sequences) -> list[str]:
    """Return each sequence's id followed by its description."""
    descriptions = sequences.descriptions
    return [
        f"{sequence_id} {descriptions.get(sequence_id, '')}".rstrip()
        for sequence_id in sequences.ids
    ]


def rename_to_features(sequences: Sequences, feature_ids: pd.Index) -> Sequences:
    """Rename sequences whose headers hold one of `feature_ids` beside an annotation.

    `sequences` is returned unchanged unless that matches more features than its own ids do.
    """
    ids = pd.Index(sequences.ids, dtype=object)
    if feature_ids.isin(ids).all():
        return sequences
    matched_ids = _match_ids(ids, get_headers(sequences), feature_ids, _ID_PATTERNS)
    if matched_ids.has_duplicates:
        repeated_id = matched_ids[matched_ids.duplicated()][0]
        raise ValueError(
            f"The sequences {format_examples(ids[matched_ids == repeated_id])} all have the "
            f"feature id {repeated_id!r} in their headers. Pass one sequence for each feature."
        )
    descriptions = {
        new_id: sequences.descriptions[old_id]
        for old_id, new_id in zip(ids, matched_ids, strict=True)
        if old_id in sequences.descriptions
    }
    return replace(sequences, ids=matched_ids.to_numpy(), descriptions=descriptions)


def match_taxonomy(taxa: pd.Series, ids: pd.Index, headers: list[str] | None = None) -> pd.Series:
    """Index `taxa` by those of `ids` that it has, if either side's ids carry annotations."""
    if ids.isin(taxa.index).all():
        return taxa
    keys, taxonomy_ids = ids.map(str), taxa.index.map(str)
    keys = _match_ids(keys, headers or list(keys), taxonomy_ids, _ID_PATTERNS + _TAXON_ID_PATTERNS)
    # SINTAX copies the annotated header of a query into its output.
    stripped_ids = _match_ids(taxonomy_ids, list(taxonomy_ids), keys, _ID_PATTERNS)
    rows = (stripped_ids if stripped_ids.is_unique else taxonomy_ids).get_indexer(keys)
    if (rows < 0).all():
        return taxa
    return pd.Series(taxa.to_numpy()[rows[rows >= 0]], ids[rows >= 0], object)


def find_header_lineage(header: str) -> str:
    """Return the lineage in a header of DADA2, SINTAX, SILVA, GTDB, UNITE and the like, or ""."""
    if start := _LINEAGE_START_PATTERN.search(header):
        return _ANNOTATIONS_PATTERN.sub("", header[start.start() :])
    lineage = _BARE_LINEAGE_PATTERN.fullmatch(header)
    return lineage[1] if lineage else ""


def extract_header_lineages(sequences: Sequences) -> pd.Series:
    """Return the lineage in each header, by id. Every header must have one."""
    headers = np.array(get_headers(sequences), object)
    taxa = pd.Series([find_header_lineage(header) for header in headers], sequences.ids, object)
    if len(unlabeled_headers := headers[(taxa == "").to_numpy()]):
        raise ValueError(
            f"No reference_taxonomy was given, and {len(unlabeled_headers):,} of the "
            f"{len(headers):,} headers of reference_reads have no lineage, for example "
            f"{format_examples(unlabeled_headers, 1)}. Pass reference_taxonomy too, or headers "
            "such as 'Bacteria;Bacillota;Bacilli;' or 'id;tax=d:Bacteria,p:Bacillota;'."
        )
    first_names = taxa.str.partition(";")[0]
    if len(taxa) > 1 and first_names.is_unique and not any(map(_LINEAGE_START_PATTERN.match, taxa)):
        raise ValueError(
            f"No two headers of reference_reads, such as {format_examples(headers, 1)}, start with "
            "the same name, so it is ambiguous whether that is an id or a taxon. Put a space "
            "between the id and the lineage, or pass reference_taxonomy."
        )
    return taxa


def _match_ids(
    ids: pd.Index, headers: list[str], target_ids: pd.Index, patterns: list[re.Pattern[str]]
) -> pd.Index:
    """Replace `ids` by what one of `patterns` extracts: the one that finds most `target_ids`."""
    is_matched = ids.isin(target_ids)
    candidates = [ids]
    for pattern in patterns:
        matches = map(pattern.match, headers)
        extracted = pd.Index([match[1] if match else "" for match in matches], dtype=object)
        candidates.append(ids.where(is_matched | ~extracted.isin(target_ids), extracted))
    return max(candidates, key=lambda candidate: target_ids.isin(candidate).sum())
