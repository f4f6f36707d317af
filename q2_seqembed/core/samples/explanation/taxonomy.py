"""Taxonomic classification of the sequences that a model's predictions are attributed to."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from ...base.runtime import Runtime
from ...encoders.encoder import BUNDLED_FINGERPRINT, Encoder
from ...search.classification import DEFAULT_CONFIDENCE, classify_scored_sequences
from ...search.reference import Reference
from ...search.reference_taxonomy import UNASSIGNED
from ...sequences.packed import Sequences
from ...sequences.positions import GenePositions
from ...sequences.regions import extract_region
from ...sequences.taxonomy import Taxonomy
from ..embedding.harmonized import UNKNOWN
from .common_sequences import CommonSequences


def assign_taxonomy(
    sequences: CommonSequences, encoder: Encoder, runtime: Runtime
) -> Taxonomy | None:
    """Return each sequence's harmonized lineage, or else its lineage in the bundled reference.

    Return None if no sequence is harmonized and the marker is not 16S.
    """
    reads, taxa = sequences.sequences, sequences.harmonized_taxa.copy()
    is_unclassified = np.isin(taxa, ["", UNKNOWN])
    is_16s = encoder.fingerprint == BUNDLED_FINGERPRINT or GenePositions.from_reads(reads).are_16s
    if not is_16s and is_unclassified.all():
        return None
    if is_16s and is_unclassified.any():
        is_harmonized = taxa[is_unclassified] == UNKNOWN
        queries, scores = reads.take(is_unclassified), sequences.marker_scores[is_unclassified]
        taxa[is_unclassified] = _classify_sequences(queries, scores, is_harmonized, runtime)
    else:
        taxa[is_unclassified] = UNASSIGNED
    return Taxonomy.from_lineages(pd.Series(taxa))


def _classify_sequences(
    sequences: Sequences, marker_scores: np.ndarray, is_harmonized: np.ndarray, runtime: Runtime
) -> np.ndarray:
    """Return the lineage of each 16S sequence in the bundled reference.

    A harmonized feature's reference sequence is more specific than its ASVs were. So only its V4
    region is classified, and no further than to genus. `marker_scores` are those of the whole
    `sequences`, or NaN.
    """
    sequences = replace(sequences, ids=np.arange(len(sequences)))
    amplicons = extract_region(sequences.take(is_harmonized), "V4")
    queries = amplicons.concatenate(sequences.take(~np.isin(sequences.ids, amplicons.ids)))
    query_scores = np.where(is_harmonized, np.nan, marker_scores)[queries.ids.astype(int)]
    result = classify_scored_sequences(
        queries, query_scores, Encoder.get_or_bundled(None), Reference.load_bundled(), runtime
    )
    taxa = result.to_taxonomy_frame(DEFAULT_CONFIDENCE)["Taxon"].set_axis(queries.ids).sort_index()
    if is_harmonized.any():
        taxa = taxa.mask(
            is_harmonized,
            Taxonomy.from_lineages(taxa).get_deepest_lineages("genus").fillna(UNASSIGNED),
        )
    return np.asarray(taxa, object)
