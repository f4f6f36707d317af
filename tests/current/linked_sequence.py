"""For tests only: `FeatureData[LinkedSequence]` of QIIME 2 2026.10, added to Debian's q2-types."""


def register_linked_sequence(feature_data):
    """Add the type and its format to the module `feature_data`, and register them."""
    from q2_types.plugin_setup import plugin
    from qiime2.plugin import SemanticType, model

    class LinkedDNAFASTAFormat(feature_data.FASTAFormat):
        __qualname__ = "LinkedDNAFASTAFormat"
        __module__ = feature_data.__name__

    linked_type = SemanticType("LinkedSequence", variant_of=feature_data.FeatureData.field["type"])
    directory_format = model.SingleFileDirectoryFormat(
        "LinkedDNASequencesDirectoryFormat", "linked-dna-sequences.fasta", LinkedDNAFASTAFormat
    )
    feature_data.LinkedSequence = linked_type
    feature_data.LinkedDNAFASTAFormat = LinkedDNAFASTAFormat
    plugin.register_semantic_types(linked_type)
    plugin.register_formats(LinkedDNAFASTAFormat, directory_format)
    plugin.register_semantic_type_to_format(feature_data.FeatureData[linked_type], directory_format)
