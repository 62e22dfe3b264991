"""Each activation's grids, from its histogram and from what becomes of its values downstream."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch

from mpplanner.graph import ops
from mpplanner.graph.intervals import (
    Interval,
    hull,
    last_stretch,
    live_intervals,
    possible_intervals,
)
from mpplanner.graph.model import Node
from mpplanner.hardware.choices import ActivationChoice
from mpplanner.planning.context import SearchContext
from mpplanner.planning.scoring.faults import reconstructed
from mpplanner.simulation.program import Program
from mpplanner.simulation.quant.grid import Grid
from mpplanner.simulation.quant.histogram import (
    WIDE_BITS,
    Histogram,
    fit_grid,
    has_outliers,
    other_ranges,
)

_WIDE_TAILS, _WIDE_OUTPUT_SPARE = 1.5, 1.3
# Room for values beyond those that calibration saw, as a share of the way from the mean to those.
_OUTPUT_ROOM, _PEAK_ROOM, _ALARM_ROOM = 0.1, 0.25, 0.5
_ROOM_FOR_FEW, _ENOUGH_VALUES = 0.2, 512
_CLIPPED = 1.15  # the whole range, over one that is worth trying it beside
_PEAK = 10.0  # standard deviations from the mean
_SOFTMAX_DEPTH = 12.0  # below the largest score of a row; a lower one gets no attention


class Ranges:
    def __init__(self, context: SearchContext) -> None:
        graph, constants = context.program.graph, context.program.constants
        gains = {node: _extent(factors) for node, factors in context.gains.items()}
        self._live = live_intervals(graph, gains)
        self._live_within = partial(live_intervals, graph, gains, _WIDE_TAILS)
        self._wide_live = self._live_within()
        self._possible = possible_intervals(graph, gains, lambda name: _extent(constants[name]))
        self._half_up = context.candidates.tpc.rounding == "half_up"
        # The largest scores are rare, so least squares would clip them; but they are the answer.
        self._answers = {x for h in context.heads if h.class_axis for x in (h.tensor, h.shown)}
        values = [
            head.tensor for head in context.heads if head.class_axis is None or head.has_peaks
        ]
        self._near_outputs = {*values, *(x for n in last_stretch(graph, values) for x in n.inputs)}
        self._attention = dict(_attention_scores(context.program))
        self._outputs = set(graph.outputs)
        self._has_peaks = any(head.has_peaks for head in context.heads)
        self._room = _PEAK_ROOM if self._has_peaks else _OUTPUT_ROOM
        if any(reconstructed(graph)):  # whatever is clipped on the way is a false alarm
            self._near_outputs, self._room = set(graph.tensors), _ALARM_ROOM

    def learn(self, choices: Iterable[ActivationChoice], seen: Mapping[str, Histogram]) -> None:
        """How far the terms of a recurrent layer's sums go, each of which bounds the other."""
        reach = {
            name: Interval(2 * min(0, seen[x.name].low), 2 * max(0, seen[x.name].high))
            for x in choices
            for name in x.tensors * x.accumulates
        }
        self._wide_live = self._live_within(reach) if reach else self._wide_live

    def counted(self, name: str, stack: torch.Tensor) -> torch.Tensor:
        """The values, with those that are all the same to their readers moved to the edge."""
        if math.isfinite(depth := self._attention.get(name, math.inf)):
            return stack.maximum(stack.amax(-1, keepdim=True) - depth)
        live = self._live.get(name, Interval())
        return stack if live == Interval() else stack.clamp(*live)

    def grids(self, choice: ActivationChoice, histogram: Histogram, bits: int) -> list[Grid]:
        """The grid to use, then those that may replace it if they score clearly better."""
        spec = choice.spec.at(bits)

        def fitted(span: Interval, may_clip: bool = False) -> Grid:
            span = self._with_dead_step(choice, span, bits)
            return replace(fit_grid(histogram, spec, bits, span, may_clip), half_up=self._half_up)

        seen = Interval(histogram.low, histogram.high)
        if bits >= WIDE_BITS or spec.fixed_range:
            # Wide grids can spare a bit for values beyond those that calibration saw.
            # An output is wide for the sake of its small parts, so it spares less.
            is_output = not self._has_peaks and not self._outputs.isdisjoint(choice.tensors)
            spare = _WIDE_OUTPUT_SPARE if is_output else 2
            span = seen.times(Interval(spare, spare))
            return [fitted(self._bounded(choice, span, self._wide_live))]
        mean, deviation = histogram.moments()
        has_peaks = self._has_peaks and max(abs(x - mean) for x in seen) > _PEAK * deviation
        # The extremes of a few values are soon exceeded.
        doubt = _ROOM_FOR_FEW * math.log(_ENOUGH_VALUES / max(histogram.size, 1))
        room = max(self._room, doubt)
        roomy = Interval(*(end and end + room * (end - mean) for end in seen))
        whole = fitted(self._bounded(choice, roomy, self._live))
        if not self._near_outputs.isdisjoint(choice.tensors) and (self._has_peaks or bits >= 8):
            return [whole]
        if doubt > _OUTPUT_ROOM and bits >= 8:
            return [whole]
        usual = fitted(seen, self._answers.isdisjoint(choice.tensors))
        if bits >= 8 and self._attention.keys() & choice.tensors:
            # A row whose top is clipped loses its order, and a few pictures have many such rows.
            bottom = float((usual.lowest - usual.zero_point) * usual.scale)
            return [fitted(Interval(max(bottom, seen.low), roomy.high))]
        others = [usual, *other_ranges(usual, spec)]
        if has_peaks and bits >= 8:
            return [whole, *others]
        # A few large values can matter more than their size says, as in a transformer's residuals.
        # Real outliers are left to widening, since no range of 8 bits serves them.
        unclipped = fitted(seen)
        is_clipped = bits >= 8 and float(unclipped.scale) > _CLIPPED * float(usual.scale)
        return [*others, unclipped] if is_clipped and not has_outliers(histogram) else others

    def _bounded(
        self, choice: ActivationChoice, span: Interval, live: dict[str, Interval]
    ) -> Interval:
        names = choice.rounded or choice.tensors
        limits = hull(self._possible[name].clipped_to(live[name]) for name in names)
        return span.clipped_to(hull([limits, Interval(0, 0)]))

    def _with_dead_step(self, choice: ActivationChoice, span: Interval, bits: int) -> Interval:
        """Rounding the zero point moves a grid's ends, which must stay in the dead zone."""
        live, step = hull(self._live[x] for x in choice.rounded), (span.high - span.low) / 2**bits
        return Interval(
            span.low - step / 2 * (span.low <= live.low < 0),
            span.high + step / 2 * (span.high >= live.high > 0),
        )


