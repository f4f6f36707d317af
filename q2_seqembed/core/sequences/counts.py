"""The feature table, as a sparse matrix with sample and feature ids."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from ..base.messages import format_count, format_examples
from .headers import rename_to_features
from .packed import Sequences

_MAX_HYPERGEOMETRIC_TOTAL = 1e9  # NumPy's limit for sampling without replacement.


@dataclass(frozen=True, eq=False)
class Counts:
    """Read counts of shape (samples, features), with no explicit zeros."""

    matrix: sparse.csr_matrix
    samples: pd.Index
    features: pd.Index

    @classmethod
    def from_matrix(
        cls, matrix: sparse.spmatrix, samples: ArrayLike, features: ArrayLike
    ) -> Counts:
        """Copy `matrix`, and validate that it is non-empty, finite and non-negative."""
        matrix = sparse.csr_matrix(matrix, dtype=np.float64, copy=True)
        samples, features = (pd.Index(np.asarray(ids), dtype=object) for ids in (samples, features))
        if 0 in matrix.shape:
            raise ValueError(
                f"The table is empty: it has {format_count(len(samples), 'sample')} and "
                f"{format_count(len(features), 'feature')}. Check the filtering step that made it."
            )
        invalid_indices = np.flatnonzero(~(np.isfinite(matrix.data) & (matrix.data >= 0)))
        if len(invalid_indices):
            sample = samples[np.searchsorted(matrix.indptr, invalid_indices[0], side="right") - 1]
            raise ValueError(
                f"Sample {sample!r} has the value {matrix.data[invalid_indices[0]]} for feature "
                f"{features[matrix.indices[invalid_indices[0]]]!r}. Expected read counts, which "
                "are zero or more: pass the table from before any transformation."
            )
        matrix.eliminate_zeros()
        return cls(matrix, samples, features)

    @property
    def depth(self) -> np.ndarray:
        return sum_rows(self.matrix)

    def require_features(self, sequence_ids: pd.Index) -> None:
        """Raise ValueError unless every feature id is in `sequence_ids`."""
        is_missing = ~self.features.isin(sequence_ids)
        if is_missing.all() and self.samples.isin(sequence_ids).mean() > 0.5:
            raise ValueError(
                "The table is transposed: the sequences have ids such as "
                f"{format_examples(sequence_ids)}, and so do its samples, but its features have "
                f"ids such as {format_examples(self.features)}. Transpose it with `qiime "
                "feature-table transpose`."
            )
        if (
            is_missing.all()
            and self.features.isin(sequence_ids.str.replace("[;|].*", "", regex=True)).all()
        ):
            raise ValueError(
                f"The sequence ids, such as {format_examples(sequence_ids, 1)}, are the table's "
                "feature ids with annotations. Pass the table to embed-sequences too, which then "
                "removes those."
            )
        if is_missing.all():
            raise ValueError(
                f"None of the table's {format_count(len(is_missing), 'feature')} has a sequence. "
                f"The features have ids such as {format_examples(self.features, 2)}, and the "
                f"sequences such as {format_examples(sequence_ids, 2)}. Pass the representative "
                "sequences that were made with this table. If it was collapsed to taxa, pass the "
                "table from before that step."
            )
        if is_missing.any():
            read_fraction = self.matrix.data[is_missing[self.matrix.indices]].sum() / max(
                self.matrix.sum(), 1
            )
            raise ValueError(
                f"{is_missing.sum():,} of the table's {len(is_missing):,} features have no "
                f"sequence, for example {format_examples(self.features[is_missing])}. They hold "
                f"{read_fraction:.1%} of the reads. Pass the sequences that belong to this table, "
                "or filter the table with `qiime feature-table filter-features`."
            )

    def select_feature_sequences(self, sequences: Sequences) -> Sequences:
        """Return the sequences of the table's features, so that only those are filtered."""
        sequences = rename_to_features(sequences, self.features)
        ids = pd.Index(sequences.ids, dtype=object)
        self.require_features(ids)
        return (
            sequences if len(ids) == len(self.features) else sequences.take(ids.isin(self.features))
        )

    def select_features(self, features: pd.Index) -> Counts:
        """Return the table restricted to those of `features` that it has, sorted by id."""
        selected_ids = self.features[self.features.isin(features)].sort_values()
        matrix = self.matrix[:, self.features.get_indexer(selected_ids)]
        matrix.sort_indices()
        return Counts(matrix, self.samples, selected_ids)

    def rarefy(self, depth: int, seed: int) -> Counts:
        """Subsample to `depth` reads without replacement. Shallower samples become empty."""
        if (self.matrix.data % 1).any():
            raise ValueError(
                "The table holds fractions, so it cannot be rarefied. Pass read counts, or omit "
                "sampling_depth."
            )
        matrix = self.matrix.copy()
        for row, sample in enumerate(self.samples):
            read_counts = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
            # Seed by sample id, so that the result does not depend on the other samples.
            rng = np.random.default_rng([seed, zlib.crc32(sample.encode())])
            if read_counts.sum() < depth:
                read_counts[:] = 0
            elif read_counts.sum() < _MAX_HYPERGEOMETRIC_TOTAL:
                read_counts[:] = rng.multivariate_hypergeometric(read_counts.astype(int), depth)
            else:
                # At this depth, sampling with replacement is a close approximation.
                read_counts[:] = rng.multinomial(depth, read_counts / read_counts.sum())
        matrix.eliminate_zeros()
        return Counts(matrix, self.samples, self.features)


def sum_rows(matrix: sparse.csr_matrix) -> np.ndarray:
    return np.asarray(matrix.sum(axis=1)).ravel()


def sum_columns(matrix: sparse.spmatrix) -> np.ndarray:
    return np.asarray(matrix.sum(axis=0)).ravel()


def to_relative_abundances(matrix: sparse.csr_matrix) -> sparse.csr_matrix:
    """Divide each row by its sum. `matrix` must have no explicit zeros; empty rows stay empty."""
    return replace_data(matrix, matrix.data / repeat_per_entry(matrix, sum_rows(matrix)))


def repeat_per_entry(matrix: sparse.csr_matrix, row_values: np.ndarray) -> np.ndarray:
    """Repeat `row_values`, of shape (rows,), to align with `matrix.data`."""
    return np.repeat(row_values, np.diff(matrix.indptr))


def replace_data(matrix: sparse.csr_matrix, data: np.ndarray) -> sparse.csr_matrix:
    """Return a matrix with the sparsity pattern of `matrix` and the values `data`."""
    return sparse.csr_matrix((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def stack_padded(top: sparse.csr_matrix, bottom: sparse.csr_matrix) -> sparse.csr_matrix:
    """`top`, padded with empty columns to the width of `bottom`, above `bottom`."""
    shape = top.shape[0], bottom.shape[1]
    return sparse.vstack(
        [sparse.csr_matrix((top.data, top.indices, top.indptr), shape), bottom], "csr"
    )
