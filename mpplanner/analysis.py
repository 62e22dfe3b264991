"""Sizing without a search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mpplanner.errors import InfeasibleBudgetError
from mpplanner.files import StrPath
from mpplanner.graph import ops
from mpplanner.prepared import PreparedGraph
from mpplanner.report.subject import Subject
from mpplanner.resources.limits import Limit, resolved_budget
from mpplanner.resources.modes import single_precision, widths_of
from mpplanner.resources.utilization import BitwidthMode, ResourceUtilization, RUTarget
from mpplanner.search.feasibility import UndecidedError, find_reach, keeps
from mpplanner.search.problem import Clock
from mpplanner.sizing import Sizing, size, unsupported_reason

Verdict = Literal["fits", "needs_mixed_precision", "infeasible", "unknown"]
_SOLVER_SECONDS = 60


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Sizing):
    """A model's size at single precision, and whether it can fit.

    usage: what it would use under each BitwidthMode but QCustom.
    verdict: against the budget and the device's memories; `reason` says why, in a sentence or two.
    """

    usage: Mapping[BitwidthMode, ResourceUtilization]
    verdict: Verdict
    reason: str
    _prepared: PreparedGraph

    def report(self, path: StrPath) -> Path:
        """Write the report, with advice, as .html, .md, .json or .csv."""
        from mpplanner.report.writing import write_report

        return write_report(self._subject, path)

    @property
    def _subject(self) -> Subject:
        widths = single_precision(self._prepared.candidates)
        return Subject(self, self._prepared, widths, verdict=(self.verdict, self.reason))

    def to_dict(self) -> dict[str, Any]:
        usage = {mode.name: used.to_dict() for mode, used in self.usage.items()}
        return super().to_dict() | {"verdict": self.verdict, "reason": self.reason, "usage": usage}

    def __repr__(self) -> str:
        return f"<Analysis of {self.model} on {self.target}: {self.verdict}>"


def analyze(prepared: PreparedGraph, budget: ResourceUtilization) -> Analysis:
    candidates, limits = prepared.candidates, prepared.limits(budget)
    usage: dict[BitwidthMode, ResourceUtilization] = {
        mode: prepared.meter.measure(widths_of(candidates, mode)).utilization()
        for mode in BitwidthMode
        if mode is not BitwidthMode.QCustom
    }
    sizing = size(prepared, single_precision(candidates), resolved_budget(prepared.meter, budget))
    verdict, reason = _judge(prepared, limits, sizing)
    return Analysis(**vars(sizing), usage=usage, verdict=verdict, reason=reason, _prepared=prepared)


def _judge(prepared: PreparedGraph, limits: Sequence[Limit], sizing: Sizing) -> tuple[Verdict, str]:
    widths = single_precision(prepared.candidates)
    fits = keeps(prepared.candidates, limits, widths)
    if not fits:
        try:
            find_reach(prepared.meter, limits, Clock(_SOLVER_SECONDS))
        except InfeasibleBudgetError as error:
            return "infeasible", str(error)
        except UndecidedError as error:
            return "unknown", str(error)
    if sizing.unsupported:
        return "unknown", unsupported_reason(sizing)
    unknown = ops.uncosted(prepared.graph)
    if unknown and any(limit.metric in (RUTarget.BOPS, RUTarget.LATENCY) for limit in limits):
        return (
            "unknown",
            f"The arithmetic of `{unknown[0].name}` is not known, so it is not counted.",
        )
    if fits:
        return "fits", "Every limit holds at its base widths." if limits else "No limit is set."
    broken = (limit for limit in limits if not limit.holds(widths))
    overs = [
        f"{x.title} is {x.show(x.amount)}, and it needs {x.show(x.used(widths))}" for x in broken
    ]
    return "needs_mixed_precision", (
        f"It does not fit at its base widths: {'; '.join(overs) or 'those widths are forbidden'}. "
        "Narrower widths can fit."
    )
