import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import qiime2

from q2_seqembed.plugin import demo

from ..helpers import DATA_DIRECTORY, ROOT, needs_shared

ENVIRONMENT = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def run_command(*command, **options):
    return subprocess.run(
        list(map(str, command)), env=ENVIRONMENT, capture_output=True, text=True, **options
    )


def run_classify_samples(name, metadata_path, output_directory, *options):
    study_directory = DATA_DIRECTORY / "artifacts" / name
    inputs = [
        "--i-table",
        study_directory / "table.qza",
        "--i-sequences",
        study_directory / "rep-seqs.qza",
    ]
    return run_command(
        "qiime",
        "seqembed",
        "classify-samples",
        *inputs,
        "--m-metadata-file",
        metadata_path,
        "--output-dir",
        output_directory,
        *options,
    )


def test_demo_script_predicts_across_regions(tmp_path):
    process = run_command(ROOT / "scripts" / "demo.sh", tmp_path)
    assert process.returncode == 0, process.stderr
    assert "The 2 studies can be compared" in process.stdout
    scores = re.findall(r"predicts diagnosis better than chance: AUC ([\d.]+)", process.stdout)
    assert [float(score) > 0.7 for score in scores] == [True, True]


@needs_shared
@pytest.mark.parametrize(
    ("name", "column", "options", "min_accuracy"),
    [
        ("movingpictures_2022.8", "body-site", ["--p-subject-column", "subject"], 0.8),
        ("keyboard_2017.2", "Subject", [], 0.7),
        ("horse_silva_2024.10", "topology", ["--p-exclude-rare-classes"], 0.2),
    ],
)
def test_classify_samples_reaches_min_accuracy_on_real_artifacts(
    tmp_path, name, column, options, min_accuracy
):
    metadata_path = DATA_DIRECTORY / "artifacts" / name / "metadata.tsv"
    process = run_classify_samples(
        name, metadata_path, tmp_path / "out", "--p-label-column", column, *options
    )
    assert process.returncode == 0, process.stderr
    predicted = (
        qiime2.Artifact.load(tmp_path / "out/predictions.qza")
        .view(pd.DataFrame)["prediction"]
        .dropna()
    )
    expected = qiime2.Metadata.load(metadata_path).to_dataframe().loc[predicted.index, column]
    # Left and right palms cannot be distinguished across subjects.
    predicted, expected = (
        labels.replace("left palm", "right palm") for labels in (predicted, expected)
    )
    assert (predicted == expected).mean() > min_accuracy


@needs_shared
def test_its_sequences_are_rejected_with_remedy(tmp_path):
    metadata_path = DATA_DIRECTORY / "artifacts/movingpictures_2022.8/metadata.tsv"
    process = run_classify_samples(
        "its_unite_2023.9", metadata_path, tmp_path / "out", "--p-label-column", "subject"
    )
    assert process.returncode == 1
    assert "of 255 sequences" in process.stderr
    assert "train-kmer-encoder" in process.stderr
    assert not (tmp_path / "out").exists()


def test_command_leaves_no_temporary_files(tmp_path):
    reads_path, temporary_directory = (
        demo.load_sequences().save(str(tmp_path / "reads.qza")),
        tmp_path / "scratch",
    )
    temporary_directory.mkdir()
    command = "qiime", "seqembed", "embed-sequences", "--i-sequences", reads_path
    run_command(
        "env",
        f"TMPDIR={temporary_directory}",
        *command,
        "--output-dir",
        tmp_path / "out",
        check=True,
    )
    assert not [
        path for path in temporary_directory.rglob("*") if path.suffix in (".npy", ".fasta", ".log")
    ]
