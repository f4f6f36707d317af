"""Time every action at three sizes, through the command line and the Artifact API; and the
Python API.

Inputs and outputs are cached in build/width, so after a whole run an action can be timed alone.
"""

import argparse
import math
import multiprocessing
import resource
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import qiime2.sdk

from .data import REPOSITORY_ROOT
from .harness import QIIME_EXECUTABLE, measure_command, print_table
from .workloads import CALLS, PYTHON_CALLS, QUADRATIC_ACTIONS, SIZES, PythonInputs, write_inputs

CACHE_DIRECTORY = REPOSITORY_ROOT / "build" / "width"
ACTIONS = qiime2.sdk.PluginManager().plugins["seqembed"].actions


def get_action_name(call_name: str) -> str:
    return call_name.split()[0]


def iter_arguments(call_name: str, directory: Path) -> Iterator[tuple[str, str, Any]]:
    """Yield each argument's option prefix (`i`, `m` or `p`), name, and value or paths."""
    for name, value in CALLS[call_name].items():
        if name == "metadata":
            yield "m", name, directory / f"{value}.tsv"
        elif name not in ACTIONS[get_action_name(call_name)].signature.inputs:
            yield "p", name, value
        elif isinstance(value, list):
            yield "i", name, [directory / f"{item}.qza" for item in value]
        else:
            yield "i", name, directory / f"{value}.qza"


def time_command_line(call_name: str, directory: Path) -> tuple[float, float]:
    """Return the seconds and peak megabytes of the whole `qiime` process."""
    options: list[object] = []
    for kind, name, value in iter_arguments(call_name, directory):
        options.append(f"--m-{name}-file" if kind == "m" else f"--{kind}-{name}".replace("_", "-"))
        options += value if isinstance(value, list) else [value]
    shutil.rmtree(directory / call_name, ignore_errors=True)
    cost = measure_command(
        QIIME_EXECUTABLE,
        "seqembed",
        get_action_name(call_name).replace("_", "-"),
        *options,
        "--output-dir",
        directory / call_name,
    )
    return cost.seconds, cost.megabytes


def time_artifact_api(call_name: str, directory: Path) -> tuple[float, float]:
    """Return the seconds and peak megabytes of a first call, with QIIME 2 and inputs loaded."""

    def load_argument(kind: str, value: Any) -> Any:
        if isinstance(value, list):
            return [load_argument(kind, item) for item in value]
        load = {"i": qiime2.Artifact.load, "m": qiime2.Metadata.load}.get(kind)
        return load(str(value)) if load else value

    values = {
        name: load_argument(kind, value)
        for kind, name, value in iter_arguments(call_name, directory)
    }
    return measure_call(lambda: ACTIONS[get_action_name(call_name)](**values))


def time_python_api(call_name: str, directory: Path) -> tuple[float, float]:
    """Return seconds and peak megabytes. An estimator is fitted, then predicts a second study."""
    inputs = PythonInputs.from_directory(directory)
    return measure_call(lambda: PYTHON_CALLS[call_name](inputs))


def measure_call(function: Callable[[], object]) -> tuple[float, float]:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run_in_subprocess(function: Callable[..., Any], *inputs: object) -> Any:
    """Call `function` in a forked process, to leave this one's memory and imports unchanged."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *inputs).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "actions", nargs="*", help="such as embed_sequences or api.harmonize; default: all"
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    rows = {}
    if missing_actions := ACTIONS.keys() - CALLS.keys():
        raise SystemExit(f"Add these actions to workloads.CALLS: {sorted(missing_actions)}")
    call_names = [
        *(call_name for call_name in CALLS if get_action_name(call_name) in ACTIONS),
        *PYTHON_CALLS,
    ]
    for size in options.sizes:
        directory = CACHE_DIRECTORY / size
        if not (directory / "other_table.qza").exists():
            run_in_subprocess(write_inputs, SIZES[size], directory)
        for call_name in options.actions or call_names:
            if call_name in PYTHON_CALLS:
                costs = (
                    math.nan,
                    math.nan,
                    *run_in_subprocess(time_python_api, call_name, directory),
                )
            else:
                costs = (
                    *time_command_line(call_name, directory),
                    *run_in_subprocess(time_artifact_api, call_name, directory),
                )
            print(size, call_name, *(f"{cost:.1f}" for cost in costs), flush=True)
            rows[call_name, size] = costs
    table = pd.DataFrame(rows, ["CLI s", "CLI MB", "API s", "API MB"]).T.unstack()
    table = table.reindex(index=[call_name for call_name in call_names if call_name in table.index])
    table = table.reindex(columns=options.sizes, level=1)
    if {"usual", "tenfold"} <= set(options.sizes):
        for interface in ("CLI", "API"):
            table["growth", interface] = (
                table[f"{interface} s", "tenfold"] / table[f"{interface} s", "usual"]
            )
    print_table(f"Every action. Quadratic by nature: {', '.join(QUADRATIC_ACTIONS)}", table, 1)


if __name__ == "__main__":
    main()
