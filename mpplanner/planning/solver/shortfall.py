"""Telling the user why a limit cannot be met, and what to do."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from mpplanner.device.tflite import vela
from mpplanner.graph.packaged import PackagedGraph
from mpplanner.hardware.choices import Widths, as_packaged
from mpplanner.resources.limits import Limit, ceilings
from mpplanner.resources.usage import has_peak
from mpplanner.resources.utilization import RUTarget


def heaviest(limit: Limit, widths: Widths) -> dict[str, float]:
    parts = limit.meter.measure(widths).parts(limit.metric)
    return {name: parts[name] for name in sorted(parts, key=lambda name: -parts[name])[:3]}


def first_that_fits(
    limits: Sequence[Limit], broken: Collection[Limit], tried: Iterable[Widths]
) -> dict[Limit, float]:
    """Amounts for the `broken` limits at which all are counted to hold. Empty if none is found.

    What lowers one figure raises others: narrow widths take time, and so does running by rows.
    """
    for widths in filter(limits[0].meter.model.candidates.is_legal, tried):
        for kept in (limits, [x for x in limits if x not in broken]):
            told = _told(limits, kept)
            amounts = {x: max(x.amount, told[x].used(widths)) for x in broken}
            raised = [replace(x, amount=amounts.get(x, x.amount)) for x in limits]
            if all(x.holds(widths) for x in _told(raised, raised).values()):
                return amounts
    return {}


def _told(limits: Sequence[Limit], kept: Sequence[Limit]) -> dict[Limit, Limit]:
    """Each limit, counted as if there were only those that are `kept`. No compiler runs anew."""
    meters = {x.meter for x in limits}
    told = {x: x if x.compiler else x.within(ceilings(kept)) for x in meters}
    return {x: replace(x, meter=told[x.meter]) for x in limits}


def explain(limit: Limit, widths: Widths, enough: float | None) -> str:
    """At `enough`, the other limits hold too."""
    least = limit.show(limit.used(widths))
    parts = (f"`{name}` {limit.show(size)}" for name, size in heaviest(limit, widths).items())
    usage = limit.meter.measure(widths)
    where = f", while `{usage.largest_cut.node}` runs" if has_peak(limit.metric) else ""
    if (compiled := usage.compilation) and compiled.output.command and has_peak(limit.metric):
        where = ", even with Vela's --optimise Size"
    raise_it = f"raise the budget to {limit.show(enough or limit.used(widths))}"
    if limit.memory:
        raise_it = "use a larger device"
    elif enough is None:
        raise_it += " and ease the other limits too"
    elif enough > limit.used(widths):
        raise_it += ", which lets the other limits hold too"
    if limit.set_aside:
        raise_it += f" (the runtime takes another {limit.show(limit.set_aside)})"
    smaller = "a smaller input" if limit.metric is RUTarget.ACTIVATION else "a smaller model"
    is_unrolled = getattr(usage.model.candidates.graph, "is_unrolled", False)
    if limit.metric is RUTarget.WEIGHTS and is_unrolled:
        smaller = "fewer steps in a call, since each step of a recurrent layer is written out"
    return (
        f"{limit.title} of {limit.show(limit.amount)} cannot be met: the least that the allowed "
        f"widths reach is {least}{where}. The largest parts are {', '.join(parts)}. "
        f"To fit, {raise_it}, {_narrowing(limit)}or use {smaller}."
    )


def too_close(limit: Limit, widths: Widths) -> str:
    """Why a figure that is an estimate does not decide."""
    usage, (least, most) = limit.meter.measure(widths), limit.bounds(widths)
    stated = f"{limit.title} is {limit.show(limit.amount)}"
    if usage.compilation:
        return (
            f"{stated}, and the narrowest widths take about {limit.show(limit.used(widths))}. Only "
            "a search can tell whether its own rounding compresses that far."
        )
    if usage.compiler is None:
        return (
            f"{stated}, and the narrowest widths take {limit.show(limit.used(widths))} without the "
            "channels that are sure to be dead. Only a search can tell whether enough others are."
        )
    ask = f"Let Vela judge: {vela.INSTALL}."
    if vela.is_installed():
        ask = usage.compiler_error or "Vela judges the file that a search writes."
    return (
        f"{stated}, and the estimate is {limit.show(limit.used(widths))}, but Vela may need from "
        f"{limit.show(int(least))} to {limit.show(int(most))}. {ask}"
    )


def _narrowing(limit: Limit) -> str:
    """What keeps the widths from going lower, as a step that the user can take."""
    candidates = limit.meter.model.candidates
    by_metric = {RUTarget.WEIGHTS: candidates.weights, RUTarget.ACTIVATION: candidates.activations}
    choices = list(by_metric.get(limit.metric, candidates.choices.values()))
    if any(choice.ruled for choice in choices):
        return "allow narrower widths in the rules, "
    steps = ""
    if as_packaged(candidates.tpc, candidates.graph) and limit.metric is not RUTarget.LATENCY:
        steps += "try `size --rewrite`, which strips and reorders this file without loss, "
    is_quantized = any(x.reason == "file" for x in candidates.activations)
    if is_quantized and not isinstance(candidates.graph, PackagedGraph):
        steps += "search the float model with data, "
    elif any(x.reason == "file" and min(x.spec.bits) < x.base for x in choices):
        steps += "run a search, which can narrow the widths that this file stores, "
    return steps
