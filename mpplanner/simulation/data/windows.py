"""Cutting recordings into windows of a model's input."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mpplanner.graph.model import Graph

_KEEPING_PLACES = ("reshape", "cast", "quantize", "dequantize")


@dataclass(frozen=True)
class Rows:
    """A stretch of a recording: one row for each instant, and any label cells beside it."""

    values: np.ndarray
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Rows:
        labels = None if self.labels is None else self.labels[rows].copy()
        return Rows(self.values[rows].copy(), labels)

    def __add__(self, later: Rows) -> Rows:
        values = np.concatenate((self.values, later.values))
        if self.labels is None or later.labels is None:
            return Rows(values)
        return Rows(values, np.concatenate((self.labels, later.labels)))


@dataclass(frozen=True)
class WindowShape:
    """How `rows` instants of `columns` values each fill an input of `shape`."""

    shape: tuple[int, ...]
    rows: int
    columns: int
    channels_first: bool = False
    is_flattened: bool = False  # so the input's shape does not confirm the number of columns

    @classmethod
    def of(cls, graph: Graph, name: str, columns: int) -> WindowShape | None:
        """None if the input cannot be filled from that many columns."""
        shape, (sides, is_dense) = graph.tensors[name].shape, _sides(graph, name)
        total = math.prod(shape)
        is_first = len(sides) == 2 and sides[0] == columns
        is_last = any(math.prod(sides[axis:]) == columns for axis in range(len(sides)))
        if is_first and (not is_last or _convolves_last_axis(graph, name)):
            return cls(shape, total // columns, columns, channels_first=True)
        if is_last or (len(sides) < 2 and columns == 1):
            return cls(shape, total // columns, columns)
        if len(sides) < 2 and is_dense and total % columns == 0:
            return cls(shape, total // columns, columns, is_flattened=True)
        return None

    def __call__(self, window: np.ndarray) -> np.ndarray:
        return (window.T if self.channels_first else window).reshape(self.shape)


def _sides(graph: Graph, name: str) -> tuple[list[int], bool]:
    """The input's axes of over 1, once the model has unflattened it, and whether it stays flat."""
    shapes = [graph.tensors[name].shape]
    while len(readers := graph.consumers[name]) == 1 and readers[0].op in _KEEPING_PLACES:
        name = readers[0].outputs[0]
        shapes.append(graph.tensors[name].shape)
    sides = [[size for size in shape if size > 1] for shape in shapes]
    is_dense = all(len(shape) <= 2 for shape in shapes)
    return next((x for x in sides if len(x) > 1), sides[0]), is_dense


def _convolves_last_axis(graph: Graph, name: str) -> bool:
    """For an input whose two sides are equal: whether its first is a convolution's channels."""
    convolutions = (node for node in graph.consumers[name] if node.op == "conv")
    is_channels = graph.tensors[name].shape[1] > 1
    return is_channels and any(not node.attrs.get("channels_last") for node in convolutions)


def cut(blocks: Iterable[Rows], length: int, hop: int) -> Iterator[tuple[int, Rows, np.ndarray]]:
    """Stretches, each after its first row's number, with the rows at which windows start in it."""
    held, first, start = None, 0, 0
    for block in blocks:
        held = block if held is None else held + block
        starts = np.arange(start - first, len(held) - length + 1, hop)
        yield first, held, starts
        start += hop * len(starts)
        used = min(start - first, len(held))
        held, first = held[used:], first + used
