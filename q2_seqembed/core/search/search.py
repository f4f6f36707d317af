"""Sequence search, in BLAST's tabular form."""

import numpy as np
import pandas as pd

from ..base.runtime import Runtime
from ..sequences.packed import Sequences
from .filtered_sequences import FilteredSequences
from .hits import Hits, Shortlist, find_hits
from .reference_sequences import ReferenceSequences
from .vectors import ReferenceVectors

_NO_HIT = {"sseqid": "*", "pident": 0.0}
_INTEGER_COLUMNS = ["length", "mismatch", "gapopen", "qstart", "qend", "sstart", "send"]


def search_references(
    queries: Sequences,
    filtered: FilteredSequences,
    references: ReferenceSequences,
    top_k: int,
    min_identity: float,
    shortlist_length: int,
    runtime: Runtime,
    vectors: ReferenceVectors | None = None,
) -> pd.DataFrame:
    """Return up to `top_k` rows for each of `queries`, or one `*` row if it has no hit.

    `filtered` are the queries after the marker filter. Positions are one-based on the input
    sequences. `sstart` exceeds `send` for opposite strands. As in VSEARCH, there is no e-value or
    bit score.
    """
    shortlist = Shortlist(max(shortlist_length, 4 * top_k), 16 * -(-2 * top_k // 16), top_k)
    tables = [
        _build_hit_table(
            hits.take((hits.ranks < top_k) & (hits.alignments.identity >= min_identity)),
            filtered,
            references,
        )
        for hits in find_hits(
            filtered.sequences, references.sequences, shortlist, runtime, vectors=vectors
        )
    ]
    unmatched_indices = np.setdiff1d(
        np.arange(len(queries)), np.concatenate([table.index for table in tables])
    )
    tables.append(
        pd.DataFrame({**_NO_HIT, **dict.fromkeys(_INTEGER_COLUMNS, 0)}, unmatched_indices)
    )
    table = pd.concat([table for table in tables if len(table)]).sort_index(kind="stable")
    table.insert(0, "qseqid", queries.ids[table.index])
    return table.assign(evalue=-1, bitscore=0).reset_index(drop=True)


def _build_hit_table(
    hits: Hits, filtered: FilteredSequences, references: ReferenceSequences
) -> pd.DataFrame:
    alignments = hits.alignments
    queries = ReferenceSequences(
        filtered.sequences, filtered.filter_result.start, filtered.filter_result.reverse
    )
    query_range = _to_input_coordinates(
        queries, hits.query_indices, alignments.query_start, alignments.query_stop
    )
    target_range = _to_input_coordinates(
        references, hits.target_indices, alignments.target_start, alignments.target_stop
    )
    is_opposite_strand = (
        queries.reverse[hits.query_indices] != references.reverse[hits.target_indices]
    )
    integer_values = [
        alignments.columns,
        alignments.mismatches,
        alignments.gaps,
        *query_range,
        *np.where(is_opposite_strand, target_range[::-1], target_range),
    ]
    columns = {
        "sseqid": references.ids[hits.target_indices],
        "pident": (100 * alignments.identity).round(3),
    }
    return pd.DataFrame(
        columns | dict(zip(_INTEGER_COLUMNS, integer_values, strict=True)),
        filtered.input_indices[hits.query_indices],
    )


def _to_input_coordinates(
    trimmed: ReferenceSequences, indices: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """Convert half-open ranges on `trimmed` to one-based closed input ranges, (2, ranges)."""
    trim_start = trimmed.start[indices]
    trim_stop = trim_start + trimmed.sequences.lengths[indices]
    return np.where(
        trimmed.reverse[indices],
        [trim_stop - stop + 1, trim_stop - start],
        [trim_start + start + 1, trim_start + stop],
    )
