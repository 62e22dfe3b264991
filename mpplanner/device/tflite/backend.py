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

_LOGARITHMS = {"log2": 1 / math.log(2), "log10": 1 / math.log(10), "log1p": 1.0}


def _function(builder: GraphLowering) -> None:
    op, data = Pointwise.of(builder, as_tflite=True), builder.data.buffer
    if builder.widened_by and _by_logarithm(builder, op):
        return None
    if not op.function.tflite or not op.function.tflite_implies.items() <= op.attributes.items():
        return tables.look_up(builder, op)
    if (16 if builder.widened_by else 8) not in op.function.tflite_bits:
        return in_float.root(builder) if builder.widened_by else tables.look_up(builder, op)
    if op.function.tflite in builder.variant.float_only:
        real = builder.apply(op, builder.apply(Quantize(), data, is_float=True), is_float=True)
        return builder.finish_in_order(builder.apply(Quantize(), real))
    builder.finish_in_order(in_fixed_range(builder, op, data, op.function.tflite_range))


def _by_logarithm(builder: GraphLowering, op: Pointwise) -> bool:
    """Whether it bends too sharply near zero for a table's straight pieces, and went by float."""
    name, floats = op.function.name, in_float.Floats(builder)
    power = 1 if op.attributes.get("reversed") else op.attributes.get("scalar", 1)
    is_steep_power = name == "pow" and power < 1 and (power % 1 or not power % 2)
    if name not in _LOGARITHMS and not is_steep_power:
        return False
    data = floats.view(builder.node.inputs[0])
    if name == "log1p":
        data = floats.arithmetic("add", data, 1)
    elif is_steep_power and not power % 2:
        data, power = floats.arithmetic("mul", data, data), power / 2
    logarithm = floats.function("log", floats.arithmetic("maximum", data, in_float.TINY))
    result = floats.arithmetic("mul", logarithm, _LOGARITHMS.get(name, power))
    floats.finish(floats.function("exp", result) if is_steep_power else result, may_overflow=True)
    return True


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
