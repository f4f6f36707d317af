"""The scores of a sequence classifier's hyperparameter search, for its summary report.

The field names are stored keys.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class TokenSelectionScore:
    """The out-of-fold scores when the number of selected tokens is `tokens`."""

    tokens: int
    accuracy: float
    weighted_f1: float


@dataclass(frozen=True)
class TokenSearchResults:
    by_size: list[TokenSelectionScore]
    correlations: list[list[float]]  # Between the counts of the top-ranked tokens.


@dataclass(frozen=True)
class KernelCandidateScore:
    """One candidate's out-of-fold accuracy.

    For a sum of kernels, `family` is "sum" and `k` is 0.
    """

    kernel: str
    family: str
    k: int
    solver: str
    penalty: float
    accuracy: float


@dataclass(frozen=True)
class KernelSearchResults:
    grouping: dict[str, float]  # The out-of-fold accuracy of "pooled" and "separate" models.
    by_group: dict[str, list[KernelCandidateScore]]
