"""Loading the files of tests/artifacts as artifacts."""

import qiime2

from .. import fixtures


def load_stored_artifact(name):
    return qiime2.Artifact.load(fixtures.ARTIFACT_DIRECTORY / f"{name}.qza")


def import_reads():
    return qiime2.Artifact.import_data(
        "FeatureData[Sequence]", fixtures.ARTIFACT_DIRECTORY / "reads.fasta"
    )


def import_table(counts=None):
    counts = fixtures.read_table("table") if counts is None else counts
    return qiime2.Artifact.import_data("FeatureTable[Frequency]", counts)
