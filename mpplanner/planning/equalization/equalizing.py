"""Evening out channels that must share one scale.

A channel that is multiplied by f where it is written, and divided by f where it is read, leaves the
model as it was (Nagel et al. 2019; Xiao et al. 2023). Small channels then no longer drown in a
scale that was made for the large ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from mpplanner.device.deployment import BACKENDS
from mpplanner.graph.model import Node
from mpplanner.hardware.choices import Candidates, WeightChoice, Widths
from mpplanner.planning.context import SearchContext
from mpplanner.planning.equalization.balancing import Noise, balanced
from mpplanner.planning.equalization.noises import Noises
from mpplanner.planning.equalization.regions import FIXED, Regions, find_regions
from mpplanner.planning.solver.formulation import Domain
from mpplanner.simulation.chunks import first_chunks
from mpplanner.simulation.gains import with_gains
from mpplanner.simulation.program import Program, Values

_GLANCED, _PROBED, _SURVEYED = 4, 8, 32  # samples: for a first look, for gradients, for ranges
_NARROW_BITS = 4
_STEPS_PER_OCTAVE = 16  # factors are rounded, so that another order of sums seldom moves one
_LEAST_SAVED, _LEAST_SHARE_SAVED = (
    1e-5,
    0.2,
)  # by a region, of the loss in the grids that it touches
_CLEAR_SHARE_SAVED = 0.9  # between dense convolutions, smaller predicted gains do not come true
_DOUBT = 2.0  # a rough loss counts as saved only as far as it falls more than this many times
_GATE_PRICE = 2e-4  # the loss that a gate must save, to be worth its bytes and time
_NEGLIGIBLE, _TOLERANCE = 1e-12, 1e-3


def equalized(context: SearchContext, domain: Domain | None = None) -> SearchContext:
    """The context with other constants, and perhaps gains, which compute the same outputs.

    `domain` has the widths that the budget opens; by default, all.
    """
    candidates, graph = context.candidates, context.program.graph
    kept = {*graph.leaving, *(head.tensor for head in context.heads)}
    kept |= {name for name, tensor in graph.tensors.items() if tensor.stored}
    regions, gates = _regions_and_gates(context, kept)
    factors = _Selection(context, regions, gates, _likely_widths(candidates, domain)).factors()
    factors = context.group.gather(factors)[0]
    if (factors == 1).all():
        return context
    program, gains = rescaled(context.program, regions, gates, factors)
    is_same = context.group.gather(_is_same(context, program))[0]
    return replace(context, program=program, gains=gains) if is_same else context


def _regions_and_gates(context: SearchContext, kept: Collection[str]) -> tuple[Regions, list[Node]]:
    """A gate has its factors along one axis. Any that would run along another stop there."""
    gates = list(_gates(context.candidates))
    while True:
        names = {node.name for node, _ in gates}
        regions = find_regions(context.program, context.candidates.choice_of, names, kept)
        reached = [(x, axis, regions.labels.get(x.inputs[0])) for x, axis in gates]
        gates = [(x, axis) for x, axis, y in reached if y is None or y.size == y.shape[axis]]
        if len(gates) == len(names):
            return regions, [node for node, _, labels in reached if labels is not None]


def _gates(candidates: Candidates) -> Iterator[tuple[Node, int]]:
    """The functions that the device can compute as a value times a gate, each with its axis."""
    graph, backend = candidates.graph, BACKENDS.get(candidates.tpc.runtime.export)
    for node, *fused in (fusion.nodes for fusion in candidates.fusions):
        if backend and not fused and (axis := backend.gate_axis(graph, node)) is not None:
            data, result = node.inputs[0], node.outputs[0]
            is_inner = data not in graph.entering and result not in graph.leaving
            is_alone = len(graph.consumers[data]) == 1 and data in candidates.choice_of
            if is_inner and is_alone and 2 <= len(graph.tensors[data].shape) <= 4:
                yield node, axis


def _likely_widths(candidates: Candidates, domain: Domain | None) -> Widths:
    """Kernels that may narrow are counted as narrow, so that no factor adds much to their noise."""
    widths = dict(candidates.base_widths)
    for choice in candidates.weights:
        narrowest = min(domain[choice.name] if domain else choice.bits)
        widths[choice.name] = min(choice.base, max(narrowest, _NARROW_BITS))
    return widths


class _Selection:
    """Which regions get factors, and what those are."""

    def __init__(
        self, context: SearchContext, regions: Regions, gates: list[Node], widths: Widths
    ) -> None:
        self._job, self._regions = context, regions
        self._noises = Noises(context, regions, widths)
        self._gates = {node.name: regions.of(regions.labels[node.inputs[0]]) for node in gates}
        self._factors = np.ones(len(regions.region))
        # Regions with more to them than dense convolutions that have a scale for each channel.
        self._special = set[int]().union(*self._gates.values())
        for scaler in regions.scalers:
            choice = context.candidates.choice_of.get(scaler.kernel)
            has_scales = isinstance(choice, WeightChoice) and choice.out_axis is not None
            if scaler.node.op != "conv" or scaler.groups > 1 or not has_scales:
                self._special |= regions.of(scaler.reads, scaler.writes)

    def factors(self) -> np.ndarray:
        """Most plain networks gain nothing, which the first few samples show."""
        regions, noises, ones = self._regions, self._noises, np.ones_like(self._factors)
        if not noises.matter:
            return ones
        chosen = set(regions.region) - {FIXED}
        for count in (_GLANCED, _PROBED):
            noises.survey.probe(count)
            if not (chosen := set(self._paying(noises.found(), chosen))):
                return ones
        carriers = {name for name, x in regions.labels.items() if regions.of(x) & chosen}
        noises.survey.extend(_SURVEYED, carriers)
        every = noises.found()
        self._balance(every, self._afforded(self._paying(every, chosen)))
        return 2 ** (np.round(np.log2(self._factors) * _STEPS_PER_OCTAVE) / _STEPS_PER_OCTAVE)

    def _balance(self, noises: list[Noise], chosen: Collection[int]) -> None:
        regions, ceilings = self._regions, self._noises.ceilings()
        has_room = np.minimum(ceilings, ceilings[regions.inverse]) > 1
        is_free = np.isin(regions.region, list(chosen)) & has_room
        moved = [x for x in noises if is_free[x.writes].any() or is_free[x.reads].any()]
        moved = [x for x in moved if np.isfinite(x.loss(self._factors))]
        ceilings = np.where(is_free, ceilings, 1)
        self._factors = balanced(moved, regions.inverse, self._factors, ceilings)

    def _paying(self, noises: list[Noise], chosen: Collection[int]) -> dict[int, float]:
        """The loss that each region saves, for those that save enough."""
        self._balance(noises, chosen)
        touched: dict[int, list[Noise]] = defaultdict(list)
        for noise in noises:
            for region in self._regions.of(noise.writes, noise.reads).intersection(chosen):
                touched[region].append(noise)
        savings = {}
        for region, own in touched.items():
            without = np.where(self._regions.region == region, 1, self._factors)
            before, after = (np.array([x.loss(f) for x in own]) for f in (without, self._factors))
            doubted = np.minimum(before, after * [_DOUBT if x.is_rough else 1 for x in own])
            saved = (before - np.maximum(after, doubted)).sum()
            price = _LEAST_SAVED + _GATE_PRICE * len(self._gates_of({region}))
            share = _LEAST_SHARE_SAVED if region in self._special else _CLEAR_SHARE_SAVED
            if saved > max(share * before.sum(), price):
                savings[region] = saved
        return savings

    def _gates_of(self, regions: Collection[int]) -> frozenset[str]:
        return frozenset(x for x, carried in self._gates.items() if not carried.isdisjoint(regions))

    def _afforded(self, savings: Mapping[int, float]) -> set[int]:
        """Regions with gates are taken as far as the limits allow, those that save most first."""
        ranked = sorted((x for x in savings if self._gates_of({x})), key=lambda x: -savings[x])
        taken, waiting = set(savings) - set(ranked), [ranked]
        while waiting and (some := waiting.pop()):
            if self._job.affords(self._gates_of(taken.union(some))):
                taken.update(some)
            elif len(some) > 1:
                waiting += [some[len(some) // 2 :], some[: len(some) // 2]]
        return taken


def rescaled(
    program: Program, regions: Regions, gates: Sequence[Node], factors: np.ndarray
) -> tuple[Program, Values]:
    """The program whose channels carry their labels' factors, and its gains."""
    carried = ((x.name, factors[regions.labels.get(x.inputs[0], FIXED)]) for x in gates)
    gains = {name: torch.tensor(x).float() for name, x in carried if (x != 1).any()}
    constants = dict(_changed_constants(program, regions, factors))
    return with_gains(program.with_constants(constants), gains), gains


