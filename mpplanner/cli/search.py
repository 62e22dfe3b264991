"""`mpplanner search`."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Context, Option

from mpplanner.cli import config_file
from mpplanner.cli.options import BudgetOptions, DataOptions, Json, ModelOptions, grouped
from mpplanner.cli.terminal import is_follower, print_json, say, warn
from mpplanner.errors import DataError
from mpplanner.files import check_writable
from mpplanner.search.config import SearchConfig

if TYPE_CHECKING:
    from mpplanner.export.formats import ExportResult
    from mpplanner.plan import Plan


@dataclass(frozen=True)
class SearchOptions:
    effort: Annotated[
        Literal["fast", "default", "thorough"], Option(help="Trades time for accuracy.")
    ] = "default"
    seed: Annotated[int, Option(help="The same seed gives the same plan.")] = 0
    max_samples: Annotated[int | None, Option(help="Read at most this many samples.")] = None
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="For the solver.")] = (
        SearchConfig.time_limit
    )
    device: Annotated[str, Option(help="Where PyTorch runs the model.")] = "cpu"
    device_limits: Annotated[bool, Option(help="Whether the target's own memories bind.")] = True
    loss: Annotated[
        Literal["auto", "kl", "mse"], Option(help="kl for class scores, mse for other outputs.")
    ] = "auto"
    memory_limit: Annotated[
        str, Option(metavar="SIZE", help="For statistics and gradients; beyond it, work in blocks.")
    ] = str(SearchConfig.memory_limit)
    cache: Annotated[bool, Option(help="Keep scores on disk, for later budgets.")] = True


@grouped
def search(
    context: Context,
    model_options: ModelOptions,
    budget_options: BudgetOptions,
    data_options: DataOptions,
    search_options: SearchOptions,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the results here.")] = None,
    format: Annotated[
        str | None,
        Option(
            help="Of the model under --out: onnx, tflite, imx500, qonnx or encodings. "
            "By default, what the target's tools take."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Choose each tensor's width so that the model fits, and measure what that costs."""
    from mpplanner import api
    from mpplanner.cli import inputs, outputs, parsing
    from mpplanner.report.writing import write_reports

    if data_options.data is None:
        raise DataError("A search needs typical inputs: give --data FILE or --data FOLDER.")
    budget = parsing.parse_budget(budget_options)
    config = SearchConfig(**vars(search_options), progress=sys.stderr.isatty())
    if out is not None:
        check_writable(out)
    prepared, data = inputs.prepare(model_options, data_options, needs_weights=True)
    format = outputs.format_for(prepared, format) if out else ""
    plan = api.search(prepared, data, target_ru=budget, config=config)
    if is_follower():
        return
    written, exported = [], None
    if out is not None:
        written += [*outputs.write_plan(plan, out), *write_reports(plan._subject, out)]
        written.append(config_file.save(context, out))
        exported = outputs.write_model(plan, out, format)
        written += [exported.path, *exported.companions]
    if json:
        files = {"files": list(map(str, written)), "export": exported and exported.to_dict()}
        print_json(plan.to_dict() | files)
    else:
        _print(plan, written)
        if exported is not None:
            _print_export(exported)


def _print(plan: Plan, written: list[Path]) -> None:
    from mpplanner.cli import tables

    tables.print_brief(plan._subject)
    for path in written:
        say(f"Wrote {path}")


def _print_export(result: ExportResult) -> None:
    text = f"{result.path.name} has {result.file_bytes:,} bytes."
    if result.agreement is not None:
        text += f" Run on {result.samples} samples, "
        text += f"its agreement with the plan is {result.agreement:.1%}."
    say(text)
    for warning in result.warnings:
        warn(f"Warning: {warning}")
