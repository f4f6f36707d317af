"""Reading a taxonomy file, as databases, classifiers, R and spreadsheets write it."""

from __future__ import annotations

import csv
import re
from collections import Counter
from pathlib import Path

import pandas as pd

from ..base.messages import format_examples
from ..base.text_files import open_text
from .rank_labels import RANK_PREFIXES, get_rank_prefix, is_top_taxon
from .taxonomy_table import (
    extract_lineages,
    index_by_text_ids,
    is_id_column,
    is_lineage_column,
    is_taxonomy_column,
    join_names,
    normalize_column_name,
)

_DELIMITERS = "\t,;| "
_MAX_TITLE_ROWS = 20
_SAMPLE_SIZE = 200
_FIRST_DELIMITER_PATTERN = re.compile(r'(?:"[^"]*"|[^,;\s]+)([,; ])')
_NUMBER_PATTERN = re.compile(r"[-+.,\deE%]+")


def read_taxonomy_file(path: Path | str) -> pd.Series:
    """Read lineages by id. The content gives the delimiter, and whether there is a header."""
    try:
        with open_text(path, "taxonomy") as file:
            lines = [line for line in file if line.strip()]
        if lines and lines[0].startswith(">"):
            raise ValueError(
                "it is a FASTA file. If its headers hold lineages, pass it as reference_reads, "
                "with no reference_taxonomy."
            )
        delimiter = _choose_delimiter(lines[:_SAMPLE_SIZE])
        rows = _parse_rows(lines, delimiter)
        header_index, _ = _find_header(rows)
        header = rows[header_index] if header_index >= 0 else []
        records = [
            row
            for row in rows[header_index + 1 :]
            if len(row) > 1 and row != header and not row[0].startswith("#")
        ]
        if not records:
            raise ValueError(
                "it has no line with an id and a lineage. Expected a tab, a comma or a semicolon "
                "between them."
            )
        taxa = _read_named_columns(header, records, delimiter) if header else None
        taxa = _read_unnamed_columns(records, delimiter) if taxa is None else taxa
        return index_by_text_ids(taxa[taxa.index != ""])
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read the taxonomy {path}: {error}") from error


def _parse_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _choose_delimiter(lines: list[str]) -> str:
    """Choose tabs; failing those, the delimiter of a header; and then what follows the ids."""
    if 2 * sum("\t" in line.rstrip() for line in lines) >= len(lines):
        return "\t"
    first_delimiters = Counter(
        match[1] for match in map(_FIRST_DELIMITER_PATTERN.match, lines) if match
    )

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        if 2 * sum(delimiter in line for line in lines) < len(lines):
            return 0, 0
        _, column_count = _find_header(_parse_rows(lines[:_MAX_TITLE_ROWS], delimiter))
        # One such word may be in a title.
        return column_count if column_count > 1 else 1, first_delimiters[delimiter]

    return max(_DELIMITERS, key=score_delimiter)


def _find_header(rows: list[list[str]]) -> tuple[int, int]:
    """Return the header's index, or -1, and how many of its column names are recognized."""
    header_index, max_count = -1, 0
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        # A lineage such as `Bacteria;Unknown lineage` ends like a column name.
        if any(map(_is_lineage_start, row)):
            continue
        taxonomy_count = sum(map(is_taxonomy_column, row))
        column_count = taxonomy_count + any(map(is_id_column, row))
        if taxonomy_count and (column_count > max_count or column_count == max_count == 1):
            header_index, max_count = index, column_count
    return header_index, max_count


def _is_lineage_start(cell: str) -> bool:
    first_name = re.split("[;|,(]", cell, maxsplit=1)[0].strip()
    return is_top_taxon(first_name) or bool(get_rank_prefix(first_name))


def _count_lineages(cells: pd.Series) -> int:
    """Count the sampled `cells` that hold a lineage, or its first name."""
    return sum(_is_lineage_start(cell) or ";" in cell for cell in cells[:_SAMPLE_SIZE])


def _build_table(records: list[list[str]]) -> pd.DataFrame:
    table = pd.DataFrame(records, dtype=object)
    return table.where(table.notna(), "")


def _read_named_columns(header: list[str], records: list[list[str]], delimiter: str) -> pd.Series:
    while not header[-1]:
        header = header[:-1]
    if _lacks_row_name_column(header, records):
        header = ["", *header]
    width = len(header)
    if is_lineage_column(header[-1]) and delimiter != "\t":
        records = [
            [*row[: width - 1], _rejoin_cells(row[width - 1 :], delimiter)] for row in records
        ]
    elif delimiter != "\t" and (long_rows := [row for row in records if any(row[width:])]):
        raise ValueError(
            f"the row {delimiter.join(long_rows[0])!r} has more cells than the header's {width}, "
            f"so its columns are ambiguous. Quote the cells that contain {delimiter!r}."
        )
    table = _build_table(records).reindex(columns=range(width), fill_value="")
    id_index = _find_id_column(header, table)
    table = table.set_index(id_index).set_axis(header[:id_index] + header[id_index + 1 :], axis=1)
    for name, cells in table.items():
        if normalize_column_name(name) in RANK_PREFIXES and (cells == name).all():
            raise ValueError(
                f"every row has the cell {name!r}, so ranks and names are mixed in its columns. "
                "Expected a column named Taxon, or one for each rank."
            )
    return extract_lineages(table)


