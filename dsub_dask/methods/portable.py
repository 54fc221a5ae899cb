"""`exp`, `log` and sums from plain arithmetic.

The C library and NumPy choose their routines by CPU type, and the last bit differs between them. These
give the same bits everywhere, are accurate to a few units in the last place, and vectorise.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from dsub_dask.methods.kernel import kernel

# ln 2 in two parts; the first has trailing zero bits, so its product with an exponent is exact.
_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
_LOG2_E = 1.4426950408889634
_SMALLEST_NORMAL = 2.2250738585072014e-308
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD

# Adding this rounds a number to an integer, and leaves that in the low bits.
_ROUNDER = 1.5 * 2.0**52


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` with one rounding, as IEEE defines it with or without the CPU's instruction."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), write


@kernel
def exp(x: float) -> float:
    """e to the power `x`; 0 below -708, and saturating above 709."""
    clamped = min(max(x, -708.0), 709.0)
    shifted = fma(clamped, _LOG2_E, _ROUNDER)
    power = shifted - _ROUNDER
    r = fma(-power, _LN2_LOW, fma(-power, _LN2_HIGH, clamped))
    # Taylor's series in three parts that do not wait for each other.
    square = r * r
    low = fma(square, fma(r, 1 / 120, 1 / 24), fma(r, 1 / 6, 1 / 2))
    middle = fma(square, fma(r, 1 / 362880, 1 / 40320), fma(r, 1 / 5040, 1 / 720))
    high = fma(square, fma(r, 1 / 6227020800, 1 / 479001600), fma(r, 1 / 39916800, 1 / 3628800))
    series = fma(square * square, fma(square * square, high, middle), low)
    two_to_power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if x < -708.0 else (1.0 + fma(square, series, r)) * two_to_power


@kernel
def log(x: float) -> float:
    """The natural logarithm of a finite `x`; minus infinity at 0 and below."""
    subnormal = x < _SMALLEST_NORMAL
    bits = np.float64(x * 2.0**54 if subnormal else x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    series = 1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19 + z * (1 / 21))))
    series = 1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * (1 / 11 + z * series))))
    power = np.float64(exponent - 54 * subnormal)
    result = power * _LN2_HIGH + (2.0 * s + (2.0 * s * z * series + power * _LN2_LOW))
    return result if x > 0.0 else -np.inf


def ordered_sum(values: np.ndarray, axis: int = 0) -> Any:
    """The sum from first to last. The order of `np.sum` follows the layout and the vector width."""
    return np.cumsum(values, axis).take(-1, axis)


def logs(values: np.ndarray) -> np.ndarray:
    """`log` of every element."""
    result = np.array(values, np.float64, order="C")
    _log_in_place(result.reshape(-1))
    return result


@kernel
def _log_in_place(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = log(values[i])
