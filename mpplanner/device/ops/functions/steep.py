"""Roots, powers and logarithms. Each may bend sharply near zero, and is defined on one side."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mpplanner.device.fixed_point import Multiplier, Saturation, inverse_root
from mpplanner.device.ops.pointwise import Function
from mpplanner.device.program import Kernel
from mpplanner.device.tensors import BoundTensor


@dataclass(frozen=True, eq=False)
class _InverseRoot(Kernel):
    data: BoundTensor
    output: BoundTensor

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        steps = inputs[0] - self.data.zero_point
        inverse = inverse_root(steps)
        fine = Multiplier(inverse.mantissa, inverse.shift + 20).times(np.ones_like(steps))
        factor = Multiplier.of(1 / float(np.sqrt(self.data.scale) * self.output.scale))
        codes = Saturation.of(self.output)(
            Multiplier(factor.mantissa, factor.shift - 20).times(fine)
        )
        return np.where(steps > 0, codes, self.output.highest)


def _power(x: np.ndarray, scalar: float, reversed: bool) -> np.ndarray:
    return np.asarray(float(scalar) ** x if reversed else x**scalar)


FUNCTIONS = (
    Function("sqrt", np.sqrt, tflite="SQRT", tflite_bits=(), is_steep=True),
    Function(
        "rsqrt",
        lambda x: 1 / np.sqrt(x),
        (),
        "RSQRT",
        _InverseRoot,
        tflite_bits=(8,),
        is_steep=True,
    ),
    Function("log", np.log, tflite="LOG", tflite_bits=(), is_steep=True),
    Function("log2", np.log2, is_steep=True),
    Function("log10", np.log10, is_steep=True),
    Function("log1p", np.log1p, is_steep=True),
    Function("pow", _power, ("scalar", "reversed"), is_steep=True),
)
