"""Ops that exporters write as several ONNX nodes.

A pattern is an op type with one pattern per input, a number, or a name that binds a value. A
match only names and groups the nodes: they still run as they are written.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from mpplanner.readers.onnx.editing import (
    array_of,
    attribute,
    is_known,
    is_op,
    shape_of,
    sole_consumer,
)
from mpplanner.readers.onnx.rewrites import is_per_channel
from mpplanner.readers.onnx.table import Reading, read_node

Pattern = Any
_SCALAR = object()  # any constant with one element
_BOUND_TO_CONSTANTS = ("gain", "bias")


@dataclass(frozen=True)
class Match:
    """The nodes matched so far, each after those that feed it, and the values bound."""

    nodes: tuple[ir.Node, ...] = ()
    bound: dict[str, ir.Value] = field(default_factory=dict)


def _halved_product(gate: Pattern) -> list[Pattern]:
    return [
        ("Mul", ("Mul", "x", gate), 0.5),
        ("Mul", ("Mul", "x", 0.5), gate),
        ("Mul", "x", ("Mul", gate, 0.5)),
    ]


def _with_gain(normalized: Pattern) -> list[Pattern]:
    scaled = ("Mul", normalized, "gain")
    return [("Add", scaled, "bias"), scaled, normalized]


def _root_mean_square(value: Pattern) -> Pattern:
    return ("Sqrt", ("Add", ("ReduceMean", ("Pow", value, 2)), _SCALAR))


_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_CUBIC = ("Mul", ("Add", "x", ("Mul", ("Pow", "x", 3), 0.044715)), math.sqrt(2 / math.pi))
_GELU_GATES = (
    ("Erf", ("Div", "x", math.sqrt(2))),
    ("Erf", ("Mul", "x", math.sqrt(0.5))),
    ("Tanh", _CUBIC),
)
_RELU6_GATE = ("Clip", ("Add", "x", 3), 0, 6)

_PATTERNS: dict[str, list[Pattern]] = {
    "silu": [("Mul", "x", ("Sigmoid", "x"))],
    "mish": [("Mul", "x", ("Tanh", ("Softplus", "x")))],
    "hardswish": [
        ("Mul", "x", ("HardSigmoid", "x")),
        ("Div", ("Mul", "x", _RELU6_GATE), 6),
        ("Mul", "x", ("Div", _RELU6_GATE, 6)),
    ],
    "gelu": [each for gate in _GELU_GATES for each in _halved_product(("Add", gate, 1))],
    "layer_norm": _with_gain(("Div", _CENTRED, _root_mean_square(_CENTRED))),
    "rms_norm": [
        *_with_gain(("Mul", "x", ("Reciprocal", _root_mean_square("x")))),
        *_with_gain(("Mul", "x", ("Div", 1, _root_mean_square("x")))),
    ],
}


def find(last: ir.Node) -> tuple[tuple[ir.Node, ...], Reading] | None:
    """The nodes of a pattern that ends in `last`, and the op that they make."""
    if last.meta.get("batch_norm"):
        candidates = {"batch_norm": _with_gain("x")[:1]}
    else:
        candidates = _PATTERNS if is_op(last, "Add", "Mul", "Div") else {}
    for op, patterns in candidates.items():
        for pattern in patterns:
            for match in _matches(pattern, last.outputs[0], Match()):
                if _is_closed(match.nodes):
                    inputs = (match.bound.get(key) for key in ("x", *_BOUND_TO_CONSTANTS))
                    return match.nodes, Reading(op, tuple(inputs), {})
    return _biased_product(last) if is_op(last, "Add") else None


def _biased_product(add: ir.Node) -> tuple[tuple[ir.Node, ...], Reading] | None:
    for product, bias in (add.inputs, add.inputs[::-1]):
        node = product.producer() if product else None
        if not product or not node or not is_op(node, "MatMul") or product.meta.get("stored"):
            continue
        reading = read_node(node)
        if reading.op == "linear" and sole_consumer(product) and is_per_channel(bias, product, -1):
            return (node, add), Reading("linear", (*reading.inputs, bias), reading.attrs)
    return None


def _is_closed(nodes: tuple[ir.Node, ...]) -> bool:
    """True if nothing else needs what lies between the nodes."""
    return all(
        node.graph is nodes[-1].graph
        and not value.is_graph_output()
        and set(value.consumers()) <= set(nodes)
        for node in nodes[:-1]
        for value in node.outputs
    )


def _matches(pattern: Pattern, value: ir.Value | None, match: Match) -> Iterator[Match]:
    if value is None:
        return
    if isinstance(pattern, str):
        fits = is_known(value) == (pattern in _BOUND_TO_CONSTANTS)
        if fits and match.bound.get(pattern, value) is value:
            yield Match(match.nodes, match.bound | {pattern: value})
    elif isinstance(pattern, tuple):
        yield from _node_matches(pattern, value, match)
    elif is_known(value) and math.prod(shape_of(value)) == 1:
        number = float(array_of(value).ravel()[0])
        if pattern is _SCALAR or math.isclose(number, pattern, rel_tol=2e-3):
            yield match


def _is_hardswish_gate(node: ir.Node) -> bool:
    slope, offset = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    return math.isclose(slope, 1 / 6, rel_tol=1e-3) and math.isclose(offset, 0.5, rel_tol=1e-3)


def _node_matches(pattern: Pattern, value: ir.Value, match: Match) -> Iterator[Match]:
    op_type, *operands = pattern
    node = value.producer()
    if node is None or not is_op(node, op_type) or len(node.inputs) < len(operands):
        return
    if op_type == "HardSigmoid" and not _is_hardswish_gate(node):
        return
    for inputs in (node.inputs, node.inputs[::-1]) if op_type in ("Add", "Mul") else (node.inputs,):
        found = [match]
        for part, each in zip(operands, inputs, strict=False):
            found = [longer for shorter in found for longer in _matches(part, each, shorter)]
        for result in found:
            yield Match(tuple(dict.fromkeys((*result.nodes, node))), result.bound)
