"""The plugin, as QIIME 2 discovers it."""

from qiime2.plugin import Plugin

from . import __version__
from .plugin import artifacts, compat, reference_formats
from .plugin.actions import (
    distances,
    embedding,
    encoders,
    evaluation,
    explanation,
    harmonization,
    inspection,
    pipelines,
    sample_models,
    search,
    sequence_models,
    tokenizers,
)
from .plugin.registration import CITATIONS

plugin = Plugin(
    name="seqembed",
    version=__version__,
    website="https://library.qiime2.org",
    package="q2_seqembed",
    short_description="Combine 16S studies, name their reads, and predict from them.",
    description="Works with 16S reads from any region of the gene, with nothing to download or "
    "train. To combine several studies into one table, run harmonize-studies. To name reads, run "
    "classify-taxonomy. To predict a class or a quantity, run classify-samples or regress-samples, "
    "and apply the model to a new study with predict-samples. The other actions are steps of "
    "these, or are for searching, other marker genes and other DNA.",
    citations=[CITATIONS["manuele2021"]],
)

artifacts.register_artifact_classes(plugin)
reference_formats.register_reference_formats(plugin)
for action_registry in (
    harmonization.registry,
    pipelines.registry,
    embedding.registry,
    sample_models.registry,
    evaluation.registry,
    explanation.registry,
    inspection.registry,
    distances.registry,
    search.registry,
    tokenizers.registry,
    encoders.registry,
    sequence_models.registry,
):
    action_registry.add_to_plugin(plugin)

if compat.SUPPORTS_PARALLEL:
    from .plugin.actions import partitions

    partitions.registry.add_to_plugin(plugin)
