"""Inputs that only choose the branch of an If, such as a sample rate. Layers inside a branch can be
planned only once it is known to be the one that runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mpplanner.errors import DataError
from mpplanner.readers.onnx.editing import bodies, dtype_of, is_float, is_op, name_of
from mpplanner.readers.onnx.loading import HAS_DEFAULT
from mpplanner.readers.source import UNPLANNED, Request
from mpplanner.simulation.data.binding import Batch, Signature, to_numpy

SELECTED = "selected"  # in the `meta` of an If whose condition follows from such inputs
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN")


def selectors(graph: ir.Graph) -> list[str]:
    """Also marks the Ifs that they decide."""
    names: dict[str, None] = {}
    for node in (node for node in graph.all_nodes() if _holds_layers(node)):
        sources = list(_sources(graph, node.inputs[0], set()))
        if sources and all(map(_is_one_integer, sources)):
            node.meta[SELECTED] = True
            names |= dict.fromkeys(map(name_of, sources))
    return list(names)


def defaulted(graph: ir.Graph) -> list[str]:
    """The flags and whole numbers that have a default, which the data may override."""
    found = (x for x in graph.initializers.values() if x.meta.get(HAS_DEFAULT))
    has_branches = any(map(_holds_layers, graph.all_nodes()))
    return [name_of(x) for x in found if has_branches and _is_one_integer(x)]


def with_optional(request: Request, names: Sequence[str]) -> Request:
    """The data may leave these inputs out."""

    def first_batch(signature: Signature) -> Batch | None:
        try:
            return request.first_batch(signature)
        except DataError:
            required = tuple(name for name in signature.required if name not in names)
            return request.first_batch(replace(signature, required=required))

    return replace(request, first_batch=first_batch) if names else request


def given_values(batch: Batch | None, names: Sequence[str]) -> dict[str, int]:
    """Of those that have one value throughout the batch."""
    given = batch.arguments if batch else {}
    found = {name: np.unique(to_numpy(given[name])) for name in names if name in given}
    numbers = {name: x for name, x in found.items() if x.size == 1 and x.dtype.kind in "biuf"}
    return {name: int(x[0]) for name, x in numbers.items() if x[0] % 1 == 0}


def fix(graph: ir.Graph, values: Mapping[str, int]) -> None:
    for value in [x for x in (*graph.inputs, *graph.initializers.values()) if name_of(x) in values]:
        if value.is_graph_input():
            graph.inputs.remove(value)
        value.shape = ir.Shape([1] * len(value.shape or ()))
        array = np.full(value.shape.numpy(), values[name_of(value)], dtype_of(value).numpy())
        value.const_value = ir.Tensor(array)
        graph.register_initializer(value)


def drop_unread(graph: ir.Graph, names: Sequence[str]) -> None:
    for value in [value for value in graph.inputs if name_of(value) in names]:
        if not value.uses() and not value.is_graph_output():
            graph.inputs.remove(value)


def unresolved_notes(graph: ir.Graph) -> Iterator[str]:
    for node in filter(_holds_layers, graph):
        names = " and ".join(repr(x.name) for x in _sources(graph, node.inputs[0], set()))
        remedy = "Export the model with only the branch that the device needs"
        remedy = f"Give {names} one value in the data" if node.meta.get(SELECTED) else remedy
        yield (
            f"{UNPLANNED} Which branch of the If {node.name!r} runs is not known beforehand, so "
            f"those in both stay in float. {remedy}."
        )


def _holds_layers(node: ir.Node) -> bool:
    inner = (each for body in bodies(node) for each in body.all_nodes())
    return is_op(node, "If") and any(is_op(each, *_LAYERS) for each in inner)


def _sources(graph: ir.Graph, value: ir.Value | None, seen: set[ir.Value]) -> Iterator[ir.Value]:
    """The model's inputs on whose values this one depends."""
    waiting = [value]
    while waiting:
        if (value := waiting.pop()) is None or value in seen:
            continue
        seen.add(value)
        if value in graph.inputs:
            yield value
        elif (node := value.producer()) is not None and not is_op(node, "Shape", "Size"):
            inner = (x for body in bodies(node) for each in body.all_nodes() for x in each.inputs)
            waiting += [*node.inputs, *inner]


def _is_one_integer(value: ir.Value) -> bool:
    return not is_float(value) and value.shape is not None and all(x == 1 for x in value.shape)
