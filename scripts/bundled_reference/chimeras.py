"""Detect chimeras of named species, which clustering at 97% selects as representatives."""

import numpy as np
import pandas as pd

from q2_seqembed.core.alignment.exact import align_pairs
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.search.prefilter import PruningCriteria, rank_by_shared_kmers
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region

_SEGMENT_COUNT = 4
_KMER_LENGTH = 7
# Distances are in edits per base.
_MAX_PARENT_DISTANCE = 0.015
_MIN_IMPROVEMENT = 0.02
_MAX_MATCH_DISTANCE, _MIN_FOREIGN_DISTANCE = 0.007, 0.06
_MIN_CONFLICT_DISTANCE = 0.04
_REGIONS = ("V1-V2", "V4", "V5-V6", "V6-V8")


def measure_segment_distances(
    sequences: Sequences, parents: Sequences, runtime: Runtime
) -> np.ndarray:
    """Return distances by sequence, segment and candidate parent.

    Candidate `i` is the one of `parents` that shares the most k-mers with segment `i`. The
    distance is NaN where it does not cover the segment.
    """
    sequence_indices = np.repeat(np.arange(len(sequences)), _SEGMENT_COUNT)
    bounds = sequences.lengths[:, None] * np.arange(_SEGMENT_COUNT + 1) // _SEGMENT_COUNT
    segments = sequences.take(sequence_indices, bounds[:, :-1].ravel(), bounds[:, 1:].ravel())
    pruning = PruningCriteria(1, np.zeros(len(segments)))
    candidates = rank_by_shared_kmers(segments, parents, _KMER_LENGTH, 1, runtime, pruning=pruning)[
        0
    ]
    alignments = align_pairs(
        segments,
        parents,
        np.repeat(np.arange(len(segments)), _SEGMENT_COUNT),
        candidates.reshape(-1, _SEGMENT_COUNT)[sequence_indices].ravel().clip(0),
    )
    distances = np.where(alignments.coverage >= 0.7, 1 - alignments.identity, np.nan)
    return distances.reshape(-1, _SEGMENT_COUNT, _SEGMENT_COUNT)


def detect_chimeras(distances: np.ndarray) -> np.ndarray:
    """Flag chimeras, given the result of `measure_segment_distances`.

    Either several parents fit the segments much better than any one does, or one segment matches
    a species and another is distant from all, as when the other parent is uncultured.
    """
    segment_distances = np.nan_to_num(distances, nan=np.inf).min(axis=2)
    improvement = np.nan_to_num(distances - segment_distances[:, :, None]).mean(axis=1).min(axis=1)
    min_distances = segment_distances.min(axis=1)
    max_distances = np.where(np.isfinite(segment_distances), segment_distances, 0).max(axis=1)
    has_two_parents = (min_distances <= _MAX_PARENT_DISTANCE) & (improvement >= _MIN_IMPROVEMENT)
    has_foreign_segment = (min_distances <= _MAX_MATCH_DISTANCE) & (
        max_distances >= _MIN_FOREIGN_DISTANCE
    )
    return np.asarray(has_two_parents | has_foreign_segment)


def detect_region_conflicts(sequences: Sequences, parents: Sequences) -> np.ndarray:
    """Flag each sequence that shares an amplicon with `parents` from which it is otherwise distant.

    Such a sequence would contradict an exact match to a species.
    """
    has_conflict = np.zeros(len(sequences), bool)
    for region in _REGIONS:
        pairs = _index_amplicons(sequences, region).merge(
            _index_amplicons(parents, region), on="amplicon", suffixes=("", "_parent")
        )
        pairs = pairs.sort_values("row")
        indices = pairs["row"].to_numpy()
        identities = align_pairs(
            sequences, parents, indices, pairs["row_parent"].to_numpy()
        ).identity
        distances = pd.Series(1 - identities).groupby(indices).min()
        has_conflict[distances.index[distances >= _MIN_CONFLICT_DISTANCE]] = True
    return has_conflict


def _index_amplicons(sequences: Sequences, region: str) -> pd.DataFrame:
    amplicons = extract_region(sequences, region)
    indices = pd.Index(sequences.ids).get_indexer(amplicons.ids)
    return pd.DataFrame(
        {"row": indices, "amplicon": pd.Series(amplicons.iter_strings(), dtype=object)}
    )
