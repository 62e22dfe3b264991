"""Which few tensors to suggest narrowing by one step. The search does this properly; advice has
to be short enough to read and to type."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

from mpplanner.hardware.choices import Widths, is_coded
from mpplanner.report.report_input import ReportInput
from mpplanner.resources import dataflow
from mpplanner.resources.terms import Term
from mpplanner.resources.utilization import RUTarget

_USUAL, _MOST = 3, 8  # tensors in one item: where the model fits, and to make it fit
_LEAST_SHARE = 0.01  # of the weights, for a tensor's saving to be worth a rule


def weights(sized: ReportInput) -> Widths:
    """Those that save most, for their score if there is one; enough to fit, if a few will do."""
    terms: dict[str, list[Term]] = defaultdict(list)
    for term in sized.usage.model.terms(RUTarget.WEIGHTS):
        for name in term.choices:
            terms[name].append(term)
    steps, savings, trial = _steps_down(sized), {}, dict(sized.widths)
    for name in (choice.name for choice in sized.prepared.candidates.weights):
        if name in steps:
            before = sum(term.cost(trial) for term in terms[name])
            trial[name] = steps[name]
            savings[name] = before - sum(term.cost(trial) for term in terms[name])
            trial[name] = sized.widths[name]
    least = min(
        _LEAST_SHARE * sized.usage.amount(RUTarget.WEIGHTS), max(savings.values(), default=0) / 2
    )
    worthwhile = [name for name, saving in savings.items() if saving > max(0, least)]
    ranked = sorted(worthwhile, key=lambda name: _price(sized, name, steps[name]) / savings[name])
    excess = _excess(sized, RUTarget.WEIGHTS, RUTarget.TOTAL)
    enough = (n for n in range(1, _MOST + 1) if sum(map(savings.__getitem__, ranked[:n])) >= excess)
    count = next(enough, _MOST) if excess > 0 else _USUAL
    return {name: steps[name] for name in ranked[:count]}


def activations(sized: ReportInput) -> Widths:
    """Narrows the largest tensor at the peak, again and again, and stops where that paid best."""
    model, order = sized.usage.model, sized.usage.schedule.order
    steps = _steps_down(sized)
    narrowed: dict[str, int] = {}
    best: Widths = {}
    lowest = sized.usage.schedule.peak
    excess = _excess(sized, RUTarget.ACTIVATION)
    enough = lowest - excess
    while order:
        flow = model.dataflow({**sized.widths, **narrowed})
        loads = dataflow.loads(flow, order)
        if max(loads) < lowest:
            best, lowest = dict(narrowed), max(loads)
        is_done = lowest <= enough if excess > 0 else best and len(narrowed) >= _USUAL
        cut = dataflow.cuts(flow, order)[loads.index(max(loads))]
        open_choices = [
            (flow.sizes[buffer] / _price(sized, name, steps[name]), name)
            for buffer in cut
            for name in model.candidates.deciding(model.buffers[buffer].name)
            if name in steps and name not in narrowed
        ]
        if is_done or not open_choices or len(narrowed) == _MOST:
            break
        name = max(open_choices)[1]
        narrowed[name] = steps[name]
    return best


def _excess(sized: ReportInput, *metrics: RUTarget) -> float:
    """The most by which a limit on these metrics is broken; zero or less if all hold."""
    limits = (limit for limit in sized.limits if limit.metric in metrics)
    return max((limit.used(sized.widths) - limit.amount for limit in limits), default=0)


def _steps_down(sized: ReportInput) -> Mapping[str, int]:
    """The next narrower width of each choice that no rule has settled, unless it is coded.

    Our C unpacks every width below 8, which one bit less does not pay for, so it steps to 4 or 2.
    """
    steps, halves = {}, sized.prepared.tpc.runtime.export == "c"
    for name, choice in sized.prepared.candidates.choices.items():
        narrower = [bits for bits in choice.bits if bits < sized.widths.get(name, 0)]
        if halves:
            narrower = [bits for bits in narrower if bits.bit_count() == 1]
        is_settled = choice.ruled or is_coded(sized.widths.get(name, 0))
        if narrower and not is_settled and math.isfinite(_price(sized, name, max(narrower))):
            steps[name] = max(narrower)
    return steps


def _price(sized: ReportInput, name: str, bits: int) -> float:
    """The rise in score; the same for all where there are no scores."""
    scores = sized.scores.get(name, {})
    if bits not in scores:
        return 1.0
    return max(scores[bits] - scores[sized.widths[name]], 1e-30)
