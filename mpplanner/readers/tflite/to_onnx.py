"""Each TFLite operator that can be searched, as float ONNX nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

from mpplanner.device.tflite import blocks, searchable
from mpplanner.device.tflite.file import ModelFile, strided_spans
from mpplanner.errors import ModelError
from mpplanner.graph import geometry, layout
from mpplanner.graph.cutting import cut_advice
from mpplanner.graph.model import Graph
from mpplanner.readers.tflite import variables
from mpplanner.readers.tflite.dequantize import CHANNELS_FIRST, Floating, Order
from mpplanner.readers.tflite.dilations import dilated_convolution

Rule = Callable[[Floating], None]


def float_form(file: ModelFile, graph: Graph) -> Floating:
    """Operators that only compute shapes are left out, since every shape is known."""
    computing = searchable.on_data(graph)
    if faults := searchable.obstacles(graph):
        unknown = (x for x in graph.nodes if x.name in computing and x.source_op not in _RULES)
        raise ModelError(
            f"A .tflite file with {', '.join(faults)} can be sized, but not searched. "
            f"Pass the ONNX or PyTorch model that it was made from.{cut_advice(graph, unknown)}"
        )
    model = Floating(file, graph)
    for node, operator in zip(graph.nodes, file.model.subgraphs[0].operators, strict=True):
        model.node, model.options = node, operator.options or SimpleNamespace()
        is_computed = node.name in computing and node.name not in model.absorbed
        if is_computed or node.source_op in variables.RULES:
            _RULES[node.source_op](model)
    return model


def _option(model: Floating, name: str, default: Any = 0) -> Any:
    return getattr(model.options, name, default)


def _integers(model: Floating, values: Any) -> str:
    return model.constant(np.array(values, np.int64))


def _weights(model: Floating, perm: Order) -> list[str]:
    weights, bias = model.node.input(1), model.node.input(2)
    constants = [model.constant(model.values(weights).transpose(perm), weights)]
    return constants + ([model.constant(model.values(bias), bias)] if bias else [])


def _convolution(op: str, perm: Order) -> Rule:
    def rule(model: Floating) -> None:
        node = model.node
        attrs = {key: node.attrs[key] for key in ("strides", "dilations", "pads")}
        inputs = [model.get(node.inputs[0], CHANNELS_FIRST), *_weights(model, perm)]
        if op == "ConvTranspose":  # a stride beyond the kernel leaves a margin at the end
            shapes = (model.shape(name)[1:3] for name in (*node.inputs[:2], node.outputs[0]))
            sides = zip(*shapes, attrs["strides"], strict=True)
            attrs["output_padding"] = [max(0, out - (n - 1) * s - k) for n, k, out, s in sides]
        model.finish(model.add(op, inputs, group=node.attrs["groups"], **attrs), CHANNELS_FIRST)

    return rule


def _pool(op: str) -> Rule:
    def rule(model: Floating) -> None:
        attrs, data = model.node.attrs, model.get(model.node.inputs[0], CHANNELS_FIRST)
        window = {"kernel_shape": attrs["kernel"], "strides": attrs["strides"]}
        model.finish(model.add(op, [data], pads=attrs["pads"], **window), CHANNELS_FIRST)

    return rule


def _fully_connected(model: Floating) -> None:
    name, weights = model.node.inputs[:2]
    data, shape = model.get(name, model.natural(name)), model.shape(model.node.outputs[0])
    if model.shape(name) != (rows := (math.prod(shape[:-1]), model.shape(weights)[1])):
        data = model.reshaped(data, rows)
    result = model.add("Gemm", [data, *_weights(model, (0, 1))], transB=1)
    model.finish(result if len(shape) == 2 else model.reshaped(result, shape))


def _operands(model: Floating) -> tuple[list[str], Order]:
    """Of an op that works element by element, all in one order of axes."""
    order = model.order(*model.node.inputs)
    if len(order) < len(model.shape(model.node.outputs[0])):
        order = model.natural(model.node.outputs[0])
    return [model.get(name, order) for name in model.node.inputs], order


def _number(model: Floating, value: float) -> str:
    return model.constant(np.float32(value))


def _power(exponent: float) -> Rule:
    def rule(model: Floating) -> None:
        inputs, order = _operands(model)
        data = inputs[0] if len(inputs) == 1 else model.add("Sub", inputs)
        model.finish(model.add("Pow", [data, _number(model, exponent)]), order)

    return rule


def _gelu(model: Floating) -> None:
    """Written out, in the form that the ONNX reader takes for one op."""
    (data,), order = _operands(model)

    def by(op: str, value: str, number: float) -> str:
        return model.add(op, [value, _number(model, number)])

    if _option(model, "approximate"):
        cubic = model.add("Add", [data, by("Mul", by("Pow", data, 3), 0.044715)])
        gate = model.add("Tanh", [by("Mul", cubic, math.sqrt(2 / math.pi))])
    else:
        gate = model.add("Erf", [by("Div", data, math.sqrt(2))])
    model.finish(by("Mul", model.add("Mul", [data, by("Add", gate, 1)]), 0.5), order)


def _unit_rows(model: Floating) -> None:
    (data,), order = _operands(model)
    model.finish(model.add("LpNormalization", [data], axis=order.index(len(order) - 1)), order)


def _select(model: Floating) -> None:
    (condition, *outcomes), order = _operands(model)
    flags = model.add("Cast", [condition], to=onnx.TensorProto.BOOL)
    model.finish(model.add("Where", [flags, *outcomes]), order)


def _fill(model: Floating) -> None:
    node = model.node
    value = model.values(node.inputs[1]) if node.source_op == "FILL" else 0
    model.folded[node.outputs[0]] = np.full(model.shape(node.outputs[0]), value, np.float32)


def _matmul(model: Floating) -> None:
    inputs = []
    for name, flag in zip(model.node.inputs, ("adj_x", "adj_y"), strict=True):
        *stack, rows, columns = order = model.natural(name)
        inputs.append(model.get(name, (*stack, columns, rows) if _option(model, flag) else order))
    model.finish(model.add("MatMul", inputs))


def _gather(model: Floating) -> None:
    if _option(model, "batch_dims"):
        raise model.refusal("it has indices for each of a batch")
    inputs = [model.get(name, model.natural(name)) for name in model.node.inputs]
    inputs = inputs if model.node.source_op == "GATHER" else inputs[::-1]
    model.finish(model.add("Gather", inputs, axis=_option(model, "axis")))


def _by_cells(model: Floating) -> None:
    (source, setting), made = model.node.inputs, model.shape(model.node.outputs[0])
    given = model.node.source_op, model.shape(source), made
    if given[0] in ("BROADCAST_TO", "TILE") and source not in model.held:
        model.folded[model.node.outputs[0]] = _repeated(model.values(source), made)
        return
    is_repeated = given[0] in ("BROADCAST_TO", "TILE")  # its setting may be worked out
    cells = blocks.cells_of(
        *given, vars(model.options), np.ones(0) if is_repeated else model.values(setting)
    )
    order = model.order(source) if len(given[1]) == len(made) else layout.natural(len(made))
    value, lengths = model.get(source, order), ((1,) * len(made) + given[1])[-len(made) :]
    for at, axis in enumerate(order):
        if not np.array_equal(cells[axis], range(lengths[axis])):
            value = model.add("Gather", [value, _integers(model, cells[axis])], axis=at)
    model.finish(model.add("Identity", [value]), order)


def _repeated(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return np.tile(values, geometry.repeats(values.shape, shape))


def _blocks(model: Floating) -> None:
    node = model.node
    if node.source_op == "SPACE_TO_BATCH_ND" and (found := dilated_convolution(model)):
        model.node = found[0]
        model.absorbed.update(each.name for each in found[1])
        return _dilated(model)
    source, settings = node.inputs[0], map(model.values, node.inputs[1:])
    move = blocks.move_of(node.source_op, model.shape(source), vars(model.options), *settings)
    value = model.get(source, model.natural(source))
    if np.any(move.pads):
        value = model.add("Pad", [value, _integers(model, np.transpose(move.pads).ravel())])
    value = model.add("Transpose", [model.reshaped(value, move.factors)], perm=move.perm)
    value = model.reshaped(value, move.shape)
    if move.kept != move.shape:
        ends = ([getattr(span, key) for span in move.spans] for key in ("start", "stop"))
        value = model.add("Slice", [value, *(_integers(model, each) for each in ends)])
    model.finish(value)


def _dilated(model: Floating) -> None:
    """A sequence gets a convolution of one axis."""
    node = model.node
    is_depthwise, is_sequence = node.attrs["depthwise"], len(model.shape(node.inputs[0])) == 3
    weights = model.values(node.inputs[1]).transpose((3, 0, 1, 2) if is_depthwise else (0, 3, 1, 2))
    order, dilations, pads = CHANNELS_FIRST, node.attrs["dilations"], node.attrs["pads"]
    if is_sequence:
        along = 0 if node.attrs["rows"] else 1
        order, dilations, pads = (0, 2, 1), dilations[along : along + 1], pads[along::2]
        weights = weights.reshape(*weights.shape[:2], -1)
    inputs = [model.get(node.inputs[0], order), model.constant(weights, node.inputs[1])]
    inputs += [model.constant(model.values(name), name) for name in node.inputs[2:] if name]
    attrs = {"group": node.attrs["groups"], "dilations": dilations, "pads": pads}
    model.finish(model.add("Conv", inputs, **attrs), order)


def _pointwise(op: str) -> Rule:
    def rule(model: Floating) -> None:
        inputs, order = _operands(model)
        attrs = {"alpha": float(_option(model, "alpha"))} if op == "LeakyRelu" else {}
        model.finish(model.add(op, inputs, **attrs), order)

    return rule


def _activation(model: Floating) -> None:
    order = model.order(model.node.inputs[0])
    data = model.get(model.node.inputs[0], order)
    model.finish(model.clipped(data, model.node.source_op.lower()), order)


def _same_values(model: Floating) -> None:
    source, result = model.node.inputs[0], model.node.outputs[0]
    if source in model.held:
        model.held[result] = model.held[source]
    else:
        model.folded[result] = model.values(source)


def _reshape(model: Floating) -> None:
    source, shape = model.node.inputs[0], model.shape(model.node.outputs[0])
    if source in model.held:
        model.finish(model.reshaped(model.get(source, model.natural(source)), shape))
    else:
        model.folded[model.node.outputs[0]] = model.values(source).reshape(shape)


def _transpose(model: Floating) -> None:
    source, perm = model.node.inputs
    data = model.get(source, model.natural(source))
    model.finish(model.add("Transpose", [data], perm=model.values(perm).tolist()))


def _concat(model: Floating) -> None:
    order = model.order(*model.node.inputs)
    inputs = [model.get(name, order) for name in model.node.inputs]
    axis = order.index(_option(model, "axis") % len(order))
    model.finish(model.add("Concat", inputs, axis=axis), order)


def _pack(model: Floating) -> None:
    node, shape = model.node, list(model.shape(model.node.outputs[0]))
    axis = _option(model, "axis") % len(shape)
    shape[axis] = 1
    parts = [model.reshaped(model.get(name, model.natural(name)), shape) for name in node.inputs]
    model.finish(model.add("Concat", parts, axis=axis))


def _unpack(model: Floating) -> None:
    source = model.node.inputs[0]
    data, axis = model.get(source, model.natural(source)), _option(model, "axis")
    for index in range(len(model.node.outputs)):
        model.finish(model.add("Gather", [data, _integers(model, index)], axis=axis), output=index)


def _pad(model: Floating) -> None:
    source, pads, *filler = model.node.inputs
    order = model.order(source)
    inputs = [model.get(source, order), _integers(model, model.values(pads)[[*order]].T.ravel())]
    inputs += [model.constant(model.values(name).reshape(())) for name in filler]
    model.finish(model.add("Pad", inputs), order)


def _finish_as_declared(model: Floating, value: str, order: Order, kept: Sequence[int]) -> None:
    """`value` has the shape `kept` in `order`, and the output may lack some of those axes."""
    shape = model.shape(model.node.outputs[0])
    if tuple(kept) == shape:
        return model.finish(value, order)
    if not layout.keeps_order(kept, order):
        value = model.add("Transpose", [value], perm=np.argsort(order).tolist())
    model.finish(model.reshaped(value, shape))


def _reduction(op: str) -> Rule:
    def rule(model: Floating) -> None:
        source, axes = model.node.inputs
        order = model.order(source)
        reduced = {int(axis) % len(order) for axis in model.values(axes).ravel()}
        inputs = [model.get(source, order), _integers(model, sorted(map(order.index, reduced)))]
        kept = [1 if axis in reduced else n for axis, n in enumerate(model.shape(source))]
        _finish_as_declared(model, model.add(op, inputs), order, kept)

    return rule


def _sliced(model: Floating, spans: Sequence[range], order: Order) -> str:
    # Backwards, a stop of -1 lies before the first cell, and ONNX would count it from the end.
    spans = [range(x.start, x.stop if x.stop >= 0 else -(2**62), x.step) for x in spans]
    columns = [[getattr(spans[a], key) for a in order] for key in ("start", "stop", "step")]
    columns.insert(2, list(range(len(order))))
    data = model.get(model.node.inputs[0], order)
    return model.add("Slice", [data, *(_integers(model, column) for column in columns)])


def _slice(model: Floating) -> None:
    source, begin = model.node.inputs[:2]
    pairs = zip(model.values(begin), model.shape(model.node.outputs[0]), strict=True)
    spans, order = [range(start, start + count) for start, count in pairs], model.order(source)
    model.finish(_sliced(model, spans, order), order)


def _strided_slice(model: Floating) -> None:
    source, *settings = model.node.inputs
    spans = strided_spans(model.shape(source), vars(model.options), *map(model.values, settings))
    if spans is None:
        raise model.refusal("its ends are offsets")
    order = model.order(source)
    _finish_as_declared(model, _sliced(model, spans, order), order, list(map(len, spans)))


def _split(model: Floating) -> None:
    source, start = model.node.inputs[0], 0
    spans, order = [range(length) for length in model.shape(source)], model.order(source)
    axis = int(model.values(model.node.inputs[-1]).item())
    for index, name in enumerate(model.node.outputs):
        spans[axis] = range(start, start + model.shape(name)[axis])
        start = spans[axis].stop
        model.finish(_sliced(model, spans, order), order, index)


def _resize(mode: str) -> Rule:
    def rule(model: Floating) -> None:
        corners, centres = _option(model, "align_corners"), _option(model, "half_pixel_centers")
        coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
        sizes = layout.arranged(model.shape(model.node.outputs[0]), CHANNELS_FIRST)
        result = model.add(
            "Resize",
            [model.get(model.node.inputs[0], CHANNELS_FIRST), "", "", _integers(model, sizes)],
            mode=mode,
            coordinate_transformation_mode=coordinates,
            nearest_mode="round_prefer_ceil" if corners or centres else "floor",
        )
        model.finish(result, CHANNELS_FIRST)

    return rule


def _softmax(model: Floating) -> None:
    order, beta = model.order(model.node.inputs[0]), _option(model, "beta", 1)
    op = "Softmax" if model.node.op == "softmax" else "LogSoftmax"
    data = model.get(model.node.inputs[0], order)
    data = data if beta == 1 else model.add("Mul", [data, model.constant(np.float32(beta))])
    model.finish(model.add(op, [data], axis=order.index(len(order) - 1)), order)


_POINTWISE = {
    **{name.upper(): name for name in ("Add", "Sub", "Mul", "Div", "Tanh", "Abs", "Exp", "Neg")},
    **{name.upper(): name for name in ("Sqrt", "Pow", "Log", "Sin", "Cos")},
    "ADD_N": "Sum",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "LOGISTIC": "Sigmoid",
    "HARD_SWISH": "HardSwish",
    "LEAKY_RELU": "LeakyRelu",
    "PRELU": "PRelu",
    "ELU": "Elu",
}
_RULES: Mapping[str, Rule] = {
    "CONV_2D": _convolution("Conv", (0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": _convolution("Conv", (3, 0, 1, 2)),
    "TRANSPOSE_CONV": _convolution("ConvTranspose", (3, 0, 1, 2)),
    "FULLY_CONNECTED": _fully_connected,
    "MAX_POOL_2D": _pool("MaxPool"),
    "AVERAGE_POOL_2D": _pool("AveragePool"),
    **{name: _pointwise(op) for name, op in _POINTWISE.items()},
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1"), _activation),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), _same_values),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), _reshape),
    "TRANSPOSE": _transpose,
    "CONCATENATION": _concat,
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    "MEAN": _reduction("ReduceMean"),
    "SUM": _reduction("ReduceSum"),
    "REDUCE_MAX": _reduction("ReduceMax"),
    "REDUCE_MIN": _reduction("ReduceMin"),
    "RSQRT": _power(-0.5),
    **dict.fromkeys(("SQUARE", "SQUARED_DIFFERENCE"), _power(2)),
    "GELU": _gelu,
    "L2_NORMALIZATION": _unit_rows,
    "SELECT_V2": _select,
    **dict.fromkeys(("FILL", "ZEROS_LIKE"), _fill),
    "BATCH_MATMUL": _matmul,
    **dict.fromkeys(("GATHER", "EMBEDDING_LOOKUP"), _gather),
    **dict.fromkeys(blocks.BY_CELLS, _by_cells),
    **dict.fromkeys(blocks.MOVES, _blocks),
    "PACK": _pack,
    "UNPACK": _unpack,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    **dict.fromkeys(("SPLIT", "SPLIT_V"), _split),
    "RESIZE_BILINEAR": _resize("linear"),
    "RESIZE_NEAREST_NEIGHBOR": _resize("nearest"),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX"), _softmax),
    **variables.RULES,
}
