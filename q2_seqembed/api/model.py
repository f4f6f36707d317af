"""The base class of the classifier and the regressor: fitting, prediction tables and saving."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ..core.base.messages import format_examples
from ..core.base.records import write_record
from ..core.encoders.encoder import BUNDLED_FINGERPRINT
from ..core.learning.design import MetadataColumns
from ..core.learning.predictions import PREDICTED, Predictions
from ..core.learning.records import Validation
from ..core.samples.explanation.contributions import Explanation
from ..core.samples.explanation.feature_importance import DEFAULT_GROUPING
from ..core.samples.pipeline import fit_predictor
from ..core.samples.settings import ModelSettings, SampleSettings
from ..core.sequences.taxonomy import RANKS
from .estimator import (
    SHARED_PARAMETERS,
    ParsedTable,
    TableEstimator,
    to_builtin,
    warn_of_excluded_samples,
)
from .ids import restore_ids
from .inputs import (
    PathName,
    SequencesLike,
    TableLike,
    TaxonomyLike,
    get_table_ids,
    read_encoder,
    read_stored,
    read_taxonomy,
)
from .labels import align_to_samples, to_metadata_values
from .saved_model import SavedModel
from .validity import warn_of_confounding

if TYPE_CHECKING:
    from typing_extensions import Self

MODEL_PARAMETERS = f"""
    trees : int
        The trees in each forest, if `estimator` has any.
    folds : int
        The folds of the cross-validation that `fit` does.
    repeats : int
        Validate this many times with new folds, to show how much the score varies.
    permutations : int
        Validate this many times with shuffled labels, for a p-value.
    find_groups : bool
        Search the `metadata` given to `fit` for subjects or studies that would inflate the score.
    {SHARED_PARAMETERS}
""".strip()
MODEL_ATTRIBUTES = """
    validation_ : Validation
        The cross-validated `score`, its `measure` and its 95% `interval`.
    cv_predictions_ : pandas.DataFrame
        Each training sample's prediction by a model that had not seen it. It is not saved.
    drivers_ : pandas.DataFrame
        Feature importance by taxon, with each one's `name`, `direction` and `effect`. A
        positive effect is more abundant in the class `effect_for`, as in the reports.
