"""A fitted model with all that it needs to predict a new study from its table and sequences."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from ...base.records import read_record, write_record
from ...base.runtime import Runtime
from ...base.storage import Bundle, Stored
from ...encoders.embedding import embed_sequences
from ...encoders.encoder import BUNDLED_FINGERPRINT, Encoder, get_bundled_encoder
from ...learning.design import Design
from ...learning.importances import FeatureImportances
from ...learning.predictions import (
    Predictions,
    build_prediction_table,
    reindex_table,
    withhold_predictions,
)
from ...learning.records import FitRecord, Validation
from ...sequences.counts import Counts
from ...sequences.packed import Sequences
from ..embedding.aggregation import AGGREGATIONS
from ..embedding.embeddings import EMBEDDED, SampleEmbeddings, embed_samples
from ..fitting.model import SampleModel
from ..settings import SampleSettings
from .applicability_domain import ApplicabilityDomain
from .catalog import FeatureCatalog
from .known_labels import read_known_labels, shift_scores
from .novelty import NoveltyDetector
from .sample_hashes import SampleHashes, compute_exact_digests

NOVEL = "novel: unlike the training samples"


@dataclass(frozen=True, eq=False, kw_only=True)
class SamplePredictor(Stored):
    """A fitted model. It stores no training sample's id or vector, so it can be shared.

    `coefficients` has shape (dimensions, outputs), and `center` is the mean training vector.
    `drivers` has the feature importances for each rank and the default grouping. Format 1 lacks
    `drivers` and `applicability_domain`, and format 2 lacks `catalog` and `sample_hashes`.
    """

    kind: ClassVar[str] = "sample predictor"

    encoder: Encoder
    settings: SampleSettings
    model: SampleModel
    classes: list[str]
    novelty: NoveltyDetector
    coefficients: np.ndarray
    center: np.ndarray
    training_digests: np.ndarray
    fit: FitRecord
    validation: Validation
    applicability_domain: ApplicabilityDomain | None
    drivers: dict[str, FeatureImportances]
    catalog: FeatureCatalog | None
    sample_hashes: SampleHashes | None

    def embed(
        self, counts: Counts, sequences: Sequences, min_passing: float, runtime: Runtime
    ) -> SampleEmbeddings:
        feature_sequences = counts.select_feature_sequences(sequences)
        sequence_embeddings = embed_sequences(feature_sequences, self.encoder, runtime, min_passing)
        samples = embed_samples(counts, sequence_embeddings, self.settings, runtime)
        if self.catalog is None:
            return samples
        return self.catalog.project_samples(samples, self.encoder, runtime)

    def predict(
        self,
        counts: Counts,
        sequences: Sequences,
        min_passing: float,
        runtime: Runtime,
        known_labels: Design | None = None,
    ) -> Predictions:
        """Predict a table's samples, each from that sample alone unless given `known_labels`.

        Parameters
        ----------
        counts
            Read counts or relative abundances, from any region.
        known_labels
            The labels of a few of these samples, from `known_labels`. All scores are then shifted
            together, so that those samples score like training samples with the same labels.

        Returns
        -------
        Predictions
            A row for every sample. One outside the applicability domain has no prediction, and
            its `status` says why; if it is only novel, it keeps its probabilities.
        """
        samples = self.embed(counts, sequences, min_passing, runtime)
        return self.predict_embedded(samples, counts, known_labels)

    def known_labels(self, counts: Counts, metadata: pd.DataFrame, column: str) -> Design:
        return read_known_labels(counts.samples, metadata, column, self.classes)

    def predict_embedded(
        self, samples: SampleEmbeddings, counts: Counts, known_labels: Design | None = None
    ) -> Predictions:
        """Like `predict`, given the `samples` that `embed` returned for `counts`."""
        statistics = samples.samples.copy()
        if self.applicability_domain is not None:
            rejection_reasons = self.applicability_domain.get_rejection_reasons(
                statistics.loc[samples.usable_ids], counts
            )
            statistics.loc[rejection_reasons.index, "status"] = rejection_reasons
        ids = statistics.index[statistics["status"] == EMBEDDED]
        variants = samples.get_variants(ids)
        assert variants is not None
        scores = self.model.predict_scores(samples.vectors[samples.get_row_indices(ids)], variants)
        profiles = samples.profiles[samples.get_row_indices(ids)]
        columns = self.novelty.score_profiles(profiles)
        if self.model.exact is not None:
            columns["exact_sequences"] = _format_yes_no(self.model.exact.is_applicable(variants))
        if known_labels is not None:
            is_label_used = ids.isin(known_labels.ids) & (columns["novel"] == "no")
            targets = known_labels.take(
                known_labels.ids.get_indexer(ids[is_label_used])
            ).encode_targets(self.classes)
            scores = shift_scores(
                self.model, scores, variants, np.flatnonzero(is_label_used), targets
            )
            columns["label_used"] = _format_yes_no(is_label_used)
        table = build_sample_table(
            self.model.scores_to_outputs(scores), self.classes, statistics, ids, columns
        )
        matches_id, is_copy = self._match_training_samples(statistics.loc[ids], profiles)
        return Predictions(
            table=withhold_predictions(table, ids[columns["novel"] == "yes"], NOVEL),
            classes=self.classes,
            noun="sample",
            fit=self.fit,
            features=samples.features,
            seen_in_training=list(ids[matches_id]),
            renamed_from_training=list(ids[is_copy & ~matches_id]),
        )

    def _match_training_samples(
        self, samples: pd.DataFrame, profiles: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `SampleHashes.match_samples`, which format 2 can do only for unchanged samples."""
        is_unchanged = np.isin(compute_exact_digests(samples), self.training_digests)
        if self.sample_hashes is None or samples.empty:
            return is_unchanged, is_unchanged
        matches_id, is_copy = self.sample_hashes.match_samples(samples.index, profiles)
        return is_unchanged | matches_id, is_copy

    def to_bundle(self) -> Bundle:
        parts = {"model": self.model.to_bundle(), "novelty": self.novelty.to_bundle()}
        parts["drivers"] = Bundle(
            parts={rank: importances.to_bundle() for rank, importances in self.drivers.items()}
        )
        if self.catalog is not None:
            parts["catalog"] = self.catalog.to_bundle()
        if self.sample_hashes is not None:
            parts["sample_hashes"] = self.sample_hashes.to_bundle()
        if self.encoder.fingerprint != BUNDLED_FINGERPRINT:
            parts["encoder"] = self.encoder.to_bundle()
        return Bundle(
            {
                "encoder": self.encoder.fingerprint,
                "settings": self.settings.to_fields(),
                "classes": self.classes,
                "fit": write_record(self.fit),
                "validation": write_record(self.validation),
                "coverage": write_record(self.applicability_domain),
            },
            {
                "slopes": self.coefficients,
                "center": self.center,
                "trained_on": self.training_digests,
            },
            parts=parts,
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> SamplePredictor:
        if "encoder" in bundle.parts:
            encoder = Encoder.from_bundle(bundle.parts["encoder"])
        else:
            encoder = get_bundled_encoder(bundle.fields["encoder"])
        settings, classes = (
            SampleSettings.from_fields(bundle.fields["settings"]),
            bundle.fields["classes"],
        )
        landmarks, output_count = encoder.required_calibration.landmarks, max(len(classes), 1)
        by_landmark = AGGREGATIONS[settings.aggregation].by_landmark
        dimension_count = len(landmarks) if by_landmark else encoder.model.dimensions
        novelty = NoveltyDetector.from_bundle(bundle.parts["novelty"], landmarks)
        catalog, hashes = bundle.parts.get("catalog"), bundle.parts.get("sample_hashes")
        return cls(
            encoder=encoder,
            settings=settings,
            model=SampleModel.from_bundle(bundle.parts["model"], dimension_count, output_count),
            classes=classes,
            novelty=novelty,
            coefficients=bundle.get_array("slopes", np.floating, dimension_count, output_count),
            center=bundle.get_array("center", np.floating, dimension_count),
            training_digests=bundle.get_array("trained_on", np.uint64, None),
            fit=read_record(FitRecord, bundle.fields["fit"]),
            validation=read_record(Validation, bundle.fields["validation"]),
            applicability_domain=read_record(ApplicabilityDomain | None, bundle.fields["coverage"]),
            drivers={
                rank: FeatureImportances.from_bundle(part)
                for rank, part in bundle.parts["drivers"].parts.items()
            },
            catalog=None if catalog is None else FeatureCatalog.from_bundle(catalog),
            sample_hashes=None
            if hashes is None
            else SampleHashes.from_bundle(hashes, len(novelty.rarity)),
        )


def build_sample_table(
    outputs: np.ndarray,
    classes: list[str],
    samples: pd.DataFrame,
    ids: pd.Index,
    columns: dict[str, np.ndarray],
) -> pd.DataFrame:
    """Return the prediction table of `samples`. `outputs` and `columns` have a row per `ids`."""
    table = build_prediction_table(outputs, classes, ids, samples["status"])
    extra_columns = reindex_table(pd.DataFrame(columns, ids), samples.index)
    return pd.concat([table, samples.drop(columns="status"), extra_columns], axis=1)


def _format_yes_no(mask: np.ndarray) -> np.ndarray:
    return np.where(mask, "yes", "no").astype(object)
