"""Stripes in stock TFLite Micro, against the tflite-micro package."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.cli.main import main
from mpplanner.device.tflite import stripes
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.device.tflite.serializing import serialize
from mpplanner.device.tflite.stripe_options import options as stripe_options
from mpplanner.errors import InfeasibleBudgetError
from mpplanner.export.tflite import micro
from mpplanner.resources import validate
from tests.device import generated
from tests.device.micro import loaded, outputs_of
from tests.readers.tflite import building
from tests.readers.tflite.building import options

HOST = "tflm-host"


class Generator(generated.Generator):
    def same(self, data, channels):
        size, step, shape = self.pick(1, 3, 5), self.pick(1, 1, 2), self.net.shape(data)
        inputs, spread = self.weighted(data, [channels, size, size, shape[3]], 0)
        settings = options("Conv2D", strideH=1, strideW=1, dilationHFactor=step)
        result = self.made([*shape[:3], channels], spread)
        return self.net.op("CONV_2D", [data, *inputs], [result], settings)

    def residual(self, data):
        shape = self.net.shape(data)
        branch = self.same(self.same(data, 16), shape[3])
        result = self.made(shape, self.spread(data) + self.spread(branch))
        return self.net.op("ADD", [data, branch], [result], options("Add"))

    def padded(self, data):
        pads = self.net.random.integers(0, 5, (4, 2)) * [[0], [1], [1], [0]]
        result = self.net.like(data, [*(self.net.shape(data) + pads.sum(1))])
        return self.net.op("PAD", [data, self.net.integers(pads)], [result])

    def file(self):
        width = 16 if self.is_wide else self.pick(9, 16, 21)
        data = self.made([1, self.pick(23, 32, 47), width, self.pick(1, 3)], 2)
        self.net.graph.inputs, data = [data], self.same(data, 24)
        blocks = [self.conv, self.depthwise, self.residual] * 3 + [self.arithmetic, self.padded]
        for _ in range(self.chance.randint(2, 5)):
            data = self.pick(*blocks, self.pool, self.pool, self.function)(data)
        self.net.graph.outputs = [self.same(data, 2)]
        return building.serialize(self.net.model)


def ram(size):
    return mp.ResourceUtilization(activation_memory=size)


def least(model, data=None):
    with pytest.raises(InfeasibleBudgetError) as caught:
        mp.search(model, data, HOST, ram(100))
    return int(caught.value.minimum.activation_memory)


def operators(data):
    file = ModelFile(data)
    return [file.operator_name(each) for each in file.model.subgraphs[0].operators]


def assert_runs_as(source, data, arena):
    _, inputs, expected = loaded(source, 2)
    np.testing.assert_array_equal(micro.run(data, inputs, 1, arena)[0], expected[0])


@pytest.mark.parametrize("seed", sorted({*range(24)} - {6, 11}))  # stripes cannot help those two
def test_every_option_keeps_the_outputs(seed):
    program, inputs, (expected,) = loaded(Generator(seed).file(), 1)
    types = {name: x.dtype for name, x in program.operands.items() if x.codes is None}
    offered = stripe_options(program, (), types)
    for option in {offered[0], offered[len(offered) // 2], offered[-1]}:
        result = stripes.striped(program, option.striping)
        result.check(lambda tensor: tensor.codes is None)
        np.testing.assert_array_equal(outputs_of(serialize(result), inputs, 1)[0], expected)


def two_layers(pads=(0, 0), stride=1):
    """48 x 32 pixels: 1 channel to 32, and to 2 by a VALID 3x3 window."""
    maker = Generator(0)
    net, data = maker.net, maker.made([1, 48, 32, 1], 2)
    net.graph.inputs, data = [data], maker.same(data, 32)
    sides = [n + sum(pads) for n in (48, 32)]
    if any(pads):
        settings = net.integers([[0, 0], pads, pads, [0, 0]])
        data = net.op("PAD", [data, settings], [net.like(data, [1, *sides, 32])])
    inputs, spread = maker.weighted(data, [2, 3, 3, 32], 0)
    result = maker.made([1, *((n - 3) // stride + 1 for n in sides), 2], spread)
    settings = options("Conv2D", padding=1, strideH=stride, strideW=stride)
    net.graph.outputs = [net.op("CONV_2D", [data, *inputs], [result], settings)]
    return building.serialize(net.model)


def test_many_stripes_are_joined_ten_at_a_time():
    program, inputs, (expected,) = loaded(two_layers(), 1)
    run = stripes.Run(program.operators[0].name, program.operators[1].name, 23)
    data = serialize(stripes.striped(program, stripes.Striping((), (run,))))
    assert operators(data).count("CONV_2D") == 46 and operators(data).count("CONCATENATION") == 3
    assert (
        sum(
            x.axis is not None and len(x.shape) == 4
            for x in load(ModelFile(data))[0].operands.values()
        )
        == 2
    )
    np.testing.assert_array_equal(outputs_of(data, inputs, 1)[0], expected)


def test_a_pad_that_is_same_goes_only_when_ram_needs_it(tmp_path):
    (source := tmp_path / "source.tflite").write_bytes(two_layers((0, 1), 2))
    path = tmp_path / "model.tflite"
    for budget, expected in ((110_000, ["CONV_2D", "PAD", "CONV_2D"]), (60_000, ["CONV_2D"] * 2)):
        mp.search(source, None, HOST, ram(budget)).export(path)
        assert operators(path.read_bytes()) == expected
        assert_runs_as(source.read_bytes(), path.read_bytes(), budget)


@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.sampled(2)
def test_the_least_ram_that_is_reported_can_be_had(seed, tmp_path):
    (source := tmp_path / "source.tflite").write_bytes(Generator(seed).file())
    lowest, path = least(source), tmp_path / "model.tflite"
    assert lowest < mp.search(source, None, HOST).arena
    plan = mp.search(source, None, HOST, ram(lowest))
    assert plan.arena <= lowest and any("stripes" in note for note in plan.notes)
    plan.export(path)
    assert_runs_as(source.read_bytes(), data := path.read_bytes(), plan.arena)
    mp.load_plan(plan.save(tmp_path / "saved.plan"), source).export(path)
    assert path.read_bytes() == data


def test_rewrite_takes_a_ram_budget(tmp_path, capsys):
    (source := tmp_path / "source.tflite").write_bytes(two_layers((1, 1)))
    path = tmp_path / "small.tflite"
    words = [
        "size",
        source,
        "--target",
        HOST,
        "--activations",
        "40KiB",
        "--rewrite",
        path,
        "--json",
    ]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(list(map(str, words)))
    before, after = json.loads(capsys.readouterr().out)["rewrite"]["arena_bytes"]
    assert after <= 40 * 1024 < before / 2
    assert_runs_as(source.read_bytes(), path.read_bytes(), after)


def test_a_failed_check_is_a_bug_and_no_bad_input(tmp_path, monkeypatch, capsys):
    (source := tmp_path / "source.tflite").write_bytes(two_layers())
    monkeypatch.setattr(validate, "faults", lambda *given: ["two buffers overlap"])
    with pytest.raises(SystemExit, match=r"^3$"):
        main(["size", str(source), "--target", HOST, "--rewrite", str(tmp_path / "a.tflite")])
    assert "as a bug" in capsys.readouterr().err and not (tmp_path / "a.tflite").exists()


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.ReLU())
        self.block = nn.Sequential(
            nn.Conv2d(8, 32, 1),
            nn.ReLU6(),
            nn.Conv2d(32, 32, 3, 1, 1, groups=32),
            nn.Conv2d(32, 8, 1),
        )
        self.head = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.Flatten(), nn.Linear(8 * 16 * 16, 4))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.block(x))


@pytest.mark.parametrize("has_dead_channels", [False, True])
@pytest.mark.sampled(2)
def test_a_searched_plan_gives_the_same_outputs_in_stripes(has_dead_channels, tmp_path):
    torch.manual_seed(0)
    model, samples = Blocks().eval(), torch.randn(16, 3, 32, 32)
    model.block[3].weight.data[:, : 4 * has_dead_channels] = 0
    rules = [mp.Rule("*", weight_bits=8, activation_bits=8)]
    sized = mp.analyze(model, samples, HOST, ram(45_000), rules=rules)
    plan = mp.search(model, samples, HOST, ram(45_000), rules=rules)
    assert sized.verdict == "fits" and max(sized.arena, plan.arena) <= 45_000
    assert bool(plan.dropped) == has_dead_channels
    assert "stripes compute" in plan.report(tmp_path / "report.html").read_text()
    whole = mp.search(model, samples, HOST, rules=rules)
    plan.export(path := tmp_path / "model.tflite")
    whole.export(other := tmp_path / "whole.tflite")
    assert whole.arena > 60_000 and "SLICE" not in operators(other.read_bytes())
    assert_runs_as(other.read_bytes(), data := path.read_bytes(), plan.arena)
    mp.load_plan(plan.save(tmp_path / "saved.plan"), model).export(path)
    assert path.read_bytes() == data


def test_sizing_knows_the_least_ram_and_the_code_that_stripes_add():
    torch.manual_seed(0)
    model, shapes = Blocks().eval(), (1, 3, 32, 32)
    lowest = least(model, torch.zeros(2, *shapes[1:]))
    assert mp.analyze(model, None, HOST, ram(lowest), input_shapes=shapes).verdict == "fits"
    assert (
        mp.analyze(model, None, HOST, ram(lowest - 1), input_shapes=shapes).verdict == "infeasible"
    )
    whole, tight = (
        mp.analyze(model, None, "nano33ble", x, input_shapes=shapes) for x in (None, ram(45_000))
    )
    assert tight.reserved["flash"] - whole.reserved["flash"] == 4600 + 5900  # SLICE, CONCATENATION


def test_stripes_have_16_bit_layers_and_gates(tmp_path):
    torch.manual_seed(0)
    model, samples = Blocks().eval(), torch.randn(16, 3, 32, 32)
    model.block[1], model.stem[1] = nn.Hardswish(), nn.Sequential(nn.SiLU(), nn.MaxPool2d(3, 1, 1))
    rules = [mp.Rule("block.1*", activation_bits=16), mp.Rule("*", activation_bits=8)]
    plan = mp.search(model, samples, HOST, ram(90_000), rules=rules)
    plan.export(path := tmp_path / "model.tflite")  # which runs it in the stated arena
    assert plan.arena <= 90_000 and {"SLICE", "QUANTIZE"} <= {*operators(path.read_bytes())}


def test_a_total_budget_calls_for_stripes(tmp_path):
    (source := tmp_path / "source.tflite").write_bytes(two_layers((1, 1)))
    budget = mp.ResourceUtilization(total_memory=50_000)
    plan = mp.search(source, None, HOST, budget)
    plan.export(path := tmp_path / "model.tflite")
    assert path.stat().st_size + plan.arena <= 50_000 < mp.search(source, None, HOST).arena
    assert_runs_as(source.read_bytes(), path.read_bytes(), plan.arena)
    rules, budget = [mp.Rule("*", weight_bits=8)], mp.ResourceUtilization(total_memory=70_000)
    sized = mp.analyze(
        Blocks().eval(), None, HOST, budget, input_shapes=(1, 3, 32, 32), rules=rules
    )
    assert sized.verdict == "fits" and any("stripes" in note for note in sized.notes)


def test_slower_stripes_are_taken_where_they_alone_keep_the_flash(tmp_path):
    (source := tmp_path / "source.tflite").write_bytes(Generator(3).file())
    fastest = mp.search(source, None, HOST, ram(40_000)).resource_utilization
    both = mp.ResourceUtilization(fastest.weights_memory - 2000, 40_000)
    plan = mp.search(source, None, HOST, both)
    plan.export(path := tmp_path / "model.tflite")
    assert path.stat().st_size <= both.weights_memory and plan.arena <= 40_000
    assert_runs_as(source.read_bytes(), path.read_bytes(), plan.arena)
