"""Landmarks: k-means centroids of an encoder's vectors, to which features are softly assigned."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ..base.runtime import Runtime
from ..base.storage import Bundle, require_valid
from ..base.vectors import normalize_rows, quantize_rows

_NEIGHBOR_COUNT = 32
# The softmax temperature, as a fraction of the median distance between adjacent landmarks.
_RELATIVE_TEMPERATURE = 0.1
_MIN_WEIGHT = 1e-4
_KMEANS_ITERATIONS = 10


@dataclass(frozen=True, eq=False)
class Landmarks:
    quantized_centroids: (
        np.ndarray
    )  # The centroids quantized to int8, shape (landmarks, dimensions).
    temperature: float

    @classmethod
    def fit(
        cls, vectors: np.ndarray, landmark_count: int, rng: np.random.Generator, runtime: Runtime
    ) -> Landmarks:
        """Fit spherical k-means to unit `vectors`, shape (sequences, dimensions).

        The result has fewer than `landmark_count` centroids if fewer vectors are distinct.
        """
        from ..base.ranking import find_nearest_neighbors

        distinct_indices = np.unique(vectors.round(3), axis=0, return_index=True)[1]
        centroids = vectors[rng.permutation(distinct_indices)[:landmark_count]]
        for _ in range(_KMEANS_ITERATIONS):
            cluster_indices = find_nearest_neighbors(vectors, centroids, 1, runtime).columns[:, 0]
            indicator_matrix = sparse.csr_matrix(
                (
                    np.ones(len(cluster_indices), np.float32),
                    (cluster_indices, np.arange(len(cluster_indices))),
                ),
                shape=(len(centroids), len(cluster_indices)),
            )
            centroids = normalize_rows(indicator_matrix @ vectors + 1e-6 * centroids)
        median_distance = np.median(
            1 - find_nearest_neighbors(centroids, centroids, 2, runtime).scores[:, -1]
        )
        return cls(
            quantize_rows(centroids),
            round(max(_RELATIVE_TEMPERATURE * float(median_distance), 1e-5), 6),
        )

    def __len__(self) -> int:
        return len(self.quantized_centroids)

    @cached_property
    def centroids(self) -> np.ndarray:
        """The centroids as unit vectors, shape (landmarks, dimensions)."""
        return normalize_rows(self.quantized_centroids)

    def compute_soft_assignments(self, vectors: np.ndarray, runtime: Runtime) -> sparse.csr_matrix:
        """Return the soft assignments of `vectors`, shape (vectors, landmarks).

        Each row is a softmax of the cosine over that vector's nearest landmarks, and sums to 1.
        """
        from ..base.ranking import find_nearest_neighbors

        landmark_indices, cosines = find_nearest_neighbors(
            vectors, self.centroids, _NEIGHBOR_COUNT, runtime
        )
        weights = np.exp((cosines - cosines[:, :1]) / self.temperature)
        weights[weights < _MIN_WEIGHT] = 0
        weights /= weights.sum(axis=1, keepdims=True)
        row_offsets = np.arange(len(vectors) + 1) * landmark_indices.shape[1]
        assignments = sparse.csr_matrix(
            (weights.ravel(), landmark_indices.ravel(), row_offsets),
            shape=(len(vectors), len(self)),
        )
        assignments.eliminate_zeros()
        return assignments

    def to_bundle(self) -> Bundle:
        return Bundle({"temperature": self.temperature}, {"directions": self.quantized_centroids})

    @classmethod
    def from_bundle(cls, bundle: Bundle, dimensions: int) -> Landmarks:
        require_valid(
            bundle.fields["temperature"] > 0, "the landmarks' temperature is not positive"
        )
        directions = bundle.get_array("directions", np.int8, None, dimensions)
        require_valid(len(directions), "it has no landmarks")
        return cls(directions, bundle.fields["temperature"])
