"""Stochastic tokenization: BPE dropout and unigram sampling.

SentencePiece has both, but its output for one seed differs between processes.
"""

import heapq

import numpy as np

from ..base.compiled import compiled
from ..sequences.packed import RaggedArray, Sequences
from .trie import Trie


def tokenize_with_bpe_dropout(
    sequences: Sequences, trie: Trie, dropout: float, seed: int
) -> RaggedArray:
    """Return each sequence's BPE token ids, skipping each merge with probability `dropout`."""
    start_tokens = _merge_with_dropout(
        sequences.codes, sequences.offsets, *trie, dropout, np.random.default_rng(seed)
    )
    return RaggedArray(start_tokens, sequences.offsets).filter_items(start_tokens >= 0)


def sample_unigram_tokens(
    sequences: Sequences, trie: Trie, scores: np.ndarray, seed: int
) -> RaggedArray:
    """Return each sequence's token ids, from a random segmentation.

    A segmentation's probability is proportional to exp(sum of its tokens' `scores`).
    """
    start_tokens = _sample_segmentations(
        sequences.codes, sequences.offsets, *trie, scores, np.random.default_rng(seed)
    )
    return RaggedArray(start_tokens, sequences.offsets).filter_items(start_tokens >= 0)


@compiled
def _lookup_token(codes: np.ndarray, children: np.ndarray, token_ids: np.ndarray) -> int:
    """Return the id of the token whose bases are `codes`, or -1 if the trie has none."""
    node = 0
    for code in codes:
        node = children[node, code]
        if node < 0:
            return -1
    return int(token_ids[node])


@compiled
def _merge_with_dropout(
    codes: np.ndarray,
    offsets: np.ndarray,
    children: np.ndarray,
    token_ids: np.ndarray,
    dropout: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the id of the BPE token that starts at each base, or -1; shape (len(codes),)."""
    start_tokens = np.empty(len(codes), np.int32)
    for sequence_index in range(len(offsets) - 1):
        sequence = codes[offsets[sequence_index] : offsets[sequence_index + 1]]
        sequence_tokens = start_tokens[offsets[sequence_index] :]
        length = len(sequence)
        # A doubly linked list of token start positions, and the token id that merging each token
        # with the next would give.
        previous_start, next_start = np.arange(-1, length), np.arange(1, length + 1)
        merge_tokens = np.full(length, -1)
        merge_heap = [0][:0]  # An empty list whose type numba can infer.
        for position in range(length):
            sequence_tokens[position] = _lookup_token(
                sequence[position : position + 1], children, token_ids
            )
            if position + 1 < length:
                merge_tokens[position] = _lookup_token(
                    sequence[position : position + 2], children, token_ids
                )
            if merge_tokens[position] >= 0:
                merge_heap.append(merge_tokens[position] * length + position)
        heapq.heapify(merge_heap)
        while merge_heap:
            token_id, position = divmod(heapq.heappop(merge_heap), length)
            if merge_tokens[position] != token_id or rng.random() < dropout:
                continue
            removed_position = next_start[position]
            sequence_tokens[position] = token_id
            sequence_tokens[removed_position] = -1
            merge_tokens[position] = merge_tokens[removed_position] = -1
            next_start[position] = next_start[removed_position]
            previous_start[next_start[removed_position]] = position
            for left in (previous_start[position], position):
                if left >= 0 and next_start[left] < length:
                    merge_tokens[left] = _lookup_token(
                        sequence[left : next_start[next_start[left]]], children, token_ids
                    )
                    if merge_tokens[left] >= 0:
                        heapq.heappush(merge_heap, merge_tokens[left] * length + left)
    return start_tokens


@compiled
def _sample_segmentations(
    codes: np.ndarray,
    offsets: np.ndarray,
    children: np.ndarray,
    token_ids: np.ndarray,
    scores: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the id of the sampled token that starts at each base, or -1; shape (len(codes),)."""
    start_tokens = np.full(len(codes), -1, np.int32)
    for sequence_index in range(len(offsets) - 1):
        sequence = codes[offsets[sequence_index] : offsets[sequence_index + 1]]
        length = len(sequence)
        # Backward pass: for each suffix, compute the log of the total weight of its segmentations,
        # and sample its first token in proportion to its weight. A base that starts no token is
        # skipped.
        suffix_log_weights = np.zeros(length + 1)
        first_tokens = np.full(length, -1)
        next_start = np.arange(1, length + 1)
        for position in range(length - 1, -1, -1):
            node = 0
            log_total = -np.inf
            for last_position in range(position, length):
                node = children[node, sequence[last_position]]
                if node < 0:
                    break
                if token_ids[node] >= 0:
                    log_weight = scores[token_ids[node]] + suffix_log_weights[last_position + 1]
                    log_total = np.logaddexp(log_total, log_weight)
                    if rng.random() < np.exp(log_weight - log_total):
                        first_tokens[position] = token_ids[node]
                        next_start[position] = last_position + 1
            suffix_log_weights[position] = (
                log_total if first_tokens[position] >= 0 else suffix_log_weights[position + 1]
            )
        position = 0
        while position < length:
            start_tokens[offsets[sequence_index] + position] = first_tokens[position]
            position = next_start[position]
    return start_tokens
