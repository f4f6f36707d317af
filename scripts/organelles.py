"""Write the k-mers that mark a chloroplast's or a mitochondrion's 16S, from Greengenes.

Run it from the repository's root, after `make peers`, as `python -m scripts.organelles`.
"""

import numpy as np
import pandas as pd

from benchmarks.data import GREENGENES_DIRECTORY
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.kmers import extract_distinct_kmers
from q2_seqembed.core.sequences.organelles import KMER_TABLE_PATH, K
from q2_seqembed.core.sequences.packed import Sequences


def count_kmer_prevalence(references: Sequences, kmers: np.ndarray) -> np.ndarray:
    """Return the number of `references` that contain each of `kmers`."""
    kmer_indices = np.full(4**K, len(kmers), np.int32)
    kmer_indices[kmers] = np.arange(len(kmers))
    counts = np.zeros(len(kmers) + 1, np.int64)
    for chunk in references.iter_chunks(8_000_000):
        counts += np.bincount(
            kmer_indices[extract_distinct_kmers(chunk, K).items], minlength=len(counts)
        )
    return counts[:-1]


def main() -> None:
    references = read_fasta(GREENGENES_DIRECTORY / "97_otus.fasta")
    taxonomy = pd.read_csv(
        GREENGENES_DIRECTORY / "97_otu_taxonomy.txt", sep="\t", header=None, dtype=str
    )
    lineages = taxonomy.set_index(0)[1].loc[references.ids]
    is_organelle = lineages.str.contains("c__Chloroplast|f__mitochondria").to_numpy()
    kmers, organelle_counts = np.unique(
        extract_distinct_kmers(references.take(is_organelle), K).items, return_counts=True
    )
    np.save(
        KMER_TABLE_PATH,
        kmers[
            organelle_counts >= count_kmer_prevalence(references.take(~is_organelle), kmers)
        ].astype(np.int32),
    )


if __name__ == "__main__":
    main()
