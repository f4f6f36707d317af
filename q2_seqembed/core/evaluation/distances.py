"""Distance matrices of sequences and of samples."""

import numpy as np
import pandas as pd

from ..base.vectors import normalize_rows
from ..encoders.embedding import SequenceEmbeddings
from ..samples.embedding.embeddings import SampleEmbeddings

MAX_MATRIX_SIZE = 10_000

_REMEDY_BY_ITEM_NOUN = {
    "sequence": "Use search-sequences or cluster-features.",
    "sample": "Filter the table, or use summarize-embeddings for a map.",
}


def check_matrix_size(item_count: int, item_noun: str) -> None:
    """Raise ValueError if `item_count` exceeds `MAX_MATRIX_SIZE`. `item_noun` names the items."""
    if item_count > MAX_MATRIX_SIZE:
        raise ValueError(
            f"A distance matrix of {item_count:,} {item_noun}s would take about "
            f"{item_count**2 * 9 / 1e9:,.0f} GB as text, and the limit is {MAX_MATRIX_SIZE:,} "
            f"{item_noun}s. {_REMEDY_BY_ITEM_NOUN[item_noun]}"
        )


def compute_sequence_distances(embeddings: SequenceEmbeddings) -> tuple[np.ndarray, pd.Index]:
    """Return the (n, n) matrix of 1 - predicted full-length identity, and the n sequence ids."""
    check_matrix_size(len(embeddings.ids), "sequence")
    vectors = normalize_rows(embeddings.vectors)
    return symmetrize_distances(1 - embeddings.identity_curve(vectors @ vectors.T)), embeddings.ids


def compute_sample_distances(embeddings: SampleEmbeddings) -> tuple[np.ndarray, pd.Index]:
    """Return the (n, n) Euclidean distance matrix of the embedded samples, and their n ids."""
    ids = embeddings.usable_ids
    check_matrix_size(len(ids), "sample")
    points = normalize_sample_vectors(embeddings).astype(float)
    points -= points.mean(axis=0)
    squared_distances = points @ points.T
    squared_norms = squared_distances.diagonal().copy()
    squared_distances *= -2
    squared_distances += squared_norms
    squared_distances += squared_norms[:, None]
    distances = np.sqrt(squared_distances.clip(0, out=squared_distances), out=squared_distances)
    return symmetrize_distances(distances), ids


def normalize_sample_vectors(embeddings: SampleEmbeddings) -> np.ndarray:
    """Return the embedded samples' vectors, (sample_count, dimension), for Euclidean distances.

    Landmark vectors are scaled to unit length, so that richness does not dominate.
    """
    vectors = embeddings.vectors[embeddings.get_row_indices(embeddings.usable_ids)]
    return normalize_rows(vectors) if embeddings.settings.aggregation == "landmarks" else vectors


def symmetrize_distances(distances: np.ndarray) -> np.ndarray:
    """Mirror the upper triangle of `distances`, with a zero diagonal.

    Values are rounded to six decimals, which keeps the stored text short.
    """
    upper_triangle = np.triu(distances.round(6), 1)
    return upper_triangle + upper_triangle.T


def compute_principal_components(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project `points`, of shape (n, dimension), onto their first two principal components.

    Return the (n, 2) coordinates and the (2,) fractions of variance explained.
    """
    from sklearn.utils.extmath import randomized_svd

    subsample = points[:: len(points) // 20_000 + 1].astype(np.float32)
    center = subsample.mean(axis=0)
    subsample -= center
    _, singular_values, components = randomized_svd(subsample, 2, random_state=0)
    blocks = np.array_split(points, len(points) // 20_000 + 1)
    coordinates = np.concatenate([(block - center) @ components.T for block in blocks])
    explained_variance = singular_values**2 / max(float(np.square(subsample).sum()), 1e-30)
    padding = (0, 2 - len(components))
    return np.pad(coordinates, [(0, 0), padding]), np.pad(explained_variance, padding)
