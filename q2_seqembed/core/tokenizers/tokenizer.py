"""The BPE, unigram and k-mer tokenizers behind one interface."""

from __future__ import annotations

import io
import tempfile
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse

from ..base.runtime import Runtime, create_progress_bar
from ..base.storage import Bundle, Stored, require_valid
from ..sequences.packed import RaggedArray, Sequences, compute_offsets

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor

    from .trie import Trie

TOKENIZER_METHODS = ("bpe", "unigram", "kmer")
MAX_KMER_LENGTH = 10

_MAX_TOKEN_LENGTH = 256
_MAX_LINE_LENGTH = 4000  # SentencePiece silently skips a training line of over 4,192 bytes.
_MAX_TRAINING_BASES = 30_000_000
_MIN_OCCURRENCES = 3
_BPE_DROPOUT = 0.1
_UNIGRAM_SMOOTHING = 0.8


@dataclass(frozen=True, eq=False)
class Tokenizer(Stored):
    """A fixed vocabulary. No token contains or spans an ambiguous base."""

    kind: ClassVar[str] = "tokenizer"

    method: str
    k: int = 0
    model_proto: bytes = (
        b""  # A serialized SentencePiece model, whose id 0 represents ambiguous bases.
    )
    requested_vocab_size: int = (
        0  # The requested vocabulary size, which a small corpus cannot fill.
    )

    @classmethod
    def train(
        cls, sequences: Sequences, method: str, vocab_size: int, k: int, seed: int
    ) -> Tokenizer:
        """Train on `sequences` as they are, subsampled at random to 30 million bases.

        `k` applies to the method "kmer", and `vocab_size` to "bpe" and "unigram".
        """
        if method == "kmer":
            return cls(method, k, requested_vocab_size=4**k)
        order = np.random.default_rng(seed).permutation(len(sequences))
        sample_size = sequences.lengths[order].cumsum().searchsorted(_MAX_TRAINING_BASES) + 1
        sample = sequences.take(order[:sample_size])
        if method == "bpe":
            return cls(
                method,
                model_proto=_train_sentencepiece(sample, method, vocab_size),
                requested_vocab_size=vocab_size,
            )
        # Unigram training prunes a large seed vocabulary. SentencePiece's default, a million
        # substrings, is mostly long repeats in marker genes, and is 100 times slower than seeding
        # from BPE.
        seed_vocab_size = int(np.clip(len(sample.codes) // 200, 1.5 * vocab_size, 4 * vocab_size))
        bpe_tokens = cls(
            "bpe", model_proto=_train_sentencepiece(sample, "bpe", seed_vocab_size)
        ).tokens
        with tempfile.NamedTemporaryFile("w") as seed_file:
            # BPE merges in order of frequency, so a token's count is estimated from its rank.
            ranked_tokens = enumerate(_select_recurring_tokens(bpe_tokens, sample), 10)
            seed_file.writelines(
                f"{token}\t{len(sample.codes) // rank + 1}\n" for rank, token in ranked_tokens
            )
            seed_file.flush()
            model_proto = _train_sentencepiece(
                sample, method, vocab_size, seed_sentencepieces_file=seed_file.name
            )
        return cls(method, model_proto=model_proto, requested_vocab_size=vocab_size)

    def __len__(self) -> int:
        return 4**self.k if self.method == "kmer" else len(self._processor) - 1

    @property
    def min_run_length(self) -> int:
        """The number of consecutive unambiguous bases that a sequence needs to have a token."""
        return max(self.k, 1)

    def format_label(self) -> str:
        """Return a short label, such as "6-mers" or "BPE 4,096"."""
        if self.method == "kmer":
            return f"{self.k}-mers"
        return f"{'BPE' if self.method == 'bpe' else self.method} {len(self):,}"

    @cached_property
    def tokens(self) -> list[str]:
        """The bases of each token, indexed by token id."""
        if self.method == "kmer":
            return ["".join(bases) for bases in product("ACGT", repeat=self.k)]
        return list(self._processor.id_to_piece(list(range(1, len(self) + 1))))

    @cached_property
    def scores(self) -> list[float]:
        """SentencePiece's score for each token: a log probability, or minus the rank of a merge."""
        return list(self._processor.get_score(list(range(1, len(self) + 1))))

    def encode(self, sequences: Sequences, seed: int | None = None) -> RaggedArray:
        """Return each sequence's token ids, in order.

        A `seed` enables BPE dropout or unigram sampling.
        """
        if self.method == "kmer":
            from ..sequences.kmers import extract_kmers

            return extract_kmers(sequences, self.k)
        if seed is not None:
            from .sampling import sample_unigram_tokens, tokenize_with_bpe_dropout

            if self.method == "bpe":
                return tokenize_with_bpe_dropout(sequences, self._trie, _BPE_DROPOUT, seed)
            scores = _UNIGRAM_SMOOTHING * np.array(self.scores)
            return sample_unigram_tokens(sequences, self._trie, scores, seed)
        id_lists = self._processor.encode(_mask_ambiguous_bases(sequences), num_threads=1)
        sentencepiece_ids = np.fromiter(chain.from_iterable(id_lists), np.int32)
        return RaggedArray(
            sentencepiece_ids - 1, compute_offsets([len(id_list) for id_list in id_lists])
        ).filter_items(sentencepiece_ids > 0)

    def count_tokens(self, sequences: Sequences, runtime: Runtime) -> sparse.csr_matrix:
        """Return the token counts of `sequences`, shape (sequences, tokens)."""
        count_blocks = []
        chunks = sequences.iter_chunks(500_000)
        with create_progress_bar("Counting tokens", len(sequences), "sequences") as progress_bar:
            for block in runtime.map(
                lambda chunk: self.encode(chunk).to_count_matrix(len(self)), chunks
            ):
                count_blocks.append(block)
                progress_bar.update(block.shape[0])
        return sparse.vstack(count_blocks, "csr")

    @cached_property
    def _trie(self) -> Trie:
        from .trie import Trie

        return Trie.from_tokens(self.tokens)

    @cached_property
    def _processor(self) -> SentencePieceProcessor:
        from sentencepiece import SentencePieceProcessor

        return SentencePieceProcessor(model_proto=self.model_proto)

    def to_bundle(self) -> Bundle:
        fields = {"method": self.method, "k": self.k, "requested": self.requested_vocab_size}
        return Bundle(
            fields, files={"sentencepiece.model": self.model_proto} if self.model_proto else {}
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Tokenizer:
        fields = bundle.fields
        model_proto = bundle.files.get("sentencepiece.model", b"")
        tokenizer = cls(
            fields["method"], fields.get("k", 0), model_proto, fields.get("requested", 0)
        )
        require_valid(
            tokenizer.method in TOKENIZER_METHODS, f"its method {tokenizer.method!r} is unknown"
        )
        if tokenizer.method == "kmer":
            require_valid(tokenizer.k in range(1, MAX_KMER_LENGTH + 1), f"its k is {tokenizer.k}")
        else:
            require_valid(tokenizer.model_proto and len(tokenizer), "it has no vocabulary")
        return tokenizer


def _select_recurring_tokens(tokens: list[str], sequences: Sequences) -> list[str]:
    """Return the multi-base `tokens` that occur `_MIN_OCCURRENCES` times in distinct `sequences`.

    On a small corpus, BPE fills its vocabulary with whole sequences. Unigram training would keep
    only those, and split any new sequence into single bases.
    """
    from .trie import Trie

    distinct_sequences = Sequences.from_strings(dict.fromkeys(sequences.iter_strings()).keys())
    counts = Trie.from_tokens(tokens).count_occurrences(distinct_sequences)
    return [token for token in compress(tokens, counts >= _MIN_OCCURRENCES) if len(token) > 1]


def _train_sentencepiece(
    sequences: Sequences, method: str, vocab_size: int, **trainer_options: Any
) -> bytes:
    """Train a SentencePiece model of type `method` on `sequences`, and return it serialized."""
    import sentencepiece

    lines = [line for text in _mask_ambiguous_bases(sequences) for line in text.split("N") if line]
    if not lines:
        raise ValueError(
            "The sequences contain no A, C, G or T to learn tokens from. Check the step that "
            "produced them."
        )
    windows = (
        line[start : start + _MAX_LINE_LENGTH]
        for line in lines
        for start in range(0, len(line), _MAX_LINE_LENGTH)
    )
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=chain("ACGT", windows),
        model_writer=(model_buffer := io.BytesIO()),
        model_type=method,
        vocab_size=vocab_size + 1,
        hard_vocab_limit=False,
        max_sentencepiece_length=_MAX_TOKEN_LENGTH,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        bos_id=-1,
        eos_id=-1,
        # Fixed, because the unigram model depends on how the corpus is divided between threads.
        num_threads=2,
        minloglevel=2,
        **trainer_options,
    )
    # The model records its settings, and a temporary file's name must not make two runs differ.
    seed_path = trainer_options.get("seed_sentencepieces_file", "").encode()
    return model_buffer.getvalue().replace(seed_path, b"-" * len(seed_path))


def _mask_ambiguous_bases(sequences: Sequences) -> list[str]:
    """Return `sequences` as strings, with N for every ambiguous base."""
    return list(
        Sequences(sequences.ids, np.minimum(sequences.codes, 4), sequences.offsets).iter_strings()
    )
