"""What a damaged plan says, and that no warning is lost."""

import json
import shlex
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import mpplanner as mp
from mpplanner.cli.main import main
from tests.planning.fidelity import models
from tests.planning.fidelity.models import AT_8_BITS, NEW_ROWS, ROWS, errors
from tests.readers.pytorch.zoo import Net

REPORTS = ("report.html", "report.md", "report.json", "report.csv")
PINNED = "--rule '* activation_bits=8'"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", ROWS.numpy())
    np.save("few.npy", ROWS[:4].numpy())
    saved = {"air": models.climate(), "pulse": models.regressor([120.0, 75.0], [0.1, 0.1])}
    saved["plain"] = models.regressor([0.0] * 10, [4.0] * 10)
    for name, model in saved.items():
        torch.export.save(torch.export.export(model, (ROWS[:1],)), f"{name}.pt2")

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "own_rules", "cause"),
    [
        ("air.pt2", PINNED, "2:linear"),
        ("pulse.pt2 --target tflm-host", PINNED, "2:linear"),
        ("plain.pt2 --accounting nominal --weights 25%", "", "2.weight"),
    ],
)
def test_a_damaged_plan_is_written_and_its_flags_mend_it(run, line, own_rules, cause):
    status, out, _ = run(f"search {line} --data x.npy {own_rules} --out out")
    assert status == 1 and "Verdict: damaged" in out and list(Path("out").glob("model.*"))[1:]
    assert out.index("Worst output") < out.index("Its main causes") < out.index("Fidelity")
    for name in REPORTS:
        assert all(word in Path("out", name).read_text() for word in ("damaged", cause))
    document = json.loads(Path("out/report.json").read_text())
    assert cause in [each["tensor"] for each in document["worst_output"]["causes"]]
    assert [item["kind"] for item in document["advice"] if item["supported"]] == ["mend"]
    flags = next(x for x in out.splitlines() if x.startswith("To mend it")).split(": ", 2)[2]
    status, out, _ = run(f"search {line} --data x.npy {flags} {own_rules} --json")
    assert status == 0 and json.loads(out)["worst_output"]["error"] < 0.25


def test_an_input_of_unlike_features_is_named_and_its_rule_works():
    mean, std = torch.tensor([1013.0] + [0.0] * 7), torch.tensor([8.0] + [0.5] * 7)
    inner = models.regressor([0.0], [1.0])
    model = Net(lambda m, x: m.inner((x - m.mean) / m.std), inner=inner, mean=mean, std=std)
    plan = mp.search(model, ROWS * std + mean, rules=AT_8_BITS)
    worst = plan.to_dict()["worst_output"]
    assert plan.verdict == "damaged" and worst["causes"][0]["tensor"] == "x" in plan.reason
    rules = [*(mp.Rule(**rule) for rule in worst["rules"]), *AT_8_BITS]
    mended = mp.search(model, ROWS * std + mean, rules=rules)
    assert errors(model, mended, NEW_ROWS * std + mean).max() < 0.2


def test_no_width_is_advised_for_a_range_that_the_target_fixes(tmp_path):
    board = tmp_path / "board.yaml"
    board.write_text("extends: generic\nname: fixed\nactivations: {fixed_range: [-4, 4]}\n")
    with pytest.warns(UserWarning, match="'2:linear' are clipped at every width"):
        plan = mp.search(models.regressor([0.0], [12.0]), ROWS, board, rules=AT_8_BITS)
    worst = plan.to_dict()["worst_output"]
    assert plan.verdict == "damaged" and worst["causes"][0]["tensor"] == "2:linear"
    assert worst["rules"] == worst["flags"] == []
    assert "16 bits" not in plan.report(tmp_path / "report.md").read_text()


def test_a_target_that_lacks_16_bits_is_told_so(tmp_path):
    plan = mp.search(models.climate(), ROWS, "xnnpack")
    assert "Use a target with 16 bits" in plan.report(tmp_path / "report.md").read_text()


def test_advice_holds_wherever_a_stray_sample_falls():
    """Both sensors jump together, which their difference hides until a range clips the jump."""
    inner = models.regressor([0.0], [1.0])
    model = Net(lambda m, x: m.inner(x[:, :8] - x[:, 8:]), inner=inner)
    rows = torch.cat([ROWS, NEW_ROWS[:256]], 1)[:16]
    said = set()
    for stray in range(4):  # one in each part of the data
        data = rows.clone()
        data[stray] = torch.cat([3 * rows[stray, :8], -3 * rows[stray, :8]]) / 2 + 60
        with warnings.catch_warnings(action="ignore"):
            plan = mp.search(model, data, rules=AT_8_BITS)
            rules = [mp.Rule(**rule) for rule in plan.to_dict()["worst_output"]["rules"]]
            if rules:
                assert mp.search(model, data, rules=[*rules, *AT_8_BITS]).verdict == "fits"
        if any("'x' are clipped" in text for text in plan.warnings):
            assert plan.verdict == "damaged" and not rules
            said.add(stray)
    assert said


def test_damage_outranks_a_broken_limit_and_survives_saving(tmp_path):
    model, config = models.climate(), mp.SearchConfig(device_limits=False)
    board = tmp_path / "board.yaml"
    board.write_text("extends: generic\nname: tiny\nmemory: {flash: 16}\n")
    plan = mp.search(model, ROWS, board, rules=AT_8_BITS, config=config)
    assert plan.verdict == "damaged" and "does not fit" in plan.reason
    assert mp.load_plan(plan.save(tmp_path / "model.plan"), model).to_dict() == plan.to_dict()


def test_a_version_1_plan_opens_with_nothing_on_its_outputs(tmp_path):
    folder = Path(__file__).parents[2] / "api" / "version_1"
    plan = mp.load_plan(folder / "model.plan", folder / "model.onnx")
    assert (plan.fidelity.outputs, plan.warnings, plan.to_dict()["worst_output"]) == ({}, (), None)
    assert "Worst output" not in plan.report(tmp_path / "report.md").read_text()


def test_warnings_stay_with_results_whatever_the_filters_say(tmp_path):
    model = models.regressor([0.0], [1.0])
    with warnings.catch_warnings(action="ignore"):
        plans = [mp.search(model, ROWS[:4]), *mp.sweep(model, ROWS[:4], points=2)]
    plans.append(mp.load_plan(plans[0].save(tmp_path / "model.plan"), model))
    assert all(["4 different" in text for text in plan.warnings].count(True) == 1 for plan in plans)
    assert mp.search(model, ROWS).warnings == mp.analyze(model, ROWS).warnings == ()
    with pytest.warns(UserWarning, match="4 different") as caught:
        mp.search(model, ROWS[:4])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("command", "place"), [("search", "out"), ("sweep --points 1 --export-all", "out/point-0")]
)
def test_every_warning_of_a_command_is_in_every_file(run, command, place):
    model = "tests.readers.pytorch.zoo:mlp --untrained"
    _, out, err = run(f"{command} {model} --data few.npy --out out --json")
    listed = json.loads(out)["warnings"]
    assert all(text in " ".join(listed) for text in ("untrained", "4 different", "flash figure"))
    assert all(line.endswith(tuple(listed)) for line in err.splitlines() if "Warning" in line)
    paths = [
        Path(place, "model.plan"),
        Path(place, "plan.json"),
        *(Path("out", x) for x in REPORTS),
    ]
    for path in paths:
        text = path.read_bytes().decode(errors="replace")
        assert all(word in text for word in ("is untrained", "4 different", "flash figure")), path
