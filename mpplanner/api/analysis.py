"""Sizing without a search."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from mpplanner._util.files import StrPath
from mpplanner.errors import InfeasibleBudgetError, MPPlannerError, UndecidedError
from mpplanner.planning import verdicts
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.sizing import Sizing, size
from mpplanner.planning.solver.feasibility import check_feasibility, keeps
from mpplanner.planning.solver.problem import Clock
from mpplanner.report.report_input import ReportInput
from mpplanner.resources.limits import resolved_budget
from mpplanner.resources.modes import widths_of
from mpplanner.resources.utilization import BitwidthMode, ResourceUtilization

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
        from mpplanner.api.reporting import write_report

        return write_report(self._report_input, path)

    @property
    def _report_input(self) -> ReportInput:
        widths = self._prepared.given_widths
        return ReportInput(self, self._prepared, widths, verdict=(self.verdict, self.reason))

    def to_dict(self) -> dict[str, Any]:
        usage = {mode.name: used.to_dict() for mode, used in self.usage.items()}
        return super().to_dict() | {"verdict": self.verdict, "reason": self.reason, "usage": usage}

    def __repr__(self) -> str:
        return f"<Analysis of {self.model} on {self.target}: {self.verdict}>"


def analyze(prepared: PreparedGraph, budget: ResourceUtilization) -> Analysis:
    budget = resolved_budget(prepared.meter, budget)
    prepared = prepared.within(budget)
    usage: dict[BitwidthMode, ResourceUtilization] = {
        mode: prepared.meter.measure(widths_of(prepared.candidates, mode)).utilization()
        for mode in BitwidthMode
        if mode is not BitwidthMode.QCustom
    }
    sizing = size(prepared, prepared.given_widths, budget)
    verdict, reason = _judge(prepared, budget)
    return Analysis(**vars(sizing), usage=usage, verdict=verdict, reason=reason, _prepared=prepared)


def _judge(prepared: PreparedGraph, budget: ResourceUtilization) -> tuple[Verdict, str]:
    widths, limits = prepared.given_widths, prepared.limits(budget)
    at = "as it stands" if prepared.is_finished else "at its base widths"
    fits = keeps(prepared.candidates, limits, widths)
    if not fits:
        try:
            check_feasibility(prepared.meter, limits, Clock(_SOLVER_SECONDS), with_minimum=False)
        except InfeasibleBudgetError as error:
            if not _fits_once_searched(prepared, budget):
                return "infeasible", str(error)
        except UndecidedError as error:
            return "unknown", verdicts.obstacle(prepared, widths) or str(error)
    if reason := verdicts.doubt(prepared, limits, widths):
        return "unknown", reason
    if fits:
        return "fits", verdicts.coverage(prepared, limits, f" {at}")
    overs = verdicts.overruns(limits, widths) or "those widths are forbidden"
    remedy = "A search can make it fit." if prepared.is_finished else "Narrower widths can fit."
    return "needs_mixed_precision", f"It does not fit {at}: {overs}. {remedy}"


def _fits_once_searched(prepared: PreparedGraph, budget: ResourceUtilization) -> bool:
    """A search writes a finished file anew, with other widths and a better arena."""
    if not prepared.is_finished:
        return False
    try:
        anew = replace(prepared, source=prepared.source.in_float()).within(budget)
        check_feasibility(
            anew.meter, anew.limits(budget), Clock(_SOLVER_SECONDS), with_minimum=False
        )
    except MPPlannerError:
        return False
    return not verdicts.obstacle(anew, anew.given_widths)
