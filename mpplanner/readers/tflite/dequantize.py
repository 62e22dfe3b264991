"""A .tflite file as a float ONNX model, which is how it is run and searched.

Constants are dequantized and activations lose their grids. Pictures are NCHW from the first
window on, and tensors keep the file's names.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mpplanner.device.tflite import schema
from mpplanner.device.tflite.file import ModelFile, Table, tensors_by_name
from mpplanner.errors import ModelError
from mpplanner.graph import layout, ops
from mpplanner.graph.model import Graph, Node
from mpplanner.hardware.tflite_names import TYPES

Order = tuple[int, ...]  # the file's axis for each of ours

CHANNELS_FIRST: Order = (0, 3, 1, 2)
_OPSET, _IR_VERSION = 18, 9


def real_values(entry: Table, values: np.ndarray) -> np.ndarray:
    grid = entry.quantization
    if "int" not in TYPES[entry.type] or not grid or not len(grid.scale):
        return values.astype(np.float32)
    axis = min(grid.quantized_dimension, values.ndim - 1)
    shape = [-1 if each == axis else 1 for each in range(values.ndim)]
    zeros = grid.zero_point.reshape(shape) if len(grid.zero_point) else 0
    return np.asarray((values.astype(np.int64) - zeros) * grid.scale.reshape(shape), np.float32)


class Floating:
    """The model under construction. `node` is the file's operator at hand, with its `options`."""

    node: Node
    options: Table

    def __init__(self, file: ModelFile, graph: Graph) -> None:
        self.file, self.graph = file, graph
        self.entries = tensors_by_name(file.model.subgraphs[0])
        self.nodes: list[onnx.NodeProto] = []
        self.stored: dict[str, np.ndarray] = {}
        self.folded: dict[str, np.ndarray] = {}
        self.absorbed: set[str] = set()  # operators that an earlier one's rule has written
        self.held = {name: {self.natural(name): name} for name in graph.inputs}
        self.states: dict[str, tuple[int, ...]] = {}  # the variables that are read, with shapes
        self.written: dict[str, str] = {}  # what each variable holds by now
        self.initial: dict[str, np.ndarray] = {}  # where that is not zero
        self._names = {*graph.tensors}

    @property
    def successors(self) -> dict[str, str]:
        return {name: f"{name} (next)" for name in self.states}

    def shape(self, name: str) -> tuple[int, ...]:
        return self.graph.tensors[name].shape

    def natural(self, name: str) -> Order:
        return layout.natural(len(self.shape(name)))

    def order(self, *names: str) -> Order:
        """The order of axes that the first of the widest computed tensors was made in."""
        computed = [name for name in names if name in self.held] or [self.node.outputs[0]]
        widest = max(computed, key=lambda name: len(self.shape(name)))
        return next(iter(self.held.get(widest, [self.natural(widest)])))

    def values(self, name: str) -> np.ndarray:
        """A constant: real numbers if it is quantized or float, and otherwise integers."""
        if name in self.folded:
            return self.folded[name]
        entry = self.entries[name]
        values = self.file.values(entry) if self.graph.is_constant(name) else None
        if values is None:
            raise self.refusal(f"{name!r} must be a dense constant")
        if not self.graph.tensors[name].is_real:
            return values.astype(np.int64)
        return real_values(entry, values)

    def state(self, name: str, shape: Sequence[int]) -> str:
        """A variable's value at the start of the call."""
        self.states[name] = tuple(shape)
        self._names.add(name)
        return name

    def constant(self, values: Any, name: str = "") -> str:
        """Equal values under one name are stored once."""
        values = np.array(values, order="C")
        if name in self.stored and np.array_equal(self.stored[name], values):
            return name
        name = name if name and name not in self.stored else self._fresh(name or self.node.name)
        self.stored[name] = values
        return name

    def get(self, name: str, order: Order) -> str:
        """The tensor with its axes in this order, and leading ones added to fill it."""
        shape = (1,) * (len(order) - len(self.shape(name))) + self.shape(name)
        if name not in self.held:
            return self.constant(self.values(name).reshape(shape).transpose(order), name)
        forms = self.held[name]
        if order not in forms:
            own, value = next(iter(forms.items()))
            if len(own) < len(order):
                value = self.reshaped(self.get(name, self.natural(name)), shape)
                own = layout.natural(len(order))
            forms[order] = self.add("Transpose", [value], perm=[own.index(a) for a in order])
        return forms[order]

    def reshaped(self, value: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", [value, self.constant(np.array(shape, np.int64))])

    def add(self, op: str, inputs: Sequence[str], **attrs: Any) -> str:
        name = self._fresh(f"{self.node.name}/{op}")
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attrs))
        return name

    def clipped(self, value: str, activation: str) -> str:
        if activation not in schema.CLAMPS:
            raise self.refusal(f"its activation {activation} cannot be run")
        if activation == "relu":
            return self.add("Relu", [value])
        bounds = (self.constant(np.float32(bound)) for bound in schema.CLAMPS[activation])
        return self.add("Clip", [value, *bounds])

    def finish(self, value: str, order: Order | None = None, output: int = 0) -> None:
        """`value` is the last one added. It takes the operator's activation and output's name."""
        name = self.node.outputs[output]
        activation = self.node.attrs.get("activation") or self._implied_activation(name)
        if activation == "relu" and self._is_gate(name):
            self.add("Clip", [value, *(self.constant(np.float32(bound)) for bound in (0, 1))])
        elif activation:
            self.clipped(value, activation)
        order = self.natural(name) if order is None else order
        if name not in self.graph.outputs or order == self.natural(name):
            self.nodes[-1].output[0] = name
        self.held[name] = {order: self.nodes[-1].output[0]}

    def refusal(self, reason: str) -> ModelError:
        return ModelError(
            f"Operator {self.node.name}: {reason}. The file can be sized, but not searched. "
            "Pass the ONNX or PyTorch model that it was made from."
        )

    def model(self) -> onnx.ModelProto:
        for name in dict.fromkeys(self.graph.outputs):
            if self.get(name, self.natural(name)) != name:
                value = self.get(name, self.natural(name))
                self.nodes.append(helper.make_node("Identity", [value], [name]))
        inputs, outputs = (
            [helper.make_tensor_value_info(n, self._type(n), self.shape(n)) for n in names]
            for names in (self.graph.inputs, dict.fromkeys(self.graph.outputs))
        )
        for name, successor in self.successors.items():
            self.nodes.append(helper.make_node("Identity", [self.written[name]], [successor]))
            for ends, end in ((inputs, name), (outputs, successor)):
                ends.append(
                    helper.make_tensor_value_info(end, onnx.TensorProto.FLOAT, self.states[name])
                )
        stored = [numpy_helper.from_array(values, name) for name, values in self.stored.items()]
        graph = helper.make_graph(self.nodes, self.graph.name, inputs, outputs, stored)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _type(self, name: str) -> int:
        return int(
            onnx.TensorProto.FLOAT if self.graph.tensors[name].is_real else onnx.TensorProto.INT64
        )

    def _implied_activation(self, name: str) -> str:
        """A converter may drop a ReLU where the output's grid begins at zero anyway."""
        entry = self.entries[name]
        if not self.graph.tensors[name].stored or not hasattr(self.options, "activation"):
            return ""
        is_lowest = np.iinfo(TYPES[entry.type]).min in entry.quantization.zero_point
        return "relu" if is_lowest and self.node.op in ops.LAYERS else ""

    def _is_gate(self, name: str) -> bool:
        """A factor whose grid ends at 1 may have no other ceiling, as a hard-swish's gate has."""
        entry, readers = self.entries[name], self.graph.consumers[name]
        if not self.graph.tensors[name].stored or [node.op for node in readers] != ["mul"]:
            return False
        grid, highest = entry.quantization, np.iinfo(TYPES[entry.type]).max
        return bool(abs((highest - sum(grid.zero_point[:1])) * grid.scale[0] - 1) < 1e-3)

    def _fresh(self, name: str) -> str:
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name
