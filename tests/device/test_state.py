"""Files with state, held to the tflite-micro package over calls in a row."""

from dataclasses import replace

import numpy as np
import pytest

import mpplanner as mp
from mpplanner.device import carrying, reference
from mpplanner.device.fixed_point import Multiplier
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.pruning import pruned
from mpplanner.export.c.source import CModel
from mpplanner.resources import validate
from mpplanner.resources.arena import place
from mpplanner.resources.dataflow import Dataflow, Task
from mpplanner.resources.schedule import schedule
from tests.device import micro, streaming
from tests.export import c_building
from tests.readers.tflite.building import options

CALLS = 14


@pytest.fixture(scope="module")
def files():
    return [micro.loaded(streaming.file(seed), CALLS) for seed in range(45)]


def test_the_reference_carries_state_as_tflite_micro_does(files):
    for program, inputs, expected in files:
        assert program.states and len(np.unique(expected[0])) > 3
        micro.assert_equal(program, reference.run(program, inputs), expected)


@pytest.mark.parametrize("is_first", [True, False])
def test_an_svdf_rounds_each_of_its_factors_as_tflite_micro_does(is_first):
    """At sums whose codes differ if the factor is worked out in single precision."""
    scales = np.float32([0.0213, 0.00137, 4.003])
    factors = [Multiplier.of(a * b / c) for a, b, c in (scales, scales.astype(float))]
    sums = ((np.arange(120)[:, None] + 0.5) * scales[2] / scales[:2].prod(dtype=float)).astype(int)
    sums = (sums + np.arange(-4, 5)).ravel()
    sums = sums[factors[0].times(sums) != factors[1].times(sums)]
    net, count, codes = streaming.Net(), len(sums), np.array([127] * 1100 + [1], np.int8)
    assert count > 9
    rows = [[*(x // 127 + np.arange(1100)) // 1100, x % 127] for x in sums * is_first]
    data, first, held, second, made = (*scales, 1, scales[2]) if is_first else (1, 1, *scales)
    net.graph.inputs = [net.tensor([1, len(codes)], scales=[data])]
    inputs = [
        *net.graph.inputs,
        net.tensor([count, len(codes)], scales=[first], data=np.int8(rows)),
        net.tensor([count, 1], "int16", [second], data=np.ones(count, np.int16)),
        net.tensor([count], "int32", [held * second], data=np.int32(sums * (not is_first))),
        streaming.variable(net, net.tensor([1, count], "int16", [held])),
    ]
    result = net.op(
        "SVDF", inputs, [net.tensor([1, count], scales=[made])], options("SVDF", rank=1)
    )
    file, stacks = streaming.finished(net, result), [codes[None, None]]
    program = micro.loaded(file)[0]
    micro.assert_equal(program, reference.run(program, stacks), micro.outputs_of(file, stacks, 1))


def test_streams_side_by_side_do_not_meet(files):
    for program, (stack,), (expected, *_) in files[:8]:
        running = reference.ProgramRun(program, 2)
        found = [
            running.invoke([np.stack(pair)])[0][1] for pair in zip(stack[::-1], stack, strict=True)
        ]
        np.testing.assert_array_equal(found, expected)


@c_building.needs_gcc
def test_our_c_carries_state_as_tflite_micro_does(files, tmp_path):
    """With no RAM to spare, every other one runs by rows where it can."""
    programs = [carrying.for_c(pruned(program)[0]) for program, _, _ in files]
    cases = [(inputs, expected) for _, inputs, expected in files]
    for program in map(streaming.nibbles, range(4)):
        shape = program.operands["x"].shape
        inputs = [np.random.default_rng(0).integers(-8, 8, (CALLS, *shape), np.int8)]
        programs.append(_shown_in_bytes(program))
        cases.append((inputs, reference.run(programs[-1], inputs)))
    tpc = mp.load_tpc("c")
    models = [CModel.of(x, tpc, f"m{at}", 10**9 * (at % 2)) for at, x in enumerate(programs)]
    assert any(model.stretches for model in models)
    found = c_building.on_host(models, [inputs for inputs, _ in cases], tmp_path)
    for program, outputs, (_, expected) in zip(programs, found, cases, strict=True):
        micro.assert_equal(program, outputs, expected)


def _shown_in_bytes(program):
    shift, show = program.operators
    operands = {**program.operands, "y": replace(program.operands["y"], bits=8)}
    return replace(program, operands=operands, operators=(shift, replace(show, op=Quantize())))


def test_a_history_takes_one_buffer_and_no_copy():
    net = streaming.Net()
    variables, data = streaming.Resources(net), net.input([1, 1, 1, 8])
    window = streaming.joined(net, variables.read("past", data, [1, 99, 1, 8]), data, 1)
    variables.assign("past", streaming.tail(net, window, 1, 99))
    program, _, _ = micro.loaded(variables.finished(net.dense(net.reshape(window, [1, 800]), 4)))
    model = CModel.of(carrying.for_c(program), mp.load_tpc("c"), "model")
    assert [call.kernel for _, call in model.calls] == ["mp_shift", "mp_multiply_dense"]
    assert model.arena_bytes == 800 + 8 + 16  # the window, the newest frame and the margin


def test_a_state_is_replaced_only_after_its_last_reader():
    tasks = (Task((0, 1), (3,)), Task((0,), (2,)))
    flow = Dataflow((8, 4, 0, 4), tasks, frozenset({1, 2, 3}), carried=((2, 1),))
    assert schedule(flow).order == (0, 1) and not flow.runs_in((1, 0))
    arena = place(flow, (0, 1))
    assert not list(validate.faults(flow, (0, 1), arena))
    assert "after it is replaced" in next(validate.faults(flow, (1, 0), place(flow, (1, 0))))
    moved = replace(arena, offsets=(*arena.offsets[:2], arena.size, arena.offsets[3]))
    assert "does not find" in next(validate.faults(flow, (0, 1), moved))
