"""A secondary model for labels determined by a few exact sequences, such as a pathogen's.

A landmark pools related sequences, and so can mask one of them. But a sequence is detectable only
in samples of its amplicon (same primers and trimming). Other samples use the primary model.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ...base.records import read_record, write_record
from ...base.storage import Bundle, require_valid
from ...learning.association import Association, compute_fitting_weights, compute_prior_variances
from ...learning.calibration import Calibrator
from ...learning.design import Design
from ...learning.linear import LinearModel
from ...sequences.counts import replace_data
from ..embedding.aggregation import to_log_abundance
from ..embedding.variants import Variants
from .model_selection import PRUNING_MARGIN_FRACTION, InnerCV, SelectedModel, fit_linear

_MARGIN_BY_C = {1.0: 3, 10.0: 5}  # The required loss reduction over the primary model, in nats.
_MIN_KNOWN_FRACTION = 0.2  # Of a sample's reads, in an amplicon's known sequences.
_MAX_KNOWN_SEQUENCES = 5000
_MAX_SELECTED_SEQUENCES = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectedFeatures:
    """The `digests` of sequences strongly associated with the label, and their `amplicons`.

    `known_digests` are the amplicons' common sequences, which identify a sample's amplicon. For a
    sample of another amplicon, a sequence's value is imputed from `means`.
    """

    digests: np.ndarray
    amplicons: np.ndarray
    means: np.ndarray
    known_digests: np.ndarray
    known_amplicons: np.ndarray

    @classmethod
    def select_sequences(
        cls, features: np.ndarray, variants: Variants, design: Design
    ) -> tuple[SelectedFeatures, np.ndarray]:
        """Return the selection, and prior variances for `features` and the selected sequences."""
        sample_counts = variants.relative_abundances.getnnz(axis=0)
        observed_indices = np.flatnonzero(sample_counts)
        abundances, digests = (
            variants.relative_abundances[:, observed_indices],
            variants.digests[observed_indices],
        )
        # An amplicon is a connected component of the sample-sequence graph.
        adjacency = sparse.bmat(
            [[None, abundances], [sparse.csr_matrix(abundances.shape[::-1]), None]]
        )
        sample_amplicons, amplicons = np.split(
            csgraph.connected_components(adjacency)[1], [len(design)]
        )
        values = replace_data(abundances, _transform_abundances(abundances.data))
        association = Association(design, sample_amplicons)
        z_scores = np.append(
            association.compute_z_scores(features), association.compute_z_scores(values)
        )
        feature_variances, variances = np.split(
            compute_prior_variances(z_scores), [features.shape[1]]
        )
        selected_indices = np.argsort(-variances, kind="stable")[:_MAX_SELECTED_SEQUENCES]
        selected_indices = selected_indices[variances[selected_indices] > 0]
        weights = compute_fitting_weights(design)
        means = (
            values[:, selected_indices].T
            @ weights
            / np.bincount(sample_amplicons, weights)[amplicons[selected_indices]]
        )
        common_indices = np.flatnonzero(
            np.isin(amplicons, amplicons[selected_indices]) & (sample_counts[observed_indices] > 1)
        )
        common_indices = common_indices[
            np.argsort(-(values.T @ weights)[common_indices], kind="stable")[:_MAX_KNOWN_SEQUENCES]
        ]
        selection = cls(
            digests=digests[selected_indices],
            amplicons=amplicons[selected_indices],
            means=means,
            known_digests=digests[common_indices],
            known_amplicons=amplicons[common_indices],
        )
        return selection, np.append(feature_variances, variances[selected_indices])

    def get_detectable_mask(self, variants: Variants) -> np.ndarray:
        """Return a (samples, selected sequences) mask: True if the sample's amplicon matches."""
        is_same_amplicon = (self.known_amplicons[:, None] == self.amplicons).astype(np.float32)
        is_detectable = np.asarray(
            variants.get_abundances(self.known_digests) @ is_same_amplicon >= _MIN_KNOWN_FRACTION
        )
        if variants.is_comparable is not None:
            is_detectable[~variants.is_comparable] = False
        return is_detectable

    def compute_values(self, variants: Variants) -> np.ndarray:
        """Return the model's inputs, of shape (samples, selected sequences)."""
        observed_values = _transform_abundances(variants.get_abundances(self.digests).toarray())
        return np.where(self.get_detectable_mask(variants), observed_values, self.means).astype(
            np.float32
        )


