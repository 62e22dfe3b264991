"""The attributes that `graph.ops` defines, from the ONNX nodes behind an op."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mpplanner.graph import geometry, ops
from mpplanner.readers.onnx.editing import (
    argument,
    array_of,
    attribute,
    dtype_of,
    has_fixed_settings,
    is_float,
    is_known,
    is_op,
    operand,
    opset_of,
    optional,
    producer_of,
    results,
    shape_of,
    static,
)
from mpplanner.readers.onnx.table import data_inputs

Attrs = dict[str, Any]
Shape = tuple[int, ...]

_VARIANT: Attrs = {"variant": True}
_REDUCTIONS = ("mean", "sum", "reduce_max", "reduce_min")
# Their inputs after the first are settings, which the model may compute as it runs.
_WITH_SETTINGS = (*_REDUCTIONS, "reduce", "slice", "split", "pad", "resize", "clip", "expand")
_COMPARISONS = {
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
}
_COORDINATES = ("asymmetric", "half_pixel", "align_corners")
# The gates and the default activations of each layer.
_CELLS = {
    "LSTM": (("input", "output", "forget", "cell"), ("sigmoid", "tanh", "tanh")),
    "GRU": (("update", "reset", "new"), ("sigmoid", "tanh")),
    "RNN": (("new",), ("tanh",)),
}


def attributes(op: str, parts: Sequence[ir.Node]) -> Attrs:
    node = parts[-1]
    if len(parts) > 1:
        return _written_out(op, parts)
    if op not in _BY_OP:
        return {}
    if op in _WITH_SETTINGS and not has_fixed_settings(node):
        return _VARIANT
    attrs = _BY_OP[op](node, shape_of(operand(node, 0)))
    has_by_products = any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
    return attrs | _unless(not has_by_products or op == "split" or "results" in attrs)


def _unless(is_plain: object) -> Attrs:
    return {} if is_plain else _VARIANT


def _integers(values: Any) -> Shape:
    return tuple(int(value) for value in np.ravel(values))


def _written_out(op: str, parts: Sequence[ir.Node]) -> Attrs:
    """Of the ops that `patterns` finds."""
    if op == "gelu":
        return {"approximate": "tanh" if any(is_op(part, "Tanh") for part in parts) else "none"}
    if op not in ops.TOKEN_NORMS:
        return {}
    means = [part for part in parts if is_op(part, "ReduceMean")]
    if not all(has_fixed_settings(mean) and attribute(mean, "keepdims", 1) for mean in means):
        return _VARIANT
    first, *others = (_reduction(mean, shape_of(operand(mean, 0))) for mean in means)
    guarded = producer_of(operand(next(part for part in parts if is_op(part, "Sqrt")), 0))
    epsilon = _arithmetic(guarded, ())["scalar"]
    return first | {"epsilon": epsilon} | _unless(all(other == first for other in others))


def _window(node: ir.Node, lengths: Shape, kernel: Shape) -> Attrs:
    rank, mode = len(kernel), attribute(node, "auto_pad", "NOTSET")
    strides, dilations = (tuple(attribute(node, k, [1] * rank)) for k in ("strides", "dilations"))
    pads = tuple(attribute(node, "pads", [0] * 2 * rank))
    if mode.startswith("SAME"):
        pads = geometry.same_pads(lengths, kernel, strides, dilations, mode != "SAME_UPPER")
    return {"strides": strides, "dilations": dilations, "pads": pads}


def _convolution(node: ir.Node, shape: Shape) -> Attrs:
    weights = data_inputs(node)[1]
    assert weights is not None  # shape inference has checked the required inputs
    return _window(node, shape[2:], shape_of(weights)[2:]) | {"groups": attribute(node, "group", 1)}


def _transposed_convolution(node: ir.Node, shape: Shape) -> Attrs:
    attrs, mode = _convolution(node, shape), attribute(node, "auto_pad", "NOTSET")
    if mode.startswith("SAME") or "output_shape" in node.attributes:
        wide, kernel = shape_of(node.outputs[0])[2:], shape_of(operand(node, 1))[2:]
        cut = geometry.overhang(wide, shape[2:], kernel, attrs["strides"], attrs["dilations"])
        totals = _integers(np.add(cut, attribute(node, "output_padding", 0)))
        attrs["pads"] = geometry.centred_pads(totals, odd_first=mode != "SAME_UPPER")
    return attrs


def _product(node: ir.Node, shape: Shape) -> Attrs:
    """A Gemm keeps its factors where they could not go into constants."""
    has_factors = any(attribute(node, key, 1) != 1 for key in ("alpha", "beta"))
    return _unless(node.domain or not (has_factors or attribute(node, "transA", 0)))


def _matmul(node: ir.Node, shape: Shape) -> Attrs:
    is_plain = not attribute(node, "transB", 0) and not any(data_inputs(node)[2:])
    return _product(node, shape) | _unless(is_plain)


def _einsum(node: ir.Node, shape: Shape) -> Attrs:
    equation, shapes = attribute(node, "equation"), (shape, shape_of(operand(node, 1)))
    return {"equation": equation, "contracted": geometry.contracted(equation, shapes)}


def _recurrent(node: ir.Node, shape: Shape) -> Attrs:
    gates, defaults = _CELLS[node.op_type]
    direction, batch_first = attribute(node, "direction", "forward"), attribute(node, "layout", 0)
    directions = ("forward", "reverse") if direction == "bidirectional" else (direction,)
    named = tuple(name.lower() for name in attribute(node, "activations", ()))
    named = (named or defaults * 2)[: len(defaults) * len(directions)]
    activations = named[: len(defaults)]
    outputs = zip(("sequence", "hidden", "cell"), node.outputs, strict=False)
    attrs: Attrs = {
        "input_kernels": (1,),
        "hidden_kernels": (2,),
        "biases": (3,),
        "directions": directions,
        "gates": gates,
        "activations": activations,
        "states": (5, 6) if node.op_type == "LSTM" else (5,),
        "results": tuple(role for role, value in outputs if value.name),
        "batch_first": bool(batch_first),
        "sequence_layout": "btdh" if batch_first else "tdbh",
        "state_layout": "bdh" if batch_first else "dbh",
    }
    if node.op_type == "GRU":
        attrs["linear_before_reset"] = bool(attribute(node, "linear_before_reset", 0))
    if "cell_clip" in node.metadata_props:  # in the float form of a .tflite file
        attrs["cell_clip"] = float(node.metadata_props["cell_clip"])
    lengths, peepholes = optional(node, 4), optional(node, 7)
    return attrs | _unless(
        named == activations * len(directions)
        and set(activations) <= {"sigmoid", "tanh", "relu"}
        and (lengths is None or np.all(static(lengths) == shape[1 if batch_first else 0]))
        and (peepholes is None or np.all(static(peepholes) == 0))
        and "clip" not in node.attributes
        and not attribute(node, "input_forget", 0)
    )


def _pool(node: ir.Node, shape: Shape) -> Attrs:
    if node.domain:
        return _VARIANT
    kernel = tuple(attribute(node, "kernel_shape", shape[2:]))
    counts_pads = bool(attribute(node, "count_include_pad", 0))
    return _window(node, shape[2:], kernel) | {"kernel": kernel, "counts_pads": counts_pads}


def _reduction(node: ir.Node, shape: Shape) -> Attrs:
    axes = _integers(argument(node, "axes", 1, ()))
    if not axes and attribute(node, "noop_with_empty_axes", 0):
        return _VARIANT
    truncates = node.op_type in ("ReduceMean", "ReduceL2") and not is_float(node.outputs[0])
    axes = geometry.sorted_axes(axes or range(len(shape)), len(shape))
    return {"axes": axes} | _unless(not truncates)


def _vector_norm(node: ir.Node, shape: Shape) -> Attrs:
    p = {"ReduceL1": 1, "ReduceL2": 2}.get(node.op_type)
    return _reduction(node, shape) | {"p": p} if p else _VARIANT


def _unit_norm(node: ir.Node, shape: Shape) -> Attrs:
    if node.op_type != "LpNormalization":
        return _VARIANT
    axes = geometry.sorted_axes([attribute(node, "axis", -1)], len(shape))
    return {"p": attribute(node, "p", 2), "axes": axes}


def _argmax(node: ir.Node, shape: Shape) -> Attrs:
    if node.op_type == "Hardmax":
        return _VARIANT
    last = bool(attribute(node, "select_last_index", 0))
    return {"axis": attribute(node, "axis", 0), "largest": node.op_type == "ArgMax", "last": last}


def _softmax(node: ir.Node, shape: Shape) -> Attrs:
    """Before opset 13 it runs over all the axes from `axis` on."""
    if node.domain:
        return _VARIANT
    is_old = opset_of(node) < 13
    axis = attribute(node, "axis", 1 if is_old else -1)
    later = shape[axis % max(1, len(shape)) + 1 :]
    return {"axis": axis} | _unless(not is_old or math.prod(later) <= 1)


def _normalization(node: ir.Node, shape: Shape) -> Attrs:
    attrs = {"epsilon": attribute(node, "epsilon", 1e-5)}
    if node.op_type == "GroupNormalization":
        return attrs | {"num_groups": attribute(node, "num_groups")}
    first = 2 if node.op_type == "InstanceNormalization" else attribute(node, "axis", -1)
    return attrs | {"axes": tuple(range(len(shape))[first:])}


def _rearrange(node: ir.Node, shape: Shape) -> Attrs:
    moves = {"DepthToSpace": geometry.depth_to_space, "SpaceToDepth": geometry.space_to_depth}
    if node.op_type not in moves:
        return _VARIANT
    channels_outermost = attribute(node, "mode", "DCR") == "CRD"
    return moves[node.op_type](shape, attribute(node, "blocksize"), channels_outermost)


def _split(node: ir.Node, shape: Shape) -> Attrs:
    if len(results(node)) < len(node.outputs):
        return _VARIANT
    axis = attribute(node, "axis", 0)
    lengths = [shape_of(part)[axis] for part in node.outputs]
    return {"axis": axis, "starts": tuple(itertools.accumulate(lengths[:-1], initial=0))}


def _slice(node: ir.Node, shape: Shape) -> Attrs:
    spans = [range(length) for length in shape]
    if node.op_type == "Gather":
        axis, (index,) = attribute(node, "axis", 0), _integers(argument(node, "", 1))
        spans[axis] = spans[axis][index:][:1]
    else:
        starts, ends = _integers(argument(node, "starts", 1)), _integers(argument(node, "ends", 2))
        axes = _integers(argument(node, "axes", 3, range(len(starts))))
        steps = _integers(argument(node, "steps", 4, [1] * len(starts)))
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            spans[axis] = spans[axis][max(start, -shape[axis]) : end : step]
    return {"spans": tuple((span.start, len(span), span.step) for span in spans)}


def _gather(node: ir.Node, shape: Shape) -> Attrs:
    return {"axis": attribute(node, "axis", 0)} if node.op_type == "Gather" else _VARIANT


def _scatter(node: ir.Node, shape: Shape) -> Attrs:
    is_indexed = node.op_type in ("ScatterND", "ScatterElements")
    return (
        {"assigns": True} if is_indexed and attribute(node, "reduction", "none") == "none" else {}
    )


def _expand(node: ir.Node, shape: Shape) -> Attrs:
    return {"repeats": geometry.repeats(shape, shape_of(node.outputs[0])), "interleaved": False}


def _pad(node: ir.Node, shape: Shape) -> Attrs:
    axes = list(_integers(argument(node, "axes", 3, range(len(shape)))))
    sides = np.zeros((2, len(shape)), int)
    sides[:, axes] = np.reshape(_integers(argument(node, "pads", 1)), (2, -1))
    mode, pads = attribute(node, "mode", "constant"), _integers(sides)
    if mode == "constant":
        return {"mode": mode, "pads": pads, "value": float(np.sum(argument(node, "value", 2, 0)))}
    return {"mode": mode, "margins": pads} | _unless((sides >= 0).all())


def _resize(node: ir.Node, shape: Shape) -> Attrs:
    """A variant keeps what `mode` it has, by which a target may choose its operator set."""
    is_old = node.op_type == "Upsample" or opset_of(node) < 11
    mode = attribute(node, "mode", "nearest")
    default = ("asymmetric", "floor") if is_old else ("half_pixel", "round_prefer_floor")
    transform = attribute(node, "coordinate_transformation_mode", default[0])
    coordinates = transform.removeprefix("pytorch_")
    rounding = attribute(node, "nearest_mode", default[1])
    scales = np.ravel(argument(node, "scales", 1 if is_old else 2, ()))
    lengths = [shape[axis] for axis in attribute(node, "axes", range(len(shape)))]
    if attribute(node, "antialias", 0) or any(
        scale * length % 1 for scale, length in zip(scales, lengths, strict=False)
    ):
        return _VARIANT
    sides = list(zip(shape, shape_of(node.outputs[0]), strict=True))
    if mode == "nearest" and (coordinates, rounding) != ("asymmetric", "floor"):
        repeats = all(new % old == 0 for old, new in sides)
        if coordinates == "half_pixel" and rounding.startswith("round") and repeats:
            coordinates = "asymmetric"
        elif rounding != "round_prefer_ceil" or coordinates == "asymmetric":
            return _VARIANT
    return {"mode": mode, "coordinates": coordinates} | _unless(
        node.op_type != "GridSample"
        and mode in ("nearest", "linear")
        and coordinates in _COORDINATES
        and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
        # A single output is then the first cell, not the middle.
        and not (transform == "pytorch_half_pixel" and any(old > new == 1 for old, new in sides))
        # Coordinates are then rounded up.
        and not (is_old and mode == "nearest" and any(old % new for old, new in sides if new < old))
    )


def _arithmetic(node: ir.Node, shape: Shape) -> Attrs:
    attrs = _unless(node.op_type != "Div" or is_float(node.outputs[0]))  # integers are truncated
    for slot, value in enumerate(() if node.domain else node.inputs):
        if value is not None and is_known(value) and math.prod(shape_of(value)) == 1:
            return attrs | {"scalar": array_of(value).item(), "reversed": slot == 0}
    return attrs


def _where(node: ir.Node, shape: Shape) -> Attrs:
    """Plain numbers are no inputs of the op."""
    slots, given = itertools.count(), (operand(node, slot) for slot in range(3))
    return {
        "operands": tuple(
            float(array_of(x)) if is_known(x) and not shape_of(x) else next(slots) for x in given
        )
    }


def _named(names: Mapping[str, str]) -> Callable[[ir.Node, Shape], Attrs]:
    return lambda node, shape: (
        {"function": names[node.op_type]} if node.op_type in names else _VARIANT
    )


def _cast(node: ir.Node, shape: Shape) -> Attrs:
    return {"to": dtype_of(node.outputs[0]).numpy().name} | _unless(node.op_type != "OneHot")


def _cumsum(node: ir.Node, shape: Shape) -> Attrs:
    is_plain = not any(attribute(node, key, 0) for key in ("exclusive", "reverse"))
    if node.op_type != "CumSum" or not is_plain or not has_fixed_settings(node):
        return _VARIANT
    return {"axis": _integers(argument(node, "axis", 1))[0]}


def _clip(node: ir.Node, shape: Shape) -> Attrs:
    bounds = argument(node, "min", 1, -math.inf), argument(node, "max", 2, math.inf)
    return {"bounds": tuple(float(np.sum(bound)) for bound in bounds)}


def _elu(node: ir.Node, shape: Shape) -> Attrs:
    is_selu = node.op_type == "Selu"
    alpha = attribute(node, "alpha", 1.6732632423543772 if is_selu else 1.0)
    return {
        "scale": attribute(node, "gamma", 1.0507009873554805) if is_selu else 1.0,
        "alpha": alpha,
        "input_scale": 1 / alpha if node.op_type == "Celu" else 1.0,
    }


def _function(node: ir.Node, shape: Shape) -> Attrs:
    name = node.op_type.lower()
    return {"function": name} if name in ops.FUNCTIONS else _VARIANT


_BY_OP: Mapping[str, Callable[[ir.Node, Shape], Attrs]] = {
    **dict.fromkeys(("lstm", "gru", "rnn"), _recurrent),
    **dict.fromkeys(("max_pool", "avg_pool"), _pool),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "maximum", "minimum"), _arithmetic),
    **dict.fromkeys(ops.SOFTMAXES, _softmax),
    **dict.fromkeys(ops.NORMS, _normalization),
    "conv": _convolution,
    "conv_transpose": _transposed_convolution,
    "linear": _product,
    "matmul": _matmul,
    "einsum": _einsum,
    "batch_norm": lambda node, shape: _VARIANT,  # `rewrites` makes a plain one a Mul and an Add
    "reduce": _vector_norm,
    "norm": _unit_norm,
    "argmax": _argmax,
    "transpose": lambda node, shape: {
        "perm": tuple(attribute(node, "perm", range(len(shape))[::-1]))
    },
    "rearrange": _rearrange,
    "concat": lambda node, shape: {"axis": attribute(node, "axis", 0)},
    "split": _split,
    "slice": _slice,
    "gather": _gather,
    "scatter": _scatter,
    "expand": _expand,
    "pad": _pad,
    "resize": _resize,
    "clip": _clip,
    "where": _where,
    "compare": _named(_COMPARISONS),
    "logical": _named({"And": "and", "Or": "or", "Not": "not"}),
    "cast": _cast,
    "cumsum": _cumsum,
    "elu": _elu,
    "gelu": lambda node, shape: {"approximate": attribute(node, "approximate", "none")},
    "silu": lambda node, shape: _unless(attribute(node, "alpha", 1) == 1),
    "softplus": lambda node, shape: {"beta": 1.0, "threshold": math.inf},
    "leaky_relu": lambda node, shape: {"alpha": attribute(node, "alpha", 0.01)},
    "hardsigmoid": lambda node, shape: {
        "alpha": attribute(node, "alpha", 0.2),
        "beta": attribute(node, "beta", 0.5),
    },
    "elementwise": _function,
}
