"""A fitted model on disk: a `SamplePredictor`'s directory, with the estimator's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..core.base.storage import Bundle, Stored, require_valid
from ..core.samples.prediction.predictor import SamplePredictor
from ..core.sequences.serialization import deserialize_reads, serialize_reads
from .descriptions import build_sequence_series
from .ids import restore_ids
from .inputs import SequencesLike, read_sequences


@dataclass(frozen=True, eq=False)
class SavedModel(Stored):
    """A predictor, whose classes are strings, and their original `labels`, such as 0 or True.

    `parameters` are the estimator's, as JSON values, and `sequences` is its parameter of that name.
    A predictor that an action fitted has neither.
    """

    kind: ClassVar[str] = SamplePredictor.kind

    predictor: SamplePredictor
    labels: list[Any]
    parameters: dict[str, Any] = field(default_factory=dict)
    sequences: SequencesLike | None = None

    def to_bundle(self) -> Bundle:
        bundle = self.predictor.to_bundle()
        bundle.fields |= {"labels": self.labels, "parameters": self.parameters}
        if self.sequences is not None:
            bundle.parts["sequences"] = _sequences_to_bundle(self.sequences)
        return bundle

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> SavedModel:
        predictor = SamplePredictor.from_bundle(bundle)
        labels = bundle.fields.get("labels", predictor.classes)
        require_valid(len(labels) == len(predictor.classes), "its labels do not match its classes")
        sequences = bundle.parts.get("sequences")
        return cls(
            predictor,
            labels,
            dict(bundle.fields.get("parameters", {})),
            None if sequences is None else _sequences_from_bundle(sequences),
        )


def _sequences_to_bundle(sequences: SequencesLike) -> Bundle:
    """Store the sequences themselves, since a FASTA file's path is not valid on another host."""
    packed = read_sequences(sequences)
    original_ids = sequences.keys() if isinstance(sequences, Mapping | pd.Series) else ()
    ids = restore_ids(pd.Index(packed.ids), original_ids)
    bundle = serialize_reads(packed)
    bundle.fields |= {
        "ids": [int(value) if isinstance(value, Integral) else str(value) for value in ids],
        "descriptions": dict(packed.descriptions),
        "is_series": isinstance(sequences, pd.Series),
    }
    return bundle


def _sequences_from_bundle(bundle: Bundle) -> SequencesLike:
    ids = bundle.fields["ids"]
    packed = deserialize_reads(bundle, np.array(list(map(str, ids)), object))
    series = build_sequence_series(replace(packed, descriptions=bundle.fields["descriptions"]))
    series = series.set_axis(ids)
    return series if bundle.fields["is_series"] else dict(series.items())
