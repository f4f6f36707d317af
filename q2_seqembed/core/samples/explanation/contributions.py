"""The contributions of a table's taxa to a model's predictions, overall and per sample."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...base.groups import build_indicator_matrix
from ...base.runtime import Runtime
from ...encoders.embedding import MIN_PASSING
from ...learning.importances import FeatureImportances, sort_by_importance
from ...sequences.counts import Counts
from ...sequences.packed import Sequences
from ...sequences.taxonomy import Taxonomy
from ..embedding.embeddings import require_embedded_samples
from ..embedding.variants import Variants
from ..prediction.predictor import SamplePredictor
from .annotation import annotate_sequences
from .attribution import Attribution
from .feature_importance import DEFAULT_GROUPING
from .taxon_groups import ClassifiedSequences, TaxonGrouping, find_lowest_rank, format_sequence_key

_CONTRIBUTOR_COUNT = 3
_MIN_MAJORITY_FRACTION = 2 / 3
_SAMPLE_BATCH_SIZE = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class Explanation:
    """Directions are the model's, from its training samples, whatever the table.

    Attributes
    ----------
    drivers
        The model's own; None if it was stored in format 1.
    groups
        The table's taxa: `name`, `named`, `influence`, `abundance` and `features`; and the
        `direction` and `strength` of the driver that each is `known_as`.
    samples
        Each sample's `prediction`, `status` and main `contributors`.
    members
        Each feature's `group` and `abundance`.
    fidelity
        The fraction of the variance in the scores that the groups account for.
    rank, requested_rank
        They differ if no lineage reaches the requested rank.
    """

    drivers: FeatureImportances | None
    groups: pd.DataFrame
    samples: pd.DataFrame
    members: pd.DataFrame
    fidelity: float
    rank: str | None
    requested_rank: str | None

    @classmethod
    def from_predictor(
        cls,
        predictor: SamplePredictor,
        counts: Counts,
        reads: Sequences,
        runtime: Runtime,
        taxa: pd.Series | None = None,
        rank: str | None = None,
        min_passing: float = MIN_PASSING,
    ) -> Explanation:
        """Explain the predictions for `counts`. `taxa`, by feature id, override the reference."""
        samples = predictor.embed(counts, reads, min_passing, runtime)
        require_embedded_samples(samples.samples)
        predictions = predictor.predict_embedded(samples, counts).table
        ids, requested_rank = samples.usable_ids, rank
        variants = samples.get_variants(ids)
        assert variants is not None
        sequences = annotate_sequences(
            variants, predictor.encoder, predictor.settings.aggregation, runtime
        )
        user_taxonomy = (
            None
            if taxa is None
            else Taxonomy.from_lineages(taxa, pd.Index(sequences.sequences.ids))
        )
        if (taxonomy := user_taxonomy or sequences.lineages) is not None:
            available_rank = find_lowest_rank(taxonomy, rank or "genus")
            rank = None if rank is None and available_rank == "genus" else available_rank
        else:
            rank = None
        drivers = predictor.drivers.get(
            rank or DEFAULT_GROUPING, predictor.drivers.get(DEFAULT_GROUPING)
        )
        importance_table = pd.DataFrame(columns=["name", "named", "direction", "strength"])
        if drivers is not None:
            drivers = drivers.orient_effects(predictor.fit.positive_class)
            importance_table = drivers.table
        model_grouping = _match_model_grouping(sequences, importance_table, rank)
        grouping = model_grouping
        if user_taxonomy is not None:
            singleton_indices = np.flatnonzero(
                pd.Index(model_grouping.keys).str.startswith("sequence ")
            )
            grouping = sequences.split_into_singletons(
                singleton_indices, TaxonGrouping.from_taxonomy(user_taxonomy, rank or "genus")
            )
            if rank is None and "genus" in predictor.drivers:
                # The user's genera are whole, even those that the default drivers split.
                importance_table = predictor.drivers["genus"].table
                model_grouping = _match_model_grouping(sequences, importance_table, "genus")

        table, groups = grouping.tabulate_groups()
        attribution = Attribution(
            predictor.model, predictor.coefficients, predictor.center, samples, ids, sequences
        )
        table = table.assign(
            **_assign_directions(
                table, groups, model_grouping, sequences.abundance, importance_table
            ),
            influence=_compute_max_importances(attribution, groups, len(predictor.classes)),
            abundance=np.bincount(groups, sequences.abundance),
            features=np.bincount(groups),
        )
        scores = predictor.model.predict_scores(attribution.vectors, variants)
        contributors = _format_top_contributors(
            attribution, groups, table["name"].to_numpy(), scores
        )
        by_sample = predictions.loc[ids, ["prediction", "status"]].assign(contributors=contributors)
        members = _build_membership_table(variants, sequences, grouping)
        fidelity = _compute_fidelity(attribution, groups, scores)
        return cls(
            drivers=drivers,
            groups=sort_by_importance(table),
            samples=by_sample,
            members=members,
            fidelity=fidelity,
            rank=rank,
            requested_rank=requested_rank,
        )


def _match_model_grouping(
    sequences: ClassifiedSequences, importance_table: pd.DataFrame, rank: str | None
) -> TaxonGrouping:
    """Return `sequences` grouped and named as in `importance_table`."""
    grouping = sequences.group_by_rank(rank or "genus")
    if rank is None:
        species = sequences.group_by_rank("species")
        is_split_species = species.is_classified & pd.Index(species.keys).isin(
            importance_table.index
        )
        grouping = grouping.refine_groups(species, np.flatnonzero(is_split_species))
    is_singleton = pd.Index([format_sequence_key(digest) for digest in sequences.digests]).isin(
        importance_table.index
    )
    grouping = sequences.split_into_singletons(np.flatnonzero(is_singleton), grouping)
    if sequences.lineages is None:
        return grouping
    matched_rows = importance_table.reindex(grouping.keys)
    is_matched = matched_rows["name"].notna().to_numpy()
    names = np.where(is_matched, matched_rows["name"], grouping.names)
    return TaxonGrouping(
        grouping.keys,
        names,
        np.where(is_matched, matched_rows["named"], grouping.is_classified) > 0,
    )


def _assign_directions(
    table: pd.DataFrame,
    groups: np.ndarray,
    model_grouping: TaxonGrouping,
    abundance: np.ndarray,
    importance_table: pd.DataFrame,
) -> dict[str, np.ndarray]:
    """Return each group's effect direction, matched by key, by name, or by majority of reads."""
    directions = importance_table["direction"].reindex(model_grouping.keys).fillna("").to_numpy()
    group_fractions = pd.Series(abundance / np.bincount(groups, abundance)[groups])
    majority_fractions = group_fractions[
        group_fractions.groupby([groups, directions]).transform("sum") >= _MIN_MAJORITY_FRACTION
    ]
    ascending_indices = (
        majority_fractions.sort_values().index
    )  # So that each group keeps its commonest sequence's key.
    majority_keys = dict(
        zip(groups[ascending_indices], model_grouping.keys[ascending_indices], strict=True)
    )
    keys_by_name = {
        name: key
        for key, name in importance_table["name"][importance_table["named"] > 0][::-1].items()
    }
    keys = [
        key if key in importance_table.index else keys_by_name.get(name, majority_keys.get(group))
        for group, (key, name) in enumerate(table["name"].items())
    ]
    matched_rows = importance_table.reindex(keys)
    return {
        "direction": matched_rows["direction"].fillna("").to_numpy(),
        "strength": np.nan_to_num(matched_rows["strength"].to_numpy(float)),
        "known_as": matched_rows["name"].fillna("").to_numpy(),
    }


