"""Inputs of any size for every action: Greengenes sequences and regions, with simulated counts."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import biom
import numpy as np
import pandas as pd
import qiime2
from scipy import sparse

import q2_seqembed as api
from q2_seqembed.core.sequences.counts import Counts
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region

from .data import GREENGENES_DIRECTORY, sample_v4_reads
from .harness import SEQUENCE_TYPE, TAXONOMY_TYPE, save_artifact


class WorkloadSize(NamedTuple):
    sample_count: int
    feature_count: int
    training_count: int  # Full-length sequences for training.
    pairwise_count: int  # Sequences for the actions that compare all pairs.
    reference_count: int


SIZES = {
    "small": WorkloadSize(40, 300, 100, 60, 500),
    "usual": WorkloadSize(300, 5000, 1000, 200, 10_000),
    "tenfold": WorkloadSize(3000, 50_000, 10_000, 2000, 10_000),
}
QUADRATIC_ACTIONS = ("pairwise_identity", "distances", "fit_kernel_classifier")

_STUDY_INPUTS = {"table": "table", "sequences": "reads"}
_CLASS_TARGET = {"metadata": "samples", "label_column": "group"}
_NUMERIC_TARGET = {"metadata": "samples", "label_column": "level"}
_EMBEDDING_INPUTS = {"sample_embeddings": "embed_samples/sample_embeddings"}
_PREDICTOR_INPUTS = {"predictor": "fit_sample_classifier/predictor"}
_TRAINING_INPUTS = {"sequences": "genes", "tokenizer": "train_tokenizer/tokenizer"}
_PHYLUM_TARGET = {"metadata": "taxa", "label_column": "phylum"}
_SEARCH_INPUTS = {"query": "reads", "reference_reads": "reference"}
_MULTI_STUDY_INPUTS = {"tables": ["table", "other_table"], "sequences": ["reads", "other_reads"]}

# Each action's arguments, in an order that makes every input before it is needed. An input names
# a file of `write_inputs`, or an earlier action's output. Training has a fixed step count.
# Words after an action's name distinguish several calls of it.
CALLS: dict[str, dict[str, Any]] = {
    "harmonize_studies": _MULTI_STUDY_INPUTS,
    "harmonize_tables": _MULTI_STUDY_INPUTS,
    "summarize_harmonization": {"assignments": "harmonize_tables/assignments"},
    "embed_sequences": {"sequences": "reads"},
    "embed_samples": {
        "table": "table",
        "sequence_embeddings": "embed_sequences/sequence_embeddings",
    },
    "fit_sample_classifier": {**_EMBEDDING_INPUTS, **_CLASS_TARGET},
    "evaluate_predictions": {
        "predictions": "fit_sample_classifier/predictions",
        "table": "table",
        **_CLASS_TARGET,
    },
    "predict_samples": {**_PREDICTOR_INPUTS, **_STUDY_INPUTS},
    "classify_samples": {**_STUDY_INPUTS, **_CLASS_TARGET},
    "fit_sample_regressor": {**_EMBEDDING_INPUTS, **_NUMERIC_TARGET},
    "regress_samples": {**_STUDY_INPUTS, **_NUMERIC_TARGET},
    "merge_sample_embeddings": {"sample_embeddings": [_EMBEDDING_INPUTS["sample_embeddings"]]},
    "summarize_predictor": _PREDICTOR_INPUTS,
    "explain_predictor": {**_PREDICTOR_INPUTS, **_STUDY_INPUTS},
    "summarize_embeddings": {
        "embeddings": _EMBEDDING_INPUTS["sample_embeddings"],
        "metadata": "samples",
    },
    "distances": {"embeddings": _EMBEDDING_INPUTS["sample_embeddings"]},
    "partition_sequences": {"sequences": "reads", "num_partitions": 4},
    "collate_sequence_embeddings": {"sequence_embeddings": ["embed_sequences/sequence_embeddings"]},
    "embed_sequences_in_parts": {"sequences": "reads", "num_partitions": 4},
    "search_sequences": _SEARCH_INPUTS,
    "classify_taxonomy": {**_SEARCH_INPUTS, "reference_taxonomy": "taxonomy"},
    "classify_taxonomy bundled": {"query": "reads"},
    "prepare_reference": {"reference_reads": "reference", "reference_taxonomy": "taxonomy"},
    "classify_taxonomy prepared": {"query": "reads", "reference": "prepare_reference/reference"},
    "cluster_features": _STUDY_INPUTS,
    "pairwise_identity": {"sequences": "few"},
    "train_tokenizer": {"sequences": "genes"},
    "count_tokens": {**_TRAINING_INPUTS, **_STUDY_INPUTS},
    "summarize_tokenizer": {"tokenizers": [_TRAINING_INPUTS["tokenizer"]], "sequences": "genes"},
    "export_bundled_encoder": {},
    "summarize_encoder": {},
    "train_kmer_encoder": {"sequences": "genes", "steps": 20},
    "train_word2vec": {**_TRAINING_INPUTS, "epochs": 1},
    "pretrain_transformer": {
        **_TRAINING_INPUTS,
        "layers": 1,
        "heads": 2,
        "width": 32,
        "feed_forward": 64,
        "epochs": 1,
    },
    "finetune_transformer": {
        "encoder": "pretrain_transformer/encoder",
        "sequences": "genes",
        "epochs": 1,
    },
    "calibrate_encoder": {"encoder": "export_bundled_encoder/encoder", "sequences": "genes"},
    "evaluate_encoder": {"sequences": "genes", "taxonomy": "taxonomy"},
    "fit_token_classifier": {**_TRAINING_INPUTS, **_PHYLUM_TARGET},
    "fit_kernel_classifier": {"sequences": "few", "metadata": "few", "label_column": "group"},
    "predict_sequences": {"predictor": "fit_token_classifier/predictor", "sequences": "genes"},
}


class PythonInputs(NamedTuple):
    """The same inputs, in the types that the Python API takes."""

    tables: list[biom.Table]
    fasta_paths: list[Path]
    metadata: pd.DataFrame

    @classmethod
    def from_directory(cls, directory: Path) -> "PythonInputs":
        tables = [
            qiime2.Artifact.load(directory / f"{name}.qza")
            for name in _MULTI_STUDY_INPUTS["tables"]
        ]
        return cls(
            [table.view(biom.Table) for table in tables],
            [directory / f"{name}.fasta" for name in _MULTI_STUDY_INPUTS["sequences"]],
            pd.read_csv(directory / "samples.tsv", sep="\t", index_col="id"),
        )

    def fit_and_predict(self, estimator_class: type, column: str) -> object:
        model = estimator_class().fit(
            self.tables[0], self.metadata[column], sequences=self.fasta_paths[0]
        )
        return model.predict(self.tables[1], sequences=self.fasta_paths[1])


PYTHON_CALLS: dict[str, Callable[[PythonInputs], object]] = {
    "api.harmonize": lambda inputs: api.harmonize(inputs.tables, inputs.fasta_paths),
    "api.classify_taxonomy": lambda inputs: api.classify_taxonomy(inputs.fasta_paths[0]),
    "api.embed_sequences": lambda inputs: api.embed_sequences(inputs.fasta_paths[0]),
    "api.SampleEmbedder": lambda inputs: api.SampleEmbedder(
        sequences=inputs.fasta_paths[0]
    ).fit_transform(inputs.tables[0]),
    "api.SampleClassifier": lambda inputs: inputs.fit_and_predict(api.SampleClassifier, "group"),
    "api.SampleRegressor": lambda inputs: inputs.fit_and_predict(api.SampleRegressor, "level"),
}


def simulate_counts(
    sample_count: int, reads: Sequences, richness: int = 300, name: str = "sample"
) -> Counts:
    """Simulate `sample_count` samples, each of `richness` draws from a skewed prevalence."""
    rng = np.random.default_rng(0)
    prevalence = 1 / (np.arange(len(reads)) + 30)
    columns = rng.choice(len(reads), sample_count * richness, p=prevalence / prevalence.sum())
    columns[rng.permutation(len(columns))[: len(reads)]] = np.arange(len(reads))
    values = np.ceil(rng.lognormal(3, 1.5, len(columns)))
    matrix = sparse.coo_matrix((values, (np.arange(sample_count).repeat(richness), columns)))
    return Counts.from_matrix(matrix, [f"{name}{n}" for n in range(sample_count)], reads.ids)


def write_inputs(size: WorkloadSize, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    rng, reads = np.random.default_rng(0), sample_v4_reads(size.feature_count)
    counts = simulate_counts(size.sample_count, reads)
    pairwise_sequences = reads.take(np.arange(size.pairwise_count))
    references = read_fasta(GREENGENES_DIRECTORY / "97_otus.fasta")
    taxa = pd.read_csv(
        GREENGENES_DIRECTORY / "97_otu_taxonomy.txt", sep="\t", header=None, dtype=str
    )
    taxa = taxa.set_index(0)[1].loc[references.ids]
    phyla = taxa.str.split("; ").str[1].rename("phylum")
    order = rng.permutation(len(references))
    training_indices = order[phyla.isin(phyla.value_counts().index[:4]).to_numpy()[order]]
    # A second study of half the size, on another region. Some sequences lack its primer sites.
    other_reads = extract_region(references.take(order[: size.feature_count]), "V3-V4")
    other_reads = other_reads.take(np.arange(min(len(other_reads), size.feature_count // 2)))
    other_counts = simulate_counts(size.sample_count // 2, other_reads, name="other")
    for name, semantic_type, data in (
        ("other_reads", SEQUENCE_TYPE, other_reads),
        ("other_table", "FeatureTable[Frequency]", other_counts),
        ("reads", SEQUENCE_TYPE, reads),
        ("few", SEQUENCE_TYPE, pairwise_sequences),
        ("genes", SEQUENCE_TYPE, references.take(training_indices[: size.training_count])),
        ("reference", SEQUENCE_TYPE, references.take(order[: size.reference_count])),
        (
            "taxonomy",
            TAXONOMY_TYPE,
            taxa.iloc[
                np.union1d(training_indices[: size.training_count], order[: size.reference_count])
            ],
        ),
        ("table", "FeatureTable[Frequency]", counts),
    ):
        save_artifact(directory / f"{name}.qza", semantic_type, data)
    numeric_target = np.log1p(counts.matrix[:, :20].toarray()) @ rng.normal(size=20)
    numeric_target += numeric_target.std() * rng.normal(size=len(numeric_target))
    groups = np.where(numeric_target > np.median(numeric_target), "case", "control")
    for name, table in {
        "samples": pd.DataFrame({"group": groups, "level": numeric_target}, counts.samples),
        "few": pd.DataFrame(
            {"group": rng.choice(["a", "b"], len(pairwise_sequences))}, pairwise_sequences.ids
        ),
        "taxa": phyla.iloc[training_indices[: size.training_count]],
    }.items():
        table.to_csv(directory / f"{name}.tsv", sep="\t", index_label="id")
