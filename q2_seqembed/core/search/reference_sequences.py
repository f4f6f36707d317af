"""Reference sequences, trimmed to the marker and on the forward strand."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..alignment.exact import MAX_ALIGNMENT_LENGTH
from ..base.runtime import Runtime, create_progress_bar
from ..base.storage import Bundle, require_valid
from ..encoders.encoder import Encoder
from ..sequences.marker_filter import PASSED
from ..sequences.packed import Sequences, compute_offsets
from . import compression
from .filtered_sequences import FilteredSequences
from .prefilter import ExcludedTargets, rank_by_shared_kmers

_BLOCK_SIZE = 8192  # A sequence is delta-encoded against an earlier one in its block.


@dataclass(frozen=True, eq=False)
class ReferenceSequences:
    """Each sequence starts at `start` in its input, and is reverse-complemented if `reverse`."""

    sequences: Sequences
    start: np.ndarray
    reverse: np.ndarray

    @classmethod
    def from_sequences(
        cls, sequences: Sequences, encoder: Encoder, min_passing: float, runtime: Runtime
    ) -> ReferenceSequences:
        """Keep the `sequences` that pass the marker filter of `encoder`, with their primers."""
        filtered = FilteredSequences.from_sequences(
            sequences, encoder, min_passing, runtime, "reference read", keep_primers=True
        )
        return cls(filtered.sequences, filtered.filter_result.start, filtered.filter_result.reverse)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> np.ndarray:
        return self.sequences.ids

    def take(self, indices: np.ndarray) -> Sequences:
        return self.sequences.take(indices)

    def require_marker(self, encoder: Encoder) -> None:
        """Raise ValueError if `encoder` rejects or reverse-complements most of these sequences."""
        sample = self.take(np.arange(0, len(self), len(self) // 64 + 1))
        filter_result = encoder.required_calibration.marker_filter.filter_sequences(sample)
        if ((filter_result.status == PASSED) & ~filter_result.reverse).mean() < 0.2:
            raise ValueError(
                "The reference (the bundled 16S one, if none was given) is of another marker or "
                "strand than the encoder (the bundled 16S one, if none was given). Pass a "
                "reference and an encoder for the same marker."
            )

    def to_bundle(self, order: np.ndarray) -> Bundle:
        """Serialize in `order`, a permutation. Adjacent similar sequences compress better."""
        integer_arrays = {
            "order": order,
            "lengths": self.sequences.lengths,
            "start": self.start,
            "reverse": self.reverse,
        }
        arrays = {
            name: compression.deflate_integers(values) for name, values in integer_arrays.items()
        }
        arrays["ids"] = compression.deflate_lines(self.ids)
        with create_progress_bar("Packing", len(self), "genes") as progress_bar:
            for block_index, indices in enumerate(
                np.split(order, range(_BLOCK_SIZE, len(order), _BLOCK_SIZE))
            ):
                arrays |= {
                    f"{name}-{block_index}": array
                    for name, array in _delta_encode(self.take(indices)).items()
                }
                progress_bar.update(len(indices))
        return Bundle({"block": _BLOCK_SIZE}, arrays)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> ReferenceSequences:
        from ._edits import apply_edits

        ids, block_size = compression.inflate_lines(bundle.arrays["ids"]), bundle.fields["block"]
        order, lengths, start, reverse = (
            compression.inflate_integers(bundle.arrays[name])
            for name in ("order", "lengths", "start", "reverse")
        )
        require_valid(
            len(ids) == len(lengths) == len(start) == len(reverse)
            and np.array_equal(np.sort(order), np.arange(len(ids)))
            and ((lengths > 0) & (lengths <= MAX_ALIGNMENT_LENGTH)).all(),
            "its sequences do not match their ids",
        )
        offsets = compute_offsets(lengths)
        codes = np.empty(offsets[-1], np.uint8)
        for block_index, indices in enumerate(
            np.split(order, range(block_size, len(order), block_size))
        ):
            parent_indices = compression.inflate_integers(bundle.arrays[f"parents-{block_index}"])
            edits = np.stack(
                [
                    compression.inflate_bytes(bundle.arrays[f"{key}-{block_index}"])
                    for key in ("runs", "steps")
                ]
            )
            require_valid(
                (parent_indices < np.arange(len(indices))).all()
                and len(parent_indices) == len(indices)
                and apply_edits(edits, indices, parent_indices, offsets, codes),
                "its sequences cannot be rebuilt",
            )
        return cls(Sequences(ids, codes, offsets), start, reverse.astype(bool))


def _delta_encode(sequences: Sequences) -> dict[str, np.ndarray]:
    """Encode each sequence as edits of the earlier one that shares the most k-mers with it."""
    from ._edits import encode_edits

    indices = np.arange(len(sequences))
    later_targets = ExcludedTargets(indices, indices, np.full(len(indices), len(indices)))
    parent_indices = rank_by_shared_kmers(sequences, sequences, 8, 1, Runtime(1), later_targets)[0][
        :, 0
    ].astype(np.int64)
    edits = np.empty((2, 2 * len(sequences.codes)), np.uint8)
    run_lengths, opcodes = edits[
        :, : encode_edits(sequences.codes, sequences.offsets, parent_indices, edits)
    ]
    return {
        "parents": compression.deflate_integers(parent_indices),
        "runs": compression.deflate_bytes(run_lengths),
        "steps": compression.deflate_bytes(opcodes),
    }
