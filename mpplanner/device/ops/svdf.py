"""TFLite's SVDF: filters over the features, each followed by a filter over its own past.

Its inputs are the data, the weights for features and for time, the bias, and the history.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpplanner._util.units import round_up
from mpplanner.device.c.calls import WORD, Buffer, Call, FlashArray, factor_fields, range_fields
from mpplanner.device.fixed_point import Multiplier, Saturation
from mpplanner.device.ops.dense import DenseKernel
from mpplanner.device.ops.layers import Requantization
from mpplanner.device.ops.recurrent import in_scratch, repeated_work, wide_row
from mpplanner.device.program import Kernel, Op
from mpplanner.device.tensors import BoundTensor


@dataclass(frozen=True)
class Svdf(Op):
    """In integers, TFLite Micro applies no activation: the output's range does that."""

    updates = (4,)
    macs: int

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return "subgraph", {"macs": self.macs}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> SvdfKernel:
        data, features, times, bias, history = inputs
        filters = features.shape[0]
        held = float(history.scale)
        factors = Multiplier.of(np.full(filters, float(data.scale) * float(features.scale) / held))
        bounds = Saturation(0, history.lowest, history.highest)
        finish = Requantization(np.zeros(filters, np.int32), factors, bounds, False)
        return SvdfKernel(
            DenseKernel(replace(data, shape=(1, data.shape[1])), features, finish),
            history,
            bias.values,
            Multiplier.of(held * float(times.scale) / float(output.scale)),
            Saturation.of(output),
        )


@dataclass(frozen=True, eq=False)
class SvdfKernel(Kernel):
    """The history's zero point is added after its codes are clamped, so they may wrap around."""

    features: DenseKernel
    history: BoundTensor
    bias: np.ndarray
    factor: Multiplier
    saturation: Saturation

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        (data, times, history), zero = inputs, self.history.zero_point
        newest = (self.features.run(data) + zero).astype(self.history.dtype)
        past = history.reshape(-1, *times.shape[1:])
        past = np.concatenate([past[..., 1:], newest[..., None]], -1)
        history[...] = past.reshape(history.shape)
        sums = ((past - zero) * times).reshape(len(past), len(self.bias), -1).sum(-1) + self.bias
        return self.saturation(self.factor.times(sums.astype(np.int32).astype(np.int64)))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        (batches, units), (filters, memory) = output.shape, inputs[2].shape
        (dense,) = self.features.calls([self.features.data], wide_row(filters, 1))
        fields = {
            "features": {**dense.fields, "out": in_scratch()},
            "times": Buffer(2),
            "history": Buffer(4),
            "out": Buffer(),
            "bias": FlashArray.of(self.bias, "int32"),
            "factor": factor_fields(self.factor),
            "range": range_fields(self.saturation),
            "zero_point": self.history.zero_point,
            "batches": batches,
            "units": units,
            "rank": filters // units,
            "memory": memory,
        }
        work = {
            **repeated_work([dense], batches),
            "svdf.output": math.prod(output.shape),
            "svdf.filter": batches * filters,
            f"svdf.tap_{self.history.bits}": batches * filters * memory,
        }
        return [Call("mp_run_svdf", fields, work, round_up(2 * filters, WORD), passes=batches)]
