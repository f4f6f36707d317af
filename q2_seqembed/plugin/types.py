"""The semantic types."""

from q2_types.feature_data import FeatureData
from q2_types.sample_data import SampleData
from qiime2.plugin import SemanticType

TokenizerModel = SemanticType("TokenizerModel")
SequenceEncoder = SemanticType("SequenceEncoder")
SequenceEmbeddings = SemanticType("SequenceEmbeddings")
SampleEmbeddings = SemanticType("SampleEmbeddings")
SamplePredictor = SemanticType("SamplePredictor")
SequencePredictor = SemanticType("SequencePredictor")
TaxonomyReference = SemanticType("TaxonomyReference")
HarmonizationAssignments = SemanticType("HarmonizationAssignments")
EmbeddingPredictions = SemanticType(
    "EmbeddingPredictions", variant_of=[SampleData.field["type"], FeatureData.field["type"]]
)

SEMANTIC_TYPES = [
    TokenizerModel,
    SequenceEncoder,
    SequenceEmbeddings,
    SampleEmbeddings,
    SamplePredictor,
    SequencePredictor,
    TaxonomyReference,
    HarmonizationAssignments,
    EmbeddingPredictions,
]
