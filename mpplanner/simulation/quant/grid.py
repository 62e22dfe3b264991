"""Integer grids, and a whole model's quantization as plain values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch


@dataclass(frozen=True, eq=False)
class Grid:
    """real = (code - zero_point) * scale, for integer codes from `lowest` to `highest`.

    `scale` (float32) and `zero_point` (int32) have one shape: no axes for a whole tensor, or the
    tensor's rank with length 1 on all but the channel axis. With `group_size` they have the
    tensor's own shape, except for one entry per group along `group_axis`.
    """

    bits: int
    lowest: int
    highest: int
    scale: torch.Tensor
    zero_point: torch.Tensor
    group_size: int | None = None
    group_axis: int = 0
    half_up: bool = False  # ties round up; otherwise to even

    @property
    def signed(self) -> bool:
        return self.lowest < 0

    def spread(self, values: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """`scale` or `zero_point`, made to broadcast against a tensor of `shape`."""
        if self.group_size is None:
            return values
        repeated = values.repeat_interleave(self.group_size, self.group_axis)
        return repeated.narrow(self.group_axis, 0, shape[self.group_axis])

    def quantize(self, real: torch.Tensor) -> torch.Tensor:
        """The nearest codes, as floats."""
        steps = self._rounded(real / self.spread(self.scale, real.shape))
        steps += self.spread(self.zero_point, real.shape)
        return steps.clamp_(self.lowest, self.highest)

    def dequantize(self, codes: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        """The real values, in the memory layout of `like` if it is given."""
        real = torch.empty_like(codes if like is None else like, dtype=self.scale.dtype)
        steps, axis = real.copy_(codes), self.group_axis
        scale, zero = (x.to(real.device) for x in (self.scale, self.zero_point))
        if self.group_size and not codes.shape[axis] % self.group_size:
            steps = real.unflatten(axis, (-1, self.group_size))
            scale, zero = scale.unsqueeze(axis + 1), zero.unsqueeze(axis + 1)
        else:
            scale, zero = self.spread(scale, codes.shape), self.spread(zero, codes.shape)
        (steps.sub_(zero) if self.zero_point.any() else steps).mul_(scale)
        return real

    def snap(self, real: torch.Tensor) -> torch.Tensor:
        """The nearest real values that lie on the grid."""
        if self.scale.ndim:
            steps = self.quantize(real).sub_(self.spread(self.zero_point, real.shape))
            return steps.mul_(self.spread(self.scale, real.shape))
        zero = int(self.zero_point)
        steps = self._rounded(real / self.scale).clamp_(self.lowest - zero, self.highest - zero)
        return steps.mul_(self.scale)

    def cpu(self) -> Grid:
        return replace(self, scale=self.scale.cpu(), zero_point=self.zero_point.cpu())

    def _rounded(self, steps: torch.Tensor) -> torch.Tensor:
        return steps.add_(0.5).floor_() if self.half_up else steps.round_()


def slices(values: torch.Tensor, axis: int, places: torch.Tensor) -> torch.Tensor:
    """As `index_select`, but it keeps the memory layout, and is several times faster for that."""
    order = sorted(range(values.ndim), key=lambda each: -values.stride()[each])
    stored, at = values.permute(order), order.index(axis)
    if at == values.ndim - 1:
        taken = stored.gather(at, places.expand(*stored.shape[:-1], -1))
    else:
        taken = stored.index_select(at, places)
    return taken.movedim(tuple(range(values.ndim)), tuple(order))


def code_range(bits: int, signed: bool, narrow: bool = False) -> tuple[int, int]:
    half = 2 ** (bits - 1)
    return (-half + narrow, half - 1) if signed else (0, 2 * half - 1)


@dataclass(frozen=True, eq=False)
class Coded:
    """A constant as integer codes on a grid."""

    codes: torch.Tensor
    grid: Grid
    rate: float | None = None  # the bits that each takes, if the device stores them entropy-coded

    @property
    def width(self) -> float:
        return self.rate or self.grid.bits

    def real(self, like: torch.Tensor | None = None) -> torch.Tensor:
        return self.grid.dequantize(self.codes, like)

    def part(self, axis: int, places: torch.Tensor) -> Coded:
        """The slices at these places of an axis."""
        grid, own = self.grid, places
        if grid.group_size and grid.group_axis == axis:
            own, grid = places // grid.group_size, replace(grid, group_size=None)

        def taken(values: torch.Tensor) -> torch.Tensor:
            is_shared = not values.ndim or values.shape[axis] == 1
            return values if is_shared else slices(values, axis, own)

        scale, zero = taken(grid.scale), taken(grid.zero_point)
        codes = slices(self.codes, axis, places)
        return Coded(codes, replace(grid, scale=scale, zero_point=zero))


@dataclass(frozen=True, eq=False)
class Quantization:
    """All that turns a float program into a quantized one, keyed by the graph's tensor names."""

    weights: Mapping[str, Coded]
    # Biases that replace the model's: corrected for the kernel's mean error and, where the target
    # stores integers, already multiples of the input scale times the kernel scale.
    biases: Mapping[str, torch.Tensor]
    # The grid of every quantized activation. Tensors that share a scale have the same Grid.
    activations: Mapping[str, Grid]
    # The activations that must be rounded. The rest only move values that are on their grid.
    rounded: frozenset[str]
    # By node, the factors per channel that equalization carries through it: see `with_gains`.
    gains: Mapping[str, torch.Tensor] = field(default_factory=dict)


UNQUANTIZED = Quantization({}, {}, {}, frozenset())
