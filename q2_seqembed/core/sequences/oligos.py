"""Common 16S primers and sequencing adapters, each written 5' to 3'."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .packed import BASE_SETS, Sequences

# If two primers match equally well, the first is used. Variants of a primer are listed only if they
# start or end at another position.
FORWARD_PRIMERS = {
    "27F": "AGRGTTYGATYMTGGCTCAG",
    "28F": "GAGTTTGATCNTGGCTCAG",
    "Arch21F": "TTCCGGTTGATCCYGCCGGA",
    "338F": "ACTCCTACGGGAGGCAGCAG",
    "341F": "CCTACGGGNGGCWGCAG",
    "Pro341F": "CCTAYGGGNBGCASCAG",
    "343F": "TACGGRAGGCAGCAG",
    "347F": "GGAGGCAGCAGTRRGGAAT",
    "Arch349F": "GYGCASCAGKCGMGAAW",
    "515F": "GTGYCAGCMGCCGCGGTAA",
    "519F": "CAGCMGCCGCGGTAA",
    "563F": "AYTGGGYDTAAAGNG",
    "784F": "AGGATTAGATACCCTGGTA",
    "785F": "GGATTAGATACCCBDGTAGTC",
    "799F": "AACMGGATTAGATACCCKG",
    "926F": "AAACTYAAAKRAATTGRCGG",
    "939F": "GAATTGACGGGGGCCCGCACAAG",
    "967F": "CAACGCGARGAACCTTACC",
    "968F": "AACGCGAAGAACCTTAC",
    "969F": "ACGCGHNRAACCTTACC",
    "1100F": "YAACGAGCGCAACCC",
    "1389F": "TTGTACACACCGCCC",
}
REVERSE_PRIMERS = {
    "338R": "TGCTGCCTCCCGTAGGAGT",
    "337R": "GCTGCCTCCCGTAGGAGT",
    "357R": "CTGCTGCCTYCCGTA",
    "515R": "TTACCGCGGCKGCTGRCAC",
    "519R": "GWATTACCGCGGCKGCTG",
    "534R": "ATTACCGCGGCTGCTGG",
    "802R": "TACNVGGGTATCTAATCC",
    "805R": "GACTACHVGGGTATCTAATCC",
    "806R": "GGACTACNVGGGTWTCTAAT",
    "926R": "CCGYCAATTYMTTTRAGTTT",
    "Arch915R": "GTGCTCCCCCGCCAATTCCT",
    "1046R": "CGACRRCCATGCANCACCT",
    "1064R": "CGACRRCCATGCANCACC",
    "1061R": "CRRCACGAGCTGACGAC",
    "1100R": "GGGTTGCGCTCGTTR",
    "1193R": "ACGTCATCCCCACCTTCC",
    "1378R": "CGGTGTGTACAAGGCCCGGGAACG",
    "1391R": "GACGGGCGGTGWGTRCA",
    "1392R": "ACGGGCGGTGWGTRC",
    "1401R": "CGGTGTGTACAAGACCC",
    "1492R": "TACGGYTACCTTGTTAYGACTT",
    "1492R, short": "RGYTACCTTGTTACGACTT",
    "1510R": "CCTTCYGCAGGTTCACCTAC",
    "1525R": "AAGGAGGTGWTCCARCC",
}
# Their sites follow a variable region, which in a novel taxon has as few marker k-mers as a
# barcode.
_PRIMERS_AFTER_VARIABLE_REGION = ["563F"]
# The end that adjoins the insert, which is the same for both reads of a pair.
ADAPTERS = {
    "Nextera": "AGATGTGTATAAGAGACAG",
    "TruSeq": "RYGCTCTTCCGATCT",
}

# The information content in bits that an oligo needs to be allowed one and two mismatches.
_MIN_BITS_PER_MISMATCH_COUNT = (26, 31)


class Oligos(NamedTuple):
    """Oligo `i` is `bases[offsets[i]:offsets[i + 1]]`, with each base as a `BASE_SETS` bit mask."""

    bases: np.ndarray
    offsets: np.ndarray
    max_mismatches: np.ndarray
    follows_variable_region: np.ndarray

    @classmethod
    def from_strings(cls, oligos_by_name: Mapping[str, str]) -> Oligos:
        sequences = Sequences.from_strings(oligos_by_name)
        bases = BASE_SETS[sequences.codes]
        degeneracy = np.unpackbits(bases[:, None], axis=1).sum(axis=1)
        information_bits = np.add.reduceat(np.log2(4 / degeneracy), sequences.offsets[:-1])
        max_mismatches = np.searchsorted(_MIN_BITS_PER_MISMATCH_COUNT, information_bits, "right")
        return cls(
            bases,
            sequences.offsets,
            max_mismatches,
            np.isin(list(oligos_by_name), _PRIMERS_AFTER_VARIABLE_REGION),
        )
