"""Which values a tensor can take, and which of them make a difference to what follows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node


class Interval(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def clip(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def clipped_to(self, other: Interval) -> Interval:
        return Interval(other.clip(self.low), other.clip(self.high))

    def times(self, other: Interval) -> Interval:
        products = [a * b if a and b else 0.0 for a in self for b in other]
        return Interval(min(products), max(products))


def hull(intervals: Iterable[Interval]) -> Interval:
    """The least interval that holds them all. Of none, nothing is known."""
    lows, highs = zip(*(list(intervals) or [Interval()]), strict=True)
    return Interval(min(lows), max(highs))


PROBABILITIES = frozenset({"sigmoid", "hardsigmoid", "softmax"})
# Beyond these inputs, a function is flat, or within about a thousandth of it.
_LIVE = {
    "relu": Interval(0),
    "relu6": Interval(0, 6),
    "hardswish": Interval(-3),
    "sigmoid": Interval(-9, 9),
    "tanh": Interval(-4.5, 4.5),
    "gelu": Interval(-4),
    "elu": Interval(-8),
    **dict.fromkeys(("silu", "mish", "softplus"), Interval(-9)),
}
_INPUT_FACTORS = {"elu": "input_scale", "softplus": "beta"}  # attributes that stretch a tail
_TAILED = frozenset({"sigmoid", "tanh", "gelu", "elu", "silu", "mish", "softplus"})
_RESULTS = {
    **dict.fromkeys(PROBABILITIES, Interval(0, 1)),
    **dict.fromkeys(("relu", "softplus", "exp", "abs", "sqrt"), Interval(0)),
    "relu6": Interval(0, 6),
    "tanh": Interval(-1, 1),
    "hardswish": Interval(-0.375),
    "gelu": Interval(-0.171),
    "silu": Interval(-0.279),
    "mish": Interval(-0.309),
}
_AVERAGING = frozenset({"avg_pool", "mean"})


def live_intervals(
    graph: Graph,
    gains: Mapping[str, Interval],
    tails: float = 1.0,
    reach: Mapping[str, Interval] | None = None,
) -> dict[str, Interval]:
    """For each tensor, the interval to which it could be clipped without changing any output.

    `gains` holds the range of the factors by which a node sees its input. A function that only
    tends to a limit is followed `tails` times as far as 8 bits need. `reach` has intervals that
    tensors stay in: a sum that feeds a gate needs of one term only what the other can take back.
    """
    live: dict[str, Interval] = {}

    def needed(node: Node, name: str) -> Interval:
        if ops.OPS[node.op].selects:
            return hull(live[x] for x in node.outputs if graph.consumers[x] or x in graph.leaving)
        if gate := _own_gate(graph, node, name):
            return Interval(needed(gate, name).low)
        if node.op == "add" and len(set(node.inputs)) == 2 and reach:
            (other,), summed = set(node.inputs) - {name}, live[node.outputs[0]]
            if other in reach and all(map(math.isfinite, summed)) and ops.is_described(node):
                return Interval(summed.low - reach[other].high, summed.high - reach[other].low)
        stretch = tails if node.op in _TAILED else 1.0
        factors = gains.get(node.name, Interval(1, 1)).times(Interval(stretch, stretch))
        return _live(node).times(factors) if node.inputs[0] == name else Interval()

    for name in (*(x for node in reversed(graph.nodes) for x in node.outputs), *graph.entering):
        readers = () if name in graph.leaving else graph.consumers[name]
        live[name] = hull(needed(node, name) for node in readers)
    return live


def _live(node: Node) -> Interval:
    if node.attrs.get("variant"):
        return Interval()
    if node.op == "clip" and "bounds" in node.attrs:
        return Interval(*node.attrs["bounds"])
    if node.op == "hardsigmoid" and node.attrs.get("alpha", 0) > 0:
        alpha, beta = node.attrs["alpha"], node.attrs["beta"]
        return Interval(-beta / alpha, (1 - beta) / alpha)
    if key := _INPUT_FACTORS.get(node.op):
        factor = node.attrs.get(key, 1)
        return Interval(_LIVE[node.op].low / factor) if factor > 0 else Interval()
    return _LIVE.get(node.op, Interval())


def _own_gate(graph: Graph, node: Node, name: str) -> Node | None:
    """The sigmoid in x * sigmoid(x), which is a SiLU written out, or its hard twin."""
    makers = (graph.producers.get(x) for x in node.inputs if node.op == "mul" and x != name)
    gates = (x for x in makers if x and x.op in ("sigmoid", "hardsigmoid"))
    return next((gate for gate in gates if gate.inputs[0] == name), None)


def possible_intervals(
    graph: Graph, gains: Mapping[str, Interval], of_constant: Callable[[str], Interval]
) -> dict[str, Interval]:
    """For each tensor, an interval that it stays in whatever the model's input is."""
    possible = dict.fromkeys(graph.entering, Interval())

    def operand(name: str) -> Interval:
        return of_constant(name) if graph.is_constant(name) else possible.get(name, Interval())

    for node in graph.nodes:
        result = _result(node, operand).times(gains.get(node.name, Interval(1, 1)))
        possible |= dict.fromkeys(node.outputs, result)
    return possible


def _result(node: Node, operand: Callable[[str], Interval]) -> Interval:
    if node.op == "concat":
        return hull(map(operand, node.inputs))
    if node.op in ops.REARRANGING or node.op in ("slice", "split", "max_pool"):
        return operand(node.inputs[0])
    if node.attrs.get("variant") or (node.op == "softplus" and node.attrs.get("beta", 1) < 0):
        return Interval()
    if node.op in _AVERAGING:  # padding may count as zeros
        return hull([operand(node.inputs[0]), Interval(0, 0)])
    if node.op == "clip":
        return _live(node)
    if node.op in ("mul", "add"):
        operands = [operand(name) for name in node.inputs if name]
        if len(operands) == 1 and "scalar" in node.attrs:
            operands.append(Interval(node.attrs["scalar"], node.attrs["scalar"]))
        if len(operands) == 2 and node.op == "mul":
            return operands[0].times(operands[1])
        if len(operands) == 2 and all(math.isfinite(end) for each in operands for end in each):
            return Interval(*map(sum, zip(*operands, strict=True)))
    return _RESULTS.get(node.op, Interval())


def last_stretch(graph: Graph, names: Iterable[str]) -> list[Node]:
    """The nodes between some tensors and the last layers before them, from the tensors back."""
    wanted, stretch = set(names), []
    for node in reversed(graph.nodes):
        if wanted.intersection(node.outputs) and not ops.products(graph, node):
            stretch.append(node)
            wanted.update(node.inputs)
    return stretch
