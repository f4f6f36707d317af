"""Several feature tables as one, in which every distinct sequence is one column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.groups import build_indicator_matrix
from ..base.messages import format_count, format_examples
from ..base.runtime import Runtime
from ..encoders.encoder import Encoder
from ..search.filtered_sequences import FilteredSequences
from ..sequences.counts import Counts, to_relative_abundances
from ..sequences.headers import rename_to_features
from ..sequences.packed import Sequences, compute_offsets

T = TypeVar("T")

_MIN_HASH_LENGTH = 32  # An id of this length is a sequence or its hash.


class StudyTable(NamedTuple):
    """A feature table, its features' sequences, and its name in messages and assignments."""

    name: str
    counts: Counts
    sequences: Sequences


@dataclass(frozen=True, eq=False)
class MergedTable:
    """The columns of `counts` are `asvs`, then `non_marker_sequences`.

    Samples and sequences are sorted, and `asvs` are trimmed and on the forward strand, so nothing
    here depends on the input's order, strand or primers.
    """

    counts: sparse.csr_matrix
    sample_ids: pd.Index
    input_sample_ids: pd.Index  # In the order of the input.
    studies: pd.Categorical  # By sample. The categories are in the order of their first samples.
    asvs: Sequences
    marker_scores: np.ndarray  # By ASV.
    non_marker_sequences: Sequences
    input_features: pd.DataFrame  # Each one's `table` name, `feature` id and `column` index.

    @classmethod
    def from_tables(
        cls,
        tables: Sequence[StudyTable],
        studies: pd.Series | None,
        encoder: Encoder,
        min_passing: float,
        runtime: Runtime,
    ) -> MergedTable:
        """`studies` maps each sample id to its study. If it is None, each table is one study."""
        sample_studies = _get_sample_studies(tables, studies)
        table_sequences = [_select_table_sequences(table, tables) for table in tables]
        asv_index, non_marker_index = _SequenceIndex(), _SequenceIndex()
        frames, input_scores = [], []
        for table, sequences in zip(tables, table_sequences, strict=True):
            noun = "sequence" if len(tables) == 1 else f"{table.name} sequence"
            screened = FilteredSequences.from_sequences(
                sequences, encoder, min_passing, runtime, noun
            )
            is_marker = np.isin(np.arange(len(sequences)), screened.input_indices)
            if not is_marker[table.counts.matrix.indices].any():
                raise ValueError(
                    f"No sample has a read of the marker gene in {table.name}. Check the filtering "
                    "step that made it, or leave it out."
                )
            keys = np.empty(len(sequences), np.int64)
            keys[is_marker] = asv_index.add_sequences(screened.sequences)
            keys[~is_marker] = non_marker_index.add_unstranded(sequences.take(~is_marker))
            columns = {"feature": sequences.ids, "is_marker": is_marker, "column": keys}
            frames.append(pd.DataFrame({"table": table.name, **columns}))
            input_scores.append(screened.filter_result.score)
        input_features = pd.concat(frames, ignore_index=True)
        asvs, asv_columns = asv_index.sort_sequences()
        non_marker_sequences, non_marker_columns = non_marker_index.sort_sequences()
        is_marker = input_features.pop("is_marker").to_numpy()
        keys = input_features["column"].to_numpy() + np.where(is_marker, 0, len(asvs))
        column_indices = np.append(asv_columns, len(asvs) + non_marker_columns)[keys]
        input_features["column"] = column_indices
        marker_scores = np.zeros(len(asvs))
        np.maximum.at(marker_scores, column_indices[is_marker], np.concatenate(input_scores))

        sample_order = sample_studies.index.argsort()
        stacked_counts = sparse.block_diag([table.counts.matrix for table in tables], "csr")
        counts = stacked_counts[sample_order] @ build_indicator_matrix(column_indices)
        counts.sort_indices()
        sorted_studies = sample_studies.iloc[sample_order]
        return cls(
            counts=counts,
            sample_ids=sorted_studies.index,
            input_sample_ids=sample_studies.index,
            studies=pd.Categorical(sorted_studies, sorted_studies.unique()),
            asvs=asvs,
            marker_scores=marker_scores,
            non_marker_sequences=non_marker_sequences,
            input_features=input_features,
        )

    @cached_property
    def asv_counts(self) -> sparse.csr_matrix:
        """Samples by `asvs`."""
        return self.counts[:, : len(self.asvs)]

    @cached_property
    def relative_abundances(self) -> sparse.csr_matrix:
        """Samples by `asvs`. A row sums to one, unless the sample has no read of the marker."""
        return to_relative_abundances(self.asv_counts)


def build_table_names(table_count: int, previous_count: int = 0) -> list[str]:
    """`table 1` and on, after `previous_count`. Zero padding makes them sort in the order given."""
    last_number = previous_count + table_count
    numbers = range(previous_count + 1, last_number + 1)
    return [f"table {number:0{len(str(last_number))}}" for number in numbers]


def broadcast_sequence_sets(sequence_sets: list[T], table_count: int) -> list[T]:
    """One set of sequences for each table. A single set is repeated for all of them."""
    if not table_count:
        raise ValueError("No table was given. Pass one for each study.")
    if len(sequence_sets) not in (1, table_count):
        raise ValueError(
            f"{format_count(table_count, 'table')} and {format_count(len(sequence_sets), 'set')} "
            "of sequences were given. Pass one set for each table, in the same order."
        )
    return sequence_sets * table_count if len(sequence_sets) == 1 else sequence_sets


