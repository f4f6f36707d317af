"""Token frequencies and encoded sequence lengths of a tokenizer on a corpus."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..base.runtime import Runtime, create_progress_bar
from ..sequences.packed import Sequences
from .tokenizer import Tokenizer


@dataclass(frozen=True, eq=False)
class TokenStatistics:
    tokenizer: Tokenizer
    frequencies: np.ndarray  # Each token's number of occurrences in the corpus, shape (tokens,).
    encoded_lengths: np.ndarray  # Each sequence's length in tokens, shape (sequences,).

    @classmethod
    def from_sequences(
        cls, tokenizer: Tokenizer, sequences: Sequences, runtime: Runtime
    ) -> TokenStatistics:
        """Tokenize `sequences` and count their tokens. Raise ValueError if they contain none."""
        frequencies = np.zeros(len(tokenizer), np.int64)
        chunk_lengths = []
        chunks = sequences.iter_chunks(1_000_000)
        with create_progress_bar(
            tokenizer.format_label(), len(sequences), "sequences"
        ) as progress_bar:
            for bags in runtime.map(tokenizer.encode, chunks):
                frequencies += np.bincount(bags.items, minlength=len(tokenizer))
                chunk_lengths.append(np.diff(bags.offsets))
                progress_bar.update(len(chunk_lengths[-1]))
        if not frequencies.any():
            raise ValueError(
                f"The sequences contain no token of the tokenizer {tokenizer.format_label()}. "
                "Check that they are not all Ns, or shorter than a token."
            )
        return cls(tokenizer, frequencies, np.concatenate(chunk_lengths))

    @property
    def token_lengths(self) -> np.ndarray:
        """Each token's length in bases, shape (tokens,)."""
        return np.array([len(token) for token in self.tokenizer.tokens])

    @property
    def sorted_frequencies(self) -> np.ndarray:
        """The non-zero frequencies, in descending order."""
        return np.sort(self.frequencies[self.frequencies > 0])[::-1]

    def fit_zipf_law(self) -> tuple[float, float, float]:
        """Return the slope, intercept and R² of log10 frequency regressed on log10 rank."""
        log_frequencies = np.log10(self.sorted_frequencies)
        if len(np.unique(log_frequencies)) < 2:
            return np.nan, np.nan, np.nan
        log_ranks = np.log10(np.arange(1, len(log_frequencies) + 1))
        slope, intercept = np.polyfit(log_ranks, log_frequencies, 1)
        return slope, intercept, np.corrcoef(log_ranks, log_frequencies)[0, 1] ** 2
