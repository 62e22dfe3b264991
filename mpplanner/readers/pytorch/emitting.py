"""Recording one ATen op, as itself or as the simpler ops that a device would run."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from mpplanner.readers.pytorch import aten, layers
from mpplanner.readers.pytorch.recording import Arguments, named, record
from mpplanner.readers.pytorch.trace import Trace, Value

ops = torch.ops.aten


def emit(trace: Trace, target: Any, *args: Any, **kwargs: Any) -> Any:
    """Record `target(*args, **kwargs)` and return its result, with Values for tensors."""
    name, arguments = aten.name_of(target), named(target, args, kwargs)
    if name in aten.IDENTITIES and not arguments.get("train"):
        return args[0]
    if name in _REWRITES and (result := _REWRITES[name](trace, name, arguments)) is not None:
        return result
    return record(trace, target, arguments, name)


def _reshape(trace: Trace, name: str, arguments: Arguments) -> Any:
    """A view needs the strides that it was traced with; a reshape takes any."""
    if "dtype" in arguments:
        return None
    source, shape = arguments.values()
    shape = list(shape.shape if isinstance(shape, Value) else shape)
    return record(trace, ops.reshape.default, {"self": source, "shape": shape}, name)


def _expand_as(trace: Trace, name: str, arguments: Arguments) -> Any:
    return emit(trace, ops.expand.default, arguments["self"], list(arguments["other"].shape))


def _cast(trace: Trace, name: str, arguments: Arguments) -> Any:
    """Everything runs in float32 on one device, so most casts vanish."""
    source = arguments["self"]
    dtype = arguments["other"].dtype if "other" in arguments else arguments.get("dtype")
    if dtype in (None, source.dtype):
        return source
    return record(trace, ops._to_copy.default, {"self": source, "dtype": dtype}, "to")


def _copy(trace: Trace, name: str, arguments: Arguments) -> Any:
    """Out of place, a copy is its source in the shape and type of its destination."""
    destination = arguments["self"]
    source = _cast(trace, name, {"self": arguments["src"], "dtype": destination.dtype})
    if source.shape == destination.shape:
        return source
    if math.prod(source.shape) == math.prod(destination.shape):
        return emit(trace, ops.reshape.default, source, list(destination.shape))
    return emit(trace, ops.expand.default, source, list(destination.shape))


def _plain_linear(trace: Trace, name: str, arguments: Arguments) -> Any:
    data, weight, bias = arguments.values()
    if len(weight.shape) == 2:
        return layers.linear(trace, name, data, weight, bias, 0)
    product = emit(trace, ops.matmul.default, data, weight)
    return product if bias is None else emit(trace, ops.add.Tensor, product, bias)


def _added_product(trace: Trace, name: str, arguments: Arguments) -> Any:
    added, left, right = list(arguments.values())[:3]
    alpha, beta = arguments.get("alpha", 1), arguments.get("beta", 1)
    if (
        layers.is_matrix(right)
        and added.is_constant
        and len(added.shape) == 1
        and alpha == beta == 1
    ):
        return layers.linear(trace, name, left, right, added, 1)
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
    weights = record(trace, softmax, {"self": scores, "dim": -1}, "softmax")
    return emit(trace, ops.matmul.default, weights, value)


def _recurrent(trace: Trace, name: str, arguments: Arguments) -> Any:
    """One node per layer, so that the sequences between layers are counted and quantized."""
    if "batch_sizes" in arguments:
        return None
    depth, directions = arguments["num_layers"], 1 + arguments["bidirectional"]
    states = arguments["hx"] if name == "lstm" else [arguments["hx"]]
    per_layer = len(arguments["params"]) // depth
    data, finals = arguments["input"], []
    for layer in range(depth):
        span = (0, layer * directions, (layer + 1) * directions)
        initial = [emit(trace, ops.slice.Tensor, s, *span) if depth > 1 else s for s in states]
        weights = list(arguments["params"][layer * per_layer : (layer + 1) * per_layer])
        single = arguments | {"input": data, "params": weights, "num_layers": 1, "dropout": 0.0}
        single["hx"] = initial if name == "lstm" else initial[0]
        data, *final = trace.record(layers.recurrent_layer(name, single, 1 + len(states)))
        finals.append(final)
    joined = (emit(trace, ops.cat.default, list(column)) for column in zip(*finals, strict=True))
    return (data, *(joined if depth > 1 else finals[0]))


_REWRITES: dict[str, Callable[[Trace, str, Arguments], Any]] = {
    **dict.fromkeys(("view", "_unsafe_view", "view_copy", "view_as", "reshape_as"), _reshape),
    "expand_as": _expand_as,
    "copy": _copy,
    **dict.fromkeys(("to", "_to_copy", "type_as"), _cast),
    "linear": _plain_linear,
    **dict.fromkeys(("matmul", "mm"), layers.product),
    **dict.fromkeys(("addmm", "baddbmm"), _added_product),
    **dict.fromkeys(("index", "index_select"), layers.look_up),
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("batch_norm", "native_batch_norm"), layers.batch_norm),
    "_native_batch_norm_legit_no_training": layers.batch_norm,
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrent),
}
