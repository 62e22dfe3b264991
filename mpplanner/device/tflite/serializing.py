"""A bound program as the bytes of a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from mpplanner.device.program import BoundProgram, DeviceProgram, Operator, ProgramOf
from mpplanner.device.tensors import Activation, Bias, BoundTensor, Constant, WeightOperand
from mpplanner.device.tflite import schema
from mpplanner.device.tflite.encoding import BYTES_ALIGNMENT, encode
from mpplanner.device.tflite.operators import FileLayout, FileOperator, layout_of
from mpplanner.hardware.tflite_names import OPERATORS, TYPES

_LAST_SMALL_CODE = 127
_OPTIONS_TAGS = {
    "CONV_2D": 1,
    "DEPTHWISE_CONV_2D": 2,
    "AVERAGE_POOL_2D": 5,
    "MAX_POOL_2D": 5,
    "FULLY_CONNECTED": 8,
    "SOFTMAX": 9,
    "CONCATENATION": 10,
    "ADD": 11,
    "L2_NORMALIZATION": 12,
    "RESIZE_BILINEAR": 15,
    "MUL": 21,
    "GATHER": 23,
    "MEAN": 27,
    "REDUCE_MAX": 27,
    "REDUCE_MIN": 27,
    "SUM": 27,
    "SUB": 28,
    "DIV": 29,
    "STRIDED_SLICE": 32,
    "TRANSPOSE_CONV": 49,
    "RESIZE_NEAREST_NEIGHBOR": 74,
    "LEAKY_RELU": 75,
    "BATCH_MATMUL": 101,
    "GELU": 116,
}
_SLOTS = {"TRANSPOSE_CONV": (3, 1, 0, 2)}  # the graph's input for each of the file's
# On a finer scale a bound other than 0 is out of reach, and overflows as the runtime quantizes it.
_FINEST_CLAMPED = 2**-27
_WITHOUT_CEILING = {"relu6": "relu", "relu_n1_to_1": ""}
_REORDERING_SLACK = 32  # another order of operators may need other padding between tables
_WIDENING_SLACK = 8  # a constant of twice the width may need more alignment


def serialize(
    program: BoundProgram, order: Sequence[str] = (), offsets: Mapping[str, int] | None = None
) -> bytes:
    """`order` names the operators, if they are to run in another than the program's.

    A file with offsets is loaded as it is, so only its inputs and outputs have names. One without
    is for a compiler, which drops the names, but cannot say what it refuses if they are missing.
    """
    layout, by_name = layout_of(program), {each.name: each for each in program.operators}
    settings = {n: BoundTensor(x.shape, "int32", 32, codes=x) for n, x in layout.settings.items()}
    ordered = replace(program, operators=tuple(map(by_name.__getitem__, order or by_name)))
    return _encoded(ordered, layout, {**program.operands, **settings}, offsets)


def structure_bytes(program: DeviceProgram, scale_counts: Mapping[str, int]) -> int:
    """The most that the file takes beside its constants' values, each of those aligned."""
    layout, filler = layout_of(program), np.zeros(BYTES_ALIGNMENT, np.int8)
    tensors = {n: BoundTensor(x.shape, "int8", 8, codes=filler) for n, x in layout.settings.items()}
    slack = _REORDERING_SLACK - len(filler) * len(tensors)
    for name, operand in program.operands.items():
        codes = None if isinstance(operand, Activation) else filler
        count = scale_counts.get(operand.weights if isinstance(operand, Bias) else name, 1)
        axis = getattr(operand, "axis", 0) if isinstance(operand, WeightOperand | Bias) else None
        tensors[name] = BoundTensor(operand.shape, "int8", 8, np.ones(count), 0, codes, axis)
        slack += _WIDENING_SLACK * isinstance(operand, Bias | Constant)
        slack -= 0 if codes is None else len(codes)
    return len(_encoded(program, layout, tensors, {})) + slack


def _encoded(
    program: ProgramOf[Any],
    layout: FileLayout,
    tensors: Mapping[str, BoundTensor],
    offsets: Mapping[str, int] | None,
) -> bytes:
    """Equal shapes and vectors of zeros are stored once."""
    successors, variables = program.successors, {state.buffer for state in program.states}
    listed = [name for name in layout.tensors if name not in successors]
    index = {name: position for position, name in enumerate(listed)}
    index |= {name: index[state] for name, state in successors.items()}
    names = {name: name for name in listed} if offsets is None else {}
    names |= {port.buffer: port.name for port in (*program.outputs, *program.inputs)}
    shared = cache(lambda values, code: np.array(values, code))
    buffers: list[dict[str, Any]] = [{}]
    entries = []
    for name in listed:
        tensor = tensors[name]
        dtype = "int4" if tensor.bits == 4 else tensor.dtype
        entry = {"shape": shared(tensor.shape, "i"), "type": TYPES.index(dtype)}
        if count := len(tensor.scales):
            zeros = [tensor.zero_point] if tensor.axis is None else shared((0,) * count, "q")
            entry["quantization"] = {
                "scale": tensor.scales.copy(),
                "zero_point": zeros,
                "quantized_dimension": tensor.axis or 0,
            }
        if tensor.codes is not None:
            entry["buffer"] = len(buffers)
            buffers.append({"data": _stored(tensor)})
        entries.append(entry | {"name": names.get(name), "is_variable": name in variables})
    codes = sorted({each.name for each in layout.operators.values()})
    subgraph = {
        "tensors": entries,
        "inputs": [index[port.buffer] for port in program.inputs],
        "outputs": [index[port.buffer] for port in program.outputs],
        "operators": [
            _operator(each, layout.operators[each.name], codes, index, tensors[each.output])
            for each in program.operators
        ],
    }
    model = {"version": 3, "operator_codes": list(map(_code, codes)), "subgraphs": [subgraph]}
    if offsets is not None:
        model["metadata"] = [{"name": schema.OFFLINE_PLAN, "buffer": len(buffers)}]
        buffers.append({"data": offline_plan([offsets.get(name, -1) for name in listed])})
    return encode(model | {"buffers": buffers}, schema.TABLES, "Model", schema.IDENTIFIER)


def _stored(tensor: BoundTensor) -> np.ndarray:
    data = np.frombuffer(tensor.values.astype(tensor.dtype).tobytes(), np.uint8)
    if tensor.bits != 4:
        return data
    nibbles = np.pad(data, (0, data.size % 2)) & 0xF
    return nibbles[::2] | nibbles[1::2] << 4


def offline_plan(offsets: Sequence[int]) -> np.ndarray:
    return np.array([0, 0, len(offsets), *offsets], "<i4").view(np.uint8)


def _code(operator: str) -> dict[str, int]:
    number = OPERATORS.index(operator)
    return {"deprecated_builtin_code": min(number, _LAST_SMALL_CODE), "builtin_code": number}


def _operator(
    operator: Operator,
    written: FileOperator,
    codes: list[str],
    index: Mapping[str, int],
    output: BoundTensor,
) -> dict[str, Any]:
    options = dict(written.options)
    if min(output.scales, default=1) < _FINEST_CLAMPED:
        name = schema.ACTIVATIONS[options.get("activation", 0)]
        options["activation"] = schema.ACTIVATIONS.index(_WITHOUT_CEILING.get(name, name))
    slots = _SLOTS.get(written.name, range(len(written.inputs)))
    return {
        "opcode_index": codes.index(written.name),
        "inputs": [index[written.inputs[slot]] for slot in slots],
        "outputs": [index[operator.output]],
        "options_type": _OPTIONS_TAGS.get(written.name, 0),
        "options": options,
    }
