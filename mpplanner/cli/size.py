"""`mpplanner size`."""

from __future__ import annotations

import typer

from mpplanner.cli.options import BudgetOptions, DataOptions, Json, ModelOptions, grouped
from mpplanner.cli.terminal import DOES_NOT_FIT, print_json, say

_TITLES = {
    "Float": "Float",
    "Q8Bit": "8-bit",
    "QMaxBit": "Widest",
    "QMinBit": "Narrowest",
    "QDefaultSP": "Base",
}


@grouped
def size(
    model_options: ModelOptions,
    budget_options: BudgetOptions,
    data_options: DataOptions,
    json: Json = False,
) -> None:
    """Size a model, and say whether it fits the budget and the device as it is."""
    from mpplanner import api
    from mpplanner.cli import inputs, parsing, tables

    budget = parsing.parse_budget(budget_options)
    prepared, _ = inputs.prepare(model_options, data_options, needs_weights=False)
    analysis = api.analyze(prepared, target_ru=budget)
    if json:
        print_json(analysis.to_dict())
    else:
        tables.print_layers(analysis)
        tables.print_usage(analysis, {_TITLES[k.name]: v for k, v in analysis.usage.items()})
        say(f"Verdict: {analysis.verdict.replace('_', ' ')}. {analysis.reason}")
    if analysis.verdict != "fits":
        raise typer.Exit(DOES_NOT_FIT)
