"""A usage example for each action. They are also tests, here and in Galaxy."""

from collections.abc import Callable
from typing import Any

import qiime2

from . import demo

_CLASSIFICATION_COLUMNS = {"label_column": "diagnosis", "subject_column": "subject"}
_REGRESSION_COLUMNS = {"label_column": "inflammation", "subject_column": "subject"}
_TINY_TRANSFORMER = {"layers": 1, "heads": 2, "width": 32, "feed_forward": 64, "epochs": 1}


def _run_example(use: Any, action_id: str, **arguments: Any) -> None:
    """Run the action and check its output types.

    A callable in `arguments` is a factory for an artifact or the metadata.
    """
    action = use.UsageAction(plugin_id="seqembed", action_id=action_id)
    signature = action.get_action().signature

    def to_usage_variable(name: str, value: Any) -> Any:
        if isinstance(value, list) and callable(value[0]):
            return [
                to_usage_variable(f"{name}_{number}", item) for number, item in enumerate(value, 1)
            ]
        if not callable(value):
            return value
        return (use.init_metadata if name == "metadata" else use.init_artifact)(name, value)

    inputs = use.UsageInputs(
        **{name: to_usage_variable(name, value) for name, value in arguments.items()}
    )
    results = use.action(
        action, inputs, use.UsageOutputNames(**{name: name for name in signature.outputs})
    )
    for result, output in zip(results, signature.outputs.values(), strict=True):
        result.assert_output_type(str(output.qiime_type))


def _build_factory(action_id: str, **arguments: Any) -> Callable[[], qiime2.Artifact]:
    """Return a factory that runs `action_id` and returns its first output."""
    return lambda: demo.compute_first_output(
        action_id,
        **{name: value() if callable(value) else value for name, value in arguments.items()},
    )


def _get_study_inputs(name: str) -> dict[str, Any]:
    return {"table": lambda: demo.load_table(name), "sequences": lambda: demo.load_sequences(name)}


def _build_sample_embeddings_factory(study: str) -> Callable[[], qiime2.Artifact]:
    table, sequences = _get_study_inputs(study).values()
    sequence_embeddings = _build_factory("embed_sequences", sequences=sequences)
    return _build_factory("embed_samples", table=table, sequence_embeddings=sequence_embeddings)


_make_sequence_embeddings = _build_factory("embed_sequences", sequences=demo.load_sequences)
_TRAINING_INPUTS = {
    "sample_embeddings": _build_sample_embeddings_factory("v4"),
    "metadata": demo.load_metadata,
}
_make_predictor = _build_factory(
    "fit_sample_classifier", **_TRAINING_INPUTS, **_CLASSIFICATION_COLUMNS
)
_make_bpe_tokenizer = _build_factory(
    "train_tokenizer", sequences=demo.load_reference_sequences, vocab_size=1024
)
_make_kmer_tokenizer = _build_factory(
    "train_tokenizer", sequences=demo.load_reference_sequences, method="kmer", k=5
)
_make_transformer = _build_factory(
    "pretrain_transformer",
    sequences=demo.load_reference_sequences,
    tokenizer=_make_bpe_tokenizer,
    **_TINY_TRANSFORMER,
)
_make_bundled_encoder = _build_factory("export_bundled_encoder")


_TWO_REGION_INPUTS = {
    "tables": [lambda: demo.load_table("v4"), lambda: demo.load_table("v12")],
    "sequences": [lambda: demo.load_sequences("v4"), lambda: demo.load_sequences("v12")],
}


def harmonize_studies(use: Any) -> None:
    use.comment("One study read V4, and the other V1-V2. They share no sequence.")
    _run_example(use, "harmonize_studies", **_TWO_REGION_INPUTS)


def harmonize_tables(use: Any) -> None:
    _run_example(use, "harmonize_tables", **_TWO_REGION_INPUTS)


def summarize_harmonization(use: Any) -> None:
    def make_assignments() -> qiime2.Artifact:
        inputs = {
            name: [factory() for factory in factories]
            for name, factories in _TWO_REGION_INPUTS.items()
        }
        return demo.run_action("harmonize_tables", **inputs).assignments

    _run_example(use, "summarize_harmonization", assignments=make_assignments)


def classify_samples(use: Any) -> None:
    use.comment("The example's sequences are real; its counts and diagnoses are simulated.")
    _run_example(
        use,
        "classify_samples",
        **_get_study_inputs("v4"),
        metadata=demo.load_metadata,
        **_CLASSIFICATION_COLUMNS,
    )


def regress_samples(use: Any) -> None:
    _run_example(
        use,
        "regress_samples",
        **_get_study_inputs("v4"),
        metadata=demo.load_metadata,
        **_REGRESSION_COLUMNS,
    )


def predict_samples(use: Any) -> None:
    use.comment("The predictor was fitted on V4 reads. This study read V1-V2.")
    _run_example(use, "predict_samples", predictor=_make_predictor, **_get_study_inputs("v12"))


def embed_sequences(use: Any) -> None:
    _run_example(use, "embed_sequences", sequences=demo.load_sequences)


def embed_sequences_in_parts(use: Any) -> None:
    _run_example(use, "embed_sequences_in_parts", sequences=demo.load_sequences, num_partitions=2)


def partition_sequences(use: Any) -> None:
    _run_example(use, "partition_sequences", sequences=demo.load_sequences, num_partitions=2)


def collate_sequence_embeddings(use: Any) -> None:
    parts = [
        _make_sequence_embeddings,
        _build_factory("embed_sequences", sequences=demo.load_reference_sequences),
    ]
    _run_example(use, "collate_sequence_embeddings", sequence_embeddings=parts)


