import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import qiime2

from q2_seqembed.core.encoders import embedding
from q2_seqembed.core.encoders.embedding import SequenceEmbeddings
from q2_seqembed.plugin import compat, demo

from ..helpers import ROOT, generate_random_dna, to_sequence_dict

if not compat.SUPPORTS_PARALLEL:
    pytest.skip("this QIIME 2 has no parsl; see `make test-current`", allow_module_level=True)

from qiime2.sdk.parallel_config import ParallelConfig, load_config_from_dict

THREAD_EXECUTOR = {"class": "ThreadPoolExecutor", "label": "default", "max_threads": 1}
# The executor that a cluster uses, with workers on this machine in place of a scheduler's.
PROCESS_EXECUTOR = {
    "class": "HighThroughputExecutor",
    "label": "default",
    "address": "127.0.0.1",
    "max_workers_per_node": 2,
    "provider": {
        "class": "LocalProvider",
        "worker_init": f"PATH={Path(sys.executable).parent}:$PATH",
    },
}


@pytest.fixture(autouse=True)
def _set_parsl_path_and_log_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def sequences(v4, tmp_path_factory):
    """The last partition is nearly all host DNA, and ends with an empty record."""
    host = {f"host{seed}": generate_random_dna(100, seed) for seed in range(600)}
    records = to_sequence_dict(v4.sequences) | host | {"empty": ""}
    path = tmp_path_factory.mktemp("reads") / "reads.fasta"
    path.write_text("".join(f">{name}\n{read}\n" for name, read in records.items()).rstrip())
    return qiime2.Artifact.import_data("FeatureData[Sequence]", path)


def embed_in_partitions(plugin, executor, **arguments):
    pipeline = plugin.actions["embed_sequences_in_parts"]
    if executor is None:
        return pipeline(**arguments, num_partitions=4).sequence_embeddings
    with ParallelConfig({"parsl": {"strategy": "none", "executors": [executor]}}):
        return pipeline.parallel(**arguments, num_partitions=4)._result().sequence_embeddings


def assert_embeddings_match(artifact, expected):
    actual, expected = artifact.view(SequenceEmbeddings), expected.view(SequenceEmbeddings)
    assert actual.encoder_fingerprint == expected.encoder_fingerprint
    pd.testing.assert_frame_equal(actual.features, expected.features)
    np.testing.assert_allclose(actual.vectors, expected.vectors, atol=1e-3)


def test_worker_processes_match_serial_embedding(plugin, run_action, sequences):
    actual = embed_in_partitions(plugin, PROCESS_EXECUTOR, sequences=sequences, threads=1)
    assert_embeddings_match(actual, run_action("embed_sequences", sequences=sequences)[0])


def test_partitions_use_given_encoder_and_table(plugin, run_action, sequences):
    (encoder,) = run_action("export_bundled_encoder")
    (encoder,) = run_action(
        "calibrate_encoder", encoder=encoder, sequences=demo.load_reference_sequences(), landmarks=8
    )
    inputs = {"sequences": sequences, "encoder": encoder, "table": demo.load_table()}
    assert_embeddings_match(
        embed_in_partitions(plugin, THREAD_EXECUTOR, **inputs),
        run_action("embed_sequences", **inputs)[0],
    )


@pytest.mark.parametrize("executor", [None, THREAD_EXECUTOR], ids=["serial", "parsl"])
def test_resumed_run_embeds_only_missing_partitions(
    plugin, run_action, sequences, executor, monkeypatch, tmp_path
):
    (expected,) = run_action("embed_sequences", sequences=sequences)
    original_encode, encoded_first_ids = embedding.encode_sequences, []

    def encode_with_one_failure(partition, *args):
        encoded_first_ids.append(partition.ids[0])
        if len(encoded_first_ids) == 4:
            raise OSError("simulated node failure")
        return original_encode(partition, *args)

    monkeypatch.setattr(embedding, "encode_sequences", encode_with_one_failure)
    cache = qiime2.Cache(tmp_path / "cache")
    with cache, cache.create_pool("resumed"):
        with pytest.raises(Exception, match="simulated node failure"):
            embed_in_partitions(plugin, executor, sequences=sequences)
        actual = embed_in_partitions(plugin, executor, sequences=sequences)
    assert len(set(encoded_first_ids)) == 4
    assert encoded_first_ids[4:] == [encoded_first_ids[3]]
    assert_embeddings_match(actual, expected)


def test_documented_slurm_configuration_loads():
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)
    tomlkit = pytest.importorskip("tomlkit")  # As the framework reads it.
    config, _ = load_config_from_dict(tomlkit.loads(text).unwrap())
    assert {executor.label: type(executor.provider).__name__ for executor in config.executors} == {
        "default": "SlurmProvider"
    }