def require_unambiguous_feature_ids(tables: Sequence[StudyTable]) -> None:
    """For tables that share one set of sequences: refuse an id such as `ASV_1` in two of them."""
    feature_ids = pd.Index(np.concatenate([table.counts.features for table in tables]))
    duplicate_ids = feature_ids[feature_ids.duplicated()].unique()
    ambiguous_ids = duplicate_ids[duplicate_ids.str.len() < _MIN_HASH_LENGTH]
    if len(ambiguous_ids):
        raise ValueError(
            f"One set of sequences was given, but ids such as {format_examples(ambiguous_ids)} are "
            "in several tables, and may mean another sequence in each. Pass each table's own "
            "sequences, in the same order. If the ids do mean the same, pass that set once for "
            "each table."
        )


def _get_sample_studies(tables: Sequence[StudyTable], studies: pd.Series | None) -> pd.Series:
    """The study name of each sample id, in the order of the input."""
    table_names = pd.concat([pd.Series(table.name, table.counts.samples) for table in tables])
    duplicates = table_names[table_names.index.duplicated(keep=False)]
    if len(duplicates):
        sample_ids = duplicates.index.unique()
        raise ValueError(
            f"The tables share {format_count(len(sample_ids), 'sample id')}, for example "
            f"{format_examples(sample_ids)}; the first is in "
            f"{' and '.join(duplicates.loc[[sample_ids[0]]])}. Give every sample its own id, "
            "with `qiime feature-table rename-ids` or pandas' `rename`. Do so for a specimen that "
            "was read in two regions, too, and do not pass one table twice."
        )
    if studies is None:
        return table_names
    sample_studies = studies.reindex(table_names.index)
    if len(unlabeled_ids := sample_studies.index[sample_studies.isna()]):
        raise ValueError(
            f"No study is given for {format_count(len(unlabeled_ids), 'sample')} of the "
            f"{len(sample_studies):,}, for example {format_examples(unlabeled_ids)}. Name the "
            "study of every sample of every table, or leave the studies out: each table then "
            "counts as one."
        )
    return sample_studies


def _select_table_sequences(table: StudyTable, tables: Sequence[StudyTable]) -> Sequences:
    """The sequences of the features of `table`, in its order."""
    feature_ids = table.counts.features
    sequences = rename_to_features(table.sequences, feature_ids)
    sequence_ids = pd.Index(sequences.ids, dtype=object)
    try:
        table.counts.require_features(sequence_ids)
    except ValueError as error:
        for other_table in tables:
            if feature_ids.isin(other_table.sequences.ids).all():
                raise ValueError(
                    f"The features of {table.name} are not among its sequences, but among those "
                    f"given for {other_table.name}. List the tables and their sequences in the "
                    "same order."
                ) from None
        raise ValueError(f"In {table.name}: {error}") from None
    return sequences.take(sequence_ids.get_indexer(feature_ids))


class _SequenceIndex:
    """Gives each distinct sequence an integer key, in the order of insertion."""

    def __init__(self) -> None:
        self._keys: dict[bytes, int] = {}
        self._input_strands: dict[bytes, bytes] = {}

    def add_sequences(self, sequences: Sequences) -> list[int]:
        return [self._get_key(codes) for codes in iterate_codes(sequences)]

    def add_unstranded(self, sequences: Sequences) -> list[int]:
        """A sequence and its reverse complement get one key. A strand of the input is kept."""
        keys = []
        canonical_codes = iterate_canonical_codes(sequences)
        for codes, canonical in zip(iterate_codes(sequences), canonical_codes, strict=True):
            self._input_strands[canonical] = min(codes, self._input_strands.get(canonical, codes))
            keys.append(self._get_key(canonical))
        return keys

    def sort_sequences(self) -> tuple[Sequences, np.ndarray]:
        """The sorted sequences, and the index of each key among them."""
        sorted_codes = sorted(self._keys)
        indices = np.argsort([self._keys[codes] for codes in sorted_codes]).astype(np.int64)
        strands = [self._input_strands.get(codes, codes) for codes in sorted_codes]
        packed_codes = np.frombuffer(bytearray().join(strands), np.uint8)
        offsets = compute_offsets([len(strand) for strand in strands])
        return Sequences(build_index_ids(len(strands)), packed_codes, offsets), indices

    def _get_key(self, codes: bytes) -> int:
        return self._keys.setdefault(codes, len(self._keys))


def build_index_ids(sequence_count: int) -> np.ndarray:
    """Ids for sequences that are identified by their index."""
    return np.arange(sequence_count).astype(str).astype(object)


def iterate_codes(sequences: Sequences) -> Iterator[bytes]:
    codes, offsets = sequences.codes.tobytes(), sequences.offsets.tolist()
    return (codes[start:stop] for start, stop in pairwise(offsets))


def iterate_canonical_codes(sequences: Sequences) -> Iterator[bytes]:
    """The lexicographically smaller strand of each sequence."""
    return map(min, iterate_codes(sequences), iterate_codes(sequences.reverse_complement()))
