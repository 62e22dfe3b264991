"""`size --data`: a file's accuracy as it stands, against its own runtime."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli.graded import codes_and_outputs, dense_file, outputs, rows
from tests.report import models
from tests.simulation import marks
from tests.simulation.reading import write_dense


def three_quarters_right(scores):
    labels = scores.argmax(1)
    labels[::4] = (labels[::4] + 1) % scores.shape[1]
    return labels


def test_an_int8_file_is_run_in_integers(run, folder, monkeypatch):
    dense_file("m.tflite")
    codes, found = codes_and_outputs("m.tflite")
    np.savez("codes.npz", x=codes, y=three_quarters_right(found))
    np.savez("real.npz", x=codes / 16, y=three_quarters_right(found))
    np.savez("values.npz", x=codes / 16, y=found / 16 + [0, 0, 0.01, 0.02])
    for data in ("codes.npz", "real.npz"):
        grade = run("size", "m.tflite", "--data", data, "--json").json["accuracy"]
        assert (grade["top1"], grade["samples"], grade["doubt"]) == (0.75, 64, None)
    line = ("size", "m.tflite", "--target", "rp2040+c", "--data")
    assert "75.0% on 64 samples, by the file's own integer" in run(*line, "real.npz").out
    grade = run(*line, "values.npz", "--json", "--max-samples", 20).json["accuracy"]
    assert grade["rmse"] == pytest.approx([0, 0, 0.01, 0.02]) and grade["samples"] == 20
    assert "but the file takes" in run(*line, "real.npz", "--scale", 100).err

    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("s.py").write_text(
        "import numpy\ndef f(model): return model(numpy.load('real.npz')['x']).sum()"
    )
    grade = run("size", "m.tflite", "--metric", "s.py:f", "--json").json["accuracy"]
    assert grade["metric"] == found.astype(int).sum() / 16


def test_a_float_file_says_that_it_is_in_float(run, folder):
    onnx.save(models.chain(3), "m.onnx")
    np.savez("xy.npz", x=rows(64), y=three_quarters_right(outputs("m.onnx", rows(64))))
    out = run("size", "m.onnx", "--target", "tflm", "--data", "xy.npz").out
    assert "75.0% on 64 samples, as ONNX Runtime runs the file. That is in float" in out


def test_labels_that_say_nothing_are_doubted_and_none_give_no_accuracy(run, folder):
    dense_file("m.tflite")
    codes, _ = codes_and_outputs("m.tflite")
    np.savez("wrong.npz", x=codes, y=np.arange(64) % 4)
    np.save("x.npy", codes)
    result = run("size", "m.tflite", "--data", "wrong.npz", "--json").json
    assert "chance" in result["accuracy"]["doubt"] and "ruined" in result["warnings"][0]
    plain = run("size", "m.tflite", "--data", "x.npy", "--json")
    assert "accuracy" not in plain.json and not plain.err


def test_class_folders_give_the_labels(run, folder):
    """As numbers, 10 comes after 2. Two pictures lie in the wrong folder."""
    for label in range(12):
        marks.save(folder / "pictures" / str(label), label, count=3)
    marks.save(folder / "pictures" / "0", 5, count=2)
    onnx.save(marks.model(), "m.onnx")
    line = ("size", "m.onnx", "--data", "pictures", "--json")
    result = run(*line, "--scale", "1/255")
    assert (result.json["accuracy"]["top1"], result.err) == (34 / 36, "")
    assert "only with --scale" in run(*line).err


def test_a_published_qdq_file_takes_real_values_or_its_codes(run, folder, shared_data):
    model = shared_data / "onnx/mlperf_kws_dscnn_int8_qdq.onnx"
    given = np.load(shared_data / "samples/kws_mlperf_1000.npz")
    codes, labels = given["x_int8"][:40], given["y"][:40]
    expected = np.mean(outputs(model, codes).argmax(1) == labels)
    np.savez("real.npz", x=given["x"][:40], y=labels)
    grade = run("size", model, "--data", "real.npz", "--json").json["accuracy"]
    assert grade["top1"] == expected > 0.7 and grade["quantized"]


def test_every_window_counts_and_a_fault_in_a_table_is_bad_input(run, folder):
    write_dense("m.onnx", (1, 4, 2), np.eye(8)[:, :2])
    values = rows(100)[:, :2]
    lines = [f"{a},{b},{n // 10 % 2}\n" for n, (a, b) in enumerate(values)]
    Path("log.csv").write_text("a,b,label\n" + "".join(lines))
    line = ("size", "m.onnx", "--data", "log.csv", "--json")
    assert run(*line, "--hop", 1).json["accuracy"]["samples"] == 97
    assert run(*line, "--columns", "a,typo").json["verdict"] == "bad_input"


@pytest.mark.parametrize("is_logit", [True, False])
def test_a_single_score_for_two_classes_gives_an_accuracy(run, folder, is_logit):
    write_dense("m.onnx", (1, 8), [[4 if is_logit else 1]] + [[0]] * 7)
    x = rows(400) if is_logit else abs(rows(400)) % 1
    labels = (x[:, 0] > (0 if is_logit else 0.5)) ^ (np.arange(400) % 10 == 0)
    np.savez("xy.npz", x=x, y=labels.astype(int))
    grade = run("size", "m.onnx", "--data", "xy.npz", "--json").json["accuracy"]
    assert (grade["top1"], grade["doubt"]) == (0.9, None)
    plan = run("search", "m.onnx", "--data", "xy.npz", "--max-drop", "5%", "--json").json
    assert plan["verdict"] == "fits" and 0.8 < plan["fidelity"]["float_metric"] < 0.97
    fine = run("search", "m.onnx", "--data", "xy.npz", "--max-drop", "0.5%")
    assert "less than one answer" in " ".join((fine.err + fine.out).split())


def test_a_gate_compares_only_like_metrics(run, folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_dense("m.onnx", (1, 8), np.eye(8))
    Path("s.py").write_text("share = lambda m: 0.8\npercent = lambda m: 60\nwild = lambda m: 1e999")
    Path("base.json").write_text(run("size", "m.onnx", "--metric", "s.py:share", "--json").out)
    gate = ("size", "m.onnx", "--baseline", "base.json", "--max-drop", "1%", "--metric")
    assert [run(*gate, f"s.py:{x}").status for x in ("share", "percent", "wild")] == [0, 2, 2]
