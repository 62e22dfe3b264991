"""Lowering what no integer scale holds: variances, quotients and masked scores.

Quantized inputs are converted on the way in, and a quantized result is rounded once, at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from mpplanner.device.backend import Rule
from mpplanner.device.builder import GraphLowering, bounds_of
from mpplanner.device.ops.broadcasting import held_shape, merging, widened
from mpplanner.device.ops.floats import FloatArithmetic, FloatReduction
from mpplanner.device.ops.pointwise import Pointwise, known_functions
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.ops.softmax import Softmax
from mpplanner.device.program import Op, UnsupportedError
from mpplanner.device.tensors import Activation, Computed, Earlier, Intermediate
from mpplanner.graph import algebra
from mpplanner.graph.layout import Shape, View, arranged, held_axes

if TYPE_CHECKING:
    from mpplanner.device.binding import PlanValues

_HUGE = 1e30  # stands for infinity in a mask, so that sums and products of it are numbers
_HIDING = -1e9  # a score that is added to this leaves no trace
_SOFTMAX_DEPTH = 16  # below the largest score of a row; a lower one gets no attention
TINY = 1e-30


@dataclass(frozen=True)
class Known:
    """A constant, whose values are there only once the program is bound."""

    shape: Shape
    values: Callable[[PlanValues], np.ndarray]

    @classmethod
    def given(cls, values: np.ndarray) -> Known:
        return cls(values.shape, lambda plan: values)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> Known:
        return Known(self.shape, lambda plan: function(self.values(plan)))

    def reshaped(self, shape: Shape) -> Known:
        return replace(self, shape=shape)


Value = View | Known


class Floats:
    """Writes float operators for the node at hand. Shapes are the graph's, and broadcast."""

    def __init__(self, builder: GraphLowering) -> None:
        self.builder = builder

    def of(self, operand: str | float) -> Value:
        builder = self.builder
        if not isinstance(operand, str):
            return Known.given(np.array(operand))
        if builder.graph.is_constant(operand):
            return Known(builder.shape(operand), lambda plan: plan.real(operand))
        return self.view(operand)

    def view(self, name: str) -> View:
        view = self.builder.view(name)
        return replace(view, buffer=self.builder.in_float(view.buffer))

    def arithmetic(self, name: str, *given: Value | float) -> View:
        builder = self.builder
        values = [x if isinstance(x, View | Known) else self.of(x) for x in given]
        shape = np.broadcast_shapes((1,), *(x.shape for x in values))
        values = [x.reshaped(widened(x.shape, len(shape))) for x in values]
        views = (x for x in values if isinstance(x, View))
        axes = builder.axes_of(max(views, key=lambda view: math.prod(view.shape)))
        starts = merging(builder, (x.shape for x in values), axes)

        def buffer(value: Value) -> str:
            held = held_shape(value.shape, axes, starts)
            if isinstance(value, View):
                return builder.held(value, axes, held)
            order = held_axes(axes)
            return self.constant(
                value.mapped(lambda x: x.reshape(value.shape).transpose(order)), held
            )

        inputs = list(map(buffer, values))
        made = self._emit(FloatArithmetic(name), inputs, held_shape(shape, axes, starts))
        return View.of(made, shape, axes)

    def function(self, name: str, view: View) -> View:
        op, shape = Pointwise(known_functions()[name]), self.builder.operands[view.buffer].shape
        return replace(view, buffer=self._emit(op, [view.buffer], shape))

    def reduction(self, name: str, view: View, reduced: Iterable[int]) -> View:
        """The reduced axes stay, with a length of 1."""
        axes, reduced = self.builder.axes_of(view), set(reduced)
        kept = tuple(1 if axis in reduced else length for axis, length in enumerate(view.shape))
        op = FloatReduction(name, tuple(at for at, axis in enumerate(axes) if axis in reduced))
        made = self._emit(op, [self.builder.held(view, axes)], arranged(kept, axes))
        return View.of(made, kept, axes)

    def constant(self, value: Known, shape: Shape) -> str:
        def make(plan: PlanValues, earlier: Earlier) -> np.ndarray:
            return value.values(plan).astype(float).clip(-_HUGE, _HUGE)

        return self.builder.add("(floats)", Computed(shape, dtype="float32", make=make))

    def finish(self, view: View, may_overflow: bool = False) -> None:
        """TFLite's QUANTIZE wraps around on values that are far out of range."""
        builder = self.builder
        if builder.output in builder.ranges:
            shape = builder.operands[view.buffer].shape
            if may_overflow and builder.backend.one_width:
                view = self._within(view, result := builder.result(shape))
                data = builder.reshaped(view.buffer, shape)
            else:
                data, result = view.buffer, builder.result(shape)
            view = replace(view, buffer=builder.emit(Quantize(), [data], result))
        elif builder.activation and (bounds := bounds_of(builder.activation)):
            view, builder.activation = self.clipped(view, bounds), None
        builder.views[builder.output] = view.reshaped(builder.shape(builder.output))

    def clipped(self, view: View, bounds: Iterable[float]) -> View:
        for name, bound in zip(("maximum", "minimum"), bounds, strict=True):
            view = self.arithmetic(name, view, bound) if math.isfinite(bound) else view
        return view

    def _within(self, view: View, result: str) -> View:
        builder, data = self.builder, view.buffer
        shape = builder.operands[data].shape
        if len(shape) > 4:
            data = builder.reshaped(data, shape := (math.prod(shape),))
        for name, steps in (("maximum", -(2**16)), ("minimum", 2**16)):
            bound = Computed((1,), dtype="float32", make=partial(_in_steps, result, steps))
            data = self._emit(FloatArithmetic(name), [data, builder.add("(floats)", bound)], shape)
        return replace(view, buffer=data)

    def _emit(self, op: Op, inputs: list[str], shape: Shape) -> str:
        builder = self.builder
        result = builder.add(builder.output, Activation(shape, builder.output, is_float=True))
        return builder.emit(op, inputs, result)


