"""What our C does to state itself: resetting it, and moving a history on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpplanner._util.units import whole_bytes
from mpplanner.device.c.calls import ENDS, Buffer, Call, FlashArray, packed
from mpplanner.device.program import Kernel, Op
from mpplanner.device.tensors import BoundTensor


@dataclass(frozen=True)
class Shift(Op, Kernel):
    """The first input loses its start along `axis`, and gains the second at its end.

    The output may lie where the first input does.
    """

    axis: int

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return "concat", {}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> Kernel:
        return self

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        (history, newest), axis = inputs, self.axis + 1
        kept = np.split(history, [newest.shape[axis]], axis)[1]
        return np.concatenate([kept, np.broadcast_to(newest, (len(kept), *newest.shape[1:]))], axis)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        rows = math.prod(output.shape[: self.axis])
        fields = {
            **ENDS,
            "newest": Buffer(1),
            "rows": rows,
            "length": output.size // rows,
            "step": inputs[1].size // rows,
        }
        if output.bits < 8:
            return [Call("mp_shift_nibbles", fields, {"shift.nibble": output.size})]
        is_aligned = not any(x.size // rows * x.bits % 32 for x in inputs)
        moved = "shift.aligned_byte" if is_aligned else "shift.byte"
        return [
            Call("mp_shift", fields, {"shift.row": rows, moved: output.size * output.bits // 8})
        ]


def reset(state: BoundTensor, initial: Any) -> Call:
    """`initial` has its codes once the source is written."""
    size = whole_bytes(state.size * state.bits)
    values = initial and FlashArray(
        "uint8", size, lambda: np.frombuffer(packed(initial.values, state), np.uint8)
    )
    zeros = packed(np.full(8, state.zero_point), state)[:4]
    fields = {"values": values, "out": Buffer(), "zeros": np.frombuffer(zeros, "<i4")[0]}
    return Call("mp_reset_state", {**fields, "bytes": size})
