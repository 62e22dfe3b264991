"""A device program's operands: first as where their values will come from, then with them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from mpplanner.graph.layout import Shape

if TYPE_CHECKING:
    from mpplanner.device.binding import PlanValues

Arrange = Callable[[np.ndarray], np.ndarray]
Earlier = Mapping[str, "BoundTensor"]  # the operands that are bound so far


@dataclass(frozen=True)
class Activation:
    """It is quantized as the graph's tensor `like` is, with that scale times `stretch`.

    With `fixed_range` it has only that tensor's width. One that is `widened_by` a 16-bit tensor
    holds 8-bit values, or values that are yet to be rounded to 8 bits, for an op that runs at 16.
    """

    shape: Shape
    like: str
    stretch: float = 1
    fixed_range: tuple[float, float] | None = None
    widened_by: str = ""
    is_float: bool = False


@dataclass(frozen=True, kw_only=True)
class Intermediate(Activation):
    """It has one type whatever the plan's widths. Without a `grid` it holds plain integers."""

    dtype: str
    grid: Callable[[Earlier], tuple[float, int]] | None = None  # the scale and the zero point


@dataclass(frozen=True)
class WeightOperand:
    """A graph's weights in the device's layout, where the output channels run along `axis`."""

    shape: Shape
    source: str
    arrange: Arrange
    axis: int = 0
    is_gain: bool = False  # one factor per channel, which then gets a scale of its own


@dataclass(frozen=True)
class Gate(WeightOperand):
    """Made from the plan's gains for the node `source`, which are 1 if it has none."""


@dataclass(frozen=True)
class Bias:
    """A graph's constant or a number, in counts of the scales of two operands. Else it is zero."""

    shape: Shape
    source: str | float
    data: str
    weights: str


@dataclass(frozen=True)
class Constant:
    """A graph's constant, or a number, as wide as the activation `beside`, if one is named."""

    shape: Shape
    source: str | float
    arrange: Arrange
    beside: str
    shares_scale: bool = False  # and zero point


@dataclass(frozen=True, kw_only=True)
class Computed(Constant):
    """A constant of one type that is worked out from the plan: a table, indices, or floats."""

    dtype: str
    make: Callable[[PlanValues, Earlier], np.ndarray]
    scaled_as: str = ""  # the operand whose scale and zero point it has, if any
    source: str | float = 0
    arrange: Arrange = field(default_factory=lambda: np.asarray)
    beside: str = ""


Operand = Activation | WeightOperand | Bias | Constant


def own_type(operand: Operand | BoundTensor) -> str | None:
    """None if the plan's widths decide it."""
    if isinstance(operand, Intermediate | Computed | BoundTensor):
        return operand.dtype
    return "float32" if isinstance(operand, Activation) and operand.is_float else None


@dataclass(frozen=True, eq=False)
class BoundTensor:
    """real = (code - zero_point) * scale. A float tensor has no scales.

    Weights and biases have an `axis` for their channels, and one scale or one for each.
    """

    shape: Shape
    dtype: str
    bits: int  # those that a code needs, which may be fewer than its type has
    scales: np.ndarray = field(default_factory=lambda: np.ones(0, np.float32))
    zero_point: int = 0
    codes: np.ndarray | None = None  # of a constant
    axis: int | None = None
    low_zeros: int = 0  # bits below those of a weight, which are zero in every code
    rate: float | None = None  # of entropy-coded weights: the bits that the plan gives each
    rounds_factors: bool = False  # of those: the layer's biases and multipliers may be shortened

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def scale(self) -> np.float32:
        return np.float32(self.scales[0] if len(self.scales) else 1)

    @property
    def lowest(self) -> int:
        return 0 if self.dtype == "uint8" else -(2 ** (self.bits - 1))

    @property
    def highest(self) -> int:
        return self.lowest + 2**self.bits - 1

    @property
    def values(self) -> np.ndarray:
        assert self.codes is not None
        return self.codes

    def real(self, codes: np.ndarray) -> np.ndarray:
        """An activation's values."""
        if not len(self.scales):
            return codes
        return (codes.astype(np.float32) - self.zero_point) * self.scales
