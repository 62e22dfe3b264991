"""Activations of 8 and 16 bits in one file, and the tensors that a search widens by itself."""

import random

import pytest
import torch
from torch import nn

pytest.importorskip("tflite_micro", reason="the tflite-micro package runs the files")

import mpplanner as mp
from mpplanner.device import deployment
from mpplanner.device.tflite.file import ModelFile
from mpplanner.hardware.loading import with_memory
from tests.export import networks
from tests.export.networks import Net
from tests.export.running import FAST

pytestmark = pytest.mark.filterwarnings("ignore:.*The plan widens them")


def operators(path):
    file = ModelFile(path.read_bytes())
    return [file.operator_name(x) for x in file.model.subgraphs[0].operators]


def errors(model, plan, samples):
    """Of each output channel, over its spread."""
    with torch.no_grad():
        exact, found = model(samples), plan.apply()(samples)
    return (found - exact).square().mean(0).sqrt() / exact.std(0)


def sensor():
    mean, std = torch.tensor([1013.0, 22, 50, 0]), torch.tensor([10.0, 5, 20, 0.5])
    layers = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
    model = Net(lambda m, x: m.layers((x - m.mean) / m.std), None, layers=layers)
    model.register_buffer("mean", mean)
    model.register_buffer("std", std)
    return model, mean + std * torch.randn(512, 4)


def detector():
    def forward(m, x):
        x = m.body(x).relu()
        return torch.cat([m.boxes(x).sigmoid() * 320, m.scores(x).sigmoid()], 1)

    layers = {"body": nn.Linear(16, 64), "boxes": nn.Linear(64, 4), "scores": nn.Linear(64, 3)}
    return Net(forward, None, **layers), 4 * torch.randn(512, 16)


def test_a_rule_widens_a_head_alone(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 2, 1)
    )
    rules = [mp.Rule("4*", activation_bits=16)]
    plan = mp.search(model, torch.randn(16, 3, 12, 12), "tflm-host", config=FAST, rules=rules)
    assert list(plan.activation_bits.values()) == [8, 8, 8, 16]
    result = plan.export(tmp_path / "model.tflite")
    assert operators(result.path) == ["CONV_2D", "CONV_2D", "QUANTIZE", "CONV_2D"]
    assert result.error < 0.01 and plan.verdict == "fits"


@pytest.mark.parametrize("target", ["tflm-host", "tflm", "ethos-u55"])
@pytest.mark.parametrize("make", [networks.mobile, networks.audio, networks.windows])
@pytest.mark.sampled(3)
def test_any_tensors_may_be_wide(make, target, tmp_path):
    """Export runs the file against apply(), and on the host in exactly the stated arena."""
    if target == "ethos-u55" and make is not networks.mobile:
        pytest.skip("the NPU lacks some of these ops")
    network, samples = networks.build(make)
    graph = mp.prepare(network, samples, target)
    names = [choice.name for choice in graph.candidates.activations if 16 in choice.bits]
    for seed in range(2):
        wide = random.Random(seed).sample(names, len(names) // 3)
        rules = [mp.Rule(name, activation_bits=16) for name in wide]
        plan = mp.search(graph, samples, config=FAST, rules=rules)
        assert set(plan.activation_bits.values()) == {8, 16} and plan.verdict != "unknown"
        path = plan.export(tmp_path / "model.tflite").path
        finished = mp.analyze(path, None, target)
        assert finished.verdict == "fits" and "QUANTIZE" in operators(path)
        assert 0 <= plan.flash.total - finished.flash.total < 0.05 * plan.flash.total
        assert finished.arena <= plan.arena


def test_a_width_that_the_board_gets_wrong_is_not_reached_through_a_neighbour():
    model = nn.Sequential(nn.Conv2d(8, 8, 3, groups=2), nn.ReLU(), nn.Conv2d(8, 2, 1))
    given = {"input_shapes": (1, 8, 8, 8), "rules": [mp.Rule("1*", activation_bits=16)]}
    assert mp.analyze(model, None, "tflm-host", **given).verdict == "fits"
    assert "groups with" in mp.analyze(model, None, "tflm", **given).reason


@pytest.mark.parametrize("target", ["tflm-host", "generic", "ethos-u55"])
@pytest.mark.parametrize("make", [sensor, detector])
@pytest.mark.sampled(2)
def test_unlike_ranges_get_16_bits_with_no_budget(make, target, tmp_path):
    model, samples = make()
    plan = mp.search(model, samples[:256], target)
    assert errors(model, plan, samples[256:]).max() < 0.08 and plan.verdict == "fits"
    assert 8 in plan.activation_bits.values()
    plan.export(tmp_path / ("model.onnx" if target == "generic" else "model.tflite"))


def test_nothing_is_widened_beyond_the_device():
    model, samples = sensor()
    narrow = mp.search(model, samples, "tflm", rules=[mp.Rule("*", activation_bits=8)])
    board = with_memory(mp.load_tpc("tflm"), ram=narrow.arena, flash=narrow.flash.total)
    plan = mp.search(model, samples, board)
    assert plan.arena <= narrow.arena and plan.flash.total <= narrow.flash.total


def test_a_sound_model_stays_at_8_bits_under_a_budget_that_fits_part_of_it_at_16():
    network, samples = networks.build(networks.mobile)
    plan = mp.search(network, samples, "tflm", mp.ResourceUtilization(None, "130%"))
    assert set(plan.activation_bits.values()) == {8}


@pytest.mark.parametrize("target", ["tflm-host", "stm32f746", "ethos-u55"])
def test_outputs_of_unlike_spread_each_get_a_scale(target, tmp_path):
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 3))
    model[2].weight.data *= torch.tensor([[20.0], [60], [0.2]])
    model[2].bias.data = torch.tensor([22, 60, 0.5])
    samples = torch.randn(512, 8)
    plan = mp.search(model, samples[:256], target)
    assert errors(model, plan, samples[256:]).max() < 0.08 and plan.verdict == "fits"
    path = plan.export(tmp_path / "model.tflite").path
    file = ModelFile(path.read_bytes()).model.subgraphs[0]
    assert file.tensors[file.outputs[0]].shape.tolist() == [1, 3]
    assert operators(path).count("FULLY_CONNECTED") == 1
    loaded = mp.load_plan(plan.save(tmp_path / "model.plan"), model)
    assert torch.equal(loaded.apply()(samples), plan.apply()(samples))


