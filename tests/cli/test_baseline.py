"""`size --baseline`, and several models or targets side by side."""

import json
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from mpplanner.report.growth import changed_layers
from tests.cli.graded import codes_and_outputs, dense_file
from tests.report import models

NOMINAL = ("--accounting", "nominal")
AGAINST = ("--baseline", "base.json")


@pytest.fixture
def chains(run, folder):
    """Each layer has 128 weights."""
    onnx.save(models.chain(2), "two.onnx")
    onnx.save(models.chain(3), "three.onnx")
    Path("base.json").write_text(run("size", "two.onnx", *NOMINAL, "--json").out)


@pytest.mark.parametrize(
    ("allowed", "status"),
    [("", 0), ("0", 1), ("50%", 0), ("49.9%", 1), ("128", 0), ("flash=127", 1), ("ram=0", 0)],
)
def test_growth_is_held_to_the_byte(run, chains, allowed, status):
    limit = ("--max-growth", allowed) if allowed else ()
    result = run("size", "three.onnx", *NOMINAL, *AGAINST, *limit, "--json")
    assert (result.status, result.json["verdict"]) == (status, ("fits", "grew")[status])
    (layer,) = result.json["baseline"]["layers"]
    assert (layer["name"], layer["kind"], layer["weight_bytes"]) == ("/b0/l2/MatMul", "added", 128)


def test_every_rendering_tells_the_growth(run, chains):
    result = run("size", "three.onnx", *NOMINAL, *AGAINST, "--max-growth", "1%", "--out", "out")
    for text in (result.out, *(x.read_text() for x in Path("out").glob("report.*"))):
        assert "Its flash grew by 128 B, where 2 B is allowed." in text
    shown, _, folded = Path("out/report.md").read_text().partition("<details>")
    assert "| Weights, B | 256 | 384 | +128 (+50.0%) | +2 |" in shown and "Largest cut" in folded
    assert run("size", "--config", "out/run.yaml").status == 1
    shrunk = run("size", "two.onnx", *NOMINAL, "--baseline", "out/report.json", "--max-growth", 0)
    assert shrunk.status == 0 and "-128 (-33.3%)" in shrunk.out and "removed" in shrunk.out
    over = run(
        "size", "three.onnx", *NOMINAL, *AGAINST, "--max-growth", 0, "--weights", 1, "--json"
    )
    assert over.json["verdict"] == "infeasible" and "grew by 128 B" in over.json["reason"]


def test_latency_has_its_own_allowance(run, chains):
    board = ("--target", "stm32f411")
    Path("base.json").write_text(run("size", "two.onnx", *board, "--json").out)
    line = ("size", "three.onnx", *board, *AGAINST, "--max-growth")
    assert run(*line, "1MiB").status == run(*line, "latency=1s").status == 0
    assert "Its latency grew" in run(*line, "1MiB", "--max-growth", "latency=1%").out


def test_layers_that_an_exporter_renumbered_are_not_changes():
    def layers(*sizes):
        shared = {"ops": ["conv"], "cut_bytes": 1, "macs": 1, "latency": None, "output_shape": [1]}
        return [shared | {"name": f"conv{i}", "weight_bytes": x} for i, x in enumerate(sizes)]

    def told(before, after):
        return [(x["name"], x["kind"], x["weight_bytes"]) for x in changed_layers(before, after)]

    assert told(layers(10, 20, 30), layers(10, 5, 20, 30)) == [("conv1", "added", 5)]
    assert told(layers(10, 10, 10), layers(10, 15, 10)) == [("conv1", "changed", 5)]


