"""Where a model can be cut, so that what a device lacks is left to the firmware."""

from __future__ import annotations

import shlex
from collections.abc import Container, Iterable

from mpplanner.errors import ModelError, suggestion
from mpplanner.graph.feedback import descendants
from mpplanner.graph.model import Graph, Node


def frontier(graph: Graph, refused: Iterable[Node], named: Container[str] | None) -> list[str]:
    """The last tensors before these nodes, and the outputs that do not depend on them.

    `named` are the tensors that the user's own model has, if the graph has others too.
    """
    lost = [name for node in refused for name in node.outputs]
    computed = descendants(graph, graph.entering).difference(graph.entering)
    while True:
        beyond = descendants(graph, lost)
        read = (x for node in graph.nodes if beyond.intersection(node.outputs) for x in node.inputs)
        ends = [x for x in dict.fromkeys((*read, *graph.outputs)) if x in computed - beyond]
        unnamed = [name for name in ends if named is not None and name not in named]
        if not unnamed:
            return ends if beyond else []
        lost += unnamed


def cut_advice(graph: Graph, refused: Iterable[Node], named: Container[str] | None = None) -> str:
    """A sentence, after a space. There is none if nothing would be left."""
    names = frontier(graph, refused, named)
    flag = f"--outputs {shlex.join(names)} (outputs= in Python)"
    return f" To leave that part out, pass {flag}." if names else ""


def check_names(names: Iterable[str], computed: Iterable[str], others: Container[str]) -> None:
    known = list(computed)
    for name in (name for name in names if name not in known):
        if name in others:
            raise ModelError(
                f"The outputs name {name!r}, which is an input or a constant. Name a tensor that "
                "the model computes."
            )
        raise ModelError(
            f"The outputs name {name!r}, which the model does not compute."
            + (suggestion(name, known) or f" Its last tensors are {shlex.join(known[-3:])}.")
        )
