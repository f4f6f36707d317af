"""The settings of the sequence classifiers."""

from dataclasses import dataclass

from ..base.settings import Settings, define_setting
from ..sequences.taxonomy import RANKS
from .kernels import GAPPED, KERNEL_FAMILIES, MAX_KMER_LENGTH


@dataclass(frozen=True, kw_only=True)
class LabelSettings(Settings):
    """The label and cross-validation settings that both classifiers share."""

    rank: str | None = define_setting(
        None,
        "Treat the column as lineages, and cut them at this rank. A FeatureData[Taxonomy] can be "
        "given as the metadata; its column is Taxon.",
        RANKS,
    )
    folds: int = define_setting(
        5, "Test the model this many times, each on another part of the sequences.", (3, 20)
    )
    group_duplicates: bool = define_setting(
        False,
        "Keep identical sequences, on either strand, in one fold. The scores then hold for "
        "sequences never seen before, not for new data that repeats as this does. Without it, the "
        "report also gives the accuracy on the sequences that have no copy in another fold.",
    )
    exclude_rare_classes: bool = define_setting(
        False,
        "Leave out each class that has only one sequence, instead of stopping. With a "
        "rank, this is always done.",
    )


@dataclass(frozen=True, kw_only=True)
class TokenSettings(LabelSettings):
    estimator: str = define_setting(
        "random-forest",
        "A random forest is more accurate; multinomial naive Bayes is much quicker.",
        ("random-forest", "naive-bayes"),
    )
    selection: str = define_setting(
        "none",
        "Keep only the tokens that tell the classes apart best, judged by ANOVA or by a forest. "
        "They are chosen without the sequences that the model is tested on.",
        ("none", "anova", "forest"),
    )
    features: int = define_setting(
        1024,
        "How many tokens the selection keeps. A half, a quarter and an eighth are also scored, for "
        "summarize-predictor.",
        (1, None),
    )
    trees: int = define_setting(100, "The trees in each forest.", (1, 100_000))


@dataclass(frozen=True, kw_only=True)
class KernelSettings(LabelSettings):
    kernels: list[str] | None = define_setting(
        None,
        f"The measures of similarity to try; {GAPPED} by default. spectrum compares the counts of "
        "words of k bases; gapped lets some of a word's bases differ; local-alignment looks for "
        "stretches that align, and is slow. Their sums are tried too.",
        KERNEL_FAMILIES,
    )
    k: list[int] | None = define_setting(
        None, "The word lengths to try; 8, 10, 12 and 16 by default.", (1, MAX_KMER_LENGTH)
    )
    wildcards: int = define_setting(1, "For gapped: how many of a word's bases may differ.", (1, 3))
    beta: float = define_setting(
        0.5,
        "For local-alignment: the higher, the more the best alignment outweighs the rest.",
        (0.01, 3),
    )
    both_strands: bool = define_setting(
        True, "Treat a sequence and its reverse complement as the same."
    )
    normalize: bool = define_setting(
        True, "Scale each kernel so that a sequence scores 1 with itself."
    )
    estimator: str = define_setting(
        "vote",
        "vote tries all three kinds of model, and lets the best three fits vote. The others fix "
        "the kind: logistic regression, or a support vector machine with plain or squared loss.",
        ("vote", "logistic", "svm", "2-svm"),
    )
    penalties: list[float] | None = define_setting(
        None,
        "How strongly to hold the model back from fitting noise (lambda); 1e-5, 1e-4 and 1e-3 are "
        "tried by default. An SVM's C is 1 / (2 n lambda).",
        (1e-12, None),
    )
    grouping: str = define_setting(
        "auto",
        "With group_column: one model for all groups, one for each, or whichever does better.",
        ("auto", "pooled", "separate"),
    )
