"""The arithmetic on shapes from which readers and writers work out a node's attributes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

_Sizes = Sequence[int]


def overhang(
    wide: _Sizes, narrow: _Sizes, kernel: _Sizes, strides: _Sizes, dilations: _Sizes
) -> tuple[int, ...]:
    """By how much `narrow` windows exceed the `wide` cells that they slide over, per axis."""
    axes = zip(wide, narrow, kernel, strides, dilations, strict=True)
    return tuple(
        (count - 1) * stride + (size - 1) * dilation + 1 - length
        for length, count, size, stride, dilation in axes
    )


def centred_pads(overhangs: Iterable[int], odd_first: bool = False) -> tuple[int, ...]:
    """Starts, then ends, that cover each overhang. An odd cell goes last, or else first."""
    totals = [max(0, total) for total in overhangs]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*more, *less) if odd_first else (*less, *more)


def contracted(equation: str, shapes: Iterable[_Sizes]) -> int:
    """An einsum's multiply-accumulates per output element."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for labels, shape in zip(operands.split(","), shapes, strict=True):
        before, _, after = labels.partition("...")
        sizes.update(zip(before, shape, strict=False))
        sizes.update(zip(after[::-1], shape[::-1], strict=False))
    if arrow:
        return math.prod(size for label, size in sizes.items() if label not in result)
    return math.prod(size for label, size in sizes.items() if operands.count(label) > 1)
