"""The bytes of single tensors, on paper and on the device."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mpplanner.graph import ops
from mpplanner.graph.model import Tensor
from mpplanner.hardware.choices import Candidates, WeightChoice, Widths
from mpplanner.units import round_up, whole_bytes

NOMINAL_FLOAT_BITS = 32


def _plain_bits(tensor: Tensor, float_bits: int) -> int:
    return float_bits if tensor.is_real else tensor.dtype_bits


@dataclass(frozen=True)
class Nominal:
    """Elements times bits."""

    candidates: Candidates

    def constant(self, name: str, widths: Widths) -> int:
        tensor = self.candidates.graph.tensors[name]
        bits = self.candidates.bits(name, widths) or _plain_bits(tensor, NOMINAL_FLOAT_BITS)
        return whole_bytes(tensor.elements * bits)

    activation = constant


@dataclass(frozen=True)
class Deployed:
    """What the target stores: padded and aligned values, with their scales and zero points."""

    candidates: Candidates

    def constant(self, name: str, widths: Widths) -> int:
        graph, storage = self.candidates.graph, self.candidates.tpc.storage
        tensor, choice = graph.tensors[name], self.candidates.choice_of.get(name)
        if isinstance(choice, WeightChoice) and choice.name in widths:
            return self._quantized_constant(tensor, choice, widths[choice.name])
        is_bias = any(name in ops.biases(graph, node) for node in graph.consumers[name])
        bits = storage.bias_bits if is_bias and widths else _plain_bits(tensor, storage.float_bits)
        return round_up(whole_bytes(tensor.elements * bits), storage.weight_alignment)

    def activation(self, name: str, widths: Widths) -> int:
        storage, tensor = self.candidates.tpc.storage, self.candidates.graph.tensors[name]
        bits = self.candidates.bits(name, widths)
        bits = storage.activation_bits.get(bits, bits) if bits else None
        size = whole_bytes(tensor.elements * (bits or _plain_bits(tensor, storage.float_bits)))
        return round_up(size, storage.activation_alignment)

    def container(self, widths: Widths) -> int:
        """The file's own structure, and each activation's scale and zero point."""
        storage = self.candidates.tpc.storage
        grids = (choice for choice in self.candidates.activations if choice.name in widths)
        return (
            storage.container_bytes
            + storage.container_bytes_per_op * len(self.candidates.fusions)
            + sum(self._grid_bytes(1, choice.spec.symmetric) for choice in grids)
        )

    def _quantized_constant(self, tensor: Tensor, choice: WeightChoice, bits: int) -> int:
        storage, shape = self.candidates.tpc.storage, list(tensor.shape)
        if choice.out_axis is not None:
            multiple = choice.spec.channel_multiple.get(bits, 1)
            shape[choice.out_axis] = round_up(shape[choice.out_axis], multiple)
        values = whole_bytes(math.prod(shape) * storage.value_bits.get(bits, bits))
        grids = self._grid_bytes(scale_count(tensor, choice), choice.spec.symmetric)
        return round_up(values, storage.weight_alignment) + grids

    def _grid_bytes(self, count: int, symmetric: bool) -> int:
        storage = self.candidates.tpc.storage
        zero_points = 0 if symmetric else whole_bytes(count * storage.zero_point_bits)
        return whole_bytes(count * storage.scale_bits) + zero_points


def scale_count(tensor: Tensor, choice: WeightChoice) -> int:
    """How many scales a constant has. A short last group has one too."""
    if tensor.stored is not None:
        return tensor.stored.scales
    if choice.group_size is not None and choice.in_axis is not None:
        length = tensor.shape[choice.in_axis]
        return tensor.elements // length * math.ceil(length / choice.group_size)
    return 1 if choice.out_axis is None else tensor.shape[choice.out_axis]
