"""Device selection (CPU or GPU). torch is imported only if a GPU may be used."""

import warnings

from .extras import is_installed, require_train_extra

DEVICES = ("auto", "cpu", "cuda", "mps")


def choose_device(requested_device: str, prefer_gpu: bool) -> str:
    """Resolve `requested_device` to "cpu", "cuda" or "mps". Raise if a requested GPU is unusable.

    "auto" selects CUDA if `prefer_gpu` is true and CUDA works. It never selects "mps", which
    crashes when two threads use it and is slower than several CPU cores.
    """
    if requested_device not in DEVICES:
        raise ValueError(f"device is {requested_device!r}. Expected one of {', '.join(DEVICES)}.")
    if requested_device == "auto":
        use_cuda = prefer_gpu and is_installed("torch") and not _probe_gpu("cuda")
        return "cuda" if use_cuda else "cpu"
    if requested_device != "cpu":
        require_train_extra(f"The device {requested_device!r}", "torch")
        if gpu_error := _probe_gpu(requested_device):
            raise ValueError(
                f"device is {requested_device!r}, but {gpu_error}. "
                "Pass device 'auto' or 'cpu', or install a build of torch that supports it."
            )
    return requested_device


def is_out_of_gpu_memory(error: RuntimeError) -> bool:
    # The MPS backend has no dedicated exception class for this.
    return type(error).__name__ == "OutOfMemoryError" or "out of memory" in str(error)


def _probe_gpu(device: str) -> str | None:
    """Return the reason why torch cannot use `device`, or None if it can."""
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns about an outdated GPU or driver.
        if not (torch.cuda if device == "cuda" else torch.backends.mps).is_available():
            return "torch finds no such GPU on this machine"
        try:
            # A GPU that is too old for torch's kernels is still reported as available.
            probe = torch.ones(2, 2, device=device)
            (probe @ probe).sum().item()
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            return f"torch cannot compute on it ({cause})"
    return None