def test_a_sweep_has_room_to_widen():
    model, samples = sensor()
    frontier = mp.sweep(model, samples[:256], "tflm", points=2)
    assert frontier[-1].verdict == "fits" and len(frontier) <= 2
    assert errors(model, frontier[-1], samples[256:]).max() < 0.08
    assert frontier[-1].flash.total <= frontier[-1].budget.weights_memory


def test_a_written_gate_is_read_back_with_its_ceiling(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Hardswish(), nn.Conv2d(4, 2, 1))
    samples, rules = 8 * torch.randn(16, 3, 4, 4), [mp.Rule("*", activation_bits=16)]
    path = mp.search(model, samples, "tflm-host", rules=rules).export(tmp_path / "a.tflite").path
    pictures = samples.permute(0, 2, 3, 1)
    again = mp.search(path, pictures, "tflm-host", rules=rules).apply()(pictures)
    with torch.no_grad():
        exact = model(samples).permute(0, 2, 3, 1)
    assert (again - exact).std() < 0.03 * exact.std()


def test_a_small_head_is_widened_where_a_large_stem_cannot_be():
    def forward(m, x):
        x = m.body((m.stem(x) * m.gains).tanh()).mean((2, 3))
        return torch.cat([m.boxes(x) * 320, m.scores(x)], 1)

    stem, body = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 16, 4, 4)
    heads = {"boxes": nn.Linear(16, 4), "scores": nn.Linear(16, 2)}
    model = Net(forward, None, stem=stem, body=body, **heads)
    model.register_buffer("gains", torch.tensor([0.01, *[100.0] * 7]).view(8, 1, 1).reciprocal())
    samples = 30 * torch.randn(64, 3, 1, 1) + torch.randn(64, 3, 32, 32)
    narrow = mp.search(model, samples, "tflm", rules=[mp.Rule("*", activation_bits=8)])
    plan = mp.search(model, samples, with_memory(mp.load_tpc("tflm"), ram=narrow.arena + 1024))
    assert plan.arena <= narrow.arena + 1024 and plan.activation_bits[":cat"] == 16
    assert plan.activation_bits["stem:conv2d"] == 8
    assert plan.fidelity.loss < narrow.fidelity.loss / 2


def test_a_gate_is_costed_as_one_tap():
    """Its scratch on a board is that of one value for each channel, and not of their square."""
    model = nn.Sequential(nn.Conv2d(3, 256, 1), nn.Hardswish())
    graph = mp.prepare(model, None, "tflm", input_shapes=(1, 3, 2, 2))
    assert mp.analyze(graph.with_gates(["1:hardswish"])).arena < 10_000


def test_a_search_and_its_export_lower_each_variant_once(monkeypatch, tmp_path):
    """That at 16 bits says which operators' code a board may have to hold."""
    wide, lower = [], deployment.lower
    monkeypatch.setattr(deployment, "lower", lambda *x: wide.append(bool(x[-1].wide)) or lower(*x))
    network, samples = networks.build(networks.mobile)
    mp.search(network, samples, "nano33ble").export(tmp_path / "model.tflite")
    assert wide == [False, True]
