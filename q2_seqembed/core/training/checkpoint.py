"""The state of a training run, and the checkpoint file from which it resumes."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file


@dataclass
class TrainingState:
    """The progress of a training run. Losses are (step, loss) pairs."""

    step: int = 0
    elapsed_seconds: float = 0
    training_losses: list[tuple[int, float]] = field(default_factory=list)
    validation_losses: list[tuple[int, float]] = field(default_factory=list)
    best_validation_loss: float = math.inf
    validations_since_best: int = 0  # Validations since the best one.
    stop_reason: str = ""  # The stop reason; empty while training continues.
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)

    @property
    def is_validated(self) -> bool:
        """Whether the current step has a validation loss."""
        return bool(self.validation_losses) and self.validation_losses[-1][0] == self.step

    @property
    def curves(self) -> dict[str, list[tuple[int, float]]]:
        return {"training loss": self.training_losses, "validation loss": self.validation_losses}

    def record_validation(self, validation_loss: float, module: torch.nn.Module) -> None:
        """Record `validation_loss`, and copy the weights of `module` if it is the lowest so far."""
        self.validation_losses.append((self.step, validation_loss))
        self.validations_since_best += 1
        if validation_loss < self.best_validation_loss:
            self.best_validation_loss = validation_loss
            self.validations_since_best = 0
            self.best_weights = _copy_to_cpu(module.state_dict())


@dataclass(frozen=True)
class Checkpoint:
    """A safetensors file. `run_fingerprint` identifies the data and settings of its run."""

    path: Path
    run_fingerprint: str

    def save(
        self, state: TrainingState, module: torch.nn.Module, optimizer: torch.optim.Optimizer
    ) -> None:
        tensor_groups = {
            "weights": module.state_dict(),
            "best": state.best_weights,
            **optimizer.state_dict()["state"],
        }
        tensors = {
            f"{group_name}/{name}": tensor
            for group_name, group in tensor_groups.items()
            for name, tensor in _copy_to_cpu(group).items()
        }
        state_json = json.dumps(
            {
                "step": state.step,
                "seconds": state.elapsed_seconds,
                "training": state.training_losses,
                "validation": state.validation_losses,
                "lowest": state.best_validation_loss,
                "stale": state.validations_since_best,
                "stopped": state.stop_reason,
            }
        )
        temporary_path = self.path.with_suffix(".partial")
        save_file(tensors, temporary_path, {"run": self.run_fingerprint, "state": state_json})
        temporary_path.replace(self.path)

    def load(self, module: torch.nn.Module, optimizer: torch.optim.Optimizer) -> TrainingState:
        """Restore `module` and `optimizer`, and return the saved state, or a new one if no file."""
        if not self.path.exists():
            return TrainingState()
        tensor_groups: dict[str, dict[str, torch.Tensor]] = {"best": {}}
        with safe_open(self.path, "pt") as file:
            metadata = file.metadata()
            if metadata["run"] != self.run_fingerprint:
                raise ValueError(
                    f"Checkpoint {self.path} is from a run with other data or settings. Repeat "
                    "that run's command to resume it, or delete the file to restart."
                )
            for key in list(file.keys()):
                group, name = key.split("/")
                tensor_groups.setdefault(group, {})[name] = file.get_tensor(key)
        module.load_state_dict(tensor_groups.pop("weights"))
        stored = json.loads(metadata["state"])
        state = TrainingState(
            step=stored["step"],
            elapsed_seconds=stored["seconds"],
            training_losses=stored["training"],
            validation_losses=stored["validation"],
            best_validation_loss=stored["lowest"],
            validations_since_best=stored["stale"],
            stop_reason=stored["stopped"],
            best_weights=tensor_groups.pop("best"),
        )
        optimizer_state = {int(index): group for index, group in tensor_groups.items()}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": optimizer_state})
        return state


def _copy_to_cpu(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
