"""Each op in NumPy, from its node's attributes and shapes alone, as `graph.ops` defines it."""

import functools
import math
import operator

import numpy as np
import torch

from mpplanner.graph import ops


def assert_attributes_say_all(program, seed=0):
    """Every node that claims to be described gives what the reader's own function gives."""
    graph, random = program.graph, np.random.default_rng(seed)
    values = dict(program.constants)
    for name in graph.inputs:
        tensor = graph.tensors[name]
        drawn = (
            random.normal(0, 2, tensor.shape) if tensor.is_real else random.random(tensor.shape) * 3
        )
        values[name] = torch.from_numpy(np.asarray(drawn).astype(tensor.dtype))
    for node, step in zip(graph.nodes, program.steps, strict=True):
        results = step.function(*(values[name] for name in step.inputs))
        values.update(zip(step.outputs, results, strict=True))
        if ops.is_described(node):
            inputs = [_widened(values[name].numpy()) if name else None for name in node.inputs]
            shapes = [graph.tensors[name].shape for name in node.outputs]
            for found, expected in zip(evaluate(node, inputs, shapes), results, strict=True):
                assert found.shape == expected.shape, node
                rounding = 1e-5 * max(1, np.median(abs(np.nan_to_num(found))))
                np.testing.assert_allclose(found, expected, 1e-4, rounding, err_msg=str(node))


def evaluate(node, inputs, shapes):
    with np.errstate(all="ignore"):
        if node.op in ("lstm", "gru", "rnn"):
            results = _recurrent(node.op, node.attrs, inputs)
        elif node.op == "split":
            results = _split(node.attrs, shapes, *inputs)
        else:
            results = [_OPS[node.op](node.attrs, shapes[0], *inputs)]
    return [np.reshape(result, shape) for result, shape in zip(results, shapes, strict=True)]


def _widened(array):
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


