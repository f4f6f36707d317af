"""Import and export of transformer encoders as sentence-transformers model directories."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base.extras import require_train_extra
from ..base.messages import format_examples
from ..base.storage import read_file, require_valid, wrap_read_errors
from ..sequences.packed import Sequences
from .encoder import Encoder
from .transformer import TransformerModel, get_max_input_length

if TYPE_CHECKING:
    import torch
    from sentence_transformers import SentenceTransformer

_SUPPORTED_MODEL_TYPES = ("roberta", "xlm-roberta", "bert")
_UNSAFE_SUFFIXES = {
    ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".py", ".pyc", ".so",
}  # fmt: skip
_CONFIG_KEYS = (
    "model_type", "vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads",
    "intermediate_size", "max_position_embeddings", "type_vocab_size", "layer_norm_eps",
    "pad_token_id", "hidden_dropout_prob", "attention_probs_dropout_prob",
)  # fmt: skip


def require_transformer(encoder: Encoder, operation: str) -> TransformerModel:
    """Return `encoder.model`. If it is no transformer, raise a ValueError naming `operation`."""
    if not isinstance(encoder.model, TransformerModel):
        raise ValueError(
            f"Only a transformer encoder can be {operation}, and this is a {encoder.model.name} "
            "encoder. `qiime seqembed pretrain-transformer` makes one."
        )
    return encoder.model


def export_model_directory(encoder: Encoder, directory: Path | str) -> None:
    """Save the transformer of `encoder` to `directory` in the sentence-transformers format."""
    model = require_transformer(encoder, "exported to sentence-transformers")
    if model.k:
        raise ValueError(
            "This transformer reads overlapping k-mers, which a sentence-transformers tokenizer "
            "cannot make. Train it with a BPE or unigram tokenizer to export it."
        )
    require_train_extra("Exporting a transformer", "sentence_transformers")
    to_sentence_transformer(model).save(str(directory), create_model_card=False)


def to_sentence_transformer(model: TransformerModel) -> SentenceTransformer:
    """Convert `model` to a standard `SentenceTransformer` on the CPU."""
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules
    from tokenizers import Tokenizer as FastTokenizer
    from tokenizers import models

    from ..tokenizers.huggingface import SPECIAL_TOKENS

    transformers.logging.disable_progress_bar()
    network = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**model.config))
    # Mean pooling never uses BERT's pooler layer, but loading a model without it warns.
    pooler_state = {
        name: torch.zeros_like(weight)
        for name, weight in network.state_dict().items()
        if "pooler" in name
    }
    network.load_state_dict(
        pooler_state | {name: torch.tensor(weight) for name, weight in model.weights.items()}
    )
    special_token_model = models.WordLevel(
        {token: token_id for token_id, token in enumerate(SPECIAL_TOKENS)}, "<unk>"
    )
    fast_tokenizer = (
        FastTokenizer(special_token_model) if model.k else FastTokenizer.from_str(model.tokenizer)
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=fast_tokenizer,
        pad_token=fast_tokenizer.id_to_token(model.config["pad_token_id"]),
        model_max_length=model.window,
    )
    with tempfile.TemporaryDirectory() as staging_directory:
        network.save_pretrained(staging_directory)
        tokenizer.save_pretrained(staging_directory)
        transformer = modules.Transformer(staging_directory, max_seq_length=model.window)
    module_stack = [transformer, modules.Pooling(model.dimensions, "mean"), modules.Normalize()]
    return SentenceTransformer(modules=module_stack, device="cpu")


def replace_weights(
    model: TransformerModel, state_dict: Mapping[str, torch.Tensor]
) -> TransformerModel:
    """Return a copy of `model` with the embedding and encoder weights of `state_dict`."""
    encoder_keys = (name for name in state_dict if name.startswith(("embeddings.", "encoder.")))
    weight_keys = (name for name in encoder_keys if not name.endswith("_ids"))
    return replace(
        model,
        weights={
            key: np.array(state_dict[key].detach().float().cpu().numpy()) for key in weight_keys
        },
    )


def import_model_directory(directory: Path | str) -> Encoder:
    """Return an uncalibrated encoder from a sentence-transformers `directory`.

    The files are read as data: no code in them is run.
    """
    require_train_extra("Importing a transformer", "torch", "tokenizers", "safetensors")
    directory = Path(directory)
    reject_executable_files(directory)
    with wrap_read_errors(
        "The sentence-transformers folder cannot be imported",
        "Expected a BERT or RoBERTa model with mean pooling, a model.safetensors and a "
        "tokenizer.json.",
    ):
        model = _read_model(directory)
    return Encoder(model, None, [{"stage": "import from sentence-transformers"}])


def reject_executable_files(directory: Path) -> None:
    """Raise ValueError if `directory` contains a pickle, Python source or a shared library."""
    if unsafe_names := sorted(
        path.name for path in directory.rglob("*") if path.suffix in _UNSAFE_SUFFIXES
    ):
        raise ValueError(
            f"The model directory contains pickles or code ({format_examples(unsafe_names)}), "
            "which could run when loaded. Save the model with safetensors, and remove those files."
        )


def _read_model(directory: Path) -> TransformerModel:
    """Read the model in `directory`, and check that its architecture is supported."""
    from safetensors.torch import load

    def read_json(name: str) -> Any:
        return read_file(directory, name, json.loads)

    config = read_json("config.json")
    module_specs = read_json("modules.json")
    tokenizer_settings = read_json("tokenizer_config.json") | read_json("sentence_bert_config.json")
    require_valid(
        "auto_map" not in config | tokenizer_settings, "it asks for custom code (auto_map)"
    )
    module_types = [
        module["type"].removeprefix("sentence_transformers.") for module in module_specs
    ]
    require_valid(
        all(
            module_type != module["type"]
            for module_type, module in zip(module_types, module_specs, strict=True)
        ),
        "it names custom code",
    )
    module_types = [module_type.rpartition(".")[2] for module_type in module_types]
    require_valid(
        module_types[:2] == ["Transformer", "Pooling"] and set(module_types[2:]) <= {"Normalize"},
        f"its modules are {format_examples(module_types, 6)}",
    )
    pooling = read_json(f"{module_specs[1]['path']}/config.json")
    pooling_modes = [
        name if value is True else value
        for name, value in pooling.items()
        if name.startswith("pooling_mode") and value
    ]
    require_valid(
        pooling_modes in (["mean"], [["mean"]], ["pooling_mode_mean_tokens"]),
        "its pooling is not the mean",
    )
    require_valid(
        config["model_type"] in _SUPPORTED_MODEL_TYPES, f"it is a {config['model_type']} model"
    )
    require_valid(config["hidden_act"] == "gelu", f"its activation is {config['hidden_act']}")
    require_valid(
        config.get("position_embedding_type") in (None, "absolute"), "its positions are relative"
    )
    require_valid(not config.get("is_decoder"), "it is a decoder")
    max_positions = get_max_input_length(config)
    window = min(
        tokenizer_settings.get("max_seq_length")
        or tokenizer_settings.get("model_max_length")
        or max_positions,
        max_positions,
    )
    weightless_model = TransformerModel(
        {name: config[name] for name in _CONFIG_KEYS},
        {},
        int(window),
        _read_tokenizer_json(directory, tokenizer_settings),
    )
    model = replace_weights(weightless_model, read_file(directory, "model.safetensors", load))
    model.validate_consistency()
    probe_bases = np.random.default_rng(0).choice(list("ACGT"), (4, 250))
    vectors = model.build_embedder()(Sequences.from_strings(map("".join, probe_bases)))
    require_valid(np.ptp(vectors, axis=0).max() > 1e-6, "its tokenizer does not read plain DNA")
    return model


def _read_tokenizer_json(directory: Path, settings: dict[str, Any]) -> str:
    """Return the text of tokenizer.json, with lowercasing added if `settings` requests it."""
    from tokenizers import Tokenizer as FastTokenizer
    from tokenizers import normalizers

    fast_tokenizer = read_file(
        directory,
        "tokenizer.json",
        lambda content: FastTokenizer.from_str(content.decode("utf-8-sig")),
    )
    if settings.get("do_lower_case"):
        fast_tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *filter(None, [fast_tokenizer.normalizer])]
        )
    return str(fast_tokenizer.to_str())
