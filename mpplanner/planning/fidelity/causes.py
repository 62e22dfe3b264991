"""Which tensors cause the error of a plan's worst output, and which wider ones would mend it."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mpplanner._util import cautions
from mpplanner.device.candidates import find_candidates
from mpplanner.errors import first_few
from mpplanner.hardware.choices import Choice, WeightChoice, Widths
from mpplanner.planning.accuracy import needs_remedy
from mpplanner.planning.context import SearchContext
from mpplanner.planning.distributed import ProcessGroup
from mpplanner.planning.fidelity.measuring import measure
from mpplanner.planning.fidelity.result import Cause, Explanation, Fidelity
from mpplanner.planning.scoring.assembly import assemble
from mpplanner.planning.scoring.calibration import Options
from mpplanner.planning.scoring.scores import costs_at
from mpplanner.simulation.data.samples import SampleStore
from mpplanner.simulation.quant.coded_model import CodedModel
from mpplanner.simulation.quant.grid import Quantization

_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 8
_NAMED_SHARE, _MOST_NAMED = 0.8, 5
_TRIED_SHARES = (_NAMED_SHARE, 0.95, 0.99, math.inf)  # of what wider tensors could remove
_HELPFUL_SHARE = 0.5
_MENDED_ERROR = 0.2  # well short of damage, so that a new search has room to differ


def explained(
    context: SearchContext,
    options: Options,
    plans: Sequence[tuple[Widths, Fidelity]],
    reported: int,
) -> list[Explanation]:
    """One backward pass serves all plans with the same worst output.

    If the `reported` one is damaged, its remedy is measured too.
    """
    offered = _without_rules(context)
    found: dict[int, Explanation] = {}
    for head in context.heads:
        own = {i: plan for i, plan in enumerate(plans) if plan[1].worst_output in head.outputs}
        if not own:
            continue
        needed: dict[str, set[int]] = defaultdict(set)
        for widths, fidelity in own.values():
            for name, bits in widths.items():
                tried = _wider_widths(offered.get(name), bits) if needs_remedy(fidelity) else []
                needed[name] |= {bits, *(options.activations.get(name, {}).keys() & tried)}
        is_damaged = reported in own and bool(plans[reported][1].damaged)
        # Damage may come from a single one of the samples that it was measured on.
        store = context.samples.held_out if is_damaged else _few(context.samples.scoring)
        samples = replace(context.samples, scoring=store)
        costs = costs_at(
            replace(context, heads=(head,), samples=samples, group=ProcessGroup()), options, needed
        )
        for index, (widths, _) in own.items():
            causes = _ranked(context, widths, {x: costs[x, bits] for x, bits in widths.items()})
            named = _leading(causes, _NAMED_SHARE)[:_MOST_NAMED]
            helping, clipped = _helping_widths(causes, offered, costs)
            trials = _trials(causes, helping)
            wider, error = trials[0], None
            if is_damaged and index == reported:
                wider, error = _measured(context, options, widths, trials)
                _warn_of_clipping([x.tensor for x in named if x.tensor in clipped and not wider])
            elif sum(cause.share for cause in causes if cause.tensor in wider) < _HELPFUL_SHARE:
                wider = {}
            found[index] = Explanation(named, wider, error)
    return [found[index] for index in range(len(plans))]


def _without_rules(context: SearchContext) -> Mapping[str, Choice]:
    """A rule of the user's may be what keeps a tensor narrow."""
    given = context.candidates
    if not any(choice.ruled for choice in given.choices.values()):
        return given.choices
    return find_candidates(given.graph, given.tpc, (), given.values).choices


