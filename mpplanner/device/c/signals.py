"""Signals run by rows too: an instant is a row.

A signal lies as a picture of one row, which is fastest while layers run whole. Stood upright it has
the same bytes, so only a stage sees it that way.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from mpplanner.device.c.calls import RowCall
from mpplanner.device.ops.convolution import Convolution
from mpplanner.device.ops.copies import Concatenation, Pad, Slice, Transpose
from mpplanner.device.ops.depthwise import Depthwise
from mpplanner.device.ops.pooling import Pool
from mpplanner.device.ops.reduction import Reduction
from mpplanner.device.ops.windows import Window
from mpplanner.device.program import Op, ProgramOf
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph.layout import Shape

T = TypeVar("T")
_TURN = (0, 2, 1, 3)
_MOST_INSTANTS = 4096  # of a stage: each is a byte of flash, and a step for the planner


def holds_signals(program: ProgramOf[Any]) -> bool:
    """In a program with pictures, one row stays one row."""
    moving = (*program.entering, *(operator.output for operator in program.operators))
    shapes = (program.operands[name].shape for name in moving)
    return all(1 in shape[1:3] for shape in shapes if len(shape) == 4)


def upright(shape: Shape) -> Shape:
    return _turned(shape) if _is_flat(shape) else shape


def by_instants(op: Op, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
    """As `Kernel.by_rows`, in a program that holds signals."""
    shapes = [x.shape for x in (*inputs, output) if x.codes is None]
    if not any(map(_is_flat, shapes)):
        return op.bind(inputs, output).by_rows(inputs, output)
    is_spread = any(1 < len(x.shape) < 4 and x.shape[-2] > 1 for x in inputs)
    is_tall = any(len(x.shape) == 4 and x.shape[1] > 1 for x in (*inputs, output))
    if is_spread or is_tall or any(len(x) != 4 for x in shapes):
        return None
    *inputs, output = map(_stood, (*inputs, output))
    found = _upright_op(op).bind(inputs, output).by_rows(inputs, output)
    rows = (inputs[0] if found and found.accumulated else output).shape[1]
    return found if rows <= _MOST_INSTANTS else None


def _is_flat(shape: Shape) -> bool:
    return len(shape) == 4 and shape[1] == 1 < shape[2]


def _turned(by_axis: Sequence[T]) -> tuple[T, ...]:
    return tuple(by_axis[axis] for axis in _TURN)


def _stood(tensor: BoundTensor) -> BoundTensor:
    if len(tensor.shape) != 4:
        return tensor
    codes = None if tensor.codes is None else tensor.codes.transpose(_TURN)
    return replace(tensor, shape=_turned(tensor.shape), codes=codes)


def _upright_op(op: Op) -> Op:
    match op:
        case Convolution() | Depthwise() | Pool():
            return replace(op, window=Window(*(x[::-1] for x in vars(op.window).values())))
        case Reduction():
            return replace(op, axes=tuple(sorted(_TURN[axis] for axis in op.axes)))
        case Concatenation():
            return Concatenation(_TURN[op.axis])
        case Transpose():
            return Transpose(tuple(_TURN[axis] for axis in _turned(op.perm)))
        case Slice():
            return Slice(_turned(op.spans))
        case Pad():
            return Pad(_turned(op.pads))
    return op
