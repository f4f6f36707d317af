"""Feature importance by taxon, with each taxon's association with the label in training."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from ...base.groups import argmax_by_group, build_indicator_matrix
from ...learning.association import Association
from ...learning.design import Design
from ...learning.importances import (
    FALSE_DISCOVERY_RATE,
    HIGHER_VALUE,
    LOWER_VALUE,
    FeatureImportances,
    sort_by_importance,
)
from ...sequences.counts import replace_data
from ...sequences.taxonomy import RANKS
from ..embedding.aggregation import to_log_abundance
from ..embedding.variants import Variants
from .attribution import Attribution
from .taxon_groups import TaxonGrouping

# Genera, with any species or sequence split off whose effect is stronger than its genus's.
DEFAULT_GROUPING = "default"

_MIN_Z_SCORE_GAIN = 0.5  # In standard errors.
# A more abundant genus, as in vaginal samples, is split into species.
_DOMINANT_GENUS_FRACTION = 0.4
_CELL_BATCH_SIZE = 4_000_000


def compute_feature_importances(
    attribution: Attribution, variants: Variants, design: Design
) -> dict[str, FeatureImportances]:
    """Return the importances by rank and for `DEFAULT_GROUPING`. `variants` match `design`."""
    tester, sequences = _AssociationTester(attribution, variants, design), attribution.sequences
    if sequences.lineages is None:
        return {
            DEFAULT_GROUPING: tester.build_importances(
                tester.split_selected_sequences(sequences.group_by_rank("genus"))
            )
        }
    groupings = {rank: sequences.group_by_rank(rank) for rank in RANKS}
    genera, species = groupings["genus"], groupings["species"]
    test_count = len(set(genera.keys) | set(species.keys))
    z_scores, is_supported = tester.compute_z_scores(species, test_count)
    is_stronger = is_supported & (z_scores > tester.compute_z_scores(genera)[0] + _MIN_Z_SCORE_GAIN)
    is_dominant = (
        pd.Series(sequences.abundance).groupby(genera.keys).transform("sum")
        > _DOMINANT_GENUS_FRACTION
    )
    groupings[DEFAULT_GROUPING] = genera.refine_groups(
        species, np.flatnonzero(species.is_classified & (is_stronger | is_dominant))
    )
    for level in (DEFAULT_GROUPING, "genus", "species"):
        groupings[level] = tester.split_selected_sequences(groupings[level], species)
    return {level: tester.build_importances(grouping) for level, grouping in groupings.items()}


class _AssociationTester:
    def __init__(self, attribution: Attribution, variants: Variants, design: Design):
        self.attribution, self.design = attribution, design
        self.abundances = variants.relative_abundances[:, attribution.sequences.columns]
        self.association = Association(design)

    def compute_z_scores(
        self, grouping: TaxonGrouping, test_count: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, per sequence, its group's effect in standard errors and its significance."""
        _, groups = grouping.tabulate_groups()
        effects = self._estimate_effects(self.abundances @ build_indicator_matrix(groups))
        is_supported = (
            _compute_q_values(effects["p"].to_numpy(), test_count) <= FALSE_DISCOVERY_RATE
        )
        return effects["strength"].to_numpy()[groups], is_supported[groups]

    def split_selected_sequences(
        self, grouping: TaxonGrouping, finest: TaxonGrouping | None = None
    ) -> TaxonGrouping:
        """Split off each selected sequence whose group is unclassified or has a weaker effect."""
        rows = self.attribution.selected_indices
        if not len(rows):
            return grouping
        z_scores = self._estimate_effects(self.abundances[:, rows])["strength"].to_numpy()
        is_stronger = z_scores > self.compute_z_scores(grouping)[0][rows] + _MIN_Z_SCORE_GAIN
        rows = rows[is_stronger | ~grouping.is_classified[rows]]
        singletons = self.attribution.sequences.split_into_singletons(rows, finest or grouping)
        return grouping.refine_groups(singletons, rows)

    def build_importances(self, grouping: TaxonGrouping) -> FeatureImportances:
        design, attribution = self.design, self.attribution
        table, groups = grouping.tabulate_groups()
        abundances = self.abundances @ build_indicator_matrix(groups)
        effects = self._estimate_effects(abundances).set_axis(table.index)
        contrasts = effects["contrast"].to_numpy()
        outputs = contrasts + (len(design.classes) == 2)
        q_values = _compute_q_values(effects["p"].to_numpy())
        # Bonferroni correction, since a single sequence was selected from all sequences.
        is_singleton = table.index.str.startswith("sequence ")
        q_values[is_singleton] = np.maximum(
            q_values, np.minimum(effects["p"] * self.abundances.shape[1], 1)
        )[is_singleton]
        by_study = self._estimate_study_effects(abundances, contrasts).set_axis(table.index)
        signs = np.sign(effects["effect"].to_numpy())
        is_supported = (
            (q_values <= FALSE_DISCOVERY_RATE)
            & (np.sign(attribution.compute_effect_directions(groups, outputs)) == signs)
            & (np.sign(by_study).sum(axis=1).to_numpy() * signs >= 0)
        )
        positive_labels = np.array(design.classes or [HIGHER_VALUE], object)[outputs]
        negative_label = (
            LOWER_VALUE if design.numeric else design.classes[0] if len(design.classes) == 2 else ""
        )
        subject_counts = (build_indicator_matrix(design.subject_indices).T @ abundances).getnnz(
            axis=0
        )
        table = table.assign(
            direction=np.where(
                is_supported, np.where(signs > 0, positive_labels, negative_label), ""
            ),
            influence=attribution.compute_importances(groups, outputs),
            effect_for=positive_labels,
            **effects[["effect", "low", "high", "strength"]],
            q=q_values,
            prevalence=subject_counts / (design.subject_indices.max() + 1),
            sequence="",
        )
        _, representative_indices = argmax_by_group(groups, attribution.sequences.abundance)
        representatives = attribution.sequences.sequences.take(representative_indices[is_supported])
        table.loc[is_supported, "sequence"] = list(representatives.iter_strings())
        # Omit taxa found in one subject only, which could identify it in a shared predictor.
        order = sort_by_importance(table)[
            lambda rows: rows.index.isin(table.index[subject_counts > 1])
        ].index
        abundance = self._compute_class_abundances(abundances).set_axis(table.index)
        return FeatureImportances(table.loc[order], abundance.loc[order], by_study.loc[order])

    def _estimate_effects(self, abundances: sparse.csr_matrix) -> pd.DataFrame:
        log_abundances = _to_log2_abundances(abundances).tocsc()
        batch_size = _CELL_BATCH_SIZE // len(self.design) + 1
        batches = (
            log_abundances[:, start : start + batch_size].toarray()
            for start in range(0, log_abundances.shape[1], batch_size)
        )
        return pd.concat(map(self.association.estimate_effects, batches), ignore_index=True)

    def _estimate_study_effects(
        self, abundances: sparse.csr_matrix, contrasts: np.ndarray
    ) -> pd.DataFrame:
        if self.design.studies is None:
            return pd.DataFrame(index=range(abundances.shape[1]))
        effects = self.association.estimate_effects_by_stratum(
            _to_log2_abundances(abundances), contrasts
        )
        return pd.DataFrame(effects, columns=self.design.studies.unique()).sort_index(axis=1)

    def _compute_class_abundances(self, abundances: sparse.csr_matrix) -> pd.DataFrame:
        design = self.design
        names, class_indices = design.classes, design.targets
        if design.numeric:
            names = ["lower half", "upper half"]
            class_indices = (class_indices > np.median(class_indices)) | (
                class_indices == class_indices.max()
            )
        class_weights = np.eye(len(names))[class_indices.astype(int)] * design.weights[:, None]
        return pd.DataFrame(
            abundances.T @ (class_weights / class_weights.sum(axis=0).clip(1e-12)), columns=names
        )


def _to_log2_abundances(abundances: sparse.csr_matrix) -> sparse.csr_matrix:
    return replace_data(abundances, to_log_abundance(abundances.data.astype(float)) / np.log(2))


def _compute_q_values(p_values: np.ndarray, test_count: int = 0) -> np.ndarray:
    """Return Benjamini-Hochberg q-values for at least `test_count` tests."""
    order = np.argsort(-p_values)
    rates = p_values[order] * max(test_count, len(order)) / np.arange(len(order), 0, -1)
    return np.asarray(np.minimum.accumulate(rates.clip(max=1))[np.argsort(order)])
