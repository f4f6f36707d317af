"""The tables of `Assignments`: one by input feature, and one by harmonized feature."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from ..search.reference_taxonomy import UNASSIGNED
from ..sequences.counts import sum_columns, to_relative_abundances
from .assignments import NO_REFERENCE_MATCH, NOT_MARKER, REFERENCE_MATCH, Assignments
from .catalog import Catalog
from .reference_matches import MIN_MATCH_IDENTITY

TAXONOMY_COLUMNS = ["Taxon", "Confidence", "Most Likely Species"]


def build_inputs(
    input_features: pd.DataFrame,
    catalog: Catalog,
    unresolved: pd.DataFrame,
    reference_ids: np.ndarray,
    previous: Assignments | None,
) -> pd.DataFrame:
    """The rows of `previous`, then those of `input_features`, with each one's ASV described.

    `input_features` has `table`, `input_feature` and `harmonized_feature`. `unresolved` is the
    result of `find_unresolved`.
    """
    # `ASV_1` may be in several tables, so an id starts with the table's number.
    table_numbers = (
        pd.factorize(input_features["table"])[0] + 1 + (previous.table_count if previous else 0)
    )
    ids = pd.Series(table_numbers).astype(str) + ":" + input_features["input_feature"]
    inputs = input_features.set_axis(pd.Index(ids, dtype=object), axis=0)
    if previous:
        inputs = pd.concat([previous.inputs[inputs.columns], inputs])
    reference_indices, identities = (
        catalog.clustering.reference_indices,
        catalog.clustering.identities,
    )
    other_features: list[dict[str, None]] = [{} for _ in range(len(catalog.asvs))]
    for asv, feature_id in zip(
        unresolved["asv"], catalog.features.ids[unresolved["feature"]], strict=True
    ):
        other_features[asv][feature_id] = None
    # The last entry of each column is for the index -1: what is not the marker.
    columns = {
        "status": np.append(
            np.where(identities >= MIN_MATCH_IDENTITY, REFERENCE_MATCH, NO_REFERENCE_MATCH).astype(
                object
            ),
            NOT_MARKER,
        ),
        "region": np.append(catalog.asvs.region_names, ""),
        "gene": np.append(
            np.where(reference_indices >= 0, reference_ids[reference_indices], ""), ""
        ),
        "identity": np.append(
            np.where(reference_indices >= 0, identities.round(4), np.nan), np.nan
        ),
        "Taxon": np.append(catalog.asvs.taxonomy.lineages, UNASSIGNED),
        "unresolved_features": np.array([*map(" ".join, other_features), ""], object),
    }
    return inputs.assign(**{name: values[catalog.input_asvs] for name, values in columns.items()})


def build_outputs(
    taxonomy: pd.DataFrame,
    catalog: Catalog,
    inputs: pd.DataFrame,
    counts: sparse.csr_matrix,
    reference_ids: np.ndarray,
    previous: Assignments | None,
) -> pd.DataFrame:
    """A row for each feature: those of `previous` in its order, then the others by total count.

    `taxonomy` is by feature of `catalog`. The columns of `counts` are those features, then the
    sequences that are not the marker.
    """
    clustering = catalog.clustering
    otus = clustering.otus.take(catalog.features.representative_otus)
    otu_keys = pd.DataFrame(
        {
            "feature": clustering.otu_features,
            "key": np.where(
                clustering.otus.has_reference_match,
                clustering.otus.reference_indices,
                -1 - clustering.otus.centroid_asvs,
            ),
        }
    )
    marker_rows = taxonomy.assign(
        status=np.where(otus.has_reference_match, REFERENCE_MATCH, NO_REFERENCE_MATCH),
        gene=np.where(otus.has_reference_match, reference_ids[otus.reference_indices], ""),
        joined=np.bincount(otu_keys.drop_duplicates()["feature"]),
    )
    non_marker_values = UNASSIGNED, 1.0, "", NOT_MARKER, "", 1
    outputs = marker_rows.reindex(
        taxonomy.index.append(pd.Index(catalog.non_marker_sequences.ids, dtype=object))
    )
    outputs = outputs.fillna(dict(zip(marker_rows.columns, non_marker_values, strict=True)))
    outputs = outputs.astype({"joined": "int64"})
    outputs["inputs"] = inputs["harmonized_feature"].value_counts()
    outputs["share"] = sum_columns(to_relative_abundances(counts)) / counts.shape[0]
    order = outputs.index[np.lexsort((outputs.index.argsort().argsort(), -sum_columns(counts)))]
    if previous:
        previous_count = len(previous.comparison.samples)
        previous_totals = previous_count * previous.outputs["share"].reindex(
            outputs.index, fill_value=0
        )
        outputs["share"] = (previous_totals + counts.shape[0] * outputs["share"]) / (
            previous_count + counts.shape[0]
        )
        order = previous.outputs.index.append(order[~order.isin(previous.outputs.index)])
    return outputs.loc[order].rename_axis(None)
