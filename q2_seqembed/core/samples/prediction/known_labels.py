"""Recalibrating a model's intercept for a new study, from a few samples with known labels.

A batch effect shifts all scores equally, and preserves their ranking.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ...base.messages import format_examples
from ...learning.design import (
    Design,
    MetadataColumns,
    format_as_text,
    normalize_spelling,
    require_columns,
)
from ...learning.targets import flag_outliers
from ..embedding.variants import Variants
from ..fitting.model import SampleModel

_MIN_LABELS_FOR_OUTLIERS = 5


def read_known_labels(
    samples: pd.Index, metadata: pd.DataFrame, column: str, classes: list[str]
) -> Design:
    """Return the labels in `column` for the ids in `samples`. Other ids are ignored."""
    require_columns(metadata, column)
    labels = _match_class_names(metadata[column], classes)
    labels.index = pd.Index(_strip_whitespace(labels.index, samples), dtype=object)
    _require_exact_ids(labels, samples)
    known_labels = Design.from_metadata(
        samples, _deduplicate_labels(labels, samples), MetadataColumns(column), numeric=not classes
    )
    _require_known_classes(known_labels, classes)
    return known_labels


def _strip_whitespace(values: Iterable[object], names: Iterable[str]) -> list[object]:
    """Strip `values` as QIIME 2 does, but preserve whitespace that is part of one of `names`."""
    exact_names = set(names)
    names_by_stripped = {name.strip(): name for name in sorted(exact_names)}
    return [
        names_by_stripped.get(value.strip(), value.strip())
        if isinstance(value, str) and value not in exact_names
        else value
        for value in values
    ]


def _match_class_names(labels: pd.Series, classes: list[str]) -> pd.Series:
    cells = [np.nan if cell == "" else cell for cell in _strip_whitespace(labels, classes)]
    labels = pd.Series(cells, labels.index, object, labels.name).infer_objects()
    if labels.dtype.kind not in "if":
        return labels
    # A column of codes such as 01 and 02 is read as numbers, unless it is marked as categorical.
    numbers = pd.to_numeric(pd.Series(classes, classes, object), errors="coerce").dropna()
    classes_by_number = {
        number: name for name, number in numbers.drop_duplicates(keep=False).items()
    }
    if not classes_by_number:
        return labels
    code_text_pairs = zip(labels, format_as_text(labels), strict=True)
    names = {code: classes_by_number.get(code, text) for code, text in code_text_pairs}
    return labels.map(names.get, na_action="ignore")


def _require_exact_ids(labels: pd.Series, samples: pd.Index) -> None:
    """Raise ValueError for a misspelled sample id, whose label would be dropped silently."""
    unlabeled_ids = {
        _normalize_id(sample_id): sample_id for sample_id in samples.difference(labels.index)
    }
    for sample_id in labels.dropna().index.difference(samples):
        if sample_id and (table_id := unlabeled_ids.get(_normalize_id(sample_id))) is not None:
            raise ValueError(
                f"The column {labels.name!r} has a label for {sample_id!r}, but the table has "
                f"{table_id!r}. Write the id as the table does, or remove it if it is another "
                "sample."
            )


def _normalize_id(sample_id: str) -> str:
    """Return `sample_id` case-folded, without spaces, unprintable characters or leading zeros."""
    return (
        "".join(filter(str.isprintable, normalize_spelling(sample_id))).replace(" ", "").lstrip("0")
    )


def _deduplicate_labels(labels: pd.Series, samples: pd.Index) -> pd.DataFrame:
    by_id = labels.groupby(level=0, sort=False)
    label_counts = by_id.nunique()
    if len(conflicting_ids := label_counts.index[label_counts > 1].intersection(samples)):
        raise ValueError(
            f"The column {labels.name!r} has more than one label for "
            f"{format_examples(conflicting_ids)}. Keep one for each sample."
        )
    return by_id.first().to_frame()


def _require_known_classes(known_labels: Design, classes: list[str]) -> None:
    if unknown_classes := sorted(set(known_labels.classes) - set(classes)):
        raise ValueError(
            f"The model's classes are {format_examples(classes, 6)}, but the column "
            f"{known_labels.labels.name!r} holds {format_examples(unknown_classes, 6)}. "
            "Spell the labels as the model does, and empty the cells of samples whose class is "
            "another or unknown."
        )


def shift_scores(
    model: SampleModel,
    scores: np.ndarray,
    variants: Variants,
    rows: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """Return `scores` minus the shrunken mean residual of the labeled `rows` given `targets`.

    A labeled sample's own residual is excluded from its shift, so that it can still be scored.
    """
    if model.calibrator.score_coefficients is None:
        raise ValueError(
            "This predictor does not record how held-out samples scored, so known labels cannot "
            "set its threshold. It is from an earlier release, or from very few samples: fit it "
            "again, or leave the metadata out."
        )
    if not len(rows):
        raise ValueError(
            "None of the labelled samples can set the threshold: each is novel or was set aside. "
            "Predict without the metadata to see why."
        )
    residuals, is_labeled = np.zeros_like(scores), np.zeros((len(scores), 1))
    residuals[rows] = scores[rows] - model.get_expected_scores(targets, variants.take(rows))
    is_labeled[rows] = 1
    if scores.shape[1] == 1 and len(rows) >= _MIN_LABELS_FOR_OUTLIERS:
        # One mistyped number would move every prediction.
        is_outlier = flag_outliers(residuals[rows, 0])
        residuals[rows[is_outlier]] = np.median(residuals[rows])
    # Shrink with one pseudo-observation of 0, so that a single label gives half the shift.
    return np.asarray(scores - (residuals.sum(axis=0) - residuals) / (len(rows) - is_labeled + 1))
