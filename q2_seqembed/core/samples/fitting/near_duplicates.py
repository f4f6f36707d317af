"""Detecting samples whose profile nearly duplicates one in another fold."""

from __future__ import annotations

import numpy as np

from ...base.runtime import Runtime
from ...base.vectors import normalize_rows
from ...learning.design import Design
from ...learning.folds import Folds
from ..embedding.aggregation import to_log_abundance
from ..embedding.anchors import PRESENCE_THRESHOLD

NEAR_DUPLICATE_THRESHOLD = (
    0.15  # Replicates of a gut sample score under 0.1, and two people over 0.2.
)
_NEIGHBOR_COUNT = 30
_MIN_SHARED_INFORMATION = 20  # Summed over shared anchors, each max(1, -log(prevalence)).


def find_near_duplicates(
    profiles: np.ndarray, design: Design, folds: Folds, runtime: Runtime
) -> dict[str, np.ndarray]:
    """Return columns for each sample's nearest neighbor in another fold, and their distance.

    Distances are relative to the within-class median, since between-class distances can be far
    larger. Samples dominated by common taxa are similar too, so a near duplicate must also be much
    nearer than the other neighbors, especially across studies, and share many or rare anchors.
    """
    from ...base.ranking import find_nearest_neighbors

    points = normalize_rows(to_log_abundance(profiles.astype(np.float32)))
    subsample = slice(None, None, len(points) // 500 + 1)
    class_indices = (
        np.zeros(len(design))[subsample] if design.numeric else design.targets[subsample]
    )
    pairs = np.triu(class_indices[:, None] == class_indices, 1)
    median_distance = max(
        float(np.median(1 - (points[subsample] @ points[subsample].T)[pairs])), 1e-6
    )

    def find_fold_neighbors(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        neighbors = find_nearest_neighbors(
            points[test], points[train], min(_NEIGHBOR_COUNT, len(train) // 3 + 1), runtime
        )
        return np.column_stack([train[neighbors.columns[:, 0]], 1 - neighbors.scores[:, [0, -1]]])

    nearest_indices, distances, background_distances = folds.predict_out_of_fold(
        find_fold_neighbors
    ).T
    nearest_indices = nearest_indices.astype(int)
    is_present = profiles > PRESENCE_THRESHOLD
    information = np.maximum(-np.log(is_present.mean(axis=0).clip(1e-9)), 1).astype(np.float32)
    is_same_study = design.study_indices[nearest_indices] == design.study_indices
    is_duplicate = (
        (distances < NEAR_DUPLICATE_THRESHOLD * median_distance)
        & (distances < np.where(is_same_study, 0.25, 0.05) * background_distances)
        & ((is_present & is_present[nearest_indices]) @ information > _MIN_SHARED_INFORMATION)
    )
    return {
        "nearest_sample": design.ids[nearest_indices].to_numpy(),
        "nearest_distance": (distances.clip(0) / median_distance).round(3),
        "near_duplicate": np.where(is_duplicate, "yes", "no").astype(object),
    }
