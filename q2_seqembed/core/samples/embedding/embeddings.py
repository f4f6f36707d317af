"""Embedding a table's samples, and the stored result."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from ...base.messages import format_count, format_examples, format_value_counts
from ...base.runtime import Runtime, create_progress_bar
from ...base.storage import Bundle, Stored, require_valid
from ...base.vectors import to_vector_frame
from ...encoders.embedding import SequenceEmbeddings
from ...encoders.landmarks import Landmarks
from ...sequences.counts import Counts, to_relative_abundances
from ...sequences.organelles import is_organelle
from ..settings import SampleSettings
from .aggregation import AGGREGATIONS, build_basis
from .anchors import build_anchor_matrix
from .harmonized import get_harmonized_taxa, restore_amplicons
from .sample_statistics import compute_read_coordinates, infer_value_types
from .variants import Variants

EMBEDDED = "embedded"
NO_INFORMATION = "no information: one feature, or equal counts"
ORGANELLE = "chloroplast or mitochondrion"

_SAMPLE_BATCH_SIZE = 512
_TEXT_COLUMN_DEFAULTS = {"region": "", "amplicon": ""}


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleEmbeddings(Stored):
    """`samples` lists every sample; `vectors` has one row per sample that was not excluded.

    `profiles` (samples, anchors), which do not depend on the aggregation, and `variants`, which
    format 1 lacks, have the same rows. `features` counts the table's features by status.
    """

    kind: ClassVar[str] = "set of sample embeddings"

    samples: pd.DataFrame
    vectors: np.ndarray
    profiles: np.ndarray
    encoder_fingerprint: str  # Its fingerprint.
    settings: SampleSettings
    features: dict[str, int]
    variants: Variants | None

    @property
    def ids(self) -> pd.Index:
        """The samples that have a vector."""
        return self.samples.index[self.samples["status"].isin([EMBEDDED, NO_INFORMATION])]

    @property
    def usable_ids(self) -> pd.Index:
        """The ids of the samples whose vector is informative."""
        return self.samples.index[self.samples["status"] == EMBEDDED]

    @property
    def vector_space(self) -> str:
        """A label of the vector space. Vectors are comparable if and only if it is equal."""
        return f"encoder {self.encoder_fingerprint} with {self.settings.format_label()}"

    def get_row_indices(self, ids: pd.Index) -> np.ndarray:
        return np.asarray(self.ids.get_indexer(ids))

    def get_variants(self, ids: pd.Index) -> Variants | None:
        return None if self.variants is None else self.variants.take(self.get_row_indices(ids))

    def to_frame(self) -> pd.DataFrame:
        column = "landmark" if AGGREGATIONS[self.settings.aggregation].by_landmark else "dimension"
        return to_vector_frame(self.vectors, self.ids.rename("sample-id"), column)

    def to_bundle(self) -> Bundle:
        fields = {
            "encoder": self.encoder_fingerprint,
            "settings": self.settings.to_fields(),
            "features": self.features,
        }
        arrays = {"vectors": self.vectors, "profiles": self.profiles}
        parts = {} if self.variants is None else {"variants": self.variants.to_bundle()}
        return Bundle(fields, arrays, {"samples": self.samples}, parts=parts)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> SampleEmbeddings:
        embeddings = cls(
            samples=bundle.tables["samples"],
            vectors=bundle.arrays["vectors"],
            profiles=bundle.arrays["profiles"],
            encoder_fingerprint=bundle.fields["encoder"],
            settings=SampleSettings.from_fields(bundle.fields["settings"]),
            features=bundle.fields["features"],
            variants=None,
        )
        for name in ("vectors", "profiles"):
            row_count = len(bundle.get_array(name, np.floating, None, None))
            require_valid(len(embeddings.ids) == row_count, f"its ids do not match its {name}")
        if "variants" not in bundle.parts:
            return embeddings
        return replace(
            embeddings, variants=Variants.from_bundle(bundle.parts["variants"], row_count)
        )


def embed_samples(
    counts: Counts, embeddings: SequenceEmbeddings, settings: SampleSettings, runtime: Runtime
) -> SampleEmbeddings:
    """Return a vector for each sample of `counts`, aggregated from its features' `embeddings`."""
    from ...sequences.primers import trim_primers

    counts.require_features(embeddings.features.index)
    statuses = embeddings.features.loc[counts.features, "status"].copy()
    if embeddings.embedded_sequences is None:
        # Organelles cannot be detected without the sequences. Record that for the predictor.
        settings = replace(settings, keep_organelles=True)
    elif not settings.keep_organelles:
        organelle_ids = embeddings.ids[is_organelle(embeddings.embedded_sequences)]
        statuses[statuses.index.isin(organelle_ids)] = ORGANELLE
    filtered_counts, samples = _filter_counts(counts, statuses, settings)
    is_embedded = (samples["status"] == EMBEDDED).to_numpy()
    ids, matrix = samples.index[is_embedded], filtered_counts.matrix[is_embedded]
    feature_indices = embeddings.ids.get_indexer(filtered_counts.features)
    vectors, profiles = aggregate_vectors(
        matrix,
        embeddings.vectors[feature_indices],
        embeddings.landmarks,
        settings.aggregation,
        runtime,
    )
    samples.loc[ids[~vectors.any(axis=1)], "status"] = NO_INFORMATION
    variants = None
    if embeddings.embedded_sequences is None:
        samples[["share_organelles", "read_length", "read_start", "read_end"]] = np.nan
        samples["region"] = "unknown"
    else:
        fractions, sequences = (
            to_relative_abundances(matrix),
            trim_primers(embeddings.embedded_sequences.take(feature_indices)),
        )
        annotations = embeddings.features.loc[filtered_counts.features]
        taxa = get_harmonized_taxa(annotations, sequences, fractions)
        variants = Variants.from_abundances(fractions, sequences, taxa)
        coordinates = compute_read_coordinates(
            variants.relative_abundances, variants.sequences
        ).set_axis(ids)
        coordinates = restore_amplicons(coordinates, fractions, annotations, taxa)
        samples = samples.join(coordinates).fillna(_TEXT_COLUMN_DEFAULTS)
    status_counts = dict(Counter(statuses))
    return SampleEmbeddings(
        samples=samples,
        vectors=vectors,
        profiles=profiles,
        encoder_fingerprint=embeddings.encoder_fingerprint,
        settings=settings,
        features=status_counts,
        variants=variants,
    )


