"""The integer program that a device runs, before and after it has its values.

Pictures are NHWC. Every operator writes one operand, which no other operator writes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from mpplanner.device.tensors import BoundTensor, Operand
from mpplanner.graph.layout import Axes
from mpplanner.graph.model import Node

if TYPE_CHECKING:
    from mpplanner.device.c.calls import Call, RowCall

Range = tuple[float, float]
T = TypeVar("T", Operand, BoundTensor)


class Kernel:
    """An op's arithmetic, with its multipliers, shifts and tables settled."""

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        """The output's codes. Each array has one more axis in front, for samples."""
        raise NotImplementedError

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        """The same in C. Which kernels those are, and their sizes, depend on no code or scale."""
        raise UnsupportedError("mpplanner has no C kernel for it")

    def by_rows(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> RowCall | None:
        """The same for single pictures, a row at a time, if the kernel can run so."""
        return None


class Op:
    """What an operator computes. Each kind is a frozen dataclass of its attributes, in `ops/`."""

    kind: ClassVar[str]  # its row in `graph.ops`
    finest_input: ClassVar[float] = 0  # below this scale of an 8-bit input, its arithmetic fails
    updates: ClassVar[tuple[int, ...]] = ()  # the inputs that are state, which `run` changes

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> Kernel:
        raise NotImplementedError

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        """The op and the attributes that `graph.ops` knows it by."""
        return self.kind, {}


@dataclass(frozen=True)
class Operator:
    name: str
    op: Op
    inputs: tuple[str, ...]
    output: str
    origin: Node  # the graph's node that it is written for
    fused: Node | None = None  # the graph's activation that it applies


@dataclass(frozen=True)
class Port:
    """An input or output: the graph's tensor `name`, held in `buffer` with its axes as `axes`."""

    name: str
    buffer: str
    axes: Axes


@dataclass(frozen=True, eq=False)
class CarriedState(Generic[T]):
    """What `buffer` holds as a call begins is what `next` held as the one before ended.

    They are one operand if an op `updates` it. Without an `initial` constant, it starts at zero.
    """

    buffer: str
    next: str
    initial: T | None = None


@dataclass(frozen=True)
class Refusal:
    node: Node
    reason: str

    def __str__(self) -> str:
        return f"{self.node.name} ({self.node.source_op or self.node.op}): {self.reason}"


class UnsupportedError(Exception):
    """The node at hand cannot be run on the device. The message says why."""


@dataclass(frozen=True, eq=False)
class ProgramOf(Generic[T]):
    """An operand comes after those that it refers to, and the operators in an order that runs."""

    operands: Mapping[str, T]
    operators: tuple[Operator, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[CarriedState[T], ...] = field(default=(), kw_only=True)

    @property
    def entering(self) -> tuple[str, ...]:
        """The operands that a call starts with."""
        return (*(port.buffer for port in self.inputs), *(state.buffer for state in self.states))

    @property
    def leaving(self) -> tuple[str, ...]:
        """Those that it leaves behind."""
        return (*(port.buffer for port in self.outputs), *(state.next for state in self.states))

    @property
    def successors(self) -> dict[str, str]:
        """For each operand that is written over a state, that state."""
        return {state.next: state.buffer for state in self.states if state.next != state.buffer}

    def check(self, is_computed: Callable[[T], bool]) -> None:
        """Raises AssertionError if the code that made this program is at fault."""
        ready = {name for name, operand in self.operands.items() if not is_computed(operand)}
        ready.update(self.entering)
        for operator in self.operators:
            assert ready.issuperset(operator.inputs), f"{operator.name} reads what is not written"
            assert operator.output in self.operands, f"{operator.name} writes no operand"
            assert operator.output not in ready, f"{operator.output} is written twice"
            ready.add(operator.output)
        assert ready.issuperset(self.leaving), "an output is not written"


@dataclass(frozen=True, eq=False)
class DeviceProgram(ProgramOf[Operand]):
    """Made from shapes alone, so that what is costed is what will be written.

    It is complete only if there are no `refusals`.
    """

    refusals: tuple[Refusal, ...] = ()


@dataclass(frozen=True, eq=False)
class BoundProgram(ProgramOf[BoundTensor]):
    """With every code and scale. The writers and the integer reference read only this."""

    @cached_property
    def kernels(self) -> Mapping[str, Kernel]:
        """By the operator's name."""
        tensors = self.operands
        return {
            each.name: each.op.bind([tensors[name] for name in each.inputs], tensors[each.output])
            for each in self.operators
        }
