import pytest
import qiime2
from qiime2.sdk import PluginManager
from qiime2.sdk.usage import ExecutionUsage

from q2_seqembed.plugin import demo

from .pages import Report

ACTIONS = PluginManager().get_plugin(id="seqembed").actions
# Like column names, these take their values from the user's metadata.
METADATA_PARAMETERS = {"positive_class", "covariates"}


@pytest.mark.parametrize("name", ACTIONS)
def test_usage_example_runs(name, tmp_path):
    (example,), use = ACTIONS[name].examples.values(), ExecutionUsage()
    example(use)
    for output in ACTIONS[name].signature.outputs:
        result = use.render()[output].value
        if not isinstance(result, qiime2.Visualization):
            for artifact in [result] if isinstance(result, qiime2.Artifact) else result.values():
                artifact.validate("max")
        else:
            report = Report(result, tmp_path)
            assert len(report.get_paragraphs("verdict")) == 1
            assert report.get_links()
            assert all((tmp_path / link).is_file() for link in report.get_links())


@pytest.mark.parametrize("name", ACTIONS)
def test_action_is_documented_and_galaxy_compatible(name):
    action = ACTIONS[name]
    assert action.description
    assert action.citations
    signature = action.signature
    assert all(
        spec.has_description()
        for spec in (*signature.signature_order.values(), *signature.outputs.values())
        if str(spec.qiime_type) != "Visualization"
    )
    for key, spec in signature.parameters.items():
        qiime_type = (
            spec.qiime_type.fields[0] if spec.qiime_type.name == "List" else spec.qiime_type
        )
        if qiime_type.name in {"Int", "Float"}:
            assert qiime_type.predicate.name == "Range", key
        elif (
            qiime_type.name == "Str"
            and not key.endswith("_column")
            and key not in METADATA_PARAMETERS
        ):
            assert qiime_type.predicate.name == "Choices", key
        else:
            assert qiime_type.name in {"Bool", "Metadata", "Str", "Threads"}, key
    # Galaxy omits `threads` from its form, and so passes no value.
    assert "threads" not in signature.parameters or signature.parameters["threads"].has_default()


def test_no_action_is_hidden():
    assert not [name for name in ACTIONS if name.startswith("_")]


def test_action_runs_asynchronously(plugin):
    (tokenizer,) = (
        plugin.actions["train_tokenizer"]
        .asynchronous(demo.load_reference_sequences(), method="kmer")
        .result()
    )
    assert str(tokenizer.type) == "TokenizerModel"
