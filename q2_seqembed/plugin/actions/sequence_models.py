"""Fitting classifiers of sequences, and predicting with them."""

import qiime2
from q2_types.feature_data import FeatureData
from qiime2.plugin import Metadata, Str

from ...core.base.runtime import Runtime
from ...core.learning.predictions import Predictions
from ...core.sequence_classifiers import predictor as fitting
from ...core.sequence_classifiers.predictor import SequencePredictor
from ...core.sequence_classifiers.settings import KernelSettings, TokenSettings
from ...core.sequences.packed import Sequences
from ...core.tokenizers.tokenizer import Tokenizer
from .. import examples, types
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec

registry = ActionRegistry()

_FIT_OUTPUTS = {
    "predictor": ArgumentSpec(
        types.SequencePredictor,
        "The model, fitted on all labelled sequences, for predict-sequences.",
    ),
    "predictions": ArgumentSpec(
        FeatureData[types.EmbeddingPredictions],
        "Each sequence's prediction by a model that had not seen it.",
    ),
}
_GROUP_PARAMETER = {
    "group_column": ArgumentSpec(
        Str,
        "The column that names each sequence's group, such as its data set or its "
        "transcription factor.",
    )
}


@registry.register_method(
    name="Learn your own labels of sequences, from word counts",
    description="Learn the labels of sequences, such as their taxa, from how often each token "
    "(DNA word) occurs in them, and cross-validate the result. Any DNA will do; it is read on the "
    "strand given. To name 16S reads, use classify-taxonomy instead.",
    inputs={"sequences": shared.ANY_SEQUENCES, "tokenizer": shared.TOKENIZER},
    parameters={**shared.LABELS, **shared.THREADS},
    outputs=_FIT_OUTPUTS,
    citations=["manuele2021", "pedregosa2011", "breiman2001"],
    example=examples.fit_token_classifier,
)
def fit_token_classifier(
    sequences: Sequences,
    tokenizer: Tokenizer,
    metadata: qiime2.Metadata,
    label_column: str,
    settings: TokenSettings,
    threads: int = 0,
) -> tuple[SequencePredictor, Predictions]:
    return fitting.fit_token_classifier(
        sequences, tokenizer, metadata.to_dataframe(), label_column, settings, Runtime(threads)
    )


@registry.register_method(
    name="Learn your own labels of sequences, from their similarity",
    description="Learn the labels of up to 12,000 sequences, such as bound and unbound sites, "
    "from their similarity to each other. Several measures of similarity (string kernels) and "
    "settings are tried, and the result is validated on sequences that had no part in that "
    "choice. Any DNA will do.",
    inputs={"sequences": shared.ANY_SEQUENCES},
    parameters={**shared.LABELS, **_GROUP_PARAMETER, **shared.THREADS},
    outputs=_FIT_OUTPUTS,
    citations=["sun2019", "saigo2004", "pedregosa2011"],
    example=examples.fit_kernel_classifier,
)
def fit_kernel_classifier(
    sequences: Sequences,
    metadata: qiime2.Metadata,
    label_column: str,
    settings: KernelSettings,
    group_column: str | None = None,
    threads: int = 0,
) -> tuple[SequencePredictor, Predictions]:
    return fitting.fit_kernel_classifier(
        sequences, metadata.to_dataframe(), label_column, group_column, settings, Runtime(threads)
    )


@registry.register_method(
    name="Apply a model of sequences to new ones",
    description="Give new sequences the labels that fit-token-classifier or fit-kernel-classifier "
    "learned.",
    inputs={
        "predictor": ArgumentSpec(types.SequencePredictor, "The fitted model."),
        "sequences": shared.ANY_SEQUENCES,
    },
    parameters={
        "metadata": ArgumentSpec(
            Metadata, "The sequences' groups, for a predictor with a model for each."
        ),
        **_GROUP_PARAMETER,
        **shared.THREADS,
    },
    outputs={
        "predictions": ArgumentSpec(
            FeatureData[types.EmbeddingPredictions], "A prediction for each sequence."
        )
    },
    citations=["manuele2021", "sun2019"],
    example=examples.predict_sequences,
)
def predict_sequences(
    predictor: SequencePredictor,
    sequences: Sequences,
    metadata: qiime2.Metadata | None = None,
    group_column: str | None = None,
    threads: int = 0,
) -> Predictions:
    metadata_frame = None if metadata is None else metadata.to_dataframe()
    return predictor.predict(sequences, metadata_frame, group_column, Runtime(threads))
