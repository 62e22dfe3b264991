"""Files for the Ethos-U, compiled by Vela."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

import mpplanner as mp
from tests.deploy import networks
from tests.deploy.running import FAST, schema, unpacked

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


@pytest.mark.parametrize("bits", [8, 16])
def test_a_mobile_network_runs_on_the_npu(bits, tmp_path):
    rules = [mp.Rule("*", activation_bits=bits)]
    plan = mp.search(*networks.build(networks.mobile), "ethos-u55", config=FAST, rules=rules)
    assert compiled_bytes(plan, tmp_path) <= plan.resource_utilization.weights_memory


def test_narrow_values_in_bytes_keep_a_compressed_budget(shared_data, tmp_path):
    x = np.load(shared_data / "samples/cifar10_test_1000.npz")["x"][:48]
    model, budget = shared_data / "onnx/mlperf_resnet8.onnx", mp.ResourceUtilization("48 KiB")
    plan = mp.search(model, x, "ethos-u55", budget, config=FAST)
    assert 0.7 * 49_152 < compiled_bytes(plan, tmp_path) <= 49_152
    written = unpacked(tmp_path / "model.tflite")
    assert all(t.type != schema.TensorType.INT4 for t in written.subgraphs[0].tensors)
    assert not written.metadata
    with pytest.raises(mp.ExportError, match="vendor's compiler"):
        plan.export(tmp_path / "model.c")
