"""Any function of one value from stock operators: QUANTIZE makes indices, and GATHER reads a table.

At 16 bits, the tables hold the slope and the offset of a straight piece for every 256 codes.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mpplanner.device.builder import GraphLowering
from mpplanner.device.ops.gathering import Take
from mpplanner.device.ops.in_float import Floats
from mpplanner.device.ops.pointwise import Pointwise, RoundedFunction
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.tensors import Activation, Computed, Earlier, Intermediate
from mpplanner.graph.layout import View, natural

if TYPE_CHECKING:
    from mpplanner.device.binding import PlanValues

_PIECE = 256  # codes


def look_up(builder: GraphLowering, op: Pointwise) -> None:
    view, name, is_wide = builder.data, builder.output, bool(builder.widened_by)
    data, shape = view.buffer, builder.operands[view.buffer].shape
    real = partial(op.function.real, **op.attributes)

    def grid(earlier: Earlier) -> tuple[float, int]:
        return float(earlier[data].scale) * _PIECE**is_wide, earlier[data].zero_point + 128

    indices = builder.add(name, Intermediate(shape, name, dtype="int32", grid=grid))
    builder.emit(Quantize(), [data], indices)
    result = builder.result(shape)

    def codes(plan: PlanValues, earlier: Earlier) -> np.ndarray:
        return RoundedFunction(real, earlier[data], earlier[result]).run(np.arange(-128, 128))

    def line(part: int, plan: PlanValues, earlier: Earlier) -> np.ndarray:
        """Through the piece's mean, along its chord."""
        given, made = earlier[data], earlier[result]
        middles = np.arange(-128, 129) * _PIECE
        places = middles[:, None] + np.arange(-_PIECE // 2, _PIECE // 2 + 1, 8)
        values = RoundedFunction(real, given, made).run(places) * float(made.scale)
        slopes = (values[:, -1] - values[:, 0]) / _PIECE
        offsets = values.mean(1) - slopes * middles
        return np.asarray((slopes / float(given.scale), offsets)[part])

    def read(table: Computed, into: str = "") -> str:
        into = into or builder.add(name, Activation(shape, name, is_float=True))
        return builder.emit(Take(0), [builder.add("(table)", table), indices], into)

    if not is_wide:
        table = Computed((256,), dtype="int8", make=codes, scaled_as=result)
        return builder.finish_in_order(read(table, result))
    floats = Floats(builder)
    whole = View.of(builder.in_float(data), shape, natural(len(shape)))
    for part, kind in enumerate(("mul", "add")):
        factor = read(Computed((257,), dtype="float32", make=partial(line, part)))
        whole = floats.arithmetic(kind, whole, View.of(factor, shape, natural(len(shape))))
    builder.finish_in_order(
        builder.emit(Quantize(), [builder.reshaped(whole.buffer, shape)], result)
    )
