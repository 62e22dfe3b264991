"""The parts of a graph that feed on their own results, from call to call or from step to step."""

from __future__ import annotations

from collections.abc import Iterable

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node


def descendants(graph: Graph, names: Iterable[str]) -> set[str]:
    """These tensors and all that are computed from them."""
    found = set(names)
    for node in graph.nodes:
        if found.intersection(node.inputs):
            found.update(node.outputs)
    return found


def ancestors(graph: Graph, names: Iterable[str]) -> set[str]:
    """These tensors and all that they are computed from."""
    found = set(names)
    for node in reversed(graph.nodes):
        if found.intersection(node.outputs):
            found.update(filter(None, node.inputs))
    return found


def between(graph: Graph, starts: Iterable[str], ends: Iterable[str]) -> list[Node]:
    after, before = descendants(graph, starts), ancestors(graph, ends)
    return [x for x in graph.nodes if after.intersection(x.inputs) and before & set(x.outputs)]


def accumulating(graph: Graph) -> set[str]:
    """The tensors whose rounding errors come round again, and so add up.

    A delay line is not among them: it only moves values, and drops each in the end.
    """
    found = {name for group in graph.tied for name in group}
    successors = {state: computed for computed, state in graph.states.items()}
    fed = {
        state: {graph.states[x] for x in descendants(graph, [state]) & graph.states.keys()}
        for state in successors
    }
    for reached in fed.values():  # two states may feed each other
        while more := {x for state in reached for x in fed[state]} - reached:
            reached |= more
    for state, reached in fed.items():
        ring = [other for other in reached if state in fed[other]]
        loop = between(graph, ring, (successors[other] for other in ring))
        if not all(ops.OPS[node.op].selects for node in loop):
            found.update(ring, *(node.outputs for node in loop))
    return found
