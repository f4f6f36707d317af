"""Training Word2Vec with gensim, and freezing SIF's weights and component."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from gensim.models import Word2Vec

from ..base.runtime import Runtime, create_progress_bar
from ..encoders.encoder import Encoder
from ..encoders.word2vec import Word2VecModel
from ..sequences.packed import RaggedArray, Sequences
from ..tokenizers.tokenizer import Tokenizer
from .calibration import build_history_entry, calibrate_model
from .corpus import prepare_corpus
from .settings import Word2VecSettings

_MIN_CORPUS_COVERAGE = 0.95


def train_word2vec(
    sequences: Sequences, tokenizer: Tokenizer, settings: Word2VecSettings, runtime: Runtime
) -> Encoder:
    """Train Word2Vec on the tokens of `sequences`, and return the calibrated encoder."""
    start_time = time.monotonic()
    references, data_summary = prepare_corpus(sequences, np.random.default_rng(settings.seed))
    chunks = list(references.iter_chunks(1_000_000))
    corpus = list(runtime.map(tokenizer.encode, chunks))
    token_counts = np.sum(
        [np.bincount(encoded.items, minlength=len(tokenizer)) for encoded in corpus], axis=0
    )
    settings = replace(
        settings, min_count=min(settings.min_count, _compute_count_threshold(token_counts))
    )
    vectors, losses = _fit_token_vectors(corpus, token_counts, settings)
    sif_weights = settings.sif_weight / (settings.sif_weight + token_counts / token_counts.sum())
    model = Word2VecModel(tokenizer, vectors, sif_weights.astype(np.float32), np.empty(0))
    second_moments = sum(
        averages.T.astype(float) @ averages
        for averages in runtime.map(model.average_token_vectors, chunks)
    )
    model = replace(model, component=np.linalg.eigh(second_moments)[1][:, -1].copy())
    data_summary |= {
        "tokenizer": tokenizer.format_label(),
        "tokens learned": int(vectors.any(axis=1).sum()),
    }
    curves = {"training loss": list(enumerate(losses, 1))}
    history = [
        build_history_entry(
            "Word2Vec training", data_summary, vars(settings), curves, start_time, Runtime(1, "cpu")
        )
    ]
    return calibrate_model(model, history, references, settings.landmarks, settings.seed, runtime)


def _compute_count_threshold(token_counts: np.ndarray) -> int:
    """Return the highest `min_count` that retains `_MIN_CORPUS_COVERAGE` of the corpus."""
    sorted_counts = np.sort(token_counts)[::-1]
    return int(
        sorted_counts[
            sorted_counts.cumsum().searchsorted(_MIN_CORPUS_COVERAGE * sorted_counts.sum())
        ]
    )


@dataclass
class _Sentences:
    """The corpus as gensim's iterable of token lists."""

    corpus: list[RaggedArray]
    report_progress: Callable[[int], object]

    def __iter__(self) -> Iterator[list[int]]:
        for encoded in self.corpus:
            yield from (tokens.tolist() for tokens in encoded.split_rows())
            self.report_progress(len(encoded.items))


def _fit_token_vectors(
    corpus: list[RaggedArray], token_counts: np.ndarray, settings: Word2VecSettings
) -> tuple[np.ndarray, list[float]]:
    """Return token vectors of shape (tokens, dimensions), and each epoch's loss per token."""
    # One worker: gensim's threads race on the weights, which makes results nondeterministic.
    model = Word2Vec(
        vector_size=settings.dimensions,
        window=settings.window,
        negative=settings.negatives,
        sample=settings.sample,
        min_count=settings.min_count,
        sg=int(settings.architecture == "skip-gram"),
        seed=settings.seed % 2**32,
        workers=1,
    )
    model.build_vocab_from_freq(
        {int(token): int(token_counts[token]) for token in token_counts.nonzero()[0]}
    )
    corpus_size = int(token_counts.sum())
    losses = []
    learning_rates = np.linspace(model.alpha, model.min_alpha, settings.epochs + 1)
    with create_progress_bar("Training", corpus_size * settings.epochs, "tokens") as progress_bar:
        # One epoch per call, because gensim's float32 cumulative loss saturates.
        for start_rate, end_rate in pairwise(learning_rates):
            model.train(
                _Sentences(corpus, progress_bar.update),
                total_words=corpus_size,
                epochs=1,
                start_alpha=start_rate,
                end_alpha=end_rate,
                compute_loss=True,
            )
            losses.append(model.get_latest_training_loss() / corpus_size)
    vectors = np.zeros((len(token_counts), settings.dimensions), np.float32)
    vectors[model.wv.index_to_key] = model.wv.vectors
    return vectors, losses
