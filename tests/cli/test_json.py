"""With `--json`, every outcome is one JSON object with a verdict."""

import pytest

from mpplanner.api import calls
from mpplanner.errors import UndecidedError


@pytest.mark.parametrize(
    ("line", "status", "verdict", "reason"),
    [
        ("size net.onnx", 0, "fits", ""),
        ("search net.onnx --data data.npy --weights 10", 1, "infeasible", "10 B"),
        ("sweep net.onnx --data data.npy --points 10,", 1, "infeasible", "10 B"),
        ("size absent.onnx", 2, "bad_input", "does not exist"),
        ("size net.onnx --colour", 2, "bad_input", "--colour"),
        ("size", 2, "bad_input", "Missing argument"),
        ("sise net.onnx", 2, "bad_input", "sise"),
        ("search net.onnx --effort little", 2, "bad_input", "little"),
        ("search net.onnx --name 1", 2, "bad_input", "C symbol"),
        ("profile --config absent.yaml", 2, "bad_input", "absent.yaml"),
        ("diagnose net.onnx", 0, "plannable", ""),
        ("targets check generic", 0, "valid", ""),
        ("targets show nowhere", 2, "bad_input", "nowhere"),
    ],
)
def test_outcomes(run, folder, line, status, verdict, reason):
    result = run(*line.split(), "--json")
    assert (result.status, result.json["verdict"]) == (status, verdict)
    assert reason in result.json.get("reason", "")


@pytest.mark.parametrize(
    ("error", "status", "verdict"),
    [
        (KeyError("x"), 3, "failed"),
        (EOFError(), 3, "failed"),
        (SystemExit(0), 3, "failed"),
        (SystemExit("no"), 3, "failed"),
        (MemoryError(), 2, "bad_input"),
        (UndecidedError("Out of time."), 1, "unknown"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
    ids=repr,
)
def test_accidents(run, folder, monkeypatch, error, status, verdict):
    def fail(*_, **__):
        print("some noise")
        raise error

    monkeypatch.setattr(calls, "analyze", fail)
    result = run("size", "net.onnx", "--json")
    assert (result.status, result.json["verdict"]) == (status, verdict) and result.json["reason"]


def test_help_stays_text(run):
    assert run("size", "--json", "--help").out.startswith("Usage:")
