"""A file's state: resource variables, variable tensors, and the fused ops that update those."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from mpplanner.device import reference
from mpplanner.device.ops.copies import Reshape
from mpplanner.device.ops.lstm import Lstm
from mpplanner.device.ops.svdf import Svdf
from mpplanner.device.program import BoundProgram, CarriedState, Refusal, UnsupportedError
from mpplanner.device.tensors import BoundTensor
from mpplanner.device.tflite import schema
from mpplanner.device.tflite.file import ModelFile, Table
from mpplanner.device.tflite.loader import Loader
from mpplanner.device.tflite.variables import successor_of
from mpplanner.graph.model import Node

Loading = Callable[[ModelFile], tuple[BoundProgram, tuple[Refusal, ...]]]

_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)  # peepholes, a projection, layer norm


class Variables:
    """Follows them through the main subgraph, operator by operator."""

    def __init__(self, loader: Loader, load: Loading) -> None:
        self._load = load
        self.loader, main = loader, loader.file.model.subgraphs[0]
        names = list(loader.entries)
        listed = (x for each in main.operators for x in (*each.inputs, *each.outputs))
        self._uses = Counter(names[index] for index in (*listed, *main.outputs) if index >= 0)
        # By a variable tensor's name or a resource's: what it holds at first, and by now.
        self._first = {x: x for x in self._uses if loader.entries[x].is_variable}
        self._latest = dict(self._first)
        self._resources: dict[str, str] = {}  # by handle
        self._initial: dict[str, np.ndarray] = {}

    @property
    def rules(self) -> Mapping[str, Callable[[], None]]:
        return {
            "CALL_ONCE": self._initialize,
            "VAR_HANDLE": self._name,
            "READ_VARIABLE": self._read,
            "ASSIGN_VARIABLE": self._assign,
            "UNIDIRECTIONAL_SEQUENCE_LSTM": self._lstm,
            "SVDF": self._svdf,
        }

    def latest(self, name: str) -> str:
        return self._latest.get(name, name)

    def renamed(self, node: Node) -> Node:
        """A variable tensor has another name from the operator that overwrites it."""
        inputs, entries = tuple(map(self.latest, node.inputs)), self.loader.entries
        for name in (x for x in node.outputs if x in self._first):
            self._latest[name] = successor_of(self._latest[name])
            entries[self._latest[name]] = entries[name]
        return replace(node, inputs=inputs, outputs=tuple(map(self.latest, node.outputs)))

    def states(self) -> tuple[CarriedState[BoundTensor], ...]:
        """The runtime gives only an int8 variable tensor its zero point."""
        states = []
        for key, name in self._first.items():
            if held := self.loader.tensors.get(name):
                is_cleared = key == name and held.dtype != "int8"
                codes = self._initial.get(key, 0 if is_cleared else held.zero_point)
                codes = np.resize(codes, held.shape).astype(held.dtype)
                initial = replace(held, codes=codes) if np.any(codes != held.zero_point) else None
                states.append(CarriedState(name, self._latest[key], initial))
        return tuple(states)

    def _initialize(self) -> None:
        """The rest of its subgraph is run here and now, with what it assigns as the outputs."""
        if any(key in self._latest for key in self._resources.values()):
            raise UnsupportedError("it runs after a variable is used")
        file, resources, values, others = copy.copy(self.loader.file), {}, {}, []
        body = file.model.subgraphs[self.loader.options.get("init_subgraph", 0)]
        for operator in body.operators:
            kind, inputs = file.operator_name(operator), operator.inputs.tolist()
            if kind == "VAR_HANDLE":
                resources[operator.outputs[0]] = _resource(vars(operator.options or Table()))
            elif kind == "ASSIGN_VARIABLE" and len(inputs) == 2 and inputs[0] in resources:
                values[resources[inputs[0]]] = inputs[1]
            elif kind in self.rules:
                raise UnsupportedError(f"the subgraph that it calls has a {kind}")
            else:
                others.append(operator)
        rest = {"operators": others, "inputs": [], "outputs": list(values.values())}
        file.model = Table(**vars(file.model) | {"subgraphs": [Table(**vars(body) | rest)]})
        program, refusals = self._load(file)
        if refusals:
            raise UnsupportedError(f"the subgraph that it calls has {refusals[0]}")
        self._initial |= zip(values, reference.run(program, []), strict=True)

    def _name(self) -> None:
        self._resources[self.loader.node.outputs[0]] = _resource(self.loader.options)

    def _variable(self, value: str) -> str:
        """The one that the operator at hand reads into `value`, or assigns it to."""
        key, tensor = self._resources.get(self.loader.node.inputs[0]), self.loader.tensor(value)
        if key is None:
            raise UnsupportedError("its variable has no name")
        known = [self.loader.tensor(self._latest[key])] if key in self._latest else []
        for other in (*known, self._initial.get(key, tensor)):
            if (other.size, other.dtype) != (tensor.size, tensor.dtype):
                raise UnsupportedError("its variable changes its size or type")
        return key

    def _read(self) -> None:
        (output,) = self.loader.node.outputs
        if (key := self._variable(output)) in self._latest:
            return self.loader.emit(Reshape(), [self._latest[key]])
        self._first[key] = self._latest[key] = output

    def _assign(self) -> None:
        value = self.loader.node.input(1)
        self._latest[self._variable(value)] = value

    def _own_state(self, slot: int, size: int) -> str:
        name = self.loader.node.input(slot)
        if name not in self._first or self._uses[name] > 1:
            raise UnsupportedError("its state is not a variable tensor of its own")
        if self.loader.tensor(name).size != size:
            raise UnsupportedError("its state has the wrong size")
        return name

    def _data(self, rank: int, dtypes: tuple[str, ...]) -> BoundTensor:
        node = self.loader.node
        data, made = map(self.loader.tensor, (node.inputs[0], node.outputs[0]))
        if data.dtype not in dtypes or made.dtype != data.dtype:
            raise UnsupportedError(f"it makes {made.dtype} of {data.dtype}")
        if data.codes is not None or (len(data.shape), len(made.shape)) != (rank, rank):
            raise UnsupportedError(f"its input and output are not computed tensors of {rank} axes")
        return data

    def _weights(self, slot: int, shape: tuple[int, int]) -> str:
        name = self.loader.node.input(slot)
        weights = self.loader.tensor(name, 0) if name else None
        if not weights or (weights.shape, weights.bits, len(weights.scales)) != (shape, 8, 1):
            raise UnsupportedError(
                f"its input {slot} is not int8 weights of {shape} with one scale"
            )
        return name

    def _bias(self, slot: int, count: int, bits: int) -> str:
        loader, given = self.loader, self.loader.node.input(slot)
        codes = (
            loader.file.values(loader.entries[given]) if given else np.zeros(count, f"int{bits}")
        )
        if codes is None or (codes.size, codes.dtype) != (count, f"int{bits}"):
            raise UnsupportedError(f"its bias is not one constant of {bits} bits for each unit")
        name = f"{loader.node.name} (bias {slot})"
        loader.tensors[name] = BoundTensor(
            (count,), f"int{bits}", bits, np.ones(1, np.float32), 0, codes.ravel(), 0
        )
        return name

    def _lstm(self) -> None:
        loader, node = self.loader, self.loader.node
        data, options = self._data(3, ("int8", "int16")), loader.options
        if any(map(node.input, _LSTM_EXTRAS)):
            raise UnsupportedError("it has peepholes, a projection or layer norm")
        if options.get("cell_activation") != schema.ACTIVATIONS.index("tanh"):
            raise UnsupportedError("its activation is not tanh")
        time_major, units = bool(options.get("time_major")), loader.shape(node.outputs[0])[2]
        weights = [
            self._weights(x, (units, data.shape[2] if x < 5 else units)) for x in range(1, 9)
        ]
        biases = [self._bias(slot, units, 4 * data.bits) for slot in range(12, 16)]
        states = [self._own_state(slot, data.shape[time_major] * units) for slot in (18, 19)]
        if [loader.tensor(name).dtype for name in states] != [data.dtype, "int16"]:
            raise UnsupportedError(
                "its cell state is not int16, or its hidden state not as its data"
            )
        for name in states:
            shape = (data.shape[time_major], units)
            loader.tensors[name] = replace(loader.tensors[name], shape=shape)
        op = Lstm(time_major, float(options.get("cell_clip", 0)))
        loader.emit(op, [node.inputs[0], *weights, *biases, *states])

    def _svdf(self) -> None:
        loader, node = self.loader, self.loader.node
        (batches, depth), times = self._data(2, ("int8",)).shape, loader.tensor(node.inputs[2])
        units = loader.shape(node.outputs[0])[1]
        filters = units * loader.options.get("rank", 0)
        weights, history = (
            self._weights(1, (filters, depth)),
            self._own_state(4, batches * times.size),
        )
        is_whole = times.codes is not None and times.shape[0] == filters
        if not is_whole or times.dtype != loader.tensor(history).dtype:
            raise UnsupportedError("its weights for time are not constants of its state's type")
        op = Svdf(batches * (math.prod(loader.shape(weights)) + times.size))
        loader.emit(
            op, [node.inputs[0], weights, node.inputs[2], self._bias(3, units, 32), history]
        )


def _resource(given: Mapping[str, str]) -> str:
    return f"(variable) {given.get('container', '')}/{given.get('shared_name', '')}"
