"""Print each cohort's name, a tab and its report's verdict.

It uses only documented actions, so any release's Python can run it:

`python benchmarks/cohort_verdicts.py DATA_DIRECTORY [NAME...]`
"""

import gzip
import html
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import biom
import pandas as pd
from qiime2 import Artifact, Metadata
from qiime2.plugins.seqembed import actions


def compute_verdicts(
    cohort_directory: Path, temporary_directory: Path
) -> Iterator[tuple[str, str]]:
    """Yield the column and verdict for `label`, and in habitats/ also for `target`."""
    (temporary_directory / "reads.fasta").write_bytes(
        gzip.decompress((cohort_directory / "sequences.fasta.gz").read_bytes())
    )
    sequences = Artifact.import_data("FeatureData[Sequence]", temporary_directory / "reads.fasta")
    table = Artifact.import_data(
        "FeatureTable[Frequency]", biom.load_table(str(cohort_directory / "table.biom"))
    )
    metadata = pd.read_csv(cohort_directory / "metadata.tsv", sep="\t", dtype=str).set_index(
        "sample-id"
    )
    (sequence_embeddings,) = actions.embed_sequences(sequences, table=table)
    (sample_embeddings,) = actions.embed_samples(table, sequence_embeddings)
    fit_actions = {"label": actions.fit_sample_classifier}
    if cohort_directory.parent.name == "habitats" and "target" in metadata:
        fit_actions["target"] = actions.fit_sample_regressor
    for column, fit_action in fit_actions.items():
        design_arguments = {
            "metadata": Metadata(metadata),
            "label_column": column,
            "subject_column": "subject" if "subject" in metadata else None,
        }
        (report,) = actions.evaluate_predictions(
            fit_action(sample_embeddings, **design_arguments).predictions, **design_arguments
        )
        report.export_data(temporary_directory / column)
        report_html = (temporary_directory / column / "index.html").read_text(encoding="utf-8")
        yield column, html.unescape(re.findall('class="verdict">(.*?)</p>', report_html)[0])


def main(data_directory: str, *cohort_names: str) -> None:
    for group in ("studies", "preterm", "habitats"):
        for table_path in sorted(Path(data_directory, group).glob("*/table.biom")):
            if cohort_names and table_path.parent.name not in cohort_names:
                continue
            with tempfile.TemporaryDirectory() as temporary_directory:
                for column, verdict in compute_verdicts(
                    table_path.parent, Path(temporary_directory)
                ):
                    print(f"{table_path.parent.name} {column}\t{verdict}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
