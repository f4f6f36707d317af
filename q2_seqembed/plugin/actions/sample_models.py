"""Fitting models of samples, and predicting with them."""

import qiime2
from q2_types.feature_table import FeatureTable, Frequency, RelativeFrequency
from q2_types.sample_data import SampleData
from qiime2.plugin import Str

from ...core.base.runtime import Runtime
from ...core.encoders.embedding import MIN_PASSING, SequenceEmbeddings
from ...core.encoders.encoder import Encoder
from ...core.learning.design import MetadataColumns
from ...core.learning.predictions import Predictions
from ...core.samples.embedding.embeddings import SampleEmbeddings, require_embedded_samples
from ...core.samples.pipeline import fit_predictor
from ...core.samples.prediction.predictor import SamplePredictor
from ...core.samples.settings import ClassifierSettings, ModelSettings
from ...core.sequences.counts import Counts
from ...core.sequences.packed import Sequences
from .. import examples, types
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec

registry = ActionRegistry()

FIT_OUTPUTS = {
    "predictor": ArgumentSpec(
        types.SamplePredictor, "The model, fitted on all labelled samples, for predict-samples."
    ),
    "predictions": ArgumentSpec(
        SampleData[types.EmbeddingPredictions],
        "Each sample's prediction by a model that had not seen it.",
    ),
}

PREDICTION_TABLE = ArgumentSpec(
    FeatureTable[Frequency | RelativeFrequency],
    "The read count, or the relative abundance, of each feature (ASV or OTU) in each sample.",
)

_INPUTS = {
    "sample_embeddings": ArgumentSpec(
        types.SampleEmbeddings,
        "The training samples, from embed-samples or merge-sample-embeddings.",
    ),
    "encoder": ArgumentSpec(
        types.SequenceEncoder, "The encoder that made the vectors, unless it was the bundled one."
    ),
    "sequence_embeddings": ArgumentSpec(
        types.SequenceEmbeddings,
        "The sequence vectors that the sample vectors were made from. They save embedding the "
        "sequences again, and do not change the model.",
    ),
}


@registry.register_method(
    name="Fit a classifier on sample vectors (a step of classify-samples)",
    description="Learn to tell two or more classes of samples apart, such as cases and controls, "
    "and cross-validate the result. To start from a feature table, use classify-samples.",
    inputs=_INPUTS,
    parameters={**shared.METADATA_COLUMNS, **shared.THREADS},
    outputs=FIT_OUTPUTS,
    citations=["pedregosa2011", "breiman2001", "geurts2006"],
    example=examples.fit_sample_classifier,
)
def fit_sample_classifier(
    sample_embeddings: SampleEmbeddings,
    metadata: qiime2.Metadata,
    label_column: str,
    settings: ClassifierSettings,
    encoder: Encoder | None = None,
    subject_column: str | None = None,
    study_column: str | None = None,
    threads: int = 0,
    sequence_embeddings: SequenceEmbeddings | None = None,
) -> tuple[SamplePredictor, Predictions]:
    metadata_frame = metadata.to_dataframe()
    columns = MetadataColumns(label_column, subject=subject_column, study=study_column)
    encoder, runtime = Encoder.get_or_bundled(encoder), Runtime(threads, "cpu")
    return fit_predictor(
        sample_embeddings, encoder, metadata_frame, columns, settings, runtime, sequence_embeddings
    )


@registry.register_method(
    name="Fit a regressor on sample vectors (a step of regress-samples)",
    description="Learn to predict a quantity, such as age or pH, and cross-validate the result. "
    "To start from a feature table, use regress-samples.",
    inputs=_INPUTS,
    parameters={**shared.METADATA_COLUMNS, **shared.THREADS},
    outputs=FIT_OUTPUTS,
    citations=["pedregosa2011", "breiman2001", "geurts2006"],
    example=examples.fit_sample_regressor,
)
def fit_sample_regressor(
    sample_embeddings: SampleEmbeddings,
    metadata: qiime2.Metadata,
    label_column: str,
    settings: ModelSettings,
    encoder: Encoder | None = None,
    subject_column: str | None = None,
    study_column: str | None = None,
    threads: int = 0,
    sequence_embeddings: SequenceEmbeddings | None = None,
) -> tuple[SamplePredictor, Predictions]:
    metadata_frame = metadata.to_dataframe()
    columns = MetadataColumns(label_column, subject=subject_column, study=study_column)
    encoder, runtime = Encoder.get_or_bundled(encoder), Runtime(threads, "cpu")
    return fit_predictor(
        sample_embeddings, encoder, metadata_frame, columns, settings, runtime, sequence_embeddings
    )


@registry.register_method(
    name="Apply a model to a new study's samples",
    description="Apply a fitted model to a new study, which may have used other primers and need "
    "not share any ASV with the training samples. Each sample is predicted on its own. Samples "
    "unlike any in training, such as those from another body site or with far fewer reads, get no "
    "prediction, and their status says why.",
    inputs={
        "predictor": ArgumentSpec(
            types.SamplePredictor, "The model, from classify-samples or regress-samples."
        ),
        "table": PREDICTION_TABLE,
        "sequences": shared.SEQUENCES,
    },
    parameters={
        "metadata": ArgumentSpec(
            shared.LABELS["metadata"].type,
            "Known labels for a few of these samples, such as ten controls. Another laboratory's "
            "methods can shift all scores together, and these labels undo that.",
        ),
        "label_column": ArgumentSpec(
            Str, "The column with those labels, empty where one is unknown."
        ),
        **shared.MIN_PASSING,
        **shared.RUNTIME,
    },
    outputs={
        "predictions": ArgumentSpec(
            SampleData[types.EmbeddingPredictions], "A prediction for each sample."
        )
    },
    citations=["manuele2021"],
    example=examples.predict_samples,
)
def predict_samples(
    predictor: SamplePredictor,
    table: Counts,
    sequences: Sequences,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
    device: str = "auto",
    metadata: qiime2.Metadata | None = None,
    label_column: str | None = None,
) -> Predictions:
    known_design = None
    if metadata is not None and label_column is not None:
        known_design = predictor.known_labels(table, metadata.to_dataframe(), label_column)
    elif metadata is not None or label_column is not None:
        raise ValueError(
            "metadata and label_column go together, and only one was given. To predict, neither "
            "is needed. Pass both only to correct for a new laboratory by a few known labels."
        )
    sample_embeddings = predictor.embed(table, sequences, min_passing, Runtime(threads, device))
    require_embedded_samples(sample_embeddings.samples)
    return predictor.predict_embedded(sample_embeddings, table, known_design)
