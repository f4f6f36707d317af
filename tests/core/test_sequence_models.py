import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import MultinomialNB

from q2_seqembed.core.sequence_classifiers.kernel_search import KernelSearch
from q2_seqembed.core.sequence_classifiers.predictor import (
    SequencePredictor,
    fit_kernel_classifier,
    fit_token_classifier,
)
from q2_seqembed.core.sequence_classifiers.settings import KernelSettings, TokenSettings
from q2_seqembed.core.sequence_classifiers.tokens import fit_estimator
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer

from ..helpers import CPU, generate_random_dna, pack_sequences, reverse_complement

MOTIFS = ["TGACGTCATC", "GGAATTTCCG", "CACCTGCAGA"]
KMER_TOKENIZER = Tokenizer("kmer", 5)


def make_motif_dataset(sequence_count, class_count=2, seed=0, flip_groups=False):
    """Return random sequences that contain their class's motif, and their metadata.

    `flip_groups` swaps the classes' motifs in the second group.
    """
    labels, groups = (
        np.arange(sequence_count) % class_count,
        np.arange(sequence_count) // class_count % 2,
    )
    motif_indices = (labels + groups * flip_groups) % class_count
    strings = [
        generate_random_dna(10 + index % 9, [seed, index])
        + MOTIFS[motif_index]
        + generate_random_dna(20, [seed, index, 1])
        for index, motif_index in enumerate(motif_indices)
    ]
    ids = [f"q{index:03}" for index in range(sequence_count)]
    metadata = pd.DataFrame(
        {"label": labels.astype(float), "group": np.array(["x", "y"])[groups]}, ids
    )
    return Sequences.from_strings(dict(zip(ids, strings, strict=True))), metadata


def compute_accuracy(predictions, metadata):
    return (
        predictions.table["prediction"].astype(float) == metadata["label"][predictions.table.index]
    ).mean()


def save_and_load(predictor, directory):
    predictor.save(directory)
    return SequencePredictor.load(directory)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"estimator": "logistic", "kernels": ["spectrum"], "k": [6], "normalize": False},
        {"estimator": "svm", "kernels": ["local-alignment"]},
        {"estimator": "2-svm", "kernels": ["spectrum", "local-alignment"], "k": [4, 7]},
    ],
)
def test_kernel_classifiers_find_motifs_on_either_strand(tmp_path, settings, class_count):
    predictor, out_of_fold = fit_kernel_classifier(
        *make_motif_dataset(60, class_count), "label", None, KernelSettings(**settings), CPU
    )
    assert compute_accuracy(out_of_fold, make_motif_dataset(60, class_count)[1]) > 0.9
    test_sequences, test_metadata = make_motif_dataset(30, class_count, seed=1)
    predictions = save_and_load(predictor, tmp_path).predict(test_sequences, None, None, CPU)
    assert compute_accuracy(predictions, test_metadata) > 0.9
    reverse_predictions = predictor.predict(test_sequences.reverse_complement(), None, None, CPU)
    pd.testing.assert_frame_equal(reverse_predictions.table, predictions.table, atol=1e-4)


def test_kernel_search_does_not_leak_test_fold_labels():
    sequences, rng = make_motif_dataset(80)[0], np.random.default_rng(0)
    targets, folds = rng.integers(2, size=80), np.arange(80) % 5
    results = [
        KernelSearch.from_nested_cv(
            sequences, labels, 2, folds, 5, KernelSettings(k=[3, 6]), CPU
        ).out_of_fold_probabilities
        for labels in (targets, np.where(folds == 0, 1 - targets, targets))
    ]
    assert np.array_equal(results[0][folds == 0], results[1][folds == 0])
    assert not np.allclose(results[0][folds == 1], results[1][folds == 1])


