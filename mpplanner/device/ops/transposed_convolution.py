"""Transposed convolutions. Weights are OHWI, and the window slides over the output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import (
    Call,
)
from mpplanner.device.ops.convolution import Convolution, ConvolutionKernel
from mpplanner.device.ops.layers import Requantization, filter_of, summable, weighted
from mpplanner.device.ops.windows import Window, as_pictures, finish_picture
from mpplanner.device.program import Kernel, Op, Range, UnsupportedError
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph.layout import Shape


@dataclass(frozen=True)
class TransposedConvolution(Op):
    kind = "conv_transpose"
    window: Window
    bounds: Range | None = None

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.kind, self.window.attrs()

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> TransposedKernel:
        finish = Requantization.of(inputs, output, self.bounds, by_phases=True)
        return TransposedKernel(self.window, inputs[0], inputs[1], output.shape, finish)


@dataclass(frozen=True, eq=False)
class TransposedKernel(Kernel):
    window: Window
    data: BoundTensor
    weights: BoundTensor
    shape: Shape
    finish: Requantization

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        window, weights = self.window, summable(self.data, self.weights)
        steps = (inputs[0] - self.data.zero_point).astype(weights.dtype)
        sums = window.padded(np.zeros((len(steps), *self.shape), weights.dtype), self.data.shape)
        taps = weights.reshape(len(weights), window.taps, -1).transpose(1, 2, 0)
        for cells, tap in zip(window.cells(sums, self.data.shape), taps, strict=True):
            cells += steps @ tap
        (top, left), (_, height, width, _) = window.before, self.shape
        return self.finish(sums[:, :, top : top + height, left : left + width])

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        """The outputs that meet the same taps are an ordinary convolution."""
        (_, height, width, channels), (down, across) = self.shape, self.window.strides
        steps, calls = (height * width * channels, down * width * channels, across * channels), []
        for row, column in np.ndindex(min(down, height), min(across, width)):
            first = (row * width + column) * channels
            calls.append(self._phase((row, column)).call(output.bits, first, steps))
        return calls

    def _phase(self, firsts: Shape) -> ConvolutionKernel:
        codes, counts, before = self.weights.values, [], []
        for axis, first in enumerate(firsts):
            stride = self.window.strides[axis]
            lead, tap = divmod(first + self.window.before[axis], stride)
            taps = range(tap, self.window.extent[axis], stride)[::-1]
            codes = codes.take(taps, axis + 1) if taps else 0 * codes.take([0], axis + 1)
            counts.append(len(range(first, self.shape[axis + 1], stride)))
            before.append(codes.shape[axis + 1] - 1 - lead)
        op = Convolution(Window(codes.shape[1:3], before=tuple(before)))
        weights = replace(self.weights, shape=codes.shape, codes=codes)
        shape = (self.shape[0], *counts, self.shape[3])
        return ConvolutionKernel(op, self.data, weights, shape, self.finish)


def lower(builder: GraphLowering) -> None:
    window = Window.of(builder, builder.shape(builder.node.inputs[1])[2:])
    if builder.attr("groups") != 1 or max(window.dilations) > 1:
        raise UnsupportedError("a transposed convolution can have no groups and no dilation")
    data, shape = as_pictures(builder)
    inputs = weighted(builder, data, filter_of(builder, window, (1, 2, 3, 0)))
    op = TransposedConvolution(window, builder.take_activation())
    finish_picture(builder, builder.emit(op, inputs, builder.result(shape)))


RULES = {"conv_transpose": lower}
