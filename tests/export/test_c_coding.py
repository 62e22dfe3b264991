"""Entropy-coded weights in our C: the codes come back, in the bytes and cycles that are stated."""

import math
import subprocess
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.device import coding, rans, reference
from mpplanner.device.c import sources
from mpplanner.device.c.cores import core_named
from mpplanner.device.deployment import bound_program
from mpplanner.device.ops.arithmetic import Add
from mpplanner.device.ops.layers import Requantization
from mpplanner.device.program import BoundProgram, Operator, Port
from mpplanner.device.stand_ins import StandIns
from mpplanner.device.tensors import BoundTensor
from mpplanner.export.c import toolchain
from mpplanner.export.c.self_test import made_up_inputs
from mpplanner.export.c.source import CModel
from mpplanner.graph.layout import natural
from mpplanner.graph.model import Node
from mpplanner.hardware.choices import coded_width
from tests.device import coarsening, micro
from tests.export import c_building, networks
from tests.export.c_building import needs_arm_gcc, needs_gcc

# Each stream and each output has a block of exactly its size, so the sanitizer sees one byte more.
DECODER = """
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    uint32_t sizes[2];
    while (fread(sizes, 8, 1, stdin)) {
        uint32_t *stream = malloc(sizes[0]), *slots = malloc(1024), *codes = malloc(sizes[1]);
        mp_decoder d;
        if (!fread(stream, sizes[0], 1, stdin)) return 1;
        mp_start_decoder(&d, stream, slots);
        mp_decode((mp_word *)(void *)&d, 0, (int32_t)sizes[1] / 4, codes);
        fwrite(codes, sizes[1], 1, stdout);
        free(stream), free(slots), free(codes);
    }
    return 0;
}
"""


