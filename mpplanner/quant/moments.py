"""The streaming mean and covariance of a layer's input rows."""

from __future__ import annotations

import itertools
import math

import torch

from mpplanner.quant.covariance import Covariance
from mpplanner.quant.layers import Layer, Use

_ROWS_PER_PRODUCT = 1024
_COLUMNS_PER_BAND = 384
# A wider convolution has more covariance entries than a few pictures can settle. Factoring it into
# taps and channels then rounds as well or better, in a small part of the time.
_MOST_UNFACTORED_COLUMNS = 1536
_FACTORED_ROWS = 1536


class Moments:
    """The mean of every row, and the covariance of about `rows` of them over `samples` samples."""

    def __init__(self, layer: Layer, rows: int, samples: int, generator: torch.Generator) -> None:
        self.layer, self._generator = layer, generator
        self._factored = layer.taps > 1 and layer.columns > _MOST_UNFACTORED_COLUMNS
        rows = min(rows, _FACTORED_ROWS) if self._factored else rows
        self._rows_per_sample = rows / samples / len(layer.uses)
        self._owed = 0.0  # rows that are due but not yet taken
        self._sampled = self._seen = 0
        self._sum = torch.zeros(())
        self._pending: list[torch.Tensor] = []
        # Rows are shifted near their mean first, or float32 would lose the covariance beside it.
        self._shift: torch.Tensor | None = None
        self._shifted_sum = self._products = torch.zeros(())

    def add(self, use: Use, stack: torch.Tensor, samples: int) -> None:
        """`stack` holds the input of `samples` samples, perhaps less their padding."""
        available = use.row_count(stack)
        self._sum = self._sum + self.layer.by_group(use.row_sum(stack)[None])
        self._seen += available
        self._owed += self._rows_per_sample * samples
        wanted = min(available, math.ceil(self._owed))
        if wanted > 0:
            self._owed -= wanted
            chosen = torch.randperm(available, generator=self._generator)[:wanted].sort().values
            self._pending.append(self.layer.by_group(use.rows(stack, chosen)))
            waiting = sum(rows.shape[1] for rows in self._pending)
            if waiting >= _ROWS_PER_PRODUCT and not self._factored:
                self._flush()

    @property
    def mean(self) -> torch.Tensor:
        """(groups, 1, columns)."""
        return self._sum / self._seen

    def covariance(self, kernel: torch.Tensor) -> Covariance | None:
        """About the mean if the layer has a bias to take the mean error, else about zero."""
        centred = self.layer.bias is not None
        if self._factored and self._pending:
            rows = torch.cat(self._pending, 1).sub_(self.mean * centred)
            return Covariance.factored(rows, self.layer.matrix(kernel), self.layer.taps)
        self._flush()
        if self._shift is None:
            return None
        moment = self._products.tril().add_(self._products.tril(-1).mT).div_(self._sampled)
        offset = self._shifted_sum / self._sampled
        moment.baddbmm_(offset.mT, offset, alpha=-1)
        if not centred:
            moment.baddbmm_(self.mean.mT, self.mean)
        return Covariance.whole(moment, self._sampled)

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
        self._sampled += rows.shape[1]
        # The product is symmetric, so only the bands of its lower triangle are computed.
        for start, end in itertools.pairwise([*range(0, columns, _COLUMNS_PER_BAND), columns]):
            band = self._products[:, start:end, :end]
            left, right = rows[..., start:end], rows[..., :end]
            if self.layer.groups == 1:
                band[0].addmm_(left[0].T, right[0])
            else:
                band.baddbmm_(left.mT, right)
