"""How a module is called, what its tensors are named, and what is said when it cannot be read."""

import pytest
import torch
from torch import nn

import mpplanner as mp
from tests.readers.pytorch.zoo import ALL_FLOAT, Net, assert_same, built, cnn, mlp, noise, tied


class Flagged(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.extra = nn.Linear(8, 8), nn.Linear(8, 2)

    def forward(self, x, deep=False, shift=None):
        x = self.body(x.flatten(1) if x.ndim > 2 else x)
        x = x if shift is None else x + shift
        return self.extra(x) if deep else x


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Numbering(nn.Module):
    def forward(self, x):
        return x * x.max().item()


class Leaving(nn.Module):
    def forward(self, x):
        return torch.from_numpy(x.numpy() * 2)


def test_a_model_is_captured_as_it_is_called():
    model, x = built(Flagged), noise(8, 2, 4)
    assert mp.analyze(model, [(x, torch.zeros(8))]).macs == 64  # labels never fill `deep`
    plan = mp.search(model, [{"x": x, "deep": True, "shift": x.flatten(1)}], rules=ALL_FLOAT)
    assert plan.macs == 64 + 16
    assert_same(plan.apply()(x, True, shift=x.flatten(1)), model(x, True, x.flatten(1)))
    with pytest.raises(mp.DataError, match="captured with deep True"):
        plan.apply()(x, deep=False, shift=x.flatten(1))


def test_a_flag_that_was_captured_cannot_be_left_at_another_default():
    plan = mp.search(built(Flagged), [{"x": noise(8, 8), "deep": True}])
    with pytest.raises(mp.DataError, match="captured with deep True"):
        plan.apply()(noise(2, 8))


@pytest.mark.parametrize(
    ("model", "line", "advice"),
    [
        (Branching, "x.sum() > 0", "torch.where"),
        (Numbering, ".item()", "Keep that a tensor"),
        (Leaving, "x.numpy()", "torch functions"),
    ],
)
def test_a_model_that_cannot_be_captured_names_the_users_line(model, line, advice, capfd):
    with pytest.raises(mp.ModelError) as caught:
        mp.prepare(nn.Sequential(nn.Linear(8, 8), model()), noise(2, 8))
    assert all(part in str(caught.value) for part in ("test_capture.py:", line, advice))
    assert capfd.readouterr() == ("", "")


def test_what_is_no_usable_model_is_refused():
    with pytest.raises(mp.ModelError, match=r"OrderedDict.*nn\.Module"):
        mp.prepare(mlp().state_dict(), noise(2, 8))
    with pytest.raises(mp.ModelError, match="lazy"):
        mp.prepare(nn.LazyLinear(4), noise(2, 8))
    with pytest.raises(mp.ModelError, match="meta device"):
        mp.search(mlp().to("meta"), noise(8, 8))


def test_names_are_the_users():
    plan = mp.search(built(cnn), noise(8, 3, 8, 8))
    assert set(plan.weight_bits) == {"stem.weight", "block.weight", "down.weight", "head.weight"}
    assert set(plan.activation_bits) == {
        *("x", ":relu", "block:conv2d", ":relu#2", ":relu#3", ":mean", "head:linear")
    }
    assert plan.weight_bits["norm.weight"] == plan.activation_bits["norm:batch_norm"] == 8


def test_a_tied_weight_is_stored_once_at_one_width():
    tokens = torch.arange(40).view(8, 5) % 20
    budget = mp.ResourceUtilization(weights_memory=80)
    plan = mp.search(built(tied), tokens, target_ru=budget, accounting="nominal")
    assert plan.resource_utilization.weights_memory == 20 * 8 // 2
    assert list(plan.weight_bits.values()) == [4]
    assert plan.weight_bits["embed.weight"] == plan.weight_bits["head.weight"] == 4


def test_a_reused_layer_is_stored_once_and_computed_twice():
    model = built(lambda: Net(lambda m, x: m.a(m.a(x)), a=nn.Linear(8, 8)))
    analysis = mp.analyze(model, noise(1, 8), accounting="nominal")
    assert (analysis.resource_utilization.weights_memory, analysis.macs) == (64, 128)
    assert [row.name for row in analysis.layers] == ["a:linear", "a:linear#2"]


def test_a_kernel_keeps_its_name_when_a_constant_is_folded_from_it():
    model = built(lambda: Net(lambda m, x: m.a(x + m.a(torch.ones(8))), a=nn.Linear(8, 8)))
    assert mp.search(model, noise(8, 8)).weight_bits == {"a.weight": 8}


def test_state_is_alive_throughout_and_is_left_alone():
    def forward(m, x):
        hidden = m.a(x) + m.memory[:, :4]
        m.memory[:, :4] = hidden.mean(0) / 2
        return m.b(hidden)

    model = built(lambda: Net(forward, a=nn.Linear(8, 4), b=nn.Linear(4, 2), memory=noise(1, 500)))
    plan = mp.search(model, noise(64, 8))
    assert all(row.cut_bytes >= 500 for row in plan.layers if row.macs)
    assert plan.resource_utilization.weights_memory < 500
    assert torch.equal(model.memory, noise(1, 500))
    assert_same(plan.apply()(noise(1, 8)), model(noise(1, 8)), tolerance=0.05)


def test_a_model_that_writes_to_its_input_does_not_reach_the_users_data():
    model, x = built(lambda: Net(lambda m, x: m.a(x.div_(2)), a=nn.Linear(8, 4))), noise(8, 8)
    applied = mp.search(model, x, rules=ALL_FLOAT).apply()
    assert_same(applied(x), model(x.clone()))
    assert torch.equal(x, noise(8, 8))


def test_an_op_that_cannot_be_costed_is_named_and_still_runs_silently(capfd):
    model = built(lambda: Net(lambda m, x: torch.cdist(x, m.codes), codes=noise(32, 8)))
    analysis = mp.analyze(model, noise(1, 8), target_ru=mp.ResourceUtilization(bops=10**9))
    assert (analysis.uncosted, analysis.verdict) == ((":cdist (cdist)",), "unknown")
    assert analysis.resource_utilization.weights_memory >= 32 * 8 * 4
    assert mp.search(model, noise(64, 8)).fidelity.loss < 1e-2
    assert capfd.readouterr() == ("", "")


def test_a_size_that_depends_on_the_data_is_noted():
    model = built(lambda: Net(lambda m, x: m.a(x)[x > 0], a=nn.Linear(8, 8)))
    assert any("depends on the data" in note for note in mp.analyze(model, noise(2, 8)).notes)


@pytest.mark.parametrize(
    "change",
    [nn.DataParallel, nn.Module.double, nn.Module.half, nn.Module.bfloat16, nn.Module.train],
)
def test_wrappers_types_and_modes_do_not_change_the_plan(change):
    plan = mp.search(change(built(mlp)), noise(16, 8))
    assert plan.weight_bits == {"0.weight": 8, "2.weight": 8}
    assert_same(plan.apply()(noise(16, 8)), built(mlp)(noise(16, 8)), tolerance=0.05)
