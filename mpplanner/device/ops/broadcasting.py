"""Lowering to the ops of `arithmetic`, whose operands must lie in one order of axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from mpplanner.device.builder import FEW_AXES, GraphLowering, bounds_of
from mpplanner.device.ops.arithmetic import Add, Extremum, Multiply, Prelu
from mpplanner.device.ops.depthwise import Gain
from mpplanner.device.program import Op, UnsupportedError
from mpplanner.device.tensors import Bias, Constant, WeightOperand
from mpplanner.graph import algebra
from mpplanner.graph.layout import Axes, Shape, View, arranged, held_axes, merged
from mpplanner.graph.model import Node


def clamp_output(builder: GraphLowering, node: Node) -> None:
    """Apply an activation's bounds to the output, which has its scale already."""
    bounds = bounds_of(node)
    if bounds is None:
        raise UnsupportedError(f"it cannot be joined with {node.source_op or node.op}")
    view = builder.views[builder.output]
    data, shape = view.buffer, builder.operands[view.buffer].shape
    if len(shape) > FEW_AXES:
        data = builder.reshaped(data, (math.prod(shape),))
    for is_max, bound in zip((True, False), bounds, strict=True):
        if math.isfinite(bound):
            number = builder.number(bound, data, shares_scale=True)
            data = builder.apply(Extremum(is_max), data, number)
    builder.views[builder.output] = replace(view, buffer=data)


def constant(
    builder: GraphLowering,
    name: str,
    shape: Shape,
    axes: Axes,
    starts: Shape | None = None,
    **kind: Any,
) -> str:
    """A graph's constant, seen as `shape`, in the order of a buffer and with its merged axes."""

    def arrange(values: np.ndarray) -> np.ndarray:
        return values.reshape(shape).transpose(held_axes(axes))

    operand = Constant(held_shape(shape, axes, starts), name, arrange, **kind)
    return builder.add(name, operand, own_name=not operand.shares_scale)


def widened(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def held_shape(shape: Shape, axes: Axes, starts: Shape | None) -> Shape:
    return arranged(shape, axes) if starts is None else merged(arranged(shape, axes), starts)


def merging(builder: GraphLowering, shapes: Iterable[Shape], axes: Axes) -> Shape | None:
    """For a kernel of few axes: those at which operands start to be broadcast in another way."""
    if len(axes) <= FEW_AXES and not builder.needs("merged_axes"):
        return None
    columns = zip(*(arranged(shape, axes) for shape in shapes), strict=True)
    spread = [(at, [n == 1 for n in each]) for at, each in enumerate(columns) if max(each) > 1]
    starts = tuple(at for (_, before), (at, own) in itertools.pairwise(spread) if own != before)
    if len(starts) >= FEW_AXES:
        raise UnsupportedError(f"its operands are broadcast along more than {FEW_AXES} axes")
    return starts


def is_integer(builder: GraphLowering) -> bool:
    """Whether an integer op does the node's arithmetic. Few divisions have one."""
    names = algebra.operands(builder.node)
    if len(names) != 2 or builder.node.op != "div":
        return len(names) == 2
    if not isinstance(divisor := names[1], str):
        return True
    is_number = builder.graph.is_constant(divisor) and math.prod(builder.shape(divisor)) == 1
    return is_number or _divides_channels(builder, *names)


def binary(builder: GraphLowering) -> None:
    """Every operand takes the order of axes that the largest one has."""
    node, shape = builder.node, builder.shape(builder.output)
    names: list[Any] = algebra.operands(node)
    views = {
        name: builder.view(name).reshaped(widened(builder.shape(name), len(shape)))
        for name in builder.graph.variable_inputs(node)
    }
    if node.op == "div" and _divides_channels(builder, *names):
        return _as_gain(builder, views[names[0]], names[1])
    axes = builder.axes_of(max(views.values(), key=lambda view: math.prod(view.shape)))
    selects = node.op in ("maximum", "minimum")
    shapes = {n: widened(builder.shape(n), len(shape)) for n in names if isinstance(n, str)}
    starts = merging(builder, shapes.values(), axes) if selects else None
    buffers = {
        n: builder.held(v, axes, held_shape(v.shape, axes, starts)) for n, v in views.items()
    }
    beside = next(iter(buffers.values()))

    def operand(name: Any) -> str:
        if not isinstance(name, str):
            return builder.number(float(name), beside, selects)
        return buffers.get(name) or constant(
            builder, name, shapes[name], axes, starts, beside=beside, shares_scale=selects
        )

    inputs = [operand(name) for name in names]
    if node.op == "div":
        divisor = builder.operands[inputs[1]]
        assert isinstance(divisor, Constant)
        builder.operands[inputs[1]] = replace(divisor, arrange=np.reciprocal)
    result = builder.result(held_shape(shape, axes, starts))
    builder.finish(builder.emit(_op(builder), inputs, result), axes)


def _op(builder: GraphLowering) -> Op:
    name = builder.node.op
    if name in ("maximum", "minimum"):
        return Extremum(name == "maximum")
    bounds = builder.take_activation()
    return Add(name == "sub", bounds) if name in ("add", "sub") else Multiply(bounds)


def _divides_channels(builder: GraphLowering, data: Any, divisor: Any) -> bool:
    if not isinstance(divisor, str) or not builder.graph.is_constant(divisor):
        return False
    shape = builder.shape(builder.output)
    return (
        sum(length > 1 for length in builder.shape(divisor)) == 1
        and len(shape) <= FEW_AXES
        and widened(builder.shape(data), len(shape)) == shape
        and len(builder.graph.consumers[divisor]) == 1
    )


def _as_gain(builder: GraphLowering, view: View, divisor: str) -> None:
    """Its scales hold each reciprocal exactly."""
    rank, shape = len(view.shape), widened(builder.shape(divisor), len(view.shape))
    along = [axis for axis, length in enumerate(shape) if length > 1]
    axes = (*(None,) * (FEW_AXES - rank), *(a for a in range(rank) if a not in along), *along)
    data, channels = builder.held(view, axes), shape[along[0]]
    gains = WeightOperand((1, 1, 1, channels), divisor, _reciprocals, 3, is_gain=True)
    weights = builder.add(divisor, gains, own_name=True)
    bias = builder.add(f"{weights} (bias)", Bias((channels,), "", data, weights))
    op = Gain(channels, bounds=builder.take_activation())
    builder.finish(builder.apply(op, data, weights, bias), axes)


def _reciprocals(values: np.ndarray) -> np.ndarray:
    """A divisor may have been rounded to zero, in a plan that measurement then turns down."""
    return np.divide(1, values, np.zeros_like(values), where=values != 0).reshape(1, 1, 1, -1)


def prelu(builder: GraphLowering) -> None:
    view, slopes = builder.data, builder.node.inputs[1]
    if not builder.graph.is_constant(slopes):
        raise UnsupportedError("its slopes are computed at run time")
    rank, axes = len(view.shape), builder.axes_of(view)
    trailing = (1,) * (rank - 1 - builder.node.attrs.get("axis", rank))
    shape = widened(builder.shape(slopes) + trailing, rank)
    starts = merging(builder, (view.shape, shape), axes)
    held = held_shape(view.shape, axes, starts)
    inputs = [
        builder.held(view, axes, held),
        constant(builder, slopes, shape, axes, starts, beside=""),
    ]
    builder.finish(builder.emit(Prelu(), inputs, builder.result(held)), axes)


RULES = {
    **dict.fromkeys(("add", "sub", "mul", "div", "maximum", "minimum"), binary),
    "prelu": prelu,
}
