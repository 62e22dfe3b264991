"""From a model to C source, through the public calls."""

import re
import shutil
import subprocess

import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.export.c import toolchain
from tests.export import networks
from tests.export.c_building import SANITIZED, STRICT, needs_arm_gcc, needs_gcc

pytestmark = pytest.mark.filterwarnings("ignore:.*The plan widens them")
FAST = mp.SearchConfig(effort="fast")
MAKERS = ["windows", "audio", "functions", "movement", "decoder", "mobile"]


def macros(path):
    return {k: int(v) for k, v in re.findall(r"#define \w+?_(\w+_BYTES) (\d+)", path.read_text())}


def linked_flash(source, core):
    return len(toolchain.cross_compile(source.read_text(), core).image)


@pytest.fixture(scope="module")
def plan():
    return mp.search(*networks.build(networks.mobile), "nano33ble+c", config=FAST)


@needs_arm_gcc
@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize(("weights", "activations"), [(8, 8), (3, 16), (5, 4)])
@pytest.mark.sampled(3)
def test_every_op_at_any_width_takes_what_is_stated(maker, weights, activations, tmp_path):
    """Export itself holds the source to the integer reference, and that to `apply()`."""
    network, samples = networks.build(getattr(networks, maker))
    graph = mp.prepare(network, samples, "stm32l4r5+c")
    rules = [
        mp.Rule(c.name, weight_bits=weights) for c in graph.candidates.weights if weights in c.bits
    ]
    open_to_it = (c for c in graph.candidates.activations if activations in c.bits)
    rules += [mp.Rule(c.name, activation_bits=activations) for c in open_to_it]
    plan = mp.search(graph, samples, config=FAST, rules=rules)
    result = plan.export(tmp_path / "model.c")
    linked = int(re.search(r"makes it ([\d,]+) B", result.checks[1])[1].replace(",", ""))
    assert "bit for bit" in result.checks[0] and not result.warnings[1:]
    assert linked <= plan.resource_utilization.weights_memory <= 1.05 * linked + 2048
    stated = macros(tmp_path / "model.h")
    assert stated["ARENA_BYTES"] == plan.arena and stated["STACK_BYTES"] == plan.ram.parts["stack"]
    assert sum(stated.values()) == plan.resource_utilization.activation_memory


@needs_arm_gcc
def test_without_a_core_the_figure_covers_each(tmp_path):
    plan = mp.search(*networks.build(networks.mobile), "c", config=FAST)
    source = plan.export(tmp_path / "model.c").path
    for core in ("cortex-m0plus", "cortex-m4", "cortex-m7", "cortex-m33"):
        assert 0 <= plan.flash.total - linked_flash(source, core) <= 0.05 * plan.flash.total + 2048
    assert plan.resource_utilization.latency is None


@needs_gcc
@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-std=c++11", "-x", "c++"]])
@pytest.mark.sampled(2)
def test_two_models_link_and_pass_their_self_tests(plan, compiler, tmp_path):
    if not shutil.which(compiler[0]):
        pytest.skip(f"{compiler[0]} is not installed")
    plan.export(tmp_path / "1 eye.c")
    mp.search(*networks.build(networks.audio), "c", config=FAST).export(tmp_path / "ear.c")
    (tmp_path / "main.c").write_text(
        '#include <stdlib.h>\n#include "1 eye.h"\n#include "ear.h"\nint main(void) {\n'
        "  void *eye = malloc(MODEL_1_EYE_ARENA_BYTES), *ear = malloc(EAR_ARENA_BYTES);\n"
        "  int wrong = model_1_eye_self_test(eye) + ear_self_test(ear);\n"
        "  free(eye), free(ear);\n  return wrong;\n}\n"
    )
    subprocess.run(
        [*compiler, *STRICT, *SANITIZED, *tmp_path.glob("*.c")], cwd=tmp_path, check=True
    )
    subprocess.run([tmp_path / "a.out"], check=True)


