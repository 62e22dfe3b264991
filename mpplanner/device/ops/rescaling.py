"""Changing a tensor's scale or width, and the kernels that functions of one value share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpplanner.device.c.calls import (
    ENDS,
    Call,
    Fields,
    FlashArray,
    accesses,
    factor_fields,
    range_fields,
)
from mpplanner.device.fixed_point import (
    Multiplier,
    Saturation,
    interpolated,
    leading_zeros,
    nearest,
)
from mpplanner.device.ops.elementwise import ElementwiseKernel
from mpplanner.device.program import Kernel, Op
from mpplanner.device.tensors import BoundTensor


@dataclass(frozen=True)
class Quantize(Op):
    """The same values on the output's scale. Either side may be in float."""

    kind = "quantize"

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> Kernel:
        (data,) = inputs
        if data.is_float or output.is_float:
            return FloatConversion(data, output)
        factor = Multiplier.of(float(data.scale) / float(output.scale))
        kernel = TwoSlopes(data.zero_point, factor, factor, Saturation.of(output))
        return kernel if output.bits > 16 else tabulated(kernel, data)


@dataclass(frozen=True)
class Cast(Op, Kernel):
    """Between plain int32 and float32, towards zero."""

    kind = "cast"

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> Kernel:
        return self

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        (values,) = inputs
        return np.fmin(np.fmax(values, -2e9), 2e9) if values.dtype.kind == "f" else values

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        return each_code("cast", {"to_float": int(output.is_float)}, output)


@dataclass(frozen=True, eq=False)
class FloatConversion(Kernel):
    data: BoundTensor
    output: BoundTensor

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        return quantized(self.data.real(inputs[0]), self.output)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        coded, name = (self.output, "quantize") if self.data.is_float else (self.data, "dequantize")
        if coded.is_float:
            return super().calls(inputs, output)
        own = {"range": range_fields(Saturation.of(coded)), "scale": float(coded.scale)}
        return each_code(name, own, output)


def quantized(real: np.ndarray, output: BoundTensor) -> np.ndarray:
    if output.is_float:
        return real
    with np.errstate(all="ignore"):
        return Saturation.of(output)(nearest(np.nan_to_num(real / output.scale)))


@dataclass(frozen=True, eq=False)
class TwoSlopes(Kernel):
    """One factor above zero, and another below, whose product may change its sign."""

    zero_point: int
    above: Multiplier
    below: Multiplier
    saturation: Saturation
    mirrors: bool = False

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        steps = inputs[0] - self.zero_point
        below = self.below.times(-steps if self.mirrors else steps)
        return self.saturation(np.where(steps >= 0, self.above.times(steps), below))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        own = {
            "above": factor_fields(self.above),
            "below": factor_fields(self.below),
            "range": range_fields(self.saturation),
            "zero_point": self.zero_point,
            "sign": -1 if self.mirrors else 1,
        }
        (call,) = each_code("two_slopes", own, output)
        if output.bits <= 16:
            return [call]
        if inputs[0].dtype == "uint8":
            return super().calls(inputs, output)
        return [replace(call, kernel="mp_quantize_words")]


@dataclass(frozen=True, eq=False)
class Lookup(ElementwiseKernel):
    """The output for each code of the input, from the lowest."""

    table: np.ndarray
    lowest: int

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        return self.table[inputs[0] - self.lowest]

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        table = np.roll(self.table, self.lowest)  # by the code's own bits
        if inputs[0].bits == output.bits == 8:
            return each_code("look_up_8", {"table": FlashArray.of(table, "int8")}, output)
        return _look_up("look_up.code", table, inputs[0], output)


@dataclass(frozen=True, eq=False)
class InterpolatedLookup(ElementwiseKernel):
    """For a 16-bit input."""

    table: np.ndarray

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        return interpolated(self.table, inputs[0])

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        return _look_up("interpolate.code", self.table, inputs[0], output)


@dataclass(frozen=True, eq=False)
class OctaveLookup(Kernel):
    """For a 16-bit input. Its knots, a row for each sign, lie ever closer towards zero."""

    table: np.ndarray

    @classmethod
    def of(cls, exact: Kernel) -> OctaveLookup:
        octaves = np.arange(32, 64) << np.arange(1, 10)[:, None]
        knots = np.concatenate([np.arange(64), octaves.ravel(), [2**15]])
        return cls(exact.run(np.stack([knots, -knots])))

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        sizes, rows = np.minimum(abs(inputs[0]), 2**15 - 1), (inputs[0] < 0).astype(int)
        shifts = np.maximum(26 - leading_zeros(sizes), 0)
        low, high = (self.table[rows, 32 * shifts + (sizes >> shifts) + x] for x in (0, 1))
        return np.asarray(low + (((high - low) * (sizes % 2**shifts) + 2**shifts // 2) >> shifts))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        return each_code("look_up_octaves", {"table": FlashArray.of(self.table, "int16")}, output)


def each_code(name: str, own: Fields, output: BoundTensor) -> list[Call]:
    return [
        Call(f"mp_{name}", {**ENDS, **own, "count": output.size}, {f"{name}.code": output.size})
    ]


def _look_up(work: str, table: np.ndarray, data: BoundTensor, output: BoundTensor) -> list[Call]:
    (call,), count = (
        each_code("look_up", {"table": FlashArray.of(table, "int16")}, output),
        data.size,
    )
    moved = accesses("load", data.bits, count) | accesses("store", output.bits, count)
    return [replace(call, work={work: count, **moved})]


def tabulated(kernel: Kernel, data: BoundTensor) -> Kernel:
    """As a table, if the input has few enough codes."""
    if data.bits > 8:
        return kernel
    return Lookup(kernel.run(np.arange(data.lowest, data.highest + 1)), data.lowest)
