"""Search, taxonomy and clustering."""

from dataclasses import replace

import biom
import pandas as pd
from q2_types.feature_data import BLAST6, BLAST6Format, DNAFASTAFormat, FeatureData, Sequence
from q2_types.feature_table import FeatureTable, Frequency
from qiime2.plugin import Float, Int, Range

from ...core.base.runtime import Runtime
from ...core.encoders.embedding import MIN_PASSING, SequenceEmbeddings
from ...core.encoders.encoder import Encoder
from ...core.search.classification import DEFAULT_CONFIDENCE, classify_hits
from ...core.search.clustering import cluster_table
from ...core.search.filtered_sequences import FilteredSequences
from ...core.search.reference import Reference, require_single_reference
from ...core.search.reference_sequences import ReferenceSequences
from ...core.search.search import search_references
from ...core.search.vectors import ReferenceVectors
from ...core.sequences.counts import Counts
from ...core.sequences.fasta import write_fasta
from ...core.sequences.packed import Sequences
from .. import examples, types
from .. import parameters as shared
from ..compat import Reads
from ..registration import ActionRegistry, ArgumentSpec

registry = ActionRegistry()

_QUERY = ArgumentSpec(
    Reads,
    "The sequences to look up, such as your representative sequences, from any region and on "
    "either strand.",
)
_REFERENCE_EMBEDDINGS = ArgumentSpec(
    types.SequenceEmbeddings,
    "Seldom needed: the result of embed-sequences on reference_reads. A query that is far from "
    "every reference is then also aligned with those nearest by vector.",
)
REFERENCE_READS = ArgumentSpec(
    FeatureData[Sequence],
    "Your own reference, such as SILVA or GTDB. Whole genes serve every region. Leave it out for "
    "16S: one is bundled.",
)
REFERENCE_TAXONOMY = ArgumentSpec(
    shared.TAXONOMY,
    "The lineage of each of reference_reads. Leave it out if their headers hold the lineages.",
)
PREPARED_REFERENCE = ArgumentSpec(
    types.TaxonomyReference,
    "Your own reference as prepare-reference made it, in place of its reads and taxonomy.",
)


@registry.register_method(
    name="Find the closest reference sequences",
    description="List each query's most similar genes, as BLAST would: in the bundled 16S "
    "reference, or in yours. Candidates are aligned exactly, on both strands, and identity is "
    "VSEARCH's. A hit spans at least 80% of the shorter sequence. A query with no hit, or that is "
    "not the marker gene, gets one row with * as its subject.",
    inputs={
        "query": _QUERY,
        "reference_reads": REFERENCE_READS,
        "encoder": shared.ENCODER,
        "reference_embeddings": _REFERENCE_EMBEDDINGS,
        "reference": PREPARED_REFERENCE,
    },
    parameters={
        "top_k": ArgumentSpec(
            Int % Range(1, 1000, inclusive_end=True),
            "The most hits for a query. Ties go by length, then in reference order.",
        ),
        "min_identity": ArgumentSpec(shared.FRACTION, "The lowest identity to report."),
        "shortlist": ArgumentSpec(
            Int % Range(16, 100_000, inclusive_end=True),
            "The reference sequences considered for each query. More is slower, and misses less.",
        ),
        **shared.MIN_PASSING,
        **shared.RUNTIME,
    },
    outputs={"search_results": ArgumentSpec(FeatureData[BLAST6], "The hits, best first.")},
    citations=["manuele2021", "rognes2016", "oleary2016", "mcdonald2012"],
    example=examples.search_sequences,
)
def search_sequences(
    query: Sequences,
    reference_reads: Sequences | None = None,
    encoder: Encoder | None = None,
    reference_embeddings: SequenceEmbeddings | None = None,
    reference: Reference | None = None,
    top_k: int = 5,
    min_identity: float = 0.75,
    shortlist: int = 384,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
    device: str = "auto",
) -> BLAST6Format:
    encoder, runtime, blast6_file = (
        Encoder.get_or_bundled(encoder),
        Runtime(threads, device),
        BLAST6Format(),
    )
    filtered_queries = FilteredSequences.from_sequences(query, encoder, min_passing, runtime)
    require_single_reference(reference, reference_reads)
    if reference_reads is None:
        reference_sequences = Reference.from_inputs(
            reference, None, None, encoder, min_passing, runtime
        ).records
    else:
        reference_sequences = ReferenceSequences.from_sequences(
            reference_reads, encoder, min_passing, runtime
        )
    reference_vectors = ReferenceVectors.from_embeddings(
        reference_embeddings, reference_sequences, encoder, runtime
    )
    hits = search_references(
        query,
        filtered_queries,
        reference_sequences,
        top_k,
        min_identity,
        shortlist,
        runtime,
        reference_vectors,
    )
    hits.to_csv(str(blast6_file), sep="\t", header=False, index=False)
    return blast6_file


