"""Finding the keys and values of attention, which a text generator keeps as its cache."""

from __future__ import annotations

from collections.abc import Iterator

from mpplanner.graph import ops
from mpplanner.graph.model import Graph


def keys_and_values(graph: Graph) -> tuple[str, ...]:
    """Each as it is before any heads are repeated."""
    found = []
    for node in graph.nodes:
        if node.op != "matmul" or any(map(graph.is_constant, node.inputs)):
            continue
        softmax = graph.producers.get(_before_rearranging(graph, node.inputs[0]))
        if softmax is not None and softmax.op == "softmax":
            keys = next(_keys(graph, softmax.inputs[0]), None)
            found += [keys, node.inputs[1]] if keys else []
    return tuple(dict.fromkeys(_before_rearranging(graph, name) for name in found))


def _keys(graph: Graph, scores: str) -> Iterator[str]:
    node = graph.producers.get(scores)
    if node is not None and node.op == "matmul":
        yield node.inputs[1]
    elif node is not None and node.op in ops.ADJUSTING_ATTENTION:
        for name in graph.variable_inputs(node):
            yield from _keys(graph, name)


def _before_rearranging(graph: Graph, name: str) -> str:
    while (node := graph.producers.get(name)) and node.op in ops.REARRANGING:
        name = node.inputs[0]
    return name
