"""Files for the Ethos-U, compiled by Vela."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.device import compression
from tests.export import networks
from tests.export.running import FAST, schema, unpacked

pytest.importorskip("ethosu.vela")


def compiled_bytes(plan, folder):
    """The size of Vela's file, by the target's own command, with every op on the NPU."""
    plan.export(folder / "model.tflite")
    arguments = shlex.split(mp.load_tpc("ethos-u55").confirm)[1:]
    command = [sys.executable, "-m", "ethosu.vela", *arguments]
    said = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    assert "CPU operators = 0 " in said
    sram = 1024 * float(re.search(r"Total SRAM used +([\d.]+) KiB", said)[1])
    assert sram <= plan.resource_utilization.activation_memory + 6  # it prints two decimals
    return (folder / "output/model_vela.tflite").stat().st_size


@pytest.mark.parametrize(
    ("bits", "activation"), [(8, nn.Hardswish()), (16, nn.SiLU()), (16, nn.Hardswish())]
)
@pytest.mark.sampled(3)
def test_a_mobile_network_runs_on_the_npu(bits, activation, tmp_path):
    network, samples = networks.build(lambda: networks.mobile(activation))
    rules = [mp.Rule("*", activation_bits=bits)]
    plan = mp.search(network, samples, "ethos-u55", config=FAST, rules=rules)
    assert set(plan.activation_bits.values()) == {bits}
    assert compiled_bytes(plan, tmp_path) <= plan.resource_utilization.weights_memory


def test_narrow_values_in_bytes_keep_a_compressed_budget(shared_data, tmp_path):
    x = np.load(shared_data / "samples/cifar10_test_1000.npz")["x"][:48]
    model, budget = shared_data / "onnx/mlperf_resnet8.onnx", mp.ResourceUtilization("40 KiB")
    plan = mp.search(model, x, "ethos-u55", budget, config=FAST)
    assert 0.97 * 40_960 <= compiled_bytes(plan, tmp_path) <= 40_960
    written = unpacked(tmp_path / "model.tflite")
    assert all(t.type != schema.TensorType.INT4 for t in written.subgraphs[0].tensors)
    assert not written.metadata
    assert all(t.name for t in written.subgraphs[0].tensors)  # Vela's messages need them
    with pytest.raises(mp.ExportError, match="vendor's compiler"):
        plan.export(tmp_path / "model.c")


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: [nn.Conv1d(1, 32, 80, 4)], (1, 4000)),
        (lambda: [nn.Conv1d(8, 16, 3), nn.MaxPool1d(4)], (8, 402)),
        (lambda: [nn.Conv2d(8, 16, 5, groups=8)], (8, 40, 40)),
        (lambda: [nn.Conv2d(64, 64, 3, padding=1, groups=16)], (64, 16, 16)),
        (lambda: [nn.Conv2d(8, 64, 1), nn.Upsample(scale_factor=2, mode="bilinear")], (8, 20, 20)),
        (lambda: [nn.Linear(400, 120)], (400,)),  # its padding makes Vela code runs of zeros
        (lambda: [nn.Softmax(1)], (1000,)),
        (lambda: [nn.Conv2d(8, 21, 1), nn.Softmax(1)], (8, 32, 32)),
        (lambda: [nn.Conv2d(3, 128, 1), nn.Flatten()], (3, 8, 8)),  # a transposition
    ],
)
@pytest.mark.usefixtures("without_vela")
@pytest.mark.sampled(2)
def test_the_estimate_covers_what_vela_does_in_pieces(make, shape, tmp_path):
    torch.manual_seed(0)
    plan = mp.search(nn.Sequential(*make()), torch.randn(8, *shape), "ethos-u55", config=FAST)
    assert 1 <= plan.resource_utilization.weights_memory / compiled_bytes(plan, tmp_path) < 1.5


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 4, 7, 4, 3),
        nn.Conv2d(4, 4, 5, 4, groups=4),
        nn.AvgPool2d(9, 1, 4, count_include_pad=False),
        nn.Upsample(scale_factor=3),
        nn.Upsample(scale_factor=(3, 2)),
        nn.Upsample(scale_factor=4, mode="bilinear"),
        networks.Net(lambda m, x: m.a(x).mean(1, keepdim=True), None, a=nn.Conv2d(4, 8, 1)),
    ],
)
@pytest.mark.parametrize("has_vela", [True, False])
def test_what_the_npu_lacks_is_named_before_the_search(layer, has_vela, request):
    if not has_vela:
        request.getfixturevalue("without_vela")
    with pytest.raises(mp.TargetError, match="the target requires"):
        mp.search(nn.Sequential(layer), torch.randn(8, 4, 16, 16), "ethos-u55", config=FAST)


@pytest.mark.usefixtures("without_vela")
def test_weights_that_compress_less_than_foreseen_give_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "likely_bits", lambda *arguments: 8)
    plan = mp.search(nn.Linear(64, 64), torch.randn(8, 64), "ethos-u55", config=FAST)
    with pytest.warns(UserWarning, match="compress less than was foreseen"):
        plan.export(tmp_path / "model.tflite")


@pytest.mark.parametrize("has_vela", [True, False])
def test_a_sequence_is_doubled_on_the_npu(has_vela, request, tmp_path):
    if not has_vela:
        request.getfixturevalue("without_vela")
    model = nn.Sequential(nn.Conv1d(4, 8, 3), nn.Upsample(scale_factor=2))
    plan = mp.search(model, torch.randn(8, 4, 32), "ethos-u55", config=FAST)
    assert compiled_bytes(plan, tmp_path) <= plan.resource_utilization.weights_memory
