"""Describing harmonized features for the sample models, which get only a table and sequences."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from ..base.groups import build_indicator_matrix
from ..harmonization.harmonize import HarmonizationResult
from ..sequences.annotations import format_amplicons, format_description
from ..sequences.counts import to_relative_abundances
from ..sequences.packed import Sequences
from .confounders.technical_factors import assign_amplicon_groups, find_prefixes
from .embedding.sample_statistics import compute_read_coordinates

_MIN_BATCH_FRACTION = 0.02  # Of a table's ASVs. A smaller batch is off-target amplification.
_MIN_PREFIX_FRACTION = 0.05
_MAX_TRUNCATED_RATIO = 0.9


def describe_features(result: HarmonizationResult) -> Sequences:
    """Return `result.sequences`, with each feature's taxon and amplicons as its description."""
    asvs = _list_marker_asvs(result)
    labels = pd.Series(_label_amplicons(asvs)).groupby(asvs["harmonized_feature"].to_numpy())
    amplicons_by_feature = labels.unique().to_dict()
    descriptions = {
        feature_id: format_description(amplicons_by_feature.get(feature_id, ()), taxon)
        for feature_id, taxon in result.taxonomy["Taxon"].items()
    }
    return replace(result.sequences, descriptions=descriptions)


def _list_marker_asvs(result: HarmonizationResult) -> pd.DataFrame:
    """Return each marker ASV's `table`, `region`, `harmonized_feature` and trimmed `sequence`."""
    catalog = result.assignments.get_catalog()
    sequences = pd.Series(list(catalog.asvs.sequences.iter_strings())).reindex(catalog.input_asvs)
    return result.assignments.inputs.assign(sequence=sequences.to_numpy()).dropna(subset="sequence")


def _label_amplicons(asvs: pd.DataFrame) -> np.ndarray:
    """Return each ASV's amplicon. Batches are grouped by the rule that groups raw samples."""
    batch_indices = _assign_batches(asvs)
    sequence_indices, unique_sequences = pd.factorize(asvs["sequence"])
    fractions = to_relative_abundances(
        (build_indicator_matrix(batch_indices).T @ build_indicator_matrix(sequence_indices)).tocsr()
    )
    batches = compute_read_coordinates(fractions, Sequences.from_strings(list(unique_sequences)))
    group_indices = assign_amplicon_groups(batches, fractions)
    largest_batches = pd.Series(np.bincount(batch_indices)).groupby(group_indices).idxmax()
    return np.asarray(format_amplicons(batches)[largest_batches[group_indices]][batch_indices])


def _assign_batches(asvs: pd.DataFrame) -> np.ndarray:
    """Return a batch index for each ASV, shared by those of one table, region and truncation."""
    keys = asvs[["table", "region"]].assign(truncation_length=0).reset_index(drop=True)
    for rows in keys.groupby(["table", "region"]).indices.values():
        sequences = Sequences.from_strings(list(asvs["sequence"].iloc[rows]))
        lengths = sequences.lengths
        is_prefix = find_prefixes(sequences)
        is_truncated = np.bincount(lengths, is_prefix)[lengths] >= _MIN_PREFIX_FRACTION * len(rows)
        # The reads of one sample may differ in length by a few bases too.
        is_truncated &= lengths < _MAX_TRUNCATED_RATIO * np.quantile(lengths, 0.9)
        keys.loc[rows[is_truncated], "truncation_length"] = lengths[is_truncated]
    batch_indices = keys.groupby(list(keys.columns)).ngroup().to_numpy()
    batch_sizes = pd.Series(np.bincount(batch_indices)[batch_indices])
    by_table = batch_sizes.groupby(keys["table"])
    is_off_target = batch_sizes < _MIN_BATCH_FRACTION * by_table.transform("size")
    largest_batches = batch_indices[by_table.transform("idxmax")]
    return np.asarray(pd.factorize(np.where(is_off_target, largest_batches, batch_indices))[0])
