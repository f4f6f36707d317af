"""One count table, taxonomy and tree from studies of any regions."""

from pathlib import Path
from typing import Any

import biom
import pandas as pd
import qiime2
from q2_types.feature_data import DNAFASTAFormat, FeatureData, Sequence
from q2_types.feature_table import FeatureTable, Frequency
from q2_types.tree import NewickFormat, Phylogeny, Rooted
from qiime2.plugin import List, Metadata, Str, Visualization

from ...core.base.runtime import Runtime
from ...core.encoders.embedding import MIN_PASSING
from ...core.encoders.encoder import Encoder
from ...core.harmonization.assignments import Assignments
from ...core.harmonization.harmonize import harmonize
from ...core.harmonization.merged_table import (
    MergedTable,
    StudyTable,
    broadcast_sequence_sets,
    build_table_names,
    require_unambiguous_feature_ids,
)
from ...core.learning.design import parse_text_column, require_columns
from ...core.samples.feature_descriptions import describe_features
from ...core.search.reference import Reference
from ...core.sequences.counts import Counts
from ...core.sequences.fasta import write_fasta
from ...core.sequences.packed import Sequences
from ...reports import harmonization as report
from .. import examples, types
from .. import parameters as shared
from ..compat import Reads
from ..registration import ActionRegistry, ArgumentSpec
from .search import PREPARED_REFERENCE, REFERENCE_READS, REFERENCE_TAXONOMY

registry = ActionRegistry()

_ASSIGNMENTS = ArgumentSpec(
    types.HarmonizationAssignments,
    "For each feature of each table: its region, its reference gene, its own taxon, and its "
    "harmonized feature. Keep it to add a study later.",
)
_INPUTS = {
    "tables": ArgumentSpec(
        List[FeatureTable[Frequency]],
        "The feature table of each study. No sample id may be in two of them.",
    ),
    "sequences": ArgumentSpec(
        List[Reads],
        "The representative sequences of each table, in the same order; or one set for all, if "
        "the feature ids are hashes, as DADA2 and Deblur give. They may be from any region and on "
        "either strand, with or without primers.",
    ),
    "reference_reads": REFERENCE_READS,
    "reference_taxonomy": REFERENCE_TAXONOMY,
    "reference": PREPARED_REFERENCE,
    "encoder": shared.ENCODER,
    "previous_assignments": ArgumentSpec(
        types.HarmonizationAssignments,
        "The assignments of an earlier run, to add these studies to its features. Its tables are "
        "not needed, and none of its features is merged, split or renamed. The table then has only "
        "the new samples: combine it with the earlier one by `feature-table merge`.",
    ),
}
_PARAMETERS = {
    "metadata": ArgumentSpec(
        Metadata, "The metadata that holds study_column. Nothing else in it is used."
    ),
    "study_column": ArgumentSpec(
        Str, "The column that names each sample's study. Without it, each table is one study."
    ),
    **shared.MIN_PASSING,
    **shared.SEED,
    **shared.RUNTIME,
}
_OUTPUTS = {
    "harmonized_table": ArgumentSpec(
        FeatureTable[Frequency], "Every sample's reads, in features that all regions share."
    ),
    "harmonized_sequences": ArgumentSpec(
        FeatureData[Sequence],
        "Each feature's whole reference gene, or its commonest read if no gene is near.",
    ),
    "taxonomy": ArgumentSpec(
        shared.TAXONOMY, "Each feature's lineage, which is true of its ASVs in every study."
    ),
    "tree": ArgumentSpec(Phylogeny[Rooted], "A tree of the features, for UniFrac and Faith's PD."),
    "assignments": _ASSIGNMENTS,
}
_CITATIONS = ["manuele2021", "mcdonald2012"]


