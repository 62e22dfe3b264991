"""Evening out the channels between two layers, where they must share one scale.

A channel that is multiplied by s in one layer, and divided by s in the next, leaves the model as
it was if only ops such as ReLU lie between (Nagel et al. 2019). Small channels then no longer
drown in a scale that was made for the large ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node
from mpplanner.hardware.choices import Candidates, WeightChoice
from mpplanner.quant.layers import Layer, find_layer
from mpplanner.runnable.chunks import chunks, first_chunks
from mpplanner.runnable.program import Program, Values
from mpplanner.search.job import Job

_SAMPLES, _SWEEPS = 32, 4
_LEAST_SHARE = 2.0**-10  # of the largest channel; one that is silent here may speak elsewhere
_RELU6_REACH = 3.0  # half of the ceiling, which a scaled channel must not meet on other samples
_LARGEST_BIAS = 2.0**9  # times the largest product, which is 2^15 counts at 8 bits
_NEGLIGIBLE, _TOLERANCE = 1e-12, 1e-3


@dataclass(frozen=True, eq=False)
class _Link:
    first: Layer
    between: tuple[Node, ...]
    second: Layer

    @property
    def tensors(self) -> tuple[str, ...]:
        return (self.first.uses[0].node.outputs[0], *(node.outputs[0] for node in self.between))


def equalized(job: Job) -> Job:
    """The job with other kernels and biases, which compute the same outputs."""
    links = [link for link in _links(job.candidates) if _pays(job.candidates, link)]
    # The size of compressed kernels was counted from their values, so those must stay.
    if not links or job.candidates.tpc.storage.compression != "none":
        return job
    peaks = _peaks(job, links)
    factors = {link: torch.ones_like(peaks[link.tensors[0]]) for link in links}
    for link in links * _SWEEPS:
        others = {other: each for other, each in factors.items() if other is not link}
        factors[link] = _balanced(job, link, others, peaks)
    constants = dict(job.program.constants)
    for layer in (layer for link in links for layer in (link.first, link.second)):
        old = job.program.constants[layer.weight]
        new = layer.kernel(_scaled(job.program, layer, factors))
        # A dead channel's scale, made for what is left of its weights, could not hold its bias.
        new = new.masked_fill(new.abs() < _NEGLIGIBLE * new.abs().max(), 0)
        constants[layer.weight] = torch.empty_like(old).copy_(new)
    for link in links:
        if (bias := link.first.bias) is not None:
            constants[bias] = constants[bias] * factors[link].view_as(constants[bias])
    program = replace(job.program, constants=constants)
    return replace(job, program=program) if _is_same(job, program) else job


def _links(candidates: Candidates) -> Iterator[_Link]:
    graph = candidates.graph
    found = (find_layer(graph, choice.name) for choice in candidates.weights)
    layers = {x.uses[0].node.name: x for x in found if x and len(graph.consumers[x.weight]) == 1}
    for first in layers.values():
        node, between = first.uses[0].node, list[Node]()
        if node.input(2) and first.bias is None:
            continue
        while (reader := _only_reader(graph, node)) and reader.op in ops.PASSING_GAIN:
            between.append(node := reader)
        second = layers.get(reader.name) if reader else None
        if second and len(second.shape) == len(first.shape):
            link = _Link(first, tuple(between), second)
            axis = 1 - len(first.shape)
            if len({graph.tensors[name].shape[axis] for name in link.tensors}) == 1:
                yield link


def _only_reader(graph: Graph, node: Node) -> Node | None:
    result, *others = node.outputs
    readers = graph.consumers[result]
    is_private = not others and len(readers) == 1 and result not in graph.outputs
    return readers[0] if is_private and readers[0].inputs[0] == result else None


def _has_one_scale(candidates: Candidates, layer: Layer) -> bool:
    choice = candidates.choices[layer.weight]
    return isinstance(choice, WeightChoice) and choice.out_axis is None and not choice.group_size


def _pays(candidates: Candidates, link: _Link) -> bool:
    """A dense kernel with a scale per channel can lose as much as its input gains."""
    is_depthwise = ops.is_depthwise(candidates.graph, link.second.uses[0].node)
    return is_depthwise or any(_has_one_scale(candidates, x) for x in (link.first, link.second))


def _peaks(job: Job, links: Sequence[_Link]) -> dict[str, torch.Tensor]:
    """Each channel's largest magnitude, in every tensor between the linked layers."""
    axes = {name: 1 - len(link.first.shape) for link in links for name in link.tensors}
    peaks: dict[str, torch.Tensor] = {}

    def observe(name: str, stack: torch.Tensor) -> torch.Tensor:
        if name in axes:
            others = [axis for axis in range(-stack.ndim, 0) if axis != axes[name]]
            peak = stack.abs().amax(others)
            peaks[name] = peak.maximum(peaks.get(name, peak))
        return stack

    for stacks in first_chunks(job.program, job.samples.calibration, _SAMPLES):
        job.program.run(stacks, observe=observe)
    return peaks


