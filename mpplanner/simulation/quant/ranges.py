"""Choosing the scales of a constant."""

from __future__ import annotations

from typing import Any

import torch

from mpplanner.hardware.choices import WeightChoice
from mpplanner.simulation.quant.grid import Grid, code_range

_MOST_COLUMNS = 512  # clipping is judged on a sample of a long channel
_PEAKS = 4
_CACHED_VALUES = 2**18  # that stay in the cache while every scale is tried
_SMALLEST_SCALE = 1e-30


def weight_grid(
    weight: torch.Tensor,
    choice: WeightChoice,
    bits: int,
    importance: torch.Tensor | None = None,
    headroom: float = 1.0,
) -> Grid:
    """The grid whose clipping gives the least squared error, weighted by `importance`.

    Where scales are free, they are then widened by `headroom`, up to the full range.
    """
    spec = choice.spec
    is_symmetric = spec.symmetric or bits in spec.symmetric_bits
    lowest, highest = code_range(bits, True, spec.narrow_range)
    blocks, scale_shape = _blocks(weight, choice)
    low, high = blocks.amin(1, keepdim=True).clamp(max=0), blocks.amax(1, keepdim=True).clamp(min=0)
    if is_symmetric:
        full = torch.maximum(high / highest, low / lowest)
    else:
        full = (high - low) / (highest - lowest)
    # An all-zero channel takes its neighbours' scale, which keeps its integer bias in range.
    full = torch.where(full > _SMALLEST_SCALE, full, float(full.max()) or 1.0).clamp(
        _SMALLEST_SCALE
    )
    if spec.power_of_two:
        full, shrinks = full.log2().ceil().exp2(), [2.0**-power for power in range(4)]
    else:
        shrinks = _shrinks(bits, choice.out_axis is None and choice.group_size is None)
    zero = (lowest - (low / full).round()).clamp(lowest, highest) * (not is_symmetric)
    weights = None if importance is None else _blocks(importance.expand_as(weight), choice)[0]
    scale = _least_error(
        blocks, weights, [full * s for s in shrinks], lowest - zero, highest - zero
    )

    if not spec.power_of_two:
        scale = torch.minimum(scale * headroom, full)

    def shaped(values: torch.Tensor) -> torch.Tensor:
        values = values.reshape(scale_shape)
        grouped = choice.group_size is not None and choice.in_axis is not None
        return values.movedim(-1, choice.in_axis or 0).contiguous() if grouped else values

    zero_point = shaped(zero).to(torch.int32)
    return Grid(
        bits, lowest, highest, shaped(scale), zero_point, choice.group_size, choice.in_axis or 0
    )


def _shrinks(bits: int, per_tensor: bool) -> list[float]:
    """Fractions of the full range. The fewer the bits, the more it pays to clip."""
    if bits > 8 or (bits == 8 and not per_tensor):
        return [1.0]
    least = min(0.6, 0.1 * 2 ** (bits / 2 - 0.5))
    return [least ** (step / 11) for step in range(12)]


def _blocks(weight: torch.Tensor, choice: WeightChoice) -> tuple[torch.Tensor, tuple[int, ...]]:
    """One row of values per scale, and the shape of the scales (groups last)."""
    if choice.group_size is not None and choice.in_axis is not None:
        moved = weight.movedim(choice.in_axis, -1)
        size = min(choice.group_size, moved.shape[-1])
        padded = torch.nn.functional.pad(moved, (0, -moved.shape[-1] % size))
        return padded.reshape(-1, size), (*moved.shape[:-1], -1)
    if choice.out_axis is None:
        return weight.reshape(1, -1), ()
    shape = tuple(size if a == choice.out_axis else 1 for a, size in enumerate(weight.shape))
    return weight.movedim(choice.out_axis, 0).reshape(weight.shape[choice.out_axis], -1), shape


def _least_error(
    blocks: torch.Tensor,
    weights: torch.Tensor | None,
    scales: list[torch.Tensor],
    fewest: torch.Tensor,
    most: torch.Tensor,
) -> torch.Tensor:
    if len(scales) == 1:
        return scales[0]
    if len(blocks) > 1 and blocks.shape[1] > _MOST_COLUMNS:
        blocks, weights = _sampled(blocks, weights)
    errors, count = [], max(1, _CACHED_VALUES // blocks.shape[1])
    is_alike = bool((fewest == fewest[0]).all())
    for rows in (slice(start, start + count) for start in range(0, len(blocks), count)):
        values, work, found = blocks[rows], torch.empty_like(blocks[rows]), []
        ends: Any = (float(fewest[0]), float(most[0])) if is_alike else (fewest[rows], most[rows])
        for scale in scales:
            torch.div(values, scale[rows], out=work).round_().clamp_(*ends)
            torch.addcmul(values, work, scale[rows], value=-1, out=work).square_()
            found.append((work if weights is None else work.mul_(weights[rows])).sum(1))
        errors.append(torch.stack(found, 1))
    return torch.cat(scales, 1).gather(1, torch.cat(errors).argmin(1, keepdim=True))


def _sampled(
    blocks: torch.Tensor, weights: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Some values of each row, weighted to stand for all of them.

    A row's heaviest values always count: in a transformer, one weight can carry a whole channel.
    """
    heaviness = blocks.square() if weights is None else blocks.square().mul_(weights)
    peaks = heaviness.topk(_PEAKS, sorted=False).indices
    order = torch.randperm(blocks.shape[1], generator=torch.Generator().manual_seed(0))
    sample = order[:_MOST_COLUMNS].to(blocks.device)
    counts = heaviness.fill_(blocks.shape[1] / _MOST_COLUMNS).scatter_(1, peaks, 0)[:, sample]
    counts = torch.cat([counts, counts.new_ones(peaks.shape)], 1)
    columns = torch.cat([sample.expand(len(blocks), -1), peaks], 1)
    weights = counts if weights is None else counts * weights.gather(1, columns)
    return blocks.gather(1, columns), weights
