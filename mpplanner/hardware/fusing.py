"""Grouping nodes into the ops that a target runs as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mpplanner.graph.model import Graph, Node

Pattern = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Fusion:
    """A chain of one or more nodes. Only the last one's outputs reach memory."""

    nodes: tuple[Node, ...]

    @property
    def name(self) -> str:
        return self.nodes[0].name

    @property
    def interior(self) -> tuple[str, ...]:
        return tuple(node.outputs[0] for node in self.nodes[:-1])

    @property
    def inputs(self) -> tuple[str, ...]:
        read = (name for node in self.nodes for name in node.inputs if name)
        return tuple(name for name in dict.fromkeys(read) if name not in self.interior)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.nodes[-1].outputs


def fuse(graph: Graph, patterns: Sequence[Pattern]) -> tuple[Fusion, ...]:
    """Every node in one fusion, in an order that runs. The longest pattern wins at each node."""
    taken: set[str] = set()
    by_last: dict[str, Fusion] = {}
    for node in graph.nodes:
        if node.name not in taken:
            chains = (_follow(graph, node, pattern, taken) for pattern in patterns)
            chain = max(chains, key=len, default=()) or (node,)
            taken.update(member.name for member in chain)
            by_last[chain[-1].name] = Fusion(chain)
    return tuple(by_last[node.name] for node in graph.nodes if node.name in by_last)


def _follow(graph: Graph, first: Node, pattern: Pattern, taken: set[str]) -> tuple[Node, ...]:
    if first.op not in pattern[0]:
        return ()
    chain = [first]
    for alternatives in pattern[1:]:
        result, *others = chain[-1].outputs
        readers = graph.consumers[result]
        if others or len(readers) != 1 or result in graph.leaving or graph.tensors[result].stored:
            return ()
        if readers[0].op not in alternatives or readers[0].name in taken:
            return ()
        chain.append(readers[0])
    return tuple(chain)
