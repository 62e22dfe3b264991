"""Convolutions whose outputs each read several channels. Weights are OHWI."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpplanner._util.units import round_up
from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import (
    ENDS,
    Call,
    Fields,
    InScratch,
    Routine,
    RowCall,
)
from mpplanner.device.ops import coded, depthwise
from mpplanner.device.ops.layers import (
    Requantization,
    filter_of,
    summable,
    unpacking,
    weight_stream,
    weighted,
)
from mpplanner.device.ops.windows import Window, as_pictures, finish_picture
from mpplanner.device.program import Kernel, Op, Range
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph import ops
from mpplanner.graph.layout import Shape

_UNPACKED_BYTES = 2048  # of scratch, unless eight channels take more
_MOST_DECODED_BYTES = 16384  # up to which coded weights go by sixteen channels instead
_OUT_STEPS = ("out_batch_step", "out_row_step", "out_pixel_step")


@dataclass(frozen=True)
class Convolution(Op):
    kind = "conv"
    window: Window
    groups: int = 1
    bounds: Range | None = None

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.kind, self.window.attrs() | {"groups": self.groups, "depthwise": False}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> ConvolutionKernel:
        finish = Requantization.of(inputs, output, self.bounds)
        return ConvolutionKernel(self, inputs[0], inputs[1], output.shape, finish)


@dataclass(frozen=True, eq=False)
class ConvolutionKernel(Kernel):
    op: Convolution
    data: BoundTensor
    weights: BoundTensor
    shape: Shape
    finish: Requantization

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        window, groups, weights = self.op.window, self.op.groups, summable(self.data, self.weights)
        padded = window.padded((inputs[0] - self.data.zero_point).astype(weights.dtype), self.shape)
        cells = np.stack(list(window.cells(padded, self.shape)), -2)
        parts = zip(np.split(cells, groups, -1), np.split(weights, groups), strict=True)
        sums = [x.reshape(-1, rows[0].size) @ rows.reshape(len(rows), -1).T for x, rows in parts]
        return self.finish(np.concatenate(sums, -1))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        _, height, width, channels = self.shape
        steps = (height * width * channels, width * channels, channels)
        return [self.call(output.bits, 0, steps)]

    def call(self, out_bits: int, out_first: int, out_steps: Shape, parts: int = 1) -> Call:
        """`out_steps` are the output's strides for a picture, a row and a pixel. The pixels
        are done in so many equal `parts`."""
        groups, bits, taps = self.op.groups, self.weights.bits, self.op.window.taps
        channels, depth = self.shape[3] // groups, self.weights.shape[3]
        steps = round_up(taps * depth, 4) // 2
        chunk, is_coded = self._chunk(channels, steps), self.weights.rate is not None
        gather, patch, gathering = self._gathering(steps)
        words = round_up(channels, 2) // 2 * steps
        words = words if bits == 8 else round_up(words, 8)
        unpack, work = unpacking(self.weights, parts * groups * words)
        is_narrow = self.data.bits <= 8 and out_bits == 8

        def ordered() -> np.ndarray:
            codes = self.weights.values.reshape(groups, channels, -1)
            codes = np.pad(codes, ((0, 0), (0, channels % 2), (0, 2 * steps - taps * depth)))
            codes = codes.reshape(groups, -1, 2, steps // 2, 2, 2).transpose(0, 1, 3, 5, 4, 2)
            return np.pad(codes.reshape(groups, -1), ((0, 0), (0, 4 * words - codes[0].size)))

        fields = {
            **ENDS,
            "window": self.op.window.fields(self.data.shape, (*self.shape[:3], channels)),
            "requantization": self.finish.fields(
                self.data.zero_point, lambda: self.weights.values.sum((1, 2, 3), np.int64)
            ),
            "weights": weight_stream(self.weights, groups * words, ordered),
            "gather": Routine(gather),
            "multiply": Routine("mp_multiply_narrow" if is_narrow else "mp_multiply_any"),
            "unpack": unpack,
            "weight_bits": bits,
            "steps": steps,
            "groups": groups,
            "group_depth": depth,
            "chunk": chunk,
            "zero_point": self.data.zero_point,
            "scratch": InScratch(),
            "unpacked": InScratch(12 * steps + patch),
            **dict(zip(("plain_height", "plain_width"), self._plain_starts, strict=True)),
            "row_step": math.prod(self.data.shape[2:]),
            "out_first": out_first,
            **dict(zip(_OUT_STEPS, out_steps, strict=True)),
        }
        passes = groups * math.ceil(channels / chunk)
        work = {
            **work,
            **{key: passes * count for key, count in gathering.items()},
            **self._multiplying(steps, chunk, is_narrow, parts),
            "conv.pass": passes * parts,
        }
        unpacked = 4 * round_up(math.ceil(chunk / 2) * steps, 8) if unpack or is_coded else 0
        reads = parts if unpack else math.ceil(math.prod(self.shape[:3]) / 3)
        call = Call("mp_convolve", fields, work, 12 * steps + patch + unpacked, reads)
        if not is_coded:
            return call
        call = coded.coded_call(
            call,
            self.weights,
            self.finish,
            words=groups * words,
            ordered=ordered,
            chunk=chunk,
            runs=parts,
        )
        short = _shortened(call.fields["layer"], call.fields["coding"], self.data.bits, out_bits)
        return replace(call, fields=short, work={**call.work, "decode.restored": parts})

    def _chunk(self, channels: int, steps: int) -> int:
        """The channels whose weights are at hand at once. Each chunk gathers all windows anew."""
        if self.weights.bits == 8 and self.weights.rate is None:
            return channels
        is_roomy = self.weights.rate is not None and 32 * steps <= _MOST_DECODED_BYTES
        return min(channels, max(16 if is_roomy else 8, _UNPACKED_BYTES // (16 * steps) * 8))

    @property
    def _plain_starts(self) -> Shape:
        """How many rows and columns a window can start at, and have rows without gaps."""
        window, sides = self.op.window, self.data.shape[1:3]
        if self.op.groups > 1 or (window.dilations[1] > 1 and window.extent[1] > 1):
            return 0, 0
        axes = zip(sides, window.extent, window.dilations, strict=True)
        return tuple(max(0, side - (size - 1) * step) for side, size, step in axes)

    def _gathering(self, steps: int) -> tuple[str, int, Mapping[str, float]]:
        """The routine, the bytes of its patch, and the work of one pass over the pixels."""
        window, depth, pixels = self.op.window, self.weights.shape[3], math.prod(self.shape[:3])
        rows, columns = window.inside(self.data.shape, self.shape)
        whole = (
            self.shape[0] * np.sum(rows == window.extent[0]) * np.sum(columns == window.extent[1])
        )
        work = {"conv.pixel": pixels}
        if self.data.bits != 8:
            inside = self.shape[0] * rows.sum() * columns.sum()
            fours = (
                inside
                * (depth // 4)
                * (self.data.bits == 16 and (depth % 4 == 0 or window.taps == 1))
            )
            any_width = {
                "gather.four": fours,
                f"gather.code_{self.data.bits}": inside * depth - 4 * fours,
                "gather.any_zero": (pixels * window.taps - inside) * depth,
                "gather.tap": pixels * window.taps,
                "gather.any": pixels,
            }
            return "mp_gather_any", 0, work | any_width
        if window.taps == 1 and whole == pixels:
            return "mp_gather_pixel", 0, work | _widening(pixels, depth)
        plain, run = whole * all(self._plain_starts), window.extent[1] * depth
        is_run = window.dilations[1] == 1 and self.op.groups == 1
        inner = self.shape[0] * rows.sum()  # rows of windows, for each column of them
        runs = inner * np.sum(columns > 0 if is_run else columns) - plain * window.extent[0]
        pads = inner * np.sum(columns < window.extent[1])
        pads += self.shape[0] * len(columns) * np.sum(window.extent[0] - rows)
        codes = inner * columns.sum() * depth - plain * window.extent[0] * run
        zeros, kind = (pixels - plain) * window.taps * depth - codes, "odd_" * (depth % 4 > 0)
        work |= {
            "gather.plain": plain,
            "gather.by_taps": pixels - plain,
            "gather.plain_run": plain * window.extent[0],
            "gather.moved": plain * window.extent[0] * math.ceil(run / 4) * (run % 4 > 0),
            **{f"gather.{kind}{k}": n for k, n in {"run": runs, "pad": pads}.items()},
            **{f"gather.{kind}{k}": n for k, n in {"inside": codes, "zero": zeros}.items()},
        }
        widened = (plain, 2 * steps) if run % 4 else (plain * window.extent[0], run)
        return "mp_gather_window", (2 * steps + 4) * (depth % 4 > 0), work | _widening(*widened)

    def _multiplying(
        self, steps: int, chunk: int, is_narrow: bool, parts: int
    ) -> Mapping[str, float]:
        pixels, groups = math.prod(self.shape[:3]) // parts, self.op.groups
        triples, short = parts * math.ceil(pixels / 3), parts * (pixels % 3 > 0)
        channels = self.shape[3] // groups
        pairs, outputs = triples * groups * math.ceil(channels / 2), 3 * triples * self.shape[3]
        work: dict[str, float] = {
            "dot.step": pairs * (1 - short / triples) * (steps - steps % 8),
            "dot.last_step": pairs * (1 - short / triples) * (steps % 8),
            "dot.short_step": pairs * short / triples * steps,
            "dot.channel_step": outputs * steps,
        }
        if is_narrow and not self.finish.is_plain:
            own = {"conv.large_pair": pairs, "conv.large_output": outputs}
            return work | own | {"conv.triple": triples * groups * math.ceil(channels / chunk)}
        if not is_narrow:
            chunks = pairs * math.ceil(steps / 254)
            own = {
                "conv.any_pair": chunks,
                "conv.any_triple": triples * groups * math.ceil(channels / chunk),
            }
            return work | own | {self.finish.general: parts * pixels * self.shape[3]}
        return work | {
            "conv.pair": pairs,
            "conv.triple": triples * groups * math.ceil(channels / chunk),
            "conv.output": outputs,
            "conv.clamped": triples * groups * self.finish.clamps,
            "clamp.code": outputs * self.finish.clamps,
        }

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        _, height, _, channels = self.shape
        call = self.call(output.bits, 0, (0, 0, channels), parts=height)
        return RowCall(call, {0: self.op.window.reach(self.data.shape)})


def _shortened(layer: Fields, coding: Fields, in_bits: int, out_bits: int) -> Fields:
    """As `mp_coded_convolution` has them. No number's length depends on a scale."""
    finish, largest = layer["requantization"], {"zero_point": 2**in_bits}
    own = {**layer, **{key: layer[key].offset for key in ("scratch", "unpacked")}}
    names = list(own)[list(own).index("weight_bits") :]
    values = [
        *((x, x) for x in (*layer["window"].values(), finish["words"], finish["is_long"])),
        (finish["is_plain"], 1),
        *((x, 2**out_bits) for x in finish["range"].values()),
        *((own[key], largest.get(key, own[key])) for key in names),
        *((x, x) for x in (coding["scratch"].offset, coding["chunk"])),
    ]
    return {
        **{key: layer[key] for key in (*ENDS, "weights", "gather", "multiply", "scratch")},
        "records": finish["channels"],
        "numbers": coded.numbers(values),
        "expand": coding["expand"],
    }


def _widening(runs: int, length: int) -> dict[str, float]:
    sixteens, fours = divmod(math.ceil(length / 4), 4)
    return {"widen.sixteen": runs * sixteens, "widen.four": runs * fours}


def lower(builder: GraphLowering) -> None:
    if ops.is_depthwise(builder.graph, builder.node):
        return depthwise.lower(builder)
    window = Window.of(builder, builder.shape(builder.node.inputs[1])[2:])
    data, shape = as_pictures(builder)
    inputs = weighted(builder, data, filter_of(builder, window, (0, 2, 3, 1)))
    op = Convolution(window, builder.attr("groups"), builder.take_activation())
    finish_picture(builder, builder.emit(op, inputs, builder.result(shape)))


RULES = {"conv": lower}
