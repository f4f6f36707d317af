"""The transformer training loop: validation, early stopping, a time budget and multiple GPUs.

It does not use Accelerate, whose checkpoints pickle the optimizer and the random state: this
package stores no pickle. Accelerate also averages gradients through a model's `forward`, which
these losses bypass: they call submodules, several times per step. It would replace only
`_join_process_group` and `_configure_precision`.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import distributed

from ..base.runtime import Runtime, create_progress_bar
from .checkpoint import Checkpoint, TrainingState
from .settings import LoopSettings

_MAX_VALIDATION_INTERVAL = 200
_CHECKPOINT_INTERVAL_SECONDS = 120
_MAX_VALIDATION_SEQUENCES = 192
_WARMUP_STEPS = 30

# Returns the loss of one batch, sampled with the generator from the given sequence indices.
LossFunction = Callable[[np.ndarray, np.random.Generator, torch.device], torch.Tensor]


def split_training_validation(
    sequence_count: int, settings: LoopSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Split `sequence_count` indices into disjoint training and validation indices."""
    order = np.random.default_rng(settings.seed).permutation(sequence_count)
    validation_count = max(round(settings.validation_share * sequence_count), 4)
    return np.sort(order[validation_count:]), np.sort(order[:validation_count])


def run_training_loop(
    module: torch.nn.Module,
    compute_loss: LossFunction,
    split: tuple[np.ndarray, np.ndarray],
    settings: LoopSettings,
    runtime: Runtime,
    checkpoint: Checkpoint | None,
) -> TrainingState:
    """Train `module`, restore the weights with the lowest validation loss, and return the state.

    `split` is from `split_training_validation`. Under torchrun or `accelerate launch`, each process
    samples its own batches, and the gradients are averaged.
    """
    training_indices, validation_indices = split
    with _join_process_group(runtime) as (device, rank, process_count):
        module.to(device)
        optimizer = _build_optimizer(module)
        state = checkpoint.load(module, optimizer) if checkpoint else TrainingState()
        autocast, scaler = _configure_precision(device)
        steps_per_epoch = math.ceil(len(training_indices) / (settings.batch_size * process_count))
        total_steps = settings.epochs * steps_per_epoch
        budget_seconds = 60 * settings.minutes
        start_time = time.monotonic() - state.elapsed_seconds
        last_checkpoint_seconds = state.elapsed_seconds
        with create_progress_bar("Training", 100, "%") as progress_bar:
            while not state.stop_reason:
                rng = np.random.default_rng([settings.seed, state.step, rank])
                torch.manual_seed(rng.integers(2**31))
                with autocast:
                    batch_loss = compute_loss(training_indices, rng, device)
                scaler.scale(batch_loss).backward()
                _average_tensors(
                    [p.grad for p in module.parameters() if p.grad is not None], process_count
                )
                state.elapsed_seconds = _average_scalar(
                    time.monotonic() - start_time, process_count, device
                )
                # The time budget affects the schedule only after half of it has elapsed, so that
                # a shorter run is deterministic.
                remaining_fraction = min(
                    1 - state.step / total_steps, 2 * (1 - state.elapsed_seconds / budget_seconds)
                )
                learning_rate = settings.learning_rate * min(
                    (state.step + 1) / min(_WARMUP_STEPS, total_steps), 1
                )
                _apply_gradients(
                    module, optimizer, scaler, learning_rate * max(remaining_fraction, 0)
                )
                state.step += 1
                state.training_losses.append((state.step, batch_loss.item()))
                completed_fraction = max(
                    state.step / total_steps, state.elapsed_seconds / budget_seconds
                )
                progress_bar.update(min(int(100 * completed_fraction), 100) - progress_bar.n)
                if state.step == total_steps:
                    state.stop_reason = "the last epoch"
                elif remaining_fraction <= 0:
                    state.stop_reason = "the time budget"
                if (
                    state.stop_reason
                    or state.step % min(steps_per_epoch, _MAX_VALIDATION_INTERVAL) == 0
                ):
                    with autocast:
                        validation_loss = _compute_validation_loss(
                            module, compute_loss, validation_indices, settings, device
                        )
                    state.record_validation(
                        _average_scalar(validation_loss, process_count, device), module
                    )
                    if not state.stop_reason and state.validations_since_best >= settings.patience:
                        state.stop_reason = "early stopping"
                    progress_bar.set_postfix(validation=f"{validation_loss:.4g}", refresh=False)
                is_checkpoint_due = (
                    state.elapsed_seconds - last_checkpoint_seconds > _CHECKPOINT_INTERVAL_SECONDS
                )
                if checkpoint and not rank and (is_checkpoint_due or state.is_validated):
                    checkpoint.save(state, module, optimizer)
                    last_checkpoint_seconds = state.elapsed_seconds
    if not state.best_weights:
        raise ValueError("Training diverged: the loss is not finite. Lower learning_rate.")
    module.load_state_dict(state.best_weights)
    return state


