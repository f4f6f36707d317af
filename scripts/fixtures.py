"""Write tests/artifacts: a tiny artifact of every type and kind of model, and its results.

Run it from the repository's root as `python -m scripts.fixtures`, on the oldest supported QIIME 2.
It writes only the artifacts that are missing, since those that a release has held must not change.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import qiime2
import skbio

from q2_seqembed import SampleClassifier
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.base.storage import FORMAT_VERSION, Stored
from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.learning.design import MetadataColumns
from q2_seqembed.core.samples.embedding.embeddings import embed_samples
from q2_seqembed.core.samples.pipeline import fit_predictor
from q2_seqembed.core.samples.settings import ClassifierSettings, SampleSettings
from q2_seqembed.core.sequences.fasta import write_fasta
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.plugin.formats import SeqEmbedSentenceTransformerDirFmt
from tests.fixtures import ARTIFACT_DIRECTORY, compute_results, load_inputs, read_table
from tests.helpers import (
    MARKUP_INJECTION_LABEL,
    load_study,
    mutate_sequence,
    take_first,
    to_count_frame,
    to_counts,
    to_sequence_dict,
)
from tests.plugin import stored_artifacts

ROW_COUNT = 24


def write_inputs() -> None:
    """Write part of the demo study, with ids and labels that look like markup and numbers."""
    study, indices = load_study("v4"), np.arange(ROW_COUNT)
    ids = pd.Index(
        ["001", "1e5", "é", *(f"s{index}" for index in indices[4:]), MARKUP_INJECTION_LABEL],
        name="id",
    )
    sequences = take_first(study.sequences, ROW_COUNT)
    table = (
        to_count_frame(study.counts)
        .iloc[:ROW_COUNT][sequences.ids]
        .set_axis(ids)
        .set_axis(ids, axis=1)
    )
    table.iloc[-1] = 0
    table.astype(int).to_csv(ARTIFACT_DIRECTORY / "table.tsv", sep="\t")
    sequences = sequences.take(indices, stops=np.where(indices < ROW_COUNT - 1, 120, 30))
    write_fasta(replace(sequences, ids=ids.to_numpy()), ARTIFACT_DIRECTORY / "reads.fasta")
    labels = np.array([MARKUP_INJECTION_LABEL, "=1+1"])
    sample_metadata = study.metadata[:ROW_COUNT].set_axis(ids).drop(columns="study")
    sample_metadata["diagnosis"] = labels[(sample_metadata["diagnosis"] == "case").astype(int)]
    sample_metadata.to_csv(ARTIFACT_DIRECTORY / "samples.tsv", sep="\t")
    sequence_columns = {"label": labels[indices % 2], "group": labels[indices // 2 % 2]}
    pd.DataFrame(sequence_columns, ids).to_csv(ARTIFACT_DIRECTORY / "reads.tsv", sep="\t")


def build_base_artifacts() -> Iterator[tuple[str, qiime2.Artifact]]:
    """Yield the name and artifact of each tokenizer, encoder and model type, and their outputs."""
    plugin = qiime2.sdk.PluginManager().get_plugin(id="seqembed")
    sequences, table = stored_artifacts.import_reads(), stored_artifacts.import_table()

    def run_action(action_name: str, **arguments: Any) -> Any:
        return plugin.actions[action_name](sequences=sequences, **arguments)

    # Two species per genus, and one duplicate sequence, so that one result lists tied species.
    references = load_inputs()[0].take(np.array([0, *range(ROW_COUNT - 1)]))
    references = replace(
        references, ids=np.array([f"é{index}" for index in range(ROW_COUNT)], object)
    )
    lineages = [
        f"d__{MARKUP_INJECTION_LABEL}; g__G{index // 2}; s__G{index // 2} s{index}"
        for index in range(ROW_COUNT)
    ]
    with tempfile.TemporaryDirectory() as directory:
        write_fasta(references, path := f"{directory}/genes.fasta")
        reference_artifact = qiime2.Artifact.import_data("FeatureData[Sequence]", path)
    taxa = pd.Series(lineages, pd.Index(references.ids, name="Feature ID"), name="Taxon")
    taxonomy = qiime2.Artifact.import_data("FeatureData[Taxonomy]", taxa)
    yield "reference", plugin.actions["prepare_reference"](reference_artifact, taxonomy)[0]

    yield "assignments", plugin.actions["harmonize_tables"]([table], [sequences]).assignments

    tokenizers = {
        method: run_action("train_tokenizer", method=method, vocab_size=48, k=2)[0]
        for method in ("bpe", "unigram", "kmer")
    }
    yield from ((f"tokenizer-{method}", artifact) for method, artifact in tokenizers.items())

    (encoder,) = run_action(
        "train_kmer_encoder", k=5, vocab_size=64, width=8, steps=30, landmarks=6
    )
    yield "encoder-kmer", encoder
    (word2vec_encoder,) = run_action(
        "train_word2vec", tokenizer=tokenizers["unigram"], dimensions=4, landmarks=6
    )
    yield "encoder-word2vec", word2vec_encoder
    transformer_arguments = {
        "layers": 1,
        "heads": 2,
        "width": 8,
        "feed_forward": 8,
        "positions": 40,
        "epochs": 2,
    }
    for method in ("kmer", "bpe"):
        (artifact,) = run_action(
            "pretrain_transformer",
            tokenizer=tokenizers[method],
            landmarks=6,
            **transformer_arguments,
        )
        yield f"encoder-transformer-{method}", artifact
    directory = artifact.view(SeqEmbedSentenceTransformerDirFmt)
    yield "encoder-imported", qiime2.Artifact.import_data("SequenceEncoder", directory)

    study_arguments = {"table": table, "metadata": qiime2.Metadata(read_table("samples"))}
    study_arguments |= {"encoder": word2vec_encoder, "subject_column": "subject", "trees": 3}
    outputs = run_action(
        "classify_samples", **study_arguments, label_column="diagnosis", estimator="average"
    )
    yield "embeddings-sequences", outputs.sequence_embeddings
    yield "embeddings-samples", outputs.sample_embeddings
    yield "predictor-sample-classes", outputs.predictor
    yield "predictions-sample-classes", outputs.predictions
    outputs = run_action(
        "regress_samples", **study_arguments, label_column="inflammation", aggregation="clr"
    )
    yield "predictor-sample-numbers", outputs.predictor
    yield "predictions-sample-numbers", outputs.predictions

    # Those above are kept in format 1. These have what format 2 adds: the bundled encoder's
    # fingerprint, feature importances and, since depth confounds this label, a second validation.
    sample_metadata = read_table("samples")
    depth = load_inputs()[1].sum(axis=1)[sample_metadata.index]
    sample_metadata["run"] = np.where(depth > depth.median(), MARKUP_INJECTION_LABEL, "=1+1")
    study_arguments = {
        "table": table,
        "metadata": qiime2.Metadata(sample_metadata),
        "estimator": "logistic",
    }
    outputs = run_action(
        "classify_samples",
        **study_arguments,
        label_column="run",
        positive_class=MARKUP_INJECTION_LABEL,
    )
    yield "embeddings-samples-format-2", outputs.sample_embeddings
    yield "predictor-sample-format-2", outputs.predictor
    yield "predictions-sample-format-2", outputs.predictions

    label_arguments = {
        "metadata": qiime2.Metadata(load_inputs()[2]),
        "label_column": "label",
        "folds": 3,
    }
    token_arguments = {
        "tokenizer": tokenizers["bpe"],
        "selection": "anova",
        "features": 8,
        "trees": 3,
    }
    for estimator in ("random-forest", "naive-bayes"):
        outputs = run_action(
            "fit_token_classifier", **label_arguments, **token_arguments, estimator=estimator
        )
        yield f"predictor-tokens-{estimator}", outputs.predictor
    yield "predictor-tokens-format-2", outputs.predictor
    yield "predictions-sequences", outputs.predictions
    label_arguments |= {"k": [4], "penalties": [1e-3]}
    for kernel, grouping in (
        ("spectrum", "pooled"),
        ("gapped", "separate"),
        ("local-alignment", "pooled"),
    ):
        kernel_arguments = {"kernels": [kernel], "grouping": grouping, "group_column": "group"}
        predictor = run_action(
            "fit_kernel_classifier", **label_arguments, **kernel_arguments
        ).predictor
        yield f"predictor-kernel-{kernel}", predictor
    yield "predictor-kernel-format-2", predictor


def build_format_2_sample_artifacts() -> Iterator[tuple[str, qiime2.Artifact]]:
    """Yield embeddings that store their sequences, and a predictor that uses an exact sequence."""
    actions = qiime2.sdk.PluginManager().get_plugin(id="seqembed").actions
    (sequence_embeddings,) = actions["embed_sequences"](
        stored_artifacts.import_reads(), stored_artifacts.load_stored_artifact("encoder-word2vec")
    )
    yield "embeddings-sequences-2", sequence_embeddings
    yield (
        "embeddings-samples-2",
        actions["embed_samples"](stored_artifacts.import_table(), sequence_embeddings)[0],
    )

    study, (fixture_sequences, table, _) = load_study("v4"), load_inputs()
    counts = to_count_frame(study.counts)[take_first(study.sequences, ROW_COUNT).ids].set_axis(
        table.columns, axis=1
    )
    is_carrier = pd.factorize(study.metadata.loc[counts.index, "subject"])[0] % 2 == 0
    counts["strain"] = 5 * is_carrier
    sequences = to_sequence_dict(fixture_sequences) | {
        "strain": mutate_sequence(
            to_sequence_dict(fixture_sequences)[(counts > 0).sum().idxmax()], 1
        )
    }
    runtime, encoder = Runtime(1), Encoder.get_or_bundled(None)
    strain_embeddings = embed_sequences(Sequences.from_strings(sequences), encoder, runtime)
    sample_embeddings = embed_samples(
        to_counts(counts), strain_embeddings, SampleSettings(), runtime
    )
    metadata = study.metadata.loc[counts.index].assign(
        label=np.where(is_carrier, MARKUP_INJECTION_LABEL, "=1+1")
    )
    columns, settings = (
        MetadataColumns("label", subject="subject"),
        ClassifierSettings(estimator="logistic"),
    )
    predictor, _ = fit_predictor(sample_embeddings, encoder, metadata, columns, settings, runtime)
    assert predictor.model.exact is not None
    yield "predictor-sample-exact", qiime2.Artifact.import_data("SamplePredictor", predictor)


def build_remaining_format_2() -> Iterator[tuple[str, qiime2.Artifact]]:
    """Yield the types that the other fixtures hold only in format 1, and a model from Python."""
    for name in ("tokenizer-bpe", "encoder-word2vec", "predictions-sequences"):
        artifact = stored_artifacts.load_stored_artifact(name)
        yield f"{name}-format-2", qiime2.Artifact.import_data(artifact.type, artifact.view(Stored))

    sequences, table, _ = load_inputs()
    sample_metadata = read_table("samples")
    model = SampleClassifier(estimator="average", trees=3, n_jobs=1)
    model.fit(
        table,
        sample_metadata["diagnosis"] == MARKUP_INJECTION_LABEL,
        sample_metadata["subject"],
        sequences=to_sequence_dict(sequences),
    )
    with tempfile.TemporaryDirectory() as directory:
        model.save(directory)
        yield "predictor-python-format-2", qiime2.Artifact.import_data("SamplePredictor", directory)


def build_two_region_assignments() -> Iterator[tuple[str, qiime2.Artifact]]:
    """Yield assignments of two regions, with a dominant feature that one of them lacks."""
    tables, sequences = [], []
    for study_name in ("v4", "v12"):
        study = load_study(study_name)
        counts = to_count_frame(study.counts).iloc[:12]
        counts = counts[counts.sum().nlargest(ROW_COUNT).index]
        asvs = pd.Series(to_sequence_dict(study.sequences))[counts.columns]
        if study_name == "v12":
            counts["dominant"], asvs["dominant"] = 30_000, mutate_sequence(asvs.iloc[0], 40)
        tables.append(qiime2.Artifact.import_data("FeatureTable[Frequency]", counts))
        sequences.append(qiime2.Artifact.import_data("FeatureData[Sequence]", asvs.map(skbio.DNA)))
    actions = qiime2.sdk.PluginManager().get_plugin(id="seqembed").actions
    assignments = actions["harmonize_tables"](tables, sequences).assignments
    yield f"assignments-two-regions-format-{FORMAT_VERSION}", assignments


def main() -> None:
    if not ARTIFACT_DIRECTORY.exists():
        (ARTIFACT_DIRECTORY / "results").mkdir(parents=True)
        write_inputs()
    for name, artifact in chain(
        build_base_artifacts(),
        build_format_2_sample_artifacts(),
        build_remaining_format_2(),
        build_two_region_assignments(),
    ):
        if (ARTIFACT_DIRECTORY / f"{name}.qza").exists():
            continue
        # Imported anew, since the provenance of its ancestors would outweigh the data.
        with tempfile.TemporaryDirectory() as directory:
            artifact.export_data(directory)
            qiime2.Artifact.import_data(artifact.type, Path(directory)).save(
                str(ARTIFACT_DIRECTORY / name)
            )
        result_table = compute_results(artifact.view(Stored))
        result_table.to_csv(
            ARTIFACT_DIRECTORY / "results" / f"{name}.tsv", sep="\t", float_format="%.6g"
        )


if __name__ == "__main__":
    main()
