"""Small files, and their outputs in their own runtimes, from which tests make labels."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest


def rows(count):
    return np.random.default_rng(0).normal(size=(count, 8)).astype("float32")


def outputs(path, samples):
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: row[None]})[0] for row in samples])


def dense_file(path, hidden=(8,), dtype="int8"):
    """A .tflite file from 16 values to 4. The input's scale is 1/16, as is the output's."""
    building = pytest.importorskip("tests.readers.tflite.building", exc_type=ImportError)
    net = building.Net(dtype)
    data = net.input([1, 16])
    for channels in (*hidden, 4):
        data = net.dense(data, channels)
    return net.save(Path(path), data)


def codes_and_outputs(path, count=64):
    """By the tflite-micro package."""
    from tests.device.micro import outputs_of

    codes = np.random.default_rng(0).integers(-128, 128, (count, 1, 16)).astype("int8")
    return codes[:, 0], outputs_of(Path(path).read_bytes(), [codes], 1)[0][:, 0]
