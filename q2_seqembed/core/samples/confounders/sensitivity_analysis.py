"""Repeating cross-validation at equal depth and read length, if either is a confounder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...base.runtime import Runtime
from ...encoders.embedding import embed_sequences
from ...encoders.encoder import Encoder
from ...learning.dependence import combine_groupings
from ...learning.design import Design
from ...learning.folds import Folds
from ...learning.sensitivity import SensitivityAnalysis
from ...sequences.counts import Counts, repeat_per_entry, replace_data, sum_rows
from ...sequences.packed import Sequences
from ..embedding.embeddings import SampleEmbeddings, embed_samples
from ..embedding.sample_statistics import RELATIVE
from ..embedding.variants import Variants
from ..fitting.cross_validation import Learner
from ..fitting.training_set import TrainingSet
from .technical_factors import (
    assign_amplicon_groups,
    find_prefixes,
    get_embedded_depths,
    infer_depths,
    is_amplicon_confounded,
    is_depth_confounded,
)

_DEPTH_QUANTILE = 0.05  # Shallower samples are dropped, so that one cannot set the depth for all.
_MAX_DEPTH = 1_000_000
_MIN_TRUNCATED_FRACTION = 0.1  # Of a sample's reads.


def run_sensitivity_analysis(
    build_learner: Callable[[SampleEmbeddings], Learner[Any]],
    embeddings: SampleEmbeddings,
    encoder: Encoder,
    training: TrainingSet,
    runtime: Runtime,
) -> SensitivityAnalysis | None:
    """Cross-validate after rarefying or truncating. Return None if neither would help."""
    design = training.design
    variants = embeddings.get_variants(design.ids)
    if variants is None:
        return None
    samples = embeddings.samples.loc[design.ids]
    sample_depths = get_embedded_depths(samples)
    if (samples["values"] == RELATIVE).all():
        sample_depths = infer_depths(variants.relative_abundances)
    depth = None
    is_rarefied = embeddings.settings.sampling_depth is not None
    if sample_depths is not None and not is_rarefied and is_depth_confounded(design, sample_depths):
        depth = min(int(np.quantile(sample_depths, _DEPTH_QUANTILE, method="lower")), _MAX_DEPTH)
    length = _find_truncation_length(design, samples, variants)
    if depth is None and length is None:
        return None

    abundances = variants.relative_abundances
    if depth is not None and sample_depths is not None:
        abundances = replace_data(
            abundances, (abundances.data * repeat_per_entry(abundances, sample_depths)).round()
        )
    sequences = (
        variants.sequences if length is None else _truncate_sequences(variants.sequences, length)
    )
    sequences = replace(sequences, ids=np.arange(len(sequences)).astype(str).astype(object))
    equalized = embed_samples(
        Counts.from_matrix(abundances, design.ids, sequences.ids),
        embed_sequences(sequences, encoder, runtime, min_passing=0),
        replace(embeddings.settings, sampling_depth=depth, min_embedded=0),
        runtime,
    )
    retained_indices = np.flatnonzero(design.ids.isin(equalized.usable_ids))
    design = design.take(retained_indices)
    folds = Folds(pd.factorize(training.folds.fold_indices[retained_indices], sort=True)[0])
    if len(folds) < 2:
        return None
    outputs = pd.DataFrame(
        build_learner(equalized).cross_validate(design, folds, runtime), design.ids
    )
    return SensitivityAnalysis(outputs, depth, length)


def _find_truncation_length(
    design: Design, samples: pd.DataFrame, variants: Variants
) -> int | None:
    """Return the truncation length that removes confounding by amplicon, or None."""
    if (variants.taxa != "").any():
        return None  # A harmonized feature's sequence is not a read, so it cannot be truncated.
    is_prefix = find_prefixes(variants.sequences)
    # Naturally short reads are not truncated, so they link differently truncated samples.
    amplicon_groups = combine_groupings(
        assign_amplicon_groups(samples, variants.relative_abundances),
        variants.relative_abundances @ is_prefix > _MIN_TRUNCATED_FRACTION,
    )
    abundance = sum_rows(variants.relative_abundances.T) * is_prefix
    if not abundance.any() or not is_amplicon_confounded(design, amplicon_groups):
        return None
    cumulative_abundance = np.bincount(variants.sequences.lengths, abundance).cumsum()
    length = int(np.searchsorted(cumulative_abundance, 0.05 * cumulative_abundance[-1]))
    truncated = Variants.from_abundances(
        variants.relative_abundances, _truncate_sequences(variants.sequences, length)
    )
    # Truncation cannot equalize reads that start at different positions.
    remaining_groups = assign_amplicon_groups(
        samples.assign(read_length=samples["read_length"].clip(upper=length)),
        truncated.relative_abundances,
    )
    return None if is_amplicon_confounded(design, remaining_groups) else length


def _truncate_sequences(sequences: Sequences, length: int) -> Sequences:
    texts = (text[:length] for text in sequences.iter_strings())
    return replace(Sequences.from_strings(texts), ids=sequences.ids)
