"""Builds .tflite files with the runtime's own schema classes, independently of mpplanner."""

import math

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as fb


def options(table, **fields):
    made = getattr(fb, f"{table}OptionsT")()
    vars(made).update(fields)
    return made


class Net:
    """A model under construction. Tensors are indices; `dtype` is that of the activations."""

    def __init__(self, dtype="int8", seed=0):
        self.dtype, self.random = dtype, np.random.default_rng(seed)
        self.model = fb.ModelT()
        self.model.version, self.model.buffers = 3, [fb.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.subgraph()

    def subgraph(self):
        """Start another subgraph, and build in it from now on."""
        self.graph = fb.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.graph.outputs = []
        self.model.subgraphs.append(self.graph)

    def shape(self, tensor):
        return list(self.graph.tensors[tensor].shape)

    def scale(self, tensor):
        quantization = self.graph.tensors[tensor].quantization
        return quantization.scale[0] if quantization else 1.0

    def tensor(self, shape, dtype=None, scales=(1 / 16,), zero=0, data=None, axis=0):
        entry, dtype = fb.TensorT(), dtype or self.dtype
        entry.name = f"t{len(self.graph.tensors)}"
        entry.shape, entry.type = list(shape), getattr(fb.TensorType, dtype.upper())
        if scales and "int" in dtype:
            entry.quantization = fb.QuantizationParametersT()
            entry.quantization.scale = list(scales)
            entry.quantization.zeroPoint = [zero] * len(scales)
            entry.quantization.quantizedDimension = axis
        if data is not None:
            entry.buffer = self._buffer(data)
        self.graph.tensors.append(entry)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype=None):
        self.graph.inputs.append(self.tensor(shape, dtype))
        return self.graph.inputs[-1]

    def state(self, shape, dtype=None):
        index = self.tensor(shape, dtype)
        self.graph.tensors[index].isVariable = True
        return index

    def integers(self, values):
        values = np.array(values, np.int32)
        return self.tensor(values.shape, "int32", scales=(), data=values)

    def like(self, tensor, shape=None):
        """A new activation with another's scale and zero point."""
        index = self.tensor(shape or self.shape(tensor))
        self.graph.tensors[index].quantization = self.graph.tensors[tensor].quantization
        return index

    def kernel(self, shape, axis=0, per_channel=True, bits=8, zeros=0.0, top=None):
        """Bell-shaped values that reach `top`, of which a share `zeros` is pruned."""
        values = self.random.normal(size=shape) * (self.random.random(shape) >= zeros)
        if self.dtype == "float32":
            return self.tensor(shape, data=(values / 8).astype(np.float32))
        top = top or 2 ** (bits - 1) - 1
        codes = np.clip(np.round(values * top / 3), -top, top).astype(np.int8).ravel()
        if bits == 4:
            nibbles = np.resize(codes, codes.size + codes.size % 2).view(np.uint8) & 15
            codes = nibbles[::2] | nibbles[1::2] << 4
        scales = self.random.uniform(1e-3, 2e-3, shape[axis] if per_channel else 1).tolist()
        return self.tensor(shape, f"int{bits}", scales, data=codes, axis=axis)

    def bias(self, data, kernel, channels):
        dtype = {"int8": "int32", "int16": "int64", "float32": "float32"}[self.dtype]
        quantization = self.graph.tensors[kernel].quantization
        scales = [self.scale(data) * each for each in quantization.scale] if quantization else ()
        values = self.random.integers(-99, 99, channels).astype(dtype)
        return self.tensor([channels], dtype, scales, data=values)

    def op(self, name, inputs, outputs, settings=None):
        number = getattr(fb.BuiltinOperator, name)
        known = [code.builtinCode for code in self.model.operatorCodes]
        if number not in known:
            code = fb.OperatorCodeT()
            code.builtinCode, code.deprecatedBuiltinCode = number, min(number, 127)
            self.model.operatorCodes.append(code)
        operator = fb.OperatorT()
        operator.opcodeIndex = [*known, number].index(number)
        operator.inputs, operator.outputs = list(inputs), list(outputs)
        if settings:
            operator.builtinOptions = settings
            operator.builtinOptionsType = getattr(fb.BuiltinOptions, type(settings).__name__[:-1])
        self.graph.operators.append(operator)
        return outputs[0] if outputs else None

    def custom(self, name, inputs, outputs, **fields):
        """A model's custom operators must all have one name."""
        self.op("CUSTOM", inputs, outputs)
        operator = self.graph.operators[-1]
        self.model.operatorCodes[operator.opcodeIndex].customCode = name
        operator.customOptions = list(flexbuffers.Dumps(fields))
        return outputs[0]

    def conv(self, data, channels, size=3, stride=1, depthwise=False, biased=True, **kernel):
        _, height, width, depth = self.shape(data)
        shape = [1, size, size, channels] if depthwise else [channels, size, size, depth]
        weights = self.kernel(shape, 3 if depthwise else 0, **kernel)
        bias = [self.bias(data, weights, channels)] if biased else []
        result = self.tensor([1, math.ceil(height / stride), math.ceil(width / stride), channels])
        fields = {"strideW": stride, "strideH": stride, "fusedActivationFunction": 1}
        if depthwise:
            settings = options("DepthwiseConv2D", depthMultiplier=channels // depth, **fields)
            return self.op("DEPTHWISE_CONV_2D", [data, weights, *bias], [result], settings)
        return self.op("CONV_2D", [data, weights, *bias], [result], options("Conv2D", **fields))

    def upconv(self, data, channels, size=3):
        _, height, width, depth = self.shape(data)
        shape = [1, 2 * height, 2 * width, channels]
        weights = self.kernel([channels, size, size, depth])
        inputs = [self.integers(shape), weights, data, self.bias(data, weights, channels)]
        settings = options("TransposeConv", strideW=2, strideH=2)
        return self.op("TRANSPOSE_CONV", inputs, [self.tensor(shape)], settings)

    def dense(self, data, channels, **kernel):
        *rows, depth = self.shape(data)
        weights = self.kernel([channels, depth], **kernel)
        inputs = [data, weights, self.bias(data, weights, channels)]
        settings = options("FullyConnected", keepNumDims=len(rows) > 1)
        return self.op("FULLY_CONNECTED", inputs, [self.tensor([*rows, channels])], settings)

    def pool(self, name, data, size=2):
        _, height, width, depth = self.shape(data)
        shape = [1, math.ceil(height / size), math.ceil(width / size), depth]
        settings = options(
            "Pool2D", strideW=size, strideH=size, filterWidth=size, filterHeight=size
        )
        return self.op(name, [data], [self.like(data, shape)], settings)

    def binary(self, name, left, right):
        settings = options(name.title()) if name in ("ADD", "SUB", "MUL", "DIV") else None
        return self.op(name, [left, right], [self.like(left)], settings)

    def concat(self, *parts):
        shape = [*self.shape(parts[0])[:-1], sum(self.shape(part)[-1] for part in parts)]
        settings = options("Concatenation", axis=len(shape) - 1)
        return self.op("CONCATENATION", parts, [self.like(parts[0], shape)], settings)

    def reshape(self, data, shape):
        return self.op("RESHAPE", [data, self.integers(shape)], [self.like(data, shape)])

    def reduce(self, name, data):
        result = self.like(data, [1, self.shape(data)[-1]])
        return self.op(name, [data, self.integers([1, 2])], [result], options("Reducer"))

    def squash(self, name, data):
        """Softmax, logistic and tanh, whose output ranges the format fixes."""
        scale, zero = (1 / 128, 0) if name == "TANH" else (1 / 256, -128)
        scale, zero = (2**-15, 0) if self.dtype == "int16" else (scale, zero)
        settings = options("Softmax", beta=1.0) if name == "SOFTMAX" else None
        result = self.tensor(self.shape(data), scales=[scale], zero=zero)
        return self.op(name, [data], [result], settings)

    def offline_plan(self, offsets):
        entry = fb.MetadataT()
        entry.name = "OfflineMemoryAllocation"
        entry.buffer = self._buffer(np.array([1, 0, len(offsets), *offsets], np.int32))
        self.model.metadata = [entry]

    def save(self, path, *outputs):
        self.model.subgraphs[0].outputs = list(outputs)
        path.write_bytes(serialize(self.model))
        return path

    def _buffer(self, data):
        self.model.buffers.append(fb.BufferT())
        self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        return len(self.model.buffers) - 1


def serialize(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
