"""Making a program carry its state in one buffer each.

Afterwards the operator that writes a state's successor can write it over that state: all other
readers of the state can run before it, and are listed so. A copy is added only where that fails.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from mpplanner.device.ops.arithmetic import Add, Extremum, Multiply
from mpplanner.device.ops.copies import Concatenation, Reshape, Slice
from mpplanner.device.ops.state import Shift
from mpplanner.device.program import CarriedState, Operator, ProgramOf
from mpplanner.device.tensors import Activation, BoundTensor, Constant
from mpplanner.graph.layout import Shape
from mpplanner.graph.model import Node

P = TypeVar("P", bound=ProgramOf[Any])


def for_c(program: P) -> P:
    """There a reshape only renames a buffer, and some kernels work in place."""
    for state in program.states:
        program = _with_shift(program, state)
    return _Carrier(program, is_c=True).finished() if program.states else program


def for_tflite(program: P) -> P:
    return _Carrier(program, is_c=False).finished() if program.states else program


def bases_of(program: ProgramOf[Any]) -> dict[str, str]:
    """For each reshape that does not run in our C, the operand whose buffer it shares."""
    bases: dict[str, str] = {}
    for each in program.operators:
        if isinstance(each.op, Reshape) and _is_computed(program.operands[each.inputs[0]]):
            bases[each.output] = bases.get(each.inputs[0], each.inputs[0])
    return bases


def _is_computed(operand: Any) -> bool:
    return (
        operand.codes is None
        if isinstance(operand, BoundTensor)
        else isinstance(operand, Activation)
    )


class _Carrier(Generic[P]):
    def __init__(self, program: P, is_c: bool) -> None:
        self.program, self.is_c = program, is_c
        self.bases = bases_of(program) if is_c else {}
        self.operands = dict(program.operands)
        self.makers = {each.output: each for each in program.operators}
        self.waits: dict[str, list[str]] = defaultdict(list)  # beside its inputs, by an output

    def finished(self) -> P:
        """An output gets a buffer of its own, which the firmware may change."""
        held, outputs, states = {x.buffer for x in self.program.states}, [], []
        for port in self.program.outputs:
            is_state = self._base(port.buffer) in held
            outputs.append(replace(port, buffer=self._copy(port.buffer)) if is_state else port)
        taken = {self._base(port.buffer) for port in outputs}
        for state in self.program.states:
            made = state.next
            if self._base(made) == state.buffer:
                made = state.buffer
            elif self._base(made) in taken or self._base(made) not in self.makers:
                made = self._copy(made, state.buffer)
            taken.add(self._base(made))
            states.append(replace(state, next=made))
        states = [x if x.next == x.buffer else self._overwritten(x) for x in states]
        parts = {"operators": tuple(self._in_order()), "outputs": tuple(outputs)}
        return replace(self.program, operands=self.operands, states=tuple(states), **parts)  # type: ignore[arg-type]

    def _base(self, name: str) -> str:
        return self.bases.get(name, name)

    def _copy(self, source: str, like: str = "") -> str:
        name = f"{like or source} (copy)"
        while name in self.operands:
            name += "'"
        self.operands[name], maker = self.operands[like or source], self.makers.get(source)
        shape = self.operands[source].shape
        op = Slice(tuple(map(range, shape))) if self.is_c else Reshape()
        if self.is_c:
            self.operands[name] = replace(self.operands[name], shape=shape)
        origin = maker.origin if maker else Node(name, op.kind, (), ())
        self.makers[name] = Operator(name, op, (source,), name, origin)
        return name

    def _overwritten(self, state: CarriedState[Any]) -> CarriedState[Any]:
        readers = [
            name
            for name, each in self.makers.items()
            if name not in self.bases and state.buffer in map(self._base, each.inputs)
        ]
        writer = self.makers[self._base(state.next)]
        others = [name for name in readers if name != writer.output]
        is_safe = writer.output not in readers or self._works_in_place(writer, state.buffer)
        if is_safe and writer.output not in self._needed_by(others):
            self.waits[writer.output] = others
            return state
        copy = self._copy(state.next, state.buffer)
        self.waits[copy] = readers
        return replace(state, next=copy)

    def _works_in_place(self, writer: Operator, state: str) -> bool:
        if isinstance(writer.op, Shift):
            return self._base(writer.inputs[1]) != state
        return self.is_c and isinstance(writer.op, Add | Multiply | Extremum)

    def _before(self, name: str) -> list[str]:
        return [x for x in (*self.makers[name].inputs, *self.waits[name]) if x in self.makers]

    def _needed_by(self, names: list[str]) -> set[str]:
        found, waiting = set(names), list(names)
        while waiting:
            fresh = set(self._before(waiting.pop())) - found
            found |= fresh
            waiting += fresh
        return found

    def _in_order(self) -> Iterator[Operator]:
        """As they were, but that each comes after what it waits for."""
        done, waiting = set[str](), list(self.makers)[::-1]
        while waiting:
            if lacking := [x for x in self._before(waiting[-1]) if x not in done]:
                waiting += lacking[::-1]
            elif (name := waiting.pop()) not in done:
                done.add(name)
                yield self.makers[name]


def _with_shift(program: P, state: CarriedState[Any]) -> P:
    """A history that is joined with the newest frames, and cut, moves on in place.

    If it is cut after the join, the whole window becomes the state. That pays if it is less than
    twice the history.
    """
    makers, tensors = {each.output: each for each in program.operators}, program.operands
    readers: Mapping[str, list[Operator]] = defaultdict(list)
    for each in program.operators:
        for name in each.inputs:
            readers[name].append(each)
    last = makers.get(state.next)
    first = makers.get(last.inputs[0]) if last else None
    if not last or not first or first.inputs[0] != state.buffer:
        return program
    join, cut = (first, last) if isinstance(first.op, Concatenation) else (last, first)
    if not isinstance(join.op, Concatenation) or not isinstance(cut.op, Slice):
        return program
    axis, window, newest = join.op.axis, tensors[join.output].shape, tensors[join.inputs[-1]]
    step = newest.shape[axis]
    tail = tuple(range(step * (at == axis), length) for at, length in enumerate(window))
    if len(join.inputs) != 2 or cut.op.spans != tail or not _is_computed(newest):
        return program
    grown = state
    if cut is last:
        is_shared = len(readers[state.buffer]) > 1 or state.buffer in program.leaving
        if is_shared or 2 * step > window[axis]:
            return program
        grown = CarriedState(state.buffer, join.output, _widened(state.initial, window))
    elif tensors[state.buffer].shape != window:
        return program
    shift = replace(join, op=Shift(axis), inputs=(state.buffer, join.inputs[1]))
    states = tuple(grown if x is state else x for x in program.states)
    program = replace(program, states=states)
    operators = [shift if each is join else each for each in program.operators]
    operands = {**tensors, state.buffer: replace(tensors[state.buffer], shape=window)}
    if cut.output not in program.leaving and not any(cut.output in x.inputs for x in operators):
        operators.remove(cut)
        del operands[cut.output]
    return replace(program, operands=operands, operators=tuple(operators))


def _widened(initial: Any, window: Shape) -> Any:
    """With frames in front, which the first call drops."""
    if initial is None:
        return None
    pads = [(n - initial.shape[at], 0) for at, n in enumerate(window)]
    if isinstance(initial, Constant):
        return replace(initial, shape=window, arrange=lambda x: np.pad(initial.arrange(x), pads))
    return replace(initial, shape=window, codes=np.pad(initial.codes, pads))
