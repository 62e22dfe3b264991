"""The form in which a model is planned: with its state, and with the layers that its target has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mpplanner.graph.packaged import PackagedGraph
from mpplanner.readers import recurrence
from mpplanner.readers.rewritten import RewrittenSource, as_read
from mpplanner.readers.source import Source
from mpplanner.readers.states import fed_back, with_states


def adapted(source: Source, states: Mapping[str, str], writes_out: bool) -> Source:
    """`writes_out` says that the target has no recurrent layers of its own.

    A file that is judged as it stands stays so. Its float form is adapted in turn.
    """
    inner = as_read(source)
    graph = inner.graph
    if isinstance(graph, PackagedGraph) or any(x.stored for x in graph.tensors.values()):
        fed_back(inner, states)
        return inner
    writes_out |= any("cell_clip" in node.attrs for node in graph.nodes)  # ONNX's own lacks it
    writes_out = writes_out and recurrence.can_write_out(graph)
    if not (states or graph.own_states or writes_out):
        return inner
    is_done = isinstance(source, RewrittenSource) and source.is_written_out == writes_out
    if is_done and isinstance(source, RewrittenSource) and source.states == states:
        return source
    rewritten = with_states(inner, states)
    return recurrence.written_out(rewritten) if writes_out else rewritten


def as_saved(source: Source, example: Any) -> Source:
    """In the form that it had when a plan was made, whose `example` this is."""
    rewrites = (example or {}).get("rewrites")
    return (
        adapted(source, rewrites["states"], rewrites["written_out"])
        if rewrites
        else as_read(source)
    )
