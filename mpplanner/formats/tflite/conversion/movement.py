"""Ops that move values or run along an axis. They work in whatever order their input has."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mpplanner.formats.tflite.conversion.draft import Draft, UnsupportedError
from mpplanner.formats.tflite.conversion.pointwise import constant, emit_function
from mpplanner.formats.tflite.conversion.views import Shape, arranged, channels_last
from mpplanner.formats.tflite.conversion.windows import emit_pad

_MOST_JOINED = 10  # inputs of one CONCATENATION in TFLite Micro
_RESIZES = {"nearest": "RESIZE_NEAREST_NEIGHBOR", "linear": "RESIZE_BILINEAR"}
_COORDINATES = ("asymmetric", "half_pixel", "align_corners")


def reshape(draft: Draft) -> None:
    draft.views[draft.output] = draft.view(draft.node.inputs[0]).reshaped(draft.shape(draft.output))


def transpose(draft: Draft) -> None:
    view = draft.view(draft.node.inputs[0])
    draft.views[draft.output] = draft.transposed(view, draft.attr("perm"))


def pad(draft: Draft) -> None:
    view, pads = draft.view(draft.node.inputs[0]), draft.attr("pads")
    if min(pads) < 0:
        raise UnsupportedError("its padding is negative")
    axes, rank = draft.axes_of(view), len(view.shape)
    pairs = list(zip(arranged(pads[:rank], axes, 0), arranged(pads[rank:], axes, 0), strict=True))
    data, result = draft.held(view, axes), draft.result(arranged(draft.shape(draft.output), axes))
    draft.finish(emit_pad(draft, data, pairs, draft.attr("value"), result), axes)


def slice_(draft: Draft) -> None:
    _take(draft, draft.attr("spans"))


def split(draft: Draft) -> None:
    shape, start = draft.shape(draft.node.inputs[0]), 0
    axis = draft.attr("axis") % len(shape)
    for name in draft.node.outputs:
        draft.output = name
        count = math.prod(draft.shape(draft.output)) * shape[axis] // math.prod(shape)
        _take(draft, [(start, count, 1) if a == axis else (0, n, 1) for a, n in enumerate(shape)])
        start += count


def _take(draft: Draft, spans: Sequence[Shape]) -> None:
    view = draft.view(draft.node.inputs[0])
    axes, (starts, counts, steps) = draft.axes_of(view), zip(*spans, strict=True)
    if min(steps) < 0 or 0 in counts:
        raise UnsupportedError("it runs backwards or takes nothing")
    inputs = [draft.held(view, axes), draft.setting(arranged(starts, axes, 0))]
    result = draft.result(arranged(counts, axes))
    if max(steps) == 1:
        draft.emit("SLICE", "slice", [*inputs, draft.setting(arranged(counts, axes))], result)
    else:
        ends = [start + (count - 1) * step + 1 for start, count, step in spans]
        inputs += [draft.setting(arranged(values, axes)) for values in (ends, steps)]
        draft.emit("STRIDED_SLICE", "slice", inputs, result)
    draft.finish(result, axes, counts)


def concat(draft: Draft) -> None:
    """A stack is a concatenation of inputs that first gain the axis."""
    shape, names = draft.shape(draft.output), draft.node.inputs
    axis = draft.attr("axis") % len(shape)

    def piece(name: str) -> Shape:
        length = math.prod(draft.shape(name)) * shape[axis] // math.prod(shape)
        return (*shape[:axis], length, *shape[axis + 1 :])

    views = {n: draft.view(n).reshaped(piece(n)) for n in draft.graph.variable_inputs(draft.node)}
    axes = draft.axes_of(max(views.values(), key=lambda view: math.prod(view.shape)))
    buffers = {name: draft.held(view, axes) for name, view in views.items()}
    kind = {"beside": next(iter(buffers.values())), "shares_grid": True}
    left = [buffers.get(name) or constant(draft, name, piece(name), axes, **kind) for name in names]
    along = axes.index(axis)
    while len(left) > 1:
        inputs, joined = left[:_MOST_JOINED], list(arranged(shape, axes))
        joined[along] = sum(draft.operands[name].shape[along] for name in inputs)
        result = draft.emit(
            "CONCATENATION", "concat", inputs, draft.result(tuple(joined)), axis=along
        )
        left[:_MOST_JOINED] = [result]
    draft.finish(left[0], axes)


def resize(draft: Draft) -> None:
    view, shape = draft.view(draft.node.inputs[0]), draft.shape(draft.output)
    mode, coordinates = draft.attr("mode"), draft.attr("coordinates")
    if mode not in _RESIZES or coordinates not in _COORDINATES:
        raise UnsupportedError(f"the file has no {mode} resize with {coordinates} coordinates")
    if len(shape) not in (3, 4) or shape[:2] != view.shape[:2]:
        raise UnsupportedError("the file resizes only height and width")
    axes = channels_last(len(shape))
    shape = arranged(shape, axes)
    inputs, result = [draft.held(view, axes), draft.setting(shape[1:3])], draft.result(shape)
    options = {
        "align_corners": coordinates == "align_corners",
        "half_pixel_centers": coordinates == "half_pixel",
    }
    draft.finish(draft.emit(_RESIZES[mode], "resize", inputs, result, None, **options), axes)


def reduction(draft: Draft) -> None:
    view, reduced, op = draft.view(draft.node.inputs[0]), draft.attr("axes"), draft.node.op
    axes = draft.axes_of(view)
    kept = tuple(1 if axis in reduced else length for axis, length in enumerate(view.shape))
    along = [at for at, axis in enumerate(axes) if axis is None or axis in reduced]
    inputs = [draft.held(view, axes), draft.setting(along)]
    result = draft.result(arranged(kept, axes))
    draft.finish(draft.emit(op.upper(), op, inputs, result, keep_dims=True), axes, kept)


def softmax(draft: Draft) -> None:
    """The operator runs along the last axis."""
    view = draft.view(draft.node.inputs[0])
    axis = draft.attr("axis") % len(view.shape)
    axes = (*(other for other in draft.axes_of(view) if other != axis), axis)
    data, op = draft.held(view, axes), draft.node.op
    draft.finish(emit_function(draft, op.upper(), op, data, beta=1.0), axes)
