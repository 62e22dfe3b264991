"""TFLite's fused LSTM over a sequence, with gates and a cell state of 16 bits.

Its inputs are the data; the data's weights, the hidden state's weights and the bias, for each of
the input, forget, cell and output gates; and the hidden and the cell state.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpplanner._util.units import round_up
from mpplanner.device.c.calls import WORD, Buffer, Call, InScratch, factor_fields, range_fields
from mpplanner.device.fixed_point import Multiplier, Saturation
from mpplanner.device.ops.dense import Dense, DenseKernel
from mpplanner.device.ops.functions.sigmoids import WideSigmoid
from mpplanner.device.ops.recurrent import in_scratch, repeated_work, wide_row
from mpplanner.device.program import Kernel, Op
from mpplanner.device.tensors import BoundTensor

_GATES = ("input", "forget", "candidate", "output")
_HIDDEN, _CELL = 13, 14
_SUM_BITS, _GATE_BITS = 12, 15  # fractional bits, before and after a gate's function
_SHORT = Saturation(0, -(2**15), 2**15 - 1)


@dataclass(frozen=True)
class Lstm(Op):
    updates = (_HIDDEN, _CELL)
    time_major: bool
    cell_clip: float  # or 0 for none

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        slots = {"input_kernels": 1, "hidden_kernels": 5, "biases": 9}
        return "lstm", {key: tuple(range(first, first + 4)) for key, first in slots.items()}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> LstmKernel:
        data, hidden, cell = inputs[0], inputs[_HIDDEN], inputs[_CELL]
        sums, gates = wide_row(output.shape[-1], 2**-_SUM_BITS), []
        for at, bias in enumerate(inputs[9:13]):
            zeros = replace(bias, codes=np.zeros_like(bias.values))
            parts = (data, inputs[1 + at], bias), (hidden, inputs[5 + at], zeros)
            rows = ((replace(x, shape=(1, w.shape[1])), w, b) for x, w, b in parts)
            gates.append([Dense().bind(each, sums) for each in rows])
        scale, step = float(cell.scale), 2**-_GATE_BITS
        power, limit = round(math.log2(scale)) + _SUM_BITS, int(min(self.cell_clip / scale, 32767))
        return LstmKernel(
            self.time_major,
            gates,
            [WideSigmoid(3, 0, name == "candidate") for name in _GATES],
            WideSigmoid(3 << max(power, 0), max(-power, 0), True),
            [Multiplier.of(x) for x in (step, step**2 / scale, step**2 / float(hidden.scale))],
            Saturation(0, -limit, limit) if self.cell_clip > 0 else _SHORT,
            Saturation.of(hidden),
        )


@dataclass(frozen=True, eq=False)
class LstmKernel(Kernel):
    time_major: bool
    gates: Sequence[Sequence[DenseKernel]]  # of the data, and of the hidden state
    functions: Sequence[WideSigmoid]
    cell_tanh: WideSigmoid
    factors: Sequence[Multiplier]  # for what the cell keeps, what it gains, and the hidden state
    cell_range: Saturation
    hidden_range: Saturation

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        data, hidden, cell = inputs
        data = np.moveaxis(data, 1 if self.time_major else 2, 0)
        from_data = [own.run(data).reshape(len(data), *cell.shape) for own, _ in self.gates]
        (keeping, gaining, showing), results = self.factors, []
        for given in zip(*from_data, strict=True):
            opened, forget, candidate, shown = (
                function.run(_SHORT(part + recurrent.run(hidden).reshape(cell.shape)))
                for part, (_, recurrent), function in zip(
                    given, self.gates, self.functions, strict=True
                )
            )
            kept, gained = keeping.times(forget * cell), gaining.times(opened * candidate)
            cell[...] = self.cell_range(_SHORT(kept) + _SHORT(gained))
            hidden[...] = self.hidden_range(showing.times(self.cell_tanh.run(cell) * shown))
            results.append(hidden.copy())
        return np.stack(results, 1 if self.time_major else 2)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        """The kernel moves the parts' inputs and outputs on, in three rows of scratch."""
        (first, second, depth), units = inputs[0].shape, output.shape[-1]
        row, ends = wide_row(units, 1), {"in": in_scratch(), "out": in_scratch()}
        parts, gates = self.cell_tanh.calls([row], row), {}
        (squashing,) = parts
        for name, pair, function in zip(_GATES, self.gates, self.functions, strict=True):
            own, recurrent = (x.calls([x.data], row)[0] for x in pair)
            gates[name] = {
                "data": {**own.fields, **ends, "in": Buffer(0)},
                "hidden": {**recurrent.fields, **ends, "in": Buffer(_HIDDEN)},
            }
            parts += [own, recurrent, *function.calls([row], row)]
        batches, steps = (second, first) if self.time_major else (first, second)
        fields = {
            **gates,
            "squashing": {**squashing.fields, **ends},
            "cell": Buffer(_CELL),
            "out": Buffer(),
            **dict(
                zip(
                    ("keeping", "gaining", "showing"), map(factor_fields, self.factors), strict=True
                )
            ),
            "cell_range": range_fields(self.cell_range),
            "hidden_range": range_fields(self.hidden_range),
            "batches": batches,
            "steps": steps,
            "batch_stride": 1 if self.time_major else steps,
            "step_stride": batches if self.time_major else 1,
            "depth": depth,
            "units": units,
            "scratch": InScratch(),
        }
        rows = batches * steps
        work = {**repeated_work(parts, rows), "lstm.step": rows, "lstm.unit": rows * units}
        return [Call("mp_run_lstm", fields, work, round_up(6 * units, WORD), passes=rows)]
