"""GenBank's sequences of the species that RefSeq's bacterial set lacks."""

from pathlib import Path

import numpy as np
import pandas as pd

from q2_seqembed.core.alignment.exact import align_pairs
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.search.reference_sequences import ReferenceSequences
from q2_seqembed.core.sequences.packed import Sequences

from .lineages import (
    GENUS,
    PHYLUM,
    SPECIES,
    Lineage,
    are_compatible,
    format_lineage,
    get_epithet_stem,
    parse_lineage,
)
from .neighbors import MIN_IDENTITY, Placement, place_sequences
from .sources import drop_ambiguous, read_genbank_records, read_mapping, select_ids

_MAX_SEQUENCES_PER_SPECIES = 3
_MIN_CONSPECIFIC_IDENTITY = 0.98
_MIN_SYNONYM_IDENTITY = 0.96
_MAX_DISTINCT_IDENTITY = 0.987
# Most names that RefSeq lacks in a larger genus were never validly published.
_MAX_SMALL_GENUS_SIZE = 30


def select_genbank(
    directory: Path, refseq: Reference, encoder: Encoder, runtime: Runtime
) -> tuple[Sequences, pd.Series]:
    """Return up to three sequences of each supported species, and their lineages."""
    refseq_lineages = set(
        map(parse_lineage, refseq.labels.get_lineages(np.arange(len(refseq.records))))
    )
    genera = {lineage[GENUS]: lineage[: GENUS + 1] for lineage in sorted(refseq_lineages)}
    refseq_species = {lineage[SPECIES].removeprefix("Candidatus ") for lineage in refseq_lineages}
    lineages = {
        accession: (*genera.get(lineage[GENUS], lineage[:SPECIES]), lineage[SPECIES])
        for accession, lineage in read_mapping(directory / "genbank-lineages.tsv")
        .map(parse_lineage)
        .items()
        if lineage[SPECIES].removeprefix("Candidatus ") not in refseq_species
    }
    records = {
        record.accession: record
        for record in read_genbank_records(directory)
        if record.accession in lineages
    }
    sequences = Sequences.from_strings({key: record.sequence for key, record in records.items()})
    sequences = ReferenceSequences.from_sequences(
        drop_ambiguous(sequences), encoder, 0, runtime
    ).sequences
    taxa = pd.Series(lineages)[sequences.ids].map(format_lineage)
    is_genome = np.array([records[accession].is_genome for accession in sequences.ids])
    species_groups = [
        rank_conspecifics(sequences, indices, is_genome)
        for indices in taxa.groupby(taxa).indices.values()
    ]
    medoids = sequences.take(np.array([indices[0] for indices in species_groups]))
    placements = place_sequences(medoids, refseq, encoder, runtime)[0]
    is_synonym = find_synonyms(medoids, taxa, refseq, runtime)
    genus_sizes = pd.Series([lineage[GENUS] for lineage in refseq_lineages]).value_counts()
    selected_indices = [
        indices[:_MAX_SEQUENCES_PER_SPECIES]
        for indices, accession, placement in zip(
            species_groups, medoids.ids, placements, strict=True
        )
        if not is_synonym[accession]
        and is_supported(
            lineages[accession],
            placement,
            record_count=len(indices),
            has_genome=is_genome[indices].any(),
            genus_size=genus_sizes.get(lineages[accession][GENUS], 0),
        )
    ]
    taxa = taxa.iloc[np.concatenate(selected_indices)]
    return select_ids(sequences, taxa.index), taxa


def rank_conspecifics(
    sequences: Sequences, indices: np.ndarray, is_genome: np.ndarray
) -> np.ndarray:
    """Return the medoid of `indices`, then its conspecifics: genomes first, then longest."""
    alignments = align_pairs(
        sequences, sequences, np.repeat(indices, len(indices)), np.tile(indices, len(indices))
    )
    identities = alignments.identity.reshape(len(indices), -1)
    order = np.lexsort((-sequences.lengths[indices], ~is_genome[indices]))
    medoid = order[identities.mean(axis=1).round(2)[order].argmax()]
    conspecific_indices = order[
        (order != medoid) & (identities[medoid, order] >= _MIN_CONSPECIFIC_IDENTITY)
    ]
    return indices[np.append(medoid, conspecific_indices)]


def find_synonyms(
    sequences: Sequences, taxa: pd.Series, refseq: Reference, runtime: Runtime
) -> pd.Series:
    """Flag each sequence that is close to one of RefSeq's with its epithet, under a newer genus."""
    stems = taxa[sequences.ids].map(get_epithet_stem).to_numpy()
    is_synonym = np.zeros(len(sequences), bool)
    for hits in refseq.search_hits(sequences, runtime):
        hits = hits.take(hits.alignments.identity >= _MIN_SYNONYM_IDENTITY)
        hit_stems = np.array(
            [*map(get_epithet_stem, refseq.labels.get_lineages(hits.target_indices))], object
        )
        is_synonym[hits.query_indices[hit_stems == stems[hits.query_indices]]] = True
    return pd.Series(is_synonym, sequences.ids)


def is_supported(
    lineage: Lineage, placement: Placement, *, record_count: int, has_genome: bool, genus_size: int
) -> bool:
    """Return True if a submitter's `lineage` fits its `placement` in RefSeq, and has the evidence.

    `genus_size` is the number of species that RefSeq has in the genus.
    """
    if lineage[0] == "Archaea":
        return placement.identity < MIN_IDENTITY[GENUS]
    if genus_size:
        is_consistent = placement.nearest_genus == lineage[:SPECIES]
    else:
        is_consistent = len(placement.lineage) <= GENUS and are_compatible(
            placement.lineage[: PHYLUM + 1], lineage
        )
    if placement.identity < _MAX_DISTINCT_IDENTITY:
        has_evidence = record_count >= 2 or lineage[SPECIES].startswith("Candidatus ")
    else:
        has_evidence = record_count >= 3 and genus_size <= _MAX_SMALL_GENUS_SIZE
    return is_consistent and (has_genome or has_evidence)
