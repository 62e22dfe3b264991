"""torchvision's models against figures that torchvision publishes and that MCT 2.6.1 reports."""

import functools

import pytest
import torch

import mpplanner as mp

torchvision = pytest.importorskip("torchvision")

# Parameters and GMACs at 224 x 224, from torchvision's weight tables.
TORCHVISION = {
    "resnet18": (11_689_512, 1.814),
    "resnet50": (25_557_032, 4.089),
    "mobilenet_v2": (3_504_872, 0.301),
    "mobilenet_v3_small": (2_542_856, 0.057),
    "efficientnet_b0": (5_288_548, 0.386),
    "vit_b_16": (86_567_656, 17.564),
    "shufflenet_v2_x1_0": (2_278_604, 0.145),
    "densenet121": (7_978_856, 2.834),
    "convnext_tiny": (28_589_128, 4.456),
}
# MCT's weights and largest cut at 8 bits under imx500 1.0, and torch's count of MACs.
MCT = {
    "resnet18": (11_678_912, 953_344, 1_814_073_344),
    "resnet50": (25_502_912, 2_408_448, 4_089_184_256),
    "mobilenet_v2": (3_469_760, 1_505_280, 300_774_272),
    "efficientnet_b0": (5_236_192, 1_505_280, 385_814_752),
    "densenet121": (7_894_208, 1_906_688, 2_834_161_664),
}


@functools.cache
def prepared(name):
    with torch.device("meta"):
        model = torchvision.models.get_model(name)
    return mp.prepare(model, tpc="imx500@1.0", accounting="nominal", input_shapes=(1, 3, 224, 224))


@pytest.fixture(params=["built in", "exported by MCT"])
def imx500(request):
    if request.param == "built in":
        return None
    return request.getfixturevalue("shared_data") / "mct-tpc" / "imx500-1.0.json"


@pytest.mark.parametrize("name", TORCHVISION)
@pytest.mark.sampled(2)
def test_parameters_and_macs(name):
    sized = mp.analyze(prepared(name), tpc="generic")
    assert (sized.parameters, round(sized.macs / 1e9, 3)) == TORCHVISION[name]
    assert sized.uncosted == ()


@pytest.mark.parametrize("name", MCT)
def test_nominal_figures_equal_mcts(name, imx500):
    weights, cut, macs = MCT[name]
    usage = mp.compute_resource_utilization_data(prepared(name), tpc=imx500)
    assert usage.weights_memory == weights
    assert 0.8 * cut <= usage.activation_memory <= cut
    assert usage.total_memory == weights + usage.activation_memory
    assert usage.bops == 32 * 32 * macs


def test_mobilenet_v2_peaks_at_its_first_strided_depthwise_convolution(imx500):
    usage = mp.compute_resource_utilization_data(prepared("mobilenet_v2"), tpc=imx500)
    assert usage.activation_memory == (112**2 + 56**2) * 96 == 1_505_280


def test_resnet18_has_hawq_v3s_size_and_bops_at_8_bits():
    usage = mp.analyze(prepared("resnet18"), tpc="generic").usage[mp.BitwidthMode.Q8Bit]
    assert (round(usage.weights_memory / 2**20, 1), round(usage.bops / 1e9)) == (11.1, 116)


def test_the_device_decides_the_verdict_when_there_is_no_budget():
    assert mp.analyze(prepared("mobilenet_v2")).verdict == "fits"
    assert mp.analyze(prepared("resnet18")).verdict == "needs_mixed_precision"
    assert mp.analyze(prepared("vit_b_16")).verdict == "infeasible"