def embed_samples(use: Any) -> None:
    _run_example(
        use, "embed_samples", table=demo.load_table, sequence_embeddings=_make_sequence_embeddings
    )


def merge_sample_embeddings(use: Any) -> None:
    studies = [_build_sample_embeddings_factory("v4"), _build_sample_embeddings_factory("v12")]
    _run_example(use, "merge_sample_embeddings", sample_embeddings=studies)


def fit_sample_classifier(use: Any) -> None:
    _run_example(use, "fit_sample_classifier", **_TRAINING_INPUTS, **_CLASSIFICATION_COLUMNS)


def fit_sample_regressor(use: Any) -> None:
    _run_example(use, "fit_sample_regressor", **_TRAINING_INPUTS, **_REGRESSION_COLUMNS)


def evaluate_predictions(use: Any) -> None:
    predictions = _build_factory(
        "predict_samples", predictor=_make_predictor, **_get_study_inputs("v12")
    )
    _run_example(
        use,
        "evaluate_predictions",
        predictions=predictions,
        metadata=lambda: demo.load_metadata("v12"),
        **_CLASSIFICATION_COLUMNS,
    )


def summarize_predictor(use: Any) -> None:
    _run_example(use, "summarize_predictor", predictor=_make_predictor)


def explain_predictor(use: Any) -> None:
    _run_example(use, "explain_predictor", predictor=_make_predictor, **_get_study_inputs("v4"))


def distances(use: Any) -> None:
    _run_example(use, "distances", embeddings=_build_sample_embeddings_factory("v4"))


def summarize_embeddings(use: Any) -> None:
    _run_example(
        use,
        "summarize_embeddings",
        embeddings=_build_sample_embeddings_factory("v4"),
        metadata=demo.load_metadata,
    )


def search_sequences(use: Any) -> None:
    _run_example(use, "search_sequences", query=demo.load_sequences, top_k=3)


def classify_taxonomy(use: Any) -> None:
    _run_example(use, "classify_taxonomy", query=demo.load_sequences)


def prepare_reference(use: Any) -> None:
    _run_example(
        use,
        "prepare_reference",
        reference_reads=demo.load_reference_sequences,
        reference_taxonomy=demo.load_taxonomy,
    )


def cluster_features(use: Any) -> None:
    _run_example(use, "cluster_features", **_get_study_inputs("v4"), identity=0.97)


def train_tokenizer(use: Any) -> None:
    _run_example(
        use,
        "train_tokenizer",
        sequences=demo.load_reference_sequences,
        method="bpe",
        vocab_size=1024,
    )


def count_tokens(use: Any) -> None:
    _run_example(use, "count_tokens", tokenizer=_make_bpe_tokenizer, **_get_study_inputs("v4"))


def summarize_tokenizer(use: Any) -> None:
    _run_example(
        use,
        "summarize_tokenizer",
        tokenizers=[_make_bpe_tokenizer, _make_kmer_tokenizer],
        sequences=demo.load_reference_sequences,
    )


def export_bundled_encoder(use: Any) -> None:
    _run_example(use, "export_bundled_encoder")


def train_kmer_encoder(use: Any) -> None:
    use.comment("Twenty steps only show how it runs. Leave steps out for real training.")
    _run_example(use, "train_kmer_encoder", sequences=demo.load_reference_sequences, steps=20)


def train_word2vec(use: Any) -> None:
    _run_example(
        use,
        "train_word2vec",
        sequences=demo.load_reference_sequences,
        tokenizer=_make_bpe_tokenizer,
    )


def pretrain_transformer(use: Any) -> None:
    use.comment("A tiny network, to show how it runs. Leave its sizes out for real training.")
    _run_example(
        use,
        "pretrain_transformer",
        sequences=demo.load_reference_sequences,
        tokenizer=_make_bpe_tokenizer,
        **_TINY_TRANSFORMER,
    )


def finetune_transformer(use: Any) -> None:
    _run_example(
        use,
        "finetune_transformer",
        encoder=_make_transformer,
        sequences=demo.load_reference_sequences,
        teacher=_make_bundled_encoder,
        epochs=1,
    )


def calibrate_encoder(use: Any) -> None:
    _run_example(
        use,
        "calibrate_encoder",
        encoder=_make_bundled_encoder,
        sequences=demo.load_reference_sequences,
        landmarks=50,
    )


def summarize_encoder(use: Any) -> None:
    _run_example(use, "summarize_encoder")


def evaluate_encoder(use: Any) -> None:
    _run_example(
        use,
        "evaluate_encoder",
        sequences=demo.load_reference_sequences,
        taxonomy=demo.load_taxonomy,
    )


def pairwise_identity(use: Any) -> None:
    _run_example(use, "pairwise_identity", sequences=demo.load_sequences)


_PHYLUM_INPUTS = {
    "sequences": demo.load_reference_sequences,
    "metadata": demo.load_reference_metadata,
    "label_column": "phylum",
}


def fit_token_classifier(use: Any) -> None:
    class_rank_inputs = {**_PHYLUM_INPUTS, "label_column": "Taxon", "rank": "class"}
    _run_example(
        use,
        "fit_token_classifier",
        tokenizer=_make_kmer_tokenizer,
        **class_rank_inputs,
        selection="anova",
        features=128,
    )


def fit_kernel_classifier(use: Any) -> None:
    _run_example(use, "fit_kernel_classifier", **_PHYLUM_INPUTS, kernels=["spectrum"])


def predict_sequences(use: Any) -> None:
    predictor = _build_factory(
        "fit_token_classifier", tokenizer=_make_kmer_tokenizer, **_PHYLUM_INPUTS
    )
    _run_example(
        use, "predict_sequences", predictor=predictor, sequences=demo.load_reference_sequences
    )
