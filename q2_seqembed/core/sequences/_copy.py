"""The kernel of `Sequences.take`, separate so that reading sequences does not import numba."""

import numpy as np

from ..base.compiled import compiled


@compiled
def copy_subsequences(
    codes: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    reverse: np.ndarray,
    complement: np.ndarray,
    output_codes: np.ndarray,
) -> None:
    """Copy from `codes[starts[i]:]` to `output_codes[offsets[i]:offsets[i + 1]]` for each `i`.

    Where `reverse` is true, the copy is reverse-complemented with the lookup table `complement`.
    """
    for row in range(len(starts)):
        target = output_codes[offsets[row] : offsets[row + 1]]
        source = codes[starts[row] : starts[row] + len(target)]
        if reverse[row]:
            for position in range(len(target)):
                target[position] = complement[source[len(target) - 1 - position]]
        else:
            for position in range(len(target)):
                target[position] = source[position]
