"""Readers of the source files, and of the tables that `ncbi` writes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from q2_seqembed.core.sequences.packed import Sequences

# An N matches any base, so a sequence with many Ns ties with its relatives.
_MAX_AMBIGUOUS_FRACTION = 0.01
# Longer records include the spacer or the 23S gene.
_MIN_LENGTH, _MAX_LENGTH = 1200, 1700
_HEADER_PATTERN = re.compile(r"(?:gi\|\d+\|)?(?:gb|lcl)\|([A-Z_]+\d+)\S* (.*)|(gi\|\S+) (.*)")


class GenBankRecord(NamedTuple):
    accession: str
    title: str
    sequence: str

    @property
    def is_genome(self) -> bool:
        return "genome" in self.title or "[R=16S]" in self.title


def read_genbank_records(directory: Path) -> Iterator[GenBankRecord]:
    """Yield the first record of each accession that has the length of a 16S gene."""
    accessions = set()
    with open(directory / "genbank.tsv", encoding="latin-1") as lines:
        for line in lines:
            header, _, sequence = line.rstrip().rpartition("\t")
            if (match := _HEADER_PATTERN.match(header)) and _MIN_LENGTH <= len(
                sequence
            ) <= _MAX_LENGTH:
                accession = (match[1] or match[3]).replace("|", "")
                if accession not in accessions:
                    accessions.add(accession)
                    yield GenBankRecord(accession, match[2] or match[4] or "", sequence)


def drop_ambiguous(sequences: Sequences) -> Sequences:
    ambiguous_counts = np.add.reduceat(sequences.codes > 3, sequences.offsets[:-1], dtype=int)
    return sequences.take(ambiguous_counts <= _MAX_AMBIGUOUS_FRACTION * sequences.lengths)


def select_ids(sequences: Sequences, ids: pd.Index) -> Sequences:
    """Return those of `sequences` that are in `ids`, in their own order."""
    return sequences.take(pd.Index(sequences.ids).isin(ids))


def read_mapping(path: Path) -> pd.Series:
    """Read the second column of a headerless TSV file, indexed by the first."""
    return pd.read_csv(path, sep="\t", header=None, dtype=str).set_index(0)[1]
