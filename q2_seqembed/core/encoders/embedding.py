"""Embedding a study's sequences, and the stored result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from ..base.devices import is_out_of_gpu_memory
from ..base.messages import format_count
from ..base.runtime import Runtime, create_progress_bar
from ..base.storage import Bundle, Stored, require_valid
from ..base.vectors import normalize_rows, to_vector_frame
from ..sequences.annotations import parse_descriptions
from ..sequences.marker_filter import (
    MIN_SEQUENCE_LENGTH,
    NOT_MARKER,
    PASSED,
    STATUSES,
    TOO_AMBIGUOUS,
    TOO_SHORT,
    FilterResult,
    K,
    MarkerFilter,
)
from ..sequences.packed import Sequences
from ..sequences.serialization import deserialize_reads, serialize_reads
from .encoder import BUNDLED_FINGERPRINT, Encoder, EncoderModel, IdentityCurve, get_bundled_encoder
from .landmarks import Landmarks

MIN_PASSING = 0.1  # The default minimum fraction of sequences that pass the marker filter.

_BASE_BATCH_SIZE = 250_000
_SCORE_DECIMALS = 3


@dataclass(frozen=True, eq=False)
class SequenceEmbeddings(Stored):
    """Sequence vectors, with the status of every input sequence.

    `features` has a row for every input sequence, and the columns `amplicons` and `taxon` if the
    sequences are harmonized. `vectors` and `embedded_sequences` have an entry for each embedded
    one, in the same order. `embedded_sequences` are trimmed and on the forward strand; format 1
    lacks them.
    """

    kind: ClassVar[str] = "set of sequence embeddings"

    features: pd.DataFrame
    vectors: np.ndarray  # float16, shape (embedded sequences, dimensions).
    encoder_fingerprint: str  # The fingerprint of the encoder that computed `vectors`.
    landmarks: Landmarks
    identity_curve: IdentityCurve
    embedded_sequences: Sequences | None

    @property
    def ids(self) -> pd.Index:
        """The ids of the features that have a vector."""
        return self.features.index[self.features["status"] == STATUSES[PASSED]]

    def to_frame(self) -> pd.DataFrame:
        """Return the unit vectors, indexed by feature id."""
        return to_vector_frame(
            normalize_rows(self.vectors), self.ids.rename("feature-id"), "dimension"
        )

    def recover_marker_scores(self) -> np.ndarray:
        """Return the unrounded marker score of each embedded sequence, or NaN if it is unknown.

        A score is a hit count over a k-mer count, so the rounded score determines it if there are
        fewer than `10**_SCORE_DECIMALS` k-mers. It is known only for such sequences, and only if
        they have no ambiguous base and the marker filter did not trim them.
        """
        if (sequences := self.embedded_sequences) is None:
            return np.full(len(self.vectors), np.nan)
        features = self.features.loc[self.ids]
        kmer_counts = sequences.lengths - K + 1
        hit_counts = (features["marker_score"].to_numpy(float) * kmer_counts).round()
        is_known = (
            (kmer_counts < 10**_SCORE_DECIMALS)
            & (features["length"].to_numpy() == sequences.lengths)
            & (np.maximum.reduceat(sequences.codes, sequences.offsets[:-1]) < 4)
        )
        return np.where(is_known, hit_counts / kmer_counts, np.nan)

    def to_bundle(self) -> Bundle:
        parts = (
            {}
            if self.embedded_sequences is None
            else {"reads": serialize_reads(self.embedded_sequences)}
        )
        if self.encoder_fingerprint != BUNDLED_FINGERPRINT:
            parts["landmarks"] = self.landmarks.to_bundle()
        return Bundle(
            {"encoder": self.encoder_fingerprint, "identity": self.identity_curve.to_fields()},
            {"vectors": self.vectors},
            {"features": self.features},
            parts=parts,
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> SequenceEmbeddings:
        if "landmarks" in bundle.parts:
            dimensions = bundle.get_array("vectors", np.floating, None, None).shape[1]
            landmarks = Landmarks.from_bundle(bundle.parts["landmarks"], dimensions)
        else:
            landmarks = get_bundled_encoder(bundle.fields["encoder"]).required_calibration.landmarks
        vectors = bundle.get_array(
            "vectors", np.floating, None, landmarks.quantized_centroids.shape[1]
        )
        embeddings = cls(
            bundle.tables["features"],
            vectors,
            bundle.fields["encoder"],
            landmarks,
            IdentityCurve.from_fields(bundle.fields["identity"]),
            embedded_sequences=None,
        )
        require_valid(
            len(embeddings.ids) == len(embeddings.vectors), "its ids do not match its vectors"
        )
        if "reads" not in bundle.parts:
            return embeddings
        embedded_sequences = deserialize_reads(bundle.parts["reads"], embeddings.ids.to_numpy())
        return replace(embeddings, embedded_sequences=embedded_sequences)


def embed_sequences(
    sequences: Sequences, encoder: Encoder, runtime: Runtime, min_passing: float = MIN_PASSING
) -> SequenceEmbeddings:
    """Embed the forward strand of each of `sequences` that passes the encoder's marker filter.

    Raise ValueError if none passes, or if the fraction that passes is below `min_passing`.
    """
    calibration = encoder.required_calibration
    filter_result = require_marker_sequences(sequences, encoder, min_passing, runtime)
    features = pd.DataFrame(
        {
            "status": STATUSES[filter_result.status],
            "strand": np.array(["forward", "reverse", ""], object)[
                np.where(filter_result.status == PASSED, filter_result.reverse, 2)
            ],
            "length": sequences.lengths,
            "bases_used": (filter_result.stop - filter_result.start)
            * (filter_result.status == PASSED),
            "marker_score": filter_result.score.round(_SCORE_DECIMALS),
        },
        index=pd.Index(sequences.ids, dtype=object),
    )
    if sequences.descriptions:
        descriptions = [
            sequences.descriptions.get(sequence_id, "") for sequence_id in sequences.ids
        ]
        annotations = parse_descriptions(pd.Series(descriptions, features.index))
        if (annotations["taxon"] != "").any():
            features = features.join(annotations)
    marker_sequences = filter_result.extract_passed(sequences)
    vectors = encode_sequences(marker_sequences, encoder.model, runtime, np.float16)
    if not (has_vector := vectors.any(axis=1)).all():
        zero_vector_ids = features.index[filter_result.status == PASSED][~has_vector]
        features.loc[zero_vector_ids, "status"] = "no token that the encoder knows"
        vectors = vectors[has_vector]
        marker_sequences = marker_sequences.take(has_vector)
    return SequenceEmbeddings(
        features,
        vectors,
        encoder.fingerprint,
        calibration.landmarks,
        calibration.identity_curve,
        marker_sequences,
    )


def apply_marker_filter(
    sequences: Sequences, marker_filter: MarkerFilter, runtime: Runtime, keep_primers: bool = True
) -> FilterResult:
    """Run `marker_filter` on chunks of `sequences` in parallel, and concatenate the results."""
    chunks = sequences.iter_chunks(4 * _BASE_BATCH_SIZE)
    chunk_results = runtime.map(
        lambda chunk: marker_filter.filter_sequences(chunk, keep_primers), chunks
    )
    return FilterResult(*(np.concatenate(column) for column in zip(*chunk_results, strict=True)))


def encode_sequences(
    sequences: Sequences, model: EncoderModel, runtime: Runtime, dtype: type = np.float32
) -> np.ndarray:
    """Return the unit vectors of `sequences`, shape (sequences, model.dimensions).

    No marker filter is applied, so the sequences must already be on the forward strand.
    """
    vectors = np.empty((len(sequences), model.dimensions), dtype)
    row_offset = 0
    # Enough chunks for every thread even when the model is slow and the input small.
    chunk_size = int(np.clip(len(sequences.codes) // 16, _BASE_BATCH_SIZE // 25, _BASE_BATCH_SIZE))
    # One BLAS or torch thread per worker, so that k-mer extraction and matrix products both use
    # every core.
    backend_context = (
        runtime.use_torch_device(1) if model.uses_torch else runtime.limit_blas_threads()
    )
    with (
        backend_context as device,
        create_progress_bar("Embedding", len(sequences), "sequences") as progress_bar,
    ):
        embed = model.build_embedder(str(device or "cpu"))

        def embed_chunk(chunk: Sequences) -> np.ndarray:
            return _embed_with_oom_retry(embed, chunk).astype(dtype, copy=False)

        for chunk_vectors in runtime.map(embed_chunk, sequences.iter_chunks(chunk_size)):
            vectors[row_offset : row_offset + len(chunk_vectors)] = chunk_vectors
            row_offset += len(chunk_vectors)
            progress_bar.update(len(chunk_vectors))
    return vectors


def _embed_with_oom_retry(embed: Callable[[Sequences], np.ndarray], chunk: Sequences) -> np.ndarray:
    """Return `embed(chunk)`, halving the batch recursively if the GPU runs out of memory."""
    try:
        return embed(chunk)
    except RuntimeError as error:
        if len(chunk) == 1 or not is_out_of_gpu_memory(error):
            raise
    halves = np.array_split(np.arange(len(chunk)), 2)
    return np.concatenate([_embed_with_oom_retry(embed, chunk.take(half)) for half in halves])


def require_marker_sequences(
    sequences: Sequences,
    encoder: Encoder,
    min_passing: float,
    runtime: Runtime,
    noun: str = "sequence",
    keep_primers: bool = True,
) -> FilterResult:
    """Run the encoder's marker filter on `sequences`, and return its result.

    Raise ValueError if none passes, or if the fraction that passes is below `min_passing`. The
    message calls each sequence a `noun`.
    """
    filter_result = apply_marker_filter(
        sequences, encoder.required_calibration.marker_filter, runtime, keep_primers
    )
    status_counts = np.bincount(filter_result.status, minlength=len(STATUSES))
    if status_counts[PASSED] and status_counts[PASSED] >= min_passing * status_counts.sum():
        return filter_result
    reasons = ", ".join(
        f"{total:,} {status}"
        for status, total in zip(STATUSES[1:], status_counts[1:], strict=True)
        if total
    )
    if status_counts[NOT_MARKER] < status_counts[TOO_SHORT] + status_counts[TOO_AMBIGUOUS]:
        remedy = (
            f"A sequence needs {MIN_SEQUENCE_LENGTH} unambiguous bases: check the trimming and "
            "denoising."
        )
    else:
        remedy = (
            "Expected bacterial or archaeal 16S, unless an encoder for another marker gene was "
            "given. For another, such as ITS or 18S, train an encoder on its sequences with `qiime "
            "seqembed train-kmer-encoder`, and pass it as the encoder. If most are host DNA, "
            "filter them out or lower min_passing."
        )
    passing_text = f"Only {status_counts[PASSED]:,}" if status_counts[PASSED] else "None"
    raise ValueError(
        f"{passing_text} of {format_count(int(status_counts.sum()), noun)} can be used "
        f"({reasons}). {remedy}"
    )
