"""The least and the greatest code that each channel can hold, whatever the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpplanner.device.fixed_point import LARGEST, Multiplier
from mpplanner.device.ops.arithmetic import Add, AddKernel, Extremum, Multiply, Prelu, ProductKernel
from mpplanner.device.ops.convolution import Convolution
from mpplanner.device.ops.copies import Concatenation, Pad, PadKernel, Reshape, Slice, Transpose
from mpplanner.device.ops.dense import Dense
from mpplanner.device.ops.depthwise import Depthwise
from mpplanner.device.ops.gated_table import GatedTable
from mpplanner.device.ops.pointwise import Pointwise
from mpplanner.device.ops.pooling import Pool, PoolKernel
from mpplanner.device.ops.reduction import Reduction, ReductionKernel
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.ops.resize import Resize
from mpplanner.device.ops.transposed_convolution import TransposedConvolution
from mpplanner.device.program import BoundProgram, Kernel, Operator
from mpplanner.device.tensors import BoundTensor

Interval = np.ndarray  # two rows, the least and the greatest, with a column for each channel
LayerOp = Convolution | Dense | Depthwise | TransposedConvolution

_LARGEST_LONG_SUM = 2**39 - 1  # an Ethos-U holds a bias in 40 bits


def channels_of(tensor: BoundTensor) -> int:
    return math.prod(tensor.shape[-1:])


def is_constant(interval: Interval) -> np.ndarray:
    return np.asarray(interval[0] == interval[1])


@dataclass(frozen=True, eq=False)
class WeightedLayer:
    """An operator with weights, as rows that each sum over taps and columns."""

    op: LayerOp
    data: BoundTensor
    weights: BoundTensor
    bias: BoundTensor
    output: BoundTensor
    given: Interval

    @cached_property
    def codes(self) -> np.ndarray:
        """By row, tap and column. A depthwise layer has one column."""
        values = self.weights.values
        if isinstance(self.op, Depthwise):
            return values.reshape(-1, values.shape[-1], 1).swapaxes(0, 1)
        return values.reshape(len(values), -1, values.shape[-1])

    @cached_property
    def steps(self) -> Interval:
        """What a tap may meet, less the zero point: by end, group and column."""
        steps = self.given - self.data.zero_point
        if isinstance(self.op, Dense):
            return regrouped(steps, self.codes.shape[2])[:, None]
        if isinstance(self.op, TransposedConvolution) or any(
            map(any, self.op.window.reached_pads(self.data.shape, self.output.shape))
        ):
            steps = _including(steps, 0)
        return steps.reshape(2, -1, self.codes.shape[2])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The weights' absolute values, summed over the taps."""
        return np.abs(self.codes, dtype=np.int16).sum(1, np.float64)

    @cached_property
    def totals(self) -> np.ndarray:
        return self.codes.sum(1, np.float64)

    @cached_property
    def sums(self) -> Interval:
        """Without the bias."""
        low, high = self.steps
        middle, reach = _by_group(self.totals, low + high), _by_group(self.sizes, high - low)
        return np.stack([middle - reach, middle + reach]) // 2

    @cached_property
    def is_safe(self) -> np.ndarray:
        """For each row: whether its accumulator holds the bias and any of its products."""
        largest = np.abs(self.bias.values.astype(float)) + self.sizes.sum(1) * 2**self.data.bits
        return largest <= (_LARGEST_LONG_SUM if self.bias.bits == 64 else LARGEST)

    @cached_property
    def made(self) -> Interval:
        finish = self.op.bind((self.data, self.weights, self.bias), self.output).finish
        rises = self.is_safe & _fits(np.abs(self.sums + finish.bias).max(0), finish.factors)
        return np.where(rises, finish(self.sums), _any_codes(self.output))


def layers_of(program: BoundProgram) -> dict[str, WeightedLayer]:
    """By their operators' names, each with the codes that can reach it."""
    tensors, layers = program.operands, {}
    found = {name: _any_codes(tensors[name]) for name in program.entering}
    for name, tensor in tensors.items():
        if tensor.codes is not None and tensor.axis is None:
            codes = tensor.codes.reshape(-1, channels_of(tensor))
            found[name] = _any_codes(tensor) if tensor.is_float else _hull(codes)
    for each in program.operators:
        inputs, output = [tensors[name] for name in each.inputs], tensors[each.output]
        if isinstance(each.op, LayerOp):
            data, weights, bias = inputs
            layers[each.name] = WeightedLayer(
                each.op, data, weights, bias, output, found[each.inputs[0]]
            )
            made = layers[each.name].made
        elif any(tensor.is_float for tensor in (*inputs, output)):
            made = _any_codes(output)
        else:
            given = [found[name] for name in each.inputs if tensors[name].axis is None]
            made = _through(each, inputs, output, given)
        found[each.output] = regrouped(made, channels_of(output))
    return layers


