"""The walk over a graph that applies each op's rule, and then the back end's passes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from mpplanner.device.backend import Backend, Rule, Variant
from mpplanner.device.builder import GraphLowering
from mpplanner.device.ops import (
    broadcasting,
    convolution,
    dense,
    depthwise,
    gates,
    gathering,
    in_float,
    indexing,
    matmul,
    movement,
    normalization,
    odd_moves,
    pointwise,
    pooling,
    reduction,
    resize,
    softmax,
    transposed_convolution,
)
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.program import (
    CarriedState,
    DeviceProgram,
    Port,
    Range,
    Refusal,
    UnsupportedError,
)
from mpplanner.device.tensors import Activation, Constant, Intermediate, Operand
from mpplanner.graph import algebra, ops
from mpplanner.graph.layout import Axes, arranged, channels_last, held_axes, natural
from mpplanner.graph.model import Graph, Node

_CHANNELS_FIRST = ("conv", "conv_transpose", "batch_norm", "max_pool", "avg_pool", "resize")
_OTHER_AXES = ("reshape", "transpose", "linear", "mean", "sum")


@cache
def _rules(backend: Backend) -> Mapping[str, Rule]:
    layers = (convolution, depthwise, transposed_convolution, dense)
    others = (
        pooling,
        reduction,
        resize,
        softmax,
        broadcasting,
        movement,
        gates,
        gathering,
        matmul,
        normalization,
        in_float,
        indexing,
    )
    own = {op: rule for module in (*layers, *others) for op, rule in module.RULES.items()}
    return {**own, **pointwise.rules(), **backend.rules}


def lower(
    graph: Graph,
    fusions: Iterable[Sequence[Node]],
    ranges: Mapping[str, Range | None],
    backend: Backend,
    variant: Variant,
) -> DeviceProgram:
    """`ranges` lists every quantized activation, with its range if the target fixes it."""
    program = _checked(_walk(GraphLowering(graph, ranges, backend, variant), fusions))
    for rewrite in backend.passes:
        program = _checked(rewrite(program, graph, variant))
    return program


def _checked(program: DeviceProgram) -> DeviceProgram:
    if not program.refusals:
        program.check(lambda operand: isinstance(operand, Activation))
    return program


def _walk(builder: GraphLowering, fusions: Iterable[Sequence[Node]]) -> DeviceProgram:
    graph, refusals, inputs = builder.graph, [], []
    for name in graph.inputs:
        axes = _input_axes(graph, name)
        inputs.append(Port(name, _declare(builder, name, axes), axes))
    kept = {name: _input_axes(graph, name) for name in graph.states.values()}
    held = {name: _declare(builder, name, axes) for name, axes in kept.items()}
    for new, old in graph.states.items():
        if not graph.tensors[old].is_real:
            cause = f"it writes integers to the state {old!r}, which must hold floats"
            refusals.append(Refusal(graph.producers[new], cause))
    for nodes in fusions:
        try:
            _lower_fusion(builder, nodes)
        except UnsupportedError as error:
            refusals.append(Refusal(nodes[0], str(error)))
            for name in nodes[-1].outputs:
                _declare(builder, name, natural(len(builder.shape(name))))
    outputs, states = list[Port](), []
    for name in () if refusals else graph.leaving:
        builder.node, builder.output = (
            graph.producers.get(name) or Node(name, "reshape", (), ()),
            name,
        )
        try:
            if len(outputs) < len(graph.outputs):
                outputs.append(_output(builder, name))
            elif state := graph.states.get(name):
                states.append(_state(builder, name, held[state], kept[state]))
        except UnsupportedError:
            refusals.append(
                Refusal(builder.node, "its output is not a tensor that the device can give")
            )
    parts = (tuple(builder.operators), tuple(inputs), tuple(outputs))
    return DeviceProgram(builder.operands, *parts, tuple(refusals), states=tuple(states))


def _declare(builder: GraphLowering, name: str, axes: Axes) -> str:
    """A buffer for a tensor that no operator writes: an input, or a refused node's result."""
    builder.output = name
    shape = arranged(builder.shape(name), axes)
    if builder.graph.tensors[name].is_real:
        buffer = builder.result(shape)
    else:
        buffer = builder.add(name, Intermediate(shape, name, dtype="int32"), own_name=True)
    builder.finish(buffer, axes)
    return buffer


