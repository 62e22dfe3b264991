"""Compensated rounding that keeps several choices open.

The codes with the least output error are a lattice's closest point, and `compensation` gives
Babai's answer: each column takes its nearest code at once. The second nearest often leaves the next
columns so much nearer to theirs that it wins. So each output channel follows its best few paths
through a block of columns (the M-algorithm), and then takes the best.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

from mpplanner.simulation.quant.compensation import Factor, Targets
from mpplanner.simulation.quant.covariance import Covariance

_BLOCK = 128  # columns
_MOST_AT_ONCE = 2**20  # goals of all paths, so that they stay in the cache


@dataclass(frozen=True, eq=False)
class Beam:
    """It goes channel by channel, since a channel's taps do most to make up for one another."""

    covariance: Covariance
    taps: Factor
    channels: Factor
    block: int  # of `channels`
    paths: int

    @classmethod
    def of(cls, covariance: Covariance, kernel_taps: int, paths: int) -> Beam:
        taps = Factor.of(covariance.taps)
        if len(taps.order) > 1:  # longer blocks gain nothing here
            return cls(covariance, taps, Factor.of(covariance.channels), 1, paths)
        variances = covariance.channels.diagonal(dim1=1, dim2=2).sum(0).view(kernel_taps, -1)
        order = variances.sum(0).argsort()[:, None] + variances.sum(1).argsort() * len(variances[0])
        channels = Factor.of(covariance.channels, order.flatten())
        return cls(covariance, taps, channels, kernel_taps * max(1, _BLOCK // kernel_taps), paths)

    @torch.inference_mode()
    def steps(self, targets: Targets) -> torch.Tensor:
        """Each weight's steps from zero, as (groups, outputs, columns)."""
        order = (
            self.channels.order[:, None] + self.taps.order * len(self.channels.order)
        ).flatten()
        shape = targets.weight.shape
        held = shape[0] * self.paths * min(self.block * len(self.taps.order), shape[2])
        parts = (
            x.expand(shape).split(-(-_MOST_AT_ONCE // held), 1) for x in vars(targets).values()
        )
        found = [self._swept(*(x[..., order] for x in part)) for part in zip(*parts, strict=True)]
        return torch.cat(found, 1)[..., order.argsort()]

    def _swept(self, weight: torch.Tensor, *grids: torch.Tensor) -> torch.Tensor:
        (groups, outputs, _), taps, channels = weight.shape, self.taps, self.channels
        count, steps = len(taps.order), torch.empty_like(weight)
        errors = weight.new_zeros(groups, len(channels.order), count * outputs)
        for start in reversed(range(0, len(channels.order), self.block)):
            own, later = slice(start, start + self.block), slice(start + self.block, None)
            block, within = slice(count * own.start, count * own.stop), channels.shares[:, own, own]
            carried = (channels.shares[:, own, later] @ errors[:, later]).unflatten(2, (count, -1))
            exact = weight[..., block]
            steps[..., block] = _searched(
                Targets(exact, *(x[..., block] for x in grids)),
                exact + (taps.shares[:, None] @ carried).flatten(1, 2).mT,
                within * taps.shares,  # one of the two is a single number
                channels.variances[:, own] * taps.variances,
                self.paths,
            )
            missed = exact - steps[..., block] * grids[0][..., block]
            errors[:, own] = missed.mT.reshape(groups, -1, count * outputs)
        return steps


def _searched(
    targets: Targets, goals: torch.Tensor, shares: torch.Tensor, variances: torch.Tensor, paths: int
) -> torch.Tensor:
    """The steps of one block. In here, the last axis but one of `goals` is that of the paths."""
    groups, outputs, _ = goals.shape
    goals, costs, trail = goals[:, :, None], goals.new_zeros(groups, outputs, 1), []
    rows = torch.arange(groups * outputs, device=goals.device).view(groups, outputs, 1)
    columns = zip(*(x.split(1, 2) for x in vars(targets).values()), strict=True)
    for at, (weight, scale, fewest, most) in reversed(list(enumerate(columns))):
        wanted, alive = goals[..., at] / scale, costs.shape[2]
        below = wanted.floor().clamp_(fewest, most)
        steps = torch.cat([below, below + 1], 2)
        added = (wanted.repeat(1, 1, 2) - steps).square_() * (
            scale * scale * variances[:, at, None, None]
        )
        added.masked_fill_(steps > most, torch.inf).add_(costs.repeat(1, 1, 2))
        costs, kept = added.topk(min(paths, 2 * alive), largest=False, sorted=False)
        steps, parents = steps.gather(2, kept), kept % alive
        trail.append((steps, parents))
        taken = goals[..., :at].flatten(0, 2).index_select(0, (rows * alive + parents).flatten())
        misses = (weight - steps * scale)[..., None]
        goals = taken.unflatten(0, parents.shape).addcmul_(misses, shares[:, None, None, :at, at])
    path, found = costs.argmin(2, keepdim=True), []
    for steps, parents in reversed(trail):
        found.append(steps.gather(2, path))
        path = parents.gather(2, path)
    return torch.cat(found, 2).clamp_(targets.fewest, targets.most)  # should a cost have overflowed
