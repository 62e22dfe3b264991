"""Hooks and lambdas that name the user's module must act on our copy of it."""

import functools
import types

import pytest
import torch
from torch import nn

import mpplanner as mp
from tests.readers.pytorch.zoo import ALL_FLOAT, FAST, noise

X = noise(32, 8)


def by_closure(model):
    return lambda layer, given, result: model.seen.update(inner=result)


def by_its_dict(model):
    seen = model.seen
    return lambda layer, given, result: seen.update(inner=result)


def by_default(model):
    return lambda layer, given, result, owner=model: owner.seen.update(inner=result)


def by_helper(model):
    hook = by_closure(model)
    return lambda *arguments: hook(*arguments)


def by_method(model):
    keep = model.keep
    return lambda layer, given, result: keep(result)


def by_partial(model):
    return functools.partial(lambda key, a, b, result: model.seen.update({key: result}), "inner")


def by_global(model):
    return eval("lambda layer, given, result: model.seen.update(inner=result)", {"model": model})


class Tapped(nn.Module):
    def __init__(self, hook):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4))
        self.side, self.seen = nn.Linear(8, 4), {}
        self.body[1].register_forward_hook(hook(self))

    def keep(self, result):
        self.seen["inner"] = result

    def forward(self, x):
        return self.body(x) + self.side(self.seen["inner"])


@pytest.mark.parametrize(
    "hook", [by_closure, by_its_dict, by_default, by_helper, by_method, by_partial, by_global]
)
def test_a_hook_that_taps_a_layer_is_part_of_the_model(hook):
    model = Tapped(hook)
    expected = model(X).detach()
    last = model.seen["inner"] = model.seen["inner"][:1].detach()
    plan = mp.search(model, X, rules=ALL_FLOAT, config=FAST)
    assert model.seen["inner"] is last
    assert plan.macs == 64 + 32 + 32
    torch.testing.assert_close(plan.apply()(X), expected)


def test_a_tap_that_was_never_run_is_read_and_saved(tmp_path):
    model = Tapped(by_closure)
    plan = mp.search(model, X, config=FAST)
    plan.save(tmp_path / "plan.mpplan")
    assert torch.equal(mp.load_plan(tmp_path / "plan.mpplan", model).apply()(X), plan.apply()(X))
    assert not model.seen


@pytest.mark.parametrize("patched", [False, True])
def test_a_lambda_leaves_the_users_batch_norm_alone(patched):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)
            self.both = lambda x: self.norm(self.dense(x))
            if patched:
                self.both = types.MethodType(lambda _, x: self.norm(self.dense(x)), self)

        def forward(self, x):
            return self.both(x)

    model = Block()
    assert list(mp.search(model, X, config=FAST).weight_bits) == ["dense.weight"]
    assert (model.norm.num_batches_tracked, model.training) == (0, True)
