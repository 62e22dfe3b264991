"""Whether any widths keep the limits. This needs shapes only, so it comes before calibration."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, filterfalse

from mpplanner.errors import InfeasibleBudgetError, UndecidedError
from mpplanner.hardware.choices import Candidates, Widths, is_coded
from mpplanner.planning.solver.formulation import Domain, Formulation
from mpplanner.planning.solver.problem import Clock
from mpplanner.planning.solver.shortfall import explain, first_that_fits, heaviest, too_close
from mpplanner.resources.limits import Limit
from mpplanner.resources.meter import Meter
from mpplanner.resources.usage import has_peak
from mpplanner.resources.utilization import ResourceUtilization, RUTarget, from_amounts


class TooCloseError(UndecidedError):
    """The estimate breaks a limit, but by less than it may be wrong."""


@dataclass(frozen=True)
class Feasibility:
    """The widths that the search may choose from, and one choice that keeps every limit."""

    formulation: Formulation
    fallback_widths: Widths
    meter: Meter


def keeps(candidates: Candidates, limits: Sequence[Limit], widths: Widths) -> bool:
    return candidates.is_legal(widths) and all(limit.holds(widths) for limit in limits)


def check_feasibility(
    meter: Meter,
    limits: Sequence[Limit],
    clock: Clock,
    hopeful: bool = False,
    with_minimum: bool = True,
) -> Feasibility:
    """Raises InfeasibleBudgetError, with `meter`'s minima, if no widths keep the limits.

    With `hopeful`, limits that are missed narrowly with stand-ins pass as kept, since the plan's
    own codes will decide.
    """
    candidates = meter.model.candidates
    stages = list(_stages(meter, limits))
    if keeps(candidates, limits, stages[0].narrowest):
        return Feasibility(stages[0], stages[0].narrowest, meter)
    lowest_of = cache(lambda limit: _lowest(stages[-1], limit, clock))
    missed = [(x, lowest_of(x)) for x in limits if not _can_hold(stages[-1], x, lowest_of)]
    if broken := [(x, w) for x, w in missed if x.bounds(w)[0] > x.amount]:
        others = [x for x in limits if x not in dict(broken)]
        tried = chain(
            (w for _, w in broken), _least_beside(stages[-1], broken[0][0], others, clock)
        )
        enough = first_that_fits(limits, dict(broken).keys(), tried)
        if not enough or any(amount > limit.amount for limit, amount in enough.items()):
            raise InfeasibleBudgetError(
                " ".join(explain(limit, widths, enough.get(limit)) for limit, widths in broken),
                minimum(meter) if with_minimum else None,
                {limit.metric.value: tuple(heaviest(limit, widths)) for limit, widths in broken},
            )
        missed = []  # widths that the rows ranked lower were counted to fit
    if missed and hopeful and all(_is_stand_in(x, stages[1].narrowest) for x, _ in missed):
        return Feasibility(stages[1], stages[1].narrowest, meter)
    if missed:
        raise TooCloseError(too_close(*missed[0]))
    lowest, proved = list(map(lowest_of, limits)), True
    for stage in stages:
        inside = [w for w in lowest if all(w[name] in stage.domain[name] for name in w)]
        for widths in (stage.narrowest, _uncoded(stage).narrowest, *inside):
            if keeps(candidates, limits, widths):
                return Feasibility(stage, widths, meter)
        proved = True
        for part, anchor in _starts(stage):
            found, is_proof = _any_widths(part, limits, anchor, clock)
            if found is not None:
                return Feasibility(stage, found, meter)
            proved &= is_proof
    # A limit that every metric's lowest keeps takes no part in the conflict.
    pairs = list(zip(limits, lowest, strict=True))
    pairs = [(x, own) for x, own in pairs if not all(map(x.holds, lowest))] or pairs
    stated = " and ".join(f"{limit.title} {limit.show(limit.amount)}" for limit, _ in pairs)
    if not proved and clock.left <= 0:
        raise UndecidedError(
            f"No plan was found for {stated}, though one may exist. Raise time_limit or a budget."
        )
    beside = {
        x: list(_least_beside(stages[-1], x, [y for y in limits if y is not x], clock))
        for x, _ in pairs
    }
    for widths in chain(*beside.values()):  # the rows may have overstated one limit for them
        if keeps(candidates, limits, widths):
            return Feasibility(stages[-1], widths, meter)
    trades = " ".join(_trade(x, limits, own, beside[x]) for x, own in pairs)
    if not proved:
        raise UndecidedError(f"No plan was found for {stated}, though one may exist. {trades}")
    raise InfeasibleBudgetError(
        f"{stated} can each be met, but not together: the widths that lower one raise another. "
        + trades,
        minimum(meter) if with_minimum else None,
    )


def fitting_widths(
    stage: Formulation, limits: Sequence[Limit], known: Widths, clock: Clock
) -> Widths | None:
    """Some that keep the limits, as those `known` do, of which the stage lacks the coded ones."""
    least = {
        name: x if x in stage.domain[name] else min(stage.domain[name]) for name, x in known.items()
    }
    if keeps(stage.candidates, limits, least):
        return least
    found = (_any_widths(stage, limits, anchor, clock)[0] for anchor in _anchors(stage))
    return next(filter(None, found), None)


def minimum(meter: Meter) -> ResourceUtilization:
    """Each metric's own lowest reachable value."""
    candidates = meter.model.candidates
    everything = Formulation(candidates, _offered(meter))
    limits = [
        Limit(meter.within({metric: 0} if has_peak(metric) else {}), metric, math.inf)
        for metric in meter.model.metrics
    ]
    return from_amounts({x.metric: x.used(_lowest(everything, x, Clock(60))) for x in limits})


