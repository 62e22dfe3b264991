"""The items of advice. Each is a change that is applied to a copy of the model, and counted."""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mpplanner._util import units
from mpplanner.errors import MPPlannerError
from mpplanner.hardware.choices import WeightChoice, Widths, as_packaged
from mpplanner.hardware.rules import Rule
from mpplanner.hardware.schema import looks_back, with_planned_arena
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.dispatch import read
from mpplanner.readers.source import Request
from mpplanner.readers.tflite.reader import TFLiteSource
from mpplanner.report.mending import BUDGET_FLAGS, carried, remedy_for
from mpplanner.report.names import shortener
from mpplanner.report.report_input import Record, ReportInput
from mpplanner.resources import breakdown
from mpplanner.resources.limits import Limit, device_limits
from mpplanner.resources.utilization import METRICS, ResourceUtilization, RUTarget, amounts
from mpplanner.tools.advice import boards, narrowing, shrinking

_LEAST_HELP = 0.01  # of what a limit is broken by
_UNSCORED = "Not scored here. A search measures what it costs."


@dataclass(frozen=True)
class _Change:
    """The model as it would be. `metric` is what the change must lower to be worth offering."""

    title: str
    reason: str
    risk: str
    flags: Sequence[str]
    metric: RUTarget | None
    prepared: PreparedGraph
    widths: Widths
    supported: bool = True
    score_ratio: float | None = None
    budget: ResourceUtilization | None = None  # if its flags raise the given one


def advise(sized: ReportInput) -> list[Record]:
    """The items that make the model fit come first."""
    items = []
    is_damaged = sized.verdict[0] == "damaged"
    for kind, propose in (_FOR_DAMAGE if is_damaged else _PROPOSERS).items():
        # A change that the model, its rules or the target refuse is not offered.
        with contextlib.suppress(MPPlannerError):
            change = propose(sized)
            if change and (item := _counted(sized, change)):
                items.append({"kind": kind} | item)
    return sorted(items, key=lambda item: (not item["supported"], not item["fits"]))


def _counted(sized: ReportInput, change: _Change) -> Record | None:
    budget = change.budget or sized.sizing.budget
    prepared = change.prepared.within(budget)
    usage = prepared.meter.measure(change.widths)
    before, after = amounts(sized.sizing.resource_utilization), amounts(usage.utilization())
    metric, flags = change.metric, list(change.flags)
    if metric and after[metric] >= before[metric]:
        return None
    if sized.is_plan and metric and flags:
        # Under the old budget, a search would spend the saving on other tensors.
        flags += [BUDGET_FLAGS[metric], str(after[metric])]
    limits = prepared.limits(budget)
    fits = boards.fits(prepared, limits, change.widths)
    if metric and not fits and not _eases_what_is_broken(sized, limits, change.widths):
        return None
    if metric and _is_a_poor_trade(sized, metric, before, after):
        return None
    both = (sized.usage, usage)
    return {
        "title": change.title,
        "reason": change.reason,
        "metric": metric and METRICS[metric].field,
        "saving": {METRICS[key].field: before[key] - after[key] for key in before if key in after},
        "after": usage.utilization().to_dict(),
        "exact": all(breakdown.is_exact(each, metric or RUTarget.TOTAL) for each in both),
        "fits": fits,
        "supported": change.supported,
        "risk": change.risk,
        "score_ratio": change.score_ratio,
        "flags": flags,
    }


def _is_a_poor_trade(
    sized: ReportInput,
    metric: RUTarget,
    before: Mapping[RUTarget, float],
    after: Mapping[RUTarget, float],
) -> bool:
    """In our C, narrow tensors take code, scratch and time. Where no limit is broken, the share
    that is saved must be larger than any that is added."""
    if not _holds(sized) or sized.prepared.tpc.runtime.export != "c":
        return False
    growth = {key: after[key] / x - 1 for key, x in before.items() if x and key in after}
    return max(growth.values()) > -growth[metric]


def _eases_what_is_broken(sized: ReportInput, limits: Sequence[Limit], widths: Widths) -> bool:
    """True also if nothing is broken. A few bytes of a large excess do not count."""
    excesses = [
        (old.used(sized.widths) - old.amount, new.used(widths) - new.amount)
        for old, new in zip(sized.limits, limits, strict=True)
        if not old.holds(sized.widths)
    ]
    return not excesses or any(new < (1 - _LEAST_HELP) * old for old, new in excesses)


