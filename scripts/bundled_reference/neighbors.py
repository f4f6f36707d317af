"""Classify full-length sequences against those of named species."""

from typing import NamedTuple

import numpy as np

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.search.classification import DEFAULT_CONFIDENCE
from q2_seqembed.core.search.hits import find_hits
from q2_seqembed.core.search.prefilter import ExcludedTargets
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.search.voting import VOTING_SHORTLIST, Votes, compute_votes
from q2_seqembed.core.sequences.packed import Sequences

from .lineages import GENUS, Lineage, parse_lineage

# From the domain to the genus. The confidence expects few new taxa, and Greengenes has many.
MIN_IDENTITY = np.array([0, 0.78, 0.8, 0.83, 0.87, 0.945])


class Placement(NamedTuple):
    lineage: Lineage  # The ranks that have the default confidence and `MIN_IDENTITY`.
    identity: float  # Of the best hit.
    nearest_genus: Lineage = ()  # The lineage that wins the vote, whatever its confidence.
    genus_identity: float = 0  # Of the best hit in `nearest_genus`.


def place_sequences(
    sequences: Sequences,
    reference: Reference,
    encoder: Encoder,
    runtime: Runtime,
    excluded: ExcludedTargets | None = None,
) -> tuple[list[Placement], Votes]:
    """Return the `Placement` of each of `sequences` in `reference`, and the underlying votes."""
    hits = find_hits(sequences, reference.records.sequences, VOTING_SHORTLIST, runtime, excluded)
    votes = compute_votes(
        hits,
        reference.labels,
        encoder.required_calibration.marker_filter.filter_sequences(sequences).score,
    )
    identities = 1 - votes.inside_distance[:, : GENUS + 1]
    is_confident = (
        reference.confidence_model.predict_confidences(votes)[:, : GENUS + 1] >= DEFAULT_CONFIDENCE
    )
    depths = np.cumprod(is_confident & (identities >= MIN_IDENTITY), axis=1).sum(axis=1)
    node_lineages = np.append(reference.labels.taxonomy.lineages, "")
    placements = [Placement((), 0)] * len(sequences)
    for query_index, nodes, depth, identity in zip(
        votes.query_indices, votes.nodes, depths, identities, strict=True
    ):
        placements[query_index] = Placement(
            parse_lineage(node_lineages[nodes[depth - 1]]) if depth else (),
            identity[0],
            parse_lineage(node_lineages[nodes[GENUS]]),
            identity[GENUS],
        )
    return placements, votes
