"""Codes that random files seldom reach, against the tflite-micro package."""

import numpy as np
import pytest
import torch
from torch import nn

pytest.importorskip("tflite_micro", reason="the tflite-micro package is what is compared with")

import mpplanner as mp
from mpplanner.device import reference
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.device.tflite.serializing import serialize as written
from mpplanner.export.c import toolchain
from mpplanner.export.c.source import CModel
from tests.device import micro
from tests.export import c_building
from tests.export.running import FAST
from tests.readers.tflite.building import Net, options, serialize

DATA, WEIGHTS, RESULT = map(float, np.float32([0.0371, 0.00113, 41.3]))
# So near to where a code changes that a factor in single precision rounds some the other way.
HALVES = np.round((np.arange(100, 124) + 0.5) * RESULT / (DATA * WEIGHTS)).astype(np.int32)
SUMS = (HALVES[:, None] + np.arange(-4, 4, dtype=np.int32)).ravel()
ROW = np.int8([[127] * 8191 + [1]])


def finished(net, result):
    net.graph.outputs = [result]
    program, refusals = load(ModelFile(data := serialize(net.model)))
    assert not refusals
    return program, data


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "BATCH_MATMUL"])
def test_factors_have_double_precision(name):
    net, (wholes, ones) = Net(), np.divmod(SUMS, 127)
    codes = np.c_[(wholes[:, None] - 127 * np.arange(8191)).clip(0, 127), ones].astype(np.int8)
    net.graph.inputs = [data := net.tensor(ROW.shape, scales=[DATA])]
    inputs = [data, net.tensor(codes.shape, scales=[WEIGHTS], data=codes)]
    is_dense = name == "FULLY_CONNECTED"
    settings = options("FullyConnected") if is_dense else options("BatchMatMul", adjY=True)
    result = net.tensor([1, len(SUMS)], scales=[RESULT])
    program, file = finished(net, net.op(name, inputs + [-1] * is_dense, [result], settings))
    expected = micro.outputs_of(file, [ROW[None]], 1)
    micro.assert_equal(program, reference.run(program, [ROW[None]]), expected)


def embedding(made, zero=0, scale=0.02):
    net, codes = Net(), np.arange(-128, 128).astype(np.int8)
    net.graph.inputs = [tokens := net.tensor([16], "int32", scales=())]
    table = net.tensor([16, 2, 8], scales=[0.02], zero=zero, data=codes)
    result = net.tensor([16, 2, 8], made, scales=[scale], zero=zero)
    return finished(net, net.op("EMBEDDING_LOOKUP", [tokens, table], [result]))


@c_building.needs_gcc
def test_a_files_embeddings(tmp_path):
    kinds = [("int8",), ("int8", 5), ("int8", 0, 0.5), ("float32",)]
    programs, files = zip(*(embedding(*kind) for kind in kinds), strict=True)
    tokens = [np.random.default_rng(0).permutation(16).astype(np.int32)[None]]
    models = [CModel.of(x, mp.load_tpc("c"), f"m{at}") for at, x in enumerate(programs)]
    built = c_building.on_host(models, [tokens] * len(models), tmp_path)
    for program, file, in_c in zip(programs, files, built, strict=True):
        again = micro.outputs_of(written(program), tokens, 1)
        for found in (in_c, again, reference.run(program, tokens)):
            micro.assert_equal(program, found, micro.outputs_of(file, tokens, 1))


@pytest.mark.parametrize("bits", [8, 16])
def test_a_gelu_table_is_kept_for_every_code(bits, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "has_cross_compiler", lambda: False)
    rules, path = [mp.Rule("*", activation_bits=bits)], tmp_path / "gelu.tflite"
    model, samples = nn.Sequential(nn.GELU()), torch.linspace(-4, 4, 2048).reshape(8, 256)
    mp.search(model, samples, "tflm-host", rules=rules, config=FAST).export(path)
    program, refusals = load(ModelFile(path.read_bytes()))
    codes = [(np.arange(2**bits) - 2 ** (bits - 1)).astype(f"int{bits}").reshape(-1, 1, 256)]
    assert not refusals
    expected = micro.outputs_of(path.read_bytes(), codes, 1)
    micro.assert_equal(program, reference.run(program, codes), expected)
    mp.search(path, None, "c").export(tmp_path / "gelu.c")  # which holds the C to that reference
