"""The tensors and operators of a program, as they are gathered from a .tflite file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpplanner.device.ops.copies import Concatenation, Reshape, Slice, Transpose
from mpplanner.device.ops.floats import FloatArithmetic, FloatReduction
from mpplanner.device.ops.gathering import Embedding, Take
from mpplanner.device.ops.pointwise import Pointwise
from mpplanner.device.ops.rescaling import Cast, Quantize
from mpplanner.device.program import Op, Operator, Range, UnsupportedError
from mpplanner.device.tensors import BoundTensor
from mpplanner.device.tflite import functions, schema
from mpplanner.device.tflite.file import ModelFile, Table, tensors_by_name
from mpplanner.graph.layout import Shape
from mpplanner.graph.model import Node, bits_of
from mpplanner.hardware.tflite_names import TYPES

CODES = ("int8", "int16")
_IN_FLOAT = (
    "EXP",
    "ELU",
    "SQRT",
    "RSQRT",
    "LOG",
    "GELU",
    *(each.tflite for each in functions.IN_FLOAT),
)
_MOVING = Reshape | Transpose | Slice | Concatenation | Take | Embedding
_SHAPE_OPERATORS = ("SHAPE", "STRIDED_SLICE", "PACK", "CONCATENATION", "MUL", "GATHER", "RESHAPE")


class Loader:
    """`node` is the operator at hand, with its inputs in the file's order."""

    node: Node
    options: Mapping[str, Any]

    def __init__(self, file: ModelFile) -> None:
        self.file, self.entries = file, tensors_by_name(file.model.subgraphs[0])
        self.tensors: dict[str, BoundTensor] = {}
        self.operators: list[Operator] = []

    def shape(self, name: str) -> Shape:
        return tuple(self.entries[name].shape.tolist())

    def is_real(self, name: str) -> bool:
        return TYPES[self.entries[name].type] not in ("int32", "int64", "bool")

    @property
    def works_out_shape(self) -> bool:
        """Whether the operator gives integers that do not depend on the data."""
        node, given = self.node, self.file.model.subgraphs[0].inputs
        if node.source_op not in _SHAPE_OPERATORS or self.is_real(node.outputs[0]):
            return False
        varying = {*map(list(self.entries).__getitem__, given), *(x.output for x in self.operators)}
        return node.source_op == "SHAPE" or varying.isdisjoint(node.inputs)

    def integers(self, slot: int) -> np.ndarray:
        values = self.file.values(self.entries[self.node.inputs[slot]])
        if values is None:
            raise UnsupportedError("its sizes or axes are worked out as the model runs")
        return values.astype(int)

    def tensor(self, name: str, axis: int | None = None) -> BoundTensor:
        if name not in self.tensors or (axis is not None and self.tensors[name].axis is None):
            self.tensors[name] = self._read(name, self.entries[name], axis)
        return self.tensors[name]

    def beside(self, name: str, shape: Shape) -> str:
        """A new tensor that is quantized as another is."""
        return self.added(replace(self.tensor(name), shape=shape, codes=None, axis=None), name)

    def in_float(self, shape: Shape) -> str:
        return self.added(BoundTensor(shape, "float32", 32))

    def added(self, tensor: BoundTensor, name: str = "") -> str:
        self.tensors[new := f"{name or self.node.name}#{len(self.tensors)}"] = tensor
        return new

    @property
    def bounds(self) -> Range | None:
        name = schema.ACTIVATIONS[self.options.get("activation", 0)]
        if name and name not in schema.CLAMPS:
            raise UnsupportedError(f"it applies {name}")
        return schema.CLAMPS.get(name)

    def emit(self, op: Op, inputs: Sequence[str] = (), output: str = "") -> None:
        """By default from the operator's first input, to its output."""
        inputs, output = inputs or self.node.inputs[:1], output or self.node.outputs[0]
        data = [x for x in map(self.tensor, (*inputs, output)) if x.axis is None]
        is_any_type = isinstance(op, _MOVING | Quantize | Cast)
        takes_float = isinstance(op, FloatArithmetic | FloatReduction) or (
            isinstance(op, Pointwise) and op.function.tflite in _IN_FLOAT
        )
        for dtype in {x.dtype for x in data}.difference(CODES, ["float32"] * takes_float):
            if not is_any_type or dtype not in ("uint8", "float32", "int32"):
                raise UnsupportedError(f"it computes in {dtype}")
        is_first = not self.operators or self.operators[-1].origin is not self.node
        name = self.node.name if is_first else f"{self.node.name}#{len(self.operators)}"
        self.operators.append(Operator(name, op, tuple(inputs), output, self.node))

    def _read(self, name: str, entry: Table, axis: int | None) -> BoundTensor:
        dtype, stated, codes = TYPES[entry.type], entry.quantization, self.file.values(entry)
        if entry.sparsity is not None or 0 in entry.shape:
            raise UnsupportedError(f"{name!r} is sparse or empty")
        codes = None if entry.is_variable else codes
        if dtype == "float32" or (dtype == "int32" and not (stated and len(stated.scale))):
            return BoundTensor(self.shape(name), dtype, 32, codes=codes)
        scales = stated.scale if stated else np.ones(0)
        if "int" not in dtype or not len(scales) or not np.all(np.isfinite(scales) & (scales > 0)):
            raise UnsupportedError(f"{name!r} is {dtype} without a scale")
        if len(scales) not in (1, 1 if axis is None else entry.shape[axis]):
            raise UnsupportedError(f"{name!r} has {len(scales)} scales")
        if axis is not None and (
            dtype not in ("int8", "int4") or stated.zero_point.any() or codes is None
        ):
            raise UnsupportedError("its weights are not symmetric constants of int8 or int4")
        held, zero_point = dtype.replace("int4", "int8"), int(stated.zero_point[:1].sum())
        return BoundTensor(self.shape(name), held, bits_of(dtype), scales, zero_point, codes, axis)
