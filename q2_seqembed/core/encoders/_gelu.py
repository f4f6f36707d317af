"""The k-mer model's GELU activation without torch. SciPy's erf would double embedding time."""

import numpy as np

from ..base.compiled import compiled

# Abramowitz and Stegun 7.1.28: erfc(x) is within 3e-7 of this polynomial to the power of -16.
_ERFC_COEFFICIENTS = tuple(
    np.float32([4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 4.22820123e-2, 7.05230784e-2])
)


@compiled(fastmath={"contract"}, error_model="numpy")
def apply_gelu_in_place(values: np.ndarray) -> np.ndarray:
    """Replace each x in the float32 matrix `values` by x * normal_cdf(x), and return `values`."""
    one, half, sqrt_half = np.float32(1), np.float32(0.5), np.float32(0.5**0.5)
    a6, a5, a4, a3, a2, a1 = _ERFC_COEFFICIENTS
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = values[row, column]
            # Beyond 6 the tail probability is negligible, and would become a slow denormal.
            x = min(abs(value) * sqrt_half, np.float32(6))
            power = one + x * (a1 + x * (a2 + x * (a3 + x * (a4 + x * (a5 + x * a6)))))
            for _ in range(4):
                power *= power
            tail = half / power
            values[row, column] = value * (one - tail if value > 0 else tail)
    return values