def bell(spread, count=16000, seed=0):
    chance = np.random.default_rng(seed)
    spreads = spread * 2 ** chance.normal(0, 0.4, (count // 8, 1))
    return chance.laplace(0, spreads, (count // 8, 8)).round().clip(-128, 127).astype(np.int8)


def table_of(codes):
    return rans.CodeTable.of(rans.histogram(codes, codes.size))


def awkward_codes():
    yield from (np.full(count, x) for x in (0, 1, -64, 63, 64, 127, -128) for count in (8, 4000))
    yield np.tile(np.arange(-128, 128), 9)
    yield np.tile(np.arange(-64, 64), 31)
    for spread in (0.1, 0.5, 2, 8, 40):
        codes = bell(spread).ravel()
        yield from (codes, np.sort(codes), np.sort(codes)[::-1], np.tile(codes[:6], 800))
        yield from (codes[:count] for count in range(8, 400, 8))


@needs_gcc
def test_any_codes_come_back_and_nothing_is_read_beyond_their_stream(tmp_path):
    given = [x.astype(np.int8) for x in awkward_codes()]
    streams = [table_of(x).encoded(x) for x in given]
    assert list(map(len, streams)) == [table_of(x).size for x in given]
    (tmp_path / "a.c").write_text(sources.source(["mp_start_decoder", "mp_decode"]) + DECODER)
    subprocess.run(["gcc", "-O1", *c_building.SANITIZED, "a.c"], cwd=tmp_path, check=True)
    pairs = zip(streams, given, strict=True)
    data = b"".join(np.uint32([len(x), y.size]).tobytes() + x for x, y in pairs)
    done = subprocess.run([tmp_path / "a.out"], input=data, stdout=subprocess.PIPE, check=True)
    assert done.stdout == np.concatenate(given).tobytes()


@pytest.mark.parametrize("spread", [0.17, 0.3, 0.7, 1.5, 3, 8, 22])
def test_a_stream_is_within_a_fiftieth_of_the_entropy(spread):
    codes = bell(spread, 80000)
    counts = np.unique(codes, return_counts=True)[1]
    entropy = counts @ np.log2(codes.size / counts) / 8
    assert entropy < table_of(codes).size < 1.02 * entropy


def test_short_records_move_no_output_by_more_than_one_code():
    """Against real arithmetic, with factors from 2 ** -30 to 4 and biases up to 2 ** 29 counts."""
    chance, count = np.random.default_rng(0), 4000
    factors = (2 ** chance.uniform(-30, 2, count)).astype(np.float32)
    codes = chance.integers(-3, 4, (count, 1, 1, 64), np.int8)
    bias = (chance.uniform(-150, 150, count) / factors).clip(-(2**29), 2**29).astype(np.int32)
    data = BoundTensor((), "int8", 8, np.float32([1]), -128)
    weights = BoundTensor(codes.shape, "int8", 8, factors, 0, codes, 0, rounds_factors=True)
    inputs = data, weights, BoundTensor(bias.shape, "int32", 32, codes=bias)
    finish = Requantization.of(inputs, replace(data, zero_point=0), None)
    sums = chance.integers(-300, 300, (50, count))
    errors = finish(sums) - ((sums + bias) * factors.astype(float)).clip(-128, 127)
    assert finish.is_short and finish.is_plain
    assert np.abs(errors).max() < 1.5 and errors.std() < 0.32  # rounding alone gives 0.29


def sum_with_factor(power):
    """The 8-bit kernel has a loop apart for factors of 0, and of a half or more."""
    given, output = (
        BoundTensor((1, 600), "int8", 8, np.float32([2.0**x]), 3) for x in (0, -19.2 - power)
    )
    operator = Operator("sum", Add(), ("x", "x2"), "y", Node("sum", "add", (), ()))
    *inputs, last = (Port(x, x, natural(2)) for x in ("x", "x2", "y"))
    return BoundProgram({"x": given, "x2": given, "y": output}, (operator,), tuple(inputs), (last,))


@pytest.fixture(scope="module")
def cases():
    tpc = mp.load_tpc("c")
    models = [
        CModel.of(coarsening.program(x), tpc, f"m{x}", math.inf if x % 10 > 3 else 0)
        for x in range(80)
    ]
    models += [CModel.of(sum_with_factor(x), tpc, f"sum{-x}") for x in (-1, -40)]
    assert any("conv.large_pair" in call.work for model in models for _, call in model.calls)
    kernels = {call.kernel for model in models for _, call in model.calls}
    assert kernels >= {x for x in sources.definitions() if x.endswith(("_coded", "_coded_row"))}
    doubled = {
        type(kernel).__name__
        for model in models
        for kernel in model.program.kernels.values()
        if np.any(getattr(getattr(kernel, "finish", None), "doublings", 0))
    }
    assert doubled == {"ConvolutionKernel", "DepthwiseKernel"}
    inputs = [made_up_inputs(model, 2) for model in models]
    outputs = [reference.run(x.program, y) for x, y in zip(models, inputs, strict=True)]
    return models, inputs, outputs


@pytest.mark.parametrize(
    "core",
    [pytest.param(None, marks=needs_gcc), pytest.param("cortex-m4", marks=needs_arm_gcc)],
)
def test_coded_layers_give_the_references_outputs(cases, core, tmp_path):
    models, inputs, expected = cases
    if core:
        found = c_building.emulated(models, inputs, core)
    else:
        found = c_building.on_host(models, inputs, tmp_path)
    for model, ours, theirs in zip(models, found, expected, strict=True):
        micro.assert_equal(model.program, ours, theirs)


@needs_arm_gcc
def test_stated_cycles_are_within_a_tenth_of_emulated_ones(cases):
    pytest.importorskip("unicorn", reason="the unicorn emulator is not installed")
    for pairs in c_building.with_cycles(cases[0][:10], "cortex-m4"):
        stated = sum(core_named("cortex-m4").cycles_of(call) for call, _ in pairs)
        assert stated == pytest.approx(sum(cycles for _, cycles in pairs), rel=0.1)


@dataclass(frozen=True)
class Coarse(StandIns):
    """A plan's values, with these `codes` for its coded weights."""

    codes: dict = field(default_factory=dict)

    def weights(self, name):
        given = super().weights(name)
        if name not in self.codes:
            return given
        return replace(given, codes=self.codes[name], rate=self.widths[name])


@needs_arm_gcc
@pytest.mark.parametrize("maker", [networks.mobile, networks.decoder])
def test_widths_alone_give_the_size_of_what_is_written(maker):
    prepared = mp.prepare(*networks.build(maker), "stm32l4r5+c")
    candidates, codes = prepared.candidates, {}
    widths = dict(candidates.base_widths)
    for name in (x.name for x in candidates.weights if coding.can_code(candidates, x.name)):
        tensor = candidates.graph.tensors[name]
        codes[name] = np.resize(bell(1.5, 40000), tensor.shape)
        size = coding.coded_bytes(candidates, name, codes[name])
        assert coding.least_coded_bytes(candidates, name) < size
        widths[name] = coded_width(size, tensor.elements)
    values = Coarse(candidates, widths, codes=codes)
    model = CModel(bound_program(candidates, values), prepared.deployed.measure(widths), "m")
    stated, calls = model.usage.model.overheads.all_calls(widths), [x for _, x in model.calls]
    assert len(codes) > 2 and sum(x.kernel.endswith("_coded") for x in calls) >= len(codes)
    assert sum(y.size for x in stated for y in x.arrays) == sum(
        y.size for x in calls for y in x.arrays
    )
    assert sorted(x.scratch for x in stated) == sorted(x.scratch for x in calls)
    linked = len(toolchain.cross_compile(model.source(), "cortex-m4").image)
    assert linked <= model.usage.utilization().weights_memory <= linked + 1500


@needs_arm_gcc
@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4"])
def test_a_decoder_that_is_called_through_a_pointer_is_counted(core):
    tpc = mp.load_tpc({"cortex-m0plus": "rp2040+c", "cortex-m4": "nano33ble+c"}[core])
    model = CModel.of(coarsening.dense(1), tpc, "m")
    assert [call.kernel for _, call in model.calls] == ["mp_multiply_dense_coded"]
    linked = len(toolchain.cross_compile(model.source(), core).image)
    assert linked + 100 <= model.usage.utilization().weights_memory


@needs_arm_gcc
def test_no_source_is_written_that_this_compiler_takes_past_the_limit(tmp_path, monkeypatch):
    model, samples = networks.build(networks.mobile)
    plan = mp.search(model, samples, "nano33ble+c")
    budget = mp.ResourceUtilization(plan.resource_utilization.weights_memory)
    tight, compile_ = mp.search(model, samples, "nano33ble+c", budget), toolchain.cross_compile
    padding = "const char padding[4000] = {1};"
    monkeypatch.setattr(
        toolchain, "cross_compile", lambda text, core: compile_(text + padding, core)
    )
    with pytest.raises(mp.ExportError, match=r"breaks the limit on weights.*B less"):
        tight.export(tmp_path / "model.c")
    assert not list(tmp_path.iterdir())
    with pytest.warns(UserWarning, match="needs more than the plan allows for"):
        plan.export(tmp_path / "model.c")


@needs_arm_gcc
def test_a_norm_keeps_its_own_flash_with_all_that_the_linker_takes(tmp_path):
    model, x = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 3)), torch.randn(64, 64)
    stated = mp.analyze(model, x, "rp2040+c").resource_utilization.weights_memory
    plan = mp.search(model, x, "rp2040+c", mp.ResourceUtilization(stated))
    source = plan.export(tmp_path / "model.c").path.read_text()
    assert len(toolchain.cross_compile(source, "cortex-m0plus").image) <= stated