def _compute_max_importances(
    attribution: Attribution, groups: np.ndarray, class_count: int
) -> np.ndarray:
    """Return each group's maximum importance over the classes."""
    outputs = range(class_count if class_count > 2 else 1)
    importances = [
        attribution.compute_importances(groups, np.full(groups.max() + 1, output))
        for output in outputs
    ]
    return np.asarray(np.max(importances, axis=0))


def _format_top_contributors(
    attribution: Attribution, groups: np.ndarray, names: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return, as text, the groups that contribute most to each sample's prediction."""
    predicted_classes, texts = scores.argmax(axis=1), np.empty(len(scores), object)
    group_indicators = build_indicator_matrix(groups)
    for output in np.unique(predicted_classes):
        rows = np.flatnonzero(predicted_classes == output)
        for batch in np.array_split(rows, len(rows) // _SAMPLE_BATCH_SIZE + 1):
            contributions = attribution.compute_contributions(
                batch, groups, np.full(len(names), output)
            )
            presence_masks = (abs(attribution.weights[batch]) @ group_indicators).toarray() > 0
            for row, contribution, is_present in zip(
                batch, contributions, presence_masks, strict=True
            ):
                top_groups = np.argsort(
                    -(contribution if scores.shape[1] > 1 else np.abs(contribution))
                )[:_CONTRIBUTOR_COUNT]
                texts[row] = "; ".join(
                    f"{names[i]} ({'' if is_present[i] else 'absent, '}{contribution[i]:+.2f})"
                    for i in top_groups
                )
    return texts


def _build_membership_table(
    variants: Variants, sequences: ClassifiedSequences, grouping: TaxonGrouping
) -> pd.DataFrame:
    members = pd.DataFrame({"group": grouping.names, "abundance": sequences.abundance})
    rows = pd.Index(sequences.columns).get_indexer(variants.columns)
    return members.iloc[rows[rows >= 0]].set_axis(variants.columns.index[rows >= 0]).sort_index()


def _compute_fidelity(attribution: Attribution, groups: np.ndarray, scores: np.ndarray) -> float:
    """Return the squared correlation of the summed contributions with `scores`."""
    rows, group_count = attribution.subsample_indices, groups.max() + 1
    if len(rows) < 3:
        return np.nan
    outputs = range(scores.shape[1])
    sums = np.transpose(
        [
            attribution.compute_contributions(rows, groups, np.full(group_count, output)).sum(1)
            for output in outputs
        ]
    )
    attributed, actual = ((values - values.mean(axis=0)).ravel() for values in (sums, scores[rows]))
    return float(
        max(attributed @ actual, 0) ** 2 / ((attributed @ attributed) * (actual @ actual) or np.nan)
    )
