"""Visualizers of encoders and embeddings."""

import pandas as pd
import qiime2

from ...core.base.runtime import Runtime
from ...core.encoders.embedding import SequenceEmbeddings
from ...core.encoders.encoder import Encoder
from ...core.evaluation.encoder_scores import EncoderScores, EncoderScoreSettings
from ...core.samples.embedding.embeddings import SampleEmbeddings
from ...core.sequences.packed import Sequences
from ...reports.embeddings import write_sample_embedding_report, write_sequence_embedding_report
from ...reports.encoders import write_encoder_scores, write_encoder_summary
from .. import examples
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec

registry = ActionRegistry()


@registry.register_visualizer(
    name="Show how an encoder was trained",
    description=(
        "Show an encoder's settings, the data that it was trained on and its training curves."
    ),
    inputs={"encoder": shared.ENCODER},
    parameters={},
    citations=["manuele2021"],
    example=examples.summarize_encoder,
)
def summarize_encoder(output_dir: str, encoder: Encoder | None = None) -> None:
    write_encoder_summary(Encoder.get_or_bundled(encoder), output_dir)


@registry.register_visualizer(
    name="Test whether an encoder puts related sequences together",
    description="Measure how well an encoder's vectors follow sequence identity, group taxa, find "
    "nearest neighbours and match reads across 16S regions.",
    inputs={
        "sequences": ArgumentSpec(
            shared.SEQUENCES.type,
            "Sequences that the encoder was not trained on; whole genes are best.",
        ),
        "taxonomy": ArgumentSpec(shared.TAXONOMY, "Their lineages."),
        "encoder": shared.ENCODER,
    },
    parameters=shared.RUNTIME,
    citations=["manuele2021", "rognes2016", "pedregosa2011"],
    example=examples.evaluate_encoder,
)
def evaluate_encoder(
    output_dir: str,
    sequences: Sequences,
    taxonomy: pd.Series,
    settings: EncoderScoreSettings,
    encoder: Encoder | None = None,
    threads: int = 0,
    device: str = "auto",
) -> None:
    encoder, runtime = Encoder.get_or_bundled(encoder), Runtime(threads, device)
    write_encoder_scores(
        EncoderScores.from_encoder(encoder, sequences, taxonomy, settings, runtime), output_dir
    )


@registry.register_visualizer(
    name="Show which sequences or samples were used or set aside",
    description="Show what was embedded, reversed or set aside and why, the reads kept in each "
    "sample, and a map of the vectors.",
    inputs={"embeddings": shared.ANY_EMBEDDINGS},
    parameters={
        "metadata": ArgumentSpec(shared.LABELS["metadata"].type, "Columns to colour the map by.")
    },
    citations=["manuele2021"],
    example=examples.summarize_embeddings,
)
def summarize_embeddings(
    output_dir: str,
    embeddings: SequenceEmbeddings | SampleEmbeddings,
    metadata: qiime2.Metadata | None = None,
) -> None:
    metadata_frame = None if metadata is None else metadata.to_dataframe()
    if isinstance(embeddings, SampleEmbeddings):
        write_sample_embedding_report(embeddings, metadata_frame, output_dir)
    else:
        write_sequence_embedding_report(embeddings, metadata_frame, output_dir)
