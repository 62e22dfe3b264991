"""Generated files with state, of the kinds that converters write."""

import numpy as np

from mpplanner.device import carrying
from mpplanner.device.ops.copies import Slice
from mpplanner.device.ops.state import Shift
from mpplanner.device.program import BoundProgram, CarriedState, Operator, Port
from mpplanner.device.tensors import BoundTensor
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.graph.model import Node
from tests.readers.tflite.building import Net, options, serialize


def finished(net, *outputs):
    net.model.subgraphs[0].outputs = list(outputs)
    return serialize(net.model)


def _coded(net, shape, scale, dtype=None):
    dtype = dtype or net.dtype
    return net.tensor(shape, dtype, [scale], int(net.random.integers(-9, 9)) * (dtype == "int8"))


def variable(net, index):
    net.graph.tensors[index].isVariable = True
    return index


def _started(net, shape):
    net.graph.inputs.append(_coded(net, shape, 0.0213 if net.dtype == "int8" else 0.00011))
    return net.graph.inputs[-1]


def lstm(seed):
    """One layer or two, at 8 or 16 bits, with cell states of several scales."""
    net = Net("int16" if seed % 4 == 3 else "int8", seed)
    first, second, depth = net.random.integers(1, [4, 6, 40]).tolist()
    data, time_major = _started(net, [first, second, depth]), seed % 3 == 1
    for units in net.random.integers(1, 30, 1 + seed % 2).tolist():
        shapes = [[units, n] for n in (net.shape(data)[2], units) for _ in range(4)]
        weights = [net.kernel(shape, per_channel=False) for shape in shapes]
        for index in weights:
            net.graph.tensors[index].quantization.scale[0] *= 5
        biases = [net.bias(data, each, units) for each in weights[:4]]
        shape = [second if time_major else first, units]
        hidden = variable(net, _coded(net, shape, 0.0077 if net.dtype == "int8" else 3.1e-5))
        cell = variable(net, _coded(net, shape, 2.0 ** -net.random.integers(10, 16), "int16"))
        inputs = [data, *weights, -1, -1, -1, *biases, -1, -1, hidden, cell, -1, -1, -1, -1]
        fields = {"timeMajor": time_major, "cellClip": float(net.random.choice([0, 0.7, 10]))}
        settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=4, **fields)
        result = net.like(hidden, [first, second, units])
        data = net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result], settings)
    return finished(net, data)


def svdf(seed):
    """With a history of 8 bits, which may wrap around, or of 16."""
    net, dtype = Net(seed=seed), "int8" if seed % 2 else "int16"
    batches, depth, units, rank, memory = net.random.integers(1, [4, 50, 20, 4, 20]).tolist()
    data, top = _started(net, [batches, depth]), np.iinfo(dtype).max
    features = net.kernel([units * rank, depth], per_channel=False)
    codes = net.random.integers(-top // 4, top // 4, [units * rank, memory]).astype(dtype)
    times = net.tensor(codes.shape, dtype, [1 / top], data=codes)
    history = variable(net, _coded(net, [batches, codes.size], 1.3 / top, dtype))
    inputs = [data, features, times, net.bias(history, times, units), history]
    settings = options("SVDF", rank=rank, fusedActivationFunction=1)
    result = net.op("SVDF", inputs, [_coded(net, [batches, units], 0.011)], settings)
    words = net.tensor([batches, units], "int32", [3e-5])  # as some keyword spotters end
    return finished(net, result, net.op("QUANTIZE", [result], [words]))


class Resources:
    """Resource variables, and the subgraph that gives some of them their first values."""

    def __init__(self, net):
        self.net, self.initial = net, {}
        net.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))

    def handle(self, name):
        handle = self.net.tensor([], "resource", ())
        return self.net.op("VAR_HANDLE", [], [handle], options("VarHandle", sharedName=name))

    def read(self, name, like, shape, is_set=False):
        net = self.net
        if is_set:
            self.initial[name] = net.random.integers(-99, 99, shape).astype(net.dtype)
        return net.op("READ_VARIABLE", [self.handle(name)], [net.like(like, shape)])

    def assign(self, name, value):
        self.net.op("ASSIGN_VARIABLE", [self.handle(name), value], [])

    def finished(self, *outputs):
        self.net.subgraph()
        for name, codes in self.initial.items():
            self.assign(name, self.net.tensor(codes.shape, data=codes))
        return finished(self.net, *outputs)


