"""The anchors of a sample's profile, which has its relative abundance around each of them.

The anchors are about a thousand of the landmarks: coarse enough to agree between regions.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from ...base.groups import build_indicator_matrix
from ...base.runtime import Runtime
from ...encoders.landmarks import Landmarks

ANCHOR_COUNT = 1024
PRESENCE_THRESHOLD = 1e-3  # The relative abundance above which an anchor is present.


def build_anchor_matrix(landmarks: Landmarks, runtime: Runtime) -> sparse.csr_matrix:
    """Return the (landmarks, anchors) indicator matrix of each landmark's nearest anchor."""
    from ...base.ranking import find_nearest_neighbors

    anchors = landmarks.centroids[:ANCHOR_COUNT]
    anchor_indices = find_nearest_neighbors(landmarks.centroids, anchors, 1, runtime).columns[:, 0]
    return build_indicator_matrix(anchor_indices, len(anchors), np.float32)
