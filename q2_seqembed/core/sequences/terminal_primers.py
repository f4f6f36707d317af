"""Detection of the terminal primers that the marker filter keeps if `keep_primers` is true."""

import numpy as np

from ..base.compiled import compiled
from ._trimming import find_trim_length
from .oligos import ADAPTERS, FORWARD_PRIMERS, REVERSE_PRIMERS, Oligos
from .packed import BASE_SETS, COMPLEMENT, Sequences

_OLIGOS = tuple(map(Oligos.from_strings, (ADAPTERS, FORWARD_PRIMERS, REVERSE_PRIMERS)))
_COMPLEMENT_SETS = BASE_SETS[COMPLEMENT]


def detect_terminal_primers(sequences: Sequences) -> np.ndarray:
    """Return whether each forward-strand sequence has a primer within a spacer of either end."""
    has_primer = np.zeros(len(sequences), bool)
    base_buffer = np.empty(sequences.lengths.max(initial=0), np.uint8)
    _mark_terminal_primers(sequences.codes, sequences.offsets, *_OLIGOS, base_buffer, has_primer)
    return has_primer


@compiled
def _mark_terminal_primers(
    codes: np.ndarray,
    offsets: np.ndarray,
    adapters: Oligos,
    forward_primers: Oligos,
    reverse_primers: Oligos,
    base_buffer: np.ndarray,
    has_primer: np.ndarray,
) -> None:
    hits = base_buffer[:0]  # Without k-mer hits, the search covers only the spacer length.
    for row in range(len(has_primer)):
        read = codes[offsets[row] : offsets[row + 1]]
        head_trim = find_trim_length(
            read[::1], BASE_SETS, hits, 0, adapters, forward_primers, False, base_buffer
        )
        tail_trim = find_trim_length(
            read[::-1], _COMPLEMENT_SETS, hits, 0, adapters, reverse_primers, False, base_buffer
        )
        has_primer[row] = head_trim + tail_trim > 0