def _in_steps(name: str, steps: int, plan: PlanValues, earlier: Earlier) -> np.ndarray:
    return earlier[name].scales * steps


def arithmetic(builder: GraphLowering) -> None:
    floats, node = Floats(builder), builder.node
    given = algebra.operands(node)
    if len(given) < 2 or (node.op == "div" and not builder.graph.tensors[builder.output].is_real):
        raise UnsupportedError("there is no operator for this variant of it")
    values = list(map(floats.of, given))
    if len(values) > 2:  # their order does not matter, and each step needs an activation
        values.sort(key=lambda value: isinstance(value, Known))
    result = reduce(partial(floats.arithmetic, node.op), values)
    assert isinstance(result, View)
    floats.finish(result, may_overflow=node.op == "div" and given[-1] in builder.ranges)


def root(builder: GraphLowering) -> None:
    floats, name = Floats(builder), builder.node.op
    floats.finish(floats.function(name, floats.view(builder.node.inputs[0])), name != "sqrt")


def absolute(builder: GraphLowering) -> None:
    floats = Floats(builder)
    floats.finish(_size(floats, floats.view(builder.node.inputs[0])))


def _size(floats: Floats, view: View) -> View:
    return floats.arithmetic("maximum", view, floats.arithmetic("mul", view, -1))


def clip(builder: GraphLowering) -> None:
    floats, bounds = Floats(builder), bounds_of(builder.node)
    floats.finish(floats.clipped(floats.view(builder.node.inputs[0]), bounds or ()))


def reduction(builder: GraphLowering) -> None:
    floats, node = Floats(builder), builder.node
    floats.finish(floats.reduction(node.op, floats.view(node.inputs[0]), builder.attr("axes")))


def statistic(builder: GraphLowering) -> None:
    """A p-norm, a variance or a deviation; or the data over its p-norm."""
    floats, node, axes = Floats(builder), builder.node, builder.attr("axes")
    terms = data = floats.view(node.inputs[0])
    p = node.attrs.get("p")
    if p is None:
        terms = floats.arithmetic("sub", data, floats.reduction("mean", data, axes))
    sizes = _size(floats, terms) if p == 1 else floats.arithmetic("mul", terms, terms)
    result = floats.reduction("sum", sizes, axes)
    if p is None:
        count = math.prod(data.shape[axis] for axis in axes) - builder.attr("correction")
        result = floats.arithmetic("div", result, count)
    if p == 2 or node.attrs.get("root"):
        result = floats.function("sqrt", result)
    if node.op == "norm":
        result = floats.arithmetic("div", data, floats.arithmetic("maximum", result, TINY))
    floats.finish(result)


