"""Thread pools, device selection and progress bars, shared by all computations."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from .devices import choose_device, is_out_of_gpu_memory

if TYPE_CHECKING:
    import torch

_MAX_CONCURRENT_BYTES = 2e9

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Runtime:
    """The thread count and device, which affect results only by rounding.

    `threads=0` uses every available core.
    """

    threads: int = 0
    device: str = "auto"

    @property
    def worker_count(self) -> int:
        if self.device == "mps":
            return 1  # The MPS backend crashes when two threads use it.
        if self.threads:
            return self.threads
        from joblib import cpu_count  # It respects cluster and container CPU limits.

        return int(cpu_count())

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Apply `function` to `items` in threads. Yield results in order, with a bounded queue."""
        worker_count = self.worker_count
        if worker_count == 1:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(worker_count) as executor:
            pending: deque[Future[R]] = deque()
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) > 2 * worker_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def split_workers(self, job_count: int, bytes_per_job: float) -> tuple[Runtime, Runtime]:
        """Return a runtime that maps over the jobs, and a runtime for use inside each job."""
        concurrent_jobs = max(
            min(self.worker_count, job_count, int(_MAX_CONCURRENT_BYTES / max(bytes_per_job, 1))), 1
        )
        return Runtime(concurrent_jobs), Runtime(self.worker_count // concurrent_jobs)

    def resolve_device(self, prefer_gpu: bool = True) -> str:
        """Return the device name. `prefer_gpu` is true if the work outweighs GPU start-up."""
        return choose_device(self.device, prefer_gpu)

    @contextmanager
    def limit_blas_threads(self) -> Iterator[None]:
        """Limit BLAS to one thread, for work that `map` parallelizes.

        Never enter it while another thread may import: threadpoolctl up to 3.6 can then deadlock.
        """
        # Still raise if a requested GPU is unusable.
        self.resolve_device(prefer_gpu=False)
        with threadpool_limits(1, "blas"):
            yield

    @contextmanager
    def use_torch_device(self, threads: int = 0) -> Iterator[torch.device]:
        """Yield the torch device, with torch limited to `threads` (default: `worker_count`)."""
        import torch

        device_name = self.resolve_device()
        previous_thread_count = torch.get_num_threads()
        torch.set_num_threads(threads or self.worker_count)
        try:
            # Include the device index, since the current CUDA device is per thread.
            yield torch.device(
                device_name, torch.cuda.current_device() if device_name == "cuda" else None
            )
        except RuntimeError as error:
            if not is_out_of_gpu_memory(error):
                raise
            raise MemoryError(
                "The GPU is out of memory. Pass device 'cpu' or, in training, a lower batch_size."
            ) from error
        finally:
            torch.set_num_threads(previous_thread_count)


def create_progress_bar(description: str, total: int, unit: str) -> tqdm[Any]:
    """Return a progress bar on standard error, which appears after two seconds."""
    refresh_seconds = 0.2 if os.isatty(2) else 15
    return tqdm(
        desc=description, total=total, unit=f" {unit}", delay=2, mininterval=refresh_seconds
    )


def is_first_process() -> bool:
    """Return whether this process has rank 0 under torchrun, or runs without torchrun."""
    return os.environ.get("RANK", "0") == "0"
