"""Rounding a kernel so that later columns make up for the error of earlier ones.

This is GPTQ (Frantar et al. 2022) in the form that needs one Cholesky factor and no inverse. With
H = L L^T the covariance of the input rows and E the weight error, the output error is |E L|^2.
Taking columns from last to first, each is rounded to cancel its own column of E L.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from mpplanner.hardware.choices import WeightChoice
from mpplanner.quant.grid import Coded, Grid
from mpplanner.quant.layers import Layer
from mpplanner.quant.moments import Moments
from mpplanner.quant.ranges import weight_grid

_BLOCK = 64


@dataclass(frozen=True, eq=False)
class Rounded:
    """One width of one constant, and what to add to its layer's bias to cancel the mean error."""

    coded: Coded
    bias_shift: torch.Tensor | None = None


def needs_compensation(choice: WeightChoice, bits: int) -> bool:
    """At 8 bits with a scale per channel, plain rounding already loses next to nothing."""
    return bits < 8 or (bits == 8 and choice.out_axis is None)


def round_constant(
    weight: torch.Tensor, choice: WeightChoice, widths: Sequence[int], moments: Moments | None
) -> dict[int, Rounded]:
    """The constant at each width. Without `moments`, values go to the nearest code."""
    layer = moments.layer if moments else None
    covariance = moments.second_moment(centred=bool(layer.bias)) if moments and layer else None
    importance = None
    if covariance is not None and layer is not None:
        variances = covariance.diagonal(dim1=1, dim2=2)[:, None].clamp(min=0)
        variances = variances + 0.01 * variances.mean() + 1e-30
        importance = layer.kernel(variances.expand(layer.matrix(weight).shape))
    grids = {bits: weight_grid(weight, choice, bits, importance) for bits in widths}
    codes = {}
    careful = [bits for bits in widths if needs_compensation(choice, bits)]
    if careful and moments and covariance is not None:
        swept = _compensated(moments, weight, [grids[bits] for bits in careful], covariance)
        codes = dict(zip(careful, swept, strict=True))
    results = {}
    for bits, grid in grids.items():
        chosen = codes[bits] if bits in codes else grid.quantize(weight)
        coded = Coded(chosen.to(torch.int8 if bits <= 8 else torch.int16), grid)
        shift = None
        if moments and layer and layer.bias:
            shift = (layer.matrix(weight - coded.real()) @ moments.mean.mT).flatten()
        results[bits] = Rounded(coded, shift)
    return results


def _compensated(
    moments: Moments, weight: torch.Tensor, grids: Sequence[Grid], covariance: torch.Tensor
) -> list[torch.Tensor]:
    """Codes on each grid. All grids go through one sweep, side by side."""
    layer = moments.layer
    order = covariance.diagonal(dim1=1, dim2=2).sum(0).argsort()  # the largest is rounded first
    feedback = _feedback(covariance.index_select(1, order).index_select(2, order), moments.sampled)

    def columns(parts: list[torch.Tensor]) -> torch.Tensor:
        return _by_column(layer, parts, order)

    zeros = [grid.spread(grid.zero_point, weight.shape).float() for grid in grids]
    steps = _sweep(
        columns([weight] * len(grids)),
        columns([grid.spread(grid.scale, weight.shape) for grid in grids]),
        columns([grid.lowest - zero for grid, zero in zip(grids, zeros, strict=True)]),
        columns([grid.highest - zero for grid, zero in zip(grids, zeros, strict=True)]),
        feedback,
    )
    parts = steps.index_select(1, order.argsort()).mT.chunk(len(grids), dim=1)
    return [layer.kernel(part) + zero for part, zero in zip(parts, zeros, strict=True)]


def _by_column(layer: Layer, parts: list[torch.Tensor], order: torch.Tensor) -> torch.Tensor:
    """Kernel-shaped values as (groups, columns in `order`, the outputs of every part)."""
    outputs = layer.shape[layer.out_axis]
    if all(part.ndim == 0 or part.numel() == part.shape[layer.out_axis] for part in parts):
        flat = [part.flatten().expand(outputs).reshape(layer.groups, 1, -1) for part in parts]
        return torch.cat(flat, 2).expand(-1, len(order), -1)
    return torch.cat([layer.matrix(part).mT for part in parts], 2).index_select(1, order)


def _feedback(covariance: torch.Tensor, rows: int) -> torch.Tensor:
    """Row j holds how much of each later column's error column j should absorb."""
    diagonal = covariance.diagonal(dim1=1, dim2=2)
    level = diagonal.mean(1, keepdim=True)
    level = torch.where(level > 1e-30, level, 1.0)
    # Few rows for the dimension give a covariance that new samples will not share.
    damping = max(0.02, 0.4 * covariance.shape[1] / rows)
    for _ in range(6):
        diagonal += damping * level
        factor, failed = torch.linalg.cholesky_ex(covariance)
        if not failed.any():
            return factor.div_(factor.diagonal(dim1=1, dim2=2).clone()[:, None]).mT
        damping *= 10
    return torch.zeros_like(covariance)


def _sweep(
    weight: torch.Tensor,
    scale: torch.Tensor,
    fewest: torch.Tensor,
    most: torch.Tensor,
    feedback: torch.Tensor,
) -> torch.Tensor:
    """Steps from zero for every weight. All but `feedback` are (groups, columns, rows)."""
    steps, error = torch.empty_like(weight), torch.zeros_like(weight)
    for end in range(weight.shape[1], 0, -_BLOCK):
        block = slice(max(0, end - _BLOCK), end)
        wanted = torch.baddbmm(weight[:, block], feedback[:, block, end:], error[:, end:])
        # Errors that are not known yet are still zero, so each column can take the whole block.
        within, errors = feedback[:, block, block].contiguous(), error[:, block]
        parts = (x[:, block].split(1, 1) for x in (weight, scale, fewest, most, steps, error))
        for goal, shares, exact, size, low, high, step, miss in reversed(
            list(zip(wanted.split(1, 1), within.split(1, 1), *parts, strict=True))
        ):
            goal = torch.baddbmm(goal, shares, errors).div_(size).round_()
            torch.clamp(goal, low, high, out=step)
            torch.addcmul(exact, step, size, value=-1, out=miss)
    return steps
