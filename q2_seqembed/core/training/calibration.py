"""The last step of every trainer: fit the marker filter, landmarks and identity curve."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..alignment.exact import align_pairs
from ..base.messages import format_count
from ..base.ranking import find_nearest_neighbors
from ..base.runtime import Runtime
from ..encoders.embedding import apply_marker_filter, encode_sequences
from ..encoders.encoder import Calibration, Encoder, EncoderModel, IdentityCurve, TrainingStage
from ..encoders.landmarks import Landmarks
from ..sequences.marker_filter import PASSED, MarkerFilter
from ..sequences.packed import Sequences
from .corpus import prepare_corpus
from .settings import CalibrationSettings

_SEQUENCES_PER_LANDMARK = 25
_CURVE_QUERY_COUNT = 1000
_MAX_CURVE_POINTS = 400


def calibrate_encoder(
    encoder: Encoder, sequences: Sequences, settings: CalibrationSettings, runtime: Runtime
) -> Encoder:
    """Return `encoder` recalibrated on `sequences`, with a new stage in its history."""
    start_time = time.monotonic()
    references, data_summary = prepare_corpus(sequences, np.random.default_rng(settings.seed))
    references = orient_to_encoder_strand(references, encoder, runtime)
    calibrated_encoder = calibrate_model(
        encoder.model, encoder.history, references, settings.landmarks, settings.seed, runtime
    )
    if not encoder.model.uses_torch:
        runtime = replace(runtime, device="cpu")
    history_entry = build_history_entry(
        "calibration", data_summary, vars(settings), {}, start_time, runtime
    )
    return replace(calibrated_encoder, history=[*encoder.history, history_entry])


def orient_to_encoder_strand(
    references: Sequences, encoder: Encoder, runtime: Runtime
) -> Sequences:
    """Reverse-complement `references` if most are opposite to the strand of `encoder`."""
    if encoder.calibration is None:
        return references
    filter_result = apply_marker_filter(references, encoder.calibration.marker_filter, runtime)
    is_reversed = filter_result.reverse[filter_result.status == PASSED]
    return (
        references.reverse_complement() if 2 * is_reversed.sum() > len(is_reversed) else references
    )


def calibrate_model(
    model: EncoderModel,
    history: list[TrainingStage],
    references: Sequences,
    landmark_count: int,
    seed: int,
    runtime: Runtime,
) -> Encoder:
    """Calibrate `model` on `references`, which are all on one strand, and return the encoder."""
    rng = np.random.default_rng(seed)
    marker_filter = MarkerFilter.fit(references, rng)
    references = references.take(
        rng.permutation(len(references))[
            : max(_SEQUENCES_PER_LANDMARK * landmark_count, _CURVE_QUERY_COUNT)
        ]
    )
    vectors = encode_sequences(references, model, runtime)
    landmarks = Landmarks.fit(vectors, landmark_count, rng, runtime)
    identity_curve = _fit_identity_curve(references, vectors, rng, runtime)
    return Encoder(model, Calibration(marker_filter, landmarks, identity_curve), history)


def build_history_entry(
    name: str,
    data_summary: dict[str, Any],
    settings: dict[str, Any],
    curves: Mapping[str, Sequence[tuple[int, float]]],
    start_time: float,
    runtime: Runtime,
) -> TrainingStage:
    """Return an entry of an encoder's training history.

    `curves` maps a label to (step, value) pairs. `start_time` is from `time.monotonic`.
    """
    device = runtime.resolve_device()
    hardware = format_count(runtime.worker_count, "CPU thread") if device == "cpu" else device
    return {
        "stage": name,
        "data": data_summary,
        "settings": settings,
        "curves": {
            label: _downsample_curve(points) for label, points in curves.items() if len(points)
        },
        "seconds": round(time.monotonic() - start_time),
        "hardware": hardware,
    }


def _downsample_curve(points: Sequence[tuple[int, float]]) -> list[list[float]]:
    """Average (step, value) `points` in at most `_MAX_CURVE_POINTS` consecutive bins."""
    bins = np.array_split(np.array(points), min(len(points), _MAX_CURVE_POINTS))
    return [
        [int(bin_points[-1, 0]), round(float(bin_points[:, 1].mean()), 6)] for bin_points in bins
    ]


def _fit_identity_curve(
    references: Sequences, vectors: np.ndarray, rng: np.random.Generator, runtime: Runtime
) -> IdentityCurve:
    """Fit a monotonic map from cosine similarity to alignment identity.

    `vectors` holds the unit vectors of `references`, with shape (sequences, dimensions).
    """
    from sklearn.isotonic import isotonic_regression

    query_indices = np.arange(min(len(references), _CURVE_QUERY_COUNT))
    # Include nearest neighbors: random pairs alone would not sample the high-identity range.
    neighbor_indices = find_nearest_neighbors(
        vectors[query_indices], vectors, len(references) // 10 + 2, runtime
    ).columns
    neighbor_ranks = (
        (neighbor_indices.shape[1] ** rng.random((len(query_indices), 24)))
        .astype(int)
        .clip(max=neighbor_indices.shape[1] - 1)
    )
    target_indices = np.hstack(
        [
            np.take_along_axis(neighbor_indices, neighbor_ranks, 1),
            rng.integers(len(references), size=(len(query_indices), 8)),
        ]
    )
    cosines = np.einsum("qd,qtd->qt", vectors[query_indices], vectors[target_indices]).ravel()
    identity = align_pairs(
        references,
        references,
        query_indices.repeat(target_indices.shape[1]),
        target_indices.ravel(),
    ).identity
    bins = [
        pair_indices
        for pair_indices in np.array_split(np.argsort(cosines), 40)
        if len(pair_indices)
    ]
    knots, bin_indices = np.unique(
        [np.median(cosines[pair_indices]).round(5) for pair_indices in bins], return_index=True
    )
    knot_identities = isotonic_regression(
        [np.median(identity[bins[index]]) for index in bin_indices]
    )
    is_interior = (knots > -1) & (knots < 1)
    # Keep a positive slope below the lowest knot, so that distant pairs stay ordered.
    min_identity = max(2 * knot_identities[0] - 1, 0)
    return IdentityCurve(
        [-1.0, *(round(float(x), 5) for x in knots[is_interior]), 1.0],
        [round(float(y), 5) for y in (min_identity, *knot_identities[is_interior], 1)],
    )
