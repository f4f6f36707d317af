"""Embedding sequences and samples."""

from qiime2.plugin import List

from ...core.base.runtime import Runtime
from ...core.encoders import embedding as sequence_embedding
from ...core.encoders.embedding import MIN_PASSING, SequenceEmbeddings
from ...core.encoders.encoder import Encoder
from ...core.samples.embedding import embeddings as sample_embedding
from ...core.samples.embedding.embeddings import SampleEmbeddings
from ...core.samples.settings import SampleSettings
from ...core.sequences.counts import Counts
from ...core.sequences.packed import Sequences
from .. import examples, types
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec

registry = ActionRegistry()

SEQUENCE_EMBEDDINGS = ArgumentSpec(
    types.SequenceEmbeddings, "A vector for each sequence, or the reason why it has none."
)
SAMPLE_EMBEDDINGS = ArgumentSpec(types.SampleEmbeddings, "A vector for each sample.")


@registry.register_method(
    name="Turn sequences into vectors",
    description="Give each sequence a vector: a list of numbers that is alike for related "
    "organisms, whichever region of the gene was read. Reversed reads are turned round. Sequences "
    "that are too short or not the marker gene, such as host DNA, are set aside and listed. This "
    "is the first step of classify-samples.",
    inputs={
        "sequences": shared.SEQUENCES,
        "encoder": shared.ENCODER,
        "table": ArgumentSpec(shared.TABLE.type, "Embed only this table's features."),
    },
    parameters={**shared.MIN_PASSING, **shared.RUNTIME},
    outputs={"sequence_embeddings": SEQUENCE_EMBEDDINGS},
    citations=["manuele2021", "mcdonald2012"],
    example=examples.embed_sequences,
)
def embed_sequences(
    sequences: Sequences,
    encoder: Encoder | None = None,
    table: Counts | None = None,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
    device: str = "auto",
) -> SequenceEmbeddings:
    runtime = Runtime(threads, device)
    sequences = sequences if table is None else table.select_feature_sequences(sequences)
    return sequence_embedding.embed_sequences(
        sequences, Encoder.get_or_bundled(encoder), runtime, min_passing
    )


@registry.register_method(
    name="Turn samples into vectors",
    description="Give each sample a vector, a list of numbers that sums up its community, from "
    "its read counts and the result of embed-sequences. It depends on that sample alone, and has "
    "the same columns in every study, so studies that share no ASV can be compared and merged.",
    inputs={"table": shared.TABLE, "sequence_embeddings": SEQUENCE_EMBEDDINGS},
    parameters=shared.RUNTIME,
    outputs={"sample_embeddings": SAMPLE_EMBEDDINGS},
    citations=["manuele2021"],
    example=examples.embed_samples,
)
def embed_samples(
    table: Counts,
    sequence_embeddings: SequenceEmbeddings,
    settings: SampleSettings,
    threads: int = 0,
    device: str = "auto",
) -> SampleEmbeddings:
    runtime = Runtime(threads, device)
    embeddings = sample_embedding.embed_samples(table, sequence_embeddings, settings, runtime)
    sample_embedding.require_embedded_samples(embeddings.samples)
    return embeddings


@registry.register_method(
    name="Merge the sample vectors of several studies",
    description="Join the results of embed-samples, to fit one model on them all. They may come "
    "from different regions, but must have been made with the same encoder and settings. No "
    "sample id may be in two of them.",
    inputs={"sample_embeddings": ArgumentSpec(List[types.SampleEmbeddings], "The sets to merge.")},
    parameters={},
    outputs={"merged_embeddings": SAMPLE_EMBEDDINGS},
    citations=["manuele2021"],
    example=examples.merge_sample_embeddings,
)
def merge_sample_embeddings(sample_embeddings: list[SampleEmbeddings]) -> SampleEmbeddings:
    return sample_embedding.merge_sample_embeddings(sample_embeddings)
