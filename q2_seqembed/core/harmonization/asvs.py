"""Every distinct ASV of the harmonized studies, with its position, taxonomy and abundances."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.groups import argmax_by_group, build_indicator_matrix
from ..base.runtime import Runtime
from ..search.classification import classify_votes, compute_batch_votes
from ..search.filtered_sequences import FilteredSequences
from ..search.reference import Reference
from ..sequences.counts import to_relative_abundances
from ..sequences.marker_filter import PASSED, FilterResult
from ..sequences.mate_pairs import MateLinkers
from ..sequences.packed import Sequences
from ..sequences.positions import GenePositions
from .amplicons import Amplicons, Regions, require_reference_coverage
from .consensus_taxonomy import AsvTaxonomy
from .merged_table import MergedTable, build_index_ids, iterate_codes
from .reference_matches import Matches, select_candidates
from .region_names import assign_region_names

MIN_MAJOR_ABUNDANCE = 0.0002


@dataclass(frozen=True, eq=False)
class Asvs:
    """An ASV is identified by its index. In an extension, those of the previous run come first.

    A major ASV has `MIN_MAJOR_ABUNDANCE` of some study's reads, pooled or as a mean over samples.
    """

    sequences: Sequences
    is_16s: bool
    intervals: np.ndarray  # First and last base: in E. coli numbering for 16S.
    region_names: np.ndarray
    taxonomy: AsvTaxonomy
    is_major: np.ndarray
    amplicons: Amplicons
    study_names: np.ndarray  # By `amplicons.study_indices`.

    def __len__(self) -> int:
        return len(self.sequences)

    @cached_property
    def has_link(self) -> np.ndarray:
        """Whether each ASV may be two mates that are linked by Ns."""
        return MateLinkers.from_sequences(self.sequences).is_possible


@dataclass(frozen=True, eq=False)
class AnnotatedTable:
    """A merged table in terms of `asvs`, which include those of a previous run."""

    asvs: Asvs
    asv_indices: np.ndarray  # By ASV column of the merged table.
    counts: sparse.csr_matrix  # Samples by `asvs`.
    study_indices: np.ndarray  # By sample, into `asvs.study_names`.
    candidates: Matches  # Of the ASVs that the previous run lacks.


def annotate_table(
    table: MergedTable,
    previous: Asvs | None,
    is_previous_match: np.ndarray,
    reference: Reference,
    runtime: Runtime,
) -> AnnotatedTable:
    """Search and classify the ASVs of `table` that `previous` lacks, and find its amplicons.

    `is_previous_match` marks the reference sequences that represent ASVs of `previous`.
    """
    previous_count = len(previous) if previous else 0
    asv_indices = _match_previous_asvs(table.asvs, previous)
    is_new = asv_indices >= previous_count
    sequences = table.asvs.take(is_new)
    taxonomy, candidates = _search_asvs(
        sequences, table.marker_scores[is_new], is_previous_match, reference, runtime
    )
    positions = GenePositions.from_reads(sequences)
    is_16s = previous.is_16s if previous else positions.are_16s
    intervals = np.stack(positions, axis=1)
    if not is_16s:
        intervals = _locate_on_reference(candidates, len(sequences))
    if previous:
        sequences = previous.sequences.concatenate(sequences)
        intervals = np.vstack([previous.intervals, intervals])
        taxonomy = previous.taxonomy.append(taxonomy)

    counts = (
        table.asv_counts @ build_indicator_matrix(asv_indices, len(sequences))
    ).sorted_indices()
    abundances, study_indices = to_relative_abundances(counts), table.studies.codes.astype(np.int64)
    study_names = np.asarray(table.studies.categories, object)
    study_abundances = [abundances[study_indices == index] for index in range(len(study_names))]
    amplicons = Amplicons.from_abundances(study_abundances, intervals, is_16s)
    if is_16s:
        require_reference_coverage(amplicons, reference.records)
    is_major = _find_major_asvs(counts, study_indices)
    if previous:
        study_indices = study_indices + len(previous.study_names)
        amplicons = _append_amplicons(previous, amplicons)
        study_names = _append_study_names(previous.study_names, study_names)
    regions = Regions.from_amplicons(amplicons, is_16s)
    region_names = assign_region_names(intervals, regions, study_abundances, is_16s)
    if previous:
        region_names[:previous_count] = previous.region_names
        is_major[:previous_count] |= previous.is_major
    asvs = Asvs(
        sequences=replace(sequences, ids=build_index_ids(len(sequences))),
        is_16s=is_16s,
        intervals=intervals,
        region_names=region_names,
        taxonomy=taxonomy,
        is_major=is_major,
        amplicons=amplicons,
        study_names=study_names,
    )
    candidates = candidates._replace(asv_indices=candidates.asv_indices + previous_count)
    return AnnotatedTable(asvs, asv_indices, counts, study_indices, candidates)


def _match_previous_asvs(sequences: Sequences, previous: Asvs | None) -> np.ndarray:
    """The index of each of `sequences` in `previous`, or else the next index beyond those."""
    if previous is None:
        return np.arange(len(sequences))
    indices = {codes: index for index, codes in enumerate(iterate_codes(previous.sequences))}
    return np.array([indices.setdefault(codes, len(indices)) for codes in iterate_codes(sequences)])


def _search_asvs(
    sequences: Sequences,
    marker_scores: np.ndarray,
    is_previous_match: np.ndarray,
    reference: Reference,
    runtime: Runtime,
) -> tuple[AsvTaxonomy, Matches]:
    """The taxonomy and the candidate matches of `sequences`, from one search of the reference."""
    if not len(sequences):
        return AsvTaxonomy.build_empty(reference.labels), Matches.concatenate([])
    has_species = reference.labels.species_nodes >= 0
    # The ASVs are trimmed and on the forward strand already.
    zeros = np.zeros(len(sequences), np.int64)
    statuses = np.full(len(sequences), PASSED)
    filter_result = FilterResult(statuses, zeros > 0, marker_scores, zeros, sequences.lengths)
    filtered = FilteredSequences(sequences, np.arange(len(sequences)), filter_result)
    batch_votes, batch_candidates = [], []
    for hits in reference.search_hits(sequences, runtime):
        batch_votes.append(compute_batch_votes(hits, filtered, reference))
        if len(hits.query_indices):
            batch_candidates.append(
                select_candidates(hits, sequences.lengths, has_species, is_previous_match)
            )
    classification = classify_votes(sequences, filtered, batch_votes, reference)
    taxonomy = AsvTaxonomy.from_classification(classification, reference.labels)
    return taxonomy, Matches.concatenate(batch_candidates)


def _locate_on_reference(candidates: Matches, asv_count: int) -> np.ndarray:
    """Each ASV's interval on its likeliest reference sequence."""
    intervals = np.zeros((asv_count, 2), np.int64)
    asv_indices, best_indices = argmax_by_group(candidates.asv_indices, candidates.likelihoods)
    intervals[asv_indices, 0] = candidates.starts[best_indices] + 1
    intervals[asv_indices, 1] = candidates.stops[best_indices]
    return intervals


