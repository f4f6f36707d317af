"""Sequences packed into one array of base codes, the input of every algorithm."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.messages import format_examples

# A code is a position in this string, so every code above 3 is an ambiguous base.
ALPHABET = "ACGTNRYKMBVDHSW"
# The bases that each code represents: one bit for each of A, C, G and T.
BASE_SETS = np.array([1, 2, 4, 8, 15, 5, 10, 12, 3, 14, 7, 13, 11, 6, 9], np.uint8)
_COMPLEMENTS = "TGCANYRMKVBHDSW"
_IGNORED_CHARACTERS = b"-. \t\r\n"
_INVALID_CODE = 255

# The mates of an unmerged read pair are joined by Ns. DADA2 inserts ten.
_LINKER = b"N" * 10
MIN_MATE_LENGTH = 20
FULL_LENGTH_THRESHOLD = 1200  # A longer sequence is neither a short read nor a read pair.

COMPLEMENT = np.array([ALPHABET.index(base) for base in _COMPLEMENTS], np.uint8)
_ENCODE_TABLE = bytes(
    ALPHABET.find(chr(byte).upper().replace("U", "T")) % 256 for byte in range(128)
)
_ENCODE_TABLE += bytes([_INVALID_CODE] * 128)
_DECODE_TABLE = ALPHABET.encode().ljust(256)


def compute_offsets(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Return the cumulative offsets of `lengths`, from 0, with shape (len(lengths) + 1,)."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _replace_space_with_linker(sequence: bytes) -> bytes:
    # A space at the end of a line is padding, and multiple spaces are block formatting.
    mates = b"".join(line.strip() for line in sequence.splitlines()).split(b" ")
    if len(mates) == 2 and min(map(len, mates)) >= MIN_MATE_LENGTH:
        return _LINKER.join(mates)
    return sequence


class RaggedArray(NamedTuple):
    """A ragged array of k-mers or tokens: sequence `i` has `items[offsets[i]:offsets[i + 1]]`."""

    items: np.ndarray
    offsets: np.ndarray

    def filter_items(self, keep_mask: np.ndarray) -> RaggedArray:
        keep_indices = np.flatnonzero(keep_mask)
        return RaggedArray(self.items[keep_indices], np.searchsorted(keep_indices, self.offsets))

    def split_rows(self) -> list[np.ndarray]:
        return np.split(self.items, self.offsets[1:-1])

    def to_count_matrix(self, vocabulary_size: int) -> sparse.csr_matrix:
        """Return the item counts, with shape (sequences, vocabulary_size)."""
        csr_arrays = np.ones(len(self.items), np.float32), self.items.copy(), self.offsets.copy()
        matrix = sparse.csr_matrix(csr_arrays, shape=(len(self.offsets) - 1, vocabulary_size))
        matrix.sum_duplicates()
        return matrix


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequence `i` is named `ids[i]` and has the codes `codes[offsets[i]:offsets[i + 1]]`.

    `descriptions` maps an id to the rest of its FASTA header, if it has any. `take` keeps the whole
    mapping, so it may have more ids than `ids`.
    """

    ids: np.ndarray
    codes: np.ndarray
    offsets: np.ndarray
    descriptions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_records(cls, records: Iterable[tuple[str, bytes]]) -> Sequences:
        """Pack (id, sequence) pairs, ignoring case, gaps and white space, and reading U as T.

        The exception is a single space between two mates, which becomes a linker of ten Ns.
        """
        ids = []
        lengths = []
        codes = bytearray()
        for sequence_id, sequence in records:
            if b" " in sequence:
                sequence = _replace_space_with_linker(sequence)
            encoded = sequence.translate(_ENCODE_TABLE, _IGNORED_CHARACTERS)
            if _INVALID_CODE in encoded:
                position = encoded.index(_INVALID_CODE)
                character = sequence.translate(None, _IGNORED_CHARACTERS)[position:].decode(
                    errors="replace"
                )[0]
                raise ValueError(
                    f"Sequence {sequence_id!r} has {character!r} at position {position + 1}. "
                    "Expected DNA: A, C, G, T, U or an IUPAC ambiguity code."
                )
            ids.append(sequence_id)
            lengths.append(len(encoded))
            codes += encoded
        index = pd.Index(ids, dtype=object)
        if index.has_duplicates:
            raise ValueError(
                f"Sequence ids occur more than once: {format_examples(index[index.duplicated()])}. "
                "Give every sequence a unique id."
            )
        return cls(index.to_numpy(), np.frombuffer(codes, np.uint8), compute_offsets(lengths))

    @classmethod
    def from_strings(cls, strings: Mapping[str, str] | Iterable[str]) -> Sequences:
        """Pack a mapping or Series from id to sequence. For plain strings, the id is the index."""
        records = (
            strings.items() if isinstance(strings, Mapping | pd.Series) else enumerate(strings)
        )
        return cls.from_records(
            (str(sequence_id), sequence.encode()) for sequence_id, sequence in records
        )

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def has_unambiguous_run(self, length: int) -> np.ndarray:
        """Return a mask of the sequences that have `length` consecutive unambiguous bases."""
        ambiguous_positions = np.flatnonzero(self.codes > 3)
        starts = np.sort(np.concatenate([self.offsets[:-1], ambiguous_positions + 1]))
        stops = np.sort(np.concatenate([self.offsets[1:], ambiguous_positions]))
        run_rows = np.searchsorted(self.offsets, starts[stops - starts >= length], side="right") - 1
        return np.bincount(run_rows, minlength=len(self)) > 0

    def iter_strings(self) -> Iterator[str]:
        for start, stop in zip(self.offsets[:-1], self.offsets[1:], strict=True):
            yield self.codes[start:stop].tobytes().translate(_DECODE_TABLE).decode()

    def take(
        self,
        rows: np.ndarray,
        starts: np.ndarray | None = None,
        stops: np.ndarray | None = None,
        reverse: np.ndarray | None = None,
    ) -> Sequences:
        """Copy `rows`, cut to `starts:stops`, then reverse-complemented where `reverse` is true."""
        from ._copy import copy_subsequences

        rows = np.arange(len(self))[rows] if rows.dtype == bool else rows
        source_starts = self.offsets[rows] + (0 if starts is None else starts)
        source_stops = self.offsets[rows + 1] if stops is None else self.offsets[rows] + stops
        offsets = compute_offsets(source_stops - source_starts)
        reverse_mask = np.zeros(len(rows), bool) if reverse is None else reverse
        codes = np.empty(offsets[-1], np.uint8)
        copy_subsequences(self.codes, source_starts, offsets, reverse_mask, COMPLEMENT, codes)
        return Sequences(self.ids[rows], codes, offsets, self.descriptions)

    def sample_crops(
        self, rows: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> Sequences:
        """Return a subsequence of each of `rows`, of the given `lengths`, at a random position."""
        full_lengths = self.lengths[rows]
        # Sampling the center and then clipping covers the ends as often as the middle.
        centers = (full_lengths * rng.random(len(rows))).astype(int)
        starts = (centers - lengths // 2).clip(0, full_lengths - lengths)
        return self.take(rows, starts, starts + lengths)

    def reverse_complement(self) -> Sequences:
        return self.take(np.arange(len(self)), reverse=np.ones(len(self), bool))

    def concatenate(self, other: Sequences) -> Sequences:
        ids = np.concatenate([self.ids, other.ids])
        codes = np.concatenate([self.codes, other.codes])
        return Sequences(ids, codes, np.append(self.offsets, other.offsets[1:] + len(self.codes)))

    def iter_chunks(self, max_bases: int) -> Iterator[Sequences]:
        """Yield consecutive views of up to `max_bases` bases, each with at least one sequence."""
        start = 0
        while start < len(self):
            max_stop = (
                np.searchsorted(self.offsets, self.offsets[start] + max_bases, side="right") - 1
            )
            stop = max(int(max_stop), start + 1)
            offsets = self.offsets[start : stop + 1]
            codes = self.codes[offsets[0] : offsets[-1]]
            yield Sequences(self.ids[start:stop], codes, offsets - offsets[0])
            start = stop
