"""What would make a model smaller. Each item is applied to a copy and counted, never guessed."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from mpplanner import units
from mpplanner.errors import MPPlannerError
from mpplanner.graph.model import Graph
from mpplanner.hardware.choices import WeightChoice, Widths
from mpplanner.hardware.loading import builtin_names, load_tpc
from mpplanner.hardware.rules import Rule
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.prepared import PreparedGraph
from mpplanner.readers.dispatch import read
from mpplanner.readers.source import Request
from mpplanner.report import narrowing
from mpplanner.report.names import shortener
from mpplanner.report.subject import Record, Subject
from mpplanner.resources import breakdown, layout
from mpplanner.resources.gaps import find_gaps
from mpplanner.resources.limits import Limit, device_limits, device_memories
from mpplanner.resources.modes import single_precision
from mpplanner.resources.utilization import METRICS, RUTarget, amounts
from mpplanner.search.feasibility import keeps

_BUDGET_FLAGS = {RUTarget.WEIGHTS: "--weights", RUTarget.ACTIVATION: "--activations"}
_UNSCORED = "Not scored here. A search measures what it costs."
_SHORTEST_SIDE = 32  # of an input that is worth shrinking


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


def advise(subject: Subject) -> list[Record]:
    """The items that make the model fit come first."""
    items = []
    for kind, propose in _PROPOSERS.items():
        # A change that the model, its rules or the target refuse is not offered.
        with contextlib.suppress(MPPlannerError):
            change = propose(subject)
            if change and (item := _counted(subject, change)):
                items.append({"kind": kind} | item)
    return sorted(items, key=lambda item: (not item["supported"], not item["fits"]))


def _counted(subject: Subject, change: _Change) -> Record | None:
    usage = change.prepared.meter.measure(change.widths)
    before, after = amounts(subject.sizing.resource_utilization), amounts(usage.utilization())
    metric, flags = change.metric, list(change.flags)
    if metric and after[metric] >= before[metric]:
        return None
    if subject.is_plan and metric and flags:
        # Under the old budget, a search would spend the saving on other tensors.
        flags += [_BUDGET_FLAGS[metric], str(after[metric])]
    limits = change.prepared.limits(subject.sizing.budget)
    both = (subject.usage, usage)
    return {
        "title": change.title,
        "reason": change.reason,
        "metric": metric and METRICS[metric].field,
        "saving": {METRICS[key].field: before[key] - after[key] for key in before if key in after},
        "after": usage.utilization().to_dict(),
        "exact": all(breakdown.is_exact(each, metric or RUTarget.TOTAL) for each in both),
        "fits": _fits(change.prepared, limits, change.widths),
        "supported": change.supported,
        "risk": change.risk,
        "score_ratio": change.score_ratio,
        "flags": flags,
    }


def _fits(prepared: PreparedGraph, limits: Sequence[Limit], widths: Widths) -> bool:
    return keeps(prepared.candidates, limits, widths) and not find_gaps(prepared.candidates)


def _narrow_weights(subject: Subject) -> _Change | None:
    reason = "They save the most bytes" + (" for their scores." if subject.scores else ".")
    return _narrowed(subject, narrowing.weights(subject), RUTarget.WEIGHTS, reason)


def _narrow_activations(subject: Subject) -> _Change | None:
    reason = "They are alive at the peak, or at the steps that would take its place."
    return _narrowed(subject, narrowing.activations(subject), RUTarget.ACTIVATION, reason)


def _narrowed(subject: Subject, narrower: Widths, metric: RUTarget, reason: str) -> _Change | None:
    if not narrower:
        return None
    choices, graph = subject.prepared.candidates.choices, subject.prepared.graph
    shorten = shortener([*graph.canonical_names, *(node.name for node in graph.nodes)])
    rules, flags = [], []
    for name, bits in narrower.items():
        if isinstance(choices[name], WeightChoice):
            rules.append(Rule(shorten(name), weight_bits=bits))
            flags += ["--rule", f"{shorten(name)} weight_bits={bits}"]
        else:
            rules.append(Rule(shorten(name), activation_bits=bits))
            flags += ["--rule", f"{shorten(name)} activation_bits={bits}"]
    prepared = replace(subject.prepared, rules=(*subject.prepared.rules, *rules))
    widths = _carried(subject, prepared)
    if not prepared.candidates.is_legal(widths):
        return None
    ratio, risk = _score_ratio(subject, widths), _UNSCORED
    if ratio is not None:
        risk = (
            f"The plan's summed score becomes {ratio:,.2f} times what it is. "
            "Scores rank widths; only a search measures accuracy."
        )
    noun = "weight tensor" if metric is RUTarget.WEIGHTS else "activation"
    bits_text = " and ".join(map(str, sorted(set(narrower.values()), reverse=True)))
    title = f"Narrow {len(narrower)} {noun}{'s' * (len(narrower) > 1)} to {bits_text} bits"
    return _Change(title, reason, risk, flags, metric, prepared, widths, score_ratio=ratio)


def _carried(subject: Subject, prepared: PreparedGraph) -> Widths:
    """What `size` would count there; for a plan, its own widths wherever they are still open."""
    widths = dict(single_precision(prepared.candidates))
    for name, choice in prepared.candidates.choices.items():
        if subject.is_plan and subject.widths.get(name) in choice.bits:
            widths[name] = subject.widths[name]
    return widths


def _score_ratio(subject: Subject, widths: Widths) -> float | None:
    changed = (name for name, bits in widths.items() if bits != subject.widths.get(name))
    if not all(name in subject.scores for name in changed):
        return None
    before, after = (
        sum(by_width.get(each[name], math.inf) for name, by_width in subject.scores.items())
        for each in (subject.widths, widths)
    )
    return after / before if before > 0 and math.isfinite(after) else None


def _reorder(subject: Subject) -> _Change | None:
    tpc = subject.prepared.tpc
    looks_back = any(costs.prefetch or costs.gathering for costs in tpc.ops.values())
    is_planned = tpc.runtime.order == tpc.runtime.allocator == "planned"
    if is_planned or looks_back or subject.sizing.arena is None:
        return None
    runtime = tpc.runtime.model_copy(update={"order": "planned", "allocator": "planned"})
    prepared = replace(subject.prepared, tpc=tpc.model_copy(update={"runtime": runtime}))
    return _Change(
        "Reorder the ops and place their tensors",
        f"{tpc.label} chooses its own order or offsets, and a better choice exists.",
        "None: the model computes the same values.",
        (),
        RUTarget.ACTIVATION,
        prepared,
        subject.widths,
        supported=False,
    )


def _smaller_input(subject: Subject) -> _Change | None:
    graph = subject.prepared.source.graph
    shapes = {name: _shrunk(graph, name) for name in graph.inputs}
    changed = [name for name in shapes if shapes[name] != graph.tensors[name].shape]
    if not changed or subject.prepared.model is None:
        return None
    source = read(subject.prepared.model, Request(input_shapes=dict(shapes.items())))
    if _constants(source.graph) != _constants(graph):
        return None
    prepared = replace(subject.prepared, source=source)
    flags = []
    for name, shape in shapes.items():
        flags += ["--input-shape", f"{name}={','.join(map(str, shape))}"]
    old, new = (
        "x".join(map(str, s)) for s in (graph.tensors[changed[0]].shape, shapes[changed[0]])
    )
    return _Change(
        f"Shrink the input from {old} to {new}",
        "Activations and arithmetic grow with the input, and the model's shapes work at this size.",
        "Not scored: the model sees less. Check its accuracy on data of that size.",
        flags,
        RUTarget.ACTIVATION,
        prepared,
        _carried(subject, prepared),
    )


def _shrunk(graph: Graph, name: str) -> tuple[int, ...]:
    """A picture's sides, or a row of tokens, at about three quarters, rounded to suit strides."""
    shape = graph.tensors[name].shape
    axes: list[int] = []
    if len(shape) == 4:
        axes = [axis for axis in (1, 2, 3) if axis != layout.channel_axis(graph, name)]
    elif len(shape) == 2 and not graph.tensors[name].is_real:
        axes = [1]

    def shorter(side: int) -> int:
        step = 32 if side >= 96 else 8
        return side * 3 // 4 // step * step if side >= _SHORTEST_SIDE else side

    return tuple(shorter(side) if axis in axes else side for axis, side in enumerate(shape))


