"""Row-wise operations on matrices of vectors."""

import numpy as np
import pandas as pd


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` with L2-normalized rows, as float32. A zero row stays zero."""
    vectors = np.asarray(vectors, np.float32)
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(norms, np.float32(1e-30))[:, None]


def quantize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` as int8, with each row scaled to a maximum absolute value of 127."""
    scales = np.maximum(np.abs(vectors).max(axis=1), 1e-12).astype(np.float32) / np.float32(127)
    return np.asarray(np.rint(vectors / scales[:, None]), np.int8)


def to_vector_frame(vectors: np.ndarray, ids: pd.Index, column_prefix: str) -> pd.DataFrame:
    """Return `vectors` indexed by `ids`, with the columns `<column_prefix>_1` and so on."""
    return pd.DataFrame(
        vectors, ids, [f"{column_prefix}_{index + 1}" for index in range(vectors.shape[1])]
    )
