import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from q2_seqembed.core.tokenizers.sampling import sample_unigram_tokens, tokenize_with_bpe_dropout
from q2_seqembed.core.tokenizers.statistics import TokenStatistics
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer
from q2_seqembed.core.tokenizers.trie import Trie

from ..helpers import CPU, generate_random_dna, pack_sequences, take_first


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def trained_tokenizer(request, genes):
    return Tokenizer.train(take_first(genes, 60), request.param, 512, 0, 0)


def tokenize_to_strings(tokenizer, sequences, seed=None):
    return [
        [tokenizer.tokens[token_id] for token_id in bag]
        for bag in tokenizer.encode(sequences, seed).split_rows()
    ]


def test_tokens_concatenate_to_unambiguous_bases(trained_tokenizer, genes):
    long_sequence = "".join(take_first(genes, 8).iter_strings())
    sequences = pack_sequences(long_sequence, "ACGTNNRACGT", "", "NN")
    for seed in (None, 1):
        assert [
            "".join(tokens) for tokens in tokenize_to_strings(trained_tokenizer, sequences, seed)
        ] == [
            long_sequence,
            "ACGTACGT",
            "",
            "",
        ]
    assert (
        tokenize_to_strings(trained_tokenizer, sequences, 1)
        == tokenize_to_strings(trained_tokenizer, sequences, 1)
        != tokenize_to_strings(trained_tokenizer, sequences)
    )
    assert len(trained_tokenizer) == 512


def test_sampling_without_randomness_matches_sentencepiece(trained_tokenizer, v12):
    reads = pack_sequences(*v12.sequences.iter_strings(), "", "A", "NACGTRRGGGGGGGN")
    trie, scores = Trie.from_tokens(trained_tokenizer.tokens), np.array(trained_tokenizer.scores)
    expected = trained_tokenizer.encode(reads).split_rows()
    if trained_tokenizer.method == "bpe":
        assert list(map(list, tokenize_with_bpe_dropout(reads, trie, 0, 0).split_rows())) == list(
            map(list, expected)
        )
    else:
        # Compare scores, since two segmentations can tie.
        actual = sample_unigram_tokens(reads, trie, 1e6 * scores, 0).split_rows()
        assert np.allclose(
            *([scores[token_ids].sum() for token_ids in bags] for bags in (actual, expected))
        )


def test_segmentations_are_sampled_with_expected_probabilities():
    trie, reads = (
        Trie.from_tokens(["AC", "ACG", "CG", "A", "C", "G"]),
        pack_sequences(*["ACG"] * 4000),
    )

    def compute_frequencies(bags):
        return {
            segmentation: occurrences / 4000
            for segmentation, occurrences in Counter(map(tuple, bags.split_rows())).items()
        }

    weights = {(1,): 2, (0, 5): 1, (3, 2): 3, (3, 4, 5): 1}
    assert compute_frequencies(
        sample_unigram_tokens(reads, trie, np.log([1, 2, 3, 1, 1, 1]), 0)
    ) == pytest.approx(
        {segmentation: weight / 7 for segmentation, weight in weights.items()}, abs=0.03
    )
    assert compute_frequencies(tokenize_with_bpe_dropout(reads, trie, 0.5, 0)) == pytest.approx(
        {(1,): 3 / 8, (0, 5): 1 / 4, (3, 2): 1 / 8, (3, 4, 5): 1 / 4}, abs=0.03
    )


def test_huggingface_tokenizer_matches_sentencepiece(trained_tokenizer, v12):
    tokenizers = pytest.importorskip("tokenizers")
    from q2_seqembed.core.tokenizers.huggingface import to_huggingface_json

    fast_tokenizer, reads = (
        tokenizers.Tokenizer.from_str(to_huggingface_json(trained_tokenizer)),
        list(v12.sequences.iter_strings()),
    )
    reads += [reads[0][:50] + "NR" + reads[0][50:]]
    actual = [
        fast_tokenizer.encode(read.lower(), add_special_tokens=False).tokens for read in reads
    ]
    expected = tokenize_to_strings(trained_tokenizer, pack_sequences(*reads))
    assert np.mean([left == right for left, right in zip(expected, actual, strict=True)]) > 0.98
    assert expected[-1] == actual[-1]