@needs_gcc
def test_the_self_test_fails_on_a_changed_model(plan, tmp_path):
    source = plan.export(tmp_path / "model.c").path
    source.write_text(re.sub(r"^0x\w+,0x\w+,", "0,0,", source.read_text(), flags=re.MULTILINE))
    subprocess.run(["gcc", "-DMODEL_TEST_MAIN", *tmp_path.glob("*.c")], cwd=tmp_path, check=True)
    done = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True)
    assert done.returncode == 1 and "FAILED" in done.stdout


def test_without_compilers_the_files_are_the_same(plan, tmp_path, monkeypatch):
    source = plan.export(tmp_path / "model.c").path.read_bytes()
    monkeypatch.setenv("PATH", str(tmp_path))
    result = plan.export(tmp_path / "model.c")
    assert result.path.read_bytes() == source and result.agreement > 0.9
    assert "not run here" in result.checks[0] and "estimates" in result.checks[1]


def test_flash_and_latency_are_budgets(plan):
    network, samples = networks.build(networks.mobile)
    used = plan.resource_utilization
    small = mp.search(
        network, samples, "nano33ble+c", mp.ResourceUtilization(used.weights_memory - 5000)
    )
    assert small.flash.total <= used.weights_memory - 5000 and min(small.stored_bits.values()) < 8
    assert small.resource_utilization.latency > used.latency > 0
    with pytest.raises(mp.InfeasibleBudgetError, match="atency"):
        mp.search(network, samples, "nano33ble+c", mp.ResourceUtilization(latency=used.latency / 2))


def test_padding_takes_no_copy():
    stem = nn.Conv2d(4, 1, 3, 2)
    model = networks.Net(lambda m, x: m.stem(nn.functional.pad(x, (0, 1, 2, 1))), None, stem=stem)
    assert mp.analyze(model, None, "c", input_shapes=(1, 4, 32, 32)).arena < 4096 + 1000


class Sorted(nn.Module):
    def forward(self, x):
        return x.sort().values


def test_an_op_that_cannot_be_written_is_named_before_the_search():
    def samples():
        yield torch.randn(2, 4, 6)
        raise AssertionError("calibration has begun")

    with pytest.raises(mp.TargetError, match=r"1:sort"):
        mp.search(nn.Sequential(nn.Linear(6, 6), Sorted()), samples(), "c")


def test_a_board_file_has_both_forms(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: stm32f411\nmemory: {ram: 64 KiB}\n")
    plain, own = (mp.load_tpc(f"{tmp_path}/mine.yaml{end}") for end in ("", "+c"))
    assert (plain.runtime.export, own.runtime.export, own.name) == ("tflite", "c", "mine+c")
    assert (own.memory, own.speed) == (plain.memory, plain.speed)
    with pytest.raises(mp.TargetError, match="no form with"):
        mp.load_tpc("ethos-u55+c")


def test_a_users_own_test_file_is_kept(plan, tmp_path):
    (tmp_path / "model_test.c").write_text("mine")
    with pytest.raises(mp.ExportError, match="did not write"):
        plan.export(tmp_path / "model.c")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def twice(m, x):
    y = m.layer(m.layer(x).relu())
    return y, y.flatten(1), x, (y * y).softmax(1), x.sigmoid().softmax(1)


@needs_arm_gcc
@pytest.mark.parametrize("bits", [4, 8, 16])
def test_shared_weights_and_outputs_that_are_one_another(bits, tmp_path):
    model = networks.Net(twice, None, layer=nn.Conv2d(48, 48, 3, padding=1))
    rules = [mp.Rule("*", activation_bits=bits)]
    plan = mp.search(model, torch.randn(16, 48, 3, 3), "stm32f411+c", config=FAST, rules=rules)
    linked = linked_flash(plan.export(tmp_path / "model.c").path, "cortex-m4")
    assert linked <= plan.flash.total <= 1.05 * linked + 2048 and linked < 1.7 * 48 * 48 * 9
