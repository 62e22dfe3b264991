"""Graphs with state, lowered for both back ends and bound to made-up values."""

import numpy as np
import pytest
from torch import nn

import mpplanner as mp
from mpplanner.device import reference
from mpplanner.device.candidates import find_candidates
from mpplanner.device.deployment import bound_program, program_of
from mpplanner.device.ports import with_state_as_ports
from mpplanner.device.stand_ins import StandIns
from mpplanner.device.tensors import Bias, WeightOperand
from mpplanner.device.tflite.serializing import serialize
from mpplanner.export import placement
from mpplanner.export.c.source import CModel
from mpplanner.export.tflite import sizing
from mpplanner.graph.model import Graph, Kind, Node, Tensor
from mpplanner.resources.costs import CostModel
from mpplanner.resources.usage import Usage
from mpplanner.resources.utilization import RUTarget
from tests.device import micro
from tests.device.generated import random_inputs
from tests.export import c_building
from tests.export.running import runtime

INITIAL = np.linspace(-2, 2, 24).reshape(1, 4, 6)


def candidates_for(target):
    """A convolution over a history that does not start at zero, a running sum, and a delay."""
    shapes = {"x": 2, "window": 8, "kept": 6, "sum": 2, "mixed": 2, "y": 2, "late": 2}
    tensors = {name: Tensor(name, (1, 4, n)) for name, n in shapes.items()}
    for name, length in {"past": 6, "total": 2, "before": 2}.items():
        tensors[name] = Tensor(name, (1, 4, length), Kind.STATE)
    tensors["w"] = Tensor("w", (4, 4, 7), Kind.CONSTANT)
    window = {"strides": (1,), "dilations": (1,), "pads": (0, 0), "groups": 1}
    nodes = (
        Node("join", "concat", ("past", "x"), ("window",), {"axis": 2}),
        Node("cut", "slice", ("window",), ("kept",), {"spans": ((0, 1, 1), (0, 4, 1), (2, 6, 1))}),
        Node("conv", "conv", ("window", "w"), ("mixed",), window),
        Node("add", "add", ("total", "x"), ("sum",)),
        Node("less", "sub", ("mixed", "before"), ("late",)),
        Node("out", "add", ("late", "sum"), ("y",)),
    )
    states = {"kept": "past", "sum": "total", "mixed": "before"}
    graph = Graph(tensors, nodes, ("x",), ("y", "window"), states=states)
    return find_candidates(graph, mp.load_tpc(target), (), {"past": INITIAL}.get)


def planned(target, bits):
    candidates = candidates_for(target)
    widths = {**candidates.base_widths, **{x.name: bits for x in candidates.activations}}
    program = bound_program(candidates.at(widths), StandIns(candidates, widths))
    usage = Usage(CostModel.public(candidates, "deployed").at(widths), widths)
    inputs = random_inputs([(program.operands["x"].shape, f"int{bits}")], 6)
    return program, usage, inputs


def check_history(program, inputs, windows):
    """By hand: each window is the eight latest frames, and the first six are the initial ones."""
    held, (frames,) = program.operands["x"], inputs
    first = np.round(INITIAL[0].T / held.scale) + held.zero_point
    frames = np.concatenate([first, frames.reshape(-1, 4)])
    expected = [frames[at : at + 8] for at in range(0, 12, 2)]
    np.testing.assert_array_equal(windows.reshape(6, 8, 4), expected)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_file_keeps_its_state_in_the_stated_arena_and_forgets_it_on_reset(bits):
    program, usage, inputs = planned("tflm-host", bits)
    data = serialize(program, placement.order(usage), placement.offsets(usage))
    found = sizing.measure(data, mp.load_tpc("tflm-host"))
    for metric in (RUTarget.WEIGHTS, RUTarget.ACTIVATION):
        assert found.amount(metric) <= usage.amount(metric)
    expected = reference.run(program, inputs)
    check_history(program, inputs, expected[1])
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=sizing.arena_bytes(usage))
    for _ in range(2):
        for codes, *outputs in zip(*inputs, *expected, strict=True):
            interpreter.set_input(codes, 0)
            interpreter.invoke()
            micro.assert_equal(program, list(map(interpreter.get_output, (0, 1))), outputs)
        interpreter.reset()
    read_back, *_ = micro.loaded(data)
    micro.assert_equal(program, reference.run(read_back, inputs), expected)


@c_building.needs_gcc
def test_our_c_gives_a_graphs_state_its_first_values_and_carries_it(tmp_path):
    cases = [planned("c", bits) for bits in (8, 16)]
    models = [CModel(x, usage, f"m{at}") for at, (x, usage, _) in enumerate(cases)]
    found = c_building.on_host(models, [inputs for _, _, inputs in cases], tmp_path)
    for (program, _, inputs), outputs in zip(cases, found, strict=True):
        micro.assert_equal(program, outputs, reference.run(program, inputs))
        check_history(program, inputs, outputs[1])


@pytest.mark.parametrize("target", ["c", "tflm"])
def test_the_steps_of_a_sequence_share_their_weights_and_biases(target):
    def constants(steps):
        prepared = mp.prepare(nn.GRU(4, 8), tpc=target, input_shapes={0: (steps, 1, 4)})
        operands = program_of(prepared.candidates).operands.values()
        return [x.shape for x in operands if isinstance(x, WeightOperand | Bias)]

    assert constants(3) == constants(9) == [(24, 4), (24,), (24, 8), (24,)]


def test_a_compilers_file_has_the_state_as_ports_that_a_firmware_copies():
    program, _, inputs = planned("ethos-u55", 8)
    opened = with_state_as_ports(program)
    interpreter = runtime.Interpreter.from_bytes(serialize(opened), arena_size=2**16)
    held = (opened.operands[port.buffer] for port in opened.inputs[1:])
    state, windows = [np.full(x.shape, x.zero_point, np.int8) for x in held], []
    for codes in inputs[0]:
        for index, given in enumerate([codes, *state]):
            interpreter.set_input(given, index)
        interpreter.invoke()
        _, window, *state = (interpreter.get_output(at).copy() for at in range(2 + len(state)))
        windows.append(window)
    check_history(program, inputs, np.stack(windows))
