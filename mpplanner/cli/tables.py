"""Results as text."""

from __future__ import annotations

from collections.abc import Mapping

from mpplanner import units
from mpplanner.cli.terminal import print_table, say
from mpplanner.resources.utilization import METRICS, ResourceUtilization
from mpplanner.sizing import Sizing


def print_layers(sizing: Sizing) -> None:
    header = ("Layer", "Ops", "Output", "W bits", "A bits", "Weights, B", "Cut, B", "MACs")
    timed = ("Time", "Bound") if sizing.resource_utilization.latency is not None else ()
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
            *((row.latency and units.show(row.latency, units.SECONDS), row.bound) if timed else ()),
        )
        for row in sizing.layers
    )
    print_table(header + timed, rows, text_columns=3)
    say()


def print_usage(sizing: Sizing, columns: Mapping[str, ResourceUtilization]) -> None:
    """One row per metric: each of `columns`, then the budget if there is one."""
    say(f"{sizing.model} on {sizing.target} ({sizing.accounting} accounting)")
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
    _print_memories(sizing)
    if sizing.resource_utilization.latency is not None:
        say("Latency is a roofline estimate.")
    for gap in sizing.unsupported:
        say(f"Unsupported: {gap}")
    if sizing.uncosted:
        say(f"Not costed, so missing from MACs and BOPS: {', '.join(sizing.uncosted)}")
    for note in sizing.notes:
        say(f"Note: {note}")


def _print_memories(sizing: Sizing) -> None:
    cut = f"Largest cut: {units.show(sizing.largest_cut, units.BYTES)} at {sizing.peak_op}"
    is_proved = sizing.peak_lower_bound >= sizing.largest_cut
    say(cut if is_proved else f"{cut}; no order needs less than {sizing.peak_lower_bound:,} B")
    for title, memory in (("Flash", sizing.flash), ("RAM", sizing.ram)):
        if memory is not None:
            parts = [f"{k.replace('_', ' ')} {v:,}" for k, v in memory.parts.items() if v]
            label = f"{title}, {'exact' if memory.exact else 'estimated'}"
            say(f"{label}: {units.show(memory.total, units.BYTES)} = {' + '.join(parts) or 0}")
    if sizing.device:
        pools = (f"{pool} {units.show(size, units.BYTES)}" for pool, size in sizing.device.items())
        say(f"The device offers: {', '.join(pools)}")
