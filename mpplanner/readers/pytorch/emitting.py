"""Recording one ATen op, as itself or as the simpler ops that a device would run."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload

from mpplanner.graph.model import Kind
from mpplanner.readers.pytorch import aten
from mpplanner.readers.pytorch.settings import settings
from mpplanner.readers.pytorch.trace import Call, Trace, Value

ops = torch.ops.aten
Arguments = dict[str, Any]


@dataclass(frozen=True)
class _ByName:
    """Calls an op with its arguments by name."""

    target: Any

    def __call__(self, /, **arguments: Any) -> Any:
        if isinstance(self.target, OpOverload):
            return self.target(**arguments)
        return self.target(*arguments["args"], **arguments["kwargs"])


def emit(trace: Trace, target: Any, *args: Any, **kwargs: Any) -> Any:
    """Record `target(*args, **kwargs)` and return its result, with Values for tensors."""
    name, arguments = aten.name_of(target), _named(target, args, kwargs)
    if name in aten.IDENTITIES and not arguments.get("train"):
        return args[0]
    if name in _REWRITES and (result := _REWRITES[name](trace, name, arguments)) is not None:
        return result
    return _record(trace, target, arguments, name)


def _named(target: Any, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    if not isinstance(target, OpOverload):
        return {"args": args, "kwargs": kwargs}
    declared = target._schema.arguments
    defaults = {
        item.name: item.default_value
        for item in declared
        if item.has_default_value() and not item.kwarg_only
    }
    given = defaults | dict(zip((item.name for item in declared), args, strict=False)) | kwargs
    return {item.name: given[item.name] for item in declared if item.name in given}


def _record(trace: Trace, target: Any, arguments: Arguments, name: str) -> Any:
    op = aten.op_of(target, arguments)
    attrs = aten.ATTRIBUTES[op](arguments) if op in aten.ATTRIBUTES else {}
    call = Call(op, _ByName(target), arguments, name, attrs | settings(op, target, arguments))
    if name in aten.SHAPE_ONLY:
        return trace.fold(call)
    result = trace.record(call)
    if isinstance(result, Value) and op in ("transpose", "slice", "expand", "concat"):
        source = call.operands[0]
        if op == "transpose" and len(source.shape) == 2 and not _keeps_order(call):
            result.transpose_of = source if source.is_constant else None
        elif math.prod(source.shape) == math.prod(result.shape) and len(call.operands) == 1:
            call.op = "reshape" if op != "transpose" or _keeps_order(call) else op
    return result


def _keeps_order(transpose: Call) -> bool:
    blank = torch.empty(transpose.operands[0].shape, device="meta")
    return bool(transpose.function(**transpose.arguments | {"self": blank}).is_contiguous())


def _reshape(trace: Trace, name: str, arguments: Arguments) -> Any:
    """A view needs the strides that it was traced with; a reshape takes any."""
    if "dtype" in arguments:
        return None
    source, shape = arguments.values()
    shape = list(shape.shape if isinstance(shape, Value) else shape)
    return _record(trace, ops.reshape.default, {"self": source, "shape": shape}, name)


def _expand_as(trace: Trace, name: str, arguments: Arguments) -> Any:
    return emit(trace, ops.expand.default, arguments["self"], list(arguments["other"].shape))


def _cast(trace: Trace, name: str, arguments: Arguments) -> Any:
    """Everything runs in float32 on one device, so most casts vanish."""
    source = arguments["self"]
    dtype = arguments["other"].dtype if "other" in arguments else arguments.get("dtype")
    if dtype in (None, source.dtype):
        return source
    return _record(trace, ops._to_copy.default, {"self": source, "dtype": dtype}, "to")


def _copy(trace: Trace, name: str, arguments: Arguments) -> Any:
    """Out of place, a copy is its source in the shape and type of its destination."""
    destination = arguments["self"]
    source = _cast(trace, name, {"self": arguments["src"], "dtype": destination.dtype})
    if source.shape == destination.shape:
        return source
    if math.prod(source.shape) == math.prod(destination.shape):
        return emit(trace, ops.reshape.default, source, list(destination.shape))
    return emit(trace, ops.expand.default, source, list(destination.shape))


def _input_major_linear(input: torch.Tensor, weight: torch.Tensor, bias: Any) -> torch.Tensor:
    return torch.nn.functional.linear(input, weight.T, bias)


def _product(trace: Trace, name: str, arguments: Arguments) -> Any:
    """A product with a constant matrix on the right is a linear layer."""
    left, right = arguments.values()
    return _linear(trace, name, left, right, None, 1) if _is_matrix(right) else None


def _is_matrix(value: Value) -> bool:
    return value.is_constant and len(value.shape) == 2


def _plain_linear(trace: Trace, name: str, arguments: Arguments) -> Any:
    data, weight, bias = arguments.values()
    if len(weight.shape) == 2:
        return _linear(trace, name, data, weight, bias, 0)
    product = emit(trace, ops.matmul.default, data, weight)
    return product if bias is None else emit(trace, ops.add.Tensor, product, bias)


def _linear(trace: Trace, name: str, data: Value, weight: Value, bias: Any, out_axis: int) -> Any:
    while weight.transpose_of is not None:  # so that a tied weight stays one tensor
        weight, out_axis = weight.transpose_of, 1 - out_axis
    function = _input_major_linear if out_axis else _ByName(ops.linear.default)
    arguments = {"input": data, "weight": weight, "bias": bias}
    return trace.record(Call("linear", function, arguments, name, {"out_axis": out_axis}))


def _look_up(trace: Trace, name: str, arguments: Arguments) -> Any:
    """Picking rows of a constant matrix is an embedding, and its table can be quantized."""
    table = arguments["self"]
    rows, *others = arguments["indices"] if name == "index" else [arguments["index"]]
    if others or arguments.get("dim", 0) != 0 or not _is_matrix(table) or rows.is_constant:
        return None
    if rows.dtype not in (torch.int32, torch.int64) or not rows.shape:
        return None
    if not table.dtype.is_floating_point or not (table.data.is_meta or table.data.isfinite().all()):
        return None
    return trace.record(Call("embedding", _rows, {"weight": table, "indices": rows}, name))


def _rows(weight: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return weight[indices]  # unlike torch.embedding, this takes negative indices


def _added_product(trace: Trace, name: str, arguments: Arguments) -> Any:
    added, left, right = list(arguments.values())[:3]
    alpha, beta = arguments.get("alpha", 1), arguments.get("beta", 1)
    if _is_matrix(right) and added.is_constant and len(added.shape) == 1 and alpha == beta == 1:
        return _linear(trace, name, left, right, added, 1)
    product = emit(trace, ops.matmul.default, left, right)
    product = product if alpha == 1 else emit(trace, ops.mul.Tensor, product, alpha)
    return product if beta == 0 else emit(trace, ops.add.Tensor, product, added, alpha=beta)


def _attention(trace: Trace, name: str, arguments: Arguments) -> Any:
    """Fused attention written out, so that both products and the scores are counted."""
    query, key, value, mask = (arguments[k] for k in ("query", "key", "value", "attn_mask"))
    if arguments.get("enable_gqa") and (repeats := query.shape[-3] // key.shape[-3]) > 1:
        repeat = ops.repeat_interleave.self_int
        key, value = (emit(trace, repeat, tensor, repeats, -3) for tensor in (key, value))
    scores = emit(trace, ops.matmul.default, query, emit(trace, ops.transpose.int, key, -2, -1))
    scale = arguments.get("scale")
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = scores if scale == 1 else emit(trace, ops.mul.Tensor, scores, scale)
    # A mask from the caller may hide a whole row, for which PyTorch's attention gives zeros.
    may_hide_all = mask is not None and not mask.is_constant
    if arguments["is_causal"]:
        ones = emit(trace, ops.new_ones.default, query, list(scores.shape[-2:]), dtype=torch.bool)
        mask = emit(trace, ops.tril.default, ones)
    if mask is not None and mask.dtype == torch.bool:
        scores = emit(trace, ops.where.ScalarOther, mask, scores, -math.inf)
    elif mask is not None:
        scores = emit(trace, ops.add.Tensor, scores, mask)
    softmax = ops._safe_softmax.default if may_hide_all else ops.softmax.int
    weights = _record(trace, softmax, {"self": scores, "dim": -1}, "softmax")
    return emit(trace, ops.matmul.default, weights, value)


def _channel_affine(input: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    shape = (-1, *[1] * (input.ndim - 2))
    return torch.addcmul(shift.reshape(shape), input, scale.reshape(shape))


def _batch_norm(trace: Trace, name: str, arguments: Arguments) -> Any:
    """With running statistics, a batch norm is one scale and one shift per channel."""
    weight, bias, mean, variance = (
        arguments.get(key) for key in ("weight", "bias", "running_mean", "running_var")
    )
    given = [value for value in (weight, bias, mean, variance) if value is not None]
    if mean is None or variance is None or arguments.get("training"):
        return None
    if not all(value.is_constant for value in given):
        return None
    scale = (variance.data.double() + arguments["eps"]).rsqrt() * (weight.data if weight else 1)
    shift = (bias.data if bias else 0) - mean.data * scale
    constants = {
        key: trace.shared(
            (key, *given),
            Value(named.name, Kind.CONSTANT, data.float(), [*named.aliases, other.name]),
        )
        for key, data, named, other in (
            ("scale", scale, weight or variance, variance),
            ("shift", shift, bias or mean, mean),
        )
    }
    call = Call(
        "batch_norm", _channel_affine, {"input": arguments["input"], **constants}, "batch_norm"
    )
    result = trace.record(call)
    return result if name == "batch_norm" else (result, None, None, None)


def _recurrent(trace: Trace, name: str, arguments: Arguments) -> Any:
    """One node per layer, so that the sequences between layers are counted and quantized."""
    if "batch_sizes" in arguments:
        return None
    layers, directions = arguments["num_layers"], 1 + arguments["bidirectional"]
    states = arguments["hx"] if name == "lstm" else [arguments["hx"]]
    per_layer = len(arguments["params"]) // layers
    data, finals = arguments["input"], []
    for layer in range(layers):
        span = (0, layer * directions, (layer + 1) * directions)
        initial = [emit(trace, ops.slice.Tensor, s, *span) if layers > 1 else s for s in states]
        weights = list(arguments["params"][layer * per_layer : (layer + 1) * per_layer])
        single = arguments | {"input": data, "params": weights, "num_layers": 1, "dropout": 0.0}
        single["hx"] = initial if name == "lstm" else initial[0]
        data, *final = trace.record(_recurrent_layer(name, single, 1 + len(states)))
        finals.append(final)
    joined = (emit(trace, ops.cat.default, list(column)) for column in zip(*finals, strict=True))
    return (data, *(joined if layers > 1 else finals[0]))


def _recurrent_layer(name: str, arguments: Arguments, first_slot: int) -> Call:
    weights = arguments["params"]
    per_direction = len(weights) // (1 + arguments["bidirectional"])
    attrs: dict[str, list[int]] = {"input_kernels": [], "hidden_kernels": [], "biases": []}
    for index, weight in enumerate(weights):
        role = "hidden_kernels" if index % per_direction else "input_kernels"
        attrs[role if len(weight.shape) == 2 else "biases"].append(first_slot + index)
    axes = (0 if arguments["batch_first"] else 1, *[1] * (first_slot - 1))
    batch_axes = (*axes, *[None] * len(weights), *axes)
    return Call(
        aten.OPS[name], _ByName(getattr(ops, name).input), arguments, name, attrs, batch_axes
    )


_REWRITES: dict[str, Callable[[Trace, str, Arguments], Any]] = {
    **dict.fromkeys(("view", "_unsafe_view", "view_copy", "view_as", "reshape_as"), _reshape),
    "expand_as": _expand_as,
    "copy": _copy,
    **dict.fromkeys(("to", "_to_copy", "type_as"), _cast),
    "linear": _plain_linear,
    **dict.fromkeys(("matmul", "mm"), _product),
    **dict.fromkeys(("addmm", "baddbmm"), _added_product),
    **dict.fromkeys(("index", "index_select"), _look_up),
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("batch_norm", "native_batch_norm"), _batch_norm),
    "_native_batch_norm_legit_no_training": _batch_norm,
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrent),
}