@registry.register_pipeline(
    name="Combine studies of any 16S regions into one table, with names and a tree",
    description="Merge the feature tables of several studies so that an organism is one feature, "
    "whichever primers read it. The result goes straight into bar plots, diversity, differential "
    "abundance and classifiers. Regions are found from the reads, a reference is bundled, and no "
    "read is lost. A feature never merges ASVs that a region clearly separates, and a later study "
    "can join the features. Primer bias stays, and the report names the taxa that a study lacks.",
    inputs=_INPUTS,
    parameters=_PARAMETERS,
    outputs={
        **_OUTPUTS,
        "report": ArgumentSpec(
            Visualization, "Read this first: whether the studies can be compared, and in what."
        ),
    },
    citations=_CITATIONS,
    example=examples.harmonize_studies,
)
def harmonize_studies(
    ctx: Any,
    tables: list[qiime2.Artifact],
    sequences: list[qiime2.Artifact],
    reference_reads: qiime2.Artifact | None = None,
    reference_taxonomy: qiime2.Artifact | None = None,
    reference: qiime2.Artifact | None = None,
    encoder: qiime2.Artifact | None = None,
    previous_assignments: qiime2.Artifact | None = None,
    metadata: qiime2.Metadata | None = None,
    study_column: str | None = None,
    min_passing: float = MIN_PASSING,
    seed: int = 0,
    threads: int = 0,
    device: str = "auto",
) -> tuple[Any, ...]:
    results = ctx.get_action("seqembed", "harmonize_tables")(
        tables=tables,
        sequences=sequences,
        reference_reads=reference_reads,
        reference_taxonomy=reference_taxonomy,
        reference=reference,
        encoder=encoder,
        previous_assignments=previous_assignments,
        metadata=metadata,
        study_column=study_column,
        min_passing=min_passing,
        seed=seed,
        threads=threads,
        device=device,
    )
    *data, assignments = results
    (visualization,) = ctx.get_action("seqembed", "summarize_harmonization")(
        assignments=assignments
    )
    return *data, assignments, visualization


@registry.register_method(
    name="Combine studies, without the report (a step of harmonize-studies)",
    description="The first step of harmonize-studies, which is the action to start with.",
    inputs=_INPUTS,
    parameters=_PARAMETERS,
    outputs=_OUTPUTS,
    citations=_CITATIONS,
    example=examples.harmonize_tables,
)
def harmonize_tables(
    tables: list[Counts],
    sequences: list[Sequences],
    reference_reads: Sequences | None = None,
    reference_taxonomy: pd.Series | None = None,
    reference: Reference | None = None,
    encoder: Encoder | None = None,
    previous_assignments: Assignments | None = None,
    metadata: qiime2.Metadata | None = None,
    study_column: str | None = None,
    min_passing: float = MIN_PASSING,
    seed: int = 0,
    threads: int = 0,
    device: str = "auto",
) -> tuple[biom.Table, DNAFASTAFormat, pd.DataFrame, NewickFormat, Assignments]:
    runtime, encoder = Runtime(threads, device), Encoder.get_or_bundled(encoder)
    sequence_sets = broadcast_sequence_sets(sequences, len(tables))
    previous_count = previous_assignments.table_count if previous_assignments else 0
    table_names = build_table_names(len(tables), previous_count)
    study_tables = list(map(StudyTable, table_names, tables, sequence_sets))
    if len(sequences) == 1:
        require_unambiguous_feature_ids(study_tables)
    studies = _read_studies(metadata, study_column)
    merged = MergedTable.from_tables(study_tables, studies, encoder, min_passing, runtime)
    reference = Reference.from_inputs(
        reference, reference_reads, reference_taxonomy, encoder, min_passing, runtime, seed
    )
    result = harmonize(merged, reference, encoder, runtime, previous_assignments)
    counts, fasta, newick = result.counts, DNAFASTAFormat(), NewickFormat()
    write_fasta(describe_features(result), str(fasta))
    Path(str(newick)).write_text(result.newick, encoding="utf-8")
    table = biom.Table(counts.matrix.T, list(counts.features), list(counts.samples))
    return table, fasta, result.taxonomy, newick, result.assignments


@registry.register_visualizer(
    name="Report on combined studies (a step of harmonize-studies)",
    description="The second step of harmonize-studies: whether the studies can be compared, their "
    "regions, their impurity, the taxa that a study lacks, and an ordination.",
    inputs={"assignments": _ASSIGNMENTS},
    parameters={},
    citations=_CITATIONS,
    example=examples.summarize_harmonization,
)
def summarize_harmonization(output_dir: str, assignments: Assignments) -> None:
    report.write_report(assignments, output_dir)


def _read_studies(metadata: qiime2.Metadata | None, column: str | None) -> pd.Series | None:
    if metadata is None and column is None:
        return None
    if metadata is None or column is None:
        raise ValueError(
            "metadata and study_column go together, and only one was given. Pass both, or neither: "
            "each table then counts as one study."
        )
    frame = metadata.to_dataframe()
    require_columns(frame, column)
    return parse_text_column(frame[column].dropna())