def _few(store: SampleStore) -> SampleStore:
    count = min(max(len(store) // 8, _FEWEST_SAMPLES), _MOST_SAMPLES)
    few = SampleStore()
    for stacks in itertools.islice(store.chunks(1), count):
        few.append({name: stack[0] for name, stack in stacks.items()}, None)
    return few


def _ranked(context: SearchContext, widths: Widths, costs: Mapping[str, float]) -> list[Cause]:
    """A cost that is not finite outweighs all that are."""
    if not all(map(math.isfinite, costs.values())):
        costs = {name: float(not math.isfinite(cost)) for name, cost in costs.items()}
    total, choices = sum(costs.values()), context.candidates.choices
    return [
        Cause(
            name,
            "weight" if isinstance(choices[name], WeightChoice) else "activation",
            widths[name],
            costs[name] / total if total else 0.0,
        )
        for name in sorted(costs, key=lambda name: -costs[name])
    ]


def _leading(causes: Sequence[Cause], share: float) -> tuple[Cause, ...]:
    """The first few, which together hold this share of them all."""
    before = list(itertools.accumulate((cause.share for cause in causes), initial=0.0))
    enough = share * before[-1]
    return tuple(cause for cause, sum in zip(causes, before, strict=False) if sum < enough)


def _wider_widths(choice: Choice | None, bits: float) -> list[int]:
    """A narrow tensor first returns to its base width."""
    return [x for x in sorted({choice.base, max(choice.bits)}) if x > bits] if choice else []


def _helping_widths(
    causes: Sequence[Cause], offered: Mapping[str, Choice], costs: Mapping[tuple[str, Any], float]
) -> tuple[dict[str, int], set[str]]:
    """The width that removes most of each cause's error, and the causes that keep it at any.

    More bits make the steps finer. They do not bring back values that lie outside the range.
    """
    helping, clipped = {}, set()
    for cause in causes:
        name, widths = cause.tensor, _wider_widths(offered.get(cause.tensor), cause.bits)
        most = (1 - _HELPFUL_SHARE) * costs[name, cause.bits]
        left = {x: costs.get((name, x), 0) if cause.kind == "activation" else 0 for x in widths}
        if enough := [x for x in widths if not left[x] > most]:
            helping[name] = enough[0]
        elif widths:
            clipped.add(name)
    return helping, clipped


def _warn_of_clipping(names: Sequence[str]) -> None:
    if names:
        cautions.warn(
            f"Values of {first_few(list(map(repr, names)))} are clipped at every width, so more "
            "bits would not mend the plan. If the target does not fix that range, a few samples "
            "go far beyond the rest: remove them if they are faulty, or give more like them."
        )


def _trials(causes: Sequence[Cause], helping: Widths) -> list[dict[str, int]]:
    """Wider widths for ever more of the causes."""
    movable = [cause for cause in causes if cause.tensor in helping]
    trials = dict.fromkeys(_leading(movable, share) for share in _TRIED_SHARES)
    return [{cause.tensor: helping[cause.tensor] for cause in trial} for trial in trials]


def _measured(
    context: SearchContext, options: Options, widths: Widths, trials: Sequence[dict[str, int]]
) -> tuple[dict[str, int], float | None]:
    """The shortest trial that mends the plan, with its error; nothing if none does."""
    mending: list[tuple[dict[str, int], float]] = []
    for trial in filter(None, trials):
        plan = _widened(context, options, widths, trial)
        model = CodedModel(context.program, plan)
        (fidelity,) = measure(context.held_out, [model], context.progress)
        if not fidelity.damaged:
            mending.append((trial, max(fidelity.outputs.values())))
            if mending[-1][1] < _MENDED_ERROR:
                break
    return min(mending, key=lambda pair: pair[1], default=({}, None))


def _widened(
    context: SearchContext, options: Options, widths: Widths, wider: Widths
) -> Quantization:
    """Activations take their real wider ranges. Float stands in for wider weights, which may not
    have been rounded.

    This is for `context.program`, which carries the plan's gains already.
    """
    real = {name: x for name, x in wider.items() if x in options.activations.get(name, ())}
    plan = assemble(context, options, {**widths, **real})
    graph, choices = context.program.graph, context.candidates.choices
    tensors = {tensor for name in wider.keys() - real for tensor in choices[name].tensors}
    readers = (node for name in tensors for node in graph.consumers[name])
    beside = {name for node in readers for name in node.inputs}  # biases follow their scales
    return Quantization(
        {name: coded for name, coded in plan.weights.items() if name not in tensors},
        {name: bias for name, bias in plan.biases.items() if name not in beside},
        plan.activations,
        plan.rounded - tensors,
    )
