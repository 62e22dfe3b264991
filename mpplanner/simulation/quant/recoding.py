"""Rounding weights again once they have been tuned."""

from __future__ import annotations

import torch

from mpplanner.device import rates
from mpplanner.hardware.choices import Candidates, coded_size, coded_width
from mpplanner.simulation.quant.grid import Coded

_HALVINGS = 10


def requantized(
    candidates: Candidates, name: str, old: Coded, real: torch.Tensor, spare: float = 0
) -> Coded:
    """`real` on the old grid. Coded weights stay within their old bytes, less a `spare` share.

    Tuning spreads them, and they then take more. So all are pulled towards zero by as little of a
    step as is needed, which changes first the codes that were nearest to the next smaller one.
    """
    grid, count = old.grid, old.codes.numel()
    if old.rate is None:
        return Coded(grid.quantize(real).to(old.codes.dtype), grid)

    def pulled(steps: float) -> Coded:
        codes = grid.quantize(real - real.clamp(-steps * grid.scale, steps * grid.scale))
        codes = codes.to(old.codes.dtype)
        size = rates.coded_bytes(candidates, name, codes.cpu().numpy())
        return Coded(codes, grid, coded_width(size, count))

    most = coded_width(int(coded_size(old.rate, count) * (1 - spare)), count)
    too_little, pull, best = 0.0, 0.0, pulled(0)
    while best.width > most and pull <= grid.highest:
        too_little, pull = pull, 2 * pull or 0.5
        best = pulled(pull)
    for _ in range(_HALVINGS if pull else 0):
        between = (too_little + pull) / 2
        if (found := pulled(between)).width <= most:
            pull, best = between, found
        else:
            too_little = between
    return best
