"""RefSeq's sequences: place the newest genera, and drop mislabeled sequences."""

from collections import Counter

import numpy as np
import pandas as pd

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.search.prefilter import ExcludedTargets
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.packed import Sequences

from .lineages import GENUS, PHYLUM, SPECIES, fill_ranks, format_lineage, parse_lineage
from .neighbors import place_sequences

_MAX_DISTANCE, _MIN_MARGIN = 0.03, 0.02


def curate_refseq(
    sequences: Sequences, taxa: pd.Series, encoder: Encoder, runtime: Runtime
) -> pd.Series:
    """Return the lineages of the sequences to keep, each classified against the other species.

    A sequence is dropped if two of another genus are within 3% of it, and every other genus is
    2% more distant than the nearer of them, including its own, which has other species.
    """
    rank_names = [[part[3:] for part in text.split("; ")] for text in taxa[sequences.ids]]
    named_taxa = taxa.map(lambda text: format_lineage(parse_lineage(text)))
    reference = Reference.from_sequences(sequences, named_taxa, encoder, 0, runtime)
    rank_table = pd.DataFrame(rank_names, sequences.ids).loc[reference.records.ids]
    is_placed = rank_table[PHYLUM] != ""
    # A genus without a lineage must not match itself.
    holdout_groups = pd.factorize(rank_table[SPECIES].where(is_placed, rank_table[GENUS]))[0]
    placements, votes = place_sequences(
        reference.records.sequences,
        reference,
        encoder,
        runtime,
        ExcludedTargets(holdout_groups, holdout_groups, holdout_groups),
    )
    is_unambiguous = np.zeros(len(rank_table), bool)
    is_unambiguous[votes.query_indices] = (votes.second_distance[:, GENUS] <= _MAX_DISTANCE) & (
        votes.outside_distance[:, GENUS] >= votes.inside_distance[:, GENUS] + _MIN_MARGIN
    )
    has_other_genus = [
        placement.lineage[GENUS:] not in ((), (genus,))
        for placement, genus in zip(placements, rank_table[GENUS], strict=True)
    ]
    has_congeners = rank_table.groupby(GENUS)[SPECIES].transform("nunique") > 1
    is_mislabeled = is_unambiguous & has_other_genus & has_congeners & is_placed

    for _, members in rank_table[~is_placed].groupby(GENUS):
        indices = rank_table.index.get_indexer(members.index)
        parent = Counter(placements[index].lineage[:GENUS] for index in indices).most_common(1)[0][
            0
        ]
        rank_table.iloc[indices, :GENUS] = [fill_ranks(parent or ("Bacteria",), GENUS)] * len(
            indices
        )
    return rank_table[~is_mislabeled].apply(format_lineage, axis=1)
