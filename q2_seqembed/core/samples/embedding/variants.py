"""The samples' exact sequence variants, which are comparable only within one amplicon."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
from scipy import sparse

from ...base.groups import argmax_by_group, build_indicator_matrix
from ...base.storage import Bundle, require_valid
from ...sequences.packed import Sequences
from ...sequences.serialization import deserialize_reads, serialize_reads


@dataclass(frozen=True, eq=False, kw_only=True)
class Variants:
    """`relative_abundances` has shape (samples, sequences), for the distinct `sequences`.

    `digests` identify sequences across tables, regardless of id. `columns` maps each feature id to
    its column; features that are equal after primer trimming share one.

    `taxa` has the taxon of each harmonized feature, which is part of its digest, and "" for an ASV.
    `is_comparable`, which is not stored, is False for a sample whose features were mapped to a
    predictor's from another resolution, so that an absence may be an artifact of the mapping.
    """

    relative_abundances: sparse.csr_matrix
    sequences: Sequences
    digests: np.ndarray
    columns: pd.Series
    taxa: np.ndarray
    is_comparable: np.ndarray | None = None

    @classmethod
    def from_abundances(
        cls,
        relative_abundances: sparse.csr_matrix,
        sequences: Sequences,
        taxa: np.ndarray | None = None,
    ) -> Variants:
        """`sequences` has the forward strand for each column of `relative_abundances`."""
        taxa = np.full(len(sequences), "", object) if taxa is None else taxa
        hashes = (
            hashlib.md5((sequence + taxon).encode(), usedforsecurity=False).digest()[:8]
            for sequence, taxon in zip(sequences.iter_strings(), taxa, strict=True)
        )
        digests = np.frombuffer(b"".join(hashes), ">u8").astype(np.uint64)
        columns = pd.Series(np.arange(len(sequences)), pd.Index(sequences.ids, dtype=object))
        return cls(
            relative_abundances=relative_abundances.astype(np.float32),
            sequences=sequences,
            digests=digests,
            columns=columns,
            taxa=taxa,
        ).merge_duplicates()

    @classmethod
    def concatenate(cls, inputs: list[Variants]) -> Variants:
        column_offsets = np.cumsum([0, *(len(variants.sequences) for variants in inputs[:-1])])
        columns = [
            variants.columns + offset
            for variants, offset in zip(inputs, column_offsets, strict=True)
        ]
        return cls(
            relative_abundances=sparse.block_diag(
                [variants.relative_abundances for variants in inputs], "csr"
            ),
            sequences=reduce(Sequences.concatenate, (variants.sequences for variants in inputs)),
            digests=np.concatenate([variants.digests for variants in inputs]),
            columns=pd.concat(columns),
            taxa=np.concatenate([variants.taxa for variants in inputs]),
        ).merge_duplicates()

    def take(self, rows: np.ndarray) -> Variants:
        is_comparable = None if self.is_comparable is None else self.is_comparable[rows]
        return replace(
            self, relative_abundances=self.relative_abundances[rows], is_comparable=is_comparable
        )

    def get_abundances(self, digests: np.ndarray) -> sparse.csr_matrix:
        """Return relative abundances of shape (samples, digests), with 0 for an unknown digest."""
        column_indices = pd.Index(self.digests).get_indexer(digests)
        matched_indices = np.flatnonzero(column_indices >= 0)
        entries = (
            np.ones(len(matched_indices), np.float32),
            (column_indices[matched_indices], matched_indices),
        )
        return self.relative_abundances @ sparse.csr_matrix(
            entries, (len(self.digests), len(digests))
        )

    def merge_duplicates(self, priorities: np.ndarray | None = None) -> Variants:
        """Keep a column for each digest, in their order, so that no result depends on the ids.

        It has the id and taxon of the duplicate with the highest of `priorities`, or of the first.
        """
        digests, representative_indices, group_indices = np.unique(
            self.digests, return_index=True, return_inverse=True
        )
        if priorities is not None:
            representative_indices = argmax_by_group(group_indices, priorities)[1]
        abundances = self.relative_abundances @ build_indicator_matrix(
            group_indices, dtype=np.float32
        )
        columns = pd.Series(group_indices[self.columns.to_numpy()], self.columns.index)
        # Drop an id that refers to different sequences in two tables.
        is_unambiguous = columns.groupby(level=0).transform("nunique") == 1
        columns = columns[is_unambiguous.to_numpy() & ~columns.index.duplicated()]
        sequences, taxa = (
            self.sequences.take(representative_indices),
            self.taxa[representative_indices],
        )
        return Variants(
            relative_abundances=abundances.sorted_indices(),
            sequences=sequences,
            digests=digests,
            columns=columns,
            taxa=taxa,
        )

    def to_bundle(self) -> Bundle:
        fields = {"ids": list(self.sequences.ids)}
        if (self.taxa != "").any():
            fields["taxa"] = list(self.taxa)
        return Bundle(
            fields,
            {"digests": self.digests},
            {"columns": self.columns.to_frame("column")},
            parts={
                "shares": Bundle.from_sparse(self.relative_abundances),
                "reads": serialize_reads(self.sequences),
            },
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle, sample_count: int) -> Variants:
        sequences = deserialize_reads(bundle.parts["reads"], np.array(bundle.fields["ids"], object))
        abundances = bundle.parts["shares"].to_sparse()
        digests = bundle.get_array("digests", np.uint64, len(sequences))
        columns = bundle.tables["columns"]["column"]
        taxa = np.array(bundle.fields.get("taxa", [""] * len(sequences)), object)
        require_valid(
            abundances.shape == (sample_count, len(sequences))
            and len(taxa) == len(sequences)
            and columns.between(0, len(sequences) - 1).all()
            and (digests[1:] > digests[:-1]).all(),
            "its sequences do not match its samples",
        )
        return cls(
            relative_abundances=abundances,
            sequences=sequences,
            digests=digests,
            columns=columns,
            taxa=taxa,
        )
