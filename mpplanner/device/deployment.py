"""The program that a model becomes on its target."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from mpplanner.device.backend import Backend, Variant
from mpplanner.device.binding import PlanValues, bind
from mpplanner.device.c.backend import C
from mpplanner.device.lowering import lower
from mpplanner.device.program import BoundProgram, DeviceProgram, Refusal
from mpplanner.device.tensors import Activation, Bias, WeightOperand
from mpplanner.device.tflite.backend import TFLITE
from mpplanner.device.tflite.schema import FORMAT
from mpplanner.errors import first_few
from mpplanner.graph import ops
from mpplanner.graph.model import Graph
from mpplanner.graph.packaged import PackagedGraph
from mpplanner.hardware.choices import Candidates
from mpplanner.hardware.schema import TargetPlatformCapabilities

BACKENDS: Mapping[str | None, Backend] = {
    FORMAT: TFLITE,
    "c": C,
}  # by the target's `runtime.export`
_MOST_ELEMENTS = 2**30  # sizes are 32-bit integers


def program_of(candidates: Candidates) -> DeviceProgram | None:
    """None if the target has no back end here, or if the model is a finished file.

    Each variant is lowered once, and kept with the candidates.
    """
    graph, backend = candidates.graph, BACKENDS.get(candidates.tpc.runtime.export)
    is_finished = isinstance(graph, PackagedGraph) or any(t.stored for t in graph.tensors.values())
    if backend is None or is_finished or _unfit_tensor(graph):
        return None
    by_channel = frozenset(
        c.name for c in candidates.weights if c.spec.uneven_outputs and c.out_axis is not None
    )
    variant = Variant(
        candidates.detours,
        candidates.wide_tensors if backend.one_width else frozenset(),
        candidates.gated,
        by_channel,
        float_only(candidates.tpc),
        frozenset(name for name in graph.states.values() if _is_initialized(candidates, name)),
    )
    if (graph, variant) not in candidates.programs:
        candidates.programs[graph, variant] = _lowered(candidates, backend, variant)
    return candidates.programs[graph, variant]


def bound_program(candidates: Candidates, plan: PlanValues) -> BoundProgram:
    """The candidates are those at the plan's widths, and meet no `obstacle`."""
    program = program_of(candidates)
    assert program is not None and not program.refusals
    return bind(program, plan, BACKENDS[candidates.tpc.runtime.export])


def obstacle(candidates: Candidates) -> str | None:
    """Why no plan for these candidates can be written for the device."""
    if candidates.tpc.runtime.export not in BACKENDS:
        return (
            f"Target {candidates.tpc.label} does not keep TFLite's rules, nor those of our C. "
            "Search with c, tflm, ethos-u55 or a target that extends one of them."
        )
    if any(tensor.samples > 1 for tensor in candidates.graph.tensors.values()):
        return "A device's file is written for one sample at a time. Leave batch_size out."
    if name := _unfit_tensor(candidates.graph):
        return f"A device's file cannot hold {name!r}, which is empty, huge or of unknown shape."
    program = program_of(candidates)
    if program is None or not program.refusals:
        return None
    title = BACKENDS[candidates.tpc.runtime.export].title
    return (
        f"This model cannot be written as {title}. {first_few(list(map(str, program.refusals)))}. "
        "Replace those ops, or leave them to the firmware."
    )


def _is_initialized(candidates: Candidates, state: str) -> bool:
    values = candidates.values(state) if candidates.values else None
    return values is not None and bool(values.any())


def _lowered(candidates: Candidates, backend: Backend, variant: Variant) -> DeviceProgram:
    graph, choices = candidates.graph, candidates.activations
    ranges = {name: choice.spec.fixed_range for choice in choices for name in choice.tensors}
    program = lower(graph, (each.nodes for each in candidates.fusions), ranges, backend, variant)
    rescaled = (
        Refusal(graph.producers[c.name], "the target rescales values that the device only moves")
        for c in choices
        if c.name not in program.operands
    )
    unrounded = (
        Refusal(graph.consumers[x.source][0], "the target leaves its weights in float")
        for x in program.operands.values()
        if isinstance(x, WeightOperand) and not x.is_gain and x.source not in candidates.choice_of
    )
    if program.refusals:
        return program
    return replace(_with_shared_biases(program, candidates), refusals=(*rescaled, *unrounded))


def _with_shared_biases(program: DeviceProgram, candidates: Candidates) -> DeviceProgram:
    """The steps of a recurrent layer whose data has one scale need only one bias."""
    operands, operators, firsts = dict(program.operands), [], dict[object, str]()
    for each in program.operators:
        name = each.inputs[-1]
        if each.origin.source_op in ops.RECURRENT and isinstance(bias := operands[name], Bias):
            data = operands[bias.data]
            assert isinstance(data, Activation)
            grid = replace(data, like=candidates.choice_of[data.like].name, shape=())
            grid = replace(grid, widened_by="wide" * bool(data.widened_by))
            if (first := firsts.setdefault((bias.source, bias.weights, grid), name)) != name:
                each = replace(each, inputs=(*each.inputs[:-1], first))
                del operands[name]
        operators.append(each)
    return replace(program, operands=operands, operators=tuple(operators))


def float_only(tpc: TargetPlatformCapabilities) -> frozenset[str]:
    listed = {name for entry in tpc.file_types for name in entry.operators}
    coded = {name for x in tpc.file_types if "int8" in x.inputs for name in x.operators}
    return frozenset(listed - coded)


def _unfit_tensor(graph: Graph) -> str | None:
    for node in graph.nodes:  # an estimated shape need not suit a later reshape
        ends = (*node.inputs[:1], *node.outputs) if node.op == "reshape" else ()
        if len({math.prod(graph.tensors[name].shape) for name in ends}) > 1:
            return node.inputs[0]
    computed = (x for x in graph.tensors.values() if not graph.is_constant(x.name))
    if isinstance(graph, PackagedGraph):  # a variable's handle, or what stands for an effect
        computed = (x for x in computed if (x.shape, x.dtype) != ((0,), "int32"))
    return next((x.name for x in computed if not 0 < math.prod(x.shape) < _MOST_ELEMENTS), None)
