"""A plan that keeps every code and scale of a quantized model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mpplanner._util import cautions
from mpplanner._util.files import StrPath
from mpplanner.api.plan import Plan
from mpplanner.errors import ArgumentError, ModelError
from mpplanner.export import exact_plan_file
from mpplanner.hardware.choices import Widths
from mpplanner.planning.exact.fitting import check_fit
from mpplanner.planning.fidelity.result import EXACT, Fidelity
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.sizing import size
from mpplanner.resources.limits import resolved_budget
from mpplanner.resources.utilization import ResourceUtilization

if TYPE_CHECKING:
    import torch

    from mpplanner.export.formats import ExportResult
    from mpplanner.planning.outcome import Evaluate

_NOT_TRAINABLE = (
    "An exact plan keeps the codes of its file, so it cannot be trained. "
    "Search with data, and tune that plan."
)


@dataclass(frozen=True, eq=False, repr=False)
class ExactPlan(Plan):
    _metric: float | None = None  # what `evaluate` returned

    @property
    def status(self) -> Literal["optimal"]:
        return "optimal"  # of the one choice that there is

    @property
    def fidelity(self) -> Fidelity:
        exact, names = self._prepared.exact, self._prepared.source.graph.outputs
        shown = [x for at, x in enumerate(names) if not exact or at not in exact.fed]
        errors = dict.fromkeys(shown or names[:1], 0.0)
        metric, evaluated = self._metric, self._metric is not None
        return Fidelity(0.0, 1.0, 0, metric, loss_name=EXACT, outputs=errors, evaluated=evaluated)

    def apply(self, *, trainable: bool = False) -> torch.nn.Module:
        if trainable:
            raise ArgumentError(_NOT_TRAINABLE)
        assert self._prepared.exact is not None
        if (program := self._prepared.exact.program) is None:
            raise ModelError(
                f"{self.model} has ops that only its runtime computes, so there is no module for "
                "it. Export a .tflite file, and run that with the tflite-micro package."
            )
        from mpplanner.simulation.integer_model import IntegerModel

        return IntegerModel(program)

    def tuned(
        self, module: torch.nn.Module, data_gen: Any = None, *, evaluate: Evaluate | None = None
    ) -> Plan:
        raise ArgumentError(_NOT_TRAINABLE)

    def export(self, path: StrPath, format: str | None = None) -> ExportResult:
        from mpplanner.export.exact import export

        return export(self._prepared, path, format)

    def save(self, path: StrPath) -> Path:
        return exact_plan_file.save(path, self._prepared, self.budget, self._metric, self.warnings)

    @property
    def _widths(self) -> Widths:
        return self._prepared.given_widths


def exact_search(
    prepared: PreparedGraph,
    budget: ResourceUtilization,
    with_device: bool,
    evaluate: Evaluate | None,
) -> Plan:
    prepared.check_ops(with_device)
    budget = resolved_budget(prepared.meter, budget)
    prepared = prepared.within(budget)
    check_fit(prepared, budget, with_device)
    plan = make_exact_plan(prepared, budget)
    return replace(plan, _metric=float(evaluate(plan.apply()))) if evaluate else plan


def make_exact_plan(
    prepared: PreparedGraph,
    budget: ResourceUtilization,
    metric: float | None = None,
    warnings: tuple[str, ...] = (),
) -> ExactPlan:
    prepared = prepared.within(budget)
    sizing = replace(size(prepared, prepared.given_widths, budget), warnings=warnings)
    plan = ExactPlan(**vars(sizing), _prepared=prepared, _metric=metric)
    return plan._warned(cautions.recorded())
