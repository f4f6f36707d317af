"""Dropouts: the features that are common in other studies and nearly absent from one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..encoders.encoder import IdentityCurve
from ..sequences.packed import Sequences
from .amplicons import compute_overlaps, get_min_overlaps
from .consensus_taxonomy import is_compatible
from .primer_sites import find_mismatched_primer
from .profiles import RegionProfiles

MIN_ABUNDANCE = 0.001  # In the region that has the most of the feature.
MIN_FOLD_DIFFERENCE = 20
DOMINANT_ABUNDANCE = 0.1

ABSENT, PRIMER_MISMATCH, SPLIT = "absent", "primer mismatch", "split"
COLUMN_TYPES = {
    "feature": object,
    "study": object,
    "missed_by": object,  # The study's region.
    "share_there": float,
    "seen_in": object,  # A study.
    "seen_by": object,  # Its region.
    "share_seen": float,
    "cause": object,
    "primer": object,
    "relative": object,  # For a split, the feature that probably has the reads.
}

_MIN_SAMPLE_COUNT = 5  # Fewer samples do not show what another study should have.
_MIN_Z_SCORE = 2.5
_MIN_RELATIVE_IDENTITY = 0.9
_MIN_SPECIES_IDENTITY = 0.97
_MIN_EXCESS_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class FeatureDescriptions:
    """By feature index."""

    sequences: Sequences  # With the features' ids.
    is_16s_isolate: np.ndarray  # A clone's sequence has too many errors to show a primer mismatch.
    lineages: np.ndarray
    vectors: np.ndarray
    identity_curve: IdentityCurve


class _Dropout(NamedTuple):
    feature: int
    row: int  # Of the profiles.
    source_row: int  # A profile with the expected abundance.


def detect_dropouts(
    profiles: RegionProfiles,
    study_names: np.ndarray,
    features: FeatureDescriptions,
    unresolved: pd.DataFrame,
    is_16s: bool,
) -> pd.DataFrame:
    """A row with `COLUMN_TYPES` for each dropout of each study, the most abundant first.

    `unresolved` has the features that a study is known to have under another.
    """
    means, root_means = profiles.means.toarray(), profiles.root_means.toarray()
    dominant = _find_dropouts(profiles, means, root_means, DOMINANT_ABUNDANCE / 2)
    # Beside a feature that has most of the reads every other is rare, so compare those without it.
    is_other = ~np.isin(np.arange(means.shape[1]), [dropout.feature for dropout in dominant])
    scales = is_other / np.maximum(means @ is_other, 1e-12)[:, None]
    rescaled = means * scales
    others = _find_dropouts(profiles, rescaled, root_means * np.sqrt(scales), MIN_ABUNDANCE)
    feature_ids = features.sequences.ids
    known_splits = unresolved.groupby(["study", "feature"])["assigned_feature"].first().to_dict()
    rows = []
    for dropout in dominant + others:
        feature, row, source_row = dropout
        study, source_study = study_names[profiles.study_indices[[row, source_row]]]
        abundances = rescaled if is_other[feature] else means
        relative = known_splits.get((study, feature_ids[feature])) or _find_substitute(
            dropout, abundances, profiles, features, is_16s
        )
        primer = ""
        if not relative and features.is_16s_isolate[feature]:
            codes = features.sequences.take(np.array([feature])).codes
            primer = find_mismatched_primer(codes, profiles.intervals[row])
        cause = SPLIT if relative else PRIMER_MISMATCH if primer else ABSENT
        missing = study, profiles.region_names[row], means[row, feature]
        source = source_study, profiles.region_names[source_row], means[source_row, feature]
        rows.append((feature_ids[feature], *missing, *source, cause, primer, relative))
    dropouts = pd.DataFrame(rows, columns=list(COLUMN_TYPES)).astype(COLUMN_TYPES)
    return dropouts.sort_values("share_seen", ascending=False, kind="stable", ignore_index=True)


def _find_dropouts(
    profiles: RegionProfiles, means: np.ndarray, root_means: np.ndarray, min_abundance: float
) -> list[_Dropout]:
    """The features that a profile has `MIN_FOLD_DIFFERENCE` times less of than expected.

    The expected abundance is the largest of the regions' lower medians over the other profiles, so
    one study's bloom is not its region's. The square roots must also differ by `_MIN_Z_SCORE`
    standard errors, or a small study would seem to lack every rare taxon.
    """
    features = np.flatnonzero(means.max(axis=0) >= min_abundance)
    means, root_means = means[:, features], root_means[:, features]
    columns, sample_counts = np.arange(len(features)), profiles.sample_counts
    is_source = profiles.has_region & (sample_counts >= _MIN_SAMPLE_COUNT)
    dropouts = []
    for row in np.flatnonzero(profiles.has_region):
        other_rows = np.flatnonzero(is_source & (np.arange(len(profiles)) != row))
        if not len(other_rows):
            continue
        names = profiles.region_names[other_rows]
        median_rows = np.array(
            [
                rows[np.argsort(means[rows], axis=0, kind="stable")[(len(rows) - 1) // 2]]
                for rows in (other_rows[names == name] for name in sorted(set(names)))
            ]
        )
        source_rows = median_rows[means[median_rows, columns].argmax(axis=0), columns]
        expected, expected_roots = means[source_rows, columns], root_means[source_rows, columns]
        variances = (expected - expected_roots**2).clip(0)
        errors = np.sqrt(variances * (1 / sample_counts[source_rows] + 1 / sample_counts[row]))
        is_dropout = (
            (expected >= min_abundance)
            & (MIN_FOLD_DIFFERENCE * means[row] < expected)
            & (expected_roots - root_means[row] > _MIN_Z_SCORE * errors)
        )
        dropouts += [_Dropout(features[c], row, source_rows[c]) for c in np.flatnonzero(is_dropout)]
    return dropouts


def _find_substitute(
    dropout: _Dropout,
    abundances: np.ndarray,
    profiles: RegionProfiles,
    features: FeatureDescriptions,
    is_16s: bool,
) -> str:
    """The id of a relative that has the dropout's reads in its study, or "".

    The study must have more of such relatives than the source has. A relative with a conflicting
    name counts only if it is very close, and so does any if the study's region sees the feature in
    another study.
    """
    feature, row, source_row = dropout
    excess = abundances[row] - abundances[source_row]
    candidates = np.flatnonzero(excess > 0)
    identities = features.identity_curve(features.vectors[candidates] @ features.vectors[feature])
    is_relative = identities >= _MIN_SPECIES_IDENTITY
    overlaps = compute_overlaps(profiles.intervals, profiles.intervals[row])
    same_region = abundances[overlaps >= get_min_overlaps(is_16s).region, feature]
    if same_region.max(initial=0) < _MIN_EXCESS_FRACTION * abundances[source_row, feature]:
        for index in np.flatnonzero(identities >= _MIN_RELATIVE_IDENTITY):
            lineages = features.lineages[[feature, candidates[index]]]
            is_relative[index] |= is_compatible(*lineages)
    relatives = candidates[is_relative]
    if excess[relatives].sum() < _MIN_EXCESS_FRACTION * abundances[source_row, feature]:
        return ""
    return str(features.sequences.ids[relatives[excess[relatives].argmax()]])
