"""Lineages by id, from a table with a column of lineages or a column for each rank."""

from __future__ import annotations

import re
from collections.abc import Iterable

import pandas as pd

from ..base.messages import format_examples
from .rank_labels import RANK_PREFIXES, RANKS, add_rank_prefix, select_rank_words

_ID_COLUMN_PATTERN = re.compile(
    "(?:feature|otu|asv|seq|sequence|tax)?id|otus?|asvs?|accession|pr2accession|rownames"
)
_LINEAGE_COLUMN_PATTERN = re.compile(r"taxon|\w*(?:taxonomy|lineage)")
_NUMBERED_RANK_COLUMN_PATTERN = re.compile(r"(?:rank|level|ta)(\d+)")  # As phyloseq names them.


def normalize_column_name(name: object) -> str:
    """Return `name` in lower case, without punctuation or DADA2's `tax.` before a rank."""
    name = re.sub(r"[\W_]", "", str(name).casefold())
    return name[3:] if name.startswith("tax") and name[3:] in RANK_PREFIXES else name


def is_id_column(name: object) -> bool:
    return bool(_ID_COLUMN_PATTERN.fullmatch(normalize_column_name(name)))


def is_lineage_column(name: object) -> bool:
    return bool(_LINEAGE_COLUMN_PATTERN.fullmatch(normalize_column_name(name)))


def is_taxonomy_column(name: object) -> bool:
    """Return whether the column `name` holds lineages, or the names of one rank."""
    name = normalize_column_name(name)
    is_rank = name in RANK_PREFIXES or bool(_NUMBERED_RANK_COLUMN_PATTERN.fullmatch(name))
    return is_rank or is_lineage_column(name)


def join_names(names: Iterable[str]) -> str:
    """Join the names of one lineage. A semicolon within one would split it, so becomes a comma."""
    return ";".join(name.strip("; ").replace(";", ",") for name in names)


def extract_lineages(table: pd.DataFrame) -> pd.Series:
    """Return the lineage of each row of `table`. Column names, not positions, give the ranks."""
    original_names = table.columns
    table = table.set_axis([normalize_column_name(name) for name in original_names], axis=1)
    columns = [name for name in table.columns if is_taxonomy_column(name)]
    if repeated_columns := [name for name in columns if columns.count(name) > 1]:
        raise ValueError(
            f"The taxonomy has more than one column named {repeated_columns[0]!r}, so its lineages "
            "are ambiguous. Keep one of them."
        )
    if not columns and table.shape[1] == 1:
        return table.iloc[:, 0]
    if not columns:
        raise ValueError(
            f"The taxonomy has the columns {format_examples(original_names, 10)}. Expected one "
            "named Taxon, or one for each rank, such as Phylum and Genus."
        )
    table = table[columns].astype(object).where(table[columns].notna(), "").astype(str)
    lineage_columns = [name for name in columns if is_lineage_column(name)]
    if len(lineage_columns) < len(columns):
        # Beside rank columns, a column of single names is only the lowest of those.
        lineage_columns = [name for name in lineage_columns if table[name].str.contains(";").any()]
    if "taxon" in lineage_columns or len(lineage_columns) == 1:
        return table["taxon" if "taxon" in lineage_columns else lineage_columns[0]]
    if lineage_columns:
        raise ValueError(
            f"The taxonomy has several columns of lineages: {format_examples(lineage_columns)}. "
            "Keep one of them, or name it Taxon."
        )
    return _join_rank_columns(table)


def index_by_text_ids(taxa: pd.Series) -> pd.Series:
    """Return `taxa` with ids as text. An id may repeat only with the same lineage."""
    rows = pd.DataFrame({"id": taxa.index.map(str), "lineage": taxa.to_numpy()}, dtype=object)
    rows = rows.drop_duplicates()
    ids = pd.Index(rows["id"].to_numpy(), dtype=object)
    if ids.has_duplicates:
        raise ValueError(
            "The taxonomy's ids occur more than once, with different lineages: "
            f"{format_examples(ids[ids.duplicated()].unique())}. Give each id one lineage."
        )
    return pd.Series(rows["lineage"].to_numpy(), ids, object)


def _join_rank_columns(table: pd.DataFrame) -> pd.Series:
    """Names get prefixes unless the columns are the standard ranks from the domain down."""
    if rank_words := select_rank_words(table.columns):
        table = table[rank_words]
        prefixes = [RANK_PREFIXES[word] for word in rank_words]
        standard_prefixes = [rank[0] for rank in RANKS[1 : len(prefixes)]]
        if prefixes[0] not in ("d", "k") or prefixes[1:] != standard_prefixes:
            table = pd.DataFrame(
                {
                    word: [add_rank_prefix(word, name) for name in table[word]]
                    for word in rank_words
                },
                table.index,
            )
    else:
        matches = filter(None, map(_NUMBERED_RANK_COLUMN_PATTERN.fullmatch, table.columns))
        table = table[[match[0] for match in sorted(matches, key=lambda match: int(match[1]))]]
    return pd.Series([join_names(names) for names in table.to_numpy()], table.index, object)
