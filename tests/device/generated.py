"""Random integer .tflite files with every op that has a kernel, on random scales."""

import math
import random

import numpy as np

from tests.readers.tflite.building import Net, options, serialize

_DEPTHS = (1, 2, 3, 4, 5, 8, 12, 16, 19, 34)


class Generator:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.net = Net("int16" if seed % 4 == 3 else "int8", seed)
        self.is_wide = self.net.dtype == "int16"

    def pick(self, *choices):
        return self.chance.choice(choices)

    def spread(self, tensor):
        return self.net.scale(tensor) * (10_000 if self.is_wide else 40)

    def made(self, shape, spread, fused=0):
        scale = spread * self.chance.uniform(0.5, 1.5) / (10_000 if self.is_wide else 40)
        zero = -128 if fused in (1, 3) and self.pick(1, 1, 0) else self.chance.randint(-40, 40)
        return self.net.tensor(shape, scales=[scale], zero=0 if self.is_wide else zero)

    def constant(self, shape, dtype=None):
        codes = self.net.random.integers(-127, 128, shape).astype(dtype or self.net.dtype)
        zero = 0 if self.is_wide else self.pick(0, 9)
        return self.net.tensor(shape, dtype, [self.chance.uniform(0.002, 0.02)], zero, codes)

    def weighted(self, data, shape, axis, per_channel=True, narrow=True):
        """The weights and bias, and the spread of the sums."""
        bits = 4 if narrow and not self.is_wide and self.pick(1, 0, 0) else 8
        weights = self.net.kernel(shape, axis, per_channel, bits)
        gain = 2**bits / 4000 * (math.prod(shape) / shape[axis]) ** 0.5
        stated = self.net.graph.tensors[weights].quantization
        stated.scale = [scale / gain for scale in stated.scale]
        if per_channel and self.chance.random() < 0.06:  # a factor of more than 1
            stated.scale[0] *= 1000 * gain
        return [weights, self.net.bias(data, weights, shape[axis])], self.spread(data)

    def window(self, data, dilates=True):
        sides, same = self.net.shape(data)[1:3], self.pick(1, 1, 0)
        extent = self.pick((1, 1), (3, 3), (3, 3), (2, 2), (5, 3), (1, 4))
        strides = self.pick((1, 1), (1, 1), (2, 2), (2, 1), (1, 3))
        steps = self.pick((1, 1), (1, 1), (2, 1), (2, 3)) if dilates else (1, 1)
        reach = [(k - 1) * d for k, d in zip(extent, steps, strict=True)]
        same = same or any(r >= n for r, n in zip(reach, sides, strict=True))
        axes = zip(sides, reach, strides, strict=True)
        fields = {"padding": int(not same), "strideH": strides[0], "strideW": strides[1]}
        fields |= {"dilationHFactor": steps[0], "dilationWFactor": steps[1]}
        fields |= {"fusedActivationFunction": self.pick(0, 1, 1, 2, 3)}
        return extent, [-(-(n - r * (not same)) // s) for n, r, s in axes], fields

    def conv(self, data):
        (batch, *_, depth), (extent, sides, fields) = self.net.shape(data), self.window(data)
        groups = 2 if depth % 2 == 0 and self.pick(1, 0, 0, 0) else 1
        channels = groups * self.pick(*_DEPTHS)
        inputs, spread = self.weighted(data, [channels, *extent, depth // groups], 0)
        result = self.made([batch, *sides, channels], spread, fields["fusedActivationFunction"])
        return self.net.op("CONV_2D", [data, *inputs], [result], options("Conv2D", **fields))

    def depthwise(self, data):
        (batch, *_, depth), (extent, sides, fields) = self.net.shape(data), self.window(data)
        times = self.pick(1, 1, 1, 2, 3) if depth < 20 else 1
        inputs, spread = self.weighted(data, [1, *extent, depth * times], 3)
        result = self.made([batch, *sides, depth * times], spread)
        settings = options("DepthwiseConv2D", depthMultiplier=times, **fields)
        return self.net.op("DEPTHWISE_CONV_2D", [data, *inputs], [result], settings)

    def transposed(self, data):
        batch, *sides, depth = self.net.shape(data)
        if math.prod(sides) > 100:
            return self.pool(data)
        size, stride, same = self.pick(1, 2, 3, 4), self.pick(1, 2, 2, 3), self.pick(0, 1)
        shape = [batch, *(n * stride if same else (n - 1) * stride + size for n in sides)]
        shape.append(self.pick(*_DEPTHS))
        (weights, bias), spread = self.weighted(data, [shape[3], size, size, depth], 0, True, False)
        settings = options("TransposeConv", padding=1 - same, strideH=stride, strideW=stride)
        inputs = [self.net.integers(shape), weights, data, bias]
        return self.net.op("TRANSPOSE_CONV", inputs, [self.made(shape, spread / 2)], settings)

    def dense(self, data):
        """Over the last axis, or else over all but the first."""
        shape = self.net.shape(data)
        rows = shape[:-1] if self.pick(0, 1) and math.prod(shape) > 200 else shape[:1]
        channels, per_channel = self.pick(*_DEPTHS, 70), self.pick(0, 1)
        sizes = [channels, math.prod(shape) // math.prod(rows)]
        inputs, spread = self.weighted(data, sizes, 0, per_channel, not per_channel)
        fused = self.pick(0, 1)
        settings = options(
            "FullyConnected", keepNumDims=len(rows) > 1, fusedActivationFunction=fused
        )
        result = self.made([*rows, channels], spread, fused)
        result = self.net.op("FULLY_CONNECTED", [data, *inputs], [result], settings)
        return result if len(rows) > 1 else self.net.reshape(result, [*rows, 1, 1, channels])

    def pool(self, data):
        (batch, *_, depth), (extent, sides, fields) = self.net.shape(data), self.window(data, False)
        settings = options("Pool2D", filterHeight=extent[0], filterWidth=extent[1], **fields)
        result = self.net.like(data, [batch, *sides, depth])
        return self.net.op(self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), [data], [result], settings)

    def arithmetic(self, data):
        shape, name = self.net.shape(data), self.pick("ADD", "ADD", "SUB", "MUL")
        other = self.pick(self.function, self.function, self.reduction, None, None)
        other = other(data) if other else self.constant(self.pick(shape[3:], [1], shape[1:]))
        spreads = self.spread(data), self.spread(other)
        fused = self.pick(0, 0, 1, 3)
        result = self.made(shape, math.prod(spreads) if name == "MUL" else max(spreads), fused)
        settings = options(name.title(), fusedActivationFunction=fused)
        return self.net.op(name, self.pick([data, other], [other, data]), [result], settings)

    def extremum(self, data):
        other = self.net.like(data, [*self.net.shape(data)[:3], 1])
        inputs = [data, *map(self.net.integers, ([0] * 4, self.net.shape(other)))]
        inputs = [data, self.net.op("SLICE", inputs, [other])]
        return self.net.op(self.pick("MAXIMUM", "MINIMUM"), inputs, [self.net.like(data)])

    def function(self, data):
        names = ["RELU", "LEAKY_RELU", "ABS", "QUANTIZE", "PRELU", "LOGISTIC", "TANH", "RELU6"]
        name = self.pick(*names, *(() if self.is_wide else ("HARD_SWISH", "ELU")))
        if name in ("LOGISTIC", "TANH"):
            return self.net.squash(name, data)
        shape = self.net.shape(data)
        result = self.net.like(data) if name == "RELU6" else self.made(shape, self.spread(data))
        settings = options("LeakyRelu", alpha=self.pick(0.1, 1.3)) if "LEAKY" in name else None
        slopes = [self.constant(self.pick(shape[3:], shape[1:]), "int8")] if name == "PRELU" else []
        return self.net.op(name, [data, *slopes], [result], settings)

    def softmax(self, data):
        if self.is_wide or self.pick(0, 1):
            return self.net.squash("SOFTMAX", data)
        if self.pick(1, 0, 0):
            wide = self.net.tensor(self.net.shape(data), "int16", [2**-16], -32768)
            self.net.op("SOFTMAX", [data], [wide], options("Softmax", beta=0.7))
            return self.net.op("QUANTIZE", [wide], [self.made(self.net.shape(data), 0.2)])
        result = self.net.tensor(self.net.shape(data), scales=[1 / 16], zero=127)
        return self.net.op("LOG_SOFTMAX", [data], [result])

    def reduction(self, data):
        axes, name = self.pick([1, 2], [1, 2], [3], [1], [1, 3]), self.pick("MEAN", "MEAN", "SUM")
        shape = [1 if axis in axes else n for axis, n in enumerate(self.net.shape(data))]
        count = math.prod(self.net.shape(data)) / math.prod(shape)
        result = self.made(shape, self.spread(data) * (count if name == "SUM" else 0.6))
        inputs = [data, self.net.integers(axes)]
        return self.net.op(name, inputs, [result], options("Reducer", keepDims=True))

    def resize(self, data, sides=None):
        batch, *_, depth = self.net.shape(data)
        sides = sides or [self.pick(1, 4, 7, 12), self.pick(3, 8, 13)]
        is_nearest = self.pick(0, 1)
        table = "ResizeNearestNeighbor" if is_nearest or self.is_wide else "ResizeBilinear"
        fields = self.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
        name = "RESIZE_BILINEAR" if "Bil" in table else "RESIZE_NEAREST_NEIGHBOR"
        inputs, result = (
            [data, self.net.integers(sides)],
            self.net.like(data, [batch, *sides, depth]),
        )
        return self.net.op(name, inputs, [result], options(table, **fields))

    def movement(self, data):
        net, shape, way = self.net, np.array(self.net.shape(data)), self.pick(*range(5))
        if way == 0:
            perm = [0, *self.chance.sample([1, 2, 3], 3)]
            return net.op("TRANSPOSE", [data, net.integers(perm)], [net.like(data, [*shape[perm]])])
        if way == 1:
            pads = net.random.integers(0, 3, (4, 2)) * [[0], [1], [1], [self.pick(0, 1)]]
            result = net.like(data, [*(shape + pads.sum(1))])
            return net.op("PAD", [data, net.integers(pads)], [result])
        if way == 2:
            starts, steps = shape // 3, np.array([1, 2, 1, self.pick(1, 2)])
            inputs = [data, *map(net.integers, (starts, shape, steps))]
            result = net.like(data, [*-((starts - shape) // steps)])
            return net.op("STRIDED_SLICE", inputs, [result], options("StridedSlice"))
        axis, parts = self.pick(1, 2, 3), [data, self.extremum(data)]
        if way == 3 and shape[axis] % 2 == 0:
            shape[axis] //= 2
            parts = [net.like(data, [*shape]) for _ in range(2)]
            net.op("SPLIT", [net.integers(axis), data], parts, options("Split", numSplits=2))
        shape[axis] *= 2
        settings = options("Concatenation", axis=axis)
        return net.op("CONCATENATION", parts[::-1], [net.like(data, [*shape])], settings)

    def converted(self, data, dtype, is_input):
        zero = 128 + self.net.graph.tensors[data].quantization.zeroPoint[0]
        other = self.net.tensor(self.net.shape(data), dtype, [self.net.scale(data)], zero)
        name = "DEQUANTIZE" if dtype == "float32" and not is_input else "QUANTIZE"
        self.net.op(name, *([[other], [data]] if is_input else [[data], [other]]))
        return other

    def file(self):
        """Every tensor along the way is an output, so that no later op hides an error."""
        shape = [self.pick(1, 1, 1, 2), self.pick(1, 7, 12), self.pick(5, 9), self.pick(*_DEPTHS)]
        data = self.made(shape, self.pick(0.3, 2, 5))
        ends = self.pick("", "", "float32", "" if self.is_wide else "uint8")
        self.net.graph.inputs = [self.converted(data, ends, True) if ends else data]
        blocks = [self.conv, self.depthwise, self.arithmetic, self.function, self.movement] * 2
        blocks += [
            self.dense,
            self.pool,
            self.transposed,
            self.softmax,
            self.reduction,
            self.resize,
        ]
        outputs = []
        for _ in range(self.chance.randint(2, 6)):
            outputs.append(data := self.pick(*blocks)(data))
        self.net.graph.outputs = outputs + ([self.converted(data, ends, False)] if ends else [])
        return serialize(self.net.model)


def file(seed):
    """Every fourth has 16-bit activations."""
    return Generator(seed).file()


def random_inputs(tensors, count=3):
    """For each (shape, dtype): noise over all codes, and then around the middle."""
    random, stacks = np.random.default_rng(0), []
    for shape, dtype in tensors:
        if dtype == "float32":
            stacks.append(random.normal(0, 3, (count, *shape)).astype(dtype))
            continue
        limits = np.iinfo(dtype)
        codes = random.integers(limits.min, limits.max + 1, (count, *shape))
        middle = (limits.min + limits.max + 1) // 2
        codes[1:] = (codes[1:] - middle) // 2 + middle
        stacks.append(codes.astype(dtype))
    return stacks