_erf = np.vectorize(math.erf)
_PLAIN = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "neg": np.negative,
    "rsqrt": lambda x: x**-0.5,
    "erf": _erf,
    "reshape": lambda x: x,
    "matmul": np.matmul,
    "embedding": lambda indices, table: table[indices],
    **{name: getattr(np, name) for name in ("tanh", "abs", "exp", "log", "sqrt", "sin", "cos")},
}
_FUNCTIONS = {
    "softsign": lambda x: x / (1 + abs(x)),
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
    **{f"a{f}": getattr(np, f"arc{f}") for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


def _taps(a, kernel, counts):
    """For each cell of a window: its index, and where it lies for each window, padding included."""
    for tap in np.ndindex(*kernel):
        axes = zip(tap, counts, a["strides"], a["dilations"], a["pads"], strict=False)
        yield tap, [np.arange(n) * stride + t * gap - before for t, n, stride, gap, before in axes]


def _read(x, places, outside):
    """`x` at a grid of places along its last axes."""
    for axis, along in enumerate(places, -len(places)):
        inside = ((along >= 0) & (along < x.shape[axis])).reshape(-1, *[1] * (-axis - 1))
        x = np.where(inside, x.take(along, axis, mode="clip"), outside)
    return x


def _by_channel(vector, rank):
    return vector.reshape(-1, *[1] * (rank - 2))


def _conv(a, shape, x, w, bias=None):
    rank, groups = w.ndim - 2, a["groups"]
    x = x.reshape(-1, groups, w.shape[1], *x.shape[-rank:])
    w = w.reshape(groups, -1, *w.shape[1:])
    y = sum(
        np.einsum("ngi...,goi->ngo...", _read(x, places, 0), w[(..., *tap)])
        for tap, places in _taps(a, w.shape[3:], shape[-rank:])
    ).reshape(shape)
    return y if bias is None else y + _by_channel(bias, rank + 2)


def _conv_transpose(a, shape, x, w, bias=None):
    y, per_group = np.zeros(shape), len(w) // a["groups"]
    for tap, places in _taps(a, w.shape[2:], x.shape[2:]):
        for at in np.ndindex(*x.shape[2:]):
            to = [along[i] for along, i in zip(places, at, strict=True)]
            if all(0 <= i < n for i, n in zip(to, shape[2:], strict=True)):
                terms = x[(..., *at, None)] * w[(..., *tap)]
                sums = terms.reshape(len(x), -1, per_group, w.shape[1]).sum(2)
                y[(..., *to)] += sums.reshape(len(x), -1)
    return y if bias is None else y + _by_channel(bias, y.ndim)


def _linear(a, shape, x, w, bias=None):
    return x @ (w if a["out_axis"] else w.T) + (0 if bias is None else bias)


def _adaptive(reduce, a, shape, x):
    for axis in range(-a["adaptive"], 0):
        n, m = x.shape[axis], shape[axis]
        cells = (range(i * n // m, math.ceil((i + 1) * n / m)) for i in range(m))
        x = np.stack([reduce(x.take(each, axis), axis) for each in cells], axis)
    return x


def _max_pool(a, shape, x):
    if "adaptive" in a:
        return _adaptive(np.max, a, shape, x)
    taps = _taps(a, a["kernel"], shape[-len(a["kernel"]) :])
    return np.max([_read(x, places, -np.inf) for _, places in taps], 0)


def _avg_pool(a, shape, x):
    if "adaptive" in a:
        return _adaptive(np.mean, a, shape, x)
    rank = len(a["kernel"])
    taps = [places for _, places in _taps(a, a["kernel"], shape[-rank:])]
    sides = np.reshape(a["pads"], (2, rank))
    counted = np.pad(np.ones(x.shape[-rank:]), sides.T, constant_values=int(a["counts_pads"]))
    divisor = sum(_read(counted, list(map(np.add, places, sides[0])), 0) for places in taps)
    return sum(_read(x, places, 0) for places in taps) / divisor


def _p_norm(a, shape, x):
    return (abs(x) ** a["p"]).sum(a["axes"], keepdims=True) ** (1 / a["p"])


def _argmax(a, shape, x):
    is_best = x == (np.max if a["largest"] else np.min)(x, a["axis"], keepdims=True)
    places = np.indices(x.shape)[a["axis"] % x.ndim]
    if a["last"]:
        return np.where(is_best, places, -1).max(a["axis"])
    return np.where(is_best, places, x.size).min(a["axis"])


def _log_softmax(a, shape, x):
    return x - np.logaddexp.reduce(x, a["axis"], keepdims=True)


def _softmax(a, shape, x):
    y = np.exp(_log_softmax(a, shape, x))
    return np.nan_to_num(y) if a.get("safe") else y


def _glu(a, shape, x):
    value, gate = np.split(x, 2, a["axis"])
    return value * _sigmoid(gate)


def _rms_norm(a, shape, x, gain=1, bias=0):
    return x / np.sqrt((x**2).mean(a["axes"], keepdims=True) + a["epsilon"]) * gain + bias


def _layer_norm(a, shape, x, *affine):
    return _rms_norm(a, shape, x - x.mean(a["axes"], keepdims=True), *affine)


def _instance_norm(a, shape, x, *affine):
    return _layer_norm(a, shape, x, *(_by_channel(each, x.ndim) for each in affine))


def _group_norm(a, shape, x, gain=(1,), bias=(0,)):
    y = _layer_norm({**a, "axes": 2}, shape, x.reshape(len(x), a["num_groups"], -1))
    return y.reshape(len(x), len(gain), -1) * np.c_[list(gain)] + np.c_[list(bias)]


def _concat(a, shape, *parts):
    stacked = [x if x.ndim == len(shape) else np.expand_dims(x, a["axis"]) for x in parts]
    return np.concatenate(stacked, a["axis"])


def _split(a, shapes, x):
    counts = (math.prod(shape) * x.shape[a["axis"]] // x.size for shape in shapes)
    return [x.take(range(s, s + n), a["axis"]) for s, n in zip(a["starts"], counts, strict=True)]


def _expand(a, shape, x):
    if not a["interleaved"]:
        return np.tile(x, a["repeats"])
    for axis, count in enumerate(a["repeats"]):
        x = x.repeat(count, axis)
    return x


def _pad(a, shape, x):
    if a["mode"] != "constant":
        return np.pad(x, np.reshape(a["margins"], (2, -1)).T, a["mode"])
    places = [np.arange(n) - before for n, before in zip(shape, a["pads"], strict=False)]
    return _read(x, places, a["value"])


def _resize(a, shape, x):
    for axis, (n, m) in enumerate(zip(x.shape, shape, strict=True)):
        i = np.arange(m)
        places = {
            "asymmetric": i * n / m,
            "half_pixel": (i + 0.5) * n / m - 0.5,
            "align_corners": i * (n - 1) / max(1, m - 1),
        }[a["coordinates"]]
        if a["mode"] == "nearest":
            nearest = np.floor(places + (a["coordinates"] != "asymmetric") / 2)
            x = x.take(nearest.astype(int), axis, mode="clip")
        else:
            assert a["mode"] == "linear"
            x = np.apply_along_axis(functools.partial(np.interp, places, range(n)), axis, x)
    return x


def _arithmetic(function):
    def op(a, shape, *operands):
        if len(operands) == 1 and "scalar" in a:
            operands = (a["scalar"], *operands) if a.get("reversed") else (*operands, a["scalar"])
        elif a.get("reversed") and "scalar" not in a:
            operands = operands[::-1]
        return functools.reduce(function, operands)

    return op


def _rearrange(a, shape, x):
    if "cycles" not in a:
        return x.reshape(a["factors"]).transpose(a["perm"])
    sides = zip(a["cycles"], x.shape, strict=True)
    return x[np.ix_(*((start + step * np.arange(n)) % n for (start, step), n in sides))]


def _reduce(a, shape, x):
    if "p" in a:
        return _p_norm(a, shape, x)
    return x.var(a["axes"], ddof=a["correction"]) ** (0.5 if a["root"] else 1)


def _prelu(a, shape, x, slopes):
    if "axis" in a:
        slopes = slopes.reshape(-1, *[1] * (x.ndim - 1 - a["axis"]))
    return np.where(x < 0, slopes * x, x)


def _elu(a, shape, x):
    return a["scale"] * np.where(x > 0, x, a["alpha"] * np.expm1(a["input_scale"] * x))


def _softplus(a, shape, x):
    return np.where(a["beta"] * x > a["threshold"], x, np.logaddexp(0, a["beta"] * x) / a["beta"])


def _gelu(a, shape, x):
    gate = {
        "none": _erf(x / math.sqrt(2)),
        "tanh": np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
    }
    return x * (1 + gate[a["approximate"]]) / 2


def _function(a, shape, x):
    return (_FUNCTIONS.get(a["function"]) or getattr(np, a["function"]))(x)


def _recurrent(op, a, inputs):
    def given(slots):
        return [inputs[s] for s in slots if s < len(inputs) and inputs[s] is not None]

    def joined(key, *shape):
        return np.concatenate([x.ravel() for x in given(a[key])]).reshape(count, *shape)

    x = inputs[0].swapaxes(0, 1) if a["batch_first"] else inputs[0]
    count, size = len(a["directions"]), inputs[a["hidden_kernels"][0]].shape[-1]
    gates = len(a["gates"])
    w, r = joined("input_kernels", gates, size, -1), joined("hidden_kernels", gates, size, size)
    b = joined("biases", 2, gates, size) if given(a["biases"]) else np.zeros((count, 2, gates, 1))
    states = np.zeros((2, count, x.shape[1], size))
    for state, slot in zip(states, a["states"], strict=False):
        for first in given([slot]):
            state[:] = np.einsum(f"{a['state_layout']}->dbh", first)
    sequence = np.zeros((len(x), *states[0].shape))
    for d, direction in enumerate(a["directions"]):
        parts = dict(zip(a["gates"], zip(w[d], r[d], *b[d], strict=True), strict=True))
        for t in range(len(x))[:: {"forward": 1, "reverse": -1}[direction]]:
            states[:, d] = _cell(op, a, parts, x[t], *states[:, d])
            sequence[t, d] = states[0, d]
    hidden, cell = (np.einsum(f"dbh->{a['state_layout']}", state) for state in states)
    sequence = np.einsum(f"tdbh->{a['sequence_layout']}", sequence)
    return [{"sequence": sequence, "hidden": hidden, "cell": cell}[key] for key in a["results"]]


def _cell(op, a, parts, x, h, c):
    def summed(gate, state=h, factor=1):
        w, r, input_bias, hidden_bias = parts[gate]
        return x @ w.T + input_bias + factor * (state @ r.T + hidden_bias)

    f, *others = (_PLAIN[name] for name in a["activations"])
    if op == "rnn":
        return f(summed("new")), c
    if op == "gru":
        reset, update = f(summed("reset")), f(summed("update"))
        new = summed("new", h, reset) if a["linear_before_reset"] else summed("new", reset * h)
        return (1 - update) * others[0](new) + update * h, c
    c = f(summed("forget")) * c + f(summed("input")) * others[0](summed("cell"))
    return f(summed("output")) * others[1](c), c


_OPS = {
    **{op: lambda a, shape, *inputs, f=f: f(*inputs) for op, f in _PLAIN.items()},
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "linear": _linear,
    "einsum": lambda a, shape, *operands: np.einsum(a["equation"], *operands),
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "mean": lambda a, shape, x: x.mean(a["axes"]),
    "sum": lambda a, shape, x: x.sum(a["axes"]),
    "reduce_max": lambda a, shape, x: x.max(a["axes"]),
    "reduce_min": lambda a, shape, x: x.min(a["axes"]),
    "reduce": _reduce,
    "norm": lambda a, shape, x: np.nan_to_num(x / _p_norm(a, shape, x)),
    "argmax": _argmax,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "glu": _glu,
    "batch_norm": lambda a, shape, x, s, t: x * _by_channel(s, x.ndim) + _by_channel(t, x.ndim),
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "instance_norm": _instance_norm,
    "group_norm": _group_norm,
    "transpose": lambda a, shape, x: x.transpose(a["perm"]),
    "rearrange": _rearrange,
    "where": lambda a, shape, *x: np.where(*(x[n] if type(n) is int else n for n in a["operands"])),
    "concat": _concat,
    "slice": lambda a, shape, x: x[np.ix_(*(s + k * np.arange(n) for s, n, k in a["spans"]))],
    "gather": lambda a, shape, x, *indices: x.take(indices[-1], a["axis"]),
    "compare": lambda a, *given: _arithmetic(getattr(operator, a["function"]))(a, *given),
    "logical": lambda a, shape, *flags: getattr(np, f"logical_{a['function']}")(*flags),
    "cast": lambda a, shape, x: x.astype(a["to"]),
    "cumsum": lambda a, shape, x: x.cumsum(a["axis"]),
    "expand": _expand,
    "pad": _pad,
    "resize": _resize,
    "add": _arithmetic(np.add),
    "sub": _arithmetic(np.subtract),
    "mul": _arithmetic(np.multiply),
    "div": _arithmetic(np.divide),
    "pow": _arithmetic(np.power),
    "maximum": _arithmetic(np.maximum),
    "minimum": _arithmetic(np.minimum),
    "clip": lambda a, shape, x: np.clip(x, *a["bounds"]),
    "leaky_relu": lambda a, shape, x: np.where(x < 0, a["alpha"] * x, x),
    "prelu": _prelu,
    "hardsigmoid": lambda a, shape, x: np.clip(a["alpha"] * x + a["beta"], 0, 1),
    "elu": _elu,
    "softplus": _softplus,
    "gelu": _gelu,
    "elementwise": _function,
}
EVALUATED = {*_OPS, "split", "lstm", "gru", "rnn"}
