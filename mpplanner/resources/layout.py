"""What decides how a target lays an activation out."""

from __future__ import annotations

from mpplanner.formats.packaged import PackagedGraph
from mpplanner.graph.model import Graph


def is_at_edge(graph: Graph, name: str) -> bool:
    """True for the model's inputs and outputs, and an input put into the framework's layout."""
    maker = None if isinstance(graph, PackagedGraph) else graph.producers.get(name)
    source = maker.inputs[0] if maker and maker.op == "transpose" else name
    return source in graph.inputs or name in graph.outputs
