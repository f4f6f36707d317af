"""The base class of the scikit-learn estimators: shared parameters, and table parsing."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import pandas as pd
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from ..core.base.messages import format_count, format_value_counts
from ..core.base.runtime import Runtime
from ..core.base.settings import Settings
from ..core.encoders.embedding import MIN_PASSING, SequenceEmbeddings, embed_sequences
from ..core.encoders.encoder import Encoder
from ..core.samples.embedding.embeddings import SampleEmbeddings, embed_samples
from ..core.samples.settings import SampleSettings
from ..core.sequences.counts import Counts
from ..core.sequences.packed import Sequences
from .inputs import PathName, SequencesLike, TableLike, read_counts, require_fraction, unpack_table

SettingsT = TypeVar("SettingsT", bound=Settings)

SHARED_PARAMETERS = """
    sequences : dict, pandas.Series or path, optional
        The sequence of each feature id, or a FASTA file, for every table that is not given its
        own. Leave it out if the features are named by their sequences.
    encoder : path, optional
        The directory or `.qza` of an encoder for your marker. Leave it out for 16S.
    aggregation : {"landmarks", "clr", "mean"}
        How a sample's features become one vector. `landmarks` is the most accurate.
    sampling_depth : int, optional
        Rarefy every sample to this many reads, and set shallower ones aside.
    min_embedded : float
        Set a sample aside if a smaller fraction of its reads is the encoder's marker.
    keep_organelles : bool
        Count the reads of chloroplasts and mitochondria like those of bacteria.
    min_passing : float
        Stop if a smaller fraction of a table's sequences is the encoder's marker.
    random_state : int
        Seeds the random steps, as an action's `seed` does.
    n_jobs : int
        The processor cores to use; -1 is all of them.
    device : str
        Where to compute; `auto` takes a GPU only if that is faster.
""".strip()


class SetAsideWarning(UserWarning):
    """Some samples got no vector or no call. Their rows are still there."""


class ParsedTable(NamedTuple):
    """A table with unique string ids. `original_ids` are the caller's sample ids, in row order."""

    counts: Counts
    sequences: Sequences
    original_ids: pd.Index


# scikit-learn reads the parameters from `__init__`, which the dataclass writes.
@dataclass(eq=False, repr=False, kw_only=True)
class TableEstimator(BaseEstimator):
    sequences: SequencesLike | None = None
    encoder: Encoder | PathName | None = None
    aggregation: str = SampleSettings.aggregation
    sampling_depth: int | None = SampleSettings.sampling_depth
    min_embedded: float = SampleSettings.min_embedded
    keep_organelles: bool = SampleSettings.keep_organelles
    min_passing: float = MIN_PASSING
    random_state: Any = SampleSettings.seed
    n_jobs: int | None = -1
    device: str = "auto"

    def _parse_table(self, table: TableLike, sequences: SequencesLike | None) -> ParsedTable:
        require_fraction("min_passing", self.min_passing)
        matrix, original_ids, feature_ids = unpack_table(table)
        sample_ids = pd.Series([str(sample_id) for sample_id in original_ids], dtype=object)
        # Resampling repeats rows, and so does joining tables that are numbered from 0.
        occurrence_indices = sample_ids.groupby(sample_ids).cumcount()
        sample_ids = sample_ids.where(
            occurrence_indices == 0, sample_ids + "\t" + occurrence_indices.astype(str)
        )
        sequences = self.sequences if sequences is None else sequences
        return ParsedTable(
            *read_counts(matrix, pd.Index(sample_ids), feature_ids, sequences), original_ids
        )

    def _embed_table(
        self, parsed_table: ParsedTable, encoder: Encoder, settings: SampleSettings
    ) -> tuple[SequenceEmbeddings, SampleEmbeddings]:
        sequence_embeddings = embed_sequences(
            parsed_table.sequences, encoder, self._build_runtime(), self.min_passing
        )
        return sequence_embeddings, embed_samples(
            parsed_table.counts, sequence_embeddings, settings, self._build_runtime()
        )

    def _build_runtime(self) -> Runtime:
        return Runtime(effective_n_jobs(self.n_jobs), self.device)

    def _resolve_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _build_settings(self, settings_class: type[SettingsT], seed: int) -> SettingsT:
        """Return a validated `settings_class` from the parameters that are fields of it."""
        parameters = self.get_params(deep=False)
        values = {
            field.name: parameters[field.name]
            for field in fields(settings_class)
            if field.name in parameters
        }
        # A grid search passes NumPy scalars, which are not JSON serializable.
        values = {name: to_builtin(value) for name, value in values.items()}
        return settings_class(seed=seed, **values)

    def _more_tags(self) -> dict[str, Any]:
        """Return the tags for scikit-learn before 1.6. An array has no feature ids to look up."""
        return {"X_types": ["dataframe"], "requires_positive_X": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.positive_only = True
        return tags


def warn_of_excluded_samples(
    statuses: pd.Series, sample_count: int, consequence: str, call_depth: int = 1
) -> None:
    """Issue a `SetAsideWarning` that counts `statuses`, one for each excluded sample.

    `sample_count` is the table's row count. `call_depth` is the number of stack frames between this
    function and the user's code.
    """
    if len(statuses):
        message = (
            f"{len(statuses):,} of {format_count(sample_count, 'sample')} {consequence}: "
            f"{format_value_counts(statuses)}."
        )
        warnings.warn(message, SetAsideWarning, stacklevel=2 + call_depth)


def to_builtin(value: Any) -> Any:
    """Return a NumPy scalar as the built-in type, and any other value unchanged."""
    return value.item() if hasattr(value, "item") else value
