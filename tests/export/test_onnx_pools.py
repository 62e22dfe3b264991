"""Pools whose last window, divisor or integer kernel is open to doubt."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.export.formats import export
from tests.export.test_onnx_writers import request_for
from tests.readers.onnx.building import build, draw, run, source_of
from tests.readers.onnx.quantizing import simulate

CEIL = "ceil_mode=1, count_include_pad=1"
# the input's sides, the opset, what gives y from x
FILES = {
    "odd size": ("7,7", 17, f"y = AveragePool<kernel_shape=[2,2], strides=[2,2], {CEIL}>(x)"),
    "past the padding": (
        "7,6",
        10,
        f"y = AveragePool<kernel_shape=[4,3], strides=[2,2], pads=[1,1,1,1], {CEIL}>(x)",
    ),
    "3-D": (
        "4,4,5",
        22,
        f"y = AveragePool<kernel_shape=[1,3,2], strides=[3,2,2], pads=[0,2,0,0,0,0], {CEIL}>(x)",
    ),
    "dropped window": (
        "7",
        13,
        "y = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)",
    ),
    "dropped and partial": (
        "6,6",
        19,
        "y = LpPool<kernel_shape=[2,3], strides=[3,2], ceil_mode=1>(x)",
    ),
    "no dilation": ("6,6", 19, "y = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(x)"),
    "dilation": ("6,6", 19, "y = AveragePool<kernel_shape=[2,2], dilations=[2,1]>(x)"),
    "same, with gaps": (
        "6",
        17,
        'y = MaxPool<kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER">(x)',
    ),
    "same, dilated": (
        "6",
        17,
        'y = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(x)',
    ),
    "mean of a centred map": (
        "7,7",
        17,
        "m = GlobalAveragePool(x) s = Sub(x, m) y = GlobalAveragePool(s)",
    ),
    "unread part": ("6", 13, "y, unread = Split<axis=1>(x)"),
}


def model_of(sides, opset, nodes):
    unknown = ",".join("?" * (sides.count(",") + 3))
    return build(f"(float[N,4,{sides}] x) => (float[{unknown}] y) {{{nodes}}}", opset)


@pytest.mark.parametrize("case", FILES)
def test_a_files_pool_is_within_a_step_of_the_plan(tmp_path, case):
    job = request_for(model_of(*FILES[case]))
    path = export(job, tmp_path / "m.onnx").path
    onnx.checker.check_model(path, full_check=True)
    x = draw(job.graph, 8, seed=3)["x"]
    expected = simulate(job.source, job.quantization, {"x": torch.from_numpy(x)})["y"][:, 0]
    step = float(job.quantization.activations["y"].scale)
    for optimize in (False, True):
        (found,) = run(path, {"x": x[:, 0]}, optimize)
        np.testing.assert_allclose(found, expected, atol=1.01 * step + 1e-6)


def test_zeros_before_a_max_pool_count(tmp_path):
    text = "(float[N,1,2] x) => (float[N,1,3] y) {p = Pad(x, e) y = MaxPool<kernel_shape=[2]>(p)}"
    job = request_for(build(text, e=[0, 0, 1, 0, 0, 1]), activations=None)
    (found,) = run(export(job, tmp_path / "m.onnx").path, {"x": np.float32([[[-1, -2]]])})
    assert found.tolist() == [[[0, -1, 0]]]


def test_a_window_that_starts_past_the_input_is_not_sized():
    """Seven cells, padded by one, have windows at -1, 1, 3 and 5."""
    assert source_of(model_of(*FILES["dropped window"])).graph.tensors["y"].shape == (1, 4, 4)


@pytest.mark.parametrize("case", ["odd size", "no dilation"])
def test_a_plain_pool_keeps_its_integer_kernel(tmp_path, case):
    path = export(request_for(model_of(*FILES[case])), tmp_path / "m.onnx").path
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(path, options)
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    assert "QLinearAveragePool" in [node.op_type for node in nodes]


class Pools(nn.Module):
    def __init__(self, layer, *pools):
        super().__init__()
        self.layer, self.pools = layer, nn.ModuleList(pools)

    def forward(self, x):
        features = self.layer(x)
        return [pool(features) for pool in self.pools]


MODULES = {
    1: (nn.AvgPool1d(2, 2, 1, ceil_mode=True), nn.AdaptiveMaxPool1d(3)),
    2: (
        nn.AvgPool2d(2, ceil_mode=True),
        nn.AvgPool2d(4, 2, 1, ceil_mode=True),
        nn.AvgPool2d(4, 2, 1, ceil_mode=True, divisor_override=3),
        nn.MaxPool2d(2, 2, (1, 0), ceil_mode=True),
        nn.AdaptiveMaxPool2d((3, 7)),
        nn.AdaptiveMaxPool2d((1, 7)),
    ),
    3: (nn.AvgPool3d((2, 4, 2), 2, (1, 1, 0), ceil_mode=True), nn.AdaptiveAvgPool3d((2, 1, 7))),
}


@pytest.mark.parametrize("rank", MODULES)
@pytest.mark.sampled(3)
def test_a_modules_pools_give_what_pytorchs_do(tmp_path, rank):
    model = Pools(getattr(nn, f"Conv{rank}d")(2, 4, 1), *MODULES[rank]).eval()
    x = torch.randn(16, 2, *[7] * rank)
    plan = mp.search(model, x, config=mp.SearchConfig(effort="fast"))
    result = plan.export(tmp_path / "m.onnx")
    assert not result.warnings
    for optimize in (False, True):
        outputs = run(result.path, {"x": x.numpy()}, optimize)
        for found, expected in zip(outputs, plan.apply()(x), strict=True):
            assert found.shape == expected.shape
            assert (torch.from_numpy(found) - expected).norm() < 0.01 * expected.norm()
