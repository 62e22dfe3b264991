"""Counting a model without the channels that its file will lack."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from mpplanner.device.converted import as_converted
from mpplanner.device.deployment import bound_program, obstacle, program_of
from mpplanner.device.program import BoundProgram
from mpplanner.device.pruning import DroppedChannels, pruned
from mpplanner.device.pruning.dropping import Pruned
from mpplanner.device.pruning.foreseeing import Signs, foreseen, signs_of
from mpplanner.device.stand_ins import StandIns
from mpplanner.hardware.choices import Candidates, Widths
from mpplanner.resources.costs import CostModel
from mpplanner.resources.utilization import TargetInclusionCriterion as Criterion

Programs = Callable[[Widths], BoundProgram | None]  # a plan's, if it can be had at those widths

_MOST_MODELS = 16


@dataclass(frozen=True, eq=False)
class Pruner:
    """What goes is read from a plan's own codes. Without them, only what is sure to go counts."""

    candidates: Candidates
    final: Programs | None = None
    # The next two are by the choices that have 16 bits, and the last by the shapes as well.
    _signs: dict[frozenset[str], Signs | None] = field(default_factory=dict, repr=False)
    _foreseen: dict[frozenset[str], Pruned | None] = field(default_factory=dict, repr=False)
    _models: dict[tuple[object, ...], CostModel] = field(default_factory=dict, repr=False)

    @property
    def may_drop(self) -> bool:
        return bool(self.final or self._signs_at(self.candidates.base_widths))

    def with_programs(self, final: Programs, has_coded: bool) -> Pruner:
        """Itself if nothing goes at the base widths, so that a search binds no further plans.

        That says nothing of coded weights, whose steps make zeros of a channel that does little.
        """
        program = None if self.may_drop or has_coded else final(self.candidates.base_widths)
        return self if program and not pruned(program)[1] else replace(self, final=final)

    def count(self, widths: Widths) -> tuple[CostModel, tuple[DroppedChannels, ...]] | None:
        """None if nothing goes."""
        found = self.pruned(widths) if self.is_whole(widths) else None
        if not found or not found[1]:
            return None
        key = (
            self.candidates.wide_at(widths),
            *((tensor.shape, tensor.rate) for tensor in found[0].operands.values()),
        )
        if key not in self._models:
            if len(self._models) >= _MOST_MODELS:
                del self._models[next(iter(self._models))]
            counted = as_converted(self.candidates.at(widths), found[0])
            self._models[key] = CostModel(counted, "deployed", Criterion.Any)
        return self._models[key], found[1]

    def pruned(self, widths: Widths) -> Pruned | None:
        wide, own = self.candidates.wide_at(widths), self.final and self.final(widths)
        if not own and wide not in self._foreseen:
            self._foreseen[wide] = self._stand_in(widths) if self._signs_at(widths) else None
        return pruned(own) if own else self._foreseen[wide]

    def stand_in(self, widths: Widths) -> BoundProgram | None:
        """The program with made-up scales, if there is one at these widths."""
        return self._stand_in(widths)[0] if self.is_whole(widths) else None

    def _stand_in(self, widths: Widths) -> Pruned:
        variant, signs = self.candidates.at(widths), self._signs_at(widths)
        program = bound_program(variant, StandIns(variant, widths))
        return foreseen(program, signs) if signs else (program, ())

    def _signs_at(self, widths: Widths) -> Signs | None:
        """Every variant of the program has the same weights, so one look can answer for all."""
        base, wide = self.candidates.base_widths, self.candidates.wide_at(widths)
        if wide not in self._signs:
            is_hopeless = wide != self.candidates.wide_at(base) and not self._signs_at(base)
            program = None if is_hopeless else program_of(self.candidates.at(widths))
            self._signs[wide] = signs_of(program, self.candidates) if program else None
        return self._signs[wide]

    def is_whole(self, widths: Widths) -> bool:
        is_complete = widths and widths.keys() >= self.candidates.choices.keys()
        if not is_complete or not self.candidates.is_legal(widths):
            return False
        program = program_of(self.candidates.at(widths))
        return program is not None and not program.refusals


def pruner_for(candidates: Candidates) -> Pruner | None:
    """None if export writes no program for them."""
    return None if obstacle(candidates) or program_of(candidates) is None else Pruner(candidates)
