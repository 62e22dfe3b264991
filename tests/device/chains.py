"""Random networks whose inner tensors are no outputs, so that they can run row by row."""

from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from tests.device import generated, rewidening
from tests.readers.tflite.building import options, serialize


class Generator(generated.Generator):
    def residual(self, data):
        """A branch that keeps the shape and lags by some rows, added to what it began with."""
        branch, shape = data, self.net.shape(data)
        for _ in range(self.pick(1, 2)):
            size = self.pick(1, 3, 5)
            inputs, spread = self.weighted(branch, [shape[3], size, size, shape[3]], 0)
            settings = options("Conv2D", strideH=1, strideW=1)
            branch = self.net.op("CONV_2D", [branch, *inputs], [self.made(shape, spread)], settings)
        result = self.made(shape, self.spread(data) + self.spread(branch))
        return self.net.op(
            "ADD", self.pick([data, branch], [branch, data]), [result], options("Add")
        )

    def joined(self, data):
        """Two or three branches, side by side or along the channels."""
        shape, axis = self.net.shape(data), self.pick(3, 3, 3, 2)
        parts = [
            data,
            *(self.net.op("RELU6", [data], [self.net.like(data)]) for _ in range(self.pick(1, 2))),
        ]
        settings = options("Pool2D", filterHeight=3, filterWidth=3, strideH=1, strideW=1)
        parts[1] = self.net.op("MAX_POOL_2D", [parts[1]], [self.net.like(data)], settings)
        shape = [n * len(parts) if at == axis else n for at, n in enumerate(shape)]
        return self.net.op(
            "CONCATENATION",
            parts[::-1],
            [self.net.like(data, shape)],
            options("Concatenation", axis=axis),
        )

    def enlarged(self, data):
        return self.resize(data, [self.pick(12, 18, 32), self.pick(9, 16)])

    def shuffled(self, data):
        """The channels, by way of a fifth axis: dealt out, or every other one."""
        net, (*sides, depth) = self.net, self.net.shape(data)
        if depth % 2:
            return self.resize(data)
        split = net.reshape(data, [*sides, depth // 2, 2])
        if self.pick(0, 1):
            result = net.like(data, [*sides, 2, depth // 2])
            net.op("TRANSPOSE", [split, net.integers([0, 1, 2, 4, 3])], [result])
            return net.reshape(result, [*sides, depth])
        shape = [*sides, depth // 2, 1]
        inputs = [split, net.integers([0, 0, 0, 0, 1]), net.integers(shape)]
        return net.reshape(net.op("SLICE", inputs, [net.like(data, shape)]), shape[:4])

    def heads(self, data):
        """As a detector ends: the results of some branches, flattened, one after another."""
        net, depth = self.net, self.pick(3, 16, 32)
        parts = []
        for _ in range(self.pick(2, 3)):
            inputs, spread = self.weighted(data, [depth, 1, 1, net.shape(data)[3]], 0)
            shape = [*net.shape(data)[:3], depth]
            made = net.like(parts[0], shape) if parts else self.made(shape, spread)
            net.op("CONV_2D", [data, *inputs], [made], options("Conv2D", strideH=1, strideW=1))
            parts.append(net.reshape(made, [1, shape[1] * shape[2], depth]))
        while parts[1:]:
            count = self.pick(2, len(parts))
            result = net.like(parts[0], [1, sum(net.shape(x)[1] for x in parts[:count]), depth])
            net.op("CONCATENATION", parts[:count], [result], options("Concatenation", axis=1))
            parts = [*parts[count:], result]
        return parts[0]

    def global_pool(self, data):
        _, height, width, depth = self.net.shape(data)
        settings = options(
            "Pool2D", filterHeight=height, filterWidth=width, strideH=1, strideW=1, padding=1
        )
        return self.net.op(
            "AVERAGE_POOL_2D", [data], [self.net.like(data, [1, 1, 1, depth])], settings
        )

    def sides(self):
        return self.pick(9, 16, 23), self.pick(5, 8, 12)

    def file(self):
        data = self.made([1, *self.sides(), self.pick(1, 3, 4, 8)], 2)
        self.net.graph.inputs, outputs = [data], []
        blocks = [self.conv, self.depthwise] * 3 + [self.residual, self.arithmetic] * 2
        blocks += [
            self.pool,
            self.function,
            self.movement,
            self.joined,
            self.enlarged,
            self.shuffled,
        ]
        for _ in range(self.chance.randint(3, 8)):
            outputs += [data] * (self.chance.random() < 0.05 and data != self.net.graph.inputs[0])
            data = self.pick(*blocks)(data)
        end = self.pick(self.global_pool, self.reduction, self.conv, self.heads)
        self.net.graph.outputs = [*outputs, end(data)]
        return serialize(self.net.model)


def file(seed):
    return Generator(seed).file()


def program(seed):
    """Every fourth has 16-bit activations, and half have widths that only our C has."""
    return rewidening.program(seed, file) if seed % 4 < 2 else load(ModelFile(file(seed)))[0]
