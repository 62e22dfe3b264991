"""Means and sums along axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import (
    ENDS,
    Call,
    RowCall,
    Walk,
    accesses,
    factor_fields,
    range_fields,
    strides_of,
)
from mpplanner.device.c.rows import Reach
from mpplanner.device.fixed_point import Multiplier, Saturation
from mpplanner.device.program import Kernel, Op
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph.layout import Shape, arranged


@dataclass(frozen=True)
class Reduction(Op):
    axes: Shape
    is_mean: bool

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return "mean" if self.is_mean else "sum", {}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> ReductionKernel:
        (data,), count = inputs, inputs[0].size // output.size
        factor = Multiplier.of(float(data.scale) / float(output.scale))
        if self.is_mean:
            bits = min(count.bit_length() - 1, 31 + int(factor.shift))
            factor = Multiplier((factor.mantissa << bits) // count, factor.shift - bits)
        return ReductionKernel(self.axes, data.zero_point * count, factor, Saturation.of(output))


@dataclass(frozen=True, eq=False)
class ReductionKernel(Kernel):
    axes: Shape
    zero_sum: int
    factor: Multiplier
    saturation: Saturation

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        sums = inputs[0].sum(tuple(axis + 1 for axis in self.axes)) - self.zero_sum
        return self.saturation(self.factor.times(sums.astype(np.int32).astype(np.int64)))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        walks = walks_of(inputs[0].shape, self.axes)
        fields = {
            **ENDS,
            "kept": walks[0].fields,
            "summed": walks[1].fields,
            "factor": factor_fields(self.factor),
            "range": range_fields(self.saturation),
            "zero_sum": self.zero_sum,
        }
        work = {
            f"reduce.code_{inputs[0].bits}": inputs[0].size,
            "reduce.output": output.size,
            "reduce.run": output.size * (walks[1].rows - 1) + walks[0].rows,
        }
        return [Call("mp_reduce", fields, work)]

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        if output.size != inputs[0].shape[3] or 3 in self.axes:
            return None
        return accumulation(inputs[0], self.factor, self.zero_sum, self.saturation)


def walks_of(shape: Shape, axes: Shape) -> list[Walk]:
    """Over the axes that are kept, and over those that are reduced."""
    walks = []
    for is_reduced in (False, True):
        lengths = [n if (axis in axes) == is_reduced else 1 for axis, n in enumerate(shape)]
        walks.append(Walk.of(lengths, strides_of(shape), strides_of(shape)))
    return walks


def accumulation(
    data: BoundTensor, factor: Multiplier | None, zero_sum: int, saturation: Saturation
) -> RowCall:
    """Each channel's sum over a picture, times the factor. Without one, the codes' average."""
    _, height, width, depth = data.shape
    fields = {
        **ENDS,
        "factor": factor_fields(factor or Multiplier.of(0)),
        "range": range_fields(saturation),
        "divisor": 0 if factor else height * width,
        "zero_sum": zero_sum,
        "height": height,
        "width": width,
        "depth": depth,
    }
    work = {
        "accumulate.code_8" if data.bits == 8 else "accumulate.code": data.size,
        **accesses("load", data.bits, data.size * (data.bits != 8)),
        "accumulate.channel": height * depth,
        "reduce.output": depth,
    }
    return RowCall(Call("mp_accumulate", fields, work), {0: Reach("", height)}, 4 * depth)


def lower(builder: GraphLowering) -> None:
    view, reduced = builder.data, builder.attr("axes")
    axes = builder.axes_of(view)
    kept = tuple(1 if axis in reduced else length for axis, length in enumerate(view.shape))
    along = tuple(at for at, axis in enumerate(axes) if axis is None or axis in reduced)
    op, data = Reduction(along, builder.node.op == "mean"), builder.held(view, axes)
    builder.finish(builder.emit(op, [data], builder.result(arranged(kept, axes))), axes, kept)


RULES = dict.fromkeys(("mean", "sum"), lower)
