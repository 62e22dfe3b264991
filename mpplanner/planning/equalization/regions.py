"""Where channels can carry factors that leave the model's outputs as they were.

Each channel that a layer or a norm writes gets a label, which stands for its factor. Labels follow
the values through the graph. An add ties two of them together, a layer divides them out, and an op
that would feel a factor ties it to `FIXED`, whose factor is 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node
from mpplanner.simulation.program import Program, run_step
from mpplanner.simulation.quant.layers import find_layer

Labels = np.ndarray  # integers that broadcast against a tensor
Shape = tuple[int, ...]

FIXED = 0


@dataclass(frozen=True, eq=False)
class Scaler:
    """A node whose kernel or gain can divide its input's channels and multiply its output's."""

    node: Node
    data: str
    kernel: str
    bias: str | None
    axis: int  # of the channels in the data and the result, counted from the end
    groups: int
    is_transposed: bool  # the kernel has its inputs first
    reads: Labels  # one for each input channel
    writes: Labels  # and for each output channel

    @property
    def inputs(self) -> int:
        """How many channels each output reads."""
        return len(self.reads) // self.groups

    def blocks(self, kernel: torch.Tensor) -> torch.Tensor:
        """The kernel as (groups, outputs, inputs, taps)."""
        kernel = kernel.transpose(0, 1) if self.is_transposed else kernel
        return kernel.reshape(self.groups, len(self.writes) // self.groups, self.inputs, -1)

    def unblocked(self, blocks: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        result = torch.empty_like(like)
        ordered = result.transpose(0, 1) if self.is_transposed else result
        ordered.copy_(blocks.reshape(ordered.shape))
        return result


@dataclass(frozen=True, eq=False)
class Regions:
    """Labels run from 0 to `len(self.region)`. A region's labels are kept or dropped together."""

    labels: Mapping[str, Labels]  # of each activation that can carry factors
    scalers: tuple[Scaler, ...]
    inverse: np.ndarray  # for each label, the one whose factor is its reciprocal
    region: np.ndarray  # for each label; FIXED for one whose factor must be 1

    def of(self, *labels: Labels) -> set[int]:
        return {int(x) for each in labels for x in np.unique(self.region[each])} - {FIXED}


def find_regions(
    program: Program, kernels: Collection[str], gates: Collection[str], kept: Collection[str]
) -> Regions:
    """Layers count if their kernel is among `kernels`. Factors pass through the nodes in `gates`,
    and never reach the tensors in `kept`."""
    walk = _Walk(program, kernels)
    for node in program.graph.nodes:
        given = [walk.labels[name] for name in node.inputs if name in walk.labels]
        rule = _same if node.name in gates else _RULES.get(node.op)
        made = walk.through_scaler(node) or (rule(walk, node) if rule and given else None)
        if made is None:
            walk.fix(*given)
        else:
            walk.labels.update(zip(node.outputs, made, strict=True))
    walk.fix(*(x for name, x in walk.labels.items() if name in kept))
    return walk.regions()


def along(axis: int, length: int, rank: int) -> Shape:
    """The shape of a vector that runs along one axis."""
    return tuple(length if index == axis % rank else 1 for index in range(rank))


class _Walk:
    """Labels are even, and each one's inverse is the next odd number."""

    def __init__(self, program: Program, kernels: Collection[str]) -> None:
        self.program, self.graph, self._kernels = program, program.graph, kernels
        self.steps = {step.node: step for step in program.steps}
        self.labels: dict[str, Labels] = {}
        self._scalers: list[Scaler] = []
        self._ties = [np.array([[FIXED], [FIXED ^ 1]])]
        self._count = 2

    def shape(self, name: str) -> Shape:
        return self.graph.tensors[name].shape

    def fresh(self, count: int) -> Labels:
        self._count += 2 * count
        return np.arange(self._count - 2 * count, self._count, 2)

    def tie(self, first: Labels, second: Labels) -> None:
        self._ties.append(np.stack(np.broadcast_arrays(first, second)).reshape(2, -1))

    def fix(self, *labels: Labels) -> None:
        for each in labels:
            self.tie(each, np.array(FIXED))

    def through_scaler(self, node: Node) -> list[Labels] | None:
        scaler = _layer(self.graph, node, self._kernels) or _gain(self.graph, node)
        if scaler is None:
            return None
        if (given := self.labels.get(scaler.data)) is not None:
            if node.op in ops.NORMS or given.size != given.shape[scaler.axis]:
                self.fix(given)
            else:
                scaler = replace(scaler, reads=np.broadcast_to(given.ravel(), scaler.reads.shape))
        if scaler.bias or not node.input(2):
            scaler = replace(scaler, writes=self.fresh(len(scaler.writes)))
        self._scalers.append(scaler)
        rank = len(self.shape(node.outputs[0]))
        return [scaler.writes.reshape(along(scaler.axis, -1, rank))]

    def regions(self) -> Regions:
        ties = np.concatenate(self._ties, 1)
        roots = _roots(self._count, np.concatenate([ties, ties ^ 1], 1))
        members, label = np.unique(roots, return_inverse=True)
        inverse = label[members ^ 1]
        scalers = [replace(x, reads=label[x.reads], writes=label[x.writes]) for x in self._scalers]
        written = (x.writes[x.writes != FIXED] for x in scalers)
        kin = [np.stack([np.arange(len(members)), inverse])]
        kin += [np.stack([each[1:], each[:-1]]) for each in written]
        labels = {name: label[x] for name, x in self.labels.items() if label[x].any()}
        return Regions(labels, tuple(scalers), inverse, _roots(len(members), np.hstack(kin)))