def where(builder: GraphLowering) -> None:
    """Each outcome times whether it is chosen. A mask need only be added to what it hides."""
    floats, names = Floats(builder), builder.node.inputs
    given = [names[x] if isinstance(x, int) else x for x in builder.attr("operands")]
    condition, *outcomes = map(floats.of, given)
    hides = any(not isinstance(x, str) and x <= _HIDING for x in given[1:])

    def term(outcome: Value, flag: bool) -> Value:
        if isinstance(outcome, View) and hides:
            return outcome
        if isinstance(condition, View):
            flags = condition if flag else floats.arithmetic("sub", 1, condition)
            return floats.arithmetic("mul", outcome, flags)
        chosen = condition.mapped(partial(_is, flag))
        if isinstance(outcome, Known):
            return _product(chosen, outcome)
        return floats.arithmetic("mul", outcome, chosen)

    floats.finish(floats.arithmetic("add", *map(term, outcomes, (True, False))), may_overflow=True)


def _is(flag: bool, values: np.ndarray) -> np.ndarray:
    return np.asarray((values != 0) == flag)


def _product(chosen: Known, outcome: Known) -> Known:
    shape = np.broadcast_shapes(chosen.shape, outcome.shape)
    return Known(shape, lambda plan: np.where(chosen.values(plan), outcome.values(plan), 0))


def softmax(builder: GraphLowering) -> None:
    """Less the largest of its row, a score fits 16 bits. TFLite's softmax then gives 16 bits."""
    floats, name = Floats(builder), builder.output
    scores = floats.view(builder.node.inputs[0])
    if name not in builder.ranges:
        raise UnsupportedError("its output is not quantized")
    axis = builder.attr("axis") % len(scores.shape)
    scores = floats.arithmetic("sub", scores, floats.reduction("reduce_max", scores, [axis]))
    scores = floats.arithmetic("maximum", scores, -_SOFTMAX_DEPTH)
    axes = (*(other for other in builder.axes_of(scores) if other != axis), axis)
    data, shape = builder.held(scores, axes), arranged(scores.shape, axes)
    for op, reach in ((Quantize(), _SOFTMAX_DEPTH), (Softmax(), 1)):
        wide = Intermediate(shape, name, dtype="int16", grid=partial(_symmetric, reach))
        data = builder.emit(op, [data], builder.add(name, wide))
    builder.finish(builder.apply(Quantize(), data), axes)


def _symmetric(reach: float, earlier: Earlier) -> tuple[float, int]:
    return reach / 2**15, 0


def moved(rule: Rule, builder: GraphLowering) -> None:
    """An op that only moves values has its one rule, whatever their type."""
    node, floats = builder.node, Floats(builder)
    sources = node.inputs if node.op == "concat" else node.inputs[:1]
    if any(map(builder.graph.is_constant, sources)):
        raise UnsupportedError("it joins a constant to a tensor that is not quantized")
    own = {} if node.op == "reshape" else {x: builder.view(x) for x in sources}
    builder.views |= {x: floats.view(x) for x in own}
    try:
        rule(builder)
    finally:
        builder.views |= own


MOVING = ("reshape", "transpose", "slice", "split", "concat", "expand", "rearrange")
# For ops that are always written so.
RULES: Mapping[str, Rule] = {
    **dict.fromkeys(("reduce", "norm"), statistic),
    "reduce_min": reduction,
    "where": where,
}
# For ops with a tensor that the plan leaves in float.
UNSCALED_RULES: Mapping[str, Rule] = {
    **RULES,
    **dict.fromkeys(("add", "sub", "mul", "div", "maximum", "minimum"), arithmetic),
    **dict.fromkeys(("mean", "sum", "reduce_max"), reduction),
    **dict.fromkeys(("sqrt", "rsqrt"), root),
    **dict.fromkeys(("relu", "relu6", "clip"), clip),
    "abs": absolute,
    "softmax": softmax,
}
