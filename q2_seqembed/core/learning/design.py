"""Parsing labels, subjects and studies from metadata, and matching them to the data."""

from __future__ import annotations

import difflib
import unicodedata
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
import pandas as pd

from ..base.messages import format_count, format_examples
from ..sequences.taxonomy import Taxonomy

# What R, spreadsheets and the sequence archives write for a missing value.
_MISSING_VALUE_PLACEHOLDERS = {
    "na", "n/a", "#n/a", "nan", "null", "missing", "not applicable", "not collected",
    "not provided", "restricted access",
}  # fmt: skip


@dataclass(frozen=True)
class MetadataColumns:
    """The names of the metadata columns that hold each item's label, subject and study."""

    label: str
    _: KW_ONLY
    subject: str | None = None
    study: str | None = None

    @property
    def names(self) -> list[str]:
        """The names of the columns that were given."""
        return [name for name in (self.label, self.subject, self.study) if name is not None]


@dataclass(frozen=True, eq=False)
class Design:
    """The label, subject and study of each labeled item, sorted by id. `noun` names the items."""

    labels: pd.Series
    subjects: pd.Series | None = None
    studies: pd.Series | None = None
    noun: str = "sample"

    @classmethod
    def from_metadata(
        cls,
        ids: pd.Index,
        metadata: pd.DataFrame,
        columns: MetadataColumns,
        *,
        numeric: bool = False,
        noun: str = "sample",
    ) -> Design:
        """Return the design of those `ids` that have a label in `metadata`."""
        require_columns(metadata, *columns.names)
        matched_ids = select_ids_in_metadata(ids, metadata, noun).sort_values()
        labels = metadata.loc[matched_ids, columns.label].dropna()
        if labels.empty:
            raise ValueError(
                f"The column {columns.label!r} is empty for all of the {noun}s. Fill it in, or "
                "name the column that holds their labels."
            )
        subjects, studies = (
            _parse_complete_column(metadata.loc[labels.index, name], noun) if name else None
            for name in (columns.subject, columns.study)
        )
        return cls(
            _parse_numeric_column(labels) if numeric else parse_text_column(labels),
            subjects,
            studies,
            noun,
        )

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Design:
        return cls(frame["label"], frame.get("subject"), frame.get("study"))

    def to_frame(self) -> pd.DataFrame:
        columns = {"label": self.labels, "subject": self.subjects, "study": self.studies}
        return pd.DataFrame(
            {name: column for name, column in columns.items() if column is not None}
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def ids(self) -> pd.Index:
        return self.labels.index

    @property
    def numeric(self) -> bool:
        return bool(self.labels.dtype.kind == "f")

    @property
    def classes(self) -> list[str]:
        return [] if self.numeric else sorted(set(self.labels))

    @property
    def class_sizes(self) -> list[int]:
        return [] if self.numeric else np.bincount(self.targets).tolist()

    @property
    def targets(self) -> np.ndarray:
        """Each item's numeric target, or the index of its class in `classes`."""
        return self.encode_targets(self.classes)

    def encode_targets(self, classes: list[str]) -> np.ndarray:
        """Return each item's numeric target, or its class's index in `classes` (-1 if absent)."""
        if self.numeric:
            return self.labels.to_numpy()
        return pd.Index(classes, dtype=object).get_indexer(self.labels)

    @property
    def subject_indices(self) -> np.ndarray:
        """Each item's subject index; without subjects, its own index."""
        if self.subjects is None:
            return np.arange(len(self))
        return pd.factorize(self.subjects, sort=True)[0]

    @property
    def study_indices(self) -> np.ndarray:
        """Each item's study index; all 0 without studies."""
        if self.studies is None:
            return np.zeros(len(self), int)
        return pd.factorize(self.studies, sort=True)[0]

    @property
    def weights(self) -> np.ndarray:
        """One over the item count of each item's subject, so that subjects count equally."""
        subject_indices = self.subject_indices
        return np.asarray(1 / np.bincount(subject_indices)[subject_indices])

    @property
    def has_subject_level_labels(self) -> bool:
        """Whether some subject has several samples, and none has several labels or studies."""
        if self.subjects is None or self.noun != "sample" or self.subjects.is_unique:
            return False
        return not self.to_frame().drop_duplicates()["subject"].duplicated().any()

    def to_scoring_design(self) -> Design:
        """Return a design with one item per subject if `has_subject_level_labels`, else self."""
        if not self.has_subject_level_labels:
            return self
        return replace(
            self.take(np.unique(self.subject_indices, return_index=True)[1]), noun="subject"
        )

    def average_by_subject(self, values: np.ndarray) -> np.ndarray:
        """Average `values`, shape (items, columns), into a row per item of `to_scoring_design`."""
        if not self.has_subject_level_labels:
            return values
        return np.asarray(pd.DataFrame(values).groupby(self.subject_indices).mean())

    @property
    def has_one_label_per_study(self) -> bool:
        """Whether there are studies, and the label varies within none of them."""
        return self.studies is not None and self.labels.groupby(self.studies).nunique().max() == 1

    def count_subjects_by_class(self) -> pd.Series:
        """Return the number of subjects in each class, or of items if there are no subjects."""
        return pd.Series(self.subject_indices).groupby(self.labels.to_numpy()).nunique()

    def count_independent_units(self) -> int:
        """Return a score's sample size: a regression's subjects, or the second largest class's."""
        return int(
            self.subject_indices.max() + 1
            if self.numeric
            else self.count_subjects_by_class().nlargest(2).min()
        )

    def get_unlabeled_reasons(self, ids: pd.Index, metadata: pd.DataFrame) -> pd.Series:
        """Return the reason for each of `ids` that is not in the design."""
        unlabeled_ids = ids[~ids.isin(self.ids)]
        reasons = np.where(unlabeled_ids.isin(metadata.index), "empty label", "not in the metadata")
        return pd.Series(reasons, unlabeled_ids, object, "reason")

    def take(self, rows: np.ndarray) -> Design:
        """Return the design of the items at the indices `rows`."""
        labels, subjects, studies = (
            None if column is None else column.iloc[rows]
            for column in (self.labels, self.subjects, self.studies)
        )
        return Design(labels, subjects, studies, self.noun)


def select_ids_in_metadata(ids: pd.Index, metadata: pd.DataFrame, noun: str) -> pd.Index:
    """Return those `ids` that are in `metadata`. Raise ValueError if none is."""
    matched_ids = ids[ids.isin(metadata.index)]
    if matched_ids.empty:
        raise ValueError(
            f"None of the {format_count(len(ids), noun)} is in the metadata. The {noun}s have ids "
            f"such as {format_examples(ids)}, and the metadata such as "
            f"{format_examples(metadata.index)}. Pass the metadata of these {noun}s, with the ids "
            "spelled the same way."
        )
    return matched_ids


def truncate_lineages(metadata: pd.DataFrame, column: str, rank: str | None) -> pd.DataFrame:
    """Return `metadata` with the lineages in `column` truncated at `rank`; empty if unnamed."""
    if rank is None:
        return metadata
    require_columns(metadata, column)
    lineages = Taxonomy.from_lineages(metadata[column]).get_lineages_at(rank)
    if lineages.isna().all():
        raise ValueError(
            f"No lineage in {column!r} has a name at the rank {rank}; they look like "
            f"{format_examples(metadata[column].dropna(), 2)}. Choose a higher rank, or none."
        )
    return metadata.assign(**{column: lineages})


def get_sequence_groups(
    metadata: pd.DataFrame | None, column: str | None, ids: pd.Index
) -> np.ndarray | None:
    """Return the value in `column` for each sequence of `ids`, or None if `column` is None."""
    if column is None:
        return None
    if metadata is None:
        raise ValueError(
            f"group_column is {column!r}, but no metadata was given. Pass the metadata that holds "
            "that column."
        )
    require_columns(metadata, column)
    return np.asarray(_parse_complete_column(metadata[column].reindex(ids), "sequence"))


def format_as_text(column: pd.Series) -> pd.Series:
    """Return the values of `column` as NFC-normalized strings, with no ".0" after integers."""
    if column.dtype.kind == "f":
        # QIIME 2 reads a column of 0 and 1 as floats.
        return column.map(lambda value: np.format_float_positional(value, trim="-")).astype(object)
    # macOS may store an accent as a combining character.
    return column.map(lambda value: unicodedata.normalize("NFC", str(value))).astype(object)


def normalize_spelling(text: str) -> str:
    """Return `text` with letter case, whitespace and character width normalized."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def parse_text_column(column: pd.Series) -> pd.Series:
    """Return `column` as strings. Raise ValueError for ambiguous spellings and placeholders."""
    column = format_as_text(column)
    spellings: dict[str, list[str]] = {}
    for value in sorted(set(column)):
        spellings.setdefault(normalize_spelling(value), []).append(value)
    for key, values in spellings.items():
        if len(values) > 1:
            raise ValueError(
                f"The column {column.name!r} has values that differ only in letter case, spacing "
                f"or character width: {format_examples(values, 6)}. Spell them the same way if "
                "they mean the same, or rename one."
            )
        # As one of only two values, NA is more likely a name, such as North America's.
        if key in _MISSING_VALUE_PLACEHOLDERS and (key != "na" or len(spellings) > 2):
            raise ValueError(
                f"The column {column.name!r} has the value {values[0]!r}, for example for "
                f"{format_examples(column.index[column == values[0]])}. If it means that the value "
                "is unknown, empty those cells; if it is a real value, rename it."
            )
    return column


def require_columns(metadata: pd.DataFrame, *names: str | None) -> None:
    """Raise ValueError if any of `names` is neither None nor a column of `metadata`."""
    for name in names:
        if name is not None and name not in metadata.columns:
            columns_by_key = {str(column).casefold(): column for column in metadata.columns}
            close_matches = difflib.get_close_matches(name.casefold(), columns_by_key, n=1)
            suggestion = (
                f"Did you mean {columns_by_key[close_matches[0]]!r}? " if close_matches else ""
            )
            raise ValueError(
                f"The metadata has no column {name!r}. {suggestion}Its columns are "
                f"{format_examples(metadata.columns, 20)}."
            )


def require_class(positive_class: str | None, classes: list[str]) -> None:
    """Raise ValueError if `positive_class` is neither None nor in `classes`."""
    if positive_class is not None and positive_class not in classes:
        hint = (
            f"The classes are {format_examples(classes, 10)}." if classes else "A number has none."
        )
        raise ValueError(f"positive_class is {positive_class!r}, which is not a class. {hint}")


def _parse_numeric_column(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    if len(invalid_values := column[~np.isfinite(numbers)]):
        raise ValueError(
            f"The column {column.name!r} must hold numbers, but {invalid_values.index[0]!r} has "
            f"{invalid_values.iloc[0]!r}. Write plain numbers with a decimal point and empty "
            "the cells that are unknown, or use `classify-samples` if the values are classes."
        )
    return numbers


def _parse_complete_column(column: pd.Series, noun: str) -> pd.Series:
    """Return `column` as strings. Raise ValueError if a value is missing."""
    if len(missing_ids := column.index[column.isna()]):
        raise ValueError(
            f"The column {column.name!r} is empty for {format_count(len(missing_ids), noun)}: "
            f"{format_examples(missing_ids)}. Fill in every cell. A {noun} that belongs with no "
            "other can have its own id there."
        )
    return parse_text_column(column)
