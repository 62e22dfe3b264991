"""The report's content, against hand counts and the results that it describes."""

from itertools import combinations

import pytest
import torch
from onnx import helper
from torch import nn

import mpplanner as mp
from mpplanner.hardware.loading import builtin_names, with_memory
from tests.readers.onnx.building import build
from tests.report import models

FAST = mp.SearchConfig(effort="fast")


def column(document, key):
    return [layer[key] for layer in document["layers"]]


def test_layers_by_hand(document_of):
    document = document_of(mp.analyze(models.convnet(), accounting="nominal"))
    weights = [8 * 3 * 9, 16 * 8 * 9, 16 * 16 * 9, 4 * 16 * 9]
    values = [3 * 1024, 8 * 1024, 16 * 1024, 16 * 256, 4 * 256]
    fused = [values[i] + weights[i] + values[i + 1] for i in range(4)]
    assert column(document, "weight_bytes") == column(document, "trainable") == weights
    assert column(document, "weight_share") == [size / sum(weights) for size in weights]
    assert column(document, "traffic_fused") == fused
    # Alone, a ReLU reads again what the convolution wrote, and writes as much.
    unfused = [fused[i] + 2 * values[i + 1] for i in range(3)] + fused[3:]
    assert column(document, "traffic_unfused") == unfused
    assert [step["bytes"] for step in document["schedule"]] == [11264, 24576, 20480, 5120]
    assert document["peak"]["layer"] == "/body/a/Conv"
    assert {t["name"]: t["bytes"] for t in document["peak"]["tensors"]} == {"r0": 8192, "r1": 16384}
    assert document["hotspots"]["weight_bytes"][:2] == ["/body/b/Conv", "/body/a/Conv"]
    assert document["hotspots"]["macs"][:2] == ["/body/a/Conv", "/body/b/Conv"]
    [body] = document["modules"]
    assert (body["name"], body["weight_bytes"]) == ("body", weights[1] + weights[2])
    assert column(document, "module") == [None, "body", "body", None]


def test_frozen_folded_and_looked_up_parameters(document_of):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(1000, 8).requires_grad_(False)
            self.conv, self.norm = nn.Conv1d(8, 4, 1), nn.BatchNorm1d(4)

        def forward(self, ids):
            return self.norm(self.conv(self.table(ids).transpose(1, 2)))

    ids = torch.zeros(2, 5, dtype=torch.int64)
    document = document_of(mp.analyze(Net().eval(), ids, accounting="nominal"))
    table, conv = (layer for layer in document["layers"] if layer["weights"])
    assert (document["trainable"], document["frozen"]) == (32 + 4 + 8, 8000)
    assert (table["trainable"], table["frozen"], conv["trainable"]) == (0, 8000, 32 + 4 + 8)
    assert table["traffic_fused"] == 5 * 8 + 40 + 40  # the indices, five rows, and the result


def test_a_slice_reads_only_what_it_returns(document_of):
    class Net(nn.Module):
        def forward(self, x):
            return x[:, :3]

    document = document_of(mp.analyze(Net().eval(), torch.zeros(2, 12), accounting="nominal"))
    assert column(document, "traffic_fused") == [3 + 3]


def test_headroom_to_the_budget_and_the_device(document_of):
    budget = mp.ResourceUtilization(weights_memory=4000)
    analysis = mp.analyze(models.convnet(), None, "stm32f746", budget)
    flash, ram, latency = document_of(analysis)["resources"]
    assert not latency["exact"] and not latency["limits"]
    used = analysis.resource_utilization.weights_memory
    offered = 2**20 - analysis.reserved["flash"]
    assert flash["limits"] == [
        {"set_by": "budget", "amount": 4000, "headroom": 4000 - used},
        {"set_by": "device", "amount": offered, "headroom": offered - used},
    ]
    assert ram["used"] == analysis.arena
    assert ram["limits"][0]["headroom"] == 320 * 1024 - analysis.reserved["ram"] - analysis.arena


def test_a_nominal_report_holds_the_device_to_deployed_bytes(document_of):
    nominal, deployed = (
        document_of(mp.analyze(models.convnet(), None, "stm32f746", accounting=accounting))
        for accounting in ("nominal", "deployed")
    )
    assert [entry for entry in nominal["resources"] if entry["limits"]] == deployed["resources"][:2]
    assert nominal["arena"] is nominal["buffers"] is None


