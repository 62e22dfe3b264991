"""Fully connected layers. Weights are (outputs, inputs), and the data is read as whole rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpplanner._util.units import round_up
from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import (
    ENDS,
    Call,
    Routine,
)
from mpplanner.device.ops.coded import coded_call
from mpplanner.device.ops.convolution import Convolution, ConvolutionKernel
from mpplanner.device.ops.layers import Requantization, summable, unpacking, weight_stream, weighted
from mpplanner.device.ops.windows import Window
from mpplanner.device.program import Kernel, Op, Range, UnsupportedError
from mpplanner.device.tensors import BoundTensor, WeightOperand
from mpplanner.graph.layout import natural

_MOST_SHORT_ROW = 64  # coded weights for one take little scratch as a convolution's
_CODED_CHUNK = 32


@dataclass(frozen=True)
class Dense(Op):
    kind = "linear"
    bounds: Range | None = None

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> DenseKernel:
        return DenseKernel(inputs[0], inputs[1], Requantization.of(inputs, output, self.bounds))


@dataclass(frozen=True, eq=False)
class DenseKernel(Kernel):
    data: BoundTensor
    weights: BoundTensor
    finish: Requantization

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        weights = summable(self.data, self.weights)
        rows = (inputs[0] - self.data.zero_point).astype(weights.dtype)
        return self.finish(rows.reshape(-1, weights.shape[1]) @ weights.T)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        """Many rows are the pixels of a convolution, whose kernel takes three at a time.

        With coded weights so is a short one, which spares most small models this kernel's code.
        """
        (channels, depth), bits, given = self.weights.shape, self.weights.bits, self.data.bits
        rows = self.data.size // depth
        is_coded = self.weights.rate is not None
        if (rows > 1 or depth <= _MOST_SHORT_ROW) if is_coded else (rows > 2 and given == 8):
            codes = self.weights.values[:, None, None]
            weights = replace(self.weights, shape=codes.shape, codes=codes)
            data, shape = replace(self.data, shape=(1, 1, rows, depth)), (1, 1, rows, channels)
            kernel = ConvolutionKernel(Convolution(Window()), data, weights, shape, self.finish)
            return kernel.calls(inputs, output)
        quads, fours = round_up(depth, 8) // 4, math.ceil(channels / 4)
        dot = f"{given}_bits" if given != 8 else "nibbles" if bits == 4 else "bytes"
        words = rows * 4 * fours * quads
        unpack, work = (None, {}) if dot == "nibbles" else unpacking(self.weights, words)
        chunk = 16 if unpack or is_coded else 126 if given == 16 else 2**14

        def ordered() -> np.ndarray:
            codes = np.pad(self.weights.values, ((0, -channels % 4), (0, -depth % 8)))
            return codes.reshape(fours, 4, quads, 4).transpose(0, 2, 1, 3)

        fields = {
            **ENDS,
            "requantization": self.finish.fields(
                self.data.zero_point, lambda: self.weights.values.sum(1, np.int64)
            ),
            "weights": weight_stream(self.weights, 4 * fours * quads, ordered),
            "dot": Routine(f"mp_dot_{dot}"),
            "unpack": unpack,
            "weight_bits": bits,
            "rows": rows,
            "depth": depth,
            "quads": quads,
            "chunk": chunk,
            "channels": channels,
        }
        is_plain = self.finish.is_plain and output.bits == 8 and not self.finish.clamps
        work = {
            **work,
            f"dense.{dot}": rows * fours * quads,
            "dense.chunk": rows * fours * math.ceil(quads / chunk),
            "dense.four": rows * fours,
            "dense.output" if is_plain else self.finish.general: rows * channels,
        }
        call = Call("mp_multiply_dense", fields, work, passes=rows)
        if is_coded:
            call = replace(call, work={**work, "decode.call": work["dense.chunk"]})
            call = coded_call(
                call, self.weights, self.finish, words=words, ordered=ordered, chunk=_CODED_CHUNK
            )
        return [call]


def lower(builder: GraphLowering) -> None:
    """A flattened picture stays NHWC, and the weights' columns follow it."""
    view, source = builder.data, builder.node.inputs[1]
    data, columns = view.buffer, view.row_order()
    if columns is None or len(builder.graph.consumers[source]) > 1:
        data = data if view.is_contiguous else builder.held(view, natural(len(view.shape)))
        columns = np.arange(view.shape[-1])
    out_axis, shape = builder.node.attrs.get("out_axis", 0), builder.shape(builder.output)
    if math.prod(builder.shape(source)) != shape[-1] * len(columns):
        raise UnsupportedError("its weights do not match its input and output")
    weights = WeightOperand(
        (shape[-1], len(columns)), source, lambda x: np.moveaxis(x, out_axis, 0)[:, columns]
    )
    op: Op = Dense(bounds := builder.take_activation())
    result: tuple[int, ...] = (math.prod(shape[:-1]), shape[-1])
    if source in builder.variant.by_channel:
        data, op = (
            builder.reshaped(data, (1, 1, result[0], len(columns))),
            Convolution(Window(), 1, bounds),
        )
        weights, result = replace(weights, shape=(shape[-1], 1, 1, len(columns))), (1, 1, *result)
    inputs = weighted(builder, data, weights)
    builder.finish(builder.emit(op, inputs, builder.result(result)), natural(len(shape)))


RULES = {"linear": lower}
