"""Ops on float32 tensors. They use only the operations that IEEE 754 defines to the last bit."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpplanner.device.c.calls import ENDS, Buffer, Call
from mpplanner.device.ops.arithmetic import aligned, broadcast_walk
from mpplanner.device.ops.reduction import walks_of
from mpplanner.device.program import Kernel, Op
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph.layout import Shape

_LARGEST = float(np.finfo(np.float32).max)
_PAIRS: Mapping[str, tuple[str, Callable[[np.ndarray, np.ndarray], np.ndarray]]] = {
    "add": ("+", np.add),
    "sub": ("-", np.subtract),
    "mul": ("*", np.multiply),
    "div": ("/", np.divide),
    "maximum": (">", lambda x, y: np.where(x > y, x, y)),
    "minimum": ("<", lambda x, y: np.where(x < y, x, y)),
}
# Each with the value that it starts from.
_REDUCTIONS: Mapping[str, tuple[str, np.ufunc, float]] = {
    "sum": ("+", np.add, 0.0),
    "mean": ("+", np.add, 0.0),
    "reduce_max": (">", np.fmax, -_LARGEST),
    "reduce_min": ("<", np.fmin, _LARGEST),
}
# By TFLite's name, in the order of their kinds in C.
FUNCTIONS: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {
    "SQRT": np.sqrt,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SQUARE": np.square,
    "NEG": np.negative,
}


@dataclass(frozen=True)
class FloatArithmetic(Op, Kernel):
    """The operands broadcast. As in TFLite, an overflow gives the largest finite number."""

    name: str  # in `graph.ops`

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.name, {}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> Kernel:
        return self

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        sign, function = _PAIRS[self.name]
        with np.errstate(all="ignore"):
            values = function(*aligned(inputs))
        return values if sign in "<>" else values.clip(-_LARGEST, _LARGEST)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        walk, sign = broadcast_walk(inputs, output), _PAIRS[self.name][0]
        ends = {"left": Buffer(0), "right": Buffer(1), "out": Buffer()}
        kind = {"-": "add", "<": "maximum"}.get(sign, self.name)
        work = {**walk.work, "float.row": walk.rows, f"float.{kind}": output.size}
        return [Call("mp_float_arithmetic", {**ends, "walk": walk.fields, "kind": ord(sign)}, work)]


@dataclass(frozen=True)
class FloatFunction(Kernel):
    name: str  # in `FUNCTIONS`

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return FUNCTIONS[self.name](inputs[0])

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        kinds = {"SQRT": ["root"], "RSQRT": ["root", "div"]}.get(self.name, ["mul"])
        fields = {**ENDS, "kind": list(FUNCTIONS).index(self.name), "count": output.size}
        return [Call("mp_float_function", fields, {f"float.{x}": output.size for x in kinds})]


@dataclass(frozen=True)
class FloatReduction(Op, Kernel):
    """A sum takes its terms one by one, in their order."""

    name: str  # in `graph.ops`
    axes: Shape

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.name, {}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> Kernel:
        return self

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        (_, function, first), axes = _REDUCTIONS[self.name], [axis + 1 for axis in self.axes]
        count = math.prod(inputs[0].shape[axis] for axis in axes)
        rows = np.moveaxis(inputs[0], axes, range(-len(axes), 0)).reshape(-1, count)
        with np.errstate(all="ignore"):
            values = function(np.float32(first), function.accumulate(rows, 1)[:, -1])
        return np.asarray(values / np.float32(count if self.name == "mean" else 1))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        (sign, _, first), (data,) = _REDUCTIONS[self.name], inputs
        kept, reduced = walks_of(data.shape, self.axes)
        fields = {
            **ENDS,
            "kept": kept.fields,
            "reduced": reduced.fields,
            "kind": ord(sign),
            "first": first,
            "divisor": float(data.size // output.size if self.name == "mean" else 1),
        }
        work = {
            "float.summed" if sign == "+" else "float.compared": data.size,
            "float.result": output.size,
            "reduce.run": output.size * (reduced.rows - 1) + kept.rows,
        }
        return [Call("mp_float_reduce", fields, work)]
