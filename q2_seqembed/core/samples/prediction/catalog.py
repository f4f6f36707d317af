"""Expressing a new table in a predictor's training features, if either one is harmonized.

An ASV and the reference sequence that replaces it have similar vectors, but the small difference is
the same in every sample, and so would shift all predictions.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...base.groups import build_indicator_matrix
from ...base.records import read_record
from ...base.runtime import Runtime
from ...base.storage import Bundle
from ...encoders.embedding import encode_sequences
from ...encoders.encoder import Encoder
from ...learning.design import Design
from ...sequences.counts import sum_columns
from ...sequences.packed import FULL_LENGTH_THRESHOLD, Sequences
from ...sequences.positions import GenePositions
from ...sequences.serialization import deserialize_reads, serialize_reads
from ..embedding.embeddings import SampleEmbeddings, aggregate_vectors
from ..embedding.harmonized import UNKNOWN, get_amplicon_labels, impute_amplicons
from ..embedding.variants import Variants

_MIN_IDENTITY = 0.97  # From which harmonization lets a reference sequence stand for an ASV.
_MAX_FEATURES = 5000


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureCatalog:
    """The training features that two subjects or more have, the most abundant first.

    `digests` and `taxa` are as in `Variants`. `regions` are those of the samples that the features
    are from. ASVs are from the most frequent region only, so that no sample is mapped to a mixture.
    `window` has the first and last E. coli position of that region, if it is known.
    """

    sequences: Sequences
    digests: np.ndarray
    taxa: np.ndarray
    regions: list[str]
    window: list[int] | None

    @classmethod
    def from_training(cls, embeddings: SampleEmbeddings, design: Design) -> FeatureCatalog | None:
        """Return None if `embeddings` hold no sequences, or no two subjects share one."""
        if (variants := embeddings.get_variants(design.ids)) is None:
            return None
        samples = impute_amplicons(embeddings.samples.loc[design.ids], design)
        is_source = get_amplicon_labels(samples) != ""
        if is_source.mean() <= 0.5:
            is_source = ~is_source & (samples["region"] == samples["region"][~is_source].mode()[0])
        rows = np.flatnonzero(is_source)
        fractions = variants.relative_abundances[rows]
        is_shared = (build_indicator_matrix(design.subject_indices[rows]).T @ fractions).getnnz(
            axis=0
        ) > 1
        order = np.argsort(-sum_columns(fractions), kind="stable")
        columns = order[is_shared[order]][:_MAX_FEATURES]
        if not len(columns):
            return None
        positions = samples.loc[is_source, ["region", "read_start", "read_end"]].dropna()
        window = None
        if len(positions):
            medians = positions.groupby("region").median().loc[positions["region"].mode()[0]]
            window = [int(position) for position in medians]
        return cls(
            sequences=variants.sequences.take(columns),
            digests=variants.digests[columns],
            taxa=variants.taxa[columns],
            regions=sorted(set(samples["region"][is_source])),
            window=window,
        )

    @property
    def is_harmonized(self) -> bool:
        return bool((self.taxa != "").any())

    def project_samples(
        self, samples: SampleEmbeddings, encoder: Encoder, runtime: Runtime
    ) -> SampleEmbeddings:
        """Embed `samples` again, with each feature replaced by its match in the catalog, if any."""
        variants = samples.variants
        assert variants is not None
        is_candidate = (variants.taxa != "") | self.is_harmonized
        if not is_candidate.any() or not len(samples.ids):
            return samples
        indices = self._match_features(variants, is_candidate, runtime)
        projected = replace(
            self._replace_features(variants, indices),
            is_comparable=self._find_comparable_samples(samples.samples.loc[samples.ids]),
        )
        vectors, profiles = aggregate_vectors(
            projected.relative_abundances.astype(float),
            encode_sequences(projected.sequences, encoder.model, runtime, np.float16),
            encoder.required_calibration.landmarks,
            samples.settings.aggregation,
            runtime,
        )
        return replace(samples, vectors=vectors, profiles=profiles, variants=projected)

    def _match_features(
        self, variants: Variants, is_candidate: np.ndarray, runtime: Runtime
    ) -> np.ndarray:
        """Return each feature's index in the catalog, or -1. The more abundant match wins a tie."""
        from ...alignment.exact import MAX_ALIGNMENT_LENGTH
        from ...search.hits import Shortlist, find_hits

        indices = pd.Index(self.digests).get_indexer(variants.digests)
        # Another run may have the same reference sequence under another taxon.
        by_sequence = pd.Series(range(len(self.digests)), list(self.sequences.iter_strings()))
        identical_indices = (
            by_sequence.groupby(level=0).first().reindex(list(variants.sequences.iter_strings()))
        )
        indices = np.where(indices >= 0, indices, identical_indices.fillna(-1).to_numpy(int))
        indices[~is_candidate] = -1
        unmatched_indices = np.flatnonzero(
            is_candidate & (indices < 0) & (variants.sequences.lengths <= MAX_ALIGNMENT_LENGTH)
        )
        alignable_indices = np.flatnonzero(self.sequences.lengths <= MAX_ALIGNMENT_LENGTH)
        if not len(alignable_indices):
            return indices
        queries, targets = (
            variants.sequences.take(unmatched_indices),
            self.sequences.take(alignable_indices),
        )
        if self.is_harmonized and self.window is not None:
            queries = _cut_to_window(queries, *self.window)
        for hits in find_hits(queries, targets, Shortlist(16, 4, extra_edits=1), runtime):
            best_hits = hits.take((hits.ranks == 0) & (hits.alignments.identity >= _MIN_IDENTITY))
            indices[unmatched_indices[best_hits.query_indices]] = alignable_indices[
                best_hits.target_indices
            ]
        return indices

    def _replace_features(self, variants: Variants, indices: np.ndarray) -> Variants:
        """Substitute the matches. A feature keeps its id and any harmonized taxon."""
        rows = np.where(indices >= 0, len(indices) + indices, np.arange(len(indices)))
        taxa = np.append(variants.taxa, self.taxa)[rows]
        keeps_taxon = (taxa == "") | ~np.isin(variants.taxa, ["", UNKNOWN])
        return replace(
            variants,
            sequences=replace(
                variants.sequences.concatenate(self.sequences).take(rows),
                ids=variants.sequences.ids,
            ),
            digests=np.append(variants.digests, self.digests)[rows],
            taxa=np.where(keeps_taxon, variants.taxa, taxa),
        ).merge_duplicates(sum_columns(variants.relative_abundances))

    def _find_comparable_samples(self, samples: pd.DataFrame) -> np.ndarray:
        """Return whether each sample resolves the features as finely as those in training."""
        if not self.is_harmonized:
            return np.asarray(get_amplicon_labels(samples) == "")
        is_known_region = samples["region"].isin([*self.regions, UNKNOWN]).to_numpy()
        return np.asarray(is_known_region | (self.regions == [UNKNOWN]))

    def to_bundle(self) -> Bundle:
        fields = {"taxa": list(self.taxa), "regions": self.regions, "window": self.window}
        parts = {"sequences": serialize_reads(self.sequences)}
        return Bundle(fields, {"digests": self.digests}, parts=parts)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> FeatureCatalog:
        taxa = np.array(bundle.fields["taxa"], object)
        sequence_ids = np.arange(len(taxa)).astype(str).astype(object)
        return cls(
            sequences=deserialize_reads(bundle.parts["sequences"], sequence_ids),
            digests=bundle.get_array("digests", np.uint64, len(taxa)),
            taxa=taxa,
            regions=read_record(list[str], bundle.fields["regions"]),
            window=read_record(list[int] | None, bundle.fields["window"]),
        )


def _cut_to_window(sequences: Sequences, first_position: int, last_position: int) -> Sequences:
    """Trim full-length sequences to the E. coli `first_position` to `last_position`, if covered.

    Two runs may choose different reference sequences for one ASV, which agree only where it lies.
    """
    rows, lengths = np.arange(len(sequences)), sequences.lengths
    starts, stops = np.zeros_like(lengths), lengths
    is_cut = lengths >= FULL_LENGTH_THRESHOLD
    # The second pass corrects for insertions and deletions outside the window.
    for _ in range(2):
        positions = GenePositions.from_reads(sequences.take(rows, starts, stops))
        starts = (starts + first_position - positions.first).clip(0, lengths)
        stops = (stops + last_position - positions.last).clip(0, lengths)
        is_cut &= (positions.first >= 0) & (stops - starts >= (last_position - first_position) / 2)
        starts, stops = np.where(is_cut, starts, 0), np.where(is_cut, stops, lengths)
    return sequences.take(rows, starts, stops)
