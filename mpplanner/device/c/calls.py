"""A call of a C kernel, as an op describes it. The same description is costed and written."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpplanner._util.units import round_up
from mpplanner.device.c.rows import STRETCH_KERNEL, Reach
from mpplanner.device.fixed_point import Multiplier, Saturation
from mpplanner.device.tensors import BoundTensor

WORD = 4  # bytes of every field, pointers included
Fields = Mapping[str, Any]  # numbers, the classes below, further fields, or None for no pointer


@dataclass(frozen=True)
class Buffer:
    """An input of the operator, by its place, or with None its output."""

    slot: int | None = None


@dataclass(frozen=True)
class InScratch:
    offset: int = 0


@dataclass(frozen=True)
class Routine:
    name: str


@dataclass(frozen=True, eq=False)
class FlashArray:
    """Its values are made only when the source is written."""

    dtype: str
    count: int
    make: Callable[[], Any]
    is_weights: bool = False
    is_common: bool = False  # it depends on no scale, and equal ones are stored once

    @classmethod
    def of(cls, values: Any, dtype: str, is_common: bool = False) -> FlashArray:
        return cls(dtype, np.size(values), lambda: values, is_common=is_common)

    @property
    def size(self) -> int:
        return round_up(self.count * np.dtype(self.dtype).itemsize, WORD)


@dataclass(frozen=True, eq=False)
class Call:
    """`work` counts what its time goes into, by names that a core's file gives cycles for."""

    kernel: str
    fields: Fields
    work: Mapping[str, float] = field(default_factory=dict)
    scratch: int = 0
    passes: int = 1  # over its arrays in flash
    caller: str = ""  # the routine that calls the kernel, if the entry point does not

    @cached_property
    def leaves(self) -> list[Any]:
        return list(_leaves(self.fields))

    @property
    def routines(self) -> list[str]:
        """Those that the kernel is given to call."""
        return [leaf.name for leaf in self.leaves if isinstance(leaf, Routine)]

    @cached_property
    def arrays(self) -> list[FlashArray]:
        return [leaf for leaf in self.leaves if isinstance(leaf, FlashArray)]

    @property
    def layout(self) -> tuple[Any, ...]:
        """Two calls with the same weights store the same array, if this is the same."""
        sizes = [array.size for array in self.arrays if array.is_weights]
        return self.kernel, sizes, self.fields.get("pixel"), self.fields.get("groups")

    @cached_property
    def field_bytes(self) -> int:
        return WORD * sum(3 if isinstance(leaf, Buffer) else 1 for leaf in self.leaves)


@dataclass(frozen=True, eq=False)
class RowCall:
    """`call` has the work of all rows. The kernel's name with `_row` runs it for one.

    `reads` are by the place of each input, in the order in which the kernel takes them.
    A field named `rings` is filled with the ring of each.
    """

    call: Call
    reads: Mapping[int, Reach]
    accumulated: int = 0  # the bytes that last from row to row, if the output comes at the end

    @classmethod
    def of_one_row(cls, call: Call, rows: int, reads: Mapping[int, Reach]) -> RowCall:
        work = {name: rows * count for name, count in call.work.items()}
        return cls(replace(call, work=work), reads)

    def as_call(self, rows: int) -> Call:
        """As it is costed."""
        work = {**self.call.work, "row": rows, "row.copied_byte": rows * self.call.field_bytes}
        return replace(
            self.call, kernel=f"{self.call.kernel}_row", work=work, caller=STRETCH_KERNEL
        )


def packed(codes: np.ndarray, tensor: BoundTensor) -> bytes:
    """A tensor as the kernels hold it."""
    data = np.frombuffer(codes.astype(tensor.dtype).tobytes(), np.uint8)
    if tensor.bits != 4:
        return data.tobytes()
    nibbles = np.pad(data, (0, data.size % 2)) & 15
    return (nibbles[::2] | nibbles[1::2] << 4).tobytes()


def one_row(tensor: BoundTensor) -> BoundTensor:
    return replace(tensor, shape=(1, 1, *tensor.shape[2:])) if len(tensor.shape) >= 4 else tensor


ENDS: Fields = {"in": Buffer(0), "out": Buffer()}


def _leaves(fields: Fields) -> Iterator[Any]:
    for value in fields.values():
        yield from _leaves(value) if isinstance(value, Mapping) else [value]


def factor_fields(factor: Multiplier) -> Fields:
    shift = int(factor.shift)
    return {"mantissa": int(factor.mantissa), "up": min(max(shift, 0), 31), "down": max(-shift, 0)}


def range_fields(saturation: Saturation) -> Fields:
    return vars(saturation)


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@dataclass(frozen=True)
class Walk:
    """Elements of two tensors, as `mp_walk` has them."""

    axes: tuple[tuple[int, int, int], ...]

    @classmethod
    def of(cls, shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> Walk:
        """From each tensor's strides. Axes that follow one another in both are joined."""
        axes: list[tuple[int, int, int]] = []
        for length, one, other in reversed(list(zip(shape, first, second, strict=True))):
            if length > 1 and axes and (one, other) == tuple(axes[-1][0] * x for x in axes[-1][1:]):
                axes[-1] = (axes[-1][0] * length, *axes[-1][1:])
            elif length > 1:
                axes.append((length, one, other))
        return cls(tuple(axes) or ((1, 1, 1),))

    @property
    def rows(self) -> int:
        return math.prod(axis[0] for axis in self.axes[1:])

    @property
    def fields(self) -> Fields:
        return {"axes": FlashArray.of(self.axes, "int32"), "rows": self.rows}

    @property
    def work(self) -> Mapping[str, float]:
        axes = range(1, len(self.axes))
        return {
            "walk.axis": sum(self.rows - math.prod(x[0] for x in self.axes[1:at]) for at in axes)
        }


def accesses(verb: str, bits: int, count: float) -> dict[str, float]:
    """The work of `mp_load` or `mp_store`, where a kernel takes any width."""
    return {f"{verb}.{bits}": count}
