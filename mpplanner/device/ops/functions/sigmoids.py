"""The logistic function, tanh and SiLU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from mpplanner.device import fixed_point
from mpplanner.device.c.calls import (
    Call,
    FlashArray,
)
from mpplanner.device.fixed_point import Multiplier, fixed, shifted_down, shifted_up
from mpplanner.device.ops.pointwise import Function
from mpplanner.device.ops.rescaling import each_code
from mpplanner.device.program import Kernel
from mpplanner.device.tensors import BoundTensor

_FINEST_INPUT = 2**-27


def _logistic(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


@dataclass(frozen=True, eq=False)
class _Narrow(Kernel):
    """For 8 bits, from the exponential of the input as Q4."""

    zero_point: int
    factor: Multiplier
    is_tanh: bool

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        steps, reach = inputs[0] - self.zero_point, (15 << 27) >> int(self.factor.shift)
        x = self.factor.times(np.where(abs(steps) < reach, steps, 0))
        power = fixed_point.exp_of_negative(-abs(x), 4 + self.is_tanh)
        if self.is_tanh:
            size = shifted_up(fixed_point.two_over_one_plus(power) - fixed(1, 2), 2)
            codes = shifted_down(np.sign(x) * size, 24)
        else:
            upper = fixed_point.one_over_one_plus(power)
            share = np.select([x > 0, x < 0], [upper, fixed_point.LARGEST - upper], fixed(0.5))
            codes = shifted_down(share, 23) - 128
        return np.select([steps <= -reach, steps >= reach], [-128, 127], codes.clip(-128, 127))


@cache
def logistic_table() -> np.ndarray:
    """At steps of 1/24. Each entry is raised by half of what a chord loses beside it."""
    knots, left, right = (2**16 * _logistic((np.arange(256) + x) / 24) for x in (0, -0.5, 0.5))
    return np.append(np.round(knots + (knots - (left + right) / 2) / 2)[:-1], 2**16 - 1).astype(int)


@dataclass(frozen=True, eq=False)
class WideSigmoid(Kernel):
    """For 16 bits. Both functions read one table, tanh at twice the pace."""

    factor: int
    shift: int
    is_tanh: bool

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        x = (inputs[0] * self.factor + ((1 << self.shift) >> 1)).astype(np.int32) >> self.shift
        bits, table = 9 - self.is_tanh, logistic_table()
        index, part = np.divmod(abs(x.astype(np.int64)), 1 << bits)
        low, high = table[index.clip(0, 254)], table[index.clip(0, 254) + 1]
        top = 0xFFFF << 8 if self.is_tanh else 0x7FFF << 10
        value = np.where(index < 255, (low << bits) + part * (high - low), top)
        if self.is_tanh:
            return np.where(x >= 0, value - 2**23 + 128, 2**23 - value + 127) >> 8
        return np.where(x >= 0, value + 512, 2**25 - value + 511) >> 10

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        own = {"table": FlashArray.of(logistic_table(), "uint16", is_common=True), **vars(self)}
        return each_code("wide_sigmoid", own, output)


def _kernel(is_tanh: bool, data: BoundTensor, output: BoundTensor) -> Kernel:
    scale = float(data.scale)
    if data.bits == 8:
        return _Narrow(data.zero_point, Multiplier.of(scale * 2**27), is_tanh)
    for power in range(1 + is_tanh):  # a scale that is nearly such a power of two counts as it
        if abs(math.log2(scale) + 12 - power) < 1e-3:
            return WideSigmoid(3 << power, 0, is_tanh)
    shift = next((n for n in range(31) if scale * 3 * 2 ** (12 + n) > 32767 / 2), 31)
    return WideSigmoid(int(scale * 3 * 2 ** (12 + shift)), shift, is_tanh)


FUNCTIONS = (
    Function("sigmoid", _logistic, (), "LOGISTIC", partial(_kernel, False), (0, 1), _FINEST_INPUT),
    # An LSTM's cell state has a range far wider than the bend.
    Function(
        "tanh", np.tanh, (), "TANH", partial(_kernel, True), (-1, 1), _FINEST_INPUT, is_steep=True
    ),
    Function("silu", lambda x: x * _logistic(x)),
)