@contextmanager
def _join_process_group(runtime: Runtime) -> Iterator[tuple[torch.device, int, int]]:
    """Yield this process's device, its rank, and the number of processes."""
    with runtime.use_torch_device() as device, torch.random.fork_rng([]):
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield device, 0, 1
            return
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        try:
            yield device, distributed.get_rank(), distributed.get_world_size()
        finally:
            distributed.destroy_process_group()


def _configure_precision(device: torch.device) -> tuple[torch.autocast, torch.GradScaler]:
    """Return the autocast context and gradient scaler: mixed precision on CUDA only.

    A GPU without bfloat16 uses float16, which needs loss scaling.
    """
    if device.type != "cuda":
        return torch.autocast("cpu", enabled=False), torch.GradScaler("cuda", enabled=False)
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.autocast("cuda", torch.bfloat16), torch.GradScaler("cuda", enabled=False)
    return torch.autocast("cuda", torch.float16), torch.GradScaler("cuda")


def _build_optimizer(module: torch.nn.Module) -> torch.optim.Optimizer:
    # A token embedding is updated only when its token occurs, so it gets a higher learning rate.
    parameter_groups = [
        {
            "params": [
                p
                for name, p in module.named_parameters()
                if ("word_emb" in name) == is_token_embedding
            ],
            "rate_multiplier": rate_multiplier,
        }
        for is_token_embedding, rate_multiplier in ((False, 1), (True, 5))
    ]
    return torch.optim.AdamW(parameter_groups, betas=(0.9, 0.98), weight_decay=0.01)


def _apply_gradients(
    module: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    scaler: torch.GradScaler,
    learning_rate: float,
) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate * group["rate_multiplier"]
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(module.parameters(), 1)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()


def _average_tensors(tensors: list[torch.Tensor], process_count: int) -> None:
    """Replace each tensor by its mean over the processes."""
    if process_count > 1:
        for tensor in tensors:
            distributed.all_reduce(tensor)
            tensor /= process_count


def _average_scalar(value: float, process_count: int, device: torch.device) -> float:
    """Return the mean of `value` over the processes, so that all take the same branch."""
    if process_count == 1:
        return value
    tensor = torch.tensor([value], device=device)
    _average_tensors([tensor], process_count)
    return tensor.item()


def _compute_validation_loss(
    module: torch.nn.Module,
    compute_loss: LossFunction,
    indices: np.ndarray,
    settings: LoopSettings,
    device: torch.device,
) -> float:
    """Return the mean loss on a fixed, seeded sample of batches from `indices`."""
    rng = np.random.default_rng(settings.seed)
    batch_count = max(
        math.ceil(min(len(indices), _MAX_VALIDATION_SEQUENCES) / settings.batch_size), 2
    )
    module.eval()
    with torch.no_grad():
        validation_loss = float(
            np.mean([compute_loss(indices, rng, device).item() for _ in range(batch_count)])
        )
    module.train()
    return validation_loss


def pad_windows(
    windows: list[np.ndarray], pad_token_id: int, device: torch.device
) -> dict[str, torch.Tensor]:
    """Return `input_ids` and `attention_mask`, each of shape (windows, longest window)."""
    lengths = np.array([len(window) for window in windows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.full(mask.shape, pad_token_id)
    tokens[mask] = np.concatenate(windows)
    inputs = {"input_ids": tokens, "attention_mask": mask.astype(np.int64)}
    return {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}