@pytest.mark.parametrize("target", builtin_names())
@pytest.mark.sampled(2)
def test_the_parts_add_up_on_every_target(target, document_of, tmp_path):
    analysis = mp.analyze(models.convnet(), None, target)
    document = document_of(analysis)
    for entry in document["resources"]:
        assert entry["used"] == getattr(analysis.resource_utilization, entry["metric"])
        assert not entry["parts"] or sum(entry["parts"].values()) == entry["used"]
    assert sum(tensor["bytes"] for tensor in document["peak"]["tensors"]) == analysis.largest_cut
    assert sum(column(document, "trainable")) == analysis.parameters
    for step, entry in enumerate(document["schedule"]):
        alive = [b for b in document["buffers"] if b["first"] <= step <= b["last"]]
        assert sum(block["bytes"] for block in alive) == entry["bytes"]
        for low, high in combinations(sorted(alive, key=lambda block: block["offset"]), 2):
            assert low["offset"] + low["bytes"] <= high["offset"]
    assert f"{analysis.arena:,} B" in analysis.report(tmp_path / "report.html").read_text()


def test_why_each_width_is_what_it_is(document_of):
    rules = [
        mp.Rule("w0", weight_bits="float"),
        mp.Rule("w1", weight_bits=4),
        mp.Rule("w2", weight_bits=(8, 4)),
    ]
    budget = mp.ResourceUtilization(weights_memory="70%")
    plan = mp.search(models.convnet(), models.samples(), None, budget, rules=rules, config=FAST)
    document = document_of(plan)
    expected = ["rule", str(rules[1]), f"solver, within {rules[2]}", "solver"]
    assert column(document, "weight_reason") == expected
    assert set(column(document, "activation_reason")) == {"base"}
    scored = column(document, "weight_sensitivity")
    assert scored[:2] == [None, None] and max(scored[2:]) == 1
    fixed = document_of(mp.analyze(models.convnet(), None, "imx500@1.0"))
    assert set(column(fixed, "activation_reason")) == {"target"}


def test_a_plan_that_ignored_the_device_is_not_said_to_fit(document_of, tmp_path):
    tiny = with_memory(mp.load_tpc("generic"), flash=100)
    config = mp.SearchConfig(effort="fast", device_limits=False)
    model = models.convnet()
    plan = mp.search(model, models.samples(), tiny, config=config, evaluate=lambda module: 0.625)
    document = document_of(plan)
    assert document["verdict"] == "does_not_fit"
    assert "**Your metric:** 0.625" in plan.report(tmp_path / "report.md").read_text()
    loaded = document_of(mp.load_plan(plan.save(tmp_path / "model.plan"), model))
    assert loaded | {"advice": None} == document | {"advice": None}


def test_the_frontier(frontier, document_of):
    points = document_of(frontier[1])["frontier"]["points"]
    assert [p["used"] for p in points] == [p.resource_utilization.weights_memory for p in frontier]
    assert [p["loss"] for p in points] == [plan.fidelity.loss for plan in frontier]
    assert [index for index, point in enumerate(points) if point["reported"]] == [1]
    assert document_of(frontier)["modes"]["planned"] == frontier[-1].resource_utilization.to_dict()


@pytest.mark.parametrize("op", ["Identity", "Flatten", "Relu"])
def test_a_model_with_next_to_nothing_in_it(op, tmp_path):
    analysis = mp.analyze(
        build(f"(float[1, 4] x) => (float[1, 4] y) {{ y = {op} (x) }}"), None, "gap9"
    )
    for suffix in ("html", "md", "csv"):
        assert "gap9@1.0" in analysis.report(tmp_path / f"report.{suffix}").read_text()


def test_uncosted_and_unsupported_ops_are_named(tmp_path):
    model = models.convnet()
    model.graph.node[1].op_type, model.graph.node[1].domain = "Mystery", "custom"
    model.opset_import.append(helper.make_opsetid("custom", 1))
    model.graph.value_info.append(helper.make_tensor_value_info("r0", 1, (1, 8, 32, 32)))
    text = mp.analyze(model, None, "ethos-u55").report(tmp_path / "report.md").read_text()
    assert "**Unsupported:** relu0 (custom.Mystery)" in text
    assert "missing from MACs and BOPS:** relu0 (custom.Mystery)" in text
    assert "--accelerator-config ethos-u55-128" in text
