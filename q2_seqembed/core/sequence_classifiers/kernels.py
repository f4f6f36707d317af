"""The string kernels behind one interface."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ..base.runtime import Runtime
from ..base.storage import Bundle, require_valid
from ..sequences.packed import Sequences

SPECTRUM, GAPPED, LOCAL_ALIGNMENT = KERNEL_FAMILIES = ("spectrum", "gapped", "local-alignment")
MAX_KMER_LENGTH = 31  # Two bits per base, in an int64.


@dataclass(frozen=True, eq=False)
class Kernel:
    """A string kernel and its parameters. `family` is one of `KERNEL_FAMILIES`."""

    family: str
    k: int
    wildcards: int
    beta: float
    both_strands: bool
    normalize: bool
    # For the local-alignment kernel: the Gram matrix's eigenvectors with negative eigenvalues,
    # shape (training sequences, eigenvectors). They are projected out of every row.
    negative_eigenvectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))

    @property
    def name(self) -> str:
        return self.family if self.family == LOCAL_ALIGNMENT else f"{self.family} k={self.k}"

    def fit_gram_matrix(
        self, training_sequences: Sequences, runtime: Runtime
    ) -> tuple[Kernel, np.ndarray]:
        """Return the kernel fitted to `training_sequences`, and its semidefinite Gram matrix.

        Fitting uses no labels. The matrix has shape (sequences, sequences).
        """
        gram = self._compute_matrix(training_sequences, None, runtime)
        if self.family != LOCAL_ALIGNMENT:
            return self, gram
        from scipy.linalg import eigh

        eigenvalues, eigenvectors = eigh(gram.astype(float), subset_by_value=(-np.inf, 0))
        fitted_kernel = replace(self, negative_eigenvectors=eigenvectors.astype(np.float32))
        return fitted_kernel, (gram - eigenvectors * eigenvalues @ eigenvectors.T).astype(
            np.float32
        )

    def compute_cross_gram(
        self, queries: Sequences, training_sequences: Sequences, runtime: Runtime
    ) -> np.ndarray:
        """Return the fitted kernel's values, shape (queries, training_sequences)."""
        matrix = self._compute_matrix(queries, training_sequences, runtime)
        return (
            matrix - matrix @ self.negative_eigenvectors @ self.negative_eigenvectors.T
            if self.negative_eigenvectors.size
            else matrix
        )

    def _compute_matrix(
        self, row_sequences: Sequences, column_sequences: Sequences | None, runtime: Runtime
    ) -> np.ndarray:
        """Return the kernel matrix. If `column_sequences` is None, it is `row_sequences`."""
        from .local_alignment import compute_local_alignment_gram, compute_self_similarities
        from .spectrum import compute_spectrum_gram

        if self.family == LOCAL_ALIGNMENT:
            gram = compute_local_alignment_gram(
                row_sequences, column_sequences, self.beta, self.both_strands, runtime
            )
            if column_sequences is None:
                self_similarities = [gram.diagonal(), gram.diagonal()]
            else:
                self_similarities = [
                    compute_self_similarities(sequences, self.beta, self.both_strands)
                    for sequences in (row_sequences, column_sequences)
                ]
            gram = gram.astype(np.float32)
        else:
            gram, *self_similarities = compute_spectrum_gram(
                row_sequences, column_sequences, self.k, self.wildcards, self.both_strands
            )
        if self.normalize:
            row_scales, column_scales = (
                np.where(values > 0, values, 1).astype(np.float32) ** -0.5
                for values in self_similarities
            )
            gram *= row_scales[:, None]
            gram *= column_scales
        return gram

    def to_bundle(self) -> Bundle:
        fields = {
            "family": self.family,
            "k": self.k,
            "wildcards": self.wildcards,
            "beta": self.beta,
            "both_strands": self.both_strands,
            "normalize": self.normalize,
        }
        return Bundle(fields, {"negative": self.negative_eigenvectors})

    @classmethod
    def from_bundle(cls, bundle: Bundle, training_count: int) -> Kernel:
        """Load the kernel of a model that has `training_count` training sequences."""
        row_count = training_count if bundle.fields["family"] == LOCAL_ALIGNMENT else 0
        kernel = cls(
            **bundle.fields,
            negative_eigenvectors=bundle.get_array("negative", np.floating, row_count, None),
        )
        require_valid(
            kernel.family == LOCAL_ALIGNMENT or kernel.k in range(1, MAX_KMER_LENGTH + 1),
            f"a kernel's k is {kernel.k}",
        )
        return kernel
