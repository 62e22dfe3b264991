"""A program's operators as the file has them: names, options, and tensors for their settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mpplanner.device.ops.arithmetic import Add, Extremum, Multiply, Prelu, SquaredDifference
from mpplanner.device.ops.convolution import Convolution
from mpplanner.device.ops.copies import Concatenation, Pad, Reshape, Slice, Transpose
from mpplanner.device.ops.dense import Dense
from mpplanner.device.ops.depthwise import Depthwise, Gain
from mpplanner.device.ops.floats import FloatArithmetic, FloatReduction
from mpplanner.device.ops.gathering import Embedding, Take
from mpplanner.device.ops.matmul import MatMul
from mpplanner.device.ops.pointwise import Pointwise
from mpplanner.device.ops.pooling import Pool
from mpplanner.device.ops.reduction import Reduction
from mpplanner.device.ops.rescaling import Cast, Quantize
from mpplanner.device.ops.resize import Resize
from mpplanner.device.ops.softmax import Softmax
from mpplanner.device.ops.transposed_convolution import TransposedConvolution
from mpplanner.device.ops.unit_rows import UnitRows
from mpplanner.device.ops.windows import Window
from mpplanner.device.program import Operator, ProgramOf
from mpplanner.device.tflite import schema
from mpplanner.device.tflite.padding import padding_of
from mpplanner.graph.layout import Shape

_ACTIVATIONS = {bounds: schema.ACTIVATIONS.index(name) for name, bounds in schema.CLAMPS.items()}
RESIZES = {"nearest": "RESIZE_NEAREST_NEIGHBOR", "linear": "RESIZE_BILINEAR"}


@dataclass(frozen=True)
class FileOperator:
    name: str  # in the schema
    options: Mapping[str, Any] = field(default_factory=dict)
    settings: Sequence[Any] = ()  # integers such as a shape or axes, each list a further input
    late: int = 0  # how many of those the file lists behind the output's tensor
    inputs: tuple[str, ...] = ()  # with the settings, in the order of `graph.ops`


@dataclass(frozen=True, eq=False)
class FileLayout:
    tensors: tuple[str, ...]  # in the file's order
    settings: Mapping[str, np.ndarray]
    operators: Mapping[str, FileOperator]  # by the program's name for each


def layout_of(program: ProgramOf[Any]) -> FileLayout:
    """Equal settings are stored once, beside the output of the first operator that has them."""
    places = {name: (at, 0, 0) for at, name in enumerate(program.operands)}
    names: dict[tuple[Any, ...], str] = {}
    settings, operators = {}, {}
    for operator in program.operators:
        written, own = _written(program, operator), []
        behind = max(places[name][0] for name in (*operator.inputs, operator.output))
        for at, values in enumerate(np.array(each, "<i4") for each in written.settings):
            name = names.setdefault((values.shape, *values.flat), f"(setting)#{len(names) + 2}")
            is_late = at >= len(written.settings) - written.late
            place = (behind, 1) if is_late else (places[operator.output][0], -1)
            places.setdefault(name, (*place, at))
            settings[name] = values
            own.append(name)
        first = 1 if isinstance(operator.op, Pad) else len(operator.inputs)
        inputs = (*operator.inputs[:first], *own, *operator.inputs[first:])
        operators[operator.name] = replace(written, inputs=inputs)
    return FileLayout(tuple(sorted(places, key=places.__getitem__)), settings, operators)


def _written(program: ProgramOf[Any], operator: Operator) -> FileOperator:
    data, result = program.operands[operator.inputs[0]], program.operands[operator.output]
    given, made, op = data.shape, result.shape, operator.op
    fused = {"activation": _ACTIVATIONS.get(vars(op).get("bounds", ()), 0)}
    match op:
        case Convolution():
            return FileOperator("CONV_2D", fused | _window(op.window, given, made))
        case Depthwise():
            options = _window(op.window, given, made) | {"depth_multiplier": made[3] // given[3]}
            same = {"padding": schema.SAME} if isinstance(op, Gain) else {}
            return FileOperator("DEPTHWISE_CONV_2D", fused | options | same)
        case TransposedConvolution():
            return FileOperator("TRANSPOSE_CONV", fused | _window(op.window, made, given), [made])
        case Dense():
            return FileOperator("FULLY_CONNECTED", fused | {"keep_dims": len(made) > 2})
        case Pool():
            name = "MAX_POOL_2D" if op.is_max else "AVERAGE_POOL_2D"
            return FileOperator(name, fused | _window(op.window, given, made))
        case Add():  # one that stands for an activation keeps the default, which takes no room
            options = fused | {"pot_scale_int16": operator.origin.op not in ("add", "sub")}
            return FileOperator("SUB" if op.subtracts else "ADD", options)
        case Multiply() | Extremum() | Prelu():
            return FileOperator(op.as_node()[0].upper(), fused)
        case SquaredDifference():
            return FileOperator("SQUARED_DIFFERENCE")
        case UnitRows():
            return FileOperator("L2_NORMALIZATION")
        case FloatArithmetic():
            return FileOperator(op.name.upper())
        case FloatReduction():
            return FileOperator(op.name.upper(), {"keep_dims": len(made) == len(given)}, [op.axes])
        case MatMul():
            return FileOperator("BATCH_MATMUL", {"adj_y": True})
        case Cast():
            return FileOperator("CAST")
        case Take():
            return FileOperator("GATHER", {"axis": op.axis})
        case Embedding():
            return FileOperator("EMBEDDING_LOOKUP")
        case Pointwise():
            return FileOperator(op.function.tflite, op.attributes)
        case Quantize():
            return FileOperator("DEQUANTIZE" if getattr(result, "is_float", False) else "QUANTIZE")
        case Softmax():
            return FileOperator(op.kind.upper(), {"beta": op.beta})
        case Reduction():
            options = {"keep_dims": len(made) == len(given)}
            return FileOperator("MEAN" if op.is_mean else "SUM", options, [op.axes])
        case Resize():
            options = {
                "align_corners": op.coordinates == "align_corners",
                "half_pixel_centers": op.coordinates == "half_pixel",
            }
            return FileOperator(RESIZES[op.mode], options, [made[1:3]])
        case Reshape():
            return FileOperator("RESHAPE", settings=[made])
        case Transpose():
            return FileOperator("TRANSPOSE", settings=[op.perm])
        case Concatenation():
            return FileOperator("CONCATENATION", {"axis": op.axis})
        case Pad():
            return FileOperator("PADV2" if operator.inputs[1:] else "PAD", {}, [op.pads], late=1)
        case Slice():
            return _slice(op, is_models_own=operator.origin.op in ("slice", "split"))
    raise TypeError(f"TFLite has no operator for {op}")


def _window(window: Window, wide: Shape, narrow: Shape) -> dict[str, Any]:
    named = {"stride": window.strides, "dilation": window.dilations, "filter": window.extent}
    pairs = ((key, zip("hw", values, strict=True)) for key, values in named.items())
    options = {f"{key}_{axis}": n for key, pair in pairs for axis, n in pair}
    return {"padding": padding_of(window, wide, narrow), **options}


def _slice(op: Slice, is_models_own: bool) -> FileOperator:
    starts, steps = [span.start for span in op.spans], [span.step for span in op.spans]
    if max(steps) > 1:
        return FileOperator("STRIDED_SLICE", {}, [starts, [x[-1] + 1 for x in op.spans], steps], 2)
    return FileOperator("SLICE", {}, [starts, list(map(len, op.spans))], int(is_models_own))
