"""Ops on two tensors that broadcast against each other, element by element."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpplanner.device.c.calls import (
    Buffer,
    Call,
    Fields,
    Routine,
    Walk,
    accesses,
    factor_fields,
    range_fields,
    strides_of,
)
from mpplanner.device.fixed_point import Multiplier, Saturation
from mpplanner.device.ops.elementwise import ElementwiseKernel
from mpplanner.device.program import Kernel, Op, Range
from mpplanner.device.tensors import BoundTensor


@dataclass(frozen=True)
class Add(Op):
    """Both inputs are brought to a scale far finer than either, and the sum to the output's."""

    subtracts: bool = False
    bounds: Range | None = None

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return "sub" if self.subtracts else "add", {}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> AddKernel:
        left, right, made = (float(tensor.scale) for tensor in (*inputs, output))
        common, headroom = 2 * max(left, right), 15 if max(x.bits for x in inputs) > 8 else 20
        factors = (left / common, right / common, common / (2**headroom * made))
        zero_points = inputs[0].zero_point, inputs[1].zero_point
        saturation = Saturation.of(output, self.bounds)
        return AddKernel(
            zero_points, headroom, tuple(map(Multiplier.of, factors)), self.subtracts, saturation
        )


@dataclass(frozen=True, eq=False)
class AddKernel(ElementwiseKernel):
    zero_points: tuple[int, int]
    headroom: int
    factors: tuple[Multiplier, ...]  # of the two inputs, and of their sum
    subtracts: bool
    saturation: Saturation

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        parts = zip(aligned(inputs), self.zero_points, self.factors, strict=False)
        left, right = (factor.times((x - zero) << self.headroom) for x, zero, factor in parts)
        total = left - right if self.subtracts else left + right
        return self.saturation(self.factors[2].times(total))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        """The input with the coarser scale goes first."""
        left, right = (1, 0) if inputs[1].scale > inputs[0].scale else (0, 1)
        signs = (1, -1 if self.subtracts else 1)
        own = {
            "left_factor": factor_fields(self.factors[left]),
            "right_factor": factor_fields(self.factors[right]),
            "factor": factor_fields(self.factors[2]),
            "left_zero": self.zero_points[left],
            "right_zero": self.zero_points[right],
            "headroom": self.headroom,
            "left_sign": signs[left],
            "sign": signs[right],
        }
        is_even = broadcast_walk(inputs, output).axes[0][1:] == (1, 1)
        name = "add_8" if is_even and _are_narrow(*inputs, output) else "add"
        return _broadcast(name, own, inputs, output, self.saturation, (left, right))


@dataclass(frozen=True)
class SquaredDifference(Op):
    kind = "elementwise"

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> SquaredDifferenceKernel:
        left, right, made = (float(tensor.scale) for tensor in (*inputs, output))
        common, headroom = 2 * max(left, right), 0 if output.bits > 8 else 7
        factors = (left / common, right / common, common**2 / (4**headroom * made))
        zero_points = inputs[0].zero_point, inputs[1].zero_point
        return SquaredDifferenceKernel(
            zero_points, headroom, tuple(map(Multiplier.of, factors)), Saturation.of(output)
        )


@dataclass(frozen=True, eq=False)
class SquaredDifferenceKernel(ElementwiseKernel):
    zero_points: tuple[int, int]
    headroom: int
    factors: tuple[Multiplier, ...]  # of the two inputs, and of the square
    saturation: Saturation

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        parts = zip(aligned(inputs), self.zero_points, self.factors, strict=False)
        left, right = (factor.times((x - zero) << self.headroom) for x, zero, factor in parts)
        return self.saturation(self.factors[2].times(np.square(left - right)))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        names = ("left_factor", "right_factor", "factor", "left_zero", "right_zero", "headroom")
        values = (*map(factor_fields, self.factors), *self.zero_points, self.headroom)
        own = dict(zip(names, values, strict=True))
        return _broadcast("squared_difference", own, inputs, output, self.saturation)


