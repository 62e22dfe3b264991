"""Quantizing one constant well at each of its widths: its grid, its codes and its layer's bias."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from mpplanner.hardware.choices import Candidates, WeightChoice
from mpplanner.simulation.quant.beam import Beam
from mpplanner.simulation.quant.compensation import Feedback, Targets
from mpplanner.simulation.quant.covariance import Covariance
from mpplanner.simulation.quant.grid import Coded, Grid
from mpplanner.simulation.quant.layers import Layer
from mpplanner.simulation.quant.moments import InputStatistics
from mpplanner.simulation.quant.ranges import weight_grid

_LARGEST_GAIN = 1.5
_DOUBT_CALMS = 10
_NEXT_SCALE = 1.18
_MOST_AT_ONCE = 2**22  # weights; rounding takes some hundred bytes for each
_MOST_COMPENSATED_AT_8_BITS = 2**18  # weights; in a larger kernel it takes long and gains nothing


@dataclass(frozen=True, eq=False)
class Rounded:
    """One width of one constant, and its layer's bias, moved to cancel the mean error."""

    coded: Coded
    biases: Mapping[str, torch.Tensor]


def compensated_widths(
    candidates: Candidates, choice: WeightChoice, widths: Sequence[int]
) -> list[int]:
    """Those of the widths at which it pays to round better than to the nearest code."""
    is_small = candidates.graph.tensors[choice.name].elements <= _MOST_COMPENSATED_AT_8_BITS
    # Compensation scatters the small codes, which then compress less.
    is_plain = candidates.tpc.storage.compression == "none"
    widest = 8 if choice.out_axis is None or (is_small and is_plain) else 7
    return [bits for bits in widths if bits <= widest]


def round_constant(
    constants: Mapping[str, torch.Tensor],
    choice: WeightChoice,
    widths: Sequence[int],
    careful: Sequence[int],
    layer: Layer | None = None,
    inputs: InputStatistics | None = None,
    keeps_zeros: bool = False,
) -> dict[int, Rounded]:
    """The constant at each width. Those that are `careful` are compensated, given its `inputs`.

    With `keeps_zeros`, a weight that was pruned takes no part in that.
    """
    weight = constants[choice.name]
    coded: dict[int, Coded] = {}
    if layer and inputs and inputs.covariance and careful:
        feedback = inputs.beam or Feedback.of(inputs.covariance)
        coded |= _in_slices(layer, weight, choice, careful, feedback, keeps_zeros)
    for bits in widths:
        if bits not in coded:
            grid = weight_grid(weight, choice, bits)
            coded[bits] = Coded(grid.quantize(weight).to(_code_type(bits)), grid)
    if layer is None or inputs is None:
        return {bits: Rounded(coded[bits], {}) for bits in widths}
    return {
        bits: Rounded(coded[bits], moved_bias(layer, inputs, constants, coded[bits].real()))
        for bits in widths
    }


def moved_bias(
    layer: Layer, inputs: InputStatistics, constants: Mapping[str, torch.Tensor], new: torch.Tensor
) -> dict[str, torch.Tensor]:
    """The layer's bias, if it has one, such that `new` weights leave the mean output as it is."""
    if layer.bias is None:
        return {}
    bias = constants[layer.bias]
    shift = layer.matrix(constants[layer.weight] - new) @ inputs.mean.mT
    return {layer.bias: bias + shift.view_as(bias)}


def off_zero(rounded: Rounded, exact: torch.Tensor) -> Rounded:
    """For a divisor, as a deviation with a little added is: what rounds to zero takes a step."""
    codes, grid = rounded.coded.codes, rounded.coded.grid
    moved = (codes + exact.sign() * (rounded.coded.real() == 0)).clamp(grid.lowest, grid.highest)
    return replace(rounded, coded=replace(rounded.coded, codes=moved.to(codes.dtype)))


def _code_type(bits: int) -> torch.dtype:
    return torch.int8 if bits <= 8 else torch.int16


