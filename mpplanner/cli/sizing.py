"""What `size` works out: one model on one target, or several side by side."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from mpplanner._util import cautions
from mpplanner.api import calls
from mpplanner.api.analysis import Analysis
from mpplanner.cli import inputs, parsing
from mpplanner.cli.options import DataOptions, ModelOptions
from mpplanner.errors import DataError, ModelError, MPPlannerError
from mpplanner.hardware.loading import builtin_names, c_form_names
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.report.comparison import compare
from mpplanner.report.report_input import Record, ReportInput
from mpplanner.resources.utilization import ResourceUtilization
from mpplanner.simulation.data.files import Files

_FILES = (".onnx", ".tflite", ".pt2")


@dataclass(frozen=True)
class Sizer:
    """needs_accuracy: a gate rests on it, so that failing to measure it is an error."""

    data: DataOptions
    budget: ResourceUtilization
    evaluate: Callable[[Any], float] | None
    max_samples: int | None
    needs_accuracy: bool

    def one(self, options: ModelOptions) -> tuple[PreparedGraph, Analysis, ReportInput]:
        prepared, accuracy = self._read(options)
        analysis = calls.analyze(prepared, target_ru=self.budget)
        return prepared, analysis, replace(analysis._report_input, accuracy=accuracy)

    def side_by_side(self, models: list[ModelOptions], targets: list[str] | None) -> Record:
        """With no `targets`, on every built-in one."""
        for name in targets or ():  # a wrong name is bad input, and no row of the table
            parsing.parse_target(replace(models[0], target=name))
        names = targets or [*builtin_names(), *c_form_names()]
        return compare({x.model: self._on_each(x, names) for x in models}, targets is None)

    def _on_each(
        self, options: ModelOptions, names: list[str]
    ) -> dict[str, ReportInput | MPPlannerError]:
        rules = [parsing.parse_rule(text) for text in options.rule or ()]
        neutral = replace(
            options,
            target="generic",
            rule=None,
            reserve_flash=None,
            reserve_ram=None,
            stream_input=False,
        )
        prepared, accuracy = self._read(neutral)
        results: dict[str, ReportInput | MPPlannerError] = {}
        for name in names:
            try:
                tpc = parsing.parse_target(replace(options, target=name))
                analysis = calls.analyze(prepared, None, tpc, self.budget, rules=rules)
                results[name] = replace(analysis._report_input, accuracy=accuracy)
            except MPPlannerError as error:
                results[name] = error
        errors = [result for result in results.values() if isinstance(result, MPPlannerError)]
        if len(errors) == len(results):
            raise errors[0]
        return results

    def _read(self, options: ModelOptions) -> tuple[PreparedGraph, Record | None]:
        prepared, labelled = inputs.prepare_to_size(options, self.data)
        is_trained = options.model.lower().endswith(_FILES) or options.checkpoint is not None
        if not is_trained and self.needs_accuracy:
            raise ModelError(
                f"Sizing loads no trained weights for {options.model}, so it has no accuracy. "
                "Give --checkpoint, or a model's file."
            )
        if not is_trained or (self.data.data is None and not self.needs_accuracy):
            return prepared, None
        from mpplanner.tools.grading.run import NoAccuracyError, graded

        data = None
        try:
            data = labelled()
            grade = graded(prepared.source, prepared.states, data, self.evaluate, self.max_samples)
        except (DataError, ModelError) as error:
            # Arrays and pictures also give the input's shape. Other files serve only this.
            is_bad = isinstance(data, Files) and not isinstance(error, ModelError | NoAccuracyError)
            if self.needs_accuracy or is_bad:
                raise
            cautions.warn(f"The accuracy of {options.model} is not measured. {error}")
            return prepared, None
        if grade is None and self.needs_accuracy:
            raise DataError("--max-drop needs a metric. Give --data with labels, or --metric.")
        return prepared, None if grade is None else asdict(grade)
