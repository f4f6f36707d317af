"""Building a sample predictor, with the out-of-fold predictions of its training samples."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ..base.runtime import Runtime
from ..encoders.embedding import SequenceEmbeddings
from ..encoders.encoder import Encoder
from ..learning.design import Design, MetadataColumns
from ..learning.diagnostics import FitDiagnostics
from ..learning.folds import Folds
from ..learning.importances import FeatureImportances, infer_positive_class
from ..learning.metrics import estimate_primary_metric
from ..learning.predictions import Predictions
from ..learning.records import FitRecord, SampleMethod, SensitivityScore
from ..learning.sensitivity import SensitivityAnalysis
from .confounders.score_checks import check_score
from .confounders.sensitivity_analysis import run_sensitivity_analysis
from .embedding.embeddings import SampleEmbeddings
from .embedding.harmonized import UNKNOWN, impute_amplicons
from .embedding.variants import Variants
from .explanation.annotation import annotate_sequences
from .explanation.attribution import Attribution
from .explanation.feature_importance import DEFAULT_GROUPING, compute_feature_importances
from .explanation.taxon_groups import ClassifiedSequences
from .fitting.cross_validation import ValidatedModel, build_sample_learner, fit_and_validate
from .fitting.model import SampleModel, scale_targets
from .fitting.training_set import TrainingSet
from .prediction.applicability_domain import ApplicabilityDomain
from .prediction.catalog import FeatureCatalog
from .prediction.novelty import NoveltyDetector
from .prediction.predictor import SamplePredictor, build_sample_table
from .prediction.sample_hashes import SampleHashes, compute_exact_digests
from .settings import ClassifierSettings, ModelSettings


def fit_predictor(
    embeddings: SampleEmbeddings,
    encoder: Encoder,
    metadata: pd.DataFrame,
    columns: MetadataColumns,
    settings: ModelSettings,
    runtime: Runtime,
    sequence_embeddings: SequenceEmbeddings | None = None,
) -> tuple[SamplePredictor, Predictions]:
    """Return a predictor fitted on all labeled samples, and their out-of-fold predictions.

    It is a classifier if `settings` are `ClassifierSettings`. Passing the `sequence_embeddings`
    from which `embeddings` were computed only avoids encoding and filtering the sequences again.
    """
    encoder.require_matching_fingerprint("sample vectors", embeddings.encoder_fingerprint)
    if sequence_embeddings is not None:
        encoder.require_matching_fingerprint(
            "sequence vectors", sequence_embeddings.encoder_fingerprint
        )
    training = TrainingSet.from_metadata(embeddings, metadata, columns, settings)
    design, folds = training.design, training.folds
    rows = embeddings.get_row_indices(design.ids)
    vectors, profiles = embeddings.vectors[rows], embeddings.profiles[rows]
    build_learner = partial(build_sample_learner, classes=design.classes, settings=settings)
    validated = fit_and_validate(build_learner(embeddings), training, settings, runtime)
    model, samples = validated.model, impute_amplicons(embeddings.samples.loc[design.ids], design)
    coefficients, center = model.compute_coefficients(vectors), vectors.mean(axis=0)
    fitted_design = scale_targets(
        design.take(np.flatnonzero(~design.ids.isin(model.outliers))), model.scale
    )
    importances: dict[str, FeatureImportances] = {}
    genera = None
    # Sample embeddings from format 1 have no sequences.
    if (variants := embeddings.get_variants(fitted_design.ids)) is not None:
        aggregation = embeddings.settings.aggregation
        sequences = annotate_sequences(variants, encoder, aggregation, runtime, sequence_embeddings)
        attribution = Attribution(
            model, coefficients, center, embeddings, fitted_design.ids, sequences
        )
        importances = compute_feature_importances(attribution, variants, fitted_design)
        genera = _get_feature_genera(sequences, variants)
    positive_class = getattr(settings, "positive_class", None)
    effect_class = positive_class or infer_positive_class(design.classes)
    importances = {rank: table.orient_effects(effect_class) for rank, table in importances.items()}
    sensitivity = run_sensitivity_analysis(build_learner, embeddings, encoder, training, runtime)
    checks = check_score(design, validated.outputs, embeddings, sensitivity, model.outliers)
    record = replace(
        validated.record, sensitivity=_compute_sensitivity_score(sensitivity, design), checks=checks
    )
    fit = FitRecord(
        label=columns.label,
        size=len(design),
        class_sizes=design.class_sizes,
        method=_build_method_record(model, embeddings, settings),
        positive_class=positive_class,
        subjects=None if design.subjects is None else design.subjects.nunique(),
        studies=[] if design.studies is None else sorted(set(design.studies)),
        regions={name: int(size) for name, size in samples["region"].value_counts().items()},
    )
    predictor = SamplePredictor(
        encoder=encoder,
        settings=embeddings.settings,
        model=model,
        classes=design.classes,
        novelty=NoveltyDetector.fit(profiles),
        coefficients=coefficients,
        center=center,
        training_digests=np.sort(compute_exact_digests(samples)),
        fit=fit,
        validation=record,
        applicability_domain=ApplicabilityDomain.from_training(
            samples, embeddings.settings.sampling_depth
        ),
        drivers=importances,
        catalog=FeatureCatalog.from_training(embeddings, design),
        sample_hashes=SampleHashes.from_profiles(design.ids, profiles),
    )
    fold_columns = training.build_fold_columns(embeddings, runtime)
    table = build_sample_table(
        validated.outputs,
        design.classes,
        embeddings.samples.drop(training.exclusion_reasons.index),
        design.ids,
        {
            "fold": fold_columns["fold"],
            **_compute_out_of_fold_novelty(profiles, folds),
            **fold_columns,
        },
    )
    predictions = Predictions(
        table=table,
        classes=design.classes,
        noun="sample",
        fit=fit,
        validation=record,
        unlabeled=training.exclusion_reasons.to_frame("reason"),
        design=design,
        features=embeddings.features,
        diagnostics=FitDiagnostics(
            sensitivity=sensitivity,
            primer_independent_outputs=_predict_without_exact_sequences(
                validated, embeddings, training, settings
            ),
            outliers=model.outliers,
            genera=genera,
            importances=importances.get(DEFAULT_GROUPING),
        ),
    )
    return predictor, predictions


def _compute_sensitivity_score(
    sensitivity: SensitivityAnalysis | None, design: Design
) -> SensitivityScore | None:
    if sensitivity is None:
        return None
    retained_design = design.take(np.flatnonzero(design.ids.isin(sensitivity.outputs.index)))
    score = estimate_primary_metric(
        retained_design, design.classes, sensitivity.outputs.loc[retained_design.ids].to_numpy()
    ).value
    return (
        SensitivityScore(float(score), sensitivity.depth, sensitivity.length)
        if np.isfinite(score)
        else None
    )


def _predict_without_exact_sequences(
    validated: ValidatedModel[SampleModel],
    embeddings: SampleEmbeddings,
    training: TrainingSet,
    settings: ModelSettings,
) -> np.ndarray | None:
    """Return out-of-fold outputs without exact sequences, or None if no fold's model uses any."""
    if all(model.exact is None for model in validated.fold_models):
        return None
    learner = build_sample_learner(
        replace(embeddings, variants=None), training.design.classes, settings
    )
    return learner.predict_out_of_fold(validated.fold_models, training.design, training.folds)


