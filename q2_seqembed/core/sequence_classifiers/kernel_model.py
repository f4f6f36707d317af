"""A fitted kernel classifier."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from ..base.messages import format_examples
from ..base.runtime import Runtime, create_progress_bar
from ..base.storage import Bundle, require_valid
from ..sequences.packed import ALPHABET, Sequences
from .kernels import Kernel

POOLED_GROUP = ""  # The group name of a model that is fitted to all groups.

_MAX_BATCH_CELLS = 20_000_000


def decisions_to_probabilities(decisions: np.ndarray, scale: float) -> np.ndarray:
    """Convert `decisions` times `scale` to probabilities, shape (sequences, classes).

    `decisions` has one column for two classes, or else a one-versus-rest column for each class.
    """
    class_decisions = np.hstack([-decisions, decisions]) if decisions.shape[1] == 1 else decisions
    return np.asarray(special.softmax(special.log_expit(scale * class_decisions), axis=1))


def combine_by_majority_vote(member_probabilities: list[np.ndarray]) -> np.ndarray:
    """Combine the ensemble members' probabilities, each of shape (sequences, classes).

    Return their mean. Where its most probable class differs from the majority vote, return the mean
    over the majority's members instead.
    """
    stacked = np.stack(member_probabilities)
    predicted_classes = stacked.argmax(axis=2)
    mean = stacked.mean(axis=0)
    majority_classes = (np.eye(stacked.shape[2])[predicted_classes].sum(axis=0) + mean / 2).argmax(
        axis=1
    )
    agrees_with_majority = (predicted_classes == majority_classes)[:, :, None]
    mean_disagrees = (mean.argmax(axis=1) != majority_classes)[:, None]
    return np.where(
        mean_disagrees,
        (stacked * agrees_with_majority).sum(axis=0) / agrees_with_majority.sum(axis=0),
        mean,
    )


@dataclass(frozen=True, eq=False)
class EnsembleMember:
    """One solver's fitted decision function on the mean of `kernels`."""

    kernels: list[Kernel]
    weights: np.ndarray  # Shape (training sequences, decision columns).
    intercepts: np.ndarray  # Shape (decision columns,).
    decision_scale: float  # Multiplies the decision values before they become probabilities.

    def to_bundle(self) -> Bundle:
        arrays = {"weights": self.weights, "intercepts": self.intercepts}
        return Bundle(
            {"slope": self.decision_scale},
            arrays,
            parts=_key_by_position([kernel.to_bundle() for kernel in self.kernels]),
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle, training_count: int, class_count: int) -> EnsembleMember:
        decision_column_count = class_count if class_count > 2 else 1
        require_valid(bundle.parts, "an ensemble member has no kernel")
        return cls(
            [Kernel.from_bundle(part, training_count) for part in bundle.parts.values()],
            bundle.get_array("weights", np.floating, training_count, decision_column_count),
            bundle.get_array("intercepts", np.floating, decision_column_count),
            bundle.fields["slope"],
        )


