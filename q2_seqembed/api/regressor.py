"""The scikit-learn regressor of samples, which transfers between studies."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from ..core.learning.predictions import Predictions
from ..core.samples.settings import ModelSettings
from .inputs import SequencesLike, TableLike
from .model import MODEL_ATTRIBUTES, MODEL_PARAMETERS, SupervisedEstimator
from .validity import warn_of_leakage


class SampleRegressor(RegressorMixin, SupervisedEstimator):
    __doc__ = f"""Predict a quantity, with a model that transfers to other variable regions.

    It is the model of `regress-samples`, and gives the same numbers.

    Parameters
    ----------
    estimator : {{"auto", "ridge", "random-forest", "extra-trees", "average"}}
        The kind of model. `auto` chooses within the training samples.
    abstain : bool
        Predict NaN for a sample that is set aside. If False, it gets what the average training
        sample would, as scorers such as `r2` need.
    {MODEL_PARAMETERS}

    Attributes
    ----------
    {MODEL_ATTRIBUTES}

    Examples
    --------
    >>> from q2_seqembed import SampleRegressor, load_demo
    >>> v4, metadata = load_demo("v4")
    >>> model = SampleRegressor().fit(v4, metadata["inflammation"], groups=metadata["subject"])
    >>> v12, new = load_demo("v12")
    >>> bool(new["inflammation"].corr(model.predict_table(v12)["prediction"]) > 0.5)
    True
    """

    _settings_class: ClassVar[type[ModelSettings]] = ModelSettings

    def predict(
        self, X: TableLike, sequences: SequencesLike | None = None, known: ArrayLike | None = None
    ) -> np.ndarray:
        """Return each sample's estimate. The parameters are `predict_table`'s.

        Returns
        -------
        numpy.ndarray
            A number for each sample; NaN for one that is set aside, unless `abstain` is False. A
            sample that is only unlike all in training keeps its estimate, so that it can be scored.
            A `SetAsideWarning` counts both.
        """
        return self._get_estimates(self._predict_and_warn(X, sequences, known))

    def _get_estimates(self, predictions: Predictions) -> np.ndarray:
        estimates = self._get_outputs(predictions)[:, 0]
        if not self.abstain:
            center_prediction = self.predictor_.model.predict(self.predictor_.center[None])
            estimates[np.isnan(estimates)] = center_prediction[0, 0]
        return estimates

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sequences: SequencesLike | None = None,
    ) -> float:
        """Return R² over the samples that have both a label and a prediction."""
        predictions = self._predict_and_warn(X, sequences, None)
        warn_of_leakage(predictions)
        estimates = self._get_estimates(predictions)
        labels, weights = self._align_labels_and_weights(X, y, sample_weight)
        is_scored = labels.notna().to_numpy() & ~np.isnan(estimates)
        return float(
            r2_score(labels[is_scored], estimates[is_scored], sample_weight=weights[is_scored])
        )
