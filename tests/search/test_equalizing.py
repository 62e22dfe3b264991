"""Channels of very different sizes, where they must share one scale."""

import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.search import pipeline
from mpplanner.search.equalizing import equalized

SIZES = torch.logspace(-2, 0, 8)


def separable(*between, sizes=SIZES):
    """The depthwise layer undoes the sizes that the first layer gives its channels."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, depthwise = nn.Conv2d(4, 8, 1), nn.Conv2d(8, 8, 3, groups=8)
        model = nn.Sequential(first, *between, depthwise, nn.ReLU(), nn.Conv2d(8, 5, 1))
        first.weight.data *= sizes.view(-1, 1, 1, 1)
        first.bias.data *= sizes
        depthwise.weight.data /= sizes.view(-1, 1, 1, 1)
        return model.eval(), torch.randn(64, 4, 8, 8), torch.randn(64, 4, 8, 8)


def error(model, plan, data):
    with torch.no_grad():
        return float((plan.apply()(data) - model(data)).square().mean())


@pytest.fixture
def jobs(monkeypatch):
    """Each search's job, before and after."""
    pairs = []

    def noting(job):
        pairs.append((job, equalized(job)))
        return pairs[-1][1]

    monkeypatch.setattr(pipeline, "equalized", noting)
    return pairs


@pytest.mark.parametrize("target", ["qnnpack", "esp32-s3", "generic"])
@pytest.mark.parametrize("between", [nn.ReLU(), nn.ReLU6(), nn.MaxPool2d(2)], ids=str)
def test_uneven_channels_lose_far_less(target, between, monkeypatch):
    model, data, unseen = separable(between)
    before = {name: x.clone() for name, x in model.state_dict().items()}
    even = mp.search(model, data, target)
    monkeypatch.setattr(pipeline, "equalized", lambda job: job)
    plain = mp.search(model, data, target)
    assert error(model, even, unseen) < error(model, plain, unseen) / 10
    assert even.resource_utilization == plain.resource_utilization
    assert all(torch.equal(x, before[name]) for name, x in model.state_dict().items())


def test_channels_that_meet_the_ceiling_of_relu6_stay(jobs):
    model, data, unseen = separable(nn.ReLU6(), sizes=30 * SIZES)
    mp.search(model, data, "qnnpack")
    old, new = (job.program for job in jobs[0])
    saturated = model[0](data).amax((0, 2, 3)) > 6
    kept = (old.constants["0.bias"] == new.constants["0.bias"]).tolist()
    assert all(keeps for keeps, meets in zip(kept, saturated, strict=True) if meets)
    assert saturated.any() and not all(kept)
    (found,) = new.run({new.graph.inputs[0]: unseen[:, None]}).values()
    assert torch.allclose(found[:, 0], model(unseen), atol=1e-5)


@pytest.mark.parametrize("between", [nn.Tanh(), nn.ConstantPad2d(1, 0.5)], ids=str)
def test_no_factor_crosses_an_op_that_would_feel_it(between, jobs):
    model, data, _ = separable(between)
    mp.search(model, data, "qnnpack")
    old, new = (job.program.constants["0.weight"] for job in jobs[0])
    assert torch.equal(old, new)


@pytest.mark.parametrize("weight", [5e-5, 1e-30])
def test_the_bias_of_a_channel_that_is_switched_off_fits_the_accumulator(weight):
    model, data, _ = separable(nn.ReLU())
    model[2].weight.data[0] = weight
    model[2].bias.data[0] = 1.0
    plan = mp.search(model, data, "tflm")._outcome.quantization
    step = (
        plan.weights["2.weight"].grid.scale.flatten()[0]
        * plan.activations[next(name for name in plan.activations if name.startswith("1"))].scale
    )
    assert 0 < plan.biases["2.bias"][0] / step < 2**31


def test_kernels_that_the_target_compresses_keep_their_values(jobs):
    model, data, _ = separable(nn.ReLU())
    mp.search(model, data, "ethos-u55")
    assert jobs[0][0] is jobs[0][1]


def test_a_saved_plan_and_its_file_answer_as_the_model_does(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, data, unseen = separable(nn.ReLU())
    mp.search(model, data, "qnnpack").save(tmp_path / "plan")
    mp.load_plan(tmp_path / "plan", model).export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: unseen[:1].numpy()})
    wanted = model(unseen[:1]).detach()
    assert (torch.tensor(found) - wanted).norm() < 0.03 * wanted.norm()
