import shutil
import subprocess
from pathlib import Path

import biom
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import squareform

from benchmarks.data import DATA_DIRECTORY, GOLD_SET_PATH, Cohort
from benchmarks.harness import run_vsearch_all_pairs
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.sequences.counts import Counts
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.packed import Sequences

ROOT = Path(__file__).parents[1]
DEMO_DIRECTORY = ROOT / "q2_seqembed" / "demo"
CPU = Runtime(1, "cpu")
MARKUP_INJECTION_LABEL = "<b>é&amp;</b><img/src=x/onerror=console.error(1)>$\\frac{$"

needs_shared = pytest.mark.skipif(
    not DATA_DIRECTORY.exists(), reason=f"{DATA_DIRECTORY} is absent; set SEQEMBED_DATA"
)
needs_gold = pytest.mark.skipif(
    not GOLD_SET_PATH.exists(), reason="microbiomeutil-data is not installed"
)
needs_vsearch = pytest.mark.skipif(not shutil.which("vsearch"), reason="vsearch is not installed")


def load_study(name):
    table = biom.load_table(str(DEMO_DIRECTORY / f"{name}-table.biom"))
    return Cohort(
        Counts.from_matrix(table.matrix_data.T, table.ids("sample"), table.ids("observation")),
        read_fasta(DEMO_DIRECTORY / f"{name}-sequences.fasta"),
        pd.read_csv(DEMO_DIRECTORY / f"{name}-metadata.tsv", sep="\t").set_index("sample-id"),
    )


def pack_sequences(*strings):
    return Sequences.from_strings(strings)


def to_sequence_dict(sequences):
    return dict(zip(sequences.ids, sequences.iter_strings(), strict=True))


def take_first(sequences, sequence_count):
    return sequences.take(np.arange(sequence_count))


def generate_random_dna(length, seed=0):
    return "".join(np.random.default_rng(seed).choice(list("ACGT"), length))


def reverse_complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGTRYKMBVDH", "TGCAYRMKVBHD"))


def mutate_sequence(sequence, substitution_count, seed=0):
    bases = list(sequence)
    for position in np.random.default_rng(seed).choice(
        len(sequence), substitution_count, replace=False
    ):
        bases[position] = "CGTA"["ACGT".index(bases[position])]
    return "".join(bases)


def to_counts(frame):
    return Counts.from_matrix(sparse.csr_matrix(frame.to_numpy(float)), frame.index, frame.columns)


def to_count_frame(counts):
    return pd.DataFrame(counts.matrix.toarray(), counts.samples, counts.features)


def compute_vsearch_identity(sequences, directory):
    """Return VSEARCH's identity of every pair of `sequences`, as a symmetric matrix."""
    identity, _ = run_vsearch_all_pairs(
        sequences, directory, 1, lambda *command: subprocess.run(command, check=True)
    )
    return squareform(identity) + np.eye(len(sequences))
