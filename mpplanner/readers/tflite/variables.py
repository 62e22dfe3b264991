"""The operators of a .tflite file that keep state, as float ONNX nodes.

Each variable becomes an input, and what it holds after the call an output.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from mpplanner.device.tflite import schema
from mpplanner.device.tflite.file import Table, called_subgraphs
from mpplanner.readers.tflite.dequantize import Floating, real_values

_GATES = (0, 3, 1, 2)  # TFLite's input, forget, cell and output, in ONNX's order
_UNUSUAL = (9, 10, 11, 16, 17, 20, 21, 22, 23)  # peepholes, projection and layer norm


def _variable(model: Floating) -> str:
    """The one whose handle the operator takes."""
    maker = model.graph.producers.get(model.node.inputs[0])
    if maker is None or maker.source_op != "VAR_HANDLE":
        raise model.refusal("its variable is not named in the file")
    subgraph = model.file.model.subgraphs[0]
    return _name(subgraph.operators[model.graph.nodes.index(maker)], maker.outputs[0])


def _name(handle: Table, otherwise: str) -> str:
    return f"(variable) {getattr(handle.options, 'shared_name', '') or otherwise}"


def _read(model: Floating) -> None:
    name, result = _variable(model), model.node.outputs[0]
    if name not in model.written:
        model.written[name] = model.state(name, model.shape(result))
    model.held[result] = {model.natural(result): model.written[name]}


def _assign(model: Floating) -> None:
    value = model.node.inputs[1]
    model.written[_variable(model)] = model.get(value, model.natural(value))


def _call_once(model: Floating) -> None:
    """Its subgraph gives the variables their first values."""
    file = model.file
    operator = file.model.subgraphs[0].operators[model.graph.nodes.index(model.node)]
    for subgraph in (file.model.subgraphs[index] for index in called_subgraphs(operator)):
        handles: dict[int, str] = {}
        for each in subgraph.operators:
            if file.operator_name(each) == "VAR_HANDLE":
                handles[each.outputs[0]] = _name(each, "")
                continue
            is_assignment = file.operator_name(each) == "ASSIGN_VARIABLE"
            entry = subgraph.tensors[each.inputs[-1]] if is_assignment else None
            values = None if entry is None else file.values(entry)
            if entry is None or values is None or each.inputs[0] not in handles:
                raise model.refusal("it does more than give constants to variables")
            model.initial[handles[each.inputs[0]]] = real_values(entry, values)


def _lstm(model: Floating) -> None:
    node, options = model.node, model.options
    if any(map(node.input, _UNUSUAL)) or not all(map(node.input, (*range(1, 9), 18, 19))):
        raise model.refusal("it has peepholes, a projection, layer norms or no input gate")
    if getattr(options, "cell_activation", 0) != schema.ACTIVATIONS.index("tanh"):
        raise model.refusal("its activation is not tanh")

    def stacked(first: int) -> np.ndarray:
        return np.concatenate([model.values(node.input(first + gate)) for gate in _GATES])[None]

    data, is_time_major = node.inputs[0], getattr(options, "time_major", False)
    steps, batch, size = model.shape(node.outputs[0])
    steps, batch = (steps, batch) if is_time_major else (batch, steps)
    value = model.get(data, model.natural(data))
    value = value if is_time_major else model.add("Transpose", [value], perm=[1, 0, 2])
    biases = np.concatenate([stacked(12), 0 * stacked(12)], 1)
    constants = zip((stacked(1), stacked(5), biases), (1, 5, 12), strict=True)
    inputs = [value, *(model.constant(values, node.input(slot)) for values, slot in constants), ""]
    inputs += [model.state(node.input(slot), (1, batch, size)) for slot in (18, 19)]
    sequence = model.add("LSTM", inputs, hidden_size=size)
    lstm = model.nodes[-1]
    if (bound := getattr(options, "cell_clip", 0)) > 0:  # which ONNX has no attribute for
        lstm.metadata_props.add(key="cell_clip", value=repr(float(bound)))
    for slot, part in ((18, "hidden"), (19, "cell")):
        lstm.output.append(f"{sequence}.{part}")
        model.written[node.input(slot)] = lstm.output[-1]
    value = model.reshaped(sequence, (steps, batch, size))
    value = value if is_time_major else model.add("Transpose", [value], perm=[1, 0, 2])
    model.finish(value)


def _svdf(model: Floating) -> None:
    """A dense layer, and a grouped convolution over its latest results."""
    data, features, times, bias, memory = map(model.node.input, range(5))
    (batch, units), (filters, length) = model.shape(model.node.outputs[0]), model.shape(times)
    weights = model.constant(model.values(features), features)
    value = model.add("Gemm", [model.get(data, model.natural(data)), weights], transB=1)
    value = model.reshaped(value, (batch, 1, filters))
    if length > 1:
        value = model.add(
            "Concat", [model.state(memory, (batch, length - 1, filters)), value], axis=1
        )
        span = (model.constant(np.array([x], np.int64)) for x in (1, length, 1))
        model.written[memory] = model.add("Slice", [value, *span])
    inputs = [
        model.add("Transpose", [value], perm=[0, 2, 1]),
        model.constant(model.values(times).reshape(units, -1, length), times),
        *([model.constant(model.values(bias), bias)] if bias else []),
    ]
    value = model.add("Conv", inputs, group=units)
    model.finish(model.reshaped(value, (batch, units)))


RULES: Mapping[str, Callable[[Floating], None]] = {
    "CALL_ONCE": _call_once,
    "READ_VARIABLE": _read,
    "ASSIGN_VARIABLE": _assign,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "SVDF": _svdf,
}
