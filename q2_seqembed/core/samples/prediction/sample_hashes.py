"""Detecting data leakage: recognizing a training sample after it was transformed or renamed.

A predictor keeps a digest of each training sample's id and a SimHash of its profile: the signs of
256 random projections. The fraction of bits in which two hashes differ estimates the angle between
the profiles, which scaling leaves unchanged and which rarefying or filtering changes little.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ...base.storage import Bundle, require_valid
from ...base.vectors import normalize_rows

_BIT_COUNT = 256
_DISTANCE_BATCH_SIZE = 4_000_000

# For a sample with a training sample's id.
_NEAREST_FRACTION = 0.02  # Of the training samples, among which the one of that id must be.
_MIN_CONFIRMED_FRACTION = 0.25
_SIGNIFICANCE_LEVEL = 1e-3

# For a sample with any id. Samples that a few taxa dominate are alike even if unrelated.
_MAX_DISTANCE = 0.15
_MIN_SECOND_DISTANCE = 0.05  # If the hash equals the nearest one.
_MAX_DISTANCE_RATIO = 0.5  # Of the nearest training sample to the second nearest.
_MAX_CHANCE_RATE = 0.25  # A higher rate comes from replicates, which are copies.
_MIN_ABUNDANCE = 0.005
_MIN_ANCHOR_COUNT = 12


@dataclass(frozen=True, eq=False)
class SampleHashes:
    """`bits` has a packed row for each of `id_digests`. Profiles are hashed less their `center`."""

    id_digests: np.ndarray
    bits: np.ndarray
    center: np.ndarray

    @classmethod
    def from_profiles(cls, sample_ids: pd.Index, profiles: np.ndarray) -> SampleHashes:
        center, id_digests = _transform_profiles(profiles).mean(axis=0), compute_digests(sample_ids)
        order = np.argsort(id_digests)
        bits = np.packbits(_compute_bits(profiles, center), axis=1)
        return cls(id_digests[order], bits[order], center)

    def match_samples(
        self, sample_ids: pd.Index, profiles: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each sample is the training sample of its id, and whether it is any one.

        Unrelated studies may both use ids such as `S1`, so an id alone proves nothing. But if many
        samples are nearest to the training sample of their id, the ids are those of training.
        """
        indices = pd.Index(self.id_digests).get_indexer(compute_digests(sample_ids))
        distances = self._summarize_distances(profiles, indices)
        has_id, training_count = indices >= 0, len(self.id_digests)
        max_rank = math.ceil(_NEAREST_FRACTION * training_count)
        is_confirmed = has_id & (distances["same_id_rank"] <= max_rank).to_numpy()
        confirmed_count, id_count = is_confirmed.sum(), has_id.sum()
        p_value = special.bdtrc(confirmed_count - 1, id_count, max_rank / training_count)
        nearest_distances, second_distances = (
            distances["first"].to_numpy(),
            distances["second"].to_numpy(),
        )
        is_diverse = (profiles >= _MIN_ABUNDANCE).sum(axis=1) >= _MIN_ANCHOR_COUNT
        is_near = is_diverse & (nearest_distances <= _MAX_DISTANCE)
        is_copy = is_near & (nearest_distances < _MAX_DISTANCE_RATIO * second_distances)
        # In a homogeneous habitat, distinct samples pass that test among the training samples too.
        chance_rate = min(self._estimate_chance_rate(), _MAX_CHANCE_RATE)
        is_copy &= special.bdtrc(is_copy.sum() - 1, len(is_copy), chance_rate) < _SIGNIFICANCE_LEVEL
        is_copy |= (nearest_distances == 0) & (second_distances >= _MIN_SECOND_DISTANCE)
        if confirmed_count >= _MIN_CONFIRMED_FRACTION * id_count and p_value < _SIGNIFICANCE_LEVEL:
            return has_id & (distances["same_id_rank"] <= training_count / 2).to_numpy(), is_copy
        return is_confirmed & (is_near | is_copy), is_copy

    def _estimate_chance_rate(self) -> float:
        """Return the fraction of training samples that would pass for a copy of another one."""
        if len(self.bits) < 3:
            return 0.0
        signs = 2 * np.unpackbits(self.bits, axis=1).astype(np.float32) - 1
        queries = signs[:: len(signs) ** 2 // _DISTANCE_BATCH_SIZE + 1]
        # The nearest sample is the query itself.
        _, nearest_distances, second_nearest_distances = np.sort(
            (1 - queries @ signs.T / _BIT_COUNT) / 2
        )[:, :3].T
        return float(
            (
                (nearest_distances <= _MAX_DISTANCE)
                & (nearest_distances < _MAX_DISTANCE_RATIO * second_nearest_distances)
            ).mean()
        )

    def _summarize_distances(self, profiles: np.ndarray, indices: np.ndarray) -> pd.DataFrame:
        """Return each profile's Hamming distance to the training samples, as a fraction of bits.

        `first` and `second` are to the nearest two. `same_id` is to the one given by `indices`,
        and `same_id_rank` counts those that are at least as near as that one.
        """
        training_signs = 2 * np.unpackbits(self.bits, axis=1).astype(np.float32) - 1
        signs = 2 * _compute_bits(profiles, self.center).astype(np.float32) - 1
        batch_count = len(signs) * len(training_signs) // _DISTANCE_BATCH_SIZE + 1
        batches = []
        for rows in np.array_split(np.arange(len(signs)), batch_count):
            distances = (1 - signs[rows] @ training_signs.T / _BIT_COUNT) / 2
            same_id_distances = distances[np.arange(len(rows)), indices[rows]]
            same_id_ranks = (distances <= same_id_distances[:, None]).sum(axis=1)
            batches.append(
                np.column_stack(
                    [np.partition(distances, 1)[:, :2], same_id_distances, same_id_ranks]
                )
            )
        return pd.DataFrame(
            np.vstack(batches), columns=["first", "second", "same_id", "same_id_rank"]
        )

    def to_bundle(self) -> Bundle:
        arrays = {"id_digests": self.id_digests, "bits": self.bits, "center": self.center}
        return Bundle(arrays=arrays)

    @classmethod
    def from_bundle(cls, bundle: Bundle, anchor_count: int) -> SampleHashes:
        id_digests = bundle.get_array("id_digests", np.uint64, None)
        require_valid(
            len(set(id_digests)) == len(id_digests) > 1, "its sample hashes are not distinct"
        )
        return cls(
            id_digests,
            bundle.get_array("bits", np.uint8, len(id_digests), _BIT_COUNT // 8),
            bundle.get_array("center", np.floating, anchor_count),
        )


def compute_exact_digests(samples: pd.DataFrame) -> np.ndarray:
    """Return a digest of each sample's id, depth and richness, which is all that format 2 has."""
    keys = zip(samples.index, samples["depth"], samples["richness"], strict=True)
    return compute_digests(f"{name}\t{depth:.3f}\t{richness}" for name, depth, richness in keys)


def compute_digests(texts: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(t.encode()).digest()[:8] for t in texts), "<u8")


def _transform_profiles(profiles: np.ndarray) -> np.ndarray:
    return normalize_rows(np.sqrt(profiles.astype(np.float32)))


def _compute_bits(profiles: np.ndarray, center: np.ndarray) -> np.ndarray:
    # From a hash function, since NumPy's random streams may change between its versions.
    stream = hashlib.shake_256(b"q2-seqembed").digest(len(center) * _BIT_COUNT // 8)
    directions = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(-1, _BIT_COUNT)
    signs = 2 * directions.astype(np.float32) - 1
    return np.asarray((_transform_profiles(profiles) - center) @ signs > 0)
