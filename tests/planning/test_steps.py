"""Coded weights: a step for each channel, chosen by the search."""

import json
import re

import numpy as np
import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.device.tflite import vela
from mpplanner.planning.scoring.ladders import ChannelCosts
from mpplanner.simulation.quant.compensation import (
    Feedback,
    Targets,
    compensated_errors,
)
from mpplanner.simulation.quant.covariance import Covariance

FIXED = [mp.Rule("*", weight_bits=[8, 6, 5, 4, 3, 2])]
QUICK = mp.SearchConfig(effort="fast", loss="mse")
FLASH = 16_000


@pytest.fixture(scope="module")
def model():
    """Its channels matter very unequally, as trained ones do."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 24, 3), nn.ReLU(), nn.Conv2d(24, 48, 3), nn.ReLU(), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(48 * 16, 20), nn.ReLU(), nn.Linear(20, 5)).eval()
    model[5].weight.data *= torch.randn(48).exp().repeat_interleave(16)
    return model


@pytest.fixture(scope="module")
def samples():
    return torch.randn(384, 3, 8, 8, generator=torch.Generator().manual_seed(1))


def searched(model, samples, target="c", flash=FLASH, config=QUICK, **more):
    budget = mp.ResourceUtilization(flash, latency=more.pop("latency", None))
    return mp.search(model, [samples[:128]], target, budget, config=config, **more)


@pytest.fixture(scope="module")
def prepared(model, samples):
    return mp.prepare(model, [samples[:2]], "stm32l4r5+c")


@pytest.fixture(scope="module")
def plan(prepared, samples):
    return searched(prepared, samples, None)


def error(plan, model, samples):
    with torch.no_grad():
        return float((plan.apply()(samples[128:]) - model(samples[128:])).square().mean())


def is_coded(plan):
    return any(bits % 1 for bits in plan.stored_bits.values())


def test_trial_errors_are_those_that_rounding_leaves():
    taps, channels = (x @ x.mT for x in (torch.randn(1, 4, 9), torch.randn(1, 12, 20)))
    covariance, whole = Covariance(taps, channels), torch.kron(taps[0], channels[0])
    weight, one = 10 * torch.randn(1, 2000, 48), torch.ones(1, 2000, 1)
    real = weight - Feedback.of(covariance).steps(Targets(weight, one, -127 * one, 127 * one))
    trial = compensated_errors(torch.rand(weight.shape) - 0.5, covariance)
    assert torch.allclose(real[0].T.cov(), trial[0].T.cov(), atol=0.03)
    powers = [float((x @ whole * x).sum(2).mean()) for x in (real, trial)]
    assert powers[0] == pytest.approx(powers[1], rel=0.03)
    assert powers[0] < 0.8 * whole.trace() / 12


def test_channels_that_few_samples_use_are_not_taken_to_be_idle():
    random = np.random.default_rng(0)
    rare, steady = np.eye(200)[:16], random.uniform(0.9, 1.1, (16, 200)) * np.geomspace(1, 9, 200)
    found = ChannelCosts(rare, rare).means(np.ones(16))
    assert found.max() < 2 * found.min() and found.sum() == pytest.approx(1, rel=0.1)
    found = ChannelCosts(3 * steady, steady).means(np.ones(16))
    assert found == pytest.approx(3 * np.geomspace(1, 9, 200), rel=0.12)


def test_the_budget_is_filled_and_fixed_widths_lose_more(plan, prepared, model, samples):
    assert 0.997 * FLASH < plan.resource_utilization.weights_memory <= FLASH
    assert plan.status == "optimal" and is_coded(plan)
    fixed = searched(prepared, samples, None, rules=FIXED)
    assert not is_coded(fixed)
    # The decoder takes a sixth of the room that these few weights have.
    assert error(plan, model, samples) < 0.75 * error(fixed, model, samples)


def test_stored_bits_are_near_the_entropy_of_the_codes(plan):
    codes = plan._outcome.quantization.weights["5.weight"].codes
    shares = codes.unique(return_counts=True)[1] / codes.numel()
    entropy = -float(shares @ shares.log2())
    assert plan.stored_bits["5.weight"] == pytest.approx(entropy, rel=0.03)
    assert plan.weight_bits["5.weight"] == 8


def test_a_saved_plan_writes_the_same_code_and_report(plan, model, tmp_path):
    loaded = mp.load_plan(plan.save(tmp_path / "model.plan"), model)
    assert loaded.to_dict() == plan.to_dict()
    written = [x.export(tmp_path / "model.c").path.read_text() for x in (plan, loaded)]
    assert written[0] == written[1]
    bits = plan.stored_bits["5.weight"]
    assert f"{bits:.2f} coded" in loaded.report(tmp_path / "report.md").read_text()
    layers = json.loads(loaded.report(tmp_path / "report.json").read_text())["layers"]
    assert bits in [layer["stored_bits"] for layer in layers]


def test_the_report_shows_coded_widths_and_compares_layers_at_one_width(plan, tmp_path):
    page = plan.report(tmp_path / "report.html").read_text()
    assert f": {plan.stored_bits['5.weight']:.2f} coded bits</title>" in page
    assert re.search(r"at \d\.\d\d coded bits \(", page) and not re.search(r"\.\d{3,} bits", page)
    layers = json.loads(plan.report(tmp_path / "report.json").read_text())["layers"]
    shown = {x["weights"][0]: x["weight_sensitivity"] for x in layers if x["weights"]}
    scores = {name: plan._outcome.scores[name][8] for name in shown}
    assert shown == pytest.approx({x: score / max(scores.values()) for x, score in scores.items()})


def test_a_sweep_and_the_cache_give_the_plans_of_a_search(plan, prepared, samples):
    config = mp.SearchConfig(effort="fast", loss="mse", cache=False)
    frontier = mp.sweep(prepared, [samples[:128]], points=[15_000, FLASH], config=config)
    assert frontier[1].stored_bits == plan.stored_bits
    assert frontier[0].stored_bits == searched(prepared, samples, None, 15_000).stored_bits
    assert frontier[0].fidelity.loss > frontier[1].fidelity.loss


@pytest.mark.filterwarnings("ignore:Tuning raised")
def test_tuned_weights_keep_their_bytes(plan, tmp_path):
    module = plan.apply(trainable=True)
    assert plan.tuned(module).stored_bits == plan.stored_bits
    weight = module.get_parameter("5.weight")
    weight.data += 0.5 * weight.data.std() * torch.randn(weight.shape)
    tuned = plan.tuned(module)
    assert tuned.stored_bits["5.weight"] == pytest.approx(plan.stored_bits["5.weight"], abs=0.01)
    assert tuned.resource_utilization.weights_memory <= FLASH
    assert tuned.fidelity.loss > plan.fidelity.loss
    tuned.export(tmp_path / "model.c")


def test_nothing_is_coded_where_all_fits_or_bits_are_nominal(prepared, samples):
    assert not is_coded(searched(prepared, samples, None, "100%"))
    assert not is_coded(searched(prepared, samples, None, "50%", accounting="nominal"))


def test_a_limit_on_latency_leaves_a_large_layer_uncoded(plan, prepared, samples):
    latency = 0.85 * plan.resource_utilization.latency
    quick = searched(prepared, samples, None, latency=latency)
    assert quick.resource_utilization.latency <= latency
    assert quick.resource_utilization.weights_memory <= FLASH
    assert quick.status == "optimal" and quick.fidelity.loss < 10 * plan.fidelity.loss
    large = ("2.weight", "5.weight")
    assert all(plan.stored_bits[name] % 1 for name in large)
    assert not all(quick.stored_bits[name] % 1 for name in large)


def test_the_least_flash_that_is_reported_can_be_had(prepared, samples):
    with pytest.raises(mp.InfeasibleBudgetError) as raised:
        searched(prepared, samples, None, 1000)
    least = raised.value.minimum.weights_memory
    assert searched(prepared, samples, None, least).resource_utilization.weights_memory <= least


@pytest.mark.skipif(not vela.is_installed(), reason="Vela is not installed")
def test_vela_confirms_the_rates(model, samples, tmp_path):
    plan = searched(model, samples, "ethos-u55", 13_000)
    data = plan.export(tmp_path / "model.tflite").path.read_bytes()
    compiled = vela.compile_file(data, vela.Command.parse(mp.load_tpc("ethos-u55").confirm))
    assert 0.98 * 13_000 < len(compiled.data) <= 13_000
    sizes = {name: model.get_parameter(name).numel() for name in plan.stored_bits}
    stated = sum(sizes[name] * bits / 8 for name, bits in plan.stored_bits.items())
    assert plan.flash.parts["weights"] == pytest.approx(stated, rel=0.08)


def test_thorough_loses_a_tenth_less_in_the_same_flash():
    hidden = [x for _ in range(2) for x in (nn.ReLU(), nn.Conv2d(32, 32, 3))]
    model = nn.Sequential(nn.Conv2d(3, 32, 3), *hidden, nn.AvgPool2d(2)).eval()
    pictures = nn.functional.interpolate(torch.randn(384, 3, 5, 5), (10, 10), mode="bilinear")
    efforts = (mp.SearchConfig(effort=x, loss="mse") for x in ("default", "thorough"))
    usual, thorough = (searched(model, pictures, "rp2040+c", 15_000, x) for x in efforts)
    assert thorough.resource_utilization.weights_memory <= 15_000
    assert any(bits % 1 for bits in thorough.stored_bits.values())
    assert error(thorough, model, pictures) < 0.9 * error(usual, model, pictures)
