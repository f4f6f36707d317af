"""Harmonizing: from a merged table to shared features, with their taxonomy and tree."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..base.groups import build_indicator_matrix
from ..base.runtime import Runtime
from ..encoders.encoder import Encoder
from ..search.reference import Reference
from ..search.reference_taxonomy import ReferenceTaxonomy
from ..sequences.counts import Counts
from ..sequences.packed import Sequences
from .amplicons import Regions, find_small_amplicons
from .assignment_tables import TAXONOMY_COLUMNS, build_inputs, build_outputs
from .assignments import Assignments
from .asvs import Asvs, annotate_table, disambiguate_names
from .batch_statistics import ComparisonState, compare_studies
from .catalog import Catalog, compute_reference_fingerprint
from .clustering import Clustering
from .consensus_taxonomy import assign_consensus_taxonomy, suggest_species
from .dropouts import FeatureDescriptions, detect_dropouts
from .features import build_features, compute_feature_id
from .links import find_dominant_asvs
from .merged_table import MergedTable, iterate_canonical_codes
from .profiles import RegionProfiles
from .stages import cluster_asvs
from .unresolved import find_unresolved, summarize_unresolved

_MIN_REGION_FRACTION = 0.02  # Of a feature's weight, for a region to suggest its species.


@dataclass(frozen=True, eq=False)
class HarmonizationResult:
    """The features are in one order throughout. `counts` lacks those of previous tables only."""

    counts: Counts
    sequences: Sequences
    taxonomy: pd.DataFrame
    newick: str
    assignments: Assignments


def harmonize(
    merged: MergedTable,
    reference: Reference,
    encoder: Encoder,
    runtime: Runtime,
    previous: Assignments | None = None,
) -> HarmonizationResult:
    """Assign each column of `merged` to a feature. The features of `previous` stay as they are."""
    reference_fingerprint = compute_reference_fingerprint(reference)
    base = previous.get_catalog() if previous else None
    if base:
        base.require_same_resources(reference_fingerprint, encoder)
    clustering = base.clustering if base else Clustering.build_empty(encoder.model.dimensions)
    is_previous_match = np.isin(np.arange(len(reference.records)), clustering.reference_indices)
    table = annotate_table(
        merged, base.asvs if base else None, is_previous_match, reference, runtime
    )
    asvs = table.asvs
    clustering = cluster_asvs(table, clustering, reference, encoder, runtime)
    asv_features = clustering.asv_features
    features = build_features(
        asvs, clustering, base.features if base else None, reference.records, encoder, runtime
    )
    taxonomy = _build_taxonomy(asvs, clustering, reference.labels).set_axis(
        pd.Index(features.ids, dtype=object), axis=0
    )

    otus = clustering.otus.take(features.representative_otus)
    marker_sequences = replace(
        otus.get_sequences(asvs.sequences, reference.records), ids=features.ids
    )
    has_species = reference.labels.species_nodes >= 0
    descriptions = FeatureDescriptions(
        sequences=marker_sequences,
        is_16s_isolate=otus.has_reference_match & has_species[otus.reference_indices] & asvs.is_16s,
        lineages=taxonomy["Taxon"].to_numpy(object),
        vectors=otus.vectors.astype(np.float32),
        identity_curve=encoder.required_calibration.identity_curve,
    )
    region_profiles = RegionProfiles.from_table(table, asv_features)
    if base:
        region_profiles = base.region_profiles.append(region_profiles)
    unresolved_asvs = find_unresolved(asvs, clustering)
    unresolved = summarize_unresolved(unresolved_asvs, asvs, asv_features, features.ids)
    dropouts = detect_dropouts(
        region_profiles, asvs.study_names, descriptions, unresolved, asvs.is_16s
    )
    previous_state = (
        ComparisonState(previous.comparison, base.batch_profiles) if previous and base else None
    )
    comparison, batch_profiles = compare_studies(
        merged, table, clustering, taxonomy, dropouts, unresolved, previous_state, runtime
    )

    non_marker_sequences, non_marker_indices = _index_non_marker_sequences(merged, base)
    sequences = marker_sequences.concatenate(non_marker_sequences)
    column_features = np.append(asv_features[table.asv_indices], len(features) + non_marker_indices)
    column_asvs = np.append(table.asv_indices, np.full(len(non_marker_indices), -1))
    input_columns = merged.input_features["column"].to_numpy()
    catalog = Catalog(
        reference_fingerprint=reference_fingerprint,
        encoder_fingerprint=encoder.fingerprint,
        asvs=asvs,
        clustering=clustering,
        features=features,
        non_marker_sequences=non_marker_sequences,
        input_asvs=np.append(
            base.input_asvs if base else column_asvs[:0], column_asvs[input_columns]
        ),
        region_profiles=region_profiles,
        batch_profiles=batch_profiles,
    )
    input_features = pd.DataFrame(
        {
            "table": _rename_tables(merged.input_features["table"], previous),
            "input_feature": merged.input_features["feature"],
            "harmonized_feature": sequences.ids[column_features[input_columns]],
        }
    )
    inputs = build_inputs(input_features, catalog, unresolved_asvs, reference.records.ids, previous)
    matrix = merged.counts @ build_indicator_matrix(column_features, len(sequences))
    outputs = build_outputs(taxonomy, catalog, inputs, matrix, reference.records.ids, previous)

    order = pd.Index(sequences.ids, dtype=object).get_indexer(outputs.index)
    is_in_table = np.isin(order, column_features)
    matrix = matrix[merged.sample_ids.get_indexer(merged.input_sample_ids)][:, order[is_in_table]]
    return HarmonizationResult(
        counts=Counts(matrix, merged.input_sample_ids, outputs.index[is_in_table]),
        sequences=sequences.take(order),
        taxonomy=outputs[TAXONOMY_COLUMNS].rename_axis("Feature ID"),
        newick=features.tree.format_newick(list(features.ids), list(non_marker_sequences.ids)),
        assignments=Assignments(inputs, outputs, comparison, catalog),
    )


def _build_taxonomy(asvs: Asvs, clustering: Clustering, names: ReferenceTaxonomy) -> pd.DataFrame:
    """`TAXONOMY_COLUMNS`, by feature index."""
    asv_features, asv_weights = clustering.asv_features, asvs.amplicons.compute_asv_weights()
    taxonomy = assign_consensus_taxonomy(
        asvs.taxonomy, asv_features, clustering.is_informative, asv_weights, names
    )
    # A small amplicon suggests a species only for the features that no other has.
    suggestions = np.full(len(taxonomy), "", object)
    is_small = find_small_amplicons(asvs.amplicons)
    for is_used in filter(np.any, (is_small, ~is_small)):
        regions = Regions.from_amplicons(asvs.amplicons.take(is_used), asvs.is_16s)
        weights = (
            regions.abundances @ build_indicator_matrix(asv_features)
        ).toarray().T * regions.weights
        dominant_asvs = find_dominant_asvs(regions, asv_features, len(taxonomy))
        dominant_asvs[weights < _MIN_REGION_FRACTION * weights.sum(axis=1, keepdims=True)] = -1
        is_present = weights.any(axis=1)
        suggestions[is_present] = suggest_species(asvs.taxonomy, dominant_asvs, weights, names)[
            is_present
        ]
    return taxonomy.assign(**{"Most Likely Species": suggestions})


def _index_non_marker_sequences(
    merged: MergedTable, base: Catalog | None
) -> tuple[Sequences, np.ndarray]:
    """Those of `base` and `merged` by feature id, and the index of each of `merged` among them."""
    sequences = merged.non_marker_sequences
    # They have no forward strand, so the id is the same for both strands.
    ids = np.array(
        [compute_feature_id([codes]) for codes in iterate_canonical_codes(sequences)], object
    )
    sequences = replace(sequences, ids=ids)
    if base:
        is_new = ~pd.Index(ids, dtype=object).isin(base.non_marker_sequences.ids)
        sequences = base.non_marker_sequences.concatenate(sequences.take(is_new))
    return sequences, pd.Index(sequences.ids, dtype=object).get_indexer(ids)


def _rename_tables(table_names: pd.Series, previous: Assignments | None) -> np.ndarray:
    """`table_names`, made distinct from those of `previous`."""
    indices, names = pd.factorize(table_names)
    previous_names = pd.Index(previous.inputs["table"].unique() if previous else [])
    return np.asarray(disambiguate_names(np.array(names, object), previous_names)[indices])
