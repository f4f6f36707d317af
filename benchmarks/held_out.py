"""References that exclude the query sequences and every duplicate of them."""

import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region
from scripts.bundled_reference.assemble import add_greengenes, read_greengenes

from . import data

RUNTIME, ENCODER = Runtime(), Encoder.get_or_bundled(None)
CACHE_DIRECTORY = data.REPOSITORY_ROOT / "build" / "taxonomy"
SOURCE_DIRECTORY = data.REPOSITORY_ROOT / "build" / "reference"
REGIONS = ("V4", "V3-V4", "V1-V2", "whole")
_QUERY_COUNT = 2000


class ReferenceSplit(NamedTuple):
    name: str
    queries: Sequences  # Random full-length sequences.
    strains: Sequences  # Further sequences, of species that have several.
    curated_references: (
        Sequences  # The RefSeq or RDP part of `reference`, which the baseline tools use.
    )
    taxa: pd.Series  # Lineages of all the sequences above, by id.
    reference: Reference


def extract_amplicons(sequences: Sequences, region: str) -> Sequences:
    return sequences if region == "whole" else extract_region(sequences, region)


def find_duplicate_references(queries: Sequences, reference: Reference) -> np.ndarray:
    """Return a mask of the reference sequences that equal one of `queries` where they overlap."""
    is_duplicate = np.zeros(len(reference.records), bool)
    for hits in reference.search_hits(queries, RUNTIME):
        is_duplicate[hits.target_indices[hits.edit_counts == 0]] = True
    return is_duplicate | pd.Index(reference.records.ids).isin(queries.ids)


def is_refseq(reference: Reference) -> np.ndarray:
    return np.asarray(pd.Index(reference.records.ids).str.startswith(("NR_", "NG_")))


@cache
def build_rdp_split(fold_index: int = 0) -> ReferenceSplit:
    """Split RDP 19, as a user's reference. Settings were chosen on `fold_index` 1 and above."""
    sequences, taxa = data.load_reference_database("rdp_trainset19")
    queries = sequences.take(
        np.random.default_rng(0).permutation(len(sequences)) // _QUERY_COUNT == fold_index
    )
    directory = CACHE_DIRECTORY / f"rdp-{fold_index}"
    if not directory.exists():
        full_reference = Reference.from_sequences(sequences, taxa, ENCODER, 0, RUNTIME)
        remaining_sequences = full_reference.records.take(
            ~find_duplicate_references(queries, full_reference)
        )
        Reference.from_sequences(remaining_sequences, taxa, ENCODER, 0, RUNTIME).save(directory)
    reference = Reference.load(directory)
    no_strains = sequences.take(np.arange(0))
    return ReferenceSplit(
        directory.name, queries, no_strains, reference.records.sequences, taxa, reference
    )


@cache
def build_bundled_split() -> ReferenceSplit:
    """Split the bundled reference. Greengenes is filtered and classified without the queries."""
    full_reference, rng = Reference.load_bundled(), np.random.default_rng(0)
    refseq_indices = rng.permutation(np.flatnonzero(is_refseq(full_reference)))
    taxa = pd.Series(
        full_reference.labels.get_lineages(refseq_indices),
        full_reference.records.ids[refseq_indices],
    )
    # Settings were chosen on the sequences with an odd checksum.
    has_even_checksum = np.array(
        [zlib.crc32(sequence_id.encode()) % 2 == 0 for sequence_id in taxa.index]
    )
    is_query = has_even_checksum & (np.cumsum(has_even_checksum) <= _QUERY_COUNT)
    is_strain_candidate = has_even_checksum & ~is_query & taxa.duplicated(keep=False).to_numpy()
    strains = full_reference.records.take(
        refseq_indices[is_strain_candidate][~taxa[is_strain_candidate].duplicated().to_numpy()]
    )
    queries = full_reference.records.take(refseq_indices[is_query])
    directory = CACHE_DIRECTORY / "bundled"
    if not directory.exists():
        if not SOURCE_DIRECTORY.exists():
            raise SystemExit("Skipped: run `make reference` first.")
        is_duplicate = find_duplicate_references(queries.concatenate(strains), full_reference)
        species_indices = np.flatnonzero(~is_duplicate & (full_reference.labels.species_nodes >= 0))
        species_sequences = full_reference.records.take(species_indices)
        species_taxa = pd.Series(
            full_reference.labels.get_lineages(species_indices), species_sequences.ids
        )
        greengenes = read_greengenes(SOURCE_DIRECTORY, RUNTIME)
        greengenes = greengenes.take(
            ~pd.Index(greengenes.ids).isin(full_reference.records.ids[is_duplicate])
        )
        add_greengenes(species_sequences, species_taxa, greengenes, SOURCE_DIRECTORY, RUNTIME).save(
            directory
        )
    reference = Reference.load(directory)
    refseq_sequences = reference.records.take(is_refseq(reference))
    return ReferenceSplit(directory.name, queries, strains, refseq_sequences, taxa, reference)
