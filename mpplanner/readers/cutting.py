"""The tensors at which a model is cut: those that the user names, and those that we suggest."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from mpplanner.device import deployment
from mpplanner.errors import ArgumentError
from mpplanner.graph.cutting import cut_advice
from mpplanner.graph.model import Graph, Node
from mpplanner.hardware.choices import Candidates
from mpplanner.readers.dispatch import is_instance
from mpplanner.readers.rewritten import as_read
from mpplanner.readers.source import Source
from mpplanner.readers.tflite.reader import TFLiteSource


def checked_outputs(outputs: Any) -> tuple[str, ...]:
    if outputs is None:
        return ()
    names = (outputs,) if isinstance(outputs, str) else outputs
    if not isinstance(names, Sequence) or not names or not all(isinstance(x, str) for x in names):
        raise ArgumentError("outputs lists the names of the tensors at which the model is to end.")
    if len(set(names)) < len(names):
        raise ArgumentError(f"The outputs name {max(names, key=names.count)!r} twice.")
    return tuple(names)


def unwritable(source: Source, candidates: Candidates) -> str | None:
    """`deployment.obstacle`, and where to cut."""
    found = deployment.obstacle(candidates)
    return found and found + where_to_cut(source, candidates.graph, refused_nodes(candidates))


def refused_nodes(candidates: Candidates) -> list[Node]:
    is_batch = any(tensor.samples > 1 for tensor in candidates.graph.tensors.values())
    program = None if is_batch else deployment.program_of(candidates)
    return [each.node for each in program.refusals] if program else []


def where_to_cut(source: Source, graph: Graph, refused: Sequence[Node]) -> str:
    """`cut_advice` for a graph that was made from the source, in names that its model knows."""
    return cut_advice(graph, refused, _own_names(as_read(source))) if refused else ""


def _own_names(source: Source) -> Container[str]:
    if not is_instance(source, "mpplanner.readers.onnx.reader", "OnnxSource"):
        return source.graph.tensors
    if isinstance(original := source.original(), TFLiteSource):
        return original.graph.tensors
    from mpplanner.readers.onnx import cutting, loading

    return cutting.computed_values(loading.load(original).graph)
