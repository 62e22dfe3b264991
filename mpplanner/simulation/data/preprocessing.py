"""Turning stored values into what a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpplanner.errors import ArgumentError, DataError


@dataclass(frozen=True)
class Normalization:
    """(x * scale - mean) / std, with one mean and deviation in all or one per channel."""

    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    @classmethod
    def of(
        cls, scale: float, mean: float | Sequence[float], std: float | Sequence[float]
    ) -> Normalization:
        means, stds = (tuple(np.ravel(x).astype(float).tolist()) for x in (mean, std))
        if 0 in stds:
            raise ArgumentError("std may not hold a zero.")
        return cls(float(scale), means, stds)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        if self == Normalization() or batch.dtype.kind not in "biuf":  # the model refuses those
            return batch
        mean, std = (_per_channel(values, batch.shape) for values in (self.mean, self.std))
        return np.asarray((batch.astype(np.float32) * np.float32(self.scale) - mean) / std)


def _per_channel(values: tuple[float, ...], shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(values, dtype=np.float32)
    if len(values) == 1 or shape[1:2] == (len(values),):
        return array.reshape(-1, *[1] * (len(shape) - 2))
    if shape[-1:] == (len(values),):
        return array
    raise DataError(
        f"The mean or deviation has {len(values)} values, but data of shape {shape} does not have "
        "that many channels. Give one value, or one per channel."
    )