def _balanced(
    job: Job, link: _Link, others: Mapping[_Link, torch.Tensor], peaks: Values
) -> torch.Tensor:
    """Factors that give each channel the same share of its scale's range on both sides."""
    candidates, second = job.candidates, link.second
    made = [peaks[name] for name in link.tensors if name in candidates.choice_of]
    if _has_one_scale(candidates, link.first):
        made.append(_scaled(job.program, link.first, others).abs().amax(2).flatten())
    reading = _scaled(job.program, second, others).abs().unflatten(2, (second.taps, -1)).amax(2)
    if not _has_one_scale(candidates, second):
        reading /= reading.amax(2, keepdim=True).clamp(1e-30)
    read = _shares(reading.amax(1).flatten())
    factors = (read / torch.stack([_shares(x) for x in made or [read]]).amax(0)).sqrt()
    factors = factors.minimum(_room_for_bias(job.program, second, peaks[link.tensors[-1]].max()))
    for peak in (peaks[node.outputs[0]] for node in link.between if node.op == "relu6"):
        factors = torch.where(peak < _RELU6_REACH, factors.minimum(_RELU6_REACH / peak), 1.0)
    return factors


def _room_for_bias(program: Program, layer: Layer, peak: torch.Tensor) -> torch.Tensor:
    """What each input channel may be divided by. A smaller kernel has a finer scale, and its bias
    must still be a count of that in 32 bits."""
    if layer.bias is None:
        return peak.new_tensor(torch.inf)
    sizes = _scaled(program, layer, {}).abs().unflatten(2, (layer.taps, -1)).amax(2)
    bias = program.constants[layer.bias].view(layer.groups, -1, 1).abs()
    room = (_LARGEST_BIAS * peak * sizes / bias.clamp(1e-30)).clamp(1)
    sets_scale = sizes == sizes.amax(2, keepdim=True)
    return room.where(sets_scale, torch.inf).amin(1).flatten()


def _shares(peaks: torch.Tensor) -> torch.Tensor:
    return (peaks / peaks.max().clamp(1e-30)).clamp(_LEAST_SHARE)


def _scaled(program: Program, layer: Layer, factors: Mapping[_Link, torch.Tensor]) -> torch.Tensor:
    """The layer's kernel as (groups, outputs, columns), with the factors of its links."""
    matrix = layer.matrix(program.constants[layer.weight])
    for link, each in factors.items():
        if link.first is layer:
            matrix = matrix * each.view(layer.groups, -1, 1)
        if link.second is layer:
            matrix = matrix / each.view(layer.groups, 1, -1).repeat(1, 1, layer.taps)
    return matrix


def _is_same(job: Job, program: Program) -> bool:
    """False where an op between the layers mixes channels after all, or values overflow."""
    stacks, wanted = next(chunks(program, job.samples.calibration)), [x.tensor for x in job.heads]
    old, new = (each.run(stacks, wanted=wanted) for each in (job.program, program))
    return all((new[x] - old[x]).norm() <= _TOLERANCE * old[x].norm() for x in wanted)
