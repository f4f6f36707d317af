"""Genus accuracy of nearest-neighbour matching across variable regions."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

from ..base.runtime import Runtime
from ..sequences.packed import Sequences
from ..sequences.regions import REGIONS, extract_region

FULL_LENGTH = "whole gene"


def score_genus_matching(
    references: Sequences,
    full_length_vectors: np.ndarray,
    genera: pd.Series,
    embed: Callable[[Sequences], np.ndarray],
    runtime: Runtime,
) -> pd.DataFrame:
    """Return, by query and target region, how often a query's nearest target has its genus.

    `full_length_vectors` has shape (len(references), dimension), and `embed` encodes the extracted
    regions. Only references with both regions are used. A query's own reference is excluded, and a
    query is scored only if its genus has another reference.
    """
    from ..base.ranking import find_nearest_neighbors

    @cache
    def embed_region(region: str) -> pd.DataFrame:
        if region == FULL_LENGTH:
            return pd.DataFrame(full_length_vectors, pd.Index(references.ids, dtype=object))
        amplicons = extract_region(references, region)
        return pd.DataFrame(
            embed(amplicons) if len(amplicons) else None, pd.Index(amplicons.ids, dtype=object)
        )

    scores = {}
    for region in REGIONS:
        for target_region in dict.fromkeys([FULL_LENGTH, region, "V4", "V1-V2"]):
            shared_ids = embed_region(region).index.intersection(genera.dropna().index)
            shared_ids = (
                shared_ids.intersection(embed_region(target_region).index)
                if len(shared_ids)
                else shared_ids
            )
            labels = genera[shared_ids].to_numpy()
            has_congener = genera[shared_ids].duplicated(keep=False).to_numpy()
            if has_congener.any():
                queries, targets = (
                    embed_region(name).loc[shared_ids].to_numpy()
                    for name in (region, target_region)
                )
                nearest_indices, second_nearest_indices = find_nearest_neighbors(
                    queries, targets, 2, runtime
                ).columns.T
                match_indices = np.where(
                    nearest_indices == np.arange(len(shared_ids)),
                    second_nearest_indices,
                    nearest_indices,
                )
                scores[region, target_region] = (
                    (labels[match_indices] == labels)[has_congener].mean(),
                    has_congener.sum(),
                )
    records = [(*pair, *result) for pair, result in scores.items()]
    return pd.DataFrame(records, columns=["Read", "Against", "Same genus", "Reads"])
