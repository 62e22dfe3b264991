"""Exact mode for QDQ ONNX files, through the public calls, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

import mpplanner as mp
from mpplanner.device.tflite.file import ModelFile
from mpplanner.readers.onnx.runtime import open_session
from tests.device.micro import outputs_of
from tests.export.c_building import needs_gcc
from tests.export.test_exact import ends, run_c, succeed

NETWORKS = {
    "residual": """
        (float[N,3,12,12] x) => (float[N,5] y, float[N,8,6,6] features) {
            a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w8x3x3x3, b8)
            b = Relu(a)
            c = Conv<pads=[1,1,1,1], group=8>(b, w8x1x3x3)
            d = Clip(c, zero, six)
            features = Add(b, d)
            e = GlobalAveragePool(features)
            f = Flatten(e)
            y = Gemm<transB=1>(f, w5x8, b5)
        }""",
    "branches": """
        (float[1,3,8,8] x) => (float[1,4] y) {
            a = Conv(x, w4x3x1x1, b4)
            b = Sigmoid(a)
            c = Mul(a, b)
            d = LeakyRelu(a)
            e = Concat<axis=1>(c, d)
            f = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e)
            g = AveragePool<kernel_shape=[2,2], strides=[2,2]>(f)
            h = Flatten(g)
            i = MatMul(h, w32x4)
            j = Add(i, c4)
            y = Softmax(j)
        }""",
    "faint": """
        (float[1,4,6,6] x) => (float[1,4,6,6] y, float[1,4,6,6] z) {
            a = Sub(x, six)
            y = Sigmoid(a)
            z = Tanh(y)
        }""",
    "sequence": """
        (float[1,3,16] x) => (float[1,14,2] y, float[1,6,14] a) {
            a = Conv(x, w6x3x3, b6)
            b = Transpose<perm=[0,2,1]>(a)
            y = MatMul(b, w6x2)
        }""",
}


class Samples(CalibrationDataReader):
    def __init__(self, stack):
        self.feeds = ({"x": sample} for sample in stack)

    def get_next(self):
        return next(self.feeds, None)


def quantized(name, folder, **settings):
    """The file, and the samples that it was calibrated on. A constant's name is its shape."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> net {NETWORKS[name]}')
    graph, random = model.graph, np.random.default_rng(0)
    for node in graph.node:
        node.name = node.output[0]
    known = {"x", *(output for node in graph.node for output in node.output)}
    for key in sorted({each for node in graph.node for each in node.input} - known):
        values = {"zero": 0, "six": 6}.get(key)
        if values is None:
            values = random.normal(0.05, 0.3, list(map(int, key[1:].split("x"))))
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32), key))
    shape = [axis.dim_value or 1 for axis in graph.input[0].type.tensor_type.shape.dim]
    stack, path = random.normal(size=(32, *shape)).astype(np.float32), folder / "qdq.onnx"
    onnx.save(model, folder / "float.onnx")
    settings.setdefault("op_types_to_quantize", [node.op_type for node in graph.node])
    quantize_static(folder / "float.onnx", path, Samples(stack), **settings)
    return path, stack


def onnx_runtime(path, stack):
    session = open_session(path, 1, optimize=False)
    results = [session.run(None, {session.get_inputs()[0].name: x}) for x in stack]
    return list(map(np.stack, zip(*results, strict=True)))


def initializers(path):
    return {x.name: numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}


def on_devices(path, stack, expected, folder):
    """The outputs of our C and of the .tflite file, each run apart from mpplanner."""
    plan = mp.search(path, None, "nano33ble+c")
    assert "within one step" in plan.export(folder / "model.c").checks[0]
    assert mp.analyze(path, tpc="nano33ble+c").resource_utilization == plan.resource_utilization
    rows = np.frombuffer(run_c(folder, [stack], expected), expected[0].dtype).reshape(
        len(stack), -1
    )
    parts = np.split(rows, np.cumsum([x[0].size for x in expected])[:-1], 1)
    yield [part.reshape(x.shape) for part, x in zip(parts, expected, strict=True)]
    plan = mp.search(path, None, "nano33ble")
    data = plan.export(folder / "model.tflite").path.read_bytes()
    assert plan.verdict == "fits"
    assert [x[1:] for side in ends(data) for x in side] == [
        (x.shape[1:], x.dtype.name) for x in (stack, *expected)
    ]
    yield outputs_of(data, [stack], len(expected))


