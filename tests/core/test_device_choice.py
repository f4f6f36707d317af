"""Device selection, with mock GPUs. test_devices.py needs a real GPU."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from q2_seqembed.core.base import devices, extras
from q2_seqembed.core.base.ranking import find_nearest_neighbors
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.embedding import encode_sequences

from ..helpers import CPU

torch = pytest.importorskip("torch")

UNSUPPORTED_GPU_MESSAGE = (
    "CUDA error: no kernel image is available for execution on the device\nMore advice."
)


@pytest.fixture
def mock_gpus(monkeypatch):
    """Return a function that mocks the given GPUs, and returns a list of the devices probed."""
    original_ones = torch.ones

    def install_mocks(*gpus, error_message=None):
        probed_devices = []

        def mock_ones(*shape, device):
            probed_devices.append(device)
            if error_message:
                raise RuntimeError(error_message)
            return original_ones(*shape)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: "cuda" in gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: "mps" in gpus)
        monkeypatch.setattr(torch, "ones", mock_ones)
        return probed_devices

    return install_mocks


def test_auto_selects_cuda_only_when_gpu_is_preferred(mock_gpus):
    mock_gpus("cuda")
    assert Runtime().resolve_device() == "cuda"
    assert Runtime().resolve_device(prefer_gpu=False) == "cpu"
    assert Runtime(device="cpu").resolve_device() == "cpu"


def test_unusable_gpu_is_skipped_by_auto_and_raises_if_requested(mock_gpus):
    mock_gpus("cuda", error_message=UNSUPPORTED_GPU_MESSAGE)
    assert Runtime().resolve_device() == "cpu"
    with pytest.raises(ValueError, match=r"cannot compute on it \(.*on the device\)\. Pass"):
        Runtime(device="cuda").resolve_device()


def test_mps_is_used_only_on_request_and_single_threaded(mock_gpus):
    probed_devices = mock_gpus("mps")
    assert (Runtime().resolve_device(), probed_devices) == ("cpu", [])
    mps_runtime = Runtime(8, "mps")
    assert mps_runtime.resolve_device() == "mps"
    assert set(mps_runtime.map(lambda _: threading.get_ident(), range(50))) == {
        threading.get_ident()
    }


@pytest.mark.parametrize("gpu", ["cuda", "mps"])
def test_missing_gpu_error_names_device(mock_gpus, genes, encoder, gpu):
    mock_gpus()
    with pytest.raises(ValueError, match=f"device is '{gpu}', but torch finds no"):
        encode_sequences(genes, encoder.model, Runtime(1, gpu))


def test_small_workloads_do_not_probe_gpu(mock_gpus, genes, encoder):
    probed_devices = mock_gpus("cuda", "mps")
    vectors = encode_sequences(genes, encoder.model, Runtime())
    find_nearest_neighbors(vectors, encoder.required_calibration.landmarks.centroids, 3, Runtime())
    assert probed_devices == []


def test_without_torch_auto_selects_cpu_and_gpu_request_names_extra(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    assert devices.choose_device("auto", prefer_gpu=True) == "cpu"
    with pytest.raises(ImportError, match=r"'cuda' needs torch.*q2-seqembed\[train\]"):
        devices.choose_device("cuda", prefer_gpu=True)


def make_torch_model(encoder, embedder):
    return SimpleNamespace(
        dimensions=encoder.model.dimensions, uses_torch=True, build_embedder=embedder
    )


def test_transformer_is_moved_to_gpu(mock_gpus, monkeypatch, genes, encoder):
    mock_gpus("cuda")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    requested_devices = []
    model = make_torch_model(
        encoder, lambda device: requested_devices.append(device) or encoder.model.build_embedder()
    )
    encode_sequences(genes, model, Runtime())
    assert requested_devices == ["cuda:1"]


@pytest.mark.parametrize(
    "memory_error",
    [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")],
    ids=["cuda", "mps"],
)
def test_out_of_memory_reduces_batch_size(genes, encoder, memory_error):
    real_embedder = encoder.model.build_embedder()

    def make_limited_model(max_batch_size, error=memory_error):
        def embed_batch(sequences):
            if len(sequences) > max_batch_size:
                raise error
            return real_embedder(sequences)

        return make_torch_model(encoder, lambda device: embed_batch)

    assert np.allclose(
        encode_sequences(genes, make_limited_model(3), CPU), real_embedder(genes), atol=1e-5
    )
    with pytest.raises(MemoryError, match="device 'cpu'"):
        encode_sequences(genes, make_limited_model(0), CPU)
    with pytest.raises(RuntimeError, match="unrelated error"):
        encode_sequences(genes, make_limited_model(3, RuntimeError("unrelated error")), CPU)
