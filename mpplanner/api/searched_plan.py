"""A plan whose widths, codes and scales a search chose on data."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import torch

from mpplanner._util import cautions
from mpplanner._util.files import StrPath
from mpplanner.api.exact_plan import ExactPlan
from mpplanner.api.plan import Plan
from mpplanner.device.program import BoundProgram
from mpplanner.errors import ArgumentError, ExportError, ModelError
from mpplanner.export import plan_file
from mpplanner.export.exact_plan_file import is_exact_plan
from mpplanner.export.plan_values import bind_plan
from mpplanner.hardware.choices import Widths
from mpplanner.planning import verdicts
from mpplanner.planning.fidelity.result import Fidelity
from mpplanner.planning.outcome import Evaluate, Outcome
from mpplanner.planning.pipeline import Write
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.sizing import size
from mpplanner.planning.tuning import tuned_outcome
from mpplanner.readers.rewritten import as_read
from mpplanner.readers.source import Source
from mpplanner.report.report_input import ReportInput
from mpplanner.resources.utilization import ResourceUtilization
from mpplanner.simulation.quant.grid import Quantization
from mpplanner.simulation.quant.modules import QuantizedModel

if TYPE_CHECKING:
    from mpplanner.export.formats import ExportResult

_CHECKED_SAMPLES = 256  # the most on which an exported file is run


@dataclass(frozen=True, eq=False, repr=False)
class SearchedPlan(Plan):
    _outcome: Outcome

    @property
    def status(self) -> Literal["optimal", "feasible"]:
        return self._outcome.status

    @property
    def fidelity(self) -> Fidelity:
        return self._outcome.fidelity

    def apply(self, *, trainable: bool = False) -> torch.nn.Module:
        source = self._prepared.source
        program = source.program().to("cpu")
        module = QuantizedModel(program, source.signature, self._outcome.quantization)
        if trainable:
            module.make_trainable(self._prepared.tpc.storage.integer_bias)
        return module

    @cautions.recording()
    def tuned(
        self, module: torch.nn.Module, data_gen: Any = None, *, evaluate: Evaluate | None = None
    ) -> Plan:
        def fits(outcome: Outcome) -> bool:
            return make_plan(self._prepared, outcome, self.budget)._fit()[0] != "does_not_fit"

        source, candidates = self._prepared.source, self._prepared.candidates
        outcome = replace(self._outcome, evaluate=evaluate or self._outcome.evaluate)
        outcome = tuned_outcome(source, candidates, outcome, module, data_gen, fits)
        return make_plan(self._prepared, outcome, self.budget)

    def export(self, path: StrPath, format: str | None = None) -> ExportResult:
        from mpplanner.export.formats import export
        from mpplanner.export.request import ExportRequest

        samples = None
        if self._outcome.held_out is not None:
            stacks = next(self._outcome.held_out.store.chunks(_CHECKED_SAMPLES))
            samples = {name: torch.from_numpy(stack) for name, stack in stacks.items()}
        deployment = self._prepared, self._outcome.widths
        request = ExportRequest(
            self._prepared.source, self._outcome.quantization, samples, deployment
        )
        return export(request, path, format)

    def save(self, path: StrPath) -> Path:
        return plan_file.save(path, self._prepared, self._outcome, self.budget)

    @property
    def _widths(self) -> Widths:
        return self._outcome.widths

    def _warned(self, texts: Iterable[str]) -> Self:
        plan = super()._warned(texts)
        return replace(plan, _outcome=replace(self._outcome, warnings=plan.warnings))

    @cached_property
    def _judgement(self) -> tuple[str, str]:
        return verdicts.with_fidelity(self._fit(), self.fidelity, self._outcome.explanation)

    @property
    def _report_input(self) -> ReportInput:
        outcome = self._outcome
        return replace(
            super()._report_input, explanation=outcome.explanation, scores=outcome.scores
        )


def make_plan(
    prepared: PreparedGraph, outcome: Outcome, budget: ResourceUtilization
) -> SearchedPlan:
    prepared = prepared.with_gates(outcome.quantization.gains)
    program, widths = writer_for(prepared)(outcome.quantization), outcome.widths
    prepared = prepared.within(budget, lambda x: program if x == widths else None)
    sizing = replace(size(prepared, widths, budget), warnings=outcome.warnings)
    return SearchedPlan(**vars(sizing), _prepared=prepared, _outcome=outcome)._warned(
        cautions.recorded()
    )


def writer_for(prepared: PreparedGraph) -> Write:
    gated = cache(prepared.with_gates)

    def write(quantization: Quantization) -> BoundProgram | None:
        if prepared.deployed.pruner is None:
            return None
        candidates = gated(frozenset(quantization.gains)).candidates
        try:
            return bind_plan(candidates, prepared.source, quantization)
        except ExportError:  # a plan may break the device's rules, and be written as ONNX
            return None

    return write


def plan_for(source: Source, given: Any) -> SearchedPlan:
    """A plan or a plan's file, which must have been made for this model."""
    if isinstance(given, ExactPlan) or is_exact_plan(given):
        raise ArgumentError(
            "An exact plan computes in integers as its device does, so there is nothing to time "
            "on this host. Leave the plan out, or pass one that was searched on data."
        )
    if isinstance(given, str | os.PathLike):
        return make_plan(*plan_file.load(given, lambda example: source))
    if not isinstance(given, SearchedPlan):
        raise ArgumentError(f"plan must be a Plan or a plan's file, not a {type(given).__name__}.")
    planned = given._prepared.source
    if as_read(planned).graph.tensors != as_read(source).graph.tensors or (
        planned.fingerprint() != source.fingerprint()
    ):
        raise ModelError(
            f"The plan was made for another model ({given.model}), or for other input shapes. "
            "Pass the model that it was searched with, or search again."
        )
    return given
