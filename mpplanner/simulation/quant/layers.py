"""Convolutions and linear layers seen as matrices that multiply rows of their input."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node


@dataclass(frozen=True, eq=False)
class LayerUse:
    """One node that applies a layer."""

    node: Node
    data_shape: tuple[int, ...]
    window: tuple[int, ...]  # empty for a linear layer

    @cached_property
    def _taps(self) -> torch.Tensor:
        """For each output position, the input positions under the kernel; -1 in the padding."""
        space = self.data_shape[len(self.data_shape) - len(self.window) :]
        attrs, rank = self.node.attrs, len(self.window)
        pads = attrs.get("pads") or (0,) * 2 * rank
        sides = [pads[axis + end] for axis in reversed(range(rank)) for end in (0, rank)]
        taps = torch.nn.functional.pad(torch.arange(math.prod(space)).view(space), sides, value=-1)
        strides, dilations = (attrs.get(key) or (1,) * rank for key in ("strides", "dilations"))
        for axis, size in enumerate(self.window):
            span = (size - 1) * dilations[axis] + 1
            taps = taps.unfold(axis, span, strides[axis])[..., :: dilations[axis]]
        return taps.reshape(-1, math.prod(self.window))

    def points(self, stack: torch.Tensor) -> torch.Tensor:
        """The input as (pictures, positions, channels)."""
        if not self.window:
            return stack.reshape(-1, 1, stack.shape[-1])
        pictures = stack.reshape(-1, *stack.shape[-len(self.window) - 1 :])
        return pictures.movedim(1, -1).flatten(1, -2)

    def row_count(self, stack: torch.Tensor) -> int:
        pictures = math.prod(stack.shape[: -len(self.window) - 1])
        return pictures * (len(self._taps) if self.window else 1)

    def rows(self, stack: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        """The chosen rows of the input, as (rows, taps, channels)."""
        points = self.points(stack)
        if not self.window:
            return points[chosen.to(stack.device)]
        taps = self._taps[chosen % len(self._taps)]
        places = taps.clamp(min=0) + (chosen // len(self._taps) * points.shape[1])[:, None]
        rows = points.flatten(0, 1).index_select(0, places.flatten().to(stack.device))
        rows.index_fill_(0, (taps.flatten() < 0).nonzero()[:, 0].to(stack.device), 0)
        return rows.unflatten(0, taps.shape)

    def row_sum(self, stack: torch.Tensor) -> torch.Tensor:
        """The sum of all rows, as (taps, channels)."""
        summed = self.points(stack).sum(0)
        return self._tap_counts.to(stack.device) @ summed if self.window else summed

    @cached_property
    def _tap_counts(self) -> torch.Tensor:
        """How often each tap reads each input position."""
        positions = math.prod(self.data_shape[len(self.data_shape) - len(self.window) :])
        counts = [torch.bincount(tap + 1, minlength=positions + 1)[1:] for tap in self._taps.T]
        return torch.stack(counts).float()


@dataclass(frozen=True, eq=False)
class Layer:
    """A kernel that is only ever used one way, so that its input rows can guide its rounding."""

    weight: str
    shape: tuple[int, ...]
    out_axis: int
    groups: int
    uses: tuple[LayerUse, ...]
    bias: str | None  # set only if every use adds it, and nothing else reads it

    @property
    def columns(self) -> int:
        return math.prod(self.shape) // self.shape[self.out_axis]

    @property
    def taps(self) -> int:
        return math.prod(self.shape[2:])

    def matrix(self, kernel: torch.Tensor) -> torch.Tensor:
        """Anything that broadcasts to the kernel's shape, as (groups, outputs, columns)."""
        kernel = kernel.expand(self.shape)
        ordered = kernel.T if self.out_axis else kernel.movedim(1, -1)
        return ordered.reshape(self.groups, -1, self.columns)

    def kernel(self, matrix: torch.Tensor) -> torch.Tensor:
        if self.out_axis:
            return matrix[0].T
        return matrix.reshape(self.shape[0], *self.shape[2:], self.shape[1]).movedim(-1, 1)

    def by_channel(self, values: torch.Tensor) -> torch.Tensor:
        """One value for each output channel, made to broadcast against the kernel."""
        return values.reshape([-1 if x == self.out_axis else 1 for x in range(len(self.shape))])

    def by_group(self, rows: torch.Tensor) -> torch.Tensor:
        """(rows, taps, channels) as (groups, rows, columns)."""
        split = rows.unflatten(2, (self.groups, -1))
        return split.permute(2, 0, 1, 3).reshape(self.groups, len(rows), self.columns)


def find_layer(graph: Graph, weight: str) -> Layer | None:
    """None for embeddings, recurrent and transposed kernels, and weights with mixed uses."""
    if not (nodes := ops.layer_nodes(graph, weight)):
        return None
    shape, attrs = graph.tensors[weight].shape, nodes[0].attrs
    out_axis, groups = attrs.get("out_axis", 0), attrs.get("groups", 1)
    bias = next(iter(ops.biases(graph, nodes[0])), None)
    owns_bias = (
        bias is not None
        and graph.consumers[bias] == nodes
        and graph.tensors[bias].elements == shape[out_axis]
    )
    uses = tuple(LayerUse(node, graph.tensors[node.inputs[0]].shape, shape[2:]) for node in nodes)
    return Layer(weight, shape, out_axis, groups, uses, bias if owns_bias else None)
