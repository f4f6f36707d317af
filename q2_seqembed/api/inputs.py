"""Conversion of Python objects and paths to the core's tables, sequences, lineages and models."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype
from scipy import sparse

from ..core.base.messages import format_examples
from ..core.base.runtime import Runtime
from ..core.base.storage import Stored
from ..core.encoders.encoder import Encoder
from ..core.search.reference import Reference
from ..core.sequences.counts import Counts
from ..core.sequences.fasta import read_fasta, read_reference_fasta
from ..core.sequences.packed import ALPHABET, Sequences
from ..core.sequences.taxonomy_file import read_taxonomy_file
from ..core.sequences.taxonomy_table import extract_lineages, index_by_text_ids, is_id_column
from .descriptions import get_descriptions

if TYPE_CHECKING:
    import biom

PathName: TypeAlias = "str | PathLike[str]"
TableLike: TypeAlias = "pd.DataFrame | biom.Table"
SequencesLike: TypeAlias = "Mapping[Any, Any] | pd.Series | Iterable[str] | PathName"
TaxonomyLike: TypeAlias = "Mapping[Any, str] | pd.Series | pd.DataFrame | PathName"

StoredT = TypeVar("StoredT", bound=Stored)

_DNA_PATTERN = re.compile(f"[{ALPHABET}U .-]{{20,}}", re.IGNORECASE)


def read_table(
    table: TableLike, sequences: SequencesLike | None = None
) -> tuple[Counts, Sequences]:
    """Return the counts of `table`, with string ids, and the sequences of its features."""
    matrix, sample_ids, feature_ids = unpack_table(table)
    return read_counts(matrix, _to_unique_string_ids(sample_ids, "Sample"), feature_ids, sequences)


def unpack_table(table: TableLike) -> tuple[sparse.spmatrix, pd.Index, pd.Index]:
    """Return the (samples, features) matrix, and the original sample ids and feature ids."""
    sample_ids, feature_ids = get_table_ids(table)
    matrix = _to_sparse_matrix(table) if isinstance(table, pd.DataFrame) else table.matrix_data.T
    return matrix, sample_ids, feature_ids


def get_table_ids(table: TableLike) -> tuple[pd.Index, pd.Index]:
    """Return the sample ids and the feature ids, with the types that they were given in."""
    if isinstance(table, pd.DataFrame):
        return table.index, table.columns
    # Duck typing, since importing biom takes a second.
    if hasattr(table, "matrix_data"):
        return pd.Index(table.ids()), pd.Index(table.ids("observation"))
    raise TypeError(
        f"The table is a {type(table).__name__}. Expected a pandas DataFrame of samples by "
        "features, or a biom.Table: the feature ids identify the sequences."
    )


def read_counts(
    matrix: sparse.spmatrix,
    sample_ids: pd.Index,
    feature_ids: pd.Index,
    sequences: SequencesLike | None,
) -> tuple[Counts, Sequences]:
    """As `read_table`, from the results of `unpack_table`. `sample_ids` are unique strings."""
    counts = Counts.from_matrix(matrix, sample_ids, _to_unique_string_ids(feature_ids, "Feature"))
    if sequences is not None:
        parsed_sequences = read_sequences(sequences)
        if counts.features.isin(parsed_sequences.ids).any() or not _are_sequences(counts.features):
            return counts, counts.select_feature_sequences(parsed_sequences)
    if _are_sequences(counts.features):
        return counts, read_sequences(counts.features)
    if _are_sequences(counts.samples):
        raise ValueError(
            "The table is transposed: its rows are named by sequences. Expected a row for each "
            "sample, so pass `table.T`."
        )
    raise ValueError(
        f"The table's features have names such as {format_examples(counts.features)}, which are "
        "not sequences. Pass sequences=, as a dict, a Series or the path of a FASTA file."
    )


def read_sequences(
    sequences: SequencesLike,
    read_file: Callable[[Path], Sequences] = read_fasta,
    parameter_name: str = "sequences",
) -> Sequences:
    """Read a FASTA path, a mapping or Series by id, or a list of strings that are their own ids.

    Errors refer to `sequences` as `parameter_name`.
    """
    if isinstance(sequences, str) and _DNA_PATTERN.fullmatch(sequences):
        sequences = [sequences]
    if isinstance(sequences, str | PathLike):
        return read_file(Path(sequences))
    if isinstance(sequences, pd.DataFrame) or not isinstance(sequences, Iterable):
        raise TypeError(
            f"{parameter_name} is a {type(sequences).__name__}. Expected a dict or a Series from "
            "id to sequence, a list of sequences, or the path of a FASTA file."
        )
    if not isinstance(sequences, Mapping | pd.Series):
        sequences = {str(sequence): sequence for sequence in sequences}
    packed = Sequences.from_records(
        (str(sequence_id), _to_sequence_bytes(sequence_id, sequence))
        for sequence_id, sequence in sequences.items()
    )
    if not len(packed):
        raise ValueError(
            f"No sequences were given in {parameter_name}. Check the step that made them."
        )
    return replace(packed, descriptions=get_descriptions(sequences))


def read_taxonomy(taxonomy: TaxonomyLike) -> pd.Series:
    """Return lineages by id. A table has a column `Taxon`, or a column for each rank."""
    if isinstance(taxonomy, str | PathLike):
        return read_taxonomy_file(Path(taxonomy))
    if isinstance(taxonomy, pd.DataFrame):
        id_columns = [name for name in taxonomy.columns if is_id_column(name)]
        if id_columns and is_integer_dtype(taxonomy.index) and taxonomy.index.name is None:
            taxonomy = taxonomy.set_index(id_columns[0])  # The index only numbers the rows.
        taxonomy = extract_lineages(taxonomy)
    return index_by_text_ids(pd.Series(taxonomy, dtype=object))


def read_encoder(encoder: Encoder | PathName | None) -> Encoder:
    return Encoder.get_or_bundled(None if encoder is None else read_stored(Encoder, encoder))


def read_reference(
    reference: Reference | PathName | None,
    reference_sequences: SequencesLike | None,
    taxonomy: TaxonomyLike | None,
    encoder: Encoder,
    min_passing: float,
    runtime: Runtime,
    seed: int = 0,
) -> Reference:
    """Return `reference`, or one built from `reference_sequences`, or else the bundled one."""
    read_file = read_reference_fasta if taxonomy is None else read_fasta
    return Reference.from_inputs(
        None if reference is None else read_stored(Reference, reference),
        None
        if reference_sequences is None
        else read_sequences(reference_sequences, read_file, "reference_reads"),
        None if taxonomy is None else read_taxonomy(taxonomy),
        encoder,
        min_passing,
        runtime,
        seed,
    )


def read_stored(stored_class: type[StoredT], source: StoredT | PathName) -> StoredT:
    """Load `source`, a data directory or a `.qza` file. An instance is returned unchanged."""
    if not isinstance(source, str | PathLike):
        if not isinstance(source, stored_class):
            raise TypeError(
                f"The {stored_class.kind} is a {type(source).__name__}. Expected the path of its "
                "directory or of its .qza file."
            )
        return source
    if Path(source).is_dir():
        return stored_class.load(Path(source))
    with open(source, "rb") as file, tempfile.TemporaryDirectory() as temporary_directory:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                archive.extractall(temporary_directory)
        for manifest_path in Path(temporary_directory).glob("*/data/manifest.json"):
            return stored_class.load(manifest_path.parent)
    raise ValueError(
        f"{source} is neither the directory nor the .qza file of a {stored_class.kind}."
    )


def read_runtime(threads: int, device: str = "auto") -> Runtime:
    if threads < 0:
        raise ValueError(f"threads is {threads}. Expected 1 or more, or 0 for all cores.")
    return Runtime(threads, device)


def require_fraction(parameter_name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{parameter_name} is {value}. Expected 0 to 1.")


def _to_sparse_matrix(table: pd.DataFrame) -> sparse.spmatrix:
    dtypes = set(table.dtypes)
    if dtypes and all(
        isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes
    ):
        return table.sparse.to_coo()
    try:
        values = table.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        numeric_columns = table.select_dtypes(["number", "bool"]).columns
        raise ValueError(
            "The table has columns that do not hold numbers: "
            f"{format_examples(table.columns.drop(numeric_columns))}. Make the sample ids its "
            "index, and keep metadata and taxonomy apart from it."
        ) from None
    if np.isnan(values).any():
        raise ValueError(
            "The table has missing values (NaN), for example for sample "
            f"{format_examples(table.index[np.isnan(values).any(axis=1)], 1)}. If they come from "
            "joining tables with different features, make them zeros with `table.fillna(0)`."
        )
    return sparse.csr_matrix(values)


def _to_unique_string_ids(original_ids: pd.Index, axis_name: str) -> pd.Index:
    """Return `original_ids` as strings. Raise ValueError if any is duplicated."""
    ids = pd.Index([str(original_id) for original_id in original_ids], dtype=object)
    if ids.has_duplicates:
        raise ValueError(
            f"{axis_name} ids occur more than once: "
            f"{format_examples(ids[ids.duplicated()].unique())}. Give each its own id."
        )
    return ids


def _are_sequences(ids: pd.Index) -> bool:
    """Return whether most of `ids` are DNA. Parsing later rejects any that is not."""
    sampled_ids = ids[:: len(ids) // 100 + 1]
    dna_count = sum(1 for sampled_id in sampled_ids if _DNA_PATTERN.fullmatch(sampled_id))
    return 2 * dna_count > len(sampled_ids)


def _to_sequence_bytes(sequence_id: object, sequence: object) -> bytes:
    """Return the bytes of a string, or of a scikit-bio or Biopython sequence object."""
    if sequence is None or sequence is pd.NA or isinstance(sequence, float):
        raise ValueError(f"Sequence {str(sequence_id)!r} is missing. Add it, or remove its id.")
    return (
        sequence
        if isinstance(sequence, bytes)
        else str(getattr(sequence, "seq", sequence)).encode()
    )
