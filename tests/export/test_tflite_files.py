"""What a .tflite file promises: its size, its arena, its accuracy, and errors that come early."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.export.tflite import micro, writer
from mpplanner.resources import usage
from tests.export import networks
from tests.export.running import FAST, operators, run, unpacked


def classes(module, samples):
    with torch.no_grad():
        return module(torch.from_numpy(samples)).argmax(1).numpy()


def labelled(shared_data, name):
    file = np.load(shared_data / "samples" / f"{name}.npz")
    return file["x"].astype(np.float32), file["y"]


def exported(plan, path):
    written, stated = plan.export(path), plan.resource_utilization
    assert written.file_bytes == path.stat().st_size <= stated.weights_memory
    return stated.activation_memory


@pytest.fixture(scope="module")
def small_plan():
    return mp.search(*networks.build(networks.mobile), "tflm-host", config=FAST)


def test_keyword_spotter_keeps_its_accuracy(shared_data, tmp_path):
    x, y = labelled(shared_data, "kws_mlperf_1000")
    model, path = shared_data / "onnx/mlperf_kws_dscnn.onnx", tmp_path / "m.tflite"
    plan = mp.search(model, x[:64], "tflm-host")
    x, y = x[600:], y[600:]
    ((scores, _),) = run(path, exported(plan, path), x)
    session = onnxruntime.InferenceSession(model)
    exact = [
        session.run(None, {session.get_inputs()[0].name: each[None]})[0].argmax() for each in x
    ]
    assert np.mean(scores.argmax(1) == classes(plan.apply(), x)) >= 0.98
    assert np.mean(scores.argmax(1) == y) >= np.mean(exact == y) - 0.01
    assert "TRANSPOSE" not in operators(path)


def test_resnet8_in_64_kib(shared_data, tmp_path):
    """Its global average has a scale of its own, which halves the rounding error."""
    x, y = labelled(shared_data, "cifar10_test_1000")
    model, path = shared_data / "onnx/mlperf_resnet8.onnx", tmp_path / "m.tflite"
    plan = mp.search(model, x[:256], "tflm-host", mp.ResourceUtilization("64 KiB"))
    ((scores, _),) = run(path, exported(plan, path), x[256:])
    assert path.stat().st_size <= 65_536 and "MEAN" in operators(path)
    assert np.mean(scores.argmax(1) == classes(plan.apply(), x[256:])) >= 0.98
    assert np.mean(scores.argmax(1) == y[256:]) >= 0.85


def test_vww_from_onnx_has_no_transposes_and_its_largest_cut(shared_data, tmp_path):
    """Some of its channels are so nearly dead that their biases would overflow."""
    x = np.random.default_rng(0).random((8, 96, 96, 3), np.float32)
    plan = mp.search(shared_data / "onnx/mlperf_vww_mobilenet.onnx", x, "tflm-host", config=FAST)
    arena = exported(plan, tmp_path / "m.tflite")
    run(tmp_path / "m.tflite", arena, x[:1])
    assert plan.largest_cut == 55_296 and arena < 86_000
    assert "TRANSPOSE" not in operators(tmp_path / "m.tflite")


def test_an_int8_file_is_narrowed(shared_data, tmp_path):
    x, y = labelled(shared_data, "cifar10_test_1000")
    x, path = np.ascontiguousarray(x.transpose(0, 2, 3, 1)), tmp_path / "m.tflite"
    (original,) = (shared_data / "tflite").glob("*esnet*")
    plan = mp.search(original, x[:64], "tflm-host", mp.ResourceUtilization("64 KiB"), config=FAST)
    ((scores, _),) = run(path, exported(plan, path), x[-60:])
    assert path.stat().st_size <= 65_536 and set(plan.weight_bits.values()) == {4, 8}
    assert np.mean(scores.argmax(1) == y[-60:]) >= 0.75
    plan.save(tmp_path / "m.plan")
    assert mp.load_plan(tmp_path / "m.plan", original).weight_bits == plan.weight_bits


def test_the_file_holds_offsets_and_no_dead_names(small_plan, tmp_path):
    arena = exported(small_plan, tmp_path / "m.tflite")
    model = unpacked(tmp_path / "m.tflite")
    assert [entry.name for entry in model.metadata] == [b"OfflineMemoryAllocation"]
    assert sum(bool(tensor.name) for tensor in model.subgraphs[0].tensors) == 2
    with pytest.raises(mp.ExportError, match="cannot run"):  # the figure is also tight
        inputs = [np.zeros((1, 1, 16, 16, 3), np.int8)]
        micro.run((tmp_path / "m.tflite").read_bytes(), inputs, 1, arena - 256)


@pytest.mark.parametrize("compiler", [["gcc", "-std=c11"], ["g++", "-std=c++11", "-x", "c++"]])
def test_the_c_source_compiles_and_holds_the_file(small_plan, compiler, tmp_path):
    if not shutil.which(compiler[0]):
        pytest.skip(f"{compiler[0]} is not installed")
    small_plan.export(tmp_path / "1 net.c")
    arena = exported(small_plan, tmp_path / "m.tflite")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "1 net.h"\nint main(void) {\n'
        "  fwrite(model_1_net_data, 1, MODEL_1_NET_DATA_BYTES, stdout);\n"
        '  fprintf(stderr, "%d %d %d %g", (int)((uintptr_t)model_1_net_data % 16),\n'
        "    MODEL_1_NET_ARENA_BYTES, MODEL_1_NET_OP_COUNT, MODEL_1_NET_OUTPUT0_SCALE);\n}\n"
    )
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*compiler, *flags, "main.c", "1 net.c"], cwd=tmp_path, check=True)
    done = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True)
    assert done.stdout == (tmp_path / "m.tflite").read_bytes()
    count = len(set(operators(tmp_path / "m.tflite")))
    assert done.stderr.decode() == f"0 {arena} {count} 0.00390625"
    assert ".AddDepthwiseConv2D();" in (tmp_path / "1 net.h").read_text()


def test_a_wrong_file_is_not_written(small_plan, tmp_path, monkeypatch):
    serialize = writer.serialize

    def with_negated_weights(program, *layout):
        wrong = {n: replace(x, codes=-x.codes) for n, x in program.operands.items() if x.axis == 0}
        return serialize(replace(program, operands=program.operands | wrong), *layout)

    monkeypatch.setattr(micro, "is_installed", lambda: False)
    monkeypatch.setattr(writer, "serialize", with_negated_weights)
    with pytest.raises(mp.ExportError, match="does not compute what the plan does"):
        small_plan.export(tmp_path / "m.tflite")
    monkeypatch.setattr(writer, "serialize", lambda *a: serialize(*a) + bytes(1000))
    with pytest.raises(mp.ExportError, match="of flash, and the plan states"):
        small_plan.export(tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())


def test_an_arena_that_overlaps_is_not_shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(usage, "pack", lambda blocks: [0] * len(blocks))
    plan = mp.search(*networks.build(networks.mobile), "tflm", config=FAST)
    with pytest.raises(mp.ExportError, match="overlap"):
        plan.export(tmp_path / "m.tflite")


def test_without_the_runtime_the_file_is_checked_all_the_same(small_plan, tmp_path, monkeypatch):
    monkeypatch.setattr(micro, "is_installed", lambda: False)
    result = small_plan.export(tmp_path / "m.tflite")
    assert result.agreement > 0.9 and 0 < result.error < 0.05
    json.dumps(result.to_dict(), allow_nan=False)


def never_read_twice(samples):
    yield samples[:2]
    raise AssertionError("calibration has begun")


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_ops_are_named_before_the_search(tmp_path):
    samples = torch.randn(8, 2, 6, 6)
    lacking = nn.Sequential(nn.Conv2d(2, 2, 1), Applying(lambda x: x.sort().values))
    with pytest.raises(mp.TargetError, match=r"1:sort.*--outputs 0:conv2d"):
        mp.search(lacking, never_read_twice(samples), "tflm")
    unwritten = nn.Sequential(nn.Conv2d(2, 2, 3), Applying(torch.floor))
    with pytest.warns(UserWarning, match=r"1:floor.*--outputs 0:conv2d"):
        plan = mp.search(unwritten, samples, "tflm", config=FAST)
    with pytest.raises(mp.ExportError, match=r"1:floor.*--outputs 0:conv2d"):
        plan.export(tmp_path / "m.tflite")
    with pytest.raises(mp.ExportError, match="does not keep TFLite's rules"):
        mp.search(lacking, samples, config=FAST).export(tmp_path / "m.tflite")
