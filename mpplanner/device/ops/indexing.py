"""Arithmetic on flags and indices, such as a padding mask's. It is exact in float up to 2 ** 24."""

from __future__ import annotations

import math

import numpy as np

from mpplanner.device.builder import GraphLowering
from mpplanner.device.ops.gathering import cells_of
from mpplanner.device.ops.in_float import Floats, Known
from mpplanner.device.program import UnsupportedError
from mpplanner.graph import algebra
from mpplanner.graph.layout import View

_APART = 1e30  # times the least gap between two values, it exceeds any index
# For whole numbers: the sign of their difference, and what is added before it is clipped to 0 or 1.
_ORDERS = {"gt": (1, 0), "ge": (1, 1), "lt": (-1, 0), "le": (-1, 1)}


def _is_nonzero(floats: Floats, whole: View) -> View:
    return floats.arithmetic("minimum", floats.arithmetic("mul", whole, whole), 1)


def _whole_operands(builder: GraphLowering) -> list[str | float]:
    given, tensors = algebra.operands(builder.node), builder.graph.tensors
    if any(tensors[x].is_real if isinstance(x, str) else x % 1 for x in given):
        raise UnsupportedError("it compares real numbers, which rounding would change")
    return given


def compare(builder: GraphLowering) -> None:
    floats, function = Floats(builder), builder.attr("function")
    left, right = map(floats.of, _whole_operands(builder))
    if function in _ORDERS:
        sign, offset = _ORDERS[function]
        gap = floats.arithmetic("sub", *(left, right)[::sign])
        return floats.finish(floats.clipped(floats.arithmetic("add", gap, offset), (0, 1)))
    differs = _is_nonzero(floats, floats.arithmetic("sub", left, right))
    floats.finish(differs if function == "ne" else floats.arithmetic("sub", 1, differs))


def logical(builder: GraphLowering) -> None:
    floats, function = Floats(builder), builder.attr("function")
    given = list(map(floats.of, builder.node.inputs))
    if function == "not":
        return floats.finish(floats.arithmetic("sub", 1, *given))
    floats.finish(floats.arithmetic("minimum" if function == "and" else "maximum", *given))


def cast(builder: GraphLowering) -> None:
    floats, tensors = Floats(builder), builder.graph.tensors
    given, made = tensors[builder.node.inputs[0]], tensors[builder.output]
    if given.is_real and not made.is_real:
        raise UnsupportedError("it makes integers of real numbers, which rounding would change")
    view = floats.view(given.name)
    floats.finish(_is_nonzero(floats, view) if made.dtype == "bool" != given.dtype else view)


def cumsum(builder: GraphLowering) -> None:
    """Each cell gains the one that lies 1 before it, then 2, then 4, and so on."""
    floats = Floats(builder)
    view, axis = floats.view(builder.node.inputs[0]), builder.attr("axis") % len(builder.data.shape)
    before, length, after = view.shape[:axis], view.shape[axis], view.shape[axis + 1 :]
    view = view.reshaped((math.prod(before), length, math.prod(after)))
    outer, places, inner = map(np.arange, view.shape)
    for step in 2 ** np.arange((length - 1).bit_length()):
        earlier = cells_of(builder, view, [outer, np.maximum(places - step, 0), inner])
        exists = Known.given((places >= step)[:, None])
        view = floats.arithmetic("add", view, floats.arithmetic("mul", earlier, exists))
    floats.finish(view)


def argmax(builder: GraphLowering) -> None:
    """The least index, once each has grown by how far its value is from the extreme."""
    floats = Floats(builder)
    view, sign = floats.view(builder.node.inputs[0]), -1 if builder.attr("last") else 1
    axis, is_largest = builder.attr("axis") % len(view.shape), builder.attr("largest")
    extreme = floats.reduction("reduce_max" if is_largest else "reduce_min", view, [axis])
    gaps = floats.arithmetic("sub", *((extreme, view) if is_largest else (view, extreme)))
    shape = (view.shape[axis], *[1] * (len(view.shape) - axis - 1))
    places = Known.given(np.arange(shape[0]).reshape(shape))
    ranks = floats.arithmetic("add", floats.arithmetic("mul", gaps, sign * _APART), places)
    floats.finish(floats.reduction("reduce_min" if sign > 0 else "reduce_max", ranks, [axis]))


RULES = {"compare": compare, "logical": logical, "cast": cast, "cumsum": cumsum, "argmax": argmax}