def _can_hold(stage: Formulation, limit: Limit, lowest_of: Callable[[Limit], Widths]) -> bool:
    """The solver is asked only if the narrowest widths leave that open."""
    return keeps(stage.candidates, [limit], stage.narrowest) or limit.holds(lowest_of(limit))


def _is_stand_in(limit: Limit, widths: Widths) -> bool:
    usage = limit.meter.measure(widths)
    return not usage.compilation.is_final if usage.compilation else usage.whole is not None


def _offered(meter: Meter) -> Domain:
    """Of the coded widths only the least. On paper, coded weights would count as 8 bits."""
    choices, is_deployed = meter.model.candidates.choices, meter.model.accounting == "deployed"
    return {
        name: tuple(sorted((*c.bits, c.least_rate), reverse=True))
        if c.least_rate and is_deployed
        else c.bits
        for name, c in choices.items()
    }


def _stages(meter: Meter, limits: Sequence[Limit]) -> Iterator[Formulation]:
    """Ever wider domains: what the user's budget touches; then narrowing the rest; then all."""
    candidates, offered = meter.model.candidates, _offered(meter)
    budgets = [x for x in limits if x.memory is None]
    touched = {name for x in budgets for name in _counted(candidates, x)}
    raised = touched - _only_narrowed(candidates, budgets)
    for low, high in ((False, False), (True, False), (True, True)):
        yield Formulation(
            candidates,
            {
                name: tuple(
                    bits
                    for bits in offered[name]
                    if bits == choice.base
                    or (low or name in touched if bits < choice.base else high or name in raised)
                )
                for name, choice in candidates.choices.items()
            },
        )


def _only_narrowed(candidates: Candidates, budgets: Sequence[Limit]) -> set[str]:
    """In our C, 16 bits take time. Where RAM is short, the room away from its peak would go to
    them for next to no gain, and so would the room that running by rows makes. A tensor that needs
    them is still widened."""
    on_ram = (x for x in budgets if x.metric in (RUTarget.ACTIVATION, RUTarget.TOTAL))
    is_short = candidates.tpc.runtime.export == "c" and not all(
        replace(x, meter=x.meter.within({})).holds(candidates.base_widths) for x in on_ram
    )
    return {choice.name for choice in candidates.activations if is_short}


def _counted(candidates: Candidates, limit: Limit) -> Iterator[str]:
    """The choices that a budget opens."""
    if limit.metric in (RUTarget.WEIGHTS, RUTarget.TOTAL):
        yield from (choice.name for choice in candidates.weights)
        if limit.meter.model.accounting == "deployed":  # a 16-bit loop takes flash from them
            yield from (choice.name for choice in candidates.activations if choice.accumulates)
    if limit.metric in (RUTarget.ACTIVATION, RUTarget.TOTAL):
        yield from (choice.name for choice in candidates.activations)
    if limit.metric in (RUTarget.BOPS, RUTarget.LATENCY):
        yield from (name for term in limit.meter.model.terms(limit.metric) for name in term.choices)


def _anchors(stage: Formulation) -> list[Widths]:
    """The widths on whose schedules the rows are stated. In our C, other layers run by rows
    at the base widths than at the narrowest."""
    is_c = stage.candidates.tpc.runtime.export == "c"
    return [stage.candidates.base_widths] * is_c + [stage.narrowest]


def _uncoded(stage: Formulation) -> Formulation:
    """Sparse weights can compress to less at a fixed width than the least rate is."""
    plain = {
        name: tuple(filterfalse(is_coded, own)) or own  # exact mode may have settled on coding
        for name, own in stage.domain.items()
    }
    return Formulation(stage.candidates, plain)


