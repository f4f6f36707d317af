"""The distance between two features: one minus the identity of their full-length sequences."""

from __future__ import annotations

import numpy as np

from ..base.runtime import Runtime
from ..encoders.encoder import IdentityCurve
from ..sequences.packed import Sequences

_PROFILE_SAMPLE_SIZE = 200
# Sequences that barely overlap, or fit the profile badly, can have any identity in its columns.
_MAX_CORRECTION = 0.06
_PAIR_BATCH_SIZE = 128


class FeatureDistances:
    """Two reference sequences are compared in the columns of a profile; an ASV, by its vector."""

    def __init__(
        self,
        reference_sequences: Sequences,
        is_reference: np.ndarray,
        vectors: np.ndarray,
        identity_curve: IdentityCurve,
        runtime: Runtime,
    ) -> None:
        """`reference_sequences` has an entry for each feature that `is_reference`."""
        from ..alignment.profile import AlignmentBitPlanes, align_to_profile

        self.vectors = vectors
        self.is_reference = is_reference
        self._identity_curve = identity_curve
        self._profile_rows = np.cumsum(is_reference) - 1
        self._profile_columns = None
        if len(reference_sequences) > 1:
            rng = np.random.default_rng(0)
            aligned = align_to_profile(reference_sequences, rng, runtime, _PROFILE_SAMPLE_SIZE)
            self._profile_columns = AlignmentBitPlanes.from_aligned_bases(aligned.bases)

    def compute_matrix(self, row_indices: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
        identities = self._identity_curve(
            self.vectors[row_indices] @ self.vectors[column_indices].T
        )
        if self._profile_columns is not None:
            masks = self.is_reference[row_indices], self.is_reference[column_indices]
            aligned_identities = self._profile_columns.compute_identity(
                self._profile_rows[row_indices[masks[0]]],
                self._profile_rows[column_indices[masks[1]]],
            )
            block = np.ix_(*masks)
            corrections = aligned_identities - identities[block]
            identities[block] += corrections.clip(-_MAX_CORRECTION, _MAX_CORRECTION)
        return 1 - identities

    def find_nearest(
        self, query_indices: np.ndarray, target_indices: np.ndarray, runtime: Runtime
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each query, the target with the nearest vector, and the distance to it."""
        from ..base.ranking import find_nearest_neighbors

        neighbors = find_nearest_neighbors(
            self.vectors[query_indices], self.vectors[target_indices], 1, runtime
        )
        nearest_indices = target_indices[neighbors.columns[:, 0]]
        distances = 1 - self._identity_curve(neighbors.scores[:, 0])
        aligned = np.flatnonzero(self.is_reference[query_indices])
        for batch in np.split(aligned, range(_PAIR_BATCH_SIZE, len(aligned), _PAIR_BATCH_SIZE)):
            matrix = self.compute_matrix(query_indices[batch], nearest_indices[batch])
            distances[batch] = matrix.diagonal()
        return nearest_indices, distances
