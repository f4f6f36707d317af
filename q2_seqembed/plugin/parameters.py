"""The inputs and parameters that several actions share."""

from q2_types.feature_data import FeatureData, Sequence, Taxonomy
from q2_types.feature_table import FeatureTable, Frequency
from qiime2.plugin import Choices, Float, Metadata, Range, Str

from ..core.base.devices import DEVICES
from ..core.base.settings import Settings
from .compat import Reads, Threads
from .registration import ArgumentSpec, build_parameter_specs
from .types import SampleEmbeddings, SequenceEmbeddings, SequenceEncoder, TokenizerModel

FRACTION = Float % Range(0, 1, inclusive_end=True)

TABLE = ArgumentSpec(
    FeatureTable[Frequency], "The read count of each feature (ASV or OTU) in each sample."
)
SEQUENCES = ArgumentSpec(
    Reads,
    "The representative sequences: one for every feature, from any region of the gene and on "
    "either strand.",
)
TRAINING_SEQUENCES = ArgumentSpec(
    FeatureData[Sequence],
    "Sequences of the marker gene to learn from. A reference database of whole genes is best, "
    "since reads from different regions meet only through genes that span both.",
)
ENCODER = ArgumentSpec(
    SequenceEncoder,
    "For a marker gene other than 16S, such as ITS: an encoder, as from train-kmer-encoder. Leave "
    "it out for 16S: one is bundled.",
)
ANY_SEQUENCES = ArgumentSpec(Reads, "Any DNA sequences.")
ANY_EMBEDDINGS = ArgumentSpec(
    SequenceEmbeddings | SampleEmbeddings, "The result of embed-sequences or embed-samples."
)
TAXONOMY = FeatureData[Taxonomy]
TOKENIZER = ArgumentSpec(TokenizerModel, "A tokenizer from train-tokenizer.")

SEED = build_parameter_specs(Settings)
THREADS = {"threads": ArgumentSpec(Threads, "The processor cores to use; 0 is all of them.")}
RUNTIME = {
    **THREADS,
    "device": ArgumentSpec(
        Str % Choices(list(DEVICES)),
        "Where to compute. auto takes an NVIDIA GPU (cuda) if one works and the job is large "
        "enough to gain; mps is an Apple GPU.",
    ),
}
MIN_PASSING = {
    "min_passing": ArgumentSpec(
        FRACTION,
        "Stop if less than this fraction of the sequences is the marker gene (16S, or your "
        "encoder's). Lower it for samples that are nearly all host DNA.",
    )
}
LABELS = {
    "metadata": ArgumentSpec(Metadata, "The metadata that holds the labels."),
    "label_column": ArgumentSpec(
        Str, "The metadata column to predict. Rows where it is empty are left out."
    ),
}
METADATA_COLUMNS = {
    **LABELS,
    "subject_column": ArgumentSpec(
        Str,
        "The column that names the person, animal or site that each sample is from. Give it "
        "whenever one has several samples, or the scores will be too high.",
    ),
    "study_column": ArgumentSpec(
        Str,
        "The column that names each sample's study. Each study is then left out in turn, which "
        "shows how the model does on a new one.",
    ),
}
