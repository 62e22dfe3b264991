"""Rounding a matrix so that later columns make up for the error of earlier ones.

This is GPTQ (Frantar et al. 2022) in the form that needs one Cholesky factor and no inverse. With
H = L L^T the covariance of the input rows and E the weight error, the output error is |E L|^2.
Taking columns from last to first, each is rounded to cancel its own column of E L.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

from mpplanner.simulation.fast_products import small_products
from mpplanner.simulation.quant.covariance import Covariance

_BLOCK = 32  # columns that are rounded one by one, between matrix products


@dataclass(frozen=True)
class Targets:
    """Weights and their grids, as (groups, outputs, columns). Grids may have one column."""

    weight: torch.Tensor
    scale: torch.Tensor
    fewest: torch.Tensor  # the range of the grid, in steps from zero
    most: torch.Tensor


@dataclass(frozen=True, eq=False)
class Factor:
    """A covariance's Cholesky factor, with its columns in the order of rounding, last first."""

    order: torch.Tensor
    shares: torch.Tensor  # for each column, the share of every later one's error that it absorbs
    variances: torch.Tensor  # the cost of a squared miss in each column

    @classmethod
    def of(cls, covariance: torch.Tensor, order: torch.Tensor | None = None) -> Factor:
        """The usual order ends on the largest variance."""
        if order is None:
            order = covariance.diagonal(dim1=1, dim2=2).sum(0).argsort()
        ordered = covariance.index_select(1, order).mT.contiguous().index_select(1, order)
        factor, failed = torch.linalg.cholesky_ex(ordered)
        if failed.any():  # values near overflow: round to nearest
            factor = torch.eye(len(order)).to(factor).repeat(len(factor), 1, 1)
        roots = factor.diagonal(dim1=1, dim2=2).clone()
        return cls(order, factor.div_(roots[:, None]).mT, roots.square())


@dataclass(frozen=True, eq=False)
class Feedback:
    """A covariance, with both its factors."""

    covariance: Covariance
    taps: Factor
    channels: Factor

    @classmethod
    def of(cls, covariance: Covariance) -> Feedback:
        return cls(covariance, Factor.of(covariance.taps), Factor.of(covariance.channels))

    def steps(self, targets: Targets) -> torch.Tensor:
        """Each weight's steps from zero, as (groups, outputs, columns)."""
        return _steps(targets, self.taps, self.channels)


@torch.inference_mode()  # most of the time goes in calling small ops, which is cheaper so
def _steps(targets: Targets, taps: Factor, channels: Factor) -> torch.Tensor:
    order = (taps.order[:, None] * len(channels.order) + channels.order).flatten()

    def by_tap(matrix: torch.Tensor) -> torch.Tensor:
        """(groups, taps, channels, outputs), in the order of rounding."""
        columns = matrix.mT.contiguous()
        whole = columns.shape[1] == len(order)
        columns = columns.index_select(1, order) if whole else columns.expand(-1, len(order), -1)
        return columns.unflatten(1, (len(taps.order), -1))

    weight, *grids = map(by_tap, vars(targets).values())
    steps, error = weight.clone(), torch.empty_like(weight)
    sweep = _Sweep(channels.shares, weight.shape[3])
    for tap in reversed(range(len(taps.order))):
        goal, exact = steps[:, tap], weight[:, tap]
        if tap + 1 < len(taps.order):
            # Under a Kronecker product, the error of the taps already done moves this tap's goal.
            carried = taps.shares[:, tap : tap + 1, tap + 1 :] @ error[:, tap + 1 :].flatten(2)
            exact = goal.add_(carried.view_as(goal)).clone()
        sweep.round(goal, exact, error[:, tap], [x[:, tap] for x in grids], 0, goal.shape[1])
        if 0 < tap < len(taps.order) - 1:
            error[:, tap] += weight[:, tap] - exact
    return steps.flatten(1, 2).index_select(1, order.argsort()).mT


def compensated_errors(misses: torch.Tensor, covariance: Covariance) -> torch.Tensor:
    """The weights' errors, if each rounding misses its goal by `misses`. Both are as `Targets`."""
    errors = misses.unflatten(2, (covariance.taps.shape[1], -1))
    for axis, factor in enumerate(map(Factor.of, (covariance.taps, covariance.channels)), 2):
        lines = errors.index_select(axis, factor.order).movedim(axis, 1)
        found = torch.linalg.solve_triangular(
            factor.shares, lines.flatten(2), upper=True, unitriangular=True
        )
        errors = found.reshape(lines.shape).movedim(1, axis)
        errors = errors.index_select(axis, factor.order.argsort())
    return errors.flatten(2)


class _Sweep:
    """Rounds column by column, in buffers of one block, since making a view costs as much as an op.

    All but `shares` are (groups, columns, outputs).
    """

    def __init__(self, shares: torch.Tensor, outputs: int) -> None:
        self._shares, width = shares, min(_BLOCK, shares.shape[1])
        self._within = shares.new_zeros(len(shares), width, width)
        self._errors, *self._buffers = shares.new_zeros(6, len(shares), width, outputs)
        parts = (self._within, self._errors, *self._buffers)
        self._columns = list(zip(*(x.split(1, 1) for x in parts), strict=True))

    def round(
        self,
        goals: torch.Tensor,
        exact: torch.Tensor,
        errors: torch.Tensor,
        grids: list[torch.Tensor],
        start: int,
        end: int,
    ) -> None:
        """Turn these columns of `goals` into steps, and fill in their `errors` against `exact`."""
        if end - start > _BLOCK:
            middle = start + _BLOCK * -(-(end - start) // (2 * _BLOCK))
            self.round(goals, exact, errors, grids, middle, end)
            shares = self._shares[:, start:middle, middle:end]
            goals[:, start:middle] += shares @ errors[:, middle:end]
            return self.round(goals, exact, errors, grids, start, middle)
        width, block = end - start, slice(start, end)
        self._within[:, :width, :width] = self._shares[:, block, block]
        for buffer, values in zip(self._buffers, (goals, exact, *grids), strict=True):
            buffer[:, :width] = values[:, block]
        # Errors that are not known yet are zero, so each column can take the whole block.
        known = self._errors.zero_()
        with small_products():
            for share, miss, goal, weight, size, low, high in reversed(self._columns[:width]):
                goal.baddbmm_(share, known).div_(size).round_().clamp_(low, high)
                torch.addcmul(weight, goal, size, value=-1, out=miss)
        goals[:, block], errors[:, block] = self._buffers[0][:, :width], known[:, :width]
