"""Restoring the caller's id types. The core holds every id as a string."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pandas as pd


def restore_ids(ids: pd.Index, original_ids: Iterable[Any]) -> pd.Index:
    """Replace each of `ids` with the one of `original_ids` that it is the string of, if any."""
    ids_by_string = {str(value): value for value in original_ids if not isinstance(value, str)}
    if not ids_by_string:
        return ids
    restored_ids = [ids_by_string.get(value, value) for value in ids]
    return pd.Index(restored_ids, name=ids.name, tupleize_cols=False)