@pytest.mark.parametrize(("name", "target"), [("size/report", "generic"), ("search/plan", "tflm")])
def test_a_baseline_of_the_first_release(run, folder, name, target):
    with tarfile.open(Path(__file__).with_name("written_by_0.1.0.tar.xz")) as archive:
        for member in ("net.onnx", f"{name}.json"):
            Path(Path(member).name).write_bytes(archive.extractfile(member).read())
    line = ("size", "net.onnx", "--target", target, "--baseline", f"{Path(name).name}.json")
    flash = run(*line, "--json").json["baseline"]["totals"][0]
    assert flash["before"] == {"generic": 58, "tflm": 808}[target]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: "", "is empty"),
        (lambda x: json.dumps(x)[:500], "not valid JSON"),
        (lambda x: [1], "not mpplanner's"),
        (lambda x: {"name": "other", "version": 1}, "not mpplanner's"),
        (lambda x: {"verdict": "bad_input", "reason": "No file."}, "gave no sizes (No file)"),
        (lambda x: x | {"targets": []}, "several models"),
        (lambda x: x | {"version": 2}, "version 2"),
        (lambda x: x | {"target": "tflm@1.0"}, "same --target"),
        (lambda x: x | {"accounting": "deployed"}, "same --accounting"),
        (lambda x: x | {"resource_utilization": {"weights_memory": None}}, "weights_memory"),
        (lambda x: x | {"layers": [{"name": "a"}]}, "layers.0.ops"),
        (lambda x: x | {"resources": 5}, "damaged"),
    ],
)
def test_a_wrong_baseline_is_named(run, chains, spoil, message):
    content = spoil(json.loads(Path("base.json").read_text()))
    Path("base.json").write_text(content if isinstance(content, str) else json.dumps(content))
    result = run("size", "two.onnx", *NOMINAL, *AGAINST)
    assert result.status == 2 and message in result.err and "base.json" in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-growth 1%", "Give --baseline"),
        ("--max-drop 1%", "Give --baseline"),
        ("--baseline base.json --max-drop 1%", "needs a metric"),
        ("--baseline base.json --max-growth latency=1%", "states no latency"),
        ("--baseline base.json --max-growth rom=1%", "flash="),
        ("--baseline base.json --report base.json", "this run's baseline"),
        ("--baseline base.json three.onnx", "one model on one target"),
        ("--target generic,nowhere", "nowhere"),
        ("--target generic,all", "stands alone"),
        ("absent.onnx", "does not exist"),
    ],
)
def test_a_gate_that_cannot_be_judged_never_passes(run, chains, flags, message):
    result = run("size", "two.onnx", *NOMINAL, *flags.split())
    assert result.status == 2 and message in result.err


def test_accuracy_is_held_to_the_baselines(run, folder):
    dense_file("m.tflite")
    codes, found = codes_and_outputs("m.tflite")
    labels = found.argmax(1)
    np.savez("all.npz", x=codes, y=labels)
    np.savez("few.npz", x=codes[:32], y=labels[:32])
    np.savez("chance.npz", x=codes, y=np.arange(64) % 4)
    wrong = np.stack([codes[labels != label][0] for label in labels])  # as a worse model sees them
    np.savez("worse.npz", x=np.concatenate([wrong[:4], codes[4:]]), y=labels)
    np.savez("ruined.npz", x=wrong, y=labels)
    Path("base.json").write_text(run("size", "m.tflite", "--data", "all.npz", "--json").out)

    def gate(data, drop):
        return run("size", "m.tflite", *AGAINST, "--data", data, "--max-drop", drop, "--json").json

    assert [gate("worse.npz", x)["verdict"] for x in ("6.25%", "6%")] == ["fits", "damaged"]
    assert gate("ruined.npz", "6%")["verdict"] == "damaged"
    assert "other labels" in gate("chance.npz", "6%")["reason"]
    assert "same --data" in gate("few.npz", "6%")["reason"]
    Path("base.json").write_text(run("size", "m.tflite", "--data", "chance.npz", "--json").out)
    assert gate("chance.npz", "6%")["verdict"] == "bad_input"


def test_models_and_targets_side_by_side(run, chains):
    line = ("size", "two.onnx", "three.onnx", "--target", "generic, stm32f411+c", *NOMINAL)
    result = run(*line, "--weights", 256, "--rule", "* weight_bits=8", "--json", "--out", "out")
    assert [(x["model"], x["target"], x["weights_memory"]) for x in result.json["targets"]] == [
        (model, target, size)
        for model, size in (("two.onnx", 256), ("three.onnx", 384))
        for target in ("generic", "stm32f411+c")
    ]
    assert (result.status, result.json["verdict"]) == (1, "infeasible")
    again = run("size", "--config", "out/run.yaml", "--weights", 384)
    assert again.status == 0 and "4 of the 4 fit" in again.out
