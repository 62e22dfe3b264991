"""Cutting a model at named tensors, as a refusal advises."""

import re
import shlex

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from torch import nn

import mpplanner as mp
from tests.export.running import FAST, runtime
from tests.readers.tflite.building import Net, options
from tests.readers.tflite.test_variables import running_sum
from tests.report.conftest import folder, run  # noqa: F401


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.scores, self.boxes = nn.Conv2d(4, 1, 1), nn.Conv2d(4, 2, 1)
        self.body[1].running_mean.fill_(0.5)

    def forward(self, x):
        x = self.body(x)
        return self.scores(x).flatten(1).topk(3).values * 2, self.boxes(x)


def advised(model, samples):
    with pytest.raises(mp.MPPlannerError) as refusal:
        mp.search(model, samples, "c", config=FAST)
    return shlex.split(re.search(r"--outputs (.*?) \(", str(refusal.value))[1])


def test_a_module_is_cut_where_the_refusal_says(tmp_path):
    model, samples = Detector().eval(), torch.randn(16, 3, 6, 6)
    plan = mp.search(model, samples, "c", config=FAST, outputs=advised(model, samples))
    plan.export(tmp_path / "m.c")
    scores, boxes = mp.load_plan(plan.save(tmp_path / "m.plan"), model).apply()(samples)
    torch.testing.assert_close(boxes, model(samples)[1], atol=0.1, rtol=0)
    assert scores.shape == (16, 16)


def test_a_module_path_ends_before_what_would_be_folded_into_it(tmp_path):
    model, samples = Detector().eval(), torch.randn(16, 3, 6, 6)
    graph = mp.prepare(model, samples, outputs=["body.0", "body"])
    plan = mp.search(graph, samples, config=FAST, input_shapes=(1, 3, 6, 6))
    expected = model.body[0](samples), model.body(samples)
    torch.testing.assert_close(plan.apply()(samples), expected, atol=0.06, rtol=0)
    plan.export(tmp_path / "m.onnx")
    with pytest.raises(mp.ModelError, match="Did you mean 'scores'"):
        mp.prepare(graph, outputs="score")


def test_an_onnx_file_on_the_command_line(folder, run):  # noqa: F811
    model = onnx.load("net.onnx")
    first, last = model.graph.node[0].output[0], model.graph.output[0].name
    model.graph.node.append(helper.make_node("RandomNormalLike", [last], ["noise"]))
    model.graph.output[0].name = "noise"
    onnx.save(model, "net.onnx")
    assert advised("net.onnx", np.load("data.npy")) == [last]
    flags = ("--data", "data.npy", "--effort", "fast", "--target", "tflm-host", "--out", "out")
    assert run("search", "--outputs", first, last, "net.onnx", *flags).status == 0
    assert f"outputs:\n- {first}\n- {last}\n" in (folder / "out/run.yaml").read_text()
    assert run("size", "--config", "out/run.yaml").status == 0
    plan = mp.load_plan(next((folder / "out").glob("*.plan")), "net.onnx")
    assert len(plan.apply()(torch.tensor(np.load("data.npy")))) == 2
    assert mp.diagnose("net.onnx", outputs=first).attempts[-1].status == "ok"


def test_an_int8_file_keeps_its_codes_up_to_the_cut(tmp_path):
    net = Net()
    features = net.conv(net.input([1, 6, 6, 2]), 4)
    inputs, best = [features, net.integers([3])], net.tensor([1, 6, 6], "int32", scales=())
    net.op("ARG_MAX", inputs, [best], options("ArgMax", outputType=2))
    path, samples = net.save(tmp_path / "net.tflite", best), torch.randn(8, 6, 6, 2)
    names = advised(path, None)
    assert names == advised(path, samples)
    for target, name in (("c", "m.c"), ("tflm-host", "m.tflite")):
        plan = mp.search(path, None, target, outputs=names)
        mp.load_plan(plan.save(tmp_path / "m.plan"), path).export(tmp_path / name)
    searched = mp.search(path, samples, "c", config=FAST, outputs=names)
    assert mp.load_plan(searched.save(tmp_path / "m.plan"), path).apply()(samples).shape[1:] == (
        6,
        6,
        4,
    )


def test_a_variable_is_still_written_behind_the_cut(tmp_path):
    net = Net("float32")
    total = running_sum(net, net.input([1, 8]))
    path = net.save(tmp_path / "net.tflite", net.op("NEG", [total], [net.like(total)]))
    name = mp.prepare(path).source.graph.nodes[-1].inputs[0]
    part = mp.prepare(path, outputs=name).source.file.data
    whole, cut = (runtime.Interpreter.from_bytes(x) for x in (path.read_bytes(), part))
    for interpreter in (whole, cut) * 3:
        interpreter.set_input(np.ones((1, 8), np.float32), 0)
        interpreter.invoke()
    np.testing.assert_array_equal(cut.get_output(0), -whole.get_output(0))


@pytest.mark.parametrize(
    ("outputs", "words"),
    [([], "lists the names"), ([0], "lists the names"), (["a", "a"], "twice"), ("x", "an input")],
)
def test_wrong_outputs_are_named(outputs, words, folder):  # noqa: F811
    with pytest.raises(mp.MPPlannerError, match=words):
        mp.analyze("net.onnx", outputs=outputs)
