"""Transforming regression targets, and detecting outliers among them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ..base.records import Key

_SKEWNESS_THRESHOLD = 1.0
_OUTLIER_MARGIN = 1.5  # In multiples of the interdecile range: about five standard deviations.
_TAIL_FRACTION = 0.1


@dataclass(frozen=True)
class TargetScale:
    """The identity if `shift` is None, else log(target + `shift`). Predictions are clipped."""

    shift: Annotated[float | None, Key("shift")] = None
    # Undoing a logarithm gives a median, and this makes it a mean.
    bias_correction: Annotated[float, Key("factor")] = 1
    lower_bound: Annotated[float | None, Key("lowest")] = None
    upper_bound: Annotated[float | None, Key("highest")] = None

    @classmethod
    def from_targets(cls, values: np.ndarray) -> TargetScale:
        """Choose the log transform if `values` are non-negative and skewed, like concentrations."""
        if values.max() <= 0:
            return cls(upper_bound=float(values.max() / 2))
        if values.min() < 0:
            return cls()
        shift = 0.0 if values.min() > 0 else float(np.quantile(values[values > 0], 0.1))
        raw_skewness, log_skewness = (
            _compute_skewness(candidate[~flag_outliers(candidate)])
            for candidate in (values, np.log(values + shift))
        )
        if raw_skewness > _SKEWNESS_THRESHOLD and abs(log_skewness) < raw_skewness / 2:
            return cls(
                shift, lower_bound=float(values.min() / 2), upper_bound=float(2 * values.max())
            )
        return cls(lower_bound=float(values.min() / 2))

    def transform(self, values: np.ndarray) -> np.ndarray:
        if self.shift is None:
            return values
        return np.asarray(np.log(values.clip(self.lower_bound) + self.shift))

    def inverse_transform(self, scores: np.ndarray) -> np.ndarray:
        values = scores
        if self.shift is not None:
            values = self.bias_correction * np.exp(scores.clip(max=700)) - self.shift
        clip_minimum = -np.inf if self.lower_bound is None else self.lower_bound
        return np.asarray(values.clip(clip_minimum, self.upper_bound))


def flag_outliers(values: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` that lie far outside their central 80%."""
    lower_quantile = np.quantile(values, _TAIL_FRACTION, method="higher")
    upper_quantile = np.quantile(values, 1 - _TAIL_FRACTION, method="lower")
    margin = (
        _OUTLIER_MARGIN * (upper_quantile - lower_quantile)
        if upper_quantile > lower_quantile
        else np.inf
    )
    return np.asarray((values < lower_quantile - margin) | (values > upper_quantile + margin))


def _compute_skewness(values: np.ndarray) -> float:
    centered = values - values.mean()
    return float(np.mean(centered**3) / (centered.std() ** 3 or 1))
