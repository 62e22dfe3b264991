"""State as people keep it in a module: it is carried as the module carries it, or refused."""

import copy
from collections import deque
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import mpplanner as mp

FAST = mp.SearchConfig(effort="fast", cache=False)


@dataclass(slots=True)
class Slot:
    value: object = 0


class Remembering(nn.Module):
    """`step` takes the module and a frame, and gives what is set beside the frame."""

    def __init__(self, step):
        super().__init__()
        self.step, self.layer = step, nn.Linear(8, 3)
        self.register_buffer("a", torch.zeros(1, 4))
        self.register_buffer("b", torch.zeros(1, 4))
        self.register_buffer("flat", torch.zeros(4))
        self.register_buffer("ring", torch.zeros(3, 4))
        self.plain, self.none, self.count = torch.zeros(1, 4), None, 0
        self.register_buffer("unset", None)
        self.register_buffer("empty", torch.zeros(0))
        self.slot, self.weight = Slot(), nn.Parameter(torch.ones(1, 4))
        self.queue = deque([torch.zeros(1, 4)] * 2, 2)

    def forward(self, x):
        return self.layer(torch.cat([self.step(self, x), x], 1))


def previous(self, x):
    old, self.a = self.a, x
    return old


def delayed(self, x):
    old, self.b, self.a = self.b, self.a, x.detach()
    return old


def shifted(self, x):
    whole = torch.cat([self.ring, x])
    self.ring = whole[1:]
    return whole[:1]


def broadcast(self, x):
    self.flat = 0.7 * self.flat + x
    return self.flat


def plain(self, x):
    old, self.plain = self.plain, x
    return old


def from_none(self, x):
    self.none = x if self.none is None else (self.none[:1] + x) / 2
    return self.none


def indexed(self, x):
    self.ring[self.count % 3] = x[0]
    self.count += 1
    return self.ring[:1]


def decimated(self, x):
    self.count += 1
    return x * (self.count % 16 == 0)


def queued(self, x):
    self.queue.append(x)
    return self.queue[0]


def primed(self, x):
    if not self.count:
        self.a.copy_(x)
    self.count = 1
    return self.a.lerp_(x, 0.1)


def hidden(self, x):
    self.slot.value = self.slot.value / 2 + x[:1]
    return self.slot.value.expand_as(x)


def in_a_parameter(self, x):
    return self.weight.lerp_(x[:1], 0.5).expand_as(x)


def from_unset(self, x):
    if self.unset is None:
        self.unset = torch.zeros(1, 4)
    return self.unset.lerp_(x[:1], 0.5).expand_as(x)


def cached_in_buffers(self, x):
    if self.unset is None:
        self.unset = torch.arange(4.0)
    self.empty = x.detach()
    return x * self.unset


def rescaled_once(self, x):
    if not self.count:
        self.weight.div_(2)
    self.count = 1
    return x * self.weight


def cached(self, x):
    if self.none is None:
        self.none = torch.arange(4.0)
    self.count, self.plain = self.count + 1, x.detach()
    return x * self.none


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("step", [previous, delayed, shifted, broadcast])
def test_a_buffer_that_is_assigned_is_state(step, is_nested, tmp_path):
    model = nn.Sequential(Remembering(step)) if is_nested else Remembering(step)
    plan = mp.search(model, torch.randn(4, 30, 4), "c", input_shapes=(1, 4), config=FAST)
    assert not any(buffer.any() for buffer in model.buffers())
    plan.save(tmp_path / "plan")
    modules = copy.deepcopy(model), mp.load_plan(tmp_path / "plan", model).apply()
    frames = torch.randn(20, 1, 4).clamp(-2, 2)
    exact, found = (torch.cat([module(x) for x in frames]) for module in modules)
    assert (found - exact).std() < 0.05 * exact.std()


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (plain, "plain"),
        (from_none, "none"),
        (indexed, "count"),
        (decimated, "count"),
        (queued, "queue"),
        (primed, "count"),
        (in_a_parameter, "weight"),
        (from_unset, "unset"),
        (hidden, None),
    ],
)
def test_other_memory_is_refused_by_name(step, name):
    what = f"self.0.{name}" if name else "something outside its buffers"
    with pytest.raises(mp.ModelError, match=f"remembers {what} from call to call"):
        mp.analyze(nn.Sequential(Remembering(step)), input_shapes=(1, 4))


