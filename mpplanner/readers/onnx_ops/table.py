"""The table of ONNX operators, and the lowering of a node to a torch function through it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from mpplanner.errors import ModelError
from mpplanner.readers.onnx_ops import (
    activations,
    arithmetic,
    convolution,
    linear,
    normalization,
    pooling,
    reductions,
    shapes,
)
from mpplanner.readers.onnx_ops.dtypes import to_torch
from mpplanner.readers.onnx_ops.entry import Operator, Site

__all__ = ["OPERATORS", "Lowered", "lower", "to_torch", "unsupported"]

Static = Callable[[ir.Value], np.ndarray | None]

OPERATORS: dict[str, Operator] = {
    **activations.OPS,
    **arithmetic.OPS,
    **convolution.OPS,
    **linear.OPS,
    **normalization.OPS,
    **pooling.OPS,
    **reductions.OPS,
    **shapes.OPS,
}


@dataclass(frozen=True)
class Lowered:
    """A node as a function of one tensor per entry of `inputs`, giving its named outputs."""

    function: Callable[..., tuple[torch.Tensor, ...]]
    inputs: tuple[ir.Value, ...]


def unsupported(node: ir.Node, opset: int) -> str | None:
    """Why `node` cannot be run, or None when it can."""
    if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
        return f"the operator {node.op_type} is not implemented"
    return None


def lower(node: ir.Node, opset: int, static: Static, widen_floats: bool = False) -> Lowered:
    """The function that computes `node`."""
    if reason := unsupported(node, opset):
        raise ModelError(f"Node {node.name!r} cannot be run: {reason}.")
    operator = OPERATORS[node.op_type]
    keywords = {name: attribute.value for name, attribute in node.attributes.items()}
    for name, value in keywords.items():
        if isinstance(value, ir.TensorProtocol):
            keywords[name] = to_torch(value.numpy())
    wanted = tuple(bool(output.name) for output in node.outputs)
    if "site" in operator.parameters:
        types = tuple(None if value is None else value.dtype for value in node.inputs)
        keywords["site"] = Site(opset, types, wanted, widen_floats)
    settings = {operator.parameters.index(name) for name in operator.settings}
    fixed: list[Any] = [None] * len(node.inputs)
    operands: dict[int, ir.Value] = {}
    for position, value in enumerate(node.inputs):
        if value is None:
            continue
        if position in settings and (constant := static(value)) is not None:
            fixed[position] = constant.tolist()
        else:
            operands[position] = value

    def function(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arguments = list(fixed)
        for position, tensor in zip(operands, tensors, strict=True):
            arguments[position] = tensor.tolist() if position in settings else tensor
        results = operator.function(*arguments, **keywords)
        if isinstance(results, torch.Tensor):
            return (results,)
        return tuple(result for result, named in zip(results, wanted, strict=False) if named)

    return Lowered(function, tuple(operands.values()))
