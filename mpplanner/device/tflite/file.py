"""A .tflite file, decoded, with every index in it known to be in range."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from types import SimpleNamespace
from typing import Any

import numpy as np

from mpplanner.device.tflite import schema
from mpplanner.device.tflite.flatbuffer import MalformedError, decode
from mpplanner.graph.model import bits_of
from mpplanner.hardware.tflite_names import OPERATORS, TYPES

Table = SimpleNamespace
_MOST_DIMENSIONS = 16


class ModelFile:
    """Raises MalformedError for anything that a runtime could not load."""

    def __init__(self, data: bytes) -> None:
        if data[4:8] != schema.IDENTIFIER:
            raise MalformedError("it lacks the TFL3 identifier")
        self.data = data
        self.model = decode(data, schema.TABLES, "Model")
        if not self.model.subgraphs:
            raise MalformedError("it holds no subgraph")
        _check("buffer", (entry.buffer for entry in self.model.metadata), self.model.buffers)
        for subgraph in self.model.subgraphs:
            self._check_subgraph(subgraph)

    def operator_name(self, operator: Table) -> str:
        code = self.model.operator_codes[operator.opcode_index]
        number = max(code.builtin_code, code.deprecated_builtin_code)
        name = OPERATORS[number] if 0 <= number < len(OPERATORS) else f"OP_{number}"
        return (code.custom_code or name) if name == "CUSTOM" else name

    def contents(self, buffer: int) -> np.ndarray:
        """A buffer's bytes. Files over 2 GB keep them behind the flatbuffer."""
        if not self.model.buffers:
            return np.empty(0, np.uint8)
        entry = self.model.buffers[buffer]
        if entry.offset <= 1:
            return entry.data
        if entry.offset + entry.size > len(self.data):
            raise MalformedError(f"buffer {buffer} lies beyond its end")
        return np.frombuffer(self.data, np.uint8, entry.size, entry.offset)

    def values(self, tensor: Table) -> np.ndarray | None:
        """A constant's numbers as stored; integers narrower than a byte are unpacked."""
        raw, dtype = self.contents(tensor.buffer), TYPES[tensor.type]
        shape = tensor.shape.tolist()
        if tensor.sparsity is not None or not raw.size:
            return None
        if dtype in ("int2", "int4", "uint4"):
            bits = int(dtype[-1])
            topmost = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            numbers = topmost.view(dtype[:-1] + "8") >> (8 - bits)
        elif dtype in np.sctypeDict:
            numbers = np.frombuffer(raw, dtype, math.prod(shape))
        else:
            return None
        return numbers.ravel()[: math.prod(shape)].reshape(shape)

    def offline_offsets(self) -> list[int]:
        """Arena offsets for the first subgraph's tensors, -1 where the runtime chooses."""
        count = len(self.model.subgraphs[0].tensors)
        for entry in self.model.metadata:
            if entry.name == schema.OFFLINE_PLAN:
                raw = self.contents(entry.buffer)
                if raw.size < 4 * (3 + count):
                    raise MalformedError(f"its {entry.name} does not cover every tensor")
                return list(np.frombuffer(raw, "<i4", count, 12).tolist())
        return [-1] * count

    def _check_subgraph(self, subgraph: Table) -> None:
        _check("tensor", (*subgraph.inputs, *subgraph.outputs), subgraph.tensors)
        for operator in subgraph.operators:
            _check("operator code", [operator.opcode_index], self.model.operator_codes)
            present = (index for index in operator.inputs if index != -1)
            _check("tensor", (*present, *operator.outputs), subgraph.tensors)
            _check("subgraph", called_subgraphs(operator), self.model.subgraphs)
        for tensor in subgraph.tensors:
            _check("tensor type", [tensor.type], TYPES)
            _check("buffer", [tensor.buffer], self.model.buffers or [None])
            if len(tensor.shape) > _MOST_DIMENSIONS or any(tensor.shape < 0):
                raise MalformedError(f"tensor {tensor.name!r} has an impossible shape")
            held = self.contents(tensor.buffer).size
            if tensor.sparsity is None and 0 < held < byte_length(tensor):
                raise MalformedError(f"tensor {tensor.name!r} has less data than its shape needs")


def tensor_names(subgraph: Table) -> list[str]:
    """The file's names, made unique. Stripped files have none."""
    names: dict[str, None] = {}
    for index, tensor in enumerate(subgraph.tensors):
        name = tensor.name or f"tensor_{index}"
        while name in names:
            name += f"#{index}"
        names[name] = None
    return list(names)


def tensors_by_name(subgraph: Table) -> dict[str, Table]:
    return dict(zip(tensor_names(subgraph), subgraph.tensors, strict=True))


def strided_spans(
    shape: Sequence[int], options: Mapping[str, Any], *settings: np.ndarray
) -> list[range] | None:
    """What a STRIDED_SLICE takes of each axis. None if its ends are offsets."""
    if options.get("offset"):
        return None
    spans, axis, count = list(map(range, shape)), 0, len(settings[0])
    added = (options.get("new_axis_mask", 0) % 2**count).bit_count()
    for at, (start, stop, step) in enumerate(zip(*settings, strict=True)):
        from_start, to_end, drops, skips, adds = (
            options.get(f"{mask}_mask", 0) >> at & 1
            for mask in ("begin", "end", "shrink_axis", "ellipsis", "new_axis")
        )
        if skips or adds:
            axis += skips * (len(shape) - count + added + 1)
            continue
        span = spans[axis][None if from_start else start : None if to_end or drops else stop : step]
        spans[axis], axis = span[:1] if drops else span, axis + 1
    return spans


def called_subgraphs(operator: Table) -> list[int]:
    options = vars(operator.options) if operator.options else {}
    return [index for field, index in options.items() if field.endswith("_subgraph")]


def byte_length(tensor: Table) -> int:
    bits = math.prod(tensor.shape.tolist()) * bits_of(TYPES[tensor.type])
    return -(-bits // 8)


def _check(what: str, indices: Iterable[int], items: Sized) -> None:
    for index in indices:
        if not 0 <= index < len(items):
            raise MalformedError(f"it refers to {what} {index}, of {len(items)}")
