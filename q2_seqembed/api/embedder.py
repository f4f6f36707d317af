"""Sample vectors as a step of a scikit-learn pipeline."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..core.base.vectors import to_vector_frame
from ..core.samples.embedding.aggregation import AGGREGATIONS
from ..core.samples.settings import SampleSettings
from .estimator import SHARED_PARAMETERS, TableEstimator, warn_of_excluded_samples
from .inputs import SequencesLike, TableLike, read_encoder


class SampleEmbedder(TransformerMixin, TableEstimator):
    __doc__ = f"""Turn each sample into a vector, in one space for all regions of the gene.

    It learns nothing from a table, so the tables that it transforms need share no feature. Put any
    scikit-learn model after it.

    Parameters
    ----------
    {SHARED_PARAMETERS}

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from q2_seqembed import SampleEmbedder, load_demo
    >>> v4, metadata = load_demo("v4")
    >>> v12, _ = load_demo("v12")
    >>> model = make_pipeline(SampleEmbedder(), LogisticRegression(max_iter=1000))
    >>> model.fit(v4, metadata["diagnosis"]).predict(v12).shape
    (80,)
    """

    def fit(
        self, X: TableLike, y: Any = None, sequences: SequencesLike | None = None
    ) -> SampleEmbedder:
        """Check the table and the parameters, and load the encoder. `y` is not used."""
        parsed_table = self._parse_table(X, sequences)
        self.settings_ = self._build_settings(SampleSettings, self._resolve_seed())
        self.encoder_ = read_encoder(self.encoder)
        self.n_features_in_ = len(parsed_table.counts.features)
        return self

    def transform(self, X: TableLike, sequences: SequencesLike | None = None) -> np.ndarray:
        """Return the vector of each sample.

        Parameters
        ----------
        X : pandas.DataFrame or biom.Table
            Counts or relative abundances. A DataFrame has a row for each sample.
        sequences : dict, pandas.Series or path, optional
            The sequences of this table's feature ids.

        Returns
        -------
        numpy.ndarray
            A row for each sample. One that is set aside, such as one with no reads, has a row of
            zeros, and a `SetAsideWarning` says why.
        """
        check_is_fitted(self)
        parsed_table = self._parse_table(X, sequences)
        _, embeddings = self._embed_table(parsed_table, self.encoder_, self.settings_)
        warn_of_excluded_samples(
            embeddings.samples["status"].drop(embeddings.usable_ids),
            len(parsed_table.original_ids),
            "have a zero vector",
        )
        vectors = np.zeros(
            (len(parsed_table.original_ids), embeddings.vectors.shape[1]), embeddings.vectors.dtype
        )
        vectors[parsed_table.counts.samples.get_indexer(embeddings.ids)] = embeddings.vectors
        return vectors

    def fit_transform(
        self, X: TableLike, y: Any = None, sequences: SequencesLike | None = None
    ) -> np.ndarray:
        """Call `fit`, and return the result of `transform`."""
        return self.fit(X, y, sequences).transform(X, sequences)

    def _more_tags(self) -> dict[str, Any]:
        return {"preserves_dtype": []}  # Vectors are float32, whatever the counts are.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the column names of the sample vectors, as the actions write them."""
        check_is_fitted(self)
        column_prefix, column_count = "dimension", self.encoder_.model.dimensions
        if AGGREGATIONS[self.settings_.aggregation].by_landmark:
            column_prefix, column_count = (
                "landmark",
                len(self.encoder_.required_calibration.landmarks),
            )
        return np.asarray(
            to_vector_frame(np.empty((0, column_count)), pd.Index([]), column_prefix).columns,
            object,
        )
