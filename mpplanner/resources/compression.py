"""The size of a kernel under Rice coding with runs of zeros, from a histogram of its values.

One set of coding parameters serves the whole kernel here. A real coder adapts them as it goes,
but pays for headers; a target's margin covers those.
"""

from __future__ import annotations

import math

import numpy as np

MOST_SAMPLED = 1 << 20
PALETTE = 32  # so few distinct values are coded by their rank
LONGEST_RUN_STEP = 3  # one bit stands for at most 2 ** 3 zeros
ZERO_RUN_RATIO = 4  # runs are coded when zero is this much commoner than any other value


def coded_bits(codes: np.ndarray, elements: int, stored: int) -> float:
    """Bits for `elements` values distributed like `codes`, padded with zeros up to `stored`."""
    codes = codes.astype(np.int64).ravel()
    counts = np.bincount(2 * np.abs(codes) - (codes < 0), minlength=2) * (elements / codes.size)
    counts[0] += stored - elements
    zeros, others = counts[0], counts[1:]
    if zeros <= ZERO_RUN_RATIO * others.max():
        return _value_bits(counts)
    runs = min(zeros / 2**k + others.sum() * (k + 1) for k in range(LONGEST_RUN_STEP + 1))
    return float(_value_bits(others) + runs)


def _value_bits(counts: np.ndarray) -> float:
    """The cheapest of the Rice codes and a fixed width."""
    index = np.arange(len(counts))
    rice = min(float(counts @ ((index >> k) + 1 + k)) for k in range(6))
    distinct = np.count_nonzero(counts)
    symbols = distinct if distinct <= PALETTE else len(counts)
    return min(rice, float(counts.sum()) * math.ceil(math.log2(max(2, symbols))))


def likely_codes(values: np.ndarray, out_axis: int | None, bits: int) -> np.ndarray:
    """Codes at least as spread out as those that a plan gives a float kernel.

    A plan clips each channel's range, and its error compensation moves values by about a step,
    exact zeros among them.
    """
    rows = values.reshape(1, -1) if out_axis is None else np.moveaxis(values, out_axis, 0)
    rows = rows[:: -(-values.size // MOST_SAMPLED)]
    rows = np.nan_to_num(rows.reshape(len(rows), -1).astype(np.float32))
    top = 2 ** (bits - 1) - 1
    clipped = np.abs(rows).max(axis=1, keepdims=True) * (0.8 if bits >= 8 else 0.5)
    steps = rows / np.maximum(clipped, np.finfo(np.float32).tiny) * top
    steps += np.random.default_rng(0).uniform(-1, 1, rows.shape)
    return np.clip(np.round(steps), -top, top)