def _mend(sized: ReportInput) -> _Change | None:
    if (remedy := remedy_for(sized)) is None:
        return None
    count, after = len(remedy.rules), sized.explanation.error_after
    return _Change(
        f"Widen {count} tensor{'s' * (count > 1)}",
        "They cause most of the worst output's error.",
        "A new search measures what is left."
        if after is None
        else f"With them unrounded, the worst output's error measured {after:.2f}.",
        remedy.flags,
        None,
        remedy.prepared,
        remedy.widths,
        budget=remedy.budget(sized.sizing.budget),
    )


def _narrow_weights(sized: ReportInput) -> _Change | None:
    reason = "They save the most bytes" + (" for their scores." if sized.scores else ".")
    return _narrowed(sized, narrowing.weights(sized), RUTarget.WEIGHTS, reason)


def _narrow_activations(sized: ReportInput) -> _Change | None:
    reason = "They are alive at the peak, or at the steps that would take its place."
    return _narrowed(sized, narrowing.activations(sized), RUTarget.ACTIVATION, reason)


def _narrowed(
    sized: ReportInput, narrower: Widths, metric: RUTarget, reason: str
) -> _Change | None:
    if not narrower:
        return None
    choices, graph = sized.prepared.candidates.choices, sized.prepared.graph
    shorten = shortener([*graph.canonical_names, *(node.name for node in graph.nodes)])
    rules, flags = [], []
    for name, bits in narrower.items():
        if isinstance(choices[name], WeightChoice):
            rules.append(Rule(shorten(name), weight_bits=bits))
            flags += ["--rule", f"{shorten(name)} weight_bits={bits}"]
        else:
            rules.append(Rule(shorten(name), activation_bits=bits))
            flags += ["--rule", f"{shorten(name)} activation_bits={bits}"]
    prepared = replace(sized.prepared, rules=(*sized.prepared.rules, *rules))
    widths = carried(sized, prepared)
    if not prepared.candidates.is_legal(widths):
        return None
    ratio, risk = _score_ratio(sized, widths), _UNSCORED
    if ratio is not None:
        risk = (
            f"The plan's summed score becomes {ratio:,.2f} times what it is. "
            "Scores rank widths; only a search measures accuracy."
        )
    noun = "weight tensor" if metric is RUTarget.WEIGHTS else "activation"
    bits_text = " and ".join(map(str, sorted(set(narrower.values()), reverse=True)))
    title = f"Narrow {len(narrower)} {noun}{'s' * (len(narrower) > 1)} to {bits_text} bits"
    return _Change(title, reason, risk, flags, metric, prepared, widths, score_ratio=ratio)


def _score_ratio(sized: ReportInput, widths: Widths) -> float | None:
    changed = (name for name, bits in widths.items() if bits != sized.widths.get(name))
    if not all(name in sized.scores for name in changed):
        return None
    before, after = (
        sum(by_width.get(each[name], math.inf) for name, by_width in sized.scores.items())
        for each in (sized.widths, widths)
    )
    return after / before if before > 0 and math.isfinite(after) else None


def _reorder(sized: ReportInput) -> _Change | None:
    tpc, given = sized.usage.model.candidates.tpc, sized.prepared
    is_planned = tpc.runtime.order == tpc.runtime.allocator == "planned"
    if is_planned or looks_back(tpc) or sized.sizing.arena is None:
        return None
    flags: tuple[str, ...] = ()
    if as_packaged(tpc, given.graph) and isinstance(given.source, TFLiteSource):
        prepared = _rewritten(given, given.source)
        flags = ("--rewrite", f"{given.graph.name}.rewritten.tflite")
        reason = f"The file can carry an order and offsets for {tpc.label} to follow."
    else:
        prepared = replace(given, tpc=with_planned_arena(tpc))
        reason = f"{tpc.label} chooses its own order or offsets, and a better choice exists."
    return _Change(
        "Reorder the ops and place their tensors",
        reason,
        "None: the model computes the same values.",
        flags,
        RUTarget.ACTIVATION,
        prepared,
        carried(sized, prepared),
        supported=bool(flags),
    )


def _rewritten(prepared: PreparedGraph, source: TFLiteSource) -> PreparedGraph:
    from mpplanner.export.tflite.rewriting import rewrite

    with tempfile.TemporaryDirectory() as folder:
        original = Path(folder, "original.tflite")
        original.write_bytes(source.file.data)
        path = rewrite(original, prepared.tpc, Path(folder, "rewritten.tflite")).path
        return replace(prepared, source=read(path, Request()))


