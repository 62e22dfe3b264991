"""What a back end brings to lowering, and what else decides a program beside its graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mpplanner.device.program import DeviceProgram, Range
from mpplanner.graph.layout import Shape
from mpplanner.graph.model import Graph, Node
from mpplanner.hardware.op_costs import Detour

if TYPE_CHECKING:
    from mpplanner.device.builder import GraphLowering

Rule = Callable[["GraphLowering"], None]


@dataclass(frozen=True)
class Variant:
    detours: frozenset[Detour] = frozenset()
    wide: frozenset[str] = frozenset()  # the activations of 16 bits, if ops must run at one width
    gated: frozenset[str] = frozenset()  # the nodes that carry gains
    by_channel: frozenset[str] = frozenset()  # dense weights that need a convolution's scales
    float_only: frozenset[str] = frozenset()  # the runtime's operators that take no integers
    initialized: frozenset[str] = frozenset()  # the states that do not start at zero


Pass = Callable[[DeviceProgram, Graph, Variant], DeviceProgram]


@dataclass(frozen=True, eq=False)
class Backend:
    title: str
    rules: Mapping[str, Rule] = field(default_factory=dict)  # in place of the ops' own
    passes: tuple[Pass, ...] = ()
    clamps: Collection[Range] | None = None  # the bounds that an op can apply itself; else any
    one_width: bool = False  # an op with any 16-bit activation runs at 16 bits
    short_sums: bool = False  # a 16-bit convolution may sum in 32 bits
    decodes: bool = False  # coded weights come with short biases and multipliers
    fills_bytes: bool = False  # a convolution's narrow weights are scaled up to whole bytes
    # The axis along which a function can carry equalization's factors, as a value times a gate.
    gate_axis: Callable[[Graph, Node], int | None] = lambda graph, node: None

    def low_zeros(self, shape: Shape, bits: int) -> int:
        """Narrow codes would need factors of a half or more, which the fast kernels do not take."""
        return 8 - bits if self.fills_bytes and len(shape) == 4 else 0