def _rejoin_cells(cells: list[str], delimiter: str) -> str:
    """Undo the splitting of an unquoted lineage that contains the delimiter."""
    return delimiter.join(cells).rstrip(delimiter)


def _lacks_row_name_column(header: list[str], records: list[list[str]]) -> bool:
    """Return whether the header is one cell short, as R's `write_html.table` writes it."""
    if not header[0] or any(len(row) != len(header) + 1 for row in records[:_SAMPLE_SIZE]):
        return False
    if not any(map(is_id_column, header)) and is_taxonomy_column(header[0]):
        return True
    # Otherwise the extra cell may be the last: choose by where the lineages start.
    table = _build_table(records[:_SAMPLE_SIZE])
    indices = [index for index, name in enumerate(header) if is_taxonomy_column(name)]
    unshifted, shifted = (
        sum(_count_lineages(table[index + shift]) for index in indices) for shift in (0, 1)
    )
    if shifted != unshifted:
        return shifted > unshifted
    return not _count_lineages(table[indices[0]]) and bool(_count_lineages(table[indices[0] + 1]))


def _find_id_column(header: list[str], table: pd.DataFrame) -> int:
    """Choose a column that is named as ids are; failing that, the first or the only other one."""
    id_indices = [index for index, name in enumerate(header) if is_id_column(name)]
    other_indices = [index for index, name in enumerate(header) if not is_taxonomy_column(name)]
    unique_indices = [
        index for index in other_indices if table[index][table[index] != ""].is_unique
    ]
    is_row_number = list(table[0]) == [str(row_number) for row_number in range(1, len(table) + 1)]
    if 0 in unique_indices and not is_row_number and not header[0].startswith("Unnamed"):
        # A `tax_id` beside accessions identifies the taxon, not the sequence.
        id_indices = [
            index for index in id_indices if normalize_column_name(header[index]) != "taxid"
        ] or [0]
    if id_indices:
        return id_indices[0]
    if 0 in other_indices or len(unique_indices) == 1:
        return 0 if 0 in other_indices else unique_indices[0]
    raise ValueError(
        f"none of its columns {format_examples(header, 10)} is known to hold the ids. Put the ids "
        "first, or name their column 'Feature ID'."
    )


def _read_unnamed_columns(records: list[list[str]], delimiter: str) -> pd.Series:
    """The first column holds the ids. The others hold one lineage, or one name each."""
    if delimiter == " " and ";" in "".join(records[-1][1:]):
        records = [[row[0], _rejoin_cells(row[1:], delimiter)] for row in records]
    table = _build_table(records)
    if _count_lineages(table[0]) > _count_lineages(table[1]) and table.shape[1] == 2:
        table = table[[1, 0]].set_axis([0, 1], axis=1)
    table = table.set_index(0)
    if _has_sintax_cutoff_column(table):
        return table[3]
    sample = table[1 : _SAMPLE_SIZE + 1] if len(table) > 1 else table  # Row 0 may be a header.
    # Exclude the columns of confidences, counts and SINTAX's strand.
    is_number = [
        any(cells) and all(map(_NUMBER_PATTERN.fullmatch, filter(None, cells)))
        for _, cells in sample.items()
    ]
    is_sintax = table.shape[1] == 3 and sample[2].isin(["+", "-", ""]).all() and is_number[1]
    table = table[[1]] if is_sintax else table.loc[:, [not flag for flag in is_number]]
    sample = sample[table.columns]
    lineage_columns = [
        column for column, cells in sample.items() if cells.str.contains("[;|]").mean() > 0.5
    ]
    if table.shape[1] == 1 or len(lineage_columns) == 1:
        return table[(lineage_columns or table.columns)[0]]
    if not lineage_columns and table.shape[1] and _has_rank_order(sample):
        return pd.Series([join_names(names) for names in table.to_numpy()], table.index, object)
    raise ValueError(
        f"it has no header, and its rows, such as {delimiter.join(records[-1])!r}, do not show "
        "which columns hold the lineage. Add a header that names a column Taxon, or one for each "
        "rank."
    )


def _has_sintax_cutoff_column(table: pd.DataFrame) -> bool:
    """Return whether the columns are SINTAX's prediction, strand and prediction at the cutoff."""
    if table.shape[1] != 3:
        return False
    strands, cutoff_lineages = table[2], table[3]
    return bool(
        strands.isin(["+", "-"]).any()
        and strands.isin(["+", "-", ""]).all()
        and all(map(get_rank_prefix, filter(None, cutoff_lineages)))
    )


def _has_rank_order(table: pd.DataFrame) -> bool:
    """Return whether the names have prefixes, or the domain is in the first or the last column."""
    return any(2 * _count_lineages(table.iloc[:, index]) > len(table) for index in (0, -1))
