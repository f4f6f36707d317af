"""The features whose reads a study has under another feature, as its ASV fits both."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..base.groups import build_indicator_matrix
from ..sequences.counts import to_relative_abundances
from .amplicons import Regions, find_small_amplicons
from .asvs import Asvs
from .clustering import Clustering

COLUMN_TYPES = {"feature": object, "study": object, "assigned_feature": object, "share_seen": float}

# Fractions of the feature's expected abundance.
_MAX_OBSERVED_FRACTION = 0.25  # What the ASV's region has of the feature.
_MIN_TARGET_FRACTION = 0.25  # The OTU that the ASV fits. A rare member says little of its feature.
_MIN_EXPLAINED_FRACTION = 0.1  # The ASV.


def find_unresolved(asvs: Asvs, clustering: Clustering) -> pd.DataFrame:
    """A row for each `asv` of a `study` that may stand for another `feature`; all are indices.

    The feature's `expected` abundance is its largest in a region, small amplicons aside.
    """
    amplicons, asv_features = asvs.amplicons, clustering.asv_features
    regions = Regions.from_amplicons(amplicons, asvs.is_16s)
    by_otu = (regions.abundances @ build_indicator_matrix(clustering.asv_otus)).toarray()
    by_feature = by_otu @ build_indicator_matrix(clustering.otu_features)
    source_regions = np.unique(regions.amplicon_regions[~find_small_amplicons(amplicons)])
    ambiguous_asvs, other_asvs = clustering.ambiguities.T
    entries = to_relative_abundances(amplicons.abundances).T.tocsr()[ambiguous_asvs].tocoo()
    otus = clustering.asv_otus[other_asvs[entries.row]]
    features = asv_features[other_asvs[entries.row]]
    expected = by_feature[source_regions].max(axis=0)[features]
    is_unresolved = (
        (
            by_feature[regions.amplicon_regions[entries.col], features]
            < _MAX_OBSERVED_FRACTION * expected
        )
        & (by_otu[source_regions].max(axis=0)[otus] >= _MIN_TARGET_FRACTION * expected)
        & (entries.data >= _MIN_EXPLAINED_FRACTION * expected)
    )
    rows = pd.DataFrame(
        {
            "asv": ambiguous_asvs[entries.row],
            "study": amplicons.study_indices[entries.col],
            "feature": features,
            "expected": expected,
        }
    )[is_unresolved]
    return rows.drop_duplicates().sort_values(
        ["expected", "feature", "study", "asv"], ascending=False
    )


def summarize_unresolved(
    unresolved: pd.DataFrame, asvs: Asvs, asv_features: np.ndarray, feature_ids: np.ndarray
) -> pd.DataFrame:
    """The result of `find_unresolved` by name, with `COLUMN_TYPES`."""
    columns = (
        feature_ids[unresolved["feature"]],
        asvs.study_names[unresolved["study"]],
        feature_ids[asv_features[unresolved["asv"]]],
        unresolved["expected"].to_numpy(),
    )
    rows = pd.DataFrame(dict(zip(COLUMN_TYPES, columns, strict=True))).astype(COLUMN_TYPES)
    return rows.drop_duplicates(ignore_index=True)