def aggregate_vectors(
    matrix: sparse.csr_matrix,
    feature_vectors: np.ndarray,
    landmarks: Landmarks,
    aggregation_name: str,
    runtime: Runtime,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors and profiles of the (samples, features) abundances in `matrix`."""
    aggregation = AGGREGATIONS[aggregation_name]
    basis = build_basis(AGGREGATIONS["landmarks"], feature_vectors, landmarks, runtime)
    anchor_weights = basis @ build_anchor_matrix(landmarks, runtime)
    if not aggregation.by_landmark:
        basis = build_basis(aggregation, feature_vectors, landmarks, runtime)
    vectors = np.empty((matrix.shape[0], basis.shape[1]), np.float32)
    profiles = np.empty((matrix.shape[0], anchor_weights.shape[1]), np.float16)

    def aggregate_batch(start: int) -> int:
        batch = slice(start, start + _SAMPLE_BATCH_SIZE)
        batch_counts = matrix[batch]
        profiles[batch] = (to_relative_abundances(batch_counts) @ anchor_weights).toarray()
        sums = aggregation.compute_weights(batch_counts).astype(np.float32) @ basis
        vectors[batch] = aggregation.transform_sums(
            sums.toarray() if sparse.issparse(sums) else sums
        )
        return int(sums.shape[0])

    with create_progress_bar("Embedding", len(vectors), "samples") as bar:
        for sample_count in runtime.map(
            aggregate_batch, range(0, len(vectors), _SAMPLE_BATCH_SIZE)
        ):
            bar.update(sample_count)
    return vectors, profiles


def _filter_counts(
    counts: Counts, statuses: pd.Series, settings: SampleSettings
) -> tuple[Counts, pd.DataFrame]:
    """Return the counts of embedded features, rarefied if requested, and per-sample statistics."""
    filtered_counts, depth = (
        counts.select_features(statuses.index[statuses == EMBEDDED]),
        counts.depth,
    )
    organelle_depth = counts.matrix @ (statuses == ORGANELLE).to_numpy(float)
    embedded_fraction, organelle_fraction = np.array(
        [filtered_counts.depth, organelle_depth]
    ) / np.where(depth > 0, depth, 1)
    # Organelle reads are identified, so they do not count against `min_embedded`.
    is_below_minimum = embedded_fraction < settings.min_embedded * (1 - organelle_fraction) - 1e-12
    exclusion_masks = {
        "no reads": depth == 0,
        "only chloroplast and mitochondrial reads embedded": (embedded_fraction == 0)
        & (organelle_depth > 0),
        "no reads embedded": embedded_fraction == 0,
        f"under {settings.min_embedded:.0%} of its reads embedded": is_below_minimum,
    }
    if settings.sampling_depth:
        is_shallow = filtered_counts.depth < settings.sampling_depth
        exclusion_masks[f"under {settings.sampling_depth:,} reads embedded"] = is_shallow
        filtered_counts = filtered_counts.rarefy(settings.sampling_depth, settings.seed)
    samples = pd.DataFrame(
        {
            "status": np.select(
                list(exclusion_masks.values()), list(exclusion_masks), EMBEDDED
            ).astype(object),
            "depth": depth,
            "richness": np.diff(counts.matrix.indptr).astype(np.int64),
            "share_embedded": embedded_fraction.round(6),
            "values": infer_value_types(counts.matrix),
            "share_organelles": organelle_fraction.round(6),
        },
        counts.samples,
    )
    return filtered_counts, samples


def require_embedded_samples(samples: pd.DataFrame) -> None:
    if not (samples["status"] == EMBEDDED).any():
        raise ValueError(
            f"Every sample was set aside: {format_value_counts(samples['status'])}. A read is "
            "embedded if it is the marker gene. For samples rich in host DNA, lower min_embedded. "
            "For shallow ones, lower sampling_depth. For a table of presence and absence, set "
            "aggregation to landmarks. To study chloroplasts or mitochondria, set "
            "keep_organelles. A predictor keeps the settings that it was fitted with: fit it "
            "again to change them."
        )


def merge_sample_embeddings(inputs: list[SampleEmbeddings]) -> SampleEmbeddings:
    """Concatenate `inputs`, which must share a vector space and have disjoint sample ids."""
    first_input = inputs[0]
    for input_number, embeddings in enumerate(inputs, 1):
        if embeddings.vector_space != first_input.vector_space:
            raise ValueError(
                f"Input 1 was made by {first_input.vector_space}, but input {input_number} by "
                f"{embeddings.vector_space}. Their vectors are not comparable: embed all studies "
                "with the same encoder and settings."
            )
        if embeddings.settings.min_embedded != first_input.settings.min_embedded:
            raise ValueError(
                f"Input 1 was made with min_embedded {first_input.settings.min_embedded:g}, but "
                f"input {input_number} with {embeddings.settings.min_embedded:g}. A predictor sets "
                "new samples aside by one rule: embed all studies with the same min_embedded."
            )
    samples = pd.concat([embeddings.samples for embeddings in inputs]).fillna(_TEXT_COLUMN_DEFAULTS)
    if len(duplicate_ids := samples.index[samples.index.duplicated()].unique()):
        input_numbers = [
            str(input_number)
            for input_number, embeddings in enumerate(inputs, 1)
            if duplicate_ids[0] in embeddings.samples.index
        ]
        raise ValueError(
            f"{format_count(len(duplicate_ids), 'sample id is', 'sample ids are')} in more than "
            f"one input: {format_examples(duplicate_ids)} (the first in inputs "
            f"{' and '.join(input_numbers)}). Give each sample its own id, for example with `qiime "
            "feature-table rename-ids`."
        )
    vectors = np.concatenate([embeddings.vectors for embeddings in inputs])
    profiles = np.concatenate([embeddings.profiles for embeddings in inputs])
    status_counts = sum((Counter(embeddings.features) for embeddings in inputs), Counter[str]())
    input_variants = [
        embeddings.variants for embeddings in inputs if embeddings.variants is not None
    ]
    variants = Variants.concatenate(input_variants) if len(input_variants) == len(inputs) else None
    return SampleEmbeddings(
        samples=samples,
        vectors=vectors,
        profiles=profiles,
        encoder_fingerprint=first_input.encoder_fingerprint,
        settings=first_input.settings,
        features=dict(status_counts),
        variants=variants,
    )
