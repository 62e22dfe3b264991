"""Operators of a file that move or choose codes, and that have no device op of their own."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpplanner.device.builder import FEW_AXES
from mpplanner.device.ops.copies import Pad, Reshape, Slice, Transpose
from mpplanner.device.ops.gathering import Embedding, Take
from mpplanner.device.ops.matmul import MatMul
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.program import BoundProgram, UnsupportedError
from mpplanner.device.tensors import BoundTensor
from mpplanner.device.tflite import blocks
from mpplanner.device.tflite.loader import Loader
from mpplanner.graph.layout import Shape, arranged, in_steps, merged, natural


def _reshaped(loader: Loader, data: str, shape: Shape) -> str:
    if loader.tensor(data).shape == shape:
        return data
    loader.emit(Reshape(), [data], result := loader.beside(data, shape))
    return result


def _transposed(loader: Loader, data: str, factors: Shape, perm: Shape) -> str:
    """In steps of few axes, of which those that stay together are joined first."""
    long = [axis for axis in perm if factors[axis] > 1]
    lengths, order = arranged(factors, tuple(sorted(long))), list(map(sorted(long).index, long))
    firsts = [b for a, b in zip((-2, *order), order, strict=False) if b != a + 1]
    joined = merged(lengths, sorted(firsts)[1:]), tuple(map(sorted(firsts).index, firsts))
    for shape, step in in_steps(*joined, FEW_AXES):
        given, data = _reshaped(loader, data, shape), loader.beside(data, arranged(shape, step))
        loader.emit(Transpose(step), [given], data)
    return data


def _finish(loader: Loader, data: str) -> None:
    loader.emit(Reshape(), [data])


def _blocks(loader: Loader) -> None:
    data, (output, *_) = loader.node.inputs[0], loader.node.outputs
    settings = map(loader.integers, range(1, len(loader.node.inputs)))
    move = blocks.move_of(loader.node.source_op, loader.shape(data), loader.options, *settings)
    if math.prod(move.kept) != math.prod(loader.shape(output)):
        raise UnsupportedError("its output does not have the shape that its blocks give")
    if any(map(any, move.pads)):
        padded = tuple(n + sum(pair) for n, pair in zip(loader.shape(data), move.pads, strict=True))
        loader.emit(Pad(move.pads), [data], data := loader.beside(data, padded))
    data = _transposed(loader, data, move.factors, move.perm)
    if move.kept == move.shape:
        return _finish(loader, data)
    loader.emit(Slice(move.spans), [_reshaped(loader, data, move.shape)])


def pads_blocks(program: BoundProgram) -> bool:
    """Whether the file has a SPACE_TO_BATCH_ND that pads. TFLite Micro fills that padding with
    whatever its arena held, where TFLite and this program have zeros."""
    pads = (each for each in program.operators if isinstance(each.op, Pad))
    return any(each.origin.source_op == "SPACE_TO_BATCH_ND" for each in pads)


def take_cells(loader: Loader, data: str, cells: Sequence[Any], output: str) -> None:
    """TFLite Micro gathers no 16-bit codes. They go through float, which changes none."""
    given = loader.tensor(data)
    shape, is_wide = list(given.shape), given.bits == 16
    if is_wide:
        loader.emit(Quantize(), [data], data := loader.in_float(given.shape))
    for axis, indices in enumerate(np.array(x, np.int32) for x in cells):
        if not np.array_equal(indices, range(shape[axis])):
            shape[axis] = len(indices)
            chosen = loader.added(BoundTensor(indices.shape, "int32", 32, codes=indices))
            loader.emit(Take(axis), [data, chosen], data := loader.beside(data, tuple(shape)))
    if is_wide:
        loader.emit(Quantize(), [data], data := loader.added(replace(given, shape=tuple(shape))))
    loader.emit(Reshape(), [data], output)


def _by_cells(loader: Loader) -> None:
    node = loader.node
    shapes = loader.shape(node.inputs[0]), loader.shape(node.outputs[0])
    cells = blocks.cells_of(node.source_op, *shapes, loader.options, loader.integers(1))
    data = _reshaped(loader, node.inputs[0], (1,) * (len(cells) - len(shapes[0])) + shapes[0])
    take_cells(loader, data, cells, node.outputs[0])


def _indices(loader: Loader, name: str) -> str:
    tensor = loader.tensor(name)
    if tensor.dtype != "int32":
        raise UnsupportedError(f"its indices are {tensor.dtype}")
    return name


def _gather(loader: Loader) -> None:
    data, indices = loader.node.inputs
    if loader.options.get("batch_dims"):
        raise UnsupportedError("it has indices for each of a batch")
    axis = loader.options.get("axis", 0) % len(loader.shape(data))
    loader.emit(Take(axis), [data, _indices(loader, indices)])


def _embedding(loader: Loader) -> None:
    """The runtime copies the rows, whatever scale it is told that they then have."""
    (indices, table), made = loader.node.inputs, loader.tensor(loader.node.outputs[0])
    given, inputs = loader.tensor(table), [_indices(loader, indices), table]
    if made.is_float and not given.is_float:
        loader.emit(Take(0), inputs[::-1], rows := loader.beside(table, made.shape))
        return loader.emit(Quantize(), [rows])
    is_plain = made.scale == given.scale and not (made.zero_point or given.zero_point)
    if is_plain and given.dtype == "int8" and given.codes is not None:
        return loader.emit(Embedding(), inputs)
    loader.emit(Take(0), inputs[::-1])


def _matmul(loader: Loader) -> None:
    inputs, stack = list(loader.node.inputs), loader.shape(loader.node.outputs[0])[:-2]
    turns = loader.options.get("adj_x"), not loader.options.get("adj_y")
    for at, name in enumerate(inputs):
        *leading, rows, columns = loader.shape(name)
        if math.prod(leading) not in (1, math.prod(stack)):
            raise UnsupportedError("it repeats a stack of matrices")
        if turns[at]:
            perm = (*natural(len(leading)), len(leading) + 1, len(leading))
            inputs[at] = loader.beside(name, (*leading, columns, rows))
            loader.emit(Transpose(perm), [name], inputs[at])
    loader.emit(MatMul(loader.tensor(inputs[0]).shape[-1]), inputs)


RULES: Mapping[str, Callable[[Loader], None]] = {
    **dict.fromkeys(blocks.MOVES, _blocks),
    **dict.fromkeys(blocks.BY_CELLS, _by_cells),
    "GATHER": _gather,
    "EMBEDDING_LOOKUP": _embedding,
    "BATCH_MATMUL": _matmul,
}
