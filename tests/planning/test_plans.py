"""What `search` returns, what it leaves alone, and plan files."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner import ResourceUtilization as RU
from tests.readers.pytorch.zoo import FAST, Net, assert_same, built, cnn, mlp, noise

DATA = noise(32, 3, 8, 8)
KERNELS = {"stem.weight": 216, "block.weight": 576, "down.weight": 1152, "head.weight": 160}


@pytest.fixture(scope="module")
def graph():
    return mp.prepare(built(cnn), DATA, accounting="nominal")


@pytest.fixture(scope="module")
def plan(graph):
    return mp.search(graph, DATA, target_ru=RU("60%", "75%", "70%", "60%"))


def test_all_four_budgets_hold_when_recounted(plan):
    weights, bits = plan.weight_bits, plan.activation_bits
    stored = sum(size * weights[name] // 8 for name, size in KERNELS.items())
    assert plan.resource_utilization.weights_memory == stored <= 0.6 * sum(KERNELS.values())
    at_the_sum = 64 * (bits[":relu"] + bits["block:conv2d"] + bits[":relu#2"])
    assert plan.resource_utilization.activation_memory == at_the_sum <= 0.75 * 3 * 512
    uses = zip(KERNELS, ("x", ":relu", ":relu#2", ":mean"), (64, 64, 16, 1), strict=True)
    bops = sum(KERNELS[w] * places * weights[w] * bits[x] for w, x, places in uses)
    assert plan.resource_utilization.bops == bops <= 0.6 * 64 * plan.macs
    assert plan.budget.is_satisfied_by(plan.resource_utilization)
    assert (plan.status, plan.fidelity.samples) == ("optimal", 8)


def test_the_applied_model_really_has_those_widths(plan):
    applied = plan.apply()
    for name, bits in plan.weight_bits.items():
        assert max(len(channel.unique()) for channel in applied.state_dict()[name]) <= 2**bits
    assert len(applied(DATA).unique()) <= 2 ** plan.activation_bits["head:linear"]
    assert_same(applied(DATA), built(cnn)(DATA), tolerance=0.2)


def test_fidelity_is_the_applied_models_on_the_held_out_samples(graph):
    copies, model = DATA[:1].repeat(8, 1, 1, 1), built(cnn)
    plan = mp.search(graph, [(copies, model(copies).argmax(1))], target_ru=RU("40%"))
    exact, found = (each(copies[:1]).double().log_softmax(1) for each in (model, plan.apply()))
    kl = (exact.exp() * (exact - found)).sum().item()
    assert plan.fidelity.loss == pytest.approx(kl, rel=1e-2)
    assert plan.fidelity.metric == plan.fidelity.agreement == (exact.argmax() == found.argmax())


def test_tensors_that_no_budget_touches_keep_their_base_width(graph):
    assert set(mp.search(graph, DATA, target_ru=RU("50%")).activation_bits.values()) == {8}
    assert set(mp.search(graph, DATA, target_ru=RU(None, "60%")).weight_bits.values()) == {8}


@pytest.mark.parametrize("accounting", ["nominal", "deployed"])
@pytest.mark.parametrize("metric", ["weights_memory", "activation_memory", "total_memory", "bops"])
def test_a_budget_at_the_minimum_is_met_and_one_under_fails_early(graph, metric, accounting):
    graph = mp.prepare(graph, accounting=accounting)
    least = getattr(mp.analyze(graph).usage[mp.BitwidthMode.QMinBit], metric)
    with pytest.raises(mp.InfeasibleBudgetError, match=f"{least:,}") as caught:
        mp.search(graph, lambda: pytest.fail("read the data"), target_ru=RU(**{metric: least - 1}))
    assert getattr(caught.value.minimum, metric) == least
    assert all(
        f"`{name}`" in str(caught.value) for name in next(iter(caught.value.culprits.values()))
    )
    plan = mp.search(graph, DATA[:8], target_ru=RU(**{metric: least}), config=FAST)
    assert getattr(plan.resource_utilization, metric) == least


def test_a_bops_budget_one_under_a_good_plans_cost_is_not_exceeded(graph, plan):
    limit = plan.resource_utilization.bops - 1
    assert mp.search(graph, DATA, target_ru=RU(bops=limit)).resource_utilization.bops <= limit


def test_the_devices_memory_binds_unless_switched_off(graph, tmp_path):
    board = tmp_path / "board.yaml"
    board.write_text("extends: generic\nname: board\nmemory: {flash: 1500, ram: 1300}")
    usage = mp.search(graph, DATA, board, accounting="deployed").resource_utilization
    assert RU(1500, 1300).is_satisfied_by(usage)
    free = mp.search(graph, DATA, board, config=mp.SearchConfig(device_limits=False))
    assert {*free.weight_bits.values(), *free.activation_bits.values()} == {8}


def test_no_time_gives_a_valid_plan_marked_feasible(graph):
    plan = mp.search(graph, DATA, target_ru=RU("60%"), config=mp.SearchConfig(time_limit=0))
    assert plan.status == "feasible"
    assert plan.budget.is_satisfied_by(plan.resource_utilization)


def test_the_users_metric_decides_among_the_finalists(graph):
    seen = []

    def evaluate(module):
        seen.append(module(DATA).sum().item())
        return seen[-1]

    plan = mp.search(graph, DATA, target_ru=RU("60%", "75%"), evaluate=evaluate)
    assert plan.fidelity.metric == max(seen) == pytest.approx(plan.apply()(DATA).sum().item(), 1e-4)


@pytest.mark.parametrize("target", ["generic", "imx500"])
def test_dead_channels_give_finite_scales_and_exact_zeros(target):
    model = built(mlp)
    model[0].weight.data[3] = model[2].bias.data[:] = 0
    model[0].bias.data[:] = -100
    applied = mp.search(model, noise(16, 8), target, RU("50%"), accounting="nominal").apply()
    assert all(value.isfinite().all() for value in applied.state_dict().values())
    assert not applied.state_dict()["0.weight"][3].any()
    assert not applied(noise(4, 8)).any()


def test_the_model_and_the_random_state_are_untouched_and_nothing_is_printed(capfd, recwarn):
    def forward(m, x):
        return m.body(x + 0.01 * torch.randn_like(x))

    def random_state():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    model = built(lambda: Net(forward, body=cnn())).train()
    model.body.head.weight.grad = torch.ones(10, 16)
    before, state = copy.deepcopy(model.state_dict()), random_state()
    mp.search(model, torch.utils.data.DataLoader(DATA, 8, shuffle=True), target_ru=RU("60%"))
    assert random_state() == state
    assert all(module.training for module in model.modules())
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert [p.grad.sum() for p in model.parameters() if p.grad is not None] == [160]
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert (capfd.readouterr(), recwarn.list) == (("", ""), [])


def test_the_same_call_gives_the_same_plan_even_in_inference_mode(plan):
    with torch.inference_mode():
        again = mp.search(built(cnn), DATA.clone(), target_ru=plan.budget, accounting="nominal")
    assert again.to_dict() == plan.to_dict()


def test_progress_goes_to_standard_error_when_asked_for(graph, capsys):
    mp.search(graph, DATA, config=mp.SearchConfig(progress=True, cache=False))
    printed = capsys.readouterr()
    assert not printed.out and "Calibrating" in printed.err


@pytest.fixture(scope="module")
def saved(plan, tmp_path_factory):
    return plan.save(tmp_path_factory.mktemp("plans") / "model.plan")


def test_a_loaded_plan_is_the_saved_one(plan, saved, graph):
    for model in (built(cnn), graph):
        loaded = mp.load_plan(saved, model)
        assert loaded.to_dict() == plan.to_dict()
        assert torch.equal(loaded.apply()(DATA), plan.apply()(DATA))


def test_another_model_is_refused(saved):
    recalibrated, restrided = built(cnn), built(cnn)
    recalibrated.norm.running_mean += 1
    restrided.down.stride = (1, 1)
    for other in (built(cnn, seed=1), built(mlp), recalibrated, restrided):
        with pytest.raises(mp.ModelError, match="another model"):
            mp.load_plan(saved, other)


def test_a_model_whose_kernel_is_another_buffer_is_refused(tmp_path):
    def model(seed):
        return Net(lambda m, x: nn.functional.linear(x, m.filters), filters=noise(4, 8, seed=seed))

    path = mp.search(model(0), noise(8, 8)).save(tmp_path / "model.plan")
    assert mp.load_plan(path, model(0)).weight_bits == {"filters": 8}
    with pytest.raises(mp.ModelError, match="another model"):
        mp.load_plan(path, model(1))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "not a plan file"),
        (lambda content: content[:-9], "damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b'"version":"2"', b'"version":"9"'), "version 9"),
    ],
)
def test_a_damaged_file_is_refused(saved, graph, damage, message, tmp_path):
    (tmp_path / "damaged.plan").write_bytes(damage(saved.read_bytes()))
    with pytest.raises(mp.DataError, match=message):
        mp.load_plan(tmp_path / "damaged.plan", graph)
