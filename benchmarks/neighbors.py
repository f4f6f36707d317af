"""Search and clustering, compared with VSEARCH and BLAST. Run timings on an idle machine."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from q2_seqembed.core.alignment.exact import align_pairs
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.search.clustering import assign_centroids
from q2_seqembed.core.search.filtered_sequences import FilteredSequences
from q2_seqembed.core.search.hits import Hits
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.search.search import search_references
from q2_seqembed.core.sequences.counts import Counts
from q2_seqembed.core.sequences.fasta import read_fasta, write_fasta
from q2_seqembed.core.sequences.packed import Sequences

from .data import GREENGENES_DIRECTORY, sample_real_asvs, sample_v4_reads
from .harness import (
    QIIME_EXECUTABLE,
    SEQUENCE_TYPE,
    ResourceUsage,
    measure_command,
    print_table,
    run_parts,
    save_artifact,
)

RUNTIME, ENCODER = Runtime(), Encoder.get_or_bundled(None)


def extrapolate_seconds(
    queries: Sequences, sample_size: int, build_command: Callable[[Sequences], tuple[object, ...]]
) -> tuple[float, float]:
    """Return a tool's startup seconds and query seconds, extrapolated from `sample_size`."""
    startup_seconds, sample_seconds = (
        measure_command(*build_command(queries.take(np.arange(size)))).seconds
        for size in (1, sample_size)
    )
    return startup_seconds, (sample_seconds - startup_seconds) * len(queries) / sample_size


def format_cost(cost: ResourceUsage) -> str:
    return f"{cost.seconds:.1f} s ({cost.cpu_seconds:.0f} CPU s), {cost.megabytes:.0f} MB"


def benchmark_search() -> None:
    queries, database = sample_real_asvs(30_000), GREENGENES_DIRECTORY / "97_otus.fasta"
    references = read_fasta(database)
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        seqembed_cost = measure_command(
            *(
                QIIME_EXECUTABLE,
                "seqembed",
                "search-sequences",
                "--o-search-results",
                directory / "hits.qza",
            ),
            *("--i-query", save_artifact(directory / "q.qza", SEQUENCE_TYPE, queries)),
            *("--i-reference-reads", save_artifact(directory / "r.qza", SEQUENCE_TYPE, references)),
        )

        def write_queries(sampled_queries: Sequences) -> Path:
            write_fasta(sampled_queries, directory / "some.fasta")
            return directory / "some.fasta"

        vsearch_seconds = extrapolate_seconds(
            queries,
            2000,
            lambda sampled_queries: (
                *(
                    "vsearch",
                    "--usearch_global",
                    write_queries(sampled_queries),
                    "--db",
                    database,
                    "--id",
                    0.75,
                ),
                *("--maxaccepts", 5, "--strand", "both", "--blast6out", directory / "out"),
            ),
        )
        indexing_cost = measure_command(
            "makeblastdb", "-in", database, "-dbtype", "nucl", "-out", directory / "db"
        )
        blast_seconds = extrapolate_seconds(
            queries,
            100,
            lambda sampled_queries: (
                *(
                    "blastn",
                    "-query",
                    write_queries(sampled_queries),
                    "-db",
                    directory / "db",
                    "-outfmt",
                    6,
                ),
                *(
                    "-max_target_seqs",
                    5,
                    "-num_threads",
                    RUNTIME.worker_count,
                    "-out",
                    directory / "out",
                ),
            ),
        )
    print(
        f"Search: {format_cost(seqembed_cost)}; VSEARCH {sum(vsearch_seconds):.0f} s; "
        f"blastn {indexing_cost.seconds + sum(blast_seconds):.0f} s"
    )