@registry.register_method(
    name="Assign taxonomy, with no download and no training",
    description="Name each sequence by its closest whole genes, whichever region was read: in the "
    "bundled 16S reference, or in yours. Names go down to the species where the region allows; a "
    "read that two to five species fit equally is named for all of them. Confidence is the "
    "probability that the name is right. A sequence that is not the marker gene, such as host "
    "DNA, is Unassigned.",
    inputs={
        "query": _QUERY,
        "reference_reads": REFERENCE_READS,
        "reference_taxonomy": REFERENCE_TAXONOMY,
        "encoder": shared.ENCODER,
        "reference_embeddings": _REFERENCE_EMBEDDINGS,
        "reference": PREPARED_REFERENCE,
    },
    parameters={
        "confidence": ArgumentSpec(
            shared.FRACTION,
            "Cut a lineage at the deepest rank that is at least this probable. Raise it for "
            "fewer and safer names.",
        ),
        **shared.MIN_PASSING,
        **shared.SEED,
        **shared.RUNTIME,
    },
    outputs={
        "classification": ArgumentSpec(
            shared.TAXONOMY, "A lineage and its confidence for every query."
        )
    },
    citations=["rognes2016", "oleary2016", "mcdonald2012"],
    example=examples.classify_taxonomy,
)
def classify_taxonomy(
    query: Sequences,
    reference_reads: Sequences | None = None,
    reference_taxonomy: pd.Series | None = None,
    encoder: Encoder | None = None,
    reference_embeddings: SequenceEmbeddings | None = None,
    reference: Reference | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    min_passing: float = MIN_PASSING,
    seed: int = 0,
    threads: int = 0,
    device: str = "auto",
) -> pd.DataFrame:
    encoder, runtime = Encoder.get_or_bundled(encoder), Runtime(threads, device)
    filtered_queries = FilteredSequences.from_sequences(
        query, encoder, min_passing, runtime
    )  # First, to fail early.
    reference = Reference.from_inputs(
        reference, reference_reads, reference_taxonomy, encoder, min_passing, runtime, seed
    )
    reference_vectors = ReferenceVectors.from_embeddings(
        reference_embeddings, reference.records, encoder, runtime
    )
    hits = reference.search_hits(filtered_queries.sequences, runtime, reference_vectors)
    return classify_hits(query, filtered_queries, hits, reference).to_taxonomy_frame(confidence)


@registry.register_method(
    name="Prepare your own taxonomy reference, for repeated use",
    description="Get your own reference, such as SILVA or GTDB, ready for classify-taxonomy, "
    "harmonize-studies and search-sequences. They give the same results with it as with its reads "
    "and taxonomy, and start sooner. This checks and orients its genes, reads its lineages and "
    "learns how far its names can be trusted.",
    inputs={
        "reference_reads": ArgumentSpec(
            FeatureData[Sequence], "The reference. Whole genes serve every region."
        ),
        "reference_taxonomy": REFERENCE_TAXONOMY,
        "encoder": shared.ENCODER,
    },
    parameters={**shared.MIN_PASSING, **shared.SEED, **shared.THREADS},
    outputs={"reference": ArgumentSpec(types.TaxonomyReference, "The reference, ready for use.")},
    citations=["rognes2016"],
    example=examples.prepare_reference,
)
def prepare_reference(
    reference_reads: Sequences,
    reference_taxonomy: pd.Series | None = None,
    encoder: Encoder | None = None,
    min_passing: float = MIN_PASSING,
    seed: int = 0,
    threads: int = 0,
) -> Reference:
    encoder, runtime = Encoder.get_or_bundled(encoder), Runtime(threads)
    return Reference.from_sequences(
        reference_reads, reference_taxonomy, encoder, min_passing, runtime, seed
    )


@registry.register_method(
    name="Cluster features into OTUs",
    description="Cluster ASVs into OTUs de novo. From the most abundant down, each feature joins "
    "a centroid within the identity threshold, by exact alignment on either strand, or becomes a "
    "centroid. Features that are not the marker gene stay as they are, so no read is lost.",
    inputs={"table": shared.TABLE, "sequences": shared.SEQUENCES, "encoder": shared.ENCODER},
    parameters={
        "identity": ArgumentSpec(
            Float % Range(0.75, 1, inclusive_end=True),
            "The identity that a member needs with its centroid.",
        ),
        **shared.MIN_PASSING,
        **shared.THREADS,
    },
    outputs={
        "clustered_table": ArgumentSpec(
            FeatureTable[Frequency], "The reads by cluster, under each centroid's id."
        ),
        "clustered_sequences": ArgumentSpec(FeatureData[Sequence], "The centroids' sequences."),
    },
    citations=["rognes2016"],
    example=examples.cluster_features,
)
def cluster_features(
    table: Counts,
    sequences: Sequences,
    encoder: Encoder | None = None,
    identity: float = 0.97,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
) -> tuple[biom.Table, DNAFASTAFormat]:
    sequences, runtime, fasta_file = (
        table.select_feature_sequences(sequences),
        Runtime(threads),
        DNAFASTAFormat(),
    )
    marker_sequences = FilteredSequences.from_sequences(
        sequences, Encoder.get_or_bundled(encoder), min_passing, runtime
    ).sequences
    clustered_table = cluster_table(table, marker_sequences, identity, runtime)
    # Keep the input order, since QIIME 2 accepts an empty record only at the end.
    centroids = sequences.take(pd.Index(sequences.ids).isin(clustered_table.features))
    # Drop the descriptions: a centroid's does not apply to its whole cluster.
    write_fasta(replace(centroids, descriptions={}), str(fasta_file))
    return biom.Table(
        clustered_table.matrix.T, list(clustered_table.features), list(clustered_table.samples)
    ), fasta_file
