"""One table, taxonomy and tree from studies of any regions."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..core.base.messages import format_examples
from ..core.encoders.embedding import MIN_PASSING
from ..core.harmonization import harmonize as core
from ..core.harmonization.assignments import Assignments
from ..core.harmonization.merged_table import (
    MergedTable,
    StudyTable,
    broadcast_sequence_sets,
    build_table_names,
    require_unambiguous_feature_ids,
)
from ..core.learning.design import parse_text_column
from ..core.samples.feature_descriptions import describe_features
from ..reports import harmonization as report
from .descriptions import build_sequence_series
from .ids import restore_ids
from .inputs import (
    PathName,
    SequencesLike,
    TableLike,
    TaxonomyLike,
    get_table_ids,
    read_encoder,
    read_reference,
    read_runtime,
    read_stored,
    read_table,
    require_fraction,
)
from .labels import to_metadata_values
from .output_directory import replace_report

if TYPE_CHECKING:
    import skbio

_MAX_DENSE_CELLS = 100_000_000


@dataclass(frozen=True, eq=False)
class Harmonized:
    """What `harmonize` returns.

    Attributes
    ----------
    table : pandas.DataFrame
        Samples, in the order given, by harmonized features. Above 100 million cells it is sparse.
    sequences : pandas.Series
        Each feature's whole reference gene, or its commonest read if no gene is near. Each string
        has a `description`, from which the estimators take the feature's taxon and amplicons.
    taxonomy : pandas.DataFrame
        Each feature's `Taxon`, which is true of its ASVs in every study, `Confidence` and
        `Most Likely Species`.
    tree : skbio.TreeNode
        Rooted, with a tip for every feature.
    assignments : pandas.DataFrame
        For each feature of each table, its harmonized feature, its reference match and its `Taxon`.
    missed : pandas.DataFrame
        A row for each `feature` that a `study` lacks, with the study's region as `missed_by`.
    unresolved : pandas.DataFrame
        A row for each `feature` whose reads a `study` has under the `assigned_feature`.
    """

    _result: core.HarmonizationResult = field(repr=False)
    # Each table's sample ids and feature ids, as they were given.
    _original_ids: dict[str, tuple[pd.Index, pd.Index]] = field(repr=False)

    @cached_property
    def table(self) -> pd.DataFrame:
        counts = self._result.counts
        matrix = counts.matrix if (counts.matrix.data % 1).any() else counts.matrix.astype("int64")
        original_ids = chain.from_iterable(ids for ids, _ in self._original_ids.values())
        sample_ids = restore_ids(counts.samples, original_ids)
        if matrix.shape[0] * matrix.shape[1] > _MAX_DENSE_CELLS:
            return pd.DataFrame.sparse.from_spmatrix(matrix, sample_ids, counts.features)
        return pd.DataFrame(matrix.toarray(), sample_ids, counts.features)

    @cached_property
    def sequences(self) -> pd.Series:
        return build_sequence_series(self._result.sequences)

    @property
    def taxonomy(self) -> pd.DataFrame:
        return self._result.taxonomy

    @cached_property
    def tree(self) -> skbio.TreeNode:
        import skbio

        return skbio.TreeNode.read(io.StringIO(self._result.newick), "newick")

    @cached_property
    def assignments(self) -> pd.DataFrame:
        frame = self._result.assignments.to_frame()
        feature_ids = frame["input_feature"].to_numpy(object, copy=True)
        for name, (_, original_ids) in self._original_ids.items():
            is_in_table = (frame["table"] == name).to_numpy()
            feature_ids[is_in_table] = restore_ids(pd.Index(feature_ids[is_in_table]), original_ids)
        return frame.assign(input_feature=pd.Series(feature_ids, frame.index).infer_objects())

    @property
    def missed(self) -> pd.DataFrame:
        return self._result.assignments.comparison.missed

    @property
    def unresolved(self) -> pd.DataFrame:
        return self._result.assignments.comparison.unresolved

    def write_report(self, folder: PathName) -> None:
        """Write the report into the directory `folder`, and open its `index.html` to read it.

        An earlier report there is replaced. A file of your own is never overwritten.
        """
        replace_report(partial(report.write_report, self._result.assignments), Path(folder))

    def save(self, output_directory: PathName) -> None:
        """Store the assignments in a new or empty directory, to pass as `previous` later."""
        if any(Path(output_directory).glob("*")):
            raise FileExistsError(
                f"output_directory {str(output_directory)!r} is not empty. Pass a new or empty "
                "directory."
            )
        self._result.assignments.save(Path(output_directory))


def harmonize(
    tables: TableLike | Sequence[TableLike] | Mapping[str, TableLike],
    sequences: SequencesLike | Sequence[SequencesLike | None] | None = None,
    reference_reads: SequencesLike | None = None,
    reference_taxonomy: TaxonomyLike | None = None,
    *,
    studies: pd.Series | Mapping[Any, Any] | None = None,
    previous: Harmonized | PathName | None = None,
    reference: PathName | None = None,
    encoder: PathName | None = None,
    min_passing: float = MIN_PASSING,
    seed: int = 0,
    threads: int = 0,
    device: str = "auto",
) -> Harmonized:
    """Combine studies of any regions of the gene into one table, with names and a tree.

    Each input feature goes whole to one harmonized feature, so no read is lost. A feature never
    merges ASVs that a region clearly separates. Primer bias and batch effects stay.

    Parameters
    ----------
    tables : list or dict of tables, or one table
        Each is a `pandas.DataFrame` of samples by features, or a `biom.Table`, and holds counts or
        relative abundances. A dict's keys name the tables. No sample id may be in two of them.
    sequences : list, optional
        For each table, in order, its sequences by id: a dict, a Series or the path of a FASTA file.
        One of those alone serves all tables, unless they share ids such as `ASV_1`. Leave it out if
        the features are named by sequence. A dict of them goes by the tables' names.
    reference_reads : dict, pandas.Series or path, optional
        Your own reference genes. Without them, the bundled 16S reference is used.
    reference_taxonomy : dict, pandas.Series, pandas.DataFrame or path, optional
        Their lineages by id.
    studies : pandas.Series or dict, optional
        Each sample's study, by sample id. Without it, each table is one study.
    previous : Harmonized or path, optional
        An earlier result, the directory that its `save` wrote, or an `assignments.qza`. The tables
        then join its features, none of which is merged, split or renamed. `table` has only the new
        samples, and the other results cover the earlier features too.
    reference : path, optional
        In place of your reference's reads and taxonomy, what `prepare-reference` made of them.
    encoder : path, optional
        The folder or `.qza` of an encoder for your marker. Leave it out for 16S.
    min_passing : float
        Stop if a smaller share of a table's sequences is the encoder's marker.
    seed : int
        Seeds the trials by which confidence is learned for your own reference.
    threads : int
        The processor cores to use; 0 is all of them.
    device : str
        Where to compute; `auto` takes a GPU only if that is faster.

    Returns
    -------
    Harmonized
        With `table`, `sequences`, `taxonomy`, `tree`, `assignments`, `missed`, `unresolved`,
        `write_report` and `save`.

    Examples
    --------
    >>> from q2_seqembed import harmonize, load_demo
    >>> v4, _ = load_demo("v4")
    >>> v12, _ = load_demo("v12")
    >>> result = harmonize([v4, v12])
    >>> result.table.sum(axis=1).tolist() == [*v4.sum(axis=1), *v12.sum(axis=1)]
    True
    >>> sorted(set(result.assignments["region"]))
    ['V1-V2', 'V4']
    """
    require_fraction("min_passing", min_passing)
    runtime, loaded_encoder = read_runtime(threads, device), read_encoder(encoder)
    previous_assignments = _read_previous(previous)
    tables = _name_tables(tables, previous_assignments.table_count if previous_assignments else 0)
    merged = MergedTable.from_tables(
        _read_tables(tables, sequences),
        _read_studies(studies),
        loaded_encoder,
        min_passing,
        runtime,
    )
    loaded_reference = read_reference(
        reference, reference_reads, reference_taxonomy, loaded_encoder, min_passing, runtime, seed
    )
    result = core.harmonize(merged, loaded_reference, loaded_encoder, runtime, previous_assignments)
    # A table is renamed if a previous one has its name.
    table_names = result.assignments.inputs["table"].unique()[-len(tables) :]
    original_ids = dict(zip(table_names, map(get_table_ids, tables.values()), strict=True))
    return Harmonized(replace(result, sequences=describe_features(result)), original_ids)


def _read_previous(previous: Harmonized | PathName | None) -> Assignments | None:
    if isinstance(previous, Harmonized):
        return previous._result.assignments
    if previous is not None and not isinstance(previous, str | PathLike):
        raise TypeError(
            f"previous is a {type(previous).__name__}. Expected the result of harmonize, the "
            "directory that its save wrote, or the path of an assignments.qza."
        )
    return None if previous is None else read_stored(Assignments, previous)


def _name_tables(tables: Any, previous_count: int) -> Mapping[str, TableLike]:
    if isinstance(tables, Mapping):
        return tables
    table_list = list(tables) if isinstance(tables, list | tuple) else [tables]
    return dict(zip(build_table_names(len(table_list), previous_count), table_list, strict=True))


def _read_tables(tables: Mapping[str, TableLike], sequences: Any) -> list[StudyTable]:
    if isinstance(sequences, Mapping) and sequences.keys() <= tables.keys():
        sequences = [sequences.get(name) for name in tables]
    if isinstance(sequences, str | PathLike | Mapping | pd.Series) or sequences is None:
        sequences = [sequences]
    sequence_sets, study_tables = list(sequences), []
    for name, sequence_set in zip(
        tables, broadcast_sequence_sets(sequence_sets, len(tables)), strict=True
    ):
        try:
            study_tables.append(StudyTable(str(name), *read_table(tables[name], sequence_set)))
        except ValueError as error:
            raise ValueError(f"In {name}: {error}") from None
    if len(sequence_sets) == 1 and sequence_sets[0] is not None:
        require_unambiguous_feature_ids(study_tables)
    return study_tables


def _read_studies(studies: pd.Series | Mapping[Any, Any] | None) -> pd.Series | None:
    if studies is None:
        return None
    if not isinstance(studies, Mapping | pd.Series):
        raise TypeError(
            f"studies is a {type(studies).__name__}. Expected a Series or a dict from sample id to "
            "study, such as one column of the metadata."
        )
    series = pd.Series(studies)
    sample_studies = pd.Series(
        to_metadata_values(series), series.index.map(str), name="studies"
    ).dropna()
    if sample_studies.index.has_duplicates:
        duplicate_ids = sample_studies.index[sample_studies.index.duplicated()].unique()
        raise ValueError(
            f"studies has {format_examples(duplicate_ids)} twice. Name each sample's study once."
        )
    return parse_text_column(sample_studies)
