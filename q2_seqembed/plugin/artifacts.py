"""Registration of the artifact classes, and the transformers between formats and views."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import qiime2
from q2_types.feature_data import FeatureData
from q2_types.feature_table import BIOMV210Format
from q2_types.sample_data import SampleData
from qiime2.plugin import Plugin
from scipy import sparse

from ..core.base.storage import Stored
from ..core.encoders.encoder import Encoder
from ..core.encoders.model_directory import export_model_directory, import_model_directory
from ..core.sequences.counts import Counts
from ..core.sequences.fasta import read_fasta
from ..core.sequences.packed import Sequences
from . import formats, types
from .compat import READ_FORMATS

_ARTIFACT_CLASSES = [
    (
        types.TokenizerModel,
        formats.SeqEmbedTokenizerDirFmt,
        "A frozen vocabulary of DNA tokens: k-mers, or pieces learned by BPE or unigram.",
    ),
    (
        types.SequenceEncoder,
        formats.SeqEmbedEncoderDirFmt,
        "A model that turns sequences of one marker gene into vectors, with its marker screen, "
        "its landmarks and the record of its training.",
    ),
    (
        types.SequenceEmbeddings,
        formats.SeqEmbedSequenceEmbeddingsDirFmt,
        "A unit vector for each sequence, with its strand, or the reason why it has none.",
    ),
    (
        types.SampleEmbeddings,
        formats.SeqEmbedSampleEmbeddingsDirFmt,
        "A vector for each sample, with its depth and the share of its reads that were embedded.",
    ),
    (
        types.SamplePredictor,
        formats.SeqEmbedSamplePredictorDirFmt,
        "A fitted model of samples, with all that it needs to predict and explain a new study.",
    ),
    (
        SampleData[types.EmbeddingPredictions],
        formats.SeqEmbedPredictionsDirFmt,
        "A prediction for each sample, with the probability of each class.",
    ),
    (
        types.SequencePredictor,
        formats.SeqEmbedSequencePredictorDirFmt,
        "A fitted token-count or kernel classifier of sequences.",
    ),
    (
        FeatureData[types.EmbeddingPredictions],
        formats.SeqEmbedPredictionsDirFmt,
        "A prediction for each sequence, with the probability of each class.",
    ),
    (
        types.TaxonomyReference,
        formats.SeqEmbedReferenceDirFmt,
        "Reference genes with their lineages and a model of confidence, ready to name reads.",
    ),
    (
        types.HarmonizationAssignments,
        formats.SeqEmbedAssignmentsDirFmt,
        "Where each feature of several studies went when they were harmonized, and how far the "
        "studies can be compared.",
    ),
]
_MODEL_DIRECTORY_FORMAT = formats.SeqEmbedSentenceTransformerDirFmt


def register_artifact_classes(plugin: Plugin) -> None:
    directory_formats = list(
        dict.fromkeys(directory_format for _, directory_format, _ in _ARTIFACT_CLASSES)
    )
    plugin.register_semantic_types(*types.SEMANTIC_TYPES)
    plugin.register_formats(formats.SeqEmbedFileFormat, _MODEL_DIRECTORY_FORMAT, *directory_formats)
    for semantic_type, directory_format, description in _ARTIFACT_CLASSES:
        plugin.register_artifact_class(semantic_type, directory_format, description=description)
    for directory_format in directory_formats:
        _register_stored_transformers(plugin, directory_format)
    for fasta_format in READ_FORMATS:
        _register_transformer(plugin, fasta_format, Sequences, lambda file: read_fasta(str(file)))
    _register_transformer(plugin, BIOMV210Format, Counts, _read_counts)
    _register_transformer(
        plugin, _MODEL_DIRECTORY_FORMAT, formats.SeqEmbedEncoderDirFmt, _import_encoder
    )
    _register_transformer(
        plugin, formats.SeqEmbedEncoderDirFmt, _MODEL_DIRECTORY_FORMAT, _export_encoder
    )


def _register_stored_transformers(
    plugin: Plugin, directory_format: type[formats.SeqEmbedDirFmt]
) -> None:
    """Register the transformers between `directory_format` and the views of its stored class."""

    def write_stored(stored_object: Stored) -> formats.SeqEmbedDirFmt:
        directory = directory_format()
        stored_object.save(str(directory))
        return directory

    def read_stored(directory: formats.SeqEmbedDirFmt) -> Any:
        return directory_format.stored_class.load(str(directory))

    _register_transformer(plugin, directory_format.stored_class, directory_format, write_stored)
    _register_transformer(plugin, directory_format, directory_format.stored_class, read_stored)
    _register_transformer(plugin, directory_format, Stored, read_stored)
    if hasattr(directory_format.stored_class, "to_frame"):
        _register_transformer(
            plugin,
            directory_format,
            pd.DataFrame,
            lambda directory: read_stored(directory).to_frame(),
        )
        _register_transformer(
            plugin,
            directory_format,
            qiime2.Metadata,
            lambda directory: _to_metadata(read_stored(directory).to_frame()),
        )


def _register_transformer(
    plugin: Plugin, source_type: type, view_type: type, convert: Callable[[Any], Any]
) -> None:
    """Register `convert` as the transformer from `source_type` to `view_type`."""

    def transform(data: Any) -> Any:
        return convert(data)

    transform.__annotations__ = {"data": source_type, "return": view_type}
    plugin.register_transformer(transform)


def _to_metadata(frame: pd.DataFrame) -> qiime2.Metadata:
    float_dtypes = {name: float for name, dtype in frame.dtypes.items() if dtype == "float32"}
    return qiime2.Metadata(
        frame.astype(float if len(float_dtypes) == frame.shape[1] else float_dtypes)
    )


def _read_counts(file: BIOMV210Format) -> Counts:
    # Read the HDF5 file directly: Debian's biom cannot read non-ASCII ids.
    with file.open() as table:
        sample_ids, feature_ids = (
            [name.decode() for name in table[f"{axis}/ids"][:]]
            for axis in ("sample", "observation")
        )
        arrays = tuple(table[f"sample/matrix/{name}"][:] for name in ("data", "indices", "indptr"))
    matrix = sparse.csr_matrix(arrays, shape=(len(sample_ids), len(feature_ids)))
    matrix.check_format()
    return Counts.from_matrix(matrix, sample_ids, feature_ids)


def _import_encoder(source: formats.SeqEmbedSentenceTransformerDirFmt) -> formats.SeqEmbedDirFmt:
    directory = formats.SeqEmbedEncoderDirFmt()
    import_model_directory(str(source)).save(str(directory))
    return directory


def _export_encoder(source: formats.SeqEmbedDirFmt) -> formats.SeqEmbedSentenceTransformerDirFmt:
    directory = _MODEL_DIRECTORY_FORMAT()
    export_model_directory(Encoder.load(str(source)), str(directory))
    return directory
