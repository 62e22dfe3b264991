"""The attributes that `graph.ops` defines, from an ATen op's arguments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from mpplanner.graph import geometry, ops
from mpplanner.readers.pytorch.aten import clip_bounds, name_of
from mpplanner.readers.pytorch.trace import TracedCall, Value

Attrs = dict[str, Any]
Shape = tuple[int, ...]

_VARIANT: Attrs = {"variant": True}
# Mode and coordinates, by the op's name without its "1d" or "2d".
_RESIZES = {
    "upsample_nearest": ("nearest", "asymmetric"),
    "_upsample_nearest_exact": ("nearest", "half_pixel"),
    "upsample_linear": ("linear", "half_pixel"),
    "upsample_bilinear": ("linear", "half_pixel"),
}
_PAD_MODES = {
    **dict.fromkeys(("reflect", "reflection"), "reflect"),
    **dict.fromkeys(("replicate", "replication"), "edge"),
    "circular": "wrap",
    "constant": "constant",
}
# The gates and the activations of each layer.
_CELLS = {
    "lstm": (("input", "forget", "cell", "output"), ("sigmoid", "tanh", "tanh")),
    "gru": (("reset", "update", "new"), ("sigmoid", "tanh")),
    "rnn_tanh": (("new",), ("tanh",)),
    "rnn_relu": (("new",), ("relu",)),
}
_SAFE_SOFTMAX = torch.ops.aten._safe_softmax.default
_SELU = {"scale": 1.0507009873554805, "alpha": 1.6732632423543772, "input_scale": 1.0}


@dataclass(frozen=True)
class _Use:
    """One use of an ATen op. Its arguments are looked up by name; an absent one is None."""

    target: Any
    call: TracedCall

    def __getitem__(self, key: str) -> Any:
        return self.call.arguments.get(key)

    @property
    def name(self) -> str:
        return name_of(self.target)

    @property
    def shape(self) -> Shape:
        """Of the first tensor that it reads."""
        return self.call.operands[0].shape

    @property
    def result(self) -> Value:
        return self.call.outputs[0]

    def per_axis(self, key: str, rank: int) -> Shape:
        given = tuple(self[key]) if isinstance(self[key], list | tuple) else (self[key],)
        return given * (rank // len(given))


def attributes(target: Any, call: TracedCall) -> Attrs:
    """Some are read off the call's outputs, which it has once it is recorded."""
    return dict(_BY_OP[call.op](_Use(target, call))) if call.op in _BY_OP else {}


def recurrent(name: str, arguments: Mapping[str, Any], first_slot: int) -> Attrs:
    """Of one layer, whose weights are its inputs from `first_slot` on."""
    directions = ("forward", "reverse")[: 1 + arguments["bidirectional"]]
    per_direction = len(arguments["params"]) // len(directions)
    slots: dict[str, Shape] = {"input_kernels": (), "hidden_kernels": (), "biases": ()}
    for index, weight in enumerate(arguments["params"]):
        role = "hidden_kernels" if index % per_direction else "input_kernels"
        slots[role if len(weight.shape) == 2 else "biases"] += (first_slot + index,)
    gates, activations = _CELLS[name]
    attrs: Attrs = {
        **slots,
        "directions": directions,
        "gates": gates,
        "activations": activations,
        "states": tuple(range(1, first_slot)),
        "results": ("sequence", "hidden", "cell")[:first_slot],
        "batch_first": bool(arguments["batch_first"]),
        "sequence_layout": "btdh" if arguments["batch_first"] else "tbdh",
        "state_layout": "dbh",
    }
    projects = len(slots["hidden_kernels"]) > len(directions)
    attrs |= {"linear_before_reset": True} if name == "gru" else {}
    return attrs | _VARIANT if projects else attrs


def _convolution(use: _Use) -> Attrs:
    window = use["weight"].shape[2:]
    strides, dilations = (use.per_axis(key, len(window)) for key in ("stride", "dilation"))
    if use["padding"] == "same":
        pads = geometry.same_pads(use.shape[-len(window) :], window, strides, dilations)
    elif use["padding"] == "valid":
        pads = (0, 0) * len(window)
    else:
        pads = use.per_axis("padding", len(window)) * 2
    return {"strides": strides, "dilations": dilations, "pads": pads, "groups": use["groups"]}


