"""The directory formats, one for each `Stored` class."""

from pathlib import Path
from typing import ClassVar

from qiime2.plugin import ValidationError, model

from ..core.base.storage import Stored, read_manifest
from ..core.encoders.embedding import SequenceEmbeddings
from ..core.encoders.encoder import Encoder
from ..core.encoders.model_directory import reject_executable_files
from ..core.harmonization.assignments import Assignments
from ..core.learning.predictions import Predictions
from ..core.samples.embedding.embeddings import SampleEmbeddings
from ..core.samples.prediction.predictor import SamplePredictor
from ..core.search.reference import Reference
from ..core.sequence_classifiers.predictor import SequencePredictor
from ..core.tokenizers.tokenizer import Tokenizer


class SeqEmbedFileFormat(model.BinaryFileFormat):
    def _validate_(self, level: str) -> None:
        """Do nothing: the directory format validates each file against the manifest."""


class SeqEmbedDirFmt(model.DirectoryFormat):
    stored_class: ClassVar[type[Stored]]

    files = model.FileCollection(r".+\.(json|npy|tsv|model)", format=SeqEmbedFileFormat)

    @files.set_path_maker
    def _make_path(self, name: str) -> str:
        return name

    def _validate_(self, level: str) -> None:
        try:
            if level == "min":
                read_manifest(Path(str(self)), self.stored_class.kind)
            else:
                self.stored_class.load(str(self))
        except ValueError as error:
            raise ValidationError(str(error)) from error


class SeqEmbedTokenizerDirFmt(SeqEmbedDirFmt):
    stored_class = Tokenizer


class SeqEmbedEncoderDirFmt(SeqEmbedDirFmt):
    stored_class = Encoder


class SeqEmbedSequenceEmbeddingsDirFmt(SeqEmbedDirFmt):
    stored_class = SequenceEmbeddings


class SeqEmbedSampleEmbeddingsDirFmt(SeqEmbedDirFmt):
    stored_class = SampleEmbeddings


class SeqEmbedSamplePredictorDirFmt(SeqEmbedDirFmt):
    stored_class = SamplePredictor


class SeqEmbedSequencePredictorDirFmt(SeqEmbedDirFmt):
    stored_class = SequencePredictor


class SeqEmbedReferenceDirFmt(SeqEmbedDirFmt):
    stored_class = Reference


class SeqEmbedAssignmentsDirFmt(SeqEmbedDirFmt):
    stored_class = Assignments


class SeqEmbedPredictionsDirFmt(SeqEmbedDirFmt):
    stored_class = Predictions


class SeqEmbedSentenceTransformerDirFmt(model.DirectoryFormat):
    """A model directory in the layout of sentence-transformers."""

    files = model.FileCollection(r".+", format=SeqEmbedFileFormat)

    @files.set_path_maker
    def _make_path(self, name: str) -> str:
        return name

    def _validate_(self, level: str) -> None:
        try:
            reject_executable_files(Path(str(self)))
        except ValueError as error:
            raise ValidationError(str(error)) from error