def _constants(graph: Graph) -> list[tuple[str, int]]:
    return [(parameter.name, parameter.elements) for parameter in graph.parameters]


def _smallest_board(subject: Subject) -> _Change | None:
    """The built-in device with the least RAM that runs the model at single precision.

    A target that leaves either memory open would hold anything, so it is no candidate.
    """
    own = subject.prepared.tpc
    holds = all(limit.holds(subject.widths) for limit in subject.limits if limit.memory)
    targets = {name: load_tpc(name) for name in builtin_names()}
    boards = {name: tpc for name, tpc in targets.items() if math.inf not in _capacity(tpc)}
    for name, tpc in sorted(boards.items(), key=lambda item: _capacity(item[1])):
        if holds and not subject.sizing.unsupported and _capacity(tpc) >= _capacity(own):
            return None
        try:
            prepared = replace(subject.prepared, tpc=tpc)
        except MPPlannerError:
            continue  # it forbids what a rule asks for
        limits, widths = device_limits(prepared.deployed), single_precision(prepared.candidates)
        if _fits(prepared, limits, widths):
            pools = (f"{units.brief(x.amount, units.BYTES)} of {x.memory}" for x in limits)
            return _Change(
                f"Use {name}, the smallest built-in device that holds it",
                f"It offers {' and '.join(pools)}, enough at single precision. {tpc.description}",
                "The rest of the firmware needs memory too, and is not counted.",
                ("--target", name),
                None,
                prepared,
                widths,
            )
    return None


def _capacity(tpc: TargetPlatformCapabilities) -> tuple[float, float]:
    pools: Mapping[str, float] = device_memories(tpc)
    shared = pools.get("shared", math.inf)
    return pools.get("ram", shared), pools.get("flash", shared)


_PROPOSERS: Mapping[str, Callable[[Subject], _Change | None]] = {
    "reorder": _reorder,
    "narrow_weights": _narrow_weights,
    "narrow_activations": _narrow_activations,
    "smaller_input": _smaller_input,
    "smallest_board": _smallest_board,
}
