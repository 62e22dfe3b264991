"""A bound program as candidates for our C, with every width settled, so that it can be costed."""

from __future__ import annotations

from typing import Any

from mpplanner.device.c.program_calls import ProgramCalls
from mpplanner.device.ops.copies import Reshape
from mpplanner.device.program import BoundProgram, Operator
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph.model import Kind, Node, Stored, Tensor
from mpplanner.graph.packaged import ConvertedGraph
from mpplanner.hardware.choices import ActivationChoice, Candidates, WeightChoice, coded_width
from mpplanner.hardware.fusing import Fusion
from mpplanner.hardware.schema import TargetPlatformCapabilities, WeightSpec


def as_finished(program: BoundProgram, tpc: TargetPlatformCapabilities, name: str) -> Candidates:
    tensors, calls = program.operands, ProgramCalls(program)
    held = {state.buffer for state in program.states}
    graph = ConvertedGraph(
        {key: _tensor(key, tensor, key in held) for key, tensor in tensors.items()},
        tuple(_node(program, operator) for operator in program.operators),
        tuple(port.buffer for port in program.inputs),
        tuple(port.buffer for port in program.outputs),
        name,
        states=program.successors,
        declared_tensors=len(tensors),
        compiled=calls,
    )
    groups = {key: [key] for key, x in tensors.items() if x.codes is None and not x.is_float}
    for each in program.operators:  # a reshape then needs no buffer of its own
        if isinstance(each.op, Reshape) and each.inputs[0] in groups:
            groups[each.output] = groups[each.inputs[0]]
            groups[each.output].append(each.output)
    activations = tuple(
        ActivationChoice(
            tensors=tuple(group),
            spec=tpc.activations,
            bits=(tensors[key].bits,),
            base=tensors[key].bits,
            reason="file",
            rounded=(),
        )
        for key, group in groups.items()
        if group[0] == key
    )
    widths: dict[str, Any] = {
        key: coded_width(calls.stream_bytes(key, x.values), x.size) if x.rate else x.bits
        for key, x in tensors.items()
    }
    weights = tuple(
        WeightChoice(
            tensors=(key,),
            spec=WeightSpec(bits=(x.bits,)),
            bits=(widths[key],),
            base=widths[key],
            reason="file",
            out_axis=x.axis,
        )
        for key, x in tensors.items()
        if x.codes is not None and x.bits <= 16
    )
    fusions = tuple(Fusion((node,)) for node in graph.nodes)
    return Candidates(graph, tpc, fusions, weights, activations)


def _tensor(name: str, tensor: BoundTensor, is_state: bool) -> Tensor:
    kind = Kind.STATE if is_state else Kind.ACTIVATION if tensor.codes is None else Kind.CONSTANT
    stored = None if tensor.is_float else Stored(tensor.bits, len(tensor.scales))
    return Tensor(name, tensor.shape, kind, tensor.dtype, stored=stored)


def _node(program: BoundProgram, operator: Operator) -> Node:
    kind, attrs = operator.op.as_node()
    if kind in ("conv", "conv_transpose"):
        out_axis = program.operands[operator.inputs[1]].axis or 0
        attrs = {**attrs, "out_axis": out_axis, "in_axis": 3 - out_axis}
    return Node(operator.name, kind, operator.inputs, (operator.output,), attrs, kind)