""".strip()


@dataclass(eq=False, repr=False, kw_only=True)
class SupervisedEstimator(TableEstimator):
    _settings_class: ClassVar[type[ModelSettings]]

    estimator: str = ModelSettings.estimator
    trees: int = ModelSettings.trees
    folds: int = ModelSettings.folds
    repeats: int = ModelSettings.repeats
    permutations: int = ModelSettings.permutations
    find_groups: bool = ModelSettings.find_groups
    abstain: bool = True

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        studies: ArrayLike | None = None,
        metadata: pd.DataFrame | None = None,
        sequences: SequencesLike | None = None,
    ) -> Self:
        """Fit the model on all labelled samples, and cross-validate it.

        Parameters
        ----------
        X : pandas.DataFrame or biom.Table
            Counts or relative abundances. A DataFrame has a row for each sample.
        y : array-like
            Each sample's label. A sample whose label is missing is left out. Here and below, a
            Series is matched by sample id, and refused if its ids are not the table's. An array, or
            a Series with only row numbers, is matched by position.
        groups : array-like, optional
            The person, animal or site that each sample is from. Give it whenever one has several
            samples, or the scores will be too high.
        studies : array-like, optional
            Each sample's study. Each is then left out in turn.
        metadata : pandas.DataFrame, optional
            Other columns, to be searched for subjects or studies that were not given.
        sequences : dict, pandas.Series or path, optional
            The sequences of this table's feature ids.

        Returns
        -------
        self
        """
        parsed_table = self._parse_table(X, sequences)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if len(parsed_table.original_ids) == 1:
            raise ValueError("The table has 1 sample, and a model needs several to learn from.")
        labels = align_to_samples(y, parsed_table.original_ids, "y")
        self._validate_labels(labels.dropna())
        metadata_frame, columns = _build_metadata(parsed_table, labels, groups, studies, metadata)
        seed = self._resolve_seed()
        settings = self._build_model_settings(seed, labels)
        encoder = read_encoder(self.encoder)
        sequence_embeddings, sample_embeddings = self._embed_table(
            parsed_table, encoder, self._build_settings(SampleSettings, seed)
        )
        predictor, cv_predictions = fit_predictor(
            sample_embeddings,
            encoder,
            metadata_frame,
            columns,
            settings,
            self._build_runtime(),
            sequence_embeddings,
        )
        self._set_fitted_state(
            SavedModel(predictor, self._restore_class_labels(predictor.classes, labels))
        )
        self.n_features_in_ = len(parsed_table.counts.features)
        self.cv_predictions_ = self._build_prediction_table(cv_predictions, parsed_table)
        self.cv_predictions_["status"] = (
            pd.concat([cv_predictions.table["status"], cv_predictions.unlabeled["reason"]])
            .loc[parsed_table.counts.samples]
            .to_numpy()
        )
        nearest_ids = restore_ids(
            pd.Index(self.cv_predictions_["nearest_sample"]), parsed_table.original_ids
        )
        self.cv_predictions_["nearest_sample"] = nearest_ids.to_numpy()
        warn_of_confounding(predictor)
        excluded_statuses = sample_embeddings.samples["status"].drop(sample_embeddings.usable_ids)
        warn_of_excluded_samples(
            excluded_statuses, len(parsed_table.original_ids), "were left out of the fit"
        )
        return self

    def predict_table(
        self,
        X: TableLike,
        sequences: SequencesLike | None = None,
        known: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Predict new samples, with all that `predict-samples` says of each.

        Parameters
        ----------
        X : pandas.DataFrame or biom.Table
            Counts or relative abundances, from any region. It need share no feature with training.
        sequences : dict, pandas.Series or path, optional
            The sequences of this table's feature ids.
        known : dict or array-like, optional
            The labels of a few of these samples, such as ten controls: by sample id, or by position
            with the rest missing. They correct for a laboratory whose scores all shift together.

        Returns
        -------
        pandas.DataFrame
            A row for each sample: its `prediction`, each class's probability, and its `status`,
            which says why a prediction is missing.
        """
        parsed_table, predictions = self._predict_samples(X, sequences, known)
        return self._build_prediction_table(predictions, parsed_table)

    def explain(
        self,
        X: TableLike,
        sequences: SequencesLike | None = None,
        *,
        taxonomy: TaxonomyLike | None = None,
        rank: str | None = None,
    ) -> Explanation:
        """Find which of a table's taxa contribute to the predictions, as `explain-predictor` does.

        Parameters
        ----------
        X : pandas.DataFrame or biom.Table
            The samples to explain.
        sequences : dict, pandas.Series or path, optional
            The sequences of this table's feature ids.
        taxonomy : dict, pandas.Series, pandas.DataFrame or path, optional
            Your own lineages for those features, in place of the bundled reference's.
        rank : str, optional
            The rank to group them at, such as `family`.

        Returns
        -------
        Explanation
            Its `groups` has each taxon's direction and influence, and its `samples` each
            sample's main contributors.
        """
        check_is_fitted(self)
        if rank not in (None, *RANKS):
            raise ValueError(f"rank is {rank!r}. Expected one of {', '.join(RANKS)}.")
        counts, feature_sequences, original_ids = self._parse_table(X, sequences)
        lineages = None if taxonomy is None else read_taxonomy(taxonomy)
        explanation = Explanation.from_predictor(
            self.predictor_,
            counts,
            feature_sequences,
            self._build_runtime(),
            lineages,
            rank,
            self.min_passing,
        )
        samples, members = explanation.samples, explanation.members
        return replace(
            explanation,
            samples=samples.set_axis(original_ids[counts.samples.get_indexer(samples.index)]),
            members=members.set_axis(restore_ids(members.index, get_table_ids(X)[1])),
        )

    @property
    def validation_(self) -> Validation:
        check_is_fitted(self)
        return self.predictor_.validation

    @property
    def drivers_(self) -> pd.DataFrame:
        check_is_fitted(self)
        if DEFAULT_GROUPING not in self.predictor_.drivers:
            raise AttributeError(
                "This model is from a release that stored no drivers: fit it again."
            )
        return (
            self.predictor_.drivers[DEFAULT_GROUPING]
            .orient_effects(self.predictor_.fit.positive_class)
            .table.copy()
        )

    def save(self, folder: PathName) -> None:
        """Write the model as the directory that a `SamplePredictor` holds, with no pickle.

        Parameters
        ----------
        folder : path
            A new or empty directory. `qiime tools import --type SamplePredictor` takes it.
        """
        check_is_fitted(self)
        path = Path(folder)
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise FileExistsError(
                f"folder {str(path)!r} exists. Save the model to a new or empty directory."
            )
        parameters = self.get_params(deep=False)
        del parameters["encoder"]  # The predictor holds it.
        sequences = parameters.pop("sequences")
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = self.predictor_.settings.seed
        if not isinstance(to_builtin(parameters.get("positive_class")), str | int | float | None):
            parameters["positive_class"] = self.predictor_.fit.positive_class
        parameters = {name: to_builtin(value) for name, value in parameters.items()}
        SavedModel(self.predictor_, self._class_labels, parameters, sequences).save(path)

    @classmethod
    def load(cls, source: PathName) -> Self:
        """Read a model that `save` wrote, or that an action fitted.

        Parameters
        ----------
        source : path
            Its directory, or the `.qza` of a `SamplePredictor`.

        Returns
        -------
        A fitted model, with the parameters that it was saved with.
        """
        saved_model = read_stored(SavedModel, source)
        predictor = saved_model.predictor
        required_class_name = "SampleClassifier" if predictor.classes else "SampleRegressor"
        if required_class_name not in (base.__name__ for base in cls.__mro__):
            raise ValueError(
                f"{source} holds a {required_class_name}. Read it with {required_class_name}.load."
            )
        # These records' stored keys are the names of the estimator's parameters.
        parameters = write_record(predictor.fit.method) | predictor.settings.to_fields()
        parameters |= {
            "folds": predictor.validation.plan.requested_fold_count,
            "repeats": len(predictor.validation.repeat_scores) + 1,
            "permutations": len(predictor.validation.permutation_scores),
            "positive_class": dict(zip(predictor.classes, saved_model.labels, strict=True)).get(
                predictor.fit.positive_class or ""
            ),
            "random_state": parameters["seed"],
            "sequences": saved_model.sequences,
            **saved_model.parameters,
        }
        uses_bundled_encoder = predictor.encoder.fingerprint == BUNDLED_FINGERPRINT
        parameters["encoder"] = None if uses_bundled_encoder else predictor.encoder
        model = cls()
        model.set_params(
            **{name: parameters[name] for name in parameters.keys() & model.get_params()}
        )
        model._set_fitted_state(saved_model)
        return model

    def _validate_labels(self, labels: pd.Series) -> None:
        """Raise ValueError if this estimator cannot be fitted to `labels`."""

    def _build_model_settings(self, seed: int, labels: pd.Series) -> ModelSettings:
        return self._build_settings(self._settings_class, seed)

    def _restore_class_labels(self, classes: list[str], labels: pd.Series) -> list[Any]:
        """Return each of the predictor's string `classes` with the type that it has in `labels`."""
        return []

    def _set_fitted_state(self, saved_model: SavedModel) -> None:
        self.predictor_ = saved_model.predictor
        self._class_labels = saved_model.labels

    def _predict_samples(
        self, table: TableLike, sequences: SequencesLike | None, known_labels: ArrayLike | None
    ) -> tuple[ParsedTable, Predictions]:
        check_is_fitted(self)
        parsed_table = self._parse_table(table, sequences)
        known_design = None
        if known_labels is not None:
            known_design = self.predictor_.known_labels(
                parsed_table.counts, _parse_known_labels(known_labels, parsed_table), "known"
            )
        predictions = self.predictor_.predict(
            parsed_table.counts,
            parsed_table.sequences,
            self.min_passing,
            self._build_runtime(),
            known_design,
        )
        return parsed_table, predictions

    def _predict_and_warn(
        self, table: TableLike, sequences: SequencesLike | None, known_labels: ArrayLike | None
    ) -> Predictions:
        """Predict, and warn of samples with no prediction, since an array carries no status."""
        predictions = self._predict_samples(table, sequences, known_labels)[1]
        statuses = predictions.table["status"]
        warn_of_excluded_samples(
            statuses[statuses != PREDICTED], len(statuses), "cannot be called", call_depth=2
        )
        return predictions

    def _build_prediction_table(
        self, predictions: Predictions, parsed_table: ParsedTable
    ) -> pd.DataFrame:
        return (
            predictions.to_frame()
            .reindex(parsed_table.counts.samples)
            .set_axis(parsed_table.original_ids)
        )

    def _get_outputs(self, predictions: Predictions) -> np.ndarray:
        """Return (samples, classes) probabilities or (samples, 1) estimates; NaN if excluded."""
        return predictions.get_outputs(predictions.table.index).copy()

    def _align_labels_and_weights(
        self, table: TableLike, y: ArrayLike, weights: ArrayLike | None
    ) -> tuple[pd.Series, np.ndarray]:
        """Return each sample's label and its scoring weight, which is 0 if it is unlabeled."""
        sample_ids = get_table_ids(table)[0]
        training_size = self.predictor_.fit.size
        labels = align_to_samples(y, sample_ids, "y", training_size)
        if weights is None:
            return labels, labels.notna().to_numpy(float)
        weights = align_to_samples(weights, sample_ids, "sample_weight", training_size).to_numpy(
            float
        )
        return labels, np.where(labels.notna(), weights, 0)


