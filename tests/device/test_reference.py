"""The integer reference against the tflite-micro package, bit for bit."""

import numpy as np
import pytest

pytest.importorskip("tflite_micro", reason="the tflite-micro package is what is compared with")

from mpplanner.device import reference
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.device.tflite.serializing import serialize
from tests.device import generated, micro
from tests.readers.tflite import building, single


@pytest.mark.parametrize("name", micro.INTEGER_FILES)
def test_published_files(name, shared_data):
    program, inputs, expected = micro.loaded((shared_data / name).read_bytes(), 2)
    micro.assert_equal(program, reference.run(program, inputs), expected)


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_generated_files_as_they_are_and_written_again(first):
    for seed in range(first, first + 50):
        program, inputs, expected = micro.loaded(generated.file(seed))
        micro.assert_equal(program, reference.run(program, inputs), expected)
        again = micro.outputs_of(serialize(program), inputs, len(expected))
        micro.assert_equal(program, again, expected)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", ["LOGISTIC", "TANH", "SOFTMAX"])
def test_every_code_on_many_scales(name, dtype):
    codes = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
    codes = np.random.default_rng(0).permutation(codes).reshape(1, -1, 16)
    for span in [*np.geomspace(0.01, 300, 11), 16, 32]:
        net = building.Net(dtype)
        net.graph.inputs = [net.tensor(codes.shape[1:], scales=[span / codes.size])]
        net.graph.outputs = [net.squash(name, net.graph.inputs[0])]
        data = building.serialize(net.model)
        program = load(ModelFile(data))[0]
        expected = micro.outputs_of(data, [codes], 1)
        micro.assert_equal(program, reference.run(program, [codes]), expected)


def test_factors_are_worked_out_in_double_precision():
    """A 32-bit bias takes the long mantissa, in which float32 would move some 16-bit codes."""
    net, output = single.dense([3000, 8], 64, "int16", bias="int32")
    data, weights, bias = (tensor.quantization for tensor in net.graph.tensors[:3])
    data.scale, bias.scale, net.graph.outputs = [0.0611], [0.0611 * weights.scale[0]], [output]
    program, inputs, expected = micro.loaded(building.serialize(net.model))
    micro.assert_equal(program, reference.run(program, inputs), expected)


def test_what_it_cannot_run_is_named(shared_data):
    def reasons(name):
        file = ModelFile((shared_data / "published" / f"{name}.tflite").read_bytes())
        return " ".join(map(str, load(file)[1]))

    assert "computes in uint8" in reasons("mobilenet_v1_0.25_128_quant")
    assert "computes in float32" in reasons("face_detection_short_range")
