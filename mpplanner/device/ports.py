"""Changing a bound program's inputs and outputs: to those that a model declares, or by state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from mpplanner.device.ops.copies import Reshape, Transpose
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.program import BoundProgram, CarriedState, Op, Operator, Port
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph.layout import Shape, arranged, held_axes, keeps_order, natural
from mpplanner.graph.model import Graph, Node, Tensor


def as_declared(program: BoundProgram, graph: Graph) -> BoundProgram:
    """With the names, types and order of axes of the graph's own inputs and outputs."""
    operands, operators = dict(program.operands), list(program.operators)

    def declared(port: Port, name: str, role: str) -> Port:
        origin, inner = Node(name, role, (), ()), port.buffer
        for inwards, outwards, tensor in _steps(operands[inner], port, graph.tensors[name]):
            outer = f"{name} ({outwards.kind})"
            while outer in operands or any(each.name == outer for each in operators):
                outer += "'"
            operands[outer] = tensor
            if role == "input":
                operators.insert(0, Operator(outer, inwards, (outer,), inner, origin))
            else:
                operators.append(Operator(outer, outwards, (inner,), outer, origin))
            inner = outer
        return Port(name, inner, natural(len(operands[inner].shape)))

    inputs = [declared(*x, "input") for x in zip(program.inputs, graph.inputs, strict=True)]
    outputs = [declared(*x, "output") for x in zip(program.outputs, graph.outputs, strict=True)]
    parts = tuple(operators), tuple(inputs), tuple(outputs)
    return BoundProgram(operands, *parts, states=program.states)


def with_state_as_ports(program: BoundProgram) -> BoundProgram:
    """After its own inputs and outputs, in one order. The firmware must then carry the state."""
    inputs, outputs = list(program.inputs), list(program.outputs)
    for state in program.states:
        axes = natural(len(program.operands[state.buffer].shape))
        inputs.append(Port(state.buffer, state.buffer, axes))
        outputs.append(Port(f"{state.buffer} (next)", state.next, axes))
    return replace(program, inputs=tuple(inputs), outputs=tuple(outputs), states=())


def with_ports_as_state(program: BoundProgram, pairs: Mapping[int, int]) -> BoundProgram:
    """`pairs` has the input that each output becomes, by their places. It is requantized if their
    scales differ. If no other output is left, the first stays."""
    operands, operators, states = dict(program.operands), list(program.operators), []
    for output, given in pairs.items():
        made, held = program.outputs[output].buffer, program.inputs[given].buffer
        if len({(x.dtype, x.zero_point, *x.scales) for x in (operands[made], operands[held])}) > 1:
            origin = Node(f"{held} (requantized)", "quantize", (), ())
            operands[origin.name] = replace(operands[held], shape=operands[made].shape)
            operators.append(Operator(origin.name, Quantize(), (made,), origin.name, origin))
            made = origin.name
        states.append(CarriedState[BoundTensor](held, made))
    inputs = tuple(x for at, x in enumerate(program.inputs) if at not in pairs.values())
    outputs = tuple(x for at, x in enumerate(program.outputs) if at not in pairs)
    parts = tuple(operators), inputs, outputs or program.outputs[:1]
    return BoundProgram(operands, *parts, states=(*program.states, *states))


def _steps(held: BoundTensor, port: Port, declared: Tensor) -> Iterator[tuple[Op, Op, BoundTensor]]:
    """From the device's tensor out to the declared one: the op for each way, and the outer end."""
    order: Shape = held_axes(port.axes)
    if not keeps_order(declared.shape, order):
        if held.shape != (turned := arranged(declared.shape, order)):
            yield Reshape(), Reshape(), replace(held, shape=turned)
        back = tuple(map(order.index, natural(len(order))))
        yield Transpose(order), Transpose(back), replace(held, shape=declared.shape)
    elif held.shape != declared.shape:
        yield Reshape(), Reshape(), replace(held, shape=declared.shape)
    if declared.dtype == "uint8":
        unsigned = replace(held, dtype="uint8", zero_point=held.zero_point + 128)
        yield Quantize(), Quantize(), replace(unsigned, shape=declared.shape)
    elif declared.dtype != "int8":
        yield Quantize(), Quantize(), BoundTensor(declared.shape, "float32", 32)
