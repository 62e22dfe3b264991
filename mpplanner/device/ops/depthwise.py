"""Convolutions whose outputs each read one channel. Weights are 1HWO."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mpplanner._util.units import round_up, whole_bytes
from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import (
    ENDS,
    Call,
    InScratch,
    Routine,
    RowCall,
    accesses,
)
from mpplanner.device.ops.coded import coded_call
from mpplanner.device.ops.layers import (
    Requantization,
    filter_of,
    summable,
    unpacking,
    weight_stream,
    weighted,
)
from mpplanner.device.ops.windows import Window, as_pictures, finish_picture
from mpplanner.device.program import Kernel, Op, Range, UnsupportedError
from mpplanner.device.tensors import BoundTensor, WeightOperand
from mpplanner.graph.layout import Axes, Shape, arranged, channels_last


@dataclass(frozen=True)
class Depthwise(Op):
    kind = "conv"
    channels: int  # of the input; the output may have a multiple of them
    window: Window = field(default_factory=Window)
    bounds: Range | None = None

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.kind, self.window.attrs() | {"groups": self.channels, "depthwise": True}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> DepthwiseKernel:
        finish = Requantization.of(inputs, output, self.bounds)
        return DepthwiseKernel(self.window, inputs[0], inputs[1], output.shape, finish)


@dataclass(frozen=True)
class Gain(Depthwise):
    """A factor and an offset for each channel: one tap, whose scales hold the factors exactly."""

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.kind, {**super().as_node()[1], "in_axis": 0}


@dataclass(frozen=True, eq=False)
class DepthwiseKernel(Kernel):
    window: Window
    data: BoundTensor
    weights: BoundTensor
    shape: Shape
    finish: Requantization

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        taps = summable(self.data, self.weights).reshape(self.window.taps, -1)
        steps = (inputs[0] - self.data.zero_point).astype(taps.dtype)
        steps = steps.repeat(self.shape[3] // self.data.shape[3], -1)
        cells = self.window.cells(self.window.padded(steps, self.shape), self.shape)
        return self.finish(np.asarray(sum(map(np.multiply, cells, taps))))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        data, taps, channels, bits = self.data, self.window.taps, self.shape[3], self.weights.bits
        is_narrow = data.bits == output.bits == 8 and channels == data.shape[3]
        is_coded = self.weights.rate is not None
        words = round_up(round_up(channels, 4) * taps // 4, 1 + is_coded if bits == 8 else 8)
        unpack, work = unpacking(self.weights, words)
        is_padded = any(map(any, self.window.reached_pads(data.shape, self.shape)))
        padding = round_up(whole_bytes(data.shape[3] * data.bits), 4) * is_padded
        pixel = "mp_any_taps" if not is_narrow else "mp_nine_taps" if taps == 9 else "mp_some_taps"
        fields = {
            **ENDS,
            "window": self.window.fields(data.shape, self.shape),
            "requantization": self.finish.fields(
                data.zero_point, lambda: self.weights.values.sum((0, 1, 2), np.int64)
            ),
            "weights": weight_stream(self.weights, words, lambda: self._ordered(is_narrow)),
            "pixel": Routine(pixel),
            "unpack": unpack,
            "weight_bits": bits,
            "words": words,
            "zero_point": data.zero_point,
            "taps": InScratch(),
            "padding": InScratch(4 * taps * is_padded),
            "unpacked": InScratch(4 * taps + padding),
        }
        scratch = 4 * taps + padding + 4 * words * bool(unpack or is_coded)
        reads = 1 if unpack else math.prod(self.shape[:3])
        work = {**work, **self._work(pixel, output.bits)}
        call = Call("mp_convolve_depthwise", fields, work, scratch, reads)
        if not is_coded:
            return [call]
        ordered = partial(self._ordered, is_narrow)
        call = coded_call(
            call, self.weights, self.finish, words=words, ordered=ordered, chunk=channels
        )
        return [replace(call, fields={**call.fields, "by_fours": is_narrow})]

    def _ordered(self, is_narrow: bool) -> np.ndarray:
        taps = self.weights.values.reshape(self.window.taps, -1)
        if not is_narrow:
            return taps.T
        fours = np.pad(taps, ((0, 0), (0, -taps.shape[1] % 4))).reshape(len(taps), -1, 4)
        count, even = fours.shape[1], len(taps) // 2 * 2
        pairs = fours[:even].reshape(even // 2, 2, count, 2, 2).transpose(2, 0, 3, 1, 4)
        return np.concatenate([pairs.reshape(count, 4 * even), *fours[even:]], 1)

    def _work(self, pixel: str, out_bits: int) -> Mapping[str, float]:
        pixels, taps, channels = math.prod(self.shape[:3]), self.window.taps, self.shape[3]
        inside = zip(
            self.window.inside(self.data.shape, self.shape), self.window.extent, strict=True
        )
        rows, columns = (int(np.sum(counts == size)) for counts, size in inside)
        tables, outputs = pixels - self.shape[0] * rows * max(0, columns - 1), pixels * channels
        work: dict[str, float] = {
            "depthwise.table": tables,
            "depthwise.table_tap": tables * taps,
            "depthwise.padding": self.data.shape[3]
            * self.data.bits
            / 32
            * (tables > self.shape[0] * rows),
            "depthwise.row": math.prod(self.shape[:2]),
            "clamp.code": outputs * (self.finish.clamps and out_bits == 8),
        }
        if pixel == "mp_any_taps" or not self.finish.is_plain:
            kind = "wide" if self.data.bits == 16 else "any" if pixel == "mp_any_taps" else "slow"
            own: dict[str, float] = {
                f"depthwise.{kind}_tap": outputs * taps,
                f"depthwise.{kind}_output": outputs,
            }
            own |= accesses("load", 4, outputs * taps * (self.data.bits == 4))
            return work | own | {self.finish.general: outputs, "depthwise.any_pixel": pixels}
        fours = pixels * math.ceil(channels / 4)
        own = {"depthwise.four": fours, "depthwise.two_taps": fours * (taps // 2)}
        own["depthwise.odd_tap"] = fours * (taps % 2)
        return work | {
            **({"depthwise.nine_taps": fours} if taps == 9 else own),
            "depthwise.pixel": pixels,
            "depthwise.output": outputs,
            "depthwise.tap": outputs * taps,
        }

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        (call,), rows = self.calls(inputs, output), self.shape[1]
        repeated = ("unpack", "decode", "expand", "depthwise.padding")
        work = {key: n * (rows if key.startswith(repeated) else 1) for key, n in call.work.items()}
        call = replace(call, work=work, passes=max(call.passes, rows))
        return RowCall(call, {0: self.window.reach(self.data.shape)})


def lower(builder: GraphLowering) -> None:
    window = Window.of(builder, builder.shape(builder.node.inputs[1])[2:])
    data, shape = as_pictures(builder)
    inputs = weighted(builder, data, filter_of(builder, window, (1, 2, 3, 0), 3))
    op = Depthwise(builder.attr("groups"), window, builder.take_activation())
    finish_picture(builder, builder.emit(op, inputs, builder.result(shape)))


def channels_as_last(rank: int) -> Axes:
    """For a tensor whose channels are its axis 1: the order that makes it a picture."""
    return (0, None, None, 1) if rank == 2 else channels_last(rank)


def lower_batch_norm(builder: GraphLowering) -> None:
    """A gain rounds once, where a product and a sum would round twice."""
    view, source = builder.data, builder.node.inputs[1]
    if len(builder.node.inputs) != 3 or len(view.shape) > 4:
        raise UnsupportedError("there is no operator for this variant of it")
    axes, channels = channels_as_last(len(view.shape)), view.shape[1]
    gains = WeightOperand((1, 1, 1, channels), source, lambda x: x.reshape(1, 1, 1, -1), 3, True)
    inputs = weighted(builder, builder.held(view, axes), gains)
    op = Gain(channels, bounds=builder.take_activation())
    builder.finish(builder.emit(op, inputs, builder.result(arranged(view.shape, axes))), axes)


RULES = {"batch_norm": lower_batch_norm}
