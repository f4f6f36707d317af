"""Each trainer's settings."""

from dataclasses import dataclass
from typing import ClassVar

from ..base.extras import require_train_extra
from ..base.settings import Settings, define_setting
from ..tokenizers.tokenizer import MAX_KMER_LENGTH, TOKENIZER_METHODS


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Settings):
    libraries: ClassVar[tuple[str, ...]] = ()  # Required modules from the extra `train`.

    @classmethod
    def require_libraries(cls) -> None:
        require_train_extra("Training this encoder", *cls.libraries)


@dataclass(frozen=True, kw_only=True)
class TokenizerSettings(TrainingSettings):
    method: str = define_setting(
        "bpe",
        "bpe (byte-pair encoding) and unigram learn pieces of any length, which do not overlap "
        "and are about seven times fewer than k-mers. kmer takes every overlapping k-mer.",
        TOKENIZER_METHODS,
    )
    vocab_size: int = define_setting(
        4096,
        "The number of tokens, for bpe and unigram. Sequences too few to fill it give a smaller "
        "vocabulary, whose size summarize-tokenizer states.",
        (4, 1_000_000),
    )
    k: int = define_setting(
        6, "The length of the k-mers, for the method kmer.", (1, MAX_KMER_LENGTH)
    )


@dataclass(frozen=True, kw_only=True)
class CalibrationSettings(TrainingSettings):
    landmarks: int = define_setting(
        4096,
        "The number of groups of related organisms in which a sample's reads are counted. More of "
        "them tell closer organisms apart. There are never more than distinct training sequences.",
        (2, 65_536),
    )


@dataclass(frozen=True, kw_only=True)
class KmerSettings(CalibrationSettings):
    libraries = ("torch",)

    steps: int = define_setting(
        1000,
        "Training steps. A few hundred suit a set of a few hundred sequences; a large reference "
        "database goes on gaining up to about 5,000.",
        (1, None),
    )
    batch_size: int = define_setting(
        1024, "The sequences compared with each other in a step.", (8, 8192)
    )
    k: int = define_setting(10, "The length of the k-mers.", (4, 12))
    vocab_size: int = define_setting(
        84_000,
        "How many of the commonest k-mers get a vector of their own. The others share one with "
        "the k-mers that have the same middle.",
        (1, 2_000_000),
    )
    width: int = define_setting(
        256, "The length of a k-mer's vector. A sequence's vector is 1.5 times as long.", (8, 1024)
    )


@dataclass(frozen=True, kw_only=True)
class Word2VecSettings(CalibrationSettings):
    libraries = ("gensim",)

    dimensions: int = define_setting(128, "The length of the vectors.", (2, 2048))
    architecture: str = define_setting(
        "cbow", "Predict a token from its context, or the context from it.", ("cbow", "skip-gram")
    )
    window: int = define_setting(50, "The tokens on either side that count as context.", (1, 1000))
    negatives: int = define_setting(10, "The wrong tokens drawn for each prediction.", (1, 100))
    sample: float = define_setting(
        1e-4, "Tokens commoner than about this share are thinned out; 0 keeps all.", (0, 0.1)
    )
    min_count: int = define_setting(
        100,
        "Rarer tokens get no vector. For a small corpus it is lowered until 95% of the corpus "
        "has vectors.",
        (1, None),
    )
    epochs: int = define_setting(5, "Passes over the sequences.", (1, None))
    sif_weight: float = define_setting(
        1e-3, "SIF's a: a token that is the share p of the corpus weighs a/(a+p).", (1e-12, None)
    )


@dataclass(frozen=True, kw_only=True)
class LoopSettings(CalibrationSettings):
    epochs: int = define_setting(200, "The most passes over the sequences.", (1, None))
    minutes: float = define_setting(
        60.0,
        "The time budget for the training steps. The learning rate falls to zero as it runs out.",
        (0.001, None),
    )
    batch_size: int = define_setting(
        32, "Sequences in a step. On a GPU, 256 is quicker.", (4, 8192)
    )
    learning_rate: float = define_setting(5e-4, "The highest learning rate.", (0, 1))
    validation_share: float = define_setting(
        0.1, "The share of the sequences held out to choose the best weights.", (0.001, 0.5)
    )
    patience: int = define_setting(
        15,
        "Stop after this many validations without a gain. There is one after every epoch, or "
        "every 200 steps if that is sooner.",
        (1, None),
    )


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(LoopSettings):
    libraries = ("torch", "transformers")

    layers: int = define_setting(6, "Transformer layers.", (1, 48))
    heads: int = define_setting(12, "Attention heads in a layer.", (1, 64))
    width: int = define_setting(132, "The length of the vectors, a multiple of heads.", (4, 2048))
    feed_forward: int = define_setting(
        528, "The width of each layer's feed-forward block.", (4, 16_384)
    )
    positions: int = define_setting(
        258, "The window, in tokens, plus 4. Longer sequences are read in several.", (12, 4100)
    )
    dropout: float = define_setting(0.0, "The share of activations dropped in training.", (0, 0.9))
    mask_share: float = define_setting(
        0.15, "The share of the tokens hidden for guessing.", (0.01, 0.9)
    )
    sample_tokens: bool = define_setting(
        True, "Cut a sequence differently each time, by BPE dropout or unigram sampling."
    )


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(LoopSettings):
    libraries = ("torch", "transformers", "sentence_transformers")

    objective: str = define_setting(
        "in-batch",
        "cosine fits the cosine of random pairs to their identity. in-batch fits all pairs of a "
        "batch, and learns much more from each step. ranking also draws near neighbours and puts "
        "them in order.",
        ("in-batch", "cosine", "ranking"),
    )
    crop_share: float = define_setting(
        0.5,
        "The share of sequences seen as a crop of 80 to 700 bases. Without crops, an encoder "
        "trained on whole genes fails on amplicons.",
        (0, 1),
    )