def tail(net, data, axis, count):
    shape = net.shape(data)
    starts = [(n - count) * (at == axis) for at, n in enumerate(shape)]
    settings = map(net.integers, (starts, shape, [1] * len(shape)))
    result = net.like(data, np.subtract(shape, starts).tolist())
    return net.op("STRIDED_SLICE", [data, *settings], [result], options("StridedSlice"))


def joined(net, first, second, axis):
    shape = net.shape(first)
    shape[axis] += net.shape(second)[axis]
    settings = options("Concatenation", axis=axis)
    return net.op("CONCATENATION", [first, second], [net.like(first, shape)], settings)


def histories(seed):
    """Streaming convolutions. A history is cut before or after the newest frames join it."""
    net = Net("int16" if seed % 3 == 2 else "int8", seed)
    variables, data = Resources(net), _started(net, [1, *net.random.integers(1, [4, 4, 20])])
    for name in "abc":
        axis, shape = int(net.random.integers(1, 3)), net.shape(data)
        step, length, is_set = (
            shape[axis],
            int(net.random.integers(1, 12)),
            net.random.random() < 0.5,
        )
        is_whole = net.random.random() < 0.5
        shape[axis] = length + step * is_whole
        past = variables.read(name, data, shape, is_set)
        window = joined(net, tail(net, past, axis, length) if is_whole else past, data, axis)
        variables.assign(name, window if is_whole else tail(net, window, axis, length))
        wide = net.conv(window, 48, 1) if name == "a" else window  # which rows can spare
        data = net.conv(wide, int(net.random.integers(2, 20)), stride=3)
        net.graph.tensors[data].quantization.scale = [net.scale(window) * 0.7]
    return variables.finished(data)


def tangles(seed):
    """Variables that are swapped, delayed, summed, read late, shown, shared or never assigned."""
    net = Net(seed=seed)
    variables, data = Resources(net), _started(net, [1, 6])
    names, pick = "abcd", lambda: int(net.random.choice(pool))
    pool = [data, *(variables.read(name, data, [1, 6], True) for name in names)]
    for _ in range(6):
        kind = net.random.integers(4)
        if kind == 0:
            pool.append(net.reshape(pick(), [1, 6]))
        elif kind == 1:
            pool.append(net.dense(pick(), 6, per_channel=False))
            net.graph.tensors[pool[-1]].quantization.scale = [0.004]
        else:
            pool.append(net.binary("SUB", pick(), pick()))
    for name in names[seed % 2 :]:
        variables.assign(name, pick())
    again = variables.read("b", data, [1, 6])
    return variables.finished(net.binary("ADD", again, data), *dict.fromkeys([pick(), pool[-1]]))


def in_float(seed):
    """As older converters leave a variable: in float, and perhaps set by an operator."""
    net = Net(seed=seed)
    variables, data = Resources(net), _started(net, [1, 1, 1, 5])
    real = net.op(
        "READ_VARIABLE", [variables.handle("past")], [net.tensor([1, 3, 1, 5], "float32")]
    )
    window = joined(net, net.op("QUANTIZE", [real], [net.like(data, [1, 3, 1, 5])]), data, 1)
    kept = net.tensor([1, 3, 1, 5], "float32")
    variables.assign("past", net.op("DEQUANTIZE", [tail(net, window, 1, 3)], [kept]))
    net.subgraph()
    codes = net.tensor([1, 3, 1, 5], data=net.random.integers(-9, 9, 15).astype(np.int8))
    variables.assign("past", net.op("DEQUANTIZE", [codes], [net.tensor([1, 3, 1, 5], "float32")]))
    return finished(net, window)


KINDS = [lstm, svdf, histories, tangles, in_float]


def file(seed):
    return KINDS[seed % len(KINDS)](seed // len(KINDS))


def nibbles(seed):
    """A history of 4 bits, which no file can hold."""
    rows, step, length, depth = np.random.default_rng(seed).integers(1, [5, 4, 9, 12]).tolist()
    newest, window = (
        BoundTensor((rows, n, depth), "int8", 4, np.ones(1, np.float32), -3)
        for n in (step, step + length)
    )
    tensors = {"x": newest, "past": window, "window": window, "y": window}
    origin, whole = Node("history", "concat", (), ()), Slice(tuple(map(range, window.shape)))
    operators = (
        Operator("shift", Shift(1), ("past", "x"), "window", origin),
        Operator("show", whole, ("window",), "y", origin),
    )
    ports = ((Port(name, name, (0, 1, 2)),) for name in "xy")
    return BoundProgram(tensors, operators, *ports, states=(CarriedState("past", "window"),))


def program(seed):
    """As our C runs it."""
    return nibbles(seed) if seed % 8 == 7 else carrying.for_c(load(ModelFile(file(seed)))[0])
