"""The tables that people use in place of harmonizing: genera, and closed-reference OTUs."""

import gzip
import io
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import skbio
from scipy import sparse

from q2_seqembed.core.base.groups import build_indicator_matrix
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.harmonization.merged_table import StudyTable
from q2_seqembed.core.search.classification import DEFAULT_CONFIDENCE, classify_sequences
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.counts import Counts
from q2_seqembed.core.sequences.fasta import write_fasta
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.taxonomy import Taxonomy

from .data import GREENGENES_DIRECTORY
from .harness import measure_command

RUNTIME = Runtime()


def collect_sequences(tables: list[StudyTable]) -> Sequences:
    """Each sequence once. The cohorts name them by their MD5."""
    sequences = {}
    for table in tables:
        sequences |= dict(zip(table.sequences.ids, table.sequences.iter_strings(), strict=True))
    return Sequences.from_strings(sequences)


def collapse_tables(tables: list[StudyTable], groups: pd.Series) -> Counts:
    """The tables by each feature's group. A feature that has none is lost."""
    groups = groups.reindex(np.concatenate([table.counts.features for table in tables]))
    matrix = sparse.block_diag([table.counts.matrix for table in tables], "csr")
    codes, names = pd.factorize(groups.dropna())
    samples = np.concatenate([table.counts.samples for table in tables])
    return Counts.from_matrix(
        matrix[:, groups.notna().to_numpy()] @ build_indicator_matrix(codes), samples, names
    )


def assign_genera(sequences: Sequences) -> pd.Series:
    """As `taxa collapse` has it: a read with no genus counts under its deepest name."""
    classification = classify_sequences(
        sequences, Encoder.get_or_bundled(None), Reference.load_bundled(), RUNTIME
    )
    return (
        Taxonomy.from_lineages(classification.to_taxonomy_frame(DEFAULT_CONFIDENCE)["Taxon"])
        .get_deepest_lineages("genus")
        .fillna("Unassigned")
    )


def build_picking_command(directory: Path, strand: str) -> list[object]:
    """What q2-vsearch runs, against Greengenes at 97%."""
    return [
        *("vsearch", "--usearch_global", directory / "reads.fasta", "--id", 0.97, "--quiet"),
        *("--db", GREENGENES_DIRECTORY / "97_otus.fasta", "--strand", strand, "--qmask", "none"),
        *("--minseqlength", 1, "--uc", directory / "hits.uc", "--threads", RUNTIME.worker_count),
    ]


def pick_closed_reference(sequences: Sequences) -> pd.Series:
    with tempfile.TemporaryDirectory() as directory:
        write_fasta(sequences, Path(directory, "reads.fasta"))
        measure_command(*build_picking_command(Path(directory), "both"))
        hits = pd.read_csv(Path(directory, "hits.uc"), sep="\t", header=None, dtype=str)
    return hits[hits[0] == "H"].set_index(8)[9]


@cache
def load_greengenes_tree() -> skbio.TreeNode:
    with tarfile.open(GREENGENES_DIRECTORY / "qiime-default-reference-0.1.3.tar.gz") as archive:
        member = next(name for name in archive.getnames() if name.endswith("97_otus.tree.gz"))
        return read_tree(gzip.decompress(archive.extractfile(member).read()).decode())


def read_tree(newick: str) -> skbio.TreeNode:
    return skbio.TreeNode.read(io.StringIO(newick), "newick")


def compute_weighted_unifrac(abundances: pd.DataFrame, tree: skbio.TreeNode) -> np.ndarray:
    """Not normalized: the sum over branches of length times the difference in share."""
    clade_abundances, columns = {}, []
    for node in tree.postorder(include_self=False):
        parts = [
            clade_abundances.pop(id(child))
            for child in node.children
            if id(child) in clade_abundances
        ]
        if node.is_tip() and node.name in abundances:
            parts = [abundances[node.name].to_numpy()]
        if parts:
            clade_abundances[id(node)] = sum(parts)
            columns.append(clade_abundances[id(node)] * (node.length or 0))
    points = np.transpose(columns)
    return np.array([np.abs(points - point).sum(axis=1) for point in points])
