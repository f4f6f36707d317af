"""Batch correction: removing study effects from the training samples."""

import numpy as np
import pandas as pd

from ...learning.association import compute_fitting_weights
from ...learning.design import Design

# Ridge penalty, in samples. It preserves the label effect if each study has only one label.
_SHRINKAGE = 2.0


def remove_study_effects(features: np.ndarray, design: Design) -> np.ndarray:
    """Return `features` minus the study effects of a least-squares fit on study and label.

    A model then learns from within-study contrasts, and not from the studies' class proportions.
    New samples are not corrected.
    """
    if design.studies is None or design.studies.nunique() < 2:
        return features
    study_indicators = pd.get_dummies(design.studies).to_numpy(float)
    if design.numeric:
        labels = np.column_stack([np.ones(len(design)), design.targets - design.targets.mean()])
    else:
        labels = pd.get_dummies(design.targets).to_numpy(float)
    sqrt_weights = np.sqrt(compute_fitting_weights(design))[:, None]
    basis = np.linalg.qr(sqrt_weights * labels)[0]
    study_residuals = sqrt_weights * study_indicators - basis @ (
        basis.T @ (sqrt_weights * study_indicators)
    )
    gram = study_residuals.T @ study_residuals + _SHRINKAGE * np.eye(study_indicators.shape[1])
    study_effects = (
        np.linalg.solve(gram, (sqrt_weights * study_residuals).T).astype(features.dtype) @ features
    )
    return np.asarray(features - study_effects[study_indicators.argmax(axis=1)])
