"""Results as text."""

from __future__ import annotations

from collections.abc import Mapping

from mpplanner import units
from mpplanner.cli.terminal import print_table, say
from mpplanner.resources.utilization import METRICS, ResourceUtilization
from mpplanner.sizing import Sizing


def print_layers(sizing: Sizing) -> None:
    header = ("Layer", "Ops", "Output", "W bits", "A bits", "Weights, B", "Cut, B", "MACs")
    rows = (
        (
            row.name,
            "+".join(row.ops),
            "x".join(map(str, row.output_shape)),
            row.weight_bits or ("float" if row.weights else None),
            row.activation_bits or "-",
            row.weight_bytes or None,
            row.cut_bytes or None,
            row.macs or None,
        )
        for row in sizing.layers
    )
    print_table(header, rows, text_columns=3)
    say()


def print_usage(sizing: Sizing, columns: Mapping[str, ResourceUtilization]) -> None:
    """One row per metric: each of `columns`, then the budget if there is one."""
    exactness = (
        "" if sizing.accounting == "nominal" else ", exact" if sizing.exact else ", estimated"
    )
    say(f"{sizing.model} on {sizing.target} ({sizing.accounting} accounting{exactness})")
    say(f"{sizing.parameters:,} parameters, {sizing.macs:,} MACs")
    say()
    if sizing.budget.get_restricted_metrics():
        columns = {**columns, "Budget": sizing.budget}
    rows = []
    for metric in METRICS.values():
        amounts = [getattr(usage, metric.field) for usage in columns.values()]
        if metric.unit is units.SECONDS:
            amounts = [amount and units.show(amount, metric.unit) for amount in amounts]
        if any(amount is not None for amount in amounts):
            rows.append((metric.title + ", B" * (metric.unit is units.BYTES), *amounts))
    print_table(("", *columns), rows)
    say()
    arena = "" if sizing.arena is None else f"; placed, {units.show(sizing.arena, units.BYTES)}"
    say(f"Largest cut: {units.show(sizing.largest_cut, units.BYTES)} at {sizing.peak_op}{arena}")
    if sizing.uncosted:
        say(f"Not costed, so missing from MACs and BOPS: {', '.join(sizing.uncosted)}")
    for note in sizing.notes:
        say(f"Note: {note}")