def _attention_scores(program: Program) -> Iterator[tuple[str, float]]:
    """The tensors from a product to its softmax, each with how far below the top of a row a value
    still counts. Before a mask that is not known, since the top may be masked out."""
    graph = program.graph

    def back(name: str, depth: float) -> list[tuple[str, float]]:
        node = graph.producers.get(name)
        if node is None or len(graph.consumers[name]) > 1 or name in graph.outputs:
            return []
        if node.op in ("matmul", "einsum"):
            return [(name, depth)]
        if node.op not in ops.ADJUSTING_ATTENTION:
            return []
        before = depth / factor if (factor := _factor(program, node)) > 0 else math.inf
        found = [x for source in graph.variable_inputs(node) for x in back(source, before)]
        return [(name, depth), *found] if found else []

    for node in (node for node in graph.nodes if node.op == "softmax"):
        rank = len(graph.tensors[node.inputs[0]].shape)
        is_last = node.attrs.get("axis", -1) % rank == rank - 1
        yield from back(node.inputs[0], _SOFTMAX_DEPTH if is_last else math.inf)


def _factor(program: Program, node: Node) -> float:
    """What the node multiplies by; 0 if it does anything else."""
    if node.op == "where":
        mask = program.constants.get(node.inputs[0])
        return float(mask is not None and bool(mask.all()))
    scalar = float(node.attrs.get("scalar") or 0)
    if not scalar or node.op not in ("mul", "div") or node.attrs.get("reversed"):
        return 0.0
    return scalar if node.op == "mul" else 1 / scalar


def _extent(values: torch.Tensor) -> Interval:
    if not values.numel():
        return Interval()
    low, high = map(float, torch.aminmax(values.float()))
    return Interval() if math.isnan(low) else Interval(low, high)
