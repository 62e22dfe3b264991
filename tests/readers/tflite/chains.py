"""Models that repeat one operator, so that a few bytes missed for each add up.

The runtime parses all options into one run of memory. An operator with 4 bytes of them stands
between the repeats, which leaves the most padding before options that are aligned to 8.
"""

import numpy as np

from tests.readers.tflite import specimens
from tests.readers.tflite.building import Net, options
from tests.readers.tflite.specimens import SHAPE, plain

_PADS = [[0, 0], [1, 1], [1, 1], [0, 0]]
_ALL = ("float32", "int8", "int16")


def constant(net, shape, dtype, value=0):
    return net.tensor(shape, dtype, scales=(), data=np.full(shape, value, dtype))


def ones(net, shape):
    return net.tensor(shape, data=np.ones(shape, net.dtype))


def embedding(net, data):
    table = ones(net, [5, 8])
    return net.op("EMBEDDING_LOOKUP", [net.integers([0, 3]), table], [net.like(table, [2, 8])])


def padv2(net, data):
    inputs = [data, net.integers(_PADS), ones(net, [1])]
    return net.op("PADV2", inputs, [net.like(data, [1, 6, 6, 8])])


def unpack(net, data):
    parts = [net.like(data, [1, 4, 4]) for _ in range(8)]
    return net.op("UNPACK", [data], parts, options("Unpack", num=8, axis=3))


def split_v(net, data):
    parts = [net.like(data, [1, 4, 4, n]) for n in (3, 5)]
    inputs = [data, net.integers([3, 5]), net.integers(3)]
    return net.op("SPLIT_V", inputs, parts, options("SplitV", numSplits=2))


def select(net, data):
    return net.op("SELECT_V2", [constant(net, SHAPE, "bool"), data, data], [net.like(data)])


def overwrite(net, data):
    """State as export writes it."""
    state = net.state([1, 4, 4, 8])
    total = net.binary("ADD", state, data)
    net.op("RESHAPE", [total, net.integers(SHAPE)], [state])
    return total


def log_softmax(net, data):
    return net.op("LOG_SOFTMAX", [data], [net.tensor(SHAPE, scales=[1 / 16], zero=127)])


def unit_rows(net, data):
    result = net.tensor(SHAPE, scales=[1 / 128])
    return net.op("L2_NORMALIZATION", [data], [result], options("L2Norm"))


def indices(net, data):
    return net.op("QUANTIZE", [data], [net.tensor(SHAPE, "int32")])


def signal(name, given, made, **fields):
    """Each tensor is a shape and a type."""

    def build(net, data):
        inputs = [constant(net, *each) for each in given]
        outputs = [net.tensor(*each, scales=()) for each in made]
        return net.custom(f"Signal{name}", inputs, outputs, **fields)

    return build


_WINDOW = {"strideW": 2, "strideH": 2, "filterWidth": 2, "filterHeight": 2}
_BLOCKS = [[2, 2], [[0, 0], [0, 0]]]
_ALSO_WIDE = """MAXIMUM SQUARED_DIFFERENCE SUM TRANSPOSE SLICE STRIDED_SLICE PACK
    split matmul attention lstm variable"""
_BY_TYPES = {
    _ALL: {
        **{x: plain(x, x.title(), 2) for x in ("ADD", "SUB", "MUL")},
        **{x: plain(x) for x in ("RELU", "RELU6", "ABS")},
        **{x: lambda net, data, x=x: net.squash(x, data) for x in ("SOFTMAX", "LOGISTIC", "TANH")},
        **{x: lambda net, data, x=x: net.pool(x, data) for x in ("MAX_POOL_2D", "AVERAGE_POOL_2D")},
        **{x.__name__: x for x in (padv2, unpack, split_v, select, overwrite)},
        "LEAKY_RELU": plain("LEAKY_RELU", "LeakyRelu", alpha=0.1),
        "MEAN": plain("MEAN", "Reducer", constants=[[1, 2]], shape=[1, 8]),
        "PAD": plain("PAD", constants=[_PADS], shape=[1, 6, 6, 8]),
        "REVERSE_V2": plain("REVERSE_V2", constants=[[1]]),
        "BROADCAST_TO": plain("BROADCAST_TO", constants=[[2, 4, 4, 8]], shape=[2, 4, 4, 8]),
        "NEAREST": plain(
            "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", 1, [[8, 8]], [1, 8, 8, 8]
        ),
        "CAST": plain("CAST", "Cast", dtype="int32"),
        "reshape": lambda net, data: net.reshape(data, [1, 128]),
        "concat": lambda net, data: net.concat(data, data),
        "concat_10": lambda net, data: net.concat(*[data] * 10),
        "conv": lambda net, data: net.conv(data, 5),
        "depthwise": lambda net, data: net.conv(data, 8, depthwise=True),
        "upconv": lambda net, data: net.upconv(data, 5, size=2),
        "dense": lambda net, data: net.dense(ones(net, [1, 9]), 5, per_channel=False),
    },
    ("float32", "int8"): {
        "embedding": embedding,
        "HARD_SWISH": plain("HARD_SWISH"),
        "GATHER_ND": plain("GATHER_ND", constants=[[[0, 1]]], shape=[1, 4, 8]),
        "SPACE_TO_DEPTH": plain("SPACE_TO_DEPTH", "SpaceToDepth", shape=[1, 2, 2, 32], blockSize=2),
        "SPACE_TO_BATCH_ND": plain("SPACE_TO_BATCH_ND", constants=_BLOCKS, shape=[4, 2, 2, 8]),
    },
    ("float32",): {
        "L2_POOL_2D": plain("L2_POOL_2D", "Pool2D", shape=[1, 2, 2, 8], **_WINDOW),
        "FLOOR_MOD": plain("FLOOR_MOD", operands=2),
    },
    ("int8",): {
        "ELU": plain("ELU"),
        "RSQRT": lambda net, data: net.op("RSQRT", [ones(net, SHAPE)], [net.like(data)]),
        **{x.__name__: x for x in (log_softmax, unit_rows)},
        "CUMSUM": plain("CUMSUM", "Cumsum", constants=[3]),
        "dense_scales": lambda net, data: net.dense(ones(net, [1, 9]), 5),
    },
    ("int8", "int16"): {"indices": indices},
    ("int16",): {
        **{name: specimens.BOTH[name] for name in _ALSO_WIDE.split()},
        "requantize": specimens.requantize,
    },
}

