"""Choosing which layers of our C run row by row: the fastest way that keeps within some RAM.

The layers keep their order. Each run of them that can be a stretch has a load and a cost in time,
so the best way to divide the order is a shortest path.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

from mpplanner.device.c.calls import RowCall
from mpplanner.device.c.program_calls import calls_of
from mpplanner.device.c.rows import Reach, RowStage, RowTrace, Stretch, trace_of
from mpplanner.graph.packaged import ConvertedGraph
from mpplanner.hardware.choices import Widths
from mpplanner.hardware.device import Speed
from mpplanner.resources import dataflow
from mpplanner.resources.c_costs import COverheads
from mpplanner.resources.costs import CostModel
from mpplanner.resources.roofline import time_in_c
from mpplanner.resources.usage import Ceilings, Usage

USUAL_SPEED = Speed(clock_mhz=100, core="cortex-m4")
_MOST_STAGES = 32  # which keeps the choice linear in the layers
_LEAST_COST = 1e-9  # seconds, so that no stretch is taken for nothing
_SHARES, _FEW_GAPS = (0.85, 0.7), 1.005


def can_stretch(model: CostModel) -> bool:
    return isinstance(model.overheads, COverheads)


def stretched(whole: Usage, ceilings: Ceilings) -> Usage:
    """Our C, run in the fastest way that keeps the ceilings on RAM, or else comes nearest."""
    is_asked = whole.model.candidates.tpc.runtime.stream_input
    if not whole.widths or (whole.excess(ceilings) <= 0 and not is_asked):
        return whole
    stretcher = Stretcher(whole.model, whole.widths, whole.schedule.order)
    tried = [] if is_asked else [whole]
    room = math.inf if is_asked else whole.working_memory - whole.excess(ceilings)

    def attempt(room: float, share: float = 1) -> Usage:
        tried.append(replace(whole, model=stretcher.fastest(room, share), hints=(), _amounts={}))
        return tried[-1]

    while True:
        last = attempt(room := max(room, stretcher.least))
        if (excess := last.excess(ceilings)) <= 0 or room == stretcher.least:
            break
        room = min(room, last.schedule.peak) - excess  # the stack grew, or gaps opened
    for share in _SHARES:  # gaps open where many steps come near the peak
        if last.excess(ceilings) > 0 and last.arena.size > last.schedule.peak * _FEW_GAPS:
            last = attempt(room, share)
    return min(tried, key=lambda usage: usage.excess(ceilings))


@dataclass(frozen=True)
class Span:
    """The layers from `start` up to one that is known: a single one whole, or a stretch."""

    start: int
    load: int
    seconds: float = 0
    stretch: Stretch | None = None
    in_place: tuple[str, ...] = ()  # the inputs of a concatenation that it need not copy

    @property
    def is_streamed(self) -> bool:
        return bool(self.stretch and self.stretch.streamed)


class Stretcher:
    def __init__(self, model: CostModel, widths: Widths, order: Sequence[int]) -> None:
        calls = calls_of(model.candidates)
        assert calls and isinstance(model.overheads, COverheads)
        self._model, self._calls, self._overheads = model, calls, model.overheads
        self._widths, self._order, self._flow = widths, order, model.dataflow(widths)
        self._lives = dataflow.lifetimes(self._flow, order)
        self._names = tuple(model.steps[index].name for index in order)
        stages = (calls.stage(name, model.candidates, widths) for name in self._names)
        self._stages = [x and replace(x, reads=tuple(map(self._unviewed, x.reads))) for x in stages]

    @cached_property
    def least(self) -> float:
        """The lowest peak of any division."""
        peaks = [0.0]
        for options in self.options:
            peaks.append(min((max(peaks[x.start], x.load) for x in options), default=math.inf))
        return peaks[-1]

    def fastest(self, room: float, share: float = 1) -> CostModel:
        """Of the divisions that peak no higher than `room`, which is at least `least`.

        To stay within that `share` of it, wherever a step can, comes before speed.
        """

        def total(span: Span) -> float:
            return seconds[span.start] + span.seconds + max(0, span.load - share * room)

        seconds, lasts = [0.0], list[Span | None]()
        for options in self.options:
            fitting = (x for x in options if x.load <= room)
            last = min(fitting, key=total, default=None)
            lasts.append(last)
            seconds.append(total(last) if last else math.inf)
        spans, end = list[Span](), len(lasts)
        while end and (last := lasts[end - 1]):
            spans, end = [last, *spans], last.start
        return self.divided(spans)

    def divided(self, spans: Sequence[Span]) -> CostModel:
        candidates = self._model.candidates
        assert isinstance(candidates.graph, ConvertedGraph)
        stretches = tuple(x.stretch for x in spans if x.stretch)
        in_place = {self._names[x.start]: x.in_place for x in spans if x.in_place}
        calls = replace(self._calls, stretches=stretches, order=self._names, in_place=in_place)
        candidates = replace(candidates, graph=replace(candidates.graph, compiled=calls))
        return CostModel(candidates, self._model.accounting, self._model.criterion)

    @cached_property
    def options(self) -> list[list[Span]]:
        """By their last layer. If the picture is to arrive by rows and can, it does."""
        options = [
            [Span(end, load), *self._joined(end), *self._stretches_to(end)]
            for end, load in enumerate(self._loads)
        ]
        if not any(x.is_streamed for each in options for x in each):
            return options
        return [[x for x in each if x.start or x.is_streamed] for each in options]

    def _joined(self, step: int) -> Iterator[Span]:
        """A concatenation whose inputs are written in their places. That ties the placer's hands,
        so it counts as a cost, though it saves a copy."""
        name, candidates, sizes = self._names[step], self._model.candidates, self._flow.sizes
        offsets = self._calls.part_offsets(name, candidates, self._widths)
        buffers = list(map(self._model.buffer_of, self._calls.operators[name].inputs))
        made, parts = sizes[self._flow.tasks[self._order[step]].writes[0]], dict[str, int]()
        for part, offset in offsets.items():
            buffer = self._model.buffer_of(part)
            if buffer is not None and buffers.count(buffer) == 1 and self._ends_by(buffer, step):
                is_aligned = offset % candidates.tpc.storage.activation_alignment == 0
                parts |= {part: sizes[buffer]} if is_aligned and made else {}
        if parts and not self._flow.tasks[self._order[step]].overwrites:
            yield Span(step, self._loads[step] - sum(parts.values()), _LEAST_COST, None, (*parts,))

    def _unviewed(self, reach: Reach) -> Reach:
        """A reshape that keeps the rows apart is read from the tensor that it renames."""
        buffer, shape = self._model.buffer_of(reach.tensor), self._calls.in_rows
        base = reach.tensor if buffer is None else self._model.buffers[buffer].name
        if base == reach.tensor or shape(base)[:2] != shape(reach.tensor)[:2]:
            return reach
        return replace(reach, tensor=base, view=reach.tensor)

    def _stretches_to(self, end: int) -> Iterator[Span]:
        longest = self._longest_to(end)
        if not longest:
            return
        trace, seconds, rings, whole = trace_of(longest), 0.0, dict[str, int](), 0
        made = self._flow.sizes[self._flow.tasks[self._order[end]].writes[0]]
        for count, first in enumerate(reversed(longest), 1):
            start, stages = max(0, end + 1 - count), longest[-count:]
            if first.name:
                seconds += self._slowdowns[start]
                whole = max(whole, self._loads[start])
            if count > 1:
                host, rows = trace.hosts[first.output], trace.rings[first.output]
                size = self._overheads.ring_bytes([first.output], rows, self._widths)
                rings[host] = max(rings.get(host, 0), size)
            load = self._held[start] + made + sum(rings.values())
            load += self._overheads.scratch_of(
                stages, [self._by_rows[x] for x in range(start, end + 1)]
            )
            if not first.name and (picture := self._model.buffer_of(first.output)) is not None:
                load -= self._flow.sizes[picture]
            stretch = Stretch(stages, "", whole - load, seconds)
            yield Span(start, load, seconds, stretch)
            shared, tensor = max(self._overlaps(stages, trace, end, made), default=(0, ""))
            if shared:
                stretch = replace(stretch, overwrites=tensor, saved=stretch.saved + shared)
                yield Span(start, load - shared, seconds + _LEAST_COST, stretch)

    def _longest_to(self, end: int) -> tuple[RowStage, ...]:
        """What a stage makes is read only by later ones, and in its own shape."""
        stages: list[RowStage] = []
        read: dict[int | None, set[str]] = {}
        for stage in islice(chain(self._stages[end::-1], [self._source]), _MOST_STAGES):
            if stage is None:
                break
            buffer = self._model.buffer_of(stage.output)
            is_inner = read.get(buffer) == {stage.output} and self._ends_by(buffer, end)
            if stages and (stage.accumulates or not is_inner):
                break
            stages.append(stage)
            for reach in stage.reads:
                read.setdefault(self._model.buffer_of(reach.tensor), set()).add(reach.tensor)
        return tuple(reversed(stages))

    def _overlaps(
        self, stages: Sequence[RowStage], trace: RowTrace, end: int, made: int
    ) -> Iterator[tuple[int, str]]:
        """The bytes that the output can share with each input that ends here."""
        if stages[-1].accumulates:
            return
        inner = {stage.output for stage in stages}
        given = {x.tensor: None for stage in stages for x in stage.reads if x.tensor not in inner}
        buffers = list(map(self._model.buffer_of, given))
        for tensor, buffer in zip(given, buffers, strict=True):
            if buffer is not None and buffers.count(buffer) == 1 and self._ends_by(buffer, end):
                gap = self._overheads.gap(stages, trace, tensor, self._widths)
                yield dataflow.shared_bytes(self._flow.sizes[buffer], made, gap), tensor

    def _ends_by(self, buffer: int | None, end: int) -> bool:
        return (
            buffer is not None and buffer not in self._flow.kept and self._lives.last[buffer] <= end
        )

    @cached_property
    def _source(self) -> RowStage | None:
        picture = self._calls.picture
        if not picture or not self._model.candidates.tpc.runtime.stream_input:
            return None
        return RowStage("", picture, self._calls.program.operands[picture].shape[1], ())

    @cached_property
    def _loads(self) -> list[int]:
        return dataflow.loads(self._flow, self._order)

    @cached_property
    def _held(self) -> list[int]:
        """The bytes that are alive as each step begins."""
        held, lives = [0] * len(self._order), self._lives
        for buffer, size in enumerate(self._flow.sizes):
            first = lives.first[buffer] + (buffer in self._flow.writers)
            for step in range(first, lives.last[buffer] + 1):
                held[step] += size
        return held

    @cached_property
    def _by_rows(self) -> dict[int, RowCall]:
        found = (self._calls.by_rows(x, self._model.candidates, self._widths) for x in self._names)
        return {at: call for at, call in enumerate(found) if call}

    @cached_property
    def _slowdowns(self) -> dict[int, float]:
        candidates, speed = self._model.candidates, self._model.candidates.tpc.speed
        speed, found = speed if speed and speed.core else USUAL_SPEED, {}
        for at, stage in enumerate(self._stages):
            if stage:
                whole = time_in_c(self._calls.of(stage.name, candidates, self._widths), speed)
                by_rows = time_in_c([self._by_rows[at].as_call(stage.rows)], speed)
                found[at] = max(by_rows.seconds - whole.seconds, _LEAST_COST)
        return found
