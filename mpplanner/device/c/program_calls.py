"""The calls of a whole program, at any widths. They need no values, so they can be costed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpplanner.device import carrying, rans
from mpplanner.device.binding import integer_type
from mpplanner.device.c import signals
from mpplanner.device.c.backend import C
from mpplanner.device.c.calls import Call, RowCall
from mpplanner.device.c.rows import RowStage, Stretch, is_picture, row_bytes
from mpplanner.device.ops import coded
from mpplanner.device.ops.convolution import Convolution
from mpplanner.device.ops.copies import Concatenation, Slice, Transpose
from mpplanner.device.ops.dense import Dense
from mpplanner.device.ops.depthwise import Depthwise
from mpplanner.device.ops.state import reset
from mpplanner.device.ops.transposed_convolution import TransposedConvolution
from mpplanner.device.program import BoundProgram, DeviceProgram, Op, Operator
from mpplanner.device.tensors import (
    Activation,
    Bias,
    BoundTensor,
    Constant,
    WeightOperand,
    own_type,
)
from mpplanner.graph.layout import Shape
from mpplanner.graph.model import bits_of
from mpplanner.hardware.choices import CODED_BITS, Candidates, Widths, coded_size

_FINE = np.array([2**-16], np.float32)  # no bound is within reach, and no factor is large


@dataclass(frozen=True, eq=False)
class ProgramCalls:
    program: DeviceProgram | BoundProgram
    stretches: tuple[Stretch, ...] = ()
    order: tuple[str, ...] = ()  # of the operators that run, if any run in another way
    # By concatenation, the inputs that are written in their place in its output.
    in_place: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Of weights that pruning has cut down: their number before, and what is left of them.
    cut: Mapping[str, tuple[int, BoundTensor]] = field(default_factory=dict)
    _known: dict[tuple[Any, ...], Any] = field(default_factory=dict, repr=False)

    @cached_property
    def operators(self) -> Mapping[str, Operator]:
        return {operator.name: operator for operator in self.program.operators}

    @cached_property
    def stages(self) -> Mapping[str, RowStage]:
        return {stage.name: stage for stretch in self.stretches for stage in stretch.layers}

    @cached_property
    def codable(self) -> Mapping[str, Operator]:
        """The weights that can be coded, each with its one reader."""
        readers = Counter(name for each in self.program.operators for name in each.inputs)
        kinds = Convolution | Dense | Depthwise | TransposedConvolution
        layers = {x.inputs[1]: x for x in self.program.operators if isinstance(x.op, kinds)}
        return {
            name: layer
            for name, layer in layers.items()
            if readers[name] == 1
            and not getattr(self.program.operands[name], "is_gain", False)
            and math.prod(self.program.operands[name].shape) <= rans.MOST_CODES
        }

    def stream_bytes(self, weights: str, codes: np.ndarray) -> int:
        """What these codes take once they are coded, whatever the other widths."""
        layer = self.codable[weights]
        names = (*layer.inputs, layer.output)
        data, given, bias, output = map(self._tensor, names, (8, CODED_BITS, 32, 16))
        inputs = [data, replace(given, codes=codes, rate=CODED_BITS, rounds_factors=True), bias]
        return coded.stream_bytes(_whole_calls(layer.op, inputs, output))

    @property
    def picture(self) -> str | None:
        """The input that can arrive row by row."""
        names = (port.buffer for port in self.program.inputs)
        return next((x for x in names if is_picture(self.program.operands[x].shape)), None)

    @cached_property
    def _updating(self) -> frozenset[str]:
        """The operators that write over a state, which the layers before them may still need."""
        bases = carrying.bases_of(self.program)
        written = {bases.get(name, name) for name in self.program.successors}
        return frozenset(x.name for x in self.program.operators if x.output in written)

    @cached_property
    def _holds_signals(self) -> bool:
        return signals.holds_signals(self.program)

    def in_rows(self, name: str) -> Shape:
        """An operand's shape as a stage sees it, with the rows along axis 1."""
        shape = self.program.operands[name].shape
        return signals.upright(shape) if self._holds_signals else shape

    def row_call(self, op: Op, inputs: list[BoundTensor], output: BoundTensor) -> RowCall | None:
        if self._holds_signals:
            return signals.by_instants(op, inputs, output)
        return op.bind(inputs, output).by_rows(inputs, output)

    def resets(self, candidates: Candidates, widths: Widths) -> list[Call]:
        """What gives each state its first values."""
        bits = self.bits(candidates, widths)
        return [
            reset(self._tensor(x.buffer, bits(x.buffer)), x.initial) for x in self.program.states
        ]

    def stretch_named(self, name: str) -> Stretch | None:
        return next((stretch for stretch in self.stretches if stretch.name == name), None)

    def of(self, name: str, candidates: Candidates, widths: Widths) -> list[Call]:
        """One operator's. `candidates` are those of the program's own graph."""
        if name in self.stages and (row_call := self.by_rows(name, candidates, widths)):
            return [row_call.as_call(self.stages[name].rows)]
        return self.needed(name, self._described(name, _whole_calls, candidates, widths))

    def needed(self, name: str, calls: list[Call]) -> list[Call]:
        """Of an operator's calls, all but the copies of what is in its place already."""
        if name not in self.in_place:
            return calls
        pairs = zip(self.operators[name].inputs, calls, strict=True)
        return [call for part, call in pairs if part not in self.in_place[name]]

    def by_rows(self, name: str, candidates: Candidates, widths: Widths) -> RowCall | None:
        """None unless it can be a stage: it takes single pictures, with rows of whole bytes."""
        operator = self.operators[name]
        bits, shape = self.bits(candidates, widths), self.in_rows(operator.output)
        moving = (
            x for x in (*operator.inputs, operator.output) if not candidates.graph.is_constant(x)
        )
        shapes = {x: self.in_rows(x) for x in moving}
        ranks = (4, 5, 6) if isinstance(operator.op, Slice | Transpose | Concatenation) else (4,)
        if (
            len(shape) not in ranks
            or not shapes.keys() - {operator.output}
            or name in self._updating
        ):
            return None
        if any(len(x) not in ranks or x[0] > 1 for x in shapes.values()):
            return None
        if any(math.prod(x[2:]) * bits(n) % 8 for n, x in shapes.items()):
            return None
        return self._described(name, self.row_call, candidates, widths)

    def stage(self, name: str, candidates: Candidates, widths: Widths) -> RowStage | None:
        row_call, operator = self.by_rows(name, candidates, widths), self.operators[name]
        if row_call is None:
            return None
        reads = tuple(replace(x, tensor=operator.inputs[at]) for at, x in row_call.reads.items())
        height = self.in_rows(operator.output)[1]
        rows = reads[0].height if row_call.accumulated else height
        return RowStage(name, operator.output, rows, reads, bool(row_call.accumulated))

    def row_bytes(self, name: str, candidates: Candidates, widths: Widths) -> int:
        return row_bytes(self.in_rows(name), self.bits(candidates, widths)(name))

    def part_offsets(self, name: str, candidates: Candidates, widths: Widths) -> dict[str, int]:
        """For each input that an operator only copies to one run of its output, that run's byte."""
        operator, operands = self.operators[name], self.program.operands
        if not isinstance(operator.op, Concatenation) or name in self._updating:
            return {}
        bits = self.bits(candidates, widths)(operator.output)
        starts = operator.op.runs([operands[x].shape for x in operator.inputs])
        pairs = zip(operator.inputs, starts, strict=False)
        return {x: start * bits // 8 for x, start in pairs if start * bits % 8 == 0}

    def _described(
        self, name: str, describe: Callable[..., Any], candidates: Candidates, widths: Widths
    ) -> Any:
        """One description serves every rate, since only the stream's size differs."""
        operator = self.operators[name]
        names, weights = (*operator.inputs, operator.output), "".join(operator.inputs[1:2])
        is_open = isinstance(self.program.operands.get(weights), WeightOperand)
        rate = candidates.rate(weights, widths) if is_open and weights in self.codable else None
        key = (
            name,
            tuple(map(self.bits(candidates, widths), names)),
            describe.__name__,
            bool(rate),
        )
        if key not in self._known:
            *inputs, output = map(self._tensor, names, key[1])
            if rate:
                inputs[1] = replace(inputs[1], rate=rate, rounds_factors=True)
            self._known[key] = describe(operator.op, inputs, output)
        found = self._known[key]
        if not rate or found is None:
            return found
        size = self._stream_at(weights, rate)
        if isinstance(found, RowCall):
            return replace(found, call=coded.with_stream_bytes([found.call], size, rate)[0])
        return coded.with_stream_bytes(found, size, rate)

    def _stream_at(self, weights: str, rate: float) -> int:
        """What pruning takes is mostly zeros, which cost little. So only real codes show a gain."""
        if weights not in self.cut:
            return coded_size(rate, math.prod(self.program.operands[weights].shape))
        count, left = self.cut[weights]
        if left.rate != rate:
            return coded_size(rate, count)
        if (weights,) not in self._known:
            self._known[weights,] = self.stream_bytes(weights, left.values)
        return int(self._known[weights,])

    def bits(self, candidates: Candidates, widths: Widths) -> Callable[[str], int]:
        """Of each operand, as `bind` will have it. What the widths leave in float has 8."""

        def bits(name: str) -> int:
            match operand := self.program.operands[name]:
                case BoundTensor():
                    return operand.bits
                case _ if dtype := own_type(operand):
                    return bits_of(dtype)
                case Bias():
                    return 64 if bits(operand.data) == 16 else 32
                case Constant():
                    beside = bits(operand.beside) if operand.beside else 8
                    return beside if operand.shares_scale else max(beside, 8)
                case WeightOperand(is_gain=True):
                    return 8
            return candidates.bits(name, widths) or 8

        return bits

    def _tensor(self, name: str, bits: int) -> BoundTensor:
        operand = self.program.operands[name]
        if isinstance(operand, BoundTensor):
            return operand
        dtype = own_type(operand) or (f"int{bits}" if bits > 16 else integer_type(bits))
        if isinstance(operand, Activation):
            return BoundTensor(operand.shape, dtype, bits, _FINE, -(2 ** (bits - 1)) * (bits < 16))
        codes = np.broadcast_to(np.zeros((), dtype), operand.shape)
        zeros = C.low_zeros(operand.shape, bits) if isinstance(operand, WeightOperand) else 0
        axis = operand.axis if isinstance(operand, WeightOperand) else None
        return BoundTensor(operand.shape, dtype, bits, _FINE, 0, codes, axis, zeros)


def _whole_calls(op: Op, inputs: list[BoundTensor], output: BoundTensor) -> list[Call]:
    return op.bind(inputs, output).calls(inputs, output)


def calls_of(candidates: Candidates) -> ProgramCalls | None:
    """If the candidates are those of a program for our C."""
    return getattr(candidates.graph, "compiled", None)
