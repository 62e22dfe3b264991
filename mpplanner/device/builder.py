"""Programs under construction: from a graph, or from another program."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpplanner.device.backend import Backend, Variant
from mpplanner.device.ops.copies import Reshape, Transpose
from mpplanner.device.ops.rescaling import Cast, Quantize
from mpplanner.device.program import DeviceProgram, Op, Operator, Range, Refusal, UnsupportedError
from mpplanner.device.tensors import Activation, Constant, Intermediate, Operand, own_type
from mpplanner.graph.layout import (
    Axes,
    Shape,
    View,
    arranged,
    channels_last,
    held_axes,
    in_steps,
    natural,
)
from mpplanner.graph.model import Graph, Node
from mpplanner.hardware.op_costs import Remedy

MOST_AXES = 5  # that kernels take
FEW_AXES = 4  # that all of them take
_BOUNDS: Mapping[str, Range] = {"relu": (0, math.inf), "relu6": (0, 6)}


def bounds_of(node: Node) -> Range | None:
    """Those of an activation that only clamps."""
    return _BOUNDS.get(node.op) or node.attrs.get("bounds")


class ProgramBuilder:
    """`node` is the graph's node for which operators are being written."""

    node: Node

    def __init__(self, graph: Graph, variant: Variant) -> None:
        self.graph, self.variant = graph, variant
        self.operands: dict[str, Operand] = {}
        self.operators: list[Operator] = []
        self._taken = set(graph.tensors)
        self._operator_names: set[str] = set()

    def needs(self, remedy: Remedy) -> bool:
        return (self.node.name, remedy) in self.variant.detours

    def add(self, name: str, operand: Operand, own_name: bool = False) -> str:
        """Only the first operand that holds a graph's tensor takes its name."""
        if not own_name or name in self.operands:
            name = _numbered(name, self._taken)
        self.operands[name] = operand
        self._taken.add(name)
        return name

    def number(self, value: float, beside: str, shares_scale: bool = False) -> str:
        return self.add("(number)", Constant((1,), value, np.ravel, beside, shares_scale))

    def copy_of(self, buffer: str, shape: Shape) -> str:
        """A buffer that is quantized as another is."""
        return self.add(buffer, replace(self.operands[buffer], shape=shape))

    def emit(self, op: Op, inputs: Sequence[str], output: str) -> str:
        if any(len(self.operands[name].shape) > MOST_AXES for name in (*inputs, output)):
            raise UnsupportedError(f"it needs a tensor with more than {MOST_AXES} axes")
        name = self.node.name if self._is_main(output) else f"{self.node.name} ({op.as_node()[0]})"
        if name in self._operator_names:
            name = _numbered(name, self._operator_names)
        self._operator_names.add(name)
        self.operators.append(Operator(name, op, tuple(inputs), output, self.node))
        return output

    def _is_main(self, output: str) -> bool:
        """Whether the operator that writes this takes the node's own name."""
        return False


def _numbered(name: str, taken: set[str]) -> str:
    return next(x for number in itertools.count(2) if (x := f"{name}#{number}") not in taken)


class Rewriter(ProgramBuilder):
    """For a pass, which keeps or replaces each operator in turn. Operands keep their order."""

    def __init__(self, program: DeviceProgram, graph: Graph, variant: Variant) -> None:
        super().__init__(graph, variant)
        self.program, self.refusals = program, list(program.refusals)
        self._taken.update(program.operands)
        self._operator_names.update(operator.name for operator in program.operators)
        self._waiting = iter(program.operands.items())
        self.reach(program.entering)

    def reach(self, names: Iterable[str]) -> None:
        """Take over these operands, and all that come before them."""
        for name in names:
            while name not in self.operands:
                self.operands.update([next(self._waiting)])

    def keep(self, operator: Operator) -> None:
        self.reach((*operator.inputs, operator.output))
        self.operators.append(operator)

    def refuse(self, operator: Operator, reason: str) -> None:
        self.refusals.append(Refusal(operator.origin, reason))
        self.keep(operator)

    def finished(self) -> DeviceProgram:
        self.reach(self.program.operands)
        changes = {"operators": tuple(self.operators), "refusals": tuple(self.refusals)}
        return replace(self.program, operands=self.operands, **changes)  # type: ignore[arg-type]


