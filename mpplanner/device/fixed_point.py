"""The integer arithmetic of TFLite's reference kernels, which our C shares.

Values are 32-bit integers in arrays of int64. Qn is a number with n integer bits, and 31 - n
fractional ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpplanner.device.program import Range
from mpplanner.device.tensors import BoundTensor

LARGEST = 2**31 - 1


def nearest(real: Any) -> np.ndarray:
    """Ties go away from zero."""
    real = np.asarray(real, np.float64).clip(-(2.0**62), 2.0**62)
    return np.trunc(real + np.copysign(0.5, real)).astype(np.int64)


def fixed(real: float, integer_bits: int = 0) -> int:
    return min(LARGEST, round(real * 2 ** (31 - integer_bits)))


def product(first: Any, second: Any) -> np.ndarray:
    """Qm times Qn as Q(m + n). Ties go up."""
    return (np.multiply(first, second, dtype=np.int64) + 2**30) >> 31


def shifted_down(values: np.ndarray, bits: Any) -> np.ndarray:
    """Ties go away from zero."""
    half = np.left_shift(1, bits, dtype=np.int64) >> 1
    return (values + half - ((values < 0) & (half > 0))) >> bits


def shifted_up(values: Any, bits: Any) -> np.ndarray:
    """It saturates."""
    return np.left_shift(values, bits, dtype=np.int64).clip(-LARGEST - 1, LARGEST)


def leading_zeros(values: np.ndarray) -> np.ndarray:
    return 32 - np.frexp(values)[1].astype(np.int64)


@dataclass(frozen=True, eq=False)
class Multiplier:
    """Real factors, each as a Q0 mantissa of at least a half, times two to the `shift`."""

    mantissa: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, real: Any) -> Multiplier:
        fraction, exponent = np.frexp(np.asarray(real, np.float64))
        mantissa = nearest(fraction * 2**31)
        carries = mantissa > LARGEST
        shift = exponent.astype(np.int64) + carries
        return cls((mantissa >> carries) * (shift >= -31), shift * (shift >= -31))

    def times(self, values: np.ndarray) -> np.ndarray:
        """Rounded twice: after the mantissa, and after the shift."""
        if self.shift.max() > 0:
            values = (values << self.shift.clip(0, 31)).astype(np.int32)
        return shifted_down(product(values, self.mantissa), np.maximum(-self.shift, 0))

    def times_long(self, values: np.ndarray) -> np.ndarray:
        """For sums of up to 48 bits: rounded once, with a mantissa of 15 bits."""
        bits = np.maximum(15 - self.shift, 1)
        return (values * self.short_mantissa + (1 << (bits - 1))) >> bits

    @property
    def short_mantissa(self) -> np.ndarray:
        return np.minimum((self.mantissa + 2**15) >> 16, 2**15 - 1)


@dataclass(frozen=True)
class Saturation:
    """The last step of most kernels: the output's zero point is added, and the code clamped."""

    zero_point: int
    lowest: int
    highest: int

    @classmethod
    def of(cls, output: BoundTensor, bounds: Range | None = None) -> Saturation:
        with np.errstate(over="ignore"):
            steps = nearest(np.array(bounds or (-math.inf, math.inf), np.float32) / output.scale)
        codes = (steps + output.zero_point).clip(output.lowest, output.highest)
        return cls(output.zero_point, *codes.tolist())

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        return (steps + self.zero_point).clip(self.lowest, self.highest)


def exp_of_negative(values: np.ndarray, integer_bits: int) -> np.ndarray:
    """As Q0. A Taylor series about -1/8 covers the last quarter, and a factor each bit above."""
    quarter = 1 << (29 - integer_bits)
    rest = (values & (quarter - 1)) - quarter
    x = shifted_up(rest, integer_bits) + fixed(1 / 8)
    square = product(x, x)
    higher = shifted_down(product(square, square), 2) + product(square, x)
    series = x + shifted_down(product(higher, fixed(1 / 3)) + square, 1)
    result = fixed(math.exp(-1 / 8)) + product(series, fixed(math.exp(-1 / 8)))
    for bit in range(integer_bits + 2):
        factor = fixed(math.exp(-(2.0 ** (bit - 2))))
        result = np.where((rest - values) & (quarter << bit), product(result, factor), result)
    return np.where(values == 0, LARGEST, result)


def two_over_one_plus(values: np.ndarray) -> np.ndarray:
    """Of Q0 values from 0 to 1, as Q2, by three steps of Newton's method."""
    half = (values + LARGEST + 1) >> 1
    guess = fixed(48 / 17, 2) + product(half, fixed(-32 / 17, 2))
    for _ in range(3):
        guess = guess + shifted_up(product(guess, fixed(1, 2) - product(half, guess)), 2)
    return guess


def one_over_one_plus(values: np.ndarray) -> np.ndarray:
    return shifted_up(two_over_one_plus(values), 1)


def inverse_root(values: np.ndarray) -> Multiplier:
    """Of whole numbers, by five steps of Newton's method in Q3. Of zero, it is 1."""
    whole = np.maximum(values, 2)
    pairs = (leading_zeros(whole) - 1) // 2 - 1
    scaled = whole << 2 * np.maximum(pairs, 0) >> 2 * np.maximum(-pairs, 0)
    half, guess = shifted_down(scaled >> 1, 1), np.full_like(whole, fixed(1, 3))
    for _ in range(5):
        cube = shifted_up(product(product(guess, guess), guess), 6)
        guess = shifted_up(product(fixed(1.5, 3), guess) - product(half, cube), 3)
    mantissa = product(guess, fixed(math.sqrt(0.5))) << np.maximum(pairs - 11, 0)
    is_root = values > 1
    return Multiplier(np.where(is_root, mantissa, LARGEST), np.minimum(pairs - 11, 0) * is_root)


def interpolated(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """A function of 16-bit codes, from its values at 513 evenly spaced ones."""
    index, table = 256 + (codes >> 7), table.astype(np.int64)
    return table[index] + (((table[index + 1] - table[index]) * (codes & 127) + 64) >> 7)