def benchmark_recall() -> None:
    """Compare the shortlists with an alignment of 200 ASVs to every bundled sequence."""
    queries, reference = sample_real_asvs(200), Reference.load_bundled()
    filtered, references = (
        FilteredSequences.from_sequences(queries, ENCODER, 0, RUNTIME),
        reference.records,
    )
    reads, all_indices = filtered.sequences, np.arange(len(references))

    def align_exhaustively(query_index: int) -> Hits:
        hits = Hits.from_pairs(
            reads, references.sequences, np.full(len(references), query_index), all_indices
        ).drop_partial_hits()
        return hits.take(np.arange(2000))

    best_hits = search_references(queries, filtered, references, 5, 0, 384, RUNTIME)
    best_hits = best_hits.groupby("qseqid")["pident"].first()
    batches = reference.search_hits(reads, RUNTIME)
    shortlisted_pairs = {
        pair
        for hits in batches
        for pair in zip(hits.query_indices, hits.target_indices, strict=True)
    }
    optimal_count, rows = 0, []
    for query_index, hits in enumerate(RUNTIME.map(align_exhaustively, range(len(reads)))):
        identity = hits.alignments.identity
        optimal_count += best_hits[reads.ids[query_index]] >= 100 * identity[0] - 0.01
        extra_edits = np.round((identity[0] - identity) * hits.alignments.columns[0]).astype(int)
        rows += [
            (edit_count, (query_index, target_index) in shortlisted_pairs)
            for edit_count, target_index in zip(extra_edits, hits.target_indices, strict=True)
            if edit_count <= 3
        ]
    print(
        f"search-sequences' best hit is the exhaustive optimum for {optimal_count} of {len(reads)}"
    )
    table = pd.DataFrame(rows, columns=["edits beyond the best", "voting"])
    print_table(
        "Genes that vote", table.groupby("edits beyond the best")["voting"].agg(["size", "mean"])
    )


def benchmark_clustering() -> None:
    """The cohorts have too few distinct ASVs, so Greengenes' V4 regions pad them to 50,000."""
    mixed = sample_real_asvs(50_000)
    v4 = mixed.take(np.abs(mixed.lengths - 253) < 4)
    for title, reads in (("V4", v4), ("mixed regions and lengths", mixed)):
        print(f"{title}, {len(reads):,} of them real:")
        compare_clusters(reads.concatenate(sample_v4_reads(50_000 - len(reads))))


def compare_clusters(reads: Sequences) -> None:
    abundances = np.sort(np.random.default_rng(0).lognormal(4, 2, len(reads)).astype(int) + 1)[::-1]
    reads = Sequences(
        np.array([f"{n:05}" for n in range(len(reads))], object), reads.codes, reads.offsets
    )
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        annotated_ids = reads.ids + ";size=" + abundances.astype(str).astype(object)
        write_fasta(Sequences(annotated_ids, reads.codes, reads.offsets), directory / "sized.fasta")
        vsearch_cost = measure_command(
            "vsearch",
            "--cluster_size",
            directory / "sized.fasta",
            "--id",
            0.97,
            "--sizein",
            "--qmask",
            "none",
            "--uc",
            directory / "out.uc",
        )
        records = pd.read_csv(directory / "out.uc", sep="\t", header=None)
        records = records[records[0] != "C"].set_index(8)[1]
        counts = Counts.from_matrix(sparse.csr_matrix(abundances[None]), ["sample"], reads.ids)
        inputs = (
            "--i-table",
            save_artifact(directory / "t.qza", "FeatureTable[Frequency]", counts),
            "--i-sequences",
            save_artifact(directory / "s.qza", SEQUENCE_TYPE, reads),
        )
        seqembed_cost = measure_command(
            QIIME_EXECUTABLE,
            "seqembed",
            "cluster-features",
            *inputs,
            "--output-dir",
            directory / "out",
        )
    filtered, centroids = (
        FilteredSequences.from_sequences(reads, ENCODER, 0, RUNTIME),
        np.arange(len(reads)),
    )
    assignments = assign_centroids(filtered.sequences, 0.97, RUNTIME)
    centroids[filtered.input_indices] = filtered.input_indices[assignments]
    min_identity = align_pairs(
        filtered.sequences, filtered.sequences, np.arange(len(assignments)), assignments
    ).identity.min()
    print(
        f"Clustering {len(reads):,} ASVs at 97%: {format_cost(seqembed_cost)}; "
        f"VSEARCH {format_cost(vsearch_cost)}; "
        f"{len(set(centroids)):,} and {records.nunique():,} clusters; lowest identity "
        f"to a centroid {min_identity:.4f}; adjusted Rand index "
        f"{adjusted_rand_score(records[annotated_ids], centroids):.3f}"
    )


if __name__ == "__main__":
    run_parts(benchmark_search, benchmark_recall, benchmark_clustering)
