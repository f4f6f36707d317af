"""The spectrum kernel, and its gapped form."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.compiled import compiled
from ..sequences.kmers import extract_kmers
from ..sequences.packed import RaggedArray, Sequences


def compute_spectrum_gram(
    row_sequences: Sequences,
    column_sequences: Sequences | None,
    k: int,
    wildcards: int,
    both_strands: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the kernel matrix, and the self-similarities of its rows and of its columns.

    The matrix has shape (row_sequences, column_sequences); if `column_sequences` is None, it is
    `row_sequences`. The spectrum kernel is the dot product of k-mer counts. The gapped kernel
    counts the patterns that both sequences contain, a pattern being a k-mer with `wildcards` masked
    positions. `both_strands` pools each sequence with its reverse complement.
    """
    all_sequences = (
        row_sequences if column_sequences is None else row_sequences.concatenate(column_sequences)
    )
    strands = (
        [all_sequences, all_sequences.reverse_complement()] if both_strands else [all_sequences]
    )
    bags = [extract_kmers(strand, k) for strand in strands]
    kmers = np.concatenate([bag.items for bag in bags])
    row_slice, column_slice = (
        slice(len(row_sequences)),
        slice(0 if column_sequences is None else len(row_sequences), None),
    )
    self_similarities = np.zeros(len(all_sequences))
    gram = np.zeros((len(row_sequences), len(self_similarities[column_slice])), np.float32)
    for wildcard_positions in combinations(range(k), wildcards):
        pattern_ids, patterns = pd.factorize(
            kmers & ~sum(3 << 2 * position for position in wildcard_positions)
        )
        ids_by_strand = np.split(pattern_ids, len(bags))
        counts: sparse.csr_matrix = sum(
            RaggedArray(strand_ids, strand_bags.offsets).to_count_matrix(len(patterns) or 1)
            for strand_ids, strand_bags in zip(ids_by_strand, bags, strict=True)
        )
        if wildcards:
            counts.data[:] = 1
        self_similarities += np.asarray(counts.power(2).sum(axis=1, dtype=float)).ravel()
        _add_dot_products(counts[row_slice], counts[column_slice].tocsc(), gram)
    return gram, self_similarities[row_slice], self_similarities[column_slice]


def _add_dot_products(
    row_counts: sparse.csr_matrix, column_counts: sparse.csc_matrix, gram: np.ndarray
) -> None:
    """Add `row_counts @ column_counts.T` to `gram`, by the cheaper of a dense or sparse product."""
    # A dense product does about 30 multiplications in the time of one sparse one.
    sparse_cost = np.diff(column_counts.indptr)[row_counts.indices].sum(dtype=float)
    if (
        gram.size * row_counts.shape[1] < 30 * sparse_cost
        and max(gram.shape) * row_counts.shape[1] < 1e8
    ):
        gram += row_counts.toarray() @ column_counts.toarray().T
    else:
        _add_sparse_dot_products(
            row_counts.data,
            row_counts.indices,
            row_counts.indptr,
            column_counts.data,
            column_counts.indices,
            column_counts.indptr,
            gram,
        )


@compiled
def _add_sparse_dot_products(
    row_data: np.ndarray,
    row_indices: np.ndarray,
    row_indptr: np.ndarray,
    column_data: np.ndarray,
    column_indices: np.ndarray,
    column_indptr: np.ndarray,
    gram: np.ndarray,
) -> None:
    """Add A @ B.T to `gram`, given the arrays of A in CSR format and of B in CSC format."""
    for row in range(len(gram)):
        gram_row = gram[row]
        for entry in range(row_indptr[row], row_indptr[row + 1]):
            pattern_slice = slice(
                column_indptr[row_indices[entry]], column_indptr[row_indices[entry] + 1]
            )
            gram_columns, counts = column_indices[pattern_slice], column_data[pattern_slice]
            row_value = row_data[entry]
            for index in range(len(gram_columns)):
                gram_row[np.uint32(gram_columns[index])] += row_value * counts[index]
