"""A taxonomy reference: sequences, lineages and a calibrated confidence model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from ..base.runtime import Runtime
from ..base.storage import Bundle, Stored
from ..encoders.encoder import Encoder
from ..sequences.headers import extract_header_lineages, get_headers, match_taxonomy
from ..sequences.packed import Sequences
from .calibration import CalibrationData
from .confidence import ConfidenceModel
from .hits import Hits, find_hits
from .reference_sequences import ReferenceSequences
from .reference_taxonomy import ReferenceTaxonomy
from .vectors import ReferenceVectors
from .voting import VOTING_SHORTLIST

BUNDLED_REFERENCE_DIRECTORY = Path(__file__).parent / "bundled" / "16s-2"


@dataclass(frozen=True, eq=False)
class Reference(Stored):
    """Full-length sequences with lineages. Sequences and lineages share their indices."""

    kind: ClassVar[str] = "taxonomy reference"

    records: ReferenceSequences
    labels: ReferenceTaxonomy
    confidence_model: ConfidenceModel

    @classmethod
    def from_sequences(
        cls,
        sequences: Sequences,
        taxa: pd.Series | None,
        encoder: Encoder,
        min_passing: float,
        runtime: Runtime,
        seed: int = 0,
    ) -> Reference:
        """Build a reference from those of `sequences` that pass the marker filter of `encoder`.

        If `taxa` is None, the lineages are parsed from the headers of `sequences`.
        """
        if taxa is None:
            taxa = extract_header_lineages(sequences)
        else:
            taxa = match_taxonomy(
                taxa, pd.Index(sequences.ids, dtype=object), get_headers(sequences)
            )
        references = ReferenceSequences.from_sequences(sequences, encoder, min_passing, runtime)
        labels = ReferenceTaxonomy.from_lineages(taxa, references.ids)
        calibration = CalibrationData.simulate_queries(
            references.sequences, labels, encoder, seed, runtime
        )
        return cls(references, labels, ConfidenceModel.fit(calibration, labels))

    @staticmethod
    @cache
    def load_bundled() -> Reference:
        return Reference.load(BUNDLED_REFERENCE_DIRECTORY)

    @classmethod
    def from_inputs(
        cls,
        prepared_reference: Reference | None,
        sequences: Sequences | None,
        taxa: pd.Series | None,
        encoder: Encoder,
        min_passing: float,
        runtime: Runtime,
        seed: int = 0,
    ) -> Reference:
        """Return `prepared_reference`, one built from `sequences`, or else the bundled one."""
        require_single_reference(prepared_reference, sequences, taxa)
        if sequences is not None:
            return cls.from_sequences(sequences, taxa, encoder, min_passing, runtime, seed)
        if taxa is not None:
            raise ValueError(
                "reference_taxonomy was given without reference_reads. Pass both, or neither to "
                "use the bundled 16S reference."
            )
        reference = prepared_reference or cls.load_bundled()
        reference.records.require_marker(encoder)
        return reference

    def search_hits(
        self, queries: Sequences, runtime: Runtime, vectors: ReferenceVectors | None = None
    ) -> Iterator[Hits]:
        """Yield the best and nearly best hits of filtered `queries`, batched by query."""
        return find_hits(
            queries, self.records.sequences, VOTING_SHORTLIST, runtime, vectors=vectors
        )

    def to_bundle(self) -> Bundle:
        lineage_order = np.lexsort(self.labels.taxonomy.nodes.T[::-1])
        parts = {
            "genes": self.records.to_bundle(lineage_order),
            "names": self.labels.to_bundle(),
            "confidence": self.confidence_model.to_bundle(),
        }
        return Bundle(parts=parts)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Reference:
        references = ReferenceSequences.from_bundle(bundle.parts["genes"])
        labels = ReferenceTaxonomy.from_bundle(bundle.parts["names"], references.ids)
        depth_count = labels.taxonomy.nodes.shape[1]
        return cls(
            references,
            labels,
            ConfidenceModel.from_bundle(bundle.parts["confidence"], depth_count),
        )


def require_single_reference(prepared_reference: Reference | None, *raw_inputs: object) -> None:
    """Raise ValueError if both `prepared_reference` and any of `raw_inputs` are given."""
    if prepared_reference is not None and any(value is not None for value in raw_inputs):
        raise ValueError(
            "reference is a prepared reference, which already holds its sequences and taxonomy. "
            "Pass either reference, or reference_reads with any reference_taxonomy."
        )
