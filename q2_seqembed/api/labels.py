"""Labels, subjects and studies, matched to a table's rows."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_integer_dtype
from sklearn.utils.validation import column_or_1d

from ..core.base.messages import format_count, format_examples

_MAX_SPLIT_RATIO = 5  # Of a table's rows to those of a split.
_MIN_PERMUTATION_SIZE = 5  # Fewer row numbers may be consecutive by chance.
_MIN_PERMUTATION_COVERAGE = (
    0.95  # Shuffled numbers that fill this much of their range are no split.
)


def align_to_samples(
    values: ArrayLike | pd.Series, table_ids: pd.Index, parameter_name: str, training_size: int = 0
) -> pd.Series:
    """Return `values` in the order of `table_ids`, with a default index.

    A Series that is indexed by sample ids is matched by id, since metadata is seldom in the table's
    order. If it or the table has only row numbers, or it is not a Series, it is matched by
    position, as in scikit-learn. A test set's row numbers may be as high as `training_size`.
    `parameter_name` is used in error messages.
    """
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, dict):
        values = pd.Series(values)
    if not isinstance(values, pd.Series):
        column = column_or_1d(np.asarray(values, _choose_dtype(values)), warn=True)
        values = pd.Series(column).infer_objects()
    elif not _is_positional(values.index, table_ids, parameter_name, training_size):
        values = _match_by_id(values, table_ids, parameter_name)
    if len(values) != len(table_ids):
        raise ValueError(
            f"{parameter_name} has {format_count(len(values), 'value')}, and the table "
            f"{format_count(len(table_ids), 'sample')}. Expected one for each row of the table."
        )
    return values.reset_index(drop=True)


def to_metadata_values(values: pd.Series) -> np.ndarray:
    """Convert to a QIIME 2 metadata column's values: numbers or strings, and NaN if empty."""
    values = values.astype(object)
    return np.asarray(values.mask(values.isna() | values.isin([""]), np.nan).infer_objects())


def _choose_dtype(values: ArrayLike) -> type | None:
    # NumPy would convert a missing value in a list of strings to "nan".
    return object if isinstance(values, list | tuple) else None


def _is_positional(
    index: pd.Index, table_ids: pd.Index, parameter_name: str, training_size: int
) -> bool:
    """Return whether `index` is in the order of `table_ids`, or either has only row numbers."""
    index_ids, sample_ids = index.map(str), table_ids.map(str)
    if index_ids.equals(sample_ids):
        return True
    has_default_index = _is_default_index(index) or _is_default_index(table_ids)
    if sample_ids.isin(index_ids).all():
        if has_default_index and len(index) == len(table_ids):
            raise ValueError(
                f"{parameter_name} and the table are indexed by the same row numbers in different "
                "orders, so it is unclear which value is which sample's. Pass "
                f"`{parameter_name}.reindex(table.index)` to match by index, or "
                f"`{parameter_name}.to_numpy()` to match by position."
            )
        return False
    if sample_ids.isin(index_ids).any():
        is_shuffled = _is_shuffled_range(index) or _is_shuffled_range(table_ids)
        return has_default_index and not is_shuffled and len(index) == len(table_ids)
    max_row_number = _MAX_SPLIT_RATIO * max(len(table_ids), training_size)
    return _has_row_numbers(index, table_ids, max_row_number) or _has_row_numbers(
        table_ids, index, max_row_number
    )


def _is_default_index(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def _has_row_numbers(index: pd.Index, other_ids: pd.Index, max_row_number: int) -> bool:
    """Return whether `index` is pandas' default one, or what a train-test split leaves of that."""
    if _is_default_index(index):
        return True
    if not is_integer_dtype(index) or not 0 <= index.min() <= index.max() < max_row_number:
        return False
    # R writes the id 7 as X7, Qiita as 10317.7, and a sequencer as 7_S1.
    embedded_numbers = other_ids.map(str).str.findall(r"\d+")
    for slot in (0, 1, -1, -2):
        numbers = pd.to_numeric(embedded_numbers.str.get(slot), errors="coerce")
        if np.array_equal(numbers, index):
            return True
        if numbers.is_unique and numbers.isin(index).all():
            return False
    return index.name is None and not _is_shuffled_range(index)


def _is_shuffled_range(index: pd.Index) -> bool:
    """Return whether `index` is nearly all integers of a range, in another order."""
    if not is_integer_dtype(index) or len(index) <= _MIN_PERMUTATION_SIZE:
        return False
    coverage = len(index) / (np.ptp(index.to_numpy()) + 1)
    return not index.is_monotonic_increasing and coverage >= _MIN_PERMUTATION_COVERAGE


def _match_by_id(values: pd.Series, table_ids: pd.Index, parameter_name: str) -> pd.Series:
    values = values.set_axis(values.index.map(str))
    sample_ids = table_ids.map(str)
    missing_ids = sample_ids[~sample_ids.isin(values.index)]
    if len(missing_ids) == len(sample_ids):
        raise ValueError(
            f"None of the table's sample ids, such as {format_examples(sample_ids)}, is in the "
            f"index of {parameter_name}, which has {format_examples(values.index)}. Spell the ids "
            f"the same way in both, or pass `{parameter_name}.to_numpy()` if it is in the order of "
            "the table's rows."
        )
    if len(missing_ids) or values.index.has_duplicates:
        problem = f"has {format_examples(values.index[values.index.duplicated()])} twice"
        if len(missing_ids):
            missing_count = format_count(len(missing_ids), "sample")
            problem = f"lacks {missing_count} of the table, such as {format_examples(missing_ids)}"
        raise ValueError(
            f"{parameter_name} is indexed by sample ids, but {problem}. Put it in the table's "
            f"order with `{parameter_name}.reindex(table.index)`, or pass "
            f"`{parameter_name}.to_numpy()` to match by position."
        )
    return values.loc[sample_ids]