def _lower_fusion(builder: GraphLowering, nodes: Sequence[Node]) -> None:
    node, *activations = nodes
    builder.node, builder.output = algebra.plainest(node), nodes[-1].outputs[0]
    builder.activation = activations[0] if activations else None
    rule = _rules(builder.backend).get(builder.node.op)
    is_odd = bool(odd_moves.sources(builder.graph, node))
    rule = (
        odd_moves.lower if is_odd else odd_moves.adaptive_pool if "adaptive" in node.attrs else rule
    )
    if rule is None or len(activations) > 1:
        raise UnsupportedError(f"mpplanner writes no {builder.backend.title} operator for it")
    if not all(map(ops.is_described, nodes[is_odd:])):
        advice = resize.ADVICE if node.op in resize.RULES else ""
        raise UnsupportedError(f"there is no operator for this variant of it{advice}")
    by_float = _by_float(builder, rule)
    first = len(builder.operators)
    with contextlib.nullcontext() if by_float else _at_one_width(builder):
        (by_float or rule)(builder)
        if builder.activation is not None:
            broadcasting.clamp_output(builder, builder.activation)
    for at, operator in enumerate(builder.operators[first:], first):
        if activations and getattr(operator.op, "bounds", None):
            builder.operators[at] = replace(operator, fused=activations[0])


def _by_float(builder: GraphLowering, rule: Rule) -> Rule | None:
    """The node's rule, if it goes by float or moves what is not quantized. Any widths then mix."""
    node, graph = builder.node, builder.graph
    unscaled = [
        x for x in (*graph.variable_inputs(node), builder.output) if x not in builder.ranges
    ]
    if (
        node.op in {*in_float.RULES, *normalization.RULES, *indexing.RULES}
        or "adaptive" in node.attrs
    ):
        return rule
    if rule is odd_moves.lower or node.op in ("embedding", "gather"):
        if builder.output not in builder.ranges:
            return rule
        unscaled = [name for name in unscaled if graph.tensors[name].is_real]
    if not unscaled:
        is_float = rule is broadcasting.binary and not broadcasting.is_integer(builder)
        return in_float.arithmetic if is_float else None
    if node.op in in_float.MOVING and unscaled[-1] == builder.output:
        return partial(in_float.moved, rule)
    if node.op in in_float.UNSCALED_RULES:
        return in_float.UNSCALED_RULES[node.op]
    if unscaled[-1] == builder.output:
        raise UnsupportedError("its output is not quantized")
    raise UnsupportedError(f"its input {unscaled[0]!r} is not a quantized activation")


@contextlib.contextmanager
def _at_one_width(builder: GraphLowering) -> Iterator[None]:
    """A fusion with any 16-bit operand runs at 16 bits, with conversions around it for the rest."""
    inputs = [x for x in builder.graph.variable_inputs(builder.node) if x in builder.ranges]
    builder.widened_by = next(
        (x for x in (*inputs, builder.output) if x in builder.variant.wide), ""
    )
    narrow = {
        x: builder.view(x) for x in inputs if builder.widened_by and x not in builder.variant.wide
    }
    is_narrowed = builder.widened_by and builder.output not in builder.variant.wide
    builder.views |= {name: builder.widened(name) for name in narrow}
    try:
        yield
    finally:
        builder.views |= narrow
        builder.widened_by = ""
    if is_narrowed:
        view = builder.views[builder.output]
        builder.views[builder.output] = replace(view, buffer=builder.apply(Quantize(), view.buffer))


def _input_axes(graph: Graph, name: str) -> Axes:
    """Channels go last if the input reaches a window with its axes as they are."""
    rank, seen, waiting = len(graph.tensors[name].shape), {name}, [name]
    while waiting:
        for node in graph.consumers[waiting.pop()]:
            if node.op in _CHANNELS_FIRST:
                return channels_last(rank)
            same_rank = {n for n in node.outputs if len(graph.tensors[n].shape) == rank}
            if node.op not in _OTHER_AXES:
                waiting += same_rank - seen
                seen |= same_rank
    return natural(rank)


def _state(builder: GraphLowering, name: str, buffer: str, axes: Axes) -> CarriedState[Operand]:
    """The tensor `name`, laid out as the state that it becomes."""
    state, shape = builder.graph.states[name], builder.operands[buffer].shape
    declared = builder.view(state).shape
    made = builder.held(builder.view(name).reshaped(declared), axes)
    if state not in builder.variant.initialized:
        return CarriedState(buffer, made)

    def arrange(values: np.ndarray) -> np.ndarray:
        return values.reshape(declared).transpose(held_axes(axes)).reshape(shape)

    return CarriedState(buffer, made, Constant(shape, state, arrange, buffer, shares_scale=True))


def _output(builder: GraphLowering, name: str) -> Port:
    """A picture that the last operator leaves as NHWC stays so; all else has the model's order."""
    view = builder.view(name)
    axes, operand = channels_last(len(view.shape)), builder.operands[view.buffer]
    assert isinstance(operand, Activation)
    is_picture = view.lies_as(axes) and arranged(view.shape, axes) == operand.shape
    if not is_picture or (view.is_contiguous and view.shape == operand.shape):
        axes = natural(len(view.shape))
    held = builder.held(view, axes)
    return Port(
        name, held if builder.graph.tensors[name].is_real else builder.as_indices(held), axes
    )