_FLAG, _SHORT, _LONG = ([], "bool"), ([40], "int16"), ([40], "uint32")
_NOISE = """alternate_one_minus_smoothing alternate_smoothing clamping min_signal_remaining
    one_minus_smoothing smoothing smoothing_bits spectral_subtraction_bits"""
_FFT_TYPES = {"float32": 0, "int32": 2, "int16": 7}
SIGNALS = {
    "Window": signal("Window", [_SHORT, _SHORT], [_SHORT], shift=12),
    "Energy": signal("Energy", [([80], "int16")], [_LONG], end_index=40, start_index=0),
    "FftAutoScale": signal("FftAutoScale", [_SHORT], [_SHORT, ([], "int32")]),
    "FilterBank": signal(
        "FilterBank", [_LONG, *[([41], "int16")] * 5], [([40], "uint64")], num_channels=40
    ),
    "FilterBankLog": signal(
        "FilterBankLog", [_LONG], [_SHORT], input_correction_bits=3, output_scale=64
    ),
    "FilterBankSquareRoot": signal(
        "FilterBankSquareRoot", [([40], "uint64"), ([], "int32")], [_LONG]
    ),
    "FilterBankSpectralSubtraction": signal(
        "FilterBankSpectralSubtraction",
        [_LONG],
        [_LONG, _LONG],
        num_channels=40,
        **dict.fromkeys(_NOISE.split(), 1),
    ),
    "PCAN": signal("PCAN", [_LONG, _LONG, ([125], "int16")], [_LONG], snr_shift=6),
    "Stacker": signal(
        "Stacker",
        [_SHORT],
        [([120], "int16"), _FLAG],
        num_channels=40,
        stacker_left_context=1,
        stacker_right_context=1,
        stacker_step=1,
    ),
    **{
        f"Framer_{size}_{step}": signal(
            "Framer",
            [([3, step], "int16")],
            [([3, 1, size], "int16"), _FLAG],
            frame_size=size,
            frame_step=step,
            prefill=False,
        )
        for size, step in ((400, 160), (161, 160), (16, 160))
    },
    **{
        f"Delay_{len(x)}": signal("Delay", [(x, "int16")], [(x, "int16")], delay_length=301)
        for x in ([41], [3, 41], [2, 3, 41])
    },
    **{
        f"OverlapAdd_{x}": signal(
            "OverlapAdd", [([3, 1, 41], x)], [([3, 16], x)], T=_FFT_TYPES[x], frame_step=16
        )
        for x in ("float32", "int16")
    },
    **{
        f"{name}_{x}": signal(name, [([2, given], x)], [([2, made], x)], T=code, fft_length=256)
        for name, given, made in (("Rfft", 200, 258), ("Irfft", 258, 256))
        for x, code in _FFT_TYPES.items()
    },
}

CHAINS = {
    **specimens.SPECIMENS,
    **{
        f"{name}-{dtype}": (build, dtype)
        for types, builders in _BY_TYPES.items()
        for name, build in builders.items()
        for dtype in types
    },
    **{f"Signal{name}": (build, "int16") for name, build in SIGNALS.items()},
}


def chain(name, path, repeats):
    build, dtype = CHAINS[name]
    net = Net(dtype)
    data = net.input(SHAPE)
    for _ in range(repeats):
        result = build(net, data)
        specimens.BOTH["SHAPE"](net, data)
    return net.save(path, result)