def _changed_constants(
    program: Program, regions: Regions, factors: np.ndarray
) -> Iterator[tuple[str, torch.Tensor]]:
    for scaler in regions.scalers:
        old = program.constants[scaler.kernel]
        writes, reads = (torch.tensor(factors[x]).to(old) for x in (scaler.writes, scaler.reads))
        if (writes != 1).any() or (reads != 1).any():
            new = scaler.blocks(old) * writes.view(scaler.groups, -1, 1, 1)
            new /= reads.view(scaler.groups, 1, -1, 1)
            # A dead channel's scale, made for what is left of its weights, could not hold its bias.
            sizes = new.abs()
            new.masked_fill_(sizes < _NEGLIGIBLE * sizes.max(), 0)
            yield scaler.kernel, scaler.unblocked(new, old)
        if scaler.bias and (writes != 1).any():
            bias = program.constants[scaler.bias]
            yield scaler.bias, bias * writes.view_as(bias)


def _is_same(context: SearchContext, program: Program) -> bool:
    """False where an op mixes channels after all, or values overflow."""
    stacks = next(first_chunks(program, context.samples.calibration, 1))
    wanted = [head.tensor for head in context.heads]
    old, new = (each.run(stacks, wanted=wanted) for each in (context.program, program))
    return all((new[x] - old[x]).norm() <= _TOLERANCE * old[x].norm() for x in wanted)
