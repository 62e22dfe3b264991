"""Models with state, as a user plans them."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import mpplanner as mp
from mpplanner.simulation.data.binding import Batch
from mpplanner.simulation.quant.coded_model import CodedModel
from mpplanner.simulation.stream_data import read_streams

FAST = mp.SearchConfig(effort="fast", cache=False)
EIGHT_BITS = [mp.Rule("*", activation_bits=8)]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def in_turn(module, steps):
    with torch.no_grad():
        return torch.stack([module(torch.as_tensor(step)) for step in steps])


def error(found, exact):
    return float(((found - exact).square().mean(0).sqrt() / exact.std(0)).max())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(4, 8, 2, batch_first=True), nn.Linear(8, 2)
        for weights in self.parameters():
            nn.init.normal_(weights, std=0.5 if weights.ndim > 1 else 0.05)

    def forward(self, x, hx=None):
        sequence, hx = self.lstm(x, hx)
        return self.head(sequence[:, -1]), hx


def onnx_model(nodes, inputs, outputs, **constants):
    types = {
        name: onnx.TensorProto.FLOAT if shape else onnx.TensorProto.INT64
        for name, shape in inputs.items()
    }
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(name, types[name], x) for name, x in inputs.items()],
        list(map(helper.make_empty_tensor_value_info, outputs)),
        [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def averager():
    """Each call moves it by less than one step of 8 bits."""
    nodes = [
        helper.make_node("Sub", ["x", "mean"], ["gap"]),
        helper.make_node("Mul", ["gap", "rate"], ["change"]),
        helper.make_node("Add", ["mean", "change"], ["next"]),
        helper.make_node("MatMul", ["next", "w"], ["y"]),
    ]
    inputs = {"x": [1, 3], "mean": [1, 3]}
    return onnx_model(nodes, inputs, ["y", "next"], rate=np.float32(0.002), w=noise(3, 2))


def slow_signal():
    return 1 + np.sin(np.arange(600, dtype=np.float32)[:, None] / [40, 55, 70]) / 3


@pytest.fixture(scope="module")
def planned():
    torch.manual_seed(0)
    model, shapes = Recurrent().eval(), {"x": (1, 1, 4)}
    states = {"output_1": "hx"}
    return model, mp.search(
        model, noise(8, 24, 4), "c", config=FAST, states=states, input_shapes=shapes
    )


def test_apply_carries_the_state_of_each_stream_until_it_is_reset(planned):
    (model, plan), streams = planned, torch.tensor(noise(3, 30, 4, seed=1))
    module, steps = plan.apply(), streams.transpose(0, 1)[:, :, None]
    found = in_turn(module, steps)
    exact = model.head(model.lstm(streams)[0]).transpose(0, 1).detach()
    assert error(found.flatten(0, 1), exact.flatten(0, 1)) < 0.05 and plan.verdict == "fits"
    assert plan.fidelity.samples == 2 * 24
    assert not torch.equal(module(steps[0]), found[0])
    with pytest.raises(mp.DataError, match="reset"):
        module(steps[0, :1])
    module.reset()
    assert torch.equal(module(steps[0]), found[0])


def test_a_saved_plan_knows_its_states(planned, tmp_path):
    (model, plan), steps = planned, noise(5, 1, 1, 4)
    loaded = mp.load_plan(plan.save(tmp_path / "a.plan"), model)
    assert torch.equal(in_turn(loaded.apply(), steps), in_turn(plan.apply(), steps))
    assert loaded.resource_utilization == plan.resource_utilization


def test_the_device_computes_what_apply_does(planned, tmp_path):
    result = planned[1].export(tmp_path / "model.c")
    assert result.samples > 20 and result.error < 0.02


def test_drift_over_one_recording_damages_a_plan_and_the_state_is_named(tmp_path):
    options = {"config": FAST, "states": {"next": "mean"}}
    narrow = mp.search(averager(), slow_signal(), "c", rules=EIGHT_BITS, **options)
    assert narrow.verdict == "damaged" and "`mean` at 8" in narrow.reason
    plan = mp.search(averager(), slow_signal(), "c", **options)
    assert plan.verdict == "fits" and plan.fidelity.outputs["y"] < 0.1
    assert plan.fidelity.samples == 150
    written = onnx.load(plan.export(tmp_path / "model.onnx").path).graph
    assert [x.name for x in (*written.input, *written.output)] == ["x", "mean", "y", "next"]


def test_an_element_that_runs_away_does_not_coarsen_the_rest_of_the_state():
    nodes = [
        helper.make_node("Mul", ["cell", "keep"], ["kept"]),
        helper.make_node("Add", ["kept", "x"], ["next"]),
        helper.make_node("Tanh", ["next"], ["squashed"]),
        helper.make_node("MatMul", ["squashed", "w"], ["y"]),
    ]
    constants = {"keep": np.float32([[1, 0.8, 0.8]]), "w": noise(3, 2)}
    model = onnx_model(nodes, {"x": [1, 3], "cell": [1, 3]}, ["y", "next"], **constants)
    steps = noise(800, 3) / 20 + np.float32([4, 0, 0])  # the first counts up to 3,200
    rules = [mp.Rule("x", activation_bits=16), mp.Rule("keep", weight_bits=16)]
    plan = mp.search(model, steps, "c", config=FAST, states={"next": "cell"}, rules=rules)
    assert plan.fidelity.outputs["y"] < 0.05


class Echo(nn.Module):
    """`early` reaches the output only through the buffer, a call later."""

    def __init__(self):
        super().__init__()
        self.early, self.idle = nn.Linear(32, 32), nn.Linear(32, 32)
        self.register_buffer("last", torch.ones(1, 32))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        y = self.last + self.idle(x) / 100
        self.last.copy_(self.early(x))
        self.calls += 1
        return y


def test_a_buffer_is_state_and_a_layer_that_only_feeds_it_keeps_its_bits():
    model, steps = Echo().eval(), noise(20, 1, 32, seed=1)
    whole = mp.analyze(model, steps[0], "c").resource_utilization.weights_memory
    budget = mp.ResourceUtilization(weights_memory=whole - 200)
    plan = mp.search(model, noise(200, 32), "c", budget, config=FAST)
    assert plan.stored_bits["early.weight"] > plan.stored_bits["idle.weight"] + 2
    found, exact = in_turn(plan.apply(), steps), in_turn(model, steps)
    assert error(found, exact) < 0.2 and abs(float(found[0].mean()) - 1) < 0.05


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ({"nxt": "mean"}, r"names no output: the model has 'y' \(1, 2\), 'next' \(1, 3\).*'next'"),
        ({"next": "h"}, "names no input"),
        ({"mean": "next"}, "The output comes first: next=mean"),
        ({"y": "mean"}, r"shape \(1, 2\), and cannot become input 'mean'"),
        (["next"], "states maps the name of an output"),
    ],
)
def test_a_wrong_state_is_named(states, message):
    with pytest.raises(mp.MPPlannerError, match=message):
        mp.analyze(averager(), states=states)


@pytest.mark.parametrize(
    ("shapes", "lengths"),
    [
        ([(9, 3)], [9]),
        ([(9, 1, 3)], [9]),
        ([(2, 9, 3)], [9, 9]),
        ([(2, 1, 1, 3)], [1, 1]),
        ([(9, 3), (4, 3)], [9, 4]),
        ([(1, 3)] * 5, [5]),
        ([(1000, 3)], [40] * 4),
    ],
)
def test_the_shapes_of_streams(shapes, lengths):
    graph = mp.prepare(averager(), states={"next": "mean"}).graph
    batches = [("a batch", Batch({"x": noise(*shape)})) for shape in shapes]
    assert list(map(len, read_streams(batches, graph, most=10))) == lengths


def test_a_recording_that_is_not_cut_into_calls_is_refused():
    with pytest.raises(mp.DataError, match=r"\(steps, 3\) for one stream"):
        mp.search(averager(), noise(300), states={"next": "mean"})


def branching(other_rows=6):
    def branch(name, rows):
        node = helper.make_node("MatMul", ["x", name], [f"{name}_y"])
        weights = [numpy_helper.from_array(noise(rows, 4, seed=len(name)), name)]
        return helper.make_graph(
            [node], name, [], [helper.make_empty_tensor_value_info(f"{name}_y")], weights
        )

    branches = {"then_branch": branch("wide", 6), "else_branch": branch("narrow", other_rows)}
    nodes = [
        helper.make_node("Equal", ["rate", "high"], ["is_high"]),
        helper.make_node("If", ["is_high"], ["y"], **branches),
    ]
    return onnx_model(nodes, {"x": ["batch", 6], "rate": []}, ["y"], high=np.int64(16000))


def test_the_branch_that_the_data_chooses_is_planned(tmp_path):
    x, rate = noise(32, 6), np.array(8000)
    plan = mp.search(branching(), {"x": x, "rate": rate}, "c", config=FAST)
    module = mp.load_plan(plan.save(tmp_path / "a.plan"), branching()).apply()
    assert list(plan.weight_bits) == ["narrow"]
    assert error(module(x, rate), torch.tensor(x @ noise(6, 4, seed=6))) < 0.05
    with pytest.raises(mp.DataError, match="rate = 8000"):
        module(x, 16000)
    with pytest.raises(mp.DataError, match="another value in batch 1"):
        mp.search(branching(), [{"x": x, "rate": rate}, {"x": x, "rate": 2 * rate}], config=FAST)


def test_the_only_branch_that_runs_is_taken_and_else_the_weights_are_said_to_stay():
    graph = mp.prepare(branching(other_rows=3)).graph
    assert graph.inputs == ("x",) and [node.op for node in graph.nodes] == ["linear"]
    data = {"x": noise(16, 6), "rate": np.array([8000, 16000] * 8)}
    with pytest.warns(UserWarning, match="stay in float. Give 'rate' one value"):
        mp.search(branching(), data, config=FAST)


class Centring(nn.Module):
    def __init__(self, memory):
        super().__init__()
        self.memory, self.layer = memory, nn.Linear(4, 2)
        self.register_buffer("total", torch.zeros(1, 4))
        self.register_buffer("count", torch.zeros(1, 1))

    def forward(self, x):
        self.total, self.count = self.memory * self.total + x, self.memory * self.count + 1
        return self.layer(x - self.total / self.count)


@pytest.mark.parametrize("memory", [1, 0.9])
def test_state_that_grows_for_ever_is_named(memory):
    plan = mp.search(Centring(memory), 2 + noise(4, 100, 4), "c", input_shapes=(1, 4), config=FAST)
    assert any("'count' still grows" in x for x in plan.warnings) == (memory == 1)


def test_what_is_measured_and_checked_is_what_apply_gives():
    rules = [mp.Rule("*", weight_bits=4)]
    plan = mp.search(Echo(), noise(200, 32), "c", rules=rules, config=FAST)
    steps, outcome = torch.from_numpy(noise(20, 1, 32, seed=1)), plan._outcome
    graph = outcome.held_out.program.graph
    streamer = CodedModel(outcome.held_out.program, outcome.quantization).streamer(graph.outputs)
    (found,) = streamer.run({"x": steps}, streamer.start(1))[0].values()
    assert found.allclose(in_turn(plan.apply(), steps), atol=1e-6)
