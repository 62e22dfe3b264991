"""Resizing pictures. The output is quantized as the input is."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import (
    ENDS,
    Call,
    FlashArray,
    RowCall,
)
from mpplanner.device.c.rows import Reach
from mpplanner.device.fixed_point import nearest, shifted_down
from mpplanner.device.ops.windows import as_pictures, finish_picture
from mpplanner.device.program import Kernel, Op, UnsupportedError
from mpplanner.device.tensors import BoundTensor

_MODES = ("nearest", "linear")
_COORDINATES = ("asymmetric", "half_pixel", "align_corners")
_ONE = 2**10
ADVICE = (
    ". Use nearest or bilinear without antialiasing, and a size where a factor gives none whole"
)


@dataclass(frozen=True)
class Resize(Op):
    kind = "resize"
    mode: str
    coordinates: str

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.kind, {"mode": self.mode, "coordinates": self.coordinates}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> ResizeKernel:
        rows, columns = map(self._places, inputs[0].shape[1:3], output.shape[1:3])
        return ResizeKernel(self.mode, rows, columns)

    def _places(self, given: int, made: int) -> np.ndarray:
        """Where each cell of the output lies along one axis of the input."""
        is_centred, cells = self.coordinates == "half_pixel", np.arange(made)
        corner = self.coordinates == "align_corners" and made > 1
        if self.mode == "linear":
            step = (_ONE * (given - corner) + (made - corner) // 2) // (made - corner)
            return (cells * step + is_centred * (step // 2 - _ONE // 2)).clip(0, _ONE * (given - 1))
        places = (cells + is_centred / 2).astype(np.float32)
        places *= np.float32(given - corner) / np.float32(made - corner)
        return _ONE * np.minimum(nearest(places) if corner else places.astype(int), given - 1)


@dataclass(frozen=True, eq=False)
class ResizeKernel(Kernel):
    """The places have 10 fractional bits."""

    mode: str
    rows: np.ndarray
    columns: np.ndarray

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        values = inputs[0]
        for axis, places in ((2, self.rows), (3, self.columns)):
            low, high = (values.take(x // _ONE, axis) for x in (places, places + _ONE - 1))
            values = low * _ONE + (high - low) * (places % _ONE).reshape(-1, *[1] * (4 - axis))
        return shifted_down(values, 20)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        names = ("batch", "height", "width", "depth", "out_height", "out_width")
        fields = {
            **ENDS,
            "rows": FlashArray.of(self.rows, "int32"),
            "columns": FlashArray.of(self.columns, "int32"),
            **dict(zip(names, (*inputs[0].shape, *output.shape[1:3]), strict=True)),
        }
        pixels, size = math.prod(output.shape[:3]), output.shape[3] * output.bits // 8
        work = {f"{self.mode}.pixel": pixels, f"{self.mode}.code_{output.bits}": output.size}
        if self.mode == "nearest" and output.bits >= 8:
            work = {
                "nearest.run": pixels,
                "copy.byte" if size % 4 else "copy.aligned_byte": pixels * size,
            }
        return [Call(f"mp_resize_{self.mode}", fields, work)]

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        (call,), starts = self.calls(inputs, output), tuple((self.rows // _ONE).tolist())
        span = 2 if self.mode == "linear" else 1
        return RowCall(call, {0: Reach("", inputs[0].shape[1], span, starts=starts)})


def lower(builder: GraphLowering) -> None:
    shape, op = builder.shape(builder.output), Resize(*map(builder.attr, ("mode", "coordinates")))
    if op.mode not in _MODES or op.coordinates not in _COORDINATES:
        raise UnsupportedError(f"there is no {op.mode} resize with {op.coordinates} coordinates")
    if len(shape) not in (3, 4) or shape[:2] != builder.data.shape[:2]:
        raise UnsupportedError("only height and width can be resized")
    data, shape = as_pictures(builder)
    finish_picture(builder, builder.emit(op, [data], builder.result(shape)))


RULES = {"resize": lower}