def _starts(stage: Formulation) -> list[tuple[Formulation, Widths]]:
    """Each anchor with its domain. No row sees the code that our C adds for a decoder or for other
    widths of activations, so the widths that need neither are also tried alone."""
    candidates = stage.candidates
    parts = [_uncoded(stage), stage] if stage.coded else [stage]
    plain = dict(parts[0].domain)
    starts = [(part, anchor) for part in parts for anchor in _anchors(part)]
    plainest = plain | {x.name: (x.base,) for x in candidates.activations}
    if candidates.tpc.runtime.export == "c" and plainest != plain:
        starts.insert(0, (Formulation(candidates, plainest), candidates.base_widths))
    return starts


def _lowest(stage: Formulation, limit: Limit, clock: Clock) -> Widths:
    found = [_lowest_around(part, limit, x, clock) for part, x in reversed(_starts(stage))]
    base = stage.candidates.base_widths
    if stage.candidates.tpc.runtime.export == "c" and stage.candidates.is_legal(base):
        found.append(base)  # the code that unpacks narrow weights may outweigh them
    return min(found, key=limit.used) if found[1:] else found[0]


def _lowest_around(stage: Formulation, limit: Limit, anchor: Widths, clock: Clock) -> Widths:
    """Padding and scratch can grow as widths shrink, so the narrowest are not always least."""
    row = stage.row(limit, anchor)
    if stage.narrowest_is_least(row):
        return stage.narrowest
    from mpplanner.planning.solver import ilp

    found = ilp.minimize(stage.problem(()), row, clock)
    if found.status != "optimal" or found.assignment is None:
        raise UndecidedError(
            f"The lowest {limit.title} was not found in time. Raise time_limit."
            if found.status != "infeasible"
            else "The target forbids every combination of the widths that the rules leave."
        )
    legal = filter(stage.candidates.is_legal, (stage.narrowest, stage.widths(found.assignment)))
    return min(legal, key=limit.used)


def _any_widths(
    stage: Formulation, limits: Sequence[Limit], anchor: Widths, clock: Clock
) -> tuple[Widths | None, bool]:
    """Widths that keep every limit, and, if there are none, whether that is proved.

    As few activations as can be leave their base width, since these widths may be the plan.
    """
    from mpplanner.planning.solver import ilp

    rows = [stage.row(limit, anchor) for limit in limits]
    is_counted = not any(limit.meter.compiler for limit in limits)  # else rows are only estimates
    bases = {choice.name: choice.base for choice in stage.candidates.activations}
    moves = {n: {x: float(x != bases.get(n, x)) for x in own} for n, own in stage.domain.items()}
    for attempt in range(8):
        found = ilp.solve(stage.problem(rows, moves), clock)
        if found.assignment is None:
            return None, found.status == "infeasible" and attempt == 0 and is_counted
        widths = stage.widths(found.assignment)
        if keeps(stage.candidates, limits, widths):
            return widths, True
        rows = [
            row
            if limit.holds(widths)
            else replace(row, limit=row.at(widths) - _excess(limit, widths))
            for row, limit in zip(rows, limits, strict=True)
        ]
    return None, False


def _excess(limit: Limit, widths: Widths) -> float:
    """A compiler's figure says only which way a row must move."""
    return 1 if limit.meter.compiler else limit.used(widths) - limit.amount


def _least_beside(
    stage: Formulation, limit: Limit, others: Sequence[Limit], clock: Clock
) -> Iterator[Widths]:
    """Widths that are lowest for `limit`, of those whose rows keep the others."""
    from mpplanner.planning.solver import ilp

    for part, anchor in _starts(stage):
        problem = part.problem([part.row(other, anchor) for other in others])
        found = ilp.minimize(problem, part.row(limit, anchor), clock).assignment
        if found is not None:
            yield part.widths(found)


def _trade(limit: Limit, limits: Sequence[Limit], lowest: Widths, tried: Sequence[Widths]) -> str:
    """How far `limit` has to rise for the others to hold."""
    raised = [x for w in tried for x in first_that_fits(limits, [limit], [w]).values()]
    alone = limit.meter.within({limit.metric: 0}) if has_peak(limit.metric) else limit.meter
    least = min(limit.used(lowest), alone.measure(lowest).amount(limit.metric))
    text = f"{limit.title} alone can go down to {limit.show(least)}"
    if raised and min(raised) > limit.amount:
        text += f"; raised to {limit.show(min(raised))}, it lets every limit hold"
    return f"{text}."
