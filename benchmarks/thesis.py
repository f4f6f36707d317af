"""Train every model of the thesis on Greengenes, and score it on the held-out gold set.

Trained models are cached in build/thesis, so a second run only scores. Training takes about 40
minutes on one core.
"""

import argparse
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import stats

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.base.storage import Stored
from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.evaluation.baselines import compute_clr_abundances
from q2_seqembed.core.evaluation.encoder_scores import EncoderScores, EncoderScoreSettings
from q2_seqembed.core.learning.design import Design, MetadataColumns
from q2_seqembed.core.learning.folds import make_folds
from q2_seqembed.core.learning.forest import Forest
from q2_seqembed.core.learning.metrics import Scorer
from q2_seqembed.core.samples.embedding.embeddings import embed_samples
from q2_seqembed.core.samples.settings import SampleSettings
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer
from q2_seqembed.core.training import settings
from q2_seqembed.core.training.finetuning import finetune_transformer
from q2_seqembed.core.training.pretraining import pretrain_transformer
from q2_seqembed.core.training.word2vec import train_word2vec

from .data import GREENGENES_DIRECTORY, REPOSITORY_ROOT, load_cohort, load_gold_set
from .harness import print_table

StoredT = TypeVar("StoredT", bound=Stored)

CACHE_DIRECTORY = REPOSITORY_ROOT / "build" / "thesis"
LANDMARK_COUNT = 64  # No measure here uses them.


def load_or_build(name: str, stored_class: type[StoredT], build: Callable[[], StoredT]) -> StoredT:
    """Load `name` from the cache directory, calling `build` and saving its result if missing."""
    if not (CACHE_DIRECTORY / name / "manifest.json").exists():
        build().save(CACHE_DIRECTORY / name)
    return stored_class.load(CACHE_DIRECTORY / name)


def train_encoders(minutes: float, runtime: Runtime) -> dict[str, Encoder]:
    corpus = read_fasta(GREENGENES_DIRECTORY / "training.fasta")
    order = np.random.default_rng(0).permutation(len(corpus))
    small_corpus, large_corpus = corpus.take(order[:4000]), corpus.take(order[:30_000])
    encoders, tokenizers = {}, {}
    for method in ("kmer", "bpe", "unigram"):
        tokenizer = tokenizers[method] = load_or_build(
            method,
            Tokenizer,
            lambda method=method: Tokenizer.train(small_corpus, method, 4096, 6, 0),
        )
        encoders[f"Word2Vec, {tokenizer.format_label()}"] = load_or_build(
            f"word2vec-{method}",
            Encoder,
            lambda tokenizer=tokenizer: train_word2vec(
                small_corpus,
                tokenizer,
                settings.Word2VecSettings(landmarks=LANDMARK_COUNT),
                runtime,
            ),
        )
    pretrain_settings = settings.PretrainSettings(
        minutes=minutes / 10, batch_size=16, landmarks=LANDMARK_COUNT
    )
    finetune_settings = settings.FinetuneSettings(
        minutes=minutes - pretrain_settings.minutes, landmarks=LANDMARK_COUNT
    )
    bundled = Encoder.get_or_bundled(None)
    pretrained = load_or_build(
        "pretrained",
        Encoder,
        lambda: pretrain_transformer(large_corpus, tokenizers["bpe"], pretrain_settings, runtime),
    )
    encoders["Transformer"] = load_or_build(
        "finetuned",
        Encoder,
        lambda: finetune_transformer(
            pretrained, large_corpus, None, bundled, finetune_settings, runtime
        ),
    )
    return {**encoders, "Bundled": bundled}


def score_encoder(encoder: Encoder, runtime: Runtime) -> dict[str, object]:
    result = EncoderScores.from_encoder(encoder, *load_gold_set(), EncoderScoreSettings(), runtime)
    genus_scores = result.rank_scores.set_index("Rank").loc["genus"]
    region_scores = result.region_scores.set_index(["Read", "Against"])["Same genus"]
    return {
        "Spearman": result.spearman,
        **genus_scores.drop("Taxa"),
        "Top 5 shared": result.neighbor_recall["At least one of the five is found"],
        "V4>whole": region_scores["V4", "whole gene"],
        "Seconds": sum(stage["seconds"] for stage in encoder.history),
        "Hardware": encoder.history[-1]["hardware"],
    }


def compare_sample_features(
    cohort_name: str, encoders: dict[str, Encoder], trees: int, runtime: Runtime
) -> dict[str, float]:
    """Return the mean five-fold AUC of a forest on each feature type, as in the thesis."""
    counts, sequences, metadata = load_cohort(cohort_name)
    design = Design.from_metadata(counts.samples, metadata, MetadataColumns("label"))
    count_matrix = counts.matrix[counts.samples.get_indexer(design.ids)]
    feature_builders = {
        "CLR abundances": lambda train_indices: compute_clr_abundances(count_matrix, train_indices)
    }
    for label, encoder in encoders.items():
        sequence_embeddings = embed_sequences(sequences, encoder, runtime)
        samples = embed_samples(
            counts, sequence_embeddings, SampleSettings(aggregation="clr", min_embedded=0), runtime
        )
        feature_builders[label] = lambda _, samples=samples: samples.vectors[
            samples.get_row_indices(design.ids)
        ]
    scores: dict[str, list[float]] = {label: [] for label in feature_builders}
    for train_indices, test_indices in make_folds(design, 5, 0).get_splits():
        for label, build_features in feature_builders.items():
            features = build_features(train_indices)
            forest = Forest.fit(
                features[train_indices], design.targets[train_indices], 2, trees, 0, runtime
            )
            scorer = Scorer.from_design(design.take(test_indices), design.targets[test_indices])
            scores[label].append(scorer.compute_auc(forest.predict(features[test_indices]))[0])
    p_value = stats.ttest_ind(scores["CLR abundances"], scores["Transformer"])[1]
    return {
        **{label: np.mean(fold_scores) for label, fold_scores in scores.items()},
        "p, first two": p_value,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="the transformer's budget")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--trees", type=int, default=500, help="the thesis grew 5,000")
    options = parser.parse_args()
    runtime = Runtime(options.threads)
    encoders = train_encoders(options.minutes, runtime)
    print_table(
        "Gold set",
        pd.DataFrame(
            {name: score_encoder(encoder, runtime) for name, encoder in encoders.items()}
        ).T.infer_objects(),
    )
    compared_encoders = {name: encoders[name] for name in ("Transformer", "Bundled")}
    cohorts = ("ibd_gevers", "hiv_lozupone", "crc_zeller", "crc_zackular")
    rows = {
        name: compare_sample_features(name, compared_encoders, options.trees, runtime)
        for name in cohorts
    }
    print_table("Samples: AUC with `clr` vectors", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
