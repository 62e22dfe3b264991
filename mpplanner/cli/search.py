"""`mpplanner search`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from mpplanner._util.torchrun import is_follower
from mpplanner.cli.options import (
    DEFAULT_NAME,
    BudgetOptions,
    DataOptions,
    Format,
    Json,
    MetricFunction,
    ModelOptions,
    Name,
    Out,
    SearchOptions,
    grouped,
)
from mpplanner.cli.run_folder import RunFolder
from mpplanner.cli.terminal import DoesNotFit, print_json, say, say_written, warn

if TYPE_CHECKING:
    from mpplanner.export.formats import ExportResult


@grouped
def search(
    context: Context,
    model_options: ModelOptions,
    budget_options: BudgetOptions,
    data_options: DataOptions,
    search_options: SearchOptions,
    max_drop: Annotated[
        str | None,
        Option(metavar="1%", help="Exit with 1 if the plan loses more of the float accuracy."),
    ] = None,
    metric: MetricFunction = None,
    out: Out = None,
    format: Format = None,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Choose each tensor's width so that the model fits, and measure what that costs.

    Without --data, an int8 .tflite or QDQ ONNX file keeps every code and scale.
    """
    from mpplanner.api import calls
    from mpplanner.api.reporting import advised_document
    from mpplanner.cli import inputs, metrics, other_back_end, outputs, parsing, tables
    from mpplanner.report.writing import FILE_NAMES, write_every_format

    budget, config = parsing.parse_budget(budget_options), parsing.parse_config(search_options)
    evaluate = metrics.load(metric)
    folder = None if out is None else RunFolder(context, out)
    prepared, data = inputs.prepare_to_search(model_options, data_options, bool(folder), exact=True)
    prepared = outputs.named(prepared, name)
    format = outputs.format_for(prepared, format) if folder else ""
    if folder:
        models = outputs.model_names(prepared, format, name)
        folder.check([*outputs.PLAN_NAMES, *FILE_NAMES, *models])
    with other_back_end.noted(prepared, budget):
        plan = calls.search(
            prepared, data, target_ru=budget, max_drop=max_drop, config=config, evaluate=evaluate
        )
    if is_follower():
        return
    written, exported = [], None
    if folder:
        with folder.writing() as aside:
            plan, exported = outputs.exported(plan, aside, format, name, folder.final)
            staged = outputs.write_plan(plan, aside)
            staged += write_every_format(advised_document(plan._report_input), aside)
        written = [*map(folder.final, staged), folder.settings, exported.path, *exported.companions]
    if json:
        files = {"files": list(map(str, written)), "export": exported and exported.to_dict()}
        print_json(plan.to_dict() | files)
    else:
        tables.print_brief(plan._report_input)
        say_written(written)
        if exported is not None:
            _print_export(exported)
            if plan.verdict != "fits":
                say(f"The plan's own verdict is {plan.verdict}.")
    if plan.verdict != "fits":
        raise DoesNotFit


def _print_export(result: ExportResult) -> None:
    from mpplanner.cli.outputs import described

    for line in described(result):
        say(line)
    for warning in result.warnings:
        warn(f"Warning: {warning}")
