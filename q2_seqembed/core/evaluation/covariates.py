"""Linear models of covariates, such as age and sex, without and with the model's outputs."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..base.messages import format_count
from ..learning.calibration import compute_log_odds
from ..learning.design import Design, require_columns
from ..learning.folds import Folds
from .baselines import fit_predict_linear

COVARIATE_BASELINE, COMBINED_MODEL = "Covariates alone", "Covariates and this model"

_MAX_CATEGORY_COUNT = 100


def build_covariate_matrix(
    metadata: pd.DataFrame, covariates: list[str], label_column: str, ids: pd.Index
) -> np.ndarray:
    """Encode the columns `covariates` of `metadata` as an array of shape (len(ids), column_count).

    Numeric columns are median-imputed and gain a missing-value indicator. Categorical columns are
    one-hot encoded.
    """
    require_columns(metadata, *covariates)
    if label_column in covariates:
        raise ValueError(
            f"{label_column!r} is the label, so it cannot be a covariate too. "
            "Remove it from covariates."
        )
    encoded_columns = []
    for name in covariates:
        column = metadata.loc[ids, name]
        numeric_values = pd.to_numeric(column, errors="coerce").astype(float)
        is_finite = np.isfinite(numeric_values)
        if column.isna().all():
            raise ValueError(
                f"The covariate {name!r} is empty for every sample. Remove it from covariates."
            )
        if (is_finite | column.isna()).all():
            encoded_columns += [numeric_values.fillna(numeric_values.median()), column.isna()]
        elif numeric_values[is_finite].nunique() > 10:
            non_numeric_values = column[~is_finite].dropna()
            raise ValueError(
                f"The covariate {name!r} holds numbers, but {non_numeric_values.index[0]!r} has "
                f"{non_numeric_values.iloc[0]!r}. Write plain numbers, and empty the cells that "
                "are unknown."
            )
        elif column.nunique() > _MAX_CATEGORY_COUNT:
            raise ValueError(
                f"The covariate {name!r} has {format_count(column.nunique(), 'different text')}, "
                f"and the limit is {_MAX_CATEGORY_COUNT}. Merge them, or use the column as "
                "subject_column."
            )
        else:
            encoded_columns.append(pd.get_dummies(column.astype(object), dummy_na=True))
    return np.asarray(pd.concat(encoded_columns, axis=1), float)


def cross_validate_covariate_models(
    covariates: np.ndarray, outputs: np.ndarray, design: Design, classes: list[str], folds: Folds
) -> dict[str, np.ndarray]:
    """Return the out-of-fold outputs of a linear model of `covariates`, without and with `outputs`.

    Both arrays, and each result, have a row for each item of `design`.
    """
    scores = compute_log_odds(outputs) if classes else outputs
    combined_features = np.hstack([covariates, scores])

    def predict_from_covariates(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        return fit_predict_linear(covariates, design, classes, train, test)

    def predict_combined(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        targets = design.take(train).encode_targets(classes)
        target_matrix = np.eye(len(classes))[targets] if classes else targets[:, None]
        residuals = target_matrix - predict_from_covariates(train, train)
        # Held-out scores can fall below chance, and a negative coefficient would inflate the gain.
        if ((residuals - residuals.mean(axis=0)) * scores[train]).sum() <= 0:
            return predict_from_covariates(train, test)
        return fit_predict_linear(combined_features, design, classes, train, test)

    return {
        COVARIATE_BASELINE: folds.predict_out_of_fold(predict_from_covariates),
        COMBINED_MODEL: folds.predict_out_of_fold(predict_combined),
    }
