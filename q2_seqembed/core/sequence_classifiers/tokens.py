"""Classifying sequences by their token counts."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from ..base.groups import build_indicator_matrix
from ..base.runtime import Runtime, create_progress_bar
from ..base.storage import Bundle, require_valid
from ..learning.forest import Forest
from ..learning.linear import LinearModel
from ..learning.records import TokenMethod
from ..sequences.packed import Sequences
from ..tokenizers.tokenizer import Tokenizer
from .search_results import TokenSearchResults, TokenSelectionScore
from .settings import TokenSettings
from .training_data import TrainingSequences

_CORRELATED_TOKEN_COUNT = 128
_MAX_CELLS = 300_000_000


@dataclass(frozen=True, eq=False)
class TokenModel:
    """A classifier of token counts. `token_ids` are the features of `estimator`, best first."""

    name: ClassVar[str] = "tokens"

    tokenizer: Tokenizer
    token_ids: np.ndarray
    estimator: Forest | LinearModel

    @property
    def min_run_length(self) -> int:
        return self.tokenizer.min_run_length

    def predict(
        self, sequences: Sequences, groups: np.ndarray | None, runtime: Runtime
    ) -> np.ndarray:
        """Return class probabilities, shape (sequences, classes). `groups` is ignored."""
        return self.estimator.predict(
            self.tokenizer.count_tokens(sequences, runtime)[:, self.token_ids]
        )

    def to_bundle(self) -> Bundle:
        kind = "forest" if isinstance(self.estimator, Forest) else "linear"
        parts = {"tokenizer": self.tokenizer.to_bundle(), kind: self.estimator.to_bundle()}
        return Bundle(arrays={"columns": self.token_ids}, parts=parts)

    @classmethod
    def from_bundle(cls, bundle: Bundle, class_count: int) -> TokenModel:
        parts = bundle.parts
        tokenizer = Tokenizer.from_bundle(parts["tokenizer"])
        token_ids = bundle.get_indices("columns", len(tokenizer))
        estimator = (
            Forest.from_bundle(parts["forest"])
            if "forest" in parts
            else LinearModel.from_bundle(parts["linear"])
        )
        require_valid(
            estimator.shape == (len(token_ids), class_count), "its model does not fit its tokens"
        )
        return cls(tokenizer, token_ids, estimator)


def fit_token_model(
    training: TrainingSequences,
    tokenizer: Tokenizer,
    settings: TokenSettings,
    runtime: Runtime,
) -> tuple[TokenModel, np.ndarray, TokenMethod, TokenSearchResults]:
    """Select tokens and fit a classifier on their counts.

    Return the model, its out-of-fold probabilities of shape (sequences, classes), the record of its
    method and the scores for each number of selected tokens.
    """
    from sklearn.metrics import f1_score

    sequences, design, folds, _ = training
    counts = tokenizer.count_tokens(sequences, runtime)
    targets = design.targets
    class_count = len(design.classes)
    observed_token_count = int((counts.getnnz(axis=0) > 0).sum())
    _check_size_limits(len(design), observed_token_count, class_count)
    if settings.selection == "none":
        selection_sizes = [observed_token_count]
    else:
        selection_sizes = sorted(
            {
                max(min(settings.features, observed_token_count) // divisor, 1)
                for divisor in (1, 2, 4, 8)
            }
        )
    max_selection_size = selection_sizes[-1]
    predictions_by_size = np.empty((len(selection_sizes), len(design)), int)

    def predict_fold(train_indices: np.ndarray, test_indices: np.ndarray) -> np.ndarray:
        """Return the largest token set's probabilities, and record every set's predictions."""
        ranked_tokens = rank_tokens(
            counts[train_indices], targets[train_indices], class_count, settings, runtime
        )
        for size_index, selection_size in enumerate(selection_sizes):
            selected_counts = counts[:, ranked_tokens[:selection_size]]
            estimator = fit_estimator(
                selected_counts[train_indices],
                targets[train_indices],
                class_count,
                settings,
                runtime,
            )
            class_probabilities = estimator.predict(selected_counts[test_indices]).astype(
                np.float32
            )
            predictions_by_size[size_index, test_indices] = class_probabilities.argmax(axis=1)
            progress_bar.update()
        return class_probabilities

    with create_progress_bar(
        "Fitting", len(folds) * len(selection_sizes), "models"
    ) as progress_bar:
        class_probabilities = folds.predict_out_of_fold(predict_fold)
    token_ids = rank_tokens(counts, targets, class_count, settings, runtime)[:max_selection_size]
    model = TokenModel(
        tokenizer,
        token_ids,
        fit_estimator(counts[:, token_ids], targets, class_count, settings, runtime),
    )
    top_counts = counts[:, token_ids[:_CORRELATED_TOKEN_COUNT]].toarray()
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.nan_to_num(np.atleast_2d(np.corrcoef(top_counts.T)))
    scores_by_size = [
        TokenSelectionScore(
            selection_size,
            accuracy=float((predicted_classes == targets).mean()),
            weighted_f1=float(f1_score(targets, predicted_classes, average="weighted")),
        )
        for selection_size, predicted_classes in zip(
            selection_sizes, predictions_by_size, strict=True
        )
    ]
    method = TokenMethod(
        estimator=settings.estimator,
        tokens=max_selection_size,
        tokenizer=tokenizer.format_label(),
        selection=settings.selection,
    )
    return (
        model,
        class_probabilities,
        method,
        TokenSearchResults(scores_by_size, correlations.round(3).tolist()),
    )


def rank_tokens(
    counts: sparse.csr_matrix,
    targets: np.ndarray,
    class_count: int,
    settings: TokenSettings,
    runtime: Runtime,
) -> np.ndarray:
    """Return the ids of the tokens that occur in `counts`, most discriminative first.

    `counts` has shape (sequences, tokens). If `settings.selection` is "none", ANOVA orders them.
    """
    from sklearn.feature_selection import f_classif

    observed_ids = np.flatnonzero(counts.getnnz(axis=0))
    counts = counts[:, observed_ids]
    if settings.selection == "forest":
        token_scores = Forest.fit(
            counts, targets, class_count, settings.trees, settings.seed + 1, runtime
        ).importances
    else:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A token with a constant count has no F statistic.
            token_scores = np.nan_to_num(f_classif(counts.astype(float), targets)[0])
    return np.asarray(observed_ids[np.argsort(-token_scores, kind="stable")])


def fit_estimator(
    counts: sparse.csr_matrix,
    targets: np.ndarray,
    class_count: int,
    settings: TokenSettings,
    runtime: Runtime,
) -> Forest | LinearModel:
    """Fit `settings.estimator` to `counts`, shape (sequences, tokens), and `targets`."""
    if settings.estimator == "random-forest":
        return Forest.fit(counts, targets, class_count, settings.trees, settings.seed, runtime)
    # Multinomial naive Bayes with Laplace smoothing. scikit-learn's builds a dense matrix of
    # sequences by classes, which dominates time and memory at genus rank.
    class_indicators = build_indicator_matrix(targets, class_count).T.tocsr()
    smoothed_counts = (class_indicators @ counts).toarray().T + 1
    priors = np.bincount(targets, minlength=class_count) / len(targets)
    return LinearModel(
        np.log(smoothed_counts / smoothed_counts.sum(axis=0)), np.log(priors + 1e-300)
    )


def _check_size_limits(sequence_count: int, token_count: int, class_count: int) -> None:
    if not token_count:
        raise ValueError("No sequence contains any of the tokenizer's tokens. Use a smaller k.")
    if max(sequence_count, token_count) * class_count > _MAX_CELLS:
        raise ValueError(
            f"{class_count:,} classes are too many for {sequence_count:,} sequences and "
            f"{token_count:,} tokens: classes times the larger of the two may be {_MAX_CELLS:,}. "
            "Use a higher rank or a smaller vocabulary, or classify-taxonomy, which needs no "
            "training."
        )