def _einsum(use: _Use) -> Attrs:
    equation, shapes = use["equation"], [tensor.shape for tensor in use["tensors"]]
    return {"equation": equation, "contracted": geometry.contracted(equation, shapes)}


def _pool(use: _Use) -> Attrs:
    rank = int(next(filter(str.isdigit, use.name)))
    if use["divisor_override"] is not None:
        return _VARIANT
    if "adaptive" in use.name:
        pairs = list(zip(use.shape[-rank:], use.result.shape[-rank:], strict=True))
        if any(not count or length % count for length, count in pairs):
            return {"adaptive": rank}
        kernel = strides = tuple(length // count for length, count in pairs)
    else:
        kernel = use.per_axis("kernel_size", rank)
        strides = use.per_axis("stride", rank) if use["stride"] else kernel
    return {
        "kernel": kernel,
        "strides": strides,
        "dilations": use.per_axis("dilation", rank) if use["dilation"] else (1,) * rank,
        "pads": use.per_axis("padding", rank) * 2 if use["padding"] else (0, 0) * rank,
        "counts_pads": bool(use["count_include_pad"]),
    }


def _reduction(use: _Use) -> Attrs:
    if use["dtype"] not in (None, torch.float32):
        return _VARIANT
    rank, given = len(use.shape), use["dim"]
    axes = [given] if isinstance(given, int) else given or range(rank)
    return {"axes": geometry.sorted_axes(axes, rank)}


def _vector_norm(use: _Use) -> Attrs:
    if use.name in ("var", "std"):
        stated = (use[key] for key in ("correction", "unbiased") if use[key] is not None)
        return _reduction(use) | {"correction": float(next(stated, 1)), "root": use.name == "std"}
    p = use["ord"] if use.name == "linalg_vector_norm" else use["p"] if use.name == "norm" else None
    return _reduction(use) | {"p": int(p)} if p in (1, 2) else _VARIANT


def _argmax(use: _Use) -> Attrs:
    if use["dim"] is None:
        return _VARIANT
    return {"axis": use["dim"], "largest": use.name == "argmax", "last": False}


def _normalization(use: _Use) -> Attrs:
    """A bias without a gain would take the gain's place among the inputs."""
    if use["running_mean"] or (use["bias"] and not use["weight"]):
        return _VARIANT
    rank = len(use.shape)
    attrs = {"epsilon": torch.finfo(torch.float32).eps if use["eps"] is None else use["eps"]}
    if use.call.op == "group_norm":
        return attrs | {"num_groups": use["num_groups"] or use["group"]}
    first = 2 if use.call.op == "instance_norm" else rank - len(use["normalized_shape"])
    return attrs | {"axes": tuple(range(first, rank))}


def _transpose(use: _Use) -> Attrs:
    """Axes of distinct lengths show where each one goes."""
    blank = torch.empty(tuple(range(2, len(use.shape) + 2)), device="meta")
    turned = use.target(**{**use.call.arguments, "self": blank})
    return {"perm": tuple(length - 2 for length in turned.shape)}


def _rearrange(use: _Use) -> Attrs:
    if use.name == "pixel_shuffle":
        return geometry.depth_to_space(use.shape, use["upscale_factor"], channels_outermost=True)
    if use.name == "pixel_unshuffle":
        return geometry.space_to_depth(use.shape, use["downscale_factor"], channels_outermost=True)
    if use.name == "channel_shuffle":
        batch, channels, *others = use.shape
        factors = (batch, use["groups"], channels // use["groups"], math.prod(others))
        return {"factors": factors, "perm": (0, 2, 1, 3)}
    if use.name in ("flip", "roll") and use["dims"]:
        cycles = [(0, 1)] * len(use.shape)
        for at, axis in enumerate(use["dims"]):
            is_flip = use.name == "flip"
            cycles[axis] = (-1, -1) if is_flip else (cycles[axis][0] - use["shifts"][at], 1)
        return {"cycles": tuple(cycles)}
    return _VARIANT


def _along_an_axis(use: _Use) -> Attrs:
    return _VARIANT if use["dim"] is None else {"axis": use["dim"]}


def _split(use: _Use) -> Attrs:
    if use.name == "tensor_split":  # its parts may overlap
        return _VARIANT
    parts = use.call.outputs.values()
    lengths = [1 if use.name == "unbind" else part.shape[use["dim"]] for part in parts]
    return {"axis": use["dim"], "starts": tuple(itertools.accumulate(lengths[:-1], initial=0))}


def _slice(use: _Use) -> Attrs:
    if use["dim"] is None or len(use.call.operands) > 1:
        return _VARIANT
    spans, axis = [range(length) for length in use.shape], use["dim"]
    if "end" in use.call.arguments:
        spans[axis] = spans[axis][use["start"] : use["end"] : use["step"]]
    elif use.name == "narrow":
        spans[axis] = spans[axis][use["start"] :][: use["length"]]
    else:
        spans[axis] = spans[axis][use["index"] :][:1]
    return {"spans": tuple((span.start, len(span), span.step) for span in spans)}


def _gather(use: _Use) -> Attrs:
    if use.name == "index_select":
        return {"axis": use["dim"]}
    if use.name == "gather" and math.prod(use.shape) == use.shape[use["dim"]]:
        return {"axis": use["dim"]}
    given = list(use["indices"] or ()) if use.name == "index" else []
    if not given or any(x and x.dtype in (torch.bool, torch.uint8) for x in given):
        return _VARIANT
    *others, axis = (at for at, x in enumerate(given) if x is not None)
    is_idle = all(use.shape[at] == math.prod(given[at].shape) == 1 for at in others)
    return {"axis": axis} if not others or (is_idle and len(others) == axis) else _VARIANT


def _expand(use: _Use) -> Attrs:
    interleaved = use.name == "repeat_interleave"
    if interleaved and (use["dim"] is None or len(use.call.operands) > 1):
        return _VARIANT
    return {"repeats": geometry.repeats(use.shape, use.result.shape), "interleaved": interleaved}


def _pad(use: _Use) -> Attrs:
    mode = _PAD_MODES.get(use["mode"] or use.name.partition("_")[0])
    if mode is None:
        return _VARIANT
    given = list(use["pad"] or use["padding"] or ())
    given += [0] * (2 * len(use.shape) - len(given))
    pads = (*given[-2::-2], *given[::-2])
    if mode == "constant":
        return {"mode": mode, "pads": pads, "value": float(use["value"] or 0)}
    return _VARIANT if min(pads) < 0 else {"mode": mode, "margins": pads}


def _resize(use: _Use) -> Attrs:
    """A factor that is given decides the coordinates, even where the size is rounded."""

    def fit(factors: Any) -> bool:
        sides = zip(factors[::-1], use.shape[::-1], use.result.shape[::-1], strict=False)
        return all(not factor or factor * old == new for factor, old, new in sides)

    if use.name[:-2] not in _RESIZES or not fit(use["scale_factors"] or ()):
        return _VARIANT
    mode, coordinates = _RESIZES[use.name[:-2]]
    attrs = {"mode": mode, "coordinates": "align_corners" if use["align_corners"] else coordinates}
    singly = [value for key, value in use.call.arguments.items() if key.startswith("scales")]
    return attrs if use["align_corners"] or fit(singly) else attrs | _VARIANT


def _arithmetic(use: _Use) -> Attrs:
    if use["alpha"] not in (None, 1) or use["rounding_mode"] or not isinstance(use["self"], Value):
        return _VARIANT
    attrs = {} if isinstance(use["other"], Value) else {"scalar": use["other"]}
    return attrs | ({"reversed": True} if use.name == "rsub" else {})


def _power(use: _Use) -> Attrs:
    if not isinstance(use["self"], Value):
        return {"scalar": use["self"], "reversed": True}
    exponent = 2 if use.name == "square" else use["exponent"]
    return {} if isinstance(exponent, Value) else {"scalar": exponent}


def _where(use: _Use) -> Attrs:
    keys = ("mask", "value", "self") if use["mask"] else ("condition", "self", "other")
    given = [use[key] for key in keys]
    if any(x is None for x in given):
        return _VARIANT
    slots = use.call.operands
    return {"operands": tuple(slots.index(x) if isinstance(x, Value) else float(x) for x in given)}


def _compare(use: _Use) -> Attrs:
    is_order = use.name in ("eq", "ne", "lt", "le", "gt", "ge")
    return _arithmetic(use) | {"function": use.name} if is_order else _VARIANT


def _logical(use: _Use) -> Attrs:
    function = use.name.strip("_").rpartition("_")[2]
    operands = use.call.operands
    are_flags = all(x.dtype == torch.bool for x in operands)
    is_plain = are_flags and len(operands) == {"not": 1, "and": 2, "or": 2}.get(function)
    return {"function": function} if is_plain else _VARIANT


def _clip(use: _Use) -> Attrs:
    low, high = map(_plain_bound, clip_bounds(use.call.arguments))
    if isinstance(low, Value) or isinstance(high, Value):
        return _VARIANT
    return {"bounds": (-math.inf if low is None else low, math.inf if high is None else high)}


def _plain_bound(bound: Any) -> Any:
    is_number = isinstance(bound, Value) and bound.is_constant and not bound.shape
    return bound.data.item() if is_number and not bound.data.is_meta else bound


def _elu(use: _Use) -> Attrs:
    if use.name == "selu":
        return _SELU
    if use.name == "celu":
        return {"scale": 1.0, "alpha": float(use["alpha"]), "input_scale": 1 / use["alpha"]}
    return {key: float(use[key]) for key in ("scale", "alpha", "input_scale")}


def _function(use: _Use) -> Attrs:
    is_plain = use.name in ops.FUNCTIONS and len(use.call.arguments) == 1
    return {"function": use.name} if is_plain else _VARIANT


_BY_OP: Mapping[str, Callable[[_Use], Attrs]] = {
    **dict.fromkeys(("conv", "conv_transpose"), _convolution),
    **dict.fromkeys(("max_pool", "avg_pool"), _pool),
    **dict.fromkeys(("mean", "sum", "reduce_max", "reduce_min"), _reduction),
    **dict.fromkeys(("add", "sub", "mul", "div"), _arithmetic),
    **dict.fromkeys(("log_softmax", "glu", "concat"), _along_an_axis),
    **dict.fromkeys(ops.NORMS, _normalization),
    # With the batch's own statistics, or on packed sequences. `layers` has the plain forms.
    **dict.fromkeys(("norm", "lstm", "gru", "rnn"), lambda use: _VARIANT),
    "matmul": lambda use: _VARIANT if "grouped" in use.name else {},
    "einsum": _einsum,
    "softmax": lambda use: {"axis": use["dim"], "safe": use.target == _SAFE_SOFTMAX},
    "reduce": _vector_norm,
    "argmax": _argmax,
    "transpose": _transpose,
    "rearrange": _rearrange,
    "split": _split,
    "slice": _slice,
    "gather": _gather,
    "expand": _expand,
    "pad": _pad,
    "resize": _resize,
    "pow": _power,
    "where": _where,
    "compare": _compare,
    "logical": _logical,
    "cast": lambda use: {"to": str(use.result.dtype).removeprefix("torch.")},
    "cumsum": lambda use: _along_an_axis(use) if use.name == "cumsum" else _VARIANT,
    "clip": _clip,
    "elu": _elu,
    "gelu": lambda use: {"approximate": use["approximate"] or "none"},
    "softplus": lambda use: {key: float(use[key]) for key in ("beta", "threshold")},
    "leaky_relu": lambda use: {"alpha": float(use["negative_slope"])},
    "prelu": lambda use: {"axis": 1} if use.name == "prelu" else {},
    "hardsigmoid": lambda use: {"alpha": 1 / 6, "beta": 0.5},
    "elementwise": _function,
}
