"""Float files with state, against TFLite Micro over several calls."""

import numpy as np
import pytest
import torch

import mpplanner as mp
from mpplanner.readers.adapting import adapted
from mpplanner.simulation.streaming import Streamer
from tests.export.running import runtime
from tests.readers.tflite.building import Net, options


def lstm(net, data, time_major=False):
    inputs = [net.reshape(data, [2, 1, 4] if time_major else [1, 2, 4])]
    inputs += [net.kernel([5, depth]) for depth in [4] * 4 + [5] * 4]
    inputs += [-1] * 3 + [net.kernel([5]) for _ in range(4)] + [-1] * 2
    inputs += [net.state([1, 5]), net.state([1, 5])] + [-1] * 4
    fields = {"fusedActivationFunction": 4, "cellClip": 0.2, "timeMajor": time_major}
    result = net.tensor([*net.shape(inputs[0])[:2], 5])
    settings = options("UnidirectionalSequenceLSTM", **fields)
    return net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result], settings)


def lstm_by_time(net, data):
    return lstm(net, data, time_major=True)


def svdf(net, data):
    inputs = [data, net.kernel([6, 8]), net.kernel([6, 4]), net.kernel([3]), net.state([1, 24])]
    settings = options("SVDF", rank=2, fusedActivationFunction=1)
    return net.op("SVDF", inputs, [net.tensor([1, 3])], settings)


def running_sum(net, data):
    def handle():
        made = net.tensor([], "resource", scales=())
        return net.op("VAR_HANDLE", [], [made], options("VarHandle", sharedName="total"))

    main = net.graph
    net.subgraph()
    net.op("ASSIGN_VARIABLE", [handle(), net.kernel([1, 8])], [])
    net.graph = main
    net.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
    old = net.op("READ_VARIABLE", [variable := handle()], [net.like(data)])
    total = net.op("ADD", [old, data], [net.like(data)], options("Add"))
    net.op("ASSIGN_VARIABLE", [variable, total], [])
    return total


def written(build, folder):
    net = Net("float32")
    path = net.save(folder / "float.tflite", build(net, net.input([1, 8])))
    steps = np.random.default_rng(0).normal(size=(40, 1, 8)).astype(np.float32)
    interpreter, expected = runtime.Interpreter.from_file(str(path), arena_size=2**16), []
    for step in steps:
        interpreter.set_input(step, 0)
        interpreter.invoke()
        expected.append(interpreter.get_output(0).copy())
    return path, steps, np.stack(expected)


@pytest.mark.parametrize("build", [lstm, lstm_by_time, svdf, running_sum])
def test_the_float_form_keeps_state_as_the_runtime_does(build, tmp_path):
    path, steps, expected = written(build, tmp_path)
    prepared = mp.prepare(path, tpc="c")
    source = adapted(prepared.source.in_float(), {}, writes_out=True)
    (given,), (result,) = source.graph.inputs, source.graph.outputs
    streamer = Streamer(source.program(), [result])
    found, _ = streamer.run({given: torch.tensor(steps)}, streamer.start(1))
    np.testing.assert_allclose(found[result], expected, atol=1e-5)
    assert prepared.obstacle is None and prepared.graph.states


@pytest.mark.parametrize("build", [lstm, svdf, running_sum])
def test_such_a_file_is_searched_and_written_with_its_state(build, tmp_path):
    path, steps, expected = written(build, tmp_path)
    plan = mp.search(path, steps, "tflm-host", config=mp.SearchConfig(effort="fast"))
    assert plan.export(tmp_path / "model.tflite").error < 0.02
    module = mp.load_plan(plan.save(tmp_path / "model.plan"), path).apply()
    found = np.stack([module(step) for step in steps])
    assert np.sqrt(np.mean((found - expected) ** 2)) < 0.05 * expected.std()