def _get_feature_genera(sequences: ClassifiedSequences, variants: Variants) -> pd.Series | None:
    """Return the genus of each classified feature by its id, or None without a taxonomy."""
    if sequences.lineages is None:
        return None
    by_column = pd.Series(sequences.group_by_rank("genus").keys, sequences.columns)
    return variants.columns.map(by_column).dropna().astype(object)


def _build_method_record(
    model: SampleModel, embeddings: SampleEmbeddings, settings: ModelSettings
) -> SampleMethod:
    taxa = set() if embeddings.variants is None else set(embeddings.variants.taxa)
    return SampleMethod(
        inverse_regularization=model.inverse_regularization,
        forests=[name for name in model.members if name != "linear"],
        priors=settings.priors if isinstance(settings, ClassifierSettings) else None,
        encoder=embeddings.encoder_fingerprint,
        aggregation=embeddings.settings.aggregation,
        sampling_depth=embeddings.settings.sampling_depth,
        estimator=settings.estimator,
        trees=settings.trees,
        find_groups=settings.find_groups,
        exclude_rare_classes=getattr(settings, "exclude_rare_classes", False),
        keep_organelles=embeddings.settings.keep_organelles,
        exact_sequence_count=0
        if model.exact is None
        else len(model.exact.selected_features.digests),
        harmonized_taxonomy=bool(taxa - {"", UNKNOWN}),
        log_transformed=model.scale.shift is not None,
    )


def _compute_out_of_fold_novelty(profiles: np.ndarray, folds: Folds) -> dict[str, np.ndarray]:
    fold_columns = [
        NoveltyDetector.fit(profiles[train]).score_profiles(profiles[test])
        for train, test in folds.get_splits()
    ]
    return {
        name: folds.merge_outputs(columns[name] for columns in fold_columns)
        for name in fold_columns[0]
    }
