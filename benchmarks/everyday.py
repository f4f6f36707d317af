"""Commands on a typical study, compared with q2-sample-classifier. Run it on an idle machine."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from .data import load_study_directory, require_data_path, sample_real_asvs
from .harness import (
    QIIME_EXECUTABLE,
    SEQUENCE_TYPE,
    ResourceUsage,
    measure_command,
    print_table,
    run_parts,
    save_artifact,
)

GEVERS_STUDY, SOIL_STUDY = "studies/ibd_gevers", "habitats/soil_ph_v4"
REPEAT_COUNT = 5


@contextmanager
def prepare_study(path: str = GEVERS_STUDY) -> Iterator[tuple[Path, dict[str, list[object]]]]:
    """Yield a directory of inputs, and commands by name. Each writes to a subdirectory so named."""
    with tempfile.TemporaryDirectory() as temporary_path:
        directory, data = Path(temporary_path), load_study_directory(path)
        table_path = save_artifact(directory / "table.qza", "FeatureTable[Frequency]", data.counts)
        table_options = ["--i-table", table_path]
        sequence_options = [
            "--i-sequences",
            save_artifact(directory / "reads.qza", SEQUENCE_TYPE, data.sequences),
        ]
        metadata_options = ["--m-metadata-file", require_data_path(f"{path}/metadata.tsv")]
        single_asv_path = save_artifact(
            directory / "one.qza", SEQUENCE_TYPE, data.sequences.take(np.arange(1))
        )
        asv_path = save_artifact(directory / "asvs.qza", SEQUENCE_TYPE, sample_real_asvs(1000))
        plugin, peer_plugin = "seqembed", "sample-classifier"
        commands = {
            # This action does no work, so it measures the framework's overhead.
            "nothing": [
                plugin,
                "train-tokenizer",
                "--i-sequences",
                single_asv_path,
                "--p-method=kmer",
            ],
            "classify": [
                *(plugin, "classify-samples", *table_options, *sequence_options, *metadata_options),
                "--p-label-column=label",
            ],
            "peer classify": [
                *(peer_plugin, "classify-samples", *table_options, *metadata_options),
                *("--m-metadata-column", "label"),
            ],
            "predict": [
                *(plugin, "predict-samples", *table_options, *sequence_options),
                *("--i-predictor", directory / "classify/predictor.qza"),
            ],
            "peer predict": [
                *(peer_plugin, "predict-classification", *table_options),
                *("--i-sample-estimator", directory / "peer classify/sample_estimator.qza"),
            ],
            "regress": [
                *(plugin, "regress-samples", *table_options, *sequence_options, *metadata_options),
                "--p-label-column=target",
            ],
            "peer regress": [
                *(peer_plugin, "regress-samples", *table_options, *metadata_options),
                *("--m-metadata-column", "target"),
            ],
            "taxonomy": [plugin, "classify-taxonomy", "--i-query", asv_path],
        }
        yield directory, commands


def time_command(command: list[object], output_directory: Path, *environment: str) -> ResourceUsage:
    shutil.rmtree(output_directory, ignore_errors=True)
    return measure_command(
        "env", *environment, QIIME_EXECUTABLE, *command, "--output-dir", output_directory
    )


def compare_commands(directory: Path, commands: dict[str, list[object]], *names: str) -> None:
    """Print the median costs of the commands `names`, and their time ratios to the peer's."""
    # Interleaved, so that load spikes affect all commands. The first round is a warm-up.
    rounds = [
        {name: time_command(commands[name], directory / name) for name in names}
        for _ in range(1 + REPEAT_COUNT)
    ]
    costs = pd.concat(pd.DataFrame(costs.values(), list(costs)) for costs in rounds[1:])
    medians = costs.groupby(level=0, sort=False).median()
    print_table(f"Through the command line, the median of {REPEAT_COUNT} runs", medians, 2)
    for name in names:
        if f"peer {name}" in names:
            ratio = medians["seconds"][name] / medians["seconds"][f"peer {name}"]
            print(f"{name}: {ratio:.2f} times q2-sample-classifier's time")


def benchmark_main_job() -> None:
    with prepare_study() as (directory, commands):
        names = "nothing", "classify", "peer classify", "predict", "peer predict", "taxonomy"
        compare_commands(directory, commands, *names)
        megabytes = (directory / "classify/predictor.qza").stat().st_size / 1e6
    print(f"The predictor: {megabytes:.2f} MB")


def benchmark_regression() -> None:
    with prepare_study(SOIL_STUDY) as (directory, commands):
        compare_commands(directory, commands, "regress", "peer regress")


def benchmark_first_run() -> None:
    """Time each command with an empty numba cache, as after `pip install`, and with a warm one."""
    rows = []
    with prepare_study() as (directory, commands):
        measure_command(QIIME_EXECUTABLE, "dev", "refresh-cache")
        for repeat, name in product(range(REPEAT_COUNT), ("classify", "taxonomy")):
            cache_variable = f"NUMBA_CACHE_DIR={directory / f'{name} compiled {repeat}'}"
            cold_seconds, warm_seconds = (
                time_command(commands[name], directory / name, cache_variable).seconds
                for _ in range(2)
            )
            rows.append(
                {
                    "": name,
                    "first": cold_seconds,
                    "second": warm_seconds,
                    "compiling": cold_seconds - warm_seconds,
                }
            )
    print_table(
        f"Seconds, the median of {REPEAT_COUNT}", pd.DataFrame(rows).groupby("").median(), 1
    )


if __name__ == "__main__":
    run_parts(benchmark_main_job, benchmark_regression, benchmark_first_run)
