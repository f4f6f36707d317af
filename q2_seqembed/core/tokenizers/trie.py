"""A vocabulary as a prefix tree of bases, in arrays that compiled code can read."""

from typing import NamedTuple

import numpy as np

from ..base.compiled import compiled
from ..sequences.packed import ALPHABET, Sequences


class Trie(NamedTuple):
    """A prefix tree whose root is node 0.

    `children[node, code]` is the child for a base code, and `token_ids[node]` is the token that
    ends at the node. Both use -1 for none.
    """

    children: np.ndarray
    token_ids: np.ndarray

    @classmethod
    def from_tokens(cls, tokens: list[str]) -> "Trie":
        """Build the trie of `tokens`, whose indices are their token ids."""
        children, token_ids = [[-1] * len(ALPHABET)], [-1]
        for token_id, token in enumerate(tokens):
            node = 0
            for code in map(ALPHABET.index, token):
                if children[node][code] < 0:
                    children[node][code] = len(children)
                    children.append([-1] * len(ALPHABET))
                    token_ids.append(-1)
                node = children[node][code]
            token_ids[node] = token_id
        return cls(np.array(children, np.int32), np.array(token_ids, np.int32))

    def count_occurrences(self, sequences: Sequences) -> np.ndarray:
        """Return how often each token is a substring of `sequences`, shape (tokens,)."""
        counts = np.zeros(self.token_ids.max() + 1, np.int64)
        _accumulate_occurrences(
            sequences.codes, sequences.offsets, self.children, self.token_ids, counts
        )
        return counts


@compiled
def _accumulate_occurrences(
    codes: np.ndarray,
    offsets: np.ndarray,
    children: np.ndarray,
    token_ids: np.ndarray,
    counts: np.ndarray,
) -> None:
    for sequence_index in range(len(offsets) - 1):
        for start in range(offsets[sequence_index], offsets[sequence_index + 1]):
            node = 0
            for position in range(start, offsets[sequence_index + 1]):
                node = children[node, codes[position]]
                if node < 0:
                    break
                if token_ids[node] >= 0:
                    counts[token_ids[node]] += 1