def test_seeded_tokenization_is_reproducible_across_processes(trained_tokenizer, genes, tmp_path):
    trained_tokenizer.save(tmp_path)
    code = """
import sys
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer
print(*Tokenizer.load(sys.argv[1]).encode(Sequences.from_strings(sys.argv[2:]), 1).items)
"""
    full_length_sequence = next(genes.iter_strings())
    stdout = subprocess.check_output([sys.executable, "-c", code, tmp_path, full_length_sequence])
    assert list(map(int, stdout.split())) == list(
        trained_tokenizer.encode(pack_sequences(full_length_sequence), 1).items
    )


def test_training_is_deterministic_and_round_trips_through_storage(
    trained_tokenizer, genes, tmp_path
):
    Tokenizer.train(take_first(genes, 60), trained_tokenizer.method, 512, 0, 0).save(tmp_path)
    assert Tokenizer.load(tmp_path).model_proto == trained_tokenizer.model_proto


@pytest.mark.parametrize("method", ["bpe", "unigram"])
def test_training_uses_long_lines_and_shrinks_vocabulary_for_small_corpus(method):
    motif = "GATTACACCGGTTAAC"
    tokenizer = Tokenizer.train(
        pack_sequences(generate_random_dna(4500) + (motif + "N") * 60), method, 65_536, 0, 0
    )
    assert motif in tokenizer.tokens
    assert len(tokenizer) < tokenizer.requested_vocab_size == 65_536


def test_token_counts_match_scikit_learn(v4, bpe):
    kmer_tokenizer = Tokenizer.train(v4.sequences, "kmer", 0, 4, 0)
    vectorizer = CountVectorizer(
        analyzer="char", ngram_range=(4, 4), lowercase=False, vocabulary=kmer_tokenizer.tokens
    )
    assert (
        kmer_tokenizer.count_tokens(v4.sequences, CPU)
        != vectorizer.transform(v4.sequences.iter_strings())
    ).nnz == 0
    expected_counts = Counter(
        token for tokens in tokenize_to_strings(bpe, v4.sequences) for token in tokens
    )
    assert list(
        TokenStatistics.from_sequences(bpe, v4.sequences, CPU).sorted_frequencies
    ) == sorted(expected_counts.values(), reverse=True)


def test_zipf_fit_recovers_power_law(bpe):
    frequencies = (1e9 * np.arange(1, 513) ** -1.5).astype(int)
    assert TokenStatistics(bpe, frequencies[::-1], np.ones(1)).fit_zipf_law() == pytest.approx(
        (-1.5, 9, 1), abs=1e-3
    )


def test_oversized_unigram_vocabulary_compresses_as_well_as_smaller_one(v4):
    train_sequences, test_sequences = (
        v4.sequences.take(np.arange(start, 110, 2)) for start in (0, 1)
    )
    repeated = train_sequences.take(np.arange(4 * len(train_sequences)) % len(train_sequences))
    token_counts = [
        len(Tokenizer.train(corpus, "unigram", vocab_size, 0, 0).encode(test_sequences).items)
        for corpus, vocab_size in (
            (train_sequences, 256),
            (train_sequences, 512),
            (train_sequences, 8192),
            (repeated, 8192),
        )
    ]
    assert max(token_counts[2:]) <= 1.03 * min(token_counts[:2])
    assert len(test_sequences.codes) / token_counts[2] > 5


@pytest.mark.parametrize("corpus", ["A", "ACGTTGCATGCAAC"])
def test_unigram_trains_without_recurring_substrings(corpus):
    tokenizer = Tokenizer.train(pack_sequences(corpus), "unigram", 64, 0, 0)
    assert (
        "".join(
            tokenizer.tokens[token_id]
            for token_id in tokenizer.encode(pack_sequences("GATT")).items
        )
        == "GATT"
    )
