"""Giving a program its codes and scales."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from mpplanner.device.backend import Backend
from mpplanner.device.ops.convolution import Convolution
from mpplanner.device.program import BoundProgram, CarriedState, DeviceProgram, Range
from mpplanner.device.tensors import (
    Activation,
    Bias,
    BoundTensor,
    Computed,
    Constant,
    Earlier,
    Gate,
    Intermediate,
    WeightOperand,
    own_type,
)
from mpplanner.graph.model import bits_of

_LARGEST_INT8 = 127
_MOST_COUNTS = {"int8": 2**29, "int16": 2**37}  # of a bias, by the type of the data
_MOST_SHORT_SUM = 1.5e9  # CMSIS-NN sums in 32 bits at the last of an odd number of positions


class PlanValues(Protocol):
    """A plan in NumPy, by the graph's names and in its layouts."""

    def activation(self, name: str) -> BoundTensor: ...

    def weights(self, name: str) -> BoundTensor:
        """Symmetric, with the bits that the device stores."""

    def constant(self, name: str) -> BoundTensor | None:
        """If the plan quantizes it with one scale."""

    def real(self, name: str) -> np.ndarray: ...

    def gains(self, node: str) -> np.ndarray: ...

    def places(self, node: str, sources: Sequence[str], output: str) -> np.ndarray:
        """What a node makes of its `sources`, if their elements are numbered in turn from 1."""


def integer_type(bits: int) -> str:
    return "int8" if bits <= 8 else "int16"


def bind(program: DeviceProgram, plan: PlanValues, backend: Backend) -> BoundProgram:
    binder, done = _Binder(program, plan, backend), dict[str, BoundTensor]()
    for name, operand in program.operands.items():
        match operand:
            case Intermediate():
                done[name] = _intermediate(operand, done)
            case Computed():
                done[name] = _computed(operand, plan, done)
            case Activation():
                done[name] = binder.activation(operand)
            case WeightOperand():
                done[name] = binder.weights(name, operand)
            case Bias():
                done[name] = binder.bias(operand, done[operand.data], done[operand.weights])
            case Constant():
                done[name] = binder.constant(operand, done.get(operand.beside))
    stored = {name: replace(x, scales=x.scales.astype(np.float32)) for name, x in done.items()}
    states = []
    for state in program.states:
        held, made = stored[state.buffer], stored[state.next]
        assert (held.scale, held.zero_point) == (made.scale, made.zero_point), state.buffer
        initial = binder.constant(x, held) if isinstance(x := state.initial, Constant) else None
        states.append(CarriedState(state.buffer, state.next, initial))
    parts = program.operators, program.inputs, program.outputs
    return BoundProgram(stored, *parts, states=tuple(states))


def _intermediate(operand: Intermediate, done: Earlier) -> BoundTensor:
    tensor = BoundTensor(operand.shape, operand.dtype, bits_of(operand.dtype))
    if operand.grid is None:
        return tensor
    scale, zero_point = operand.grid(done)
    return replace(tensor, scales=np.array([scale], float), zero_point=zero_point)


def _computed(operand: Computed, plan: PlanValues, done: Earlier) -> BoundTensor:
    codes = np.array(operand.make(plan, done), operand.dtype, order="C").reshape(operand.shape)
    tensor = BoundTensor(operand.shape, operand.dtype, bits_of(operand.dtype), codes=codes)
    like = done.get(operand.scaled_as, tensor)
    return replace(tensor, scales=like.scales, zero_point=like.zero_point)


def _in_range(tensor: BoundTensor, reach: Range) -> BoundTensor:
    low, high = reach
    if tensor.bits == 16:
        return replace(tensor, scales=np.array([high / 2**15]), zero_point=0)
    scale = (high - low) / 2**tensor.bits
    return replace(tensor, scales=np.array([scale]), zero_point=tensor.lowest - round(low / scale))


