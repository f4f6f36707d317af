import io

import biom
import numpy as np
import pandas as pd
import pytest
import qiime2
import skbio
from qiime2.plugin import ValidationError

from q2_seqembed.core.base.storage import Stored
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.plugin import demo
from q2_seqembed.plugin.formats import SeqEmbedSentenceTransformerDirFmt

from .. import fixtures
from ..helpers import to_count_frame, to_sequence_dict
from .stored_artifacts import load_stored_artifact


@pytest.mark.parametrize("output", ["sequence_embeddings", "sample_embeddings", "predictions"])
def test_dataframe_and_metadata_views_match(classification_results, output):
    artifact = getattr(classification_results, output)
    frame, metadata = artifact.view(pd.DataFrame), artifact.view(qiime2.Metadata).to_dataframe()
    pd.testing.assert_frame_equal(frame, metadata, check_dtype=False)


@pytest.mark.parametrize("name", fixtures.ARTIFACT_NAMES)
def test_stored_artifact_validates_and_reproduces_recorded_results(name):
    artifact = load_stored_artifact(name)
    artifact.validate("max")
    actual_tsv = fixtures.compute_results(artifact.view(Stored)).to_csv(sep="\t")
    expected = pd.read_csv(fixtures.ARTIFACT_DIRECTORY / "results" / f"{name}.tsv", sep="\t")
    pd.testing.assert_frame_equal(
        # A later release may add columns.
        pd.read_csv(io.StringIO(actual_tsv), sep="\t")[expected.columns],
        expected,
        check_dtype=False,
        atol=2e-3,  # Sequence vectors are rounded to float16.
    )


def test_stored_artifacts_cover_every_type(plugin):
    types = {
        str(qiime2.Artifact.peek(fixtures.ARTIFACT_DIRECTORY / f"{name}.qza").type)
        for name in fixtures.ARTIFACT_NAMES
    }
    assert types == set(plugin.artifact_classes)


def test_exported_directory_imports_unless_corrupt(classification_results, tmp_path):
    classification_results.sample_embeddings.export_data(tmp_path)
    reimported = qiime2.Artifact.import_data("SampleEmbeddings", tmp_path)
    pd.testing.assert_frame_equal(
        reimported.view(pd.DataFrame), classification_results.sample_embeddings.view(pd.DataFrame)
    )
    with pytest.raises(ValidationError, match="kind 'sample predictor'"):
        qiime2.Artifact.import_data("SamplePredictor", tmp_path)
    (tmp_path / "vectors.npy").write_bytes(b"")
    with pytest.raises(ValidationError, match="vectors.npy is truncated"):
        qiime2.Artifact.import_data("SampleEmbeddings", tmp_path)


def test_transformer_round_trips_through_sentence_transformers_format(run_action, tmp_path):
    (tokenizer,) = run_action(
        "train_tokenizer", sequences=demo.load_reference_sequences(), vocab_size=300
    )
    tiny_settings = {"layers": 1, "heads": 1, "width": 8, "feed_forward": 8, "epochs": 1}
    (encoder,) = run_action(
        "pretrain_transformer",
        sequences=demo.load_sequences(),
        tokenizer=tokenizer,
        **tiny_settings,
    )
    model_directory = encoder.view(SeqEmbedSentenceTransformerDirFmt).save(tmp_path / "model")
    imported = qiime2.Artifact.import_data(
        "SequenceEncoder", model_directory, SeqEmbedSentenceTransformerDirFmt
    )
    assert (
        imported.view(Encoder).model.to_bundle().arrays.keys()
        == encoder.view(Encoder).model.weights.keys()
    )
    (tmp_path / "model" / "pytorch_model.bin").touch()
    with pytest.raises(ValidationError, match="pickles or code"):
        qiime2.Artifact.import_data(
            "SequenceEncoder", model_directory, SeqEmbedSentenceTransformerDirFmt
        )


def import_fasta_text(tmp_path, content):
    (tmp_path / "in.fasta").write_bytes(content.encode())
    return qiime2.Artifact.import_data("FeatureData[Sequence]", tmp_path / "in.fasta")


