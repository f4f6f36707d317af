import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sentence_transformers import SentenceTransformer

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.embedding import embed_sequences, encode_sequences
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.encoders.model_directory import export_model_directory, import_model_directory
from q2_seqembed.core.samples.embedding.embeddings import embed_samples
from q2_seqembed.core.samples.settings import SampleSettings
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer
from q2_seqembed.core.training import checkpoint, loop
from q2_seqembed.core.training.calibration import calibrate_encoder
from q2_seqembed.core.training.finetuning import finetune_transformer
from q2_seqembed.core.training.pretraining import pretrain_transformer
from q2_seqembed.core.training.settings import (
    CalibrationSettings,
    FinetuneSettings,
    LoopSettings,
    PretrainSettings,
)

from ..helpers import CPU, DEMO_DIRECTORY, pack_sequences, take_first, to_count_frame
from .test_aggregation import compute_reference_clr
from .test_training import compute_identity_correlation

TINY_SETTINGS = PretrainSettings(
    layers=2, heads=2, width=24, feed_forward=48, positions=130, epochs=4, learning_rate=3e-3
)
FINETUNE_SETTINGS = FinetuneSettings(epochs=12, learning_rate=3e-3)


@pytest.fixture(scope="module")
def pretrained(genes, bpe):
    return pretrain_transformer(genes, bpe, TINY_SETTINGS, CPU)


@pytest.fixture
def model_directory(pretrained, tmp_path):
    export_model_directory(pretrained, tmp_path / "model")
    return tmp_path / "model"


def test_pretraining_lowers_validation_loss(pretrained):
    losses = [loss for _, loss in pretrained.history[0]["curves"]["validation loss"]]
    assert len(losses) == 4
    assert losses[-1] < losses[0] - 0.03


def test_exported_model_gives_same_vectors_in_sentence_transformers(
    pretrained, model_directory, v4
):
    library_vectors = SentenceTransformer(str(model_directory), device="cpu").encode(
        list(v4.sequences.iter_strings())
    )
    assert (library_vectors * encode_sequences(v4.sequences, pretrained.model, CPU)).sum(
        axis=1
    ).min() > 0.999


def test_imported_model_requires_calibration_and_matches_original(
    pretrained, model_directory, genes, v4
):
    imported = import_model_directory(model_directory)
    with pytest.raises(ValueError, match="calibrate-encoder"):
        embed_sequences(v4.sequences, imported, CPU)
    calibrated = calibrate_encoder(imported, genes, CalibrationSettings(), CPU)
    assert np.array_equal(
        *(
            embed_sequences(v4.sequences, candidate, CPU).vectors
            for candidate in (calibrated, pretrained)
        )
    )


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda directory: (directory / "pytorch_model.bin").touch(),
            "pickles or code .*pytorch_model.bin",
        ),
        (
            lambda directory: (directory / "1_Pooling/custom.py").touch(),
            "pickles or code .*custom.py",
        ),
        (
            lambda directory: update_json(directory / "config.json", auto_map={"AutoModel": "x.Y"}),
            "custom code",
        ),
        (lambda directory: update_json(directory / "config.json", model_type="t5"), "a t5 model"),
        (lambda directory: update_json(directory / "config.json", num_hidden_layers=3), "layer.2"),
        (
            lambda directory: update_json(directory / "1_Pooling/config.json", pooling_mode="cls"),
            "not the mean",
        ),
        (
            lambda directory: (directory / "model.safetensors").write_bytes(b"broken"),
            "cannot be imported",
        ),
        (lambda directory: (directory / "tokenizer.json").unlink(), "tokenizer.json is missing"),
    ],
)
def test_import_rejects_unsafe_or_unsupported_directory(model_directory, corrupt, message):
    corrupt(model_directory)
    with pytest.raises(ValueError, match=message):
        import_model_directory(model_directory)


def test_export_rejects_unsupported_encoder_with_reason(encoder, genes, tmp_path):
    with pytest.raises(ValueError, match="Only a transformer"):
        export_model_directory(encoder, tmp_path)
    kmer_transformer = pretrain_transformer(
        take_first(genes, 20), Tokenizer("kmer", 3), replace(TINY_SETTINGS, epochs=1), CPU
    )
    with pytest.raises(ValueError, match="overlapping k-mers"):
        export_model_directory(kmer_transformer, tmp_path)


