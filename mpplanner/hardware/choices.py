"""The decisions of a plan: one width for each weight and each group of activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mpplanner.graph.model import Graph, Node, Tensor
from mpplanner.graph.ops import is_depthwise, is_global_pool
from mpplanner.graph.packaged import PackagedGraph
from mpplanner.hardware.fusing import Fusion
from mpplanner.hardware.op_costs import Detour, KernelLimit
from mpplanner.hardware.schema import (
    ActivationSpec,
    OperatorSet,
    Quantizer,
    TargetPlatformCapabilities,
    WeightSpec,
)

# The width of each choice, by its name. A choice that is absent is in float. A fractional width
# is that of entropy-coded weights: the bits that each takes in flash, tables included.
Widths = Mapping[str, Any]

CODED_BITS = 8  # the width that coded weights are computed with


def is_coded(width: float) -> bool:
    return width % 1 != 0


def coded_width(size: int, elements: int) -> float:
    """The width of weights that take `size` bytes. Half a bit is left out, so it is never whole."""
    return (8 * size - 0.5) / elements


def coded_size(width: float, elements: int) -> int:
    return math.ceil(elements * width / 8)


def width_text(width: float) -> str:
    return f"{width:.2f} coded bits" if is_coded(width) else f"{width:g} bits"


def computed_bits(width: float) -> int:
    return CODED_BITS if is_coded(width) else int(width)


@dataclass(frozen=True, kw_only=True)
class Choice:
    """Tensors that take one width, and the widths open to them, widest first."""

    tensors: tuple[str, ...]
    spec: Quantizer
    bits: tuple[int, ...]
    base: int
    reason: str = "target"  # who set `bits`: "target", "file", or the text of a rule
    ruled: bool = False  # a rule listed `bits`

    least_rate: float | None = None  # the narrowest coded width, if weights can be coded

    @property
    def name(self) -> str:
        return self.tensors[0]

    def allows(self, width: float) -> bool:
        return self.least_rate is not None if is_coded(width) else width in self.bits


@dataclass(frozen=True, kw_only=True)
class WeightChoice(Choice):
    """A quantized constant. Scales run along `out_axis`, or there is one if that is None."""

    spec: WeightSpec
    out_axis: int | None
    in_axis: int | None = None  # None for a constant that is not a kernel
    group_size: int | None = None


@dataclass(frozen=True, kw_only=True)
class ActivationChoice(Choice):
    """Activations that share a width and a scale."""

    spec: ActivationSpec
    rounded: tuple[str, ...]  # the members with new values; the others only move those
    accumulates: bool = False  # its errors come round again, so its base width is the wide one


@dataclass(frozen=True, eq=False)
class Candidates:
    """A graph on a target: its fusions, and every plan that the target and the rules allow."""

    graph: Graph
    tpc: TargetPlatformCapabilities
    fusions: tuple[Fusion, ...]
    weights: tuple[WeightChoice, ...]
    activations: tuple[ActivationChoice, ...]
    forbidden: tuple[Widths, ...] = ()  # widths that must not all be chosen together
    values: Callable[[str], Any] | None = None  # a constant's array, for sizes that depend on it
    detours: frozenset[Detour] = frozenset()  # what export writes another way, for a kernel's sake
    broken: tuple[tuple[Node, KernelLimit], ...] = ()  # limits that no choice of widths avoids
    gated: frozenset[str] = frozenset()  # nodes that carry a plan's gains, through a gate
    # Widths that the target takes together only with a conversion between them.
    seams: tuple[Widths, ...] = ()
    wide: frozenset[str] | None = None  # the activation choices of 16 bits; else as at base widths
    programs: dict[Any, Any] = field(default_factory=dict, repr=False)  # kept by `program_of`

    @cached_property
    def choices(self) -> Mapping[str, Choice]:
        return {choice.name: choice for choice in (*self.weights, *self.activations)}

    @cached_property
    def base_widths(self) -> Widths:
        return {name: choice.base for name, choice in self.choices.items()}

    @cached_property
    def choice_of(self) -> Mapping[str, Choice]:
        """The choice that sets each quantized tensor's width."""
        return {name: choice for choice in self.choices.values() for name in choice.tensors}

    @cached_property
    def fusion_outputs(self) -> Mapping[str, str]:
        """For each tensor inside a fusion, that fusion's output."""
        return {name: fusion.outputs[0] for fusion in self.fusions for name in fusion.interior}

    @property
    def mixes_widths(self) -> bool:
        """Whether export puts a conversion between activations of unlike widths."""
        is_finished = any(choice.reason == "file" for choice in self.activations)
        return self.tpc.runtime.mixes_widths and not is_finished

    @cached_property
    def wide_tensors(self) -> frozenset[str]:
        wide = self.wide_at(self.base_widths) if self.wide is None else self.wide
        return frozenset(name for choice in wide for name in self.choices[choice].tensors)

    def wide_at(self, widths: Widths) -> frozenset[str]:
        return frozenset(c.name for c in self.activations if widths.get(c.name) == 16)

    def at(self, widths: Widths) -> Candidates:
        """With the operators that the file has at these widths."""
        return replace(self, wide=self.wide_at(widths))

    def bits(self, tensor: str, widths: Widths) -> int | None:
        """A tensor's width, or None in float. One inside a fusion has its output's."""
        choice = self.choice_of.get(self.fusion_outputs.get(tensor, tensor))
        width = widths.get(choice.name) if choice else None
        return computed_bits(width) if width else None

    def rate(self, tensor: str, widths: Widths) -> float | None:
        """The bits that each weight takes, if they are coded."""
        choice = self.choice_of.get(tensor)
        width = widths.get(choice.name, 0) if choice else 0
        return width if is_coded(width) else None

    def device_bits(self, tensor: str, widths: Widths) -> int | None:
        """The same, but one that no choice covers, such as state, keeps its file's width."""
        stored = self.graph.tensors[tensor].stored
        return self.bits(tensor, widths) or (stored.bits if stored and widths else None)

    def deciding(self, *tensors: str) -> tuple[str, ...]:
        """The names of the choices that set these tensors' widths, each once."""
        found = (self.choice_of.get(self.fusion_outputs.get(name, name)) for name in tensors)
        return tuple(dict.fromkeys(choice.name for choice in found if choice))

    def is_legal(self, widths: Widths) -> bool:
        return not any(all(widths.get(k) == v for k, v in bad.items()) for bad in self.forbidden)


