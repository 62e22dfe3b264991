"""A layer's input covariance, damped so that it holds on samples that it was not taken from."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

_TINY = 1e-30
# What a factored covariance gets of the identity, and of the kernel's own Gram matrix.
_FACTOR_DAMPING, _KERNEL_PRIOR = 0.1, 0.3
_TAP_ROWS, _TAP_DAMPING = 512, 0.03


@dataclass(frozen=True, eq=False)
class Covariance:
    """The Kronecker product of `taps` and `channels`, per group, up to a constant factor.

    A covariance that is kept whole has one tap, and all its columns as channels.
    """

    taps: torch.Tensor  # (groups, taps, taps)
    channels: torch.Tensor  # (groups, channels, channels)
    doubt: float = 0.0

    @classmethod
    def whole(cls, moment: torch.Tensor, rows: int, doubt: float = 0.0) -> Covariance:
        """The fewer the rows for the dimension, the less a sample covariance is to be trusted.

        `doubt` is the share of the loss that comes through rows unlike most of these.
        """
        damping = _damping(moment.shape[1], rows) + doubt
        return cls(moment.new_ones(len(moment), 1, 1), _damped(moment, damping), doubt)

    @classmethod
    def factored(
        cls, rows: torch.Tensor, kernel: torch.Tensor, taps: int, between: torch.Tensor | None
    ) -> Covariance:
        """From (groups, rows, columns) of input, and the covariance `between` taps if it is known.

        Training aligns a kernel with the directions in which its input varies, so `kernel`, as a
        matrix, is evidence of those too.
        """
        points = rows.reshape(len(rows), -1, rows.shape[2] // taps)
        weights = kernel.reshape(len(rows), -1, points.shape[2])
        channels = _damped(points.mT @ points, _FACTOR_DAMPING)
        if between is None:
            between = _input_taps(rows, channels)
        else:
            between = _damped(between[None].clone(), _TAP_DAMPING).expand(len(rows), -1, -1)
        return cls(between, channels.add_(_KERNEL_PRIOR * _damped(weights.mT @ weights, 0)))

    def with_taps(self, taps: torch.Tensor) -> Covariance:
        """A whole covariance, the same between channels, but with `taps` between taps."""
        wanted = _damped(taps[None].clone(), _TAP_DAMPING)
        whole = self.channels.unflatten(2, (len(taps), -1)).unflatten(1, (len(taps), -1))
        present = whole.diagonal(dim1=2, dim2=4).mean((0, 3))
        if not (wanted.isfinite().all() and present.isfinite().all()):
            return self
        turn = _power(wanted[0], 0.5) @ _power(present, -0.5)
        turned = torch.einsum("sa,gacbd,tb->gsctd", turn, whole, turn)
        return Covariance(self.taps, turned.reshape(self.channels.shape))

    def settled_by(self, rows: torch.Tensor) -> Covariance:
        """A factored one, with its channels from so many rows that they need no prior."""
        if self.taps.shape[1] == 1:
            return self
        points = rows.reshape(len(rows), -1, self.channels.shape[1])
        damping = _damping(points.shape[2], rows.shape[1])
        return Covariance(self.taps, _damped(points.mT @ points, damping))

    @classmethod
    def flat(cls, groups: int, columns: int, like: torch.Tensor) -> Covariance:
        """Of inputs that are unrelated and alike, in two small factors."""
        taps = max(n for n in range(1, math.isqrt(columns) + 1) if columns % n == 0)
        sides = [torch.eye(n).to(like).repeat(groups, 1, 1) for n in (taps, columns // taps)]
        return cls(sides[0], sides[1])

    def variances(self) -> torch.Tensor:
        """(groups, 1, columns)."""
        taps, channels = (x.diagonal(dim1=1, dim2=2) for x in (self.taps, self.channels))
        return (taps[:, :, None] * channels[:, None]).flatten(1)[:, None]

    def times(self, matrix: torch.Tensor) -> torch.Tensor:
        """`matrix` @ covariance, for (groups, outputs, columns)."""
        product = matrix.reshape(len(matrix), -1, self.channels.shape[1]) @ self.channels
        by_tap = product.unflatten(1, (matrix.shape[1], -1))
        return (self.taps[:, None] @ by_tap if self.taps.shape[1] > 1 else by_tap).flatten(2)


def _damping(columns: int, rows: int) -> float:
    return max(0.02, 0.4 * columns / rows)


def _input_taps(rows: torch.Tensor, channels: torch.Tensor) -> torch.Tensor:
    """The covariance between the taps of some rows, once that between their channels is undone."""
    some = rows[:, :: max(1, rows.shape[1] // _TAP_ROWS)]
    points = some.reshape(len(rows), -1, channels.shape[1])
    root = torch.linalg.cholesky(channels)
    white = torch.linalg.solve_triangular(root.mT, points, upper=True, left=False)
    by_tap = white.unflatten(1, (some.shape[1], -1)).transpose(1, 2).flatten(2)
    return _damped(by_tap @ by_tap.mT, 0.02)


def _power(matrix: torch.Tensor, exponent: float) -> torch.Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp(_TINY) ** exponent @ vectors.T


def _damped(moment: torch.Tensor, damping: float) -> torch.Tensor:
    """Scaled in place to a typical diagonal of 1, with `damping` then added to the diagonal."""
    diagonal = moment.diagonal(dim1=1, dim2=2)
    # A few outlying inputs would otherwise set the damping, and it would drown all the others.
    ceiling = 3 * diagonal.quantile(0.9, dim=1, keepdim=True)
    ceiling = torch.where(ceiling > _TINY, ceiling, torch.inf)
    level = diagonal.minimum(ceiling).mean(1)[:, None, None]
    moment /= torch.where(level > _TINY, level, 1.0)
    diagonal += damping
    return moment