def test_long_sequence_embedding_uses_all_windows_and_is_batch_independent(pretrained, genes):
    reference, other = take_first(genes, 2).iter_strings()
    assert len(pretrained.model.tokenize_windows(pack_sequences(reference))[0]) > 2
    single_vector, chimera_vector = (
        encode_sequences(pack_sequences(sequence), pretrained.model, CPU)[0]
        for sequence in (reference, reference[:1200] + other[:300])
    )
    assert np.abs(single_vector - chimera_vector).max() > 1e-3
    assert np.allclose(
        encode_sequences(genes, pretrained.model, Runtime(2, "cpu"))[0], single_vector, atol=1e-5
    )


def test_clr_aggregation_matches_reference_implementation(pretrained, v4):
    vectors = pd.DataFrame(encode_sequences(v4.sequences, pretrained.model, CPU), v4.sequences.ids)
    actual = embed_samples(
        v4.counts,
        embed_sequences(v4.sequences, pretrained, CPU),
        SampleSettings(aggregation="clr"),
        CPU,
    )
    expected = [
        compute_reference_clr(counts, vectors)
        for _, counts in to_count_frame(v4.counts)[:10].iterrows()
    ]
    assert np.allclose(actual.vectors[:10], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("objective", "has_teacher"), [("cosine", False), ("in-batch", True), ("ranking", False)]
)
def test_finetuning_learns_identity(pretrained, encoder, genes, objective, has_teacher):
    order = np.random.default_rng(0).permutation(len(genes))
    settings = replace(
        FINETUNE_SETTINGS, objective=objective, crop_share=0.3 * (objective != "cosine")
    )
    finetuned = finetune_transformer(
        pretrained, genes.take(order[:96]), None, encoder if has_teacher else None, settings, CPU
    )
    losses = [loss for _, loss in finetuned.history[1]["curves"]["validation loss"]]
    assert min(losses) < 0.7 * losses[0]
    assert compute_identity_correlation(finetuned, genes.take(order[96:])) > 0.5


def test_finetuning_rejects_teacher_of_different_marker(pretrained, encoder, genes):
    marker_filter = replace(
        encoder.required_calibration.marker_filter, kmers=np.arange(100, dtype=np.int32)
    )
    teacher = replace(
        encoder, calibration=replace(encoder.required_calibration, marker_filter=marker_filter)
    )
    with pytest.raises(ValueError, match="Only 0% of sequences pass the marker filter of teacher"):
        finetune_transformer(pretrained, genes, None, teacher, FINETUNE_SETTINGS, CPU)


def test_finetuning_learns_custom_distances(pretrained, genes, taxa, v4):
    is_firmicute = taxa[genes.ids].str.contains("Firmicutes").to_numpy()
    distances = pd.DataFrame(5.0 * (is_firmicute[:, None] != is_firmicute), genes.ids, genes.ids)
    finetuned = finetune_transformer(
        pretrained, genes, distances[::-1], None, replace(FINETUNE_SETTINGS, crop_share=0), CPU
    )
    vectors = encode_sequences(genes, finetuned.model, CPU)
    assert np.corrcoef((vectors @ vectors.T).ravel(), distances.to_numpy().ravel())[0, 1] < -0.8
    with pytest.raises(ValueError, match="distance matrix lacks"):
        finetune_transformer(pretrained, v4.sequences, distances, None, FINETUNE_SETTINGS, CPU)


def test_early_stopping_restores_best_weights_with_disjoint_validation_set():
    module, indices_by_training_mode = torch.nn.Linear(1, 1), {True: set(), False: set()}
    torch.nn.init.zeros_(module.bias)

    def compute_loss(indices, rng, device):
        indices_by_training_mode[module.training].update(indices)
        return (module.bias - (10 if module.training else 1)).square().sum()

    settings = LoopSettings(patience=3, learning_rate=0.2, batch_size=100)
    state = loop.run_training_loop(
        module, compute_loss, loop.split_training_validation(100, settings), settings, CPU, None
    )
    assert state.stop_reason == "early stopping"
    assert (
        state.validation_losses[-4][1]
        == state.best_validation_loss
        == pytest.approx((module.bias.item() - 1) ** 2)
    )
    assert (
        len(indices_by_training_mode[True]),
        len(indices_by_training_mode[False]),
        indices_by_training_mode[True] & indices_by_training_mode[False],
    ) == (90, 10, set())


