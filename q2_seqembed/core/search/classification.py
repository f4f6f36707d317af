"""Taxonomic classification of query sequences against a reference."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..alignment.exact import MAX_ALIGNMENT_LENGTH
from ..base.runtime import Runtime
from ..encoders.embedding import MIN_PASSING, apply_marker_filter
from ..encoders.encoder import Encoder
from ..sequences.marker_filter import PASSED, FilterResult
from ..sequences.packed import Sequences
from .filtered_sequences import FilteredSequences
from .hits import Hits
from .organelles import find_missing_organelles, find_organelle_candidates
from .reference import Reference
from .reference_taxonomy import UNASSIGNED, format_species_list
from .voting import Votes, compute_votes

DEFAULT_CONFIDENCE = 0.65

# In a longer query, gene copies of one genome differ by more than the edit that would break a tie.
_MAX_NARROWING_LENGTH = 600


@dataclass(frozen=True, eq=False)
class Classification:
    """Each query's most likely lineage, and the probability that it is correct to each depth.

    `lineages` and `confidences` have shape (queries, depths).
    """

    ids: pd.Index
    lineages: np.ndarray
    confidences: np.ndarray
    species_nodes: np.ndarray  # (queries, MAX_LISTED_SPECIES): species nodes, padded with -1.

    def get_depths(self, confidence: float) -> np.ndarray:
        """Return how many ranks of each lineage have a probability of at least `confidence`."""
        return np.asarray(((self.confidences >= confidence) & (self.confidences > 0)).sum(axis=1))

    def to_taxonomy_frame(self, confidence: float) -> pd.DataFrame:
        """Return `Taxon` and `Confidence` per query, with lineages truncated at `confidence`.

        An unassigned query's confidence is the probability that its first rank would be wrong.
        """
        depths = self.get_depths(confidence)
        deepest_indices = np.arange(len(depths)), depths - 1
        taxa = np.where(depths, self.lineages[deepest_indices], UNASSIGNED)
        confidences = np.where(
            depths, self.confidences[deepest_indices], 1 - self.confidences[:, 0]
        )
        return pd.DataFrame(
            {"Taxon": taxa, "Confidence": confidences.round(6)}, self.ids.rename("Feature ID")
        )


def classify_sequences(
    sequences: Sequences,
    encoder: Encoder,
    reference: Reference,
    runtime: Runtime,
    min_passing: float = MIN_PASSING,
) -> Classification:
    """Classify each of `sequences`, which may be on either strand, against `reference`."""
    filtered = FilteredSequences.from_sequences(sequences, encoder, min_passing, runtime)
    return classify_hits(
        sequences, filtered, reference.search_hits(filtered.sequences, runtime), reference
    )


def classify_scored_sequences(
    sequences: Sequences,
    marker_scores: np.ndarray,
    encoder: Encoder,
    reference: Reference,
    runtime: Runtime,
) -> Classification:
    """As `classify_sequences` with `min_passing` 0, but reuse an earlier marker filter result.

    `marker_scores` has the score of each sequence that passed `encoder`'s filter untrimmed and is
    on the forward strand, and NaN for the others. Only those others are filtered, and any with a
    terminal primer, since trimming it changes the score.
    """
    from ..sequences.terminal_primers import detect_terminal_primers

    needs_filter = np.isnan(marker_scores) | detect_terminal_primers(sequences)
    if needs_filter.all():
        return classify_sequences(sequences, encoder, reference, runtime, 0)
    result = FilterResult(
        status=np.full(len(sequences), PASSED),
        reverse=np.zeros(len(sequences), bool),
        score=marker_scores.copy(),
        start=np.zeros(len(sequences), np.int64),
        stop=sequences.lengths.copy(),
    )
    if needs_filter.any():
        marker_filter = encoder.required_calibration.marker_filter
        new_result = apply_marker_filter(
            sequences.take(needs_filter), marker_filter, runtime, keep_primers=False
        )
        for column, values in zip(result, new_result, strict=True):
            column[needs_filter] = values
    indices = np.flatnonzero(
        (result.status == PASSED) & (result.stop - result.start <= MAX_ALIGNMENT_LENGTH)
    )
    result = FilterResult(*(column[indices] for column in result))
    trimmed = sequences.take(indices, result.start, result.stop, result.reverse)
    filtered = FilteredSequences(trimmed, indices, result)
    return classify_hits(sequences, filtered, reference.search_hits(trimmed, runtime), reference)


def classify_hits(
    sequences: Sequences, filtered: FilteredSequences, batches: Iterable[Hits], reference: Reference
) -> Classification:
    """Classify `sequences` from `batches`, the reference hits of `filtered`. No batch is stored."""
    batch_votes = [compute_batch_votes(hits, filtered, reference) for hits in batches]
    return classify_votes(sequences, filtered, batch_votes, reference)


def compute_batch_votes(hits: Hits, filtered: FilteredSequences, reference: Reference) -> Votes:
    """Return the votes of one batch of the reference hits of `filtered`."""
    scores = filtered.filter_result.score
    return compute_votes([hits], reference.labels, scores, _MAX_NARROWING_LENGTH)


def classify_votes(
    sequences: Sequences,
    filtered: FilteredSequences,
    batch_votes: list[Votes],
    reference: Reference,
) -> Classification:
    """Classify `sequences` from the result of `compute_batch_votes` for every batch."""
    votes = Votes.concatenate(batch_votes)
    node_lineages = reference.labels.taxonomy.lineages
    voted_lineages = node_lineages[votes.nodes]
    is_species_list = (votes.nodes == votes.species_nodes[:, :1]) & (
        votes.species_nodes[:, 1:2] >= 0
    )
    for query, depth in np.argwhere(is_species_list):
        voted_lineages[query, depth] = format_species_list(
            node_lineages[node] for node in votes.species_nodes[query] if node >= 0
        )
    shape, input_indices = (
        (len(sequences), voted_lineages.shape[1]),
        filtered.input_indices[votes.query_indices],
    )
    lineages, confidences = np.full(shape, "", object), np.zeros(shape)
    lineages[input_indices] = np.where(votes.nodes >= 0, voted_lineages, "")
    confidences[input_indices] = reference.confidence_model.predict_confidences(votes)
    species_nodes = np.full((len(sequences), votes.species_nodes.shape[1]), -1)
    species_nodes[input_indices] = votes.species_nodes
    classification = Classification(
        pd.Index(sequences.ids, dtype=object), lineages, confidences, species_nodes
    )
    _relabel_organelles(classification, filtered, node_lineages)
    return classification


def _relabel_organelles(
    classification: Classification, filtered: FilteredSequences, reference_lineages: np.ndarray
) -> None:
    """In place, label the organelles that the reference lacks and the bundled reference finds."""
    if not (organelles := find_missing_organelles(reference_lineages)):
        return
    candidate_indices = find_organelle_candidates(
        filtered.sequences, classification.lineages[filtered.input_indices]
    )
    if not len(candidate_indices):
        return
    encoder, runtime = Encoder.get_or_bundled(None), Runtime(1, "cpu")
    bundled_classification = classify_sequences(
        filtered.sequences.take(candidate_indices), encoder, Reference.load_bundled(), runtime, 0
    )
    for organelle in organelles:
        is_organelle = np.char.endswith(bundled_classification.lineages.astype(str), organelle.name)
        indices, depths = np.nonzero(
            is_organelle & (bundled_classification.confidences >= DEFAULT_CONFIDENCE)
        )
        input_indices = filtered.input_indices[candidate_indices[indices]]
        classification.species_nodes[input_indices] = -1
        classification.lineages[input_indices], classification.confidences[input_indices] = "", 0
        # A single-rank reference has one column, for the organelle's lineage.
        lineages = organelle.format_lineage(reference_lineages)[-classification.lineages.shape[1] :]
        classification.lineages[input_indices, : len(lineages)] = lineages
        classification.confidences[input_indices, : len(lineages)] = (
            bundled_classification.confidences[indices, depths, None]
        )
