"""What stands between a logger's files or a streaming model and a first plan."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import parser

import mpplanner as mp
from tests.simulation.reading import pairs, read
from tests.simulation.test_files import write_dense

SUMMING = """<ir_version: 10, opset_import: ["" : 18]>
summing (float[1, 3] x, float[1, 3] total) => (float[1, 3] y, float[1, 3] next) {
    next = Add(x, total)
    y = Relu(next)
}"""
TWO_STREAMS = """
import numpy
def last(model):
    x = numpy.load("streams.npz")["x"]
    model(x[:, 0])
    model.reset()
    return [model(x[:, step]) for step in range(x.shape[1])][-1].sum()
"""


def test_a_german_excel_names_its_columns_and_classes(tmp_path):
    text = "Zeit;Höhe;Aktivität\r\n0;1,5;zurück\r\n1;2,5;vor\r\n"
    (tmp_path / "log.csv").write_bytes(text.encode("cp1252"))
    for named in ({}, {"columns": "höhe", "label_column": "Aktivität"}):
        found = read(tmp_path / "log.csv", (1, 1), classes="zurück,vor", **named)
        assert pairs(found) == [([1.5], 0), ([2.5], 1)]
    with pytest.raises(mp.DataError, match="--label-column"):
        read(tmp_path / "log.csv", (1, 1), classes="a,b")


@pytest.mark.parametrize(("made", "count"), [((3, 2), 1), ((1, 3, 2), 1), ((4, 3, 2), 4)])
def test_features_need_no_axes_of_length_1(tmp_path, made, count):
    (tmp_path / "clip.bin").touch()
    features = np.broadcast_to(np.arange(6.0).reshape(3, 2), made)
    found = read(tmp_path, (1, 3, 2, 1), preprocess=lambda path: features)
    (stack,) = found.arguments.values()
    assert stack.reshape(count, 6).tolist() == [[0, 1, 2, 3, 4, 5]] * count
    assert stack.shape[1:] == (1, 3, 2, 1)


def test_the_order_of_named_classes_is_advised(run, folder):
    write_dense("m.onnx", (1, 3), np.eye(3))
    lines = ["1,0,0,idle", "0,1,0,walk", "0,0,1,run"] * 8
    Path("log.csv").write_text("\n".join(["a,b,c,activity", *lines]))
    line = ("size", "m.onnx", "--data", "log.csv")
    assert "give --classes idle,walk,run." in run(*line).err
    assert "100.0% on 24 samples" in run(*line, "--classes", "idle,walk,run").out


def test_size_runs_a_float_model_through_its_streams(run, folder, monkeypatch):
    onnx.save(parser.parse_model(SUMMING), "m.onnx")
    x = np.random.default_rng(0).random((2, 20, 3), "float32")
    y = x.cumsum(1).argmax(2)
    y[0, :10] = (y[0, :10] + 1) % 3
    np.savez("streams.npz", x=x, y=y)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("two_streams.py").write_text(TWO_STREAMS)
    line = ("size", "m.onnx", "--data", "streams.npz")
    assert "--state OUTPUT=INPUT" in run(*line).err
    line += ("--state", "next=total", "--metric", "two_streams.py:last", "--json")
    grade = run(*line).json["accuracy"]
    assert (grade["top1"], grade["samples"]) == (0.75, 40)
    assert grade["metric"] == pytest.approx(x.sum())


def test_size_runs_an_int8_file_through_its_streams(run, folder, monkeypatch):
    pytest.importorskip("tflite_micro")
    from tests.device.micro import outputs_of
    from tests.device.streaming import finished, variable
    from tests.readers.tflite.building import Net, options

    net = Net()
    data, features = net.input([1, 16]), net.kernel([4, 16], per_channel=False)
    times = net.tensor([4, 3], "int8", [1 / 127], data=net.random.integers(-99, 99, (4, 3), "int8"))
    history = variable(net, net.tensor([1, 12], "int8", [0.05]))
    inputs = [data, features, times, net.bias(history, times, 4), history]
    settings = options("SVDF", rank=1, fusedActivationFunction=1)
    file = finished(net, net.op("SVDF", inputs, [net.tensor([1, 4], "int8", [1 / 16])], settings))
    Path("m.tflite").write_bytes(file)
    codes = np.random.default_rng(0).integers(-128, 128, (2, 12, 1, 16), "int8")
    found = np.array([outputs_of(file, [stream], 1)[0][:, 0] for stream in codes])
    np.savez("streams.npz", x=codes[:, :, 0], y=found.argmax(2))
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("two_streams.py").write_text(TWO_STREAMS)
    line = ("size", "m.tflite", "--data", "streams.npz", "--metric", "two_streams.py:last")
    grade = run(*line, "--json").json["accuracy"]
    assert (grade["top1"], grade["samples"], grade["engine"]) == (1, 24, "integer_reference")
    assert grade["metric"] == found[:, -1].astype(int).sum() / 16


def test_a_slight_error_that_breaks_the_floor_gets_its_remedy(run, folder):
    write_dense("m.onnx", (1, 2), [[1], [1]])
    x = np.random.default_rng(0).normal(size=(160, 2)).astype("float32")
    np.savez("xy.npz", x=x, y=x.sum(1) + 0.004)
    line = ("search", "m.onnx", "--data", "xy.npz", "--max-drop", "50%", "--json")
    lost = run(*line).json
    assert lost["verdict"] == "damaged" and lost["worst_output"]["error"] < 0.1
    assert "activation_bits=16" in " ".join(lost["worst_output"]["flags"])


@pytest.mark.parametrize("held", [0, 1])
def test_state_that_is_given_as_zeros_is_pointed_out(run, folder, held):
    onnx.save(parser.parse_model(SUMMING), "m.onnx")
    x = np.random.default_rng(0).random((32, 3), "float32")
    np.savez("calls.npz", x=x, total=held * x[::-1])
    assert ("--state OUTPUT=total" in run("search", "m.onnx", "--data", "calls.npz").err) != held
