"""Distance matrices."""

import skbio
from q2_types.distance_matrix import DistanceMatrix

from ...core.alignment import exact
from ...core.base.runtime import Runtime
from ...core.encoders.embedding import SequenceEmbeddings
from ...core.evaluation.distances import (
    check_matrix_size,
    compute_sample_distances,
    compute_sequence_distances,
    symmetrize_distances,
)
from ...core.samples.embedding.embeddings import SampleEmbeddings
from ...core.sequences.packed import Sequences
from .. import examples
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec

registry = ActionRegistry()


@registry.register_method(
    name="Make a distance matrix from sequence or sample vectors",
    description="For sequences, an estimate of one minus the identity of their whole genes, even "
    "between regions. For samples, the Euclidean distance, after scaling to unit length for "
    "landmarks. What was set aside is left out. Use the result with diversity pcoa.",
    inputs={"embeddings": shared.ANY_EMBEDDINGS},
    parameters={},
    outputs={"distance_matrix": ArgumentSpec(DistanceMatrix, "The distance of every pair.")},
    citations=["manuele2021"],
    example=examples.distances,
)
def distances(embeddings: SequenceEmbeddings | SampleEmbeddings) -> skbio.DistanceMatrix:
    if isinstance(embeddings, SampleEmbeddings):
        return skbio.DistanceMatrix(*compute_sample_distances(embeddings), validate=False)
    return skbio.DistanceMatrix(*compute_sequence_distances(embeddings), validate=False)


@registry.register_method(
    name="Make a distance matrix by aligning every pair of sequences",
    description="Align every pair of sequences from end to end, on the strands given, and count "
    "the matching columns as VSEARCH does; gaps at the ends do not count.",
    inputs={"sequences": shared.ANY_SEQUENCES},
    parameters=shared.THREADS,
    outputs={
        "distance_matrix": ArgumentSpec(DistanceMatrix, "One minus the identity of every pair.")
    },
    citations=["rognes2016"],
    example=examples.pairwise_identity,
)
def pairwise_identity(sequences: Sequences, threads: int = 0) -> skbio.DistanceMatrix:
    check_matrix_size(len(sequences), "sequence")
    identity = exact.compute_pairwise_identity(sequences, Runtime(threads))
    return skbio.DistanceMatrix(symmetrize_distances(1 - identity), sequences.ids, validate=False)