def test_time_budget_stops_training(genes, bpe):
    encoder = pretrain_transformer(
        take_first(genes, 20),
        bpe,
        replace(TINY_SETTINGS, epochs=10**6, patience=10**6, minutes=0.005),
        CPU,
    )
    assert encoder.history[0]["data"]["ended by"] == "the time budget"


def test_interrupted_training_resumes_to_identical_weights(pretrained, genes, bpe, tmp_path):
    class InterruptingCheckpoint(checkpoint.Checkpoint):
        def save(self, state, *args):
            super().save(state, *args)
            raise KeyboardInterrupt

    path = tmp_path / "checkpoint.safetensors"
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            pretrain_transformer(
                genes, bpe, TINY_SETTINGS, CPU, InterruptingCheckpoint(path, "run")
            )
    with pytest.raises(ValueError, match="other data or settings"):
        pretrain_transformer(genes, bpe, TINY_SETTINGS, CPU, checkpoint.Checkpoint(path, "another"))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            pretrain_transformer(
                genes, bpe, TINY_SETTINGS, CPU, InterruptingCheckpoint(path, "run")
            )
    # The last of the four epochs is done, so this only restores and calibrates.
    assert (
        pretrain_transformer(
            genes, bpe, TINY_SETTINGS, CPU, InterruptingCheckpoint(path, "run")
        ).fingerprint
        == pretrained.fingerprint
    )


# Runs the training CLI, and saves one layer's gradients: this process's, and the averaged ones.
GRADIENT_RECORDING_SCRIPT = """
import os, runpy, numpy, torch
from q2_seqembed.core.training import pretraining

local, applied, layers = [], [], []
optimize, clip = pretraining.run_training_loop, torch.nn.utils.clip_grad_norm_

def recording_optimize(network, *rest):
    layers.append(network.lm_head.dense.weight)
    layers[0].register_hook(lambda gradient: local.append(gradient.numpy().copy()))
    return optimize(network, *rest)

def recording_clip(*arguments):
    applied.append(layers[0].grad.numpy().copy())
    return clip(*arguments)

pretraining.run_training_loop, torch.nn.utils.clip_grad_norm_ = recording_optimize, recording_clip
runpy.run_module("q2_seqembed.core.training", run_name="__main__")
numpy.savez(f"{__file__}.{os.environ['RANK']}",
            local=local, applied=applied, final=layers[0].detach())
"""


def test_distributed_training_averages_gradients(bpe, tmp_path):
    work_directory, script = tmp_path / "work", tmp_path / "record_gradients.py"
    bpe.save(work_directory / "tokenizer")
    script.write_text(GRADIENT_RECORDING_SCRIPT)
    launcher_arguments = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d"
    launcher_arguments += " --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
    options = "--layers 1 --heads 2 --width 16 --feed-forward 16 --epochs 2"
    options += " --threads 1 --device cpu"
    paths = [
        DEMO_DIRECTORY / "genes.fasta",
        work_directory / "out",
        "--tokenizer",
        work_directory / "tokenizer",
    ]
    subprocess.run(
        [sys.executable, *launcher_arguments.split(), script, "pretrain", *paths, *options.split()],
        check=True,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
    )
    rank_0, rank_1 = (np.load(f"{script}.{rank}.npz") for rank in (0, 1))
    mean_gradients = (rank_0["local"] + rank_1["local"]) / 2
    assert len(mean_gradients) == 4
    assert np.linalg.norm(rank_0["local"] - mean_gradients) > 0.1 * np.linalg.norm(mean_gradients)
    for process in (rank_0, rank_1):
        np.testing.assert_allclose(process["applied"], mean_gradients, rtol=1e-5, atol=1e-9)
    np.testing.assert_array_equal(rank_0["final"], rank_1["final"])
    # Two batches of 32 per step reduce an epoch from four steps to two.
    validations = Encoder.load(work_directory / "out").history[0]["curves"]["validation loss"]
    assert [step for step, _ in validations] == [2, 4]
    assert sorted(path.name for path in work_directory.iterdir()) == ["out", "tokenizer"]
