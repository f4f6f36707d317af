"""SINTAX and classify-sklearn: each read's most likely genus, with its confidence."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import qiime2
from sklearn.pipeline import Pipeline

from q2_seqembed.core.sequences.fasta import write_fasta
from q2_seqembed.core.sequences.packed import Sequences

from .harness import QIIME_EXECUTABLE, SEQUENCE_TYPE, TAXONOMY_TYPE, measure_command, save_artifact

_READ_BATCH_SIZE = 2000


def write_sintax_database(references: Sequences, genera: Iterable[object], path: Path) -> Path:
    """Write a SINTAX database to `path`. `genera` are labels without punctuation, such as codes."""
    headers = [f"{index};tax=d:any,g:{genus};" for index, genus in enumerate(genera)]
    write_fasta(Sequences(np.array(headers, object), references.codes, references.offsets), path)
    return path


def build_sintax_command(reads: Sequences, database: Path, threads: int) -> tuple[object, ...]:
    """Return the single-strand SINTAX command. It writes to `database` with suffix `.tsv`."""
    write_fasta(reads, query_path := database.with_name("queries.fasta"))
    return (
        *("vsearch", "--sintax", query_path, "--db", database, "--randseed", 1),
        *("--tabbedout", database.with_suffix(".tsv"), "--threads", threads),
    )


def classify_with_sintax(
    reads: Sequences, references: Sequences, genera: pd.Series
) -> pd.DataFrame:
    genus_codes, genus_names = pd.factorize(genera[references.ids])
    with tempfile.TemporaryDirectory() as directory:
        database = write_sintax_database(references, genus_codes, Path(directory) / "genes.fasta")
        measure_command(*build_sintax_command(reads, database, 1))
        predictions = pd.read_csv(database.with_suffix(".tsv"), sep="\t", header=None, dtype=str)
    parsed = predictions.set_index(0)[1].str.extract(r"g:(\d+)\((.+)\)").dropna()
    return pd.DataFrame(
        {"genus": genus_names[parsed[0].astype(int)], "confidence": parsed[1].astype(float)}
    )


def fit_naive_bayes(references: Sequences, genera: pd.Series, directory: Path) -> Path:
    """Train classify-sklearn's model with its defaults, and return the artifact's path."""
    measure_command(
        *(QIIME_EXECUTABLE, "feature-classifier", "fit-classifier-naive-bayes"),
        *("--i-reference-reads", save_artifact(directory / "genes.qza", SEQUENCE_TYPE, references)),
        *(
            "--i-reference-taxonomy",
            save_artifact(directory / "t.qza", TAXONOMY_TYPE, genera[references.ids]),
        ),
        *("--o-classifier", directory / "classifier.qza"),
    )
    return directory / "classifier.qza"


def classify_with_naive_bayes(
    reads: Sequences, references: Sequences, genera: pd.Series
) -> pd.DataFrame:
    """Return each read's genus and its probability, which is classify-sklearn's confidence."""
    with tempfile.TemporaryDirectory() as directory:
        model = qiime2.Artifact.load(fit_naive_bayes(references, genera, Path(directory))).view(
            Pipeline
        )
    strings, predictions = list(reads.iter_strings()), []
    for start in range(0, len(strings), _READ_BATCH_SIZE):
        probabilities = model.predict_proba(strings[start : start + _READ_BATCH_SIZE])
        predictions += zip(
            model.classes_[probabilities.argmax(axis=1)], probabilities.max(axis=1), strict=True
        )
    return pd.DataFrame(predictions, reads.ids, ["genus", "confidence"])