def _find_major_asvs(counts: sparse.csr_matrix, study_indices: np.ndarray) -> np.ndarray:
    sum_by_study = build_indicator_matrix(study_indices).T.tocsr()
    is_major = np.zeros(counts.shape[1], bool)
    for sample_values in (counts, to_relative_abundances(counts)):
        abundances = to_relative_abundances(sum_by_study @ sample_values)
        is_major[abundances.indices[abundances.data >= MIN_MAJOR_ABUNDANCE * (1 - 1e-9)]] = True
    return is_major


def _append_amplicons(previous: Asvs, amplicons: Amplicons) -> Amplicons:
    study_indices = amplicons.study_indices + len(previous.study_names)
    return Amplicons.concatenate(
        [previous.amplicons, replace(amplicons, study_indices=study_indices)]
    )


def _append_study_names(previous_names: np.ndarray, names: np.ndarray) -> np.ndarray:
    return np.append(previous_names, disambiguate_names(names, pd.Index(previous_names)))


def disambiguate_names(names: np.ndarray, previous_names: pd.Index) -> np.ndarray:
    """`names`, with a number such as `(2)` after each that is among `previous_names`."""
    used_names, distinct_names = {*previous_names, *names}, names.copy()
    for index in np.flatnonzero(pd.Index(names).isin(previous_names)):
        number = 2
        while (distinct_name := f"{names[index]} ({number})") in used_names:
            number += 1
        distinct_names[index] = distinct_name
        used_names.add(distinct_name)
    return distinct_names
