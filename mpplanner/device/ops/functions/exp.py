"""Exponentials."""

import numpy as np

from mpplanner.device.ops.pointwise import Function

FUNCTIONS = (
    Function("exp", np.exp, tflite="EXP"),
    Function("exp2", np.exp2),
    Function("expm1", np.expm1),
)
