"""Every op that can be written, from both frameworks, against the float model and apply()."""

from itertools import product

import numpy as np
import pytest
import torch

import mpplanner as mp
from tests.export import networks
from tests.export.running import FAST, in_order_of, operators, run, schema, unpacked

MAKERS = [
    networks.windows,
    networks.audio,
    networks.functions,
    networks.movement,
    networks.decoder,
]


def check(network, model, samples, rules, path):
    plan = mp.search(model, samples, "tflm-host", config=FAST, rules=rules)
    stated, written = plan.resource_utilization, plan.export(path)
    assert 0.9 * stated.weights_memory < written.file_bytes <= stated.weights_memory
    with torch.no_grad():
        pairs = zip(plan.apply()(samples), network(samples), strict=True)
    results = run(path, stated.activation_memory, samples)
    for (found, _), (planned, exact) in zip(results, pairs, strict=True):
        found = in_order_of(planned, found)
        spread = float(exact.max() - exact.min())
        assert np.abs(found - planned.numpy()).max() < 0.04 * spread
        assert np.abs(found - planned.numpy()).mean() < 0.004 * spread
        assert np.abs(found - exact.numpy()).mean() < 0.03 * spread


@pytest.mark.parametrize(("maker", "bits"), [*product(MAKERS, [8]), *product(MAKERS[:-1], [16])])
@pytest.mark.sampled(2)
def test_from_pytorch(maker, bits, tmp_path):
    network, samples = networks.build(maker)
    check(network, network, samples, [mp.Rule("*", activation_bits=bits)], tmp_path / "m.tflite")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.sampled(2)
def test_from_onnx(maker, tmp_path):
    network, samples = networks.build(maker)
    torch.onnx.export(network, (samples[:1],), tmp_path / "m.onnx", dynamo=False)
    check(network, tmp_path / "m.onnx", samples, None, tmp_path / "m.tflite")


def test_only_the_later_part_of_a_split_is_used(tmp_path):
    stem = torch.nn.Conv2d(3, 6, 1)
    network = networks.Net(lambda m, x: (m.stem(x).chunk(2, 1)[1],), None, stem=stem)
    check(network, network, torch.randn(48, 3, 4, 4), None, tmp_path / "m.tflite")


def test_packed_kernels_and_no_transposes(tmp_path):
    network, samples = networks.build(networks.windows)
    check(network, network, samples, [mp.Rule("*", weight_bits=4)], tmp_path / "m.tflite")
    assert not {"TRANSPOSE", "RESHAPE", "RELU6"} & set(operators(tmp_path / "m.tflite"))
    model = unpacked(tmp_path / "m.tflite")
    kernels = [t for t in model.subgraphs[0].tensors if t.type == schema.TensorType.INT4]
    assert sorted(len(model.buffers[t.buffer].data) for t in kernels) == [18, 54, 81, 1440]
