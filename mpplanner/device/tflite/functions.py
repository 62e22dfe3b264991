"""The functions of one value that a file may hold, and that no plan of ours writes."""

from __future__ import annotations

import numpy as np

from mpplanner.device.fixed_point import Multiplier, Saturation
from mpplanner.device.ops.pointwise import Function, known_functions
from mpplanner.device.ops.rescaling import TwoSlopes
from mpplanner.device.tensors import BoundTensor


def _within_one(data: BoundTensor, output: BoundTensor) -> TwoSlopes:
    factor = Multiplier.of(float(data.scale) / float(output.scale))
    return TwoSlopes(data.zero_point, factor, factor, Saturation.of(output, (-1, 1)))


RELU_N1_TO_1 = Function("clip", lambda x: x.clip(-1, 1), (), "RELU_N1_TO_1", _within_one)


def _gelu(x: np.ndarray, approximate: bool) -> np.ndarray:
    return known_functions()["gelu"].real(x, "tanh" if approximate else "none")


GELU = Function("gelu", _gelu, ("approximate",), "GELU")

# The converter leaves these in float, between a DEQUANTIZE and a QUANTIZE.
IN_FLOAT = tuple(
    Function("elementwise", real, tflite=name)
    for name, real in {
        "NEG": np.negative,
        "SQUARE": np.square,
        "SIN": np.sin,
        "COS": np.cos,
        "FLOOR": np.floor,
        "CEIL": np.ceil,
        "ROUND": np.rint,
    }.items()
)
