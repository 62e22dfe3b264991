"""effort="thorough", and activations with outliers."""

import warnings

import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.planning.fidelity.result import Fidelity
from mpplanner.planning.refining.judging import is_better


def divergence(model, plan, data):
    with torch.no_grad():
        wanted, found = model(data).log_softmax(1), plan.apply()(data).log_softmax(1)
    return float((wanted.exp() * (wanted - found)).sum(1).mean())


def layered(*middle):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        hidden = [x for _ in range(3) for x in (nn.Linear(24, 24), nn.ReLU())]
        model = nn.Sequential(nn.Linear(6, 24), *middle, *hidden, nn.Linear(24, 5))
        for layer in model:
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        return model.eval(), torch.randn(512, 6), torch.randn(2000, 6)


@pytest.mark.parametrize("memory_limit", ["1 GiB", "40 KiB"], ids=["whole", "in blocks"])
def test_thorough_loses_less_on_unseen_samples_in_the_same_bytes(memory_limit):
    model, data, unseen = layered()
    rules = [mp.Rule("*", weight_bits=2)]
    usual = mp.search(model, data, rules=rules)
    config = mp.SearchConfig(effort="thorough", memory_limit=memory_limit)
    thorough = mp.search(model, data, rules=rules, config=config)
    assert thorough.resource_utilization == usual.resource_utilization
    assert divergence(model, thorough, unseen) < 0.8 * divergence(model, usual, unseen)
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize(
    ("refit", "plan", "wins"),
    [
        ({"loss": 0.1}, {"loss": 0.2}, True),
        ({"loss": 0.2}, {"loss": 0.1}, False),
        ({"loss": 0.1, "damaged": ["y"]}, {"loss": 0.2}, False),
        ({"loss": 0.2, "metric": 0.9}, {"loss": 0.1, "metric": 0.8}, True),
        ({"loss": 0.2, "metric": 0.1}, {"loss": 0.1, "metric": float("nan")}, True),
        ({"loss": 0.1, "metric": float("nan")}, {"loss": 0.2, "metric": 0.1}, False),
    ],
)
def test_a_refit_is_judged_by_the_users_metric_then_by_damage_and_loss(refit, plan, wins):
    pair = (Fidelity(agreement=1, samples=100, evaluated="metric" in x, **x) for x in (refit, plan))
    assert is_better(None, *((None, fidelity) for fidelity in pair)) == wins


class Spiked(nn.Module):
    """One channel in 24 is carried a thousand times larger than the others, for a while."""

    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.ones(24).index_fill(0, torch.tensor(0), 1000))

    def forward(self, x):
        return (x * self.gain).relu() / self.gain


def test_an_activation_with_outliers_is_widened_unless_a_rule_forbids_it():
    model, data, unseen = layered(Spiked())
    budget = mp.ResourceUtilization("100%")
    with pytest.warns(UserWarning, match="Outliers in"):
        wide = mp.search(model, data, None, budget)
    with warnings.catch_warnings(action="error"):
        narrow = mp.search(model, data, None, budget, rules=[mp.Rule("*", activation_bits=8)])
    assert {name[0] for name, bits in wide.activation_bits.items() if bits == 16} - {"8"} == {"1"}
    assert set(narrow.activation_bits.values()) == {8}
    assert divergence(model, wide, unseen) < 0.1 * divergence(model, narrow, unseen)


def test_the_plans_that_show_the_outliers_are_not_measured_again():
    model, data, _ = layered(Spiked())
    results = []

    def evaluate(module):
        results.append(float(module(data).detach().double().square().sum()))
        return 0

    with pytest.warns(UserWarning, match="Outliers in"):
        mp.search(model, data, None, mp.ResourceUtilization("100%"), evaluate=evaluate)
    assert len(set(results)) == len(results) >= 2