@dataclass(frozen=True)
class Multiply(Op):
    kind = "mul"
    bounds: Range | None = None

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> ProductKernel:
        left, right = inputs
        factor = Multiplier.of(float(left.scale) * float(right.scale) / float(output.scale))
        zero_points = left.zero_point, right.zero_point
        return ProductKernel(zero_points, factor, Saturation.of(output, self.bounds))


@dataclass(frozen=True)
class Prelu(Op):
    """The second input holds the slopes."""

    kind = "prelu"

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> ProductKernel:
        product = Multiply().bind(inputs, output)
        above = Multiplier.of(float(inputs[0].scale) / float(output.scale))
        return ProductKernel(product.zero_points, product.factor, product.saturation, above)


@dataclass(frozen=True, eq=False)
class ProductKernel(ElementwiseKernel):
    zero_points: tuple[int, int]
    factor: Multiplier
    saturation: Saturation
    above: Multiplier | None = None  # takes the place of the second input where the first is >= 0

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        left, right = map(np.subtract, aligned(inputs), self.zero_points)
        steps = self.factor.times(left * right)
        if self.above:
            steps = np.where(left >= 0, self.above.times(left), steps)
        return self.saturation(steps)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        own = dict(zip(("left_zero", "right_zero"), self.zero_points, strict=True))
        factors = {"factor": self.factor, "left_factor": self.above or self.factor}
        name = "prelu" if self.above else "multiply" + "_8" * _are_narrow(*inputs, output)
        fields = {**own, **{key: factor_fields(factor) for key, factor in factors.items()}}
        return _broadcast(name, fields, inputs, output, self.saturation)


@dataclass(frozen=True)
class Extremum(Op, ElementwiseKernel):
    """Both inputs are quantized as the output is."""

    is_max: bool

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return "maximum" if self.is_max else "minimum", {}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> Kernel:
        return self

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        return (np.maximum if self.is_max else np.minimum)(*aligned(inputs))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        unchanged = Saturation(0, output.lowest, output.highest)
        return _broadcast("extremum", {"sign": 1 if self.is_max else -1}, inputs, output, unchanged)


def aligned(stacks: Sequence[np.ndarray]) -> list[np.ndarray]:
    """With axes added behind that of the samples, so that they broadcast."""
    rank = max(stack.ndim for stack in stacks)
    return [np.expand_dims(x, tuple(range(1, 1 + rank - x.ndim))) for x in stacks]


def _are_narrow(*tensors: BoundTensor) -> bool:
    return all(tensor.bits == 8 for tensor in tensors)


def broadcast_walk(inputs: Sequence[BoundTensor], output: BoundTensor) -> Walk:
    shapes = (((1,) * len(output.shape) + x.shape)[len(x.shape) :] for x in inputs)
    strides = ([step * (n > 1) for n, step in zip(x, strides_of(x), strict=True)] for x in shapes)
    return Walk.of(output.shape, *strides)


def _broadcast(
    name: str,
    own: Fields,
    inputs: Sequence[BoundTensor],
    output: BoundTensor,
    saturation: Saturation,
    slots: tuple[int, int] = (0, 1),
) -> list[Call]:
    walk = broadcast_walk([inputs[slot] for slot in slots], output)
    fields = {
        "left": Buffer(slots[0]),
        "right": Buffer(slots[1]),
        "out": Buffer(),
        "walk": walk.fields,
        "row": Routine(f"mp_{name}"),
        **dict.fromkeys(("left_factor", "right_factor", "factor"), factor_fields(Multiplier.of(0))),
        "range": range_fields(saturation),
        **dict.fromkeys(("left_zero", "right_zero", "headroom", "left_sign", "sign"), 0),
        **own,
    }
    work = Counter({**walk.work, "broadcast.row": walk.rows, f"{name}.code": output.size})
    for verb, tensor in (("load", inputs[0]), ("load", inputs[1]), ("store", output)):
        work.update(accesses(verb, tensor.bits, output.size * (not name.endswith("_8"))))
    if name == "add_8" and saturation.highest - saturation.lowest < 255:
        work["clamp.code"] = output.size
    return [Call("mp_broadcast", fields, work)]