@needs_gcc
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    ("activations", "per_channel"), [(QuantType.QInt8, True), (QuantType.QUInt8, False)]
)
@pytest.mark.sampled(3)
def test_onnx_runtimes_files_keep_their_outputs(name, activations, per_channel, tmp_path):
    path, stack = quantized(name, tmp_path, activation_type=activations, per_channel=per_channel)
    expected, graph, values = onnx_runtime(path, stack), onnx.load(path).graph, initializers(path)
    steps = {x.output[0]: values[x.input[1]] for x in graph.node if "Dequantize" in x.op_type}
    for found in on_devices(path, stack, expected, tmp_path):
        for output, ours, theirs in zip(graph.output, found, expected, strict=True):
            apart = np.round(abs(ours - theirs) / steps[output.name])
            # A softmax makes several steps of one in its input.
            assert np.mean(apart <= 1) >= (0.95 if name == "branches" else 0.99) and apart.max() < 6
    file = ModelFile((tmp_path / "model.tflite").read_bytes())
    held = [
        (sorted(codes.ravel().tolist()), x.quantization.scale.tolist())
        for x in file.model.subgraphs[0].tensors
        if x.quantization and (codes := file.values(x)) is not None
    ]
    for key in (key for key in values if key.startswith("w") and key.endswith("_quantized")):
        scales = values[key.replace("quantized", "scale")].ravel().tolist()
        assert (sorted(values[key].ravel().tolist()), scales) in held


@needs_gcc
def test_unsigned_ends_stay_unsigned(tmp_path):
    path, stack = quantized("sequence", tmp_path, activation_type=QuantType.QUInt8)
    graph, values = onnx.load(path).graph, initializers(path)
    first = next(x.output[0] for x in graph.node if x.input[0] == "x")
    last = next(x.input[0] for x in graph.node if x.output[0] == "y")
    onnx.utils.extract_model(path, path := tmp_path / "codes.onnx", [first], [last])
    codes = (stack / values["x_scale"] + values["x_zero_point"]).clip(0, 255).astype(np.uint8)
    expected = onnx_runtime(path, codes)
    for (found,) in on_devices(path, codes, expected, tmp_path):
        assert found.dtype == np.uint8 and abs(found.astype(int) - expected[0]).max() <= 1


@needs_gcc
def test_a_converted_file_gives_what_its_tflite_file_does(shared_data, tmp_path):
    path = shared_data / "onnx/mlperf_kws_dscnn_int8_qdq.onnx"
    codes = np.load(shared_data / "samples/kws_mlperf_1000.npz")["x_int8"][:16, None]
    expected = onnx_runtime(path, codes)
    (original,) = outputs_of((shared_data / "tflite/kws_ref_model.tflite").read_bytes(), [codes], 1)
    for (found,) in on_devices(path, codes, expected, tmp_path):
        assert np.array_equal(found, original)
        assert np.mean(abs(found.astype(int) - expected[0]) <= 1) > 0.9


def test_the_plan_is_saved_applied_and_written_by_the_command(tmp_path):
    path, stack = quantized("residual", tmp_path)
    succeed("search", path, "--target", "stm32l4r5+c", "--out", tmp_path / "out")
    plan = mp.load_plan(tmp_path / "out/model.plan", path)
    found = plan.apply()(x=torch.from_numpy(stack[:, 0]))
    for ours, theirs in zip(found, onnx_runtime(path, stack), strict=True):
        np.testing.assert_allclose(ours, theirs[:, 0], atol=np.ptp(theirs) / 100)
    assert plan.weight_bits["w5x8_quantized"] == 8
    with pytest.raises(mp.ModelError, match="leave the data out"):
        mp.search(path, stack[:, 0], "c")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"weight_type": QuantType.QUInt8, "activation_type": QuantType.QUInt8}, "asymmetric"),
        ({"op_types_to_quantize": ["Conv"]}, "left in float"),
        ({"quant_format": QuantFormat.QOperator}, "QLinearConv.*without Q and DQ"),
        ({"activation_type": QuantType.QInt16}, "int16"),
    ],
)
def test_what_cannot_be_kept_is_named(settings, cause, tmp_path):
    path, _ = quantized("residual", tmp_path, **settings)
    with pytest.raises(mp.TargetError, match=f"{cause}.*symmetric int8 weights"):
        mp.search(path, None, "c")
    assert mp.analyze(path, tpc="c").verdict == "unknown"


def test_a_file_that_is_too_large_points_to_its_float_model(tmp_path):
    path, _ = quantized("residual", tmp_path)
    analysis = mp.analyze(path, tpc="nano33ble+c", target_ru=mp.ResourceUtilization(1000))
    assert "search the float model" in analysis.reason
