"""Where TFLite's operators for blocks, mirrors and repeats put each cell."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpplanner.graph.layout import Shape

MOVES = ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
BY_CELLS = ("MIRROR_PAD", "REVERSE_V2", "BROADCAST_TO", "TILE")

Pairs = tuple[tuple[int, int], ...]  # before and after, for each axis


@dataclass(frozen=True)
class BlockMove:
    """Pad, reshape to `factors`, transpose, reshape to `shape`, and crop."""

    factors: Shape
    perm: Shape
    shape: Shape
    pads: Pairs = ()
    crops: Pairs = ()

    @property
    def spans(self) -> tuple[range, ...]:
        sides = zip(self.shape, self.crops or ((0, 0),) * len(self.shape), strict=True)
        return tuple(range(before, n - after) for n, (before, after) in sides)

    @property
    def kept(self) -> Shape:
        return tuple(map(len, self.spans))


def move_of(
    operator: str, shape: Shape, options: Mapping[str, Any], *settings: np.ndarray
) -> BlockMove:
    """`settings` are the operator's inputs after the first."""
    batch, *sides, depth = shape
    made: Shape
    if not settings:
        block, (height, width) = max(1, options.get("block_size", 1)), sides
        if operator == "DEPTH_TO_SPACE":
            made = (batch, height * block, width * block, depth // block**2)
            return BlockMove((batch * height, width, block, block * made[3]), (0, 2, 1, 3), made)
        made = (batch, height // block, width // block, depth * block**2)
        return BlockMove((batch * made[1], block, made[2], block * depth), (0, 2, 1, 3), made)
    rest = len(sides) - settings[0].size
    blocks = (*np.maximum(settings[0].ravel(), 1).tolist(), *[1] * rest)
    margins = tuple((x, y) for x, y in [(0, 0), *settings[1].tolist(), *[(0, 0)] * (rest + 1)])
    count, rank = math.prod(blocks), len(sides)
    perm = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), 2 * rank + 1)
    if operator == "SPACE_TO_BATCH_ND":
        sides = [(n + sum(x)) // b for n, x, b in zip(sides, margins[1:], blocks, strict=False)]
        factors = (batch, *(n for pair in zip(sides, blocks, strict=True) for n in pair), depth)
        return BlockMove(factors, perm, (batch * count, *sides, depth), pads=margins)
    made = (batch // count, *(n * b for n, b in zip(sides, blocks, strict=True)), depth)
    back = tuple(map(perm.index, range(len(perm))))
    return BlockMove((*blocks, made[0], *sides, depth), back, made, crops=margins)


def cells_of(
    operator: str, given: Shape, made: Shape, options: Mapping[str, Any], setting: np.ndarray
) -> list[np.ndarray]:
    """For each axis of the output, the input's cell that each of its own holds."""
    cells = list(map(np.arange, (1,) * (len(made) - len(given)) + given))
    if operator == "MIRROR_PAD":
        mode: Any = "symmetric" if options.get("mode") else "reflect"
        return [np.pad(x, pair, mode) for x, pair in zip(cells, setting, strict=True)]
    if operator == "REVERSE_V2":
        return [x[::-1] if at in setting % len(made) else x for at, x in enumerate(cells)]
    return list(map(np.resize, cells, made))
