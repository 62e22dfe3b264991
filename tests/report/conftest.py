import json
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import mpplanner as mp
from mpplanner.cli.main import main
from tests.report import models


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with net.onnx and data.npy in it."""
    onnx.save(models.convnet(), tmp_path / "net.onnx")
    np.save(tmp_path / "data.npy", models.samples())
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def document_of(tmp_path):
    return lambda result: json.loads(result.report(tmp_path / "report.json").read_text())


@pytest.fixture(scope="session")
def frontier():
    """Of a model with hostile names, on a target with a speed: its report has every part."""
    config = mp.SearchConfig(effort="fast")
    return mp.sweep(
        models.convnet(models.HOSTILE), models.samples(), "gap9", points=4, config=config
    )
