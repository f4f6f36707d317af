"""`FeatureData[LinkedSequence]`, which Debian's q2-types lacks, by a stand-in with its names."""

import subprocess
import sys

from ..helpers import ROOT

PROGRAM = """
import sys
import pandas as pd
import qiime2
from q2_types import feature_data
from tests.current.linked_sequence import register_linked_sequence

if not hasattr(feature_data, "LinkedSequence"):
    register_linked_sequence(feature_data)

from qiime2.plugins.seqembed import actions

pairs = qiime2.Artifact.import_data("FeatureData[LinkedSequence]", sys.argv[1])
genes = qiime2.Artifact.import_data("FeatureData[Sequence]", sys.argv[2])
hits = actions.search_sequences(pairs, genes, top_k=1)[0].view(pd.DataFrame)
print(*hits.loc[0, ["pident", "length"]], len(actions.embed_sequences(pairs)[0].view(pd.DataFrame)))
table = qiime2.Artifact.import_data("FeatureTable[Frequency]", pd.DataFrame({"pair": [5.0]}, ["s"]))
print(actions.harmonize_studies([table], [pairs]).assignments.view(pd.DataFrame)["identity"].item())
"""


def test_linked_pairs_are_searched_embedded_and_harmonized(genes, tmp_path):
    full_length_sequence = next(genes.iter_strings())
    (tmp_path / "pairs.fasta").write_text(
        f">pair\n{full_length_sequence[380:520]} {full_length_sequence[640:760]}\n"
    )
    files = tmp_path / "pairs.fasta", ROOT / "q2_seqembed/demo/genes.fasta"
    command = [sys.executable, "-c", PROGRAM, *files]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert [float(word) for word in run.stdout.split()] == [100, 260, 1, 1], run.stderr
