"""Networks over time run instant by instant where RAM is short, and no output changes."""

import random
import subprocess

import pytest
import torch
from torch import nn
from torch.nn import functional

import mpplanner as mp
from mpplanner.device import reference
from mpplanner.device.c.cores import core_named
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.export.c.self_test import made_up_inputs
from mpplanner.export.c.source import CModel
from tests.device import chains, micro, rewidening
from tests.export import c_building
from tests.export.c_building import SANITIZED, STRICT, needs_arm_gcc, needs_gcc

FAST = mp.SearchConfig(effort="fast")


class Signals(nn.Module):
    """A random one, of 12 channels throughout."""

    def __init__(self, seed):
        super().__init__()
        pick = random.Random(seed).choice
        self.kinds = [pick(range(8)) for _ in range(4)]
        self.ends_in_mean, self.first = seed % 2, nn.Conv1d(2, 12, pick([1, 4, 9]), pick([1, 2]))
        self.layers = nn.ModuleList(
            nn.Conv1d(12, 12, pick([2, 3, 5]), dilation=pick([1, 3]), groups=pick([1, 3, 12]))
            for _ in self.kinds
        )
        self.last = nn.Conv1d(12, 2, 3, 2, 1)

    def forward(self, x):
        x = self.first(x).relu()
        for kind, layer in zip(self.kinds, self.layers, strict=True):
            reach = (layer.kernel_size[0] - 1) * layer.dilation[0]
            y = layer(functional.pad(x, (reach, 0)))
            x = (
                lambda x, y: x + y,
                lambda x, y: x * y.sigmoid(),
                lambda x, y: functional.max_pool1d(y, 3, 1, 1),
                lambda x, y: functional.avg_pool1d(y.relu(), 2, 1),
                lambda x, y: torch.cat([x[:, :4], y[:, 4:]], 1),
                lambda x, y: functional.pad(y[..., 5:], (1, 2)).tanh(),
                lambda x, y: functional.interpolate(y[..., ::2], scale_factor=2),
                lambda x, y: functional.hardswish(y),
            )[kind](x, y)
        return self.last(x).mean(2) if self.ends_in_mean else self.last(x)


@needs_gcc
@pytest.mark.sampled(10)
@pytest.mark.parametrize("seed", range(40))
def test_a_signal_fits_in_far_less_ram(seed, tmp_path):
    rules = [mp.Rule("*", activation_bits=16 if seed % 3 == 1 else 8)]
    graph = mp.prepare(Signals(seed), [data := torch.randn(16, 2, 601)], "nano33ble+c", rules=rules)
    whole = mp.analyze(graph).resource_utilization
    budget = mp.ResourceUtilization(activation_memory=whole.activation_memory * 0.6)
    plan = mp.search(graph, [data], target_ru=budget, config=FAST)
    assert plan.resource_utilization.activation_memory <= budget.activation_memory
    plan.export(tmp_path / "a.c")  # whose test vector is that of the reference, run whole
    sources = ["-DA_TEST_MAIN", "a.c", "a_test.c"]
    subprocess.run(["gcc", "-std=c99", *STRICT, *SANITIZED, *sources], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


class Flat(chains.Generator):
    """Its windows may be higher than its one row, and its ops may leave it for a picture."""

    def sides(self):
        return 1, self.pick(48, 75, 160)


@pytest.fixture(scope="module")
def flat(pytestconfig):
    def program(seed):
        if seed % 2:
            return load(ModelFile(Flat(seed).file()))[0]
        return rewidening.program(seed, lambda seed: Flat(seed).file())

    seeds = range(400 if pytestconfig.getoption("--every-case") else 80)
    models = [CModel.of(program(x), mp.load_tpc("c"), f"m{x}", 0) for x in seeds]
    stretches = {x: [y.stretch for y in x.stretches.values()] for x in models}
    return [x for x in models if any(y.stages[0].rows > 32 for y in stretches[x])]


@needs_gcc
def test_generated_files_keep_their_outputs(flat, tmp_path):
    inputs = [made_up_inputs(model, 2) for model in flat]
    found = c_building.on_host(flat, inputs, tmp_path)
    for model, given, ours in zip(flat, inputs, found, strict=True):
        micro.assert_equal(model.program, ours, reference.run(model.program, given))
    assert len(flat) > 5


@needs_arm_gcc
def test_stated_cycles_are_within_an_eighth_of_emulated_ones(flat):
    pytest.importorskip("unicorn", reason="the unicorn emulator is not installed")
    ratios = [
        sum(core_named("cortex-m4").cycles_of(call) for call, _ in pairs) / sum(n for _, n in pairs)
        for pairs in c_building.with_cycles(flat, "cortex-m4")
    ]
    assert ratios == pytest.approx([1] * len(ratios), abs=1 / 8)
