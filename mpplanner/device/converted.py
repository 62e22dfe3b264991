"""A device program as a Graph, so that it is costed like any other.

It has ops that the model lacks, such as a PAD before a convolution, and lacks others, such as the
transposes around one. Every choice keeps its name, so the same widths apply to both.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mpplanner.device.c.backend import FORMAT as C_FORMAT
from mpplanner.device.c.program_calls import ProgramCalls
from mpplanner.device.deployment import program_of
from mpplanner.device.program import BoundProgram, DeviceProgram, Operator
from mpplanner.device.tensors import Activation, Bias, Gate, Operand, WeightOperand, own_type
from mpplanner.device.tflite.operators import FileLayout, FileOperator, layout_of
from mpplanner.device.tflite.schema import FORMAT
from mpplanner.device.tflite.serializing import structure_bytes
from mpplanner.device.tflite.stripes import Striping, striped
from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Kind, Node, Stored, Tensor
from mpplanner.graph.packaged import ConvertedGraph
from mpplanner.hardware.choices import Candidates, WeightChoice, scale_count
from mpplanner.hardware.fusing import Fusion
from mpplanner.hardware.schema import with_planned_arena


def as_converted(
    candidates: Candidates, smaller: BoundProgram | None = None, striping: Striping | None = None
) -> Candidates:
    """The candidates themselves where there is no whole program.

    With `smaller`, which is that program once bound and pruned, they have its shapes.
    """
    program = program_of(candidates)
    if program is None or program.refusals:
        return candidates
    cut = {
        name: (math.prod(program.operands[name].shape), left)
        for name, left in (smaller.operands.items() if smaller else ())
        if isinstance(program.operands[name], WeightOperand)
        and left.shape != program.operands[name].shape
    }
    if smaller:
        candidates, program = _in_shapes_of(smaller, candidates, program)
    program = striped(program, striping) if striping else program
    operands, tpc = program.operands, candidates.tpc
    is_c = tpc.runtime.export == C_FORMAT
    graph, fusions = as_graph(candidates.graph, program, None if is_c else layout_of(program))
    gains = {n for n, x in operands.items() if isinstance(x, WeightOperand) and x.is_gain}
    weights = tuple(replace(c, out_axis=0) if c.name in gains else c for c in candidates.weights)
    held: dict[str, list[str]] = {choice.name: [choice.name] for choice in candidates.activations}
    for name, operand in operands.items():
        if isinstance(operand, Activation) and name not in held and not own_type(operand):
            held[candidates.choice_of[operand.widened_by or operand.like].name].append(name)
    if tpc.runtime.format == FORMAT:  # the file carries our order and offsets
        tpc = with_planned_arena(tpc)

    def count(choice: WeightChoice) -> int:
        has_channels = isinstance(operands.get(choice.name), WeightOperand)
        return scale_count(graph.tensors[choice.name], choice) if has_channels else 1

    if is_c:
        graph = replace(graph, compiled=ProgramCalls(program, cut=cut))
    else:
        gates = {name: x.shape[x.axis] for name, x in operands.items() if isinstance(x, Gate)}
        counts = {c.name: count(c) for c in weights} | gates
        graph = replace(graph, structure_bytes=structure_bytes(program, counts))
    return replace(
        candidates,
        graph=graph,
        tpc=tpc,
        fusions=tuple(fusions.values()),
        weights=weights,
        activations=tuple(replace(c, tensors=tuple(held[c.name])) for c in candidates.activations),
    )


def _in_shapes_of(
    smaller: BoundProgram, candidates: Candidates, program: DeviceProgram
) -> tuple[Candidates, DeviceProgram]:
    graph, given = candidates.graph, candidates.values
    changed = {n: x for n, x in smaller.operands.items() if x.shape != program.operands[n].shape}
    operands = {n: replace(program.operands[n], shape=x.shape) for n, x in changed.items()}
    shapes = {n: x.shape for n, x in changed.items() if x.codes is not None and n in graph.tensors}
    kernels = {w.name: w for node in graph.nodes for w in ops.weights(graph, node)}
    for name in shapes.keys() & kernels.keys():  # they keep the graph's order of axes
        shape, tensor = list(graph.tensors[name].shape), changed[name]
        shape[kernels[name].out_axis] = tensor.shape[tensor.axis or 0]
        shape[kernels[name].in_axis] = 1
        shape[kernels[name].in_axis] = tensor.size // math.prod(shape)
        shapes[name] = tuple(shape)

    def values(name: str) -> np.ndarray | None:
        """Only how they compress counts."""
        if name not in shapes or name not in kernels:
            return given(name) if given else None
        axis, shape = kernels[name].out_axis, shapes[name]
        rows = np.moveaxis(changed[name].values, changed[name].axis or 0, 0).astype(np.float32)
        return np.moveaxis(rows.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)

    tensors = {name: replace(graph.tensors[name], shape=shape) for name, shape in shapes.items()}
    return (
        replace(
            candidates, graph=replace(graph, tensors={**graph.tensors, **tensors}), values=values
        ),
        replace(program, operands={**program.operands, **operands}, operators=smaller.operators),
    )


def as_graph(
    graph: Graph, program: DeviceProgram, layout: FileLayout | None
) -> tuple[ConvertedGraph, Mapping[str, Fusion]]:
    """Activations have the device's shapes. The graph's constants keep their shapes and names.

    Beside it comes each operator's node, followed by the activation that it applies. `layout` is
    that of a TFLite file.
    """
    tensors = {name: _tensor(graph, name, operand) for name, operand in program.operands.items()}
    tensors |= {x.buffer: replace(tensors[x.buffer], kind=Kind.STATE) for x in program.states}
    if layout:
        settings = layout.settings.items()
        tensors |= {name: Tensor(name, x.shape, Kind.CONSTANT, "int32") for name, x in settings}
        tensors = {name: tensors[name] for name in layout.tensors}
    written, declared = layout.operators if layout else {}, len(tensors) - len(program.successors)
    fusions = {x.name: _fusion(x, written.get(x.name)) for x in program.operators}
    for fusion in fusions.values():
        tensors |= {x: replace(tensors[fusion.outputs[0]], name=x) for x in fusion.interior}
    converted = ConvertedGraph(
        tensors,
        tuple(node for fusion in fusions.values() for node in fusion.nodes),
        tuple(port.buffer for port in program.inputs),
        tuple(port.buffer for port in program.outputs),
        graph.name,
        graph.parameters,
        states=program.successors,
        declared_tensors=declared,
        is_unrolled=any(len(steps) > 1 for steps in graph.tied),
    )
    return converted, fusions


def _fusion(operator: Operator, written: FileOperator | None) -> Fusion:
    (kind, attrs), origin, fused = operator.op.as_node(), operator.origin, operator.fused
    if origin.op == "linear" and kind in ("linear", "conv"):  # the weights have the graph's shape
        attrs = {**attrs, "out_axis": origin.attrs.get("out_axis", 0)}
    outputs, written = (operator.output,), written or FileOperator(kind, inputs=operator.inputs)
    node = Node(operator.name, kind, written.inputs, outputs, attrs, written.name, origin.module)
    if fused is None:
        return Fusion((node,))
    between = fused.inputs[:1]
    return Fusion((replace(node, outputs=between), replace(fused, inputs=between, outputs=outputs)))


def _tensor(graph: Graph, name: str, operand: Operand) -> Tensor:
    dtype = own_type(operand)
    if isinstance(operand, Activation):
        samples = graph.tensors[operand.like].samples
        return Tensor(name, operand.shape, dtype=dtype or "float32", samples=samples)
    if dtype:
        return Tensor(name, operand.shape, Kind.CONSTANT, dtype)
    if isinstance(operand, WeightOperand) and operand.is_gain:  # a vector, so that it has one tap
        shape = (math.prod(operand.shape),)
        if isinstance(operand, Gate):
            return Tensor(name, shape, Kind.CONSTANT, "int8", stored=Stored(8, shape[0]))
        return replace(graph.tensors[name], shape=shape)
    if name in graph.tensors and not isinstance(operand, Bias):
        return graph.tensors[name]
    return Tensor(name, operand.shape, Kind.CONSTANT)
