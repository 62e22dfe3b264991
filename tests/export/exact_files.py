"""Small integer files, in the forms that converters give them."""

import numpy as np

from tests.readers.tflite.building import Net, options


def _started():
    net = Net()
    return net, net.conv(net.input([1, 8, 8, 3]), 4)


def keras(path):
    """Float ends, an explicit pad, and a flatten whose shape is worked out."""
    net = Net()
    real = net.input([1, 9, 9, 3], "float32")
    data = net.op("QUANTIZE", [real], [net.tensor([1, 9, 9, 3], zero=-3)])
    pads = net.integers([[0, 0], [0, 1], [0, 1], [0, 0]])
    data = net.conv(net.op("PAD", [data, pads], [net.like(data, [1, 10, 10, 3])]), 4, stride=2)
    sizes = net.tensor([4], "int32", ())
    net.op("SHAPE", [data], [sizes], options("Shape", outType=2))
    spans = map(net.integers, ([0], [1], [1]))
    settings = options("StridedSlice", shrinkAxisMask=1)
    batch = net.op("STRIDED_SLICE", [sizes, *spans], [net.tensor([], "int32", ())], settings)
    shape = net.tensor([2], "int32", ())
    net.op("PACK", [batch, net.integers(100)], [shape], options("Pack", valuesCount=2))
    data = net.op("RESHAPE", [data, shape], [net.like(data, [1, 100])])
    data = net.squash("SOFTMAX", net.dense(data, 5, per_channel=False))
    return net.save(path, net.op("DEQUANTIZE", [data], [net.tensor([1, 5], "float32")]))


def unsigned(path):
    net = Net()
    net.graph.inputs = [net.tensor([1, 8, 8, 3], "uint8", zero=128)]
    data = net.conv(net.op("QUANTIZE", net.graph.inputs, [net.tensor([1, 8, 8, 3])]), 4)
    return net.save(path, net.op("QUANTIZE", [data], [net.tensor([1, 8, 8, 4], "uint8", zero=128)]))


def float_functions(path):
    net, outputs = Net(), []
    data = net.input([1, 256])
    for names in (["EXP"], ["ELU"], ["NEG", "EXP"], ["SQUARE", "SQRT"], ["SIN"], ["COS", "ROUND"]):
        real = net.op("DEQUANTIZE", [data], [net.tensor([1, 256], "float32")])
        for name in names:
            real = net.op(name, [real], [net.tensor([1, 256], "float32")])
        outputs.append(net.op("QUANTIZE", [real], [net.tensor([1, 256], scales=[0.037], zero=-9)]))
    return net.save(path, *outputs)


def odd_ends(path):
    """An input that is an output, an output listed twice, and an input that nothing reads."""
    net, data = _started()
    net.input([1, 5])
    net.tensor([1, 99])
    net.conv(data, 2)
    return net.save(path, net.pool("MAX_POOL_2D", data), net.graph.inputs[0], data, data)


def constants(path):
    net, data = _started()
    first, second = (net.tensor([4], data=np.array(x, np.int8)) for x in ([1, 2, 3, 4], [9] * 4))
    total = net.binary("ADD", net.binary("MUL", first, second), second)
    return net.save(path, net.binary("ADD", data, net.reshape(total, [1, 1, 1, 4])), total)


def maxima(path):
    net, data = _started()
    outputs = []
    for axes, shape in (([1, 2], [1, 4]), ([-1], [1, 8, 8]), ([1, 3], [1, 8])):
        inputs = [data, net.integers(axes)]
        outputs.append(net.op("REDUCE_MAX", inputs, [net.like(data, shape)], options("Reducer")))
    return net.save(path, *outputs)


def rows(path, means=0):
    """A dense layer over each row of a sequence. Each mean before it takes scratch."""
    net = Net()
    data = net.input([1, 6, 8])
    outputs = [net.reduce("MEAN", net.reshape(data, [1, 2, 3, 8])) for _ in range(means)]
    return net.save(path, net.dense(data, 5, per_channel=False), *outputs)


def sum_of_many(path):
    net, data = _started()
    return net.save(path, net.op("ADD_N", [data, net.conv(data, 4)], [net.like(data)]))


def within_one(path):
    net = Net()
    result = net.tensor([1, 256], scales=[1 / 64], zero=5)
    return net.save(path, net.op("RELU_N1_TO_1", [net.input([1, 256])], [result]))


WRITABLE = [keras, unsigned, float_functions, odd_ends, constants, maxima, rows]