@pytest.mark.parametrize("step", [cached, cached_in_buffers, rescaled_once])
def test_caches_counts_and_records_are_no_memory(step, tmp_path):
    model, x = Remembering(step).requires_grad_(False), torch.randn(64, 4)
    plan = mp.search(model, x, config=FAST)
    found = mp.load_plan(plan.save(tmp_path / "plan"), model).apply()(x)
    assert (found - model(x)).std() < 0.05 * found.std()


def test_a_saved_program_with_state_takes_streams(tmp_path):
    model = Remembering(lambda self, x: self.a.lerp_(x, 0.5) * 2)
    torch.export.save(torch.export.export(model, (torch.zeros(1, 4),)), tmp_path / "a.pt2")
    assert mp.search(tmp_path / "a.pt2", torch.randn(4, 30, 4), config=FAST).fidelity.samples == 30


class Tracker(nn.Module):
    def __init__(self, period=None):
        super().__init__()
        self.dense, self.period, self.calls = nn.Linear(4, 3), period, 0
        self.register_buffer("level", torch.zeros(1, 4))

    def forward(self, x):
        self.calls += 1
        if self.period and self.period(self.calls):
            self.level.zero_()
        self.level.mul_(0.9).add_(0.1 * x)
        return self.dense(x - self.level)


@pytest.mark.parametrize(
    "period", [lambda n: n % 1000 == 0, lambda n: not n & 255, lambda n: 0.01 * n > 100]
)
def test_a_count_that_seldom_steers_is_refused(period):
    with pytest.raises(mp.ModelError, match=r"remembers self\.calls"):
        mp.analyze(Tracker(period), input_shapes=(1, 4))


def test_a_loaded_plan_starts_where_the_saved_one_did(tmp_path):
    model, x = Tracker(), torch.randn(4, 30, 4)
    plan = mp.search(model, x, "c", input_shapes=(1, 4), config=FAST)
    model(x[0, :1] + 5)
    level, loaded = model.level.clone(), mp.load_plan(plan.save(tmp_path / "plan"), model)
    assert torch.equal(loaded.apply()(x[0, :1]), plan.apply()(x[0, :1]))
    assert torch.equal(model.level, level)


class FromTheFirst(nn.Linear):
    def forward(self, x, level=None):
        level = x if level is None else 0.9 * level + 0.1 * x
        return super().forward(x - level), level


def test_a_state_whose_none_is_not_zero_needs_the_users_word():
    model, states = FromTheFirst(4, 3), {"output_1": "level"}
    with pytest.raises(mp.ModelError, match="None for 'level'"):
        mp.analyze(model, input_shapes=(1, 4), states=states)
    with pytest.warns(UserWarning, match="starts at zero"):
        mp.analyze(model, input_shapes={"x": (1, 4), "level": (1, 4)}, states=states)


def test_a_state_of_integers_is_refused_before_the_search():
    class Counted(Tracker):
        def forward(self, x):
            self.level += 1
            return self.dense(x / self.level)

    model = Counted()
    model.level = model.level.long()
    with pytest.raises(mp.TargetError, match="integers to the state 'level'"):
        mp.search(model, torch.randn(4, 30, 4), "c", input_shapes=(1, 4))


def test_a_count_that_steers_no_result_is_no_memory():
    warmed_up, logging = Tracker(lambda n: n < 100), Tracker(lambda n: n % 100 == 0 and print(n))
    warmed_up.calls = 5000
    for model in (warmed_up, logging):
        assert mp.analyze(model, input_shapes=(1, 4)).macs == 12
