"""Our C gives the same bytes on every path: the tflite-micro package's, or the reference's."""

import math
import subprocess

import pytest

pytest.importorskip("tflite_micro", reason="the tflite-micro package is what is compared with")

import mpplanner as mp
from mpplanner.device import reference
from mpplanner.device.c import sources
from mpplanner.device.c.cores import core_named, cores_of
from mpplanner.device.c.program_calls import calls_of
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.export.c.self_test import made_up_inputs
from mpplanner.export.c.source import CModel
from mpplanner.hardware.schema import with_streamed_input
from mpplanner.resources.meter import finished_usage
from tests.device import chains, generated, micro, rewidening
from tests.export import c_building
from tests.export.c_building import needs_arm_gcc, needs_gcc


def at_other_widths(tpc):
    return (CModel.of(rewidening.program(x), tpc, f"m{x}") for x in range(200) if x % 4 < 3)


def by_rows(tpc):
    """At their least RAM, and a third with the picture arriving by rows."""
    targets = (with_streamed_input(tpc), tpc, tpc)
    models = [CModel.of(chains.program(x), targets[x % 3], f"m{x}", 0) for x in range(200)]
    assert sum(bool(model.stretches) for model in models) > 120
    assert sum(any(x.parts for x in model.usage.flow.tasks) for model in models) > 15
    stages = [y for model in models for x in model.usage.model.stretches for y in x.stages[1:]]
    assert sum(any(x.view for x in stage.reads) for stage in stages) > 10
    assert sum(any(x.starts for x in stage.reads) for stage in stages) > 10
    assert {model.usage.is_streamed for model in models if model.picture} == {True, False}
    return models


@pytest.fixture(scope="module", params=["generated", "other widths", "by rows", "published"])
def cases(request):
    """Models, with inputs and the outputs that they must give."""
    tpc = mp.load_tpc("c")
    if request.param in ("other widths", "by rows"):
        models = list(at_other_widths(tpc) if request.param == "other widths" else by_rows(tpc))
        inputs = [made_up_inputs(model, 2) for model in models]
        return (
            models,
            inputs,
            [reference.run(x.program, y) for x, y in zip(models, inputs, strict=True)],
        )
    files = map(generated.file, range(200))
    if request.param == "published":
        folder = request.getfixturevalue("shared_data")
        files = ((folder / name).read_bytes() for name in micro.INTEGER_FILES)
    count = 1 if request.param == "published" else 2
    programs, inputs, outputs = zip(*(micro.loaded(data, count) for data in files), strict=True)
    ram = 0 if request.param == "published" else math.inf
    return [CModel.of(x, tpc, f"m{at}", ram) for at, x in enumerate(programs)], inputs, outputs


def assert_all_equal(models, found, expected):
    for model, ours, theirs in zip(models, found, expected, strict=True):
        micro.assert_equal(model.program, ours, theirs)


@needs_gcc
def test_on_the_host_under_sanitizers(cases, tmp_path):
    models, inputs, expected = cases
    assert_all_equal(models, c_building.on_host(models, inputs, tmp_path), expected)


@needs_arm_gcc
@pytest.mark.parametrize("build", ["cortex-m4", "cortex-m0plus", "cortex-m33 -O0"])
def test_on_an_emulated_core(cases, build, pytestconfig):
    models, inputs, expected = cases
    if build != "cortex-m4" and len(models) == len(micro.INTEGER_FILES):
        models, inputs, expected = (each[:3] for each in cases)  # the large ones would take long
    elif not pytestconfig.getoption("--every-case"):
        models, inputs, expected = (each[: 100 if build == "cortex-m4" else 40] for each in cases)
    assert_all_equal(models, c_building.emulated(models, inputs, *build.split()), expected)


@needs_arm_gcc
@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m0plus"])
def test_stated_cycles_are_within_a_tenth_of_emulated_ones(core):
    """The cycles were fitted on other seeds. Counting instructions times nothing."""
    pytest.importorskip("unicorn", reason="the unicorn emulator is not installed")
    programs = [rewidening.program(seed) for seed in range(0, 60, 4)]
    programs += [load(ModelFile(generated.file(seed)))[0] for seed in range(1, 30, 2)]
    models = [CModel.of(x, mp.load_tpc("c"), f"m{at}") for at, x in enumerate(programs)]
    models += [CModel.of(chains.program(x), mp.load_tpc("c"), f"rows{x}", 0) for x in range(10)]
    for pairs in c_building.with_cycles(models, core):
        stated = sum(core_named(core).cycles_of(call) for call, _ in pairs)
        assert stated == pytest.approx(sum(cycles for _, cycles in pairs), rel=0.1)


def test_each_core_has_cycles_for_all_work():
    """The cycles are fitted on a sample of models, which must leave nothing out."""
    programs = [rewidening.program(seed) for seed in range(200, 400) if seed % 4 < 3]
    names = set()
    for program in (*programs, *map(chains.program, range(200, 400))):
        usage = finished_usage(program, mp.load_tpc("c"), "m")
        calls, at = calls_of(usage.model.candidates), (usage.model.candidates, usage.widths)
        for name in calls.operators:
            by_rows = calls.by_rows(name, *at)
            for call in (*calls.of(name, *at), *([by_rows.as_call(1)] if by_rows else [])):
                names.update(call.work)
    for core in cores_of(mp.load_tpc("c")):
        assert not names - core_named(core).cycles.keys()


@needs_gcc
def test_dequantizing_in_integers_gives_the_float_product(tmp_path):
    """For every code of 16 bits, with scales that are round, that tie, and that are random."""
    (tmp_path / "a.c").write_text(
        sources.source(["mp_scaled"])
        + """
int main(void) {
    for (uint32_t n = 0; n < 200; n++) {
        uint32_t own = (100 + n % 40) << 23 | (n < 23 ? 1u << n >> 1 : n * 2654435761u >> 9), bits;
        float scale, product;
        memcpy(&scale, &own, 4);
        for (int32_t steps = -65535; steps <= 65535; steps++) {
            product = (float)((double)scale * steps), memcpy(&bits, &product, 4);
            if (mp_scaled(steps, own) != bits) return 1;
        }
    }
    return 0;
}
"""
    )
    subprocess.run(["gcc", "-O1", "a.c"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
