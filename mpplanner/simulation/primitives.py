"""Steps for simple nodes, which their attributes define. They count axes from the end, and so take
stacks as they are: over a long stream, lifting each one by `vmap` would take most of the time."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node
from mpplanner.simulation.program import Step

_PLAIN: Mapping[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "sigmoid", "tanh", "relu")},
    "linear": torch.nn.functional.linear,
}


def only_moves(graph: Graph, node: Node) -> bool:
    """Whether a reader's node is one that `primitive_step` can stand in for."""
    if node.op not in ("reshape", "transpose", "slice", "concat") or not ops.is_described(node):
        return False
    ranks = {len(graph.tensors[name].shape) for name in (*filter(None, node.inputs), *node.outputs)}
    is_plain = len(ranks) == 1 if node.op == "concat" else len(node.inputs) == 1
    is_forward = all(step > 0 for _, _, step in node.attrs.get("spans", ()))
    return is_plain and is_forward and graph.variable_inputs(node) == node.inputs


def primitive_step(graph: Graph, node: Node) -> Step:
    function = _PLAIN.get(node.op) or _function(graph, node)
    return Step(node.name, lambda *x: (function(*x),), node.inputs, node.outputs, takes_stacks=True)


def _function(graph: Graph, node: Node) -> Callable[..., torch.Tensor]:
    given, shape = (graph.tensors[name].shape for name in (node.inputs[0], node.outputs[0]))
    attrs, rank = node.attrs, len(given)
    if node.op == "clip":
        return lambda x: x.clamp(*attrs["bounds"])
    if node.op == "concat":
        return lambda *parts: torch.cat(parts, attrs["axis"] % rank - rank)
    if node.op == "transpose":
        perm = [axis % rank - rank for axis in attrs["perm"]]
        return lambda x: x.permute([*range(x.ndim - rank), *perm])
    index = (..., *(slice(at, at + n * step, step) for at, n, step in attrs.get("spans", ())))
    if node.op == "slice" and tuple(n for _, n, _ in attrs["spans"]) == shape:
        return lambda x: x[index]
    return lambda x: x[index].reshape((*x.shape[: x.ndim - rank], *shape))
