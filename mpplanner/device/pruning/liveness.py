"""Which channels must stay."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mpplanner.device.fixed_point import LARGEST
from mpplanner.device.ops.arithmetic import Add, Extremum, Multiply, Prelu
from mpplanner.device.ops.convolution import Convolution
from mpplanner.device.ops.copies import Concatenation, Pad, Reshape, Slice, Transpose
from mpplanner.device.ops.dense import Dense
from mpplanner.device.ops.depthwise import Depthwise
from mpplanner.device.ops.gated_table import GatedTable
from mpplanner.device.ops.pointwise import Pointwise
from mpplanner.device.ops.pooling import Pool
from mpplanner.device.ops.reduction import Reduction
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.ops.resize import Resize
from mpplanner.device.ops.transposed_convolution import TransposedConvolution
from mpplanner.device.program import BoundProgram, Operator
from mpplanner.device.pruning.intervals import WeightedLayer, channels_of, is_constant

Key = str | tuple[str]  # a tensor's channels, or in a tuple the columns of some weights


@dataclass(frozen=True, eq=False)
class _Tie:
    """Channel `at[i]` of one stays if and only if channel `other_at[i]` of the other does."""

    one: Key
    at: np.ndarray
    other: Key
    other_at: np.ndarray

    def spread(self, kept: Mapping[Key, np.ndarray]) -> None:
        stays = kept[self.one][self.at] | kept[self.other][self.other_at]
        kept[self.one][self.at[stays]] = kept[self.other][self.other_at[stays]] = True


@dataclass(frozen=True, eq=False)
class _Reading:
    """A row that stays keeps the columns that it needs."""

    rows: Key
    columns: Key
    needs: np.ndarray

    def spread(self, kept: Mapping[Key, np.ndarray]) -> None:
        kept[self.columns][self.needs[kept[self.rows]].any(0)] = True


class Liveness:
    """`kept` has a mask for each operand, and `cleared` one for the rows of each layer.

    A cleared row has a constant output, so that a bias alone can give it.
    """

    def __init__(self, program: BoundProgram, layers: Mapping[str, WeightedLayer]) -> None:
        self.tensors = program.operands
        self.kept: dict[Key, np.ndarray] = {
            name: np.zeros(channels_of(x) if x.axis is None else x.shape[x.axis], bool)
            for name, x in self.tensors.items()
        }
        self.cleared: dict[str, np.ndarray] = {}
        self._readers = Counter(name for each in program.operators for name in each.inputs)
        self._links: list[_Tie | _Reading] = []
        self._fewest: dict[Key, int] = {}
        self._multiples: dict[Key, int] = {}  # in which channels may go
        self._keep(*program.entering, *program.leaving)
        for each in program.operators:
            if each.name in layers:
                self._link_layer(each, layers[each.name])
                self._limit_layer(each, layers[each.name])
            else:
                self._link(each)
        self._settle()
        for key in self._lacking():
            self.kept[key][self.kept[key].argmin()] = True
            self._settle()

    @property
    def keeps_all(self) -> bool:
        return all(mask.all() for mask in self.kept.values())

    def _settle(self) -> None:
        before = -1
        while before < (count := sum(map(np.count_nonzero, self.kept.values()))):
            before = count
            for link in reversed(self._links):
                link.spread(self.kept)

    def _lacking(self) -> Iterator[Key]:
        """The last tensor that must keep a further channel, for as long as there is one."""

        def lacks(key: Key) -> bool:
            count, total = np.count_nonzero(self.kept[key]), len(self.kept[key])
            is_uneven = (total - count) % self._multiples.get(key, 1) > 0
            return bool(count < min(total, self._fewest.get(key, 1)) or is_uneven)

        while (key := next(filter(lacks, list(self.tensors)[::-1]), None)) is not None:
            yield key

    def _keep(self, *keys: Key) -> None:
        for key in keys:
            self.kept[key][:] = True

    def _tie(self, one: Key, other: Key, at: np.ndarray | None = None) -> None:
        """`at` has the other's channel for each of the first's. By default it is the same."""
        every = np.arange(len(self.kept[one]))
        self._links.append(_Tie(one, every, other, every if at is None else at))

    def _tie_rows(self, one: Key, other: Key) -> None:
        """They hold the same codes, in rows that may differ in length."""
        short, long = sorted((one, other), key=lambda key: len(self.kept[key]))
        period, length = len(self.kept[short]), len(self.kept[long])
        if length % period:
            return self._keep(one, other)
        self._tie(long, short, np.arange(length) % period)

    def _link(self, operator: Operator) -> None:
        op, data, output = operator.op, operator.inputs[0], operator.output
        last, every = len(self.tensors[data].shape) - 1, np.arange(len(self.kept[data]))
        match op:
            case Pointwise() | Quantize() | Pool() | Resize():
                self._tie(data, output)
            case GatedTable():
                self._tie(data, output)
                self._tie(data, operator.inputs[1])
            case Reduction() if last not in op.axes:
                self._tie(data, output)
            case Transpose() if op.perm[-1] == last:
                self._tie(data, output)
            case Reshape():
                self._tie_rows(data, output)
            case Pad():
                self._tie(data, output, every + op.pads[-1][0])
            case Slice() if op.spans[-1].step == 1:
                self._tie(output, data, every[op.spans[-1]])
            case Concatenation():
                first = 0
                for name in operator.inputs:
                    self._tie(name, output, first + np.arange(len(self.kept[name])))
                    first += len(self.kept[name]) * (op.axis == last)
            case Add() | Multiply() | Prelu() | Extremum():
                for name in operator.inputs:
                    if len(self.kept[name]) == len(self.kept[output]):
                        self._tie(name, output)
                if isinstance(op, Extremum):  # CMSIS-NN fails on one value for each row
                    self._at_least(output, 2)
            case _:
                self._keep(*operator.inputs, output)

    def _link_layer(self, operator: Operator, layer: WeightedLayer) -> None:
        data, weights, bias = operator.inputs
        rows, _, depth = layer.codes.shape
        self.cleared[operator.name] = np.zeros(rows, bool)
        self._tie(bias, weights)
        if isinstance(layer.op, Depthwise):
            self._tie(weights, data, np.arange(rows) // (rows // len(self.kept[data])))
            return self._tie(weights, operator.output)
        columns = (weights,)
        self.kept.setdefault(columns, np.zeros(depth, bool))
        if len(layer.steps[0]) > 1:  # groups must stay equal
            return self._keep(data, columns, weights, operator.output)
        if self._readers[weights] == self._readers[bias] == 1:
            self.cleared[operator.name] = is_constant(layer.made)
        folds = layer.is_safe & (self._readers[bias] == 1)
        if isinstance(layer.op, Convolution):  # CMSIS-NN may add up 16-bit products in 32 bits
            folds &= layer.sizes.sum(1) * 2 ** (layer.data.bits - 1) <= LARGEST
        steps = layer.steps[:, 0]
        needs = (layer.sizes > 0) & steps.any(0) & ~np.outer(folds, is_constant(steps))
        self._tie_rows(data, columns)
        self._links.append(
            _Reading(weights, columns, needs & ~self.cleared[operator.name][:, None])
        )
        self._tie_rows(weights, operator.output)

    def _limit_layer(self, operator: Operator, layer: WeightedLayer) -> None:
        """Where a runtime picks its kernel by a count of channels, the pick stays as it was.

        These are the counts in the `kernel_limits` of TFLite Micro with CMSIS-NN.
        """
        op, data, weights = layer.op, operator.inputs[0], layer.weights
        if isinstance(op, Dense):
            return self._at_least(operator.output, min(2, len(weights.scales)))
        if isinstance(op, TransposedConvolution):
            return self._at_least(data, 17 if layer.data.shape[3] > 16 else 1)
        is_dilated = max(op.window.dilations) > 1
        is_one_row = layer.data.shape[1] == op.window.extent[0] == 1
        if is_one_row and (op.window.taps > 1 or is_dilated):
            self._in_multiples(data, 4)
        if isinstance(op, Depthwise):
            is_plain = layer.data.shape[0] == 1 and layer.data.shape[3] == layer.output.shape[3]
            if weights.bits == 4 and (is_dilated or not is_plain):
                self._in_multiples(data, 2)
        elif layer.data.bits == 16 and layer.codes[0].size > 512:
            self._in_multiples(data, 4)
            self._in_multiples(operator.output, 2)

    def _at_least(self, name: str, count: int) -> None:
        self._fewest[name] = max(count, self._fewest.get(name, 1))

    def _in_multiples(self, name: str, count: int) -> None:
        self._multiples[name] = math.lcm(count, self._multiples.get(name, 1))
