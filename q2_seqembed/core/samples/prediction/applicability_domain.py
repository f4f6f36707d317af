"""A model's applicability domain: the value types and depths of its training samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from ...base.records import Key
from ...sequences.counts import Counts
from ..embedding.sample_statistics import COUNTS, PRESENCE, PSEUDOCOUNTS, RELATIVE, infer_min_depth

_MIN_VALUE_TYPE_FRACTION = 0.1  # Of the training samples, for a value type to be accepted.
_MAX_REQUIRED_DEPTH = 1000  # Reads.
_DEFAULT_MIN_DEPTH = 100
_VALUE_TYPE_LABELS = {
    COUNTS: "abundances",
    RELATIVE: "abundances",
    PRESENCE: "presence and absence",
    PSEUDOCOUNTS: "counts with a pseudocount",
}


@dataclass(frozen=True)
class ApplicabilityDomain:
    """`value_types` are those of `infer_value_types`. `min_depth` counts embedded reads."""

    value_types: Annotated[list[str], Key("kinds")]
    min_depth: Annotated[int, Key("fewest_reads")]

    @classmethod
    def from_training(
        cls, training: pd.DataFrame, sampling_depth: int | None
    ) -> ApplicabilityDomain:
        """`training` has the training samples' rows of `SampleEmbeddings.samples`."""
        type_fractions = training["values"].value_counts(normalize=True)
        value_types = set(type_fractions.index[type_fractions >= _MIN_VALUE_TYPE_FRACTION])
        if value_types & {COUNTS, RELATIVE}:
            value_types |= {COUNTS, RELATIVE}
        depths = _count_embedded_reads(training)[training["values"] == COUNTS]
        min_depth = _DEFAULT_MIN_DEPTH
        if sampling_depth:
            min_depth = sampling_depth
        elif len(depths):
            # Not the very shallowest, which may be a failed sample or a blank.
            min_depth = min(
                max(depths.quantile(0.05) / 4, depths.median() / 50), _MAX_REQUIRED_DEPTH
            )
        return cls(sorted(value_types), int(min_depth))

    def get_rejection_reasons(self, samples: pd.DataFrame, counts: Counts) -> pd.Series:
        """Return a reason, by sample id, for each of `samples` that is outside the domain."""
        value_types, depths = samples["values"], _count_embedded_reads(samples)
        depths[value_types != COUNTS] = np.inf
        row_offsets = counts.matrix.indptr
        for sample_id in samples.index[value_types == RELATIVE]:
            row = counts.samples.get_loc(sample_id)
            values = counts.matrix.data[row_offsets[row] : row_offsets[row + 1]]
            depths[sample_id] = infer_min_depth(values, self.min_depth)
        training_types = " or ".join(
            sorted({_VALUE_TYPE_LABELS[value_type] for value_type in self.value_types})
        )
        unsupported_types = (
            value_types[~value_types.isin(self.value_types)].map(_VALUE_TYPE_LABELS).astype(object)
        )
        reasons = (
            "its values look like "
            + unsupported_types
            + f", but the model was fitted on {training_types}"
        )
        shallow_ids = samples.index[depths < self.min_depth].difference(reasons.index)
        depth_reason = f"under {self.min_depth:,} reads, far fewer than the training samples had"
        return pd.concat([reasons, pd.Series(depth_reason, shallow_ids, object)])


def _count_embedded_reads(samples: pd.DataFrame) -> pd.Series:
    return (samples["depth"] * samples["share_embedded"]).round()