def _build_metadata(
    parsed_table: ParsedTable,
    labels: pd.Series,
    groups: ArrayLike | None,
    studies: ArrayLike | None,
    extra_metadata: pd.DataFrame | None,
) -> tuple[pd.DataFrame, MetadataColumns]:
    """Return the metadata that an action would take, and the names of its design columns."""
    label_column = labels.name if isinstance(labels.name, str) else "y"
    columns = {}
    if extra_metadata is not None:
        columns = {
            str(column_name): align_to_samples(values, parsed_table.original_ids, "metadata")
            for column_name, values in extra_metadata.items()
        }
    grouping_columns: list[str | None] = []
    for parameter_name, values in (("groups", groups), ("studies", studies)):
        column_name = None
        if values is not None:
            column = align_to_samples(values, parsed_table.original_ids, parameter_name)
            column_name = column.name if isinstance(column.name, str) else parameter_name
            if column_name in (label_column, *grouping_columns):
                column_name = f"{column_name} as {parameter_name}"
            columns[column_name] = column
        grouping_columns.append(column_name)
    columns[label_column] = labels
    frame = pd.DataFrame(
        {column_name: to_metadata_values(values) for column_name, values in columns.items()}
    )
    return frame.set_axis(parsed_table.counts.samples), MetadataColumns(
        label_column, subject=grouping_columns[0], study=grouping_columns[1]
    )


