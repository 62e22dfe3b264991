"""A .tflite file has no gap exactly if the real runtime loads and runs it."""

import itertools

import numpy as np
import pytest

pytest.importorskip("tflite_micro", reason="the tflite-micro package is not installed")

import mpplanner as mp
from mpplanner.device.tflite import searchable
from mpplanner.readers.tflite import to_onnx
from tests.readers.tflite import specimens
from tests.readers.tflite.building import Net, fb, options, serialize
from tests.readers.tflite.single import conv, dense
from tests.readers.tflite.vendors import Micro

HOST = mp.load_tpc("tflm-host")
ARENA = 2**23
SEARCH = "`mpplanner search` writes an int8 file"
TYPES = ("float32", "float16", "int8", "uint8", "int16", "int32")
plain = specimens.plain
WITH_KERNELS = ("matmul", "attention", "lstm", "svdf", "variable", "branch")
OPERATORS = {
    **{n: x for n, x in (specimens.FLOAT | specimens.BOTH).items() if n not in WITH_KERNELS},
    **{name: plain(name) for name in ("RELU", "RELU6", "HARD_SWISH")},
    **{name: plain(name, name.title(), 2) for name in ("ADD", "SUB", "MUL")},
    **{name: lambda net, x, name=name: net.squash(name, x) for name in ("LOGISTIC", "SOFTMAX")},
    "MEAN": lambda net, x: net.reduce("MEAN", x),
    "MAX_POOL_2D": lambda net, x: net.pool("MAX_POOL_2D", x),
    "CONCATENATION": lambda net, x: net.concat(x, x),
    "PAD": plain("PAD", constants=[[[0, 0], [1, 1], [1, 1], [0, 0]]], shape=[1, 6, 6, 8]),
}
# These refuse the specimen's scales or its inputs of zero, whatever the type.
del OPERATORS["DIV"], OPERATORS["RSQRT"], OPERATORS["LOG_SOFTMAX"]


@pytest.fixture(scope="module")
def micro():
    with Micro() as running:
        yield running


def gaps(path, tpc=HOST):
    return mp.analyze(path, tpc=tpc).unsupported


def test_every_real_file(micro, shared_data):
    runs = {path: micro.runs(path, ARENA) for path in shared_data.rglob("*.tflite")}
    assert {path: not gaps(path) for path in runs} == runs
    assert set(runs.values()) == {True, False}


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_at_each_type(micro, tmp_path, name):
    for dtype in TYPES:
        net = Net(dtype)
        path = net.save(tmp_path / "m.tflite", OPERATORS[name](net, net.input(specimens.SHAPE)))
        assert micro.runs(path, ARENA) == (not gaps(path)), dtype


@pytest.mark.parametrize("name", ["QUANTIZE", "DEQUANTIZE"])
def test_each_change_of_type(micro, tmp_path, name):
    for given, made in itertools.product(TYPES, TYPES if name == "QUANTIZE" else ["float32"]):
        net = Net()
        result = net.op(name, [net.input([1, 4], given)], [net.tensor([1, 4], made)])
        path = net.save(tmp_path / "m.tflite", result)
        assert micro.runs(path, ARENA) == (not gaps(path)), (given, made)


def test_softmax_may_widen(micro, tmp_path):
    net = Net()
    result = net.tensor([1, 4], "int16", scales=[2**-16], zero=-(2**15))
    net.op("SOFTMAX", [net.input([1, 4])], [result], options("Softmax", beta=1.0))
    assert micro.runs(net.save(tmp_path / "m.tflite", result), ARENA)
    assert not gaps(tmp_path / "m.tflite")


def dynamic_range():
    net = Net()
    inputs = [net.input([1, 8], "float32"), net.kernel([4, 8], per_channel=False), -1]
    result = net.tensor([1, 4], "float32")
    return net, net.op("FULLY_CONNECTED", inputs, [result], options("FullyConnected"))


def unsigned():
    net, result = conv((1, 4, 4, 2), 1, (3, 3))
    for index in (0, 1, result):
        net.graph.tensors[index].type = fb.TensorType.UINT8
    return net, result


def halves():
    net = Net("float32")
    data, stored = net.input([1, 8]), net.tensor([4, 8], "float16", data=np.eye(4, 8, dtype="f2"))
    inputs = [data, net.op("DEQUANTIZE", [stored], [net.tensor([4, 8])]), -1]
    return net, net.op("FULLY_CONNECTED", inputs, [net.tensor([1, 4])], options("FullyConnected"))


def behind():
    net, result = dense((1, 8), 4)
    buffer = net.model.buffers[net.graph.tensors[1].buffer]
    data, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 4096, 32
    net.graph.outputs = [result]
    return serialize(net.model).ljust(4096, b"\0") + data


def saved(made, path):
    if isinstance(made, bytes):
        path.write_bytes(made)
        return path
    return made[0].save(path, made[1])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (unsigned, "uint8"),
        (halves, "float16"),
        (dynamic_range, "float32 with a kernel of int8"),
        (lambda: dense((1, 8), 4, bits=4, per_channel=True), "a scale for each output"),
        (behind, "Buffer.offset"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_the_advice_makes_it_load(micro, tmp_path, build, cause):
    path = saved(build(), tmp_path / "m.tflite")
    (gap,) = gaps(path)
    assert cause in gap
    assert SEARCH in gap
    shape = fb.ModelT.InitFromPackedBuf(path.read_bytes()).subgraphs[0].tensors[0].shape
    samples = np.random.default_rng(0).normal(size=(16, *shape[1:])).astype(np.float32)
    plan = mp.search(path, samples, "tflm", config=mp.SearchConfig(effort="fast"))
    written = plan.export(tmp_path / "new.tflite").path
    assert micro.runs(written, ARENA)
    assert not gaps(written, "tflm")


def test_a_search_is_not_advised_where_it_cannot_run(tmp_path):
    net, result = dense((1, 8), 4)
    net.graph.tensors[1].sparsity = fb.SparsityParametersT()
    (gap,) = gaps(net.save(tmp_path / "m.tflite", result))
    assert "sparse" in gap
    assert "convert the model again" in gap
    assert set(to_onnx._RULES) - {"CALL_ONCE", "ASSIGN_VARIABLE"} == searchable.OPERATORS
