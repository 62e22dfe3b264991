"""Random files with the ops of attention, norms and blocks, and programs of our C's own kernels."""

import math

import numpy as np

from mpplanner.device.ops.gathering import Embedding, Take
from mpplanner.device.ops.matmul import MatMul
from mpplanner.device.ops.normalization import Normalize
from mpplanner.device.ops.pointwise import Pointwise, known_functions
from mpplanner.device.ops.rescaling import Cast
from mpplanner.device.program import BoundProgram, Operator, Port
from mpplanner.device.tensors import BoundTensor
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.graph.layout import natural
from mpplanner.graph.model import Node
from tests.device.generated import Generator
from tests.readers.tflite.building import options, serialize


class RarerGenerator(Generator):
    def matmul(self, data):
        *stack, rows, depth = self.net.shape(data)
        turns = {"adjX": self.pick(0, 0, 1), "adjY": self.pick(0, 1)}
        rows, depth = (depth, rows) if turns["adjX"] else (rows, depth)
        columns = self.pick(1, 3, 8, 13)
        sides = [columns, depth] if turns["adjY"] else [depth, columns]
        other = self.made([*self.pick(stack, stack, [1, 1]), *sides], 1)
        self.net.graph.inputs.append(other)
        result = self.made([*stack, rows, columns], 3 * self.spread(data) * depth**0.5)
        return self.net.op("BATCH_MATMUL", [data, other], [result], options("BatchMatMul", **turns))

    def variance(self, data):
        """As a converter writes a layer norm."""
        shape, spread = self.net.shape(data), self.spread(data)
        squares = self.made(shape, 4 * spread**2)
        self.net.op("SQUARED_DIFFERENCE", [data, self.reduction(data)], [squares])
        if self.is_wide:
            return squares
        sizes = self.net.tensor(shape, scales=[self.net.scale(squares)], zero=-128)
        self.net.op("QUANTIZE", [squares], [sizes])
        return self.net.op("RSQRT", [sizes], [self.made(shape, 1 / spread)])

    def in_float(self, data):
        net, shape = self.net, self.net.shape(data)

        def real(name, inputs, settings=None, made=shape):
            return net.op(name, inputs, [net.tensor(made, "float32")], settings)

        axes = self.pick([3], [1, 2], [1, 3])
        kept = [1 if axis in axes else n for axis, n in enumerate(shape)]
        x = real("DEQUANTIZE", [data])
        for _ in range(self.pick(1, 2, 3)):
            name = self.pick("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
            other = real(name, [x, net.integers(axes)], options("Reducer", keepDims=True), kept)
            name = self.pick("Add", "Sub", "Sub", "Maximum", "Minimum")
            settings = (
                options(name, fusedActivationFunction=self.pick(0, 3)) if name < "B" else None
            )
            x = real(name.upper(), [x, other], settings)
        sizes = self.pick(("SQUARE", [x]), ("MUL", [x, x], options("Mul")))
        sizes = real("ADD", [real(*sizes), net.tensor([1], "float32", data=np.float32([0.3]))])
        if self.pick(0, 1):
            x = real("DIV", [real("NEG", [x]), real("SQRT", [sizes])], options("Div"))
        else:
            x = real("MUL", [x, real("RSQRT", [sizes])], options("Mul"))
        return net.op("QUANTIZE", [x], [self.made(shape, 0.4)])

    def blocks(self, data):
        net, (batch, height, width, depth) = self.net, self.net.shape(data)
        pads = [[1, (height + 1) % 2], [0, -width % 3]]
        shape = [6 * batch, (height + 2) // 2, math.ceil(width / 3), depth]
        padded = net.like(data, [batch, 2 * shape[1], 3 * shape[2], depth])
        net.op("PAD", [data, net.integers([[0, 0], *pads, [0, 0]])], [padded])
        settings = [net.integers([2, 3]), net.integers([[0, 0], [0, 0]])]
        split = net.op("SPACE_TO_BATCH_ND", [padded, *settings], [net.like(data, shape)])
        shape = [batch, 2 * shape[1], 2 * (3 * shape[2] // 2), depth]
        crops = net.integers([[0, 0], [3 * math.ceil(width / 3) % 2, 0]])
        data = net.op("BATCH_TO_SPACE_ND", [split, settings[0], crops], [net.like(data, shape)])
        deep = net.like(data, [batch, shape[1] // 2, shape[2] // 2, 4 * depth])
        net.op("SPACE_TO_DEPTH", [data], [deep], options("SpaceToDepth", blockSize=2))
        self.net.graph.outputs += [split, deep]
        return net.op(
            "DEPTH_TO_SPACE", [deep], [net.like(data)], options("DepthToSpace", blockSize=2)
        )

    def chosen(self, data):
        net, shape, axis = self.net, self.net.shape(data), self.pick(1, 2, 3)
        way = self.pick(0, 1, 2, 3) if not self.is_wide else 0
        if way == 0:
            return net.op("REVERSE_V2", [data, net.integers([axis])], [net.like(data)])
        if way == 1:
            pads = np.minimum(net.random.integers(0, 3, (4, 2)), np.array(shape)[:, None] - 1)
            result = net.like(data, [*(shape + pads.sum(1))])
            settings = options("MirrorPad", mode=self.pick(0, 1))
            return net.op("MIRROR_PAD", [data, net.integers(pads)], [result], settings)
        if way == 2:
            inputs, shape[axis] = [data, net.integers([axis])], 1
            settings = options("Reducer", keepDims=True)
            return net.op("REDUCE_MIN", inputs, [net.like(data, shape)], settings)
        inputs, shape[axis] = [data, net.integers(net.random.integers(0, shape[axis], 7))], 7
        return net.op("GATHER", inputs, [net.like(data, shape)], options("Gather", axis=axis))

    def unit_rows(self, data):
        result = self.net.tensor(self.net.shape(data), scales=[1 / 128])
        return self.net.op("L2_NORMALIZATION", [data], [result], options("L2Norm"))

    def file(self):
        shape = [self.pick(1, 1, 2), self.pick(2, 7), self.pick(5, 9), self.pick(1, 3, 8, 19, 34)]
        self.net.graph.inputs = [data := self.made(shape, self.pick(0.3, 2, 5))]
        blocks = [self.matmul, self.variance, self.in_float, self.chosen]
        for block in self.chance.sample(
            blocks + [self.blocks, self.unit_rows] * (not self.is_wide), 3
        ):
            made = block(data)
            self.net.graph.outputs.append(made)
        return serialize(self.net.model)


def file(seed):
    """Every fourth has 16-bit activations."""
    return RarerGenerator(seed).file()


def own_kernel(seed):
    """One operator that no file has, at any widths."""
    random = np.random.default_rng(seed)

    def coded(shape, spread, widths=(4, 8, 8, 16)):
        bits = int(random.choice(widths))
        zero_point = int(random.integers(-3, 4)) * (bits < 16)
        scales = np.float32([6 * spread / 2**bits])
        return BoundTensor(shape, f"int{max(bits, 8)}", bits, scales, zero_point)

    def floats(values):
        return BoundTensor(values.shape, "float32", 32, codes=values.astype(np.float32))

    first, second, third, last = (int(random.choice(x)) for x in ([1, 6], [1, 9], [1, 4], [2, 40]))
    shape, kind = (first, second, third, last), seed % 5
    if kind == 0:
        op = Normalize(shape, float(random.choice([0, 1e-5, 3])), bool(seed % 2))
        inputs = [coded(shape, 1), *map(floats, random.normal(size=(2, third, last)))]
        output = coded(shape, 2, (8, 16))
    elif kind == 1:
        bits, rows = int(random.integers(2, 9)), 7 + second
        codes = random.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (rows, last)).astype(np.int8)
        scales = np.float32(random.uniform(0.1, 4, rows) / 2**bits)
        table = BoundTensor(codes.shape, "int8", bits, scales, 0, codes, 0)
        op, inputs = Embedding(), [BoundTensor((first * third,), "int32", 32), table]
        output = coded((first * third, last), 0.7, (8, 16))
    elif kind == 2:
        op = MatMul(last)
        inputs = [coded((first, n, last), 1, (8, 16)) for n in (second, third)]
        output = coded((first, second, third), last**0.5, (8, 16))
    elif kind == 3:
        op = Pointwise(known_functions()[str(random.choice(["sqrt", "log", "rsqrt"]))])
        inputs, output = [coded(shape, 1, (16,))], coded(shape, 1, (8, 16))
    else:
        data, axis = coded(shape, 1, (8, 16)), int(random.integers(4))
        codes = random.integers(0, shape[axis], 6).astype(np.int32)
        op, inputs = Take(axis), [data, BoundTensor((6,), "int32", 32, codes=codes)]
        output = BoundTensor(
            (*shape[:axis], 6, *shape[axis + 1 :]), *list(vars(data).values())[1:5]
        )
    if seed % 20 == 19:
        op, inputs, output = (
            Cast(),
            [BoundTensor(shape, "float32", 32)],
            BoundTensor(shape, "int32", 32),
        )
    tensors = {f"x{at}": x for at, x in enumerate(inputs)}
    operator = Operator("op", op, tuple(tensors), "y", Node("op", "unknown", (), ()))
    given = tuple(Port(n, n, natural(len(x.shape))) for n, x in tensors.items() if x.codes is None)
    made = Port("y", "y", natural(len(output.shape)))
    return BoundProgram(tensors | {"y": output}, (operator,), given, (made,))


def program(seed):
    return own_kernel(seed // 2) if seed % 2 else load(ModelFile(file(seed // 2)))[0]
