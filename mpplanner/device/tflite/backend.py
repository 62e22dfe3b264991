"""The back end's row, and how it writes the functions that TFLite has no integer operator for."""

from __future__ import annotations

import math

from mpplanner.device.backend import Backend
from mpplanner.device.builder import GraphLowering
from mpplanner.device.ops import gates, in_float, pointwise
from mpplanner.device.ops.arithmetic import Add, Multiply
from mpplanner.device.ops.broadcasting import clamp_output
from mpplanner.device.ops.pointwise import Pointwise
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.ops.softmax import in_fixed_range
from mpplanner.device.tflite import schema, tables
from mpplanner.device.tflite.padding import with_same_or_valid_windows
from mpplanner.device.tflite.variables import with_variable_tensors


def _function(builder: GraphLowering) -> None:
    op, data = Pointwise.of(builder, as_tflite=True), builder.data.buffer
    if not op.function.tflite or not op.function.tflite_implies.items() <= op.attributes.items():
        return tables.look_up(builder, op)
    if (16 if builder.widened_by else 8) not in op.function.tflite_bits:
        return in_float.root(builder) if builder.widened_by else tables.look_up(builder, op)
    if op.function.tflite in builder.variant.float_only:
        real = builder.apply(op, builder.apply(Quantize(), data, is_float=True), is_float=True)
        return builder.finish_in_order(builder.apply(Quantize(), real))
    builder.finish_in_order(in_fixed_range(builder, op, data, op.function.tflite_range))


def _relu6(builder: GraphLowering) -> None:
    """RELU6 does not rescale, so an addition of zero does the work."""
    data = builder.data.buffer
    builder.finish_in_order(builder.apply(Add(bounds=(0, 6)), data, builder.number(0, data)))


def _clip(builder: GraphLowering) -> None:
    builder.finish_in_order(builder.apply(Quantize(), builder.data.buffer))
    clamp_output(builder, builder.node)


def _hardsigmoid(builder: GraphLowering) -> None:
    """relu6(x + 3) / 6, rounded once: the sum's scale is six times the output's."""
    if not math.isclose(builder.attr("alpha"), 1 / 6, rel_tol=1e-3) or builder.attr("beta") != 0.5:
        return _function(builder)
    data = builder.data.buffer
    total = builder.result(builder.operands[data].shape, stretch=6)
    builder.emit(Add(bounds=(0, 6)), [data, builder.number(3, data)], total)
    builder.finish_in_order(builder.apply(Multiply(), total, builder.number(1 / 6, data)))


def _hardswish(builder: GraphLowering) -> None:
    """HARD_SWISH has no 16-bit form."""
    is_plain = builder.node.name not in builder.variant.gated and not builder.widened_by
    return _function(builder) if is_plain else gates.hardswish(builder)


TFLITE = Backend(
    "TFLite",
    rules={
        **dict.fromkeys(pointwise.rules(), _function),
        "relu6": _relu6,
        "clip": _clip,
        "hardsigmoid": _hardsigmoid,
        "hardswish": _hardswish,
        "silu": gates.silu,
    },
    passes=(with_same_or_valid_windows, with_variable_tensors),
    clamps=tuple(schema.CLAMPS.values()),
    one_width=True,
    short_sums=True,
    gate_axis=gates.gate_axis,
)
