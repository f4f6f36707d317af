"""scikit-learn's own checks. They pass arrays, so an adapter names each column by a sequence."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import check_array, estimator_checks

from q2_seqembed import SampleClassifier, SampleEmbedder, SampleRegressor
from q2_seqembed.core.sequences.positions import GenePositions

from ..fixtures import ARTIFACT_DIRECTORY, load_inputs

pytestmark = pytest.mark.filterwarnings("ignore::q2_seqembed.SetAsideWarning")

SKIP_REASONS = {
    "check_n_features_in": "the adapter adds a column; test_models.py checks the attribute",
    "check_n_features_in_after_fitting": "another study has other features",
    "check_estimators_dtypes": "the adapter makes all values floats",
}
# These end by expecting an error for a table with other features, and must get that far.
FEATURE_COUNT_CHECKS = {
    "check_transformer_general",
    "check_transformer_data_not_an_array",
    "check_classifiers_train",
}
FEATURE_COUNT_MESSAGE = re.compile(
    r"The (classifier|transformer) \w+ does not raise an error when the number of features in "
    r"(predict|transform) is different from the number of features in fit\."
)


class ArrayInputMixin:
    def _parse_table(self, table, sequences):
        values = check_array(table).astype(float)
        # Only relative abundances matter, so a constant column fixes the others' scale.
        counts = np.c_[(1000 * np.exp(np.arcsinh(values))).round(), np.full(len(values), 3001)]
        feature_sequences = list(load_inputs()[0].iter_strings())[: counts.shape[1]]
        return super()._parse_table(pd.DataFrame(counts, columns=feature_sequences), sequences)

    def _align_labels_and_weights(self, table, y, weights):
        return super()._align_labels_and_weights(pd.DataFrame(check_array(table)), y, weights)

    def _more_tags(self):
        return {"X_types": ["2darray"], "requires_positive_X": False}

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        tags.input_tags.positive_only = False
        return tags


class ArrayClassifier(ArrayInputMixin, SampleClassifier):
    pass


class ArrayRegressor(ArrayInputMixin, SampleRegressor):
    pass


class ArrayEmbedder(ArrayInputMixin, SampleEmbedder):
    pass


SHARED_OPTIONS = {"encoder": str(ARTIFACT_DIRECTORY / "encoder-kmer.qza"), "n_jobs": 1}
MODEL_OPTIONS = {**SHARED_OPTIONS, "folds": 2, "abstain": False}
ESTIMATORS = [
    ArrayClassifier(estimator="logistic", **MODEL_OPTIONS),
    ArrayRegressor(estimator="ridge", **MODEL_OPTIONS),
    ArrayEmbedder(**SHARED_OPTIONS),
]
CHECKS = estimator_checks.parametrize_with_checks(ESTIMATORS)


# As a list: older scikit-learn gives a generator, which pytest 10 refuses.
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_estimator_passes_scikit_learn_check(estimator, check, monkeypatch):
    function = check
    while hasattr(function, "func"):
        function = function.func
    if function.__name__ in SKIP_REASONS:
        pytest.skip(SKIP_REASONS[function.__name__])
    # Taxonomic classification searches the whole reference, which would be most of the time here.
    monkeypatch.setattr(GenePositions, "are_16s", False)
    try:
        check(estimator)
    except AssertionError as error:
        is_expected = FEATURE_COUNT_MESSAGE.fullmatch(str(error))
        if function.__name__ not in FEATURE_COUNT_CHECKS or not is_expected:
            raise
