"""The demo data as artifacts: real reference sequences, with simulated counts and labels."""

from pathlib import Path
from typing import Any

import pandas as pd
import qiime2

DEMO_DIRECTORY = Path(__file__).parents[1] / "demo"


def load_table(study: str = "v4") -> qiime2.Artifact:
    return qiime2.Artifact.import_data(
        "FeatureTable[Frequency]", DEMO_DIRECTORY / f"{study}-table.biom"
    )


def load_sequences(study: str = "v4") -> qiime2.Artifact:
    return qiime2.Artifact.import_data(
        "FeatureData[Sequence]", DEMO_DIRECTORY / f"{study}-sequences.fasta"
    )


def load_metadata(study: str = "v4") -> qiime2.Metadata:
    return qiime2.Metadata.load(str(DEMO_DIRECTORY / f"{study}-metadata.tsv"))


def load_reference_sequences() -> qiime2.Artifact:
    return qiime2.Artifact.import_data("FeatureData[Sequence]", DEMO_DIRECTORY / "genes.fasta")


def load_taxonomy() -> qiime2.Artifact:
    return qiime2.Artifact.import_data("FeatureData[Taxonomy]", DEMO_DIRECTORY / "taxonomy.tsv")


def load_reference_metadata() -> qiime2.Metadata:
    frame = pd.read_csv(DEMO_DIRECTORY / "taxonomy.tsv", sep="\t", dtype=str).set_index(
        "Feature ID"
    )
    return qiime2.Metadata(frame.assign(phylum=frame["Taxon"].str.split("; ").str[1]))


def run_action(action_id: str, **arguments: Any) -> Any:
    """Run the plugin's action `action_id`, and return all its outputs."""
    plugin = qiime2.sdk.PluginManager().get_plugin(id="seqembed")
    return plugin.actions[action_id](**arguments)


def compute_first_output(action_id: str, **arguments: Any) -> qiime2.Artifact:
    """Run the plugin's action `action_id`, and return its first output."""
    return run_action(action_id, **arguments)[0]
