"""Ops that only move codes. Their output is quantized as their inputs are."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from mpplanner.device.c.calls import (
    Buffer,
    Call,
    FlashArray,
    RowCall,
    Walk,
    one_row,
    strides_of,
)
from mpplanner.device.c.rows import Reach
from mpplanner.device.program import Kernel, Op
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph.layout import Shape, arranged


class _Copy(Op, Kernel):
    """It needs no parameters, so it is its own kernel."""

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> Kernel:
        return self


@dataclass(frozen=True)
class Reshape(_Copy):
    kind = "reshape"

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        return inputs[0]

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        return [_copy((output.size,), (1,), (1,), output.bits)]


@dataclass(frozen=True)
class Transpose(_Copy):
    kind = "transpose"
    perm: Shape

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.kind, {"perm": self.perm}

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        return inputs[0].transpose(0, *(axis + 1 for axis in self.perm))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        strides = arranged(strides_of(inputs[0].shape), self.perm)
        return [_copy(output.shape, strides, strides_of(output.shape), output.bits)]

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        """If it moves codes within their row, as a shuffle of the channels does."""
        if self.perm[1] != 1:
            return None
        (call,) = self.calls([one_row(inputs[0])], one_row(output))
        return _row_by_row(call, range(output.shape[1]), output.shape[1])


@dataclass(frozen=True)
class Slice(_Copy):
    kind = "slice"
    spans: tuple[range, ...]  # for each axis; they run forwards

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        return inputs[0][:, *(slice(span.start, span.stop, span.step) for span in self.spans)]

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        axes = list(zip(self.spans, strides_of(inputs[0].shape), strict=True))
        strides = [span.step * stride for span, stride in axes]
        first = sum(span.start * stride for span, stride in axes)
        return [_copy(output.shape, strides, strides_of(output.shape), output.bits, in_first=first)]

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        batch, rows, *others = self.spans
        (call,) = Slice((batch, range(1), *others)).calls([one_row(inputs[0])], one_row(output))
        return _row_by_row(call, rows, inputs[0].shape[1])


@dataclass(frozen=True)
class Concatenation(_Copy):
    kind = "concat"
    axis: int

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        samples = max(map(len, inputs))
        parts = [np.broadcast_to(part, (samples, *part.shape[1:])) for part in inputs]
        return np.concatenate(parts, self.axis + 1)

    def runs(self, shapes: Sequence[Shape]) -> list[int]:
        """The element of the output at which each input begins. None, if they are interleaved."""
        is_apart = math.prod(shapes[0][: self.axis]) == 1
        return list(accumulate(map(math.prod, shapes[:-1]), initial=0)) if is_apart else []

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        strides, calls, first = strides_of(output.shape), [], 0
        for slot, shape in enumerate(part.shape for part in inputs):
            calls.append(_copy(shape, strides_of(shape), strides, output.bits, slot, 0, first))
            first += shape[self.axis] * strides[self.axis]
        return calls

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        """Each part goes from its ring to its place in the output's row, in whole bytes."""
        bits = [math.prod(part.shape[self.axis :]) * output.bits for part in inputs]
        if self.axis < 2 or any(x % 8 for x in bits) or any(x.codes is not None for x in inputs):
            return None
        height, runs = output.shape[1], math.prod(output.shape[2 : self.axis])
        fields = {
            "rings": FlashArray("int32", 3 * len(inputs), list),
            "lengths": FlashArray.of(np.array(bits) // 8, "int32"),
            "parts": len(inputs),
            "runs": runs,
            "step": sum(bits) // 8,
        }
        work = {"join.run": runs * len(inputs), "join.byte": runs * sum(bits) // 8}
        reads = dict.fromkeys(range(len(inputs)), Reach("", height))
        return RowCall.of_one_row(Call("mp_join", fields, work), height, reads)


@dataclass(frozen=True)
class Pad(Op):
    """With zero, or with the constant that is its second input."""

    kind = "pad"
    pads: tuple[tuple[int, int], ...]  # before and after, for each axis

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> PadKernel:
        return PadKernel(self.pads, inputs[1].values.item() if inputs[1:] else output.zero_point)


@dataclass(frozen=True)
class PadKernel(Kernel):
    pads: tuple[tuple[int, int], ...]
    filler: int

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        return np.pad(inputs[0], ((0, 0), *self.pads), constant_values=self.filler)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        shape, strides = inputs[0].shape, strides_of(output.shape)
        first = sum(before * stride for (before, _), stride in zip(self.pads, strides, strict=True))
        filling = {"out": Buffer(), "count": output.size, "code": self.filler}
        return [
            Call("mp_fill", filling, {f"fill.code_{output.bits}": output.size}),
            _copy(shape, strides_of(shape), strides, output.bits, out_first=first),
        ]

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        batch, (top, _), *others = self.pads
        one = PadKernel((batch, (0, 0), *others), self.filler)
        fill, copy = one.calls([one_row(inputs[0])], one_row(output))
        height = inputs[0].shape[1]
        fields = {"fill": fill.fields, "copy": copy.fields, "top": top, "height": height}
        call = Call("mp_pad", fields, {**fill.work, **copy.work, "call": 2})
        return RowCall.of_one_row(call, output.shape[1], {0: Reach("", height, top=top)})


def _row_by_row(copy: Call, rows: range, height: int) -> RowCall:
    """The copy of one row, for each of those rows of the input."""
    fields = {"copy": copy.fields, "first_row": rows.start, "row_step": rows.step}
    reach = Reach("", height, stride=rows.step, top=-rows.start)
    return RowCall.of_one_row(Call("mp_slice", fields, copy.work), len(rows), {0: reach})


def _copy(
    shape: Shape,
    strides: Sequence[int],
    out_strides: Sequence[int],
    bits: int,
    slot: int = 0,
    in_first: int = 0,
    out_first: int = 0,
) -> Call:
    walk, count = Walk.of(shape, strides, out_strides), math.prod(shape)
    firsts = {"in_first": in_first, "out_first": out_first}
    fields = {"in": Buffer(slot), "out": Buffer(), "walk": walk.fields, **firsts}
    if bits >= 8 and walk.axes[0][1:] == (1, 1):
        is_aligned = not any(
            x * bits % 32 for axis in walk.axes[1:] for x in (*axis[1:], *firsts.values())
        )
        moved = {"copy.aligned_byte" if is_aligned else "copy.byte": count * bits // 8}
        moved["copy.run"] = walk.rows
    else:
        moved = {f"copy.code_{min(bits, 16)}": count}
    return Call("mp_copy_rows", fields, {**walk.work, "copy.row": walk.rows, **moved})
