"""`--max-drop`, `--metric`, and labels that are real values."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import mpplanner as mp
from mpplanner.cli.main import main
from mpplanner.planning.accuracy import Drop, TaskFigure
from tests.cli.graded import outputs, rows
from tests.report import models

NARROW = ("--rule", "* weight_bits=4", "--effort", "fast")
WIDE = ("--effort", "fast")
METRIC = """
import numpy as np, torch
def closeness(model):
    print("measuring")
    data = np.load("values.npz")
    return -(model(torch.from_numpy(data["x"])) - torch.from_numpy(data["y"])).square().mean()
def broken(model):
    return 1 / 0
def leaves(model):
    raise SystemExit(0)
def listed(model):
    return [1, 2]
def nan(model):
    return float("nan")
def chatty(model):
    return __import__("os").system("echo child")
"""


@pytest.fixture
def files(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    onnx.save(models.chain(3), "chain.onnx")
    x = rows(512)
    y = outputs("chain.onnx", x)
    np.savez("classes.npz", x=x, y=y.argmax(1))
    np.savez("values.npz", x=x, y=y + 0.1)  # so the float model's error is 0.1 in each column
    np.savez("other_units.npz", x=x, y=1000 * y + 273)
    np.save("x.npy", x)
    Path("score.py").write_text(METRIC)


@pytest.mark.parametrize(
    ("kind", "reference", "drop", "within", "beyond"),
    [
        ("accuracy", [0.93], "0.01", [0.92], [0.919]),
        ("accuracy", [0.5], "10%", [0.45], [0.44]),
        ("evaluate", [-2.0], "10%", [-2.2], [-2.3]),
        ("evaluate", [1.0], "1%", [5.0], [float("nan")]),
        ("rmse", [2.0], "10%", [0.1], [2.3]),
        ("rmse", [2.0], "3", [5.0], [5.1]),
        ("rmse", [1000.0, 0.01], "10%", [1100.0, 0.011], [900.0, 0.02]),
    ],
)
def test_a_drop_by_hand(kind, reference, drop, within, beyond):
    for values, holds in ((within, True), (beyond, False)):
        found = Drop.parse(drop).judged(TaskFigure(kind, values), TaskFigure(kind, reference), "")
        assert found[0] is holds


def test_a_plan_under_the_floor_is_damaged_everywhere(run, files):
    line = ("search", "chain.onnx", "--data", "classes.npz", *NARROW, "--json")
    free = run(*line)
    lost = 1 - free.json["fidelity"]["metric"]
    assert free.status == 0 and lost > 0.02
    assert run(*line, "--max-drop", lost).json["verdict"] == "fits"
    result = run(*line, "--max-drop", lost - 0.001, "--out", "out")
    assert (result.status, result.json["verdict"]) == (1, "damaged")
    for name in ("plan.json", "report.json", "report.md", "report.html", "report.csv"):
        text = Path("out", name).read_text()
        assert "damaged" in text and result.json["reason"].partition(",")[0] in text
    advice = json.loads(Path("out/report.json").read_text())["advice"]
    assert "narrow_weights" not in [item["kind"] for item in advice]
    assert mp.load_plan("out/model.plan", "chain.onnx").reason == result.json["reason"]


def test_real_labels_give_an_error_that_may_not_rise(run, files):
    line = ("search", "chain.onnx", "--data", "values.npz", "--max-drop", "5%")
    kept, lost = run(*line, *WIDE, "--json"), run(*line, *NARROW)
    assert kept.json["fidelity"]["float_rmse"] == pytest.approx([0.1] * 16, rel=1e-4)
    assert (kept.status, kept.json["fidelity"]["metric"], kept.json["warnings"]) == (0, None, [])
    assert lost.status == 1 and "in the labels' units" in lost.out and "0.105" in lost.out


def test_a_sweep_chooses_by_that_error(run, files):
    line = ("sweep", "chain.onnx", "--data", "values.npz", "--accounting", "nominal", *WIDE)
    result = run(*line, "--points", "25%,100%", "--max-drop", "5%", "--json").json
    errors = [max(point["fidelity"]["rmse"]) for point in result["points"]]
    assert result["verdict"] == "fits" and errors[result["chosen"]] <= 0.105 < errors[0]
    none = run(*line, "--points", "50%,", "--max-drop", "1%", "--json", "--out", "out")
    assert (none.status, none.json["verdict"]) == (1, "damaged")
    assert json.loads(Path("out/report.json").read_text())["verdict"] == "damaged"


def test_the_users_metric_is_the_floor(run, files, monkeypatch):
    line = ("chain.onnx", "--data", "x.npy", "--metric", "score.py:closeness", "--max-drop", "5%")
    kept = run("search", *line, *WIDE, "--json", "--out", "out")
    assert kept.status == 0 and "measuring" in kept.err
    assert kept.json["fidelity"]["float_metric"] == pytest.approx(-0.01, rel=1e-4)
    assert "(float: -0.01)" in Path("out/report.md").read_text()
    assert "metric: ../score.py:closeness" in Path("out/run.yaml").read_text()
    assert run("search", "--config", "out/run.yaml", *NARROW, "--max-drop", "1%").status == 1
    swept = run("sweep", *line, *WIDE, "--metric", "total", "--points", "100%,")
    assert swept.status == 0 and "Total" in swept.out and "in float: -0.01." in swept.out


def test_a_search_passes_over_the_budget_that_a_file_has_for_sweeps(run, files):
    Path("both.yaml").write_text("model: chain.onnx\ndata: x.npy\nmetric: weights\neffort: fast")
    assert run("search", "--config", "both.yaml").status == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data x.npy", "needs a metric"),
        ("--data other_units.npz", "in the output's units"),
        ("--data classes.npz --max-drop 2", "Write '2%'"),
        ("--data x.npy --metric score.py:nan", "finite"),
        ("--data x.npy --metric score.py:broken", "at line 8 (ZeroDivisionError"),
        ("--data x.npy --metric score.py:leaves", "SystemExit"),
        ("--data x.npy --metric score.py:listed", "one number"),
        ("--data x.npy --metric score.py:closenes", "Did you mean 'closeness'"),
        ("--data x.npy --metric absent.py:score", "absent.py"),
        ("--data x.npy --metric accuracy", "score.py:accuracy"),
    ],
)
def test_a_floor_that_cannot_be_judged_never_passes(run, files, flags, message):
    result = run("search", "chain.onnx", *WIDE, "--max-drop", "1%", *flags.split(), "--json")
    assert (result.status, result.json["verdict"]) == (2, "bad_input")
    assert message in result.json["reason"]


def test_an_exact_plan_has_no_floor(run):
    source = Path(__file__).parents[1] / "api/version_1/source.tflite"
    result = run("search", source, "--target", "tflm", "--max-drop", "1%")
    assert result.status == 2 and "nothing to judge" in result.err


@pytest.mark.parametrize("by_metric", [False, True])
def test_a_tuned_plan_is_held_to_the_floor(files, by_metric):
    x, y = (np.load("values.npz")[name] for name in "xy")

    def closeness(model):
        return -(model(torch.from_numpy(x)) - torch.from_numpy(y)).square().mean()

    given = {"evaluate": closeness} if by_metric else {}
    plan = mp.search(
        "chain.onnx", (x, y), max_drop="5%", config=mp.SearchConfig(effort="fast"), **given
    )
    module = plan.apply(trainable=True)
    assert plan.tuned(module).verdict == "fits"
    *_, last = (each for each in module.parameters() if each.requires_grad)
    last.data *= 1.2  # over the floor, and yet near to the float model
    tuned = plan.tuned(module)
    assert (tuned.verdict, tuned.fidelity.damaged) == ("damaged", [])
    loaded = mp.load_plan(plan.save("model.plan"), "chain.onnx")
    with pytest.raises(mp.DataError, match="evaluate=" if by_metric else "labels"):
        loaded.tuned(loaded.apply(trainable=True), x)
    again = loaded.tuned(loaded.apply(trainable=True), (x, y), **given)
    assert (again.verdict, again.fidelity.max_drop) == ("fits", "5%")


def test_a_process_that_the_metric_starts_prints_nothing_into_the_json(files, capfd):
    with pytest.raises(SystemExit):
        main(["size", "chain.onnx", "--metric", "score.py:chatty", "--json"])
    printed = capfd.readouterr()
    assert json.loads(printed.out)["verdict"] == "fits" and "child" in printed.err