def _in_slices(
    layer: Layer,
    weight: torch.Tensor,
    choice: WeightChoice,
    widths: Sequence[int],
    feedback: Feedback | Beam,
    keeps_zeros: bool,
) -> Mapping[int, Coded]:
    """Output channels with scales of their own are independent, so a large kernel goes in parts."""
    axis, count = layer.out_axis, -(-weight.numel() // _MOST_AT_ONCE)
    if count == 1 or layer.groups > 1 or choice.out_axis != axis:
        return _compensated(layer, weight, choice, widths, feedback, keeps_zeros)
    parts = [
        _compensated(
            replace(layer, shape=tuple(part.shape)), part, choice, widths, feedback, keeps_zeros
        )
        for part in weight.chunk(count, axis)
    ]

    def joined(slices: list[Coded]) -> Coded:
        columns = ((x.codes, x.grid.scale, x.grid.zero_point) for x in slices)
        codes, scale, zero = (torch.cat(each, axis) for each in zip(*columns, strict=True))
        return Coded(codes, replace(slices[0].grid, scale=scale, zero_point=zero))

    return {bits: joined([part[bits] for part in parts]) for bits in widths}


def _compensated(
    layer: Layer,
    weight: torch.Tensor,
    choice: WeightChoice,
    widths: Sequence[int],
    feedback: Feedback | Beam,
    keeps_zeros: bool,
) -> Mapping[int, Coded]:
    covariance = feedback.covariance
    importance = layer.kernel(covariance.variances().expand(layer.matrix(weight).shape))
    grids = [
        weight_grid(weight, choice, bits, importance, _headroom(layer, bits, covariance))
        for bits in widths
    ]
    coded = compensated(layer, weight, choice, grids, feedback, keeps_zeros)
    return dict(zip(widths, coded, strict=True))


def compensated(
    layer: Layer,
    weight: torch.Tensor,
    choice: WeightChoice,
    grids: Sequence[Grid],
    feedback: Feedback | Beam,
    keeps_zeros: bool,
) -> list[Coded]:
    """The weights on each grid. All go through one sweep, side by side."""
    matrix = layer.matrix(weight)
    zeros = [
        x.spread(x.zero_point, weight.shape).float() if x.zero_point.any() else weight.new_zeros(())
        for x in grids
    ]
    targets = Targets(
        torch.cat([matrix] * len(grids), 1),
        _side_by_side(layer, [grid.spread(grid.scale, weight.shape) for grid in grids]),
        _side_by_side(layer, [grid.lowest - z for grid, z in zip(grids, zeros, strict=True)]),
        _side_by_side(layer, [grid.highest - z for grid, z in zip(grids, zeros, strict=True)]),
    )
    if keeps_zeros and not matrix.all():
        is_free = targets.weight != 0
        targets = replace(targets, fewest=targets.fewest * is_free, most=targets.most * is_free)
    steps = feedback.steps(targets).chunk(len(grids), dim=1)
    is_free_to_gain = not choice.spec.power_of_two and any(grid.scale.ndim for grid in grids)
    response = feedback.covariance.times(matrix) if is_free_to_gain else None
    coded = []
    for grid, part, zero, scale in zip(
        grids, steps, zeros, targets.scale.chunk(len(grids), 1), strict=True
    ):
        codes = layer.kernel(part).add(zero).to(_code_type(grid.bits))
        if response is not None:
            grid = _with_full_gain(layer, grid, response, matrix, part * scale)
        coded.append(Coded(torch.empty_like(weight, dtype=codes.dtype).copy_(codes), grid))
    return coded


def on_best_scales(
    layer: Layer,
    weight: torch.Tensor,
    choice: WeightChoice,
    first: Coded,
    beam: Beam,
    keeps_zeros: bool,
) -> Coded:
    """Each output channel as in `first`, or on the next finer or coarser scales if it errs less.

    Those of `first` were chosen for plain rounding, which only roughly foretells compensation.
    """
    factor, grid = 2 if choice.spec.power_of_two else _NEXT_SCALE, first.grid
    grids = [replace(grid, scale=grid.scale * x) for x in (factor, 1 / factor)]
    best, least = first, _errors(layer, weight, first, beam.covariance)
    for trial in compensated(layer, weight, choice, grids, beam, keeps_zeros):
        errors = _errors(layer, weight, trial, beam.covariance)
        is_better, least = errors < least, errors.fmin(least)
        scale = trial.grid.scale.where(is_better, best.grid.scale)
        best = Coded(trial.codes.where(is_better, best.codes), replace(grid, scale=scale))
    return best


def _errors(layer: Layer, weight: torch.Tensor, coded: Coded, inputs: Covariance) -> torch.Tensor:
    misses = layer.matrix(weight - coded.real())
    return layer.by_channel((inputs.times(misses) * misses).sum(2))


def _headroom(layer: Layer, bits: int, covariance: Covariance) -> float:
    """Compensation pushes values outwards, so it wants a wider range than plain rounding does.
    A covariance that is in doubt is damped, and pushes far less."""
    push = min(1, layer.columns / 256) / (1 + _DOUBT_CALMS * covariance.doubt)
    return 1 + 0.5 / 2 ** (bits / 2) * push


def _side_by_side(layer: Layer, parts: list[torch.Tensor]) -> torch.Tensor:
    """Values that broadcast to the kernel, as one matrix; of one column if they are per channel."""
    outputs = layer.shape[layer.out_axis]
    if all(part.ndim == 0 or part.numel() == part.shape[layer.out_axis] for part in parts):
        return torch.cat(
            [x.flatten().expand(outputs).reshape(layer.groups, -1, 1) for x in parts], 1
        )
    return torch.cat([layer.matrix(part) for part in parts], 1)


def _with_full_gain(
    layer: Layer, grid: Grid, response: torch.Tensor, exact: torch.Tensor, rounded: torch.Tensor
) -> Grid:
    """Least squares shrinks a channel's response, by a tenth at 2 bits. Unlike noise, that adds up
    from layer to layer, so each channel's scale is raised to undo it."""
    gain = (response * exact).sum(2) / (response * rounded).sum(2)
    gain = gain.nan_to_num(1, 1, 1).clamp(1 / _LARGEST_GAIN, _LARGEST_GAIN)
    return replace(grid, scale=grid.scale * layer.by_channel(gain))
