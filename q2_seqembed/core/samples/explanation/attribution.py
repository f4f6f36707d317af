"""Decomposing a sample's score into contributions from groups of its sequences.

A score is a sum over the dimensions of the sample's vector. Each term is distributed over the
sequences that contribute to that dimension, and summed by group. This is exact for a linear model;
a forest is approximated by a linear surrogate fitted on the training samples.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from ...base.groups import build_weighted_sum_matrix
from ...sequences.counts import to_relative_abundances
from ..embedding.aggregation import AGGREGATIONS, to_log_abundance
from ..embedding.embeddings import SampleEmbeddings
from ..fitting.model import SampleModel
from .taxon_groups import ClassifiedSequences

_MAX_SUBSAMPLE_SIZE = 2000


class Attribution:
    """Contributions are relative to the mean training vector, `center`.

    In the methods, `groups` has the group index of each of `sequences`, and `outputs` has the index
    of the class to explain for each group (0 for regression).
    """

    def __init__(
        self,
        model: SampleModel,
        coefficients: np.ndarray,
        center: np.ndarray,
        samples: SampleEmbeddings,
        ids: pd.Index,
        sequences: ClassifiedSequences,
    ):
        self.sequences, self.center = sequences, center
        self.vectors = samples.vectors[samples.get_row_indices(ids)]
        self.subsample_indices = np.arange(0, len(ids), len(ids) // _MAX_SUBSAMPLE_SIZE + 1)
        variants = samples.get_variants(ids)
        assert variants is not None
        aggregation = AGGREGATIONS[samples.settings.aggregation]
        self.by_landmark = aggregation.by_landmark
        self.weights = aggregation.compute_weights(variants.relative_abundances.astype(float))[
            :, sequences.columns
        ]
        # With two classes, explain the log odds of one against the other.
        factor = 2 if coefficients.shape[1] == 2 else 1
        self._coefficients = [factor * coefficients]
        self._model_indices = np.zeros(len(ids), int)  # Into `_coefficients`.
        self.selected_indices = np.empty(0, int)
        self._selected_coefficients = np.empty((0, coefficients.shape[1]))
        self._selected_values = np.empty((len(ids), 0))
        if (exact := model.exact) is not None:
            exact_coefficients = factor * exact.calibrator.slope * exact.linear.coefficients
            self._coefficients.append(np.zeros_like(coefficients))
            self._coefficients[1][model.columns] = exact_coefficients[: len(model.columns)]
            self._model_indices[exact.is_applicable(variants)] = 1
            rows = pd.Index(sequences.digests).get_indexer(exact.selected_features.digests)
            self.selected_indices = rows[rows >= 0]
            self._selected_coefficients = exact_coefficients[len(model.columns) :][rows >= 0]
            values = (
                exact.selected_features.compute_values(variants) - exact.selected_features.means
            )
            self._selected_values = values[:, rows >= 0]

    def compute_contributions(
        self, rows: np.ndarray, groups: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """Return the contributions for the samples `rows`, of shape (rows, groups)."""
        contributions = np.zeros((len(rows), len(outputs)))
        for model_index, coefficients in enumerate(self._coefficients):
            uses_model = self._model_indices[rows] == model_index
            group_coefficients = self._compute_group_coefficients(coefficients, groups, outputs)
            if self.by_landmark:
                contributions[uses_model] = (
                    self.vectors[rows[uses_model]] - self.center
                ) @ group_coefficients
            else:
                contributions[uses_model] = (
                    self.weights[rows[uses_model]] @ group_coefficients
                ).toarray()
        return np.asarray(
            contributions
            + self._selected_values[rows] @ self._get_selected_coefficients(groups, outputs)
        )

    def compute_importances(self, groups: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return each group's standard deviation of contributions (mean magnitude if n <= 2)."""
        contributions = self.compute_contributions(self.subsample_indices, groups, outputs)
        return np.asarray(
            contributions.std(axis=0)
            if len(contributions) > 2
            else np.abs(contributions).mean(axis=0)
        )

    def compute_effect_directions(self, groups: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return the signed change in score as each group's abundance increases."""
        majority_coefficients = self._coefficients[np.bincount(self._model_indices).argmax()]
        vector_effects = self._sensitivities @ self._compute_group_coefficients(
            majority_coefficients, groups, outputs
        )
        return np.asarray(
            vector_effects + self._get_selected_coefficients(groups, outputs).sum(axis=0)
        )

    @cached_property
    def _sensitivities(self) -> np.ndarray:
        if not self.by_landmark:
            return to_log_abundance(self.sequences.abundance)
        # A landmark's log abundance follows the reads only once they are above the floor.
        return np.asarray(-np.expm1(-self.vectors[self.subsample_indices]).mean(axis=0))

    def _compute_group_coefficients(
        self, coefficients: np.ndarray, groups: np.ndarray, outputs: np.ndarray
    ) -> sparse.csr_matrix:
        """Return each group's coefficients, of shape (landmarks or sequences, groups)."""
        basis = self.sequences.basis
        if not self.by_landmark:
            sequence_coefficients = (basis @ coefficients - self.center @ coefficients)[
                np.arange(len(groups)), outputs[groups]
            ]
            return build_weighted_sum_matrix(groups, sequence_coefficients).T.tocsr()
        # Divide each landmark among the groups in proportion to their abundance in it.
        group_weights = to_relative_abundances(
            (build_weighted_sum_matrix(groups, self.sequences.abundance) @ basis).T.tocsr()
        ).tocoo()
        group_weights.data *= coefficients[group_weights.row, outputs[group_weights.col]]
        return group_weights.tocsr()

    def _get_selected_coefficients(self, groups: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return (selected sequences, groups) coefficients, non-zero in each sequence's group."""
        is_member = groups[self.selected_indices, None] == np.arange(len(outputs))
        return np.asarray(self._selected_coefficients[:, outputs] * is_member)
