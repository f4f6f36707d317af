"""A transformer's forward pass with no padding, for inference only.

Windows of equal length are stacked for attention, and all tokens share the dense layers. It needs
torch alone, which also spares the seconds that importing transformers takes.
"""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch.nn import functional

# By device type. A CPU batch fits in one core's cache; a GPU takes a whole chunk.
_TOKEN_BATCH_SIZES = {"cpu": 1024}


class TransformerNetwork:
    """A BERT or RoBERTa encoder whose `config` and `weights` use the names of transformers."""

    def __init__(self, config: dict[str, Any], weights: Mapping[str, np.ndarray], device: str):
        self.config = config
        self.device = torch.device(device)
        self.weights = {name: torch.tensor(array, device=device) for name, array in weights.items()}
        self.layer_prefixes = [
            f"encoder.layer.{index}." for index in range(config["num_hidden_layers"])
        ]
        for prefix in self.layer_prefixes:
            for parameter in ("weight", "bias"):
                weight_names = (
                    f"{prefix}attention.self.{projection}.{parameter}"
                    for projection in ("query", "key", "value")
                )
                self.weights[f"{prefix}qkv.{parameter}"] = torch.cat(
                    [self.weights.pop(weight_name) for weight_name in weight_names]
                )
        # RoBERTa's position indices start after the padding token's id.
        first_position = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
        self.position_embeddings = (
            self.weights["embeddings.position_embeddings.weight"][first_position:]
            + self.weights["embeddings.token_type_embeddings.weight"][0]
        )

    def sum_hidden_states(self, windows: list[np.ndarray]) -> np.ndarray:
        """Return the sum of each window's final hidden states, shape (windows, hidden_size).

        Each window is an array of token ids.
        """
        lengths = np.array([len(window) for window in windows])
        order = np.argsort(lengths, kind="stable")
        batch_indices = lengths[order].cumsum() // _TOKEN_BATCH_SIZES.get(self.device.type, 2**17)
        state_sums = np.empty((len(windows), self.config["hidden_size"]), np.float32)
        with torch.inference_mode():
            for window_indices in np.split(order, np.flatnonzero(np.diff(batch_indices)) + 1):
                state_sums[window_indices] = (
                    self._forward([windows[index] for index in window_indices]).cpu().numpy()
                )
        return state_sums

    def _forward(self, windows: list[np.ndarray]) -> torch.Tensor:
        """Return the summed final hidden states of `windows`, which must be sorted by length."""
        shapes = [(len(list(group)), length) for length, group in groupby(map(len, windows))]
        token_ids, positions = (
            torch.from_numpy(np.concatenate(arrays)).to(self.device)
            for arrays in (windows, [np.arange(len(window)) for window in windows])
        )
        states = (
            self.weights["embeddings.word_embeddings.weight"][token_ids]
            + self.position_embeddings[positions]
        )
        states = self._apply_layer_norm(states, "embeddings.")
        for prefix in self.layer_prefixes:
            attended = self._apply_attention(self._apply_linear(states, prefix + "qkv"), shapes)
            states = self._apply_linear(attended, prefix + "attention.output.dense").add_(states)
            states = self._apply_layer_norm(states, prefix + "attention.output.")
            hidden = functional.gelu(self._apply_linear(states, prefix + "intermediate.dense"))
            states = self._apply_layer_norm(
                self._apply_linear(hidden, prefix + "output.dense").add_(states), prefix + "output."
            )
        return torch.cat(
            [group_states.sum(dim=1) for group_states in _split_by_window_length(states, shapes)]
        )

    def _apply_attention(self, qkv: torch.Tensor, shapes: list[tuple[int, int]]) -> torch.Tensor:
        """Return the self-attention output within each window, shape (tokens, hidden_size).

        `qkv` holds the queries, keys and values, shape (tokens, 3 * hidden_size).
        """
        qkv = qkv.view(len(qkv), 3, self.config["num_attention_heads"], -1)
        head_size = qkv.shape[-1]
        # Zero-pad head_size to a multiple of 8: size 11 takes up to twice as long as size 16.
        qkv = functional.pad(qkv, (0, -head_size % 8))
        attended = qkv.new_empty(len(qkv), qkv.shape[2], head_size)
        for group_qkv, group_output in zip(
            _split_by_window_length(qkv, shapes),
            _split_by_window_length(attended, shapes),
            strict=True,
        ):
            context = functional.scaled_dot_product_attention(
                *group_qkv.permute(2, 0, 3, 1, 4), scale=head_size**-0.5
            )
            group_output.copy_(context[..., :head_size].transpose(1, 2))
        return attended.flatten(1)

    def _apply_linear(self, states: torch.Tensor, layer_name: str) -> torch.Tensor:
        return functional.linear(
            states, self.weights[f"{layer_name}.weight"], self.weights[f"{layer_name}.bias"]
        )

    def _apply_layer_norm(self, states: torch.Tensor, prefix: str) -> torch.Tensor:
        scale, shift = (
            self.weights[f"{prefix}LayerNorm.{parameter}"] for parameter in ("weight", "bias")
        )
        return functional.layer_norm(
            states, scale.shape, scale, shift, self.config["layer_norm_eps"]
        )


def _split_by_window_length(
    token_rows: torch.Tensor, shapes: list[tuple[int, int]]
) -> list[torch.Tensor]:
    """Split `token_rows` into a view of shape (window_count, length, ...) for each of `shapes`."""
    groups = token_rows.split([window_count * length for window_count, length in shapes])
    return [group.unflatten(0, shape) for group, shape in zip(groups, shapes, strict=True)]
