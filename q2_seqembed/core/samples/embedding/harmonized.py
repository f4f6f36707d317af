"""Recognizing a harmonized table, and recovering each of its samples' amplicon."""

from __future__ import annotations

import hashlib

import numpy as np
import pandas as pd
from scipy import sparse

from ...base.messages import format_count
from ...learning.design import Design
from ...sequences.annotations import parse_amplicons
from ...sequences.packed import FULL_LENGTH_THRESHOLD, Sequences

# The taxon of a harmonized feature whose description was lost, or the amplicon of a sample whose
# features do not determine it.
UNKNOWN = "unknown"

_FEATURE_ID = "hf[0-9a-f]{30}"
_MAX_SHORT_READ_LENGTH = 600
_MIN_MIXTURE_FRACTION = 0.05
_MAX_UNKNOWN_FRACTION = 0.1  # Of the samples. These few are tested as one more amplicon.


def get_harmonized_taxa(
    features: pd.DataFrame, sequences: Sequences, fractions: sparse.csr_matrix
) -> np.ndarray:
    """Return each feature's harmonized taxon, `UNKNOWN`, or "" if it is not harmonized.

    `features` has rows of `SequenceEmbeddings.features`. They, and `sequences`, are the columns of
    the relative abundances in `fractions`.
    """
    taxa = np.full(len(features), "", object)
    if "taxon" in features:
        taxa[:] = features["taxon"].fillna("")
    has_harmonized_id = np.asarray(features.index.str.fullmatch(_FEATURE_ID), bool)
    if not (taxa != "").any() and _is_format_2_harmonization(sequences, fractions):
        has_harmonized_id[:] = True
    taxa[has_harmonized_id & (taxa == "")] = UNKNOWN
    return taxa


def _is_format_2_harmonization(sequences: Sequences, fractions: sparse.csr_matrix) -> bool:
    """Return whether these are features as the release of format 2 harmonized them.

    They have MD5 ids and no descriptions. But unlike a denoised sample, a harmonized one mixes
    full-length reference sequences with short ASVs.
    """
    is_long, is_short = (
        sequences.lengths >= FULL_LENGTH_THRESHOLD,
        sequences.lengths <= _MAX_SHORT_READ_LENGTH,
    )
    if not len(sequences) or min(is_long.mean(), is_short.mean()) < _MIN_MIXTURE_FRACTION:
        return False
    is_mixed = (fractions @ is_long > _MIN_MIXTURE_FRACTION) & (fractions @ is_short > 0)
    short = sequences.take(is_short)
    digests = [
        hashlib.md5(s.encode(), usedforsecurity=False).hexdigest() for s in short.iter_strings()
    ]
    return bool(is_mixed.mean() > 0.5 and (short.ids == digests).mean() > 0.5)


def restore_amplicons(
    coordinates: pd.DataFrame,
    fractions: sparse.csr_matrix,
    features: pd.DataFrame,
    taxa: np.ndarray,
) -> pd.DataFrame:
    """Replace the `coordinates` of harmonized samples' sequences with those of their amplicons.

    A feature lists the amplicons that contributed an ASV to it. A sample's own amplicon is listed
    by all of its features, so one feature that another amplicon lacks rules that one out. The new
    column `amplicon` has its label: `UNKNOWN` in a tie, and "" for a sample that is not harmonized.
    """
    is_harmonized = fractions @ (taxa != "") > 0.5
    if not is_harmonized.any():
        return coordinates
    amplicon_lists = features.get("amplicons", pd.Series("", features.index)).fillna("")
    indicators = amplicon_lists.str.get_dummies(",")
    labels = np.full(len(coordinates), UNKNOWN, object)
    if indicators.shape[1]:
        votes = (fractions > 0) @ indicators.to_numpy(np.int64)
        is_best = (votes == votes.max(axis=1, keepdims=True)) & (votes > 0)
        is_determined = is_best.sum(axis=1) == 1
        labels[is_determined] = indicators.columns[votes.argmax(axis=1)[is_determined]]
    restored = parse_amplicons(indicators.columns).reindex(labels).fillna({"region": UNKNOWN})
    restored = restored.assign(amplicon=labels).set_axis(coordinates.index)
    frames = [coordinates[~is_harmonized].assign(amplicon=""), restored[is_harmonized]]
    merged = pd.concat([frame for frame in frames if len(frame)])
    return merged.loc[coordinates.index, [*coordinates.columns, "amplicon"]]


def get_amplicon_labels(samples: pd.DataFrame) -> pd.Series:
    """Return the column `amplicon` of `samples`, which is "" for those that are not harmonized."""
    return samples.get("amplicon", pd.Series("", samples.index, object)).fillna("")


def impute_amplicons(samples: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Give each sample whose amplicon is `UNKNOWN` that of its study, if the rest have only one."""
    labels = get_amplicon_labels(samples)
    if design.studies is None or not (labels == UNKNOWN).any():
        return samples
    samples = samples.copy()
    for _, study_samples in samples.groupby(design.studies):
        is_unknown = study_samples["amplicon"] == UNKNOWN
        if study_samples["amplicon"][~is_unknown].nunique() == 1:
            for column in ("amplicon", "region", "read_length", "read_start", "read_end"):
                samples.loc[study_samples.index[is_unknown], column] = study_samples[column][
                    ~is_unknown
                ].iloc[0]
    return samples


def require_amplicons_or_studies(samples: pd.DataFrame, design: Design) -> None:
    """Raise ValueError if confounding of the label with the region could not be detected."""
    is_unknown = get_amplicon_labels(samples).loc[design.ids] == UNKNOWN
    if design.studies is None and is_unknown.mean() > _MAX_UNKNOWN_FRACTION:
        raise ValueError(
            "The table is harmonized, and its features do not show which region was sequenced in "
            f"{format_count(int(is_unknown.sum()), 'sample')} of the {len(design):,}, so "
            f"{design.labels.name!r} could be confounded with the region. Name each sample's study "
            "with study_column (in Python, studies). For a single study, pass its raw table, or "
            "the harmonized sequences with the FASTA descriptions that harmonize-studies writes: "
            "`feature-table filter-seqs` drops those, and the sequences need no filtering."
        )
