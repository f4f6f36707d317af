"""DEFLATE compression of the integer arrays and text lines of a stored reference."""

import zlib
from collections.abc import Iterable

import numpy as np


def _deflate(data: bytes) -> np.ndarray:
    return np.frombuffer(zlib.compress(data, 9), np.uint8)


def deflate_bytes(values: np.ndarray) -> np.ndarray:
    """Compress `values` with run-length matching only, which decompresses faster."""
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return np.frombuffer(compressor.compress(values.tobytes()) + compressor.flush(), np.uint8)


def inflate_bytes(compressed: np.ndarray) -> np.ndarray:
    return np.frombuffer(zlib.decompress(compressed.data), np.uint8)


def deflate_integers(values: np.ndarray) -> np.ndarray:
    """Compress 32-bit `values` as byte-shuffled deltas, least significant bytes first."""
    deltas = np.diff(values.astype(np.int64), prepend=0).astype("<i4")
    return _deflate(deltas.view(np.uint8).reshape(-1, 4).T.tobytes())


def inflate_integers(compressed: np.ndarray) -> np.ndarray:
    deltas = inflate_bytes(compressed).reshape(4, -1).T.copy().view("<i4")
    return np.cumsum(deltas, dtype=np.int64)


def deflate_lines(lines: Iterable[str]) -> np.ndarray:
    return _deflate("\n".join(lines).encode())


def inflate_lines(compressed: np.ndarray) -> np.ndarray:
    return np.array(zlib.decompress(compressed.data).decode().split("\n"), object)
