"""Formats for `qiime tools import`, so that the actions take every reference that Python does."""

from q2_types.feature_data import DNAFASTAFormat, TSVTaxonomyFormat
from qiime2.plugin import Plugin, model

from ..core.search.reference_taxonomy import UNASSIGNED
from ..core.sequences.fasta import read_reference_fasta, write_fasta
from ..core.sequences.taxonomy_file import read_taxonomy_file


class SeqEmbedFASTAFormat(model.BinaryFileFormat):
    """FASTA that may be compressed, aligned or RNA, or have only lineages as its headers."""

    def _validate_(self, level: str) -> None:
        """The transformer parses the whole file, and reports any error."""


class SeqEmbedTaxonomyFormat(model.BinaryFileFormat):
    """Delimited text with ids, and a column of lineages or a column for each rank."""

    def _validate_(self, level: str) -> None:
        """The transformer parses the whole file, and reports any error."""


def register_reference_formats(plugin: Plugin) -> None:
    plugin.register_formats(SeqEmbedFASTAFormat, SeqEmbedTaxonomyFormat)
    plugin.register_transformer(_convert_fasta)
    plugin.register_transformer(_convert_taxonomy)


def _convert_fasta(source: SeqEmbedFASTAFormat) -> DNAFASTAFormat:
    target = DNAFASTAFormat()
    write_fasta(read_reference_fasta(str(source)), str(target))
    return target


def _convert_taxonomy(source: SeqEmbedTaxonomyFormat) -> TSVTaxonomyFormat:
    target = TSVTaxonomyFormat()
    taxa = read_taxonomy_file(str(source)).str.rstrip(";").replace("", UNASSIGNED)
    taxa.to_csv(str(target), sep="\t", header=["Taxon"], index_label="Feature ID")
    return target
