"""JIT compilation of inner loops, with a disk cache. Importing this module imports numba."""

import gc
import hashlib
import inspect
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial, wraps
from numbers import Number
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector, which otherwise dominates numba's start-up time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


with _pause_garbage_collection():
    import numba
    from numba.core.caching import FunctionCache, NullCache
    from numba.extending import overload


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorate like `numba.njit(**options)`, with a disk cache and the GIL released.

    The decorated function cannot be recursive.
    """
    if function is None:
        return partial(compiled, **options)
    # These functions are never called from C, and the C wrapper is slow to compile.
    options["no_cfunc_wrapper"] = True
    dispatcher = numba.njit(function, nogil=True, **options)
    dispatcher._cache = _open_cache(function)
    dispatcher.compile = _pause_garbage_collection()(dispatcher.compile)

    @wraps(function)
    def call_dispatcher(*arguments: Any, **keyword_arguments: Any) -> Any:
        try:
            return dispatcher(*arguments, **keyword_arguments)
        except SystemError as error:
            # numba wraps a KeyboardInterrupt that is raised while it boxes returned arrays.
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise

    # Compiled callers use an overload that compiles faster: it has no Python wrapper, and is not
    # specialized for each literal argument. `forceinline=True` inlines it.
    overload(call_dispatcher, options, strict=False)(wraps(function)(lambda *_, **__: function))
    return call_dispatcher


def _open_cache(function: Callable[..., Any]) -> Any:
    """Return the cache of `function`, in a temporary directory if numba can write nowhere else.

    numba tries NUMBA_CACHE_DIR, the package's directory and the home directory, all of which may be
    read-only in a container. With no writable directory at all, every process recompiles.
    """
    with suppress(RuntimeError):
        return _DependencyAwareCache(function)
    configured_directory = numba.config.CACHE_DIR
    try:
        numba.config.CACHE_DIR = _make_private_directory()
        return _DependencyAwareCache(function)
    except (OSError, RuntimeError):
        return NullCache()
    finally:
        numba.config.CACHE_DIR = configured_directory


def _make_private_directory() -> str:
    """Return a temporary directory that only this user can write, since a cache holds code."""
    directory = Path(tempfile.gettempdir(), f"q2-seqembed-cache-{os.getuid()}")
    directory.mkdir(0o700, exist_ok=True)
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{directory} is not a private directory of this user.")
    return str(directory)


class _DependencyAwareCache(FunctionCache):
    """A cache that is invalidated when any dependency of the compiled function changes.

    numba's cache checks only the function's source file, although it inlines functions and
    constants from other files. pip does not delete the cache, so an upgrade would run stale code.
    """

    def __init__(self, function: Callable[..., Any]):
        super().__init__(function)
        # Memoize the source now, in case the package is upgraded while this process runs.
        _read_module_source(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The function's globals are all defined only by now. numba always loads before it saves.
        package = _get_top_level_package(self._py_func.__module__)
        dependencies = [
            _read_module_source(__name__),
            *_serialize_dependencies(self._py_func, package, set()),
        ]
        self._cache_file._source_stamp = hashlib.sha256(b"\0".join(dependencies)).digest()
        return super().load_overload(signature, context)


def _serialize_dependencies(value: Any, package: str, visited: set[Any]) -> Iterator[bytes]:
    """Yield the bytes that `value` contributes to a cache key.

    That is a constant's value, or the source of a class or function in `package`, followed by the
    function's transitive dependencies. Functions in `visited` are skipped.
    """
    value = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, Number | str | bytes | np.generic):
        yield repr(value).encode()
    elif isinstance(value, tuple):
        for member in value:
            yield from _serialize_dependencies(member, package, visited)
    elif inspect.isclass(value) and _get_top_level_package(value.__module__) == package:
        yield _read_module_source(value.__module__)
    elif (
        inspect.isfunction(value)
        and _get_top_level_package(value.__module__) == package
        and value not in visited
    ):
        visited.add(value)
        yield _read_module_source(value.__module__)
        for referenced_value in _iter_referenced_values(value):
            yield from _serialize_dependencies(referenced_value, package, visited)


def _iter_referenced_values(function: Any) -> Iterator[Any]:
    """Yield the defaults and the globals that `function` references, also as `module.name`."""
    names = sorted(_collect_referenced_names(function.__code__))
    yield function.__defaults__
    for value in (function.__globals__.get(name) for name in names):
        if not inspect.ismodule(value):
            yield value
        elif _get_top_level_package(value.__name__) == _get_top_level_package(function.__module__):
            yield from (vars(value).get(name) for name in names)


def _get_top_level_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _collect_referenced_names(code: CodeType) -> set[str]:
    nested_names = (
        _collect_referenced_names(constant)
        for constant in code.co_consts
        if isinstance(constant, CodeType)
    )
    return set(code.co_names).union(*nested_names)


@cache
def _read_module_source(module_name: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module_name])).read_bytes()