def test_embedding_handles_bom_crlf_numeric_ids_and_empty_fasta(run_action, v4, tmp_path):
    read = next(v4.sequences.iter_strings())
    (vectors,) = run_action(
        "embed_sequences",
        sequences=import_fasta_text(
            tmp_path, f"\ufeff>001\r\n{read}\r\n>1e5\r\n{read}\r\n>last\r\n"
        ),
    )
    assert list(vectors.view(pd.DataFrame).index) == ["001", "1e5"]
    with pytest.raises(ValueError, match="holds no sequences"):
        run_action("embed_sequences", sequences=import_fasta_text(tmp_path, ""))


def test_clustering_keeps_abundant_feature_with_empty_sequence(run_action, v4, tmp_path):
    sequences = import_fasta_text(tmp_path, f">read\n{next(v4.sequences.iter_strings())}\n>empty\n")
    counts = pd.DataFrame({"read": [1.0], "empty": [9.0]}, ["sample"])
    table = qiime2.Artifact.import_data("FeatureTable[Frequency]", counts)
    clustered, centroids = run_action("cluster_features", table=table, sequences=sequences)
    centroids.validate("max")
    assert clustered.view(pd.DataFrame).loc["sample"].to_dict() == {"read": 1, "empty": 9}


def test_sequences_absent_from_table_are_ignored(run_action, classification_results, v4, tmp_path):
    records = to_sequence_dict(v4.sequences) | {
        f"host{index}": "ACTTGA" * 30 for index in range(2000)
    }
    sequences = import_fasta_text(
        tmp_path, "".join(f">{name}\n{read}\n" for name, read in records.items())
    )
    (vectors,) = run_action("embed_sequences", sequences=sequences, table=demo.load_table())
    pd.testing.assert_frame_equal(
        vectors.view(pd.DataFrame), classification_results.sequence_embeddings.view(pd.DataFrame)
    )
    (predictions,) = run_action(
        "predict_samples",
        predictor=classification_results.predictor,
        table=demo.load_table(),
        sequences=sequences,
    )
    assert predictions.view(pd.DataFrame)["prediction"].notna().all()


def test_token_tables_have_same_columns_across_studies(run_action, v4):
    (tokenizer,) = run_action(
        "train_tokenizer", sequences=demo.load_reference_sequences(), method="kmer", k=3
    )
    tables = [
        run_action(
            "count_tokens",
            sequences=demo.load_sequences(study),
            tokenizer=tokenizer,
            table=demo.load_table(study),
        )[0].view(pd.DataFrame)
        for study in ("v4", "v12")
    ]
    assert list(tables[0].columns) == list(tables[1].columns)
    occurrences = pd.Series(
        {name: read.count("ACG") for name, read in to_sequence_dict(v4.sequences).items()}
    )
    assert np.array_equal(tables[0]["ACG"], to_count_frame(v4.counts) @ occurrences)


def test_standard_output_types_support_standard_views(run_action, classification_results, v4, taxa):
    reference = {"query": demo.load_sequences(), "reference_reads": demo.load_reference_sequences()}
    hits = run_action("search_sequences", **reference, top_k=1)[0].view(pd.DataFrame)
    assert (hits["pident"] == 100).all()
    classification = run_action(
        "classify_taxonomy", **reference, reference_taxonomy=demo.load_taxonomy()
    )[0].view(pd.Series)
    assert (
        classification[hits["qseqid"]].to_numpy() == taxa[hits["sseqid"]].to_numpy()
    ).mean() > 0.9
    table, centroids = run_action(
        "cluster_features", table=demo.load_table(), sequences=demo.load_sequences()
    )
    assert table.view(biom.Table).sum() == v4.counts.matrix.sum()
    assert set(table.view(biom.Table).ids("observation")) == set(centroids.view(pd.Series).index)
    for embeddings in (
        classification_results.sequence_embeddings,
        classification_results.sample_embeddings,
    ):
        matrix = run_action("distances", embeddings=embeddings)[0].view(skbio.DistanceMatrix)
        assert list(matrix.ids) == list(embeddings.view(pd.DataFrame).index)


def test_pairwise_identity_rejects_too_many_sequences(run_action, tmp_path):
    sequences = import_fasta_text(tmp_path, "".join(f">{index}\nACGT\n" for index in range(10_001)))
    with pytest.raises(ValueError, match="limit is 10,000 sequences. Use search-sequences"):
        run_action("pairwise_identity", sequences=sequences)