@dataclass(frozen=True, eq=False)
class _Binder:
    program: DeviceProgram
    plan: PlanValues
    backend: Backend

    def activation(self, operand: Activation) -> BoundTensor:
        if operand.is_float:
            return BoundTensor(operand.shape, "float32", 32)
        planned = self.plan.activation(operand.like)
        scales = np.maximum(planned.scales, self._finest_inputs.get(float(planned.scale), 0))
        tensor = replace(planned, shape=operand.shape, scales=scales * operand.stretch)
        if operand.widened_by:  # it holds every 8-bit value too
            tensor = BoundTensor(operand.shape, "int16", 16, tensor.scales / 2**7)
        return _in_range(tensor, operand.fixed_range) if operand.fixed_range else tensor

    def weights(self, name: str, operand: WeightOperand) -> BoundTensor:
        rate = None
        if operand.is_gain:
            is_gate = isinstance(operand, Gate)
            gains = operand.arrange((self.plan.gains if is_gate else self._real)(operand.source))
            codes, bits = np.sign(gains) * _LARGEST_INT8, 8
            scales = np.where(gains != 0, np.abs(gains), 1).ravel() / _LARGEST_INT8
        else:
            planned = self.plan.weights(operand.source)
            codes, scales, bits = operand.arrange(planned.values), planned.scales, planned.bits
            rate = planned.rate
        zeros = self.backend.low_zeros(operand.shape, bits)
        fitting = np.maximum(scales, self._finest_for_biases(name, len(scales)) * 2**zeros)
        fitting = np.maximum(fitting, self._finest_for_sums(name, codes, scales))
        if np.any(fitting > scales):
            by_channel = [-1 if axis == operand.axis else 1 for axis in range(codes.ndim)]
            codes = codes * (scales / fitting).reshape(by_channel)
            if operand.axis == 0:  # each weight makes up for the rounding of the one before
                codes = np.diff(np.round(codes.reshape(len(codes), -1).cumsum(axis=1)), prepend=0)
            codes = np.round(codes)
        codes, scales = codes.astype(np.int8).reshape(operand.shape) << zeros, fitting / 2**zeros
        bound = BoundTensor(operand.shape, "int8", bits, scales, 0, codes, operand.axis, zeros)
        return replace(bound, rate=rate, rounds_factors=bool(rate) and self.backend.decodes)

    def bias(self, operand: Bias, data: BoundTensor, weights: BoundTensor) -> BoundTensor:
        scales = weights.scales.astype(np.float32) * data.scales.astype(np.float32)
        bits = 64 if data.bits == 16 else 32
        codes = np.round(self._bias_values(operand) / scales).astype(f"int{bits}")
        return BoundTensor(operand.shape, f"int{bits}", bits, scales, 0, codes, 0)

    def constant(self, operand: Constant, beside: BoundTensor | None) -> BoundTensor:
        real, source = operand.arrange(self._real(operand.source)), operand.source
        planned = self.plan.constant(source) if isinstance(source, str) and real.size > 1 else None
        bits = 16 if beside and beside.bits == 16 else 8
        if beside and operand.shares_scale:
            scale, zero_point, bits = beside.scales[0], beside.zero_point, beside.bits
        elif planned:
            scale, zero_point = planned.scales[0], planned.zero_point * (bits == 8)
        else:  # exact for one number; zero must not make the sum's scale coarser
            scale = np.abs(real).max() / _LARGEST_INT8 or (beside.scales[0] if beside else 1)
            zero_point = 0
        tensor = BoundTensor(operand.shape, integer_type(bits), bits, np.array([scale]), zero_point)
        codes = np.clip(np.round(real / scale) + zero_point, tensor.lowest, tensor.highest)
        return replace(tensor, codes=codes.astype(tensor.dtype).reshape(operand.shape))

    def _real(self, source: str | float) -> np.ndarray:
        return self.plan.real(source) if isinstance(source, str) else np.array(source, np.float64)

    def _bound(self, name: str) -> BoundTensor:
        operand = self.program.operands[name]
        assert isinstance(operand, Activation)
        return self.activation(operand)

    @cached_property
    def _finest_inputs(self) -> Mapping[float, float]:
        """By the plan's scale, which tensors may share: the least that its readers take.

        A scale is only so fine if the values are too small to move such a function's result.
        """
        finest: dict[float, float] = defaultdict(float)
        for operator in self.program.operators:
            data = self.program.operands[operator.inputs[0]]
            if operator.op.finest_input and isinstance(data, Activation) and not own_type(data):
                planned = self.plan.activation(data.like)
                least = operator.op.finest_input if planned.bits <= 8 else 0
                finest[float(planned.scale)] = max(least, finest[float(planned.scale)])
        return finest

    def _finest_for_biases(self, weights: str, count: int) -> np.ndarray:
        """The weights' least scales at which their biases leave room in the accumulator.

        Only a channel that training has all but switched off is finer, and what it then loses is
        far below one step of the output.
        """
        finest = np.zeros(count)
        for bias in self._biases[weights]:
            data = self._bound(bias.data)
            largest = np.abs(self._bias_values(bias) / data.scales).reshape(count, -1).max(axis=1)
            finest = np.maximum(finest, largest / _MOST_COUNTS[data.dtype])
        return finest

    def _finest_for_sums(self, weights: str, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The least scales at which a 16-bit convolution sums any output in range within 32 bits.

        They are finer than the plan's, unless hundreds of large weights and inputs pull one way.
        """
        finest = np.zeros(len(scales))
        for each in self.program.operators if self.backend.short_sums else ():
            if isinstance(each.op, Convolution) and each.inputs[1] == weights:
                data, result = self._bound(each.inputs[0]), self._bound(each.output)
                if data.bits == 16 and math.prod(result.shape[1:3]) % 2:
                    sizes = np.abs(codes.astype(float)).reshape(len(codes), -1).sum(axis=1)
                    reach = np.minimum(sizes * scales, result.scales[0] / data.scales[0])
                    reach = reach.reshape(len(scales), -1).max(axis=1)
                    finest = np.maximum(finest, reach * 2**15 / _MOST_SHORT_SUM)
        return finest

    @cached_property
    def _biases(self) -> Mapping[str, list[Bias]]:
        by_weights = defaultdict(list)
        for operand in self.program.operands.values():
            if isinstance(operand, Bias) and operand.source:
                by_weights[operand.weights].append(operand)
        return by_weights

    def _bias_values(self, operand: Bias) -> np.ndarray:
        return np.broadcast_to(self._real(operand.source or 0).ravel(), operand.shape)
