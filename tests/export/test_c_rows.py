"""A limit on RAM is met by running layers row by row, and no output changes."""

import itertools
import json
import random
import re
import subprocess
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.device.c.rows import Reach, RowStage, Stretch, gap
from mpplanner.export.c.source import CModel
from mpplanner.report import mending
from mpplanner.resources import dataflow, validate
from mpplanner.resources.arena import Arena, place
from mpplanner.resources.dataflow import Task
from mpplanner.resources.stretching import Stretcher
from tests.device import chains
from tests.export.c_building import SANITIZED, STRICT, needs_gcc
from tests.export.test_c_plans import macros

FAST = mp.SearchConfig(effort="fast")
STREAMED = replace(FAST, stream_input=True)
NOT_WIDE = [mp.Rule("*", activation_bits=(4, 8))]
# Two 3x3 convolutions on 8 rows, and the sum of the second with what the first made.
BLOCK = (
    RowStage("first", "a", 8, (Reach("x", 8, 3, 1, 1),)),
    RowStage("second", "b", 8, (Reach("a", 8, 3, 1, 1),)),
    RowStage("sum", "y", 8, (Reach("a", 8), Reach("b", 8))),
)


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()]
    layers += [nn.Conv2d(16, 8, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(8, 4)).eval()


def pictures():
    noise = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    return [noise(32, 3, 32, 32) + 3 * noise(32, 3, 1, 1)]


def within(ram):
    return mp.ResourceUtilization(activation_memory=ram)


def test_rings_and_gap_by_hand():
    trace = Stretch(BLOCK).trace
    assert trace.rings == {"a": 3, "b": 1}
    assert trace.order[:7] == (0, 0, 1, 2, 0, 1, 2)
    assert gap(BLOCK, trace, "x", 10, 10) == 0  # row 0 of y is made once x's is done with
    assert gap(BLOCK, trace, "x", 10, 30) == 8 * 30 - 80


def test_rows_that_are_never_needed_together_share_their_room():
    names, spans = "xabcdey", (1, 1, 1, 3, 1, 1)
    stages = zip(names[:-1], names[1:], spans, strict=True)
    trace = Stretch(tuple(RowStage(y, y, 8, (Reach(x, 8, n),)) for x, y, n in stages)).trace
    assert trace.hosts == {"a": "d", "b": "e", "c": "c", "d": "d", "e": "e"}


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({}, None),
        ({"a": (200, 10, 2)}, "of a"),
        ({"y": (110, 10, 8)}, "of x"),
        ({"b": (220, 10, 1)}, "of a"),
    ],
)
def test_the_validator_finds_a_row_that_is_lost(change, lost):
    rings = {"x": (100, 10, 8), "y": (100, 10, 8), "a": (200, 10, 3), "b": (230, 10, 1)}
    fault = next(validate.row_faults(Stretch(BLOCK), rings | change), None)
    assert fault is None if lost is None else lost in fault


@pytest.mark.parametrize(
    ("offsets", "parts", "fault"),
    [
        ((0, 24, 8, 8), ((1, 16), (2, 0)), None),
        ((0, 20, 8, 8), ((1, 16), (2, 0)), "buffer 1 is not at its place"),
        ((0, 20, 8, 8), ((1, 12), (2, 0)), "overlap during task 1"),
        ((0, 28, 8, 8), ((1, 20), (2, 0)), "inside its output"),
        ((0, 24, 8, 8), ((2, 0),), "overlap during task 2"),
    ],
)
def test_the_validator_holds_a_part_to_its_place(offsets, parts, fault):
    tasks = Task((0,), (1,)), Task((0,), (2,)), Task((1, 2), (3,), parts=parts)
    flow = dataflow.Dataflow((8, 16, 16, 32), tasks, frozenset([3]))
    found = " ".join(validate.faults(flow, range(3), Arena(64, offsets, (0, 0, 0))))
    assert fault in found if fault else not found and place(flow, range(3)).size == 40


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.heads = nn.ModuleList(nn.Conv2d(3, 32, 3, stride, 1) for stride in (1, 2))

    def forward(self, x):
        return torch.cat([head(x).flatten(2).transpose(1, 2) for head in self.heads], 1)