def scale_count(tensor: Tensor, choice: WeightChoice) -> int:
    """How many scales a constant has. A short last group has one too."""
    if tensor.stored is not None:
        return tensor.stored.scales
    if choice.group_size is not None and choice.in_axis is not None:
        length = tensor.shape[choice.in_axis]
        return tensor.elements // length * math.ceil(length / choice.group_size)
    return 1 if choice.out_axis is None else tensor.shape[choice.out_axis]


_UNLISTED = OperatorSet.model_construct(name="(default)", ops=())


def as_packaged(tpc: TargetPlatformCapabilities, graph: Graph) -> PackagedGraph | None:
    """The graph, if it comes from a file that the target's runtime loads as it is."""
    if isinstance(graph, PackagedGraph) and graph.format == tpc.runtime.format:
        return graph
    return None


def operator_set(tpc: TargetPlatformCapabilities, graph: Graph, node: Node) -> OperatorSet:
    """The first set that takes the node, or one that leaves everything to the defaults."""
    for entry in tpc.operator_sets:
        has_attrs = all(node.attrs.get(key) == value for key, value in entry.when.items())
        if (
            has_attrs
            and node.op in entry.ops
            and entry.depthwise in (None, is_depthwise(graph, node))
            and entry.global_pool in (None, is_global_pool(graph, node))
        ):
            return entry
    return _UNLISTED
