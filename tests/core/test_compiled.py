import gc
import importlib
import os
import subprocess
import sys
import tempfile

import numba
import pytest
from numba.core import caching
from numba.core.event import install_recorder

MODULE_SOURCES = {
    "__init__": "",
    "limits": "STEP = 1\nUNUSED = 0\n",
    "inner": """
from q2_seqembed.core.base.compiled import compiled
from . import limits

@compiled
def advance(x):
    return x + limits.STEP
""",
    "outer": """
from q2_seqembed.core.base.compiled import compiled
from .inner import advance

@compiled
def total(x):
    return _twice(x)

@compiled
def _twice(x):
    return 2 * advance(x)
""",
}


@pytest.fixture
def install_and_run(tmp_path, monkeypatch):
    """Return a function that installs `MODULE_SOURCES` with `old` replaced by `new`, as pip would.

    It runs the package, and returns the result and whether it came from the cache.
    """
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "upgraded").mkdir()

    def run_package(old="", new=""):
        for name, source in MODULE_SOURCES.items():
            (tmp_path / "upgraded" / f"{name}.py").write_text(source.replace(old, new))
        importlib.invalidate_caches()
        importlib.import_module("q2_seqembed.core.base.compiled")._read_module_source.cache_clear()
        try:
            compiled_function = importlib.import_module("upgraded.outer").total
            with install_recorder("numba:compile") as compilations:
                return compiled_function(10), not compilations.buffer
        finally:
            for name in [name for name in sys.modules if name.startswith("upgraded")]:
                del sys.modules[name]

    assert run_package() == (22, False)
    assert gc.isenabled()  # It is disabled only while numba compiles.
    return run_package


def test_changed_function_in_other_module_invalidates_cache(install_and_run):
    assert install_and_run("x + limits", "x - limits") == (18, False)


def test_changed_constant_in_other_module_invalidates_cache(install_and_run):
    assert install_and_run("STEP = 1", "STEP = 5") == (30, False)


def test_changed_unused_constant_keeps_cache(install_and_run):
    assert install_and_run("UNUSED = 0", "UNUSED = 9") == (22, True)


def test_interrupt_in_compiled_loop_raises_keyboard_interrupt(tmp_path):
    (tmp_path / "slow.py").write_text("""
import signal
import numpy as np
from q2_seqembed.core.base.compiled import compiled

@compiled
def iterate_cosine(steps):
    value = 0.5
    for _ in range(steps):
        value = np.cos(value)
    return np.full(1, value), np.zeros(1)

iterate_cosine(1)
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    iterate_cosine(20_000_000)
    signal.pause()
except KeyboardInterrupt:
    print("interrupted")
""")
    process = subprocess.run(
        [sys.executable, tmp_path / "slow.py"], capture_output=True, text=True, check=False
    )
    assert process.stdout == "interrupted\n", process.stderr


@pytest.fixture
def read_only_install(tmp_path, monkeypatch):
    """Leave numba only its configured cache directory, and return the temporary directory."""
    for name, locator in vars(caching).items():
        if name.endswith(("InTreeCacheLocator", "UserWideCacheLocator")):
            monkeypatch.setattr(locator, "from_function", lambda *arguments: None)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"q2-seqembed-cache-{os.getuid()}"


def test_read_only_install_caches_in_temporary_directory(read_only_install, install_and_run):
    assert install_and_run() == (22, True)
    assert list(read_only_install.glob("*/*.nbi"))
    assert numba.config.CACHE_DIR == ""


def test_cache_directory_writable_by_others_is_not_used(read_only_install, install_and_run):
    read_only_install.chmod(0o777)
    assert install_and_run() == (22, False)
