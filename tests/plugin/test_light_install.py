"""The default install, which lacks the extra `train`."""

import pytest

from q2_seqembed.core.base import extras
from q2_seqembed.plugin import demo

from ..test_architecture import list_loaded_modules
from .stored_artifacts import load_stored_artifact

TRAINING_LIBRARIES = {"torch", "transformers", "sentence_transformers", "gensim", "tokenizers"}


@pytest.mark.parametrize(
    ("action", "inputs", "library"),
    [
        ("train_kmer_encoder", {}, "torch"),
        ("train_word2vec", {"tokenizer": "tokenizer-bpe"}, "gensim"),
        ("pretrain_transformer", {"tokenizer": "tokenizer-bpe"}, "transformers"),
        ("finetune_transformer", {"encoder": "encoder-kmer"}, "sentence_transformers"),
        ("embed_sequences", {"encoder": "encoder-transformer-bpe"}, "torch"),
    ],
)
def test_missing_library_error_gives_install_command(
    run_action, monkeypatch, action, inputs, library
):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    artifacts = {name: load_stored_artifact(fixture) for name, fixture in inputs.items()}
    with pytest.raises(ImportError, match=rf'^.*{library}.*pip install "q2-seqembed\[train\]"$'):
        run_action(action, sequences=demo.load_reference_sequences(), **artifacts)


@pytest.mark.skipif(not extras.is_installed("torch"), reason="trivially true without torch")
def test_main_actions_import_no_training_library():
    modules = list_loaded_modules("""
import qiime2.sdk
from q2_seqembed.plugin import demo
study = {"table": demo.load_table(), "sequences": demo.load_sequences()}
actions = qiime2.sdk.PluginManager().get_plugin(id="seqembed").actions
metadata = demo.load_metadata()
fitted = actions["classify_samples"](**study, metadata=metadata, label_column="diagnosis")
actions["predict_samples"](fitted.predictor, **study)
actions["classify_taxonomy"](
    query=demo.load_sequences(),
    reference_reads=demo.load_reference_sequences(),
    reference_taxonomy=demo.load_taxonomy(),
)
""")
    assert "numba" in modules
    assert not modules & TRAINING_LIBRARIES
