"""Functions of one value. Each is described in a module of `functions/`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from mpplanner.device.backend import Rule
from mpplanner.device.builder import GraphLowering
from mpplanner.device.ops import floats, functions
from mpplanner.device.ops.rescaling import InterpolatedLookup, OctaveLookup, quantized, tabulated
from mpplanner.device.program import Kernel, Op, Range, UnsupportedError
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph import ops


@dataclass(frozen=True)
class Function:
    """`real` and `tflite_kernel` take the node's `attributes` by name, after their own arguments.

    A back end of ours needs only `real`, from which it makes a table.
    """

    name: str  # in `graph.ops`
    real: Callable[..., np.ndarray]
    attributes: tuple[str, ...] = ()
    tflite: str = ""  # TFLite's operator, if it has one
    # That operator's integer arithmetic, from its input and output, if it is not simply rounding.
    tflite_kernel: Callable[..., Kernel] | None = None
    tflite_range: Range | None = None  # the only range that its output can have
    finest_input: float = 0
    tflite_implies: Mapping[str, Any] = field(default_factory=dict)  # it has no options for these
    tflite_bits: tuple[int, ...] = (8, 16)  # the widths that it takes, beside float
    is_steep: bool = False  # near zero, where evenly spaced knots would not follow it


@cache
def known_functions() -> Mapping[str, Function]:
    names = (module.name for module in pkgutil.iter_modules(functions.__path__))
    modules = (importlib.import_module(f"{functions.__name__}.{name}") for name in names)
    return {function.name: function for module in modules for function in module.FUNCTIONS}


@dataclass(frozen=True)
class Pointwise(Op):
    function: Function
    attributes: Mapping[str, Any] = field(default_factory=dict)
    as_tflite: bool = False  # it has the arithmetic of TFLite's operator

    @classmethod
    def of(cls, builder: GraphLowering, as_tflite: bool = False) -> Pointwise:
        node = builder.node
        function = known_functions().get(node.attrs.get("function", node.op))
        if function is None or builder.graph.variable_inputs(node) != node.inputs[:1]:
            raise UnsupportedError("there is no operator for this variant of it")
        stated = {"reversed": False, **node.attrs}
        given = {x: stated[x] if x in stated else builder.attr(x) for x in function.attributes}
        return cls(function, given, as_tflite)

    @property
    def finest_input(self) -> float:  # type: ignore[override]
        return self.function.finest_input * self.as_tflite

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.function.name if self.function.name in ops.OPS else "elementwise", {}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> Kernel:
        (data,), own = inputs, self.function.tflite_kernel
        if data.is_float and self.function.tflite in floats.FUNCTIONS:
            return floats.FloatFunction(self.function.tflite)
        if self.as_tflite and own and not data.is_float:
            return tabulated(own(data, output, **self.attributes), data)
        rounded = RoundedFunction(partial(self.function.real, **self.attributes), data, output)
        if data.bits == 16 and self.function.is_steep:
            return OctaveLookup.of(rounded)
        if data.bits == 16:
            return InterpolatedLookup(rounded.run(np.arange(-(2**15), 2**15 + 1, 128)))
        return tabulated(rounded, data)


@dataclass(frozen=True, eq=False)
class RoundedFunction(Kernel):
    real: Callable[[np.ndarray], np.ndarray]
    data: BoundTensor
    output: BoundTensor

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = self.real(self.data.real(inputs[0]).astype(np.float64)).astype(np.float32)
        return quantized(values, self.output)


def lower(builder: GraphLowering) -> None:
    builder.finish_in_order(builder.apply(Pointwise.of(builder), builder.data.buffer))


def rules() -> Mapping[str, Rule]:
    return dict.fromkeys((*known_functions(), "elementwise"), lower)