def _roots(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each number, the least one that a chain of pairs joins it to."""
    roots = np.arange(count)
    while ((ends := roots[pairs])[0] != ends[1]).any():
        np.minimum.at(roots, ends.max(0), ends.min(0))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots


def _is_own(graph: Graph, name: str) -> bool:
    """Whether a constant can be changed for one node's sake."""
    is_private = graph.is_constant(name) and len(graph.consumers[name]) == 1
    return is_private and name not in graph.leaving and not graph.tensors[name].stored


def _layer(graph: Graph, node: Node, kernels: Collection[str]) -> Scaler | None:
    data, kernel, bias = map(node.input, range(3))
    if node.op not in ops.LAYERS or kernel not in kernels or not _is_own(graph, kernel):
        return None
    axis, groups = 1 - len(graph.tensors[kernel].shape), node.attrs.get("groups", 1)
    is_plain = find_layer(graph, kernel) is not None
    if not is_plain and (node.op != "conv_transpose" or groups > 1 or graph.is_constant(data)):
        return None
    reads, writes = (np.full(graph.tensors[x].shape[axis], FIXED) for x in (data, node.outputs[0]))
    owns_bias = _is_own(graph, bias) and graph.tensors[bias].elements == len(writes)
    is_transposed = bool(ops.weights(graph, node)[0].out_axis)
    own_bias = bias if owns_bias else None
    return Scaler(node, data, kernel, own_bias, axis, groups, is_transposed, reads, writes)


def _gain(graph: Graph, node: Node) -> Scaler | None:
    """A norm with its gain and bias, or a product with one number for each channel."""
    constants = [name for name in node.inputs if graph.is_constant(name)]
    data = graph.variable_inputs(node)
    if node.op not in ops.WITH_GAIN or len(data) != 1 or len(node.outputs) != 1:
        return None
    if node.attrs.get("variant"):  # its gain may do more than multiply
        return None
    if len(constants) not in (1, 2) or not all(_is_own(graph, name) for name in constants):
        return None
    shape, gain = graph.tensors[data[0]].shape, graph.tensors[constants[0]].shape
    channels = math.prod(gain)
    if channels < 2 or channels not in gain or shape != graph.tensors[node.outputs[0]].shape:
        return None
    is_broadcast = len(gain) > 1 or node.op in ops.TOKEN_NORMS or node.op == "mul"
    axis = gain.index(channels) - len(gain) if is_broadcast else 1 - len(shape)
    if shape[axis] != channels or graph.tensors[constants[-1]].shape != gain:
        return None
    kernel, bias = (*constants, None)[:2]
    assert kernel is not None
    fixed = np.full(channels, FIXED)
    return Scaler(node, data[0], kernel, bias, axis, channels, False, fixed, fixed)


# A rule gives the labels of a node's outputs, or None if its inputs must carry no factors.
Made = Sequence[Labels] | None


def _same(walk: _Walk, node: Node) -> Made:
    data, *others = node.inputs
    is_alone = data in walk.labels and walk.labels.keys().isdisjoint(others)
    return [walk.labels[data]] if is_alone and len(node.outputs) == 1 else None


def _spatial(walk: _Walk, node: Node) -> Made:
    """Pools and resizing mix positions, and no channels."""
    if not (made := _same(walk, node)):
        return None
    before, after = walk.shape(node.inputs[0]), walk.shape(node.outputs[0])
    kept = len(before) - len(node.attrs["kernel"]) if "kernel" in node.attrs else 2
    return made if before[:kept] == after[:kept] and math.prod(made[0].shape[kept:]) == 1 else None


def _reduced(walk: _Walk, node: Node) -> Made:
    if not (made := _same(walk, node)) or "axes" not in node.attrs:
        return None
    (labels,), axes = made, node.attrs["axes"]
    if any(labels.shape[axis] > 1 for axis in axes):
        return None
    return [labels if labels.ndim == len(walk.shape(node.outputs[0])) else labels.squeeze(axes)]


def _padded(walk: _Walk, node: Node) -> Made:
    """Zeros take any factor, so a channel of them has a label of its own."""
    if "pads" not in node.attrs:
        return _moved(walk, node)
    if not (made := _same(walk, node)) or node.attrs["value"] or min(node.attrs["pads"]) < 0:
        return None
    sides = np.reshape(node.attrs["pads"], (2, -1)).T * (np.array(made[0].shape) > 1)[:, None]
    labels = np.pad(made[0], sides, constant_values=-1)
    labels[labels < 0] = walk.fresh(int((labels < 0).sum()))
    return [labels]


def _moved(walk: _Walk, node: Node) -> Made:
    """The op itself shows where it puts each label. One that picks the largest of unlike labels
    picks another when their signs are turned."""
    step, program = walk.steps[node.name], walk.program
    real = [name for name in node.inputs if name and walk.graph.tensors[name].is_real]
    if not program.constants.keys() >= set(step.inputs) - set(real):
        return None
    if not all(walk.graph.tensors[name].is_real for name in node.outputs):
        return None
    stacks = {}
    for name in real:
        labels = torch.tensor(walk.labels.get(name, np.array(FIXED)), device=program.device)
        stacks[name] = labels.float().expand(1, *walk.shape(name)).contiguous()
    results = run_step(step, stacks, program.constants)
    if node.op not in ops.REARRANGING:
        turned = run_step(step, {name: -x for name, x in stacks.items()}, program.constants)
        if not all(torch.equal(x, -y) for x, y in zip(results, turned, strict=True)):
            return None
    return [_collapsed(result[0]).long().cpu().numpy() for result in results]


def _collapsed(labels: torch.Tensor) -> torch.Tensor:
    for axis in (axis for axis, size in enumerate(labels.shape) if size > 1):
        if torch.equal(labels, labels.narrow(axis, 0, 1).expand_as(labels)):
            labels = labels.narrow(axis, 0, 1)
    return labels


def _broadcast(walk: _Walk, node: Node, labels: Labels) -> Made:
    rank = len(walk.shape(node.outputs[0]))
    return [labels.reshape((1,) * (rank - labels.ndim) + labels.shape)]


def _joined(walk: _Walk, node: Node) -> Made:
    """Values that are added or compared must carry the same factors."""
    if len(node.inputs) < 2 or not walk.labels.keys() >= set(node.inputs):
        return None
    first, *others = (walk.labels[name] for name in node.inputs)
    for other in others:
        walk.tie(first, other)
    return _broadcast(walk, node, first)


def _multiplied(walk: _Walk, node: Node) -> Made:
    """A product carries one operand's factors: not those of a gate, if it can be told."""

    def is_value(name: str) -> tuple[int, bool]:
        return walk.graph.tensors[name].elements, walk.graph.producers[name].op in ops.LAYERS

    carrying = (name for name in node.inputs if name in walk.labels)
    value, *gates = sorted(carrying, key=is_value, reverse=True)
    walk.fix(*(walk.labels[name] for name in gates))
    return _broadcast(walk, node, walk.labels[value])


def _divided(walk: _Walk, node: Node) -> Made:
    made = None if node.attrs.get("reversed") or node.attrs.get("variant") else _same(walk, node)
    return made and _broadcast(walk, node, made[0])


def _contracted(walk: _Walk, node: Node) -> Made:
    """Attention's values keep their factors, and those of queries and keys cancel."""
    if len(node.inputs) != 2 or min(len(walk.shape(name)) for name in node.inputs) < 2:
        return None
    left, right = (walk.labels.get(name) for name in node.inputs)
    if left is None and right is not None and right.shape[-2] == 1:
        return _broadcast(walk, node, right)
    if right is None and left is not None and left.shape[-1] == 1:
        return _broadcast(walk, node, left)
    if left is None or right is None or left.shape[-2] > 1 or right.shape[-1] > 1:
        return None
    walk.tie(left, right.swapaxes(-1, -2) ^ 1)
    return _broadcast(walk, node, np.array(FIXED))


_RULES: Mapping[str, Callable[[_Walk, Node], Made]] = {
    **{name: _moved for name, op in ops.OPS.items() if op.selects},
    **dict.fromkeys(ops.PASSING_GAIN, _same),
    **dict.fromkeys(("max_pool", "avg_pool", "resize"), _spatial),
    **dict.fromkeys(("mean", "sum"), _reduced),
    **dict.fromkeys(("add", "sub", "maximum", "minimum"), _joined),
    "pad": _padded,
    "mul": _multiplied,
    "div": _divided,
    "matmul": _contracted,
}
