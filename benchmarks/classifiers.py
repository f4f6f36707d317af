"""The sequence classifiers: accuracy on binding sites and on taxa, and the kernels' speed."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy import linalg, special
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import f1_score

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.learning.design import Design
from q2_seqembed.core.learning.folds import assign_stratified_folds
from q2_seqembed.core.sequence_classifiers.kernels import Kernel
from q2_seqembed.core.sequence_classifiers.predictor import fit_kernel_classifier
from q2_seqembed.core.sequence_classifiers.settings import KernelSettings, TokenSettings
from q2_seqembed.core.sequence_classifiers.solvers import fit_kernel_logistic
from q2_seqembed.core.sequence_classifiers.tokens import fit_estimator, rank_tokens
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.taxonomy import Taxonomy
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer

from .data import GREENGENES_DIRECTORY, load_reference_database, require_data_path
from .harness import measure_min_seconds, measure_vsearch_identity, print_table, run_parts

RUNTIME = Runtime()
PUBLISHED_SETTINGS = KernelSettings(
    kernels=["spectrum"],
    k=[9],
    estimator="logistic",
    penalties=[1e-4],
    both_strands=False,
    normalize=False,
)


def load_binding_sites(*set_indices: int) -> tuple[Sequences, pd.DataFrame]:
    parts = (
        pd.read_csv(require_data_path(f"tfbs/Xtr{set_index}.csv")).merge(
            pd.read_csv(require_data_path(f"tfbs/Ytr{set_index}.csv"))
        )
        for set_index in set_indices
    )
    frame = pd.concat(parts).astype(str).set_index("Id")
    return Sequences.from_strings(frame["seq"].to_dict()), frame


def benchmark_accuracy() -> None:
    rows = {}
    settings_by_name = {"defaults": KernelSettings(), "the report's choice": PUBLISHED_SETTINGS}
    settings_by_name |= {
        f"{name}, duplicates grouped": replace(settings, group_duplicates=True)
        for name, settings in settings_by_name.items()
    }
    for set_index in range(3):
        data = load_binding_sites(set_index)
        rows[f"set {set_index}"] = {
            name: fit_kernel_classifier(*data, "Bound", None, settings, RUNTIME)[0].validation.score
            for name, settings in settings_by_name.items()
        }
    table = pd.DataFrame(rows)
    print_table(
        "Nested 5-fold accuracy, on the same folds", table.assign(mean=table.mean(axis=1)), 4
    )


def benchmark_solver() -> None:
    sequences, frame = load_binding_sites(0, 1, 2)
    sequences = sequences.take(np.arange(5000))
    signs = np.where(frame["Bound"][:5000] == "1", 1.0, -1.0)
    rows = {}
    for k in (1, 2, 6):
        gram = (
            Kernel("spectrum", k, 0, 0, False, False)
            .fit_gram_matrix(sequences, RUNTIME)[1]
            .astype(float)
        )
        solution = []
        regularized_gram = gram + np.eye(len(gram))
        cholesky_seconds = measure_min_seconds(
            2, lambda: linalg.cho_factor(regularized_gram.T, lower=True, check_finite=False)
        )
        seconds = measure_min_seconds(
            1, lambda: solution.extend(fit_kernel_logistic(gram, signs, 1e-7))
        )
        expected_coefficients = (
            signs * special.expit(-signs * (gram @ solution[0] + solution[1])) / (len(gram) * 1e-7)
        )
        residual = (
            np.abs(solution[0] - expected_coefficients).max() / np.abs(expected_coefficients).max()
        )
        rows[k] = {
            "seconds": seconds,
            "Cholesky": cholesky_seconds,
            "ratio": seconds / cholesky_seconds,
            "optimality residual": residual,
        }
    print_table(
        "Kernel logistic regression, 5,000 sequences, lambda 1e-7, by k", pd.DataFrame(rows).T, 4
    )


def benchmark_grams() -> None:
    sequences, rows = load_binding_sites(0)[0], {}
    texts = list(sequences.iter_strings())

    def compute_sklearn_gram(k: int) -> np.ndarray:
        counts = CountVectorizer(analyzer="char", ngram_range=(k, k)).fit_transform(texts)
        return (counts @ counts.T).toarray()

    for k in (3, 6, 9, 12):
        kernel = Kernel("spectrum", k, 0, 0, False, False)
        assert np.array_equal(
            kernel.fit_gram_matrix(sequences, RUNTIME)[1], compute_sklearn_gram(k)
        )
        rows[f"spectrum k={k}"] = (
            measure_min_seconds(3, lambda: kernel.fit_gram_matrix(sequences, RUNTIME)),
            measure_min_seconds(3, lambda: compute_sklearn_gram(k)),
        )
    kernel = Kernel("local-alignment", 0, 0, 0.5, False, True)
    vsearch_seconds = measure_vsearch_identity(sequences)[1].seconds
    kernel.fit_gram_matrix(sequences.take(np.arange(20)), RUNTIME)
    rows["local alignment, against VSEARCH"] = (
        measure_min_seconds(1, lambda: kernel.fit_gram_matrix(sequences, RUNTIME)),
        vsearch_seconds,
    )
    table = pd.DataFrame(rows, ["seconds", "peer"]).T
    print_table(
        "Gram matrix of 2,000 sequences", table.assign(speedup=table["peer"] / table["seconds"])
    )


def benchmark_tokens() -> None:
    """Reproduce the thesis's table on 200 RDP 19 genera of 12 sequences, with 20% held out."""
    (sequences, taxa), rng = load_reference_database("rdp_trainset19"), np.random.default_rng(0)
    large_genera = taxa.value_counts().loc[lambda sizes: sizes >= 12].index.sort_values()
    taxa = (
        taxa[taxa.isin(rng.permutation(large_genera)[:200])]
        .groupby(taxa)
        .sample(12, random_state=0)
    )
    sequences = sequences.take(pd.Index(sequences.ids).get_indexer(taxa.index))
    corpus = read_fasta(GREENGENES_DIRECTORY / "training.fasta")
    corpus, rows = corpus.take(rng.permutation(len(corpus))[:4000]), {}
    is_test = assign_stratified_folds(Design(taxa), 5, 0) == 0
    for method in ("kmer", "bpe", "unigram"):
        counts = Tokenizer.train(corpus, method, 4096, 6, 0).count_tokens(sequences, RUNTIME)
        for rank in ("phylum", "order", "genus"):
            targets = Design(Taxonomy.from_lineages(taxa).get_deepest_lineages(rank)).targets
            training_arguments = targets[~is_test], targets.max() + 1
            for selection in ("forest", "anova"):
                settings = TokenSettings(selection=selection)
                ranked_tokens = rank_tokens(
                    counts[~is_test], *training_arguments, settings, RUNTIME
                )
                for estimator, size in product(("random-forest", "naive-bayes"), (1024, 128)):
                    selected_counts = counts[:, ranked_tokens[:size]]
                    model = fit_estimator(
                        selected_counts[~is_test],
                        *training_arguments,
                        replace(settings, estimator=estimator),
                        RUNTIME,
                    )
                    score = f1_score(
                        targets[is_test],
                        model.predict(selected_counts[is_test]).argmax(axis=1),
                        average="weighted",
                    )
                    rows.setdefault((method, estimator, selection), {})[rank, size] = score
    print_table("Weighted F1, by rank and tokens kept", pd.DataFrame(rows).T.sort_index())


if __name__ == "__main__":
    run_parts(benchmark_accuracy, benchmark_solver, benchmark_grams, benchmark_tokens)
