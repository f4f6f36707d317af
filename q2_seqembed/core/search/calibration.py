"""Calibration data for the confidence model, from classifying a reference against itself.

Queries are simulated by cropping reference sequences at random positions and lengths. Most are
searched with their source sequence held out; some with its whole species or genus held out, to
simulate a novel taxon; and some with nothing held out. The user's queries are not used, so one
query's confidence does not depend on the others.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..base.runtime import Runtime
from ..encoders.encoder import Encoder
from ..sequences.packed import Sequences
from .filtered_sequences import FilteredSequences
from .hits import find_hits
from .prefilter import ExcludedTargets
from .reference_taxonomy import ReferenceTaxonomy
from .voting import VOTING_SHORTLIST, Votes, compute_votes

_MAX_QUERY_COUNT = 16_000
_MIN_QUERY_LENGTH = 100
_ERROR_RATE = 0.004
_NO_HOLDOUT_FRACTION = 0.08
_SPECIES_HOLDOUT_FRACTION = 0.08

# Scenarios: the closest relative of a query that remains in the reference.
SAME_SEQUENCE, SAME_SPECIES, OTHER_SPECIES = range(3)


class CalibrationData(NamedTuple):
    """The votes of simulated queries, with their ground truth."""

    votes: Votes
    is_correct: np.ndarray  # Shape (queries, depths).
    is_labeled: np.ndarray  # (queries, depths): whether the source has a taxon there.
    scenarios: np.ndarray  # (queries,); -1 if the source has no species.
    source_indices: np.ndarray  # (queries,): the reference sequence that was cropped.

    @classmethod
    def simulate_queries(
        cls,
        references: Sequences,
        labels: ReferenceTaxonomy,
        encoder: Encoder,
        seed: int,
        runtime: Runtime,
        max_query_count: int = _MAX_QUERY_COUNT,
    ) -> CalibrationData:
        """Simulate up to `max_query_count` queries from `references`, and classify them."""
        rng = np.random.default_rng(seed)
        # More queries from the same few sequences would add little information.
        sampled_indices = _sample_source_indices(
            labels, min(max_query_count, 20 * len(references), 4000 + len(references)), rng
        )
        full_lengths = references.lengths[sampled_indices]
        # Mostly short, as amplicons are; about one in seven is full-length.
        lengths = _MIN_QUERY_LENGTH * (1.8 * full_lengths / _MIN_QUERY_LENGTH) ** (
            rng.random(len(sampled_indices)) ** 1.3
        )
        crops = references.sample_crops(
            sampled_indices, np.minimum(lengths.astype(int), full_lengths), rng
        )
        filtered = FilteredSequences.from_sequences(
            _add_substitutions(crops, rng), encoder, 0, runtime
        )
        excluded = _sample_holdouts(labels, sampled_indices[filtered.input_indices], rng)
        hits = find_hits(filtered.sequences, references, VOTING_SHORTLIST, runtime, excluded)
        votes = compute_votes(hits, labels, filtered.filter_result.score)

        source_indices = sampled_indices[filtered.input_indices[votes.query_indices]]
        true_nodes = labels.taxonomy.nodes[source_indices]
        true_species = labels.species_nodes[source_indices]
        is_listed = (votes.species_nodes == true_species[:, None]).any(axis=1)
        is_correct = np.where(
            true_nodes == true_species[:, None], is_listed[:, None], votes.nodes == true_nodes
        )
        is_correct &= true_nodes >= 0
        holdout_counts = (excluded.last_groups - excluded.first_groups + 1)[votes.query_indices]
        scenarios = np.select(
            [
                true_species < 0,
                holdout_counts == 0,
                holdout_counts < labels.node_sizes[true_species],
            ],
            [-1, SAME_SEQUENCE, SAME_SPECIES],
            OTHER_SPECIES,
        )
        # Subtract the held-out sequences, or the taxon size would leak the label.
        taxon_sizes = (votes.taxon_size - holdout_counts[:, None] * is_correct).clip(1)
        return cls(
            votes._replace(taxon_size=taxon_sizes),
            is_correct,
            true_nodes >= 0,
            scenarios,
            source_indices,
        )


def _sample_source_indices(
    labels: ReferenceTaxonomy, query_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `query_count` random sequence indices; half have a species, if enough do."""
    sampled_indices = np.resize(rng.permutation(len(labels.species_nodes)), query_count)
    identified_indices = np.flatnonzero(labels.species_nodes >= 0)
    if 0 < len(identified_indices) < len(labels.species_nodes) / 2:
        identified_count = min(query_count // 2, 20 * len(identified_indices))
        sampled_indices[:identified_count] = np.resize(
            rng.permutation(identified_indices), identified_count
        )
    return sampled_indices


def _add_substitutions(queries: Sequences, rng: np.random.Generator) -> Sequences:
    """Mutate half of `queries`, to simulate sequencing errors and variation between operons."""
    rates = rng.exponential(_ERROR_RATE, len(queries)) * (rng.random(len(queries)) < 0.5)
    query_indices = np.repeat(np.arange(len(queries)), rng.poisson(rates * queries.lengths))
    positions = queries.offsets[query_indices] + rng.integers(queries.lengths[query_indices])
    codes = queries.codes.copy()
    codes[positions] = (codes[positions] + rng.integers(1, 4, len(positions))) % 4
    return Sequences(queries.ids, codes, queries.offsets)


def _sample_holdouts(
    labels: ReferenceTaxonomy, source_indices: np.ndarray, rng: np.random.Generator
) -> ExcludedTargets:
    """For each of `source_indices`, exclude that sequence, its species, its genus or nothing."""
    genera = pd.factorize(labels.taxonomy.get_deepest_lineages("genus"))[0]
    order = np.lexsort((labels.species_nodes, genera))
    sorted_positions = np.argsort(order)
    starts_genus = np.diff(genera[order], prepend=-2) != 0
    starts_species = (np.diff(labels.species_nodes[order], prepend=-2) != 0) | (
        labels.species_nodes[order] < 0
    )

    def find_group_ranges(starts_group: np.ndarray) -> np.ndarray:
        bounds = np.append(np.flatnonzero(starts_group), len(order))
        group_numbers = np.cumsum(starts_group)[sorted_positions[source_indices]]
        return np.stack([bounds[group_numbers - 1], bounds[group_numbers] - 1])

    source_positions = sorted_positions[source_indices]
    # The fewer genera a reference has, the more often a query is from another.
    genus_holdout_fraction = np.clip(30 / (starts_genus.sum() + 1), 0.01, 0.3)
    choices = [
        (genus_holdout_fraction, find_group_ranges(starts_genus)),
        (_SPECIES_HOLDOUT_FRACTION, find_group_ranges(starts_genus | starts_species)),
        (_NO_HOLDOUT_FRACTION, np.stack([source_positions, source_positions - 1])),
        (1, np.stack([source_positions, source_positions])),
    ]
    cumulative_fractions = np.cumsum([fraction for fraction, _ in choices])
    choice_indices = np.searchsorted(
        cumulative_fractions, (rng.permutation(len(source_indices)) + 0.5) / len(source_indices)
    )
    return ExcludedTargets(
        sorted_positions, *np.choose(choice_indices, [ranges for _, ranges in choices])
    )
