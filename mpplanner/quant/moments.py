"""The streaming mean and covariance of a layer's input rows."""

from __future__ import annotations

import itertools
import math

import torch

from mpplanner.quant.layers import Layer, Use

_ROWS_PER_PRODUCT = 1024
_COLUMNS_PER_BAND = 512


class Moments:
    """The mean of every row, and the covariance of about `rows` of them over `samples` samples."""

    def __init__(self, layer: Layer, rows: int, samples: int, generator: torch.Generator) -> None:
        self.layer, self._generator = layer, generator
        self._rows_per_sample = rows / samples / len(layer.uses)
        self.sampled = self._seen = 0
        self._sum = torch.zeros(())
        self._pending: list[torch.Tensor] = []
        # Rows are shifted near their mean first, or float32 would lose the covariance beside it.
        self._shift: torch.Tensor | None = None
        self._shifted_sum = self._products = torch.zeros(())

    def add(self, use: Use, stack: torch.Tensor) -> None:
        available = use.row_count(stack)
        self._sum = self._sum + self.layer.by_group(use.row_sum(stack)[None])
        self._seen += available
        if wanted := min(available, math.ceil(self._rows_per_sample * len(stack))):
            chosen = torch.randperm(available, generator=self._generator)[:wanted].sort().values
            self._pending.append(self.layer.by_group(use.rows(stack, chosen)))
            if sum(rows.shape[1] for rows in self._pending) >= _ROWS_PER_PRODUCT:
                self._flush()

    @property
    def mean(self) -> torch.Tensor:
        """(groups, 1, columns)."""
        return self._sum / self._seen

    def second_moment(self, centred: bool) -> torch.Tensor | None:
        """(groups, columns, columns), or None if no rows were wanted."""
        self._flush()
        if self._shift is None:
            return None
        lower = self._products.tril()
        moment = lower.add_(self._products.tril(-1).mT).div_(self.sampled)
        offset = self._shifted_sum / self.sampled
        moment.baddbmm_(offset.mT, offset, alpha=-1)
        return moment if centred else moment.baddbmm_(self.mean.mT, self.mean)

    def _flush(self) -> None:
        if not self._pending:
            return
        rows = self._pending[0] if len(self._pending) == 1 else torch.cat(self._pending, 1)
        self._pending, columns = [], self.layer.columns
        if self._shift is None:
            self._shift = rows.mean(1, keepdim=True)
            self._products = rows.new_zeros(self.layer.groups, columns, columns)
        rows -= self._shift
        self._shifted_sum = self._shifted_sum + rows.sum(1, keepdim=True)
        self.sampled += rows.shape[1]
        # The product is symmetric, so only the bands of its lower triangle are computed.
        for start, end in itertools.pairwise([*range(0, columns, _COLUMNS_PER_BAND), columns]):
            band, left, right = (
                self._products[:, start:end, :end],
                rows[..., start:end],
                rows[..., :end],
            )
            if self.layer.groups == 1:
                band[0].addmm_(left[0].T, right[0])
            else:
                band.baddbmm_(left.mT, right)
