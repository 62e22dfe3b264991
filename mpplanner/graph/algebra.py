"""Arithmetic as readers spell it, and the tensors within it that no integer scale holds.

A square has twice the digits of its operand, and so has a variance. Where one is only a step on the
way to a root or a divisor, as in a norm that is written out or a spectrum's magnitude, a target may
keep it in float.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node

_ROOTS = {0.5: "sqrt", -0.5: "rsqrt"}
_RECIPROCAL = {"scalar": 1.0, "reversed": True}
_REDUCING = ("mean", "sum", "reduce")
# Their results are float if an input is.
_PRESERVING = ("reshape", "transpose", "expand", "slice", "maximum", "minimum")
_ALGEBRAIC = (*_REDUCING, *_PRESERVING, "add", "sub", "mul", "div", "sqrt", "rsqrt", "abs", "clip")
_FARTHEST = 10  # ops from a square to its root


def plainest(node: Node) -> Node:
    """A square or a negation as a product, a reciprocal as a quotient, and a root by its name."""
    data, is_plain = node.inputs[:1], not node.attrs.get("variant")
    is_power = node.op == "pow" and is_plain and not node.attrs.get("reversed")
    exponent = node.attrs.get("scalar") if is_power else None
    if node.op == "neg":
        return replace(node, op="mul", attrs={"scalar": -1.0})
    if exponent == 2:
        return replace(node, op="mul", inputs=data * 2, attrs={})
    if exponent in _ROOTS:
        return replace(node, op=_ROOTS[exponent], inputs=data, attrs={})
    if exponent == -1 or node.attrs.get("function") == "reciprocal":
        return replace(node, op="div", inputs=data, attrs=_RECIPROCAL)
    return node


def operands(node: Node) -> list[str | float]:
    """Of an arithmetic op, in their order: tensors' names, and numbers."""
    found: list[str | float] = [*node.inputs]
    if len(found) == 1 and "scalar" in node.attrs:
        found.insert(0 if node.attrs.get("reversed") else 1, float(node.attrs["scalar"]))
    elif node.attrs.get("reversed") and "scalar" not in node.attrs:
        found.reverse()
    return found


def find_statistics(graph: Graph) -> frozenset[str]:
    """From each square to its root or its quotient, and on while only arithmetic follows."""
    plain = (plainest(node) for node in graph.nodes if ops.is_described(node))
    real = (node for node in plain if all(graph.tensors[x].is_real for x in node.inputs if x))
    makers = {node.outputs[0]: node for node in real if node.op in _ALGEBRAIC}
    found = set[str]()
    for name, node in makers.items():
        if node.op in ("sqrt", "rsqrt", "div"):
            found |= _from_squares(graph, makers, str(operands(node)[-1]), _FARTHEST)
        inputs = set(graph.variable_inputs(node))
        ends = node.op in _REDUCING or (node.op in ("add", "sub") and inputs - found)
        if inputs & found and not ends:
            found.add(name)

    def is_taken(name: str) -> bool:
        results = (node.outputs[0] for node in graph.consumers[name])
        return name not in graph.leaving and all(
            x in makers and (x in found or makers[x].op not in _PRESERVING) for x in results
        )

    for name in reversed(list(makers)):
        if name in found and (graph.tensors[name].stored or not is_taken(name)):
            found.remove(name)
    return frozenset(found)


def _from_squares(graph: Graph, makers: Mapping[str, Node], name: str, reach: int) -> set[str]:
    """The tensors between this one and the squares that it is made of, if there are any."""
    node = makers.get(name)
    if node is None or not reach:
        return set()
    inputs = graph.variable_inputs(node)
    if node.op == "reduce":
        return {name}
    if node.op in ("mul", "div") and len(inputs) > 1:
        is_square = node.op == "mul" and inputs[0] == inputs[1]
        return {name, *_centring(makers, inputs[0])} if is_square else set()
    earlier = set[str]().union(*(_from_squares(graph, makers, x, reach - 1) for x in inputs))
    return {name, *earlier} if earlier else set()


def _centring(makers: Mapping[str, Node], name: str) -> set[str]:
    """A difference from a mean, and that mean."""
    node = makers.get(name)
    parts = node.inputs if node and node.op == "sub" else ()
    means = {x for x in parts if x in makers and makers[x].op == "mean"}
    return {name, *means} if means else set()