def _parse_known_labels(known: Any, parsed_table: ParsedTable) -> pd.DataFrame:
    """Convert the `known` parameter to a metadata table with one column of that name."""
    if isinstance(known, str | Path):
        raise ValueError(
            "known takes the labels themselves, not the name of a file or of a class. Pass a dict "
            "or a Series, by sample id."
        )
    if isinstance(known, pd.DataFrame):
        if known.shape[1] != 1:
            raise ValueError(
                f"known has {known.shape[1]} columns: {format_examples(known.columns)}. Pass the "
                "one with the labels, indexed by sample id."
            )
        known = known.iloc[:, 0]
    if isinstance(known, dict | pd.Series):
        if not len(known):
            raise ValueError("known is empty. Give the labels of a few samples, or leave it out.")
        labels_by_id = pd.Series(known)
        sample_ids = labels_by_id.index.map(str)
        is_subset = (
            len(sample_ids) < len(parsed_table.original_ids)
            and sample_ids.isin(parsed_table.counts.samples).all()
        )
        if is_subset or not isinstance(labels_by_id.index, pd.RangeIndex):
            return pd.DataFrame({"known": to_metadata_values(labels_by_id)}, sample_ids)
    labels = align_to_samples(known, parsed_table.original_ids, "known")
    return pd.DataFrame({"known": to_metadata_values(labels)}, parsed_table.counts.samples)
