"""Moves that their attributes do not describe, and pools whose windows are uneven.

Such a move is run once on the places of its inputs, which gives an index for each element.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from mpplanner.device.builder import GraphLowering
from mpplanner.device.ops.copies import Concatenation, Pad
from mpplanner.device.ops.gathering import cells_of, indices_of, taken
from mpplanner.device.ops.in_float import Floats, Known
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.program import UnsupportedError
from mpplanner.device.tensors import Constant
from mpplanner.graph.layout import View, natural
from mpplanner.graph.model import Graph, Node

if TYPE_CHECKING:
    from mpplanner.device.binding import PlanValues

_MOVING = ("rearrange", "gather", "slice", "split", "expand", "pad")
_ASSIGNMENTS = ("select_scatter", "slice_scatter")  # as in x[:, 0] = y
_MOST_PLACES = 2**24  # that a float holds exactly


def sources(graph: Graph, node: Node) -> tuple[str, ...]:
    """The inputs whose elements the node moves in a fixed way, if that is all that it does."""
    if node.source_op in _ASSIGNMENTS:
        return node.inputs
    if node.attrs.get("assigns") and graph.is_constant(node.inputs[1]):
        return node.inputs[::2]
    is_fixed = node.op in _MOVING and graph.variable_inputs(node) == node.inputs[:1]
    return node.inputs[:1] if is_fixed and node.attrs.get("variant") else ()


def lower(builder: GraphLowering) -> None:
    """The sources lie in a row behind one zero, which fills what comes from none."""
    node, names = builder.node, sources(builder.graph, builder.node)
    sizes = [math.prod(builder.shape(name)) for name in names]
    if sum(sizes) >= _MOST_PLACES:
        raise UnsupportedError("it moves too many elements")
    parts = {name: _flat(builder, name) for name in builder.graph.variable_inputs(node)}
    row = next(iter(parts.values()))
    if len(names) > 1:
        if builder.output not in builder.ranges:
            raise UnsupportedError("its output is not quantized")
        parts = {name: builder.apply(Quantize(), part) for name, part in parts.items()}
        beside = next(iter(parts.values()))
        inputs = [
            parts.get(x) or builder.add(x, Constant((n,), x, np.ravel, beside, shares_scale=True))
            for x, n in zip(names, sizes, strict=True)
        ]
        row = builder.emit(Concatenation(0), inputs, builder.result((sum(sizes),)))
    fills = node.op == "pad" or node.source_op == "Trilu"
    if fills and builder.output not in builder.ranges:
        raise UnsupportedError("its output is not quantized")
    if fills:
        row = builder.emit(Pad(((1, 0),)), [row], builder.copy_of(row, (sum(sizes) + 1,)))
    for name in node.outputs:
        builder.output, shape = name, builder.shape(name)

        def choose(plan: PlanValues, name: str = name) -> np.ndarray:
            return plan.places(node.name, names, name) - (not fills)

        indices = indices_of(builder, math.prod(shape), choose)
        view = View.of(row, builder.operands[row].shape, natural(1))
        builder.views[name] = taken(builder, view, {0: indices}).reshaped(shape)


def _flat(builder: GraphLowering, name: str) -> str:
    view = builder.view(name) if builder.output in builder.ranges else Floats(builder).view(name)
    return builder.held(view, natural(len(view.shape)), (math.prod(view.shape),))


def adaptive_pool(builder: GraphLowering) -> None:
    """Axis by axis, each window is gathered. A short one repeats its last cell, at no weight."""
    floats, made = Floats(builder), builder.shape(builder.output)
    view = floats.view(builder.node.inputs[0])
    for axis in range(len(made) - builder.attr("adaptive"), len(made)):
        shape, count = view.shape, made[axis]
        starts = np.arange(count) * shape[axis] // count
        lengths = -(-np.arange(1, count + 1) * shape[axis] // count) - starts
        steps = np.arange(lengths.max())
        cells: list[np.ndarray] = list(map(np.arange, shape))
        cells[axis] = (starts[:, None] + np.minimum(steps, lengths[:, None] - 1)).ravel()
        sides = (math.prod(shape[:axis]), count, len(steps), math.prod(shape[axis + 1 :]))
        windows = cells_of(builder, view, cells).reshaped(sides)
        if builder.node.op == "avg_pool":
            shares = Known.given(((steps < lengths[:, None]) / lengths[:, None])[..., None])
            view = floats.reduction("sum", floats.arithmetic("mul", windows, shares), [2])
        else:
            view = floats.reduction("reduce_max", windows, [2])
        view = view.reshaped((*shape[:axis], count, *shape[axis + 1 :]))
    floats.finish(view)
