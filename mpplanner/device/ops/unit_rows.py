"""TFLite's L2_NORMALIZATION: each row of 8-bit codes over its length, in steps of 1/128."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpplanner.device.c.calls import ENDS, Call
from mpplanner.device.fixed_point import Multiplier, inverse_root
from mpplanner.device.program import Kernel, Op
from mpplanner.device.tensors import BoundTensor


@dataclass(frozen=True)
class UnitRows(Op):
    kind = "norm"

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> UnitRowsKernel:
        return UnitRowsKernel(inputs[0].zero_point)


@dataclass(frozen=True)
class UnitRowsKernel(Kernel):
    zero_point: int

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        steps = inputs[0] - self.zero_point
        factor = inverse_root(np.square(steps).sum(-1, keepdims=True))
        return Multiplier(factor.mantissa, factor.shift + 7).times(steps).clip(-128, 127)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        rows, length = output.size // output.shape[-1], output.shape[-1]
        fields = {**ENDS, "zero_point": self.zero_point, "rows": rows, "length": length}
        return [Call("mp_scale_to_unit", fields, {"unit.row": rows, "unit.code": output.size})]
