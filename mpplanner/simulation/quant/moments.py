"""The streaming mean and covariance of a layer's input rows."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from mpplanner.simulation.quant.beam import Beam
from mpplanner.simulation.quant.covariance import Covariance
from mpplanner.simulation.quant.layers import Layer, LayerUse

_ROWS_PER_PRODUCT = 1024
_COLUMNS_PER_BAND = 384
# A wider convolution has more covariance entries than a few pictures can settle. Factoring it into
# taps and channels then rounds as well or better, in a small part of the time.
_MOST_UNFACTORED_COLUMNS = 1536
_FACTORED_ROWS = 1536
_FOCUS_WEIGHT = 0.4  # of its share of the loss; one row for each sample settles little by itself


@dataclass(frozen=True)
class Focus:
    """The position whose rows carry a `share` of a layer's loss, and that share in all layers."""

    position: int = 0
    share: float = 0.0
    doubt: float = 0.0


@dataclass(frozen=True, eq=False)
class InputStatistics:
    """All that rounding needs to know of a layer's input rows."""

    mean: torch.Tensor  # (groups, 1, columns)
    covariance: Covariance | None
    beam: Beam | None = None  # of that covariance, where there is time to search


class Moments:
    """The mean of every row, and the covariance of about `rows` of them over `samples` samples."""

    def __init__(self, layer: Layer, rows: int, samples: int, seed: int) -> None:
        self.layer, self._seed = layer, seed
        self._factored = layer.taps > 1 and layer.columns > _MOST_UNFACTORED_COLUMNS
        rows = min(rows, _FACTORED_ROWS) if self._factored else rows
        self._rows_per_sample = rows / samples / len(layer.uses)
        self.focus = Focus()
        self._sampled = self._seen = 0
        self._sum = torch.zeros(())
        self._pending: list[tuple[int, torch.Tensor]] = []  # each with its first sample
        # Rows are shifted near their mean first, or float32 would lose the covariance beside it.
        self._shift: torch.Tensor | None = None
        self._shifted_sum = self._products = torch.zeros(())

    @property
    def bytes(self) -> int:
        """About what this will hold."""
        columns = self.layer.columns if self._rows_per_sample else 0
        rows = _FACTORED_ROWS if self._factored else columns + _ROWS_PER_PRODUCT
        return 4 * self.layer.groups * columns * rows

    def add(self, use: LayerUse, stack: torch.Tensor, whole: torch.Tensor, samples: range) -> None:
        """`whole` holds the input of these samples, and `stack` the same less any padding. The rows
        taken depend on nothing else, so that processes can share the samples out."""
        available, summed = use.row_count(stack), use.row_sum(stack)
        weight = _FOCUS_WEIGHT * self.focus.share
        if weight:
            focal = whole.reshape(len(samples), -1, whole.shape[-1])[:, self.focus.position, None]
            summed = summed.lerp(available * focal.mean(0), weight)
        self._sum = self._sum + self.layer.by_group(summed[None])
        self._seen += available
        before, after = (
            math.ceil(self._rows_per_sample * x) for x in (samples.start, samples.stop)
        )
        if after > before and available:
            seed = zlib.crc32(f"{self._seed} {samples.start} {use.node.name}".encode())
            order = torch.randperm(available, generator=torch.Generator().manual_seed(seed))
            count = min(after - before, available)
            repeats = int(weight * count / len(samples))
            rows = use.rows(stack, order[: count - repeats * len(samples)].sort().values)
            rows = torch.cat([rows, *[focal] * repeats]) if repeats else rows
            self._pending.append((samples.start, self.layer.by_group(rows)))
            if sum(rows.shape[1] for _, rows in self._pending) >= _ROWS_PER_PRODUCT:
                self._flush()

    @staticmethod
    def merged(parts: Sequence[Moments]) -> Moments:
        """The first, having taken in the samples of the others."""
        whole = parts[0]
        for part in parts[1:]:
            whole._sum, whole._seen = whole._sum + part._sum, whole._seen + part._seen
            whole._pending = sorted(whole._pending + part._pending, key=lambda pair: pair[0])
            if part._shift is not None:
                whole._shift = part._shift if whole._shift is None else whole._shift
                move, old = part._shift - whole._shift, part._shifted_sum
                new = old + part._sampled * move
                whole._products = whole._products + part._products + move.mT @ new + old.mT @ move
                whole._shifted_sum = whole._shifted_sum + new
                whole._sampled += part._sampled
        return whole

    @property
    def mean(self) -> torch.Tensor:
        """(groups, 1, columns)."""
        return self._sum / self._seen

    def statistics(self, kernel: torch.Tensor, taps: torch.Tensor | None) -> InputStatistics:
        return InputStatistics(self.mean, self.covariance(kernel, taps))

    def covariance(self, kernel: torch.Tensor, taps: torch.Tensor | None) -> Covariance | None:
        """About the mean if the layer has a bias to take the mean error, else about zero.

        `taps` is a covariance between the kernel's taps, to use in place of its input's.
        """
        centred = self.layer.bias is not None
        if self._factored and self._pending:
            rows = torch.cat([rows for _, rows in self._pending], 1).sub_(self.mean * centred)
            return Covariance.factored(rows, self.layer.matrix(kernel), self.layer.taps, taps)
        self._flush()
        if self._shift is None:
            return None
        whole = Covariance.whole(self._moment(), self._sampled, self.focus.doubt)
        return whole if taps is None else whole.with_taps(taps)

    def _moment(self) -> torch.Tensor:
        moment = self._products.tril().add_(self._products.tril(-1).mT).div_(self._sampled)
        offset = self._shifted_sum / self._sampled
        moment.baddbmm_(offset.mT, offset, alpha=-1)
        if self.layer.bias is None:
            moment.baddbmm_(self.mean.mT, self.mean)
        return moment

    def _flush(self) -> None:
        if not self._pending or self._factored:
            return
        parts = [rows for _, rows in self._pending]
        rows = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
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
