"""Losses that compare a batch's pairwise cosine similarities with its sequence identities."""

import torch

# The target relation: identity = 1 - IDENTITY_SLOPE * (1 - cosine).
IDENTITY_SLOPE = 0.3
DISTANCE_WEIGHT = 500  # Scales the distance loss to match the neighbor loss.
CROP_WEIGHT = 0.1  # A crop predicts full-length identity less accurately, so it weighs less.

_COSINE_TEMPERATURE = 0.07
_IDENTITY_TEMPERATURE = 0.014


def compute_distance_loss(
    cosine: torch.Tensor, identity: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Return the weighted mean squared error of square-root distances, which stresses near pairs.

    `cosine` and `identity` have shape (batch, batch), and `weights` (batch,). A pair's weight is
    the product of its two `weights`.
    """
    predicted = (IDENTITY_SLOPE + 1e-3 - IDENTITY_SLOPE * cosine).sqrt()
    squared_errors = (predicted - (1 + 1e-3 - identity).sqrt()).square()
    return weights @ squared_errors @ weights / weights.sum() ** 2


def compute_neighbor_loss(cosine: torch.Tensor, identity: torch.Tensor) -> torch.Tensor:
    """Return the cross-entropy of each row's target and predicted distribution over other rows.

    `cosine` and `identity` have shape (batch, batch).
    """
    # Clamp to avoid denormal results of exp, which are many times slower on a CPU.
    targets = ((identity - 1) / _IDENTITY_TEMPERATURE).clamp_(min=-40).exp_().fill_diagonal_(0)
    logits = (cosine / _COSINE_TEMPERATURE).fill_diagonal_(-30)
    return torch.nn.functional.cross_entropy(logits, targets / targets.sum(dim=1, keepdim=True))
