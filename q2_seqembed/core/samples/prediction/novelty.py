"""Novelty detection: how far a sample's profile is from those of the training samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...base.storage import Bundle
from ...encoders.landmarks import Landmarks
from ..embedding.anchors import ANCHOR_COUNT, PRESENCE_THRESHOLD

_MIN_THRESHOLD = 0.38


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """Scores a sample by its abundance of anchors that are rare in the training samples.

    0 is the median training sample, and 1 is no anchor in common with any.
    """

    rarity: np.ndarray
    median_rarity: float
    threshold: float

    @classmethod
    def fit(cls, profiles: np.ndarray) -> NoveltyDetector:
        is_present = profiles > PRESENCE_THRESHOLD
        presence_counts, other_sample_count = is_present.sum(axis=0), max(len(profiles) - 1, 1)
        # Each training sample is scored against the others, as a new one would be.
        training_rarities = _compute_mean_rarity(
            profiles,
            (1 - (presence_counts.astype(np.float32) - is_present) / other_sample_count) ** 4,
        )
        median_rarity = min(float(np.median(training_rarities)), 0.99)
        threshold = max(
            _MIN_THRESHOLD,
            (float(np.quantile(training_rarities, 0.97)) - median_rarity) / (1 - median_rarity),
        )
        return cls((1 - presence_counts / len(profiles)) ** 4, median_rarity, min(threshold, 0.9))

    def score_profiles(self, profiles: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns `novelty` and `novel` for `profiles` (samples, anchors)."""
        score = (
            (_compute_mean_rarity(profiles, self.rarity) - self.median_rarity)
            / (1 - self.median_rarity)
        ).clip(0, 1)
        novel = np.where(score > self.threshold, "yes", "no").astype(object)
        return {"novelty": score.round(4), "novel": novel}

    def to_bundle(self) -> Bundle:
        return Bundle(
            {"typical": self.median_rarity, "threshold": self.threshold}, {"rarity": self.rarity}
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle, landmarks: Landmarks) -> NoveltyDetector:
        return cls(
            bundle.get_array("rarity", np.floating, min(len(landmarks), ANCHOR_COUNT)),
            median_rarity=bundle.fields["typical"],
            threshold=bundle.fields["threshold"],
        )


def _compute_mean_rarity(profiles: np.ndarray, rarity: np.ndarray) -> np.ndarray:
    weights = np.sqrt(profiles.astype(np.float32))
    return np.asarray((weights * rarity).sum(axis=1, dtype=float) / weights.sum(axis=1))
