"""Reports on a fitted predictor."""

import pandas as pd
from qiime2.plugin import Choices, Str

from ...core.base.runtime import Runtime
from ...core.encoders.embedding import MIN_PASSING
from ...core.samples.explanation.contributions import Explanation
from ...core.samples.prediction.predictor import SamplePredictor
from ...core.sequence_classifiers.predictor import SequencePredictor
from ...core.sequences.counts import Counts
from ...core.sequences.packed import Sequences
from ...core.sequences.taxonomy import RANKS
from ...reports.explanation import write_explanation_report
from ...reports.sample_predictor import write_sample_predictor_report
from ...reports.sequence_predictor import write_sequence_predictor_report
from .. import examples, types
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec
from .sample_models import PREDICTION_TABLE

registry = ActionRegistry()


@registry.register_visualizer(
    name="Show what a model was fitted on, and its score",
    description="Show what a predictor was fitted on and how it scored. For a model of samples, "
    "also what its predictions assume and the organisms that drive it; for a token classifier, "
    "the tokens that it uses; for a kernel classifier, the settings that were tried.",
    inputs={
        "predictor": ArgumentSpec(
            types.SamplePredictor | types.SequencePredictor, "A model of samples or of sequences."
        )
    },
    parameters={},
    citations=["manuele2021", "sun2019"],
    example=examples.summarize_predictor,
)
def summarize_predictor(output_dir: str, predictor: SamplePredictor | SequencePredictor) -> None:
    if isinstance(predictor, SamplePredictor):
        write_sample_predictor_report(predictor, output_dir)
    else:
        write_sequence_predictor_report(predictor, output_dir)


@registry.register_visualizer(
    name="Show which organisms drive a model's predictions",
    description="Name the organisms that move the predictions, with the evidence for each one's "
    "direction, and list each sample's main contributors. The table may be the training study's "
    "or a new one's, from any region.",
    inputs={
        "predictor": ArgumentSpec(
            types.SamplePredictor, "The model, from classify-samples or regress-samples."
        ),
        "table": PREDICTION_TABLE,
        "sequences": shared.SEQUENCES,
        "taxonomy": ArgumentSpec(
            shared.TAXONOMY, "Your own names for the features, in place of the bundled reference's."
        ),
    },
    parameters={
        "rank": ArgumentSpec(
            Str % Choices(list(RANKS)),
            "The rank at which to group. By default genera, with a species or a single sequence "
            "set apart where it shows more than its genus.",
        ),
        **shared.MIN_PASSING,
        **shared.RUNTIME,
    },
    citations=["manuele2021"],
    example=examples.explain_predictor,
)
def explain_predictor(
    output_dir: str,
    predictor: SamplePredictor,
    table: Counts,
    sequences: Sequences,
    taxonomy: pd.Series | None = None,
    rank: str | None = None,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
    device: str = "auto",
) -> None:
    runtime = Runtime(threads, device)
    explanation = Explanation.from_predictor(
        predictor, table, sequences, runtime, taxonomy, rank, min_passing
    )
    write_explanation_report(explanation, predictor, taxonomy is not None, output_dir)
