"""Fitting a kernel classifier: pooled, or with a model for each group."""

import numpy as np

from ..base.messages import format_examples
from ..base.runtime import Runtime
from ..learning.records import KernelMethod
from .kernel_model import POOLED_GROUP, KernelModel
from .kernel_search import KernelSearch, build_base_kernels
from .kernels import LOCAL_ALIGNMENT
from .search_results import KernelSearchResults
from .settings import KernelSettings
from .training_data import TrainingSequences

MAX_SEQUENCES = 12_000
MAX_CLASSES = 50
MAX_ALIGNED_BASES = 3_000_000


def fit_kernel_model(
    training: TrainingSequences,
    groups: np.ndarray | None,
    settings: KernelSettings,
    runtime: Runtime,
) -> tuple[KernelModel, np.ndarray, KernelMethod, KernelSearchResults]:
    """Fit a pooled model, or one for each of `groups`, as `settings.grouping` selects.

    Return the model, its out-of-fold probabilities of shape (sequences, classes), the selected
    hyperparameters and the scores of all candidates.
    """
    sequences, design, folds, _ = training
    groupings = {"pooled": {POOLED_GROUP: np.arange(len(design))}}
    if groups is not None:
        groupings["separate"] = {
            group: np.flatnonzero(groups == group) for group in sorted(set(groups))
        }
        groupings = {
            grouping: by_group
            for grouping, by_group in groupings.items()
            if settings.grouping in (grouping, "auto")
        }
    elif settings.grouping == "separate":
        raise ValueError(
            "grouping is 'separate', but no group_column was given. Name the column that holds "
            "each sequence's group, or omit grouping."
        )
    targets = design.targets
    class_count = len(design.classes)
    for by_group in groupings.values():
        for group, indices in by_group.items():
            _check_size_limits(sequences.lengths[indices], class_count, settings)
            if len(np.unique(folds.fold_indices[indices])) < 2:
                raise ValueError(
                    f"The group {format_examples([group])} of group_column is too small for a "
                    "separate model. Set grouping to pooled."
                )
    searches = {
        grouping: {
            group: KernelSearch.from_nested_cv(
                sequences.take(indices),
                targets[indices],
                class_count,
                folds.fold_indices[indices],
                len(folds),
                settings,
                runtime,
            )
            for group, indices in by_group.items()
        }
        for grouping, by_group in groupings.items()
    }
    probabilities_by_grouping = np.empty((len(groupings), len(design), class_count))
    for grouping_probabilities, grouping in zip(probabilities_by_grouping, groupings, strict=True):
        for group, indices in groupings[grouping].items():
            grouping_probabilities[indices] = searches[grouping][group].out_of_fold_probabilities
    # The grouping, too, is selected without the fold on which it is scored.
    best_grouping_by_fold = np.argmin(
        [
            sum(search.inner_error_counts for search in by_group.values())
            for by_group in searches.values()
        ],
        axis=0,
    )
    best_grouping = min(
        searches,
        key=lambda grouping: sum(search.error_count for search in searches[grouping].values()),
    )
    method = KernelMethod(
        {group: search.hyperparameters for group, search in searches[best_grouping].items()}
    )
    search_results = KernelSearchResults(
        grouping={
            grouping: float((grouping_probabilities.argmax(axis=1) == targets).mean())
            for grouping, grouping_probabilities in zip(
                groupings, probabilities_by_grouping, strict=True
            )
        },
        by_group={
            group: search.candidate_scores
            for by_group in searches.values()
            for group, search in by_group.items()
        },
    )
    model = KernelModel(
        {group: search.ensemble for group, search in searches[best_grouping].items()}
    )
    return (
        model,
        probabilities_by_grouping[
            best_grouping_by_fold[folds.fold_indices], np.arange(len(design))
        ],
        method,
        search_results,
    )


def _check_size_limits(lengths: np.ndarray, class_count: int, settings: KernelSettings) -> None:
    """Raise ValueError if one model's sequences, of `lengths` bases, exceed a size limit."""
    if len(lengths) > MAX_SEQUENCES or class_count > MAX_CLASSES:
        raise ValueError(
            f"A kernel compares every pair of sequences, for every class. The limits are "
            f"{MAX_SEQUENCES:,} sequences in a model and {MAX_CLASSES} classes, and the input "
            f"has {len(lengths):,} and {class_count:,}. Use fit-token-classifier, or set grouping "
            "to separate."
        )
    uses_alignment = any(
        kernel.family == LOCAL_ALIGNMENT for kernel in build_base_kernels(settings)
    )
    if uses_alignment and lengths.sum() > MAX_ALIGNED_BASES:
        raise ValueError(
            f"The local-alignment kernel compares every pair of bases. The limit is "
            f"{MAX_ALIGNED_BASES:,} bases, and the sequences have {lengths.sum():,}. Set kernels "
            "to gapped."
        )
