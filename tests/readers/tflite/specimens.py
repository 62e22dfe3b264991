"""One small model per operator that the random networks leave out.

Each builder takes a Net and a [1, 4, 4, 8] activation, and returns its result.
"""

import numpy as np

from tests.readers.tflite.building import Net, options

SHAPE = [1, 4, 4, 8]
REPEATS = 6  # so that a few bytes missed per op outgrow the room left for alignment


def plain(name, table=None, operands=1, constants=(), shape=None, dtype=None, **fields):
    def build(net, data):
        inputs = [data] * operands + [net.integers(values) for values in constants]
        result = net.tensor(shape or SHAPE, dtype, scales=()) if dtype else net.like(data, shape)
        return net.op(name, inputs, [result], options(table, **fields) if table else None)

    return build


def split(net, data):
    halves = [net.like(data, [1, 4, 4, 4]) for _ in range(2)]
    return net.op("SPLIT", [net.integers(3), data], halves, options("Split", numSplits=2))


def matmul(net, data):
    other = net.tensor([1, 4, 8, 24], data=np.ones(768, net.dtype))
    return net.op(
        "BATCH_MATMUL", [data, other], [net.tensor([1, 4, 4, 24])], options("BatchMatMul")
    )


def attention(net, data):
    settings = options("BatchMatMul", adjY=True)
    return net.op("BATCH_MATMUL", [data, data], [net.tensor([1, 4, 4, 4])], settings)


def lstm(net, data, steps=16):
    cells, width = 20, 128 // steps
    inputs = [net.reshape(data, [1, steps, width])]
    inputs += [net.kernel([cells, n], per_channel=False) for n in [width] * 4 + [cells] * 4]
    inputs += [-1] * 3 + [net.bias(data, inputs[1], cells) for _ in range(4)] + [-1] * 2
    cell_type = "int16" if net.dtype == "int8" else None
    inputs += [net.state([1, cells]), net.state([1, cells], cell_type)] + [-1] * 4
    settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=4)
    result = net.tensor([1, steps, cells])
    return net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result], settings)


def svdf(net, data):
    kernels = [net.kernel(shape, per_channel=False) for shape in ([40, 128], [40, 6])]
    inputs = [net.reshape(data, [1, 128]), *kernels, net.bias(data, kernels[1], 20)]
    inputs.append(net.state([1, 240]))
    return net.op("SVDF", inputs, [net.tensor([1, 20])], options("SVDF", rank=2))


def variable(net, data):
    handle = net.tensor([], "resource", scales=())
    net.op("VAR_HANDLE", [], [handle], options("VarHandle", sharedName=f"memory{handle}"))
    net.op("ASSIGN_VARIABLE", [handle, data], [])
    return net.op("READ_VARIABLE", [handle], [net.like(data)])


def branch(net, data):
    main, first = net.graph, len(net.model.subgraphs)
    for _ in range(2):
        net.subgraph()
        net.graph.outputs = [net.conv(net.input(SHAPE), 8)]
    net.graph = main
    flag = net.tensor([1], "bool", data=np.ones(1, bool))
    settings = options("If", thenSubgraphIndex=first, elseSubgraphIndex=first + 1)
    return net.op("IF", [flag, data], [net.like(data)], settings)


def requantize(net, data):
    real = net.op("DEQUANTIZE", [data], [net.tensor(SHAPE, "float32")])
    return net.op("QUANTIZE", [real], [net.like(data)])


_PADS = [[0, 0], [1, 1], [1, 1], [0, 0]]
_UNARY = "ABS NEG EXP LOG SQRT RSQRT SIN COS FLOOR CEIL ROUND SQUARE ELU ZEROS_LIKE LOG_SOFTMAX"
_BINARY = "MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU ADD_N"

FLOAT = {
    **{name: plain(name) for name in _UNARY.split()},
    "DIV": plain("DIV", "Div", 2),
    "CAST": plain("CAST", dtype="int32"),
    "CUMSUM": plain("CUMSUM", "Cumsum", constants=[3]),
    "L2_NORMALIZATION": plain("L2_NORMALIZATION", "L2Norm"),
}
BOTH = {
    **{name: plain(name, operands=2) for name in _BINARY.split()},
    **{
        name: plain(name, "Reducer", constants=[[1, 2]], shape=[1, 8])
        for name in ("SUM", "REDUCE_MAX", "REDUCE_MIN")
    },
    "LESS": plain("LESS", operands=2, dtype="bool"),
    "ARG_MAX": plain("ARG_MAX", "ArgMax", 1, [3], [1, 4, 4], "int32", outputType=2),
    "SHAPE": plain("SHAPE", "Shape", shape=[4], dtype="int32"),
    "TRANSPOSE": plain("TRANSPOSE", constants=[[0, 2, 1, 3]]),
    "SLICE": plain("SLICE", constants=[[0] * 4, [1, 2, 2, 8]], shape=[1, 2, 2, 8]),
    "STRIDED_SLICE": plain("STRIDED_SLICE", "StridedSlice", 1, [[0] * 4, SHAPE, [1] * 4]),
    "MIRROR_PAD": plain("MIRROR_PAD", "MirrorPad", constants=[_PADS], shape=[1, 6, 6, 8]),
    "SQUEEZE": plain("SQUEEZE", "Squeeze", shape=[4, 4, 8]),
    "EXPAND_DIMS": plain("EXPAND_DIMS", constants=[0], shape=[1, *SHAPE]),
    "PACK": plain("PACK", "Pack", 2, shape=[2, *SHAPE], valuesCount=2),
    "GATHER": plain("GATHER", "Gather", constants=[[0, 1]], shape=[1, 2, 4, 8], axis=1),
    "DEPTH_TO_SPACE": plain("DEPTH_TO_SPACE", "DepthToSpace", shape=[1, 8, 8, 2], blockSize=2),
    "RESIZE_BILINEAR": plain("RESIZE_BILINEAR", "ResizeBilinear", 1, [[8, 8]], [1, 8, 8, 8]),
    **{build.__name__: build for build in (split, matmul, attention, lstm, svdf, variable, branch)},
}
SPECIMENS = {
    **{f"{name}-float32": (build, "float32") for name, build in (FLOAT | BOTH).items()},
    **{f"{name}-int8": (build, "int8") for name, build in BOTH.items()},
    "wide_conv-int8": (lambda net, data: net.conv(data, 600, size=1, stride=4), "int8"),
    "requantize-int8": (requantize, "int8"),
}


def specimen(name, path):
    build, dtype = SPECIMENS[name]
    net = Net(dtype)
    data = net.input(SHAPE)
    results = [build(net, data) for _ in range(REPEATS)]
    return net.save(path, results[-1])