def _smaller_input(sized: ReportInput) -> _Change | None:
    def fits(trial: PreparedGraph) -> bool:
        limits = trial.within(sized.sizing.budget).limits(sized.sizing.budget)
        return all(
            x.holds(carried(sized, trial)) for x in limits if x.metric is not RUTarget.WEIGHTS
        )

    prepared = shrinking.shrunk(sized.prepared)
    if prepared and not fits(sized.prepared):
        prepared = shrinking.largest_that(fits, sized.prepared) or prepared
    if prepared is None:
        return None
    old, new = sized.prepared.graph.tensors, prepared.graph.tensors
    flags = []
    for name in prepared.graph.inputs:
        flags += ["--input-shape", f"{name}={','.join(map(str, new[name].shape))}"]
    name = next(name for name in prepared.graph.inputs if new[name].shape != old[name].shape)
    before, after = ("x".join(map(str, tensors[name].shape)) for tensors in (old, new))
    return _Change(
        f"Shrink the input from {before} to {after}",
        "Activations and arithmetic grow with the input, and the model's shapes work at this size.",
        "Not scored: the model sees less. Check its accuracy on data of that size.",
        flags,
        RUTarget.ACTIVATION,
        prepared,
        carried(sized, prepared),
    )


def _stream_input(sized: ReportInput) -> _Change | None:
    if sized.prepared.tpc.runtime.stream_input or _holds(sized):
        return None
    prepared = sized.prepared.streaming()
    return _Change(
        "Take the picture row by row",
        "It is then never held whole.",
        "No output changes. The firmware hands over each row when model_invoke_rows asks for it.",
        ("--stream-input",),
        RUTarget.ACTIVATION,
        prepared,
        carried(sized, prepared),
    )


def _holds(sized: ReportInput) -> bool:
    return all(limit.holds(sized.widths) for limit in sized.limits)


def _smallest_board(sized: ReportInput) -> _Change | None:
    own = [limit for limit in sized.limits if limit.memory or limit.metric is RUTarget.LATENCY]
    holds = all(limit.holds(sized.widths) for limit in own) and not sized.sizing.unsupported
    found = boards.smallest(sized.prepared, sized.sizing.budget, only_smaller=holds)
    if found is None:
        return None
    name, prepared = found
    limits = device_limits(prepared.deployed)
    pools = " and ".join(f"{units.brief(x.amount, units.BYTES)} of {x.memory}" for x in limits)
    memory = prepared.tpc.memory
    reserves = {"--reserve-flash": memory.reserved_flash, "--reserve-ram": memory.reserved_ram}
    in_time = " and is fast enough" * any(limit.metric is RUTarget.LATENCY for limit in own)
    return _Change(
        f"Use {name}, the smallest built-in device that holds it{in_time}",
        f"It offers {pools}, enough at base widths. {prepared.tpc.description}",
        "The rest of the firmware needs memory too. Only what is reserved is counted.",
        ("--target", name, *(word for flag, x in reserves.items() if x for word in (flag, str(x)))),
        None,
        prepared,
        prepared.given_widths,
    )


def _own_c(sized: ReportInput) -> _Change | None:
    if _holds(sized):
        return None
    prepared = boards.with_own_c(sized.prepared)
    if prepared is None:
        return None
    bounded = prepared.within(sized.sizing.budget)
    if not boards.fits(bounded, bounded.limits(sized.sizing.budget), prepared.given_widths):
        return None
    name = boards.own_c_name(sized.prepared.tpc)
    return _Change(
        f"Use {name}" if name else "Put +c after the target file's name",
        "As mpplanner's own C, it fits the same device at base widths. That needs neither "
        "TFLite Micro's code nor its bookkeeping.",
        "The firmware calls model_invoke in place of the interpreter.",
        ("--target", name) if name else (),
        None,
        prepared,
        prepared.given_widths,
    )


_PROPOSERS: Mapping[str, Callable[[ReportInput], _Change | None]] = {
    "reorder": _reorder,
    "own_c": _own_c,
    "stream_input": _stream_input,
    "narrow_weights": _narrow_weights,
    "narrow_activations": _narrow_activations,
    "smaller_input": _smaller_input,
    "smallest_board": _smallest_board,
}
_FOR_DAMAGE = {"mend": _mend, "reorder": _reorder}  # nothing that loses more