def test_conflicting_groups_get_separate_models(tmp_path):
    settings = KernelSettings(k=[8], estimator="logistic")
    predictor, out_of_fold = fit_kernel_classifier(
        *make_motif_dataset(80, flip_groups=True), "label", "group", settings, CPU
    )
    assert (
        predictor.search_results.grouping["pooled"]
        < 0.65
        < 0.9
        < predictor.search_results.grouping["separate"]
    )
    assert compute_accuracy(out_of_fold, make_motif_dataset(80)[1]) > 0.9
    test_sequences, test_metadata = make_motif_dataset(20, seed=1, flip_groups=True)
    assert (
        compute_accuracy(
            save_and_load(predictor, tmp_path).predict(test_sequences, test_metadata, "group", CPU),
            test_metadata,
        )
        > 0.9
    )
    with pytest.raises(ValueError, match="group_column"):
        predictor.predict(test_sequences, None, None, CPU)
    with pytest.raises(ValueError, match="no model for 'z'"):
        predictor.predict(test_sequences, test_metadata.assign(group="z"), "group", CPU)


def test_kernel_classifier_rejects_too_many_sequences():
    with pytest.raises(ValueError, match="limits are 12,000 sequences"):
        fit_kernel_classifier(*make_motif_dataset(12_001), "label", None, KernelSettings(), CPU)


def test_naive_bayes_matches_scikit_learn():
    sequences, metadata = make_motif_dataset(50, 3)
    counts, targets = KMER_TOKENIZER.count_tokens(sequences, CPU), metadata["label"].to_numpy(int)
    estimator = fit_estimator(
        counts[:40], targets[:40], 3, TokenSettings(estimator="naive-bayes"), CPU
    )
    assert np.allclose(
        estimator.predict(counts),
        MultinomialNB().fit(counts[:40], targets[:40]).predict_proba(counts),
        atol=1e-5,
    )


@pytest.mark.parametrize("selection", ["none", "anova", "forest"])
@pytest.mark.parametrize("estimator", ["naive-bayes", "random-forest"])
def test_token_classifiers_find_motifs(tmp_path, estimator, selection):
    settings = TokenSettings(estimator=estimator, selection=selection, features=16, trees=30)
    predictor, out_of_fold = fit_token_classifier(
        make_motif_dataset(80)[0], KMER_TOKENIZER, make_motif_dataset(80)[1], "label", settings, CPU
    )
    assert compute_accuracy(out_of_fold, make_motif_dataset(80)[1]) > 0.9
    assert all(
        KMER_TOKENIZER.tokens[token_id] in " ".join(MOTIFS)
        for token_id in predictor.model.token_ids[:5]
    )
    test_sequences = make_motif_dataset(20, seed=1)[0]
    predictions = save_and_load(predictor, tmp_path).predict(
        test_sequences.concatenate(pack_sequences("ACGNT")), None, None, CPU
    )
    assert list(predictions.table["prediction"]) == [*"01" * 10, ""]
    assert predictions.table["status"]["0"] == "too short or too ambiguous"


def test_token_selection_and_duplicates_do_not_leak_labels():
    strings = [generate_random_dna(200, seed) for seed in range(100)]
    sequences = pack_sequences(*strings, *strings, *map(reverse_complement, strings))
    metadata = pd.DataFrame({"label": np.arange(300) % 2.0}, sequences.ids)
    settings = TokenSettings(
        estimator="naive-bayes", selection="anova", features=50, group_duplicates=True
    )
    assert (
        compute_accuracy(
            fit_token_classifier(sequences, KMER_TOKENIZER, metadata, "label", settings, CPU)[1],
            metadata,
        )
        < 0.65
    )


def test_rank_derives_labels_from_lineages(genes, taxa):
    incomplete_taxonomy = taxa.to_frame().copy()
    incomplete_taxonomy.iloc[:2, 0] = ["Bacteria", "Bacteria; Lonely"]
    settings = TokenSettings(estimator="naive-bayes", rank="phylum")
    predictor, out_of_fold = fit_token_classifier(
        genes, KMER_TOKENIZER, incomplete_taxonomy, "Taxon", settings, CPU
    )
    assert "Bacteria; Firmicutes" in predictor.classes
    assert list(out_of_fold.unlabeled["reason"]) == [
        "empty label",
        "its class is too rare to validate",
    ]
    assert predictor.validation.score > 0.9
