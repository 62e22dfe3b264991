"""Pools. Their output is quantized as their input is."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import (
    ENDS,
    Call,
    RowCall,
    accesses,
    range_fields,
)
from mpplanner.device.fixed_point import Saturation
from mpplanner.device.ops.reduction import Reduction, accumulation
from mpplanner.device.ops.windows import Window, as_pictures, finish_picture
from mpplanner.device.program import Kernel, Op, Range, UnsupportedError
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph import ops
from mpplanner.graph.layout import Shape, arranged, merged


@dataclass(frozen=True)
class Pool(Op):
    window: Window
    is_max: bool
    counts_pads: bool = False  # an average takes the padding for zeros; otherwise it leaves it out
    bounds: Range | None = None

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return "max_pool" if self.is_max else "avg_pool", self.window.attrs()

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> PoolKernel:
        saturation = replace(Saturation.of(output, self.bounds), zero_point=0)
        return PoolKernel(self, inputs[0], output.shape, saturation)


@dataclass(frozen=True, eq=False)
class PoolKernel(Kernel):
    op: Pool
    data: BoundTensor
    shape: Shape
    saturation: Saturation

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        if self.op.is_max:
            return self.saturation(self._over_cells(np.maximum, inputs[0], self.data.lowest))
        sums = self._over_cells(np.add, inputs[0], self.data.zero_point * self.op.counts_pads)
        counts = self._over_cells(np.add, np.ones_like(inputs[0][:1]), self.op.counts_pads)
        return self.saturation(np.sign(sums) * ((abs(sums) + counts // 2) // counts))

    def _over_cells(self, function: np.ufunc, pictures: np.ndarray, filler: int) -> np.ndarray:
        window = self.op.window
        return reduce(
            function, window.cells(window.padded(pictures, self.shape, filler), self.shape)
        )

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        name = ("max" if self.op.is_max else "avg") + "_pool" + "_8" * (output.bits == 8)
        fields = {
            **ENDS,
            "window": self.op.window.fields(self.data.shape, self.shape),
            "range": range_fields(self.saturation),
            "counts_pads": int(self.op.counts_pads),
            "zero_point": self.data.zero_point,
        }
        rows, columns = self.op.window.inside(self.data.shape, self.shape)
        runs = self.shape[0] * self.shape[3] * rows.sum()
        work = {
            f"{name}.output": output.size,
            f"{name}.cell": runs * columns.sum(),
            "pool.run": runs * len(columns),
            "pool.pixel": math.prod(self.shape[:3]),
            "pool.row": math.prod(self.shape[:2]),
            **accesses("load", 4, runs * columns.sum() * (output.bits == 4)),
        }
        return [Call(f"mp_{name}", fields, work)]

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        window, (_, height, width, _) = self.op.window, self.data.shape
        if (
            not self.op.is_max
            and window.extent == (height, width)
            and output.size == output.shape[3]
            and not any(window.before)
        ):
            return accumulation(self.data, None, 0, self.saturation)
        return RowCall(self.calls(inputs, output)[0], {0: window.reach(self.data.shape)})


def lower(builder: GraphLowering) -> None:
    window, node, graph = Window.of(builder, builder.attr("kernel")), builder.node, builder.graph
    if max(window.dilations) > 1 or any(graph.consumers[name] for name in node.outputs[1:]):
        raise UnsupportedError("a pool can have no dilation and give no indices")
    data, shape = as_pictures(builder)
    is_max, is_padded = node.op == "max_pool", any((*window.before, *window.after))
    counts_pads = not is_max and is_padded and bool(node.attrs.get("counts_pads"))
    _, *reached, _ = window.reached_pads(builder.operands[data].shape, shape)
    if counts_pads and any(x > after for (_, x), after in zip(reached, window.after, strict=True)):
        raise UnsupportedError("its last window reaches beyond its padding")
    op: Op = Pool(window, is_max, counts_pads)
    if not is_max and ops.is_global_pool(graph, node):  # that gives it a scale of its own
        op = Reduction((1, 2), is_mean=True)
    finish_picture(builder, builder.emit(op, [data], builder.result(shape)))


def reduce_max(builder: GraphLowering) -> None:
    """A pool over a picture whose height and width are the reduced axes."""
    view, reduced = builder.data, builder.attr("axes")
    axes = builder.axes_of(view)
    sides = arranged(view.shape, axes)
    inner = [at for at, axis in enumerate(axes) if axis in reduced and sides[at] > 1] or [0]
    if any(axes[at] not in reduced and sides[at] > 1 for at in range(inner[0], inner[-1] + 1)):
        axes = (*(axis for axis in axes if axis not in reduced), *reduced)
        sides, inner = arranged(view.shape, axes), [len(axes) - len(reduced), len(axes) - 1]
    shape = (1, *merged(sides, (inner[0], inner[-1] + 1)))
    extent: Shape = (1, shape[2])
    if len(sides) == 4 and 0 < inner[0] <= inner[-1] < 3:
        shape, extent = sides, tuple(sides[at] if at in inner else 1 for at in (1, 2))
    made = (shape[0], shape[1] // extent[0], shape[2] // extent[1], shape[3])
    data = builder.held(view, axes, shape)
    kept = tuple(1 if axis in reduced else length for axis, length in enumerate(view.shape))
    result = builder.emit(Pool(Window(extent), is_max=True), [data], builder.result(made))
    builder.finish(result, axes, kept)


RULES = {"max_pool": lower, "avg_pool": lower, "reduce_max": reduce_max}
