"""Reports on predictions and predictors."""

import qiime2
from q2_types.feature_data import FeatureData
from q2_types.sample_data import SampleData
from qiime2.plugin import Choices, List, Str

from ...core.base.runtime import Runtime
from ...core.evaluation.comparison import Evaluation
from ...core.evaluation.result import CrossValidationResult
from ...core.learning.design import MetadataColumns
from ...core.learning.predictions import Predictions
from ...core.sequences.counts import Counts
from ...core.sequences.taxonomy import RANKS
from ...reports.evaluation import write_evaluation_report
from .. import examples, types
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec

registry = ActionRegistry()

COVARIATES = {
    "covariates": ArgumentSpec(
        List[Str],
        "Metadata columns, such as age and sex (--p-covariates age sex). The report then gives "
        "the score of these alone, and what the microbiome adds to it. The model itself never "
        "sees them.",
    )
}


@registry.register_visualizer(
    name="Compare predictions with the true labels",
    description="Report how good the predictions are, with intervals, plots and reasons for doubt. "
    "For cross-validated predictions, simpler models are fitted on the same folds, to show "
    "whether depth, the study or a plain ASV forest does as well. Their subjects and studies "
    "are those of the fit, unless you name other columns.",
    inputs={
        "predictions": ArgumentSpec(
            SampleData[types.EmbeddingPredictions] | FeatureData[types.EmbeddingPredictions],
            "The predictions to score, of samples or of sequences.",
        ),
        "table": ArgumentSpec(
            shared.TABLE.type,
            "The samples' feature table, to compare the model with ones on ASVs or genera.",
        ),
    },
    parameters={
        **shared.METADATA_COLUMNS,
        "rank": ArgumentSpec(
            Str % Choices(list(RANKS)),
            "For predictions of sequences: cut lineages at this rank; by default, the one that "
            "the model was fitted at.",
        ),
        **COVARIATES,
        "positive_class": ArgumentSpec(
            Str, "The class that the curves are for; by default, the one that the fit was given."
        ),
        **shared.SEED,
        **shared.THREADS,
    },
    citations=["bokulich2018", "manuele2021", "pedregosa2011"],
    example=examples.evaluate_predictions,
)
def evaluate_predictions(
    output_dir: str,
    predictions: Predictions,
    metadata: qiime2.Metadata,
    label_column: str,
    table: Counts | None = None,
    subject_column: str | None = None,
    study_column: str | None = None,
    rank: str | None = None,
    covariates: list[str] | None = None,
    positive_class: str | None = None,
    seed: int = 0,
    threads: int = 0,
) -> None:
    metadata_frame = metadata.to_dataframe()
    columns = MetadataColumns(label_column, subject=subject_column, study=study_column)
    evaluation = Evaluation.from_predictions(
        predictions,
        metadata_frame,
        columns,
        Runtime(threads, "cpu"),
        rank=rank,
        counts=table,
        seed=seed,
        covariates=covariates,
        positive_class=positive_class,
    )
    write_evaluation_report(CrossValidationResult.from_evaluation(evaluation), output_dir)