def regrouped(interval: Interval, channels: int) -> Interval:
    """For the same codes in rows of another length."""
    period = math.gcd(interval.shape[1], channels)
    return np.tile(_hull(interval.reshape(-1, period)), channels // period)


def _through(
    operator: Operator, inputs: Sequence[BoundTensor], output: BoundTensor, given: list[Interval]
) -> Interval:
    op, data, last = operator.op, inputs[0], len(inputs[0].shape) - 1
    match op:
        case Reshape() | Resize():
            return given[0]
        case Transpose():
            return given[0] if op.perm[-1] == last else _hull(given[0].reshape(-1, 1))
        case Slice():
            return given[0][:, op.spans[-1]]
        case Concatenation():
            return np.hstack(given) if op.axis == last else _hull(np.vstack(given))
        case Pad():
            padding = op.bind(inputs, output)
            assert isinstance(padding, PadKernel)
            inner = _including(given[0], padding.filler) if np.any(op.pads[:-1]) else given[0]
            return np.pad(inner, ((0, 0), op.pads[-1]), constant_values=padding.filler)
        case Pool():
            pool: PoolKernel = op.bind(inputs, output)
            cells = _including(given[0], data.zero_point) if op.counts_pads else given[0]
            return pool.saturation(cells)
        case Reduction() if last not in op.axes:
            reduction: ReductionKernel = op.bind(inputs, output)
            sums = given[0] * (data.size // output.size) - reduction.zero_sum
            made = reduction.saturation(reduction.factor.times(sums))
            largest = abs(sums).max(0)
            fits = _fits(largest, reduction.factor) & (largest <= LARGEST)
            return np.where(fits, made, _any_codes(output))
        case Pointwise() | Quantize() | GatedTable():
            return _of_function(op.bind(inputs, output), data, output, given[0])
        case Add() | Multiply() | Prelu() | Extremum():
            return _of_pair(op.bind(inputs, output), inputs, output, given)
    return _any_codes(output)


def _of_function(
    kernel: Kernel, data: BoundTensor, output: BoundTensor, given: Interval
) -> Interval:
    """It need not be monotonic, so every code is tried. Those of 16 bits are too many."""
    if data.bits > 8:
        return np.where(is_constant(given), kernel.run(given), _any_codes(output))
    return _hull(kernel.run(np.arange(data.lowest, data.highest + 1)[:, None].clip(*given)))


def _of_pair(
    kernel: Kernel, inputs: Sequence[BoundTensor], output: BoundTensor, given: list[Interval]
) -> Interval:
    """It is monotonic in each input on either side of zero, unless it overflows."""
    pairs = list(zip(inputs, given, strict=True))
    left, right = (np.vstack([ends, np.clip(x.zero_point, *ends)]) for x, ends in pairs)
    sizes = [np.abs(ends - x.zero_point).max(0) for x, ends in pairs]
    fits = np.array(True)
    if isinstance(kernel, AddKernel):
        fits = _fits(np.maximum(*sizes) << kernel.headroom, kernel.factors[2])
    if isinstance(kernel, ProductKernel):
        fits = _fits(sizes[0] * sizes[1], kernel.factor)
        fits = fits & _fits(sizes[0], kernel.above or kernel.factor)
    made = _hull(kernel.run(left.repeat(3, 0), np.tile(right, (3, 1))))
    return np.where(fits, made, _any_codes(output))


def _by_group(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    rows = matrix.reshape(len(columns), -1, matrix.shape[1])
    return (rows @ columns[:, :, None].astype(float)).ravel().astype(np.int64)


def _fits(largest: np.ndarray, factor: Multiplier) -> np.ndarray:
    """Whether it stays within 32 bits as the factor shifts it, with room for a zero point."""
    return np.asarray(largest * 2.0**factor.shift <= LARGEST - 2**16)


def _any_codes(tensor: BoundTensor) -> Interval:
    return np.tile([[tensor.lowest], [tensor.highest]], channels_of(tensor))


def _hull(rows: np.ndarray) -> Interval:
    return np.stack([rows.min(0), rows.max(0)]).astype(np.int64)


def _including(interval: Interval, code: int) -> Interval:
    return np.stack([np.minimum(interval[0], code), np.maximum(interval[1], code)])
