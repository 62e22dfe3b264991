"""A coded layer's bias, multiplier and shift for each channel, in few bits. See `coded.c`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mpplanner.device.fixed_point import Multiplier, shifted_down

_MANTISSA_DROPPED = 21  # bits, so a factor is off by 0.1% at most
_LEAST_DOWN, _MOST_DOWN = -7, 24  # of a shift to the right
_BIAS_BITS = 13  # and a sign
_FINEST_BIAS = 12  # bits below one step of the output
_MOST_EXPONENT = 15
_MOST_BIAS = 2**30


def rounded(bias: np.ndarray, factors: Multiplier) -> tuple[np.ndarray, Multiplier]:
    """The nearest that a word holds.

    A channel whose factor is beyond them all keeps its bias's share of the output. Its weights then
    hardly count, or saturate it either way.
    """
    is_zero = factors.mantissa == 0
    steps = shifted_down(np.where(is_zero, 2**30, factors.mantissa), _MANTISSA_DROPPED)
    carries = steps >> (31 - _MANTISSA_DROPPED)
    wanted = np.where(is_zero, 32, -factors.shift - carries)
    down = wanted.clip(_LEAST_DOWN, _MOST_DOWN)
    bias = np.round(np.ldexp(bias, down - wanted)).clip(-_MOST_BIAS, _MOST_BIAS).astype(np.int64)
    up = _exponents(bias, down)
    fields = shifted_down(bias, up).clip(1 - 2**_BIAS_BITS, 2**_BIAS_BITS - 1)
    return fields << up, Multiplier(steps >> carries << _MANTISSA_DROPPED, -down)


def words(bias: np.ndarray, factors: Multiplier) -> np.ndarray:
    """Of what is `rounded`."""
    down = -factors.shift
    up, mantissa = _exponents(bias, down), factors.mantissa >> _MANTISSA_DROPPED & 511
    exponent = up - (down - _FINEST_BIAS).clip(0)
    return (bias >> up << 18 | exponent << 14 | (down - _LEAST_DOWN) << 9 | mantissa) % 2**32


def _exponents(bias: np.ndarray, down: np.ndarray) -> np.ndarray:
    least = (down - _FINEST_BIAS).clip(0)
    return (np.frexp(bias)[1] - _BIAS_BITS).clip(least, least + _MOST_EXPONENT)


def field_widths(columns: np.ndarray) -> list[int]:
    return [int(np.ptp(column)).bit_length() for column in columns]


def field_words(widths: Sequence[int], channels: int) -> int:
    return 2 + len(widths) + -(-sum(widths) * channels // 32)


def fields(columns: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """As words. Each column has a signed number of 32 bits for each channel."""
    least = columns.min(1)
    added = (columns - least[:, None]).T[..., None] >> np.arange(32) & 1
    assert all(np.ptp(x) < 2**bits for x, bits in zip(columns, widths, strict=True))
    data = np.packbits(added[:, np.arange(32) < np.array(widths)[:, None]], bitorder="little")
    head = [len(widths) - 1, int.from_bytes(bytes(widths), "little"), *(least % 2**32)]
    return np.concatenate([head, np.pad(data, (0, -len(data) % 4)).view("<u4")])
