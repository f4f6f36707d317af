import biom
import numpy as np
import pandas as pd
import pytest
import qiime2
from qiime2.sdk import PluginManager

from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.fasta import write_fasta
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.plugin import demo


def test_prepared_reference_matches_unprepared(run_action):
    reads = {"reference_reads": demo.load_reference_sequences()}
    custom_reference = {**reads, "reference_taxonomy": demo.load_taxonomy()}
    (prepared_reference,) = run_action("prepare_reference", **custom_reference)
    for action, unprepared_inputs in (
        ("classify_taxonomy", custom_reference),
        ("search_sequences", reads),
    ):
        results = (
            run_action(action, query=demo.load_sequences(), **inputs)[0].view(pd.DataFrame)
            for inputs in (unprepared_inputs, {"reference": prepared_reference})
        )
        pd.testing.assert_frame_equal(*results)
        with pytest.raises(ValueError, match="already holds"):
            run_action(action, query=demo.load_sequences(), reference=prepared_reference, **reads)


def test_search_defaults_to_bundled_reference(run_action):
    hits = run_action("search_sequences", query=demo.load_sequences(), top_k=1)[0].view(
        pd.DataFrame
    )
    assert hits["pident"].median() == 100
    assert hits["sseqid"].astype(str).isin(Reference.load_bundled().records.ids).all()


def test_filter_table_removes_organelles_classified_by_bundled_reference(run_action, tmp_path):
    taxa_plugin = PluginManager().plugins.get("taxa") or pytest.skip("q2-taxa is not installed")
    bundled_reference = Reference.load_bundled()
    lineages = pd.Series(
        bundled_reference.labels.get_lineages(np.arange(len(bundled_reference.records)))
    )
    reads = [
        extract_region(
            bundled_reference.records.take(np.flatnonzero(lineages.str.contains(group))[:9]), "V4"
        )
        for group in ("g__Prochlorococcus", "o__Chloroplast", "f__Mitochondria")
    ]
    assert all(map(len, reads))
    write_fasta(
        pooled_reads := reads[0].concatenate(reads[1]).concatenate(reads[2]),
        tmp_path / "reads.fasta",
    )
    query = qiime2.Artifact.import_data("FeatureData[Sequence]", str(tmp_path / "reads.fasta"))
    counts = biom.Table(np.ones((len(pooled_reads), 1)), list(pooled_reads.ids), ["sample"])
    (filtered_table,) = taxa_plugin.actions["filter_table"](
        qiime2.Artifact.import_data("FeatureTable[Frequency]", counts),
        run_action("classify_taxonomy", query=query)[0],
        exclude="mitochondria,chloroplast",
    )
    assert set(filtered_table.view(biom.Table).ids("observation")) == set(reads[0].ids)
