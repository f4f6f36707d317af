"""Join the sequences of RefSeq, GenBank and Greengenes into one reference."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.search.calibration import CalibrationData
from q2_seqembed.core.search.confidence import ConfidenceModel
from q2_seqembed.core.search.reference import BUNDLED_REFERENCE_DIRECTORY, Reference
from q2_seqembed.core.search.reference_sequences import ReferenceSequences
from q2_seqembed.core.search.reference_taxonomy import ReferenceTaxonomy
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.packed import Sequences

from .chimeras import detect_chimeras, detect_region_conflicts, measure_segment_distances
from .clades import find_clade_by_name, find_clades_by_clone
from .genbank import select_genbank
from .greengenes import translate_lineages
from .lineages import GENUS, SPECIES, format_lineage, parse_lineage
from .neighbors import MIN_IDENTITY, Placement, place_sequences
from .refseq import curate_refseq
from .sources import drop_ambiguous, read_genbank_records, read_mapping, select_ids

_CALIBRATION_QUERY_COUNT = 32_000
# A rank that a Greengenes sequence lacks is mostly unknown, rather than different.
_UNLABELED_WEIGHT = 0.1


def read_greengenes(directory: Path, runtime: Runtime) -> Sequences:
    sequences = drop_ambiguous(read_fasta(directory / "97_otus.fasta"))
    return ReferenceSequences.from_sequences(
        sequences, Encoder.get_or_bundled(None), 0, runtime
    ).sequences


def classify_greengenes(
    sequences: Sequences,
    placements: Sequence[Placement],
    species_taxa: pd.Series,
    directory: Path,
    runtime: Runtime,
) -> pd.DataFrame:
    """Return the `old` and `new` lineage of each sequence. `new` is empty if it is contradicted."""
    old_taxa = read_mapping(directory / "97_otu_taxonomy.txt")[sequences.ids]
    old_lineages = list(map(parse_lineage, old_taxa))
    ncbi_lineages = read_mapping(directory / "greengenes-taxa.tsv").map(parse_lineage)
    lineages = translate_lineages(
        old_lineages,
        placements,
        {parse_lineage(taxon): lineage for taxon, lineage in ncbi_lineages.items()},
        map(parse_lineage, species_taxa),
    )
    clades = read_mapping(directory / "clade-lineages.tsv").map(parse_lineage).to_dict()
    clones = Sequences.from_strings(
        {
            record.accession: record.sequence
            for record in read_genbank_records(directory)
            if record.accession in clades
        }
    )
    clone_clades = find_clades_by_clone(sequences, placements, clones, clades, runtime)
    new_taxa = [
        format_lineage(
            clone_clades.get(sequence_id)
            or find_clade_by_name(old_lineage, placement, clades)
            or new_lineage
            or ()
        )
        for sequence_id, old_lineage, new_lineage, placement in zip(
            sequences.ids, old_lineages, lineages, placements, strict=True
        )
    ]
    return pd.DataFrame({"new": new_taxa, "old": old_taxa})


def add_greengenes(
    species_sequences: Sequences,
    species_taxa: pd.Series,
    greengenes: Sequences,
    directory: Path,
    runtime: Runtime,
) -> Reference:
    """Build a reference from `species_sequences`, and `greengenes` classified against them."""
    encoder = Encoder.get_or_bundled(None)
    species_reference = Reference.from_sequences(
        species_sequences, species_taxa, encoder, 0, runtime
    )
    placements = place_sequences(greengenes, species_reference, encoder, runtime)[0]
    table = classify_greengenes(greengenes, placements, species_taxa, directory, runtime)
    table["is_distant"] = [placement.identity < MIN_IDENTITY[GENUS] for placement in placements]
    is_chimera = detect_chimeras(measure_segment_distances(greengenes, species_sequences, runtime))
    is_chimera |= detect_region_conflicts(greengenes, species_sequences)
    is_contradicted = (table["new"] == "").to_numpy() & ~is_chimera
    print(
        f"Greengenes: dropped {is_chimera.sum():,} chimeras and {is_contradicted.sum()} "
        f"contradicted sequences of {len(greengenes):,}"
    )
    sequences = species_sequences.concatenate(greengenes.take(~is_chimera & ~is_contradicted))
    table = pd.concat([pd.DataFrame({"new": species_taxa, "is_distant": False}), table])
    return calibrate_reference(sequences, table.loc[sequences.ids], runtime)


def calibrate_reference(sequences: Sequences, table: pd.DataFrame, runtime: Runtime) -> Reference:
    """`table` has the `new` and `old` lineage of each of `sequences`, and `is_distant`."""
    encoder = Encoder.get_or_bundled(None)
    # Adjacent similar sequences compress better and are searched faster.
    order = table.reset_index(drop=True).sort_values(["new", "old"]).index.to_numpy()
    references = ReferenceSequences.from_sequences(sequences.take(order), encoder, 0, runtime)
    labels = ReferenceTaxonomy.from_lineages(table["new"], references.ids)
    calibration = CalibrationData.simulate_queries(
        references.sequences, labels, encoder, 0, runtime, _CALIBRATION_QUERY_COUNT
    )
    unlabeled_weights = np.full((len(references), SPECIES + 1), _UNLABELED_WEIGHT)
    # A sequence that is distant from every species is known to be in none of their genera.
    unlabeled_weights[table["is_distant"][references.ids].to_numpy(bool), GENUS] = 1
    return Reference(
        references, labels, ConfidenceModel.fit(calibration, labels, unlabeled_weights)
    )


def build_reference(directory: Path, runtime: Runtime) -> Reference:
    encoder = Encoder.get_or_bundled(None)
    taxa = read_mapping(directory / "refseq-lineages.tsv")
    sequences = drop_ambiguous(read_fasta(directory / "bacteria.16SrRNA.fna"))
    sequences = select_ids(sequences, taxa.index)
    taxa = curate_refseq(sequences, taxa, encoder, runtime)
    print(
        f"RefSeq: dropped {len(sequences) - len(taxa)} mislabeled sequences of {len(sequences):,}"
    )
    taxa = taxa.sort_values(kind="stable")
    sequences = sequences.take(pd.Index(sequences.ids).get_indexer(taxa.index))
    refseq = Reference.from_sequences(sequences, taxa, encoder, 0, runtime)
    genbank_sequences, genbank_taxa = select_genbank(directory, refseq, encoder, runtime)
    print(f"GenBank: {len(genbank_taxa)} sequences of {genbank_taxa.nunique()} species")
    return add_greengenes(
        refseq.records.sequences.concatenate(genbank_sequences),
        pd.concat([taxa, genbank_taxa]),
        read_greengenes(directory, runtime),
        directory,
        runtime,
    )


if __name__ == "__main__":
    sources = Path(sys.argv[1])
    build_reference(sources, Runtime()).save(sources / BUNDLED_REFERENCE_DIRECTORY.name)
