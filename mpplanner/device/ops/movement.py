"""Lowering to the ops of `copies`. They work in whatever order of axes their input has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpplanner.device.builder import FEW_AXES, GraphLowering, ProgramBuilder
from mpplanner.device.ops.broadcasting import constant
from mpplanner.device.ops.copies import Concatenation, Pad, Slice
from mpplanner.device.ops.gathering import take_cells
from mpplanner.device.program import UnsupportedError
from mpplanner.graph.layout import Shape, arranged, merged

_MOST_JOINED = 10  # inputs of one concatenation


def reshape(builder: GraphLowering) -> None:
    builder.views[builder.output] = builder.data.reshaped(builder.shape(builder.output))


def transpose(builder: GraphLowering) -> None:
    view = builder.data
    builder.views[builder.output] = builder.transposed(view, builder.attr("perm"))


def rearrange(builder: GraphLowering) -> None:
    view = builder.data
    if cycles := builder.node.attrs.get("cycles"):
        sides = zip(cycles, view.shape, strict=True)
        return take_cells(builder, view, [(x + step * np.arange(n)) % n for (x, step), n in sides])
    turned = builder.transposed(view.reshaped(builder.attr("factors")), builder.attr("perm"))
    builder.views[builder.output] = turned.reshaped(builder.shape(builder.output))


def pad(builder: GraphLowering) -> None:
    view, rank = builder.data, len(builder.data.shape)
    if margins := builder.node.attrs.get("margins"):
        sides = zip(view.shape, margins[:rank], margins[rank:], strict=True)
        cells = [np.pad(np.arange(n), pair, builder.attr("mode")) for n, *pair in sides]
        return take_cells(builder, view, cells)
    pads = builder.attr("pads")
    if min(pads) < 0:
        cuts = zip(view.shape, np.minimum(pads[:rank], 0), np.minimum(pads[rank:], 0), strict=True)
        spans = [(-int(start), int(n + start + end), 1) for n, start, end in cuts]
        _take(builder, spans)
        view = builder.views[builder.output].reshaped(tuple(count for _, count, _ in spans))
        pads = tuple(max(0, n) for n in pads)
        if not any(pads):
            return None
    axes = builder.axes_of(view)
    pairs = list(zip(arranged(pads[:rank], axes, 0), arranged(pads[rank:], axes, 0), strict=True))
    shape = arranged(view.shape, axes)
    if len(shape) > FEW_AXES:  # an axis without padding joins the one before
        firsts = _fewer(shape, [at for at, pair in enumerate(pairs) if any(pair)])
        joined = merged(shape, firsts[1:])
        inner = (length // shape[at] for at, length in zip(firsts, joined, strict=True))
        pairs = [(pairs[at][0] * n, pairs[at][1] * n) for at, n in zip(firsts, inner, strict=True)]
        shape = joined
    data = builder.held(view, axes, shape)
    result = builder.result(tuple(n + sum(pair) for n, pair in zip(shape, pairs, strict=True)))
    builder.finish(emit_pad(builder, data, pairs, builder.attr("value"), result), axes)


def emit_pad(
    builder: ProgramBuilder, data: str, pads: Sequence[tuple[int, int]], value: float, into: str
) -> str:
    filler = [builder.number(value, data, shares_scale=True)] if value else []
    return builder.emit(Pad(tuple(pads)), [data, *filler], into)


def _fewer(shape: Shape, apart: Sequence[int]) -> list[int]:
    """The first axis of each merged one, if those that are `apart` join none before them."""
    firsts = sorted({next((at for at, n in enumerate(shape) if n > 1 or at in apart), 0), *apart})
    if len(firsts) > FEW_AXES:
        raise UnsupportedError(f"it needs a tensor with more than {FEW_AXES} axes")
    return firsts


def slice_(builder: GraphLowering) -> None:
    _take(builder, builder.attr("spans"))


def split(builder: GraphLowering) -> None:
    shape = builder.shape(builder.node.inputs[0])
    axis = builder.attr("axis") % len(shape)
    for name, start in zip(builder.node.outputs, builder.attr("starts"), strict=True):
        builder.output = name
        count = math.prod(builder.shape(builder.output)) * shape[axis] // math.prod(shape)
        _take(builder, [(start, count, 1) if a == axis else (0, n, 1) for a, n in enumerate(shape)])


def _take(builder: GraphLowering, spans: Sequence[Shape]) -> None:
    view = builder.data
    axes, (_, counts, steps) = builder.axes_of(view), zip(*spans, strict=True)
    if 0 in counts:
        raise UnsupportedError("it takes nothing")
    if min(steps) < 0:
        return take_cells(builder, view, [first + step * np.arange(n) for first, n, step in spans])
    shape = arranged(view.shape, axes)
    spans = [(0, 1, 1) if axis is None else spans[axis] for axis in axes]
    if max(steps) > 1 and len(shape) > FEW_AXES:
        shape, spans = _merged_spans(shape, spans)
    op = Slice(tuple(range(start, start + (n - 1) * step + 1, step) for start, n, step in spans))
    data = builder.held(view, axes, shape)
    builder.finish(
        builder.emit(op, [data], builder.result(tuple(map(len, op.spans)))), axes, counts
    )


def _merged_spans(shape: Shape, spans: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """An axis that is taken whole joins the one before, unless that one is taken in strides."""
    cut = [at for at, (_, count, _) in enumerate(spans) if count < shape[at]]
    after = [at + 1 for at in cut if spans[at][2] > 1 and at + 1 < len(shape)]
    firsts = _fewer(shape, [*cut, *after])
    joined, taken = merged(shape, firsts[1:]), list[Shape]()
    for at, length in zip(firsts, joined, strict=True):
        (start, count, step), inner = spans[at], length // shape[at]
        taken.append((start * inner, count * inner, step if at in cut else 1))
    return joined, taken


def concat(builder: GraphLowering) -> None:
    """A stack is a concatenation of inputs that first gain the axis."""
    shape, names = builder.shape(builder.output), builder.node.inputs
    axis = builder.attr("axis") % len(shape)

    def piece(name: str) -> Shape:
        length = math.prod(builder.shape(name)) * shape[axis] // math.prod(shape)
        return (*shape[:axis], length, *shape[axis + 1 :])

    views = {
        n: builder.view(n).reshaped(piece(n)) for n in builder.graph.variable_inputs(builder.node)
    }
    axes = builder.axes_of(max(views.values(), key=lambda view: math.prod(view.shape)))
    buffers = {name: builder.held(view, axes) for name, view in views.items()}
    kind: dict[str, Any] = {"beside": next(iter(buffers.values())), "shares_scale": True}
    left = [
        buffers.get(name) or constant(builder, name, piece(name), axes, **kind) for name in names
    ]
    along = axes.index(axis)
    while len(left) > 1:
        inputs, joined = left[:_MOST_JOINED], list(arranged(shape, axes))
        joined[along] = sum(builder.operands[name].shape[along] for name in inputs)
        result = builder.emit(Concatenation(along), inputs, builder.result(tuple(joined)))
        left[:_MOST_JOINED] = [result]
    builder.finish(left[0], axes)


RULES = {
    "reshape": reshape,
    "transpose": transpose,
    "rearrange": rearrange,
    "pad": pad,
    "slice": slice_,
    "split": split,
    "concat": concat,
}
