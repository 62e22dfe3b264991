"""`mpplanner sweep`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Context, Exit, Option

from mpplanner.cli import config_file
from mpplanner.cli.options import (
    BudgetOptions,
    DataOptions,
    Json,
    ModelOptions,
    Out,
    SearchOptions,
    grouped,
)
from mpplanner.cli.terminal import DOES_NOT_FIT, print_json, print_table, say, warn
from mpplanner.files import check_writable, write_atomically
from mpplanner.text import to_json
from mpplanner.torchrun import is_follower

if TYPE_CHECKING:
    from mpplanner.frontier import Frontier


@grouped
def sweep(
    context: Context,
    model_options: ModelOptions,
    budget_options: BudgetOptions,
    data_options: DataOptions,
    search_options: SearchOptions,
    metric: Annotated[
        Literal["weights", "activations", "total", "bops", "latency"],
        Option(help="The budget to vary. Any other budget given binds every point."),
    ] = "weights",
    points: Annotated[
        str, Option(metavar="N|A,B,...", help="How many budgets, or the budgets: 30%,50%,1MiB.")
    ] = "10",
    max_drop: Annotated[
        str | None,
        Option(metavar="1%", help="Choose the smallest plan within this share of float accuracy."),
    ] = None,
    out: Out = None,
    format: Annotated[str | None, Option(help="Of the models under --out, as for search.")] = None,
    export_all: Annotated[
        bool, Option("--export-all", help="Write every point's model, not only the chosen one's.")
    ] = False,
    json: Json = False,
) -> None:
    """Trade one budget against measured loss, from one calibration and one scoring."""
    from mpplanner import api
    from mpplanner.cli import inputs, outputs, parsing
    from mpplanner.report.writing import write_reports

    budget, config = parsing.parse_budget(budget_options), parsing.parse_config(search_options)
    if out is not None:
        check_writable(out)
    prepared, data = inputs.prepare_to_search(model_options, data_options)
    format = outputs.format_for(prepared, format) if out else ""
    frontier = api.sweep(
        prepared,
        data,
        target_ru=budget,
        metric=metric,
        points=int(points) if points.isdecimal() else [x for x in points.split(",") if x],
        max_drop=max_drop,
        config=config,
    )
    if is_follower():
        return
    written = []
    if out is not None:
        written.append(write_atomically(out / "frontier.json", to_json(frontier.to_dict())))
        written += [*write_reports(frontier._subject, out), config_file.save(context, out)]
        for index, plan in enumerate(frontier):
            written += outputs.write_plan(plan, out / f"point-{index}")
            if export_all or plan is frontier.chosen:
                result = outputs.write_model(plan, out / f"point-{index}", format)
                written += [result.path, *result.companions]
                for warning in result.warnings:
                    warn(f"Warning: {result.path}: {warning}")
        outputs.warn_of_leftovers(out, written)
    if json:
        print_json(frontier.to_dict() | {"files": list(map(str, written))})
    else:
        _print(frontier)
        if out is not None:
            say(f"Wrote {len(written)} files under {out}")
    if max_drop is not None and frontier.chosen is None:
        warn(f"No plan is within {max_drop} of the float model's accuracy.")
        raise Exit(DOES_NOT_FIT)


def _print(frontier: Frontier) -> None:
    from mpplanner import units
    from mpplanner.resources.utilization import METRICS

    metric, first = METRICS[frontier.metric], frontier[0].fidelity
    header = ("Point", metric.title, first.loss_name.upper(), "Agreement", "Accuracy", "")
    rows = (
        (
            index,
            units.show(getattr(plan.resource_utilization, metric.field), metric.unit),
            f"{plan.fidelity.loss:.3g}",
            f"{plan.fidelity.agreement:.1%}",
            None if plan.fidelity.metric is None else f"{plan.fidelity.metric:.1%}",
            "chosen" if plan is frontier.chosen else None,
        )
        for index, plan in enumerate(frontier)
    )
    print_table(header, rows)
    exact = "" if first.float_metric is None else f" Float accuracy: {first.float_metric:.1%}."
    say(f"\nMeasured on {first.samples} {'held-out ' * first.held_out}samples.{exact}")
