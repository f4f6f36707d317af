import gzip

import pandas as pd
import pytest
import qiime2

from q2_seqembed.plugin import demo

from ..helpers import to_sequence_dict


def import_file(semantic_type, path, format_name):
    return qiime2.Artifact.import_data(semantic_type, str(path), view_type=format_name)


def classify_demo_sequences(act, **reference):
    return act("classify_taxonomy", query=demo.load_sequences(), **reference)[0].view(pd.Series)


@pytest.fixture(scope="module")
def expected(run_action):
    return classify_demo_sequences(
        run_action,
        reference_reads=demo.load_reference_sequences(),
        reference_taxonomy=demo.load_taxonomy(),
    )


def test_imported_dada2_training_set_gives_same_taxonomy(
    run_action, genes, taxa, expected, tmp_path
):
    text = "".join(
        f">{taxa[key]};\n{dna.replace('T', 'U')}\n" for key, dna in to_sequence_dict(genes).items()
    )
    (tmp_path / "train.fa.gz").write_bytes(gzip.compress(text.encode()))
    reads = import_file("FeatureData[Sequence]", tmp_path / "train.fa.gz", "SeqEmbedFASTAFormat")
    (reference,) = run_action("prepare_reference", reference_reads=reads)
    pd.testing.assert_series_equal(
        classify_demo_sequences(run_action, reference=reference), expected
    )


def test_imported_rank_columns_give_same_taxonomy(run_action, taxa, expected, tmp_path):
    table = taxa.str.split("; ", expand=True)
    table.columns = ["Kingdom", "Phylum", "Class", "Order", "Family", "Genus"]
    table.sort_index(axis=1).to_csv(tmp_path / "taxa.csv", sep=";")
    taxonomy = import_file("FeatureData[Taxonomy]", tmp_path / "taxa.csv", "SeqEmbedTaxonomyFormat")
    actual = classify_demo_sequences(
        run_action, reference_reads=demo.load_reference_sequences(), reference_taxonomy=taxonomy
    )
    pd.testing.assert_series_equal(actual, expected.str.replace("; ", ";"))
