"""Other plugins accept the standard types that this plugin outputs."""

import biom
import pandas as pd
import pytest
import qiime2
import skbio
from qiime2.sdk import PluginManager

from q2_seqembed.plugin import demo


def test_collapse_and_barplot_accept_taxonomy(run_action, tmp_path):
    pytest.importorskip("q2_taxa")
    taxa_actions, table = PluginManager().get_plugin(id="taxa").actions, demo.load_table()
    (taxonomy,) = run_action(
        "classify_taxonomy",
        query=demo.load_sequences(),
        reference_reads=demo.load_reference_sequences(),
        reference_taxonomy=demo.load_taxonomy(),
    )
    lineages = taxonomy.view(pd.Series).str.split(";")
    genera = {parts[5].strip() for parts in lineages if len(parts) > 5}
    collapsed = taxa_actions["collapse"](table, taxonomy, level=6)[0].view(biom.Table)
    assert collapsed.sum() == table.view(biom.Table).sum()
    assert len(genera) > 10
    assert {name.split(";")[5].strip() for name in collapsed.ids("observation")} - {"__"} == genera
    taxa_actions["barplot"](table, taxonomy, demo.load_metadata())[0].export_data(tmp_path)
    assert all(genus in (tmp_path / "level-6.csv").read_text() for genus in genera)


def test_pcoa_and_emperor_accept_distances(run_action, tmp_path):
    (sequence_embeddings,) = run_action("embed_sequences", sequences=demo.load_sequences())
    (sample_embeddings,) = run_action(
        "embed_samples", table=demo.load_table(), sequence_embeddings=sequence_embeddings
    )
    matrix = run_action("distances", embeddings=sample_embeddings)[0].view(skbio.DistanceMatrix)
    ordination = skbio.stats.ordination.pcoa(matrix)  # What `qiime diversity pcoa` calls.
    assert ordination.proportion_explained.sum() == pytest.approx(1)
    assert set(ordination.samples.index) == set(demo.load_metadata().ids)
    pytest.importorskip("q2_emperor")
    plot = PluginManager().get_plugin(id="emperor").actions["plot"]
    plot(qiime2.Artifact.import_data("PCoAResults", ordination), demo.load_metadata())[
        0
    ].export_data(tmp_path)
    assert matrix.ids[0] in (tmp_path / "emperor.html").read_text()
