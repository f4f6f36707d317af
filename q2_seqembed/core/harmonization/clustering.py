"""The assignment of ASVs to OTUs, and of OTUs to features."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..base.groups import argmax_by_group
from .otus import Otus


@dataclass(frozen=True, eq=False)
class Clustering:
    """The first four fields have an entry for each ASV. An unassigned ASV has the OTU -1."""

    reference_indices: np.ndarray  # -1 if it has no hit.
    identities: np.ndarray
    asv_otus: np.ndarray
    is_informative: np.ndarray  # See `InformativeAsvFinder`.
    otus: Otus
    otu_features: np.ndarray
    ambiguities: np.ndarray  # Rows of an ASV, and an ASV of another feature that it may stand for.

    @classmethod
    def build_empty(cls, vector_dimensions: int) -> Clustering:
        indices = np.empty(0, np.int64)
        otus = Otus(indices, indices, indices > 0, np.empty((0, vector_dimensions), np.float16))
        return cls(
            indices, np.empty(0), indices, indices > 0, otus, indices, np.empty((0, 2), np.int64)
        )

    @property
    def feature_count(self) -> int:
        return int(self.otu_features.max(initial=-1)) + 1

    @property
    def asv_features(self) -> np.ndarray:
        return np.asarray(np.append(self.otu_features, -1)[self.asv_otus])

    def pad_asvs(self, asv_count: int) -> Clustering:
        """With unassigned ASVs added, up to `asv_count`."""
        padding = 0, asv_count - len(self.asv_otus)
        return replace(
            self,
            reference_indices=np.pad(self.reference_indices, padding, constant_values=-1),
            identities=np.pad(self.identities, padding),
            asv_otus=np.pad(self.asv_otus, padding, constant_values=-1),
            is_informative=np.pad(self.is_informative, padding),
        )

    def reassign_asvs(
        self, previous: Clustering, asv_features: np.ndarray, abundances: np.ndarray
    ) -> Clustering:
        """With the ASVs that `previous` lacks in `asv_features`, and their OTUs divided likewise.

        New features may have any labels above those of `previous`. `abundances` is by ASV.
        """
        asv_indices = np.flatnonzero((self.asv_otus >= 0) & (previous.asv_otus < 0))
        otu_keys, otu_indices = np.unique(
            self.asv_otus[asv_indices] << 32 | asv_features[asv_indices], return_inverse=True
        )
        parent_otus, otu_features = np.divmod(otu_keys, 1 << 32)
        centroid_asvs = asv_indices[argmax_by_group(otu_indices, abundances[asv_indices])[1]]
        otus = replace(self.otus.take(parent_otus), centroid_asvs=centroid_asvs)
        asv_otus = previous.asv_otus.copy()
        asv_otus[asv_indices] = len(previous.otus) + otu_indices
        otu_features = np.append(previous.otu_features, otu_features)
        return replace(
            self,
            asv_otus=asv_otus,
            otus=previous.otus.append(otus),
            otu_features=np.unique(otu_features, return_inverse=True)[1],
        )
