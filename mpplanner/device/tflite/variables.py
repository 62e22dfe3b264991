"""State as variable tensors, which ordinary operators read and one of them overwrites.

TFLite Micro needs no operator for those, sets them to zero on `Reset`, and copies nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from mpplanner.device import carrying
from mpplanner.device.backend import Variant
from mpplanner.device.builder import Rewriter
from mpplanner.device.ops.arithmetic import Add, Multiply
from mpplanner.device.ops.copies import Reshape
from mpplanner.device.program import CarriedState, DeviceProgram
from mpplanner.device.tensors import Activation, Operand
from mpplanner.graph.model import Graph, Node

_FLAG_RANGE = (-2, 2)  # in which 0 and 1 have exact codes


def successor_of(variable: str) -> str:
    return f"{variable} (next)"


def with_successors(nodes: Iterable[Node], variables: Iterable[str]) -> Iterator[Node]:
    """A variable tensor has another name from the operator that overwrites it."""
    successors, written = {name: successor_of(name) for name in variables}, dict[str, str]()
    for node in nodes:
        inputs = tuple(written.get(name, name) for name in node.inputs)
        written |= {name: successors[name] for name in node.outputs if name in successors}
        yield replace(node, inputs=inputs, outputs=tuple(written.get(x, x) for x in node.outputs))


def with_variable_tensors(program: DeviceProgram, graph: Graph, variant: Variant) -> DeviceProgram:
    for state in program.states:
        if state.initial is not None:
            program = _starting_at_zero(Rewriter(program, graph, variant), state)
    return carrying.for_tflite(program)


def _starting_at_zero(builder: Rewriter, state: CarriedState[Operand]) -> DeviceProgram:
    """The first call, which a further state marks, adds the initial values. That is exact."""
    program, held = builder.program, builder.operands[state.buffer]
    assert isinstance(held, Activation) and state.initial is not None
    builder.node = Node(f"{state.buffer} (start)", "add", (), ())
    started = builder.add("(started)", Activation((1,), held.like, fixed_range=_FLAG_RANGE))
    one = builder.number(1, started, shares_scale=True)
    is_first = builder.emit(Add(subtracts=True), [one, started], builder.copy_of(started, (1,)))
    marked = builder.emit(Reshape(), [one], builder.copy_of(started, (1,)))
    factors = [builder.add("(initial)", state.initial), is_first]
    added = builder.emit(Multiply(), factors, builder.copy_of(state.buffer, held.shape))
    whole = builder.emit(Add(), [state.buffer, added], builder.copy_of(state.buffer, held.shape))

    def renamed(name: str) -> str:
        return whole if name == state.buffer else name

    builder.operators += (
        replace(x, inputs=tuple(map(renamed, x.inputs))) for x in program.operators
    )
    states = [
        CarriedState(x.buffer, renamed(x.next), None if x.buffer == state.buffer else x.initial)
        for x in program.states
    ]
    return replace(
        builder.finished(),
        outputs=tuple(replace(x, buffer=renamed(x.buffer)) for x in program.outputs),
        states=(*states, CarriedState(started, marked)),
    )
