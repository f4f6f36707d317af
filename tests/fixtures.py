"""The artifacts in tests/artifacts, which every later release must load, and their results."""

import json
import zipfile
from functools import cache

import pandas as pd

from q2_seqembed.core.encoders.embedding import (
    SequenceEmbeddings,
    embed_sequences,
    encode_sequences,
)
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.harmonization.assignments import Assignments
from q2_seqembed.core.learning.predictions import Predictions
from q2_seqembed.core.samples.embedding.embeddings import SampleEmbeddings, embed_samples
from q2_seqembed.core.samples.prediction.predictor import SamplePredictor
from q2_seqembed.core.samples.settings import SampleSettings
from q2_seqembed.core.search.classification import classify_sequences
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequence_classifiers.predictor import SequencePredictor
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer

from .helpers import CPU, ROOT, take_first, to_counts

ARTIFACT_DIRECTORY = ROOT / "tests" / "artifacts"
ARTIFACT_NAMES = sorted(path.stem for path in ARTIFACT_DIRECTORY.glob("*.qza"))
CLASS_BY_KIND = {
    stored.kind: stored
    for stored in (
        Tokenizer,
        Encoder,
        SequenceEmbeddings,
        SampleEmbeddings,
        SamplePredictor,
        SequencePredictor,
        Predictions,
        Reference,
        Assignments,
    )
}


def read_table(name):
    return pd.read_csv(ARTIFACT_DIRECTORY / f"{name}.tsv", sep="\t", converters={0: str}).set_index(
        "id"
    )


@cache
def load_inputs():
    return read_fasta(ARTIFACT_DIRECTORY / "reads.fasta"), read_table("table"), read_table("reads")


@cache
def load_bundled_encoder():
    return Encoder.get_or_bundled(None)


def unpack_artifact(name, directory):
    """Extract an artifact without QIIME 2. Return its data directory and its `Stored` subclass."""
    with zipfile.ZipFile(ARTIFACT_DIRECTORY / f"{name}.qza") as archive:
        archive.extractall(directory)
    (data_directory,) = directory.glob("*/data")
    return data_directory, CLASS_BY_KIND[
        json.loads((data_directory / "manifest.json").read_text())["kind"]
    ]


def compute_results(stored):
    """Return a table of the output of `stored` on the fixture inputs, or else of its contents."""
    reads, table, read_metadata = load_inputs()
    if isinstance(stored, Tokenizer):
        tokens = [stored.tokens[token] for token in stored.encode(take_first(reads, 1)).items]
        return pd.DataFrame({"token": tokens[:40]})
    if isinstance(stored, Encoder) and stored.calibration is None:
        return pd.DataFrame(encode_sequences(take_first(reads, 4), stored.model, CPU))
    if isinstance(stored, Encoder):
        features = embed_sequences(reads, stored, CPU)
        vectors = features.to_frame()
        samples = embed_samples(to_counts(table), features, SampleSettings(), CPU).to_frame()
        identity = features.identity_curve(vectors @ vectors.iloc[0])
        return vectors.assign(identity=identity, fingerprint=stored.fingerprint)[:4].assign(
            landmark=samples.iloc[:4, 0].to_numpy()
        )
    if isinstance(stored, Reference):
        return classify_sequences(
            take_first(reads, 6), load_bundled_encoder(), stored, CPU
        ).to_taxonomy_frame(0.5)
    if isinstance(stored, SamplePredictor):
        stored = stored.predict(to_counts(table), reads, 0.1, CPU)
    if isinstance(stored, SequencePredictor):
        stored = stored.predict(take_first(reads, 6), read_metadata, "group", CPU)
    return stored.to_frame()[:6]