class GraphLowering(ProgramBuilder):
    """Knows where each tensor of the graph is held. `output` is the one that the fusion gives."""

    output: str

    def __init__(
        self, graph: Graph, ranges: Mapping[str, Range | None], backend: Backend, variant: Variant
    ) -> None:
        super().__init__(graph, variant)
        self.ranges, self.backend = ranges, backend
        self.widened_by = ""  # a 16-bit operand of the fusion, which then runs at that width
        self.views: dict[str, View] = {}
        self.activation: Node | None = None  # of the fusion, until an operator takes it on
        self._copies: dict[tuple[Any, ...], str] = {}
        self._first_results: dict[str, str] = {}

    def shape(self, name: str) -> Shape:
        return self.graph.tensors[name].shape

    def attr(self, key: str) -> Any:
        if key not in self.node.attrs:
            raise UnsupportedError("there is no operator for this variant of it")
        return self.node.attrs[key]

    def view(self, name: str) -> View:
        if name not in self.views:
            raise UnsupportedError(f"its input {name!r} is not a quantized activation")
        return self.views[name]

    @property
    def data(self) -> View:
        """The node's first input."""
        return self.view(self.node.inputs[0])

    def take_activation(self) -> Range | None:
        """The bounds of the fusion's activation, if the next operator can apply them."""
        bounds, clamps = self.activation and bounds_of(self.activation), self.backend.clamps
        if not bounds or self.needs("clamp_apart") or (clamps and tuple(bounds) not in clamps):
            return None
        self.activation = None
        return bounds[0], bounds[1]

    def result(self, shape: Shape, **quantization: Any) -> str:
        """A buffer that is quantized as the fusion's output is, or in float if that is not."""
        if self.output not in self.ranges:
            return self.add(self.output, Activation(shape, self.output, is_float=True), True)
        widened_by = "" if self.output in self.variant.wide else self.widened_by
        operand = Activation(shape, self.output, widened_by=widened_by, **quantization)
        buffer = self.add(self.output, operand, own_name=not widened_by and not operand.is_float)
        self._first_results.setdefault(self.output, buffer)
        return buffer

    def in_float(self, buffer: str) -> str:
        operand = self.operands[buffer]
        assert isinstance(operand, Activation)
        if not operand.is_float and (buffer, "float") not in self._copies:
            copy = self.add(buffer, Activation(operand.shape, operand.like, is_float=True))
            op = Cast() if own_type(operand) == "int32" else Quantize()
            self._copies[buffer, "float"] = self.emit(op, [buffer], copy)
        return self._copies.get((buffer, "float"), buffer)

    def as_indices(self, buffer: str) -> str:
        """Whole numbers are int32 where they enter, leave or index, and else floats."""
        operand = self.operands[buffer]
        assert isinstance(operand, Activation)
        whole = Intermediate(operand.shape, operand.like, dtype="int32")
        return self.emit(Cast(), [buffer], self.add(buffer, whole)) if operand.is_float else buffer

    def apply(self, op: Op, data: str, *others: str, **quantization: Any) -> str:
        """An op whose result has the shape of its first input."""
        return self.emit(
            op, [data, *others], self.result(self.operands[data].shape, **quantization)
        )

    def widened(self, name: str) -> View:
        """A 16-bit copy of an 8-bit tensor."""
        view = self.view(name)
        if (view.buffer, "widened") not in self._copies:
            operand = Activation(self.operands[view.buffer].shape, name, widened_by=self.widened_by)
            copy = self.emit(Quantize(), [view.buffer], self.add(view.buffer, operand))
            self._copies[view.buffer, "widened"] = copy
        return replace(view, buffer=self._copies[view.buffer, "widened"])

    def finish(self, buffer: str, axes: Axes, shape: Shape | None = None) -> None:
        """Record where the output is. `shape` is its own with any axes that the op drops."""
        own = self.shape(self.output)
        view = View.of(buffer, own if shape is None else shape, axes)
        self.views[self.output] = view.reshaped(own)

    def finish_in_order(self, buffer: str) -> None:
        """The same, for an output whose elements lie as those of the first input do."""
        self.views[self.output] = replace(self.data, buffer=buffer)

    def axes_of(self, view: View) -> Axes:
        """An order of axes in which the buffer can be read as it is, if there is one."""
        rank, shape = len(view.shape), self.operands[view.buffer].shape
        orders = [channels_last(rank), natural(rank)]
        orders += itertools.permutations(range(rank)) if rank <= MOST_AXES else []
        usable = [axes for axes in orders if view.lies_as(axes)]
        exact = (axes for axes in usable if arranged(view.shape, axes) == shape)
        is_picture = arranged(view.shape, orders[0]) == shape  # with its channels shuffled
        return next(itertools.chain(exact, usable), orders[0] if is_picture else natural(rank))

    def held(self, view: View, axes: Axes, shape: Shape | None = None) -> str:
        """A buffer that has the tensor with its axes in this order, copied there if need be.

        It may have another `shape`, which merges some of those axes.
        """
        turned = self.transposed(view, held_axes(axes))
        return self._contiguous(turned.reshaped(shape or arranged(view.shape, axes)))

    def transposed(self, view: View, perm: Sequence[int]) -> View:
        turned = view.transposed(perm)
        if turned is None:
            copy = View.of(self._contiguous(view), view.shape, natural(len(view.shape)))
            turned = copy.transposed(perm)
        assert turned is not None
        return turned

    def _is_main(self, output: str) -> bool:
        return output == self._first_results.get(self.output)

    def _contiguous(self, view: View) -> str:
        buffer = view.buffer if view.is_contiguous else self._reordered(view)
        return self.reshaped(buffer, view.shape)

    def reshaped(self, buffer: str, shape: Shape) -> str:
        if self.operands[buffer].shape == shape:
            return buffer
        if (buffer, shape) not in self._copies:
            self._copies[buffer, shape] = self.emit(
                Reshape(), [buffer], self.copy_of(buffer, shape)
            )
        return self._copies[buffer, shape]

    def _reordered(self, view: View) -> str:
        if (view.buffer, view.runs) not in self._copies:
            buffer = view.buffer
            for shape, perm in in_steps(*self._permutation(view), FEW_AXES):
                buffer = self._transpose(buffer, shape, perm)
            self._copies[view.buffer, view.runs] = buffer
        return self._copies[view.buffer, view.runs]

    def _transpose(self, buffer: str, shape: Shape, perm: Shape) -> str:
        if self.needs("three_axes") and perm in ((1, 0), (0, 1, 3, 2)):
            shape, perm = (math.prod(shape[:-2]), *shape[-2:]), (0, 2, 1)
        data = self.reshaped(buffer, shape)
        return self.emit(Transpose(perm), [data], self.copy_of(buffer, arranged(shape, perm)))

    def _permutation(self, view: View) -> tuple[Shape, tuple[int, ...]]:
        """A shape for the buffer, if possible its own, and the transpose that gives the view."""
        shape = self.operands[view.buffer].shape
        whole = View.of(view.buffer, shape, natural(len(shape)))
        perms = itertools.permutations(range(len(shape))) if len(shape) <= FEW_AXES else ()
        fitting = [p for p in perms if (t := whole.transposed(p)) and t.runs == view.runs]
        if fitting:
            return shape, max(fitting, key=lambda perm: arranged(shape, perm) == view.shape)
        stored = sorted(view.runs, key=lambda run: -run[1])
        assert math.prod(count for count, _ in stored) == math.prod(shape)
        return tuple(count for count, _ in stored), tuple(map(stored.index, view.runs))