@dataclass(frozen=True, eq=False)
class KernelEnsemble:
    """One group's voting ensemble, and the training sequences that its kernels compare with."""

    training_sequences: Sequences
    members: list[EnsembleMember]

    def predict(self, sequences: Sequences, runtime: Runtime) -> np.ndarray:
        """Return the class probabilities of `sequences`, shape (sequences, classes)."""
        # Bound both the batch's kernel matrix and its number of k-mers.
        cells_per_sequence = max(len(self.training_sequences), 10 * sequences.lengths.mean())
        batch_size = max(int(_MAX_BATCH_CELLS / cells_per_sequence), 1)
        batch_probabilities = []
        with create_progress_bar("Predicting", len(sequences), "sequences") as progress_bar:
            for indices in np.split(
                np.arange(len(sequences)), range(batch_size, len(sequences), batch_size)
            ):
                batch_probabilities.append(self._predict_batch(sequences.take(indices), runtime))
                progress_bar.update(len(indices))
        return np.concatenate(batch_probabilities)

    def _predict_batch(self, batch: Sequences, runtime: Runtime) -> np.ndarray:
        """Return the probabilities of `batch`, computing each distinct kernel only once."""
        kernels = {kernel.name: kernel for member in self.members for kernel in member.kernels}
        decisions = [np.tile(member.intercepts, (len(batch), 1)) for member in self.members]
        for name, kernel in kernels.items():
            cross_gram = kernel.compute_cross_gram(batch, self.training_sequences, runtime)
            for member, member_decisions in zip(self.members, decisions, strict=True):
                if name in (member_kernel.name for member_kernel in member.kernels):
                    member_decisions += cross_gram @ member.weights / len(member.kernels)
        votes = zip(decisions, self.members, strict=True)
        return combine_by_majority_vote(
            [decisions_to_probabilities(values, member.decision_scale) for values, member in votes]
        )

    def to_bundle(self) -> Bundle:
        arrays = {
            "codes": self.training_sequences.codes,
            "offsets": self.training_sequences.offsets,
        }
        return Bundle(
            arrays=arrays, parts=_key_by_position([member.to_bundle() for member in self.members])
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle, class_count: int) -> KernelEnsemble:
        codes = bundle.get_array("codes", np.uint8, None)
        offsets = bundle.get_offsets("offsets", len(codes))
        require_valid(codes.max() < len(ALPHABET), "its training sequences are not DNA")
        require_valid(bundle.parts, "an ensemble has no member")
        members = [
            EnsembleMember.from_bundle(part, len(offsets) - 1, class_count)
            for part in bundle.parts.values()
        ]
        return cls(Sequences(np.arange(len(offsets) - 1), codes, offsets), members)


@dataclass(frozen=True, eq=False)
class KernelModel:
    """One pooled ensemble, or an ensemble for each group."""

    name: ClassVar[str] = "kernel"

    ensembles: dict[str, KernelEnsemble]  # By group name.

    @property
    def min_run_length(self) -> int:
        """The number of consecutive unambiguous bases that gives every member a k-mer."""
        members = (member for ensemble in self.ensembles.values() for member in ensemble.members)
        return max(max(min(kernel.k for kernel in member.kernels), 1) for member in members)

    def predict(
        self, sequences: Sequences, groups: np.ndarray | None, runtime: Runtime
    ) -> np.ndarray:
        """Return the class probabilities of `sequences`, shape (sequences, classes).

        `groups` holds each sequence's group name, and is ignored by a pooled model.
        """
        if POOLED_GROUP in self.ensembles:
            return self.ensembles[POOLED_GROUP].predict(sequences, runtime)
        known_groups = format_examples(self.ensembles, 6)
        if groups is None:
            raise ValueError(
                f"This predictor has a model for each group ({known_groups}). Pass each "
                "sequence's group with metadata and group_column."
            )
        if unknown_groups := sorted(set(groups) - set(self.ensembles)):
            raise ValueError(
                f"The predictor has no model for {format_examples(unknown_groups)} in "
                f"group_column. Its groups are {known_groups}."
            )
        indices_by_group = {group: np.flatnonzero(groups == group) for group in sorted(set(groups))}
        group_probabilities = [
            self.ensembles[group].predict(sequences.take(indices), runtime)
            for group, indices in indices_by_group.items()
        ]
        return np.concatenate(group_probabilities)[
            np.concatenate(list(indices_by_group.values())).argsort()
        ]

    def to_bundle(self) -> Bundle:
        parts = _key_by_position([ensemble.to_bundle() for ensemble in self.ensembles.values()])
        return Bundle({"groups": list(self.ensembles)}, parts=parts)

    @classmethod
    def from_bundle(cls, bundle: Bundle, class_count: int) -> KernelModel:
        ensembles = [
            KernelEnsemble.from_bundle(part, class_count) for part in bundle.parts.values()
        ]
        return cls(dict(zip(bundle.fields["groups"], ensembles, strict=True)))


def _key_by_position(bundles: list[Bundle]) -> dict[str, Bundle]:
    return {str(position): bundle for position, bundle in enumerate(bundles, 1)}
