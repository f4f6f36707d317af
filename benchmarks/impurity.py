"""Impurity by edit distance, independently of the aligner that harmonizing uses."""

import numba
import numpy as np
import pandas as pd

from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.harmonization.merged_table import StudyTable
from q2_seqembed.core.sequences.counts import sum_columns, to_relative_abundances

MIN_IDENTITY = 0.95


@numba.njit(cache=True)
def compute_edit_distance(pattern: np.ndarray, text: np.ndarray) -> int:
    """The edit distance between `pattern` and the closest substring of `text`."""
    row = np.zeros(len(text) + 1, np.int64)
    for code in pattern:
        diagonal = row[0]
        row[0] += 1
        for index in range(1, len(row)):
            substitution = diagonal + (code != text[index - 1])
            diagonal = row[index]
            row[index] = min(substitution, diagonal + 1, row[index - 1] + 1)
    return row.min()


def compute_impurity(table: StudyTable, groups: pd.Series, regions: pd.Series) -> float:
    """The mean relative abundance of the ASVs under `MIN_IDENTITY` to their group's most abundant.

    `groups` and `regions` are by feature id. The ASVs are taken as they were given, and the shorter
    is aligned within the longer. Each region and strand is measured apart: a table may have stray
    reads of another amplicon, and the two strands keep different primers.
    """
    abundances = sum_columns(to_relative_abundances(table.counts.matrix)) / len(
        table.counts.samples
    )
    sequences = table.sequences
    is_reverse = (
        Encoder.get_or_bundled(None)
        .required_calibration.marker_filter.filter_sequences(sequences)
        .reverse
    )
    strands = dict(zip(sequences.ids, is_reverse, strict=True))
    codes = dict(
        zip(sequences.ids, np.split(sequences.codes, sequences.offsets[1:-1]), strict=True)
    )
    asvs = pd.DataFrame({"abundance": abundances, "group": groups.reindex(table.counts.features)})
    asvs = asvs.dropna().sort_values("abundance", ascending=False, kind="stable")
    dominant_asvs, impurity = {}, 0.0
    for asv, abundance, group in asvs.itertuples():
        if (dominant := dominant_asvs.setdefault((group, regions[asv], strands[asv]), asv)) != asv:
            pattern, text = sorted((codes[asv], codes[dominant]), key=len)
            max_edits = (1 - MIN_IDENTITY) * len(pattern) + 1e-9
            impurity += abundance * (compute_edit_distance(pattern, text) > max_edits)
    return impurity