@dataclass(frozen=True, eq=False)
class ExactModel:
    """A linear model of the primary model's features followed by the selected sequences."""

    selected_features: SelectedFeatures
    linear: LinearModel
    calibrator: Calibrator

    @classmethod
    def fit(
        cls, features: np.ndarray, variants: Variants, inner_cv: InnerCV, baseline: SelectedModel
    ) -> ExactModel | None:
        """Return None unless the loss is below `baseline`'s by a margin, on applicable samples."""
        design = inner_cv.design
        selection, variances = SelectedFeatures.select_sequences(features, variants, design)
        if not len(selection.digests) or not inner_cv.splits:
            return None
        outputs: dict[float, list[np.ndarray]] = {c_value: [] for c_value in _MARGIN_BY_C}
        compared_indices = np.empty(0, int)  # Into `inner_cv.test_indices`.
        start = 0

        def find_improvements(margin_fraction: float) -> dict[float, tuple[Calibrator, float]]:
            """Return the calibrator and loss of each C that so far outperforms `baseline`."""
            rows = inner_cv.test_indices[compared_indices]
            if len(np.unique(design.targets[rows])) < 2:
                return {}
            results = {
                c_value: inner_cv.score_candidate(
                    np.vstack(fold_outputs), rows, _MARGIN_BY_C[c_value] * margin_fraction
                )
                for c_value, fold_outputs in outputs.items()
            }
            _, baseline_loss = inner_cv.score_candidate(baseline.outputs[compared_indices], rows)
            return {
                c_value: result for c_value, result in results.items() if result[1] < baseline_loss
            }

        for train, test in inner_cv.splits:
            train_design = design.take(train)
            fold_selection, prior_variance = SelectedFeatures.select_sequences(
                features[train], variants.take(train), train_design
            )
            combined_features = np.hstack([features, fold_selection.compute_values(variants)])
            models_by_c = fit_linear(
                combined_features[train],
                train_design,
                inner_cv.classes,
                list(_MARGIN_BY_C),
                prior_variance,
            )
            applicable_indices = np.flatnonzero(
                fold_selection.get_detectable_mask(variants.take(test)).any(axis=1)
            )
            for c_value, linear in models_by_c.items():
                outputs[c_value].append(linear.predict(combined_features[test[applicable_indices]]))
            compared_indices = np.append(compared_indices, start + applicable_indices)
            start += len(test)
            if inner_cv.can_prune(
                inner_cv.test_indices[compared_indices]
            ) and not find_improvements(PRUNING_MARGIN_FRACTION):
                return None
        if not (results := find_improvements(1)):
            return None
        best_c = min(results, key=lambda c_value: results[c_value][1])
        combined_features = np.hstack([features, selection.compute_values(variants)])
        linear = fit_linear(combined_features, design, inner_cv.classes, [best_c], variances)[
            best_c
        ]
        return cls(selection, linear, results[best_c][0])

    def is_applicable(self, variants: Variants) -> np.ndarray:
        return np.asarray(self.selected_features.get_detectable_mask(variants).any(axis=1))

    def predict_scores(self, features: np.ndarray, variants: Variants) -> np.ndarray:
        combined_features = np.hstack([features, self.selected_features.compute_values(variants)])
        return self.calibrator.compute_scores(self.linear.predict(combined_features))

    def to_bundle(self) -> Bundle:
        fields = {"calibrator": write_record(self.calibrator)}
        arrays = {
            "digests": self.selected_features.digests,
            "amplicons": self.selected_features.amplicons,
            "means": self.selected_features.means,
            "known": self.selected_features.known_digests,
            "known_amplicons": self.selected_features.known_amplicons,
        }
        return Bundle(fields, arrays, parts={"linear": self.linear.to_bundle()})

    @classmethod
    def from_bundle(cls, bundle: Bundle, feature_count: int, output_count: int) -> ExactModel:
        digests, known_digests = (
            bundle.get_array(name, np.uint64, None) for name in ("digests", "known")
        )
        selection = SelectedFeatures(
            digests=digests,
            amplicons=bundle.get_array("amplicons", np.integer, len(digests)),
            means=bundle.get_array("means", np.floating, len(digests)),
            known_digests=known_digests,
            known_amplicons=bundle.get_array("known_amplicons", np.integer, len(known_digests)),
        )
        linear = LinearModel.from_bundle(bundle.parts["linear"])
        require_valid(
            linear.shape == (feature_count + len(digests), output_count), "its models do not match"
        )
        return cls(selection, linear, read_record(Calibrator, bundle.fields["calibrator"]))


def _transform_abundances(relative_abundances: np.ndarray) -> np.ndarray:
    # The square root emphasizes presence over abundance, which suits a pathogen.
    return np.asarray(np.sqrt(to_log_abundance(relative_abundances)))
