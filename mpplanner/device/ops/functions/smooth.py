"""ELU, GELU, softplus, Mish and other smooth functions."""

from __future__ import annotations

import math

import numpy as np

from mpplanner.device.fixed_point import Saturation, nearest
from mpplanner.device.ops.pointwise import Function
from mpplanner.device.ops.rescaling import Lookup
from mpplanner.device.tensors import BoundTensor

_erf = np.vectorize(math.erf, otypes=[float])
_PLAIN_ELU = {"scale": 1, "alpha": 1, "input_scale": 1}


def _elu(x: np.ndarray, scale: float, alpha: float, input_scale: float) -> np.ndarray:
    return scale * np.where(x > 0, x, alpha * np.expm1(input_scale * x))


def _tflite_elu(data: BoundTensor, output: BoundTensor, **implied: float) -> Lookup:
    """Its table is worked out in float32."""
    x = data.real(np.arange(data.lowest, data.highest + 1))
    real = np.where(x < 0, np.exp(np.minimum(x, 0), dtype=float).astype(np.float32) - 1, x)
    steps = nearest(real * (np.float32(1) / output.scale))
    return Lookup(Saturation.of(output)(steps), data.lowest)


def _gelu(x: np.ndarray, approximate: str) -> np.ndarray:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _softplus(x: np.ndarray, beta: float, threshold: float) -> np.ndarray:
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


FUNCTIONS = (
    Function("elu", _elu, tuple(_PLAIN_ELU), "ELU", _tflite_elu, tflite_implies=_PLAIN_ELU),
    Function("gelu", _gelu, ("approximate",)),
    Function("softplus", _softplus, ("beta", "threshold")),
    Function("mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
    Function("erf", _erf),
    Function("softsign", lambda x: x / (1 + abs(x))),
    Function("log_sigmoid", lambda x: -np.logaddexp(0, -x)),
    Function("atan", np.arctan),
    Function("sin", np.sin),
    Function("cos", np.cos),
)
