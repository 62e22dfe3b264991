"""The size of a kernel under Rice coding with runs of zeros, from a histogram of its values.

One set of coding parameters serves the whole kernel here. A real coder adapts them as it goes,
but pays for headers; a target's margin covers those.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpplanner.hardware.choices import is_coded

_MOST_SAMPLED = 1 << 20
_PALETTE = 32  # so few distinct values are coded by their rank
_LONGEST_RUN_STEP = 3  # one bit stands for at most 2 ** 3 zeros
_ZERO_RUN_RATIO = 4  # runs are coded when zero is this much commoner than any other value
_NEGLIGIBLE_STEP = 5e-31  # below the finest scale that a plan gives a channel


def coded_bits(codes: np.ndarray, elements: int, stored: int, doubt: float = 1) -> float:
    """Bits for `elements` values distributed like `codes`, padded with zeros up to `stored`.

    Within a factor `doubt` of where runs begin to be coded, the dearer coding counts.
    """
    codes = codes.astype(np.int64).ravel()
    counts = np.bincount(2 * np.abs(codes) - (codes < 0), minlength=2) * (elements / codes.size)
    counts[0] += stored - elements
    zeros, others = counts[0], counts[1:]
    threshold = _ZERO_RUN_RATIO * others.max()
    runs = min(zeros / 2**k + others.sum() * (k + 1) for k in range(_LONGEST_RUN_STEP + 1))
    return max(
        _value_bits(counts) if zeros <= threshold * doubt else 0,
        float(_value_bits(others) + runs) if zeros > threshold / doubt else 0,
    )


def _value_bits(counts: np.ndarray) -> float:
    """The cheapest of the Rice codes and a fixed width."""
    index = np.arange(len(counts))
    rice = min(float(counts @ ((index >> k) + 1 + k)) for k in range(6))
    distinct = np.count_nonzero(counts)
    symbols = distinct if distinct <= _PALETTE else len(counts)
    return min(rice, float(counts.sum()) * math.ceil(math.log2(max(2, symbols))))


def likely_bits(values: np.ndarray, out_axis: int | None, bits: int, stored: int) -> float:
    """At least as many bits as the codes that a plan gives a float kernel are likely to take."""
    rows = _rows(values, out_axis)[:: -(-values.size // _MOST_SAMPLED)]
    codes = _roundings(rows, bits, bits < 8 or out_axis is None, 0.8)
    return max(coded_bits(each, values.size, stored, doubt=2) for each in codes)


def likely_codes(values: np.ndarray, out_axis: int | None, bits: Any) -> np.ndarray:
    """Codes that compress about as well as those that a plan gives a float kernel, or worse."""
    if is_coded(bits):
        return _codes_at_rate(values, bits)
    roundings = _roundings(_rows(values, out_axis), bits, bits < 8 or out_axis is None, 0.9)
    codes = max(roundings, key=lambda each: coded_bits(each, values.size, values.size))
    if out_axis is None:
        return codes.reshape(values.shape)
    return np.moveaxis(codes.reshape(np.moveaxis(values, out_axis, 0).shape), 0, out_axis)


def _codes_at_rate(values: np.ndarray, rate: float) -> np.ndarray:
    """On the finest of some even steps at which they take no more than `rate` bits each."""
    sample = values.ravel()[:: 1 + 2 * (values.size // 2**14)]
    for step in (float(np.abs(values).max()) or 1) * np.geomspace(1 / 127, 2, 64):
        if coded_bits(np.round(sample / step), sample.size, sample.size) <= rate * sample.size:
            break
    return np.round(values / step)


def _rows(values: np.ndarray, out_axis: int | None) -> np.ndarray:
    """One row for each scale."""
    rows = values.reshape(1, -1) if out_axis is None else np.moveaxis(values, out_axis, 0)
    return rows.reshape(len(rows), -1)


def _roundings(
    rows: np.ndarray, bits: int, is_compensated: bool, clip: float
) -> Iterator[np.ndarray]:
    """A plan may keep a channel's whole range or clip it, and its error compensation moves values
    by about a step, but not exact zeros. A channel of next to nothing becomes zeros."""
    rows = np.nan_to_num(rows.astype(np.float32))
    top, largest = 2 ** (bits - 1) - 1, np.abs(rows).max(axis=1, keepdims=True)
    is_live = largest > top * _NEGLIGIBLE_STEP
    steps = rows * is_live * (top / np.where(is_live, largest, 1))
    moves = np.random.default_rng(0).uniform(-1, 1, rows.shape) * ((steps != 0) & is_compensated)
    for share in (1, clip * _best_share(steps, top)):
        yield np.round(steps / share + moves).clip(-top, top)


def _best_share(steps: np.ndarray, top: int) -> float:
    """The share of the range whose grid has the least squared error."""
    sample = steps.ravel()[:: 1 + 2 * (steps.size // 2**14)]
    shares = np.geomspace(1, 0.05, 16, dtype=np.float32)[:, None]
    errors = np.square(np.round(sample / shares).clip(-top, top) * shares - sample).sum(axis=1)
    return float(shares[errors.argmin(), 0])
