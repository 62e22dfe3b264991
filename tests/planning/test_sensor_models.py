"""Models that people write for sensors, on which plain ranges and rounding fail."""

import pytest
import torch
from torch import nn

import mpplanner as mp


class Standardized(nn.Module):
    def __init__(self, data):
        super().__init__()
        self.register_buffer("mean", data.mean(0))
        self.register_buffer("std", data.std(0) + 1e-6)
        self.layers = nn.Sequential(nn.Linear(data.shape[1], 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, x):
        return self.layers((x - self.mean) / self.std)


def error(plan, model, data):
    with torch.no_grad():
        return float((plan.apply()(data) - model(data)).std() / model(data).std())


@pytest.mark.parametrize("target", ["c", "tflm-host"])
def test_the_deviation_of_a_constant_column_is_no_zero(target, tmp_path):
    data = torch.randn(256, 6) * torch.tensor([0, 1, 2, 1, 3, 0])
    plan = mp.search(model := Standardized(data), data, target)
    assert plan.verdict == "fits" and error(plan, model, data) < 0.1
    plan.export(tmp_path / ("a.c" if target == "c" else "a.tflite"))


def test_a_rule_for_a_wider_constant_does_not_keep_the_rest_narrow():
    data = torch.randn(256, 4) * torch.tensor([8, 6, 1, 200]) + torch.tensor([1013, 22, 3, 600])
    rules = [mp.Rule("std", weight_bits=16)]
    plan = mp.search(model := Standardized(data), data, "tflm-host", rules=rules)
    assert plan.activation_bits["x"] == 16 and error(plan, model, data) < 0.1


class AnomalyScore(nn.Module):
    """Normal data lies near the plane that `basis` spans."""

    def __init__(self, basis, size):
        super().__init__()
        self.size, self.down, self.up = size, nn.Linear(24, 4, False), nn.Linear(4, 24, False)
        self.down.weight.data, self.up.weight.data = basis.T.clone(), basis.clone()

    def forward(self, x):
        return self.size(self.up(self.down(x)) - x).mean(1, keepdim=True)


@pytest.mark.parametrize("size", [torch.square, lambda x: x * x, torch.abs])
def test_a_score_that_is_calibrated_on_normal_data_still_finds_faults(size):
    basis = torch.linalg.qr(torch.randn(24, 4)).Q
    normal = 3 * torch.randn(1024, 4) @ basis.T + 0.05 * torch.randn(1024, 24)
    faulty = normal[512:] + 2 * torch.eye(24)[torch.randint(24, (512,))]
    model = AnomalyScore(basis, size)
    module, threshold = mp.search(model, normal[:512], "c").apply(), 1.3 * model(normal).max()
    assert (model(faulty) > threshold).all()
    assert (module(faulty) > threshold).all() and (module(normal[512:]) < threshold).all()


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.tensor(1.0))

    def forward(self, x):
        self.level = 0.9 * self.level + 0.1 * x.abs().mean()
        return x * self.level


def test_state_may_be_a_single_number(tmp_path):
    model = nn.Sequential(Gain(), nn.Conv1d(3, 4, 1))
    plan = mp.search(model, torch.randn(4, 12, 3, 4), "c", input_shapes=(1, 3, 4))
    assert plan.verdict == "fits" and plan.export(tmp_path / "a.c").error < 0.05


def test_a_sequence_that_breaks_the_flash_is_told_why():
    budget = mp.ResourceUtilization(weights_memory="12 KiB")
    analysis = mp.analyze(nn.GRU(2, 4, batch_first=True), torch.zeros(1, 12, 2), "c", budget)
    assert "fewer steps in a call" in analysis.reason
