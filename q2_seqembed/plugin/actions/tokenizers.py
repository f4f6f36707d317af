"""Training tokenizers, and counting their tokens."""

import biom
import numpy as np
import pandas as pd
from q2_types.feature_table import FeatureTable, Frequency
from qiime2.plugin import List

from ...core.base.runtime import Runtime
from ...core.sequences.counts import Counts
from ...core.sequences.packed import Sequences
from ...core.tokenizers.statistics import TokenStatistics
from ...core.tokenizers.tokenizer import Tokenizer
from ...core.training.settings import TokenizerSettings
from ...reports.tokenizers import write_tokenizer_report
from .. import examples, types
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec

registry = ActionRegistry()

_CITATIONS = ["manuele2021", "sennrich2016", "kudo2018"]


@registry.register_method(
    name="Learn a vocabulary of DNA words (tokens)",
    description="Fix a vocabulary of DNA words (tokens): all k-mers, or the pieces that are "
    "commonest in your sequences. Word2Vec, the transformer and token counts all start from one.",
    inputs={"sequences": shared.ANY_SEQUENCES},
    parameters={},
    outputs={"tokenizer": ArgumentSpec(types.TokenizerModel, "The frozen vocabulary.")},
    citations=_CITATIONS,
    example=examples.train_tokenizer,
)
def train_tokenizer(sequences: Sequences, settings: TokenizerSettings) -> Tokenizer:
    return Tokenizer.train(sequences, **vars(settings))


@registry.register_method(
    name="Count DNA words (tokens) in sequences or samples",
    description="Count each token in each sequence or, given a table, in the reads of each sample. "
    "Every token of the vocabulary is a feature, so tables from different studies line up. "
    "Sequences are read on the strand given.",
    inputs={
        "sequences": shared.ANY_SEQUENCES,
        "tokenizer": shared.TOKENIZER,
        "table": ArgumentSpec(
            shared.TABLE.type, "Count by sample, weighting each sequence by its reads."
        ),
    },
    parameters=shared.THREADS,
    outputs={
        "token_table": ArgumentSpec(FeatureTable[Frequency], "Tokens by sequences, or by samples.")
    },
    citations=_CITATIONS,
    example=examples.count_tokens,
)
def count_tokens(
    sequences: Sequences, tokenizer: Tokenizer, table: Counts | None = None, threads: int = 0
) -> biom.Table:
    if table is not None:
        sequences = table.select_feature_sequences(sequences)
    token_counts = tokenizer.count_tokens(sequences, Runtime(threads))
    ids = sequences.ids
    if table is not None:
        token_counts = table.matrix @ token_counts[pd.Index(ids).get_indexer(table.features)]
        ids = table.samples
    return biom.Table(token_counts.T.astype(np.float64), tokenizer.tokens, list(ids))


@registry.register_visualizer(
    name="Compare how tokenizers cut sequences into words",
    description="Show side by side how tokenizers cut the same sequences: the lengths of their "
    "tokens, how often each occurs, and how short the sequences become.",
    inputs={
        "tokenizers": ArgumentSpec(List[types.TokenizerModel], "One tokenizer or more."),
        "sequences": shared.ANY_SEQUENCES,
    },
    parameters=shared.THREADS,
    citations=_CITATIONS,
    example=examples.summarize_tokenizer,
)
def summarize_tokenizer(
    output_dir: str, tokenizers: list[Tokenizer], sequences: Sequences, threads: int = 0
) -> None:
    token_statistics = [
        TokenStatistics.from_sequences(tokenizer, sequences, Runtime(threads))
        for tokenizer in tokenizers
    ]
    write_tokenizer_report(token_statistics, sequences.lengths, output_dir)
