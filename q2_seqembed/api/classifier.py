"""The scikit-learn classifier of samples, which transfers between studies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from ..core.base.messages import format_examples
from ..core.learning.design import parse_text_column
from ..core.learning.predictions import PREDICTED, Predictions
from ..core.samples.settings import ClassifierSettings, ModelSettings
from .estimator import ParsedTable
from .inputs import SequencesLike, TableLike
from .labels import to_metadata_values
from .model import MODEL_ATTRIBUTES, MODEL_PARAMETERS, SupervisedEstimator
from .saved_model import SavedModel
from .validity import warn_of_leakage

ABSTENTION_LABEL = "no call"


@dataclass(eq=False, repr=False, kw_only=True)
class SampleClassifier(ClassifierMixin, SupervisedEstimator):
    __doc__ = f"""Classify samples, with a model that transfers to other variable regions.

    It is the model of `classify-samples`, and gives the same numbers.

    Parameters
    ----------
    estimator : {{"auto", "logistic", "random-forest", "extra-trees", "average"}}
        The kind of model. `auto` chooses within the training samples.
    priors : {{"balanced", "observed"}}
        Take the classes to be equally common, or as common as in training.
    positive_class : optional
        The class that you want to find, in which `drivers_` and reports give positive effects. It
        changes no prediction.
    exclude_rare_classes : bool
        Leave out each class that has only one sample, subject or study, instead of stopping.
    abstain : bool
        Give no call to a sample that is set aside, or unlike all in training. If False, `predict`
        always gives the most probable class, as scorers such as `f1` need.
    {MODEL_PARAMETERS}

    Attributes
    ----------
    classes_ : numpy.ndarray
        The classes, in the order of `predict_proba`'s columns.
    {MODEL_ATTRIBUTES}

    Examples
    --------
    >>> from q2_seqembed import SampleClassifier, load_demo
    >>> v4, metadata = load_demo("v4")
    >>> model = SampleClassifier().fit(v4, metadata["diagnosis"], groups=metadata["subject"])
    >>> v12, new = load_demo("v12")
    >>> model.predict_proba(v12).shape
    (80, 2)
    >>> model.score(v12, new["diagnosis"]) > 0.6
    True
    """

    _settings_class: ClassVar[type[ModelSettings]] = ClassifierSettings

    priors: str = ClassifierSettings.priors
    positive_class: Any = ClassifierSettings.positive_class
    exclude_rare_classes: bool = ClassifierSettings.exclude_rare_classes

    def predict_proba(
        self, X: TableLike, sequences: SequencesLike | None = None, known: ArrayLike | None = None
    ) -> np.ndarray:
        """Return each sample's probability of each class. The parameters are `predict_table`'s.

        Returns
        -------
        numpy.ndarray
            Samples by `classes_`. A sample that is set aside, such as one with no reads, gets the
            classes' priors, and a `SetAsideWarning` says why.
        """
        return self._get_probabilities(self._predict_and_warn(X, sequences, known))

    def predict(
        self, X: TableLike, sequences: SequencesLike | None = None, known: ArrayLike | None = None
    ) -> np.ndarray:
        """Return each sample's class. The parameters are `predict_table`'s.

        Returns
        -------
        numpy.ndarray
            A class for each sample. Unless `abstain` is False, one that gets no call has the text
            `no call`, or -1 if the classes are numbers, and a `SetAsideWarning` says why.
        """
        predicted_classes, has_prediction = self._predict_classes(
            self._predict_and_warn(X, sequences, known)
        )
        if has_prediction.all():
            return predicted_classes
        if self.classes_.dtype.kind == "O":
            return np.where(has_prediction, predicted_classes, ABSTENTION_LABEL)
        return np.where(has_prediction, predicted_classes, min(int(self.classes_.min()), 0) - 1)

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sequences: SequencesLike | None = None,
    ) -> float:
        """Return the accuracy over the labeled samples. A sample with no call counts as wrong."""
        predictions = self._predict_and_warn(X, sequences, None)
        warn_of_leakage(predictions)
        predicted_classes, has_prediction = self._predict_classes(predictions)
        labels, weights = self._align_labels_and_weights(X, y, sample_weight)
        is_labeled = labels.notna().to_numpy()
        # Compare strings, because a model that an action fitted has only string classes.
        is_correct = _to_class_names(labels[is_labeled]) == _to_class_names(
            pd.Series(predicted_classes[is_labeled])
        )
        return float(
            np.average(is_correct & has_prediction[is_labeled], weights=weights[is_labeled])
        )

    def _predict_classes(self, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's most probable class, and a mask that is False for abstentions."""
        most_probable_classes = self.classes_[self._get_probabilities(predictions).argmax(axis=1)]
        is_predicted = (predictions.table["status"] == PREDICTED).to_numpy()
        return most_probable_classes, is_predicted | (not self.abstain)

    def _get_probabilities(self, predictions: Predictions) -> np.ndarray:
        """Return (samples, classes) probabilities, with the priors for excluded samples."""
        probabilities = self._get_outputs(predictions)
        fit_record = self.predictor_.fit
        priors = (
            np.ones(len(self._class_labels))
            if fit_record.has_balanced_priors
            else np.array(fit_record.class_sizes)
        )
        probabilities[np.isnan(probabilities).any(axis=1)] = priors
        # The stored probabilities are rounded, and scikit-learn needs them to add up to 1.
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities[:, [self._class_labels.index(label) for label in self.classes_]]

    def _validate_labels(self, labels: pd.Series) -> None:
        if labels.dtype.kind == "f" and len(non_integer_labels := labels[labels % 1 != 0]):
            # scikit-learn's checks match the prefix of this message.
            raise ValueError(
                f"Unknown label type: continuous. y holds numbers such as "
                f"{non_integer_labels.iloc[0]}. Use SampleRegressor for a quantity, or pass the "
                "classes as strings."
            )
        if labels.nunique() == 1:
            raise ValueError(
                f"y has one class, {format_examples(labels[:1])}. A classifier needs two."
            )

    def _build_model_settings(self, seed: int, labels: pd.Series) -> ModelSettings:
        settings = self._build_settings(ClassifierSettings, seed)
        if self.positive_class is None:
            return settings
        return replace(
            settings, positive_class=_to_class_names(pd.Series([self.positive_class]))[0]
        )

    def _restore_class_labels(self, classes: list[str], labels: pd.Series) -> list[Any]:
        unique_labels = pd.Series(labels.dropna().unique().tolist())
        if unique_labels.dtype.kind not in "biuf":
            return list(classes)
        labels_by_class_name = dict(
            zip(_to_class_names(unique_labels), unique_labels.tolist(), strict=True)
        )
        return [labels_by_class_name[class_name] for class_name in classes]

    def _set_fitted_state(self, saved_model: SavedModel) -> None:
        super()._set_fitted_state(saved_model)
        self.classes_ = pd.Series(sorted(saved_model.labels)).to_numpy()

    def _build_prediction_table(
        self, predictions: Predictions, parsed_table: ParsedTable
    ) -> pd.DataFrame:
        table = super()._build_prediction_table(predictions, parsed_table)
        labels_by_class_name = dict(zip(predictions.classes, self._class_labels, strict=True))
        return table.assign(prediction=table["prediction"].map(labels_by_class_name))


def _to_class_names(labels: pd.Series) -> np.ndarray:
    """Convert `labels` to the strings that the predictor uses as class names."""
    return np.asarray(parse_text_column(pd.Series(to_metadata_values(labels), name=labels.name)))
