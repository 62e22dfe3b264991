"""`mpplanner sweep`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from mpplanner._util.files import write_atomically
from mpplanner._util.text import to_json
from mpplanner._util.torchrun import is_follower
from mpplanner.cli.options import (
    DEFAULT_NAME,
    BudgetOptions,
    DataOptions,
    Format,
    Json,
    ModelOptions,
    Name,
    Out,
    SearchOptions,
    grouped,
)
from mpplanner.cli.run_folder import RunFolder
from mpplanner.cli.terminal import DoesNotFit, print_json, print_table, say, warn

if TYPE_CHECKING:
    from mpplanner.api.frontier import Frontier
    from mpplanner.export.formats import ExportResult


@grouped
def sweep(
    context: Context,
    model_options: ModelOptions,
    budget_options: BudgetOptions,
    data_options: DataOptions,
    search_options: SearchOptions,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="BUDGET|FILE.py:FUNCTION",
            help="The budget to vary: weights (the default), activations, total, bops or latency. "
            "Any other budget given binds every point. Or your own metric, as for search. "
            "Repeat it to give both.",
        ),
    ] = None,
    points: Annotated[
        str, Option(metavar="N|A,B,...", help="How many budgets, or the budgets: 30%,50%,1MiB.")
    ] = "10",
    max_drop: Annotated[
        str | None,
        Option(metavar="1%", help="Choose the smallest plan within this share of float accuracy."),
    ] = None,
    out: Out = None,
    format: Format = None,
    name: Name = DEFAULT_NAME,
    export_all: Annotated[
        bool, Option("--export-all", help="Write every point's model, not only the chosen one's.")
    ] = False,
    json: Json = False,
) -> None:
    """Trade one budget against measured loss, from one calibration and one scoring."""
    from mpplanner.api import calls
    from mpplanner.cli import inputs, metrics, other_back_end, outputs, parsing
    from mpplanner.report.writing import FILE_NAMES

    budget, config = parsing.parse_budget(budget_options), parsing.parse_config(search_options)
    swept, function = metrics.split(metric or ())
    evaluate = metrics.load(function)
    folder = None if out is None else RunFolder(context, out)
    prepared, data = inputs.prepare_to_search(model_options, data_options, writes=bool(folder))
    prepared = outputs.named(prepared, name)
    format = outputs.format_for(prepared, format) if folder else ""
    asked = int(points) if points.isdecimal() else [x for x in points.split(",") if x]
    if folder:
        exports = export_all or max_drop is not None
        models = outputs.model_names(prepared, format, name) if exports else []
        each = [*outputs.PLAN_NAMES, *models]
        count = asked if isinstance(asked, int) else len(asked)
        taken = (path.name for path in folder.path.glob("point-*"))
        places = [
            x for x in taken if (n := x.removeprefix("point-")).isdecimal() and int(n) < count
        ]
        folder.check(["frontier.json", *FILE_NAMES, *(f"{x}/{y}" for x in places for y in each)])
    with other_back_end.noted(prepared, budget):
        frontier = calls.sweep(
            prepared,
            data,
            target_ru=budget,
            metric=swept,
            points=asked,
            max_drop=max_drop,
            config=config,
            evaluate=evaluate,
        )
    if is_follower():
        return
    written: list[Path] = []
    results: dict[int, ExportResult] = {}
    if folder:
        frontier, written, results = _write(frontier, folder, format, name, export_all)
    verdict, reason = _judgement(frontier, max_drop)
    if json:
        listed = [{"point": index} | result.to_dict() for index, result in results.items()]
        files = {"files": list(map(str, written)), "exports": listed}
        print_json(frontier.to_dict() | {"verdict": verdict, "reason": reason} | files)
    else:
        _print(frontier)
        if out is not None:
            say(f"Wrote {len(written)} files under {out}")
        for index, result in results.items():
            for line in outputs.described(result):
                say(f"Point {index}: {line}")
    if verdict != "fits":
        warn(f"Verdict: {verdict}. {reason}")
        raise DoesNotFit


def _judgement(frontier: Frontier, max_drop: str | None) -> tuple[str, str]:
    """That of the chosen plan, or else of the largest that fits, or else of the largest."""
    fitting = (plan for plan in reversed(frontier.plans) if plan.verdict == "fits")
    plan = frontier.chosen or next(fitting, frontier[-1])
    if max_drop is None or frontier.chosen:
        return plan.verdict, plan.reason
    none = f"No plan is within {max_drop} of the float model's accuracy, and undamaged."
    return plan.verdict, f"{none} Of the largest: {plan.reason}"


def _write(
    frontier: Frontier, folder: RunFolder, format: str, name: str, export_all: bool
) -> tuple[Frontier, list[Path], dict[int, ExportResult]]:
    """The frontier with its exports' warnings, the files, and the exports by point."""
    from mpplanner.api.frontier import make_frontier
    from mpplanner.api.reporting import advised_document
    from mpplanner.cli import outputs
    from mpplanner.report.writing import write_every_format

    plans, chosen = list(frontier), frontier.index(frontier.chosen) if frontier.chosen else None
    written: list[Path] = []
    results = {}
    with folder.writing() as aside:
        for index, plan in enumerate(frontier):
            place, models = aside / f"point-{index}", []
            if export_all or index == chosen:
                plans[index], result = outputs.exported(plan, place, format, name, folder.final)
                results[index], models = result, [result.path, *result.companions]
                for warning in result.warnings:
                    warn(f"Warning: {result.path}: {warning}")
            written += [*map(folder.final, outputs.write_plan(plans[index], place)), *models]
        frontier = make_frontier(frontier.metric, plans, chosen)
        staged = [write_atomically(aside / "frontier.json", to_json(frontier.to_dict()))]
        staged += write_every_format(advised_document(frontier._report_input), aside)
    return frontier, [*map(folder.final, staged), folder.settings, *written], results


def _print(frontier: Frontier) -> None:
    from mpplanner._util import units
    from mpplanner.planning.accuracy import TITLES, figures
    from mpplanner.resources.utilization import METRICS, RUTarget, amounts

    metric, first = METRICS[frontier.metric], frontier[0].fidelity
    times = [amounts(plan.resource_utilization).get(RUTarget.LATENCY, 0) for plan in frontier]
    is_timed = any(times) and frontier.metric is not RUTarget.LATENCY
    own, exact = figures(first)
    title = TITLES[own.kind if own else "accuracy"]
    header = (
        "Point",
        metric.title,
        *["Latency, estimated"] * is_timed,
        "Worst output",
        first.loss_name.upper(),
        "Agreement",
        title,
        "",
    )
    rows = (
        (
            index,
            units.show(getattr(plan.resource_utilization, metric.field), metric.unit),
            *[units.show(times[index], units.SECONDS)] * is_timed,
            f"{max(plan.fidelity.outputs.values()):.3g}",
            f"{plan.fidelity.loss:.3g}",
            f"{plan.fidelity.agreement:.1%}",
            figures(plan.fidelity)[0],
            "chosen" if plan is frontier.chosen else "damaged" * (plan.verdict == "damaged"),
        )
        for index, plan in enumerate(frontier)
    )
    print_table(header, rows)
    floating = "" if exact is None else f" {title} in float: {exact}."
    kind = "made-up " if first.synthetic else "held-out " * first.held_out
    say(f"\nMeasured on {first.samples} {kind}samples.{floating}")
    say("The worst output's error is its RMS difference from float, over its spread.")
