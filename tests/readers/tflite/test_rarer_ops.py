"""Files as Keras converts attention, unrolled layers and dilations, against TFLite Micro."""

import numpy as np
import pytest
import torch

import mpplanner as mp
from tests.export.running import FAST, runtime
from tests.readers.tflite.building import Net, options


def unrolled(net, data):
    steps = [net.tensor([1, 6]) for _ in range(4)]
    net.op("UNPACK", [data], steps, options("Unpack", num=4, axis=1))
    parts = [net.tensor([1, 2]), net.tensor([1, 4])]
    inputs = [steps[3], net.integers([2, -1]), net.integers(1)]
    net.op("SPLIT_V", inputs, parts, options("SplitV", numSplits=2))
    settings = options("Concatenation", axis=1)
    steps[3] = net.op("CONCATENATION", parts[::-1], [net.tensor([1, 6])], settings)
    steps[0] = net.op("NEG", steps[:1], [net.tensor([1, 6])])
    return net.op("PACK", steps, [net.tensor([1, 6, 4])], options("Pack", valuesCount=4, axis=2))


def normed_attention(net, data):
    def mean(x):
        settings = options("Reducer", keepDims=True)
        return net.op("MEAN", [x, net.integers([2])], [net.tensor([1, 4, 1])], settings)

    middle = mean(data)
    spread = mean(net.op("SQUARED_DIFFERENCE", [data, middle], [net.like(data)]))
    factor = net.op("RSQRT", [spread], [net.like(spread)])
    rows = net.op("MUL", [data, factor], [net.like(data)], options("Mul"))
    pads = net.integers([[0, 0], [1, 2], [0, 0]])
    keys = net.op("MIRROR_PAD", [rows, pads], [net.tensor([1, 7, 6])], options("MirrorPad"))
    settings = options("BatchMatMul", adjY=True)
    return net.op("BATCH_MATMUL", [rows, keys], [net.tensor([1, 4, 7])], settings)


def dilated(net, data, pads=(0, 0)):
    """Without padding, which the runtime's own kernel leaves unset."""
    rows, block = 2 + sum(pads) // 2, net.integers([2])
    split = net.like(data, [2, rows, 6])
    net.op("SPACE_TO_BATCH_ND", [data, block, net.integers([pads])], [split])
    made = net.conv(net.reshape(split, [2, 1, rows, 6]), 3, size=1)
    net.graph.tensors[made].shape = [2, 1, rows, 3]
    made = net.reshape(made, [2, rows, 3])
    inputs = [made, block, net.integers([[0, 0]])]
    return net.op("BATCH_TO_SPACE_ND", inputs, [net.like(made, [1, 2 * rows, 3])])


def shuffled(net, data):
    deep, wide = net.reshape(data, [1, 1, 3, 8]), net.tensor([1, 2, 6, 2])
    net.op("DEPTH_TO_SPACE", [deep], [wide], options("DepthToSpace", blockSize=2))
    inputs = [wide, net.integers([5, 0, 2, 2])]
    taken = net.op("GATHER", inputs, [net.tensor([1, 2, 4, 2])], options("Gather", axis=2))
    settings = options("SpaceToDepth", blockSize=2)
    return net.op("SPACE_TO_DEPTH", [taken], [net.tensor([1, 1, 2, 8])], settings)


@pytest.mark.parametrize("build", [unrolled, normed_attention, dilated, shuffled])
def test_a_float_file_is_read_as_the_runtime_runs_it(build, tmp_path):
    net, samples = Net("float32"), torch.randn(16, 1, 4, 6)
    path = net.save(tmp_path / "net.tflite", build(net, net.input([1, 4, 6])))
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=2**16)
    interpreter.set_input(samples[0].numpy(), 0)
    interpreter.invoke()
    source = mp.prepare(path).source.in_float()
    (found,) = map(
        source.program().run({source.graph.inputs[0]: samples}).get, source.graph.outputs
    )
    np.testing.assert_allclose(found[0], interpreter.get_output(0), atol=1e-4)
    mp.search(path, samples[:, 0], "tflm-host", config=FAST).export(tmp_path / "m.tflite")


@pytest.mark.parametrize(("target", "name"), [("c", "m.c"), ("tflm-host", "m.tflite")])
def test_padded_blocks_of_an_int8_file_are_kept(target, name, tmp_path):
    net = Net()
    path = net.save(tmp_path / "net.tflite", dilated(net, net.input([1, 4, 6]), (2, 0)))
    mp.search(path, None, target).export(tmp_path / name)
