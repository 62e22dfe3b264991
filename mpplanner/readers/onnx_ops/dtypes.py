"""ONNX element types, and the torch types that carry them.

A type that torch cannot compute with is carried in a wider one that holds each of its values.
The exception is uint64, whose bits are carried in an int64.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir import DataType

MINIFLOATS = frozenset(
    {
        DataType.FLOAT8E4M3FN,
        DataType.FLOAT8E4M3FNUZ,
        DataType.FLOAT8E5M2,
        DataType.FLOAT8E5M2FNUZ,
        DataType.FLOAT8E8M0,
        DataType.FLOAT4E2M1,
    }
)

CARRIERS: dict[DataType, torch.dtype] = {
    DataType.BOOL: torch.bool,
    DataType.INT2: torch.int8,
    DataType.INT4: torch.int8,
    DataType.INT8: torch.int8,
    DataType.INT16: torch.int16,
    DataType.INT32: torch.int32,
    DataType.INT64: torch.int64,
    DataType.UINT2: torch.uint8,
    DataType.UINT4: torch.uint8,
    DataType.UINT8: torch.uint8,
    DataType.UINT16: torch.int32,
    DataType.UINT32: torch.int64,
    DataType.UINT64: torch.int64,
    DataType.FLOAT16: torch.float16,
    DataType.BFLOAT16: torch.bfloat16,
    DataType.FLOAT: torch.float32,
    DataType.DOUBLE: torch.float64,
    **dict.fromkeys(MINIFLOATS, torch.float32),
}

_HALVES = (torch.float16, torch.bfloat16)


def to_torch(array: np.ndarray) -> torch.Tensor:
    """A copy of `array`, in the torch type that carries its elements."""
    dtype = CARRIERS[DataType.from_numpy(array.dtype)]
    numpy_has_it = torch.float32 if dtype == torch.bfloat16 else dtype
    staged = np.array(array, dtype=torch.empty(0, dtype=numpy_has_it).numpy().dtype, order="C")
    return torch.from_numpy(staged).to(dtype)


def carrier(onnx_type: int, widen_floats: bool = False) -> torch.dtype:
    """The torch type for an ONNX type; with `widen_floats`, float32 for the 16-bit floats."""
    dtype = CARRIERS[DataType(onnx_type)]
    return torch.float32 if widen_floats and dtype in _HALVES else dtype


def widened(x: torch.Tensor) -> torch.Tensor:
    """`x` in float32 if it holds 16-bit floats, else itself."""
    return x.float() if x.dtype in _HALVES else x


def wrapped(x: torch.Tensor, onnx_type: ir.DataType | None) -> torch.Tensor:
    """Integers after the overflow that `onnx_type` has and its wider carrier lacks."""
    if onnx_type is None or not onnx_type.is_integer():
        return x
    if onnx_type.bitwidth >= 8 * x.element_size():
        return x
    lowest = int(onnx_type.min)
    return ((x - lowest) & (2**onnx_type.bitwidth - 1)) + lowest
