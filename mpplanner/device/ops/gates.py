"""A value times a gate: a GLU, and in TFLite also hard-swish and SiLU.

Where equalization has scaled the value's channels, a gain takes the factors off for the gate
alone. The product then carries them on.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mpplanner.device.builder import GraphLowering
from mpplanner.device.ops import pointwise
from mpplanner.device.ops.arithmetic import Multiply
from mpplanner.device.ops.copies import Slice
from mpplanner.device.ops.depthwise import Gain, channels_as_last
from mpplanner.device.program import Range
from mpplanner.device.tensors import Activation, Bias, Gate
from mpplanner.graph.layout import arranged
from mpplanner.graph.model import Graph, Node
from mpplanner.graph.ops import SELF_GATED

# Beyond these, a sigmoid is within half a step of 0 or 1. By whether it has 16 bits.
_SIGMOID_REACH: dict[bool, Range] = {False: (-6.4, 6.4), True: (-12, 12)}
# The highest code is 1, so the gate saturates there.
_UP_TO_ONE: dict[bool, Range] = {False: (0, 256 / 255), True: (0, 32768 / 32767)}


def gate_axis(graph: Graph, node: Node) -> int | None:
    """The axis along which the node can carry factors, if it can."""
    return 1 if node.op in SELF_GATED else None


def hardswish(builder: GraphLowering) -> None:
    data, reach = _with_channels_last(builder), _UP_TO_ONE[bool(builder.widened_by)]
    _multiply(builder, data, _unscaled(builder, data, 1 / 6, 0.5, reach, (0, math.inf)))


def silu(builder: GraphLowering) -> None:
    data = plain = builder.data.buffer
    if builder.node.name in builder.variant.gated:
        data = _with_channels_last(builder)
        plain = _unscaled(builder, data, 1, 0, _SIGMOID_REACH[bool(builder.widened_by)], None)
    sigmoid = pointwise.known_functions()["sigmoid"]
    op = pointwise.Pointwise(sigmoid, as_tflite=True)
    _multiply(builder, data, builder.apply(op, plain, fixed_range=sigmoid.tflite_range))


def glu(builder: GraphLowering) -> None:
    view, axes = builder.data, builder.axes_of(builder.data)
    data, along = builder.held(view, axes), axes.index(builder.attr("axis") % len(view.shape))
    shape, halves = arranged(builder.shape(builder.output), axes), []
    for start in (0, shape[along]):
        spans = tuple(
            range(start, start + n) if a == along else range(n) for a, n in enumerate(shape)
        )
        halves.append(builder.emit(Slice(spans), [data], builder.copy_of(data, shape)))
    sigmoid, name = pointwise.known_functions()["sigmoid"], builder.output
    op = pointwise.Pointwise(sigmoid, as_tflite=builder.backend.one_width)
    held = builder.operands[data]
    assert isinstance(held, Activation)
    gate = replace(held, shape=shape, fixed_range=sigmoid.tflite_range)
    gated = builder.emit(op, halves[1:], builder.add(name, gate))
    builder.finish(builder.apply(Multiply(), halves[0], gated), axes)


def _with_channels_last(builder: GraphLowering) -> str:
    """The input as a picture. The output's view is that of the same order."""
    view = builder.data
    if builder.node.name in builder.variant.gated:
        axes = channels_as_last(len(view.shape))
        builder.finish(data := builder.held(view, axes), axes)
        return data
    builder.views[builder.output] = view
    *others, width, channels = (1, 1, *builder.operands[view.buffer].shape)
    return builder.reshaped(view.buffer, (1, math.prod(others), width, channels))


def _unscaled(
    builder: GraphLowering,
    data: str,
    slope: float,
    offset: float,
    reach: Range,
    bounds: Range | None,
) -> str:
    channels, name = builder.operands[data].shape[3], builder.node.name

    def arrange(factors: np.ndarray) -> np.ndarray:
        return np.broadcast_to(slope / factors.ravel(), (1, 1, 1, channels))

    gains = builder.add(f"{name} (gate)", Gate((1, 1, 1, channels), name, arrange, 3, True))
    bias = builder.add(f"{name} (gate's bias)", Bias((channels,), offset, data, gains))
    return builder.apply(Gain(channels, bounds=bounds), data, gains, bias, fixed_range=reach)


def _multiply(builder: GraphLowering, data: str, gate: str) -> None:
    view = builder.views.get(builder.output) or builder.data
    builder.views[builder.output] = replace(view, buffer=builder.apply(Multiply(), data, gate))


RULES = {"glu": glu}
