"""Where limits conflict, the amount that is advised must give a plan."""

import re

import pytest
import torch
from torch import nn

import mpplanner as mp


def test_a_limit_raised_as_advised_lets_every_limit_hold():
    model = nn.Sequential(
        *(nn.Conv2d(3, 12, 3, 2, 1), nn.Hardswish(), nn.Conv2d(12, 12, 3, 1, 1, groups=12)),
        *(nn.ReLU(), nn.Conv2d(12, 32, 3, 2, 1), nn.SiLU(), nn.Conv2d(32, 32, 3, 1, 1), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 6)),
    )
    pictures, config = torch.randn(16, 3, 32, 32), mp.SearchConfig(effort="fast", stream_input=True)

    def search(ram):
        budget = mp.ResourceUtilization(19182, ram, latency="87ms")
        return mp.search(model, pictures, "rp2040+c", budget, config=config)

    with pytest.raises(mp.InfeasibleBudgetError) as refusal:
        search(5146)
    advised = re.search(r"Activations budget alone[^;]*; raised to ([\d,]+)", str(refusal.value))
    plan = search(int(advised[1].replace(",", "")))
    assert plan.budget.is_satisfied_by(plan.resource_utilization)
