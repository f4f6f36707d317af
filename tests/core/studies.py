"""Simulated studies of real 16S sequences, and a harmonization of them."""

from functools import cache

import numpy as np
import pandas as pd

from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.harmonization.harmonize import harmonize
from q2_seqembed.core.harmonization.merged_table import MergedTable, StudyTable
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import CPU, DEMO_DIRECTORY, to_count_frame, to_counts, to_sequence_dict

SPECIMEN_COUNT = 12


@cache
def load_encoder():
    return Encoder.get_or_bundled(None)


@cache
def build_demo_reference():
    taxa = pd.read_csv(DEMO_DIRECTORY / "taxonomy.tsv", sep="\t", dtype=str).set_index(
        "Feature ID"
    )["Taxon"]
    return Reference.from_sequences(
        read_fasta(DEMO_DIRECTORY / "genes.fasta"), taxa, load_encoder(), 0.1, CPU
    )


def harmonize_tables(*tables, studies=None, reference=None, previous=None, runtime=CPU):
    """Harmonize, by default with the demo's reference, and check that no read is lost."""
    merged = MergedTable.from_tables(tables, studies, load_encoder(), 0.1, runtime)
    previous = previous and previous.assignments
    reference = reference or build_demo_reference()
    result = harmonize(merged, reference, load_encoder(), runtime, previous)
    expected_depths = np.concatenate([table.counts.depth for table in tables])
    np.testing.assert_allclose(result.counts.depth, expected_depths)
    input_count = len(result.assignments.inputs) - (len(previous.inputs) if previous else 0)
    assert input_count == sum(len(table.counts.features) for table in tables)
    return result


def simulate_counts(genes, seed=0):
    """Specimens by `genes`."""
    counts = np.random.default_rng(seed).lognormal(3, 1.5, (SPECIMEN_COUNT, len(genes))).round()
    return pd.DataFrame(counts, [f"s{index}" for index in range(SPECIMEN_COUNT)], genes.ids)


def build_table(name, counts, asvs):
    """`counts` is specimens by the keys of `asvs`. The features are named ASV_0 and on."""
    counts = counts[list(asvs)].T.groupby(list(asvs.values())).sum().T
    ids = [f"ASV_{index}" for index in range(counts.shape[1])]
    sequences = Sequences.from_strings(dict(zip(ids, counts.columns, strict=True)))
    counts = counts.set_axis(ids, axis=1).rename(lambda specimen: f"{name}-{specimen}")
    return StudyTable(name, to_counts(counts), sequences)


def amplify_region(region, counts, genes, name=None):
    """The table of `counts` as read in `region`; in full length if that is None."""
    asvs = to_sequence_dict(extract_region(genes, region)) if region else to_sequence_dict(genes)
    return build_table(
        name or region, counts, {gene: asvs[gene] for gene in counts if gene in asvs}
    )


def concatenate_tables(name, *tables):
    frames = [
        to_count_frame(table.counts).rename(columns=to_sequence_dict(table.sequences))
        for table in tables
    ]
    frame = pd.concat(frames).fillna(0)
    return StudyTable(name, to_counts(frame), Sequences.from_strings({asv: asv for asv in frame}))


def get_assignments(result, table):
    """The assignments of `table`, by its feature ids."""
    inputs = result.assignments.inputs
    return inputs[inputs["table"] == table.name].set_index("input_feature")


def compute_paired_distance(first_name, second_name, *results):
    """The largest Bray-Curtis dissimilarity between a specimen's samples in the two tables."""
    counts = pd.concat([to_count_frame(result.counts) for result in results]).fillna(0)
    abundances = counts.div(counts.sum(axis=1), axis=0)
    first, second = (
        abundances.loc[[f"{name}-s{index}" for index in range(SPECIMEN_COUNT)]].to_numpy()
        for name in (first_name, second_name)
    )
    return np.abs(first - second).sum(axis=1).max() / 2


@cache
def load_species(*names):
    """One bundled sequence of each species, with the V4 and V1-V2 primer sites; ids are `names`."""
    reference = Reference.load_bundled()
    lineages = pd.Series(reference.labels.get_lineages(np.arange(len(reference.records))))
    species = lineages.str.rpartition("s__")[2]
    candidates = reference.records.take(np.flatnonzero(species.isin(names)))
    usable_ids = set(extract_region(candidates, "V4").ids) & set(
        extract_region(candidates, "V1-V2").ids
    )
    species = species[pd.Index(reference.records.ids).isin(usable_ids)].drop_duplicates()
    genes = reference.records.take(species.index.to_numpy())
    assert set(species) == set(names)
    return Sequences(species.to_numpy(object), genes.codes, genes.offsets)
