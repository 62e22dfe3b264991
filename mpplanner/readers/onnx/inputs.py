"""Deciding each input's shape and sample axis from the file, the request and the data."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from mpplanner.errors import DataError, ModelError, suggestion
from mpplanner.readers.onnx.editing import name_of
from mpplanner.readers.source import Request
from mpplanner.simulation.data.binding import NAME_STATE, Signature, is_array

Shape = tuple[int, ...]

_BATCH = re.compile(r"batch|^(n|b|bs|bsz)$", re.IGNORECASE)
_NOT_BATCH = re.compile(r"seq|time|len|frame|step|token|height|width", re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    """An input as the file is run. `batch` names its sample axis, if that may have any length."""

    shape: Shape
    axis: int | None
    batch: str | None = None

    def at(self, samples: int) -> Shape:
        free = self.axis if self.batch else None
        return tuple(samples if axis == free else size for axis, size in enumerate(self.shape))


def signature_of(graph: ir.Graph) -> Signature:
    names = tuple(name_of(value) for value in graph.inputs)
    return Signature(names, names)


def resolve(graph: ir.Graph, request: Request) -> dict[str, Input]:
    """Every input with all its dimensions known, a free sample axis having length 1."""
    signature = signature_of(graph)
    given = _by_name(request.input_shapes, signature.names)
    inputs = {}
    batch = None
    for value in graph.inputs:
        name = name_of(value)
        if not isinstance(value.type, ir.TensorType):
            raise ModelError(
                f"Input {name!r} is not a tensor. Export the model with tensor inputs."
            )
        shape = given.get(name)
        if shape is None and _unknown_axes(value):
            batch = batch or request.first_batch(signature)
            data = None if batch is None else batch.arguments.get(name)
            if data is None and name in request.states.values():
                shape = _of_one_stream(value)
            elif batch is not None:
                shape = _from_data(value, data)
        inputs[name] = _input(value, shape)
    return inputs


def unit_axis(shape: Shape) -> int | None:
    """Where a fixed shape holds its one sample."""
    return shape.index(1) if 1 in shape else None


def _by_name(shapes: Mapping[str | int, Shape], names: Sequence[str]) -> dict[str, Shape]:
    found = {}
    for key, shape in shapes.items():
        name = names[key] if isinstance(key, int) and key < len(names) else str(key)
        if name not in names:
            raise ModelError(
                f"A shape is given for input {key!r}, but the model's inputs are "
                f"{', '.join(map(repr, names))}.{suggestion(name, names)}"
            )
        found[name] = tuple(shape)
    return found


def _is_fixed(dimension: int | ir.SymbolicDim) -> bool:
    return isinstance(dimension, int) and dimension >= 0


def _label(dimension: int | ir.SymbolicDim) -> str:
    return "" if isinstance(dimension, int) else dimension.value or ""


def _free_sample_axis(shape: ir.Shape) -> int | None:
    for axis, dimension in enumerate(shape):
        if _BATCH.search(_label(dimension)):
            return axis
    if len(shape) and not _is_fixed(shape[0]) and not _NOT_BATCH.search(_label(shape[0])):
        return 0
    return None


def _unknown_axes(value: ir.Value) -> list[int]:
    if value.shape is None:
        return [0]
    free = _free_sample_axis(value.shape)
    return [i for i, size in enumerate(value.shape) if not _is_fixed(size) and i != free]


def _of_one_stream(value: ir.Value) -> Shape | None:
    """A state's one open axis is its batch."""
    if value.shape is None or sum(not _is_fixed(size) for size in value.shape) > 1:
        return None
    return tuple(size if isinstance(size, int) and size >= 0 else 1 for size in value.shape)


def _from_data(value: ir.Value, data: object) -> Shape:
    if not is_array(data):
        raise DataError(f"Input {value.name!r} of the first batch must be a tensor or an array.")
    shape = tuple(data.shape)  # type: ignore[attr-defined]
    if value.shape is None:
        return shape
    rank = len(value.shape)
    if len(shape) not in (rank, rank + 1):
        raise DataError(
            f"Input {value.name!r} of the first batch has the shape {shape}, but the model takes "
            f"{value.shape}. Give the data that many axes."
        )
    pairs = zip(value.shape, shape[len(shape) - rank :], strict=True)
    return tuple(size if isinstance(size, int) and size >= 0 else seen for size, seen in pairs)


def _input(value: ir.Value, given: Shape | None) -> Input:
    if given is None and _unknown_axes(value):
        raise _unknown_dimensions(value)
    declared = value.shape if value.shape is not None else ir.Shape([None] * len(given or ()))
    if given is not None and len(given) != len(declared):
        raise ModelError(
            f"The shape {given} given for input {value.name!r} has {len(given)} axes, but the "
            f"model takes {declared}. Give every axis, the batch included."
        )
    fixed = [size if isinstance(size, int) else 1 for size in declared]
    shape = list(fixed if given is None else given)
    free = _free_sample_axis(declared)
    if free is not None:
        shape[free] = 1
        return Input(tuple(shape), free, _label(declared[free]) or "batch")
    if shape and declared[0] == 1:
        shape[0] = 1
    return Input(tuple(shape), unit_axis(tuple(shape)))


def _unknown_dimensions(value: ir.Value) -> ModelError:
    name, shape = value.name, value.shape
    if shape is None:
        lack, pattern = "has no shape", ["1", "..."]
    else:
        unknown = {axis: _label(shape[axis]) or f"axis{axis}" for axis in _unknown_axes(value)}
        lack = f"{shape} leaves {', '.join(map(repr, unknown.values()))} unknown"
        pattern = [unknown.get(i) or str(d if _is_fixed(d) else 1) for i, d in enumerate(shape)]
    return ModelError(
        f"Input {name!r} {lack}. Set it with --input-shape {name}={'x'.join(pattern)} or "
        f"input_shapes={{{name!r}: ({', '.join(pattern)})}}, or pass arrays as data."
        + f" {NAME_STATE}"
        * (value.graph is not None and value is not value.graph.inputs[0])
    )
