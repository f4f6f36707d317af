"""Partitioned embedding, which QIIME 2 can distribute over a cluster and resume."""

from typing import Any

import qiime2
from q2_types.feature_data import DNAFASTAFormat, FeatureData, Sequence
from qiime2.plugin import Collection, Int, List, Range

from ...core.base.runtime import Runtime
from ...core.encoders.embedding import MIN_PASSING, SequenceEmbeddings
from ...core.encoders.encoder import Encoder
from ...core.encoders.partitions import collate_partitions, split_into_partitions
from ...core.sequences.counts import Counts
from ...core.sequences.fasta import write_fasta
from ...core.sequences.packed import Sequences
from .. import examples, types
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec
from .embedding import SEQUENCE_EMBEDDINGS

registry = ActionRegistry()

_DEFAULT_PARTITION_COUNT = 8
_INPUTS = {
    "sequences": shared.SEQUENCES,
    "encoder": shared.ENCODER,
    "table": ArgumentSpec(shared.TABLE.type, "Take only this table's features."),
}
_PARTITION_PARAMETERS = {
    "num_partitions": ArgumentSpec(
        Int % Range(1, None),
        "The number of parts. There are fewer if there are fewer sequences to embed.",
    ),
    **shared.MIN_PASSING,
}


@registry.register_pipeline(
    name="Turn sequences into vectors, on a cluster",
    description="As embed-sequences, with the same result, in parts. With --parallel-config they "
    "run on several machines, and after a failure only the missing parts are run again. On one "
    "machine embed-sequences is quicker.",
    inputs=_INPUTS,
    parameters={**_PARTITION_PARAMETERS, **shared.RUNTIME},
    outputs={"sequence_embeddings": SEQUENCE_EMBEDDINGS},
    citations=["manuele2021", "mcdonald2012"],
    example=examples.embed_sequences_in_parts,
)
def embed_sequences_in_parts(
    ctx: Any,
    sequences: qiime2.Artifact,
    encoder: qiime2.Artifact | None = None,
    table: qiime2.Artifact | None = None,
    num_partitions: int = _DEFAULT_PARTITION_COUNT,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
    device: str = "auto",
) -> qiime2.Artifact:
    (partitions,) = ctx.get_action("seqembed", "partition_sequences")(
        sequences, encoder, table, num_partitions, min_passing, threads
    )
    embed = ctx.get_action("seqembed", "embed_sequences")
    # min_passing applies to the full input, which has passed, not to each partition.
    partition_embeddings = [
        embed(partition, encoder, min_passing=0.0, threads=threads, device=device)[0]
        for partition in partitions.values()
    ]
    return ctx.get_action("seqembed", "collate_sequence_embeddings")(partition_embeddings)[0]


@registry.register_method(
    name="Cut sequences into parts to embed",
    description="Cut the sequences into consecutive parts, each with an equal share of those that "
    "the encoder can embed. The wrong marker is refused here, before any part is embedded.",
    inputs=_INPUTS,
    parameters={**_PARTITION_PARAMETERS, **shared.THREADS},
    outputs={
        "partitions": ArgumentSpec(
            Collection[FeatureData[Sequence]], "The parts, in order. Ten Ns link an unmerged pair."
        )
    },
    citations=["manuele2021"],
    example=examples.partition_sequences,
)
def partition_sequences(
    sequences: Sequences,
    encoder: Encoder | None = None,
    table: Counts | None = None,
    num_partitions: int = _DEFAULT_PARTITION_COUNT,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
) -> list[DNAFASTAFormat]:
    sequences = sequences if table is None else table.select_feature_sequences(sequences)
    fasta_files = []
    for partition in split_into_partitions(
        sequences, Encoder.get_or_bundled(encoder), num_partitions, Runtime(threads), min_passing
    ):
        fasta_files.append(DNAFASTAFormat())
        write_fasta(partition, str(fasta_files[-1]))
    return fasta_files


@registry.register_method(
    name="Join the sequence vectors of several parts",
    description="Put sets of sequence vectors end to end. They must share the encoder, and no "
    "sequence id.",
    inputs={
        "sequence_embeddings": ArgumentSpec(List[types.SequenceEmbeddings], "The parts, in order.")
    },
    parameters={},
    outputs={"collated_embeddings": SEQUENCE_EMBEDDINGS},
    citations=["manuele2021"],
    example=examples.collate_sequence_embeddings,
)
def collate_sequence_embeddings(
    sequence_embeddings: list[SequenceEmbeddings],
) -> SequenceEmbeddings:
    return collate_partitions(sequence_embeddings)
