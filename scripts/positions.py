"""Write the positions of common k-mers on the 16S gene, from Greengenes.

Run it from the repository's root, after `make peers`, as `python -m scripts.positions`.
"""

import numpy as np
import pandas as pd

from benchmarks.data import GREENGENES_DIRECTORY
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.kmers import extract_kmers
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.positions import KMER_TABLE_PATH, K

# RefSeq's NR_074902.1, an Escherichia gene that has the customary E. coli numbering.
ECOLI_16S = (
    "AAATTGAAGAGTTTGATCATGGCTCAGATTGAACGCTGGCGGCAGGCCTAACACATGCAAGTCGAACGGTAACAGGAAGCAGCTTGCTGC"
    "TTTGCTGACGAGTGGCGGACGGGTGAGTAATGTCTGGGAAACTGCCTGATGGAGGGGGATAACTACTGGAAACGGTAGCTAATACCGCAT"
    "AATGTCGCAAGACCAAAGAGGGGGACCTTCGGGCCTCTTGCCATCGGATGTGCCCAGATGGGATTAGCTTGTAGGTGGGGTAACGGCTCA"
    "CCTAGGCGACGATCCCTAGCTGGTCTGAGAGGATGACCAGCCACACTGGAACTGAGACACGGTCCAGACTCCTACGGGAGGCAGCAGTGG"
    "GGAATATTGCACAATGGGCGCAAGCCTGATGCAGCCATGCCGCGTGTATGAAGAAGGCCTTCGGGTTGTAAAGTACTTTCAGCGGGGAGG"
    "AAGGGAGTAAAGTTAATACCTTTGCTCATTGACGTTACCCGCAGAAGAAGCACCGGCTAACTCCGTGCCAGCAGCCGCGGTAATACGGAG"
    "GGTGCAAGCGTTAATCGGAATTACTGGGCGTAAAGCGCACGCAGGCGGTTTGTTAAGTCAGATGTGAAATCCCCGGGCTCAACCTGGGAA"
    "CTGCATCTGATACTGGCAAGCTTGAGTCTCGTAGAGGGGGGTAGAATTCCAGGTGTAGCGGTGAAATGCGTAGAGATCTGGAGGAATACC"
    "GGTGGCGAAGGCGGCCCCCTGGACGAAGACTGACGCTCAGGTGCGAAAGCGTGGGGAGCAAACAGGATTAGATACCCTGGTAGTCCACGC"
    "CGTAAACGATGTCGACTTGGAGGTTGTGCCCTTGAGGCGTGGCTTCCGGAGCTAACGCGTTAAGTCGACCGCCTGGGGAGTACGGCCGCA"
    "AGGTTAAAACTCAAATGAATTGACGGGGGCCCGCACAAGCGGTGGAGCATGTGGTTTAATTCGATGCAACGCGAAGAACCTTACCTGGTC"
    "TTGACATCCACGGAAGTTTTCAGAGATGAGAATGTGCCTTCGGGAACCGTGAGACAGGTGCTGCATGGCTGTCGTCAGCTCGTGTTGTGA"
    "AATGTTGGGTTAAGTCCCGCAACGAGCGCAACCCTTATCCTTTGTTGCCAGCGGTCCGGCCGGGAACTCAAAGGAGACTGCCAGTGATAA"
    "ACTGGAGGAAGGTGGGGATGACGTCAAGTCATCATGGCCCTTACGACCAGGGCTACACACGTGCTACAATGGCGCATACAAAGAGAAGCG"
    "ACCTCGCGAGAGCAAGCGGACCTCATAAAGTGCGTCGTAGTCCGGATTGGAGTCTGCAACTCGACTCCATGAAGTCGGAATCGCTAGTAA"
    "TCGTGGATCAGAATGCCACGGTGAATACGTTCCCGGGCCTTGTACACACCGCCCGTCACACCATGGGAGTGGGTTGCAAAAGAAGTAGGT"
    "AGCTTAACCTTCGGGAGGGCGCTTACCACTTTGTGATTCATGACTGGGGTGAAGTCGTAACAAGGTAACCGTAGGGGAACCTGCGGTTGG"
    "ATCACCTCCTTA"
)
MAX_SEQUENCES_PER_CLASS = 100
MIN_KMER_OCCURRENCES = 25
MAX_POSITION_SPREAD = 15


def sample_diverse_references() -> Sequences:
    """Sample unambiguous sequences from every class, so that rare taxa are represented."""
    references = read_fasta(GREENGENES_DIRECTORY / "97_otus.fasta")
    references = references.take(np.maximum.reduceat(references.codes, references.offsets[:-1]) < 4)
    taxa = pd.read_csv(
        GREENGENES_DIRECTORY / "97_otu_taxonomy.txt", sep="\t", header=None, dtype=str
    )
    classes = taxa.set_index(0)[1].loc[references.ids].str.split("; ").str[:3].str.join(";")
    shuffled = classes.sample(frac=1, random_state=0)
    selected_ids = shuffled.groupby(shuffled).head(MAX_SEQUENCES_PER_CLASS).index
    return references.take(classes.index.isin(selected_ids))


def main() -> None:
    ecoli_kmers = pd.Series(extract_kmers(Sequences.from_strings([ECOLI_16S]), K).items)
    anchor_kmers = pd.Index(ecoli_kmers.drop_duplicates(keep=False))
    anchor_positions = ecoli_kmers.drop_duplicates(keep=False).index.to_numpy()
    observed_positions = []
    for kmers in extract_kmers(sample_diverse_references(), K).split_rows():
        anchor_indices = anchor_kmers.get_indexer(kmers)
        offsets = np.flatnonzero(anchor_indices >= 0)
        shifts = pd.Series(anchor_positions[anchor_indices[offsets]] - offsets)
        is_inlier = (shifts - shifts.rolling(25, 1, center=True).median()).abs().to_numpy() < 40
        positions = np.arange(len(kmers))
        observed_positions.append(
            pd.Series(
                positions + np.interp(positions, offsets[is_inlier], shifts[is_inlier]), kmers
            )
        )
    positions_by_kmer = pd.concat(observed_positions).groupby(level=0)
    spread = positions_by_kmer.quantile(0.9) - positions_by_kmer.quantile(0.1)
    positions = positions_by_kmer.median()[
        (positions_by_kmer.size() >= MIN_KMER_OCCURRENCES) & (spread <= MAX_POSITION_SPREAD)
    ]
    positions = positions[positions.between(0, len(ECOLI_16S))]
    np.save(KMER_TABLE_PATH, np.stack([positions.index, positions.round()]).astype(np.int32))


if __name__ == "__main__":
    main()
