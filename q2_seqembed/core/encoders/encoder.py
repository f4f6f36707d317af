"""An encoder: a model, with the calibration needed to apply it to a study's sequences."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypedDict

import numpy as np

from ..base.storage import Bundle, Stored, require_valid
from ..sequences.marker_filter import MarkerFilter
from ..sequences.packed import Sequences
from .landmarks import Landmarks

BUNDLED_ENCODER_DIRECTORY = Path(__file__).parent / "bundled" / "16s-1"
# Artifacts store this in place of a copy, so a released encoder is never changed or removed.
BUNDLED_FINGERPRINT = "54ea313e7e2ac3ab"
BUNDLED_LICENCE = "CC BY-SA 3.0, https://creativecommons.org/licenses/by-sa/3.0/"

# Class names by model name, which is also the name of the class's module.
_MODELS = {"kmer": "KmerModel", "word2vec": "Word2VecModel", "transformer": "TransformerModel"}


class EncoderModel(Protocol):
    """The interface of the k-mer, Word2Vec and transformer models."""

    name: ClassVar[str]
    uses_torch: ClassVar[bool]  # If False, the model runs on the CPU whatever the device.

    @property
    def dimensions(self) -> int: ...

    def build_embedder(self, device: str = "cpu") -> Callable[[Sequences], np.ndarray]:
        """Return a thread-safe function that embeds forward-strand sequences on `device`.

        The function returns float32 unit vectors, shape (sequences, dimensions).
        """

    def to_bundle(self) -> Bundle: ...


@dataclass(frozen=True, eq=False)
class IdentityCurve:
    """Expected sequence identity as an increasing, piecewise linear function of cosine."""

    cosines: list[float]
    identities: list[float]

    def __call__(self, cosine: np.ndarray) -> np.ndarray:
        return np.interp(cosine, self.cosines, self.identities)

    def to_fields(self) -> dict[str, list[float]]:
        return {"cosines": self.cosines, "identities": self.identities}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> IdentityCurve:
        return cls(fields["cosines"], fields["identities"])


@dataclass(frozen=True, eq=False)
class Calibration:
    """The marker filter, landmarks and identity curve, fitted after the model is trained."""

    marker_filter: MarkerFilter
    landmarks: Landmarks
    identity_curve: IdentityCurve


class TrainingStage(TypedDict, total=False):
    """The record of one training stage. An imported model's record has only `stage`."""

    stage: str
    data: dict[str, Any]
    settings: dict[str, Any]
    curves: dict[str, list[list[float]]]  # The [step, loss] points of each loss curve.
    seconds: int
    hardware: str


@dataclass(frozen=True, eq=False)
class Encoder(Stored):
    """A model, its calibration and its training history. An import has no calibration yet."""

    kind: ClassVar[str] = "sequence encoder"

    model: EncoderModel
    calibration: Calibration | None
    history: list[TrainingStage]

    @classmethod
    def get_or_bundled(cls, encoder: Encoder | None) -> Encoder:
        """Return `encoder`, or the bundled encoder if it is None."""
        return _load_bundled_encoder() if encoder is None else encoder

    @property
    def required_calibration(self) -> Calibration:
        """The calibration. Raises ValueError if the encoder has none."""
        if self.calibration is None:
            raise ValueError(
                "This encoder was imported, and has no marker filter or landmarks yet. Run "
                "`qiime seqembed calibrate-encoder` on it, with reference sequences of its marker."
            )
        return self.calibration

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the model and calibration: equal fingerprints imply equal vectors."""
        return Bundle(parts=self.to_bundle().parts).compute_fingerprint()

    def require_matching_fingerprint(self, input_name: str, fingerprint: str) -> None:
        """Raise ValueError unless `fingerprint`, from the input `input_name`, is this encoder's."""
        if fingerprint != self.fingerprint:
            raise ValueError(
                f"The {input_name} were made by encoder {fingerprint}, but the encoder given (by "
                f"default, the bundled one) is {self.fingerprint}. Set encoder to the one that "
                "made them."
            )

    def to_bundle(self) -> Bundle:
        parts = {"model": self.model.to_bundle()}
        if self.calibration:
            parts["screen"] = self.calibration.marker_filter.to_bundle()
            parts["landmarks"] = self.calibration.landmarks.to_bundle()
            parts["identity"] = Bundle(self.calibration.identity_curve.to_fields())
        return Bundle({"model": self.model.name, "history": self.history}, parts=parts)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Encoder:
        model_name = bundle.fields["model"]
        parts = bundle.parts
        require_valid(model_name in _MODELS, f"model {model_name!r} is unknown to this q2-seqembed")
        model_class = getattr(import_module(f".{model_name}", __package__), _MODELS[model_name])
        model = model_class.from_bundle(parts["model"])
        calibration = None
        if "screen" in parts:
            calibration = Calibration(
                MarkerFilter.from_bundle(parts["screen"]),
                Landmarks.from_bundle(parts["landmarks"], model.dimensions),
                IdentityCurve.from_fields(parts["identity"].fields),
            )
        return cls(model, calibration, bundle.fields["history"])


def get_bundled_encoder(fingerprint: str) -> Encoder:
    """Return the bundled encoder that an artifact refers to by `fingerprint`."""
    require_valid(
        fingerprint == BUNDLED_FINGERPRINT, f"this q2-seqembed has no encoder {fingerprint}"
    )
    return _load_bundled_encoder()


@cache
def _load_bundled_encoder() -> Encoder:
    encoder = Encoder.load(BUNDLED_ENCODER_DIRECTORY)
    # `load` has verified every checksum, so set the cached fingerprint without rehashing.
    vars(encoder)["fingerprint"] = BUNDLED_FINGERPRINT
    # The licence requires its URL in every copy, and every copy includes the history.
    encoder.history[0]["data"] |= {"source": "Greengenes 13_8", "licence": BUNDLED_LICENCE}
    return encoder
