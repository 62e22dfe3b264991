"""Each item's flags are given to the command, which must then show the stated saving."""

import json

import onnx
import pytest

from mpplanner.hardware.loading import load_tpc
from tests.readers.onnx.building import build
from tests.report import models


def advice(run, *arguments):
    return {
        item["kind"]: item for item in run("size", *arguments, "--full", "--json").json["advice"]
    }


def check_all_apply(run, *arguments):
    before = run("size", *arguments, "--json").json["resource_utilization"]
    items = advice(run, *arguments)
    for item in items.values():
        if item["supported"]:
            after = run("size", *arguments, *item["flags"], "--json").json
            used = after["resource_utilization"]
            assert item["saving"] == {key: before[key] - used[key] for key in item["saving"]}
            assert item["fits"] == (after["verdict"] == "fits")
            assert item["metric"] is None or item["saving"][item["metric"]] > 0
    return items


@pytest.mark.parametrize("accounting", ["deployed", "nominal"])
def test_every_kind_gives_its_saving(run, folder, accounting):
    items = check_all_apply(run, "net.onnx", "--accounting", accounting)
    assert set(items) == {"narrow_weights", "narrow_activations", "smaller_input", "smallest_board"}
    assert items["narrow_weights"]["saving"]["weights_memory"] == (1152 + 2304 + 576) // 2
    assert items["smaller_input"]["saving"]["activation_memory"] == (8 + 16) * (32**2 - 24**2)
    assert items["narrow_weights"]["exact"] and items["narrow_weights"]["score_ratio"] is None


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("mlperf_kws_dscnn", "stm32h743"),
        ("mlperf_kws_dscnn", "max78000"),
        ("mlperf_resnet8", "imx500"),
        ("mlperf_resnet8", "gap9"),
    ],
)
@pytest.mark.sampled(2)
def test_on_real_models_and_targets(run, shared_data, name, target):
    assert check_all_apply(run, shared_data / f"onnx/{name}.onnx", "--target", target)


def test_it_narrows_just_enough_to_fit(run, folder):
    # 4,248 B in all, of which the largest kernel saves 1,152 and the next 576.
    for budget, count in ((4248 - 1152, 1), (4248 - 1153, 2)):
        items = check_all_apply(run, "net.onnx", "--accounting", "nominal", "--weights", budget)
        assert items["narrow_weights"]["fits"]
        assert items["narrow_weights"]["flags"].count("--rule") == count


def test_rules_are_respected(run, folder):
    items = check_all_apply(run, "net.onnx", "--rule", "w2 weight_bits=8")
    assert "w2" not in " ".join(items["narrow_weights"]["flags"])
    assert "narrow_weights" not in advice(run, "net.onnx", "--rule", "* weight_bits=8")


def test_the_board_is_the_smallest_that_fits(run, folder, monkeypatch):
    monkeypatch.setattr("mpplanner.cli.sizing.c_form_names", list)
    onnx.save(models.convnet(side=112), "large.onnx")
    table = run("size", "large.onnx", "--target", "all", "--json").json["targets"]
    boards = [row for row in table if row["verdict"] == "fits" and row["flash"] and row["ram"]]
    smallest = min(boards, key=lambda row: row["ram"])["target"]
    assert load_tpc(smallest).memory.ram != load_tpc("nano33ble").memory.ram
    assert advice(run, "large.onnx")["smallest_board"]["flags"] == ["--target", smallest]
    assert "smallest_board" not in advice(run, "large.onnx", "--target", smallest)


def test_a_file_is_reordered_by_rewriting_it(run, folder, shared_data):
    items = check_all_apply(run, shared_data / "tflite/vww_96_int8.tflite", "--target", "nano33ble")
    assert items["reorder"]["flags"] == ["--rewrite", "vww_96_int8.rewritten.tflite"]


@pytest.mark.parametrize(
    "head",
    [
        "y = AveragePool <kernel_shape = [32, 32], strides = [32, 32]> (c)",
        "f = Flatten (c) y = MatMul (f, m)",
        "s = Constant <value = int64[2] {1, 8192}> () y = Reshape (c, s)",
    ],
)
def test_no_smaller_input_for_a_model_that_takes_one_size(run, folder, head):
    body = f"(float[1, 3, 32, 32] x) => (float[] y) {{ c = Conv (x, w) {head} }}"
    onnx.save(build(body, w=(8, 3, 1, 1), m=(8192, 2)), "fixed.onnx")
    assert "smaller_input" not in advice(run, "fixed.onnx")


def test_reordering_that_the_target_cannot_follow_says_so(run, folder):
    onnx.save(models.two_branches(), "two.onnx")
    item = advice(run, "two.onnx", "--target", "gap9")["reorder"]
    assert item["saving"]["activation_memory"] == (512 + 512 + 64) - (512 + 64 + 64)
    assert not item["supported"] and not item["flags"]
    assert "reorder" not in advice(run, "two.onnx")


def test_a_plans_advice_has_its_risk_and_survives_a_new_search(run, folder):
    search = ("search", "net.onnx", "--data", "data.npy", "--effort", "fast", "--weights", "80%")
    before = run(*search, "--out", "out", "--json").json["resource_utilization"]
    items = json.loads((folder / "out/report.json").read_text())["advice"]
    items = {item["kind"]: item for item in items}
    assert items["narrow_weights"]["score_ratio"] > 1
    for item in (items["narrow_weights"], items["narrow_activations"]):
        after = run("search", "--config", "out/run.yaml", *item["flags"], "--json").json
        metric = item["metric"]
        assert before[metric] - after["resource_utilization"][metric] >= item["saving"][metric] > 0


def test_the_board_keeps_a_latency_budget(run, folder, shared_data):
    """DS-CNN is published at 12 million cycles on a Cortex-M4, and 6 million on an M7."""
    given = (shared_data / "tflite/kws_ref_model.tflite", "--target", "nano33ble", "--latency")
    for budget, board in (("1s", "stm32f411"), ("50ms", "stm32f746"), ("20ms", "stm32h743")):
        item = advice(run, *given, budget)["smallest_board"]
        assert item["flags"] == ["--target", board] and item["fits"]
    assert "smallest_board" not in advice(run, *given, "5ms")
