"""The main pipelines: from a feature table and its sequences to a cross-validated model."""

from typing import Any

import qiime2
from qiime2.plugin import Visualization

from ...core.base.runtime import Runtime
from ...core.encoders.embedding import MIN_PASSING
from ...core.learning.design import MetadataColumns, format_as_text, require_class, require_columns
from ...core.samples.settings import ClassifierSettings, ModelSettings, SampleSettings
from .. import examples
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec
from .embedding import SAMPLE_EMBEDDINGS, SEQUENCE_EMBEDDINGS
from .evaluation import COVARIATES
from .sample_models import FIT_OUTPUTS

registry = ActionRegistry()

_SHARED: dict[str, Any] = {
    "inputs": {"table": shared.TABLE, "sequences": shared.SEQUENCES, "encoder": shared.ENCODER},
    "parameters": {**shared.METADATA_COLUMNS, **COVARIATES, **shared.MIN_PASSING, **shared.RUNTIME},
    "outputs": {
        "sequence_embeddings": SEQUENCE_EMBEDDINGS,
        "sample_embeddings": SAMPLE_EMBEDDINGS,
        **FIT_OUTPUTS,
        "report": ArgumentSpec(
            Visualization,
            "Read this first: how well the model does beside simpler ones, and the organisms that "
            "drive it.",
        ),
    },
    "citations": ["manuele2021", "mcdonald2012", "pedregosa2011"],
}


@registry.register_pipeline(
    name="Classify samples, with a model that carries over to other studies",
    description="Learn to tell classes of samples apart, such as cases and controls, from a "
    "feature table and its sequences. Open the report first: it says whether the model beats "
    "chance and simpler models in cross-validation, and which organisms drive it. predict-samples "
    "then applies the predictor to any other study, even one that sequenced another region of the "
    "16S gene.",
    example=examples.classify_samples,
    **_SHARED,
)
def classify_samples(
    ctx: Any,
    table: qiime2.Artifact,
    sequences: qiime2.Artifact,
    metadata: qiime2.Metadata,
    label_column: str,
    sample_settings: SampleSettings,
    model_settings: ClassifierSettings,
    encoder: qiime2.Artifact | None = None,
    subject_column: str | None = None,
    study_column: str | None = None,
    covariates: list[str] | None = None,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
    device: str = "auto",
) -> tuple[Any, ...]:
    return _run_pipeline(
        ctx,
        "fit_sample_classifier",
        table=table,
        sequences=sequences,
        encoder=encoder,
        metadata=metadata,
        columns=MetadataColumns(label_column, subject=subject_column, study=study_column),
        covariates=covariates,
        sample_settings=sample_settings,
        model_settings=model_settings,
        min_passing=min_passing,
        runtime=Runtime(threads, device),
    )


@registry.register_pipeline(
    name="Predict a quantity, with a model that carries over to other studies",
    description="As classify-samples, for a numeric column such as age, pH or a disease score.",
    example=examples.regress_samples,
    **_SHARED,
)
def regress_samples(
    ctx: Any,
    table: qiime2.Artifact,
    sequences: qiime2.Artifact,
    metadata: qiime2.Metadata,
    label_column: str,
    sample_settings: SampleSettings,
    model_settings: ModelSettings,
    encoder: qiime2.Artifact | None = None,
    subject_column: str | None = None,
    study_column: str | None = None,
    covariates: list[str] | None = None,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
    device: str = "auto",
) -> tuple[Any, ...]:
    return _run_pipeline(
        ctx,
        "fit_sample_regressor",
        table=table,
        sequences=sequences,
        encoder=encoder,
        metadata=metadata,
        columns=MetadataColumns(label_column, subject=subject_column, study=study_column),
        covariates=covariates,
        sample_settings=sample_settings,
        model_settings=model_settings,
        min_passing=min_passing,
        runtime=Runtime(threads, device),
    )


def _run_pipeline(
    ctx: Any,
    fit_action_name: str,
    *,
    table: qiime2.Artifact,
    sequences: qiime2.Artifact,
    encoder: qiime2.Artifact | None,
    metadata: qiime2.Metadata,
    columns: MetadataColumns,
    covariates: list[str] | None,
    sample_settings: SampleSettings,
    model_settings: ModelSettings,
    min_passing: float,
    runtime: Runtime,
) -> tuple[Any, ...]:
    def run_action(action_name: str, **arguments: Any) -> Any:
        return ctx.get_action("seqembed", action_name)(threads=runtime.threads, **arguments)

    # Validate the column names and `positive_class` before the slow embedding step.
    metadata_frame = metadata.to_dataframe()
    require_columns(metadata_frame, *columns.names, *covariates or [])
    if isinstance(model_settings, ClassifierSettings):
        require_class(
            model_settings.positive_class,
            sorted(set(format_as_text(metadata_frame[columns.label].dropna()))),
        )
    design_arguments = {
        "metadata": metadata,
        "label_column": columns.label,
        "subject_column": columns.subject,
        "study_column": columns.study,
    }

    (sequence_embeddings,) = run_action(
        "embed_sequences",
        sequences=sequences,
        encoder=encoder,
        table=table,
        min_passing=min_passing,
        device=runtime.device,
    )
    (sample_embeddings,) = run_action(
        "embed_samples",
        table=table,
        sequence_embeddings=sequence_embeddings,
        device=runtime.device,
        **vars(sample_settings),
    )
    predictor, predictions = run_action(
        fit_action_name,
        sample_embeddings=sample_embeddings,
        encoder=encoder,
        sequence_embeddings=sequence_embeddings,
        **design_arguments,
        **vars(model_settings),
    )
    (report,) = run_action(
        "evaluate_predictions",
        predictions=predictions,
        table=table,
        **design_arguments,
        covariates=covariates,
        seed=model_settings.seed,
    )
    return sequence_embeddings, sample_embeddings, predictor, predictions, report
