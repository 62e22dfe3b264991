"""The bytes of single tensors, on paper and on the device."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from mpplanner._util.units import round_up, whole_bytes
from mpplanner.device import compression
from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node, Tensor
from mpplanner.hardware import axes, formula
from mpplanner.hardware.choices import (
    Candidates,
    WeightChoice,
    Widths,
    as_packaged,
    coded_size,
    is_coded,
    scale_count,
)
from mpplanner.resources.op_context import OpContext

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
    _value_bytes: dict[tuple[str, int], int] = field(default_factory=dict)
    _elements: dict[str, int] = field(default_factory=dict)

    @property
    def constants(self) -> list[str]:
        graph = self.candidates.graph
        return [name for name in graph.tensors if graph.is_constant(name)]

    def constant(self, name: str, widths: Widths) -> int:
        return self.values(name, widths) + self.grid(name, widths)

    def values(self, name: str, widths: Widths) -> int:
        """A constant's bytes without its scales."""
        graph, tpc = self.candidates.graph, self.candidates.tpc
        tensor, choice = graph.tensors[name], self.candidates.choice_of.get(name)
        if isinstance(choice, WeightChoice) and choice.name in widths:
            key = (name, widths[choice.name])
            if key not in self._value_bytes:
                self._value_bytes[key] = self._quantized(tensor, choice, key[1])
            size = self._value_bytes[key]
        elif as_packaged(tpc, graph) and (widths or not tensor.stored):
            size = whole_bytes(tensor.elements * tensor.dtype_bits)
        elif widths and self.is_bias(name):
            size = whole_bytes(tensor.elements * tpc.storage.bias_bits)
        else:
            size = whole_bytes(tensor.elements * _plain_bits(tensor, tpc.storage.float_bits))
        return round_up(size, tpc.storage.weight_alignment)

    def bits_each(self, name: str, widths: Widths) -> float:
        """Of a quantized constant's elements, without its padding unless that is compressed too."""
        storage, choice = self.candidates.tpc.storage, self.candidates.choice_of[name]
        width, elements = widths[choice.name], self.candidates.graph.tensors[name].elements
        if storage.compression == "none" or is_coded(width) or not elements:
            return float(storage.value_bits.get(width) or width)
        return 8 * self.values(name, widths) / elements

    def grid(self, name: str, widths: Widths) -> int:
        """The scales and zero points of a constant, or of the activations that it names."""
        choice = self.candidates.choice_of.get(name)
        if choice is None or choice.name not in widths:
            return 0
        storage, tensor = self.candidates.tpc.storage, self.candidates.graph.tensors[name]
        count = scale_count(tensor, choice) if isinstance(choice, WeightChoice) else 1
        zero_points = 0 if choice.spec.symmetric else whole_bytes(count * storage.zero_point_bits)
        return whole_bytes(count * storage.scale_bits) + zero_points

    def activation(self, name: str, widths: Widths) -> int:
        storage, tensor = self.candidates.tpc.storage, self.candidates.graph.tensors[name]
        bits = self.candidates.device_bits(name, widths)
        bits = storage.activation_bits.get(bits, bits) if bits else None
        if name not in self._elements:
            self._elements[name] = self._stored_elements(tensor)
        size = whole_bytes(self._elements[name] * (bits or _plain_bits(tensor, storage.float_bits)))
        return round_up(size, storage.activation_alignment)

    def is_bias(self, name: str) -> bool:
        graph = self.candidates.graph
        return any(name in ops.biases(graph, node) for node in graph.consumers[name])

    def site(
        self, node: Node, graph: Graph | None = None, product: ops.Product | None = None
    ) -> OpContext:
        return OpContext(
            self.candidates, graph or self.candidates.graph, node, self.values, product
        )

    def _stored_elements(self, tensor: Tensor) -> int:
        graph, tpc = self.candidates.graph, self.candidates.tpc
        if tpc.storage.activation_elements == "elements":
            return tensor.elements
        known = tpc.constants | {
            "elements": tensor.elements,
            "channels": axes.channels(graph, tensor.name),
            "innermost": max((1, *tensor.shape[-1:])),
            "at_edge": axes.is_at_edge(graph, tensor.name),
        }
        return math.ceil(formula.evaluate(tpc.storage.activation_elements, known.__getitem__))

    def _quantized(self, tensor: Tensor, choice: WeightChoice, bits: int) -> int:
        storage = self.candidates.tpc.storage
        if is_coded(bits):
            return coded_size(bits, tensor.elements)
        stored = self._stored_weights(tensor, choice, bits)
        if storage.compression == "none" or choice.in_axis is None or not tensor.elements:
            return whole_bytes(stored * storage.value_bits.get(bits, bits))
        values = self.candidates.values(tensor.name) if self.candidates.values else None
        coded: float = stored * bits
        if values is not None and values.shape == tensor.shape:
            if values.dtype.kind not in "iu" or values.dtype.itemsize > 2:
                coded = compression.likely_bits(values, choice.out_axis, bits, stored)
            else:
                coded = compression.coded_bits(values, tensor.elements, stored)
        return math.ceil(coded * storage.compression_margin / 8)

    def _stored_weights(self, tensor: Tensor, choice: WeightChoice, bits: int) -> int:
        """Elements, with the padding that the most demanding user of a kernel needs."""
        shape = list(tensor.shape)
        if choice.out_axis is not None:
            multiple = choice.spec.channel_multiple.get(bits, 1)
            shape[choice.out_axis] = round_up(shape[choice.out_axis], multiple)
        sites = (self.site(node) for node in self.candidates.graph.consumers[tensor.name])
        padded = (
            site.term("", site.costs.stored_weights).cost({choice.name: bits})
            for site in sites
            if site.costs.stored_weights and site.operands["weight"] == tensor.name
        )
        return int(max([math.prod(shape), *padded]))
