"""What a model uses at one choice of widths."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from mpplanner.device.c.program_calls import calls_of
from mpplanner.device.pruning import DroppedChannels
from mpplanner.device.tflite import stripes
from mpplanner.device.tflite.vela import VelaError
from mpplanner.hardware.choices import Widths
from mpplanner.resources import dataflow
from mpplanner.resources.arena import Allocator, Arena, place
from mpplanner.resources.compiling import Compilation, Compiler
from mpplanner.resources.costs import CostModel
from mpplanner.resources.packing import largest_first, pack
from mpplanner.resources.schedule import Schedule, schedule
from mpplanner.resources.terms import Term
from mpplanner.resources.utilization import (
    ResourceUtilization,
    RUTarget,
    from_amounts,
)

Ceilings = Mapping[RUTarget, float]  # the most that each metric may be


@dataclass(frozen=True)
class Cut:
    """All that is alive while one fused op runs, in bytes."""

    node: str
    tensors: dict[str, int]
    scratch: int
    overlap: int = 0  # what its output has in common with its inputs
    output: str = ""

    @property
    def size(self) -> int:
        return sum(self.tensors.values()) + self.scratch - self.overlap

    @property
    def parts(self) -> dict[str, int]:
        """The tensors, with what they share counted once: as the inputs'."""
        sizes = {x: size - self.overlap * (x == self.output) for x, size in self.tensors.items()}
        return {name: size for name, size in sizes.items() if size}


@dataclass(frozen=True, eq=False)
class Usage:
    """Counted in integers, and only when asked: placing an arena takes time."""

    model: CostModel
    widths: Widths
    hints: Sequence[Sequence[int]] = ()  # orders that the schedule must not be worse than
    compiler: Compiler | None = None
    dropped: tuple[DroppedChannels, ...] = ()  # the model is counted without them
    whole: Callable[[], Usage] | None = None  # with them, if a plan's codes may show more to drop
    striping: stripes.Striping | None = None  # of a TFLite file
    _amounts: dict[RUTarget, float] = field(default_factory=dict, repr=False)

    def amount(self, metric: RUTarget) -> float:
        """By the target's compiler, where there is one and it can be asked."""
        if metric is RUTarget.BOPS or self.compilation is None:
            return self.counted(metric)
        if metric is RUTarget.LATENCY:
            return self.counted(metric) + self.compilation.slowdown
        return self.compilation.amount(metric)

    def counted(self, metric: RUTarget) -> float:
        """By the cost model alone."""
        if metric is RUTarget.TOTAL:
            return self.counted(RUTarget.WEIGHTS) + self.counted(RUTarget.ACTIVATION)
        if metric not in self._amounts:
            summed = sum(term.cost(self.widths) for term in self.model.terms(metric))
            self._amounts[metric] = summed + (self.working_memory if has_peak(metric) else 0)
        return self._amounts[metric]

    def broken(self, ceilings: Ceilings) -> set[RUTarget]:
        return {metric for metric, most in ceilings.items() if self.amount(metric) > most}

    def excess(self, ceilings: Ceilings) -> float:
        """The bytes by which RAM must fall to keep the ceilings that count it."""
        return max(
            (self.counted(x) - most for x, most in ceilings.items() if has_peak(x)), default=0
        )

    @property
    def compilation(self) -> Compilation | None:
        return self._compiled if isinstance(self._compiled, Compilation) else None

    @property
    def compiler_error(self) -> str | None:
        return self._compiled if isinstance(self._compiled, str) else None

    @cached_property
    def _compiled(self) -> Compilation | str | None:
        try:
            return self.compiler.compile(self.widths) if self.compiler else None
        except VelaError as error:
            return str(error)

    def utilization(self, metrics: Iterable[RUTarget] | None = None) -> ResourceUtilization:
        wanted = self.model.metrics if metrics is None else metrics
        if metrics is None and not self.widths and calls_of(self.model.candidates):
            wanted = (x for x in wanted if x is not RUTarget.LATENCY)  # our C has no float kernels
        return from_amounts({metric: self.amount(metric) for metric in wanted})

    def parts(self, metric: RUTarget) -> dict[str, float]:
        """What each tensor or node adds to a metric; for activations, in the largest cut."""
        parts = _by_name(self.model.terms(metric), self.widths)
        return parts | (self.largest_cut.parts if has_peak(metric) else {})

    @cached_property
    def flow(self) -> dataflow.Dataflow:
        return self.model.dataflow(self.widths)

    @cached_property
    def schedule(self) -> Schedule:
        """The order that runs: the best found, unless the runtime has its own."""
        is_listed = self._is_deployed and self.model.candidates.tpc.runtime.order != "planned"
        if is_listed or self.model.is_ordered or self.striping:
            order = tuple(range(len(self.flow.tasks)))
            peak = dataflow.peak(self.flow, order)
            return Schedule(order, peak, peak)
        return schedule(self.flow, self.hints)

    @cached_property
    def cuts(self) -> tuple[Cut, ...]:
        """One cut per step, in the order of the schedule."""
        flow, order = self.flow, self.schedule.order
        names = [term.name for term in self.model.buffers]
        return tuple(
            Cut(
                self.model.steps[index].name,
                {names[buffer]: flow.sizes[buffer] for buffer in cut if flow.sizes[buffer]},
                flow.tasks[index].scratch,
                dataflow.overlapped(flow, flow.tasks[index]),
                next((names[buffer] for buffer in flow.tasks[index].writes), ""),
            )
            for index, cut in zip(order, dataflow.cuts(flow, order), strict=True)
        ) or (Cut("(input)", dict(zip(names, flow.sizes, strict=True)), 0),)

    @property
    def is_streamed(self) -> bool:
        return any(stretch.streamed for stretch in self.model.stretches)

    @property
    def largest_cut(self) -> Cut:
        return max(self.cuts, key=lambda cut: cut.size)

    @cached_property
    def arena(self) -> Arena:
        tpc = self.model.candidates.tpc
        allocator: Allocator = pack
        if self._is_deployed and tpc.runtime.allocator == "largest_first":
            allocator = partial(largest_first, pinned=self._pinned)
        return place(self.flow, self.schedule.order, tpc.storage.activation_alignment, allocator)

    @cached_property
    def working_memory(self) -> int:
        """The placed arena on a device, or more if loading needs more; the largest cut on paper."""
        if not self._is_deployed:
            return self.schedule.peak
        overheads = self.model.overheads
        return max(self.arena.size, overheads.startup(self.widths) if overheads else 0)

    @property
    def _is_deployed(self) -> bool:
        return self.model.accounting == "deployed"

    @property
    def _pinned(self) -> dict[int, int]:
        """The offsets that the model's file sets, which hold only at its own widths and batch."""
        overheads = self.model.overheads
        if not overheads or not overheads.packaged or self.widths != overheads.file_widths:
            return {}
        if any(tensor.samples > 1 for tensor in overheads.packaged.tensors.values()):
            return {}
        offsets = overheads.packaged.offsets
        return {i: offsets[t.name] for i, t in enumerate(self.model.buffers) if t.name in offsets}


def has_peak(metric: RUTarget) -> bool:
    return metric in (RUTarget.ACTIVATION, RUTarget.TOTAL)


def _by_name(terms: Iterable[Term], widths: Widths) -> dict[str, float]:
    parts: dict[str, float] = {}
    for term in terms:
        parts[term.name] = parts.get(term.name, 0) + term.cost(widths)
    return parts
