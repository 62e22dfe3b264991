"""Measuring a model at any widths, in the form that best keeps its ceilings."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from functools import cache, cached_property

from mpplanner.device.c.finished import as_finished
from mpplanner.device.c.program_calls import calls_of
from mpplanner.device.program import BoundProgram
from mpplanner.device.pruning import DroppedChannels
from mpplanner.device.tflite import stripes
from mpplanner.errors import TargetError
from mpplanner.hardware.choices import Widths
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.resources.compiling import Compiler
from mpplanner.resources.costs import CostModel
from mpplanner.resources.modes import widths_of
from mpplanner.resources.pruning import Programs, Pruner
from mpplanner.resources.stretching import can_stretch, stretched
from mpplanner.resources.striping import Striper, beside_stripes, takes_stripes
from mpplanner.resources.usage import Ceilings, Usage, has_peak
from mpplanner.resources.utilization import (
    BitwidthMode,
    RUTarget,
)

_MOST_REMEMBERED = 32  # usages, by one meter
_NEAR = 0.1  # of its RAM: the most that a model's slower kernels or gaps are taken to add


class Meter:
    """Measures one cost model at any widths. The same widths always give the same usage."""

    def __init__(
        self,
        model: CostModel,
        compiler: Compiler | None = None,
        pruner: Pruner | None = None,
        ceilings: Ceilings | None = None,
        striper: Striper | None = None,
    ) -> None:
        self.model, self.compiler, self.pruner = model, compiler, pruner
        self.ceilings, self._striper = ceilings or {}, striper or Striper()
        self._measured: dict[frozenset[tuple[str, int]], Usage] = {}

    @cached_property
    def base(self) -> Usage:
        return self._usage(self.model.candidates.base_widths, None)

    @property
    def operators(self) -> frozenset[str]:
        """By their names in the device's file, where there is one, at any widths."""
        is_striped = self._may_stripe(self.ceilings) and self.base.striping
        return self._own_operators.union(stripes.OPERATORS if is_striped else ())

    @property
    def heeds_ceilings(self) -> bool:
        return bool(self.compiler or self.pruner or can_stretch(self.model))

    def within(self, ceilings: Ceilings) -> Meter:
        """Told what room it has. That may change how the layers run, and what is dropped."""
        if self.ceilings == ceilings or not self.heeds_ceilings:
            return self
        if self._is_unmoved_by(self.ceilings) and self._is_unmoved_by(ceilings):
            told = copy.copy(self)  # no usage changes, so they are shared
            told.ceilings = ceilings
            return told
        compiler = self.compiler and replace(self.compiler, ceilings=ceilings)
        return Meter(self.model, compiler, self.pruner, ceilings, self._striper)

    def with_programs(self, final: Programs, has_coded: bool = False) -> Meter:
        """Given a plan's own codes, which say what is dropped and what a compiler makes of it."""
        pruner = self.pruner and self.pruner.with_programs(final, has_coded)
        if self.compiler is None and pruner is self.pruner:
            return self
        compiler = self.compiler and self.compiler.with_programs(final)
        return Meter(self.model, compiler, pruner, self.ceilings, self._striper)

    def measure(self, widths: Widths) -> Usage:
        if widths == self.base.widths:
            return self.base
        key = frozenset(widths.items())
        if key not in self._measured:
            if len(self._measured) >= _MOST_REMEMBERED:
                del self._measured[next(iter(self._measured))]
            self._measured[key] = self._usage(widths, self.base)
        return self._measured[key]

    def _usage(self, widths: Widths, base: Usage | None) -> Usage:
        """Fewer channels may take a slower kernel or a larger arena. So they all stay if that
        keeps more of the ceilings. `base` is None while the base itself is measured."""

        def counted(model: CostModel, dropped: tuple[DroppedChannels, ...] = ()) -> Usage:
            hints = (base.schedule.order,) if base and model is base.model else ()
            return Usage(model, dict(widths), hints, self.compiler, dropped)

        plain = counted(self.model.at(widths))
        whole = cache(lambda: self._fitted(plain, base))
        if self.pruner is None or (found := self.pruner.count(widths)) is None:
            return whole()
        smaller = replace(counted(*found), whole=None if self.pruner.final else whole)
        smaller = self._fitted(smaller, base)
        broken = set() if self.compiler else smaller.broken(self.ceilings)
        # Fitting takes time, and it lowers RAM alone.
        if any(plain.amount(x) <= self.ceilings[x] for x in broken) or (
            any(map(has_peak, broken))
            and smaller.excess(self.ceilings) <= _NEAR * smaller.counted(RUTarget.ACTIVATION)
        ):
            return whole() if whole().broken(self.ceilings) < broken else smaller
        return smaller

    def _fitted(self, usage: Usage, base: Usage | None) -> Usage:
        """With its layers run in the fastest way that keeps the ceilings, or else comes nearest.

        Only the base widths call for stripes, since flash is set aside for their operators.
        """
        if can_stretch(usage.model):
            return stretched(usage, self.ceilings)
        if not self.pruner or not self._may_stripe(self.ceilings):
            return usage
        if not (base.striping if base else usage.excess(self.ceilings) > 0):
            return usage
        ceilings = beside_stripes(self.ceilings, self.model.candidates.tpc, self._own_operators)
        return self._striper.fitted(usage, self.pruner, ceilings)

    def _may_stripe(self, ceilings: Ceilings) -> bool:
        is_able = self.pruner is not None and takes_stripes(self.model.candidates.tpc)
        return is_able and any(map(has_peak, ceilings))

    def _is_unmoved_by(self, ceilings: Ceilings) -> bool:
        """Whether every usage within them is what it is without any."""
        if self.compiler or can_stretch(self.model) or (self.pruner and self.pruner.may_drop):
            return False
        if not self._may_stripe(ceilings):
            return True
        return not self.base.striping and self.base.excess(ceilings) <= 0

    @cached_property
    def _own_operators(self) -> frozenset[str]:
        candidates = self.model.candidates
        inner = (node for graph in getattr(candidates.graph, "inner", ()) for node in graph.nodes)
        nodes = (*(fusion.nodes[0] for fusion in candidates.fusions), *inner)
        names = frozenset(node.source_op or node.op for node in nodes)
        if self.model.unconverted is None:
            return names
        widest = self.model.at(widths_of(self.model.unconverted, BitwidthMode.QMaxBit))
        return names.union(["QUANTIZE"], (f.nodes[0].source_op for f in widest.candidates.fusions))


def finished_usage(
    program: BoundProgram, tpc: TargetPlatformCapabilities, name: str, ram: float = math.inf
) -> Usage:
    """What a bound program takes as our C."""
    candidates = as_finished(program, tpc, name)
    whole = Usage(CostModel.public(candidates, "deployed"), candidates.base_widths)
    return stretched(whole, {RUTarget.ACTIVATION: ram})


def check_streaming(usage: Usage) -> None:
    calls, graph = calls_of(usage.model.candidates), usage.model.candidates.graph
    fix = "Leave out stream_input (--stream-input)."
    if not calls or not calls.picture:
        raise TargetError(f"{graph.name} has no input that is one picture, to take by rows. {fix}")
    if not usage.is_streamed:
        raise TargetError(
            f"{graph.name} needs its picture whole: a layer that reads it, or one before the last "
            f"that does, cannot run row by row. {fix}"
        )