class Shuffling(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = nn.Conv2d(3, 16, 3, 2, 1), nn.Conv2d(16, 2, 3, 2, 1)

    def forward(self, x):
        x = nn.functional.interpolate(self.first(x).relu(), scale_factor=2)
        return self.last(x.view(-1, 2, 8, 32, 32).transpose(1, 2).reshape(-1, 16, 32, 32))


@needs_gcc
@pytest.mark.parametrize(
    ("model", "ram"),
    [(Heads, (1024 + 256) * 32 + 3072 + 1500), (Shuffling, 32 * 32 * 16 // 2)],
)
def test_a_detector_s_joins_resizes_and_shuffles_take_no_copy(model, ram, tmp_path):
    """The joined result and the picture; and half of the resized tensor."""
    rules = [mp.Rule("*", activation_bits=8)]
    plan = mp.search(model(), pictures(), "nano33ble+c", within(ram), config=FAST, rules=rules)
    assert "bit for bit" in plan.export(tmp_path / "a.c").checks[0]
    assert plan.resource_utilization.activation_memory <= ram
    plan.report(tmp_path / "report.html")


@pytest.mark.parametrize("seed", range(2, 40, 4))
def test_the_least_peak_is_that_of_the_best_division(seed):
    """Divisions are counted by the cost model, which shares no sum with the search."""
    usage = CModel.of(chains.program(seed), mp.load_tpc("c"), "m").usage
    stretcher = Stretcher(usage.model, usage.widths, usage.schedule.order)

    def divisions(end):
        if end == 0:
            yield ()
        for option in stretcher.options[end - 1] if end else ():
            yield from ((*x, option) for x in divisions(option.start))

    def peak(model):
        flow = model.dataflow(usage.widths)
        return dataflow.peak(flow, range(len(flow.tasks)))

    some = itertools.islice(divisions(len(usage.model.steps)), 0, 400, 7)
    peaks = [peak(stretcher.divided(x)) for x in some]
    assert peak(stretcher.fastest(stretcher.least)) == stretcher.least <= min(peaks)


@pytest.mark.parametrize(
    ("name", "least", "streamed"),
    [("vww_96_int8", 30, 20), ("pretrainedResnet_quant", 22, 22), ("kws_ref_model", 7, 6.5)],
)
def test_the_least_ram_is_stated_and_can_be_had(shared_data, name, least, streamed):
    path = shared_data / "tflite" / f"{name}.tflite"
    fastest = mp.search(path, None, "stm32l4r5+c").resource_utilization
    for config, goal in ((FAST, least), (STREAMED, streamed)):
        with pytest.raises(mp.InfeasibleBudgetError) as caught:
            mp.search(path, None, "stm32l4r5+c", within(1000), config=config)
        ram = caught.value.minimum.activation_memory
        used = mp.search(path, None, "stm32l4r5+c", within(ram), config=config).resource_utilization
        assert used.activation_memory == ram <= goal * 1024
        assert used.latency < 1.15 * fastest.latency


@needs_gcc
@pytest.mark.parametrize("config", [FAST, STREAMED])
def test_rows_come_before_narrow_activations(config, tmp_path):
    search = partial(mp.search, network(), pictures(), "nano33ble+c", rules=NOT_WIDE)
    whole, plan = search(config=FAST), search(within("12 KiB"), config=config)
    assert whole.resource_utilization.activation_memory > 32 * 1024
    assert plan.verdict == "fits" and min(plan.activation_bits.values()) == 8
    plan.export(tmp_path / "a.c")
    found = macros(tmp_path / "a.h")
    ram = int(found["ARENA_BYTES"]) + int(found["STACK_BYTES"])
    assert ram == plan.resource_utilization.activation_memory <= 12 * 1024
    assert ("INPUT0_ROW_BYTES" in found) == config.stream_input
    sources = ["-DA_TEST_MAIN", "a.c", "a_test.c"]
    subprocess.run(["gcc", "-std=c99", *STRICT, *SANITIZED, *sources], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)

    (tmp_path / "again").mkdir()
    mp.load_plan(plan.save(tmp_path / "a.plan"), network()).export(tmp_path / "again" / "a.c")
    assert (tmp_path / "again" / "a.c").read_text() == (tmp_path / "a.c").read_text()
    plan.report(tmp_path / "report.json")
    plan.report(tmp_path / "report.html")
    stretch = json.loads((tmp_path / "report.json").read_text())["stretches"][0]
    assert stretch["saved"] > 20 * 1024 and bool(stretch["streamed"]) == config.stream_input
    assert "ring buffer" in (tmp_path / "report.html").read_text()


@needs_gcc
def test_each_row_is_asked_for_once_from_the_top(tmp_path):
    """A stride of 3 with no padding leaves the last two rows unread."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 3), nn.ReLU(), nn.Conv2d(8, 2, 1))
    mp.search(model, pictures(), "c", config=STREAMED).export(tmp_path / "a.c")
    (tmp_path / "main.c").write_text("""#include <string.h>
#include "a.h"
static void read_row(void *user, int row, void *into) {
    *(int *)user = *(int *)user == row ? row + 1 : -99;
    memset(into, 0, A_INPUT0_ROW_BYTES);
}
int main(void) {
    static _Alignas(16) uint8_t arena[A_ARENA_BYTES];
    int next = 0;
    a_invoke_rows(arena, read_row, &next);
    return next != 32 || A_INPUT0_ROWS != 32;
}
""")
    subprocess.run(["gcc", *SANITIZED, "a.c", "main.c"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


@pytest.mark.parametrize(
    ("model", "shape", "target", "cause"),
    [
        (network(), (3, 32, 32), "nano33ble", "Only standalone C"),
        (nn.Linear(8, 2), (8,), "c", "no input that is one picture"),
        (nn.Sequential(nn.Flatten(), nn.Linear(48, 2)), (3, 4, 4), "c", "needs its picture whole"),
    ],
)
def test_what_cannot_arrive_by_rows_is_named(model, shape, target, cause):
    with pytest.raises(mp.TargetError, match=cause):
        mp.search(model, [torch.randn(8, *shape)], target, config=STREAMED)


def test_a_sweep_trades_ram_for_time():
    rules = [mp.Rule("*", activation_bits=8, weight_bits=8)]
    frontier = mp.sweep(
        network(),
        pictures(),
        "nano33ble+c",
        metric="activations",
        points=4,
        config=FAST,
        rules=rules,
    )
    used = [plan.resource_utilization for plan in frontier]
    assert len(used) > 2 and used[0].activation_memory < used[-1].activation_memory / 3
    assert used[0].latency > used[-1].latency


def test_advice_solves_for_the_ram_that_is_missing(tmp_path):
    def advice(target, ram):
        analysis = mp.analyze(network(), None, target, within(ram), input_shapes=(1, 3, 128, 128))
        analysis.report(tmp_path / "r.json")
        return {x["kind"]: x for x in json.loads((tmp_path / "r.json").read_text())["advice"]}

    assert advice("nano33ble+c", "24 KiB")["stream_input"]["fits"]
    smaller = advice("nano33ble", "40 KiB")["smaller_input"]
    side = int(smaller["flags"][1].rpartition(",")[2])

    def ram(side):
        sized = mp.analyze(
            network(), None, "nano33ble", within("40 KiB"), input_shapes=(1, 3, side, side)
        )
        return sized.resource_utilization.activation_memory

    assert smaller["fits"] and ram(side) <= 40 * 1024 < ram(side + 8)


class Residual(nn.Module):
    def __init__(self, gain):
        super().__init__()
        torch.manual_seed(0)
        self.gain, self.stem = gain, nn.Conv2d(3, 12, 3, padding=1)
        self.branch, self.head = nn.Conv2d(12, 12, 3, padding=1), nn.Conv2d(12, 4, 3, 2)
        self.branch.weight.data *= gain

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head(x + self.branch(x))


@needs_gcc
@pytest.mark.parametrize("gain", [0.1, 10])
def test_either_operand_of_a_sum_may_have_the_larger_scale(gain, tmp_path):
    plan = mp.search(Residual(gain), pictures(), "c", within("9 KiB"), config=FAST, rules=NOT_WIDE)
    assert "bit for bit" in plan.export(tmp_path / "a.c").checks[0]
    assert "mp_broadcast_row" in (tmp_path / "a.c").read_text()


def test_more_widths_to_choose_from_lose_no_plan():
    """At the narrowest widths no layer need run by rows, but they take longer."""
    analyze = partial(mp.analyze, Residual(1), None, "nano33ble+c", input_shapes=(1, 3, 32, 32))
    for ram in (9000, 14000, 20000):
        used = analyze(within(ram), rules=[mp.Rule("*", activation_bits=8)]).resource_utilization
        limits = mp.ResourceUtilization(used.weights_memory - 200, ram, latency=used.latency * 1.2)
        assert analyze(limits).verdict == "needs_mixed_precision"


def test_the_budget_that_an_error_advises_fits_with_the_others():
    """The least RAM takes 4 bits and rows, which both take time."""
    analyze = partial(mp.analyze, Residual(1), None, "nano33ble+c", input_shapes=(1, 3, 32, 32))
    used = analyze(within(9000), rules=[mp.Rule("*", activation_bits=8)]).resource_utilization
    budget = partial(mp.ResourceUtilization, latency=used.latency * 1.02)
    reason = analyze(budget(activation_memory=1000)).reason
    figures = re.search(r"reach is ([\d,]+) B.*raise the budget to ([\d,]+) B", reason).groups()
    least, enough = (int(x.replace(",", "")) for x in figures)
    assert least < enough <= 9000
    assert analyze(budget(activation_memory=enough)).verdict in ("fits", "needs_mixed_precision")


def test_a_remedy_asks_for_the_ram_that_it_needs_by_rows(monkeypatch):
    sized = mp.analyze(network(), None, "c", within("9 KiB"), input_shapes=(1, 3, 32, 32))
    wide = [mp.Rule(x.name, activation_bits=16) for x in sized._prepared.candidates.activations[:3]]
    monkeypatch.setattr(mending, "_rules", lambda subject: wide)
    monkeypatch.setattr(mending, "needs_remedy", bool)
    subject = SimpleNamespace(fidelity=True, prepared=sized._prepared, sizing=sized, is_plan=False)
    (ram,) = mending.remedy_for(subject).raised.values()
    again = mp.analyze(network(), None, "c", within(ram), input_shapes=(1, 3, 32, 32), rules=wide)
    assert again.verdict == "fits" and ram < 2 * 32 * 32 * 16  # one of those tensors, whole


def test_the_largest_parts_count_shared_bytes_once():
    meter = mp.prepare(nn.Conv2d(3, 2, 1), None, "c", input_shapes=(1, 3, 32, 32)).meter
    parts = meter.within({mp.RUTarget.ACTIVATION: 0}).base.parts(mp.RUTarget.ACTIVATION)
    assert sorted(parts.values())[-1] == 3 * 32 * 32 and 2 * 32 * 32 not in parts.values()


def test_a_term_moves_with_its_own_choices_alone():
    """Else the solver's rows are not the model's figures."""
    model = mp.prepare(Residual(1), None, "nano33ble+c", input_shapes=(1, 3, 16, 16)).meter.model
    choices, chance = model.unconverted or model.candidates, random.Random(0)
    terms = (*model.terms(mp.RUTarget.LATENCY), *model.terms(mp.RUTarget.WEIGHTS), *model.buffers)
    for term in (x for x in terms * 8 if x.name != "(code)"):
        one, other = ({k: chance.choice(x.bits) for k, x in choices.choices.items()} for _ in "ab")
        assert term.cost(one) == term.cost(other | {k: one[k] for k in term.choices}), term.name
